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
