"""What is kept of each scored record. Ranks join these, and the metrics are computed once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tonearm._records.features import Numbers
from tonearm._training.metrics import Floats, log_softmax

# AUC and average precision need a number for every record and class, which is too many beyond this.
MAX_RANKED_CLASSES = 500


@dataclass(frozen=True)
class Scores:
    """Arrays with one entry a record, in the model's numbering."""

    index: Numbers
    loss: Floats

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


@dataclass(frozen=True)
class ClassScores(Scores):
    label: Numbers
    prediction: Numbers
    confidence: Floats
    # How many classes scored strictly above the label.
    rank: Numbers
    # A column for each class, or no columns beyond MAX_RANKED_CLASSES.
    log_probabilities: Floats

    @classmethod
    def of(cls, logits: Floats, labels: Numbers, indices: Numbers) -> "ClassScores":
        logs, rows = log_softmax(logits), np.arange(len(labels))
        kept = logs if logs.shape[1] <= MAX_RANKED_CLASSES else logs[:, :0]
        return cls(
            index=indices,
            loss=-logs[rows, labels],
            label=labels,
            prediction=logits.argmax(axis=1),
            confidence=np.exp(logs.max(axis=1)),
            rank=(logits > logits[rows, labels, None]).sum(axis=1),
            log_probabilities=kept.astype(np.float32),
        )

    def top(self, k: int) -> float:
        """Top-1 takes the first maximum. Beyond it a tie is a hit, as in TensorFlow's in_top_k."""
        return float(np.mean(self.prediction == self.label if k == 1 else self.rank < k))


@dataclass(frozen=True)
class RowScores(Scores):
    """For a target that is a row of numbers. Both arrays have a column for each output."""

    truth: Floats
    outputs: Floats


class ScoresBuffer:
    """Room for every record's scores, taken all at once.

    Small arrays kept from each batch would pin the freed logits between them in the heap, and
    memory would grow by a row of logits for each record.
    """

    def __init__(self, records: int) -> None:
        self._records = records
        self._kind = Scores
        self._columns: list[npt.NDArray[Any]] = []
        self._filled = 0

    def append(self, scores: Scores) -> None:
        values = vars(scores).values()
        if not self._columns:
            self._kind = type(scores)
            self._columns = [np.empty((self._records, *v.shape[1:]), v.dtype) for v in values]
        start, self._filled = self._filled, self._filled + len(scores.index)
        for column, part in zip(self._columns, values, strict=True):
            column[start : self._filled] = part

    def parts(self) -> list[Scores]:
        """For `Scores.join`. It is empty if nothing was scored."""
        if not self._filled:
            return []
        return [self._kind(*(column[: self._filled] for column in self._columns))]
