"""Tar files: WebDataset's shards, and how one is told from a tar of a folder."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tonearm import _native
from tonearm._errors import (
    BadRecord,
    FailureKind,
    OnError,
    TonearmError,
    UsageError,
    listing,
    option,
    printable,
    warn,
)
from tonearm._image_formats import IMAGE_SUFFIXES, has_image_suffix
from tonearm._records.features import IMAGE_KEY, NPY_ADVICE, Example, text_of
from tonearm._records.index_file import ShardFile
from tonearm._schema.class_map import ClassMap
from tonearm._schema.label import is_name, is_whole
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Declared
from tonearm._sources.archive import Archive, index_of_members
from tonearm._sources.columns import Column, Features
from tonearm._sources.index import (
    NOTHING,
    FileIndex,
    FileIndexer,
    IndexedShard,
    PlainBytes,
    Ranges,
    checked_source,
)
from tonearm._sources.python_values import FeatureMaker
from tonearm._sources.series import TIMM_INFO, Found, Located, Series
from tonearm._sources.source import Source
from tonearm._sources.splits import canonical
from tonearm._storage.places import AnyPath, read_text

_KEY, _LABEL = "__key__", "cls"
# Beside images, these are as usual in a folder as in WebDataset.
_OF_FOLDERS = ("txt", "caption", "xml")


class _TarIndexer(FileIndexer):
    """`as_folder` is True, False, or None to decide by what the tar holds."""

    def __init__(self, paths: Sequence[AnyPath], as_folder: bool | None) -> None:
        super().__init__(paths)
        self._as_folder = as_folder

    def _wants_members(self, looks_like_folder: bool) -> bool:
        return looks_like_folder if self._as_folder is None else self._as_folder

    def _is_usable(self, index: FileIndex) -> bool:
        looks = index.notes.get("looks_like_folder")
        return looks is not None and self._wants_members(looks) == (IMAGE_KEY in index.ranges)

    def _index(self, content: PlainBytes) -> FileIndex:
        kinds = _native.TarMembers
        wanted = {True: kinds.all, False: kinds.none, None: kinds.unless_labelled}[self._as_folder]
        samples, labels, imageless, extensions, has_several, members, links, broken = (
            _native.scan_tar(
                content.window or bytes(content.file.local_path),
                IMAGE_SUFFIXES,
                wanted,
                content.needs_checksums,
                content.checkpoint,
            )
        )
        looks_like_folder = _looks_like_folder(Column(*samples[0]), extensions, imageless.tolist())
        is_folder = self._wants_members(looks_like_folder)
        names, starts, stops, sizes, checksums, damage = members if is_folder else samples
        ranges = Ranges(starts, stops, sizes, checksums if content.needs_checksums else NOTHING)
        if is_folder:
            listed = list(map(text_of, Column(*names).strings()))
            index = index_of_members(listed, ranges, damage, links)
            index.damage = {index.count: broken} if broken else {}
        else:
            columns = {_KEY: Column(*names)}
            if _LABEL in extensions:
                columns[_LABEL] = _label_column(Column(*labels))
            notes = {"extensions": extensions, "has_several_images": has_several}
            notes["imageless"] = imageless.tolist()
            ranges = ranges._replace(encoding="tar")
            index = FileIndex(len(starts), {_KEY: ranges}, columns, damage, notes)
        index.notes["looks_like_folder"] = looks_like_folder
        return index


def _looks_like_folder(keys: Column, extensions: Mapping[str, int], imageless: list[int]) -> bool:
    """WebDataset has labels, or the same members for most keys, or only numbered files."""
    assert keys.text_ends is not None
    count = len(keys.text_ends)
    images = [extension for extension in extensions if has_image_suffix(f"x.{extension}")]
    usual = {extension for extension, n in extensions.items() if 2 * n > count}
    if _LABEL in extensions or not images:
        return False
    # The dots in cat.1.jpg and dog.1.jpg make few keys with many extensions.
    is_regular = count > len(images) or not any("." in extension for extension in images)
    if is_regular and usual & {*images} and len(usual - {*_OF_FOLDERS}) > 1:
        return False
    names = list(keys.strings())
    if any("." in extension for extension in images):
        return True
    if any(b"/" in name.removeprefix(b"./") for name in names):
        return True
    # A file by itself is a table or a note, or a caption that the tar has parted from its image.
    times = Counter(names) if imageless else {}
    is_parted = any(times[names[position]] > 1 for position in imageless)
    return bool(imageless) and (is_parted or bool(extensions.keys() - usual - {*images}))


def _label_column(stored: Column) -> Column:
    """Numbers, as WebDataset reads them, unless some are names."""
    assert stored.text_ends is not None
    texts = [text.strip() for text in stored.strings()]
    counts = None if all(texts) else list(map(bool, texts))
    distinct = set(texts) - {b""}
    if not all(map(is_whole, distinct)):
        return Column.of_strings(list(filter(None, texts)), counts)
    numbers = {text: int(text.partition(b".")[0]) for text in distinct}
    return Column.of_numbers(np.array([numbers[text] for text in texts if text], np.int64), counts)


def _unify_labels(indexes: Sequence[FileIndex], classes: ClassMap | None) -> None:
    """All shards hold numbers, or all hold names. One bad member must not renumber the rest."""
    labelled = [index for index in indexes if _LABEL in index.columns]
    named = [i.columns[_LABEL] for i in labelled if i.columns[_LABEL].text_ends is not None]
    if not named:
        return
    names = Counter(text for column in named for text in column.strings() if is_name(text))
    is_listed = classes and any(classes.find(text_of(name)) is not None for name in names)
    are_names = is_listed or 2 * names.total() >= sum(index.count for index in labelled)
    for index in labelled:
        column = index.columns[_LABEL]
        if are_names and column.text_ends is None:
            texts = Column.of_strings([b"%d" % number for number in column.values.tolist()])
            index.columns[_LABEL] = texts._replace(row_ends=column.row_ends)
        elif not are_names and column.text_ends is not None:
            stored = list(map(column.first_string, range(index.count)))
            index.notes["bad_labels"] = {
                position: f"its cls is {text_of(text)!r:.40}, where most are numbers. If they are "
                f"all names, list them in {option('classes')}"
                for position, text in enumerate(stored)
                if text in names
            }
            numbers = [text if is_whole(text) else b"" for text in stored]
            index.columns[_LABEL] = _label_column(Column.of_strings(numbers))


class _JsonMembers(FeatureMaker):
    def __call__(self, extension: str, stored: bytes) -> Example:
        try:
            value = json.loads(stored)
            return self.features(value, extension) if isinstance(value, dict) else {}
        except (ValueError, RecursionError) as error:
            problem = f"its {extension} member is not JSON ({error})"
            raise BadRecord(FailureKind.SCHEMA, problem) from None


class SampleShard(IndexedShard):
    """The image is also the feature `content_key`, whichever of `images` is its extension."""

    def __init__(
        self,
        file: ShardFile,
        index: FileIndex,
        content_key: str,
        images: list[str],
        json_members: _JsonMembers,
        needs_images: bool,
    ) -> None:
        imageless = index.notes["imageless"] if needs_images else ()
        problem = "it has no image. A sample's members must follow each other (tar --sort=name)"
        damage = index.notes.get("bad_labels", {}) | dict.fromkeys(imageless, problem)
        features = Features(index.columns, damage=damage | index.damage)
        keys = index.columns[_KEY]
        super().__init__(file, index.ranges[_KEY], content_key, features, "sample", keys)
        self._images, self._json_members = images, json_members

    def _stored(self) -> _native.Shard:
        shard = super()._stored()
        shard.describe_samples(self._images, self._json_members)
        return shard


def as_folder(path: AnyPath, options: ReadOptions) -> Archive | None:
    """For a tar by itself. None if it is a shard of WebDataset."""
    ((file, index),) = _TarIndexer([path], True if options.labels else None).all()
    return Archive(file, index, options.on_error) if IMAGE_KEY in index.ranges else None


class WebDataset(Series):
    kind = "WebDataset tars"

    def __init__(self, items: Located, found: list[Found], options: ReadOptions) -> None:
        # What timm's file says of each split, and of each shard.
        self._label_keys: dict[str, str] = {}
        self._lengths: dict[AnyPath, int] = {}
        super().__init__(items, list(map(self._with_timm_splits, found)))
        self._given = options.image_keys or (options.schema.image.keys if options.schema else ())
        self._reads_cls, self._classes = options.label in (None, _LABEL), options.classes
        self._declared: dict[str, Declared] = {}

    def _with_timm_splits(self, found: Found) -> Found:
        """For a whole folder, its splits are those that the file lists."""
        path = found.root / TIMM_INFO
        if not found.is_whole_folder or not path.is_file():
            return found
        groups = {}
        try:
            for name, split in json.loads(read_text(path)).get("splits", {}).items():
                shards = [found.root / _inner_name(one, path) for one in split["filenames"]]
                groups[canonical(name)] = shards
                self._lengths |= zip(shards, map(int, split.get("shard_lengths", ())), strict=False)
                if split.get("alt_label"):
                    self._label_keys[canonical(name)] = f"json/{split['alt_label']}"
        except UsageError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise TonearmError(
                f"{printable(path)} is not timm's list of splits: {printable(repr(error)):.200}."
            ) from None
        if not groups or not found.groups:
            return found._replace(groups=groups or found.groups)
        here = {shard for shards in found.groups.values() for shard in shards}
        present = {name: [s for s in shards if s in here] for name, shards in groups.items()}
        for name, shards in groups.items():
            if 0 < len(present[name]) < len(shards):
                warn(
                    f"Only {len(present[name]):,} of the {len(shards):,} shards that "
                    f"{printable(path)} lists for {printable(name)} are here. The first missing "
                    f"one is {printable(next(s.name for s in shards if s not in here))}."
                )
        present = {name: shards for name, shards in present.items() if shards}
        return found._replace(groups=present or found.groups)

    def open(self, split: str, on_error: OnError) -> Source:
        paths = self.distinct_shards(split)
        indexed = list(_TarIndexer(paths, False).all())
        notes = [index.notes for _, index in indexed]
        if len(paths) == 1 and notes[0]["looks_like_folder"] and len(self.splits) > 1:
            raise UsageError(f"{printable(paths[0])} holds a folder. Open each such tar by itself.")
        extensions: Counter[str] = Counter()
        for file, index in indexed:
            extensions.update(index.notes["extensions"])
            self._check_length(file.path, index)
        if self._reads_cls:
            _unify_labels([index for _, index in indexed], self._classes)
        images = [name for name, _ in extensions.most_common() if name in IMAGE_SUFFIXES]
        image_key = None
        if not any(one["has_several_images"] for one in notes) and images:
            is_mixed = len(images) > 1 and not {*images} & {*self._given}
            image_key = IMAGE_KEY if is_mixed or IMAGE_KEY in self._given else images[0]
        alias, json_members = IMAGE_KEY if image_key == IMAGE_KEY else "", _JsonMembers()
        shards = (
            (SampleShard(file, index, alias, images, json_members, not self._given), index)
            for file, index in indexed
        )
        source = checked_source(shards, on_error)
        if len(source.damage) == len(source):
            held = (
                f"Their members are {listing(extensions, 8)}." if extensions else "They are empty."
            )
            more = f" If one holds raw pixels, name it with {option('image')}." * bool(extensions)
            if any(name.rpartition(".")[2] == "npy" for name in extensions):
                more = f" A Dataset does not read .npy files. {NPY_ADVICE}"
            raise TonearmError(f"{listing(paths, 3)}: no sample has an image. {held}{more}")
        if any(name.rpartition(".")[2] == "json" for name in extensions):
            with suppress(TonearmError):
                json_members.learn_types(source.sample().examples)
        label_key = self._label_keys.get(split, _LABEL if _LABEL in extensions else None)
        self._declared[split] = Declared(image_key=image_key, upright=True, label_key=label_key)
        return source

    def _check_length(self, path: AnyPath, index: FileIndex) -> None:
        if self._lengths.get(path, 0) > index.count and not index.damage:
            warn(
                f"{printable(path)} has only {index.count:,} of the {self._lengths[path]:,} "
                f"samples that {TIMM_INFO} lists."
            )

    def declared(self, split: str) -> Declared:
        return self._declared.get(split, Declared(upright=True))


def _inner_name(name: Any, info: AnyPath) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise UsageError(f"{printable(info)} lists {name!r:.80}, which is not in its folder.")
    return str(path)
