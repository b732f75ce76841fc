"""Fitting the names in a side file to the labels that the records hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tonearm._dataset.classes.names_file import is_per_record
from tonearm._dataset.classes.side_files import Declared
from tonearm._errors import printable, warn
from tonearm._storage.places import AnyPath

_MAX_HEADING_LINES = 3


@dataclass(frozen=True)
class LabelEvidence:
    """What the records show, with `offset` taken off. The callables may read every record."""

    offset: int
    sampled: set[int]
    # Some pairs of a label and the class text beside it.
    named: set[tuple[int, str]]
    # The labels of this split, or of its sample if it is large.
    own_labels: Callable[[], set[int]]
    # The labels of every split.
    all_labels: Callable[[], set[int]]
    # The largest label of any split, if it is one of these.
    largest_among: Callable[[range], int | None]


def fitted_names(declared: Declared, evidence: LabelEvidence) -> list[str] | None:
    """None, with a warning, if the file does not fit."""
    path, listed, offset = declared.path, declared.names, evidence.offset
    if is_per_record(list(as_numbered(listed).values())):
        warn_ignored(path, "it lists records rather than classes")
        return None
    stored = listed if isinstance(listed, dict) else _numbered(listed, path, evidence)
    if not stored:
        return None
    labels = evidence.own_labels()
    names = less_offset(stored, offset, labels)
    if strays := labels - names.keys():
        warn_ignored(path, f"it has no name for the stored label {min(strays) + offset}")
        return None
    for label, text in sorted(evidence.named):
        if names.get(label) != text and text in names.values():
            warn_ignored(path, f"the records call label {label + offset} {text!r:.40}")
            return None
    return as_list(names)


def less_offset(stored: dict[int, str], offset: int, labels: set[int]) -> dict[int, str]:
    names = {label - offset: name for label, name in stored.items()}
    # The file may already count as the labels do once the offset is taken off.
    return stored if labels - names.keys() and labels <= stored.keys() else names


def first_number(names: list[str], labels: set[int], offset: int) -> int | None:
    """Bare names count from 0 or from 1. None if `labels` cannot tell which."""
    stored = {label + offset for label in labels}
    if 0 in stored or (names and names[0].lower().strip("_") == "background"):
        return 0
    return 1 if len(names) in stored or offset == 1 else None


def _numbered(names: list[str], path: AnyPath, evidence: LabelEvidence) -> dict[int, str]:
    offset, named = evidence.offset, evidence.named
    for first in (0, 1):
        numbered = dict(enumerate(names, first))
        if named and all(numbered.get(label + offset) == text for label, text in named):
            return numbered
    is_from_zero = first_number(names, evidence.sampled, offset) == 0
    start = 0 if is_from_zero else first_number(names, evidence.all_labels(), offset)
    if start is None:
        warn(
            f"{printable(path)} is ignored, since the labels do not show whether its names count "
            "from 0 or from 1. If its first line is a heading, remove it. Otherwise write its "
            "lines as id:name, or pass classes=."
        )
        return {}
    last = start + len(names) - 1 - offset
    # At least two names stand below a heading.
    suspect = range(last - min(_MAX_HEADING_LINES, len(names) - 2), last)
    if suspect and (largest := evidence.largest_among(suspect)) is not None:
        if largest == last - 1:
            warn_of_spare_name(path, names)
        else:
            _warn_of_spare_names(path, names, last - largest)
    return dict(enumerate(names, start))


def warn_of_spare_name(path: AnyPath, names: list[str]) -> None:
    warn(
        f"{printable(path)} has {len(names):,} names, one more than the labels use. If its first "
        f"line, {names[0]!r:.40}, is a heading, every name is off by one: remove that line. "
        "Otherwise write its lines as id:name, or pass classes=."
    )


def _warn_of_spare_names(path: AnyPath, names: list[str], spare: int) -> None:
    warn(
        f"{printable(path)} has {len(names):,} names, {spare} more than the labels use. If its "
        f"first {spare} lines, from {names[0]!r:.40} on, are a heading, every name is off by "
        f"{spare}: remove them. Otherwise write its lines as id:name, or pass classes=."
    )


def warn_ignored(path: AnyPath, reason: str) -> None:
    warn(f"{printable(path)} is ignored, since {reason}. Pass classes= to give other names.")


def as_numbered(names: dict[int, str] | list[str]) -> dict[int, str]:
    return names if isinstance(names, dict) else dict(enumerate(names))


def as_list(names: Mapping[int, str], count: int = 0) -> list[str]:
    """A label with no name of its own is called by its number."""
    return [names.get(label, str(label)) for label in range(max(max(names, default=-1) + 1, count))]
