"""Leaving out the items that the set has already, so that a whole folder can be added again."""

from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from tonearm._errors import counted, listing, warn
from tonearm._options import option
from tonearm._packing.append.existing import Contents, picture_digest
from tonearm._packing.items import Item, Part
from tonearm._packing.write.convert import Converter
from tonearm._parallel import ordered_map
from tonearm._progress import progress_bar

_ITEMS_A_TASK = 8


@dataclass
class RepeatFinder:
    """An item is a repeat if a record has its stored bytes and its file name.

    Where either has no name, the label stands in for that.
    """

    contents: Contents
    converter: Converter
    threads: int
    # Each list says how the user would find its items.
    repeats: list[str] = field(default_factory=list)
    _relabelled: list[str] = field(default_factory=list)
    _renamed: list[str] = field(default_factory=list)
    _changed: list[str] = field(default_factory=list)

    def without_repeats(self, part: Part, has_labels: bool) -> Part:
        is_new = np.ones(len(part), bool)
        for index, found in enumerate(self._identify(part)):
            if found is None:
                continue
            (name, digest), label = found, int(part.labels[index])
            twins = self.contents.pictures.get(digest, [])
            same = [
                theirs
                for their_name, theirs in twins
                if (name == their_name if name and their_name else label == theirs)
            ]
            if same:
                is_new[index] = False
                self.repeats.append(part.describe(index))
                if has_labels and label not in same:
                    self._relabelled.append(self.repeats[-1])
            elif twins:
                self._renamed.append(part.describe(index))
            elif name and (name, label) in self.contents.names:
                self._changed.append(part.describe(index))
        return part.take(is_new)

    def _identify(self, part: Part) -> list[tuple[bytes, bytes] | None]:
        """Each item's name and digest. None for a bad one, which is listed when it is packed."""
        converter = self.converter.for_part(part)

        def task(start: int) -> list[tuple[bytes, bytes] | None]:
            items = part.items.load(part.positions[start : start + _ITEMS_A_TASK].tolist())
            return [
                (item.filename, picture_digest(stored.data))
                if isinstance(item, Item) and not isinstance(stored, str)
                else None
                for item, stored in zip(items, converter.convert(items), strict=True)
            ]

        found = []
        tasks = ordered_map(task, range(0, len(part), _ITEMS_A_TASK), self.threads, "tonearm-pack")
        with closing(tasks), progress_bar("Comparing", len(part)) as advance:
            for some in tasks:
                found += some
                advance(len(some))
        return found

    def warn(self) -> None:
        for places, text in (
            (self._relabelled, "The set has {} under another label, which it keeps: {}."),
            (
                self._renamed,
                "The set has {} under another name or label, and now has both: {}. "
                "`tonearm verify` lists the copies that are in different splits.",
            ),
            (
                self._changed,
                "The set already has different bytes under the same name and class for {}, and "
                f"now has both: {{}}. If it was packed with {option('max_side')} or "
                f"{option('quality')}, these may be the same pictures.",
            ),
        ):
            if places:
                warn(text.format(counted(len(places), "new image"), listing(places, 3)))
