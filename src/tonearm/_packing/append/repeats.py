"""Leaving out the items that the set has already, so that a whole folder can be added again."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tonearm._errors import counted, listing, option, warn
from tonearm._packing.append.existing import Contents, image_digest, targets_digest
from tonearm._packing.items import BadAnnotation, Item, Part
from tonearm._packing.write.convert import Converter, StoredImage
from tonearm._parallel import ordered_map
from tonearm._progress import progress_bar
from tonearm._records.features import Example

_ITEMS_A_TASK = 8


class _Identity(NamedTuple):
    name: bytes
    image: bytes
    targets: bytes


@dataclass
class RepeatFinder:
    """An item is a repeat if a record has its stored bytes and its file name.

    Where either has no name, the label stands in for that.
    """

    contents: Contents
    converter: Converter
    threads: int
    target_keys: tuple[str, ...]
    # Each list says how the user would find its items.
    repeats: list[str] = field(default_factory=list)
    _relabelled: list[str] = field(default_factory=list)
    _reannotated: list[str] = field(default_factory=list)
    _renamed: list[str] = field(default_factory=list)
    _changed: list[str] = field(default_factory=list)

    def without_repeats(self, part: Part, has_labels: bool) -> Part:
        is_new = np.ones(len(part), bool)
        for index, found in enumerate(self._identify(part)):
            if found is None:
                continue
            (name, digest, targets), label = found, int(part.labels[index])
            copies = self.contents.images.get(digest, [])
            same = [
                copy
                for copy in copies
                if (name == copy.name if name and copy.name else label == copy.label)
            ]
            if same:
                is_new[index] = False
                self.repeats.append(part.describe(index))
                if has_labels and all(label != copy.label for copy in same):
                    self._relabelled.append(self.repeats[-1])
                elif all(targets != copy.targets for copy in same):
                    self._reannotated.append(self.repeats[-1])
            elif copies:
                self._renamed.append(part.describe(index))
            elif name and (name, label) in self.contents.names:
                self._changed.append(part.describe(index))
        return part.take(is_new)

    def _identify(self, part: Part) -> list[_Identity | None]:
        """None for a bad item, which is listed when it is packed."""
        converter = self.converter.for_part(part)

        def task(start: int) -> list[_Identity | None]:
            items = part.items.load(part.positions[start : start + _ITEMS_A_TASK].tolist())
            converted = zip(items, converter.convert(items), strict=True)
            return [
                self._identity(item, stored, part.features(index))
                if isinstance(item, Item) and not isinstance(stored, str)
                else None
                for index, (item, stored) in enumerate(converted, start)
            ]

        found = []
        tasks = ordered_map(task, range(0, len(part), _ITEMS_A_TASK), self.threads, "tonearm-pack")
        with closing(tasks), progress_bar("Comparing", len(part)) as advance:
            for some in tasks:
                found += some
                advance(len(some))
        return found

    def _identity(self, item: Item, stored: StoredImage, columns: Example) -> _Identity | None:
        digest, features = image_digest(stored.data), item.features or {}
        if item.annotate and digest in self.contents.images:
            try:
                features = item.annotate(stored.reshaping).features
            except BadAnnotation:
                return None
        return _Identity(
            item.filename, digest, targets_digest(features | columns, self.target_keys)
        )

    def warn(self) -> None:
        for places, text in (
            (self._relabelled, "The set has {} under another label, which it keeps: {}."),
            (
                self._reannotated,
                "The set has {} with other tags, values or annotations, which it keeps: {}. To "
                "correct them, pack the set again.",
            ),
            (
                self._renamed,
                "The set has {} under another name or label, and now has both: {}. "
                "`tonearm verify` lists the copies that are in different splits.",
            ),
            (
                self._changed,
                "The set already has different bytes under the same name and class for {}, and "
                f"now has both: {{}}. If it was packed with {option('max_side')} or "
                f"{option('quality')}, these may be the same images.",
            ),
        ):
            if places:
                warn(text.format(counted(len(places), "new image"), listing(places, 3)))
