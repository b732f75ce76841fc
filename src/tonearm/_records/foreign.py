"""Recognising files and payloads that are not what was expected, to say so plainly."""

from tonearm import _native
from tonearm._failures import BadRecord

LFS_ADVICE = "It is a Git LFS pointer, not the data. Run `git lfs pull` to fetch the real file."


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
