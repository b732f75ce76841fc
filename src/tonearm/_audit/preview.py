"""A contact sheet of a set's pictures."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw, ImageFont

from tonearm._audit.opening import spread
from tonearm._dataset.bad_records import OnError
from tonearm._dataset.infer.raw import UnclearPixels
from tonearm._dataset.locate.sources import Located, shards_by_split
from tonearm._dataset.notebook import viewable
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import open_split
from tonearm._errors import RecordError, TonearmError, UsageError, printable, writing
from tonearm._files import replacing
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._options import spelling
from tonearm._recipes.plan import Plan, for_showing
from tonearm._recipes.text import to_ops
from tonearm._storage.places import local_path

_SIDE, _GAP, _CAPTION = 150, 10, 20
_PICTURES_A_READING = 4

Tile = tuple[npt.NDArray[Any], str]


@dataclass(frozen=True)
class Preview:
    out: str
    records: list[int]
    # The arguments for each row, if the sheet compares ways of reading raw pixels.
    candidates: list[str]

    def __str__(self) -> str:
        if not self.candidates:
            return f"Drew {len(self.records)} pictures in {printable(self.out)}"
        listed = "".join(f"\n  {number}. {text}" for number, text in enumerate(self.candidates, 1))
        return (
            "The raw pixels can be read in several ways. "
            f"Pass the row that looks right in {printable(self.out)}:{listed}"
        )


def preview(
    source: Located,
    out: Path,
    name: str | None,
    options: ReadOptions,
    recipe: str | None,
    count: int,
) -> Preview:
    if local_path(out, "--out").suffix.lower() != ".png":
        raise UsageError("--out must be the name of a .png file.")
    present = shards_by_split(source)
    name = name or ("train" if "train" in present else next(iter(present)))
    options = replace(options, on_error=OnError.SKIP)
    try:
        split = open_split(source, name, options)
    except UnclearPixels as unclear:
        if not unclear.readings:
            raise
        return _compare_readings(source, out, name, replace(options, image=unclear.key), unclear)

    steps = for_showing(to_ops(recipe))
    reader, tiles, records = SampleReader(split), [], []
    for record in spread(len(split), count):
        with suppress(RecordError):
            image, label = reader.read(record)
            tiles.append((image, split.classes.caption(label)))
            records.append(record)
    if not tiles:
        raise TonearmError("None of the pictures tried can be decoded. Run `tonearm verify`.")
    if recipe is not None:
        scaling = Plan(steps).scaling(split.options.channels)
        after = EpochRunner(LoaderSpec(split.subset(records), 1, plans_of(steps), ("image",)))
        tiles = [
            tile
            for before, (batch,) in zip(tiles, after, strict=True)
            for tile in (before, (_as_levels(batch[0], before[0], scaling), "after the recipe"))
        ]
    _save_sheet(out, tiles, min(len(tiles), 8 if recipe else 6))
    return Preview(str(out), records, [])


def _as_levels(after: npt.NDArray[Any], before: npt.NDArray[Any], scaling: Any) -> npt.NDArray[Any]:
    """Undoes normalising. Stretching each picture to its own range would hide any jitter."""
    if scaling is None or before.dtype != np.uint8:
        return after
    scale, shift = scaling
    return np.clip((after - shift) / scale + 0.5, 0, 255).astype(np.uint8)  # type: ignore[no-any-return]


def _compare_readings(
    source: Located, out: Path, name: str, options: ReadOptions, unclear: UnclearPixels
) -> Preview:
    tiles = []
    for number, (shape, dtype, order) in enumerate(unclear.readings, 1):
        reading = replace(options, shape=shape, dtype=dtype, pixel_order=order, label=False)
        split = open_split(source, name, reading)
        records = spread(len(split), _PICTURES_A_READING)
        captions = [
            f"{number}. {'x'.join(map(str, shape))} {dtype}",
            order if shape[2] > 1 else "",
            "",
            "",
        ]
        tiles += [
            (SampleReader(split).picture(record), caption)
            for record, caption in zip(records, captions, strict=False)
        ]
    _save_sheet(out, tiles, len(records))
    with spelling(flags=False):
        return Preview(str(out), records, list(map(str, unclear.readings)))


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    # Pillow's own font has only Latin letters.
    for name in ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, 12)
    return ImageFont.load_default(13)


def _save_sheet(out: Path, tiles: list[Tile], columns: int) -> None:
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (columns * across + _GAP, math.ceil(len(tiles) / columns) * down + _GAP), "white"
    )
    pen, font = ImageDraw.Draw(sheet), _font()
    for number, (pixels, caption) in enumerate(tiles):
        x, y = _GAP + number % columns * across, _GAP + number // columns * down
        picture = viewable(pixels, _SIDE)
        sheet.paste(picture, (x, y + _SIDE - picture.height))
        text = printable(caption)[:60]
        while pen.textlength(text, font) > _SIDE:
            text = f"{text[:-4]}..."
        pen.text((x, y + _SIDE + 3), text, "black", font)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as file:
            sheet.save(file, "PNG")
