"""Which features belong to targets, and so are neither the image nor its one label."""

from collections.abc import Collection, Iterator, Mapping

from tonearm.targets import Keypoints, Objects, Target

_BOX_KEYS = ("image/object/bbox/xmin", "objects/bbox", "faces/bbox", "bobjects/bbox")
_MASK_KEYS = ("image/segmentation/class/encoded", "segmentation_mask", "segmentation_label")
# The usual features of class ids that a file beside the shards may name.
NAMED_ID_KEYS = (*_MASK_KEYS, "image/object/class/label", "objects/label")


def keys_in(target: Target) -> Iterator[str]:
    """Every feature that the target reads."""
    named: list[object] = [getattr(target, "key", None), getattr(target, "visibility", None)]
    if isinstance(target, Objects):
        named += [target.boxes, target.labels, target.masks, *(target.features or {}).values()]
        if isinstance(target.keypoints, Keypoints):
            yield from keys_in(target.keypoints)
    for keys in named:
        if isinstance(keys, str):
            yield keys
        elif isinstance(keys, tuple):
            yield from keys


def taken_keys(targets: Mapping[str, Target]) -> set[str]:
    """An object's class is not among them, since a record's only object gives it its label."""
    keys = {key for target in targets.values() for key in keys_in(target)}
    return keys - {target.labels for target in targets.values() if isinstance(target, Objects)}


def is_packed_without_label(label_key: str, keys: Collection[str]) -> bool:
    """`pack` gives every record a label under its own key, unless it has targets instead."""
    return label_key not in keys or label_key in NAMED_ID_KEYS


def is_for_targets(targets: Mapping[str, Target] | None, keys: Collection[str]) -> bool:
    """Whether the records are meant for their targets, so that one label may never be asked for."""
    return bool(targets) or any(key in keys for key in _BOX_KEYS)
