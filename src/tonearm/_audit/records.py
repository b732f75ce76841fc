"""Reading every record by itself, on all CPUs, and naming the problem with one that fails."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy.typing as npt
from PIL import Image

from tonearm._checks import limits
from tonearm._dataset.split import Split
from tonearm._errors import (
    BadRecord,
    Failure,
    FailureKind,
    RecordError,
    UnsupportedRecord,
    option,
    printable,
)
from tonearm._image_formats import exact_pixels, form_of, format_of
from tonearm._parallel import ordered_map, usable_cpus
from tonearm._progress import progress_bar
from tonearm._records.features import failure_of
from tonearm._sources.columns import FileShard
from tonearm._sources.source import Source
from tonearm._sources.tfrecord import TFRecordShard

T = TypeVar("T")

_RECORDS_A_TASK = 32
_BYTES_A_TASK = 4 << 20
_THREADS_THAT_WAIT = 12
_FRAMING_BYTES = 16
_MAX_EXAMPLE_BYTES = (1 << 31) - 1

# Any other failure leaves open whether the record is intact.
_KINDS = {
    FailureKind.FRAMING: "damage",
    FailureKind.CHECKSUM: "damage",
    FailureKind.FILE_ACCESS: "damage",
    FailureKind.NOT_AN_EXAMPLE: "damage",
    FailureKind.IMAGE: "image",
    FailureKind.LABEL: "label",
    FailureKind.ANNOTATION: "annotation",
}


def for_each_record(
    what: str | None,
    source: Source,
    work: Callable[[int], T],
    records: Sequence[int] | None = None,
) -> Iterator[tuple[int, T | RecordError]]:
    """In order. A record's error takes the place of its result, unless its shard is at fault.

    `what` labels a progress bar, if there is to be one. `records` are those to read, if not all.
    """

    def attempt(record: int) -> tuple[int, T | RecordError]:
        try:
            return record, work(record)
        except RecordError as error:
            failure = failure_of(error)
            if isinstance(failure, BadRecord):
                source.require_unchanged(record, failure)
            elif failure.kind is FailureKind.FILE_ACCESS and source.shard_of(record)[0].file:
                raise
            return record, error.with_traceback(None)
        except MemoryError:
            problem = "there is not enough memory to load it"
            return record, source.error(
                record, UnsupportedRecord(FailureKind.OUT_OF_MEMORY, problem)
            )

    def task(start: int) -> list[tuple[int, T | RecordError]]:
        with source.prefetched(some := chosen[start : start + step]):
            return list(map(attempt, some))

    chosen = range(len(source)) if records is None else records
    step = min(_RECORDS_A_TASK, _BYTES_A_TASK * len(source) // max(source.nbytes, 1) + 1)
    threads = usable_cpus() if source.is_local else usable_cpus() + _THREADS_THAT_WAIT
    starts = range(0, len(chosen), step)
    with (
        progress_bar(what or "", len(chosen), shown=what is not None) as advance,
        closing(ordered_map(task, starts, threads, "tonearm-audit", ahead=2 * threads)) as tasks,
    ):
        for results in tasks:
            advance(len(results))
            yield from results


@dataclass(frozen=True)
class Original:
    """The first record that has an image which another repeats."""

    split: str
    index: int | None
    shard: str
    record: int | None
    filename: str | None
    # Each record's class, tags or values as text, or None if it has none.
    label: str | None
    duplicate_label: str | None
    labels_differ: bool


@dataclass(frozen=True)
class Problem:
    # "damage", "image", "label", "annotation", "duplicate", "leak", "omitted", or, for what may be
    # intact, "schema" or "unchecked".
    kind: str
    shard: str
    # Counts within the shard. None where the file itself is the record, or is at fault.
    record: int | None
    offset: int | None
    filename: str | None
    problem: str
    # Counts through the split, as `data[index]` does.
    index: int | None
    # All of that in words.
    where: str
    split: str = ""
    # For a duplicate or a leak.
    original: Original | None = None

    @classmethod
    def at(cls, source: Source, record: int, kind: str, problem: str) -> "Problem":
        at = source.location(record)
        return cls(kind, str(at.shard), at.record, at.offset, at.filename, problem, record, str(at))

    @classmethod
    def of_file(cls, file: str, kind: str, problem: str) -> "Problem":
        return cls(kind, file, None, None, None, problem, None, printable(file))

    @classmethod
    def of(cls, source: Source, record: int, failure: Failure) -> "Problem":
        if _is_over_limit(source, record):
            problem = f"the record is {limits().over('record_bytes', 'bytes')}"
            return cls.at(source, record, "unchecked", problem)
        kind = "schema" if failure.kind is FailureKind.SCHEMA else "unchecked"
        if record in source.damage:
            # Where each record is a file, opening has read nothing but its annotations.
            kind = "annotation" if isinstance(source.shard_of(record)[0], FileShard) else "damage"
        elif isinstance(failure, BadRecord):
            kind = _KINDS.get(failure.kind, kind)
        return cls.at(source, record, kind, failure.problem)

    @classmethod
    def of_image(cls, split: Split, record: int, failure: Failure) -> "Problem":
        """Whatever goes wrong in Pillow's formats reaches the core as a bad image."""
        if failure.kind is FailureKind.IMAGE and _has_too_many_pixels(image_file(split, record)):
            return cls.at(split.source, record, "unchecked", failure.problem)
        return cls.of(split.source, record, failure)

    @property
    def is_damage(self) -> bool:
        return self.kind in ("damage", "image")

    def __str__(self) -> str:
        return f"{self.where}: {printable(self.problem).rstrip('.')}."


def _is_over_limit(source: Source, record: int) -> bool:
    """The index marks a record over the limit as it marks damage, so only its length tells."""
    shard, position = source.shard_of(record)
    if not isinstance(shard, TFRecordShard):
        return False
    start, stop = shard.native.range(position)
    return limits().record_bytes < stop - start - _FRAMING_BYTES <= _MAX_EXAMPLE_BYTES


def _has_too_many_pixels(file: bytes | None) -> bool:
    if file is None or (name := format_of(file)) in (None, "JPEG", "PNG"):
        return False
    try:
        with Image.open(io.BytesIO(file), formats=[str(name)]) as opened:
            return opened.width * opened.height > limits().image_pixels
    except Image.DecompressionBombError:
        return True
    # Pillow's plugins raise nearly every kind of error for a damaged file.
    except Exception:
        return False


def unreadable_records(source: Source) -> Iterator[Problem]:
    """Those whose bytes cannot be read, or fail their checksum. No image is decoded."""

    def read(record: int) -> None:
        # Its payload may be anything, and need not be an Example.
        try:
            source.example(record, without=source.lazy_keys)
        except RecordError as error:
            if failure_of(error).kind is not FailureKind.NOT_AN_EXAMPLE:
                raise

    is_framed = all(isinstance(shard, TFRecordShard) for shard in source.shards)
    suspects = _failing_checksums(source) if is_framed else None
    for record, error in for_each_record(None if is_framed else "Reading", source, read, suspects):
        if error:
            yield Problem.of(source, record, failure_of(error))


def _failing_checksums(source: Source) -> list[int]:
    """The core checks a TFRecord's frame even where it is asked for no feature, and far faster."""
    failing = []
    with progress_bar("Checking checksums", len(source)) as advance:
        for records, batch in source.scan([]):
            failing += records[batch.failed_slots()].tolist()
            advance(len(records))
    return failing


def image_file(split: Split, record: int) -> bytes | None:
    """None for raw pixels."""
    unneeded = split.source.lazy_keys - {*split.image.keys, *split.image.described_by}
    return split.image.file_in(split.source.example(record, without=unneeded))


def alpha_of(file: bytes | None) -> npt.NDArray[Any] | None:
    """None for an image that is opaque all over."""
    form = form_of(file) if file else None
    if not (file and form) or form.bands not in (2, 4) or form.has_other_bands:
        return None
    pixels = exact_pixels(file, False)
    alpha = pixels[:, :, -1]
    return alpha if pixels.shape[2] in (2, 4) and alpha.min() < alpha.max() else None


def is_blank(image: npt.NDArray[Any]) -> bool:
    return all((part == image[0, 0]).all() for part in (image[::16, ::16], image))


def background_advice(split: Split) -> str:
    """For drawings whose only colour is that of the background, or that lose their alpha."""
    is_white = split.image.background == (255, 255, 255)
    return f"Pass {option('background', (0, 0, 0) if is_white else (128, 128, 128))}"
