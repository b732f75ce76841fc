"""The files that `extract` writes: pixels, COCO's JSON, masks, captions and tables."""

import base64
import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
from PIL import Image

from tonearm import targets
from tonearm._audit.output import OutputFolder
from tonearm._dataset.reader import MaskRuns
from tonearm._errors import UsageError, option
from tonearm._extras import missing_extra
from tonearm._files import csv_cell
from tonearm._image_formats import SUFFIXES, format_of
from tonearm._records.features import OBJECT_PREFIX, Example, Values
from tonearm._schema.class_map import ClassMap
from tonearm._sources.labels.coco import FILLED_IN, FLAGS
from tonearm._sources.labels.masks import encode_mask

ARRAY_SUFFIX = ".npy"
# Given a stem and a suffix, it returns a name at the top of the output that nothing else has.
Claim: TypeAlias = Callable[[str, str], Path]


def encode_pixels(pixels: npt.NDArray[Any], *, has_alpha: bool = False) -> bytes:
    """As PNG where that holds them, and never with a band of data as its alpha."""
    bands, out = pixels.shape[2], io.BytesIO()
    colours = bands - (has_alpha and bands in (2, 4))
    is_deep_gray = pixels.dtype == np.uint16 and bands == 1
    if is_deep_gray or (pixels.dtype == np.uint8 and colours in (1, 3)):
        Image.fromarray(pixels[:, :, 0] if bands == 1 else pixels).save(out, "PNG")
    elif missing_extra("tiff"):
        np.save(out, pixels)
    else:
        import tifffile

        tifffile.imwrite(
            out,
            pixels[:, :, 0] if bands == 1 else pixels,
            photometric="rgb" if colours == 3 else "minisblack",
            planarconfig="contig" if bands > 1 else None,
            extrasamples=["unassalpha"] if colours < bands else None,
            compression="zlib",
            metadata=None,
        )
    return out.getvalue()


def suffix_for(content: bytes) -> str:
    format = format_of(content)
    return f".{SUFFIXES[format][0]}" if format else ARRAY_SUFFIX


def csv_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def path_cell(path: Path) -> str:
    """It stays a path even where its name begins as a formula does."""
    text = path.as_posix()
    return text if csv_cell(text) == text else f"./{text}"


class Record(NamedTuple):
    example: Example
    # What `Dataset.sample` gives, with objects' masks as MaskRuns.
    sample: Mapping[str, Any]


class Writer(ABC):
    """Writes one thing of every split. A split is known by its title."""

    def __init__(self, folder: OutputFolder, claim: Claim) -> None:
        self._folder, self._claim = folder, claim
        # Its files and folders that `pack` would need to be told of.
        self.files: list[Path] = []

    @abstractmethod
    def encode(self, title: str, record: Record) -> Any:
        """The slow part, which runs on several threads. None if there is nothing to add."""

    @abstractmethod
    def add(self, title: str, image: Path, encoded: Any) -> None:
        """Called in the records' order. `image` is relative to the output folder."""

    def finish(self) -> list[Path]:
        """Writes what remains, and returns what `pack` takes as labels, if anything."""
        return []

    def not_packed(self) -> list[str]:
        """What those labels hold that `pack` does not read."""
        return []


class _TargetWriter(Writer):
    def __init__(
        self, name: str, by_title: Mapping[str, Any], folder: OutputFolder, claim: Claim
    ) -> None:
        """`by_title` lacks the splits that do not have the target, as a test split may not."""
        super().__init__(folder, claim)
        self._name, self._targets = name, by_title

    def encode(self, title: str, record: Record) -> Any:
        return self._encode(title, record) if title in self._targets else None

    def _encode(self, title: str, record: Record) -> Any:
        return record.sample[self._name]


class CaptionWriter(_TargetWriter):
    def _encode(self, title: str, record: Record) -> bytes | None:
        texts = record.example.get(self._targets[title].key)
        return b"\n".join(texts) if isinstance(texts, list) and texts else None

    def add(self, title: str, image: Path, encoded: bytes) -> None:
        self._folder.write(image.with_suffix(".txt"), encoded)


class PairWriter(_TargetWriter):
    """In a folder that mirrors the images' own paths."""

    def _encode(self, title: str, record: Record) -> bytes:
        target = self._targets[title]
        stored = next(iter(record.example.get(target.key, ())), None)
        if target.shape is None and isinstance(stored, bytes) and format_of(stored):
            return stored
        return encode_pixels(record.sample[self._name])

    def add(self, title: str, image: Path, encoded: bytes) -> None:
        self.files = self.files or [
            self._claim("masks" if self._name == "mask" else self._name, "")
        ]
        self._folder.write(self.files[0] / image.with_suffix(suffix_for(encoded)), encoded)


class MaskWriter(PairWriter):
    _has_arrays = False

    def _encode(self, title: str, record: Record) -> bytes:
        ids = record.sample[self._name]
        if ids.min() >= 0 and ids.max() <= np.iinfo(np.uint16).max:
            return encode_mask(ids if ids.dtype == np.uint8 else ids.astype(np.uint16))
        self._has_arrays = True
        np.save(out := io.BytesIO(), ids)
        return out.getvalue()

    def finish(self) -> list[Path]:
        maps = {ClassMap(target.classes) for target in self._targets.values() if target.classes}
        if len(maps) > 1:
            raise UsageError(
                "The splits name their masks' classes differently. Extract one at a time, as with "
                f"{option('split', next(iter(self._targets)))}"
            )
        if maps and self.files:
            lines = (f"{n}:{_on_one_line(name)}\n" for n, name in enumerate(maps.pop().captions()))
            self._folder.write(self.files[0] / "classes.txt", "".join(lines).encode())
        return [] if self._has_arrays else self.files


def _on_one_line(name: str) -> str:
    """A file of class names reads a name in quotes as JSON does."""
    is_plain = name.isprintable() and name == name.strip("\"' ")
    return name if is_plain else json.dumps(name)


class RowWriter(_TargetWriter):
    """For Keypoints, MultiLabel and Values. Each split has a file, as widths may differ."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._paths: dict[str, Path] = {}

    def add(self, title: str, image: Path, encoded: npt.NDArray[Any]) -> None:
        cells = ["" if np.isnan(n) else str(n).removesuffix(".0") for n in encoded.ravel()]
        rows = [[path_cell(image), *cells]]
        if title not in self._paths:
            self._paths[title] = self._claim(f"{self._name}_{title}", ".csv")
            self.files.append(self._paths[title])
            rows.insert(0, ["file", *_headings(self._targets[title], len(cells))])
        self._folder.write(self._paths[title], csv_bytes(rows), "ab")


def _headings(target: targets.Target, width: int) -> Sequence[str]:
    match target:
        case targets.Keypoints():
            return [f"{axis}{point}" for point in range(width // 2) for axis in "xy"]
        case targets.MultiLabel(classes=names) if names:
            return names
        case targets.Values(key=keys) if isinstance(keys, tuple) and len(keys) == width:
            return keys
    return [str(column) for column in range(width)]


class FeatureWriter(Writer):
    """Whatever else the records hold, as a line of JSON for each image."""

    def __init__(
        self, written: Mapping[str, Collection[str]], folder: OutputFolder, claim: Claim
    ) -> None:
        """`written` has each split's keys that are in other files."""
        super().__init__(folder, claim)
        self._written = written
        self._paths: dict[str, Path] = {}

    def encode(self, title: str, record: Record) -> str | None:
        written, example = self._written[title], record.example
        others = {
            key: _json_values(example[key])
            for key in sorted(example)
            if key not in written and len(example[key])
        }
        return json.dumps(others) if others else None

    def add(self, title: str, image: Path, encoded: str) -> None:
        if title not in self._paths:
            self._paths[title] = self._claim(f"features_{title}", ".jsonl")
            self.files.append(self._paths[title])
        line = f'{{"file": {json.dumps(image.as_posix())}, "features": {encoded}}}\n'
        self._folder.write(self._paths[title], line.encode(), "ab")


def _json_values(values: Values) -> list[Any]:
    return [_json_value(value) for value in values]


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, np.floating):
        return _decimal(value) if np.isfinite(value) else None
    return int(value)


def _decimal(value: np.floating[Any]) -> float:
    """The shortest decimal that gives this float32 back."""
    return float(str(value))


# Objects as COCO's JSON, in a file for each split.

_SOURCE_ID_KEYS = ("image/source_id", "image/id")
_VIEW_KEY, _POINT_NAMES_KEY = f"{OBJECT_PREFIX}view", f"{OBJECT_PREFIX}keypoint/text"
# Besides those of its target, the features that it has.
COCO_KEYS = {*_SOURCE_ID_KEYS, _VIEW_KEY, _POINT_NAMES_KEY, f"{OBJECT_PREFIX}class/text"}
# COCO's own tools need these of every object.
_REQUIRED = ("area", "iscrowd", "category_id")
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


class CocoWriter(_TargetWriter):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._images: dict[str, dict[Path, _CocoImage]] = {}
        self._features = {name for one in self._targets.values() for name in one.features or {}}

    def encode(self, title: str, record: Record) -> _CocoImage:
        """A split with no objects is listed too."""
        height, width = record.sample["image"].shape[:2]
        image = _CocoImage(height, width, _source_id(record.example))
        if title not in self._targets:
            return image
        objects = record.sample[self._name]
        count = len(objects["boxes"])
        image.objects = [_entry(objects, index) for index in range(count)]
        if len(views := _texts(record.example, _VIEW_KEY)) == count:
            for entry, view in zip(image.objects, views, strict=True):
                entry["view"] = view
        names = _texts(record.example, _POINT_NAMES_KEY)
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
        stem = "instances" if self._name == "objects" else self._name
        by_title = self._categories()
        own = self._features & {*_KNOWN} | self._restore_category_ids(by_title)
        self._features -= own
        for title, categories in by_title.items():
            images, annotations = _images_and_annotations(self._images[title])
            content = {
                "info": {FILLED_IN: [name for name in _REQUIRED if name not in own]},
                "licenses": [],
                "categories": categories,
                "images": images,
                "annotations": annotations,
            }
            self.files.append(self._claim(f"{stem}_{title}", ".json"))
            self._folder.write(self.files[-1], json.dumps(content).encode())
        return self.files

    def not_packed(self) -> list[str]:
        return [f"the objects' {name}" for name in sorted(self._features)]

    def _restore_category_ids(self, by_title: dict[str, list[dict[str, Any]]]) -> set[str]:
        """Where a real class had the id 0, the labels are one above the ids that were given."""
        images = (image for split in self._images.values() for image in split.values())
        entries = [entry for image in images for entry in image.objects]
        given = (entry.get("attributes", {}).get("category_id") for entry in entries)
        if not entries or any(
            n != e["category_id"] - 1 for n, e in zip(given, entries, strict=True)
        ):
            return set()
        for entry in entries:
            entry["category_id"] = entry["attributes"].pop("category_id")
            if not entry["attributes"]:
                del entry["attributes"]
        for title, categories in by_title.items():
            by_title[title] = [one | {"id": one["id"] - 1} for one in categories if one["id"]]
        return {"category_id"}

    def _categories(self) -> dict[str, list[dict[str, Any]]]:
        """The same for every split, except where their own names disagree."""
        images = [image for split in self._images.values() for image in split.values()]
        used = {entry["category_id"] for image in images for entry in image.objects}
        points = {n: names for image in images for n, names in image.keypoint_names.items()}
        own = {
            title: dict(ClassMap(target.classes or ()).names) if target.labels else _ONLY_CLASS
            for title, target in self._targets.items()
        }
        # An id with no name is called by its number. The last one keeps the count of classes.
        last = {len(target.classes) - 1 for target in self._targets.values() if target.classes}
        shared = {number: str(number) for number in used | last}
        for names in own.values():
            shared |= names
        return {
            title: [
                {"id": number, "name": name}
                | ({"keypoints": points[number]} if number in points else {})
                for number, name in sorted((shared | own.get(title, {})).items())
            ]
            for title in self._images
        }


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
        mask: MaskRuns = objects["masks"][index]
        entry["segmentation"] = {"size": [*mask[:2]], "counts": _compressed(mask.lengths)}
        entry["area"] = int(mask.lengths[1::2].sum())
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


def _compressed(runs: npt.NDArray[Any]) -> str:
    """COCO's text: five signed bits a character, and from the fourth run on, only differences."""
    characters = bytearray()
    for number in [*runs[:3].tolist(), *(runs[3:] - runs[1:-2]).tolist()]:
        while not -16 <= number < 16:
            characters.append(ord("0") + (number & 31 | 32))
            number >>= 5
        characters.append(ord("0") + (number & 31))
    return characters.decode()


def _images_and_annotations(
    by_path: Mapping[Path, _CocoImage],
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """COCO's tools need whole numbers as ids, so any other source id is kept beside the id."""
    stored = [one.source_id or "" for one in by_path.values()]
    are_ids = len(set(stored)) == len(stored) and all(map(_is_id, stored))
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, (path, one) in enumerate(by_path.items(), 1):
        image = {
            "id": int(one.source_id or 0) if are_ids else number,
            "file_name": path.as_posix(),
            "height": one.height,
            "width": one.width,
        }
        if one.source_id and not are_ids:
            image["source_id"] = one.source_id
        images.append(image)
        for entry in one.objects:
            annotations.append({"id": len(annotations) + 1, "image_id": image["id"], **entry})
    return images, annotations


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MAX_ID_DIGITS and str(int(text)) == text


def _source_id(example: Example) -> str | None:
    stored = (example[key] for key in _SOURCE_ID_KEYS if len(example.get(key, [])) == 1)
    return next((str(_json_value(values[0])) for values in stored), None)


def _texts(example: Example, key: str) -> list[str]:
    values = example.get(key, [])
    return [v.decode(errors="backslashreplace") for v in values] if isinstance(values, list) else []
