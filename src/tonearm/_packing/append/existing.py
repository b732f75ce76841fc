"""What an append must know of the set that it adds to."""

import hashlib
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tonearm._dataset.classes.side_files import declared_classes
from tonearm._dataset.opening import open_table
from tonearm._dataset.targets.keypoint_names import keypoint_names
from tonearm._errors import TonearmError, UsageError, option, printable
from tonearm._failures import OnError
from tonearm._packing.holding_out import group_name
from tonearm._packing.names_file import LABEL_MAP_FILE
from tonearm._packing.sources.object_numbers import OBJECT_LABEL_KEY
from tonearm._packing.write.layouts import image_key, label_key
from tonearm._progress import progress_bar
from tonearm._records.features import Example, key_bytes
from tonearm._records.manifest import OWN_FOLDER, Manifest, read_manifest
from tonearm._schema.class_map import MISSING
from tonearm._schema.label_map import label_map_names
from tonearm._sources.tfrecord import TFRecordSource
from tonearm._storage.places import AnyPath, file_info

_ANNOTATION_KEYS = (
    *(OBJECT_LABEL_KEY, "image/object/bbox/", "image/object/mask", "image/object/keypoint/"),
    "image/segmentation/",
)
_DAMAGE_ADVICE = "Nothing was added. Run `tonearm verify` to list all the damage."


def image_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def targets_digest(example: Example, target_keys: Container[str]) -> bytes:
    """Of its boxes, masks and points, and of the features with those keys."""
    digest = hashlib.sha256()
    for key, values in sorted(example.items()):
        if len(values) and (key in target_keys or key.startswith(_ANNOTATION_KEYS)):
            digest.update(key_bytes(key))
            digest.update(b"".join(values) if isinstance(values, list) else values.tobytes())
    return digest.digest()[:8]


class StoredImage(NamedTuple):
    name: bytes
    label: int
    targets: bytes


@dataclass
class Contents:
    """What one pass over all the records shows."""

    # For each image's digest, the records that hold it.
    images: dict[bytes, list[StoredImage]] = field(default_factory=dict)
    names: set[tuple[bytes, int]] = field(default_factory=set)
    # By split, without MISSING.
    labels: dict[str, set[int]] = field(default_factory=dict)
    split_of_group: dict[Hashable, str] = field(default_factory=dict)
    # By the objects' class.
    keypoint_names: dict[int, list[bytes]] = field(default_factory=dict)


class ExistingSet:
    def __init__(self, folder: AnyPath) -> None:
        manifest = read_manifest(folder / OWN_FOLDER)
        if manifest is None:
            raise UsageError(
                f"{printable(folder)} holds no set that tonearm packed, so there is nothing to add "
                f"to. Pack the first images without {option('append')}."
            )
        self.folder = folder
        self.manifest: Manifest = manifest
        self.splits = list(dict.fromkeys(shard.split for shard in manifest.shards))
        for shard in manifest.shards:
            path = folder / shard.name
            if not path.is_file() or file_info(path).size != shard.bytes:
                raise TonearmError(
                    f"{printable(path)} is missing, or has changed since it was packed. Restore "
                    "it, or pack what is left into a new folder and add to that."
                )

    @cached_property
    def _tables(self) -> dict[str, TFRecordSource]:
        shards = self.manifest.shards
        paths = {s: [self.folder / e.name for e in shards if e.split == s] for s in self.splits}
        return {split: open_table(found, OnError.RAISE) for split, found in paths.items()}

    @cached_property
    def first_records(self) -> dict[str, Example]:
        return {split: table.example(0) for split, table in self._tables.items() if len(table)}

    @cached_property
    def classes(self) -> dict[int, str]:
        """The names of its classes, its tags, its objects' classes or its masks' values."""
        if task := self.manifest.task:
            return dict(enumerate(task.names)) if task.kind == "multilabel" else {}
        if LABEL_MAP_FILE in self.manifest.side_files:
            return label_map_names(self.folder / LABEL_MAP_FILE) or {}
        declared = declared_classes([self.folder], label_key(self.manifest.layout))
        names = declared.names if declared else {}
        return dict(names) if isinstance(names, dict) else dict(enumerate(names))

    def read_contents(self, group: str | None, target_keys: Container[str]) -> Contents:
        contents, layout = Contents(), self.manifest.layout
        with progress_bar("Reading the set", sum(map(len, self._tables.values()))) as advance:
            for split, table in self._tables.items():
                labels = contents.labels[split] = set()
                for record, payload in enumerate(table.payloads(range(len(table)))):
                    example = table.example(record, _DAMAGE_ADVICE, payload)
                    numbers = [] if self.manifest.task else example.get(label_key(layout), [])
                    label = int(numbers[0]) if len(numbers) else MISSING
                    name = _only_bytes(example, "image/filename")
                    digest = image_digest(_only_bytes(example, image_key(layout)))
                    stored = StoredImage(name, label, targets_digest(example, target_keys))
                    contents.images.setdefault(digest, []).append(stored)
                    contents.names.add((name, label))
                    labels.add(label)
                    if group is not None and group in example:
                        contents.split_of_group.setdefault(group_name(example[group]), split)
                    classes = map(int, example.get(OBJECT_LABEL_KEY, []))
                    contents.keypoint_names.update(
                        zip(classes, keypoint_names(example), strict=False)
                    )
                    advance(1)
                labels.discard(MISSING)
        return contents


def _only_bytes(example: Example, key: str) -> bytes:
    values = example.get(key)
    return values[0] if isinstance(values, list) and values else b""
