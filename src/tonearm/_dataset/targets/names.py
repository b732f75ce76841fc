"""The classes of a feature that holds several ids or names in a record."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from tonearm._dataset.classes.file_names import as_numbered
from tonearm._dataset.classes.folder_files import FolderFiles
from tonearm._dataset.classes.joining import Conflict, NamedShard, find_conflict
from tonearm._dataset.classes.side_files import declared_classes
from tonearm._dataset.classes.text_labels import doubt_about_names
from tonearm._dataset.columns import scan_columns
from tonearm._dataset.opening import open_table
from tonearm._dataset.split import Split
from tonearm._dataset.targets.evidence import records_with
from tonearm._dataset.targets.reader import bad_annotation
from tonearm._errors import TonearmError, UsageError, printable, warn
from tonearm._records.features import Numbers, Values, key_bytes
from tonearm._schema.class_map import MAX_CLASSES
from tonearm._schema.label import LabelSpec, class_name
from tonearm._storage.places import AnyPath


def declared_names(split: Split, key: str) -> list[str] | None:
    """From a label map or a names file beside the shards. Bare names count from 0."""
    declared = declared_classes(split.folders, key, split.features)
    if declared is None or not declared.names:
        return None
    names = declared.names
    return _as_list(names) if isinstance(names, dict) else list(names)


def require_one_numbering(split: Split, key: str, holds_names: bool = False) -> None:
    """Ids stay as they are stored, so folders whose names files disagree cannot be read as one."""
    files = FolderFiles(split.selection, LabelSpec(key, "number", 0), split.features)
    if len(files.folders) < 2:
        return

    def conflict_among(folders: Iterable[AnyPath]) -> Conflict | None:
        found = filter(None, map(files.of_folder, dict.fromkeys(folders)))
        return find_conflict(NamedShard(one.path, as_numbered(one.names)) for one in found)

    own = conflict_among(shard.parent for shard in split.selection.shards)
    if own and not holds_names:
        raise UsageError(
            f"The folders number the classes under {key!r} differently. {own}. Open each folder "
            "by itself. tonearm.concat joins objects and multi-labels by name."
        )
    if not own and (conflict := conflict_among(files.folders)):
        warn(f"The splits number the classes under {key!r} differently. {conflict}.")


class ClassList:
    """Ids stay as they are stored. Names are numbered by the classes given, else by a file beside
    the shards, else in sorted order over all the splits.
    """

    def __init__(self, split: Split, key: str, given: Sequence[str] | None) -> None:
        self.key = key
        self._split = split
        self._given = None if given is None else list(given)
        sampled = [example[key] for example in records_with(split, key).values()]
        strings = [value for values in sampled if isinstance(values, list) for value in values]
        is_listed = self._given is not None and any(class_name(s) in self._given for s in strings)
        self.holds_names = is_listed or not all(string.isdigit() for string in strings)
        self._numbering = {}
        if self._given is None:
            require_one_numbering(split, key, self.holds_names)
            if self._has_ids_with_two_names():
                # Finding the names warns of this, and a loader would not ask for them.
                _ = self.names
        if self.holds_names:
            self._numbering = {key_bytes(name): n for n, name in enumerate(self.names or [])}
        elif self._given is not None:
            largest = max(_whole_ids(sampled), default=0)
            if largest >= len(self._given):
                warn(
                    f"Label {largest} under {key!r} has no name among the {len(self._given)} "
                    "classes, which count from 0. If the labels count from 1, put a name such as "
                    '"background" first.'
                )

    def _has_ids_with_two_names(self) -> bool:
        text_key = self.key.removesuffix("label") + "text"
        if self.holds_names or text_key not in self._split.features:
            return False
        sampled = records_with(self._split, text_key).values()
        pairs = self._pairs((e.get(self.key, []), e[text_key]) for e in sampled)
        return len(dict(pairs)) < len(pairs)

    def ids(self, values: Values) -> Numbers:
        if not isinstance(values, list):
            return self._whole_numbers(values)
        ids = np.empty(len(values), np.int64)
        for number, text in enumerate(values):
            if text in self._numbering:
                ids[number] = self._numbering[text]
            elif not self.holds_names and text.isdigit() and len(text) < 10:
                ids[number] = int(text)
            else:
                raise self._bad(
                    number, f"is {class_name(text)!r:.60}, which is not one of the classes"
                )
        return ids

    def _whole_numbers(self, values: np.ndarray) -> Numbers:
        if self.holds_names and len(values):
            raise self._bad(0, "is a number, where other records have names")
        if values.dtype == np.int64:
            return values
        is_whole = (np.abs(values) < 1 << 31) & (values == np.floor(values))
        if not is_whole.all():
            number = int(is_whole.argmin())
            raise self._bad(number, f"is {values[number]}, which is not a whole number")
        return values.astype(np.int64)

    def _bad(self, number: int, problem: str) -> Exception:
        return bad_annotation(f"label {number} under {self.key!r} {problem}")

    @cached_property
    def names(self) -> list[str] | None:
        """`names[id]` is that id's name. None where none are known."""
        if self._given is not None:
            return self._given
        if not self.holds_names:
            return self._names_of_ids(self._declared_by_id())
        declared = declared_names(self._split, self.key)
        stored = {
            class_name(v)
            for (values,) in self._rows(self.key)
            if isinstance(values, list)
            for v in values
        }
        if declared and not stored <= set(declared):
            warn(
                f"The names beside the shards are ignored for {self.key!r}, since they lack "
                f"{printable(min(stored - set(declared)))!r}. Number them with classes=."
            )
        if declared and stored <= set(declared):
            return declared
        if doubt := doubt_about_names(sorted(stored)):
            warn(
                f"Under {self.key!r}, {doubt}. Each text counts as a class of its own. Correct "
                "those records, or give the target classes=."
            )
        return sorted(stored)

    @cached_property
    def count(self) -> int:
        if self.names is not None:
            return len(self.names)
        largest = max(
            (max(map(int, values)) for (values,) in self._rows(self.key) if len(values)), default=-1
        )
        if largest >= MAX_CLASSES:
            raise TonearmError(
                f"The largest id under {self.key!r} is {largest:,}, over the limit of "
                f"{MAX_CLASSES:,} classes."
            )
        return largest + 1

    def _declared_by_id(self) -> dict[int, str]:
        """Bare names count from 0, unless only a count from 1 gives every stored id a name."""
        split = self._split
        declared = declared_classes(split.folders, self.key, split.features)
        if declared is None:
            return {}
        if isinstance(declared.names, dict):
            return declared.names
        first = 0
        if declared.names and not declared.is_for(self.key) and 0 not in self._sampled_ids():
            stored = _whole_ids(values for (values,) in self._rows(self.key))
            if 0 not in stored and max(stored, default=0) == len(declared.names):
                first = 1
        return dict(enumerate(declared.names, first))

    def _sampled_ids(self) -> set[int]:
        return _whole_ids(e[self.key] for e in records_with(self._split, self.key).values())

    def _names_of_ids(self, by_id: dict[int, str]) -> list[str] | None:
        declared = _as_list(by_id) if by_id else None
        text_key = self.key.removesuffix("label") + "text"
        if text_key not in self._split.features:
            if by_id:
                self._warn_of_ids_outside(min(by_id), max(by_id))
            return declared
        if declared:
            sampled = records_with(self._split, text_key).values()
            pairs = self._pairs((e.get(self.key, []), e[text_key]) for e in sampled)
            # A label map may spell a name in its own way, but must not give it to another id.
            if all(
                n < len(declared) and (declared[n] == name or name not in declared)
                for n, name in pairs
            ):
                return declared
            warn(f"The names beside the shards are ignored, since {text_key!r} contradicts them.")
        pairs = self._pairs(self._rows(self.key, text_key))
        names = dict(pairs)
        if len(names) < len(pairs):
            label, name = min(pair for pair in pairs if names[pair[0]] != pair[1])
            warn(
                f"The records call label {label} under {self.key!r} both {name!r:.40} and "
                f"{names[label]!r:.40}, so its classes have no names. Shards or splits may be "
                "numbered differently. Read the names instead, with "
                f"labels={text_key!r}."
            )
            return None
        return _as_list(names) if names else None

    def _warn_of_ids_outside(self, first: int, last: int) -> None:
        if outside := [label for label in self._sampled_ids() if not first <= label <= last]:
            warn(
                f"The names beside the shards are for {first} to {last}, with none for label "
                f"{min(outside)} under {self.key!r}. If they are numbered differently from the "
                "records, give the target classes=."
            )

    def _pairs(self, rows: Iterator[tuple[Values, ...]]) -> set[tuple[int, str]]:
        pairs: set[tuple[int, bytes]] = set()
        for ids, texts in rows:
            if not isinstance(ids, list) and isinstance(texts, list) and len(ids) == len(texts):
                pairs.update(zip(ids.astype(np.int64).tolist(), texts, strict=True))
        return {(n, class_name(text)) for n, text in pairs if text and 0 <= n < MAX_CLASSES}

    def _rows(self, *keys: str) -> Iterator[tuple[Values, ...]]:
        """These features of every record in every split. A loader reports the bad records."""
        split = self._split
        others = (open_table(shards, split.options.on_error) for shards in split.selection.others)
        for table in (split.source, *others):
            for _, batch in scan_columns(table, list(keys), None):
                yield from zip(*map(batch.feature_values, range(len(keys))), strict=True)


def _whole_ids(stored: Iterable[Values]) -> set[int]:
    """Whatever cannot be a class's id is left for a loader to report."""
    ids: set[int] = set()
    for values in stored:
        if isinstance(values, list):
            ids.update(int(text) for text in values if text.isdigit() and len(text) < 10)
        else:
            ids.update(map(int, values[(values >= 0) & (values < MAX_CLASSES)]))
    return ids


def _as_list(names: dict[int, str]) -> list[str]:
    """An id with no name of its own is called by its number."""
    return [names.get(number, str(number)) for number in range(max(names) + 1)]
