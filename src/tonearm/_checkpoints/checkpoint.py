"""`tonearm.read_checkpoint`: from whatever a user names to the files of one checkpoint."""

import functools
import gzip
import os
import posixpath
import re
import tarfile
import tempfile
import weakref
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from google.protobuf import text_encoding

from tonearm._checkpoints.table import CheckpointFile, is_table, local_file
from tonearm._checkpoints.tensors import Shape, Tensor, Variable, open_version1, open_version2
from tonearm._errors import TonearmError, UnsupportedRecord, counted, listing, printable, unreadable
from tonearm._records.compression import require_sane_inflation
from tonearm._storage.places import local_path

# The text file in which a Saver names its latest checkpoint.
_STATE = "checkpoint"
_LATEST = re.compile(r"""^ *model_checkpoint_path *: *(["'])(.*)\1\s*$""", re.MULTILINE)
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
    """Whether `path` is meant as a checkpoint, intact or not. This unpacks nothing."""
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
    named = folder / latest
    if (found is None or not posixpath.isabs(latest)) and os.path.isdir(named.parent):
        found = _named(_folder_tree(named.parent), named.name) or found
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
        found = _LATEST.search(state.head(_LONGEST_STATE).decode("utf-8-sig"))
        path = text_encoding.CUnescape(found[2]) if found else None
    except ValueError as error:
        raise TonearmError(f"{state.name} is cut short or damaged: {printable(error)}.") from None
    if path is None:
        raise TonearmError(
            f"{state.name} is cut short or damaged: it has no model_checkpoint_path."
        )
    # A Saver on Windows writes backslashes.
    return os.fsdecode(path).replace("\\", "/")


def _latest_is_missing(tree: FileTree, latest: str) -> TonearmError:
    present = listing(_prefixes(tree))
    advice = f" Give the path of one that is there: {present}." if present else ""
    return TonearmError(
        f"The `checkpoint` file in {tree.name} names {printable(latest)}, which is missing.{advice}"
    )


_GZIP_MAGIC = b"\x1f\x8b\x08"
_TAR_MAGIC = b"ustar"
_TAR_MAGIC_AT = 257
_CHUNK_BYTES = 1 << 20
_MAX_MEMBERS = 10_000


def is_archive(file: CheckpointFile) -> bool:
    head = file.head(_TAR_MAGIC_AT + len(_TAR_MAGIC))
    return head.startswith(_GZIP_MAGIC) or head[_TAR_MAGIC_AT:] == _TAR_MAGIC


def archive_members(path: Path) -> dict[str, CheckpointFile]:
    """Its regular files, by their paths within it. Links are passed over."""
    name = printable(path)
    try:
        archive = _OpenArchive(path)
        members = archive.members()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TonearmError(f"{name} is cut short or damaged: {printable(error)}.") from None
    # tarfile lets the last four through for headers whose numbers are absurd.
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        raise TonearmError(
            f"{name} is cut short or damaged, or is not a tar archive: {printable(error)}."
        ) from None
    except UnsupportedRecord as refusal:
        raise TonearmError(f"{name} cannot be unpacked: {refusal}.") from None
    except OSError as error:
        raise TonearmError(
            f"{name} cannot be unpacked in {printable(tempfile.gettempdir())}: "
            f"{error.strerror or error}. TMPDIR chooses another folder."
        ) from error
    if len(members) > _MAX_MEMBERS:
        raise TonearmError(f"{name} has over {_MAX_MEMBERS:,} members. Unpack it first.")
    return {
        posixpath.normpath(member.name): CheckpointFile(
            f"{printable(member.name)} in {name}",
            member.size,
            functools.partial(archive.pread, member.offset_data),
        )
        for member in members
        if member.isreg() and not member.issparse()
    }


class _OpenArchive:
    """The plain tar, which stays open for as long as any of its members is in use.

    It is inflated into one temporary file that has no name, and its members are read as ranges.
    No name in an archive ever becomes a path, so none can lead anywhere.
    """

    def __init__(self, path: Path) -> None:
        self._file: IO[bytes]
        with path.open("rb") as stored:
            is_compressed = stored.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            self._file = tempfile.TemporaryFile() if is_compressed else path.open("rb")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            if is_compressed:
                stored.seek(0)
                # Reading to the end verifies gzip's checksum.
                with gzip.open(stored) as inflated:
                    while chunk := inflated.read(_CHUNK_BYTES):
                        self._file.write(chunk)
                        require_sane_inflation(self._file.tell(), stored.tell())
                self._file.seek(0)

    def members(self) -> list[tarfile.TarInfo]:
        members: list[tarfile.TarInfo] = []
        with tarfile.open(fileobj=self._file, mode="r:") as tar:
            while len(members) <= _MAX_MEMBERS and (member := tar.next()):
                members.append(member)
            # tarfile takes a damaged header, or a cut, for the end.
            has_ended = self.pread(tar.offset, 0, tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
        if len(members) <= _MAX_MEMBERS and not has_ended:
            raise tarfile.ReadError("it has no end marker after its last intact member")
        return members

    def pread(self, start: int, offset: int, length: int) -> bytes:
        chunks = []
        # One call gives at most 2 GiB.
        while length and (chunk := os.pread(self._file.fileno(), length, start + offset)):
            chunks.append(chunk)
            offset, length = offset + len(chunk), length - len(chunk)
        return b"".join(chunks)


class TensorFlowCheckpoint(Mapping[str, Tensor]):
    """Each lookup reads the tensor, verifies its checksum and gives a new array."""

    def __init__(self, name: str, variables: dict[str, Variable]) -> None:
        self.name = name
        self._variables = dict(sorted(variables.items()))

    @property
    def shapes(self) -> dict[str, Shape]:
        """Each tensor's shape, without reading any of them."""
        return {name: variable.shape for name, variable in self._variables.items()}

    def __getitem__(self, name: str) -> Tensor:
        return self._variables[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return f"<TensorFlow checkpoint {self.name!r} of {counted(len(self), 'tensor')}>"


def read_checkpoint(path: str | os.PathLike[str]) -> TensorFlowCheckpoint:
    """Open a TensorFlow checkpoint as a lazy, read-only mapping from name to NumPy array.

    Each lookup reads one tensor and verifies its checksum. The mapping's `shapes` gives every
    tensor's shape without reading it. This needs neither TensorFlow nor PyTorch.

    Args:
        path: The checkpoint's prefix, any of its files, a folder that has a `checkpoint` file, a
            SavedModel, or a `.tar.gz` of any of these.
    """
    files = locate_checkpoint(local_path(path, "A checkpoint"))
    if files.is_version2:
        variables = open_version2(files.file(".index"), files.file)
    else:
        variables = open_version1(files.version1_shards())
    return TensorFlowCheckpoint(posixpath.basename(files.prefix), variables)
