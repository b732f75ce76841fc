"""The names of objects' keypoints, and which of them change places in a mirrored image."""

from collections.abc import Iterable, Sequence

from tonearm._errors import warn
from tonearm._records.features import Example

Pairs = list[tuple[int, int]]


def keypoint_names(example: Example) -> list[list[bytes]]:
    """For each object of an Object Detection API record. Empty if the points have no names."""
    names = example.get("image/object/keypoint/text")
    points = len(example.get("image/object/keypoint/x", ()))
    count = points // max(len(example.get("image/object/bbox/xmin", ())), 1)
    if not isinstance(names, list) or not count:
        return []
    return [names[start : start + count] for start in range(0, len(names), count)]


def flip_pairs_named(name_lists: Iterable[Sequence[bytes]]) -> Pairs:
    """The pairs on which all the objects' lists of names agree."""
    found = [_pairs_in(names) for names in dict.fromkeys(map(tuple, name_lists))]
    if not found:
        return []
    common = [pair for pair in found[0] if all(pair in pairs for pairs in found)]
    if any(pairs != common for pairs in found):
        warn(
            "The objects' keypoints are named in different ways, so a flip swaps only the left "
            "and right points that all of them have in the same places. Pack each kind of object "
            "as a set of its own, or give the target's Keypoints its flip_pairs."
        )
    return common


def _pairs_in(names: Sequence[bytes]) -> Pairs:
    places = {name.lower(): place for place, name in enumerate(names) if name}
    if len(places) < sum(map(bool, names)):
        return []
    pairs = []
    for name, place in places.items():
        mirrored = [other for other in _right_hand_names(name) if other in places]
        if mirrored:
            pairs.append((place, places[mirrored[0]]))
    return pairs


def _right_hand_names(name: bytes) -> list[bytes]:
    """For names such as left_eye, leye and eye_l."""
    names = [name.replace(b"left", b"right")] if b"left" in name else []
    if name.startswith(b"l"):
        names.append(b"r" + name[1:])
    if name.endswith(b"l"):
        names.append(name[:-1] + b"r")
    return names
