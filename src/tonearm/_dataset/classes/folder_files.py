"""The names file of each folder that a source's shards lie in."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from tonearm._dataset.classes.side_files import Declared, declared_classes, rival_lists
from tonearm._dataset.locate.sources import Selection
from tonearm._dataset.locate.splits import without_split_words
from tonearm._errors import TonearmError, listing, printable, warn
from tonearm._schema.label import LabelSpec
from tonearm._storage.places import AnyPath, by_folder

_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)


class FolderFiles:
    def __init__(self, selection: Selection, label: LabelSpec, features: Collection[str]) -> None:
        self._features = list(features)
        self._selection = selection
        self._label = label
        self._found: dict[AnyPath, Declared | None] = {}
        shards = [shard for split in (selection.shards, *selection.others) for shard in split]
        # Those of every split.
        self.folders: list[AnyPath] = list(by_folder(shards))

    def nearest(self) -> Declared | None:
        """The file of the first shard that was asked for. It raises if it cannot be read."""
        return self._first_in(self._selection.folders)

    def of_folder(self, folder: AnyPath) -> Declared | None:
        """None also for a file that has no names or cannot be read."""
        with suppress(TonearmError):
            is_first = folder == self._selection.shards[0].parent
            declared = self.nearest() if is_first else self._first_in(self._side_folders(folder))
            return declared if declared and declared.names else None
        return None

    @cached_property
    def distinct(self) -> list[Declared]:
        """The files that differ in their names, in an order that is the same for every split."""
        files: list[Declared] = []
        for declared in filter(None, map(self.of_folder, sorted(self.folders, key=training_first))):
            if all(declared.names != file.names for file in files):
                files.append(declared)
        return files

    def warn_of_rival_lists(self) -> None:
        for folder in self._selection.folders:
            if rivals := rival_lists(folder, self._label.key, self._features):
                warn(
                    f"In {printable(folder)}, {listing(path.name for path in rivals)} give "
                    "different class names, and are ignored. Pass classes= to choose. If each "
                    "file belongs to one split, put each split's shards and file in a separate "
                    "folder, so that the splits are joined by name."
                )
                return

    def _side_folders(self, folder: AnyPath) -> list[AnyPath]:
        """As far up as the first shard's go."""
        known = self._selection.folders
        above: list[AnyPath] = [folder, *folder.parents]
        if known[-1] in above:
            return above[: above.index(known[-1]) + 1]
        return above[: max(len(known), 1 if without_split_words(folder.name) else 2)]

    def _first_in(self, folders: list[AnyPath]) -> Declared | None:
        label = self._label
        for folder in folders:
            if folder not in self._found:
                self._found[folder] = declared_classes([folder], label.key, self._features)
            if declared := self._found[folder]:
                # A general names file is for the usual label, not for a second one.
                return declared if label.is_main or declared.is_for(label.key) else None
        return None


def training_first(path: AnyPath) -> tuple[bool, bool, str]:
    """A sort key. The classes keep the numbers that they have in whatever comes first."""
    return not _TRAINING.search(path.name), not _TRAINING.search(path.parent.name), str(path)
