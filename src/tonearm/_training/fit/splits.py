"""Opening the splits that a run trains and validates on, with their truth."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.sources import Located, shards_by_split
from tonearm._dataset.split import Split
from tonearm._schema.options import ReadOptions
from tonearm._training.data import HELD_OUT, LabelledSplit, open_data, with_labels
from tonearm._training.process_group import ProcessGroup
from tonearm._training.run_folder import Run
from tonearm._training.target_rows import TargetSplit, with_target
from tonearm._training.task_choice import TaskChoice, holds_target, task_of

SplitWithTruth: TypeAlias = LabelledSplit | TargetSplit


@dataclass(frozen=True)
class SplitOpener:
    choice: TaskChoice
    options: ReadOptions
    group: ProcessGroup
    fills_disk_cache: bool
    cache_bytes: int | None

    def training(
        self, source: Dataset | Located, name: str | None, earlier: Run | None
    ) -> SplitWithTruth:
        split = self._open(source, name, ["train"], self.options)
        if target := self.choice.target_in(split):
            return with_target(split, target, self.group)
        if earlier and not isinstance(source, Dataset) and _is_renumbered(split, earlier):
            options = self.options.updated(classes=earlier.classes)
            split = self._open(source, name, ["train"], options)
        return with_labels(source, split, self.group)

    def validation(self, source: Dataset | Located, training: SplitWithTruth) -> SplitWithTruth:
        split = self._open(source, None, HELD_OUT, self._read_alike(training))
        return self._with_truth(source, split, training)

    def found_validation(
        self, source: Dataset | Located, training: SplitWithTruth
    ) -> SplitWithTruth | None:
        """The validation split, or else the test split, if it has labels."""
        if isinstance(source, Dataset):
            return None
        present = shards_by_split(source)
        for name in HELD_OUT:
            if name not in present or name == training.split.name:
                continue
            split = self._open(source, name, [], self._read_alike(training))
            if isinstance(training, TargetSplit) and not holds_target(split, training.target):
                continue
            candidate = self._with_truth(source, split, training)
            if candidate.has_truth:
                return candidate
        return None

    def _open(
        self, data: Dataset | Located, name: str | None, preferred: list[str], options: ReadOptions
    ) -> Split:
        split = open_data(data, name, preferred, options)
        # Reading the truth takes a pass over the records, which may as well fill the cache.
        if self.fills_disk_cache:
            split.source.mirror(self.cache_bytes)
        return split

    def _with_truth(
        self, source: Dataset | Located, split: Split, training: SplitWithTruth
    ) -> SplitWithTruth:
        if isinstance(training, LabelledSplit):
            return with_labels(source, split, self.group)
        choice = TaskChoice(task_of(training.target), learned=training.target)
        target = choice.target_in(split)
        assert target is not None
        return with_target(split, target, self.group)

    def _read_alike(self, training: SplitWithTruth) -> ReadOptions:
        """Options under which other records get the training records' channels and numbering."""
        split = training.split
        options = self.options.updated(channels=split.schema.image.channels)
        if isinstance(training, TargetSplit):
            return replace(options, label=False)
        label = split.schema.label
        has_text_labels = label is not None and label.form == "name" and not label.offset
        return options.updated(
            label_offset=label.offset if label else 0,
            classes=split.classes.names if has_text_labels else None,
        )


def _is_renumbered(training: Split, run: Run) -> bool:
    """Whether records that name their classes now number them otherwise than the run did."""
    label = training.schema.label
    is_named = label is not None and (label.form == "name" or label.text_key is not None)
    return is_named and bool(run.classes) and training.classes.names != run.classes
