"""Image files where they lie, with their labels from folders, tables or annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tonearm._failures import OnError
from tonearm._records.features import IMAGE_KEY, LABEL_KEY
from tonearm._schema.class_map import MISSING, ClassMap
from tonearm._schema.label import LabelSpec
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Declared
from tonearm._sources.columns import Column, Features
from tonearm._sources.finding import shards_among
from tonearm._sources.source import Container, Source
from tonearm._sources.splits import UNNAMED
from tonearm._sources.tree import Folder, Tree, by_split


@dataclass(frozen=True)
class FolderOptions:
    """What only `pack` says about a folder."""

    leave_out: Path | None = None


class ImageFiles(Container):
    kind = "a folder of images"

    def __init__(
        self, tree: Tree, splits: dict[str, tuple[list[str], Features]], declared: Declared
    ) -> None:
        self.name, self.splits = tree.place(""), sorted(splits)
        self._shards = {split: tree.shard(*own) for split, own in splits.items()}
        self._declared = declared

    def open(self, split: str, on_error: OnError) -> Source:
        return Source([self._shards[split]])

    def declared(self, split: str) -> Declared:
        return self._declared


def open_local(path: Path, options: ReadOptions, folder_options: FolderOptions) -> Container | None:
    """None unless it is a folder of images."""
    if not path.is_dir():
        return None
    tree = Folder.listed(path, folder_options.leave_out)
    if not tree.images or shards_among([path / name for name in tree.others]):
        return None
    given = options.classes
    groups = by_split(tree, lambda name: bool(given and given.find(name) is not None))
    tops = {
        split: [name[len(top) :].rpartition("/")[0].partition("/")[0] for name in names]
        for split, (top, names) in groups.items()
    }
    classes, numbers = ClassMap.of_labels({top for own in tops.values() for top in own}, given)
    splits = {}
    for split, (_, names) in groups.items():
        labels = Column.of_numbers([numbers.get(top, MISSING) for top in tops[split]])
        splits[split] = names, Features({LABEL_KEY: labels})
    declared = Declared(None, LabelSpec(LABEL_KEY), classes, {}, image_key=IMAGE_KEY, upright=True)
    return ImageFiles(tree, splits, declared)


def loose_files(paths: Sequence[Path]) -> Container:
    names = [str(path.absolute())[1:] for path in paths]
    declared = Declared(label=False, targets={}, image_key=IMAGE_KEY, upright=True)
    return ImageFiles(Folder(Path("/")), {UNNAMED: (names, Features())}, declared)
