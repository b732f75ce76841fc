"""Telling Hugging Face's accelerate where an epoch ends, as the loaders that it wraps do.

`gather_for_metrics` then drops the repeated records, and `accumulate` steps on the last batch.
"""

import sys
from typing import Any

from tonearm._loading.batching import Step


class AccelerateProgress:
    """One epoch's. It does nothing in a program that has not imported accelerate."""

    def __init__(self, is_wanted: bool) -> None:
        state = sys.modules.get("accelerate.state")
        loaders = sys.modules.get("accelerate.data_loader")
        self._progress: Any = None
        if is_wanted and state and loaders:
            self._progress = loaders.DataLoaderStateMixin()
            self._progress.gradient_state = state.GradientState()
            self._progress.begin()

    def announce(self, step: Step) -> None:
        """Just before the step's batch is delivered."""
        if self._progress:
            self._progress.end_of_dataloader = step.last
            # How many of the gathered rows to keep, where 0 keeps all.
            self._progress.remainder = step.reached - step.begin if step.is_padded else 0

    def close(self) -> None:
        if self._progress:
            self._progress.end()
