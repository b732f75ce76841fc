"""Masks: files of class ids, and objects' polygons and run lengths. All become gray PNGs."""

import io
import itertools
import re
import struct
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm._checks import limits
from tonearm._errors import BadRecord, FailureKind, TonearmError, UnsupportedRecord
from tonearm._extras import missing_extra
from tonearm._image_formats import format_of
from tonearm._records.features import Example, Numbers
from tonearm._sources.tree import File

# A height and a width.
Size: TypeAlias = tuple[int, int]
Colour: TypeAlias = tuple[int, int, int]

IGNORE = 255
# Pillow stretches the values of a gray PNG with 2 or 4 bits to the range of 8.
_STRETCH = {2: 85, 4: 17}
# In pixels. Filling takes memory in proportion.
_MAX_OUTLINE = 1_000_000
# A number in COCO's compressed counts has five bits in each character, and all but the last go on.
_COUNTS = re.compile(r"(?:[P-o]{0,6}[0-O])++")
_PIXELS, _FRACTIONS, _RUNS = b"p", b"f", b"r"


class BadAnnotation(Exception):
    """Says what is wrong. The image then counts as a bad one."""


class Frame(NamedTuple):
    """The size that an image's annotations refer to, and the EXIF orientation that it still has."""

    size: Size
    orientation: int = 1

    def upright_grid(self, grid: np.ndarray) -> np.ndarray:
        grid = grid.T if self.orientation > 4 else grid
        mirror, flip = self._reversed_axes
        return grid[:: -1 if flip else 1, :: -1 if mirror else 1]

    def upright_points(self, fractions: np.ndarray) -> np.ndarray:
        """The last axis is x, then y."""
        fractions = fractions[..., ::-1] if self.orientation > 4 else fractions
        return np.where(self._reversed_axes, 1 - fractions, fractions)

    @property
    def _reversed_axes(self) -> tuple[bool, bool]:
        return self.orientation in (2, 3, 6, 7), self.orientation in (3, 4, 7, 8)


def encode_mask(ids: np.ndarray) -> bytes:
    """A gray PNG. With no row filters it takes half of Pillow's time, and frees the GIL."""
    (height, width), depth = ids.shape, ids.itemsize
    rows = np.zeros((height, 1 + width * depth), np.uint8)
    rows[:, 1:].view(f">u{depth}")[:] = ids
    # A run of 16-bit ids is no run of one byte.
    deflater = zlib.compressobj(strategy=zlib.Z_RLE if depth == 1 else zlib.Z_DEFAULT_STRATEGY)
    header = b"IHDR" + struct.pack(">IIB4x", width, height, 8 * depth)
    chunks = header, b"IDAT" + deflater.compress(rows.data) + deflater.flush(), b"IEND"
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


# An object's mask, which is held in a few bytes until it is asked for.


def pack_polygons(polygons: Sequence[np.ndarray], *, in_fractions: bool = False) -> bytes:
    """Each has x and y in turn."""
    numbers = np.concatenate([[len(polygons), *map(len, polygons)], *polygons], dtype=np.float64)
    return (_FRACTIONS if in_fractions else _PIXELS) + numbers.tobytes()


def polygons_in(mask: bytes) -> list[np.ndarray]:
    """None for run lengths."""
    if mask[:1] not in (_PIXELS, _FRACTIONS):
        return []
    numbers = np.frombuffer(mask, np.float64, offset=1)
    start = int(numbers[0]) + 1
    ends = itertools.accumulate(map(int, numbers[1:start]), initial=start)
    return [numbers[a:b].reshape(-1, 2) for a, b in itertools.pairwise(ends)]


def pack_runs(runs: Numbers, size: Size) -> bytes:
    """COCO's: runs of 0 and 1 in turn, down each column."""
    if (runs < 0).any():
        raise BadAnnotation("its RLE has a run of negative length")
    if (total := sum(runs.tolist())) != size[0] * size[1] or total > limits().image_pixels:
        raise BadAnnotation(f"its RLE covers {total:,} pixels, not those of {size[1]}x{size[0]}")
    return _RUNS + np.concatenate([size, runs]).astype(np.uint32).tobytes()


def runs_of(counts: str) -> Numbers:
    """pycocotools reads these too, but checks neither their form nor what they add up to."""
    if not _COUNTS.fullmatch(counts):
        raise BadAnnotation("its RLE's counts are cut short, or are not in COCO's compressed form")
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes < 32) + 1
    lengths = np.diff(ends, prepend=0)
    places = np.arange(len(codes)) - np.repeat(ends - lengths, lengths)
    runs: Numbers = np.add.reduceat((codes & 31) << (5 * places), ends - lengths)
    runs -= np.where(codes[ends - 1] & 16, 1 << (5 * lengths), 0)
    # From the fourth on, a run is written as its difference from the one two before it.
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs


def size_of_runs(mask: bytes) -> Size | None:
    return tuple(np.frombuffer(mask, np.uint32, 2, 1).tolist()) if mask[:1] == _RUNS else None


def draw_mask(mask: bytes, size: Size) -> np.ndarray:
    """H×W, of 0 and 1. Polygons are filled by pycocotools, as COCO's evaluation fills them."""
    if mask[:1] == _RUNS:
        return _filled(np.frombuffer(mask, np.uint32, offset=9).tolist(), size)
    scale = size[::-1] if mask[:1] == _FRACTIONS else (1, 1)
    # It would take a list of four numbers for a box.
    if not (polygons := [points * scale for points in polygons_in(mask) if len(points) > 2]):
        return np.zeros(size, np.uint8)
    if sum(np.abs(p - np.roll(p, 1, axis=0)).max(axis=1).sum() for p in polygons) > _MAX_OUTLINE:
        problem = f"an object's outline is longer than {_MAX_OUTLINE:,} pixels"
        raise BadRecord(FailureKind.ANNOTATION, problem)
    if advice := missing_extra("coco"):
        raise UnsupportedRecord(FailureKind.ANNOTATION, f"its masks are polygons. {advice}")
    from pycocotools import mask as coco

    lists: Any = [points.ravel().tolist() for points in polygons]
    merged: Any = coco.merge(coco.frPyObjects(lists, *size))
    return _filled(runs_of(merged["counts"].decode()).tolist(), size)


def _filled(runs: list[int], size: Size) -> np.ndarray:
    """Turning columns into rows is the slow part, so it leaves out the empty ones at each side."""
    left, runs[0] = divmod(runs[0], size[0])
    if len(runs) % 2:
        runs[-1] %= size[0]
    flat = b"".join(map(bytes.__mul__, itertools.cycle((b"\0", b"\1")), runs))
    columns, grid = np.frombuffer(flat, np.uint8).reshape(-1, size[0]), np.zeros(size, np.uint8)
    grid[:, left : left + len(columns)] = columns.T
    return grid


# A file with the class of each pixel.


def decode_mask(data: bytes, colours: Mapping[Colour, int]) -> np.ndarray:
    """H×W ids, upright: uint16 if the file has more than 8 bits, and otherwise uint8."""
    format = format_of(data)
    if format is None:
        raise BadAnnotation("the mask is in no known image format")
    if format == "JPEG" or (format == "WEBP" and b"VP8L" not in data[:1024]):
        raise BadAnnotation(f"the mask is a lossy {format}, which blurs its ids. Save it as PNG")
    values = _pixels(data, format, colours)
    # A PNG's bit depth and colour type are at fixed places in its header.
    bits, is_gray = (data[24], data[25] == 0) if format == "PNG" else (8, False)
    if values.ndim == 3:
        if bits == 16:
            raise BadAnnotation("the mask has several 16-bit channels. Save it with one")
        return _ids_of_colours(values, colours)
    if is_gray and bits in _STRETCH:
        values = values // _STRETCH[bits]
    if values.dtype.itemsize == 1:
        return (values != 0).astype(np.uint8) if values.dtype == bool else values
    if not ((values >= 0) & (values <= 0xFFFF) & (values == np.floor(values))).all():
        raise BadAnnotation("the mask's values are not all whole numbers from 0 to 65,535")
    return values.astype(np.uint16)


def _pixels(data: bytes, format: str, colours: Collection[Colour]) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=[format]) as image:
            if image.width * image.height > (most := limits()).image_pixels:
                raise ValueError(f"it is {most.over('image_pixels', 'pixels')}")
            if getattr(image, "is_animated", False):
                raise ValueError("it has several frames")
            # Decoding alone does not look at a PNG's checksums.
            image.verify()
        with Image.open(io.BytesIO(data), formats=[format]) as image:
            upright = ImageOps.exif_transpose(image)
            # An editor or a compressor may put a palette in any order.
            if colours and image.mode == "P":
                shown = upright.convert("RGB")
                if all(colour in colours for _, colour in shown.getcolors() or ()):
                    return np.asarray(shown)
            return np.asarray(upright)
    except MemoryError:
        raise
    # Pillow's plugins raise nearly every kind of error for a damaged file.
    except Exception as error:
        raise BadAnnotation(f"the mask cannot be decoded ({error})") from None


def _ids_of_colours(values: np.ndarray, colours: Mapping[Colour, int]) -> np.ndarray:
    if values.shape[2] in (2, 4):
        if values[:, :, -1].min() < 255:
            raise BadAnnotation("the mask has transparency. Save it as a gray PNG of class ids")
        values = values[:, :, :-1]
    if colours and values.shape[2] == 3:
        weights = np.array([1 << 16, 1 << 8, 1], np.int32)
        order = sorted(colours)
        known, codes = np.array(order) @ weights, values @ weights
        places = np.searchsorted(known, codes).clip(max=len(known) - 1)
        if (is_unknown := known[places] != codes).any():
            colour = tuple(values[is_unknown][0].tolist())
            raise BadAnnotation(f"the mask has the colour {colour}, which no class has alone")
        ids = np.array([colours[colour] for colour in order])
        return np.asarray(ids.astype(np.uint8 if ids.max() < 256 else np.uint16)[places])
    if (values != values[:, :, :1]).any():
        raise BadAnnotation(
            "the mask is in colour, and nothing says which class each colour is. Put a "
            "labelmap.txt beside the masks' folder, with a line such as road:128,64,128 for each"
        )
    return values[:, :, 0]


@dataclass(frozen=True)
class MaskSupplier:
    """Reads a record's mask file when the mask is asked for."""

    files: Sequence[File | None]
    frames: Sequence[Frame]
    colours: Mapping[Colour, int]
    # The values that have names. Empty if the classes are not named.
    named: frozenset[int]

    def __call__(self, position: int, key: str) -> Example:
        file, frame = self.files[position], self.frames[position]
        assert file
        try:
            ids = decode_mask(data := file.read(), self.colours)
            if ids.shape != frame.size:
                raise BadAnnotation("the mask has changed its size since it was opened")
            self._require_names(ids)
        except (BadAnnotation, TonearmError) as error:
            raise BadRecord(FailureKind.ANNOTATION, f"{file}: {error}") from None
        is_plain = format_of(data) == "PNG" and data[24:26] == b"\x08\0" and frame.orientation == 1
        is_plain = is_plain and not re.search(rb"eXIf|tRNS|[tz]EXt|[iz]TXt", data)
        return {key: [data if is_plain else encode_mask(frame.upright_grid(ids))]}

    def _require_names(self, ids: np.ndarray) -> None:
        present = np.flatnonzero(np.bincount(ids.ravel())).tolist() if self.named else []
        for value in sorted({*present} - self.named - {0, IGNORE}):
            raise BadAnnotation(
                f"the value {value} has no class name. A list of names counts from 0, which is "
                "usually the background"
            )
