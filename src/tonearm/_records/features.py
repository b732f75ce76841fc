"""The Python forms of a record's features, and the errors that say where a record lies."""

import copy
import errno
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from tonearm._errors import Failure, RecordError, option, printable
from tonearm._storage.places import AnyPath

Values: TypeAlias = npt.NDArray[np.int64] | npt.NDArray[np.float32] | list[bytes]
Example: TypeAlias = dict[str, Values]
Numbers: TypeAlias = npt.NDArray[np.int64]
_T = TypeVar("_T")

NPY_ADVICE = "Load them with numpy.load, and give (array, label) pairs to tonearm.pack."

# The keys of Slim, the Object Detection API and DeepLab, which folders and packed sets use too.
IMAGE_KEY = "image/encoded"
LABEL_KEY = "image/class/label"
LABEL_TEXT_KEY = "image/class/text"
FILENAME_KEY = "image/filename"
OBJECT_PREFIX = "image/object/"
BOX_KEYS = tuple(f"{OBJECT_PREFIX}bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
OBJECT_LABEL_KEY = "image/object/class/label"
MASK_KEY = "image/segmentation/class/encoded"
TAG_IDS_KEY = "image/tags/id"
TAG_NAMES_KEY = "image/tags/name"

CAPTION_KEYS = ("caption", "txt", "text")
FILENAME_KEYS = (
    FILENAME_KEY,
    "filename",
    "file_name",
    "image/file_name",
    "image_name",
    "image/path",
)


def key_bytes(key: str) -> bytes:
    """The inverse of how keys are read, so that one that is not UTF-8 can still be asked for."""
    return key.encode(errors="surrogateescape")


def text_of(stored: bytes) -> str:
    """The inverse of `key_bytes`."""
    return stored.decode(errors="surrogateescape")


def set_aside(features: Mapping[str, _T], keys: Container[str]) -> dict[str, _T]:
    """Moves the features with these keys under `original/`, without replacing any that is there."""
    result = {key: values for key, values in features.items() if key not in keys}
    for key in sorted(features.keys() - result.keys()):
        free = f"original/{key}"
        while free in result:
            free = f"original/{free}"
        result[free] = features[key]
    return result


def stored_filename(example: Example) -> str | None:
    for key in FILENAME_KEYS:
        if isinstance(values := example.get(key), list) and values:
            return values[0][:255].decode(errors="replace")
    return None


DESCRIPTOR_ADVICE = "The process has run out of file descriptors. Raise the limit with `ulimit -n`."


def lacks_descriptors(error: OSError | None) -> bool:
    return error is not None and error.errno in (errno.EMFILE, errno.ENFILE)


def skip_advice() -> str:
    return f"Run `tonearm verify` to list all the damage, or pass {option('on_error', 'skip')}."


@dataclass(frozen=True)
class RecordLocation:
    """Where a record lies. `index` is its number among the records of all shards."""

    shard: AnyPath | str
    # None for a file that is one record.
    record: int | None
    offset: int | None = None
    inflated: bool = False
    filename: str | None = None
    index: int | None = None
    # What the container calls a record.
    noun: str = "record"

    def __str__(self) -> str:
        if self.record is None:
            return printable(self.shard)
        details = []
        if self.offset is not None:
            details.append(f"byte {self.offset:,}" + (" once inflated" if self.inflated else ""))
        if self.filename:
            details.append(self.filename)
        if self.index not in (None, self.record):
            details.append(f"index {self.index} in the dataset")
        more = f" ({', '.join(details)})" if details else ""
        return printable(f"{self.shard}: {self.noun} {self.record}{more}")

    def error(self, failure: Failure, advice: str = "") -> RecordError:
        message = f"{self}: {printable(failure)}.\n{advice}".strip()
        error = RecordError(message, str(self.shard), self.record or 0, self.offset, self.filename)
        # A copy, since the original's traceback would keep a whole batch alive.
        error._failure = copy.copy(failure)  # noqa: SLF001 (kept off RecordError's public face)
        return error


def failure_of(error: RecordError) -> Failure:
    """The cause alone, for code that decides by its kind or says where in its own way."""
    return error._failure  # noqa: SLF001 (kept off RecordError's public face)
