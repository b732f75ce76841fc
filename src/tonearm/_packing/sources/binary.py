"""MNIST's idx files and CIFAR's binary batches."""

import gzip
import re
import shutil
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tonearm._dataset.locate.splits import split_named_in
from tonearm._errors import TonearmError, listing, printable
from tonearm._packing.items import Collection, Item, Part
from tonearm._records.compression import read_head
from tonearm._storage.places import read_text

_IDX_IMAGES = re.compile(r"(.*)images[-.]idx3[-.]ubyte(\.gz)?", re.IGNORECASE)
_CIFAR = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin", re.IGNORECASE)
_CIFAR_PICKLE = re.compile(r"data_batch_\d+|test_batch")
_CIFAR_BYTES = 3 * 32 * 32
_CIFAR10_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"


@dataclass(frozen=True)
class _Rows:
    """A file of equal rows, each of some label bytes and then an image, channel by channel."""

    shown: Path
    plain: Path
    start: int
    count: int
    label_bytes: int
    shape: tuple[int, int, int]

    @property
    def stride(self) -> int:
        return self.label_bytes + self.shape[0] * self.shape[1] * self.shape[2]

    def item(self, row: int) -> Item | str:
        with self.plain.open("rb", buffering=0) as file:
            file.seek(self.start + row * self.stride)
            values = np.frombuffer(file.read(self.stride), np.uint8)
        if len(values) < self.stride:
            return "the file shrank while it was being read"
        pixels = values[self.label_bytes :].reshape(self.shape).transpose(1, 2, 0)
        coarse = {"coarse_label": values[:1].astype(np.int64)} if self.label_bytes == 2 else None
        return Item(pixels, features=coarse)  # type: ignore[arg-type]


class _RowItems:
    def __init__(self, files: Sequence[_Rows]) -> None:
        self._files = files

    def _locate(self, position: int) -> tuple[_Rows, int]:
        for rows in self._files:
            if position < rows.count:
                return rows, position
            position -= rows.count
        raise IndexError(position)

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        return [rows.item(row) for rows, row in map(self._locate, positions)]

    def describe(self, position: int) -> str:
        rows, row = self._locate(position)
        return f"{rows.shown}, image {row}"


def from_binary_files(paths: Sequence[Path], scratch: Path) -> Collection | None:
    """None if there are no such files among `paths`."""
    if images := [path for path in paths if _IDX_IMAGES.fullmatch(path.name)]:
        return _from_idx(images, scratch)
    if batches := [path for path in paths if _CIFAR.fullmatch(path.name)]:
        return _from_cifar(batches)
    if any(_CIFAR_PICKLE.fullmatch(path.name) for path in paths):
        raise TonearmError(
            "This is the Python version of CIFAR, whose files are pickles and could run code when "
            "read. Download the binary version, whose files end in .bin."
        )
    return None


def _from_idx(paths: Sequence[Path], scratch: Path) -> Collection:
    # torchvision keeps each file both gzipped and not.
    paths = [path for path in paths if path.suffix != ".gz" or path.with_suffix("") not in paths]
    parts: dict[str, Part] = {}
    for path in paths:
        prefix = path.name[: path.name.lower().rindex("images")]
        split = "test" if "t10k" in prefix.lower() else split_named_in(prefix)
        if split in parts:
            raise TonearmError(
                f"There are several sets of idx files here: {listing(p.name for p in paths)}. "
                "Give the one images file that you want, or a folder with one set."
            )
        plain, (count, height, width) = _open_idx(path, 3, scratch)
        labels_path = _labels_beside(path, prefix)
        plain_labels, (label_count,) = _open_idx(labels_path, 1, scratch)
        if label_count != count:
            raise TonearmError(
                f"{printable(path)} has {count:,} images, but {printable(labels_path)} has "
                f"{label_count:,} labels."
            )
        items = _RowItems([_Rows(path, plain, 16, count, 0, (1, height, width))])
        parts[split] = Part.whole(items, np.fromfile(plain_labels, np.uint8, offset=8))
    labels = {label for part in parts.values() for label in np.unique(part.labels).tolist()}
    return Collection("MNIST idx files", parts, {label: str(label) for label in sorted(labels)})


def _labels_beside(images: Path, prefix: str) -> Path:
    pattern = re.compile(rf"{re.escape(prefix)}labels[-.]idx1[-.]ubyte(\.gz)?", re.IGNORECASE)
    for path in sorted(images.parent.iterdir()):
        if pattern.fullmatch(path.name) and path.is_file():
            return path
    raise TonearmError(
        f"{printable(images)} has no {printable(prefix)}labels-idx1-ubyte beside it."
    )


def _open_idx(path: Path, rank: int, scratch: Path) -> tuple[Path, tuple[int, ...]]:
    """A plain file with the same content, and its dimensions."""
    plain = path
    if read_head(path).startswith(b"\x1f\x8b"):
        plain = scratch / path.name
        try:
            with gzip.open(path) as source, plain.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise TonearmError(f"{printable(path)} is damaged: {error}.") from None
    head, start = read_head(plain), 4 + 4 * rank
    if len(head) < start or head[:4] != bytes([0, 0, 8, rank]):
        raise TonearmError(f"{printable(path)} is not an idx file of bytes in {rank} dimensions.")
    dimensions = struct.unpack_from(f">{rank}I", head, 4)
    stated, actual = int(np.prod(dimensions, dtype=object)), plain.stat().st_size - start
    if stated != actual or not stated:
        raise TonearmError(
            f"{printable(path)} is damaged: it should hold {stated:,} bytes, and has {actual:,}."
        )
    return plain, dimensions


def _from_cifar(paths: Sequence[Path]) -> Collection:
    # CIFAR-100 has a coarse label before the fine one.
    hundred = {"batch" not in path.name.lower() for path in paths}
    if len(hundred) > 1 or len({path.parent for path in paths}) > 1:
        raise TonearmError("There are several CIFAR sets here. Give the folder of one of them.")
    label_bytes, class_count = (2, 100) if hundred.pop() else (1, 10)
    files: defaultdict[str, list[_Rows]] = defaultdict(list)
    for path in sorted(paths):
        count, spare = divmod(path.stat().st_size, label_bytes + _CIFAR_BYTES)
        if spare or not count:
            raise TonearmError(
                f"{printable(path)} is cut short, or is not CIFAR-{class_count}: its size is not "
                f"a whole number of {label_bytes + _CIFAR_BYTES:,}-byte images."
            )
        rows = _Rows(path, path, 0, count, label_bytes, (3, 32, 32))
        files[split_named_in(path.name) or "train"].append(rows)
    parts = {
        split: Part.whole(
            _RowItems(group), [n for r in group for n in _cifar_labels(r, class_count)]
        )
        for split, group in files.items()
    }
    return Collection(
        f"CIFAR-{class_count} batches", parts, _cifar_names(paths[0].parent, class_count)
    )


def _cifar_labels(rows: _Rows, class_count: int) -> list[int]:
    with rows.plain.open("rb") as file:
        labels = [file.read(rows.stride)[rows.label_bytes - 1] for _ in range(rows.count)]
    if max(labels) >= class_count:
        raise TonearmError(
            f"{printable(rows.shown)} is damaged, or is not CIFAR-{class_count}: image "
            f"{labels.index(max(labels))} has the label {max(labels)}."
        )
    return labels


def _cifar_names(folder: Path, class_count: int) -> dict[int, str]:
    path = folder / ("batches.meta.txt" if class_count == 10 else "fine_label_names.txt")
    if not path.exists():
        return dict(
            enumerate(_CIFAR10_NAMES.split() if class_count == 10 else map(str, range(100)))
        )
    names = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if len(names) != class_count:
        raise TonearmError(f"{printable(path)} has {len(names)} names, not {class_count}.")
    return dict(enumerate(names))
