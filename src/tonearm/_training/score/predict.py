"""`tonearm.predict`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, Unpack

import numpy as np

from tonearm import _checks, ops
from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import TonearmError, UsageError
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe
from tonearm._training.csv_files import as_texts, csv_file, filename_field, output_path
from tonearm._training.data import Data, DataOptions, located, read_options_of
from tonearm._training.metrics import Floats, log_softmax
from tonearm._training.models.opening import open_model
from tonearm._training.models.scorer import Scorer
from tonearm._training.process_group import joined_group
from tonearm._training.reading import open_for, recipe_for
from tonearm._training.results import Prediction, PredictResult
from tonearm._training.score.loose_files import as_split, image_files


class _Row(NamedTuple):
    key: str
    prediction: Prediction
    # Of every class, and only if they are to be written, since ranks hold all their rows at once.
    chances: Floats | None


def predict(
    data: Data,
    model: PathLike,
    *,
    split: str | None = None,
    weights: PathLike | None = None,
    recipe: Recipe = None,
    top: int = 3,
    predictions: PathLike | None = None,
    id: str | None = None,
    probabilities: bool = False,
    batch_size: int = 64,
    device: str | None = None,
    threads: int | None = None,
    distributed: bool = True,
    **data_options: Unpack[DataOptions],
) -> PredictResult:
    """The likeliest classes for image files, folders of them, or records, labelled or not.

    With several splits and no `split`, that is the test split. docs/training.md describes each
    keyword.
    """
    if "label" in data_options:
        raise TypeError("predict() reads no labels, and takes no keyword 'label'")
    _checks.whole_number("top", top, 1)
    csv_path = output_path(predictions, "--predictions")
    if probabilities and not csv_path:
        raise UsageError("--probabilities adds columns to a CSV file. Name it with --predictions.")
    files = image_files(data)
    _checks.whole_number("batch_size", batch_size, 1)
    with joined_group(distributed, device) as group, ExitStack() as cleanup:
        scorer = open_model(model, weights, recipe, group.device(device))
        if files:
            records = cleanup.enter_context(
                as_split(files, scorer.channels, data_options.get("skip_bad", False))
            )
            steps = recipe_for(scorer, records)
            # Upright, as `pack` would have stored them.
            steps = [
                replace(Plan(steps).decode, exif=True),
                *(op for op in steps if not isinstance(op, ops.Decode)),
            ]
        else:
            options = replace(read_options_of(data_options), label=False)
            records = open_for(scorer, located(data, split, data_options), split, ["test"], options)
            steps = recipe_for(scorer, records)
        id_field = (f"feature:{id}",) if id else filename_field(records)
        fields = ("image", "index", *id_field)
        mine = group.share(records, batch_size)
        loader = EpochRunner(
            LoaderSpec(mine, int(batch_size), plans_of(steps), fields, threads=threads)
        )
        rows: Iterable[_Row] = _rows(scorer, loader, group.leads, top, probabilities)
        if group.size > 1:
            rows = chain.from_iterable(group.gather(partial(list, rows)))

        write = None
        if csv_path and group.leads:
            every_class = map(scorer.name_of, range(scorer.outputs))
            columns = every_class if probabilities else ("prediction", "class", "confidence")
            write = cleanup.enter_context(
                csv_file(csv_path, [id or ("filename" if id_field else "index"), *columns])
            )
        results = []
        for key, prediction, chances in rows:
            results.append(prediction)
            if write and chances is not None:
                write([key, *chances.tolist()])
            elif write:
                label, name = prediction.labels[0], prediction.classes[0]
                write([key, label, name, prediction.probabilities[0]])
        if not results:
            raise TonearmError("No record could be scored.")
        skipped = list(chain.from_iterable(group.gather(lambda: loader.skipped)))
    return PredictResult(len(results), scorer.description, loader.spec.recipe, results, skipped)


def _rows(
    scorer: Scorer, loader: EpochRunner, shown: bool, top: int, probabilities: bool
) -> Iterator[_Row]:
    for logits, indices, *ids in scorer.score(loader, shown):
        keys, chances = as_texts(ids[0] if ids else indices), np.exp(log_softmax(logits))
        for index, key, row in zip(indices.tolist(), keys, chances, strict=True):
            best = np.argsort(-row, kind="stable")[:top].tolist()
            names = [scorer.name_of(label) for label in best]
            prediction = Prediction(index, key or str(index), best, names, row[best].tolist())
            yield _Row(key, prediction, row if probabilities else None)
