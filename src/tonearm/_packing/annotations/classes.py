"""Numbering the classes of objects."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tonearm._errors import TonearmError
from tonearm._packing.annotations.objects import ClassNumbers, ImageObjects
from tonearm._packing.names_file import BACKGROUND
from tonearm._packing.numbering import number_labels


def number_from_one(
    images: Iterable[ImageObjects], given: Mapping[int, str] | None
) -> ClassNumbers:
    """The API keeps 0 for the background, so classes that start at 0 all move up by one."""
    written: Counter[str] = Counter()
    first_seen: dict[str, str] = {}
    for image in images:
        for found in image.objects:
            written[found.label] += 1
            first_seen.setdefault(found.label, found.where)
    numbers, names = number_labels(written, given, first_seen.__getitem__)
    for label in written:
        if numbers[label] < 0:
            raise TonearmError(f"{first_seen[label]}: an object's class cannot be {label}.")
    is_used = any(numbers[label] == 0 for label in written)
    if 0 not in names or (names[0].strip("_").lower() == BACKGROUND and not is_used):
        return ClassNumbers(numbers, names)
    return ClassNumbers(
        {label: number + 1 for label, number in numbers.items()},
        {number + 1: name for number, name in names.items()},
    )
