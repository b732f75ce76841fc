"""What a run shows while it goes: lines and a bar on stderr, and TensorBoard events."""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from tonearm._dataset.split import Split
from tonearm._errors import printable
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._recipes.op import Op
from tonearm._recipes.plan import for_showing
from tonearm._training.results import EpochResult

_PICTURES = 8


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def say_table(rows: Mapping[str, str]) -> None:
    for heading, text in rows.items():
        say(f"{heading:<11}{text}")


class TensorBoardLog:
    def __init__(self, folder: Path, step: int) -> None:
        # Hides what a killed run logged after its last checkpoint.
        self._writer = SummaryWriter(
            str(folder / "tensorboard"), purge_step=step + 1, flush_secs=20
        )

    def close(self) -> None:
        self._writer.close()

    def scalars(self, step: int, values: Mapping[str, float | None]) -> None:
        for tag, value in values.items():
            if value is not None:
                self._writer.add_scalar(tag, value, step)

    def epoch(self, step: int, result: EpochResult) -> None:
        held_out = {
            f"validation/{name}": getattr(result, name) for name in ("loss", "top1", "top3")
        }
        speed = {
            f"speed/{name}": getattr(result, name) for name in ("images_per_second", "data_wait")
        }
        self.scalars(step, held_out | speed)
        self._writer.flush()

    def pictures(self, step: int, data: Split, recipe: list[Op], seed: int, epoch: int) -> None:
        """A few records as they are stored, and as this epoch's draws leave them."""
        few, plans = data.evenly_spaced(_PICTURES), plans_of(for_showing(recipe))
        loader = EpochRunner(LoaderSpec(few, _PICTURES, plans, ("display", "image"), seed=seed))
        loader.set_epoch(epoch)
        for before, after in loader:
            if len(after):
                values = np.nan_to_num(after.astype(np.float32))
                values -= values.min(axis=(1, 2, 3), keepdims=True)
                values /= np.maximum(values.max(axis=(1, 2, 3), keepdims=True), 1e-9)
                for tag, images in (("before", before), ("after", values)):
                    self._writer.add_images(f"augmentation/{tag}", images, step, dataformats="NHWC")
