"""Keeping a record's masks, paired images and pixel coordinates in step with a resize.

A feature that no target describes is known by the words of its key and its values. One that seems
tied to the image's size, but cannot be moved with certainty, is refused.
"""

import io
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from tonearm._image_formats import format_of
from tonearm._records.features import Example, Values
from tonearm._schema.numbers import keys_of
from tonearm._sources.labels.masks import encode_mask
from tonearm.targets import Keypoints, Mask, Objects, Target

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MASK = re.compile(
    r"(seg|label)?(mask|map)s?|seg|segm|segments?|segmentations?|rle|annotations?|instances?"
    r"|semantic|panoptic|trimap|depth|disparity|heatmaps?|flow|gt"
)
_BOX = re.compile(r"b?box(es)?|bndbox|rects?|rois?")
_POINTS = re.compile(
    r"(key)?points?|kps?|kpts?|pts|landmarks?|joints?|poly(gon)?s?|corners?|vertices|contours?"
    r"|coords?|coordinates?|cent(er|re|roid)s?|quads?"
)
_X = re.compile(r"x(min|max)?s?|(min|max|c)x")
_Y = re.compile(r"y(min|max)?s?|(min|max|c)y")
_EDGE = re.compile(r"[xy](min|max)s?|(min|max)[xy]")
_ACROSS = frozenset(("left", "right", "width", "widths", "w", "cols"))
_DOWN = frozenset(("top", "bottom", "height", "heights", "h", "rows"))
# The last word of a key that tells of an annotation, but holds no geometry.
_DESCRIPTION = re.compile(
    r"(label|text|name|filename|path|file|url|id|score|count|type|format|weight|angle|source)s?"
    r"|class(es)?|category|num|index|confidence|visibility|visible|occluded|truncated|difficult"
    r"|(is)?crowd|channels|dtype"
)
# Words of a key that measures something other than the stored image.
_ELSEWHERE = re.compile(r"orig(inal)?|tile|grid|geo|gps|world|spacing|resolution|num")
_UNRELATED = re.compile(r"thumb(nail)?s?|embeddings?|captions?|exif")
# Fractions of the image's size may reach somewhat outside it.
_LARGEST_FRACTION = 2
_MAX_MASK_COLOURS = 64
_MIN_PIXELS = 64
_UNSEEN = -1
_SAVE_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True, "exact": True},
}


class Shrinking(NamedTuple):
    # Each is a height and a width.
    before: tuple[int, int]
    after: tuple[int, int]

    def scale(self, axis: int) -> float:
        return self.after[axis] / self.before[axis]

    def nearest(self, grid: np.ndarray) -> np.ndarray:
        """Takes the value at the nearest pixel centre, so that no new one is made up."""
        rows, columns = (
            ((np.arange(after) + 0.5) * before / after).astype(np.int64)
            for before, after in zip(self.before, self.after, strict=True)
        )
        return grid[np.ix_(rows, columns)]


class CannotResize(Exception):
    """Says what a feature holds."""


def geometry_of(target: Target) -> Iterator[tuple[str, str]]:
    """For its features in pixels: "mask", "area", or the axis of each value, with "-" for none."""
    keys: tuple[str, ...] = ()
    axes = ""
    if isinstance(target, Mask):
        yield target.key, "mask"
    elif isinstance(target, Keypoints):
        keys, axes = keys_of(target.key), target.order + "-" * (target.visibility is True)
    elif isinstance(target, Objects):
        keys, axes = keys_of(target.boxes), "yxyx" if target.format == "yxyx" else "xyxy"
        others = {"mask": target.masks, "area": (target.features or {}).get("area")}
        yield from ((key, kind) for kind, key in others.items() if key)
        if isinstance(target.keypoints, Keypoints):
            yield from geometry_of(target.keypoints)
    if getattr(target, "normalized", None) is False:
        yield from zip(keys, axes if len(keys) > 1 else [axes], strict=True)


def resize_annotations(features: Example, resize: Shrinking, known: Mapping[str, str]) -> Example:
    """`known` is as `geometry_of` gives it."""
    scales = {"x": resize.scale(1), "y": resize.scale(0), "-": 1}
    moved: Example = {}
    for key, values in features.items():
        try:
            if (kind := known.get(key)) in (None, "mask") or not len(values):
                moved[key] = _resized(kind or key, values, features, resize)
            elif isinstance(values, list):
                raise CannotResize("pixel coordinates as bytes")
            elif kind == "area":
                moved[key] = _scaled(values, scales["x"] * scales["y"])
            else:
                moved[key] = _scaled(values, np.resize([scales[a] for a in kind], len(values)))
        except CannotResize as error:
            raise CannotResize(f"{key!r} holds {error}") from None
    return moved


def _words(key: str) -> list[str]:
    # The prefix marks a feature that an earlier pack moved out of its layout's way.
    return [word.lower() for word in _WORD.findall(key.removeprefix("original/"))] or [""]


def _has(words: list[str], *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(word) for word in words for pattern in patterns)


def _resized(key: str, values: Values, features: Example, resize: Shrinking) -> Values:
    words = _words(key)
    if len(values) == 0 or _has(words, _UNRELATED):
        return values
    if isinstance(values, list):
        return [_resized_bytes(value, words, resize) for value in values]
    if _covers_image(len(values), resize) and not _has(words, _BOX, _POINTS):
        return _resized_grid(values, words, resize)
    if _DESCRIPTION.fullmatch(words[-1]) or _has(words, _ELSEWHERE):
        return values
    may_be_size = not _has(words, _BOX, _POINTS) and not key.startswith("original/")
    if may_be_size and (size := _resized_size(values, words, resize)) is not None:
        return size
    return _resized_coordinates(values, words, features, resize)


def _covers_image(length: int, resize: Shrinking) -> bool:
    area = resize.before[0] * resize.before[1]
    return length >= _MIN_PIXELS and length % area == 0


def _resized_bytes(data: bytes, words: list[str], resize: Shrinking) -> bytes:
    if format := format_of(data):
        return _resized_file(data, format, words, resize)
    if _covers_image(len(data), resize):
        return _resized_grid(np.frombuffer(data, np.uint8), words, resize).tobytes()
    is_long = len(data) >= resize.before[0] * resize.before[1] >= _MIN_PIXELS
    is_prose = data[:256].count(b" ") > 16
    if is_long and not is_prose and not _DESCRIPTION.fullmatch(words[-1]):
        raise CannotResize("bytes that may be a mask or an image in an unknown form")
    is_name = re.fullmatch(rb"[A-Za-z_ -]*|[\w./-]+\.[A-Za-z]{3,4}", data) is not None
    if _has(words, _MASK, _BOX, _POINTS) and not _DESCRIPTION.fullmatch(words[-1]) and not is_name:
        raise CannotResize("annotations in an unknown form")
    return data


def _resized_grid(values: np.ndarray, words: list[str], resize: Shrinking) -> np.ndarray:
    is_mask = _has(words, _MASK) or words[-1] in ("label", "labels", "target")
    if len(values) != resize.before[0] * resize.before[1] or not is_mask:
        raise CannotResize("raw values for each pixel, in an unknown order")
    return resize.nearest(values.reshape(resize.before)).ravel()


def _resized_file(data: bytes, format: str, words: list[str], resize: Shrinking) -> bytes:
    """Keeps the file's format, which another feature may state."""
    out = io.BytesIO()
    try:
        with Image.open(io.BytesIO(data), formats=[format]) as image:
            size = _paired_size((image.height, image.width), words, resize)
            if size is None:
                return data
            is_deep_colour = format == "PNG" and data[24] == 16 and data[25] != 0
            if is_deep_colour or getattr(image, "is_animated", False):
                raise CannotResize("an image with 16-bit colour or several frames")
            is_mask = (
                _has(words, _MASK)
                or image.mode not in ("L", "RGB", "CMYK")
                or words[-1] in ("label", "labels")
                or (format != "JPEG" and image.getcolors(_MAX_MASK_COLOURS) is not None)
            )
            if is_mask and format == "PNG" and image.mode in ("L", "I;16"):
                return encode_mask(Shrinking(image.size[::-1], size).nearest(np.asarray(image)))
            method = Image.Resampling.NEAREST if is_mask else Image.Resampling.LANCZOS
            image.resize(size[::-1], method).save(
                out, format, optimize=False, **_SAVE_OPTIONS.get(format, {})
            )
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CannotResize(f"a {format} that cannot be decoded ({error})") from None
    return out.getvalue()


def _paired_size(
    size: tuple[int, int], words: list[str], resize: Shrinking
) -> tuple[int, int] | None:
    """None for an image of another shape, which does not lie over the record's own."""
    (height, width), (old_height, old_width) = size, resize.before
    if abs(height * old_width - width * old_height) > max(*size, *resize.before):
        if _has(words, _MASK):
            raise CannotResize(f"a mask of {height}x{width}, which is not the image's shape")
        return None
    new_height, new_width = (size[axis] * resize.after[axis] for axis in (0, 1))
    if old_height % height == 0 and (new_height % old_height or new_width % old_width):
        raise CannotResize(
            f"an image at 1/{old_height // height} of the scale, which would not stay exact"
        )
    return max(round(new_height / old_height), 1), max(round(new_width / old_width), 1)


def _resized_size(values: np.ndarray, words: list[str], resize: Shrinking) -> np.ndarray | None:
    """For a feature that repeats the image's size, as a mask's own height and width do."""
    if "object" in words or "objects" in words:
        return None
    for axis, names in enumerate((_DOWN, _ACROSS)):
        if words[-1] in names and values.tolist() == [resize.before[axis]]:
            return np.array([resize.after[axis]], values.dtype)
    if words[-1] in ("shape", "size"):
        for step in (1, -1):
            if tuple(values[:2].tolist()) == resize.before[::step]:
                return np.array([*resize.after[::step], *values[2:]], values.dtype)
    return None


def _resized_coordinates(
    values: np.ndarray, words: list[str], features: Example, resize: Shrinking
) -> np.ndarray:
    largest = np.nan_to_num(np.abs(values)).max()
    if largest < _LARGEST_FRACTION and not _is_edge_of_pixel_box(words, features):
        return values
    is_object = "object" in words or "objects" in words or _has(words, _BOX)
    if is_object and words[-1] in ("area", "areas"):
        return _scaled(values, resize.scale(0) * resize.scale(1))
    axis = _axis(words, is_object)
    is_edge = _has([words[-1], "".join(words[-2:])], _EDGE)
    if axis is not None and (is_object or is_edge or _has(words, _POINTS)):
        scale = resize.scale(axis)
    elif _has(words, _BOX) and len(values) % 4 == 0:
        # The two axes differ only by the rounding of a side, so their order does not matter.
        scale = max(resize.after) / max(resize.before)
    elif len(values) > 1 and _has(words, _BOX, _POINTS, _MASK):
        raise CannotResize("numbers that may be pixel coordinates, in an unknown order")
    elif axis == 1 and _has_y(features) and largest <= resize.before[1]:
        raise CannotResize("numbers that may be pixel coordinates")
    else:
        return values
    if largest > 1.5 * max(resize.before):
        raise CannotResize("coordinates that are neither fractions nor pixels of the image")
    return _scaled(values, scale)


def _is_edge_of_pixel_box(words: list[str], features: Example) -> bool:
    """An edge that lies near the corner looks like a fraction, but the other edges do not."""
    return bool(_EDGE.fullmatch(words[-1])) and any(
        np.nan_to_num(np.abs(values)).max(initial=0) > _LARGEST_FRACTION
        for key, values in features.items()
        if not isinstance(values, list)
        and (other := _words(key))[:-1] == words[:-1]
        and _EDGE.fullmatch(other[-1])
    )


def _axis(words: list[str], is_object: bool) -> int | None:
    if _has(words, _X) != _has(words, _Y):
        return 1 if _has(words, _X) else 0
    if is_object and words[-1] in _ACROSS | _DOWN:
        return 1 if words[-1] in _ACROSS else 0
    return None


def _has_y(features: Example) -> bool:
    return any(_has(_words(key), _Y) for key in features)


def _scaled(values: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    scaled = np.where(values == _UNSEEN, values, values * scale)
    return (np.rint(scaled) if values.dtype.kind == "i" else scaled).astype(values.dtype)
