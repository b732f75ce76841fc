"""Finding the features that give one image's height, width and channels."""

import re
from typing import NamedTuple

from tonearm._records.features import Example
from tonearm._schema.image import Extent
from tonearm._schema.options import ReadOptions

CHANNELS = (1, 3, 4)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_EXTENT_WORDS = (
    re.compile(r"height|h|n?rows"),
    re.compile(r"width|w|n?col(umn)?s"),
    re.compile(r"n?channels?|depth|c|n?bands"),
)
_SHAPE_WORD = re.compile(r"shape|size|dims|dimensions")
# These do not tell one image of a record from another.
_PLAIN_WORDS = {"image", "img", "im", "raw", "data", "bytes", "encoded", "pixels", "num", "n"}
# With these, a shape's key may still be that of any image.
_LOOSE_WORDS = {"input", "train", "val", "test"}


class StatedShape(NamedTuple):
    extents: tuple[Extent, ...] = (Extent(), Extent(), Extent())
    # The pixel order, if that follows from the shape.
    order: str | None = None
    # Whether it is surely this image's, and not that of another in the same record.
    is_own: bool = False

    @property
    def is_known(self) -> bool:
        return all(extent.key or extent.fixed for extent in self.extents[:2])


def words_of(key: str) -> list[str]:
    """In lower case, whatever separates them."""
    return [word.lower() for word in _WORD.findall(key)]


def stated_shape(examples: list[Example], key: str, stated: ReadOptions) -> StatedShape:
    """Where the shape of the images under `key` is given in `examples`."""
    if stated.shape:
        return StatedShape(tuple(Extent(fixed=length) for length in stated.shape), is_own=True)
    firsts = {
        name: example[name]
        for example in reversed(examples)
        for name in example
        if getattr(example[name], "dtype", None) == "int64" and len(example[name])
    }
    lengths = {name: tuple(map(int, firsts[name][:4])) for name in sorted(firsts) if words_of(name)}
    own = set(words_of(key)) - _PLAIN_WORDS
    owners = {name: set(words_of(name)[:-1]) - _PLAIN_WORDS for name in lengths}
    named = [name for name in lengths if owners[name] and owners[name] <= own]
    named.sort(key=lambda name: -len(owners[name]))
    general = [name for name in lengths if owners[name] <= _LOOSE_WORDS]
    general.sort(key=lambda name: len(owners[name]))
    lists = [name for name in lengths if len(lengths[name]) > 1]
    for names in (named, named + general, lists):
        if (shape := _shape_in({name: lengths[name] for name in names}, stated)).is_known:
            return shape._replace(is_own=names is named)
    return StatedShape()


def _shape_in(values: dict[str, tuple[int, ...]], stated: ReadOptions) -> StatedShape:
    def ending_in(word: re.Pattern[str], *counts: int) -> str:
        names = (name for name in values if len(values[name]) in counts)
        return next((name for name in names if word.fullmatch(words_of(name)[-1])), "")

    singles = StatedShape(tuple(Extent(ending_in(word, 1)) for word in _EXTENT_WORDS))
    if singles.is_known or not (key := ending_in(_SHAPE_WORD, 2, 3)):
        return singles
    if is_channels_first(values[key], stated):
        return StatedShape(tuple(Extent(key, position) for position in (1, 2, 0)), "CHW")
    return StatedShape(tuple(Extent(key, position) for position in range(3)))


def is_channels_first(dimensions: tuple[int, ...], stated: ReadOptions) -> bool:
    if len(dimensions) != 3:
        return False
    first, middle, last = dimensions
    if last in CHANNELS:
        return first in CHANNELS and stated.pixel_order == "CHW"
    if stated.every_band and stated.pixel_order:
        return stated.pixel_order == "CHW"
    # A small square patch may have more bands than rows.
    return first in CHANNELS or middle != first < last
