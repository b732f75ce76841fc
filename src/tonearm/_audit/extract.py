"""From records back to image files, with their classes, annotations and other features."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm._audit.extract_formats import (
    ARRAY_SUFFIX,
    COCO_KEYS,
    CaptionWriter,
    CocoWriter,
    FeatureWriter,
    MaskWriter,
    PairWriter,
    Record,
    RowWriter,
    Writer,
    csv_bytes,
    encode_pixels,
    path_cell,
    suffix_for,
)
from tonearm._audit.opening import Request
from tonearm._audit.output import OutputFolder, UniqueNames, new_folder, require_unused
from tonearm._audit.records import Problem, for_each_record
from tonearm._conventions.targets import CAPTION
from tonearm._dataset.reader import SampleReader, label_is_an_objects
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._errors import (
    BadRecord,
    Failure,
    RecordError,
    SchemaError,
    UsageError,
    listing,
    option,
    printable,
)
from tonearm._image_formats import exact_pixels, form_of, format_of, format_of_suffix, suffix_of
from tonearm._native import FailureKind
from tonearm._records.features import (
    FILENAME_KEYS,
    LABEL_TEXT_KEY,
    TAG_IDS_KEY,
    TAG_NAMES_KEY,
    Example,
    Numbers,
    failure_of,
    stored_filename,
)
from tonearm._schema.class_map import MISSING
from tonearm._schema.image import BYTE_RANGE, WHITE, ImageSpec
from tonearm._schema.numbers import keys_in
from tonearm._sources.tfrecord import TFRecordShard
from tonearm.targets import Mask, MultiLabel, Objects, Paired, Target, Text

_TOP = Path()
# These only repeat what an image file says of itself.
_OF_THE_FILE = re.compile(
    r"(image/)?(height|width|channels|depth|format|colorspace|dtype|key/sha256)"
    r"|image/segmentation/class/format"
)


@dataclass(frozen=True)
class Extraction:
    out: str
    splits: dict[str, int]
    skipped: list[Problem]
    # The records whose image was written without its annotations.
    unannotated: list[Problem] = field(default_factory=list)
    # The command that packs the set again, if that needs any flag, and what it leaves out.
    pack_command: str | None = None
    not_packed: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.splits.items())
        skipped = f" Left out {len(self.skipped):,}." if self.skipped else ""
        lines = [*map(str, self.skipped)]
        lines += [f"Written without annotations: {problem}" for problem in self.unannotated]
        lines.append(
            f"Wrote {sum(self.splits.values()):,} images to {self.out} ({counts}).{skipped}"
        )
        if self.pack_command:
            but = f", without {listing(self.not_packed)}" if self.not_packed else ""
            lines += [f"To pack them again{but}:", self.pack_command]
        return "\n".join(map(printable, lines))


def extract(request: Request, out: Path, images_only: bool = False) -> Extraction:
    """The images go to the same places whether or not there are annotations to write too."""
    require_unused(out)
    opened = request.splits()
    unnamed = "all"
    while any(split.key == unnamed for split in opened):
        unnamed += "_"
    splits = {split.key or unnamed: split for split in opened}
    with new_folder(out) as staging:
        extractor = _Extractor(splits, OutputFolder(staging, out), images_only)
        counts = {title: extractor.write_split(title) for title in splits}
        command, not_packed = extractor.finish()
    return Extraction(
        str(out), counts, extractor.skipped, extractor.unannotated, command, not_packed
    )


class _Encoded(NamedTuple):
    stem: str
    # It is true to the content.
    suffix: str
    content: bytes
    # What each writer made of the record, or why its annotations cannot be read.
    values: list[Any] | RecordError


class _Extractor:
    """A split is known by its title, which is its name or else "all"."""

    def __init__(self, splits: dict[str, Split], folder: OutputFolder, images_only: bool) -> None:
        self.skipped: list[Problem] = []
        self.unannotated: list[Problem] = []
        self._splits, self._folder = splits, folder
        self._labels = {title: _labels_of(split) for title, split in splits.items()}
        self._targets = {t: {} if images_only else _targets_of(s) for t, s in splits.items()}
        kinds = {type(target) for own in self._targets.values() for target in own.values()}
        self._names = UniqueNames(distinct_stems=bool(kinds & {Mask, Paired, Text}))
        # A caption is copied as it is. Other targets are read with the decoded image.
        self._decodes = bool(kinds - {Text})
        self._homes = {t: self._names.claim(_TOP, t) if len(splits) > 1 else _TOP for t in splits}
        self._class_folders = {title: self._claim_class_folders(title) for title in splits}
        names = dict.fromkeys(name for own in self._targets.values() for name in own)
        self._writers = [self._writer(name) for name in names]
        if not images_only:
            written = {title: self._written_keys(title) for title in splits}
            self._writers.append(FeatureWriter(written, folder, self._claim))
        self._order: list[tuple[str, Path]] = []
        self._may_turn = False

    def _claim(self, stem: str, suffix: str = "") -> Path:
        return self._names.claim(_TOP, stem, suffix)

    def _claim_class_folders(self, title: str) -> dict[int, Path]:
        """In label order, so that names which collide get the same folders in every split."""
        classes, labels = self._splits[title].classes, self._labels[title]
        numbers = sorted({*classes.names, *np.unique(labels[labels >= 0]).tolist()})
        return {n: self._names.claim(self._homes[title], classes.caption(n)) for n in numbers}

    def _writer(self, name: str) -> Writer:
        each: dict[str, Any] = {title: t[name] for title, t in self._targets.items() if name in t}
        match next(iter(each.values())):
            case Objects():
                return CocoWriter(name, each, self._folder, self._claim)
            case Mask():
                return MaskWriter(name, each, self._folder, self._claim)
            case Paired():
                return PairWriter(name, each, self._folder, self._claim)
            case Text():
                return CaptionWriter(name, each, self._folder, self._claim)
        return RowWriter(name, each, self._folder, self._claim)

    def _written_keys(self, title: str) -> set[str]:
        split, targets = self._splits[title], self._targets[title].values()
        keys = {*split.image.keys, *split.image.described_by, *FILENAME_KEYS}
        keys |= {key for target in targets for key in keys_in(target)}
        keys |= set(filter(_OF_THE_FILE.fullmatch, split.features))
        if split.label:
            keys |= {split.label.key, split.label.text_key or LABEL_TEXT_KEY}
        if any(isinstance(target, Objects) for target in targets):
            keys |= COCO_KEYS
        if any(isinstance(target, MultiLabel) for target in targets):
            keys |= {TAG_IDS_KEY, TAG_NAMES_KEY}
        return keys

    def write_split(self, title: str) -> int:
        """Returns the number of images."""
        split, labels, home = self._splits[title], self._labels[title], self._homes[title]
        targets = {n: one for n, one in self._targets[title].items() if not isinstance(one, Text)}
        reader = SampleReader(split.without_label(), list(targets), runs=True)
        # The reader makes those again, and a folder's masks are costly to draw.
        unneeded = {getattr(one, "masks", None) or "" for one in targets.values()}
        encode, written = partial(self._encode, title, reader, unneeded), 0
        for record, encoded in for_each_record("Extracting", split.source, encode):
            if isinstance(encoded, RecordError):
                self._skip(split, record, encoded, home)
                continue
            folder = self._class_folders[title].get(int(labels[record]), home)
            path = self._names.claim(folder, encoded.stem, encoded.suffix)
            self._folder.write(path, encoded.content)
            written += 1
            if isinstance(encoded.values, RecordError):
                if not split.options.on_error.skips:
                    advice = f"Pass {option('on_error', 'skip')} to write it without annotations."
                    raise split.source.error(record, failure_of(encoded.values), advice)
                self.unannotated.append(
                    Problem.of(split.source, record, failure_of(encoded.values))
                )
                continue
            for writer, value in zip(self._writers, encoded.values, strict=True):
                if value is not None:
                    writer.add(title, path, value)
            self._order.append((title, path))
        return written

    def _encode(
        self, title: str, reader: SampleReader, unneeded: set[str], record: int
    ) -> _Encoded:
        split = self._splits[title]
        example = split.source.example(record, without=unneeded)
        try:
            content = _image_file(split.image, example)
        except Failure as failure:
            raise split.source.error(record, failure) from None
        stem, suffix = _file_name(stored_filename(example) or "", content)
        values: list[Any] | RecordError
        try:
            sample = reader.read(record) if self._decodes else {}
            values = [writer.encode(title, Record(example, sample)) for writer in self._writers]
        except RecordError as error:
            values = error.with_traceback(None)
        if self._decodes and not split.image.upright:
            self._may_turn |= bool((form := form_of(content)) and form.orientation != 1)
        return _Encoded(stem or f"{record:08d}", suffix, content, values)

    def _skip(self, split: Split, record: int, error: RecordError, home: Path) -> None:
        source, failure = split.source, failure_of(error)
        problem, (shard, position) = Problem.of(source, record, failure), source.shard_of(record)
        can_be_kept = isinstance(shard, TFRecordShard) and not problem.is_damage
        if not split.options.on_error.skips:
            advice = f"Pass {option('on_error', 'skip')} to write it out as a record."
            raise source.error(record, failure, advice) if can_be_kept else error
        if isinstance(shard, TFRecordShard) and can_be_kept:
            if (frame := shard.frame(position)) is None:
                raise source.error(record, failure, "It may be undamaged, so nothing was written.")
            self._folder.write(path := self._names.claim(home, f"{record:08d}", ".tfrecord"), frame)
            problem = replace(problem, problem=f"{failure}. It is kept whole in {path.name}")
        self.skipped.append(problem)

    def finish(self) -> tuple[str | None, list[str]]:
        """Returns the command that packs the set again, and what that leaves out."""
        labels: dict[type, list[Path]] = {}
        not_packed = []
        for writer in self._writers:
            if (paths := writer.finish()) and type(writer) not in labels:
                labels[type(writer)] = paths
                not_packed += writer.not_packed()
            elif writer.files:
                not_packed += map(str, writer.files)
        if labels and any(map(self._has_own_labels, self._splits)):
            not_packed.append("the images' own classes")
        flags = list(_flags_for_pixels(next(iter(self._splits.values())).image))
        if not (labels or flags) or any(path.suffix == ARRAY_SUFFIX for _, path in self._order):
            return None, []
        out = self._folder.out
        if out.name in ("", "..") or str(out).startswith(("-", "~")):
            out = out.resolve()
        words = ["tonearm", "pack", str(out), f"{out}-packed", *flags]
        for path in (path for paths in labels.values() for path in paths):
            words += ["--labels", str(out / path)]
        if labels:
            words += ["--order", str(out / self._write_order())]
        return shlex.join([*words, *["--keep-orientation"] * self._may_turn]), not_packed

    def _write_order(self) -> Path:
        is_unnamed = not any(split.name for split in self._splits.values())
        rows = [["" if is_unnamed else title, path_cell(path)] for title, path in self._order]
        self._folder.write(
            path := self._claim("order", ".csv"), csv_bytes([["split", "file"], *rows])
        )
        return path

    def _has_own_labels(self, title: str) -> bool:
        return bool((self._labels[title] >= 0).any()) and not label_is_an_objects(
            self._splits[title]
        )


def _labels_of(split: Split) -> Numbers:
    """A record that is known to be damaged is reported when its image is read."""
    split.require_label()
    labels = np.full(len(split), MISSING)
    intact = np.setdiff1d(np.arange(len(split)), list(split.source.damage))
    labels[intact] = split.subset(intact).read_labels()
    return labels


def _targets_of(split: Split) -> Mapping[str, Target]:
    """Text other than the caption is written with the other features."""
    try:
        found = {name: reader_of(split, name).described() for name in targets_of(split)}
    except UsageError as error:
        if isinstance(error, SchemaError) and error.suggestions:
            raise
        advice = f"Pass {option('images_only', True)} to write no annotations."
        raise UsageError(f"{error}\n{advice}") from None
    return {n: one for n, one in found.items() if n == CAPTION or not isinstance(one, Text)}


def _image_file(image: ImageSpec, example: Example) -> bytes:
    """The stored file, or else one that has every band and every bit of the stored pixels."""
    if image.stack:
        stored = [band.stored(example) for band in image.stack]
        bands = [exact_pixels(one, False) if isinstance(one, bytes) else one for one in stored]
        if len({band.shape[:2] for band in bands}) > 1:
            raise BadRecord(FailureKind.SCHEMA, "its stacked bands differ in size")
        return encode_pixels(_without_excess(np.dstack(bands), image))
    pixels = image.stored(example)
    if not isinstance(pixels, bytes):
        return encode_pixels(_without_excess(pixels, image), has_alpha=image.has_alpha)
    if not format_of(pixels):
        raise BadRecord(FailureKind.SCHEMA, "its image is in no known format")
    return pixels


def _without_excess(pixels: npt.NDArray[Any], image: ImageSpec) -> npt.NDArray[Any]:
    """Without a fourth band that is only padding, and in bytes if it holds nothing but bytes."""
    if pixels.shape[2] == 4 and not (image.every_band or image.has_alpha):
        pixels = pixels[:, :, :3] if (pixels[:, :, 3] == pixels[0, 0, 3]).all() else pixels
    if image.value_range == BYTE_RANGE and pixels.dtype != np.uint16:
        with np.errstate(invalid="ignore"):
            levels = pixels.astype(np.uint8)
        return levels if (levels == pixels).all() else pixels
    return pixels


def _file_name(stored: str, content: bytes) -> tuple[str, str]:
    name = re.split(r"[/\\]", stored)[-1]
    named = format_of_suffix(suffix_of(name))
    stem = name.rpartition(".")[0] if named else name
    return stem, name[len(stem) :] if named and named == format_of(content) else suffix_for(content)


def _flags_for_pixels(image: ImageSpec) -> Iterator[str]:
    """What the set declares, and image files cannot say."""
    usual = {"uint8": [BYTE_RANGE], "uint16": [(0, 65535)]}.get(image.dtype, [(0, 1), BYTE_RANGE])
    if image.value_range and image.value_range not in usual:
        yield from ("--value-range", ",".join(map(str, image.value_range)))
    if image.background != WHITE:
        yield from ("--background", ",".join(map(str, image.background or ["none"])))
