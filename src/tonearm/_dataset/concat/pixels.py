"""One description of the images of several sets, each of which is read in its own layout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tonearm._dataset.classes.concatenated import described
from tonearm._dataset.split import Split
from tonearm._errors import UsageError, counted
from tonearm._schema.image import ImageSpec


def require_alike_images(splits: Sequence[Split]) -> None:
    """Images may be stored in any way, but must come out alike to share a batch."""
    first = _kind_of_image(splits[0])
    for number, split in enumerate(splits):
        if (kind := _kind_of_image(split)) != first:
            raise UsageError(
                f"These datasets cannot share a batch: {described(0, splits[0])} gives "
                f"{_kind_as_text(*first)}, but {described(number, split)} gives "
                f"{_kind_as_text(*kind)}. Open them with the same channels= and dtype=, or pack "
                "one again."
            )


def _kind_of_image(split: Split) -> tuple[int, bool, tuple[int, ...]]:
    pixels = split.schema.image
    return (
        split.schema.image.channels,
        pixels.gives_floats,
        tuple(b.band_count for b in pixels.stack),
    )


def _kind_as_text(channels: int, floats: bool, stack: tuple[int, ...]) -> str:
    stacked = f" from {counted(len(stack), 'stacked feature')}" if stack else ""
    return f"{counted(channels, 'channel')} of {'float32' if floats else 'uint8'}{stacked}"


def joined_pixels(layouts: Sequence[ImageSpec], records: Sequence[range]) -> ImageSpec:
    """The first layout, with an exception for each stretch of `records` that has another."""
    main = layouts[0]
    if main.stack:
        by_band = zip(*(layout.stack for layout in layouts), strict=True)
        return replace(main, stack=tuple(joined_pixels(band, records) for band in by_band))
    usual = replace(main, exceptions=())
    exceptions = tuple(
        (stretch, own)
        for layout, numbers in zip(layouts, records, strict=True)
        for stretch, own in _stretches(layout, numbers)
        if stretch and own != usual
    )
    raw = [layout for layout in layouts if layout.raw] or [main]
    return replace(main, exceptions=exceptions, has_alpha=all(one.has_alpha for one in raw))


def _stretches(layout: ImageSpec, numbers: range) -> Iterator[tuple[range, ImageSpec]]:
    """One set's records under their new `numbers`, cut wherever its own layout changes."""
    usual, reached = replace(layout, exceptions=()), 0
    for stretch, own in layout.exceptions:
        yield numbers[reached : stretch.start], usual
        yield numbers[stretch.start : stretch.stop], own
        reached = stretch.stop
    yield numbers[reached:], usual
