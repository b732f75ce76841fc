"""Which of a model's outputs each of the data's classes or columns means."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tonearm._dataset.split import Split
from tonearm._errors import UsageError, listing, option, warn
from tonearm._records.features import Numbers
from tonearm._training.data import LabelledSplit, usable_labels
from tonearm._training.models.scorer import Scorer

_SYNSET = re.compile(r"n[0-9]{8}")
_TOO_MANY = (
    "Train the model on them with `tonearm train`, or in Python evaluate a subset that "
    "has only the model's classes."
)


@dataclass(frozen=True)
class LabelMatching:
    labels: Numbers
    outputs: Numbers
    description: str

    def __call__(self, labels: Numbers) -> Numbers:
        return self.outputs[np.searchsorted(self.labels, labels)]


def match_labels(data: LabelledSplit, scorer: Scorer, offset: int | None) -> LabelMatching:
    """`offset` is what the user said to subtract from `data`'s labels."""
    labels, first = np.unique(usable_labels(data), return_index=True)
    labels, first = labels[labels >= 0], first[labels >= 0]
    split, label = data.split, data.split.schema.label
    already = label.offset if label else 0
    if offset is not None or already:
        return _by_offset(labels, offset or 0, already, scorer, "as given")

    if scorer.run and scorer.names and split.classes.names == scorer.names:
        return _by_offset(labels, 0, 0, scorer, "since the class names are the run's")
    refusal = None
    unknown: list[str] = []
    for names, kind in _names_in_records(split, labels, first) if scorer.names else []:
        try:
            if matching := _by_name(labels, names, kind, scorer):
                return matching
            unknown = unknown or [name for name in names if not name.isdigit()]
        except UsageError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    if unknown and not scorer.run:
        warn(
            f"The classes ({listing(unknown, 3)}) are not ImageNet's, so only numbers are used. "
            "To score a model that you trained on them, give its run's folder as the model."
        )
    if scorer.run:
        return _by_offset(labels, scorer.run.label_offset, 0, scorer, "as in training")

    low, high, count = labels[0], labels[-1], scorer.outputs
    if (low > 0 and high == count) or (high, count) == (1000, 1001):
        return _by_offset(labels, int(high == count), 0, scorer, f"since they reach {high}")
    if low == 0:
        # A head of 1,001 has a background class first.
        return _by_offset(labels, -(count == 1001), 0, scorer, "since they start at 0")
    raise UsageError(
        f"The labels run from {low} to {high} and have no names that the model knows, so they "
        f"could count from 0 or from 1. The model has {count:,} outputs. {_ask()}"
    )


def _by_offset(
    labels: Numbers, offset: int, already: int, scorer: Scorer, reason: str
) -> LabelMatching:
    outputs, total = labels - offset, offset + already
    if len(labels) > scorer.outputs:
        raise UsageError(
            f"The records have {len(labels):,} classes, which does not fit the model's "
            f"{scorer.outputs:,} outputs. {_TOO_MANY}"
        )
    if outputs[0] < 0 or outputs[-1] >= scorer.outputs:
        raise UsageError(
            f"The stored labels run from {labels[0] + already} to {labels[-1] + already}, which "
            f"less {total} does not fit the model's {scorer.outputs:,} outputs. {_ask()}"
        )
    change = f"less {total}" if total > 0 else f"plus {-total}" if total else "used as they are"
    return LabelMatching(labels, outputs, f"stored labels {change} (offset {total}), {reason}")


def _names_in_records(
    split: Split, labels: Numbers, first: Numbers
) -> Iterator[tuple[list[str], str]]:
    """Each list of a name for every label, and what kind of name it is."""
    is_main = split.schema.label is not None and split.schema.label.is_main
    is_main = is_main and not split.has_given_labels
    for key, kind in (("image/class/synset", "synset"), ("image/class/text", "class name")):
        if is_main and key in split.features:
            values = list(split.subset(first).read_column(key))
            if all(isinstance(value, bytes) and value for value in values):
                yield [value.decode(errors="replace") for value in values], kind
    if (classes := split.classes.names) and labels[-1] < len(classes):
        yield [classes[label] for label in labels], "class name"


def _plain(name: str) -> str:
    synset = _SYNSET.match(name)
    return synset[0] if synset else " ".join(name.replace("_", " ").casefold().split())


def _by_name(labels: Numbers, names: list[str], kind: str, scorer: Scorer) -> LabelMatching | None:
    """None if the names say nothing."""
    assert scorer.names is not None
    exact, whole, partial = (defaultdict[str, set[int]](set) for _ in range(3))
    for output, name in enumerate(scorer.names):
        exact[name].add(output)
        whole[_plain(name)].add(output)
        if scorer.synsets:
            whole[scorer.synsets[output]].add(output)
            for lemma in name.split(","):
                partial[_plain(lemma)].add(output)
    # A bare "crane" is also the first word of another class, so it is not an exact match.
    found = [
        exact[name]
        if not scorer.synsets and exact[name]
        else whole[_plain(name)] | partial[_plain(name)]
        for name in names
    ]
    sure = {
        int(label): min(outputs)
        for label, outputs in zip(labels, found, strict=True)
        if len(outputs) == 1
    }
    are_numbers = [all(name.isdigit() for name in side) for side in (names, scorer.names)]
    if not sure and (any(are_numbers) or scorer.run is None):
        return None

    offsets = {label - output for label, output in sure.items()}
    if len(sure) == len(labels):
        outputs = np.array(list(sure.values()), np.int64)
    elif len(offsets) == 1 and 2 * len(sure) > len(labels) and scorer.synsets:
        # Names that ImageNet uses twice, or spells otherwise, follow the rest.
        outputs = _by_offset(labels, min(offsets), 0, scorer, "").outputs
    else:
        unknown = [name for name, outputs in zip(names, found, strict=True) if len(outputs) != 1]
        advice = f"If the numbers agree anyway, pass {option('label_offset')}."
        raise UsageError(
            f"{len(unknown):,} of the records' {len(labels):,} classes match no single class of "
            f"the model: {listing(unknown, 5)}. "
            f"{_TOO_MANY if len(labels) > scorer.outputs else advice}"
        )
    kind = "synset" if all(map(_SYNSET.match, names)) else kind
    effect = f"offset {min(offsets)}" if len(offsets) == 1 else "renumbered"
    return LabelMatching(labels, outputs, f"{len(labels):,} classes matched by {kind} ({effect})")


def _ask() -> str:
    return f"Pass {option('label_offset')}: the model's output is the stored label less that."
