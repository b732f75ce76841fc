"""Class names and their number, which are the same for every split of a source."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from tonearm._dataset.classes.file_names import (
    LabelEvidence,
    as_list,
    fitted_names,
)
from tonearm._dataset.classes.folder_files import FolderFiles
from tonearm._dataset.classes.joining import NamedShard, find_conflict
from tonearm._dataset.classes.shard_names import ShardNames
from tonearm._dataset.classes.side_files import Declared
from tonearm._dataset.classes.text_labels import is_listed_in, names_of_texts, numbering_of_digits
from tonearm._dataset.infer.label import infer_label
from tonearm._dataset.labels.column import LabelColumn
from tonearm._dataset.labels.renumbering import LabelMaps
from tonearm._dataset.locate.first_images import first_examples
from tonearm._dataset.locate.sources import Selection
from tonearm._dataset.opening import open_table
from tonearm._dataset.sample import Sample
from tonearm._errors import TonearmError, UsageError, option, printable, warn
from tonearm._records.features import Numbers, key_bytes
from tonearm._schema.class_map import MAX_CLASSES, MISSING
from tonearm._schema.label import is_name, is_whole
from tonearm._schema.options import ReadOptions
from tonearm._schema.sample import scattered

# Beyond this, a pass over every record would be too long a wait for the names.
_MAX_BYTES_TO_CHECK_NAMES = 1 << 30
# Enough records to meet every class of a large set, as a rule.
_RECORDS_A_CLASS = 4
_RECORDS_TO_FIND_A_LABEL = 16


class Classes:
    """Most is found on first use, since some of it takes a pass over all the records.

    Only whether the shards number their classes alike is settled at once, since every label
    depends on it.
    """

    def __init__(
        self, column: LabelColumn, sample: Sample, selection: Selection, options: ReadOptions
    ) -> None:
        self._column = column
        self._sampled = sample.values(column.label.key) if column.label else []
        self._selection = selection
        self._options = options
        self._given_count = options.num_classes
        self._files = FolderFiles(selection, column.label, sample.keys) if column.label else None
        # The caller's, or those of several sets together.
        self._stated_names = options.classes
        # For shards that number their classes differently.
        self.label_maps: LabelMaps | None = None
        self._is_joined = False
        self._join_shards(sample)
        self._check_arguments()

    def _join_shards(self, sample: Sample) -> None:
        label, files = self._column.label, self._files
        if label is None or files is None or not self._sampled:
            return
        # Names need no joining. Digits do, if their folders give them different names.
        digits: dict[str, int] | None = {}
        if label.form == "name":
            has_digits = any(map(is_whole, sample.strings(label.key)))
            if not (has_digits and len(files.folders) > 1 and len(files.distinct) > 1):
                return
            digits = self._digits if self._options.classes is None else None
        if digits is None:
            return
        shard_names = ShardNames(self._column, self._selection, files, digits)
        if joined := shard_names.join(sample, self._options.classes):
            self._stated_names, self.label_maps = joined.names, joined.label_maps
            self._is_joined = True
        elif self._options.classes is None and (doubt := shard_names.doubt(sample)):
            warn(doubt)

    def _check_arguments(self) -> None:
        names = self._stated_names
        if names and self._given_count is not None and self._given_count < len(names):
            raise UsageError(
                f"num_classes is {self._given_count}, but there are {len(names)} classes."
            )
        labels = self._sampled_labels()
        if labels and names and not self.label_maps and max(labels) >= len(names):
            raise UsageError(
                f"There is a label {max(labels)}, but classes= has names only for 0 to "
                f"{len(names) - 1}. If the stored labels count from 1, pass label_offset=1."
            )

    @cached_property
    def names(self) -> list[str] | None:
        label = self._column.label
        if self._stated_names is not None or label is None:
            return self._stated_names
        if self._texts_are_names:
            if not (files := self._files_for_texts()):
                self._warn_of_split_with_numbers()
            return names_of_texts(self._texts, label, files)
        declared = self._declared
        from_file = (
            fitted_names(declared, self._evidence()) if declared and declared.names else None
        )
        if from_file:
            return from_file
        names = self._from_records()
        # A number that is packed into bytes may look like a name.
        is_number = label.form == "number" and not label.packing
        if self._sampled and is_number and (not names or names != sorted(names)):
            self._warn_of_split_with_names(label.key)
        if self._sampled and self._files and label.is_main and not (names or declared):
            self._files.warn_of_rival_lists()
        return names

    def names_at_hand(self, *, whole: bool) -> list[str] | None:
        """Unless `whole`, only names that need no pass over the records."""
        if whole or self._is_joined or "names" in vars(self):
            return self.names
        stored = self._declared.names if self._declared else None
        return as_list(stored) if isinstance(stored, dict) and stored else None

    def quick_names(self) -> list[str]:
        """The names, if they can be had without a long wait."""
        is_small = self._column.table.is_quick_to_read(_MAX_BYTES_TO_CHECK_NAMES)
        return self.names_at_hand(whole=is_small) or []

    def caption(self, label: int) -> str:
        if label == MISSING:
            return "no label"
        names = self.quick_names()
        return names[label] if 0 <= label < len(names) else str(label)

    def declared_labels(self, labels: Numbers) -> Numbers | None:
        """The labels that the side files allow, if those files fit most of `labels`."""
        if self._is_joined:
            return np.arange(len(self._stated_names or []))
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
        return self._files.nearest() if self._files else None

    def _files_for_texts(self) -> list[Declared]:
        """Text labels need no names file, so one that cannot be read is only a warning."""
        assert self._files is not None
        try:
            self._files.nearest()
        except TonearmError as error:
            warn(f"{error} Until then, the classes are numbered in sorted order.")
        return self._files.distinct

    def _evidence(self) -> LabelEvidence:
        table, sampled = self._column.table, self._sampled_labels()
        is_small = table.is_quick_to_read(_MAX_BYTES_TO_CHECK_NAMES)
        return LabelEvidence(
            self._options.label_offset,
            sampled,
            self._column.read_named_labels(np.arange(0, len(table), len(table) // 64 + 1)),
            own_labels=lambda: self._own_labels if is_small else sampled,
            all_labels=lambda: self._distinct_labels,
            largest_among=self._largest_among,
        )

    def _largest_among(self, labels: range) -> int | None:
        """Reads every record of every split only once cheaper looks have found no larger label."""
        table, seen = self._column.table, self._sampled_labels()
        if max(seen, default=MISSING) >= labels.stop:
            return None
        if table.is_quick_to_read(_MAX_BYTES_TO_CHECK_NAMES):
            if max(self._own_labels, default=MISSING) >= labels.stop:
                return None
        else:
            if table.is_local:
                records = np.sort(scattered(len(table), _RECORDS_A_CLASS * (labels.stop + 1)))
                seen.update(self._column.readable_labels(self.numbering, records).tolist())
            if max(seen, default=MISSING) not in labels:
                return None
        with suppress(TonearmError):
            found = (split.readable_labels(self.numbering) for split in self._all_splits())
            largest = max(int(some.max(initial=MISSING)) for some in found)
            return largest if largest in labels else None
        return None

    def _from_records(self) -> list[str] | None:
        if not (text_key := self._column.text_key):
            return None
        shards = []
        for split in self._all_splits():
            by_number: dict[int, set[tuple[int, str]]] = {}
            for number, label, text in split.read_named_labels_by_shard(None):
                by_number.setdefault(number, set()).add((label, text))
            shards += [(split.table.shards[n].path, by_number[n]) for n in sorted(by_number)]
        pairs = set().union(*(some for _, some in shards))
        names = dict(pairs)
        if all(len(dict(some)) == len(some) for _, some in shards) and (
            conflict := find_conflict(NamedShard(path, dict(some)) for path, some in shards)
        ):
            warn(
                f"{conflict}. The labels keep their stored numbers, so one number can mean "
                f"different classes. To number them by name, pass {option('label', text_key)}."
            )
        # Two texts for one label are no names. Nor is the label's own number.
        if (
            len(names) < len(pairs)
            or max(names, default=0) >= MAX_CLASSES
            or all(n.isdigit() for n in names.values())
        ):
            return None
        return as_list(names, max(self._distinct_labels) + 1)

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
        return set().union(*(split.read_label_names() for split in self._text_splits))

    @cached_property
    def _text_splits(self) -> list[LabelColumn]:
        """Every split, opened once for labels that are stored as text."""
        return list(self._all_splits())

    def _warn_of_split_with_numbers(self) -> None:
        for split in self._text_splits:
            if split.label is None or split.label.form != "number":
                continue
            first = np.arange(min(len(split.table), _RECORDS_TO_FIND_A_LABEL))
            if (split.readable_labels({}, first) != MISSING).any():
                warn(
                    "These labels are names, and are numbered in sorted order, but those in "
                    f"{printable(split.table.shards[0].path)} are numbers, which may follow a "
                    "different order. Pass classes= in the order of those numbers."
                )
                return

    def _warn_of_split_with_names(self, key: str) -> None:
        """It reads only the start of each other split, which is not worth indexing for this."""
        for shard, *_ in self._selection.others:
            for example in first_examples(shard, _RECORDS_TO_FIND_A_LABEL):
                values = example.get(key, [])
                if isinstance(values, list) and len(values) == 1 and is_name(values[0]):
                    warn(
                        f"These labels are numbers, but those in {printable(shard)} are names, "
                        "which are numbered in sorted order. If these numbers follow a different "
                        "order, pass classes= in that order to both splits."
                    )
                    return
                if len(values):
                    break

    @cached_property
    def _digits(self) -> dict[str, int] | None:
        label, files = self._column.label, self._files
        assert label is not None
        assert files is not None
        # A names file that has "unknown" beside the digits makes classes of them all.
        has_words = not all(is_whole(key_bytes(text)) for text in self._texts)
        if has_words and any(is_listed_in(self._texts, file) for file in files.distinct):
            return None
        return numbering_of_digits(self._texts, label)

    @cached_property
    def count(self) -> int:
        if self._given_count is not None:
            return self._given_count
        if self.names is not None:
            return len(self.names)
        count = max(self._distinct_labels, default=MISSING) + 1
        if self._declared and self._declared.total and not self._options.label_offset:
            count = max(count, self._declared.total)
        if count > MAX_CLASSES:
            raise TonearmError(
                f"The largest label is {count - 1:,}, over the limit of {MAX_CLASSES:,} classes. "
                f"Choose the right feature with {option('label')}."
            )
        return max(count, 0)

    @cached_property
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
            label = infer_label(sample, self._options).feature
            yield LabelColumn.of(table, sample, label, on_error)

    def _sampled_labels(self) -> set[int]:
        labels = set()
        for values in self._sampled:
            with suppress(ValueError):
                labels.add(self._column.label.number(values, {}) if self._column.label else 0)
        return labels - {MISSING}
