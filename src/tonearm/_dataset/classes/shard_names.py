"""Finding out whether a source's shards all number their classes alike, and joining them if not."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tonearm._dataset.classes.file_names import as_numbered, first_number, less_offset
from tonearm._dataset.classes.folder_files import FolderFiles, training_first
from tonearm._dataset.classes.joining import (
    Conflict,
    NamedShard,
    find_conflict,
    in_one_spelling,
    is_same_name,
    joined_names,
    label_map,
    plain_spelling,
)
from tonearm._dataset.classes.names_file import is_per_record
from tonearm._dataset.columns import MAX_BYTES_TO_SURVEY, is_cheap_to_survey
from tonearm._dataset.labels.column import LabelColumn
from tonearm._dataset.labels.renumbering import LabelMaps
from tonearm._dataset.locate.sources import Selection
from tonearm._dataset.sample import Sample
from tonearm._errors import TonearmError, UsageError, listing, option, printable, warn
from tonearm._records.features import Numbers
from tonearm._records.index.indexing import index_shards
from tonearm._schema.class_map import MAX_CLASSES, MISSING
from tonearm._schema.label import class_name
from tonearm._sources.tfrecord import TFRecordSource
from tonearm._storage.places import AnyPath, file_info
from tonearm._storage.remote_path import RemotePath

# A large set is probed, a few records of some shards, before a pass over all of it is begun.
_RECORDS_A_PROBE = 16
_MAX_PROBES = 32

_Pairs = set[tuple[int, str]]


@dataclass(frozen=True)
class JoinedClasses:
    names: list[str]
    # None where every shard keeps its numbers.
    label_maps: LabelMaps | None


class ShardNames:
    """Names come from each folder's names file, and from the class text in each shard's records.

    It looks at every split, so that all of them are given the same numbers.
    """

    def __init__(
        self, column: LabelColumn, selection: Selection, files: FolderFiles, digits: dict[str, int]
    ) -> None:
        """`digits` has the number of each label that is stored as text."""
        assert column.label is not None
        self._label = column.label
        self._column = column
        self._selection = selection
        self._files = files
        self._digits = digits

    def join(self, sample: Sample, given: list[str] | None) -> JoinedClasses | None:
        """None if the stored numbers stand. `given` are the classes that the caller stated."""
        if not (self._has_several_files or self._texts_differ(sample)):
            return None
        shards = sorted(self._named_shards(), key=lambda shard: training_first(shard.path))
        shards = in_one_spelling(shards, given or [])
        by_path = {shard.path: shard for shard in shards}
        own = [by_path[path] for path in self._selection.shards]
        conflict = find_conflict(shards)
        if conflict is None:
            return self._extended(own, given or joined_names(shards), sample)
        self._require_names(own, conflict)
        if lacking := given and {name for s in own for name in s.names.values()} - set(given):
            problem = f"{conflict}, and classes= lacks {listing(map(repr, sorted(lacking)), 5)}"
            if find_conflict(own):
                raise UsageError(f"{problem}. List every name, so that they can be joined by name.")
            warn(
                f"{problem}. The labels therefore keep their stored numbers, which differ between "
                "the splits."
            )
            return None
        # Text that is no class name, such as a breed beside a species, could look like this too.
        if not given and conflict.first.path.parent == conflict.second.path.parent:
            warn(
                f"{conflict}. The classes are therefore joined by name, and some labels are not "
                "the stored numbers. Pass classes= to choose their order."
            )
        names = given or joined_names(shards)
        maps = [label_map(shard, names) for shard in own]
        return JoinedClasses(names, LabelMaps(self._column.table.starts, maps))

    def doubt(self, sample: Sample) -> str | None:
        """A sign that the stored numbers are not the same classes everywhere, if not joined."""
        text_key = self._column.text_key
        if text_key is None:
            return self._doubt_about_unnamed_folder(sample)
        by_shard: dict[int, _Pairs] = {}
        for shard, label, text in self._sampled_labels(sample):
            if text and not text.isdigit():
                by_shard.setdefault(shard, set()).add((label, text))
        for shard, pairs in by_shard.items():
            if _are_several_numberings(pairs):
                return (
                    f"In {printable(self._column.table.shards[shard].path)}, the same number under "
                    f"{self._label.key!r} has different names under {text_key!r}, and the same "
                    "name has different numbers. The labels keep their stored numbers. To number "
                    f"them by name, pass {option('label', text_key)}."
                )
        return None

    def _doubt_about_unnamed_folder(self, sample: Sample) -> str | None:
        shards = self._column.table.shards
        folders = {shards[shard].path.parent for shard, _, _ in self._sampled_labels(sample)}
        if len(folders) < 2:
            return None
        files = {folder: self._files.of_folder(folder) for folder in sorted(folders, key=str)}
        unnamed = [folder for folder, file in files.items() if file is None]
        named = next(filter(None, files.values()), None)
        if not unnamed or named is None:
            return None
        return (
            f"{printable(unnamed[0])} has no names file, so its labels are assumed to be numbered "
            f"as in {printable(named.path)}. Put a labels.txt there, or pass classes= to confirm "
            "that numbering."
        )

    def _extended(
        self, own: list[NamedShard], names: list[str], sample: Sample
    ) -> JoinedClasses | None:
        """For names files that differ, but give no label two names."""
        maps = [label_map(shard, names) for shard in own] if self._has_several_files else []
        if not maps or not all(
            label in maps[shard] for shard, label, _ in self._sampled_labels(sample)
        ):
            return None
        if all(old == new for one in maps for old, new in one.items()):
            return JoinedClasses(names, None)
        return JoinedClasses(names, LabelMaps(self._column.table.starts, maps))

    @property
    def _has_several_files(self) -> bool:
        return len(self._files.folders) > 1 and len(self._files.distinct) > 1

    def _texts_differ(self, sample: Sample) -> bool:
        table, selection = self._column.table, self._selection
        is_alone = len(table.shards) == 1 and not selection.others
        is_one_folder = len(self._files.folders) == 1
        if not self._column.text_key or is_alone or (is_one_folder and selection.is_packed):
            return False
        sampled = {(label, text) for _, label, text in self._sampled_labels(sample) if text}
        if not is_one_folder and self._is_file_of_some_against(sampled):
            return True
        if is_cheap_to_survey(table):
            columns = self._columns if self._are_others_small() else [self._column]
            return _disagree(pairs for one in columns for pairs in _pairs_by_shard(one, None))
        if _has_two_names(sampled):
            probed = _first_records(table, list(sample.by_shard)[:_MAX_PROBES], _RECORDS_A_PROBE)
            return not any(map(_has_two_names, _pairs_by_shard(self._column, probed)))
        # Sets of many classes may have none in common in the sample.
        shard_of_folder = {shard.path.parent: n for n, shard in enumerate(table.shards)}
        if len(shard_of_folder) == 1 or not table.is_local:
            return False
        each = _MAX_PROBES * _RECORDS_A_PROBE // len(shard_of_folder)
        probed = _first_records(table, shard_of_folder.values(), each)
        return _disagree(_pairs_by_shard(self._column, probed))

    def _is_file_of_some_against(self, pairs: _Pairs) -> bool:
        """Whether only some folders have a names file, and class text contradicts it."""
        files = self._files
        if not files.distinct or all(map(files.of_folder, files.folders)):
            return False
        names = as_numbered(files.distinct[0].names)
        return any(names.get(label + self._label.offset, text) != text for label, text in pairs)

    def _sampled_labels(self, sample: Sample) -> Iterator[tuple[int, int, str]]:
        """The shard, label and class text (which may be empty) of each labelled record."""
        for shard, examples in sample.by_shard.items():
            for example in examples:
                texts = example.get(self._column.text_key or "", [])
                text = class_name(texts[0]) if isinstance(texts, list) and len(texts) == 1 else ""
                with suppress(ValueError):
                    label = self._label.number(example.get(self._label.key, []), self._digits)
                    if label >= 0:
                        yield shard, label, text

    def _are_others_small(self) -> bool:
        shards = [shard for split in self._selection.others for shard in split]
        if any(isinstance(shard, RemotePath) for shard in shards):
            return False
        with suppress(OSError):
            return sum(file_info(shard).size for shard in shards) <= MAX_BYTES_TO_SURVEY
        return False

    @cached_property
    def _columns(self) -> list[LabelColumn]:
        """This split's, then the others'. A fault in another split is for its own opening."""
        columns = [self._column]
        for shards in self._selection.others:
            with suppress(TonearmError):
                columns.append(replace(self._column, table=TFRecordSource(index_shards(shards))))
        return columns

    def _named_shards(self) -> list[NamedShard]:
        paths = [
            path for split in (self._selection.shards, *self._selection.others) for path in split
        ]
        in_files = {folder: self._names_in_file(folder) for folder in self._files.folders}
        in_records: dict[AnyPath, _Pairs] = {}
        # Where every folder has a file, those are trusted unless it is cheap to check them.
        is_settled = self._has_several_files and all(in_files.values())
        if self._column.text_key and (not is_settled or is_cheap_to_survey(self._column.table)):
            for column in self._columns if not is_settled else [self._column]:
                shards = (shard.path for shard in column.table.shards)
                in_records |= zip(shards, _pairs_by_shard(column, None), strict=True)
        if any(map(_has_two_names, in_records.values())):
            in_records = {}
        return [
            NamedShard(
                path, _merged(in_files[path.parent], in_records.get(path, set()), is_settled)
            )
            for path in paths
        ]

    def _names_in_file(self, folder: AnyPath) -> dict[int, str]:
        declared, offset = self._files.of_folder(folder), self._label.offset
        if declared is None or is_per_record(list(as_numbered(declared.names).values())):
            return {}
        if isinstance(declared.names, dict) and not offset:
            return declared.names
        labels = self._labels_named_by(declared.path)
        stored = declared.names
        if isinstance(stored, list):
            start = first_number(stored, labels, offset)
            if start is None and labels and self._files_conflict() and not self._column.text_key:
                raise UsageError(
                    f"The sets have different names files, and the labels do not show whether "
                    f"those in {printable(declared.path)} count from 0 or from 1. Write its lines "
                    "as id:name."
                )
            stored = {} if start is None else dict(enumerate(stored, start))
        names = less_offset(stored, offset, labels)
        return {label: name for label, name in names.items() if label >= 0}

    def _files_conflict(self) -> bool:
        files = (NamedShard(file.path, as_numbered(file.names)) for file in self._files.distinct)
        return find_conflict(files) is not None

    def _labels_named_by(self, file: AnyPath) -> set[int]:
        labels: set[int] = set()
        for column in self._columns:
            declared = (self._files.of_folder(shard.path.parent) for shard in column.table.shards)
            shards = [n for n, found in enumerate(declared) if found and found.path == file]
            records = _first_records(column.table, shards, len(column.table))
            labels.update(column.readable_labels(self._digits, records).tolist())
        return labels - {MISSING}

    def _require_names(self, own: list[NamedShard], conflict: Conflict) -> None:
        for number, shard in enumerate(own):
            if not shard.names:
                records = _first_records(self._column.table, [number], _RECORDS_A_PROBE)
                if (self._column.readable_labels(self._digits, records) != MISSING).any():
                    raise UsageError(
                        f"{conflict}. They cannot be joined by name, since the labels of "
                        f"{printable(shard.path)} have no names. Put a labels.txt beside it, or "
                        "open the sets separately."
                    )


def _first_records(table: TFRecordSource, shards: Iterable[int], most: int) -> Numbers:
    """Up to `most` of each of these shards."""
    ranges = [table.records_of(shard)[:most] for shard in shards]
    return np.concatenate([np.empty(0, np.int64), *(np.arange(r.start, r.stop) for r in ranges)])


def _pairs_by_shard(column: LabelColumn, records: Numbers | None) -> list[_Pairs]:
    found: list[_Pairs] = [set() for _ in column.table.shards]
    for shard, label, text in column.read_named_labels_by_shard(records):
        # The label's own number is no name.
        if label < MAX_CLASSES and not text.isdigit():
            found[shard].add((label, text))
    return found


def _has_two_names(pairs: _Pairs) -> bool:
    names = dict(pairs)
    return not all(is_same_name(names[label], name) for label, name in pairs)


def _are_several_numberings(pairs: _Pairs) -> bool:
    """Captions have one label each, and text that is unrelated to the label has nearly all."""
    labels, names = {label for label, _ in pairs}, {plain_spelling(name) for _, name in pairs}
    count = len({(label, plain_spelling(name)) for label, name in pairs})
    return max(len(labels), len(names)) < count <= 3 * min(len(labels), len(names))


def _disagree(shards: Iterable[_Pairs]) -> bool:
    """Text that differs under one label within a shard, as captions do, is not a class's name."""
    listed = list(shards)
    return not any(map(_has_two_names, listed)) and _has_two_names(set().union(*listed))


def _merged(in_file: dict[int, str], in_records: _Pairs, trusts_file: bool) -> dict[int, str]:
    """The records overrule a file that gives their names other numbers."""
    odd = {text for label, text in in_records if in_file.get(label) != text}
    if not odd or (trusts_file and odd.isdisjoint(in_file.values())):
        return in_file
    return dict(sorted(in_records))
