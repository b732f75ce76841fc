"""Drawing samples with their targets, for a notebook or a preview."""

import base64
import colorsys
import html
import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw, ImageFont

from tonearm._dataset.reader import MaskRuns, PartialSample, ReadableTargets, class_of, some_images
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, counted, listing, printable
from tonearm._schema.class_map import MISSING
from tonearm._schema.image import BYTE_RANGE
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Target, Text, Values

Colour: TypeAlias = tuple[int, int, int]

# Beyond this many, names would hide the image. The largest objects or regions have theirs.
_MAX_TAGS = 12
_LONGEST_TAG = 24
_MAX_VALUES = 8
_TINT = 0.45


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    # Pillow's own font has only Latin letters.
    for name in ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size + 1)


def colour_of(number: int) -> Colour:
    """Golden-ratio steps of hue keep near numbers far apart."""
    red, green, blue = colorsys.hsv_to_rgb(number * 0.6180339887498949 % 1, 0.75, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


def is_drawn(target: Target) -> bool:
    return isinstance(target, Objects | Mask | Keypoints)


def with_targets(
    image: Image.Image,
    size: tuple[int, int],
    targets: Mapping[str, Target],
    values: Mapping[str, Any],
) -> Image.Image:
    """`image` is a resized copy of one of this height and width, to which `values` refer."""
    overlay = _Overlay(image, size)
    # Masks go first, since they would tint what is drawn before them.
    for name in sorted(values, key=lambda name: not isinstance(targets[name], Mask)):
        match target := targets[name]:
            case Mask():
                overlay.add_class_mask(target, values[name])
            case Objects():
                overlay.add_objects(target, values[name])
            case Keypoints():
                overlay.add_points(values[name])
    return overlay.finished()


def captions(targets: Mapping[str, Target], values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        match target := targets[name]:
            case Objects():
                yield counted(len(value["boxes"]), "object")
            case MultiLabel():
                present = [
                    class_of(target, label) for label in np.flatnonzero(value >= 0.5).tolist()
                ]
                yield f"{name}: {', '.join(present) or 'none'}"
            case Text():
                yield printable(textwrap.shorten(value, 200, placeholder="..."))
            case Values():
                more = ", ..." if len(value) > _MAX_VALUES else ""
                yield f"{name}: {', '.join(f'{n:.3g}' for n in value[:_MAX_VALUES])}{more}"


class _Overlay:
    def __init__(self, image: Image.Image, size: tuple[int, int]) -> None:
        self._image = image.copy()
        self._pen = ImageDraw.Draw(self._image)
        self._scale = np.array(image.size) / size[::-1]
        # The stored pixel under the centre of each that is shown.
        rows = (np.arange(image.height) + 0.5) / self._scale[1]
        columns = (np.arange(image.width) + 0.5) / self._scale[0]
        self._nearest = np.ix_(rows.astype(int), columns.astype(int))
        self._tags: list[tuple[float, float, str, Colour]] = []

    def add_class_mask(self, target: Mask, mask: npt.NDArray[Any]) -> None:
        """Id 0 is left clear, as it is usually the background, and `ignore` is hatched."""
        shown = mask[self._nearest]
        rows, columns = np.indices(shown.shape)
        self._tint((shown == target.ignore) & ((rows + columns) % 4 == 0), (255, 255, 255))
        ids, areas = np.unique(shown[(shown != 0) & (shown != target.ignore)], return_counts=True)
        colours = np.array([colour_of(label) for label in ids.tolist()], np.uint8).reshape(-1, 3)
        tinted = np.isin(shown, ids)
        pixels = np.array(self._image)
        tints = colours[np.searchsorted(ids, shown[tinted])]
        pixels[tinted] = pixels[tinted] * (1 - _TINT) + tints * _TINT
        self._image.paste(Image.fromarray(pixels))
        for label in ids[np.argsort(-areas)[:_MAX_TAGS]].tolist():
            region = np.argwhere(shown == label)
            y, x = region[np.abs(region - np.median(region, axis=0)).sum(axis=1).argmin()]
            self._tags.append((x, y, class_of(target, label), colour_of(label)))

    def add_objects(self, target: Objects, objects: Mapping[str, Any]) -> None:
        boxes = objects["boxes"] * np.tile(self._scale, 2)
        labels = objects["labels"].tolist() if "labels" in objects else [0] * len(boxes)
        # By object rather than by class, so that neighbours can be told apart.
        for number, mask in enumerate(objects.get("masks", ())):
            shown = mask.at(*self._nearest) if isinstance(mask, MaskRuns) else mask[self._nearest]
            self._tint(shown > 0, colour_of(number))
        for (x0, y0, x1, y1), label in zip(boxes.round(), labels, strict=True):
            corners = x0, y0, max(x1 - 1, x0), max(y1 - 1, y0)
            self._pen.rectangle(corners, outline=colour_of(label), width=1 + (len(boxes) < 20))
        for points in objects.get("keypoints", ()):
            self.add_points(np.where(points[:, 2:] > 0, points[:, :2], np.nan))
        if "labels" in objects:
            areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
            for number in np.argsort(-areas)[:_MAX_TAGS]:
                (x, y), label = boxes[number, :2], labels[number]
                self._tags.append((x, y - 12, class_of(target, label), colour_of(label)))

    def add_points(self, points: npt.NDArray[Any]) -> None:
        """Each point has its own colour, which shows whether a flip swapped left and right."""
        for number, (x, y) in enumerate(points * self._scale):
            if np.isfinite(x + y):
                self._pen.ellipse((x - 2.5, y - 2.5, x + 2.5, y + 2.5), colour_of(number), "black")

    def _tint(self, where: npt.NDArray[np.bool_], colour: Colour) -> None:
        self._image.paste(colour, mask=Image.fromarray((where * 255 * _TINT).astype(np.uint8)))

    def finished(self) -> Image.Image:
        width, height = self._image.size
        # Those of the largest come last, so that they lie on top.
        for x, y, name, colour in reversed(self._tags):
            text = printable(name)[:_LONGEST_TAG]
            length = self._pen.textlength(text, font(10)) + 3
            left, top = max(min(x, width - length), 0), max(min(y, height - 12), 0)
            self._pen.rectangle((left, top, left + length, top + 11), colour)
            self._pen.text((left + 2, top), text, "black", font(10))
        return self._image


_SIDE = 112
_SIDE_WITH_TARGETS = 224
_IMAGES = 8


class Tile(NamedTuple):
    image: Image.Image
    lines: list[str]


class Levels(NamedTuple):
    """For each band, the values that are shown as black and as white. A set's images share them."""

    low: npt.NDArray[np.float64]
    high: npt.NDArray[np.float64]
    # Whether they come from the images, rather than from the set's range.
    are_stretched: bool = False

    @classmethod
    def of(cls, split: Split) -> "Levels":
        image = split.image
        if image.gives_floats and split.options.value_range is None:
            return cls.fitting(some_images(split), image.output_range)
        black, white = image.output_range or BYTE_RANGE
        return cls(np.array([black], float), np.array([white], float))

    @classmethod
    def fitting(
        cls, images: Sequence[npt.NDArray[Any]], known: tuple[float, float] | None = None
    ) -> "Levels":
        """The `known` range, if it is that of gray or RGB, and leaves them light enough to see."""
        bands = images[0].shape[2]
        pixels = np.concatenate([_some_pixels(one) for one in images if one.shape[2] == bands])
        finite = [band[np.isfinite(band)] for band in pixels.T]
        # Other bands than colours each have their own units.
        groups = [np.concatenate(finite)] if bands in (1, 3) else finite
        low, high = np.array([_ends_of(values) for values in groups]).T
        if known is None or len(groups) > 1:
            return cls(low, high, True)
        black, white = known
        is_dark = (black < high) & (high < black + (white - black) / 4)
        return cls(np.full_like(low, black), np.where(is_dark, high, white), bool(is_dark.any()))

    def shown(self, pixels: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
        if pixels.dtype == np.uint8 and (self.low == 0).all() and (self.high == 255).all():
            return pixels
        # A recipe may change the number of bands.
        fits = len(self.low) == pixels.shape[2]
        low, high = (self.low, self.high) if fits else (self.low.min(), self.high.max())
        scale = 255 / np.maximum(high - low, 1e-30)
        with np.errstate(over="ignore"):
            levels = (pixels - np.float32(low)) * np.float32(scale)
        return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)  # type: ignore[no-any-return]


def _some_pixels(image: npt.NDArray[Any]) -> npt.NDArray[np.float64]:
    step = max(image.shape[:2]) // 128 + 1
    return image[::step, ::step].reshape(-1, image.shape[2]).astype(np.float64)


def _ends_of(values: npt.NDArray[np.float64]) -> tuple[float, float]:
    """A few extreme values, such as marks for missing data, would leave the rest gray."""
    least, low, high, most = np.percentile(values if len(values) else 0, (0, 1, 99, 100))
    has_outliers = 0 < 2 * (high - low) < most - least
    return (low, high) if has_outliers else (least, most)


def fitted(pixels: npt.NDArray[np.uint8], side: int) -> Image.Image:
    """The first band or the first three, in RGB and within a square."""
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] < 3 else pixels[:, :, :3])
    scale = side / max(image.size)
    width, height = (max(round(length * scale), 1) for length in image.size)
    method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC
    return image.convert("RGB").resize((width, height), method)


def _other_bands(pixels: npt.NDArray[np.uint8], side: int) -> list[Tile]:
    """One tile with each band, in gray, that the image's own tile does not show."""
    first = 3 if pixels.shape[2] > 2 else 1
    if not (count := pixels.shape[2] - first):
        return []
    across = math.ceil(math.sqrt(count))
    parts = [fitted(pixels[:, :, [first + n]], max(side // across, 1)) for n in range(count)]
    width, height = parts[0].size
    tile = Image.new("RGB", (across * width, math.ceil(count / across) * height), "white")
    for number, part in enumerate(parts):
        tile.paste(part, (number % across * width, number // across * height))
    caption = f"band {first + 1}" if count == 1 else f"bands {first + 1} to {first + count}"
    return [Tile(tile, [caption])]


def tiles_of(
    sample: PartialSample,
    targets: Mapping[str, Target],
    heading: str | None,
    side: int,
    levels: Levels,
) -> list[Tile]:
    """The image with its targets, then any other bands, and then one tile for each Paired."""
    values, pixels = sample.values, levels.shown(sample.image)
    image = with_targets(fitted(pixels, side), pixels.shape[:2], targets, values)
    lines = [heading] if heading else []
    lines += [f"{name}: cannot be read" for name in sample.failures]
    tiles = [Tile(image, [*lines, *captions(targets, values)]), *_other_bands(pixels, side)]
    for name, target in targets.items():
        if isinstance(target, Paired) and name in values:
            pair = values[name]
            shown = pair if pair.dtype == np.uint8 else Levels.fitting([pair]).shown(pair)
            tiles.append(Tile(fitted(shown, side), [f"{name}, {len(pair)}x{pair.shape[1]}"]))
        elif isinstance(target, Paired):
            tiles.append(Tile(Image.new("RGB", (side, side), "white"), []))
    return tiles


def heading_of(split: Split, label: int, targets: Mapping[str, Target]) -> str | None:
    """An image with targets needs no label."""
    return None if targets and label == MISSING else split.quick_classes.caption(label)


def to_html(summary: str, split: Split) -> str:
    few = split.evenly_spaced(_IMAGES)
    records = few.records_at(range(len(few))).tolist()
    readable, tiles = ReadableTargets(split), []
    targets = readable.described
    side = _SIDE_WITH_TARGETS if any(map(is_drawn, targets.values())) else _SIDE
    levels = None
    for record in records:
        with suppress(TonearmError):
            sample = readable.read(record)
            heading, levels = heading_of(split, sample.label, targets), levels or Levels.of(split)
            tiles += tiles_of(sample, targets, heading, side, levels)
    summary = f"{summary} {listing(split.quick_classes.names.values())}".strip()
    row = f'<div style="display:flex;flex-wrap:wrap;gap:8px">{"".join(_figures(tiles, side))}</div>'
    return f"<p><code>{html.escape(summary)}</code></p>{row}"


def _figures(tiles: Iterable[Tile], side: int) -> Iterable[str]:
    for image, lines in tiles:
        png = io.BytesIO()
        image.save(png, "PNG")
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        caption = "<br>".join(html.escape(printable(line)) for line in lines)
        yield (
            f'<figure style="margin:0;width:{side}px"><img alt="" src="{source}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )
