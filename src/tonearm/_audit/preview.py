"""A contact sheet of a split's images."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw

from tonearm import _checks
from tonearm._audit.opening import Opened, Opener, Request, spread
from tonearm._audit.records import alpha_of, background_advice, image_file, is_blank
from tonearm._dataset.drawing import Levels, Tile, fitted, font, heading_of, is_drawn, tiles_of
from tonearm._dataset.opening import open_split
from tonearm._dataset.reader import PartialSample, ReadableTargets, some_images
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, target_advice
from tonearm._errors import (
    RecordError,
    TonearmError,
    UsageError,
    counted,
    listing,
    option,
    options,
    printable,
    writing,
)
from tonearm._files import replacing
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.target_fields import follows_partners
from tonearm._recipes.plan import Plan
from tonearm._schema.class_map import MISSING
from tonearm._storage.places import local_path
from tonearm.targets import Objects, Paired, Target

_SIDE, _SIDE_WITH_TARGETS = 150, 260
_SIDE_TO_REPLAY, _MAX_SIDE = 512, 2048
# From here on, `fitted` enlarges by repeating pixels.
_MIN_SHARP_ENLARGEMENT = 3
_GAP, _LINE = 10, 16
_MAX_READINGS, _IMAGES_A_READING = 6, 4
_ABOUT_PIXELS = {"image", "shape", "dtype", "pixel_order"}


@dataclass(frozen=True)
class Sheet:
    out: Path
    recipe: str | None = None
    count: int = 24
    # The records to show. With none, `count` are taken from all over the split.
    records: Sequence[int] = ()
    # Which of a loader's random draws the recipe makes.
    epoch: int = 0
    seed: int = 0


@dataclass(frozen=True)
class Preview:
    out: str
    records: list[int]
    # The arguments for each of the last rows, if the pixels can be read in several ways.
    candidates: list[str]
    # The names of those that are shown.
    targets: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        shown = f", with {listing(map(repr, self.targets))}," if self.targets else ""
        lines = [f"note: {note}" for note in self.notes]
        lines.append(f"Drew {counted(len(self.records), 'image')}{shown} in {self.out}")
        if self.candidates:
            lines.append("The last rows compare readings. Pass the one that looks right:")
            lines += [f"  {number}. {text}" for number, text in enumerate(self.candidates, 1)]
        return "\n".join(map(printable, lines))


def preview(request: Request, sheet: Sheet) -> Preview:
    if local_path(sheet.out, "--out").suffix.lower() != ".png":
        raise UsageError("--out must be the name of a .png file.")
    if sheet.recipe is None and (sheet.epoch or sheet.seed):
        raise UsageError(
            "--epoch and --seed replay a recipe's random augmentation. Give the --recipe too."
        )
    opened = Opener(request).main_split()
    if opened.split is None:
        raise opened.refusal or AssertionError
    if outside := [record for record in sheet.records if record >= len(opened.split)]:
        count = len(opened.split)
        raise UsageError(f"--index is {outside[0]:,}, but the split has {count:,} records.")
    drawer = _Drawer(opened.split, sheet)
    drawn = drawer.draw()
    rows = _in_rows(list(drawn.values()), 8 if sheet.recipe and not drawer.is_detailed else 6)
    readings = {} if sheet.records or sheet.recipe else _readings(request, opened, drawer.side)
    _save(sheet.out, [*rows, *readings.values()], drawer.side)
    notes = [
        *opened.notes,
        *map(str, filter(None, [opened.loss, opened.label_error])),
        *drawer.notes,
    ]
    notes = list(dict.fromkeys(notes))
    return Preview(str(sheet.out), list(drawn), list(readings), list(drawer.targets), notes)


class _Drawer:
    def __init__(self, split: Split, sheet: Sheet) -> None:
        self._split, self._sheet = split, sheet
        self._readable = ReadableTargets(split)
        has_objects = any(isinstance(t, Objects) for t in self._readable.described.values())
        whole = Plan(sheet.recipe, split.image.output_range, has_objects)
        self._plan = Plan(whole.image_ops, split.image.output_range, has_objects)
        self._levels = Levels.of(split)
        self.targets = self._readable.described
        self.is_detailed = any(map(is_drawn, self.targets.values()))
        self.side = _SIDE_WITH_TARGETS if self.is_detailed else _SIDE
        self.notes = list(self._about_levels())
        self.notes += [f"{n!r} is not drawn. {why}" for n, why in self._readable.problems.items()]
        if sheet.records:
            self.side = _side_for_replay(self._plan)
            if whole.mixes:
                self.notes.append("mixup and cutmix are left out, since they need the whole batch.")

    def _about_levels(self) -> Iterator[str]:
        low, high, are_stretched = self._levels
        if are_stretched:
            each = ", each band by its own values" if len(low) > 1 else ""
            yield (
                f"Values from {low.min():g} to {high.max():g} are shown from black to white{each}. "
                f"{option('value_range')} sets black and white, for recipes too."
            )

    def draw(self) -> dict[int, list[Tile]]:
        """The tiles of each record that can be read."""
        split, sheet, drawn, is_labelled = self._split, self._sheet, {}, False
        records = list(sheet.records) or spread(len(split), sheet.count)
        for record in records:
            try:
                sample = self._readable.read(record)
            except RecordError as error:
                if sheet.records:
                    raise
                self.notes.append(str(error).partition("\n")[0])
                continue
            self.notes += self._about(record, sample)
            is_labelled = is_labelled or sample.label != MISSING
            heading = heading_of(split, sample.label, self.targets)
            if sheet.records:
                heading = f"index {record}: {heading}" if heading else f"index {record}"
            drawn[record] = tiles_of(sample, self.targets, heading, self.side, self._levels)
            if sheet.recipe is not None:
                drawn[record] += self._after_recipe(record, sample)
        if not drawn:
            raise TonearmError("None of the images tried can be decoded. Run `tonearm verify`.")
        if not (self.targets or is_labelled) and (advice := target_advice(split)):
            self.notes.append(advice)
        return drawn

    def _about(self, record: int, sample: PartialSample) -> Iterator[str]:
        split = self._split
        for name, failure in sample.failures.items():
            yield f"{split.source.location(record)}: {name!r} is not drawn, since {failure}."
        if is_blank(sample.image) and alpha_of(image_file(split, record)) is not None:
            yield f"Some drawings do not show on the background. {background_advice(split)}"

    def _after_recipe(self, record: int, before: PartialSample) -> list[Tile]:
        """What a Loader gives for this one record, with the targets that could be read."""
        sheet, split, plan = self._sheet, self._split, self._plan
        is_replay = sheet.records or sheet.epoch or sheet.seed
        heading = f"epoch {sheet.epoch}, seed {sheet.seed}" if is_replay else "after the recipe"
        names = [name for name in before.values if follows_partners(reader_of(split, name), plan)]
        spec = LoaderSpec(split, 1, {"image": plan}, ("image", *names), threads=1)
        # Not a subset, from which a mosaic would take its partners.
        order, seed = (lambda epoch: [record]), _checks.seed(sheet.seed)
        runner = EpochRunner(replace(spec, order=order, seed=seed))
        runner.set_epoch(sheet.epoch)
        batch = next(iter(runner), None)
        if batch is None or not len(batch[0]):
            return [Tile(Image.new("RGB", (1, 1), "white"), [heading, "cannot be read"])]
        image, *moved = (values[0] for values in batch)
        values = self._unscaled_pairs(dict(zip(names, moved, strict=True)), before.values)
        unscaled = self._unscaled(image, before.image)
        levels = Levels.fitting([image]) if unscaled is None else self._levels
        after = before._replace(image=image if unscaled is None else unscaled, values=values)
        return tiles_of(after, self.targets, heading, self.side, levels)

    def _unscaled_pairs(self, after: dict[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in after.items():
            target: Target = self.targets[name]
            if isinstance(target, Paired) and not target.keep_values:
                unscaled = self._unscaled(value, before[name])
                after[name] = value if unscaled is None else unscaled
        return after

    def _unscaled(
        self, after: npt.NDArray[Any], before: npt.NDArray[Any]
    ) -> npt.NDArray[Any] | None:
        """Undoes normalising. Stretching each image to its own range would hide any jitter."""
        if (scaling := self._plan.scaling(after.shape[2])) is None:
            return None
        scale, shift = scaling
        values: npt.NDArray[Any] = (after - shift) / scale
        return (values + 0.5).clip(0, 255).astype(np.uint8) if before.dtype == np.uint8 else values


def _side_for_replay(plan: Plan) -> int:
    """The recipe's own size, or a multiple of it, so that the sample's pixels are not blurred."""
    if plan.size is None:
        return _SIDE_TO_REPLAY
    longest = max(plan.size)
    if longest >= _SIDE:
        return min(longest, _MAX_SIDE)
    return longest * max(math.ceil(_SIDE / longest), _MIN_SHARP_ENLARGEMENT)


def _readings(request: Request, opened: Opened, side: int) -> dict[str, list[Tile]]:
    """A row for each way to read the pixels, by its arguments. Nothing, if there is only one."""
    about_pixels = (q for q in opened.questions if q.suggestions[0].keys() & _ABOUT_PIXELS)
    question, rows = next(about_pixels, None), dict[str, list[Tile]]()
    for arguments in question.suggestions[:_MAX_READINGS] if question else []:
        with suppress(TonearmError):
            reading = request.given(**arguments, label=False, on_error="skip").options
            split = open_split(opened.container, opened.key, replace(reading, targets={}))
            levels = Levels.of(split)
            caption = [f"{len(rows) + 1}.", *(option(*item) for item in arguments.items())]
            rows[options(**arguments)] = [
                Tile(fitted(levels.shown(image), side), [] if number else caption)
                for number, image in enumerate(some_images(split, _IMAGES_A_READING))
            ]
    return rows if len(rows) > 1 else {}


def _in_rows(groups: list[list[Tile]], max_columns: int) -> list[list[Tile]]:
    """A record's tiles stay in one row."""
    step = max(max_columns // max(map(len, groups)), 1)
    starts = range(0, len(groups), step)
    return [[tile for group in groups[start : start + step] for tile in group] for start in starts]


def _save(out: Path, rows: list[list[Tile]], side: int) -> None:
    heights = [side + 4 + _LINE * max(len(tile.lines) for tile in row) + _GAP for row in rows]
    size = max(map(len, rows)) * (side + _GAP) + _GAP, sum(heights) + _GAP
    sheet = Image.new("RGB", size, "white")
    pen, y = ImageDraw.Draw(sheet), _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, (image, lines) in enumerate(row):
            x = _GAP + column * (side + _GAP)
            sheet.paste(image, (x, y + side - image.height))
            for number, line in enumerate(lines):
                text = printable(line)[:80]
                while pen.textlength(text, font(12)) > side:
                    text = f"{text[:-4]}..."
                pen.text((x, y + side + 3 + number * _LINE), text, "black", font(12))
        y += height
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as file:
            sheet.save(file, "PNG")
