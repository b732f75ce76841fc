"""Choosing the targets to write beside the images, and the command that packs them again."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tonearm import _native
from tonearm._audit.extract.coco import CocoWriter
from tonearm._audit.extract.files import OutputFolder, UniqueNames
from tonearm._audit.extract.image_targets import MaskWriter, PairWriter
from tonearm._audit.extract.images import ARRAY_SUFFIX
from tonearm._audit.extract.tables import RowWriter, csv_bytes, path_cell
from tonearm._audit.extract.target_writer import RecordTargets, TargetWriter
from tonearm._dataset.split import Split
from tonearm._dataset.target_keys import keys_in
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._dataset.targets.finding import suggested_targets
from tonearm._dataset.targets.values import WholeSampleReader
from tonearm._errors import UsageError, counted, listing, option, target_option, warn
from tonearm._records.features import FILENAME_KEYS, Example
from tonearm.targets import Mask, Objects, Paired, Target

_TOP = Path()


def chosen_targets(split: Split, has_labels: bool) -> dict[str, Target]:
    """One that was only found, not stated, never keeps the images from being written."""
    found, chosen = targets_of(split), {}
    is_stated = split.options.targets is not None
    for name, target in found.items():
        if isinstance(target, Mask) and has_labels and not is_stated:
            warn(
                f"The masks under {target.key!r} were left out, since their folder would be "
                f"mistaken for a class. Pass {option('label', False)} or "
                f"{target_option({name: target})}."
            )
            continue
        try:
            chosen[name] = reader_of(split, name).described()
        except UsageError as error:
            if is_stated:
                raise
            warn(f"The target {name!r} was left out. {error}")
    if not is_stated:
        _warn_of_suggestions(split, found.values())
    return chosen


def _warn_of_suggestions(split: Split, found: Iterable[Target]) -> None:
    taken = {*FILENAME_KEYS, *(key for target in found for key in keys_in(target))}
    if split.schema.label:
        taken.add(split.schema.label.key)
    suggested = suggested_targets(split)
    if others := {n: t for n, t in suggested.items() if taken.isdisjoint(keys_in(t))}:
        warn(f"The records may hold targets that were left out. Pass {target_option(others)}.")


class EncodedTargets(NamedTuple):
    values: dict[str, Any]
    # Whether packing might turn the image by its EXIF orientation.
    may_turn: bool


class AnnotationWriter:
    def __init__(
        self,
        splits: Mapping[str, Split],
        targets: Mapping[str, Mapping[str, Target]],
        folder: OutputFolder,
        folder_names: Iterable[str],
    ) -> None:
        """Splits and their targets are by title. `folder_names` are those that images take."""
        self._splits = splits
        self._targets = targets
        self._folder = folder
        self._names = UniqueNames()
        for name in folder_names:
            self._names.claim(_TOP, name)
        self._readers = {
            title: WholeSampleReader(
                split.without_label().without_loss_warnings(), list(targets[title])
            )
            for title, split in splits.items()
        }
        names = dict.fromkeys(name for own in targets.values() for name in own)
        self._writers = {name: self._writer(name) for name in names}
        self._order: list[tuple[str, Path]] = []
        self._may_turn = False

    def _claim(self, stem: str, suffix: str = "") -> Path:
        return self._names.claim(_TOP, stem, suffix)

    def _writer(self, name: str) -> TargetWriter:
        each: dict[str, Any] = {title: t[name] for title, t in self._targets.items() if name in t}
        match next(iter(each.values())):
            case Objects():
                return CocoWriter(name, each, self._folder, self._claim)
            case Mask():
                if lacking := self._splits.keys() - each.keys():
                    warn(f"{listing(sorted(lacking))} has no masks, so packing will leave it out.")
                home = self._claim("masks" if name == "mask" else name)
                return MaskWriter(name, each, self._folder, home)
            case Paired():
                return PairWriter(name, each, self._folder, self._claim(name))
        paths = {title: self._claim(f"{name}_{title}", ".csv") for title in each}
        return RowWriter(name, each, self._folder, paths)

    def encode(self, title: str, record: int, example: Example, image: bytes) -> EncodedTargets:
        """Safe to call from several threads. A bad annotation raises RecordError."""
        targets = RecordTargets(example, self._readers[title].read(record))
        values = {
            name: writer.encode(title, targets)
            for name, writer in self._writers.items()
            if name in self._targets[title] or isinstance(writer, CocoWriter)
        }
        (header,) = _native.examine([image])
        return EncodedTargets(values, not isinstance(header, tuple) or header[2] != 1)

    def add(self, title: str, image: Path, encoded: EncodedTargets) -> None:
        for name, value in encoded.values.items():
            self._writers[name].add(title, image, value)
        self._order.append((title, image))
        self._may_turn |= encoded.may_turn

    def finish(self) -> str | None:
        """Returns the command that packs the set again, if there is one."""
        labels: dict[type, list[Path]] = {}
        unpacked = []
        for name, writer in self._writers.items():
            if (paths := writer.finish()) and type(writer) not in labels:
                labels[type(writer)] = paths
            else:
                unpacked.append(name)
        if not labels:
            return None
        if arrays := sum(image.suffix == ARRAY_SUFFIX for _, image in self._order):
            warn(
                "`tonearm pack` cannot pack this again, since it does not read the "
                f"{counted(arrays, ARRAY_SUFFIX + ' file')} of pixels that are not 8-bit values."
            )
            return None
        if unpacked:
            warn(f"{listing(unpacked)} is written, but `tonearm pack` will not pack it again.")
        return self._command([path for paths in labels.values() for path in paths])

    def _write_order(self) -> Path:
        rows = [["split", "file"]]
        is_unnamed = not any(split.name for split in self._splits.values())
        rows += [["" if is_unnamed else title, path_cell(path)] for title, path in self._order]
        path = self._claim("order", ".csv")
        self._folder.write(path, csv_bytes(rows))
        return path

    def _command(self, labels: list[Path]) -> str:
        out = self._folder.out
        if out.name in ("", "..") or str(out).startswith(("-", "~")):
            out = out.resolve()
        words = ["tonearm", "pack", str(out), f"{out}-packed"]
        for path in labels:
            words += ["--labels", str(out / path)]
        words += ["--order", str(out / self._write_order())]
        if self._may_turn:
            words.append("--keep-orientation")
        return shlex.join(words)
