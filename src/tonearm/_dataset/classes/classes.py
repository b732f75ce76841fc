"""Class names and their number, which are the same for every split of a source."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from tonearm._dataset.classes.names_file import is_per_record
from tonearm._dataset.classes.side_files import Declared, declared_classes
from tonearm._dataset.infer.label import infer_label
from tonearm._dataset.label_column import LabelColumn
from tonearm._dataset.labels import MISSING, MOST_CLASSES, numbering_of_digits
from tonearm._dataset.locate.sources import Selection
from tonearm._dataset.opening import open_table
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.sample import Sample
from tonearm._errors import TonearmError, UsageError, printable, warn
from tonearm._options import option
from tonearm._records.features import Numbers
from tonearm._storage.places import AnyPath

# Beyond this, a pass over every record would be too long a wait for the names.
_MOST_BYTES_TO_CHECK_NAMES = 1 << 30


class Classes:
    """Everything is found on first use, since some of it takes a pass over all the records."""

    def __init__(
        self, column: LabelColumn, sample: Sample, selection: Selection, options: ReadOptions
    ) -> None:
        self._column = column
        self._sampled = sample.values(column.label.key) if column.label else []
        self._selection = selection
        self._options = options
        self._given_count = options.num_classes
        self._check_arguments()

    def _check_arguments(self) -> None:
        names, offset = self._options.classes, self._options.label_offset
        if names and self._given_count is not None and self._given_count < len(names):
            raise UsageError(f"num_classes is {self._given_count}, below the {len(names)} classes.")
        labels = self._sampled_labels()
        if labels and offset > 0 and min(labels) < MISSING:
            raise UsageError(
                f"label_offset={offset} makes the label {min(labels) + offset} negative."
            )
        if labels and names and max(labels) >= len(names):
            raise UsageError(
                f"There is a label {max(labels)}, but classes names only 0 to {len(names) - 1}. "
                "If the stored labels count from 1, pass label_offset=1."
            )

    @cached_property
    def names(self) -> list[str] | None:
        label = self._column.label
        if self._options.classes is not None or label is None:
            return self._options.classes
        if self._texts_are_names:
            return sorted(self._texts)
        declared = self._declared
        return (
            self._from_file(declared) if declared and declared.names else None
        ) or self._from_records()

    def names_at_hand(self, *, whole: bool) -> list[str] | None:
        """Unless `whole`, only names that need no pass over the records."""
        if whole or "names" in vars(self):
            return self.names
        stored = self._declared.names if self._declared else None
        return _as_list(stored) if isinstance(stored, dict) and stored else None

    def quick_names(self) -> list[str]:
        """The names, if they can be had without a long wait."""
        is_small = self._column.table.is_quick_to_read(_MOST_BYTES_TO_CHECK_NAMES)
        return self.names_at_hand(whole=is_small) or []

    def caption(self, label: int) -> str:
        if label == MISSING:
            return "no label"
        names = self.quick_names()
        return names[label] if 0 <= label < len(names) else str(label)

    def declared_labels(self, labels: Numbers) -> Numbers | None:
        """The labels that the side files allow, if those files fit most of `labels`."""
        declared = self._declared
        if declared is None or self._texts_are_names:
            return None
        if isinstance(declared.names, dict):
            allowed = np.array(list(declared.names or range(declared.total or 0)), np.int64)
        else:
            allowed = np.arange(len(declared.names)) + (0 not in labels)
        return allowed if np.isin(labels, allowed).mean() > 0.5 else None

    @property
    def _texts_are_names(self) -> bool:
        label = self._column.label
        return label is not None and label.form == "name" and self._digits is None

    @cached_property
    def _declared(self) -> Declared | None:
        label = self._column.label
        declared = declared_classes(self._selection.folders, label.key) if label else None
        # A general names file is for the usual label, not for a second one.
        if declared and label and not label.is_main and label.key not in declared.path.name:
            return declared if declared.path.suffix == ".json" else None
        return declared

    def _from_records(self) -> list[str] | None:
        if not self._column.text_key:
            return None
        pairs = set().union(*(split.read_named_labels(None) for split in self._all_splits()))
        names = dict(pairs)
        # Two texts for one label are no names. Nor is the label's own number.
        if (
            len(names) < len(pairs)
            or max(names, default=0) >= MOST_CLASSES
            or all(n.isdigit() for n in names.values())
        ):
            return None
        return _as_list(names, max(self._distinct_labels) + 1)

    @cached_property
    def numbering(self) -> dict[str, int]:
        """Of labels that are stored as text."""
        label = self._column.label
        if label is None or label.form == "number":
            return {}
        if self._options.classes is None and self._digits is not None:
            return self._digits
        return {name: number for number, name in enumerate(self.names or [])}

    @cached_property
    def _texts(self) -> set[str]:
        return set().union(*(split.read_label_names() for split in self._all_splits()))

    @cached_property
    def _digits(self) -> dict[str, int] | None:
        return numbering_of_digits(self._texts, self._options.label_offset)

    @cached_property
    def count(self) -> int:
        if self._given_count is not None:
            return self._given_count
        if self.names is not None:
            return len(self.names)
        count = max(self._distinct_labels, default=MISSING) + 1
        if self._declared and self._declared.total and not self._options.label_offset:
            count = max(count, self._declared.total)
        if count > MOST_CLASSES:
            raise TonearmError(
                f"The largest label is {count - 1:,}, over the limit of {MOST_CLASSES:,} classes. "
                f"Choose the right feature with {option('label')}."
            )
        return max(count, 0)

    @property
    def _own_labels(self) -> set[int]:
        return set(self._column.readable_labels(self.numbering).tolist()) - {MISSING}

    @cached_property
    def _distinct_labels(self) -> set[int]:
        found = (split.read_labels(None, self.numbering) for split in self._all_splits())
        return {label for labels in found for label in set(labels.tolist())} - {MISSING}

    def _all_splits(self) -> Iterator[LabelColumn]:
        yield self._column
        for shards in self._selection.others if self._column.label else []:
            table = open_table(shards, on_error := self._options.on_error)
            sample = Sample(table)
            yield LabelColumn.of(table, sample, infer_label(sample, self._options), on_error)

    def _sampled_labels(self) -> set[int]:
        labels = set()
        for values in self._sampled:
            with suppress(ValueError):
                labels.add(self._column.label.number(values, {}) if self._column.label else 0)
        return labels - {MISSING}

    def _from_file(self, declared: Declared) -> list[str] | None:
        path, listed, _ = declared
        offset, table = self._options.label_offset, self._column.table
        if is_per_record(list(listed.values()) if isinstance(listed, dict) else listed):
            return _ignored(path, "it lists records rather than classes")
        named = self._column.read_named_labels(np.arange(0, len(table), len(table) // 64 + 1))
        stored = listed if isinstance(listed, dict) else self._numbered(listed, path, named)
        if not stored:
            return None
        is_small = table.is_quick_to_read(_MOST_BYTES_TO_CHECK_NAMES)
        labels = self._own_labels if is_small else self._sampled_labels()
        names = {label - offset: name for label, name in stored.items()}
        # The file may already count as the labels do once the offset is taken off.
        names = stored if labels - names.keys() and labels <= stored.keys() else names
        if strays := labels - names.keys():
            return _ignored(path, f"it has no name for the stored label {min(strays) + offset}")
        for label, text in sorted(named):
            if names.get(label) != text and text in names.values():
                return _ignored(path, f"the records call label {label + offset} {text!r:.40}")
        return _as_list(names)

    def _numbered(
        self, names: list[str], path: AnyPath, named: set[tuple[int, str]]
    ) -> dict[int, str]:
        """Bare names count from 0 or from 1, and only the labels can tell which."""
        offset = self._options.label_offset
        for start in (0, 1):
            numbered = dict(enumerate(names, start))
            if named and all(numbered.get(label + offset) == text for label, text in named):
                return numbered
        if (
            not names
            or names[0].lower().strip("_") == "background"
            or -offset in self._sampled_labels()
        ):
            return dict(enumerate(names))
        stored = {label + offset for label in self._distinct_labels}
        if 0 in stored or len(names) in stored or offset == 1:
            return dict(enumerate(names, 0 if 0 in stored else 1))
        warn(
            f"{printable(path)} is ignored, since the labels do not show whether its names count "
            "from 0 or from 1. Write its lines as id:name, or pass classes=."
        )
        return {}


def _ignored(path: AnyPath, reason: str) -> list[str] | None:
    warn(f"{printable(path)} is ignored, since {reason}. Pass classes= to give other names.")
    return None


def _as_list(names: dict[int, str], count: int = 0) -> list[str]:
    """A label with no name of its own is called by its number."""
    return [names.get(label, str(label)) for label in range(max(max(names) + 1, count))]
