"""From a loader's fields to a native job, and from a filled batch to the user's tuple."""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native, ops
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import (
    reader_of,
    target_advice,
    target_named,
    targets_of,
    why_no_target,
)
from tonearm._dataset.targets.reader import RowReader, TextReader
from tonearm._errors import (
    BadRecord,
    FailureKind,
    UnsupportedRecord,
    UsageError,
    option,
    suggestion,
)
from tonearm._loading.fields import (
    CropOffsetField,
    DisplayField,
    FeatureField,
    Field,
    FilledBatch,
    ImageField,
    IndexField,
    LabelField,
    Needs,
    OriginalSizeField,
    PositionField,
    RepeatField,
    Shortcut,
    SizeField,
    TransformField,
)
from tonearm._loading.order import Draw, EpochOrder
from tonearm._loading.samples import Returned, SampleDicts
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.target_fields import first_objects, pasted_objects, target_field
from tonearm._loading.views import FEATURE_PREFIX, Hooks, View
from tonearm._recipes.special import ALPHA_FOR_LABELS, Mix
from tonearm.targets import Objects, Paired

# In place of a view's number, in the key of a whole batch's draws.
_MIXING_STREAM = 2**32


class Assembler:
    def __init__(self, spec: LoaderSpec) -> None:
        self._spec = spec
        fields = [field_named(name, spec) for name in spec.fields]
        self._fields = dict(zip(spec.fields, fields, strict=True))
        needs = [field.needs for field in self._fields.values()]
        needed_views = {name for need in needs for name in need.views}
        for view in needed_views:
            if pasted := pasted_objects(spec, view):
                # The native core pastes a view's first target, whether or not it is a field.
                features = reader_of(spec.split, pasted).features
                needs.insert(0, Needs(features, targets=((view, pasted),)))
        keys = dict.fromkeys(key for need in needs for key in need.features)
        self._columns = {key: column for column, key in enumerate(keys)}
        self._fixed = list(dict.fromkeys(name for need in needs for name in need.fixed))
        self._targets: dict[str, list[str]] = {
            view: [] for need in needs for view in need.transforms
        }
        for view, target in dict.fromkeys(pair for need in needs for pair in need.targets):
            self._targets.setdefault(view, []).append(target)
        self._views = {
            name: View(spec, name, self._finishes_here(name))
            for name in spec.plans
            if name in needed_views
        }
        plans = [spec.plans[name] for name in self._views]
        self._objects_for_draws: Any = None
        if any(plan.looks_at_objects for plan in plans):
            self._objects_for_draws = reader_of(spec.split, first_objects(spec.split, "iou_crop"))
        self.partner_ops = [op for plan in plans for op in plan.partner_ops]
        functions = [function for plan in plans for function in plan.functions]
        self._gives_samples = any(isinstance(op, ops.ApplySample) for op in functions)
        if spec.buckets and plans and not (spec.pad or any(plan.uses_bucket for plan in plans)):
            raise UsageError(
                "Nothing gives the images the size of their bucket. Put cover, with no size, in "
                'the recipe, as in "cover | normalize", or pass pad=1 to pad them to one size.'
            )
        self._needs_display = any(need.display for need in needs)
        self.mixes = any(view.mixes for view in self._views.values())

    def _finishes_here(self, view: str) -> bool:
        """Whether a device cannot be left to normalise: padding must stay zero, and pairs alike."""
        targets = targets_of(self._spec.split) if self._targets.get(view) else {}
        has_pair = any(
            isinstance(targets.get(name), Paired) for name in self._targets.get(view, ())
        )
        return self._spec.pad is not None or has_pair

    def cache_contents(self) -> Hashable:
        """All that decides what a memory cache keeps of each record."""
        decodes = {self._spec.plans[name].decode for name in self._views}
        moved = frozenset(name for names in self._targets.values() for name in names)
        return frozenset(decodes), tuple(self._columns), moved, self._objects_for_draws is None

    def hooks(self) -> Hooks:
        functions = [function for view in self._views.values() for function in view.functions]
        if not self._gives_samples:
            return Hooks(functions)
        split = self._spec.split
        moving = [
            {target: reader_of(split, target) for target in self._targets.get(name, ())}
            for name, view in self._views.items()
            for _ in view.functions
        ]
        fixed = {name: None if name == "label" else reader_of(split, name) for name in self._fixed}
        return Hooks(functions, SampleDicts(split, self._columns, moving, fixed))

    def job(self, cache_bytes: int | None) -> _native.Job:
        views, functions = [], 0
        for view in self._views.values():
            views.append(view.native(functions))
            functions += len(view.functions)
        planar_display = next(iter(self._views.values())).planar if self._needs_display else None
        columns = list(self._columns)
        spec = self._spec
        job = spec.split.job(views, columns, planar_display, cache_bytes, spec.timed)
        if views and spec.split.has_jpegs:
            spec.split.source.keep_seek_points(job)
        if self._targets:
            self._add_targets(job)
        if self._objects_for_draws:
            job.draw_from_boxes(self._objects_for_draws.layouts())
        if spec.pad is not None:
            job.pad_to_multiple(spec.pad)
        return job

    def _add_targets(self, job: _native.Job) -> None:
        names = list(dict.fromkeys(name for wanted in self._targets.values() for name in wanted))
        layouts = [reader_of(self._spec.split, name).layouts() for name in names]
        numbers = {view: list(map(names.index, wanted)) for view, wanted in self._targets.items()}
        job.add_targets(layouts, [numbers.get(view) for view in self._views])

    def shortcuts(self) -> list[Shortcut]:
        """One for each field, or none if a batch must always be assembled in full."""
        found = [field.shortcut(self._views, self._columns) for field in self._fields.values()]
        has_repeated_field = len(found) < len(self._spec.fields)
        if self.mixes or self.partner_ops or self._gives_samples or has_repeated_field:
            return []
        return list(filter(None, found)) if all(found) else []

    def assemble(
        self,
        native: _native.Batch,
        draw: Draw,
        order: EpochOrder,
        repeats: int,
        fills: bool,
        returned: dict[int, Returned],
    ) -> tuple[tuple[Any, ...], list[int]]:
        """The user's batch, and the records that were left out of it.

        The last `repeats` slots hold repeats. `fills` makes up for bad records with more of them.
        """
        spec, records = self._spec, draw.records
        batch = FilledBatch(
            native, records, order.positions(draw.places), self._columns, self._views, self._targets
        )
        if self.partner_ops or self._gives_samples:
            batch.pieces = native.pieces
            batch.returned = [returned.pop(pieces.returned, None) for pieces in batch.pieces]
        parsed = {}
        rejected: dict[int, BadRecord] = {}
        for name, field in self._fields.items():
            parsed[name], problems = field.parse(batch)
            rejected.update(problems)
        bad = spec.split.source.bad_slots(native, records, rejected, spec.error_policy)
        skipped = [int(records[slot]) for slot in bad]
        for pieces in batch.pieces:
            skipped += self._bad_partners(pieces)
        batch.repeats = repeats
        if bad:
            good = np.delete(np.arange(len(records)), bad)
            batch.kept_slots = np.resize(good, len(records)) if fills and len(good) else good
            batch.repeats = len(batch.kept_slots) - int(np.sum(good < len(records) - repeats))

        for buffer, (name, view) in enumerate(self._views.items()):
            self._require_one_size(native, buffer)
            images = native.images(buffer, view.planar)
            images = batch.images[name] = view.or_empty(
                None if images is None else batch.kept(images), draw.bucket
            )
            if view.mixes and len(images):
                batch.own_share = mix_images(
                    images, view.planar, view.mixes, _mixing_key(draw, order)
                )
        values = {name: field.build(batch, parsed[name]) for name, field in self._fields.items()}
        return tuple([values[name] for name in spec.fields]), skipped

    def _bad_partners(self, pieces: _native.Batch) -> list[int]:
        """The sample has been made without them."""
        if not pieces.failed_slots():
            return []
        records, spec = pieces.records(), self._spec
        bad = spec.split.source.bad_slots(pieces, records, {}, spec.error_policy)
        return [int(records[piece]) for piece in bad]

    def _require_one_size(self, batch: _native.Batch, buffer: int) -> None:
        if misfit := batch.misfit(buffer):
            (first, first_shape), (other, other_shape) = misfit
            problem = f"the image is {other_shape}, but the one at index {first} is {first_shape}"
            advice = (
                "All the images in a batch must have the same size. End the recipe with a resize "
                f"or a crop (after any quarter_turns), as in {option('recipe', 'resize(224)')} or "
                f"{option('recipe', 'imagenet_eval')}, or have the Loader pad them, with pad=1."
            )
            pixels = self._spec.split.image
            if pixels.every_band and not pixels.raw:
                advice += f" Where their bands differ, {option('channels', 3)} makes them all RGB."
            raise self._spec.split.source.error(
                other, UnsupportedRecord(FailureKind.MISFIT, problem), advice
            )


def _mixing_key(draw: Draw, order: EpochOrder) -> int:
    repeat = 0 if draw.occurrences is None else int(draw.occurrences[0])
    return _native.sample_key(order.seed, order.epoch, int(draw.records[0]), repeat, _MIXING_STREAM)


_FIELDS: dict[str, Callable[[LoaderSpec], Field]] = {
    "label": LabelField,
    "index": IndexField,
    "position": PositionField,
    "repeat": RepeatField,
    "display": DisplayField,
    "original_size": OriginalSizeField,
}
# These describe one view, and are also asked for as "VIEW/size".
_VIEW_FIELDS: dict[str, Callable[[LoaderSpec, str], Field]] = {
    "size": SizeField,
    "transform": TransformField,
    "crop_offset": CropOffsetField,
}


def field_named(name: object, spec: LoaderSpec) -> Field:
    if isinstance(name, str):
        if name in spec.plans:
            return ImageField(spec, name)
        # A target may be called "position", and then keeps its name.
        if name in _FIELDS and name not in (spec.split.options.targets or ()):
            return _FIELDS[name](spec)
        if name.startswith(FEATURE_PREFIX):
            return FeatureField(spec, name.removeprefix(FEATURE_PREFIX))
        view, _, part = name.rpartition("/")
        if (view in spec.plans or not view) and (
            part in _VIEW_FIELDS or target_named(spec.split, part)
        ):
            return _field_of_view(spec, view, part)
        if problem := why_no_target(spec.split, name):
            raise UsageError(f"There is no field {name!r}. {problem}")
    known = [*spec.plans, *_FIELDS, *_VIEW_FIELDS, *targets_of(spec.split)]
    message = (
        f"There is no field {name!r}. {suggestion(str(name), known)} "
        f"A stored feature is asked for as '{FEATURE_PREFIX}KEY'. {target_advice(spec.split)}"
    )
    raise UsageError(message.strip())


def asks_for_objects(split: Split, fields: Sequence[object]) -> bool:
    names = {str(name).rpartition("/")[2] for name in fields} - {"image", *_FIELDS, *_VIEW_FIELDS}
    return any(isinstance(target_named(split, name), Objects) for name in names)


def _field_of_view(spec: LoaderSpec, view: str, name: str) -> Field:
    reader = None if name in _VIEW_FIELDS else reader_of(spec.split, name)
    if not view:
        view = next(iter(spec.plans))
        if len(spec.plans) > 1 and not isinstance(reader, RowReader | TextReader):
            raise UsageError(
                f"Each view has its own {name!r}. Ask for one such as '{view}/{name}'."
            )
    return target_field(spec, name, view, reader) if reader else _VIEW_FIELDS[name](spec, view)


def mix_images(images: npt.NDArray[Any], planar: bool, mixes: Sequence[Mix], key: int) -> float:
    """In place, by one of `mixes`. Gives the share of itself that each image has kept."""
    chance = random.Random(key)
    if len(images) < 2 or chance.random() >= max(mix.p for mix in mixes):
        return 1
    (mix,) = chance.choices(mixes, [mix.p for mix in mixes])
    alpha = mix.alpha or ALPHA_FOR_LABELS
    own = chance.betavariate(alpha, alpha)
    depth = _native.Depth["bfloat16" if images.dtype == "uint16" else images.dtype.name]
    if isinstance(mix, ops.Mixup):
        _native.mix_up(images, depth, own)
        return own
    sides = images.shape[2:] if planar else images.shape[1:3]
    (top, height), (left, width) = (_span(side, math.sqrt(1 - own), chance) for side in sides)
    _native.cut_mix(images, depth, planar, (top, left, height, width))
    return float(1 - height * width / math.prod(sides))


def _span(side: int, share: float, chance: random.Random) -> tuple[int, int]:
    """A start and a length: centred anywhere, and cut off at the edges."""
    centre, reach = chance.randrange(side), int(side * share / 2)
    start = max(centre - reach, 0)
    return start, min(centre + reach, side) - start
