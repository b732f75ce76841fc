"""Recognising files and payloads that are not what was expected, to say so plainly."""

import re
from contextlib import suppress

from tonearm import _native
from tonearm._errors import TonearmError, printable
from tonearm._failures import BadRecord
from tonearm._records.compression import read_head, starts_with_record
from tonearm._storage.places import AnyPath, file_info, read_range

LFS_ADVICE = "It is a Git LFS pointer, not the data. Run `git lfs pull` to fetch the real file."

_CHECKPOINT = "part of a TensorFlow checkpoint"
_SIGNATURES = {
    # ArrayRecord is built on Riegeli, whose files all begin alike.
    bytes.fromhex("83af70d10d884a3f"): "an ArrayRecord or Riegeli file",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"\x89HDF\r\n": "an HDF5 file",
    b"\x93NUMPY": "a NumPy file",
    b"SQLite format 3": "an SQLite database",
    b"PK\x03\x04": "a ZIP archive",
}
# A checkpoint's index is a LevelDB table, which ends with these bytes.
_TABLE_FOOTER = bytes.fromhex("57fb808b247547db")
_CHECKPOINT_DATA = re.compile(r"(.+)\.data-\d{5}-of-(\d{5})")
_CHECKPOINT_PREFIX = re.compile(r"ckpt|checkpoint|variables|model|weights", re.IGNORECASE)
_OTHER_SERIES = re.compile(
    r"\.(array_?record|riegeli|bagz?|parquet|arrow|avro|csv|tsv|jsonl?|txt)-\d+-of-\d+(\.gz)?$",
    re.IGNORECASE,
)


def is_named_as_other_format(name: str) -> bool:
    return bool(
        _OTHER_SERIES.search(name) or _CHECKPOINT_DATA.fullmatch(name) or name.endswith(".index")
    )


def other_format(path: AnyPath) -> str | None:
    """What a file is, if something shows that it is no shard, not even a damaged one."""
    if not path.is_file() or starts_with_record(head := read_head(path)):
        return None
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return description
    if _is_checkpoint(path):
        return _CHECKPOINT
    named = _OTHER_SERIES.search(path.name)
    return f"a .{named[1]} file" if named and not is_lfs_pointer(head) else None


def refuse_other_format(path: AnyPath) -> None:
    if description := other_format(path):
        raise TonearmError(f"{printable(path)} is {description}, not a TFRecord file.")


def _is_checkpoint(path: AnyPath) -> bool:
    """Its data files are bare tensors, so only their names and their index can tell."""
    data = _CHECKPOINT_DATA.fullmatch(path.name)
    if data is None:
        return _is_table(path)
    if _is_table(path.parent / f"{data[1]}.index"):
        return True
    fellows = (path.parent / f"{data[1]}.data-{number:05}-of-{data[2]}" for number in (0, 1))
    return bool(_CHECKPOINT_PREFIX.search(data[1])) and not any(
        fellow.is_file() and starts_with_record(read_head(fellow)) for fellow in fellows
    )


def _is_table(path: AnyPath) -> bool:
    with suppress(OSError):
        if path.is_file() and (size := file_info(path).size) >= len(_TABLE_FOOTER):
            return read_range(path, size - len(_TABLE_FOOTER), size) == _TABLE_FOOTER
    return False


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")


def other_payload(payload: bytes) -> str | None:
    """What a record holds, unless it is an Example or a SequenceExample."""
    try:
        if (
            _native.parse_example(payload)
            or _native.parse_feature_lists(payload)
            or len(payload) <= 4
        ):
            return None
    except BadRecord:
        # It begins as an Example does, so it is a broken one.
        if payload.startswith(b"\x0a"):
            return None
    if payload.startswith(b"\x09") and payload[9:10] in b"\x10\x1a\x22\x2a":
        return "TensorBoard events"
    text = payload[:1000].decode(errors="replace")[:-3]
    return (
        "plain text"
        if "".join(text.split()).isprintable() and "\ufffd" not in text
        else "data of some other kind"
    )
