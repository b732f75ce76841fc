"""A tree of files, in a folder or an archive, and the splits that its folders name."""

import bisect
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tonearm import _native
from tonearm._errors import BadRecord, OnError, SchemaError, listing, option, printable, unreadable
from tonearm._image_formats import (
    IMAGE_SUFFIXES,
    ImageForm,
    form_of,
    format_of,
    has_image_suffix,
    suffix_of,
)
from tonearm._native import FailureKind
from tonearm._parallel import ordered_map, usable_cpus
from tonearm._records.compression import read_head
from tonearm._records.features import CAPTION_KEYS
from tonearm._schema.schema import Declared
from tonearm._sources.columns import Features, FileShard
from tonearm._sources.source import Container, Omissions, Shard, Source
from tonearm._sources.splits import (
    exact_split,
    is_plain_split_name,
    split_named_in,
    without_split_words,
)
from tonearm._storage.places import AnyPath, decoded_text, leads_to_folder, walk
from tonearm.targets import Target, Text

# In lower case. Systems leave these in any folder.
LITTER = frozenset(
    ("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "lost+found")
) | frozenset(("$recycle.bin", "system volume information", "__pycache__"))
_IMAGE_SUFFIXES = frozenset(IMAGE_SUFFIXES)
_TEXT_SUFFIXES = frozenset(("txt", "csv", "tsv", "json", "jsonl", "xml", "md", "yaml", "caption"))
# A folder with such a name only holds the images, and is no class.
_HOLDER = re.compile(r"[ _-]?(jpeg)?(images?|imgs?|pictures|data)$", re.IGNORECASE)
_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.gz)$", re.IGNORECASE)
_FILES_AT_A_TIME = 512


class Tree(ABC):
    """Files are named by their paths from the root, with forward slashes.

    Hidden files and `LITTER` are left out. Both lists are in `folder_order`.
    """

    root: AnyPath
    images: list[str]
    others: list[str]
    empty_folders: Sequence[str] = ()

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises a TonearmError that names the file. It is called from any thread or process."""

    @abstractmethod
    def shard(self, names: Sequence[str], features: Features) -> Shard:
        """These images as records, which also have their file names as a feature."""

    def forms(self, names: Sequence[str]) -> list[ImageForm | None]:
        """What each image's header says, or None for a bad file."""
        return [form_of(self.read(name)) for name in names]

    def files_in(self, folder: str) -> list[str]:
        """The files directly in a folder, but for images. It ends with a slash, or is empty."""
        return self._others_by_folder.get(folder, [])

    @cached_property
    def _others_by_folder(self) -> dict[str, list[str]]:
        return {folder: self.others[own] for folder, own in folders_of(self.others).items()}

    @cached_property
    def image_folders(self) -> dict[str, slice]:
        return folders_of(self.images)

    def address(self, name: str) -> str:
        """The same for one file, whichever tree it is reached from."""
        return os.path.normpath(os.path.join(self._real_root, name))

    @cached_property
    def _real_root(self) -> str:
        return os.path.realpath(self.root) if isinstance(self.root, Path) else str(self.root)

    def place(self, name: str) -> str:
        """For messages."""
        path = os.path.join(str(self.root), name)
        return printable(os.path.normpath(path) if "../" in name else path.rstrip("/"))

    def __getstate__(self) -> dict[str, object]:
        """A process that only reads records needs no listing."""
        return vars(self) | {
            "images": [],
            "others": [],
            "_others_by_folder": {},
            "image_folders": {},
        }


class File(NamedTuple):
    tree: Tree
    name: str

    def __str__(self) -> str:
        return self.tree.place(self.name)

    @property
    def base(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def folder(self) -> str:
        """With its closing slash, or empty."""
        return self.name[: self.name.rfind("/") + 1]

    @property
    def suffix(self) -> str:
        return suffix_of(self.base)

    @property
    def stem(self) -> str:
        return self.base.rpartition(".")[0] or self.base

    @property
    def path(self) -> Path:
        """For messages."""
        return Path(str(self))

    @property
    def address(self) -> str:
        return self.tree.address(self.name)

    def read(self) -> bytes:
        return self.tree.read(self.name)

    def text(self) -> str:
        return decoded_text(self.read(), self)


def folders_above(folder: str, levels: int) -> list[str]:
    """It, and then its parents. Those above a tree's root begin with "../"."""
    found = (posixpath.normpath(f"./{folder}{'../' * level}") for level in range(levels + 1))
    return ["" if name == "." else f"{name}/" for name in found]


def folders_of(names: Sequence[str]) -> dict[str, slice]:
    """Where each folder's own files are, among names in `folder_order`. Few are looked at."""
    places, start = {}, 0
    while start < len(names):
        folder = names[start][: names[start].rfind("/") + 1]

        def is_past(name: str, folder: str = folder) -> bool:
            return name[: name.rfind("/") + 1] != folder

        step = 1
        while start + step < len(names) and not is_past(names[start + step]):
            step *= 8
        bounds = start + step // 8, min(start + step, len(names))
        stop = bisect.bisect_left(names, True, *bounds, key=is_past)
        places[folder], start = slice(start, stop), stop
    return places


def folder_order(name: str) -> tuple[str, str, str]:
    """That of torchvision's ImageFolder: by top folder, then by folder, then by name."""
    folder, _, base = name.rpartition("/")
    return folder.partition("/")[0], folder, base


class Folder(Tree):
    """A folder on a local disk."""

    root: Path

    def __init__(self, root: Path) -> None:
        self.root, self.images, self.others = root, [], []
        self._prefix = os.path.join(os.path.abspath(root), "")

    @classmethod
    def listed(cls, root: Path, leave_out: Path | None = None) -> "Folder":
        """A folder that two links lead to is listed under both, since each may be a class."""
        tree, empty, found = cls(root), [], []
        for folder, entries in walk(root, repeats=True, ignored=LITTER, leave_out=leave_out):
            prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
            images, others = _images_and_others(entries)
            if prefix and all(entry.name[0] == "." for entry in entries):
                empty.append(prefix)
            images, others = ([prefix + n for n in sorted(names)] for names in (images, others))
            found.append(((prefix.partition("/")[0], prefix[:-1]), images, others))
        for _, images, others in sorted(found):
            tree.images += images
            tree.others += others
        tree.empty_folders = sorted(empty)
        return tree

    def read(self, name: str) -> bytes:
        try:
            with open(os.path.join(self._prefix, name), "rb") as file:
                return file.read()
        except OSError as error:
            raise unreadable(self.place(name), error) from None

    def files_in(self, folder: str) -> list[str]:
        """It may lie outside the root."""
        if folder not in (known := self._others_by_folder):
            known[folder] = []
            with suppress(OSError), os.scandir(self._prefix + folder) as entries:
                names = (e.name for e in entries if not has_image_suffix(e.name) and e.is_file())
                known[folder] = [folder + name for name in sorted(names) if name[0] != "."]
        return known[folder]

    def shard(self, names: Sequence[str], features: Features) -> Shard:
        return FileShard(self.root, names, features)

    def forms(self, names: Sequence[str]) -> list[ImageForm | None]:
        def some(start: int) -> list[ImageForm | None]:
            own = names[start : start + _FILES_AT_A_TIME]
            headers = _native.headers_of_files([os.fsencode(self._prefix + n) for n in own])
            return [
                ImageForm.of_header(header)
                if isinstance(header, tuple)
                else (form_of(self.read(name)) if header is None else None)
                for name, header in zip(own, headers, strict=True)
            ]

        starts = range(0, len(names), _FILES_AT_A_TIME)
        found = ordered_map(some, starts, 2 * usable_cpus(), "tonearm-headers")
        return [form for forms in found for form in forms]


@dataclass
class ImageFiles(Container):
    """Some of a tree's images, with their features."""

    kind: str
    name: str
    shards: dict[str, Shard]
    declaration: Declared
    omitted: Omissions = field(default_factory=Omissions)
    group: str | None = None
    kept_columns: Sequence[str] = ()
    has_bare_numbers: bool = False

    def __post_init__(self) -> None:
        self.splits = sorted(self.shards)
        captions = [
            key for name in CAPTION_KEYS for key in self.kept_columns if key.lower() == name
        ]
        if captions and (known := self.declaration.targets) is not None:
            with_caption: dict[str, Target] = {**known, "caption": Text(captions[0])}
            self.declaration = replace(self.declaration, targets=with_caption)

    def open(self, split: str, on_error: OnError) -> Source:
        source = Source([self.shards[split]])
        if source.damage and not on_error.skips:
            record = min(source.damage)
            more = f" So are {len(source.damage) - 1:,} more." if len(source.damage) > 1 else ""
            advice = (
                f"This image is unusable.{more} `tonearm verify` lists them, and "
                f"{option('on_error', 'skip')} leaves them out."
            )
            raise source.error(record, BadRecord(FailureKind.SCHEMA, source.damage[record]), advice)
        return source

    def declared(self, split: str) -> Declared:
        return self.declaration


def _images_and_others(entries: list[os.DirEntry[str]]) -> tuple[list[str], list[str]]:
    # In most folders every file is an image, which is quicker to see for all at once.
    plain = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    joined = "/" + "/".join(plain) + "/"
    suffix = joined[:-1].rpartition(".")[2]
    is_uniform = joined.count(f".{suffix}/") == len(entries) and "/." not in joined
    if is_uniform and suffix.lower() in _IMAGE_SUFFIXES:
        return plain, []
    images: list[str] = []
    others: list[str] = []
    for entry in entries:
        if (name := entry.name)[0] == ".":
            continue
        if name.rpartition(".")[2].lower() in _IMAGE_SUFFIXES and entry.is_file(
            follow_symlinks=False
        ):
            images.append(name)
        elif not leads_to_folder(entry):
            (images if _is_image(entry) else others).append(name)
    return images, others


def _is_image(entry: os.DirEntry[str]) -> bool:
    suffix = entry.name.rpartition(".")[2].lower()
    if entry.is_symlink() and not os.path.exists(entry.path):
        # A link that dangles, or leads in a circle, is a lost image.
        return suffix in _IMAGE_SUFFIXES
    # Opening a pipe would wait for ever.
    return entry.is_file() and (
        suffix in _IMAGE_SUFFIXES
        or (suffix not in _TEXT_SUFFIXES and format_of(read_head(Path(entry.path))) is not None)
    )


def by_split(tree: Tree, is_class: Callable[[str], bool]) -> dict[str, tuple[str, list[str]]]:
    """Each split's folder, with its closing slash, and its images. Others lie loose beside them."""
    groups: dict[str, tuple[str, list[str]]] = {}
    for top, split in _split_folders(tree, set(tree.image_folders), is_class).items():
        groups[split] = top, []
        inside = [folder for folder in tree.image_folders if folder.startswith(top)]
        # By class first, or "cat 2/" would come between "cat/" and "cat/more/".
        for folder in sorted(inside, key=lambda name: folder_order(name.removeprefix(top))):
            groups[split][1].extend(tree.images[tree.image_folders[folder]])
    return groups


def _split_folders(
    tree: Tree, folders: set[str], is_class: Callable[[str], bool]
) -> dict[str, str]:
    prefix = ""
    while True:
        inner = {folder.removeprefix(prefix) for folder in folders}
        tops = sorted({folder.partition("/")[0] for folder in inner} - {""})
        if all(map(is_class, tops)):
            break
        flat = {top for top in tops if f"{top}/" in inner}
        # Only a folder of folders can be called "seg_train". With images in it, it is a class.
        splits = [exact_split(_HOLDER.sub("", t)) if t in flat else split_named_in(t) for t in tops]
        named = dict(zip(tops, splits, strict=True))
        if all(splits) and len(set(splits)) == len(splits) and _are_of_one_set(tops):
            return {_unwrapped(f"{prefix}{top}/", folders): s for top, s in named.items()}
        nested = {top: split for top, split in named.items() if top not in flat}
        is_mixed = any(map(exact_split, nested)) and len(tops) > 1
        if is_mixed or {"train", "test"} <= {*nested.values()}:
            raise SchemaError(
                f"The folders in {tree.place(prefix)} may be splits or classes: {listing(tops)}. "
                "If they are splits, open one at a time. If they are classes, list them.",
                [{"classes": tops}],
            )
        # An archive often unpacks into one folder that holds the real tree.
        if len(tops) != 1 or flat or "" in inner:
            break
        prefix += f"{tops[0]}/"
    own_name = prefix[:-1].rpartition("/")[2] or _ARCHIVE_SUFFIX.sub("", tree.root.name)
    return {_unwrapped(prefix, folders): exact_split(own_name)}


def _are_of_one_set(tops: Sequence[str]) -> bool:
    """seg_train and seg_test are. bullet_train and crash_test may be classes."""
    rests = (re.sub(r"[\W\d_]", "", without_split_words(top)).lower() for top in tops)
    return len({_HOLDER.sub("", rest) for rest in rests} - {""}) <= 1 and (
        len(tops) > 1 or is_plain_split_name(tops[0])
    )


def _unwrapped(prefix: str, folders: set[str]) -> str:
    """Passes a lone folder such as train/train or train/images, which is no class."""
    while True:
        tops = {f.removeprefix(prefix).partition("/")[0] for f in folders if f.startswith(prefix)}
        top = min(tops)
        repeats = bool(top) and f"/{prefix}".endswith(f"/{top}/")
        if len(tops) > 1 or not (repeats or _HOLDER.fullmatch(top)):
            return prefix
        prefix += f"{top}/"
