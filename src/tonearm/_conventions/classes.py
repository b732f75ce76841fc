"""The classes of a feature, from a file beside the records or from the records' own text.

They are the same for every split of a container. Stored numbers are never changed.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tonearm._errors import SchemaError, TonearmError, option, printable
from tonearm._failures import OnError
from tonearm._records.features import Values, key_bytes, text_of
from tonearm._schema.class_files import (
    BACKGROUND,
    ClassFile,
    class_files,
    find_classes,
    is_background,
    require_one_numbering,
)
from tonearm._schema.class_map import MAX_CLASSES, ClassMap, plain_name
from tonearm._schema.label import is_placeholder, is_whole
from tonearm._sources.source import MAX_BYTES_TO_READ_FOR_LABELS, Container, Source
from tonearm._suggest.labels import several_in_one

# A first line that is one of these is more likely a heading than a class, if a name is left over.
_HEADING = re.compile(r"(?i)(.* )?(classes|labels|names|categories)|(class|label)[ _]names?")
_Pairs: TypeAlias = set[tuple[int, str]]


@dataclass(eq=False)
class ClassFinder:
    container: Container
    split: str
    source: Source
    on_error: OnError
    key: str
    # The feature that gives each number's name.
    text_key: str | None
    features: Collection[str]
    # The values of `key` and of `text_key` in some records.
    sampled: Sequence[tuple[Values, Values]]
    # The usable class numbers among a record's values, less `offset`.
    ids_in: Callable[[Values], list[int]]
    offset: int = 0
    # Whether only a file that is named for this feature names its classes.
    needs_own_file: bool = False
    # The Dataset arguments that would give the feature these classes.
    arguments_for: Callable[[list[str]], dict[str, Any]] | None = None

    def require_one_numbering(self, holds_names: bool) -> None:
        """A quick check that a number means one class in every folder, shard and split."""
        others = self.container.others(self.split)
        folders = (f for split in (self.split, *others) for f in self.container.folders(split))
        distinct = dict.fromkeys(map(tuple, folders))
        if len(distinct) > 1 and not holds_names:
            found = (class_files(f, self.key, self.features) for f in distinct)
            require_one_numbering(file for files in found for file in files[:1])
        if self.container.declared(self.split).classes or not (
            (self.sampled and others) or self.text_key
        ):
            return
        peeked = [example for split in others for example in self.container.peek(split)]
        rows = [(e.get(self.key, []), e.get(self.text_key or "", [])) for e in peeked]
        self._require_no_conflict(self._pairs([*self.sampled, *rows]))
        kinds = {_is_name(values[0]) for values, _ in rows if len(values)}
        if kinds == {not holds_names} and self._file is None and self._is_plain:
            raise SchemaError(
                f"Under {self.key!r}, some splits hold names and others numbers, and nothing says "
                f"which number a name has. List the names in that order, as {option('classes')}."
            )

    @property
    def _is_plain(self) -> bool:
        """Whether the values are text or numbers, and not numbers that are packed into bytes."""
        texts = (v[0] for v, _ in self.sampled if isinstance(v, list) and v)
        return all(text_of(text).isprintable() for text in texts)

    def _require_no_conflict(self, pairs: _Pairs) -> None:
        """Two texts for one number are only notes, unless one of them has another number too."""
        numbers, texts = Counter(n for n, _ in pairs), Counter(text for _, text in pairs)
        for number, text in sorted(pairs):
            if numbers[number] > 1 and texts[text] > 1:
                other = min(name for n, name in pairs if n == number and name != text)
                raise SchemaError(
                    f"The records call label {number + self.offset} under {self.key!r} both "
                    f"{text!r:.40} and {other!r:.40}, so their shards or splits number the "
                    f"classes differently. Read the names under {self.text_key!r} instead, or "
                    "open each set by itself and join them with tonearm.concat.",
                    [] if self.arguments_for else [{"label": self.text_key}],
                )

    @cached_property
    def _file(self) -> ClassFile | None:
        folders = self.container.folders(self.split)
        found = (find_classes(nearest, self.key, self.features) for nearest in folders[:64])
        file = next(filter(None, found), None)
        return file if file and (file.is_for(self.key) or not self.needs_own_file) else None

    @cached_property
    def _declared(self) -> ClassMap | None:
        classes = self.container.declared(self.split).feature_classes.get(self.key)
        return classes and classes.shifted(-self.offset)

    def quick(self) -> ClassMap:
        """The names that a file gives by number, or else those in the sample. For display."""
        if self._declared:
            return self._declared
        with suppress(TonearmError):
            if self._file and self._file.has_ids and self._file.classes.names:
                return self._file.classes.shifted(-self.offset)
        return ClassMap(dict(self._pairs(self.sampled)))

    def of_file(self) -> ClassMap:
        """For a feature whose values are not read here, such as a mask."""
        return self._declared or (self._file.classes if self._file else ClassMap())

    def of_texts(self) -> ClassMap:
        """For a feature that holds names."""
        rows = self._distinct_rows([self.key], every_split=True)
        texts = {text_of(text) for (values,) in rows if isinstance(values, list) for text in values}
        if file := self._file:
            known, listed = file.classes, file.classes.captions()
            unlisted = [
                t for t in texts if known.find(t) is None and not is_placeholder(key_bytes(t))
            ]
            if known.names and unlisted:
                raise SchemaError(
                    f"{printable(file.path)} does not have the class {min(unlisted)!r:.40}.",
                    [self._with([*listed, *sorted(unlisted)])],
                )
            if known.names:
                self._require_no_heading(file, {known.find(t) or 0 for t in texts}, unused=0)
                return known
        try:
            classes = ClassMap.of_labels(texts)[0]
        except SchemaError as error:
            lists = (self._with(one["classes"]) for one in error.suggestions)
            raise SchemaError(f"Under {self.key!r}: {error.problem}", lists) from None
        # Where records hold lists, that is how they hold several labels.
        if all(len(values) <= 1 for (values,) in rows) and (several := several_in_one(texts)):
            raise SchemaError(
                f"Under {self.key!r}, {several!r:.60} looks like several labels. If it is one "
                "class, list the classes.",
                [self._with(classes.captions())],
            )
        return classes

    def of_numbers(self) -> ClassMap:
        """For a feature that holds class numbers. It may take a pass over every split."""
        if self._declared:
            return self._declared
        file = self._file
        if file and file.classes.names:
            return self._from_file(file)
        keys = [self.key, *filter(None, [self.text_key])]
        rows = [(row[0], row[-1]) for row in self._distinct_rows(keys, every_split=True)]
        count = max((n for values, _ in rows for n in self.ids_in(values)), default=-1) + 1
        if count > MAX_CLASSES:
            raise TonearmError(
                f"The largest label under {self.key!r} is {count - 1:,}, over the limit of "
                f"{MAX_CLASSES:,} classes. Choose the right feature with {option('label')}."
            )
        count = max(count, file.classes.count if file and not self.offset else 0)
        pairs = self._pairs(rows) if self.text_key else set()
        self._require_no_conflict(pairs)
        names = dict(pairs)
        are_names = len(names) == len(pairs) and not all(map(str.isdigit, names.values()))
        return ClassMap(names if are_names else (), count)

    def _from_file(self, file: ClassFile) -> ClassMap:
        listed, pairs = file.classes, self._pairs(self.sampled)
        used = {n for values, _ in self.sampled for n in self.ids_in(values)}
        if self.source.is_quick_to_read([self.key], MAX_BYTES_TO_READ_FOR_LABELS):
            used |= self._ids(every_split=False)
        # Line N is class N. Ids are those that are stored, and so is the 0 of a background.
        is_stored = file.has_ids or is_background(listed.caption(0))
        readings = [listed.shifted(-self.offset), listed] if is_stored else [listed]
        confirmed = (one for one in (*readings, listed.shifted(1)) if _gives(one, pairs))
        if pairs and (classes := next(confirmed, None)):
            return classes
        classes = next((one for one in readings if used <= one.names.keys()), readings[0])
        place, names = printable(file.path), listed.captions()
        from_one = self._with([BACKGROUND, *names]) if self.arguments_for else {"label_offset": 1}
        is_from_one = used <= listed.shifted(1).names.keys() and not self.offset
        if unnamed := used - classes.names.keys() - ({0} if self.arguments_for else set()):
            numbers = classes.captions() + [str(n) for n in range(classes.count, max(used) + 1)]
            raise SchemaError(
                f"{place} has no name for the label {min(unnamed) + self.offset} under {self.key!r}.",
                [from_one] if is_from_one else [self._with(numbers)] if max(used) < 100 else [],
            )
        for number, text in sorted(pairs):
            if classes.find(text) not in (None, number):
                raise SchemaError(
                    f"{place} contradicts the records, which call label {number + self.offset} "
                    f"{text!r:.40}. Correct or remove the file.",
                    [] if self.arguments_for else [{"label": self.text_key}],
                )
        if not is_stored and used:
            if not (self.offset or 0 in used or 0 in self._ids(every_split=True)):
                raise SchemaError(
                    f"No label under {self.key!r} is 0, so the names in {place} may count from 1.",
                    [from_one, self._with(names)],
                )
            self._require_no_heading(file, used, unused=listed.count - 1)
        return classes

    def _require_no_heading(self, file: ClassFile, used: set[int], unused: int) -> None:
        names = file.classes.captions()
        if not file.has_ids and unused not in used and _HEADING.fullmatch(names[0]):
            raise SchemaError(
                f"The first line of {printable(file.path)}, {names[0]!r:.40}, may be a heading or "
                "a class. A heading begins with # or ends with a colon.",
                [self._with(names[1:]), self._with(names)],
            )

    def _with(self, names: list[str]) -> dict[str, Any]:
        return self.arguments_for(names) if self.arguments_for else {"classes": names}

    def _ids(self, *, every_split: bool) -> set[int]:
        rows = self._distinct_rows([self.key], every_split=every_split)
        return {number for (values,) in rows for number in self.ids_in(values)}

    def _pairs(self, rows: Iterable[tuple[Values, Values]]) -> _Pairs:
        pairs: set[tuple[int, bytes]] = set()
        for values, texts in rows:
            if isinstance(texts, list) and len(ids := self.ids_in(values)) == len(texts):
                pairs.update(zip(ids, texts, strict=True))
        return {(n, text_of(text)) for n, text in pairs if text and n < MAX_CLASSES}

    def _distinct_rows(self, keys: list[str], *, every_split: bool) -> list[tuple[Values, ...]]:
        """A bad record is left for a loader to report."""
        others = self.container.others(self.split) if every_split else []
        opened = (self.container.open(split, self.on_error) for split in others)
        found: dict[Hashable, tuple[Values, ...]] = {}
        for source in itertools.chain([self.source], opened):
            for _, batch in source.scan(keys, from_index=not self.on_error.skips):
                rows: Iterable[tuple[Values, ...]]
                if len(keys) == 1 and (ints := batch.single_ints(0)) is not None:
                    rows = zip(np.unique(ints)[:, None])
                else:
                    rows = zip(*map(batch.feature_values, range(len(keys))), strict=True)
                for row in rows:
                    identity = (tuple(v) if isinstance(v, list) else v.tobytes() for v in row)
                    found.setdefault(tuple(identity), row)
        return list(found.values())


def _is_name(value: Any) -> bool:
    return isinstance(value, bytes) and not is_whole(value) and not is_placeholder(value)


def _gives(classes: ClassMap, pairs: _Pairs) -> bool:
    return all(plain_name(classes.names.get(n, "")) == plain_name(text) for n, text in pairs)
