"""Image files as records, so that they take exactly the path that records do."""

import glob
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from tonearm import _native, ops
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.finding import shards_among
from tonearm._dataset.locate.sources import locate
from tonearm._dataset.split import Split, open_split
from tonearm._errors import TonearmError, UsageError, option, printable, warn
from tonearm._failures import BadRecord, FailureKind
from tonearm._image_formats import Decoder, format_of, has_image_suffix
from tonearm._packing.files import list_files
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._records.compression import read_head
from tonearm._records.writer import Writer
from tonearm._schema.options import ReadOptions
from tonearm._training.data import Data
from tonearm._training.models.scorer import Scorer


def image_files(data: Data) -> list[str]:
    """Empty if `data` is records."""
    if isinstance(data, Dataset):
        return []
    for item in data if isinstance(data, list | tuple) else [data]:
        if _is_in_memory(item):
            raise UsageError(
                f"predict takes the paths of image files, a folder, a glob or records, not an "
                f"image in memory ({type(item).__name__}). For those, use "
                "tonearm.load_model(model).predict(images)."
            )
    items = locate(data)
    found = [_images_in(item) if isinstance(item, str) else [] for item in items]
    if any(found) and not all(found):
        other = items[[bool(files) for files in found].index(False)]
        raise UsageError(f"{printable(other)} is not an image, as the other inputs are.")
    return [file for files in found for file in files]


def _is_in_memory(item: object) -> bool:
    """Whether this is a file's content, an open file, an array, a tensor or a Pillow image."""
    if isinstance(item, bytes):
        # A path can be bytes too.
        return b"\0" in item or (format_of(item) is not None and not os.path.exists(item))
    if isinstance(item, np.ndarray):
        return item.dtype.kind in "biuf"
    return isinstance(item, bytearray | memoryview | io.IOBase) or any(
        hasattr(item, name) for name in ("__dlpack__", "getpixel")
    )


def _images_in(item: str) -> list[str]:
    if os.path.isdir(item):
        listing = list_files(Path(item), Path(item))
        holds_records = shards_among([listing.root / name for name in listing.others])
        return [] if holds_records else [os.path.join(item, name) for name in listing.images]
    if os.path.isfile(item):
        is_image = has_image_suffix(item) or format_of(read_head(Path(item))) is not None
        return [item] if is_image else []
    matches = sorted(glob.glob(item, recursive=True)) or [item]
    return [match for match in matches if has_image_suffix(match)]


def upright(recipe: list[Op]) -> list[Op]:
    """The recipe for loose photos, which `pack` would have turned upright."""
    others = [op for op in recipe if not isinstance(op, ops.Decode)]
    return [replace(Plan(recipe).decode, exif=True), *others]


@contextmanager
def as_split(files: list[str], scorer: Scorer, skip_bad: bool) -> Iterator[Split]:
    with tempfile.TemporaryDirectory() as folder:
        path, written = Path(folder, "images"), 0
        with Writer(path) as writer:
            for file in files:
                try:
                    content = _whole_image(file)
                except BadRecord as error:
                    if not skip_bad:
                        raise TonearmError(
                            f"{printable(file)}: {error}. Pass {option('on_error', 'skip')} to "
                            "leave it out."
                        ) from None
                    warn(f"Skipped {printable(file)}: {error}.")
                    continue
                writer.write({"image/encoded": content, "image/filename": os.fsencode(file)})
                written += 1
        if not written:
            raise TonearmError("None of the images can be decoded.")
        options = ReadOptions(label=False).updated(
            channels=scorer.channels, dtype=scorer.file_dtype
        )
        split = open_split(path, None, options)
        split.source.shards[0].entry.with_suffix(".index").unlink(missing_ok=True)
        yield split


def _whole_image(file: str) -> bytes:
    """Checked here, where an error can name the user's file rather than our temporary one."""
    (content,) = _native.read_files([os.fsencode(file)])
    (info,) = [content] if isinstance(content, str) else _native.examine([content])
    if isinstance(info, str):
        raise BadRecord(FailureKind.IMAGE, info)
    assert isinstance(content, bytes)
    if info is None:
        _native.decode(content, False, Decoder())
    return content
