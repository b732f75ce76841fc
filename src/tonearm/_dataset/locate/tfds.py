"""How TensorFlow Datasets names its shards and folders."""

import json
import re
from contextlib import suppress

from tonearm._storage.places import AnyPath

SHARD_NAME = re.compile(r"(?P<dataset>\w+)-(?P<split>[\w-]+)\.tfrecord-\d+-of-\d+")
_UNFINISHED_FOLDER = re.compile(r"incomplete\..+|.+\.incomplete\w*")
_UNFINISHED_FILE = re.compile(r"incomplete\.[0-9a-fA-F]{32}\..+|.+\.incomplete\w*")


def is_unfinished(parts: tuple[str, ...]) -> bool:
    """Whether a file's path shows that TFDS is still writing it, or stopped while it was."""
    return bool(parts) and (
        any(map(_UNFINISHED_FOLDER.fullmatch, parts[:-1]))
        or _UNFINISHED_FILE.fullmatch(parts[-1]) is not None
    )


def edition_in(folder: AnyPath) -> str | None:
    """The config and version in a folder's dataset_info.json, or None if there is no such file."""
    path = folder / "dataset_info.json"
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and isinstance(info := json.loads(path.read_bytes()), dict):
            return "/".join(str(info[name]) for name in ("configName", "version") if name in info)
    return None
