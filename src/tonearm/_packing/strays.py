"""What pack says of a cell that holds several labels."""

from collections.abc import Callable, Collection

from tonearm._errors import TonearmError, option, warn
from tonearm._suggest.labels import plain_lists, possible_lists


def names_advice() -> str:
    return f"If these are names, list them in a file and pass it as {option('classes')}."


def check_one_label_each(labels: Collection[str], where: Callable[[str], str]) -> None:
    """Refuses what is plainly a list of labels, and warns of what may be one."""
    for label in plain_lists(labels):
        raise several_labels(label, where(label))
    for label in possible_lists(labels):
        warn(
            f"{where(label)}: {label!r:.60} looks like several labels, but counts as one class. "
            f"{names_advice()}"
        )
        break


def several_labels(label: str, place: str) -> TonearmError:
    return TonearmError(
        f"{place}: {label!r:.60} is several labels, and an image can have only one, "
        f"unless you pass {option('task', 'multilabel')}. {names_advice()}"
    )
