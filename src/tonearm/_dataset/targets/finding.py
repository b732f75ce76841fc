"""The targets of the usual layouts, and suggestions for other records."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from tonearm._dataset.split import Split
from tonearm._dataset.targets.boxes import described_format, is_settled
from tonearm._dataset.targets.evidence import records_with
from tonearm._dataset.targets.keypoint_names import flip_pairs_named, keypoint_names
from tonearm._image_formats import format_of
from tonearm._records.manifest import TAG_IDS_KEY, TAG_NAMES_KEY
from tonearm.targets import Keypoints, Mask, MultiLabel, Objects, Paired, Target, Values

_API = "image/object/"
_API_BOXES = tuple(f"{_API}bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
_TFDS_GROUPS = ("objects/", "faces/", "bobjects/")
_TOP_LEVEL_BOXES = (
    *(("bbox",), ("bboxes",), ("boxes",)),
    *(("xmin", "ymin", "xmax", "ymax"), ("x_min", "y_min", "x_max", "y_max")),
)
_TOP_LEVEL_LABELS = ("labels", "label", "category_id", "classes", "class", "category")
# What a feature beside the boxes is called in a batch, where torchvision has its own word.
_RENAMED = {"is_crowd": "iscrowd"}
_MASK_KEYS = (
    *("image/segmentation/class/encoded", "segmentation_mask", "segmentation_label"),
    *("image/segmentation/encoded", "image/mask/encoded", "image/mask", "mask", "mask_raw"),
    "annotation",
)
# A longer list is more likely a band or a map than a row of targets.
_MAX_SUGGESTED_VALUES = 4096


def usual_targets(split: Split) -> dict[str, Target]:
    keys = split.features.keys() - {*split.schema.image.keys}
    found = _packed_targets(split, keys)
    layouts = (_detection_api_objects, _tfds_objects, _top_level_objects)
    if objects := next(filter(None, (layout(split, keys) for layout in layouts)), None):
        found["objects"] = objects
    if mask := next((key for key in _MASK_KEYS if key in keys and _may_be_mask(split, key)), None):
        found["mask"] = Mask(mask)
    return found


def _packed_targets(split: Split, keys: Collection[str]) -> dict[str, Target]:
    """A split that was packed with no labels has none."""
    task = split.task
    if task and task.kind == "regression":
        return {"values": Values(task.names)} if task.names[0] in keys else {}
    if TAG_IDS_KEY not in keys:
        return {}
    if task and all(manifest.task == task for manifest in split.selection.manifests.values()):
        return {"labels": MultiLabel(TAG_IDS_KEY, classes=task.names, form="ids")}
    # The ids of different sets disagree, but their names do not.
    return {"labels": MultiLabel(TAG_NAMES_KEY, classes=task.names if task else None, form="names")}


def _detection_api_objects(split: Split, keys: Collection[str]) -> Objects | None:
    if not all(key in keys for key in _API_BOXES):
        # Where most images have no object, the sample may have met none.
        if "image/source_id" not in keys and "image/class/label" in keys:
            return None
        if not (keys := _keys_beside(split, _API_BOXES[0])):
            return None
    labels = _label_key(split, keys, _API_BOXES[0], f"{_API}class/label", f"{_API}class/text")
    masks = _first_filled(split, keys, f"{_API}mask")
    taken = {*_API_BOXES, labels, masks, f"{_API}class/label", f"{_API}class/text"}
    others = [key for key in keys if key not in taken and not key.startswith(f"{_API}keypoint")]
    return Objects(
        _API_BOXES,  # type: ignore[arg-type]
        labels,
        masks,
        _detection_api_keypoints(split, keys),
        format="xyxy",
        features=_per_object(split, _API, _API_BOXES[0], 1, others),
    )


def _detection_api_keypoints(split: Split, keys: Collection[str]) -> Keypoints | None:
    x, y, visibility = (f"{_API}keypoint/{name}" for name in ("x", "y", "visibility"))
    if not _first_filled(split, keys, x):
        return None
    name_lists = [
        names for example in records_with(split, x).values() for names in keypoint_names(example)
    ]
    return Keypoints(
        (x, y),
        flip_pairs=flip_pairs_named(name_lists),
        visibility=_first_filled(split, keys, visibility),
    )


def _tfds_objects(split: Split, keys: Collection[str]) -> Objects | None:
    group = next((group for group in _TFDS_GROUPS if f"{group}bbox" in keys), None)
    if group is None:
        return None
    boxes = f"{group}bbox"
    labels = _label_key(split, keys, boxes, f"{group}label", f"{group}category")
    # TensorFlow Datasets stores fractions, y first. Others may borrow its keys but not its order.
    sampled = [example[boxes] for example in records_with(split, boxes).values()]
    is_tfds = all(not isinstance(values, list) and values.max() <= 2 for values in sampled)
    others = [key for key in keys if key not in (boxes, labels)]
    features = _per_object(split, group, boxes, 4, others)
    format: Any = described_format(split, boxes) or ("yxyx" if is_tfds else None)
    return Objects(boxes, labels, format=format, features=features)


def _top_level_objects(split: Split, keys: Collection[str]) -> Objects | None:
    """These keys belong to no convention, so the records must settle the format."""
    for names in _TOP_LEVEL_BOXES:
        boxes: Any = names if len(names) > 1 else names[0]
        if all(name in keys for name in names) and is_settled(Objects(boxes), split):
            return Objects(boxes, _top_level_labels(split, keys, names))
    return None


def _top_level_labels(split: Split, keys: Collection[str], boxes: Sequence[str]) -> str | None:
    examples = records_with(split, boxes[0]).values()
    for key in _TOP_LEVEL_LABELS:
        counts = [(len(e.get(key, ())), len(e[boxes[0]]) * len(boxes) // 4) for e in examples]
        if key in keys and 2 * sum(labels == objects for labels, objects in counts) > len(counts):
            return key
    return None


def _keys_beside(split: Split, key: str) -> set[str]:
    if not any(name.startswith("image/") for name in split.features):
        return set()
    return {name for example in records_with(split, key).values() for name in example}


def _first_filled(split: Split, keys: Collection[str], *candidates: str) -> str | None:
    return next((key for key in candidates if key in keys and records_with(split, key)), None)


def _label_key(split: Split, keys: Collection[str], boxes: str, *candidates: str) -> str | None:
    """A split with no objects still has labels, so that one loop serves every split."""
    if not records_with(split, boxes):
        return next((key for key in candidates if key in keys), None)
    return _first_filled(split, keys, *candidates)


def _per_object(
    split: Split, prefix: str, boxes: str, values_a_box: int, keys: Collection[str]
) -> dict[str, str] | None:
    """The features of numbers under `prefix` that have one value for each object."""
    examples = records_with(split, boxes).values()
    features = {}
    for key in sorted(key for key in keys if key.startswith(prefix)):
        name = key.removeprefix(prefix)
        stored = [(example.get(key, []), len(example[boxes])) for example in examples]
        # Text is left out, since torchvision's loops move every value to the device.
        fits = all(not isinstance(v, list) and len(v) * values_a_box == n for v, n in stored)
        if stored and fits and name not in ("boxes", "labels", "masks", "keypoints", "count"):
            features[_RENAMED.get(name, name)] = key
    return features or None


def _may_be_mask(split: Split, key: str) -> bool:
    """A feature with such a name may instead be a flag or a remark."""
    for example in records_with(split, key).values():
        values = example[key]
        if isinstance(values, list):
            return len(values) == 1 and (bool(format_of(values[0])) or not _is_text(values[0]))
        return len(values) >= 16
    return False


def _is_text(data: bytes) -> bool:
    return (
        data.isascii()
        and "".join(data[:200].decode().split()).isprintable()
        and data[:5] != b"iVBOR"
    )


def suggested_targets(split: Split) -> dict[str, Target]:
    """What the other features might be, for an error to offer. Nothing is read on their word."""
    pixels, suggested = split.schema.image, dict[str, Target]()
    for key in sorted(split.features.keys() - {*pixels.keys, pixels.format_key}):
        sampled = [example[key] for example in records_with(split, key).values()]
        words = set(re.findall(r"[a-z]+", key.lower()))
        if not sampled or key.startswith(_API) or words & {"shape", "size", "sha"}:
            continue
        first = sampled[0]
        if isinstance(first, list) and len(first[0]) >= 64 and not _is_text(first[0]):
            is_mask = bool(words & {"mask", "masks", "seg", "segmentation", "annotation", "gt"})
            suggested.setdefault(*(("mask", Mask(key)) if is_mask else ("pair", Paired(key))))
        elif words & {"box", "boxes", "bbox", "bboxes"} and len(first) % 4 == 0:
            suggested.setdefault("objects", Objects(key))
        elif words & {"marks", "landmarks", "keypoints", "points", "joints"}:
            suggested.setdefault("keypoints", Keypoints(key))
        elif len(first) > _MAX_SUGGESTED_VALUES:
            continue
        elif getattr(first, "dtype", None) == "float32":
            suggested.setdefault("values", Values(key))
        elif max(map(len, sampled)) > 1:
            suggested.setdefault("labels", MultiLabel(key))
    return suggested
