"""Opening what the user gave, and giving all of it one numbering of its classes."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from tonearm._dataset.dataset import Dataset, split_of
from tonearm._dataset.labels import unmatched
from tonearm._dataset.opening import open_container, open_split
from tonearm._dataset.reader import label_is_an_objects
from tonearm._dataset.split import Split, concat_splits, require_key
from tonearm._dataset.targets.binding import require_alike
from tonearm._errors import (
    OnError,
    RecordError,
    SchemaError,
    TonearmError,
    UsageError,
    listing,
    option,
    printable,
)
from tonearm._image_formats import has_image_suffix
from tonearm._packing.items import DatasetItems, Items, Origin, PairItems, class_key, classes_of
from tonearm._packing.output import Output
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING, UNMATCHED, ClassMap, renumber, tidy
from tonearm._schema.numbers import keys_of
from tonearm._schema.options import FolderOptions, ReadOptions
from tonearm._sources.columns import FileShard
from tonearm._sources.labels.whole_image import numbered_classes
from tonearm._sources.source import Container, Omissions
from tonearm._sources.splits import UNNAMED, canonical
from tonearm._sources.tfrecord import TFRecordContainer
from tonearm._sources.tree import Folder, ImageFiles
from tonearm._storage.places import StorageOptions, by_folder
from tonearm._suggest.labels import several_in_one
from tonearm.targets import Mask, MultiLabel, Objects, Target, Values

# Those of Dataset's arguments that apply to what is open already, or is in memory.
_FOR_ANY_SOURCE = {"classes", "on_error", "channels", "value_range", "background"}


@dataclass(frozen=True)
class SourceOptions:
    reading: ReadOptions
    folder: FolderOptions
    storage: StorageOptions = None
    split: str | None = None
    # The feature to group by if the source has it, as the set that is added to is grouped.
    usual_group: str | None = None


class Digits(Enum):
    """What a label that is a whole number is."""

    NAMES = auto()
    NUMBERS = auto()
    # As in a CSV file.
    EITHER = auto()


@dataclass
class Part:
    """One source's records for one split."""

    name: str
    origin: Origin
    records: Numbers
    labels: Numbers
    # None if it has no label.
    classes: ClassMap | None
    digits: Digits = Digits.NAMES
    # By position.
    problems: dict[int, str] = field(default_factory=dict)
    # Unless it is pairs from Python.
    split: Split | None = None

    @property
    def targets(self) -> list[dict[str, Target]]:
        return self.origin.own_targets if isinstance(self.origin, DatasetItems) else [{}]


@dataclass
class Collection:
    parts: list[Part]
    classes: ClassMap | None = None
    targets: dict[str, Target] = field(default_factory=dict)
    group: str | None = None

    @property
    def containers(self) -> list[Container]:
        splits = (one for part in self.parts if part.split for one in part.split.parts)
        return list({id(split.container): split.container for split in splits}.values())

    @property
    def kind(self) -> str:
        kinds = (
            p.split.container.kind if p.split else "pairs of image and label" for p in self.parts
        )
        return " and ".join(dict.fromkeys(kinds))

    @property
    def kept_columns(self) -> list[str]:
        return list(dict.fromkeys(key for one in self.containers for key in one.kept_columns))

    def items(self) -> Items:
        counts = [len(part.records) for part in self.parts]
        starts = zip(np.cumsum([0, *counts]).tolist(), self.parts, strict=False)
        return Items(
            [part.origin for part in self.parts],
            np.repeat(np.arange(len(counts)), counts),
            np.concatenate([part.records for part in self.parts]),
            np.concatenate([part.labels for part in self.parts]),
            {start + n: problem for start, part in starts for n, problem in part.problems.items()},
        )


def task_of(targets: Mapping[str, Target], has_label: bool) -> tuple[str | None, tuple[str, ...]]:
    """With the keys of its values."""
    rows = [target for target in targets.values() if isinstance(target, MultiLabel | Values)]
    if has_label or len(rows) != 1:
        return None, ()
    return (
        ("regression", keys_of(rows[0].key)) if isinstance(rows[0], Values) else ("multilabel", ())
    )


def checked_split(split: object, what: str) -> str:
    if not isinstance(split, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", split):
        raise UsageError(
            f"{what} must be a word of letters, digits and underscores, not {split!r}."
        )
    return canonical(split)


# Opening.


class Collector:
    def __init__(self, options: SourceOptions, output: Output) -> None:
        self._options, self._output = options, output
        self.omitted = Omissions()

    def parts(self, source: Any) -> list[Part]:
        if not isinstance(source, Mapping):
            return self._named(self._parts_of(source, self._options.split))
        if not source:
            raise UsageError('source is empty. Give one for each split, as in {"train": data}.')
        if self._options.reading.labels:
            raise UsageError(
                f"{option('labels')} does not apply when each split has its own source."
            )
        parts: dict[str, Part] = {}
        for key, own in source.items():
            name = checked_split(key, "Each key of the source, as the name of a split,")
            if name in parts:
                raise UsageError(f"The source gives the {name} split twice: {listing(source)}.")
            first, *others = self._parts_of(own, name)
            if others:
                held = listing(part.name for part in (first, *others))
                raise UsageError(f"The source of {name} holds several other splits: {held}.")
            parts[name] = replace(first, name=name)
        return self._named(list(parts.values()))

    def _named(self, parts: list[Part]) -> list[Part]:
        """A lone part with no name keeps none, since an append may give it one."""
        chosen, names = self._options.split, [part.name for part in parts]
        if len(parts) == 1:
            return [replace(parts[0], name=chosen or names[0])]
        if chosen is not None:
            if chosen not in names:
                raise UsageError(f"The source has no split {chosen!r}, only: {listing(names)}.")
            return [parts[names.index(chosen)]]
        if UNNAMED in names and "train" in names:
            loose = parts[names.index(UNNAMED)]
            raise UsageError(
                f"Part of the source names no split, such as "
                f"{loose.origin.describe(int(loose.records[0]))}. Rename it, or choose one split "
                f"with {option('split')}."
            )
        return parts

    def _parts_of(self, source: Any, wanted: str | None) -> list[Part]:
        is_list = isinstance(source, list | tuple) and bool(source)
        if is_list and all(isinstance(one, str | os.PathLike) for one in source):
            if any(has_image_suffix(str(one)) for one in source):
                raise UsageError("Give each image with its label, as a pair of (path, label).")
            return self._opened(source, wanted)
        if isinstance(source, str | os.PathLike) or _gives_features(source):
            return self._opened(source, wanted)
        reading = self._options.reading
        for name in reading.given().keys() - _FOR_ANY_SOURCE:
            if not (name == "label" and reading.label is False):
                raise UsageError(f"{option(name)} applies only to a source that is a path.")
        if isinstance(source, Dataset) and _yields_its_records(source):
            split = split_of(source)
            return [self._part(split.without_label() if reading.label is False else split)]
        if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
            raise UsageError(
                f"source must be a path or an iterable of (image, label), not {source!r:.80}."
            )
        return [self._from_pairs(source)]

    def _opened(self, source: Any, wanted: str | None) -> list[Part]:
        options = self._options
        self._require_apart(source)
        container = open_container(source, options.reading, options.storage, options.folder)
        for name, values in vars(container.omitted).items():
            own = getattr(self.omitted, name)
            own.update(values) if isinstance(own, dict) else own.extend(values)
        names = [wanted] if wanted and wanted in container.splits else container.splits
        try:
            return [self._part(self._open_split(container, name)) for name in names]
        except SchemaError as error:
            if not isinstance(container, TFRecordContainer):
                raise
            # Folders that number their classes differently can be joined by name.
            try:
                return [self._part(self._open_by_folder(container, name)) for name in names]
            except TonearmError:
                raise error from None

    def _open_by_folder(self, container: TFRecordContainer, name: str) -> Split:
        reading, splits = self._options.reading, []
        for shards in by_folder(container.shards_of(name)).values():
            own = open_container(shards, reading, self._options.storage)
            splits.append(self._open_split(own, own.choose(None)))
        return replace(concat_splits(splits, None), key=name)

    def _open_split(self, container: Container, name: str) -> Split:
        reading = self._options.reading
        # Records that name their classes are renumbered by name, so their own names come first.
        if reading.classes and not isinstance(container, ImageFiles):
            with suppress(SchemaError):
                split = _open_past_damage(container, name, replace(reading, classes=None))
                split.require_label()
                if split.classes.names or not split.labels.exist:
                    return split
        return _open_past_damage(container, name, reading)

    def _require_apart(self, source: Any) -> None:
        out = self._output.folder
        if (
            isinstance(source, str | os.PathLike)
            and isinstance(out, Path)
            and os.path.isdir(source)
        ):
            if os.path.realpath(source) == os.path.realpath(out):
                raise UsageError("The output must be a different folder from the source.")
            if out.resolve().is_relative_to(os.path.realpath(source)) and Folder.listed(out).images:
                raise UsageError("The output holds some of the source's images. Choose another.")

    def _part(self, split: Split) -> Part:
        out, folder = self._output.folder, self._options.folder
        for file in (shard.file for shard in split.source.shards if shard.file):
            if file.path.resolve().parent == out.resolve():
                raise UsageError(
                    f"The output folder holds {printable(file.path)}, which is part of the source."
                )
        # Any feature that could be the label is kept, and is offered when labels are asked for.
        if not split.labels.candidates:
            split.require_label()
        (shard, *others), is_whole = split.source.shards, split.records is None
        if isinstance(shard, FileShard) and is_whole and not others and not folder.order:
            split = split.subset(sorted(range(len(shard)), key=shard.name_of))
        return part_of(split, keep_orientation=folder.keep_orientation)

    def _from_pairs(self, source: Any) -> Part:
        own_names = getattr(source, "classes", None)
        has_names = isinstance(own_names, list) and not getattr(source, "target_transform", None)
        if has_names and _is_plain_image_folder(source):
            source = source.samples
        path = self._output.scratch / f"pairs-{id(source)}"
        items = PairItems(source, path, keep_orientation=self._options.folder.keep_orientation)
        labels, items.labels = items.labels, []
        if not labels:
            raise TonearmError("The source has no images.")
        part = Part(UNNAMED, items, np.arange(len(labels)), np.full(len(labels), MISSING), None)
        written = Counter(label for label in labels if label is not None)
        if self._options.reading.label is False or not written:
            return part
        if all(isinstance(label, int) for label in written):
            numbers: Mapping[Any, int] = {label: int(label) for label in written}
            part.classes = ClassMap({number: str(number) for number in numbers.values()})
            part.digits = Digits.NUMBERS
            if has_names and part.classes.count <= len(own_names or ()):
                part.classes, part.digits = ClassMap(map(str, own_names or ())), Digits.NAMES
        else:
            texts: dict[Any, str] = {label: tidy(str(label)) for label in written}
            given = self._options.reading.classes

            def where(text: str) -> str:
                return f"Item {next(n for n, one in enumerate(labels) if texts.get(one) == text)}"

            counts = Counter({texts[label]: count for label, count in written.items()})
            if not given and (label := several_in_one(counts)):
                raise SchemaError(
                    f"{where(label)}: {label!r:.60} looks like several labels.",
                    [{"classes": sorted(counts)}],
                )
            part.classes, by_text = numbered_classes(counts, given, where)
            numbers = {label: by_text[text] for label, text in texts.items()}
        part.labels = np.array([numbers.get(label, MISSING) for label in labels], np.int64)
        return part


def _open_past_damage(container: Container, name: str, reading: ReadOptions) -> Split:
    """Each bad record is met again, and listed with the others, when it is loaded."""
    quiet = replace(reading, on_error=OnError.SKIP_QUIETLY)
    if not reading.on_error.skips:
        with suppress(RecordError):
            return replace(open_split(container, name, reading), options=quiet)
    return open_split(container, name, quiet)


def part_of(split: Split, *, keep_orientation: bool = False) -> Part:
    records = split.records_at(np.arange(len(split)))
    if not len(records):
        raise TonearmError(f"The source{(split.name and f' of {split.name}') or ''} has no images.")
    origin = DatasetItems(split, keep_orientation=keep_orientation)
    part = Part(
        split.name or UNNAMED, origin, records, np.full(len(split), MISSING), None, split=split
    )
    if not split.labels.exist or label_is_an_objects(split):
        return part
    part.classes = schema_classes = split.classes
    if split.options.num_classes:
        part.classes = ClassMap(schema_classes.names, split.options.num_classes)
    if not schema_classes.names:
        part.digits = Digits.NUMBERS
    elif split.container.has_bare_numbers and schema_classes.is_only_numbers:
        part.digits = Digits.EITHER
    if split.labels.given is not None:
        part.labels = split.read_labels()
        return part
    columns, done = {key: column for column, key in enumerate(split.labels.keys)}, 0
    for chunk, batch in split.source.scan(split.labels.keys, split.records):
        part.labels[done : done + len(chunk)], bad = split.labels.in_batch(batch, columns, chunk)
        part.problems |= {done + slot: failure.problem for slot, failure in bad.items()}
        done += len(chunk)
    return part


def _yields_its_records(dataset: Dataset) -> bool:
    """A subclass may change the images or the labels, and is then packed as what it yields."""
    kind = type(dataset)
    return kind.__getitem__ is Dataset.__getitem__ and kind.__iter__ is Dataset.__iter__


def _is_plain_image_folder(source: Any) -> bool:
    """torchvision's, whose files can then be stored as they are."""
    kind = type(source)
    is_own = kind.__module__.startswith("torchvision.") and kind.__name__ == "ImageFolder"
    return is_own and source.transform is None and source.loader.__name__ == "default_loader"


def _gives_features(source: Any) -> bool:
    """Such as a dataset of Hugging Face's, which Dataset opens."""
    if isinstance(source, Dataset) or not hasattr(source, "__getitem__"):
        return False
    return hasattr(source, "__len__") and len(source) > 0 and isinstance(source[0], Mapping | bytes)


# Joining.


def joined(parts: list[Part], earlier: Collection | None, given: ClassMap | None) -> Collection:
    """The set that is added to keeps its numbers, and so otherwise does the training split."""
    ordered = sorted(parts, key=lambda part: part.name != "train")
    tasks = {
        task_of(part.targets[0], part.classes is not None): part.name or "what is added"
        for part in ordered
        if part.classes is not None or task_of(part.targets[0], False)[0]
    }
    if earlier and (earlier.classes is not None or task_of(earlier.targets, False)[0]):
        tasks[task_of(earlier.targets, earlier.classes is not None)] = "the set"
    if len({(kind, frozenset(keys)) for kind, keys in tasks}) > 1:
        kinds = (f"{name} is for {_describe(*task)}" for task, name in tasks.items())
        raise UsageError(f"All the records must be for one task, but {' and '.join(kinds)}.")
    own = [*([earlier.targets] if earlier else []), *(t for p in ordered for t in p.targets)]
    is_for_tags = ("multilabel", ()) in tasks
    targets = {
        name: _joined_target(
            name, [one[name] for one in own if name in one], given if is_for_tags else None, earlier
        )
        for name in dict.fromkeys(name for one in own for name in one)
    }
    for part in parts:
        part.origin.use_targets(targets)
    classes = _joined_labels(
        ordered, earlier.classes if earlier else None, None if is_for_tags else given
    )
    return Collection(parts, classes, targets)


def _describe(task: str | None, keys: Sequence[str]) -> str:
    return f"regression on {listing(keys, 5)}" if keys else task or "classification"


def _joined_target(
    name: str, own: Sequence[Target], given: ClassMap | None, earlier: Collection | None
) -> Target:
    first: Any = own[0]
    if isinstance(first, Values) and len({frozenset(keys_of(t.key)) for t in own}) == 1:  # type: ignore[attr-defined]
        return first
    if any(getattr(one, "keypoints", None) != getattr(first, "keypoints", None) for one in own):
        raise UsageError(
            f"The sources have different keypoints in {name!r}. Give them the same points, in the "
            "same order."
        )
    require_alike(name, own, ["classes", "features", "binary"])
    if not hasattr(first, "classes"):
        return own[0]
    maps = list(map(classes_of, own))
    if given and isinstance(first, MultiLabel):
        maps.insert(bool(earlier), given)
    named = [classes for classes in maps if classes.names]
    classes = ClassMap.join(named)
    if not class_key(first) or len(named) < len(maps):
        if not all(map(classes.agrees_with, named)):
            raise UsageError(
                f"The sources number the classes of {name!r} differently, and those cannot be "
                "renumbered. Give them the same classes, with the same numbers."
            )
    elif _may_be_numbers_of_others(named):
        raise UsageError(
            f"Some sources have only numbers for the classes of {name!r}, so they cannot be "
            f"matched by name with the others. Give them {option('classes')}."
        )
    changes: dict[str, Any] = {"classes": classes.listed()}
    if isinstance(first, Objects):
        features = [getattr(one, "features", None) or {} for one in own]
        shared = {n: key for n, key in features[0].items() if all(n in f for f in features)}
        changes["features"] = shared or None
    if isinstance(first, Mask):
        # A split whose masks are all empty shows nothing.
        shown = [t.binary for t in own if isinstance(t, Mask) and t.binary is not None]
        is_stored = earlier is not None and name in earlier.targets and first.binary is not None
        changes["binary"] = first.binary if is_stored else max(shown, default=None)
    joined_target: Target = replace(first, **changes)
    return joined_target


def _may_be_numbers_of_others(maps: Sequence[ClassMap]) -> bool:
    """Whether a source's digits mean one class as names, and another as the others' numbers."""
    bare = [m for m in maps if m.is_only_numbers or m.is_shifted_numbers]
    others = ClassMap.join(one for one in maps if one not in bare)
    # Beside names that are digits, digits are names, unless they may be YOLO's bare indices.
    return any(
        not others.agrees_with(one)
        and (not others.has_digits or (one.is_shifted_numbers and len(one.names) == one.count - 1))
        for one in bare
    )


def _joined_labels(
    parts: Sequence[Part], earlier: ClassMap | None, given: ClassMap | None
) -> ClassMap | None:
    labelled = [part for part in parts if part.classes is not None]
    for part in labelled:
        _require_below_count(part)
    if given:
        for part in labelled:
            _take_classes(part, given)
    maps = [one for one in (earlier, given) if one is not None]
    maps += [p.classes for p in labelled if p.classes and p.digits is Digits.NAMES]
    if not labelled:
        return earlier
    named = [classes for classes in maps if classes.names]
    has_bare_set = earlier is not None and earlier.count and not earlier.names
    if has_bare_set and not all(classes.is_only_numbers for classes in named):
        raise UsageError(
            "The set's classes are numbers with no names, so names cannot be matched with them. "
            f"Pack the set again with {option('classes')} first."
        )
    classes = ClassMap(count=earlier.count if earlier else 0)
    classes = ClassMap.join([classes, *named])
    for part in labelled:
        own = part.classes or ClassMap()
        if part.digits is not Digits.NAMES and not classes.is_only_numbers:
            _read_digits(part, classes)
            own = part.classes or own
        if part.digits is Digits.NAMES or classes.is_only_numbers:
            classes = ClassMap.join([classes, own])
        if part.digits is Digits.NAMES and not classes.agrees_with(own):
            _renumber(part, classes.matches(own))
    return classes


def _require_below_count(part: Part) -> None:
    if not part.split or not part.split.label or not (count := part.split.options.num_classes):
        return
    if (top := int(part.labels.max())) >= count:
        from_one = [{"label_offset": part.split.label.offset + 1}] if top == count else []
        raise SchemaError(
            f"There is a label {top}, which is outside the {count} classes.",
            [*([] if 0 in part.labels else from_one), {"num_classes": top + 1}],
        )


def _used(part: Part) -> set[int]:
    return set(np.unique(part.labels).tolist()) - {MISSING}


def _take_classes(part: Part, given: ClassMap) -> None:
    """Labels follow their names. Classes that share no name can only be names for the numbers."""
    own, used = part.classes or ClassMap(), _used(part)
    numbers = given.matches(own) if part.digits is not Digits.NUMBERS else {}
    if not numbers:
        numbers = {label: label for label in range(given.count)}
    if lacking := sorted(used - numbers.keys()):
        raise UsageError(
            f"The label {own.caption(lacking[0])!r:.60} is not one of the classes given "
            f"({listing(given.names.values(), 5)})."
        )
    _renumber(part, numbers)
    part.classes, part.digits = given, Digits.NAMES


def _read_digits(part: Part, classes: ClassMap) -> None:
    """Decides what a part's whole numbers are, beside classes that have names of their own."""
    used = sorted(_used(part))
    as_names = [str(label) for label in used]
    are_numbers = classes.names.keys() >= {*used}
    if part.digits is Digits.EITHER and (classes.has_digits or not are_numbers):
        part.digits = Digits.NAMES
    elif part.digits is Digits.EITHER or not are_numbers:
        choices = [classes.captions(), as_names] if are_numbers else []
        raise SchemaError(
            f"The labels {listing(used, 5)} may be the numbers of the other records' classes "
            f"({listing(classes.names.values(), 5)}), or new classes. Give their names.",
            [{"classes": names} for names in choices],
        )


def _renumber(part: Part, numbers: Mapping[int, int]) -> None:
    labels = renumber(part.labels, numbers)
    for position in np.flatnonzero(labels == UNMATCHED).tolist():
        part.problems.setdefault(position, unmatched(part.labels[position]))
    part.labels = np.where(labels == UNMATCHED, MISSING, labels)


def group_key(parts: Sequence[Part], options: SourceOptions) -> str | None:
    """A set that was packed by group stays so. Its test split may have no such feature."""
    splits = [part.split for part in parts if part.split]
    keys = {key for split in splits for key in split.features}
    own = {one.container.group for split in splits for one in split.parts}
    if len(own) == 1 and own <= keys and (options.folder.group is None or _is_tabled(splits)):
        return own.pop()
    if options.folder.group is None:
        usual = options.usual_group
        return next((key for key in keys if usual and key.casefold() == usual.casefold()), None)
    if not splits:
        raise UsageError(f"{option('group')} needs a label file, or records with features.")
    return require_key(splits[0].source, str(options.folder.group), keys)


def _is_tabled(splits: Iterable[Split]) -> bool:
    return all(isinstance(split.container, ImageFiles) for split in splits)
