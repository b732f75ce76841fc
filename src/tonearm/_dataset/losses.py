"""What to tell the user when stored values do not reach the batch."""

from collections.abc import Hashable

from tonearm import _native
from tonearm._errors import UsageError, option, warn


def every_band_advice() -> str:
    return f"To keep every band, pass {option('channels', 'stored')}"


def unread_bands(key: str, bands: str) -> UsageError:
    """`bands` says how many there are."""
    return UsageError(
        f"The images under {key!r} have {bands}, where gray, RGB and RGBA have 1, 3 and 4. "
        f"{every_band_advice()}."
    )


class Losses:
    """Warns once of each kind of loss that the native core has met in any record."""

    def __init__(self, layout: _native.Layout, key: str, has_alpha: bool) -> None:
        self._layout = layout
        self._key = key
        self._flattening_recipes: set[Hashable] = set()
        self._unsaid = {
            _native.Finding.WIDE_SAMPLES: (
                f"Some images under {key!r} are 16-bit PNG or TIFF files, and only the high 8 "
                f"bits of each value are kept. To keep all 16, pass {option('dtype', 'uint16')}."
            ),
            _native.Finding.NARROW_SAMPLES: (
                f"Some images under {key!r} are 8-bit files. Their values stay from 0 to 255, "
                f"although {option('dtype', 'uint16')} was passed."
            ),
        }
        if not has_alpha:
            self._unsaid[_native.Finding.FOURTH_BAND] = (
                f"Some raw images under {key!r} have 4 channels. The fourth band is assumed to "
                f"be alpha, and is dropped. {every_band_advice()}."
            )

    def silence(self) -> None:
        self._unsaid.clear()

    def warn_of_cut_values(self) -> None:
        for finding in tuple(self._unsaid):
            if self._layout.has_found(finding) and (message := self._unsaid.pop(finding, None)):
                warn(message)

    def warn_of_16_bits(self, recipe: Hashable) -> None:
        """For a `recipe` that takes white as 255, over files that are read in full."""
        if recipe not in self._flattening_recipes:
            self._flattening_recipes.add(recipe)
            warn(
                f"The images under {self._key!r} are read with 16 bits, but the recipe assumes "
                "that white is 255. Set the value range by beginning it with value_range(0, 255, "
                "source=(0, 65535))."
            )

    def warn_of_unit_floats(self, recipe: Hashable, sampled: tuple[float, float] | None) -> None:
        """For a `recipe` that takes white as 255. `sampled` is the range of the sample's floats."""
        if recipe in self._flattening_recipes:
            return
        # Floats that were already normalised stay within a few deviations of zero.
        if sampled and -4 <= sampled[0] < sampled[1] <= 4:
            low, high = (0, 1) if sampled[0] > -0.1 and sampled[1] < 1.1 else sampled
            found = f"The pixels under {self._key!r} are floats from {low:.3g} to {high:.3g}"
        elif self._layout.has_found(_native.Finding.UNIT_FLOATS):
            low, high = 0, 1
            found = f"Some images under {self._key!r} are floats no greater than 1"
        else:
            return
        self._flattening_recipes.add(recipe)
        warn(
            f"{found}, but the recipe assumes that white is 255, so they come out nearly black. "
            f"Set the value range by beginning it with value_range(0, 255, source=({low:.3g}, "
            f"{high:.3g}))."
        )
