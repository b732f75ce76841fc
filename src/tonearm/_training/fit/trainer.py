"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch import nn

from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError
from tonearm._failures import FailureKind, Refusal
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.frameworks.choice import choose_framework
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._progress import progress_bar
from tonearm._recipes.op import Op
from tonearm._records.features import Numbers
from tonearm._training.data import LabelledSplit
from tonearm._training.fit import checkpoints
from tonearm._training.fit.checkpoints import EpochTotals, Progress
from tonearm._training.fit.interrupts import Interrupt, deferred_interrupt
from tonearm._training.fit.monitor import TensorBoardLog, say
from tonearm._training.fit.sampling import balanced_order
from tonearm._training.fit.stepper import Stepper
from tonearm._training.metrics import Scores, ScoresBuffer
from tonearm._training.models.networks import to_input
from tonearm._training.process_group import ProcessGroup
from tonearm._training.results import EpochResult
from tonearm._training.run_folder import BEST, CHECKPOINT, LAST, Run
from tonearm._training.settings import Settings

T = TypeVar("T")

_STEPS_BETWEEN_SCALARS = 20
_FIELDS = ("image", "label", "index")


@dataclass(frozen=True)
class Setup:
    """What a run needs that is not stored in its folder."""

    folder: Path
    data: LabelledSplit
    validation: Split | None
    # The training label for each validation label, where they differ.
    renumbering: Numbers | None
    recipe: list[Op]
    device: torch.device
    threads: int | None
    checkpoint_seconds: float
    cache: str | None
    cache_bytes: int | None
    group: ProcessGroup


class Trainer:
    def __init__(self, run: Run, model: nn.Module, setup: Setup) -> None:
        self._run = run
        self._setup = setup
        self._settings = settings = run.settings
        self._group = setup.group
        self._stepper = Stepper(model, settings, setup.device, setup.group)
        self._model = self._stepper.model
        spec = LoaderSpec(
            setup.data.split,
            settings.batch_size,
            plans_of(setup.recipe),
            _FIELDS,
            choose_framework("torch", setup.device),
            shuffle="blocks" if settings.shuffle == "blocks" else True,
            seed=settings.seed,
            # A last batch of one or two would upset batch normalisation.
            drop_last=True,
            threads=setup.threads,
            cache=setup.cache,
            cache_bytes=setup.cache_bytes,
            order=balanced_order(setup.data.labels, settings.seed) if settings.balanced else None,
            rank=setup.group.rank,
            world_size=setup.group.size,
            # A step is the same on any number of ranks, so that a run can go on with another.
            is_global_batch=True,
        )
        self._loader = EpochRunner(spec)
        self._steps_per_epoch = len(self._loader)
        self._validation = _validation_loader(setup, settings)
        self._progress = Progress()
        self._saved_at = time.monotonic()
        self._interrupt = Interrupt()

    def try_shapes(self, training: list[int], validation: list[int]) -> None:
        """So that a model which cannot take its input fails before anything is written."""
        before = copy.deepcopy(self._model.state_dict())
        for shape, trains in ((training, True), (validation, False)):
            self._stepper.set_training(trains)
            batch = np.zeros((min(self._settings.batch_size, 2), *shape), np.float32)
            try:
                self._stepper.logits(to_input(batch, self._setup.device))
            except (RuntimeError, ValueError, AssertionError) as error:
                raise UsageError(
                    f"The model cannot take {batch.shape}: {str(error).splitlines()[0]}. "
                    "Check --size, the recipes and --batch-size."
                ) from None
        self._model.load_state_dict(before)

    def resume(self) -> None:
        path = self._setup.folder / CHECKPOINT
        stepper = self._stepper
        self._progress = checkpoints.load_checkpoint(path, self._model, stepper.optimizer)
        self._loader.load_state_dict(self._progress.loader)
        if self._progress.scaler:
            stepper.scaler.load_state_dict(self._progress.scaler)
        total = self._settings.epochs * self._steps_per_epoch
        self._say(f"Resuming at step {self._progress.step:,} of {total:,}.")

    def train(self) -> None:
        progress, setup, epochs = self._progress, self._setup, self._settings.epochs
        self._run.history = progress.history
        with deferred_interrupt() as self._interrupt:
            log = TensorBoardLog(setup.folder, progress.step) if self._group.leads else None
            while (epoch := len(progress.history)) < epochs:
                heading = f"epoch {epoch + 1}/{epochs}"
                # A run that was stopped while it validated has no steps left in this epoch.
                if remaining := (epoch + 1) * self._steps_per_epoch - progress.step:
                    if log and remaining == self._steps_per_epoch:
                        shown = (setup.data.split, setup.recipe, self._settings.seed, epoch)
                        self._wait_for_data(partial(log.pictures, progress.step + 1, *shown))
                    with progress_bar(heading, self._steps_per_epoch, bool(log)) as advance:
                        advance(self._steps_per_epoch - remaining)
                        self._train_epoch(epoch, log, advance)
                result = self._group.from_leader(partial(self._summary, epoch, self._validate()))
                progress.history.append(result)
                progress.tally = EpochTotals()
                self._say(f"{heading}  {result}")
                if log:
                    log.epoch(progress.step, result)
                    if self._run.best is result:
                        checkpoints.save_tensors(setup.folder / BEST, self._model.state_dict())
                self.save()

    def _train_epoch(
        self, epoch: int, log: TensorBoardLog | None, advance: Callable[..., None]
    ) -> None:
        progress, tally = self._progress, self._progress.tally
        self._stepper.set_training(True)
        began = time.perf_counter()
        for images, labels, indices in self._batches():
            tally.waiting += time.perf_counter() - began
            rate = self._settings.rate_at(progress.step, self._steps_per_epoch)
            # Skipped records can leave too few. The ranks must agree on that, and on stopping.
            is_short = len(labels) < min(2, self._settings.batch_size)
            count, short, stopping = self._group.sum(
                [len(labels), is_short, self._interrupt.is_asked]
            )
            if not short:
                loss, top1, top3 = self._stepper.step(images, labels, count, progress.step, rate)
                if not math.isfinite(loss):
                    self._require_finite(self._setup.data.split, images, indices, self._group)
                tally.images += int(count)
                tally.loss += loss * count
                tally.top1 += top1
                tally.top3 += top3
                if log and progress.step % _STEPS_BETWEEN_SCALARS == 0:
                    values = {"loss": loss, "top1": top1 / count, "top3": top3 / count, "lr": rate}
                    log.scalars(progress.step + 1, {f"train/{n}": v for n, v in values.items()})
            progress.step += 1
            tally.seconds += time.perf_counter() - began
            advance(1, str(self._summary(epoch, None)))
            if stopping or (self._group.size == 1 and self._interrupt.is_asked):
                self._stop()
            if time.monotonic() - self._saved_at >= self._setup.checkpoint_seconds:
                self.save()
            began = time.perf_counter()

    def _batches(self) -> Iterator[tuple[Any, ...]]:
        return iter(partial(self._wait_for_data, partial(next, iter(self._loader), None)), None)

    def _wait_for_data(self, load: Callable[[], T]) -> T:
        """Data may never come, so Ctrl-C ends the wait. Several ranks can only stop together."""
        if self._group.size > 1:
            return load()
        position = self._loader.position
        try:
            with self._interrupt.allowed():
                return load()
        except KeyboardInterrupt:
            # A batch may have been delivered just before the signal, and was not trained on.
            self._loader.move_to(position)
        self._stop()

    def _require_finite(self, data: Split, images: Any, indices: Any, group: ProcessGroup) -> None:
        """Raises for what made the model's output not finite."""

        def check_pixels() -> None:
            if len(unsound := indices[~images.flatten(1).isfinite().all(1)]):
                problem = "its pixels are not all finite, and so neither is the loss"
                raise data.table.error(int(unsound[0]), Refusal(FailureKind.MISFIT, problem))

        group.gather(check_pixels)
        raise TonearmError(
            f"The loss is not finite at step {self._progress.step + 1:,}, so the weights have "
            f"diverged. Start again with an --lr below {self._settings.lr:g}, and check that the "
            f"recipe scales the pixels (they reach {float(images.float().abs().max()):.3g})."
        )

    def _validate(self) -> Scores | None:
        if self._validation is None:
            return None
        self._stepper.share_statistics()
        shares = self._group.gather(partial(self._score, self._validation))
        if None in shares:
            self._stop()
        parts = [part for share in shares for part in share or []]
        return Scores.join(parts) if parts else None

    def _score(self, loader: EpochRunner) -> list[Scores] | None:
        """None if the run was asked to stop."""
        self._stepper.set_training(False)
        scores = ScoresBuffer(len(loader.spec.split))
        with progress_bar("validating", len(loader), self._group.leads) as advance:
            for images, labels, indices in loader:
                if len(labels):
                    logits = self._stepper.logits(images).cpu().numpy()
                    if not np.isfinite(logits).all():
                        self._require_finite(loader.spec.split, images, indices, ProcessGroup())
                    labels = labels.cpu().numpy()
                    if self._setup.renumbering is not None:
                        labels = self._setup.renumbering[labels]
                    scores.append(Scores.of(logits, labels, indices.cpu().numpy()))
                advance(1)
                if self._interrupt.is_asked:
                    return None
        return scores.parts()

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

    def _say(self, line: str) -> None:
        if self._group.leads:
            say(line)

    def _stop(self) -> NoReturn:
        # The others wait, since torchrun ends every rank once one has left.
        self._group.gather(self.save)
        self._say(f"Stopped after step {self._progress.step:,}. Add --resume to go on.")
        raise KeyboardInterrupt

    def save(self) -> None:
        """The checkpoint goes last: resuming from the one before writes the others again."""
        if not self._group.leads:
            return
        folder, progress, stepper = self._setup.folder, self._progress, self._stepper
        progress.loader, progress.scaler = self._loader.state_dict(), stepper.scaler.state_dict()
        checkpoints.save_tensors(folder / LAST, self._model.state_dict())
        self._run.save(folder)
        checkpoints.save_checkpoint(folder / CHECKPOINT, self._model, stepper.optimizer, progress)
        self._saved_at = time.monotonic()


def _validation_loader(setup: Setup, settings: Settings) -> EpochRunner | None:
    if setup.validation is None:
        return None
    batch_size = max(settings.batch_size // setup.group.size, 1)
    spec = LoaderSpec(
        setup.group.share(setup.validation, batch_size),
        batch_size,
        plans_of(settings.eval_recipe),
        _FIELDS,
        choose_framework("torch", setup.device),
        threads=setup.threads,
        cache=setup.cache,
        cache_bytes=setup.cache_bytes,
    )
    return EpochRunner(spec)
