"""Class numbers and their names, and the one rule for matching classes by name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from tonearm import _checks
from tonearm._checks import Unnamed
from tonearm._errors import SchemaError, UsageError, listing
from tonearm._records.features import Numbers

MAX_CLASSES = 10_000_000
# The label of a record that has none.
MISSING = -1
# What `renumber` gives for a label that has no place among the new classes.
UNMATCHED = -2

# pandas writes 3 as 3.0 once a column has a gap, and NumPy as 3.000000000000000000e+00.
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.0{1,2}|(\.[0-9]{1,30})?[eE]\+[0-9]{1,2})?")
# What spreadsheets, R, pandas, databases and CVAT write for a gap. "Na" and "Nan" are real names.
_GAP = re.compile(
    r"-1(\.0)?|NA|NaN|NAN|nan|NaT|NULL|null|no_label|\\N"
    r"|(?i:#?n/a|<na>|<null>|\(null\)|#[a-z/0]+[!?])"
)
# Among names these are ordinary classes. Among numbers they may be gaps.
_GAP_AMONG_NUMBERS = re.compile(r"(?i)na|nan|none|null|unk(nown)?|missing|unlabell?ed|[-–—?._*]+")


class ClassMap:
    """The classes 0 to `count` - 1, and the name of each that has one. It never changes.

    A name is text even if it is made of digits: class 4 may be called "3". A class with no name
    is only a number, and matches no name.
    """

    def __init__(self, names: Mapping[int, str] | Iterable[str] = (), count: int = 0) -> None:
        """A list names the classes from 0. `count` adds unnamed classes after the last name."""
        numbered = sorted(names.items() if isinstance(names, Mapping) else enumerate(names))
        self._names = {
            int(number): name for number, name in numbered if name and not isinstance(name, Unnamed)
        }
        self._count = max(numbered[-1][0] + 1 if numbered else 0, count)
        if min(self._names, default=0) < 0 or self._count > MAX_CLASSES:
            outside = min(self._names) if self._count <= MAX_CLASSES else self._count - 1
            raise UsageError(f"A class's number is from 0 to {MAX_CLASSES - 1:,}, not {outside:,}.")

    @property
    def names(self) -> Mapping[int, str]:
        return MappingProxyType(self._names)

    @property
    def count(self) -> int:
        return self._count

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassMap) and (self._count, self._names) == (
            other._count,
            other._names,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ClassMap, (self._names, self._count)

    def __hash__(self) -> int:
        return hash((self._count, *self._names.items()))

    def __repr__(self) -> str:
        shown = listing((f"{number}: {name!r}" for number, name in self._names.items()), 5)
        return f"ClassMap({{{shown}}}, count={self._count})"

    def caption(self, label: int) -> str:
        """For display only: a class with no name is shown as its number."""
        return "no label" if label == MISSING else self._names.get(label, str(label))

    def captions(self) -> list[str]:
        """The names as users see them. A ClassMap of this list is equal to this one."""
        return [self._names.get(label) or Unnamed(label) for label in range(self._count)]

    def listed(self) -> list[str] | None:
        return self.captions() if self._names else None

    def shifted(self, by: int) -> "ClassMap":
        """Classes that would fall below 0 are dropped."""
        names = {n + by: name for n, name in self._names.items() if n + by >= 0}
        return ClassMap(names, max(self._count + by, 0) if self._count else 0)

    @property
    def has_digits(self) -> bool:
        """Whether any name is a whole number."""
        return any(whole_number(name) is not None for name in self._names.values())

    @property
    def is_only_numbers(self) -> bool:
        """Whether no name says more than the class's number does."""
        return all(whole_number(name) == number for number, name in self._names.items())

    @property
    def is_shifted_numbers(self) -> bool:
        """Whether the names are numbers that went up by one, to leave 0 for the background."""
        return all(whole_number(name) == number - 1 for number, name in self._names.items())

    def to_dict(self) -> dict[str, Any]:
        return {"count": self._count, "names": {str(n): name for n, name in self._names.items()}}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ClassMap":
        names, count = stored["names"], stored["count"]
        _checks.whole_number("The count of classes", count, 0, MAX_CLASSES)
        if not all(isinstance(name, str) for name in names.values()):
            raise ValueError("the names of classes must be text")
        return cls({int(number): name for number, name in names.items()}, count)

    # Matching by name.

    @cached_property
    def _spellings(self) -> dict[str, dict[str, list[int]]]:
        """Under each plain name: the ways in which it is written here, and their numbers."""
        found: dict[str, dict[str, list[int]]] = {}
        for number, name in self._names.items():
            found.setdefault(plain_name(name), {}).setdefault(tidy(name), []).append(number)
        return found

    def _numbers_called(self, name: str, *, exactly: bool = False) -> list[int]:
        """Where a list has two spellings of a name they are two classes, and only one matches."""
        spellings = self._spellings.get(plain_name(name), {})
        if len(spellings) == 1 and not exactly:
            return next(iter(spellings.values()))
        return spellings.get(tidy(name), [])

    def _candidates(self, other: "ClassMap", name: str) -> list[int]:
        has_two_spellings = len(other._spellings[plain_name(name)]) > 1  # noqa: SLF001
        return self._numbers_called(name, exactly=has_two_spellings)

    def find(self, name: str) -> int | None:
        """The number of the class that has this name."""
        numbers = self._numbers_called(name)
        if len(numbers) > 1:
            raise _repeated(name)
        return numbers[0] if numbers else None

    def matches(self, other: "ClassMap") -> dict[int, int]:
        """From `other`'s numbers to these, for each of its classes whose name is here.

        A name that occurs twice, as ImageNet's "crane" does, matches only in its own place.
        """
        found = {}
        for number, name in other.names.items():
            numbers = self._candidates(other, name)
            if number in numbers:
                found[number] = number
            elif len(numbers) > 1 or (numbers and len(other._numbers_called(name)) > 1):  # noqa: SLF001
                raise _repeated(name)
            elif numbers:
                found[number] = numbers[0]
        return found

    def agrees_with(self, other: "ClassMap") -> bool:
        """Whether no number has two names, and no name two numbers, between the two."""
        for number, name in other.names.items():
            numbers = self._candidates(other, name)
            if number not in numbers and (numbers or number in self._names):
                return False
        return True

    @classmethod
    def join(cls, maps: Iterable["ClassMap"]) -> "ClassMap":
        """Every class of `maps`. Those up to the first that disagrees keep their numbers.

        The other names follow, sorted. `matches` then gives each map's new numbers.
        """
        kept, later = cls(), list(maps)
        while later and kept.agrees_with(one := later[0]):
            # Beside "cat" and "dog", a class called "2024" is a name like any other.
            if kept.names and one.is_only_numbers and not kept.is_only_numbers:
                break
            del later[0]
            if one.count > kept.count or not one.names.keys() <= kept.names.keys():
                kept = cls({**one.names, **kept.names}, max(kept.count, one.count))
        # Under each plain name, the spellings that are classes.
        added: dict[str, set[str]] = {}
        for one in later:
            for name in one.names.values():
                spellings = added.setdefault(plain_name(name), set())
                is_added = len(spellings) == 1 and len(one._spellings[plain_name(name)]) == 1  # noqa: SLF001
                if not (is_added or kept._candidates(one, name)):
                    spellings.add(tidy(name))
        new = enumerate(sorted(name for names in added.values() for name in names), kept.count)
        return cls({**kept.names, **dict(new)}, kept.count)

    # Numbering labels that are written as text.

    @classmethod
    def of_labels(
        cls, texts: Collection[str], given: "ClassMap | None" = None
    ) -> tuple["ClassMap", dict[str, int]]:
        """The classes of labels that are folder names, table cells or text features.

        Also returns the number of each text. Texts are matched by name with any `given` classes.
        Otherwise whole numbers keep their values, and names are numbered in sorted order. What
        may be either a class or a missing label is an error.
        """
        blank = {text: MISSING for text in texts if not text.strip()}
        texts = sorted(set(texts) - blank.keys())
        if given and given.names:
            return given, blank | given._number(texts)  # noqa: SLF001
        numbers = {text: n for text in texts if (n := whole_number(text)) is not None}
        gaps = [text for text in texts if is_gap(text, among_numbers=False)]
        if numbers and all(is_gap(t, among_numbers=True) for t in set(texts) - {*numbers}):
            gaps = sorted(set(texts) - numbers.keys())
        if len(numbers) == len(texts) and {*numbers.values()} == {-1, 1}:
            raise SchemaError(
                "The labels are -1 and 1, and -1 means no label unless it is listed as a class.",
                [{"classes": sorted(numbers, key=numbers.__getitem__)}, {"classes": ["0", "1"]}],
            )
        if len(numbers) < len(texts) and gaps:
            rest = cls.of_labels([text for text in texts if text not in gaps])[0].captions()
            raise SchemaError(
                f"The label {gaps[0]!r:.40} may mean that there is no label, or may be a class. "
                "It has no label if the list of classes leaves it out.",
                [{"classes": rest}, {"classes": [*rest, *gaps]}] if rest else [{"classes": gaps}],
            )
        if len(numbers) == len(texts) and (names := _names_of_numbers(numbers)) is not None:
            return cls(names), blank | numbers
        classes = cls(sorted(set(map(tidy, texts))))
        if twice := next((list(s) for s in classes._spellings.values() if len(s) > 1), None):
            once = [next(iter(spellings)) for spellings in classes._spellings.values()]
            raise SchemaError(
                f"The labels {twice[0]!r:.40} and {twice[1]!r:.40} may be one class or two. They "
                "are one if the list of classes has only one of them.",
                [{"classes": once}, {"classes": classes.captions()}],
            )
        return classes, blank | classes._number(texts)

    def _number(self, texts: Sequence[str]) -> dict[str, int]:
        """Whole numbers are the numbers of classes unless some of them are other classes' names."""
        among_numbers = any(whole_number(text) is not None for text in texts)
        are_names = (self.find(text) is not None for text in texts)
        may_be_numbers = not self.has_digits or self.is_only_numbers or not any(are_names)
        found, kinds = {}, set()
        for text in texts:
            number = self.find(text)
            if number is None and is_gap(text, among_numbers=among_numbers):
                found[text] = MISSING
                continue
            kinds.add(number is None and not self.has_digits)
            if number is None and may_be_numbers and whole_number(text) in self._names:
                number = whole_number(text)
            if number is None:
                raise UsageError(
                    f"The label {text!r:.60} is not one of the classes "
                    f"({listing(self._names.values(), 5)})."
                )
            found[text] = number
        if len(kinds) > 1:
            raise UsageError(
                f"The labels mix names with numbers: {listing(texts, 6)}. Write them in one way."
            )
        return found


def renumber(labels: Numbers, numbers: Mapping[int, int]) -> Numbers:
    """MISSING stays as it is, and any other label that `numbers` lacks becomes UNMATCHED."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    new = [numbers.get(n, MISSING if n == MISSING else UNMATCHED) for n in distinct.tolist()]
    return np.array(new, np.int64)[inverse]


def tidy(name: str) -> str:
    """As a name is stored. macOS keeps accents apart from their letters, and tables pad cells."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def name_problem(name: str) -> str | None:
    """Why a line of UTF-8 text could not hold this name."""
    if "\0" in name:
        return "it holds a zero byte"
    if any("\ud800" <= character <= "\udfff" for character in name):
        return "it is not valid UTF-8"
    if not name or name != name.strip() or "\n" in name or "\r" in name:
        return "it is blank, or has a line break or outer spaces"
    return None


def plain_name(name: str) -> str:
    """Names that differ only in case, spaces or underscores are one. "a" and "A" are two."""
    plain = unicodedata.normalize("NFKC", tidy(name.replace("_", " "))).casefold()
    return plain if len(plain) > 1 else tidy(name)


def whole_number(text: str) -> int | None:
    if not _WHOLE_NUMBER.fullmatch(text := text.strip()):
        return None
    value = Decimal(text)
    return int(value) if value == int(value) and abs(value) < 2**62 else None


def is_gap(text: str, *, among_numbers: bool) -> bool:
    """Whether a table may hold this where a label is missing."""
    patterns = (_GAP, _GAP_AMONG_NUMBERS) if among_numbers else (_GAP,)
    return any(pattern.fullmatch(text.strip()) for pattern in patterns)


def _names_of_numbers(numbers: Mapping[str, int]) -> dict[int, str] | None:
    """None if they cannot be class numbers, as with barcodes, or with both "7" and "007"."""
    names: dict[int, str] = {}
    for text, number in numbers.items():
        name = text.strip() if text.strip().isdecimal() else str(number)
        if not MISSING <= number < MAX_CLASSES or names.setdefault(number, name) != name:
            return None
    names.pop(MISSING, None)
    return names


def _repeated(name: str) -> UsageError:
    return UsageError(
        f"Two classes are called {name!r:.60}, so they cannot be matched by name. Rename one."
    )
