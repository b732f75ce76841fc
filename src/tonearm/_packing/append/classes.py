"""Giving new items the numbers that their classes have in the set."""

from collections.abc import Mapping
from dataclasses import replace

from tonearm._errors import TonearmError, listing, option
from tonearm._packing.items import Collection
from tonearm._packing.numbering import tidy, warn_of_near_duplicates
from tonearm._packing.sources.joining import mapped, used_labels
from tonearm._packing.sources.object_numbers import RenumberedObjects


def join_labels(collection: Collection, existing: Mapping[int, str], *, given: bool) -> Collection:
    """Names find their numbers, and new names follow the last. Bare numbers keep their values.

    `given` says that the user listed the classes.
    """
    used = set().union(*map(used_labels, collection.parts.values()))
    own = {n: str(n) for n in used} | {n: s for n, s in collection.classes.items() if s != str(n)}
    are_bare = all(name == str(number) for number, name in existing.items())
    if given and are_bare and any(own.get(n, name) != name for n, name in existing.items()):
        raise TonearmError(
            "The set's classes are numbers, and its records cannot be given names now. Leave out "
            f"{option('classes')}, or pack the set again with it first."
        )
    # Where a class is called "10" but has another number, digits are names like any other.
    digits_are_names = any(s.isdecimal() and s != str(n) for n, s in existing.items())
    classes, numbers = dict(existing), {}
    by_name = _numbers_by_name(existing)
    for number, name in sorted(own.items()):
        is_number = name == str(number) and not digits_are_names
        if tidy(name) in by_name:
            numbers[number] = _only_number(name, by_name, existing.get(number) == name, number)
        elif is_number and (number in existing or (are_bare and number not in classes)):
            numbers[number] = number
        else:
            numbers[number] = max(classes, default=-1) + 1
        classes.setdefault(numbers[number], name)
    _warn_of_misspellings(classes, existing)
    parts = {split: mapped(part, numbers) for split, part in collection.parts.items()}
    return replace(collection, parts=parts, classes=classes)


def join_objects(
    collection: Collection, existing: Mapping[int, str], keypoints: Mapping[int, list[bytes]]
) -> Collection:
    """A new class keeps its id if that is free, since COCO's ids are meant to be kept."""
    own = collection.classes
    if own and all(map(str.isdecimal, own.values())) != all(map(str.isdecimal, existing.values())):
        raise TonearmError(
            f"The set's classes ({listing(existing.values(), 3)}) cannot be matched by name with "
            f"the new ones ({listing(own.values(), 3)}). Name both in the same way."
        )
    classes, numbers = dict(existing), {}
    by_name = _numbers_by_name(existing)
    for number, name in sorted(own.items()):
        if tidy(name) in by_name:
            numbers[number] = _only_number(name, by_name, existing.get(number) == name, number)
        else:
            numbers[number] = max(classes) + 1 if number in classes else number
        classes.setdefault(numbers[number], name)
    _warn_of_misspellings(classes, existing)
    parts = {
        split: replace(part, items=RenumberedObjects(part.items, numbers, keypoints))
        for split, part in collection.parts.items()
    }
    return replace(collection, parts=parts, classes=classes)


def join_mask_values(collection: Collection, existing: Mapping[int, str]) -> Collection:
    """Masks are stored as they are, so their values must already mean the same."""
    for value, name in collection.classes.items():
        if tidy(existing.get(value, name)) != tidy(name):
            raise TonearmError(
                f"The value {value} is {name!r} in the new masks, but {existing[value]!r} in the "
                "set's. Number the new masks as the set's are."
            )
    return replace(collection, classes={**collection.classes, **existing})


def _numbers_by_name(classes: Mapping[int, str]) -> dict[str, list[int]]:
    numbers: dict[str, list[int]] = {}
    for number, name in classes.items():
        numbers.setdefault(tidy(name), []).append(number)
    return numbers


def _only_number(name: str, by_name: Mapping[str, list[int]], is_in_place: bool, own: int) -> int:
    """ImageNet has two classes called "crane"."""
    first, *others = by_name[tidy(name)]
    if others and not is_in_place:
        raise TonearmError(
            f"The set has {len(others) + 1} classes called {name!r}. Give the labels as numbers."
        )
    return own if is_in_place else first


def _warn_of_misspellings(classes: Mapping[int, str], existing: Mapping[int, str]) -> None:
    if len(classes) > len(existing):
        warn_of_near_duplicates(list(dict.fromkeys(classes.values())))
