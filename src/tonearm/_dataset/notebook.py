"""How a Dataset shows itself in a notebook."""

import base64
import html
import io
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image

from tonearm._dataset.split import Split
from tonearm._dataset.targets.drawing import captions, is_drawn, with_targets
from tonearm._dataset.targets.showing import PartialSample, ReadableTargets
from tonearm._errors import RecordError, listing
from tonearm._schema.class_map import MISSING
from tonearm.targets import Paired, Target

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
    return None if targets and label == MISSING else split.classes.caption(label)


def to_html(summary: str, split: Split) -> str:
    few = split.evenly_spaced(_IMAGES)
    records = few.records_at(range(len(few))).tolist()
    readable, tiles = ReadableTargets(split, records), []
    targets = readable.described
    side = _SIDE_WITH_TARGETS if any(map(is_drawn, targets.values())) else _SIDE
    for record in records:
        with suppress(RecordError):
            sample = readable.read(record)
            tiles += tiles_of(sample, targets, heading_of(split, sample.label, targets), side)
    summary = f"{summary} {listing(split.classes.quick_names())}".strip()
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
