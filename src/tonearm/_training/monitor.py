"""What a run shows while it goes: lines and a bar on stderr, and TensorBoard events."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from torch.utils.tensorboard import summary

from tonearm import _native
from tonearm._dataset.drawing import Levels, fitted
from tonearm._dataset.reader import some_images
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, option, printable
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._recipes.op import Op
from tonearm._recipes.plan import for_showing
from tonearm._schema.image import BYTE_RANGE
from tonearm._training.results import EpochResult, reported

EVENTS_FOLDER = "tensorboard"
_IMAGES = 8


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def say_table(rows: Mapping[str, str]) -> None:
    for heading, text in rows.items():
        say(f"{heading:<11}{text}")


class TensorBoardLog:
    """An event file, written from the caller's thread.

    PyTorch's SummaryWriter has a thread of its own, which prints a traceback if a write fails.
    """

    def __init__(self, folder: Path, step: int) -> None:
        if (link := folder / EVENTS_FOLDER).is_symlink():
            raise TonearmError(
                f"{printable(link)} is a link, and a run writes only in its own folder. Remove it."
            )
        # TensorBoard reads the files in the order of their names.
        self._path = folder / EVENTS_FOLDER / f"events.out.tfevents.{time.time():.6f}"
        self._write(file_version="brain.Event:2")
        # Hides what a killed run logged after its last checkpoint.
        self._write(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self._write(step=step, summary=summary.scalar(tag, value))  # type: ignore[no-untyped-call]

    def epoch(self, step: int, result: EpochResult) -> None:
        held_out = {
            f"validation/{name}": value for name, value in reported(result, result.metrics).items()
        }
        speed = {
            f"speed/{name}": getattr(result, name) for name in ("images_per_second", "data_wait")
        }
        self.scalars(step, held_out | speed)

    def images(self, step: int, data: Split, recipe: list[Op], seed: int, epoch: int) -> None:
        """A few records as they are stored, and as this epoch's draws leave them."""
        few, plans = data.evenly_spaced(_IMAGES), plans_of(for_showing(recipe), data.image)
        loader = EpochRunner(LoaderSpec(few, _IMAGES, plans, ("image",), seed=seed))
        loader.set_epoch(epoch)
        for (after,) in loader:
            size = after.shape[2:0:-1]
            for tag, images in (
                (("before", some_images(few)), ("after", after)) if len(after) else ()
            ):
                levels = Levels.fitting(images, BYTE_RANGE if images[0].dtype == np.uint8 else None)
                tiles = [fitted(levels.shown(image), max(size)).resize(size) for image in images]
                shown = np.stack(list(map(np.asarray, tiles)))
                grid = summary.image(f"augmentation/{tag}", shown, dataformats="NHWC")  # type: ignore[no-untyped-call]
                self._write(step=step, summary=grid)

    def _write(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields)
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.write(_native.frame(event.SerializeToString()))
        except OSError as error:
            raise TonearmError(
                f"{printable(self._path)} cannot be written: {error.strerror or error}. "
                f"The run can go on from its last checkpoint with {option('resume', True)}."
            ) from error
