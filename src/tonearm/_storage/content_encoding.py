"""Objects that are served with `Content-Encoding: gzip`. They are read as they are stored."""

import errno
import zlib
from contextlib import suppress

from tonearm._errors import printable

_GZIP_WINDOW_BITS = 31
_MOST_GUNZIPPED_BYTES = 256 << 20


def encoding_problem(encoding: str) -> str:
    return (
        f"the server compresses it as it is sent (Content-Encoding: {printable(encoding)}), which "
        "rules out range requests. Serve it without that encoding, or download it"
    )


def gunzipped_start(start: bytes, count: int) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(_GZIP_WINDOW_BITS).decompress(start, count)
    return b""


def is_gzipped_twice(start: bytes) -> bool:
    return gunzipped_start(start, 3) == b"\x1f\x8b\x08"


def gunzipped(content: bytes) -> bytes:
    inflater = zlib.decompressobj(_GZIP_WINDOW_BITS)
    with suppress(zlib.error):
        plain = inflater.decompress(content, _MOST_GUNZIPPED_BYTES)
        if inflater.eof and not inflater.unused_data:
            return plain
    raise OSError(errno.EIO, "its Content-Encoding is gzip, and it is damaged or too large")
