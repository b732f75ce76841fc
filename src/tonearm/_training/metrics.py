"""Scoring logits. Hits and counts are summed, and divided once."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm._records.features import Numbers

Floats: TypeAlias = npt.NDArray[np.floating[Any]]


def log_softmax(logits: Floats) -> Floats:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Scores:
    """One entry a record, in the model's numbering."""

    index: Numbers
    label: Numbers
    prediction: Numbers
    confidence: Floats
    loss: Floats
    # How many classes scored strictly above the label.
    rank: Numbers

    @classmethod
    def of(cls, logits: Floats, labels: Numbers, indices: Numbers) -> "Scores":
        logs, rows = log_softmax(logits), np.arange(len(labels))
        ranks = (logits > logits[rows, labels, None]).sum(axis=1)
        return cls(
            indices,
            labels,
            logits.argmax(axis=1),
            np.exp(logs.max(axis=1)),
            -logs[rows, labels],
            ranks,
        )

    @classmethod
    def join(cls, parts: list["Scores"]) -> "Scores":
        return cls(
            *(
                np.concatenate(column)
                for column in zip(*(vars(p).values() for p in parts), strict=True)
            )
        )

    def top(self, k: int) -> float:
        """Top-1 takes the first maximum. Beyond it a tie is a hit, as in TensorFlow's in_top_k."""
        return float(np.mean(self.prediction == self.label if k == 1 else self.rank < k))


class ScoresBuffer:
    """Room for every record's scores, taken all at once.

    Small arrays kept from each batch would pin the freed logits between them in the heap, and
    memory would grow by a row of logits for each record.
    """

    def __init__(self, records: int) -> None:
        self._records = records
        self._columns: list[npt.NDArray[Any]] = []
        self._filled = 0

    def append(self, scores: Scores) -> None:
        values = vars(scores).values()
        if not self._columns:
            self._columns = [np.empty(self._records, column.dtype) for column in values]
        start, self._filled = self._filled, self._filled + len(scores.index)
        for column, part in zip(self._columns, values, strict=True):
            column[start : self._filled] = part

    def parts(self) -> list[Scores]:
        """For `Scores.join`. It is empty if nothing was scored."""
        if not self._filled:
            return []
        return [Scores(*(column[: self._filled] for column in self._columns))]
