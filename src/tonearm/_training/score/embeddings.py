"""Rows of features as a NumPy file, written as they come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tonearm._errors import unwritable
from tonearm._files import replacing
from tonearm._training.metrics import Floats


@contextmanager
def npy_file(path: Path) -> Iterator[Callable[[Floats], None]]:
    """Gives a function that adds N×D rows."""
    try:
        with replacing(path) as file:
            count = 0

            def write(rows: Floats) -> None:
                nonlocal count
                count += len(rows)
                # NumPy pads its header so that the first dimension can grow in place.
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, rows.shape[1])}
                file.seek(0)
                np.lib.format.write_array_header_1_0(file, header)
                file.seek(0, 2)
                file.write(rows.astype("<f4").tobytes())

            yield write
    except OSError as error:
        # The caller is reading records meanwhile, and their failure is not this file's.
        if error.filename != str(path):
            raise
        raise unwritable(path, error) from error
