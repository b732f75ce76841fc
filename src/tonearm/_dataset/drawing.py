"""Drawing samples with their targets, for a notebook or a preview."""

import base64
import colorsys
import html
import io
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw, ImageFont

from tonearm._dataset.reader import PartialSample, ReadableTargets, class_of
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, counted, listing, printable
from tonearm._schema.class_map import MISSING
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
            self._tint(mask[self._nearest] > 0, colour_of(number))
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


def has_bands(pixels: npt.NDArray[Any]) -> bool:
    """Whether its channels are neither gray nor RGB."""
    return pixels.shape[2] not in (1, 3)


def viewable(pixels: npt.NDArray[Any], side: int) -> Image.Image:
    """Fitted into a square. Floats that are not plainly levels are stretched to fill the range."""
    if has_bands(pixels):
        pixels = _stretched_bands(pixels[:, :, :3])
    elif pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        low, high = pixels.min(), pixels.max()
        if low < 0 or high <= 1 or high > 255:
            pixels = (pixels - low) * (255 / max(high - low, 1e-30))
        pixels = pixels.round().astype(np.uint8)
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] < 3 else pixels[:, :, :3]).convert(
        "RGB"
    )
    scale = side / max(image.size)
    width, height = (max(round(length * scale), 1) for length in image.size)
    return image.resize(
        (width, height), Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC
    )


def _stretched_bands(bands: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
    """Each has its own units, and its few extreme values would leave the rest gray."""
    bands = np.nan_to_num(bands.astype(np.float64), posinf=0, neginf=0)
    least, low, high, most = np.percentile(bands, (0, 2, 98, 100), axis=(0, 1))
    low, high = np.where(low < high, (low, high), (least, most))
    levels = (bands - low) * (255 / np.maximum(high - low, 1e-30))
    return levels.clip(0, 255).round().astype(np.uint8)  # type: ignore[no-any-return]


def tiles_of(
    sample: PartialSample, targets: Mapping[str, Target], heading: str | None, side: int
) -> list[Tile]:
    """The image with its targets, and then one tile for each Paired."""
    values = sample.values
    image = with_targets(viewable(sample.image, side), sample.image.shape[:2], targets, values)
    lines = [heading] if heading else []
    lines += [f"{name}: cannot be read" for name in sample.failures]
    tiles = [Tile(image, [*lines, *captions(targets, values)])]
    for name, target in targets.items():
        if isinstance(target, Paired) and name in values:
            height, width, _ = values[name].shape
            tiles.append(Tile(viewable(values[name], side), [f"{name}, {height}x{width}"]))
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
    for record in records:
        with suppress(TonearmError):
            sample = readable.read(record)
            tiles += tiles_of(sample, targets, heading_of(split, sample.label, targets), side)
    summary = f"{summary} {listing(split.quick_classes.names.values())}".strip()
    row = f'<div style="display:flex;flex-wrap:wrap;gap:8px">{"".join(_figures(tiles, side))}</div>'
    return f"<p><code>{html.escape(summary)}</code></p>{row}"


def _figures(tiles: Iterable[Tile], side: int) -> Iterable[str]:
    for image, lines in tiles:
        png = io.BytesIO()
        image.save(png, "PNG")
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        yield (
            f'<figure style="margin:0;width:{side}px"><img alt="" src="{source}">'
            f"<figcaption>{'<br>'.join(map(html.escape, lines))}</figcaption></figure>"
        )
