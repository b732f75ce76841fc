"""MNIST's idx files and CIFAR's binary batches."""

import gzip
import math
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tonearm import _native
from tonearm._checks import limits
from tonearm._errors import OnError, TonearmError, listing, printable
from tonearm._records.compression import read_head
from tonearm._records.features import RecordLocation
from tonearm._schema.class_map import ClassMap
from tonearm._schema.image import Extent, ImageSpec
from tonearm._schema.label import LabelSpec
from tonearm._schema.schema import Declared
from tonearm._sources.columns import Column, ColumnShard, Features
from tonearm._sources.source import Container, Shard, Source
from tonearm._sources.splits import split_named_in
from tonearm._storage.places import read_text

_IDX_IMAGES = re.compile(r"(.*)images[-.]idx3[-.]ubyte(\.gz)?", re.IGNORECASE)
_CIFAR = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin", re.IGNORECASE)
_CIFAR_PICKLE = re.compile(r"data_batch_\d+|test_batch")
_CIFAR_SHAPE = (32, 32, 3)
_CIFAR10_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"
_IMAGE, _LABEL = "image", "label"


class _Rows(ColumnShard):
    """A file's images, which are small enough to be held in memory."""

    def __init__(self, path: Path, images: np.ndarray, labels: Mapping[str, np.ndarray]) -> None:
        ends = np.arange(1, len(images) + 1, dtype=np.uint64) * np.uint64(images[0].size)
        columns = {key: Column.of_numbers(values) for key, values in labels.items()}
        super().__init__("", Features({_IMAGE: Column(images.ravel(), ends), **columns}))
        self.path, self.nbytes, self._count = path, images.size, len(images)

    def __len__(self) -> int:
        return self._count

    def _stored(self) -> _native.Shard:
        return _native.Shard.supplied(self._count, self.nbytes)

    def location(self, position: int) -> RecordLocation:
        return RecordLocation(self.path, position, noun="image")


@dataclass
class _BinaryFiles(Container):
    kind: str
    name: str
    shards: Mapping[str, Sequence[Shard]]
    shape: tuple[int, ...]
    classes: ClassMap

    def __post_init__(self) -> None:
        self.splits = sorted(self.shards)

    def open(self, split: str, on_error: OnError) -> Source:
        return Source(self.shards[split])

    def declared(self, split: str) -> Declared:
        extents = tuple(Extent(fixed=side) for side in self.shape)
        image = ImageSpec(_IMAGE, raw=True, extents=extents, order="CHW", bands=self.shape[2])
        return Declared(image, LabelSpec(_LABEL), self.classes, {})


def open_binary(paths: Sequence[Path]) -> Container | None:
    """None if there are no such files among `paths`."""
    if images := [path for path in paths if _IDX_IMAGES.fullmatch(path.name)]:
        return _from_idx(images)
    if batches := [path for path in paths if _CIFAR.fullmatch(path.name)]:
        return _from_cifar(batches)
    if any(_CIFAR_PICKLE.fullmatch(path.name) for path in paths):
        raise TonearmError(
            "This is the Python version of CIFAR, whose files are pickles and could run code when "
            "read. Download the binary version, whose files end in .bin."
        )
    return None


def _from_idx(paths: Sequence[Path]) -> Container:
    # torchvision keeps each file both gzipped and not.
    paths = [path for path in paths if path.suffix != ".gz" or path.with_suffix("") not in paths]
    shards: dict[str, list[Shard]] = {}
    used: set[int] = set()
    shapes = set()
    for path in paths:
        prefix = path.name[: path.name.lower().rindex("images")]
        split = "test" if "t10k" in prefix.lower() else split_named_in(prefix)
        images, labels_path = _read_idx(path, 3), _labels_beside(path, prefix)
        shapes.add(images.shape[1:])
        if split in shards or len(shapes) > 1:
            raise TonearmError(
                f"There are several sets of idx files here: {listing(p.name for p in paths)}. "
                "Give the one images file that you want, or a folder with one set."
            )
        if len(labels := _read_idx(labels_path, 1)) != len(images):
            raise TonearmError(
                f"{printable(path)} has {len(images):,} images, but {printable(labels_path)} has "
                f"{len(labels):,} labels."
            )
        shards[split] = [_Rows(path, images, {_LABEL: labels})]
        used.update(np.unique(labels).tolist())
    classes = ClassMap({label: str(label) for label in used})
    return _BinaryFiles("MNIST idx files", listing(paths, 3), shards, (*shapes.pop(), 1), classes)


def _labels_beside(images: Path, prefix: str) -> Path:
    pattern = re.compile(rf"{re.escape(prefix)}labels[-.]idx1[-.]ubyte(\.gz)?", re.IGNORECASE)
    for path in sorted(images.parent.iterdir()):
        if pattern.fullmatch(path.name) and path.is_file():
            return path
    raise TonearmError(
        f"{printable(images)} has no {printable(prefix)}labels-idx1-ubyte beside it."
    )


def _read_idx(path: Path, rank: int) -> np.ndarray:
    is_gzip, start = read_head(path).startswith(b"\x1f\x8b"), 4 + 4 * rank
    try:
        with gzip.open(path) if is_gzip else path.open("rb") as file:
            if len(head := file.read(start)) < start or head[:4] != bytes([0, 0, 8, rank]):
                raise TonearmError(
                    f"{printable(path)} is not an idx file of bytes in {rank} dimensions."
                )
            shape = struct.unpack_from(f">{rank}I", head, 4)
            most = path.stat().st_size * (limits().inflation if is_gzip else 1)
            data = file.read(min(math.prod(shape), most) + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TonearmError(f"{printable(path)} is damaged: {error}.") from None
    if len(data) != math.prod(shape) or not data:
        raise TonearmError(
            f"{printable(path)} is damaged: it should hold {math.prod(shape):,} bytes."
        )
    return np.frombuffer(data, np.uint8).reshape(shape)


def _from_cifar(paths: Sequence[Path]) -> Container:
    # CIFAR-100 has a coarse label before the fine one.
    hundred = {"batch" not in path.name.lower() for path in paths}
    if len(hundred) > 1 or len({path.parent for path in paths}) > 1:
        raise TonearmError("There are several CIFAR sets here. Give the folder of one of them.")
    keys, count = (["coarse_label", _LABEL], 100) if hundred.pop() else ([_LABEL], 10)
    stride = len(keys) + math.prod(_CIFAR_SHAPE)
    shards: defaultdict[str, list[Shard]] = defaultdict(list)
    for path in sorted(paths):
        if (size := path.stat().st_size) % stride or not size:
            raise TonearmError(
                f"{printable(path)} is cut short, or is not CIFAR-{count}: its size is not a whole "
                f"number of {stride:,}-byte images."
            )
        rows = np.fromfile(path, np.uint8).reshape(-1, stride)
        labels = dict(zip(keys, rows.T, strict=False))
        if (largest := labels[_LABEL].max()) >= count:
            raise TonearmError(
                f"{printable(path)} is damaged, or is not CIFAR-{count}: image "
                f"{labels[_LABEL].argmax()} has the label {largest}."
            )
        shard = _Rows(path, rows[:, len(keys) :], labels)
        shards[split_named_in(path.name) or "train"].append(shard)
    folder = paths[0].parent
    classes = _cifar_classes(folder, count)
    return _BinaryFiles(f"CIFAR-{count} batches", printable(folder), shards, _CIFAR_SHAPE, classes)


def _cifar_classes(folder: Path, count: int) -> ClassMap:
    path = folder / ("batches.meta.txt" if count == 10 else "fine_label_names.txt")
    if not path.exists():
        return ClassMap(_CIFAR10_NAMES.split() if count == 10 else map(str, range(100)))
    names = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if len(names) != count:
        raise TonearmError(f"{printable(path)} has {len(names)} names, not {count}.")
    return ClassMap(names)
