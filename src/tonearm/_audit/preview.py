"""A contact sheet of a set's images."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw

from tonearm import _checks
from tonearm._audit.opening import spread
from tonearm._dataset.infer.raw import UnclearPixels
from tonearm._dataset.locate.sources import Located, shards_by_split
from tonearm._dataset.notebook import Tile, has_bands, heading_of, tiles_of, viewable
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split, open_split
from tonearm._dataset.targets.binding import target_advice
from tonearm._dataset.targets.drawing import font, is_drawn
from tonearm._dataset.targets.showing import PartialSample, ReadableTargets
from tonearm._errors import (
    RecordError,
    TonearmError,
    UsageError,
    listing,
    printable,
    spelling,
    writing,
)
from tonearm._failures import OnError
from tonearm._files import replacing
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan, for_showing
from tonearm._recipes.text import to_ops
from tonearm._schema.class_map import MISSING
from tonearm._schema.options import ReadOptions
from tonearm._storage.places import local_path
from tonearm.targets import Paired, Target

_SIDE, _SIDE_WITH_TARGETS = 150, 260
_SIDE_TO_REPLAY, _LONGEST_SIDE = 512, 2048
# From here on, `viewable` enlarges by repeating pixels.
_MIN_SHARP_ENLARGEMENT = 3
_GAP, _LINE = 10, 16
_IMAGES_A_READING = 4


@dataclass(frozen=True)
class Preview:
    out: str
    records: list[int]
    # The arguments for each row, if the sheet compares ways of reading raw pixels.
    candidates: list[str]
    # The names of those that are shown.
    targets: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.candidates:
            shown = f", with {listing(map(repr, self.targets))}," if self.targets else ""
            summary = f"Drew {len(self.records)} images{shown} in {self.out}"
            return "\n".join(map(printable, [*self.notes, summary]))
        listed = "".join(f"\n  {number}. {text}" for number, text in enumerate(self.candidates, 1))
        return (
            "The raw pixels can be read in several ways. Pass the arguments of the row that looks "
            f"right in {printable(self.out)}:{listed}"
        )


@dataclass(frozen=True)
class Replay:
    """Which samples to show, and which of a loader's random draws."""

    # Record numbers. With none, the images are taken from all over the split.
    records: Sequence[int] = ()
    epoch: int = 0
    seed: int = 0


def preview(
    source: Located,
    out: Path,
    name: str | None,
    options: ReadOptions,
    recipe: str | None,
    count: int,
    replay: Replay = Replay(),
) -> Preview:
    if local_path(out, "--out").suffix.lower() != ".png":
        raise UsageError("--out must be the name of a .png file.")
    if recipe is None and (replay.epoch or replay.seed):
        raise UsageError(
            "--epoch and --seed replay a recipe's random augmentation. Give the --recipe too."
        )
    present = shards_by_split(source)
    name = name or ("train" if "train" in present else next(iter(present)))
    options = replace(options, on_error=OnError.SKIP)
    try:
        split = open_split(source, name, options)
    except UnclearPixels as unclear:
        if not unclear.readings:
            raise
        return _compare_readings(source, out, name, replace(options, image=unclear.key), unclear)

    if outside := [record for record in replay.records if record >= len(split)]:
        raise UsageError(f"--index is {outside[0]:,}, but the split has {len(split):,} records.")
    steps = for_showing(to_ops(recipe))
    tried = list(replay.records) or spread(len(split), count)
    readable = ReadableTargets(split, tried)
    targets = readable.described
    is_detailed = any(map(is_drawn, targets.values()))
    side = _SIDE_WITH_TARGETS if is_detailed else _SIDE
    tiles: list[Tile] = []
    notes: list[str] = []
    if replay.records:
        side = _side_for_replay(Plan(steps))
        if Plan(recipe).mixes:
            notes.append("mixup and cutmix are left out, since they depend on the whole batch.")
    records, is_labelled = [], False
    for record in tried:
        try:
            sample = readable.read(record)
        except RecordError:
            if replay.records:
                raise
            continue
        records.append(record)
        notes += _notes(split, record, sample, targets)
        heading = heading_of(split, sample.label, targets)
        if replay.records:
            heading = f"index {record}: {heading}" if heading else f"index {record}"
        tiles += tiles_of(sample, targets, heading, side)
        if recipe is not None:
            after = _after_recipe(split.subset([record]), steps, sample, targets, replay)
            tiles += tiles_of(after, targets, _caption_after(replay), side)
        is_labelled = is_labelled or sample.label != MISSING
    if not tiles:
        raise TonearmError("None of the images tried can be decoded. Run `tonearm verify`.")
    if not (targets or is_labelled) and (advice := target_advice(split)):
        notes.append(advice)
    # A record's tiles stay in one row.
    together = len(tiles) // len(records)
    max_columns = 8 if recipe and not is_detailed else 6
    _save_sheet(out, tiles, min(len(tiles), max(max_columns // together, 1) * together), side)
    return Preview(str(out), records, [], list(targets), list(dict.fromkeys(notes)))


def _side_for_replay(plan: Plan) -> int:
    """The recipe's own size, or a multiple of it, so that the sample's pixels are not blurred."""
    if plan.size is None:
        return _SIDE_TO_REPLAY
    longest = max(plan.size)
    if longest >= _SIDE:
        return min(longest, _LONGEST_SIDE)
    return longest * max(math.ceil(_SIDE / longest), _MIN_SHARP_ENLARGEMENT)


def _caption_after(replay: Replay) -> str:
    return "after the recipe" if replay == Replay() else f"epoch {replay.epoch}, seed {replay.seed}"


def _notes(
    split: Split, record: int, sample: PartialSample, targets: Mapping[str, Target]
) -> Iterator[str]:
    for name, failure in sample.failures.items():
        yield f"{split.source.location(record)}: {name!r} is not drawn, since {failure.problem}."
    if has_bands(sample.image):
        bands = sample.image.shape[2]
        shown = "first three are shown as red, green and blue" if bands > 2 else "first is shown"
        yield f"Of {bands} bands, the {shown}, stretched to the range of each image."
    elif sample.image.dtype != np.uint8 and sample.image.max() > 255:
        yield "Values are stretched to the range of each image."


def _after_recipe(
    one: Split,
    steps: list[Op],
    before: PartialSample,
    targets: Mapping[str, Target],
    replay: Replay,
) -> PartialSample:
    """What a Loader gives for a split of one record, with the targets that could be read."""
    fields, seed = ("image", *before.values), _checks.seed(replay.seed)
    runner = EpochRunner(LoaderSpec(one, 1, plans_of(steps), fields, seed=seed, threads=1))
    runner.set_epoch(replay.epoch)
    batch = next(iter(runner), None)
    if batch is None or not len(batch[0]):
        return PartialSample(np.full((1, 1, 3), 255, np.uint8), before.label, {}, {})
    image, *moved = (field[0] for field in batch)
    values, plan = dict(zip(before.values, moved, strict=True)), Plan(steps)
    for name in values:
        if isinstance(target := targets[name], Paired) and not target.keep_values:
            values[name] = _as_levels(values[name], before.values[name], plan)
    return before._replace(image=_as_levels(image, before.image, plan), values=values)


def _as_levels(after: npt.NDArray[Any], before: npt.NDArray[Any], plan: Plan) -> npt.NDArray[Any]:
    """Undoes normalising. Stretching each image to its own range would hide any jitter."""
    scaling = plan.scaling(before.shape[2])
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
        records = spread(len(split), _IMAGES_A_READING)
        captions = [
            f"{number}. {'x'.join(map(str, shape))} {dtype}",
            order if shape[2] > 1 else "",
            "",
            "",
        ]
        tiles += [
            Tile(viewable(SampleReader(split).image(record), _SIDE), [caption])
            for record, caption in zip(records, captions, strict=False)
        ]
    _save_sheet(out, tiles, len(records), _SIDE)
    with spelling(flags=False):
        return Preview(str(out), records, list(map(str, unclear.readings)))


def _save_sheet(out: Path, tiles: list[Tile], columns: int, side: int) -> None:
    across, down = side + _GAP, side + 4 + _LINE * max(len(lines) for _, lines in tiles) + _GAP
    sheet = Image.new(
        "RGB", (columns * across + _GAP, math.ceil(len(tiles) / columns) * down + _GAP), "white"
    )
    pen = ImageDraw.Draw(sheet)
    for number, (image, lines) in enumerate(tiles):
        x, y = _GAP + number % columns * across, _GAP + number // columns * down
        sheet.paste(image, (x, y + side - image.height))
        for row, line in enumerate(lines):
            text = printable(line)[:80]
            while pen.textlength(text, font(12)) > side:
                text = f"{text[:-4]}..."
            pen.text((x, y + side + 3 + row * _LINE), text, "black", font(12))
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as file:
            sheet.save(file, "PNG")
