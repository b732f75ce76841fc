"""The training loop."""

import copy
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tonearm import _native
from tonearm._dataset.dataset import Dataset
from tonearm._errors import TonearmError, UsageError
from tonearm._loading.loader import Loader
from tonearm._progress import progress_bar
from tonearm._recipes.op import Op
from tonearm._records.features import Numbers
from tonearm._training import checkpoints
from tonearm._training.checkpoints import Progress, Tally
from tonearm._training.interrupts import deferred_interrupt
from tonearm._training.metrics import Scores
from tonearm._training.models import head_of, mixed_precision, to_input
from tonearm._training.monitor import Board, say
from tonearm._training.results import EpochResult
from tonearm._training.run_folder import BEST, CHECKPOINT, LAST, Run
from tonearm._training.sampling import balanced_order
from tonearm._training.settings import Settings

_STEPS_BETWEEN_SCALARS = 20


@dataclass(frozen=True)
class Setup:
    """What a run needs that is not stored in its folder."""

    folder: Path
    data: Dataset
    validation: Dataset | None
    # The training label for each validation label, where they differ.
    renumbering: Numbers | None
    recipe: list[Op]
    device: torch.device
    threads: int | None
    checkpoint_seconds: float


class Trainer:
    def __init__(self, run: Run, model: nn.Module, setup: Setup) -> None:
        self._run = run
        self._setup = setup
        self._settings = settings = run.settings
        self._model = model.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._trained = head_of(model) if settings.freeze else model
        model.requires_grad_(False)
        self._trained.requires_grad_(True)
        self._optimizer = _optimizer(self._trained, settings)
        self._precision = mixed_precision(setup.device)
        self._scaler = torch.amp.GradScaler(enabled=self._precision == torch.float16)
        self._loader = Loader(
            setup.data,
            settings.batch_size,
            setup.recipe,
            shuffle=True,
            seed=settings.seed,
            # A last batch of one or two would upset batch normalisation.
            drop_last=True,
            fields=("image", "label", "index"),
            threads=setup.threads,
            world_size=1,
            order=balanced_order(setup.data.labels, settings.seed) if settings.balanced else None,
        )
        self._steps_per_epoch = len(self._loader)
        self._progress = Progress()
        self._saved_at = time.monotonic()
        self._interrupted = threading.Event()

    def try_shapes(self, training: list[int], validation: list[int]) -> None:
        """So that a model which cannot take its input fails before anything is written."""
        before = copy.deepcopy(self._model.state_dict())
        for shape, trains in ((training, True), (validation, False)):
            self._model.eval()
            self._trained.train(trains)
            batch = np.zeros((min(self._settings.batch_size, 2), *shape), np.float32)
            try:
                with torch.no_grad():
                    self._forward(batch)
            except (RuntimeError, ValueError, AssertionError) as error:
                raise UsageError(
                    f"The model cannot take {batch.shape}: {str(error).splitlines()[0]}. "
                    "Check --size, the recipes and --batch-size."
                ) from None
        self._model.load_state_dict(before)

    def resume(self) -> None:
        path = self._setup.folder / CHECKPOINT
        self._progress = checkpoints.load_checkpoint(path, self._model, self._optimizer)
        self._loader.load_state_dict(self._progress.loader)
        if self._progress.scaler:
            self._scaler.load_state_dict(self._progress.scaler)
        total = self._settings.epochs * self._steps_per_epoch
        say(f"Resuming at step {self._progress.step:,} of {total:,}.")

    def train(self) -> None:
        progress, setup, epochs = self._progress, self._setup, self._settings.epochs
        self._run.history = progress.history
        with (
            deferred_interrupt() as self._interrupted,
            closing(Board(setup.folder, progress.step)) as board,
        ):
            while (epoch := len(progress.history)) < epochs:
                heading = f"epoch {epoch + 1}/{epochs}"
                # A run that was stopped while it validated has no steps left in this epoch.
                if remaining := (epoch + 1) * self._steps_per_epoch - progress.step:
                    if remaining == self._steps_per_epoch:
                        board.pictures(
                            progress.step + 1, setup.data, setup.recipe, self._settings.seed, epoch
                        )
                    with progress_bar(heading, self._steps_per_epoch) as advance:
                        advance(self._steps_per_epoch - remaining)
                        self._train_epoch(epoch, board, advance)
                result = self._summary(epoch, self._validate())
                progress.history.append(result)
                progress.tally = Tally()
                say(f"{heading}  {result}")
                board.epoch(progress.step, result)
                if self._run.best is result:
                    checkpoints.save_tensors(setup.folder / BEST, self._model.state_dict())
                self.save()

    def _train_epoch(self, epoch: int, board: Board, advance: Callable[..., None]) -> None:
        progress, tally = self._progress, self._progress.tally
        # Frozen layers keep their batch statistics too.
        self._model.eval()
        self._trained.train()
        began = time.perf_counter()
        for images, labels, indices in self._loader:
            tally.waiting += time.perf_counter() - began
            rate = self._settings.rate_at(progress.step, self._steps_per_epoch)
            # Skipped records can leave too few.
            if (count := len(labels)) >= min(2, self._settings.batch_size):
                loss, top1, top3 = self._step(images, labels, indices, rate)
                tally.images += count
                tally.loss += loss * count
                tally.top1 += top1
                tally.top3 += top3
                if progress.step % _STEPS_BETWEEN_SCALARS == 0:
                    values = {"loss": loss, "top1": top1 / count, "top3": top3 / count, "lr": rate}
                    board.scalars(progress.step + 1, {f"train/{n}": v for n, v in values.items()})
            progress.step += 1
            tally.seconds += time.perf_counter() - began
            advance(1, str(self._summary(epoch, None)))
            self._stop_if_asked()
            if time.monotonic() - self._saved_at >= self._setup.checkpoint_seconds:
                self.save()
            began = time.perf_counter()

    def _step(self, images: Any, labels: Numbers, indices: Numbers, rate: float) -> list[float]:
        """The loss, and the counts of top-1 and top-3 hits."""
        device = self._setup.device
        # Seeded by the step, dropout needs no saved state to repeat after a resume.
        seed_torch(_native.sample_key(self._settings.seed, self._progress.step, 0, 0), device)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["boost"]
        targets = torch.from_numpy(labels).to(device)
        logits = self._forward(images)
        loss = nn.functional.cross_entropy(
            logits, targets, label_smoothing=self._settings.label_smoothing
        )
        best = logits.detach().topk(min(3, logits.shape[1])).indices == targets[:, None]
        numbers: list[float] = torch.stack([loss.detach(), best[:, 0].sum(), best.sum()]).tolist()
        if not math.isfinite(numbers[0]):
            raise self._not_finite(self._setup.data, images, indices)
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return numbers

    def _forward(self, images: Any) -> torch.Tensor:
        device = self._setup.device
        with torch.autocast(device.type, self._precision, enabled=self._precision is not None):
            logits: torch.Tensor = self._model(to_input(images, device))
        return logits.float()

    def _not_finite(self, data: Dataset, images: Any, indices: Numbers) -> TonearmError:
        sound = np.isfinite(images).reshape(len(images), -1).all(axis=1)
        if not sound.all():
            problem = "its pixels are not all finite, and so neither is the loss"
            return data._records.table.error(int(indices[sound.argmin()]), problem, "")
        return TonearmError(
            f"The loss is not finite at step {self._progress.step + 1:,}, so the weights have "
            f"diverged. Start again with an --lr below {self._settings.lr:g}, and check that the "
            f"recipe scales the pixels (they reach {float(np.abs(images).max()):.3g})."
        )

    def _validate(self) -> Scores | None:
        data, settings = self._setup.validation, self._settings
        if data is None:
            return None
        loader = Loader(
            data,
            settings.batch_size,
            settings.eval_recipe,
            fields=("image", "label", "index"),
            threads=self._setup.threads,
            world_size=1,
        )
        self._model.eval()
        parts = []
        with progress_bar("validating", len(loader)) as advance, torch.no_grad():
            for images, labels, indices in loader:
                if len(labels):
                    logits = self._forward(images).cpu().numpy()
                    if not np.isfinite(logits).all():
                        raise self._not_finite(data, images, indices)
                    if self._setup.renumbering is not None:
                        labels = self._setup.renumbering[labels]
                    parts.append(Scores.of(logits, labels, indices))
                advance(1)
                self._stop_if_asked()
        return Scores.join(parts) if parts else None

    def _summary(self, epoch: int, scores: Scores | None) -> EpochResult:
        tally = self._progress.tally
        images, seconds = max(tally.images, 1), max(tally.seconds, 1e-9)
        return EpochResult(
            epoch + 1,
            tally.loss / images,
            tally.top1 / images,
            tally.top3 / images,
            float(scores.loss.mean()) if scores else None,
            scores.top(1) if scores else None,
            scores.top(3) if scores else None,
            tally.images / seconds,
            tally.waiting / seconds,
            tally.seconds,
        )

    def _stop_if_asked(self) -> None:
        if self._interrupted.is_set():
            self.save()
            say(f"Stopped after step {self._progress.step:,}. Add --resume to go on.")
            raise KeyboardInterrupt

    def save(self) -> None:
        """The checkpoint goes last: resuming from the one before writes the others again."""
        folder, progress = self._setup.folder, self._progress
        progress.loader, progress.scaler = self._loader.state_dict(), self._scaler.state_dict()
        checkpoints.save_tensors(folder / LAST, self._model.state_dict())
        self._run.save(folder)
        checkpoints.save_checkpoint(folder / CHECKPOINT, self._model, self._optimizer, progress)
        self._saved_at = time.monotonic()


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


def _optimizer(model: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    head = list(head_of(model).parameters()) if settings.head_boost != 1 else []
    rest = [p for p in model.parameters() if not any(p is other for other in head)]
    groups = [
        {
            "params": [p for p in parameters if (p.ndim > 1) == decays],
            # Biases and normalisation scales are not decayed.
            "weight_decay": settings.weight_decay * decays,
            "boost": boost,
        }
        for parameters, boost in ((rest, 1), (head, settings.head_boost))
        for decays in (True, False)
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.lr, settings.momentum)
    return (torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW)(
        groups, settings.lr
    )
