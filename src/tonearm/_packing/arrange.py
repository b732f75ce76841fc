"""Which split each item goes to, and in what order. All of it follows from the seed."""

import zlib

import numpy as np

from tonearm import _native
from tonearm._dataset.locate.splits import UNNAMED
from tonearm._errors import UsageError, listing
from tonearm._packing.items import Part
from tonearm._records.features import Numbers


def arrange(
    parts: dict[str, Part],
    split: str | None,
    val_fraction: float | None,
    seed: int,
    *,
    shuffle: bool,
) -> dict[str, Part]:
    parts = _named(parts, split)
    if val_fraction:
        if "validation" in parts or "train" not in parts:
            raise UsageError(
                "--val-fraction makes a validation split from a training split, but the source "
                f"has: {listing(parts)}. --split train packs only one part, as training."
            )
        held_out = _held_out(parts["train"], val_fraction, seed)
        parts |= {
            "train": parts["train"].take(~held_out),
            "validation": parts["train"].take(held_out),
        }
    usual = ["train", "validation", "test"]
    names = [name for name in usual if name in parts] + sorted(parts.keys() - set(usual))
    if not shuffle:
        return {name: parts[name] for name in names}
    return {name: parts[name].take(_order(len(parts[name]), seed, name)) for name in names}


def _named(parts: dict[str, Part], split: str | None) -> dict[str, Part]:
    if len(parts) == 1:
        ((name, part),) = parts.items()
        return {split or name or "train": part}
    if split is not None:
        if split not in parts:
            raise UsageError(f"The source has no split {split!r}, only: {listing(parts)}.")
        return {split: parts[split]}
    if UNNAMED in parts and "train" in parts:
        raise UsageError(
            f"Part of the source names no split, such as {parts[UNNAMED].describe(0)}. "
            "Rename it, or choose one split with --split."
        )
    return {name or "train": part for name, part in parts.items()}


def _order(count: int, seed: int, purpose: str) -> Numbers:
    return _native.shuffled(count, seed, zlib.crc32(purpose.encode()), 0, count)


def _held_out(part: Part, fraction: float, seed: int) -> np.ndarray:
    """The repeats of an item stay together, or it would be validated on after being trained on."""
    first = np.sort(np.unique(part.positions, return_index=True)[1])
    chosen = first[_stratified(part.labels[first], fraction, seed)]
    return np.isin(part.positions, part.positions[chosen])


def _stratified(labels: Numbers, fraction: float, seed: int) -> np.ndarray:
    """A mask with that share of each class, to within one, and never the whole of a class."""
    mixed = _order(len(labels), seed, "held out")
    by_class = mixed[np.argsort(labels[mixed], kind="stable")]
    held_out = np.zeros(len(labels), bool)
    start = 0
    for count in np.unique(labels, return_counts=True)[1].tolist():
        # Rounding the running total keeps many small classes from all rounding one way.
        share = round((start + count) * fraction) - round(start * fraction)
        held_out[by_class[start : start + min(share, count - 1)]] = True
        start += count
    if not held_out.any():
        raise UsageError(f"--val-fraction {fraction} of {len(labels):,} images holds none out.")
    return held_out
