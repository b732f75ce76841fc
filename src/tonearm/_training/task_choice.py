"""From `task` and `target`, a run and the records to what is learned or scored."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypeAlias

from tonearm import _checks
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import target_advice, targets_of
from tonearm._dataset.targets.evidence import records_with
from tonearm._dataset.targets.reader import keys_of
from tonearm._errors import UsageError, listing, option
from tonearm._schema.options import ReadOptions
from tonearm._training.data import name_of
from tonearm._training.target_rows import RowTarget
from tonearm._training.tasks.classification import ClassificationTask
from tonearm._training.tasks.multi_label import MultiLabelTask
from tonearm._training.tasks.names import TASKS
from tonearm._training.tasks.regression import RegressionTask
from tonearm.targets import MultiLabel, Target, Values

TaskName: TypeAlias = Literal["classification", "multilabel", "regression"]
TargetArgument: TypeAlias = Target | Mapping[str, Target] | str | Sequence[str]

_KINDS: dict[str, type[RowTarget]] = {MultiLabelTask.name: MultiLabel, RegressionTask.name: Values}


def task_of(target: RowTarget | None) -> str:
    if target is None:
        return ClassificationTask.name
    return MultiLabelTask.name if isinstance(target, MultiLabel) else RegressionTask.name


def target_as_json(target: RowTarget) -> dict[str, Any]:
    return {name: value for name, value in asdict(target).items() if value is not None}


@dataclass(frozen=True)
class TaskChoice:
    """What is None is left to the records."""

    task: str | None = None
    # Words are features' keys, or one is the name of a target that the data has.
    target: RowTarget | tuple[str, ...] | None = None
    # What the model was trained on, which other records may hold too.
    learned: RowTarget | None = None

    @classmethod
    def checked(cls, task: object, target: object) -> "TaskChoice":
        name = None
        if task is not None:
            plain = str(task).lower().replace("-", "").replace("_", "")
            name = _checks.one_of("task", plain if plain in TASKS else task, TASKS)
        chosen = _checked_target(target)
        if isinstance(chosen, Target) and name not in (None, task_of(chosen)):
            raise UsageError(f"{chosen!r} is a target for {task_of(chosen)}, not for {name}.")
        if chosen and name == ClassificationTask.name:
            raise UsageError(f"Classification takes {option('label')}, not {option('target')}.")
        return cls(task_of(chosen) if isinstance(chosen, Target) else name, chosen)

    def for_model(self, task: str, learned: Mapping[str, Any] | None) -> "TaskChoice":
        """For a model that was trained for `task`, on the target that is stored as `learned`."""
        if self.task not in (None, task) or (self.target and task not in _KINDS):
            raise UsageError(
                f"The model was trained for the {task} task. Leave out {option('task')} and "
                f"{option('target')}, or choose another model."
            )
        target = _checks.from_stored(_KINDS[task], learned) if learned else None
        return replace(self, task=task, learned=target)

    def with_options(self, options: ReadOptions) -> tuple["TaskChoice", ReadOptions]:
        """A task with a target reads no label, and takes a key that is given as one for its own."""
        if self.task not in _KINDS and self.target is None:
            return self, options
        if options.label and self.target:
            raise UsageError(f"Give {option('target')} or {option('label')}, not both.")
        choice = replace(self, target=(options.label,)) if options.label else self
        return choice, replace(options, label=False)

    def target_in(self, split: Split) -> RowTarget | None:
        """None where the truth is the records' one label."""
        if isinstance(self.target, Target):
            return self.target
        if self.target is not None:
            return self._named(self.target, split)
        is_stated = split.options.targets is not None
        if split.schema.label and self.task not in _KINDS and not (is_stated and not self.task):
            return None
        own = _row_targets(split)
        fitting = {name: t for name, t in own.items() if self.task in (None, task_of(t))}
        if self.learned and not (is_stated and fitting) and _is_best_read_as(split, self.learned):
            return self.learned
        if len(fitting) > 1:
            raise UsageError(
                f"The data has the targets {listing(fitting)}. Choose one with {option('target')}."
            )
        if fitting:
            return next(iter(fitting.values()))
        if own and not split.schema.label and self.target is None:
            other = task_of(next(iter(own.values())))
            raise UsageError(f"The data is for the {other} task, and not for {self.task}.")
        if self.task in _KINDS:
            raise UsageError(
                f"The {self.task} task needs a target, and none is known in {name_of(split)}. Name "
                f"its feature with {option('target')}: the records have "
                f"{listing(sorted(split.features))}. {target_advice(split)}".strip()
            )
        return None

    def _named(self, words: tuple[str, ...], split: Split) -> RowTarget:
        own = _row_targets(split).get(words[0]) if len(words) == 1 else None
        if own and self.task in (None, task_of(own)):
            return own
        if self.task is None:
            raise UsageError(
                f"Say what {listing(words)} holds, with {option('task', 'multilabel')} or "
                f"{option('task', 'regression')}."
            )
        # Keys may be joined by commas, unless the whole is itself a key.
        features = split.features
        keys = [key for word in words for key in ([word] if word in features else word.split(","))]
        return _KINDS[self.task](tuple(keys))


def _is_best_read_as(split: Split, learned: RowTarget) -> bool:
    """Each packed set numbers its tags in its own way, so the set's own target must read them."""
    own_keys = [target.key for target in _row_targets(split).values()]
    if learned.key in own_keys:
        return False
    return holds_target(split, learned)


def holds_target(split: Split, target: RowTarget) -> bool:
    return all(records_with(split, key) for key in keys_of(target.key))


def _row_targets(split: Split) -> dict[str, RowTarget]:
    return {name: t for name, t in targets_of(split).items() if isinstance(t, MultiLabel | Values)}


def _checked_target(target: object) -> RowTarget | tuple[str, ...] | None:
    if isinstance(target, Mapping) and len(target) == 1:
        (target,) = target.values()
    if target is None or isinstance(target, MultiLabel | Values):
        return target
    words = tuple(target) if isinstance(target, list | tuple) else (target,)
    if not words or not all(isinstance(word, str) for word in words):
        raise UsageError(
            f"{option('target')} takes one MultiLabel, one Values or features' keys, not "
            f"{target!r:.80}. Other targets need a training loop of your own."
        )
    return words
