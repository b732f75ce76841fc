"""Reading other data as a run read its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from tonearm import ops
from tonearm._dataset.dataset import Dataset
from tonearm._errors import listing, warn
from tonearm._recipes.op import Op
from tonearm._training.data import Data, DataOptions, open_split
from tonearm._training.scorer import Scorer


def arguments_of(data: Dataset) -> dict[str, Any]:
    """Those that the records themselves could not have settled."""
    label = data._records.label
    chosen = {"label": label.key} if label and not label.is_main else {}
    return {"image": data._pixels.key, **data._pixels.arguments(), **chosen}


def has_float_pixels(data: Dataset) -> bool:
    return bool(data._some_pictures(4)[0].dtype != np.uint8)


def open_for(
    scorer: Scorer,
    data: Data,
    split: str | None,
    preferred: list[str],
    options: DataOptions,
    **others: Any,
) -> Dataset:
    """What a run was told about its records holds for others that have the same features."""
    dataset = open_split(data, split, preferred, options, channels=scorer.channels, **others)
    learned = scorer.run.reading if scorer.run else {}
    carried: dict[str, Any] = {}
    if learned.get("label") in dataset._records.forms and "label" not in others:
        carried["label"] = learned["label"]
    if (
        learned.get("pixel_order") == "HWC-BGR"
        and dataset._pixels.raw
        and dataset._pixels.key == learned["image"]
    ):
        carried["pixel_order"] = "HWC-BGR"
    carried = {name: value for name, value in carried.items() if not options.get(name)}
    if not carried or isinstance(data, Dataset):
        return dataset
    arguments = listing(f"{name}={value!r}" for name, value in carried.items())
    warn(f"Reading with {arguments}, as the run did.")
    return open_split(data, split, preferred, options, channels=scorer.channels, **others | carried)


def recipe_for(scorer: Scorer, data: Dataset) -> list[Op]:
    """A run's recipe may expect floats on a scale of their own, where this data has bytes."""
    if scorer.run is None or scorer.run.float_pixels == has_float_pixels(data):
        return scorer.recipe
    stated = [op for op in scorer.recipe if isinstance(op, ops.ValueRange) and op.source][:1]
    if scorer.run.float_pixels and stated:
        return [replace(stated[0], source=None) if op is stated[0] else op for op in scorer.recipe]
    warn(
        "Either the run's pixels or these are floats, and the others are bytes. Unless the floats "
        "run from 0 to 255 too, give a --recipe that puts these on the run's scale."
    )
    return scorer.recipe
