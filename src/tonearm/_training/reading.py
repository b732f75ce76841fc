"""Reading other data as a run read its own."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tonearm import ops
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.sources import Located
from tonearm._dataset.reader import some_images
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, listing, option, warn
from tonearm._recipes.op import Op
from tonearm._schema.options import ReadOptions
from tonearm._training.data import open_data
from tonearm._training.models.scorer import Scorer
from tonearm._training.runs import Run


def arguments_of(split: Split) -> dict[str, Any]:
    """Those that the records themselves could not have settled."""
    pixels, label = split.schema.image, split.schema.label
    chosen = {"label": label.key} if label and not label.is_main else {}
    return {"image": pixels.key, **pixels.arguments(), **chosen}


def has_float_pixels(split: Split) -> bool:
    return bool(some_images(split, 4)[0].dtype != np.uint8)


def open_for(
    scorer: Scorer,
    data: Dataset | Located,
    name: str | None,
    preferred: list[str],
    options: ReadOptions,
) -> Split:
    """What a run was told about its records holds for others that have the same features."""

    def opened(**learned: Any) -> Split:
        return open_data(
            data, name, preferred, options.updated(channels=scorer.channels, **learned)
        )

    if scorer.run is None or isinstance(data, Dataset):
        return opened()
    learned = {n: value for n, value in scorer.run.reading.items() if n not in options.stated()}
    try:
        split = opened()
    except TonearmError as error:
        # These records need telling too, and what the run was told may fit them.
        with suppress(TonearmError):
            return _announced(opened(**learned), learned)
        raise error from None
    carried = _carried_over(learned, split, scorer.run)
    return _announced(opened(**carried), carried) if carried else split


def _carried_over(learned: dict[str, Any], split: Split, run: Run) -> dict[str, Any]:
    keys, found = split.features, arguments_of(split)
    carried = {"label": learned["label"]} if learned.get("label") in keys else {}
    of_pixels = {name: value for name, value in learned.items() if name != "label"}
    if learned.get("image") in keys and learned["image"] != found["image"]:
        return carried | of_pixels
    if not split.schema.image.raw or found["image"] != run.reading["image"]:
        return carried
    usual = {"dtype": "uint8", "pixel_order": "HWC"} | found
    differing = {
        name: value
        for name, value in of_pixels.items()
        if name in usual and not np.array_equal(value, usual[name])
    }
    # Nothing in the pixels shows BGR. Any other difference may be these records' own.
    if split.fingerprint == run.validation_data or differing == {"pixel_order": "HWC-BGR"}:
        return carried | differing
    if differing and _stored_bytes(usual | differing) == _stored_bytes(usual):
        warn(
            f"The run read its pixels with {_spelled(differing)}, and these look otherwise. "
            "If they are stored in the same way, pass that."
        )
    return carried


def _stored_bytes(arguments: dict[str, Any]) -> int:
    """Of an image, or with no shape, of a value."""
    return int(np.prod(arguments.get("shape", 1)) * np.dtype(arguments["dtype"]).itemsize)


def _announced(split: Split, arguments: dict[str, Any]) -> Split:
    warn(f"Reading with {_spelled(arguments)}, as the run did.")
    return split


def _spelled(arguments: dict[str, Any]) -> str:
    return listing(f"{name}={value!r}" for name, value in arguments.items())


def recipe_for(scorer: Scorer, data: Split) -> list[Op]:
    return recipe_for_pixels(scorer, has_float_pixels(data)) if scorer.run else scorer.recipe


def recipe_for_pixels(scorer: Scorer, are_floats: bool) -> list[Op]:
    """A run's recipe may expect floats on a scale of their own, where these pixels are bytes."""
    if scorer.run is None or scorer.run.float_pixels == are_floats:
        return scorer.recipe
    stated = [op for op in scorer.recipe if isinstance(op, ops.ValueRange) and op.source][:1]
    if scorer.run.float_pixels and stated:
        return [replace(stated[0], source=None) if op is stated[0] else op for op in scorer.recipe]
    warn(
        "Either the run's pixels or these are floats, and the others are bytes. Unless the floats "
        f"run from 0 to 255 too, give a {option('recipe')} that puts these on the run's scale."
    )
    return scorer.recipe
