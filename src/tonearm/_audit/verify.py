"""Reading and decoding everything, to list every problem."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tonearm._audit.annotations.checks import Finding, findings, pairs_out_of_scale
from tonearm._audit.decoding import for_each_record
from tonearm._audit.duplicates import SeenImages, Sighting, describe_rows
from tonearm._audit.images import UPRIGHT, checked_read
from tonearm._audit.opening import Opened, noting, open_splits
from tonearm._audit.problems import Problem
from tonearm._dataset.columns import scan_columns
from tonearm._dataset.locate.sources import Source
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import target_advice, targets_of
from tonearm._dataset.targets.showing import ReadableTargets, label_is_an_objects
from tonearm._errors import RecordError, TonearmError, counted, listing
from tonearm._failures import BadRecord, Failure, FailureKind, UnsupportedRecord
from tonearm._limits import limits
from tonearm._progress import progress_bar
from tonearm._records.faults import failure_of
from tonearm._records.features import Numbers
from tonearm._schema.class_map import MISSING
from tonearm._schema.options import ReadOptions
from tonearm._sources.tfrecord import TFRecordSource
from tonearm.targets import Paired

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
        if count := sum(bool(p.original and p.original.labels_differ) for p in self.problems):
            lines.append(f"The labels differ between the copies of {counted(count, 'duplicate')}.")
        if any(problem.kind in ("damage", "image") for problem in self.problems):
            lines.append("`tonearm repair` writes a copy without the damaged records.")
        return "\n".join(lines)


class _Decoded(NamedTuple):
    digest: bytes
    is_turned: bool
    # Of the targets that could not be read, and of those that could.
    failures: dict[str, Failure]
    findings: list[Finding]
    # For each Paired, the image's height and width, and then its own.
    pair_sizes: dict[str, tuple[int, ...]]
    # Its tags and values, as text.
    rows: str


def verify(
    source: Source,
    split: str | None,
    options: ReadOptions,
    num_classes: int | None,
    checksums_only: bool,
) -> Verification:
    result = Verification()
    seen = SeenImages()
    for opened in open_splits(source, split, options):
        result.records += len(opened.table)
        damage = dict(damaged_records(opened.table))
        problems = [
            Problem.of(opened.table, record, failure, "damage")
            for record, failure in damage.items()
        ]
        if opened.split is not None and not checksums_only:
            with noting(opened.notes):
                problems += _check_split(opened, opened.split, damage, seen, result, num_classes)
        elif not checksums_only:
            opened.notes.append(
                f"Only the checksums of {opened.name} were checked. {opened.refusal}"
            )
            problems += _not_decoded(opened, damage)
        problems = [replace(problem, split=opened.split_name) for problem in problems]
        result.problems += sorted(problems, key=lambda problem: (problem.shard, problem.record))
        result.warnings = list(dict.fromkeys(result.warnings + opened.notes))
    return result


def damaged_records(table: TFRecordSource) -> Iterator[tuple[int, BadRecord]]:
    """Those whose framing or checksum is wrong, and those too large for it to be checked."""
    with progress_bar("Checking checksums", len(table)) as advance:
        for records, batch in scan_columns(table, [], None):
            for record in records[batch.failed_slots()].tolist():
                try:
                    table.read(record)
                except BadRecord as error:
                    table.require_unchanged(record, error)
                    yield record, _over_limit(table, record) or error.with_traceback(None)
                except UnsupportedRecord as error:
                    raise table.error(record, error) from None
            advance(len(records))


def _over_limit(table: TFRecordSource, record: int) -> BadRecord | None:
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


def _check_split(
    opened: Opened,
    split: Split,
    damage: Container[int],
    seen: SeenImages,
    result: Verification,
    num_classes: int | None,
) -> Iterator[Problem]:
    label = split.schema.label
    has_own_label = label is not None and label.key in split.features
    has_own_label = has_own_label and not label_is_an_objects(split)
    # The number of classes is that of the images' labels, where they have any.
    target_classes = None if has_own_label else num_classes
    labels, faults = _read_labels(split.without_label() if label_is_an_objects(split) else split)
    yield from _check_images(opened, split, labels, damage, seen, result, target_classes)
    if not label_is_an_objects(split):
        yield from _check_labels(opened, split, labels, faults, damage, num_classes)
        _check_class_names(opened, split)


def _check_class_names(opened: Opened, split: Split) -> None:
    """Reading the names warns where a names file does not fit, or the splits disagree."""
    try:
        _ = split.classes.names
    except RecordError:
        # The records' problems are listed one by one.
        pass
    except TonearmError as error:
        opened.notes.append(str(error))


def _check_images(
    opened: Opened,
    split: Split,
    labels: Numbers,
    damage: Container[int],
    seen: SeenImages,
    result: Verification,
    num_classes: int | None,
) -> Iterator[Problem]:
    """With their targets, so that each image is decoded once."""
    table, readable, turned = opened.table, ReadableTargets(split.without_label()), []
    pairs = {name for name, target in readable.described.items() if isinstance(target, Paired)}
    pair_sizes: defaultdict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
    refused: set[str] = set()

    def decode(record: int) -> _Decoded:
        (image, _, values, failures), orientation = checked_read(split, readable.read, record)
        digest = hashlib.sha256(repr(image.shape).encode())
        digest.update(image.data)
        found: list[Finding] = []
        for name, value in values.items():
            found += findings(name, readable.described[name], value, image.shape[:2], num_classes)
        sizes = {name: image.shape[:2] + values[name].shape[:2] for name in pairs & values.keys()}
        return _Decoded(
            digest.digest()[:16],
            orientation != UPRIGHT,
            failures,
            found,
            sizes,
            describe_rows(readable.described, values),
        )

    for record, outcome in for_each_record(f"Decoding {opened.name}", table, decode):
        if isinstance(outcome, RecordError):
            if record not in damage:
                yield Problem.of(table, record, failure_of(outcome), "image")
            continue
        result.decoded += 1
        if outcome.is_turned:
            turned.append(record)
        yield from _target_problems(opened, split, record, outcome, refused)
        for name, sizes in outcome.pair_sizes.items():
            pair_sizes[name][record] = sizes
        truth = outcome.rows or int(labels[record])
        if duplicate := seen.check(outcome.digest, Sighting(opened, record, truth)):
            yield duplicate
    for name, by_record in pair_sizes.items():
        for record, text in pairs_out_of_scale(name, by_record):
            yield Problem.at(table, record, "annotation", text)
    if turned:
        opened.notes.append(
            f"{len(turned):,} images in {opened.name} have an EXIF rotation, which is "
            "ignored unless the recipe begins with decode(exif=True). "
            f"The first is {table.location(turned[0])}."
        )


def _target_problems(
    opened: Opened, split: Split, record: int, outcome: _Decoded, refused: set[str]
) -> Iterator[Problem]:
    """What is only a warning goes to the notes. `refused` has the targets already warned of."""
    table = split.source
    for name, failure in outcome.failures.items():
        if isinstance(failure, BadRecord) or split.options.targets:
            yield _target_problem(table, record, name, failure)
        elif name not in refused:
            # The records may be sound, and nobody asked for this target.
            refused.add(name)
            example = _target_problem(table, record, name, failure)
            opened.notes.append(f"Not every {name!r} of {opened.name} was checked. {example}")
    for text, is_ordinary in outcome.findings:
        problem = Problem.at(table, record, "annotation", text)
        if is_ordinary:
            opened.notes.append(str(problem))
        else:
            yield problem


def _target_problem(table: TFRecordSource, record: int, name: str, failure: Failure) -> Problem:
    is_bad = isinstance(failure, BadRecord) and failure.kind is not FailureKind.OVER_LIMIT
    kind = "annotation" if is_bad else "unchecked"
    return Problem.at(table, record, kind, f"in {name!r}, {failure.problem}")


def _read_labels(split: Split) -> tuple[Numbers, dict[int, str]]:
    """With what is wrong with each bad one. That is empty where the whole record is bad."""
    table, label = split.source, split.schema.label
    labels = np.full(len(table), MISSING)
    faults: dict[int, str] = {}
    for records, batch in scan_columns(table, [label.key], None) if label else []:
        labels[records], problems = split.labels_in(
            batch, dict.fromkeys(split.label_keys, 0), records
        )
        faults |= {int(records[slot]): str(bad) for slot, bad in problems.items()}
        faults |= dict.fromkeys(records[batch.failed_slots()].tolist(), "")
    return labels, faults


def _check_labels(
    opened: Opened,
    split: Split,
    labels: Numbers,
    faults: dict[int, str],
    damage: Container[int],
    num_classes: int | None,
) -> Iterator[Problem]:
    table = opened.table
    yield from (Problem.at(table, record, "label", text) for record, text in faults.items() if text)
    if (labels == MISSING).all():
        if not targets_of(split):
            advice = target_advice(split)
            opened.notes.append(f"No record in {opened.name} has a label. {advice}".strip())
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
