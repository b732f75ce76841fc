"""Images that several records hold, and whether their labels agree."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tonearm._audit.opening import Opened
from tonearm._audit.problems import Original, Problem
from tonearm._dataset.targets.showing import class_of
from tonearm._errors import TonearmError
from tonearm._schema.class_map import MISSING
from tonearm.targets import MultiLabel, Target, Values


class Sighting(NamedTuple):
    opened: Opened
    record: int
    # The record's label, or its tags and values as text.
    truth: int | str

    def name(self) -> str | None:
        """None for a label that has no name."""
        if isinstance(self.truth, str):
            return self.truth
        # What is wrong with the names is reported once, elsewhere.
        with suppress(TonearmError):
            names = self.opened.split.classes.names if self.opened.split else None
            return names[self.truth] if names and 0 <= self.truth < len(names) else None
        return None

    def text(self) -> str | None:
        return None if self.truth == MISSING else self.name() or str(self.truth)

    def contradicts(self, other: "Sighting") -> bool:
        """Splits may number their classes differently, and two classes may share a name."""
        if MISSING in (self.truth, other.truth):
            return False
        if self.opened is not other.opened and self.name() and other.name():
            return self.name() != other.name()
        return self.truth != other.truth


def describe_rows(targets: Mapping[str, Target], values: Mapping[str, Any]) -> str:
    """Empty if the record has no MultiLabel and no Values."""
    rows = []
    for name, row in values.items():
        if isinstance(target := targets[name], MultiLabel):
            rows.append(sorted(class_of(target, tag) for tag in np.flatnonzero(row).tolist()))
        elif isinstance(target, Values):
            rows.append(list(map(str, row)))
    return " ".join(f"[{', '.join(row)}]" for row in rows)


class SeenImages:
    def __init__(self) -> None:
        self._first: dict[bytes, Sighting] = {}

    def check(self, digest: bytes, sighting: Sighting) -> Problem | None:
        """The problem with this record, if an earlier one has the same pixels."""
        first = self._first.setdefault(digest, sighting)
        if first is sighting:
            return None
        place = Problem.at(first.opened.table, first.record, "", "")
        if first.opened is sighting.opened:
            kind, text = "duplicate", f"it is a duplicate of {place.where}"
        else:
            kind = "leak"
            text = f"the same image is in the {first.opened.name} split, at {place.where}"
        if differ := sighting.contradicts(first):
            text += f", with a different label: {first.text()} there, and {sighting.text()} here"
        original = Original(
            first.opened.split_name,
            place.index,
            place.shard,
            place.record,
            place.filename,
            first.text(),
            sighting.text(),
            differ,
        )
        problem = Problem.at(sighting.opened.table, sighting.record, kind, text)
        return replace(problem, original=original)
