"""The Python forms of a tf.train.Example."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

Values: TypeAlias = npt.NDArray[np.int64] | npt.NDArray[np.float32] | list[bytes]
Example: TypeAlias = dict[str, Values]
Numbers: TypeAlias = npt.NDArray[np.int64]

FILENAME_KEYS = ("image/filename", "filename", "file_name", "image/file_name", "image_name")


def key_bytes(key: str) -> bytes:
    """The inverse of how keys are read, so that one that is not UTF-8 can still be asked for."""
    return key.encode(errors="surrogateescape")


def stored_filename(example: Example) -> str | None:
    for key in FILENAME_KEYS:
        if isinstance(values := example.get(key), list) and values:
            return values[0][:255].decode(errors="replace")
    return None
