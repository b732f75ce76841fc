"""One or several models over the same records, with their predictions averaged."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tonearm._errors import UsageError, listing, printable
from tonearm._loading.epochs import EpochRunner
from tonearm._progress import progress_bar
from tonearm._records.features import Numbers
from tonearm._training.csv_files import as_texts
from tonearm._training.metrics import Floats
from tonearm._training.models.scorer import Scorer, require_finite
from tonearm._training.score.augmentation import copies_of


class PredictedBatch(NamedTuple):
    indices: Numbers
    ids: list[str]
    # A row of probabilities or values for each record, in the first model's order.
    predictions: Floats
    features: Floats | None


class Ensemble:
    def __init__(self, scorers: Sequence[Scorer], tta: str | None, with_features: bool) -> None:
        self._scorers = scorers
        self._orders = [_output_order(scorer, scorers[0]) for scorer in scorers]
        self._tta = tta
        self._with_features = with_features

    def batches(self, loaders: Sequence[EpochRunner], shown: bool) -> Iterator[PredictedBatch]:
        """Each model has a loader of its own, whose fields are the image, the index and any id."""
        with progress_bar("Scoring", len(loaders[0]), shown) as advance:
            for batches in zip(*loaders, strict=True):
                advance(1)
                # One recipe may skip a damaged image of which another reads only the sound part.
                shared = reduce(np.intersect1d, [batch[1] for batch in batches])
                if len(shared):
                    yield self._predict(batches, shared, loaders)

    def _predict(
        self, batches: Sequence[tuple[Any, ...]], shared: Numbers, loaders: Sequence[EpochRunner]
    ) -> PredictedBatch:
        _, indices, *ids = batches[0]
        kept = np.flatnonzero(np.isin(indices, shared))
        keys = as_texts(ids[0] if ids else indices)
        predictions, features = [], None
        members = zip(self._scorers, self._orders, batches, loaders, strict=True)
        for scorer, order, (images, own_indices, *_), loader in members:
            for copy in copies_of(images[np.isin(own_indices, shared)], self._tta):
                if self._with_features and features is None:
                    logits, features = scorer.logits_and_features(copy)
                    require_finite(features, indices[kept], loader.spec.split)
                else:
                    logits = scorer.logits(copy)
                require_finite(logits, indices[kept], loader.spec.split)
                own = scorer.task.predictions(logits) if scorer.outputs else logits
                predictions.append(own[:, order])
        mean = np.mean(predictions, axis=0)
        return PredictedBatch(indices[kept], [keys[slot] for slot in kept], mean, features)


def _output_order(scorer: Scorer, first: Scorer) -> list[int]:
    """Which of `scorer`'s outputs stands for each of `first`'s."""
    own, wanted = scorer.output_names, first.output_names
    pair = f"{printable(first.description)} and {printable(scorer.description)}"
    if scorer.task.name != first.task.name:
        raise UsageError(
            f"{pair} cannot be averaged: one is for the {first.task.name} task, and the other for "
            f"{scorer.task.name}."
        )
    if own == wanted:
        return list(range(len(own)))
    if sorted(own) != sorted(wanted) or len(set(own)) < len(own):
        differing = listing(sorted(set(own) ^ set(wanted)), 5) or "names that are used twice"
        raise UsageError(f"{pair} cannot be averaged, since their classes differ: {differing}.")
    numbers = {name: number for number, name in enumerate(own)}
    return [numbers[name] for name in wanted]
