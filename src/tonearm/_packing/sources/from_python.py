"""Any iterable of (image, label) as a source. It is read once, into a file, to be shuffled."""

import array
import operator
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tonearm import _native
from tonearm._dataset.locate.splits import UNNAMED
from tonearm._errors import TonearmError, UsageError
from tonearm._packing.items import Collection, Item, Part
from tonearm._packing.numbering import number_labels, tidy
from tonearm._progress import progress_bar
from tonearm._records.writer import encode_record
from tonearm._schema.class_map import MISSING


class _SpooledItems:
    def __init__(self, path: Path, offsets: Sequence[int]) -> None:
        self._path = path
        self._offsets = offsets

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        return [_to_item(example) for example in self._examples(positions)]

    def describe(self, position: int) -> str:
        (example,) = self._examples([position])
        return os.fsdecode(example["path"][0]) if "path" in example else f"item {position}"

    def _examples(self, positions: Sequence[int]) -> Iterator[dict[str, Any]]:
        with self._path.open("rb") as file:
            for position in positions:
                file.seek(self._offsets[position])
                frame = file.read(self._offsets[position + 1] - self._offsets[position])
                yield _native.parse_example(_native.unframe(frame))


def _to_item(example: dict[str, Any]) -> Item | str:
    if "problem" in example:
        return str(example["problem"][0].decode())
    if "path" in example:
        (content,) = _native.read_files(example["path"])
        name = os.path.basename(example["path"][0])
        return content if isinstance(content, str) else Item(content, name)
    if "shape" in example:
        return Item(np.frombuffer(example["pixels"][0], np.uint8).reshape(example["shape"]))
    return Item(example["file"][0])


def from_pairs(
    pairs: Iterable[Any], classes: Mapping[int, str] | None, scratch: Path
) -> Collection:
    path, offsets = scratch / "pairs", array.array("q", [0])
    distinct: dict[str | None, int] = {}
    kinds = array.array("q")
    with path.open("wb") as spool, progress_bar("Reading", None) as advance:
        for number, pair in enumerate(pairs):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise UsageError(f"Item {number} must be (image, label), not {pair!r:.60}.")
            try:
                frame = encode_record(_describe(pair[0], number))
            except MemoryError:
                raise TonearmError(
                    f"Item {number}: there is not enough memory to pack this image."
                ) from None
            offsets.append(offsets[-1] + spool.write(frame))
            kinds.append(distinct.setdefault(_label_text(pair[1], number), len(distinct)))
            advance(1)

    texts, counts = list(distinct), np.bincount(np.asarray(kinds, np.int64)).tolist()
    written = Counter({t: count for t, count in zip(texts, counts, strict=True) if t is not None})
    numbers, names = number_labels(written, classes, lambda t: f"Item {kinds.index(distinct[t])}")
    lookup = np.array([MISSING if text is None else numbers[text] for text in texts], np.int64)
    part = Part.whole(_SpooledItems(path, offsets), lookup[np.asarray(kinds, np.int64)])
    return Collection("pairs of image and label", {UNNAMED: part}, names)


def _label_text(label: Any, number: int) -> str | None:
    if isinstance(label, bytes):
        label = label.decode(errors="surrogateescape")
    if label is None or isinstance(label, str):
        return tidy(label or "") or None
    value = label.item() if hasattr(label, "item") and np.asarray(label).size == 1 else label
    try:
        whole = (
            int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        )
    except TypeError:
        raise UsageError(
            f"Item {number}'s label must be a whole number, a name or None, not {label!r:.60}."
        ) from None
    return None if whole == MISSING else str(int(whole))


def _describe(image: Any, number: int) -> dict[str, Any]:
    if isinstance(image, bytes | bytearray | memoryview):
        return {"file": image}
    if isinstance(image, str | os.PathLike):
        return {"path": os.fsencode(os.path.abspath(image))}
    if isinstance(image, Image.Image):
        try:
            image = ImageOps.exif_transpose(image)
            if image.mode not in ("L", "RGB", "RGBA", "I", "F", "I;16"):
                image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        except (OSError, SyntaxError, ValueError) as error:
            return {"problem": f"the image cannot be decoded ({error})"}
    pixels = np.asarray(image)
    pixels = pixels[:, :, None] if pixels.ndim == 2 else pixels
    if (
        pixels.dtype != np.uint8
        or pixels.ndim != 3
        or pixels.shape[2] not in (1, 3, 4)
        or not pixels.size
    ):
        raise UsageError(
            f"Item {number}'s image is {pixels.dtype} of shape {pixels.shape}. Give a uint8 "
            "array of height × width × channels, a Pillow image, a path, or a file's bytes."
        )
    return {"pixels": pixels.tobytes(), "shape": pixels.shape}
