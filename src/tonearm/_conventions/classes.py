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
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm._errors import OnError, SchemaError, TonearmError, option, printable, warn
from tonearm._records.features import Example, Values, key_bytes, text_of
from tonearm._schema.class_files import BACKGROUND, ClassFile, class_files, is_background
from tonearm._schema.class_map import MAX_CLASSES, ClassMap, plain_name
from tonearm._schema.label import is_name, is_placeholder
from tonearm._sources.source import MAX_BYTES_TO_READ_FOR_LABELS, Container, Source
from tonearm._sources.splits import in_usual_order
from tonearm._suggest.labels import is_numbered_apart, several_in_one

# A first line that is one of these is more likely a heading than a class, if a name is left over.
_HEADING = re.compile(r"(?i)(.* )?(classes|labels|names|categories)|(class|label)[ _]?names?")
# A longer list would bury the message that offers it.
_MAX_NAMES_OFFERED = 1001
_Pairs: TypeAlias = set[tuple[int, str]]


class Row(NamedTuple):
    """One record's class numbers or names, the texts that name the numbers, and where it lies."""

    values: Values
    texts: Values
    place: Hashable = None

    @classmethod
    def of(cls, example: Example, key: str, text_key: str | None, place: Hashable = None) -> "Row":
        return cls(example.get(key, []), example.get(text_key or "", []), place)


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
    # Some records that have values under `key`.
    sampled: Sequence[Row]
    # The usable class numbers among a record's values, less `offset`.
    ids_in: Callable[[Values], list[int]]
    offset: int = 0
    # Whether only a file that is named for this feature names its classes.
    needs_own_file: bool = False
    # For a target: the Dataset arguments that would give it these classes.
    arguments_for: Callable[[list[str]], dict[str, Any]] | None = None

    # One numbering everywhere.

    def require_one_numbering(self, holds_names: bool, given: ClassMap | None = None) -> None:
        """A quick check that a number means one class in every folder, shard and split.

        The caller's classes may rename the numbers, but cannot mend a name that has two.
        """
        if len(self._places) > 1 and not holds_names:
            self._require_files_to_agree(only_moves=given is not None)
        others = self.container.others(self.split)
        if given or not ((self.sampled and others) or self.text_key):
            return
        peeked = [
            Row.of(example, self.key, self.text_key, split)
            for split in others
            for example in self.container.peek(split)
        ]
        self._require_no_conflict([*self.sampled, *peeked])
        is_partly_named = len({bool(len(row.texts)) for row in self.sampled}) > 1
        if is_partly_named and not holds_names and self._files:
            # The records that have no text rest on the file, which must then fit those that do.
            file = self._files[0]
            self._require_no_contradiction(file, file.classes.shifted(-self.offset * file.has_ids))
        firsts = [row.values[0] for row in peeked if len(row.values)]
        are_numbers = (not isinstance(first, bytes) and first >= 0 for first in firsts)
        is_mixed = any(are_numbers if holds_names else map(is_name, firsts))
        if is_mixed and not self._files and self._is_plain:
            raise SchemaError(
                f"Under {self.key!r}, some splits hold names and others numbers, and nothing says "
                f"which number a name has. List the names in that order, as {option('classes')}."
            )

    @property
    def _is_plain(self) -> bool:
        """Whether the values are text or numbers, and not numbers that are packed into bytes."""
        texts = (row.values[0] for row in self.sampled if isinstance(row.values, list))
        return all(text_of(text).strip().isprintable() for text in texts)

    def finds_a_name(self) -> bool:
        """For labels whose sample has only digits: whether any split has a name among them."""
        if self.source.is_quick_to_read([self.key], MAX_BYTES_TO_READ_FOR_LABELS):
            rows = [values for (values,) in self._distinct_rows([self.key], every_split=True)]
        else:
            peeked = map(self.container.peek, self.container.others(self.split))
            rows = [example.get(self.key, []) for examples in peeked for example in examples]
        return any(is_name(values[0]) for values in rows if len(values))

    def _require_no_conflict(self, rows: Sequence[Row]) -> None:
        """Two texts for one number may be only notes, unless one of them has another number too."""
        pairs = sorted(self._pairs(rows))
        numbers, texts = Counter(n for n, _ in pairs), Counter(text for _, text in pairs)
        placed = [(row.place, *pair) for row in rows for pair in self._pairs([row])]
        is_apart = is_numbered_apart(placed)
        for number, text in pairs:
            if numbers[number] > 1 and (texts[text] > 1 or is_apart):
                other = min(name for n, name in pairs if n == number and name != text)
                raise SchemaError(
                    f"The records call label {number + self.offset} under {self.key!r} both "
                    f"{text!r:.40} and {other!r:.40}, so their shards or splits number the "
                    f"classes differently. Read the names under {self.text_key!r} instead, or "
                    "open each set by itself and join them with tonearm.concat.",
                    self._by_text(),
                )

    def _require_files_to_agree(self, *, only_moves: bool = False) -> None:
        for one, other in itertools.combinations(self._files, 2):
            moves = any(old != new for old, new in one.classes.matches(other.classes).items())
            if moves or not (only_moves or one.classes.agrees_with(other.classes)):
                rename = f" If the stored numbers do agree, name them with {option('classes')}."
                raise SchemaError(
                    f"{printable(one.path)} and {printable(other.path)} number their classes "
                    "differently. Open each set by itself, and join them by name with "
                    f"tonearm.concat.{'' if moves else rename}",
                    self._by_text(),
                )

    # Files of names.

    @cached_property
    def _places(self) -> dict[tuple[Any, ...], bool]:
        """Where files of names may lie, and whether records of this split lie there."""
        places: dict[tuple[Any, ...], bool] = {}
        for split in in_usual_order({self.split, *self.container.others(self.split)}):
            for folders in map(tuple, self.container.folders(split)):
                places[folders] = places.get(folders) or split == self.split
        return places

    @cached_property
    def _files_by_place(self) -> dict[tuple[Any, ...], list[ClassFile]]:
        found = {place: class_files(place, self.key, self.features) for place in self._places}
        return {
            place: [file for file in files if file.is_for(self.key) or not self.needs_own_file]
            for place, files in found.items()
        }

    @cached_property
    def _files(self) -> list[ClassFile]:
        """Those of every split that differ, with the training split's first."""
        distinct: dict[ClassMap, ClassFile] = {}
        for file in itertools.chain(*self._files_by_place.values()):
            distinct.setdefault(file.classes, file)
        return list(distinct.values())

    @cached_property
    def _file(self) -> ClassFile | None:
        """All of them as one, for stored numbers."""
        if not self._files:
            return None
        self._require_files_to_agree()
        names = {n: name for one in self._files[::-1] for n, name in one.classes.names.items()}
        count = max(one.classes.count for one in self._files)
        file = self._files[0]._replace(classes=ClassMap(names, count))
        own = {place: files for place, files in self._files_by_place.items() if self._places[place]}
        if any(own.values()) and not all(own.values()) and file.classes.names:
            bare = next(place[0] for place, files in own.items() if not files)
            raise SchemaError(
                f"{printable(file.path)} names the classes, but nothing shows that the records in "
                f"{printable(bare)} number theirs in the same way.",
                self._with(file.classes.shifted(-self.offset * file.has_ids).captions()),
            )
        return file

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
        known = ClassMap.join(file.classes for file in self._files)
        if known.names:
            file = self._files[0]._replace(classes=known)
            gaps = {text for text in texts if is_placeholder(key_bytes(text))}
            if unlisted := sorted(text for text in texts - gaps if known.find(text) is None):
                raise SchemaError(
                    f"{printable(file.path)} does not have the class {unlisted[0]!r:.40}.",
                    self._with([*known.captions(), *unlisted]),
                )
            self._require_no_heading(file, {known.find(text) for text in texts}, unused=0)
            return known
        try:
            classes = ClassMap.of_labels(texts)[0]
        except SchemaError as error:
            lists = self._with(*(one["classes"] for one in error.suggestions))
            raise SchemaError(f"Under {self.key!r}: {error.problem}", lists) from None
        # Where records hold lists, that is how they hold several labels.
        if all(len(values) <= 1 for (values,) in rows) and (several := several_in_one(texts)):
            raise SchemaError(
                f"Under {self.key!r}, {several!r:.60} looks like several labels. If it is one "
                "class, list the classes.",
                self._with(classes.captions()),
            )
        return classes

    def of_numbers(self) -> ClassMap:
        """For a feature that holds class numbers. It may take a pass over every split."""
        if self._declared:
            return self._declared
        file = self._file
        if file and file.classes.names and (named := self._from_file(file)):
            return named
        keys = [self.key, *filter(None, [self.text_key])]
        rows = [Row(row[0], row[-1]) for row in self._distinct_rows(keys, every_split=True)]
        count = max((n for row in rows for n in self.ids_in(row.values)), default=-1) + 1
        if count > MAX_CLASSES:
            raise TonearmError(
                f"The largest label under {self.key!r} is {count - 1:,}, over the limit of "
                f"{MAX_CLASSES:,} classes. Choose the right feature with {option('label')}."
            )
        count = max(
            count, file.classes.count if file and not (file.classes.names or self.offset) else 0
        )
        if not self.text_key:
            return ClassMap(count=count)
        self._require_no_conflict(rows)
        names = dict(pairs := self._pairs(rows))
        are_names = len(names) == len(pairs) and not all(map(str.isdigit, names.values()))
        return ClassMap(names if are_names else (), count)

    def _from_file(self, file: ClassFile) -> ClassMap | None:
        """None for a file that is about another set in the same folder."""
        listed, pairs = file.classes, self._pairs(self.sampled)
        used = {n for row in self.sampled for n in self.ids_in(row.values)}
        if self.source.is_quick_to_read([self.key], MAX_BYTES_TO_READ_FOR_LABELS):
            used |= self._ids(every_split=False)
        # Line N is class N. Ids are those that are stored, and so is the 0 of a background.
        is_stored = file.has_ids or is_background(listed.caption(0))
        readings = [listed.shifted(-self.offset), listed] if is_stored else [listed]
        confirmed = (one for one in (*readings, listed.shifted(1)) if _gives(one, pairs))
        if pairs and (classes := next(confirmed, None)) and max(used) < classes.count:
            return classes
        classes = next((one for one in readings if used <= one.names.keys()), readings[0])
        place, names = printable(file.path), listed.captions()
        self._require_no_contradiction(file, classes)
        # The ids of a list with gaps, such as COCO's, may fall in them.
        first = min(classes.names, default=0)
        unnamed = sorted(n for n in used if not first <= n < classes.count)
        if len(unnamed) > 1 and 2 * len(unnamed) > len(used):
            warn(
                f"{place} has no names for most of the labels under {self.key!r}, and is not used."
            )
            return None
        if unnamed:
            raise SchemaError(
                f"{place} has no name for the label {unnamed[0] + self.offset} under "
                f"{self.key!r}. Correct or remove the file.",
                self._ways_to_fit(classes, used),
            )
        if not is_stored and used:
            if not (self.offset or 0 in used or 0 in self._ids(every_split=True)):
                raise SchemaError(
                    f"No label under {self.key!r} is 0, so the names in {place} may count from 1.",
                    self._from_one(names) + self._with(names),
                )
            self._require_no_heading(file, used, unused=listed.count - 1)
        return classes

    def _require_no_contradiction(self, file: ClassFile, classes: ClassMap) -> None:
        for number, text in sorted(self._pairs(self.sampled)):
            if classes.find(text) not in (None, number):
                raise SchemaError(
                    f"{printable(file.path)} contradicts the records, which call label "
                    f"{number + self.offset} {text!r:.40}. Correct or remove the file. If the "
                    "shards are of several sets, open each and join them with tonearm.concat.",
                    self._by_text(),
                )

    def _ways_to_fit(self, classes: ClassMap, used: set[int]) -> list[dict[str, Any]]:
        """The names may count from another number, or lack a few."""
        longer = ClassMap(classes.names, max(classes.count, max(used) + 1))
        ways = self._with(longer.captions()) if longer.count <= _MAX_NAMES_OFFERED else []
        if not self.offset and 0 in classes.names and used <= classes.shifted(1).names.keys():
            return self._from_one(classes.captions()) + ways
        if 0 not in classes.names and used <= classes.shifted(-1).names.keys():
            return self._with(classes.shifted(-1).captions()) + ways
        return ways

    def _require_no_heading(self, file: ClassFile, used: Collection[Any], unused: int) -> None:
        first, *rest = file.classes.captions()
        may_be_heading = _HEADING.fullmatch(first) or first == str(len(rest))
        if not file.has_ids and rest and unused not in used and may_be_heading:
            raise SchemaError(
                f"The first line of {printable(file.path)}, {first!r:.40}, may be a heading or "
                "a class. A heading begins with # or ends with a colon.",
                self._with(rest, [first, *rest]),
            )

    # Suggestions.

    def _with(self, *lists: list[str]) -> list[dict[str, Any]]:
        return [self.arguments_for(n) if self.arguments_for else {"classes": n} for n in lists]

    def _from_one(self, names: list[str]) -> list[dict[str, Any]]:
        moved = [] if self.arguments_for else [{"label_offset": 1}]
        return [*moved, *self._with([BACKGROUND, *names])]

    def _by_text(self) -> list[dict[str, Any]]:
        are_named = self.text_key and all(len(row.texts) for row in self.sampled)
        return [{"label": self.text_key}] if are_named and not self.arguments_for else []

    # Reading the records.

    def _ids(self, *, every_split: bool) -> set[int]:
        rows = self._distinct_rows([self.key], every_split=every_split)
        return {number for (values,) in rows for number in self.ids_in(values)}

    def _pairs(self, rows: Iterable[Row]) -> _Pairs:
        pairs: set[tuple[int, bytes]] = set()
        for values, texts, _ in rows:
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


def _gives(classes: ClassMap, pairs: _Pairs) -> bool:
    return all(plain_name(classes.names.get(n, "")) == plain_name(text) for n, text in pairs)
