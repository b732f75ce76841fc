"""Reading and decoding everything, to list every problem."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tonearm._audit.annotation_checks import Finding, findings, pairs_out_of_scale
from tonearm._audit.opening import Opened, Opener, Request
from tonearm._audit.records import (
    Original,
    Problem,
    alpha_of,
    background_advice,
    for_each_record,
    image_file,
    is_blank,
    unreadable_records,
)
from tonearm._dataset.reader import ReadableTargets, class_of, label_is_an_objects
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import target_advice, targets_of
from tonearm._errors import (
    BadRecord,
    Failure,
    FailureKind,
    RecordError,
    counted,
    listing,
    option,
    printable,
)
from tonearm._image_formats import form_of
from tonearm._records.features import Numbers, failure_of
from tonearm._schema.class_map import MISSING, ClassMap
from tonearm._sources.source import Container
from tonearm._sources.tfrecord import TFRecordContainer
from tonearm.targets import MultiLabel, Paired, Target, Values

# In place of the label of a record that could not be read.
_UNREAD = np.iinfo(np.int64).min


@dataclass
class Verification:
    records: int = 0
    decoded: int = 0
    problems: list[Problem] = field(default_factory=list)
    # What good datasets have too.
    warnings: list[str] = field(default_factory=list)
    # How the data was read, and what to do about the damage.
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        count = len(self.problems)
        verdict = counted(count, "problem") if count else "no problems"
        lines = [
            *map(str, self.problems),
            *(f"note: {printable(note)}" for note in self.notes),
            f"Checked {counted(self.records, 'record')} and decoded {self.decoded:,}: {verdict}.",
        ]
        if count := sum(bool(p.original and p.original.labels_differ) for p in self.problems):
            lines.append(f"The labels differ between the copies of {counted(count, 'duplicate')}.")
        return "\n".join(lines)


def verify(request: Request, checksums_only: bool = False) -> Verification:
    # Labels beyond it are listed, where a Dataset would refuse to open.
    num_classes = request.options.num_classes
    splits = Opener(request.without("num_classes"), thorough=not checksums_only).splits()
    result, seen, container = Verification(), _SeenImages(), splits[0].container
    for opened in splits:
        result.records += len(opened.source)
        if opened.split and not checksums_only:
            result.notes += opened.notes
            problems = _SplitCheck(opened, opened.split, result, num_classes).problems(seen)
        else:
            problems = list(unreadable_records(opened.source))
            problems += _not_decoded(opened, problems, checksums_only)
        problems.sort(key=lambda one: one.index or 0)
        result.problems += [replace(problem, split=opened.key) for problem in problems]
    for loss in dict.fromkeys(str(opened.loss) for opened in splits if opened.loss):
        result.problems.append(Problem.of_file(container.name, "damage", " ".join(loss.split())))
    result.problems += _omissions(container)
    if others := container.omitted.other_files:
        result.notes.append(
            f"Not read: {counted(len(others), 'other file')} ({listing(others, 3)})"
        )
    if any(problem.is_damage for problem in result.problems):
        result.notes.append(_about_damage(request, container))
    result.warnings, result.notes = (
        list(dict.fromkeys(x)) for x in (result.warnings, result.notes)
    )
    return result


def _about_damage(request: Request, container: Container) -> str:
    if isinstance(container, TFRecordContainer):
        command = request.without("num_classes", "targets").as_command("repair", "repaired")
        return f"For a copy without the damaged records, run `{command}`"
    return f"To read past the damaged records, pass {option('on_error', 'skip')}"


def _not_decoded(opened: Opened, found: list[Problem], checksums_only: bool) -> Iterator[Problem]:
    """One problem for the whole split."""
    cause = " ".join(str(opened.refusal).split())
    if not len(opened.source):
        kind = "damage" if isinstance(opened.refusal, RecordError) else "unchecked"
        yield Problem.of_file(
            opened.container.name, kind, f"{opened.in_words} cannot be read. {cause}"
        )
    elif not checksums_only and len(found) < len(opened.source):
        problem = (
            f"no image of {opened.in_words} could be decoded. {cause} If checksums are enough, "
            f"pass {option('checksums_only', True)}"
        )
        yield Problem.of_file(opened.container.name, "unchecked", problem)


def _omissions(container: Container) -> Iterator[Problem]:
    omitted = container.omitted
    for name in omitted.images_without_label:
        yield Problem.of_file(name, "omitted", "the image has no label, so it is left out")
    for name in omitted.rows_without_image:
        yield Problem.of_file(name, "omitted", "it has a label or an annotation, but no image")
    for name, problem in omitted.bad.items():
        yield Problem.of_file(name, "annotation", problem)


class _Decoded(NamedTuple):
    """The little that is kept of a record."""

    digest: bytes
    label: int
    label_failure: Failure | None
    # Its tags and values, as text.
    rows: str
    is_turned: bool
    is_hidden: bool
    is_out_of_range: bool
    # Of the targets that could not be read, and of those that could.
    failures: dict[str, Failure]
    findings: list[Finding]
    # For each Paired, the image's height and width, and then its own.
    pair_sizes: dict[str, tuple[int, ...]]


class _SplitCheck:
    """It decodes each image once, with its label and its targets."""

    def __init__(
        self, opened: Opened, split: Split, result: Verification, num_classes: int | None
    ) -> None:
        self._opened, self._source, self._result = opened, split.source, result
        self._has_labels = split.labels.exist and not label_is_an_objects(split)
        self.split = split if self._has_labels else split.without_label()
        self._num_classes = num_classes
        self._labelled = ReadableTargets(split)
        self._unlabelled = ReadableTargets(split.without_label())
        self._refused: set[str] = set()
        self.classes = self.split.quick_classes

    def problems(self, seen: "_SeenImages") -> list[Problem]:
        source, found = self._source, []
        labels = np.full(len(source), _UNREAD)
        turned, hidden, out_of_range = [], [], []
        pair_sizes: defaultdict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
        for record, one in for_each_record(f"Decoding {self._opened.name}", source, self._decode):
            if isinstance(one, RecordError):
                found.append(Problem.of_image(self.split, record, failure_of(one)))
                continue
            self._result.decoded += 1
            if one.label_failure:
                found.append(Problem.of(source, record, one.label_failure))
            else:
                labels[record] = one.label
            turned += [record] * one.is_turned
            hidden += [record] * one.is_hidden
            out_of_range += [record] * one.is_out_of_range
            found += self._target_problems(record, one)
            for name, sizes in one.pair_sizes.items():
                pair_sizes[name][record] = sizes
            found += seen.check(one.digest, _Sighting(self, record, one.rows or one.label))
        for name, by_record in pair_sizes.items():
            for record, text in pairs_out_of_scale(name, by_record):
                found.append(Problem.at(source, record, "annotation", text))
        for name, error in self._labelled.problems.items():
            self._result.warnings.append(f"The target {name!r} cannot be read. {error}")
        self._warn(
            turned,
            "with an EXIF rotation, which is applied only if the recipe begins with "
            "decode(exif=True).",
        )
        advice = background_advice(self.split)
        self._warn(hidden, f"whose drawing does not show on the background. {advice}")
        self._warn(
            out_of_range,
            f"with values far outside {self.split.image.output_range}, which recipes take for "
            f"black and white. Convert those files, or pass {option('value_range')}.",
        )
        return [*found, *self._label_problems(labels)]

    def _warn(self, records: list[int], what: str) -> None:
        if records:
            self._result.warnings.append(
                f"From {self._source.location(records[0])} on, {self._opened.in_words} has "
                f"{counted(len(records), 'image')} {what}"
            )

    def _decode(self, record: int) -> _Decoded:
        label_failure = None
        try:
            image, label, values, failures = self._labelled.read(record)
        except RecordError as error:
            if (label_failure := failure_of(error)).kind is not FailureKind.LABEL:
                raise
            image, label, values, failures = self._unlabelled.read(record)
        file = None if self.split.image.raw else image_file(self.split, record)
        form = form_of(file) if file else None
        # Drawings that are all of the background's colour still differ in their alpha.
        alpha = alpha_of(file) if is_blank(image) else None
        digest = hashlib.sha256(repr(image.shape).encode())
        digest.update(image.data)
        if alpha is not None:
            digest.update(alpha.tobytes())
        targets, found = self._labelled.described, list[Finding]()
        # The number of classes is that of the images' labels, where they have any.
        num_classes = None if self._has_labels else self._num_classes
        for name, value in values.items():
            found += findings(name, targets[name], value, image.shape[:2], num_classes)
        pairs = (name for name in values if isinstance(targets[name], Paired))
        return _Decoded(
            digest.digest()[:16],
            label,
            label_failure,
            _rows_as_text(targets, values),
            bool(form and form.orientation != 1 and not self.split.image.upright),
            alpha is not None,
            _is_far_outside(image, self.split.image.output_range),
            failures,
            found,
            {name: image.shape[:2] + values[name].shape[:2] for name in pairs},
        )

    def _target_problems(self, record: int, decoded: _Decoded) -> Iterator[Problem]:
        """What good datasets have too goes to the warnings."""
        for name, failure in decoded.failures.items():
            is_bad = isinstance(failure, BadRecord) and failure.kind is not FailureKind.OVER_LIMIT
            kind = "annotation" if is_bad else "unchecked"
            problem = Problem.at(self._source, record, kind, f"in {name!r}, {failure.problem}")
            if isinstance(failure, BadRecord) or self.split.options.targets:
                yield problem
            elif name not in self._refused:
                # The record may be intact, and nobody asked for this target.
                self._refused.add(name)
                self._result.warnings.append(f"The target {name!r} needs arguments. {problem}")
        place = Problem.at(self._source, record, "annotation", "") if decoded.findings else None
        for text, is_ordinary in decoded.findings:
            assert place
            if is_ordinary:
                self._result.warnings.append(str(replace(place, problem=text)))
            else:
                yield replace(place, problem=text)

    def _label_problems(self, labels: Numbers) -> Iterator[Problem]:
        opened, is_read = self._opened, labels != _UNREAD
        if opened.label_error and not isinstance(opened.label_error, RecordError):
            cause = " ".join(str(opened.label_error).split())
            yield Problem.of_file(opened.container.name, "label", cause)
        if (labels[is_read] == MISSING).all():
            if is_read.any() and not (targets_of(self.split) or opened.label_error):
                text = f"No record in {opened.in_words} has a label. {target_advice(self.split)}"
                self._result.warnings.append(text.strip())
            return
        for record in np.flatnonzero(is_read & ~self._are_known(labels)).tolist():
            outside = f"its label, {labels[record]}, is out of range"
            text = "it has no label" if labels[record] == MISSING else outside
            yield Problem.at(self._source, record, "label", text)
        self._result.warnings += self._label_warnings(labels[labels >= 0])

    def _are_known(self, labels: Numbers) -> np.ndarray:
        if self._num_classes:
            return (labels >= 0) & (labels < self._num_classes)
        names = self.classes.names
        if self._opened.has_assumed("classes") and not self.classes.is_only_numbers:
            # The suggestion calls a label that has no name by its number.
            return np.isin(labels, [n for n, name in names.items() if name != str(n)])
        return (labels >= 0) & (labels < (self.classes.count if names else np.inf))

    def _label_warnings(self, known: Numbers) -> Iterator[str]:
        name = self._opened.in_words
        if len(known) and known.min() == 1 and not self.classes.names:
            advice = option(
                "label_offset", (self.split.label.offset if self.split.label else 0) + 1
            )
            yield f"The labels in {name} start at 1. If they count from 1, pass {advice}"
        # Other containers are either sorted by their nature, or read only with a full shuffle.
        if len(known) > 1 and isinstance(self._opened.container, TFRecordContainer):
            chance = 1 - ((np.unique(known, return_counts=True)[1] / len(known)) ** 2).sum()
            if np.count_nonzero(np.diff(known)) + 1 < 0.4 * chance * len(known):
                yield (
                    f"The records of {name} are sorted by class. shuffle=True mixes them fully, "
                    "but a shuffle buffer will not. `tonearm pack` reshuffles."
                )


def _is_far_outside(image: np.ndarray, value_range: tuple[float, float] | None) -> bool:
    """By more than the range's own width. Opening saw only a sample of the values."""
    if value_range is None or image.dtype == np.uint8:
        return False
    black, white = value_range
    return bool(((image < 2 * black - white) | (image > 2 * white - black)).any())


# Identical images.


def _rows_as_text(targets: Mapping[str, Target], values: Mapping[str, Any]) -> str:
    """Empty if the record has no MultiLabel and no Values."""
    rows = []
    for name, row in values.items():
        if isinstance(target := targets[name], MultiLabel):
            rows.append(sorted(class_of(target, tag) for tag in np.flatnonzero(row).tolist()))
        elif isinstance(target, Values):
            rows.append(list(map(str, row)))
    return " ".join(f"[{', '.join(row)}]" for row in rows)


class _Sighting(NamedTuple):
    check: _SplitCheck
    record: int
    # The record's label, or its tags and values as text.
    truth: int | str

    @property
    def name(self) -> str | None:
        """None for a label that has no name."""
        classes: ClassMap = self.check.classes
        return self.truth if isinstance(self.truth, str) else classes.names.get(self.truth)

    @property
    def text(self) -> str | None:
        return None if self.truth == MISSING else self.name or str(self.truth)

    def contradicts(self, other: "_Sighting") -> bool:
        """Splits may number their classes differently, and two classes may share a name."""
        if MISSING in (self.truth, other.truth):
            return False
        if self.check is not other.check and self.name and other.name:
            return self.name != other.name
        return self.truth != other.truth

    def problem(self, kind: str, text: str) -> Problem:
        return Problem.at(self.check.split.source, self.record, kind, text)


class _SeenImages:
    def __init__(self) -> None:
        self._first: dict[bytes, _Sighting] = {}
        # Finding a record's place may read it, so that is done once for all its copies.
        self._places: dict[bytes, Problem] = {}

    def check(self, digest: bytes, sighting: _Sighting) -> Iterator[Problem]:
        """The problem with this record, if an earlier one has the same pixels."""
        first = self._first.setdefault(digest, sighting)
        if first is sighting:
            return
        place = self._places[digest] = self._places.get(digest) or first.problem("", "")
        split = first.check.split.key
        kind, text = "duplicate", f"it is a duplicate of {place.where}"
        if first.check is not sighting.check:
            kind, text = (
                "leak",
                f"the same image is in the {split or 'all'} split, at {place.where}",
            )
        if differ := sighting.contradicts(first):
            text += f", with a different label: {first.text} there, and {sighting.text} here"
        at = place.index, place.shard, place.record, place.filename
        original = Original(split, *at, first.text, sighting.text, differ)
        yield replace(sighting.problem(kind, text), original=original)
