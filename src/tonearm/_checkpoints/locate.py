"""From whatever a user names to the files of one checkpoint."""

import os
import posixpath
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from tonearm._checkpoints.archive import archive_members, is_archive
from tonearm._checkpoints.files import CheckpointFile, local_file
from tonearm._checkpoints.table import is_table
from tonearm._errors import TonearmError, listing, printable, unreadable
from tonearm._schema.label_map import TextFormatError, parse_text_format

# The text file in which a Saver names its latest checkpoint.
_STATE = "checkpoint"
_LONGEST_STATE = 4 << 20
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_VARIABLES = "variables/variables"
_V2_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_V1_SHARD_SUFFIX = re.compile(r"-(\d{5}|\?{5})-of-(\d{5})$")
_USUAL_NAME = re.compile(r"\.ckpt(-\d+)?$")
_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")
# A zip file, and the pickles of PyTorch's older format.
_PYTORCH_MAGIC = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")


@dataclass(frozen=True)
class FileTree:
    """The files of a folder or an archive, by relative path."""

    # As messages show it.
    name: str
    paths: Collection[str]
    open: Callable[[str], CheckpointFile]


@dataclass(frozen=True)
class CheckpointFiles:
    """The files in `tree` whose paths begin with `prefix`."""

    tree: FileTree
    prefix: str

    @property
    def is_version2(self) -> bool:
        return f"{self.prefix}.index" in self.tree.paths

    def file(self, suffix: str) -> CheckpointFile:
        if (path := self.prefix + suffix) not in self.tree.paths:
            raise TonearmError(
                f"The checkpoint in {self.tree.name} is incomplete: {printable(path)} is missing."
            )
        return self.tree.open(path)

    def version1_shards(self) -> list[CheckpointFile]:
        if self.prefix in self.tree.paths:
            return [self.file("")]
        suffixes = [
            path[len(self.prefix) :] for path in self.tree.paths if _prefix_of(path) == self.prefix
        ]
        counts = {int(match[2]) for match in map(_V1_SHARD_SUFFIX.match, suffixes) if match}
        if not counts:
            # Only a data file or a .meta file is there, so this names the missing index.
            return [self.file(".index")]
        if len(counts) > 1:
            raise TonearmError(
                f"{self.tree.name} holds shards of {len(counts)} checkpoints that are all called "
                f"{printable(self.prefix)}. Move the others away."
            )
        count = counts.pop()
        return [self.file(f"-{number:05}-of-{count:05}") for number in range(max(count, 1))]


def locate_checkpoint(path: Path) -> CheckpointFiles:
    if path.is_dir() and not Path(f"{path}.index").exists():
        return _in_folder(path)
    if path.is_file():
        file = local_file(path)
        if not is_table(file) and not _V2_SUFFIX.search(path.name):
            if path.name == _STATE or path.name in _SAVED_MODELS:
                return _in_folder(path.parent)
            if is_archive(file) or path.name.lower().endswith(_ARCHIVE_SUFFIXES):
                members = archive_members(path)
                return _in_archive(FileTree(file.name, members, members.__getitem__))
            if file.head(4) in _PYTORCH_MAGIC:
                raise TonearmError(
                    f"{file.name} is a zip file or one of PyTorch's pickles, not a TensorFlow "
                    "checkpoint. tonearm never opens a pickle."
                )
    found = _named(_folder_tree(path.parent), path.name) if path.parent.is_dir() else None
    if found is None:
        raise TonearmError(f"{printable(path)}: no file or checkpoint has that name.")
    return found


def looks_like_checkpoint(path: Path) -> bool:
    """Whether `path` is meant as a checkpoint, sound or not. This unpacks nothing."""
    if os.path.exists(f"{path}.index"):
        return True
    if path.is_dir():
        tree = _folder_tree(path)
        return _STATE in tree.paths or bool(_prefixes(tree))
    name = path.name
    if _USUAL_NAME.search(_prefix_of(name)) or name.lower().endswith(_ARCHIVE_SUFFIXES):
        return True
    if path.is_file():
        file = local_file(path)
        is_part = name in (_STATE, *_SAVED_MODELS) or _V2_SUFFIX.search(name) is not None
        return is_part or is_table(file) or is_archive(file)
    return path.parent.is_dir() and _prefix_of(name) in _prefixes(_folder_tree(path.parent), name)


def _folder_tree(folder: Path) -> FileTree:
    try:
        with os.scandir(folder) as entries:
            paths = {entry.name for entry in entries if entry.is_file()}
    except OSError as error:
        raise unreadable(folder, error) from error
    paths |= {f"variables/{path.name}" for path in folder.glob(f"{_SAVED_VARIABLES}.*")}
    return FileTree(printable(folder.absolute()), paths, lambda path: local_file(folder / path))


def _prefix_of(path: str) -> str:
    suffix = _V2_SUFFIX.search(path) or _V1_SHARD_SUFFIX.search(path)
    return path[: suffix.start()] if suffix else path


def _named(tree: FileTree, name: str) -> CheckpointFiles | None:
    """The checkpoint of which `name` is the prefix, a file, or the pattern of the shards."""
    if f"{name}.index" in tree.paths:
        return CheckpointFiles(tree, name)
    prefix = _prefix_of(name)
    if any(_prefix_of(path) == prefix for path in tree.paths):
        return CheckpointFiles(tree, prefix)
    return None


def _prefixes(tree: FileTree, starting: str = "") -> list[str]:
    prefixes = set()
    for path in tree.paths:
        prefix = _prefix_of(path)
        # macOS keeps each file's attributes under a name that begins so.
        if posixpath.basename(path).startswith("._") or not prefix.startswith(_prefix_of(starting)):
            continue
        is_version2 = _V2_SUFFIX.search(path) is not None and not path.endswith(".meta")
        if is_version2 or _USUAL_NAME.search(prefix) or is_table(tree.open(path)):
            prefixes.add(prefix)
    return sorted(prefixes)


def _in_folder(folder: Path) -> CheckpointFiles:
    tree = _folder_tree(folder)
    if _STATE not in tree.paths:
        return _only_one(tree)
    latest = _latest(tree.open(_STATE))
    # A Saver may write an absolute path, which is out of date once the folder is copied or moved.
    found = _named(tree, posixpath.basename(latest))
    stated = folder / latest
    if (found is None or not posixpath.isabs(latest)) and os.path.isdir(stated.parent):
        found = _named(_folder_tree(stated.parent), stated.name) or found
    if found is None:
        raise _latest_is_missing(tree, latest)
    return found


def _in_archive(tree: FileTree) -> CheckpointFiles:
    states = [path for path in tree.paths if posixpath.basename(path) == _STATE]
    if len(states) != 1:
        return _only_one(tree)
    latest = _latest(tree.open(states[0]))
    folder = posixpath.dirname(states[0])
    for name in (latest, posixpath.basename(latest)):
        if found := _named(tree, posixpath.normpath(posixpath.join(folder, name))):
            return found
    raise _latest_is_missing(tree, latest)


def _only_one(tree: FileTree) -> CheckpointFiles:
    prefixes = _prefixes(tree)
    if not prefixes:
        raise TonearmError(f"{tree.name} holds no TensorFlow checkpoint.")
    if len(prefixes) > 1:
        raise TonearmError(
            f"{tree.name} holds {len(prefixes)} checkpoints: {listing(prefixes)}. Give the path "
            "of one, after unpacking it if this is an archive."
        )
    return CheckpointFiles(tree, prefixes[0])


def _latest(state: CheckpointFile) -> str:
    try:
        text = state.head(_LONGEST_STATE).decode("utf-8-sig")
        field = parse_text_format(text).single("model_checkpoint_path")
    except (TextFormatError, UnicodeDecodeError) as error:
        raise TonearmError(f"{state.name} is cut short or damaged: {printable(error)}.") from None
    if field is None or not isinstance(field.value, bytes):
        raise TonearmError(
            f"{state.name} is cut short or damaged: it has no model_checkpoint_path."
        )
    # A Saver on Windows writes backslashes.
    return os.fsdecode(field.value).replace("\\", "/")


def _latest_is_missing(tree: FileTree, latest: str) -> TonearmError:
    present = listing(_prefixes(tree))
    advice = f" Give the path of one that is there: {present}." if present else ""
    return TonearmError(
        f"The `checkpoint` file in {tree.name} names {printable(latest)}, which is missing.{advice}"
    )
