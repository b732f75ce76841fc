"""The targets of the usual layouts, the order of their boxes, and their mirrored points."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from tonearm._conventions import table
from tonearm._image_formats import format_of
from tonearm._records.features import BOX_KEYS, OBJECT_PREFIX, TAG_NAMES_KEY, Example
from tonearm._schema.class_files import declared_box_format
from tonearm._schema.numbers import mirrored_pairs
from tonearm._suggest.targets import BOX_FORMATS, OBJECT_LABELS, TargetSample, is_text
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Target, Text

CAPTION = "caption"
_TOP_LEVEL_BOXES = (
    *(("bbox",), ("bboxes",), ("boxes",)),
    *(table.PLAIN_BOXES.keys, ("x_min", "y_min", "x_max", "y_max")),
)
# What the ends of four keys say, for each format.
_KEY_ENDINGS = {
    "xyxy": ("xmin|minx|x1|left", "ymin|miny|y1|top", "xmax|maxx|x2|right", "ymax|maxy|y2|bottom"),
    "xywh": ("xmin|minx|left", "ymin|miny|top", "w|width", "h|height"),
    "cxcywh": ("cx|xc|xcenter|centerx", "cy|yc|ycenter|centery", "w|width", "h|height"),
}
_LABELS_OF_OBJECTS = ("label", "category", "categories", "category_id")
# What a feature beside the boxes is called in a batch, where torchvision has its own word.
_RENAMED = {"is_crowd": "iscrowd"}


def usual_targets(sample: TargetSample) -> dict[str, Target]:
    keys = {*sample.features} - {*sample.image.keys}
    found: dict[str, Target] = {}
    if TAG_NAMES_KEY in keys:
        found["labels"] = MultiLabel(TAG_NAMES_KEY, form="names")
    layouts = (_detection_api_objects, _tfds_objects, _top_level_objects)
    if objects := next(filter(None, (layout(sample, keys) for layout in layouts)), None):
        found["objects"] = objects
    if mask := next(
        (key for key in table.MASK.keys if key in keys and _may_be_mask(sample, key)), None
    ):
        found["mask"] = Mask(mask)
    return found | usual_caption(sample)


def usual_caption(sample: TargetSample) -> dict[str, Target]:
    """Empty unless a feature has a caption's name, in any letter case, and one text a record."""
    for name in table.CAPTION.keys:
        for key in (key for key in sample.features if key.lower() == name):
            stored = [example[key] for example in sample.with_key(key).values()]
            if stored and all(isinstance(one, list) and len(one) == 1 for one in stored):
                return {} if key in sample.image.keys else {CAPTION: Text(key)}
    return {}


def _detection_api_objects(sample: TargetSample, keys: Collection[str]) -> Objects | None:
    if not all(key in keys for key in BOX_KEYS):
        # Where most images have no object, the sample may have met none.
        if "image/source_id" not in keys and "image/class/label" in keys:
            return None
        if not (keys := _keys_beside(sample, BOX_KEYS[0])):
            return None
    labels = _label_key(
        sample, keys, BOX_KEYS[0], f"{OBJECT_PREFIX}class/label", f"{OBJECT_PREFIX}class/text"
    )
    masks = _first_filled(sample, keys, f"{OBJECT_PREFIX}mask")
    taken = {*BOX_KEYS, labels, masks, f"{OBJECT_PREFIX}class/label", f"{OBJECT_PREFIX}class/text"}
    others = [
        key for key in keys if key not in taken and not key.startswith(f"{OBJECT_PREFIX}keypoint")
    ]
    return Objects(
        BOX_KEYS,  # type: ignore[arg-type]
        labels,
        masks,
        _detection_api_keypoints(sample, keys),
        format="xyxy",
        features=_per_object(sample, OBJECT_PREFIX, BOX_KEYS[0], 1, others),
    )


def _detection_api_keypoints(sample: TargetSample, keys: Collection[str]) -> Keypoints | None:
    x, y, visibility = (f"{OBJECT_PREFIX}keypoint/{name}" for name in ("x", "y", "visibility"))
    if not _first_filled(sample, keys, x):
        return None
    return Keypoints(
        (x, y),
        flip_pairs=named_flip_pairs(sample, x)[0],
        visibility=_first_filled(sample, keys, visibility),
    )


def _tfds_objects(sample: TargetSample, keys: Collection[str]) -> Objects | None:
    if (boxes := next((key for key in table.TFDS_BOXES.keys if key in keys), None)) is None:
        return None
    group = boxes.removesuffix("bbox")
    labels = _label_key(sample, keys, boxes, *(group + name for name in _LABELS_OF_OBJECTS))
    # TensorFlow Datasets stores fractions, y first. Others may borrow its keys but not its order.
    is_tfds = _holds_fractions(sample, boxes) and not sample.box_format
    others = [key for key in keys if key not in (boxes, labels)]
    features = _per_object(sample, group, boxes, 4, others)
    format: Any = described_format(sample, boxes) or ("yxyx" if is_tfds else None)
    return Objects(boxes, labels, format=format, features=features)


def _holds_fractions(sample: TargetSample, key: str) -> bool:
    sampled = (example[key] for example in sample.with_key(key).values())
    return all(not isinstance(values, list) and values.max() <= 2 for values in sampled)


def _top_level_objects(sample: TargetSample, keys: Collection[str]) -> Objects | None:
    """Only where the keys' own names, or the files of TensorFlow Datasets, give the format."""
    for names in _TOP_LEVEL_BOXES:
        boxes: Any = names if len(names) > 1 else names[0]
        if all(name in keys for name in names) and with_named_format(Objects(boxes), sample).format:
            return Objects(boxes, _top_level_labels(sample, keys, names))
    return None


def _top_level_labels(
    sample: TargetSample, keys: Collection[str], boxes: Sequence[str]
) -> str | None:
    examples = sample.with_key(boxes[0]).values()
    for key in OBJECT_LABELS:
        counts = [(len(e.get(key, ())), len(e[boxes[0]]) * len(boxes) // 4) for e in examples]
        if key in keys and 2 * sum(labels == objects for labels, objects in counts) > len(counts):
            return key
    return None


def _keys_beside(sample: TargetSample, key: str) -> set[str]:
    if not any(name.startswith("image/") for name in sample.features):
        return set()
    return {name for example in sample.with_key(key).values() for name in example}


def described_format(sample: TargetSample, key: str) -> Any:
    """What the container, or the files of TensorFlow Datasets, say of these boxes, or None."""
    if sample.box_format and key == table.TFDS_BOXES.keys[0]:
        return None if sample.with_key(key) and _holds_fractions(sample, key) else sample.box_format
    name = declared_box_format(sample.folders, key)
    return name if name in BOX_FORMATS else None


def with_named_format(spec: Objects, sample: TargetSample) -> Objects:
    """With the format that its keys' names give, or the files beside the records."""
    if spec.format is not None:
        return spec
    if isinstance(spec.boxes, str):
        return replace(spec, format=described_format(sample, spec.boxes))
    for name, endings in _KEY_ENDINGS.items():
        found = [[key for key in spec.boxes if _ends_with(key, ending)] for ending in endings]
        if all(len(keys) == 1 for keys in found):
            return replace(spec, boxes=tuple(keys[0] for keys in found), format=name)  # type: ignore[arg-type]
    return spec


def _ends_with(key: str, ending: str) -> bool:
    words = re.findall(r"[a-z]+\d*", key.lower())
    tails = ("".join(words[-count:]) for count in (1, 2))
    return any(re.fullmatch(f"({ending})s?", tail) for tail in tails)


def _first_filled(sample: TargetSample, keys: Collection[str], *candidates: str) -> str | None:
    return next((key for key in candidates if key in keys and sample.with_key(key)), None)


def _label_key(
    sample: TargetSample, keys: Collection[str], boxes: str, *candidates: str
) -> str | None:
    """A split with no objects still has labels, so that one loop serves every split."""
    if not sample.with_key(boxes):
        return next((key for key in candidates if key in keys), None)
    return _first_filled(sample, keys, *candidates)


def _per_object(
    sample: TargetSample, prefix: str, boxes: str, values_a_box: int, keys: Collection[str]
) -> dict[str, str] | None:
    """The features of numbers under `prefix` that have one value for each object."""
    examples = sample.with_key(boxes).values()
    features = {}
    for key in sorted(key for key in keys if key.startswith(prefix)):
        name = key.removeprefix(prefix)
        stored = [(example.get(key, []), len(example[boxes])) for example in examples]
        # Text is left out, since torchvision's loops move every value to the device.
        fits = all(not isinstance(v, list) and len(v) * values_a_box == n for v, n in stored)
        if stored and fits and name not in ("boxes", "labels", "masks", "keypoints", "count"):
            features[_RENAMED.get(name, name)] = key
    return features or None


def _may_be_mask(sample: TargetSample, key: str) -> bool:
    """A feature with such a name may instead be a flag or a remark."""
    for example in sample.with_key(key).values():
        values = example[key]
        if isinstance(values, list):
            return len(values) == 1 and (bool(format_of(values[0])) or not is_text(values[0]))
        return len(values) >= 16
    return False


Pairs = list[tuple[int, int]]


def keypoint_names(example: Example) -> list[list[bytes]]:
    """For each object of an Object Detection API record. Empty if the points have no names."""
    names = example.get("image/object/keypoint/text")
    points = len(example.get("image/object/keypoint/x", ()))
    count = points // max(len(example.get("image/object/bbox/xmin", ())), 1)
    if not isinstance(names, list) or not count:
        return []
    return [names[start : start + count] for start in range(0, len(names), count)]


def named_flip_pairs(sample: TargetSample, key: str) -> tuple[Pairs, bool]:
    """The pairs that all the objects' points are named as, and whether there are no others."""
    lists = (tuple(n) for example in sample.with_key(key).values() for n in keypoint_names(example))
    found = list(map(mirrored_pairs, dict.fromkeys(lists))) or [[]]
    common = [pair for pair in found[0] if all(pair in pairs for pairs in found)]
    return common, all(pairs == common for pairs in found)
