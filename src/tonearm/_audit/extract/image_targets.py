"""Class masks and paired images, in a folder that mirrors the images' own paths."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tonearm._audit.extract.files import OutputFolder
from tonearm._audit.extract.images import ARRAY_SUFFIX, encode_array, encode_pixels, suffix_for
from tonearm._audit.extract.target_writer import RecordTargets, TargetWriter, writable_names
from tonearm._errors import counted, printable, warn
from tonearm._image_formats import format_of
from tonearm._packing.annotations.mask_pngs import encode_mask
from tonearm._packing.names_file import names_text
from tonearm.targets import Mask, Paired

_LARGEST_PNG_ID = 0xFFFF


class MaskWriter(TargetWriter):
    def __init__(
        self, name: str, targets: Mapping[str, Mask], folder: OutputFolder, home: Path
    ) -> None:
        self._name = name
        self._targets = targets
        self._folder = folder
        self._home = home
        self._written = 0
        self._arrays = 0

    def encode(self, title: str, record: RecordTargets) -> bytes:
        ids = record.sample[self._name]
        if ids.min() < 0 or ids.max() > _LARGEST_PNG_ID:
            return encode_array(ids)
        return encode_mask(ids if ids.dtype == np.uint8 else ids.astype(np.uint16))

    def add(self, title: str, image: Path, encoded: bytes) -> None:
        suffix = suffix_for(encoded)
        self._folder.write(self._home / image.with_suffix(suffix), encoded)
        self._written += 1
        self._arrays += suffix == ARRAY_SUFFIX

    def finish(self) -> list[Path]:
        lists = [list(target.classes) for target in self._targets.values() if target.classes]
        if lists:
            names = names_text(writable_names(dict(enumerate(lists[0]))), only_copy=False)
            self._folder.write(self._home / "classes.txt", names)
        if any(other != lists[0] for other in lists):
            warn(
                "The splits name their masks' classes differently. Only the first split's names "
                "are written."
            )
        if self._arrays:
            warn(
                f"{counted(self._arrays, 'mask')} in {printable(self._home)} had ids outside 0 to "
                f"{_LARGEST_PNG_ID:,}. Those are {ARRAY_SUFFIX} files, which `tonearm pack` does "
                "not read."
            )
        return [self._home] if self._written > self._arrays else []


class PairWriter(TargetWriter):
    def __init__(
        self, name: str, targets: Mapping[str, Paired], folder: OutputFolder, home: Path
    ) -> None:
        self._name = name
        self._targets = targets
        self._folder = folder
        self._home = home

    def encode(self, title: str, record: RecordTargets) -> bytes:
        target = self._targets[title]
        stored = record.example[target.key][0]
        if target.shape is None and isinstance(stored, bytes) and format_of(stored):
            return stored
        return encode_pixels(record.sample[self._name])

    def add(self, title: str, image: Path, encoded: bytes) -> None:
        self._folder.write(self._home / image.with_suffix(suffix_for(encoded)), encoded)
