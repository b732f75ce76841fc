"""Objects as COCO's JSON, in a file for each split."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tonearm._audit.extract.files import OutputFolder
from tonearm._audit.extract.target_writer import RecordTargets, TargetWriter, writable_names
from tonearm._errors import listing, warn
from tonearm._packing.annotations.formats.coco import FILLED_IN, FLAGS
from tonearm._packing.annotations.rle import RunLengths
from tonearm._records.features import Example
from tonearm.targets import Objects

_API = "image/object/"
# COCO's own tools need these of every object.
_REQUIRED = ("area", "iscrowd")
_KNOWN = ("area", *FLAGS)
# For boxes that have no labels.
_ONLY_CLASS = {1: "object"}
# Larger ids would not survive JSON readers that hold numbers as doubles.
_MAX_ID_DIGITS = 15


@dataclass
class _CocoImage:
    height: int
    width: int
    source_id: str | None
    objects: list[dict[str, Any]] = field(default_factory=list)
    keypoint_names: dict[int, list[str]] = field(default_factory=dict)


class CocoWriter(TargetWriter):
    def __init__(
        self,
        name: str,
        targets: Mapping[str, Objects],
        folder: OutputFolder,
        claim: Callable[[str, str], Path],
    ) -> None:
        """`targets` lacks the splits that have no objects, as a test split may not."""
        self._name = name
        self._targets = targets
        self._folder = folder
        self._claim = claim
        self._images: dict[str, dict[Path, _CocoImage]] = {}

    def encode(self, title: str, record: RecordTargets) -> _CocoImage:
        height, width = record.sample["image"].shape[:2]
        image = _CocoImage(height, width, _source_id(record.example))
        if title not in self._targets:
            return image
        objects = record.sample[self._name]
        count = len(objects["boxes"])
        image.objects = [_entry(objects, index) for index in range(count)]
        if len(views := _texts(record.example, f"{_API}view")) == count:
            for entry, view in zip(image.objects, views, strict=True):
                entry["view"] = view
        names = _texts(record.example, f"{_API}keypoint/text")
        if "keypoints" in objects and len(names) == objects["keypoints"][:, :, 0].size:
            points = objects["keypoints"].shape[1]
            for index, entry in enumerate(image.objects):
                own = names[index * points : (index + 1) * points]
                image.keypoint_names[entry["category_id"]] = [
                    name or str(number) for number, name in enumerate(own)
                ]
        return image

    def add(self, title: str, image: Path, encoded: _CocoImage) -> None:
        self._images.setdefault(title, {})[image] = encoded

    def finish(self) -> list[Path]:
        features = {name for target in self._targets.values() for name in target.features or {}}
        if others := sorted(features - set(_KNOWN)):
            warn(
                f'The objects\' {listing(others)} are written under "attributes", which '
                "`tonearm pack` does not read."
            )
        stem = "instances" if self._name == "objects" else self._name
        paths = []
        for title, categories in self._categories().items():
            images, annotations = _images_and_annotations(self._images[title])
            content = {
                "info": {FILLED_IN: [key for key in _REQUIRED if key not in features]},
                "licenses": [],
                "categories": categories,
                "images": images,
                "annotations": annotations,
            }
            paths.append(self._claim(f"{stem}_{title}", ".json"))
            self._folder.write(paths[-1], json.dumps(content).encode())
        return paths

    def _categories(self) -> dict[str, list[dict[str, Any]]]:
        """The same for every split, except where their own names disagree."""
        images = [image for split in self._images.values() for image in split.values()]
        used = {entry["category_id"] for image in images for entry in image.objects}
        points = {n: names for image in images for n, names in image.keypoint_names.items()}
        own = {title: _class_names(target) for title, target in self._targets.items()}
        # An id with no name is called by its number. The last one keeps the count of classes.
        last = {len(target.classes) - 1 for target in self._targets.values() if target.classes}
        shared = {number: str(number) for number in used | last}
        for names in own.values():
            shared |= names
        if any(shared | names != shared for names in own.values()):
            warn(
                "The splits give different names to the same class id. Each file has its split's "
                "own names, so they can only be packed one at a time."
            )
        return {
            title: [
                {"id": number, "name": name}
                | ({"keypoints": points[number]} if number in points else {})
                for number, name in sorted((shared | own.get(title, {})).items())
            ]
            for title in self._images
        }


def _class_names(target: Objects) -> dict[int, str]:
    if target.labels is None:
        return _ONLY_CLASS
    return writable_names(
        {number: name for number, name in enumerate(target.classes or []) if name != str(number)}
    )


def _entry(objects: Mapping[str, Any], index: int) -> dict[str, Any]:
    left, top, right, bottom = map(_decimal, objects["boxes"][index])
    # Rounding removes only the noise of the subtraction.
    width, height = round(right - left, 10), round(bottom - top, 10)
    entry: dict[str, Any] = {
        "category_id": int(objects["labels"][index]) if "labels" in objects else min(_ONLY_CLASS),
        "bbox": [left, top, width, height],
        "area": width * height,
        "iscrowd": 0,
    }
    if "masks" in objects:
        entry["segmentation"] = RunLengths.of_mask(objects["masks"][index]).to_json()
        entry["area"] = int(np.count_nonzero(objects["masks"][index]))
    if "keypoints" in objects:
        points = [
            (_decimal(x), _decimal(y), int(visibility)) if visibility > 0 else (0, 0, 0)
            for x, y, visibility in objects["keypoints"][index]
        ]
        entry["keypoints"] = [number for point in points for number in point]
        entry["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
    for name in sorted(objects.keys() - {"boxes", "labels", "masks", "keypoints"}):
        holder = entry if name in _KNOWN else entry.setdefault("attributes", {})
        holder[name] = _json_value(objects[name][index])
    return entry


def _images_and_annotations(
    photos: Mapping[Path, _CocoImage],
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """COCO's tools need whole numbers as ids, so any other source id is kept beside the id."""
    stored = [photo.source_id or "" for photo in photos.values()]
    are_ids = len(set(stored)) == len(stored) and all(map(_is_id, stored))
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, (path, photo) in enumerate(photos.items(), 1):
        image = {
            "id": int(photo.source_id or 0) if are_ids else number,
            "file_name": path.as_posix(),
            "height": photo.height,
            "width": photo.width,
        }
        if photo.source_id and not are_ids:
            image["source_id"] = photo.source_id
        images.append(image)
        for entry in photo.objects:
            annotations.append({"id": len(annotations) + 1, "image_id": image["id"], **entry})
    return images, annotations


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MAX_ID_DIGITS and str(int(text)) == text


def _source_id(example: Example) -> str | None:
    """Under the Object Detection API's key, or that of TensorFlow Datasets."""
    for key in ("image/source_id", "image/id"):
        if len(values := example.get(key, [])) == 1:
            return str(_json_value(values[0]))
    return None


def _texts(example: Example, key: str) -> list[str]:
    values = example.get(key, [])
    return list(map(_json_value, values)) if isinstance(values, list) else []


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.floating):
        return _decimal(value) if np.isfinite(value) else None
    return int(value)


def _decimal(value: np.floating[Any]) -> float:
    """The shortest decimal that gives this float32 back."""
    return float(str(value))
