"""`tonearm demo`."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import tonearm
from tonearm._cli.bench import describe_timing
from tonearm._cli.drawings import CLASSES, draw_picture
from tonearm._cli.terminal import working
from tonearm._loading.timing import time_loader

_PICTURES = 512


def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="A new or empty folder, to keep the records in.")
    ] = None,
) -> None:
    """Draw some pictures, pack them as TFRecords, then load and time them."""
    with ExitStack() as cleanup:
        folder = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise tonearm.UsageError(f"{folder} is in use. Give a new or empty folder.")
        print(tonearm.pack(_drawings(), folder, val_fraction=0.2))
        with working("Loading"):
            data = tonearm.Dataset(folder, split="train")
            loader = tonearm.Loader(data, 64, "imagenet_train", shuffle=True, world_size=1)
            timing = time_loader(loader, 2)
        print(f"\nLoaded them, shuffled and augmented, at {describe_timing(timing)}")


def _drawings() -> Iterator[tuple[bytes, str]]:
    rng = np.random.default_rng(0)
    for name in CLASSES * (_PICTURES // len(CLASSES)):
        jpeg = io.BytesIO()
        draw_picture(name, rng).save(jpeg, "JPEG", quality=90)
        yield jpeg.getvalue(), name
