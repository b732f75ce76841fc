"""`tonearm demo`."""

import io
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import tonearm
from tonearm._cli.bench import describe_timing
from tonearm._cli.drawings import CLASSES, draw_picture
from tonearm._cli.terminal import working
from tonearm._errors import printable
from tonearm._loading.timing import time_loader

_PICTURES = 512
_SHARDS = 4


def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(
            help="A new or empty folder to keep the records in. By default, none are kept."
        ),
    ] = None,
) -> None:
    """Draw some pictures, write them as TFRecords, then load and time them."""
    with ExitStack() as cleanup:
        folder = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise tonearm.UsageError(f"{folder} is in use. Give a new or empty folder.")
        with working("Drawing"):
            _write_records(folder)
        data = tonearm.Dataset(folder, split="train")
        print(f"Wrote {len(data)} pictures to {printable(folder)}: {', '.join(data.classes or [])}")
        with working("Loading"):
            loader = tonearm.Loader(data, 64, "imagenet_train", shuffle=True, world_size=1)
            timing = time_loader(loader, 2)
        print(f"Loaded them, shuffled and augmented, at {describe_timing(timing)}")


def _write_records(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for shard in range(_SHARDS):
        name = f"shapes_train_{shard:05d}-of-{_SHARDS:05d}.tfrecord"
        with tonearm.Writer(folder / name) as writer:
            for label in rng.integers(0, len(CLASSES), _PICTURES // _SHARDS):
                jpeg = io.BytesIO()
                draw_picture(CLASSES[label], rng).save(jpeg, "JPEG", quality=90)
                writer.write({"image/encoded": jpeg.getvalue(), "image/class/label": label})
    lines = (f"{label}:{name}\n" for label, name in enumerate(CLASSES))
    (folder / "labels.txt").write_text("".join(lines))
