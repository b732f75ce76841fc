"""Reading and decoding everything, to list every problem."""

import hashlib
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tonearm._audit.decoding import for_each_record
from tonearm._audit.opening import Opened, noting, open_splits
from tonearm._audit.pictures import UPRIGHT, checked_picture
from tonearm._audit.problems import Problem
from tonearm._dataset.columns import scan_columns
from tonearm._dataset.labels import MISSING
from tonearm._dataset.locate.sources import Source
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._errors import RecordError, TonearmError, counted, listing
from tonearm._failures import BadRecord, FailureKind, Refusal
from tonearm._limits import limits
from tonearm._progress import progress_bar
from tonearm._records.faults import failure_of
from tonearm._records.table import RecordTable

_FRAMING_BYTES = 16
_LONGEST_EXAMPLE_BYTES = (1 << 31) - 1


@dataclass
class Verification:
    records: int = 0
    decoded: int = 0
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        count = len(self.problems)
        verdict = counted(count, "problem") if count else "no problems"
        lines = [
            *map(str, self.problems),
            f"Checked {self.records:,} records and decoded {self.decoded:,}: {verdict}.",
        ]
        if any(problem.kind in ("damage", "image") for problem in self.problems):
            lines.append("`tonearm repair` writes a copy without the damaged records.")
        return "\n".join(lines)


def verify(
    source: Source,
    split: str | None,
    options: ReadOptions,
    num_classes: int | None,
    checksums_only: bool,
) -> Verification:
    result = Verification()
    # Where each picture was first seen.
    seen: dict[bytes, tuple[Opened, int]] = {}
    for opened in open_splits(source, split, options):
        result.records += len(opened.table)
        damage = dict(damaged_records(opened.table))
        problems = [
            Problem.of(opened.table, record, failure, "damage")
            for record, failure in damage.items()
        ]
        if opened.split is not None and not checksums_only:
            with noting(opened.notes):
                problems += _check_pictures(opened, opened.split, damage, seen, result)
                problems += _check_labels(opened, opened.split, damage, num_classes)
                _check_class_names(opened, opened.split)
        elif not checksums_only:
            opened.notes.append(
                f"Only the checksums of {opened.name} were checked. {opened.refusal}"
            )
            problems += _not_decoded(opened, damage)
        result.problems += sorted(problems, key=lambda problem: (problem.shard, problem.record))
        result.warnings += [note for note in opened.notes if note not in result.warnings]
    return result


def damaged_records(table: RecordTable) -> Iterator[tuple[int, BadRecord]]:
    """Those whose framing or checksum is wrong, and those too large for it to be checked."""
    with progress_bar("Checking checksums", len(table)) as advance:
        for records, batch in scan_columns(table, [], None):
            for record in records[batch.failed_slots()].tolist():
                try:
                    table.read(record)
                except BadRecord as error:
                    table.require_unchanged(record, error)
                    yield record, _over_limit(table, record) or error.with_traceback(None)
                except Refusal as error:
                    raise table.error(record, error) from None
            advance(len(records))


def _over_limit(table: RecordTable, record: int) -> BadRecord | None:
    """The index marks a record over the limit as it marks damage, so only its length tells."""
    *_, start, end = table.native.locate(record)
    most = limits()
    if not most.record_bytes < end - start - _FRAMING_BYTES <= _LONGEST_EXAMPLE_BYTES:
        return None
    return BadRecord(FailureKind.OVER_LIMIT, f"the record is {most.over('record_bytes', 'bytes')}")


def _not_decoded(opened: Opened, damage: Container[int]) -> Iterator[Problem]:
    """One problem for a whole split, at its first sound record."""
    first = next((record for record in range(len(opened.table)) if record not in damage), None)
    if first is not None:
        problem = (
            f"neither this nor any other record of {opened.name} could be decoded. "
            "If checksums are enough, pass --checksums-only"
        )
        yield Problem.at(opened.table, first, "unchecked", problem)


def _check_class_names(opened: Opened, split: Split) -> None:
    """Reading the names warns where a names file does not fit, or the splits disagree."""
    try:
        _ = split.classes.names
    except RecordError:
        # The records' problems are listed one by one.
        pass
    except TonearmError as error:
        opened.notes.append(str(error))


def _check_pictures(
    opened: Opened,
    split: Split,
    damage: Container[int],
    seen: dict[bytes, tuple[Opened, int]],
    result: Verification,
) -> Iterator[Problem]:
    table, reader, turned = opened.table, SampleReader(split.without_label()), []

    def fingerprint(record: int) -> tuple[bytes, bool]:
        image, orientation = checked_picture(split, reader, record)
        digest = hashlib.sha256(repr(image.shape).encode())
        digest.update(image.data)
        return digest.digest()[:16], orientation != UPRIGHT

    for record, outcome in for_each_record(f"Decoding {opened.name}", table, fingerprint):
        if isinstance(outcome, RecordError):
            if record not in damage:
                yield Problem.of(table, record, failure_of(outcome), "image")
            continue
        result.decoded += 1
        if outcome[1]:
            turned.append(record)
        home, first = seen.setdefault(outcome[0], (opened, record))
        if home is not opened or first != record:
            original = Problem.at(home.table, first, "", "").where
            if home is opened:
                yield Problem.at(table, record, "duplicate", f"it is a duplicate of {original}")
            else:
                yield Problem.at(
                    table,
                    record,
                    "leak",
                    f"the same picture is in the {home.name} split, at {original}",
                )
    if turned:
        opened.notes.append(
            f"{len(turned):,} pictures in {opened.name} have an EXIF rotation, which is "
            "ignored unless the recipe begins with decode(exif=True). "
            f"The first is {table.location(turned[0])}."
        )


def _check_labels(
    opened: Opened, split: Split, damage: Container[int], num_classes: int | None
) -> Iterator[Problem]:
    table, label = opened.table, split.schema.label
    labels = np.full(len(table), MISSING)
    faults: dict[int, str] = {}
    for records, batch in scan_columns(table, [label.key], None) if label else []:
        labels[records], problems = split.labels_in(batch, 0, records)
        faults |= {int(records[slot]): str(bad) for slot, bad in problems.items()}
        faults |= dict.fromkeys(records[batch.failed_slots()].tolist(), "")
    yield from (Problem.at(table, record, "label", text) for record, text in faults.items() if text)
    if (labels == MISSING).all():
        opened.notes.append(f"No record in {opened.name} has a label.")
        return

    allowed = np.arange(num_classes) if num_classes else None
    with suppress(TonearmError):
        allowed = split.classes.declared_labels(labels) if allowed is None else allowed
    in_range = labels >= 0 if allowed is None else np.isin(labels, allowed)
    for record in np.flatnonzero(~in_range).tolist():
        if record not in damage and record not in faults:
            stray = f"its label, {labels[record]}, is out of range"
            yield Problem.at(
                table, record, "label", "it has no label" if labels[record] == MISSING else stray
            )
    opened.notes += _label_warnings(opened, labels)


def _label_warnings(opened: Opened, labels: np.ndarray) -> Iterator[str]:
    known = labels[labels >= 0]
    if len(known) and known.min() == 1:
        yield f"The labels in {opened.name} start at 1. If they count from 1, pass label_offset=1."
    if len(known) > 1:
        chance = 1 - ((np.unique(known, return_counts=True)[1] / len(known)) ** 2).sum()
        if np.count_nonzero(np.diff(known)) + 1 < 0.4 * chance * len(known):
            shards = listing((shard.path.name for shard in opened.table.shards), 2)
            yield (
                f"The records of {opened.name} ({shards}) are sorted by class. shuffle=True mixes "
                "them fully, but a shuffle buffer will not. `tonearm pack` reshuffles."
            )
