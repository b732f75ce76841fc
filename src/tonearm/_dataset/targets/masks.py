"""Class masks, and how any mask is stored."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tonearm import _checks, _native
from tonearm._dataset.split import Split
from tonearm._dataset.targets.evidence import image_sizes, is_tensor, records_with
from tonearm._dataset.targets.names import declared_names, require_one_numbering
from tonearm._dataset.targets.reader import Moved, TargetReader
from tonearm._errors import UsageError, warn
from tonearm._image_formats import format_of
from tonearm._records.features import Example, Values, key_bytes
from tonearm._schema.image import DTYPES
from tonearm.targets import Mask

# Of raw values, by their size. A float's bits, read as an integer, are far too large for an id.
_INTEGERS = {1: "uint8", 2: "uint16", 3: "uint8", 4: "int32", 8: "int64"}
_FLOATS = {4: "float32", 8: "float64"}


@dataclass(frozen=True)
class MaskForm:
    key: str
    raw: bool = False
    dtype: str = "uint8"
    wrapping: str = "none"
    # Whether the sampled masks need more than a byte for an id.
    is_wide: bool = False

    @classmethod
    def of(
        cls, key: str, split: Split, dtype: str | None, scale: float, masks_in: Any = None
    ) -> "MaskForm":
        """`masks_in(example)` is the number of a record's masks, if it may not be one."""
        examples = records_with(split, key)
        if dtype is not None:
            _checks.one_of("dtype", dtype, DTYPES)
        stored = [example[key] for example in examples.values()]
        if not any(isinstance(values, list) for values in stored):
            return cls(key, is_wide=any(map(_needs_width, stored)))
        strings = [values[0] for values in stored if isinstance(values, list)]
        if "JPEG" in map(format_of, strings):
            warn(
                f"Some masks under {key!r} are JPEG files, whose compression changes the ids near "
                "every edge. Store masks as PNG."
            )
        if any(map(_is_drawn_in_alpha, strings)):
            raise UsageError(
                f"The masks under {key!r} are of one colour, and their shape is only in their "
                "transparency, which is not read. Store them as gray PNG files."
            )
        if any(map(format_of, strings)):
            return cls(key, is_wide=any(map(_is_deep_file, strings)))
        if all(map(is_tensor, strings)):
            tensors = [_native.parse_tensor(string) for string in strings]
            arrays = [np.frombuffer(data, number.name) for number, _, data in tensors if number]
            return cls(key, wrapping="tensor", is_wide=any(map(_needs_width, arrays)))
        # The text of a PNG file in base64.
        if all(string.startswith(b"iVBORw0KGg") for string in strings):
            return cls(key, wrapping="base64")
        dtype = dtype or _raw_dtype(key, examples, split, scale, masks_in)
        size = np.dtype(dtype).itemsize
        arrays = [np.frombuffer(string, dtype, len(string) // size) for string in strings]
        return cls(key, True, dtype, is_wide=size == 2 or any(map(_needs_width, arrays)))

    def native(
        self,
        scale: float,
        colours: Mapping[int, int] | None = None,
        ignore: int = 0,
        wide: bool = False,
    ) -> _native.MaskLayout:
        return _native.MaskLayout(
            key_bytes(self.key),
            raw=self.raw,
            number=_native.Number[self.dtype],
            wrapping=_native.Wrapping[self.wrapping],
            colours=dict(colours or {}),
            ignore=ignore,
            wide=wide,
            scale=scale,
        )


def _needs_width(ids: Any) -> bool:
    return bool(((ids < 0) | (ids > 255)).any())


def _is_deep_file(data: bytes) -> bool:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=[format_of(data) or "PNG"]) as image:
            return image.mode.startswith(("I", "F"))
    # A damaged mask is reported with its record, when it is read.
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


def _is_drawn_in_alpha(data: bytes) -> bool:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=[format_of(data) or "PNG"]) as image:
            if image.mode not in ("LA", "RGBA"):
                return False
            *colours, alpha = (np.ptp(np.asarray(band)) for band in image.split())
            return bool(alpha) and not any(colours)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


def _scaled(side: int, scale: float) -> int:
    return max(int(side * scale + 0.5), 1)


def _raw_dtype(
    key: str, examples: Mapping[int, Example], split: Split, scale: float, masks_in: Any
) -> str:
    sizes, data = [], []
    for record, (height, width) in image_sizes(split, list(examples)[:8]).items():
        content = b"".join(examples[record][key])
        masks = max(masks_in(examples[record]), 1) if masks_in else 1
        sizes.append(len(content) / (masks * _scaled(height, scale) * _scaled(width, scale)))
        data.append(content)
    size = max(sizes, key=sizes.count, default=0)
    if size not in _INTEGERS:
        raise UsageError(
            f"Feature {key!r} holds neither an image file nor a raw value for each of the "
            "image's pixels. Give a mask of another size its scale=, and read a second "
            "image with Paired."
        )
    dtype = _INTEGERS[int(size)]
    values = np.frombuffer(
        b"".join(d for d, s in zip(data, sizes, strict=True) if s == size), dtype
    )
    if size != 3 and size > 1 and _is_one_hot(values):
        raise UsageError(
            f"Feature {key!r} seems to hold {int(size)} one-hot bytes a pixel, where a mask has "
            f'one id. Read it with Paired({key!r}, channels="stored", keep_values=True). If they '
            f'are ids, pass dtype="{dtype}".'
        )
    if size == 2 and _are_half_floats(values):
        return "float16"
    return _FLOATS[int(size)] if size in _FLOATS and values.max() >= 1 << 24 else dtype


def _is_one_hot(values: Any) -> bool:
    planes = values.view(np.uint8).reshape(len(values), -1)
    return bool((planes.sum(axis=1) == 1).all() and planes[:, 1:].any())


def _are_half_floats(values: Any) -> bool:
    """As float16, every integer but 0 below 15,360 is a fraction."""
    floats = np.unique(values).view(np.float16)
    is_small = np.isfinite(floats).all() and 0 < floats.max() <= 255
    return bool(is_small and (floats == np.floor(floats)).all())


class ClassMaskReader(TargetReader):
    def __init__(self, spec: Mask, split: Split) -> None:
        self._split = split
        if spec.classes is None:
            require_one_numbering(split, spec.key)
        self._form = MaskForm.of(spec.key, split, spec.dtype, spec.scale or 1)
        table: Any = spec.colours or {}
        self._colours = {
            red << 16 | green << 8 | blue: n for (red, green, blue), n in table.items()
        }
        needs_width = _needs_width(np.array([spec.ignore, *self._colours.values()]))
        if needs_width and spec.wide is False:
            raise UsageError("With wide=False, `ignore` and the ids of colours must fit in uint8.")
        wide = (needs_width or self._form.is_wide) if spec.wide is None else spec.wide
        self._spec = replace(spec, wide=wide)
        self.ignore = spec.ignore
        self.dtype = np.int32 if wide else np.uint8

    def native(self) -> _native.MaskLayout:
        return self._form.native(
            self._spec.scale or 1, self._colours, self.ignore, bool(self._spec.wide)
        )

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        return moved.pixels

    def described(self) -> Mask:
        classes = self._spec.classes or declared_names(self._split, self._spec.key)
        return replace(self._spec, classes=classes)
