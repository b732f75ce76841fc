"""The training loop, the order of its records, and how it is interrupted."""

import copy
import math
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
import torch
from torch import nn

from tonearm import _native
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, counted, option
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.frameworks import choose_framework
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._progress import progress_bar
from tonearm._recipes.op import Op
from tonearm._recipes.plan import rescaled
from tonearm._recipes.text import Recipe, to_ops
from tonearm._records.features import Numbers
from tonearm._training.metrics import TITLES, Floats, Scores, ScoresBuffer
from tonearm._training.models.networks import to_input
from tonearm._training.models.scorer import require_finite_pixels
from tonearm._training.monitor import EVENTS_FOLDER, TensorBoardLog, say
from tonearm._training.process_group import ProcessGroup
from tonearm._training.results import EpochResult, epoch_line, hiding
from tonearm._training.runs import BEST, CHECKPOINT, DESCRIPTION, LAST, Run
from tonearm._training.settings import Request
from tonearm._training.splits import TrainingData
from tonearm._training.stepper import (
    EpochTotals,
    Progress,
    Stepper,
    StepTotals,
    load_checkpoint,
    save_checkpoint,
    save_tensors,
)
from tonearm._training.tasks import Task
from tonearm._training.truth import LabelledSplit

T = TypeVar("T")

_STEPS_BETWEEN_SCALARS = 20
# So many in a row are no accident.
_MAX_OVERFLOWS = 10


@dataclass(frozen=True)
class Setup:
    """What a run needs that is not stored in its folder."""

    folder: Path
    data: TrainingData
    recipe: list[Op]
    class_weights: Floats | None
    device: torch.device
    group: ProcessGroup
    request: Request

    def loader_spec(self, split: Split, batch_size: int, recipe: Recipe, task: Task) -> LoaderSpec:
        return LoaderSpec(
            split,
            batch_size,
            plans_of(recipe, split.image),
            ("image", task.field, "index"),
            choose_framework("torch", self.device),
            threads=self.request.threads,
            cache=self.request.cache,
            cache_bytes=self.request.cache_bytes,
        )


class _UnreadStep(NamedTuple):
    number: int
    rate: float
    # On all ranks.
    image_count: float
    totals: StepTotals
    images: Any
    indices: Any


class Trainer:
    def __init__(self, run: Run, model: nn.Module, setup: Setup) -> None:
        self._run = run
        self._setup = setup
        self._settings = settings = run.settings
        self._group = setup.group
        self._stepper = Stepper(
            model, settings, run.task, setup.class_weights, setup.device, setup.group
        )
        self._model = self._stepper.model
        training, order = setup.data.training, None
        self._split = training.split
        if settings.balanced and isinstance(training, LabelledSplit):
            order = balanced_order(training.labels, settings.seed)
        spec = replace(
            setup.loader_spec(self._split, settings.batch_size, setup.recipe, run.task),
            shuffle="blocks" if settings.shuffle == "blocks" else True,
            seed=settings.seed,
            # A last batch of one or two would upset batch normalisation.
            drop_last=True,
            order=order,
            rank=setup.group.rank,
            world_size=setup.group.size,
            # A step is the same on any number of ranks, so that a run can go on with another.
            is_global_batch=True,
        )
        self._loader = EpochRunner(spec)
        self._steps_per_epoch = len(self._loader)
        self._validation = _validation_loader(setup, run)
        self._progress = Progress()
        self._saved_at = time.monotonic()
        self._saved_step = 0
        self._interrupt = Interrupt()
        self._log: TensorBoardLog | None = None
        self._unread: _UnreadStep | None = None
        self._overflows = 0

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
                    f"Check {option('size')}, the recipes and {option('batch_size')}."
                ) from None
        self._model.load_state_dict(before)

    def resume(self) -> None:
        path = self._setup.folder / CHECKPOINT
        stepper = self._stepper
        self._progress = load_checkpoint(path, self._model, stepper.optimizer)
        self._loader.load_state_dict(self._progress.loader)
        if self._progress.scaler:
            stepper.scaler.load_state_dict(self._progress.scaler)
        total = self._settings.epochs * self._steps_per_epoch
        self._say(f"Resuming at step {self._progress.step:,} of {total:,}.")

    def train(self) -> None:
        progress, setup, epochs = self._progress, self._setup, self._settings.epochs
        self._run.history = progress.history
        for earlier in progress.history:
            hiding(self._run.irrelevant_metrics, earlier)
        with deferred_interrupt() as self._interrupt:
            if self._group.leads:
                self._log = TensorBoardLog(setup.folder, progress.step)
            while not self._run.is_finished:
                epoch = len(progress.history)
                heading = f"epoch {epoch + 1}/{epochs}"
                # A run that was stopped while it validated has no steps left in this epoch.
                if remaining := (epoch + 1) * self._steps_per_epoch - progress.step:
                    if self._log and remaining == self._steps_per_epoch:
                        shown = (self._split, setup.recipe, self._settings.seed, epoch)
                        self._wait_for_data(partial(self._log.images, progress.step + 1, *shown))
                    with progress_bar(heading, self._steps_per_epoch, self._group.leads) as advance:
                        advance(self._steps_per_epoch - remaining)
                        self._train_epoch(epoch, advance)
                self._end_epoch(epoch, heading)
        if len(progress.history) < epochs:
            waited = counted(self._settings.patience or 0, "epoch")
            self._say(
                f"Stopped early: {TITLES[self._settings.metric]} has not improved in {waited}."
            )

    def _end_epoch(self, epoch: int, heading: str) -> None:
        progress, setup, metric = self._progress, self._setup, self._settings.metric
        result = self._group.from_leader(partial(self._summary, epoch, self._validate()))
        progress.history.append(result)
        progress.tally = EpochTotals()
        self._say(f"{heading}  {epoch_line(result, metric)}")
        if self._log:
            self._log.epoch(progress.step, result)
            if self._run.best is result:
                save_tensors(setup.folder / BEST, self._model.state_dict())
        self.save()
        if self._group.leads and setup.request.on_epoch:
            # A copy, since a logger may add to the metrics or take from them.
            setup.request.on_epoch(copy.deepcopy(result))

    def _train_epoch(self, epoch: int, advance: Callable[..., None]) -> None:
        progress, tally = self._progress, self._progress.tally
        self._stepper.set_training(True)
        began = time.perf_counter()
        for images, truth, indices in self._batches():
            tally.waiting += time.perf_counter() - began
            rate = self._settings.rate_at(progress.step, self._steps_per_epoch)
            # Skipped records can leave too few. The ranks must agree on that, and on what is next.
            is_short = len(truth) < min(2, self._settings.batch_size)
            is_due = time.monotonic() - self._saved_at >= self._setup.request.checkpoint_seconds
            count, short, stopping, saving = self._group.sum(
                [len(truth), is_short, self._interrupt.is_asked, is_due and self._group.leads]
            )
            if not short:
                totals = self._stepper.step(images, truth, count, progress.step, rate)
                # The step before is read only now, so that the device always has work queued.
                self._read_step()
                self._unread = _UnreadStep(progress.step, rate, count, totals, images, indices)
            progress.step += 1
            if saving or progress.step % self._steps_per_epoch == 0:
                self._read_step()
            tally.seconds += time.perf_counter() - began
            advance(1, str(self._summary(epoch, None)))
            if stopping or (self._group.size == 1 and self._interrupt.is_asked):
                self._stop()
            if saving:
                self.save()
            began = time.perf_counter()

    def _read_step(self) -> None:
        """Adds the unread step to the epoch's totals. All ranks call this together."""
        step, self._unread = self._unread, None
        if step is None:
            return
        loss, *hits = self._group.sum(step.totals.read())
        if not math.isfinite(loss):
            self._pass_over(step)
            return
        self._overflows = 0
        tally, count = self._progress.tally, step.image_count
        tally.images += int(count)
        tally.loss += loss * count
        values = {"loss": loss, "lr": step.rate}
        if hits:
            tally.top1 += hits[0]
            tally.top3 += hits[1]
            values |= {"top1": hits[0] / count, "top3": hits[1] / count}
        if self._log and step.number % _STEPS_BETWEEN_SCALARS == 0:
            shown = values.keys() - self._run.irrelevant_metrics
            self._log.scalars(step.number + 1, {f"train/{n}": values[n] for n in shown})

    def _pass_over(self, step: _UnreadStep) -> None:
        """A loss that is not finite ends the run, unless it is a passing overflow of float16."""
        self._group.gather(partial(_require_finite, self._split, step.images, step.indices))
        self._overflows += 1
        if not self._stepper.may_overflow or self._overflows >= _MAX_OVERFLOWS:
            raise self._divergence(step.number, step.images)
        self._say(f"Step {step.number + 1:,} overflowed float16, and was skipped.")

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

    def _divergence(self, step: int, images: Any) -> TonearmError:
        return TonearmError(
            f"The loss is not finite at step {step + 1:,}, so the weights have diverged. Start "
            f"again with an {option('lr')} below {self._settings.lr:g}, and check that the recipe "
            f"scales the pixels (they reach {float(images.float().abs().max()):.3g})."
        )

    def _validate(self) -> Scores | None:
        if self._validation is None:
            return None
        self._stepper.share_statistics()
        shares = self._group.gather(partial(self._score, self._validation))
        if None in shares:
            self._stop()
        parts = [part for share in shares for part in share or []]
        return parts[0].join(parts) if parts else None

    def _score(self, loader: EpochRunner) -> list[Scores] | None:
        """None if the run was asked to stop."""
        self._stepper.set_training(False)
        scores = ScoresBuffer(len(loader.spec.split))
        with progress_bar("validating", len(loader), self._group.leads) as advance:
            for images, truth, indices in loader:
                if len(truth):
                    logits = self._stepper.logits(images).cpu().numpy()
                    if not np.isfinite(logits).all():
                        _require_finite(loader.spec.split, images, indices)
                        raise self._divergence(self._progress.step, images)
                    truth = truth.cpu().numpy()
                    if self._setup.data.columns:
                        truth = self._setup.data.columns(truth)
                    scores.append(self._run.task.scores(logits, truth, indices.cpu().numpy()))
                advance(1)
                if self._interrupt.is_asked:
                    return None
        return scores.parts()

    def _summary(self, epoch: int, scores: Scores | None) -> EpochResult:
        tally = self._progress.tally
        images, seconds = max(tally.images, 1), max(tally.seconds, 1e-9)
        metrics = self._run.task.measure(scores, str)[0] if scores else {}
        has_hits = "top1" in self._run.task.metric_names
        result = EpochResult(
            epoch + 1,
            tally.loss / images,
            tally.top1 / images if has_hits else None,
            tally.top3 / images if has_hits else None,
            tally.images / seconds,
            tally.waiting / seconds,
            tally.seconds,
            metrics,
        )
        return hiding(self._run.irrelevant_metrics, result)

    def _say(self, line: str) -> None:
        if self._group.leads:
            say(line)

    def _stop(self) -> NoReturn:
        self._read_step()
        # The others wait, since torchrun ends every rank once one has left.
        self._group.gather(self.save)
        self._say(
            f"Stopped after step {self._progress.step:,}. Add {option('resume', True)} to go on."
        )
        raise KeyboardInterrupt

    def save(self) -> None:
        """The checkpoint goes last: resuming from the one before writes the others again."""
        if not self._group.leads:
            return
        folder, progress, stepper = self._setup.folder, self._progress, self._stepper
        progress.loader, progress.scaler = self._loader.state_dict(), stepper.scaler.state_dict()
        save_tensors(folder / LAST, self._model.state_dict())
        self._run.save(folder)
        save_checkpoint(folder / CHECKPOINT, self._model, stepper.optimizer, progress)
        self._saved_at, self._saved_step = time.monotonic(), progress.step

    def remove_empty_run(self) -> None:
        """If no step was saved, nothing is lost, and the corrected command can use the folder."""
        if self._group.leads and not self._saved_step:
            for name in (CHECKPOINT, DESCRIPTION, LAST, BEST):
                (self._setup.folder / name).unlink(missing_ok=True)
            shutil.rmtree(self._setup.folder / EVENTS_FOLDER, ignore_errors=True)


def _require_finite(data: Split, images: Any, indices: Any) -> None:
    require_finite_pixels(images.float().cpu().numpy(), indices.cpu().numpy(), data)


def _validation_loader(setup: Setup, run: Run) -> EpochRunner | None:
    if setup.data.validation is None:
        return None
    split, batch_size = (
        setup.data.validation.split,
        max(run.settings.batch_size // setup.group.size, 1),
    )
    recipe = rescaled(
        to_ops(run.settings.eval_recipe), run.schema.image.output_range, split.image.output_range
    )
    return EpochRunner(
        setup.loader_spec(setup.group.share(split, batch_size), batch_size, recipe, run.task)
    )


def balanced_order(labels: Numbers, seed: int) -> Callable[[int], Numbers]:
    """Each class goes round its own records, so none repeats before the others have had a turn."""
    by_class = np.argsort(labels, kind="stable")
    classes, starts = np.unique(labels[by_class], return_index=True)
    members = [m for c, m in zip(classes, np.split(by_class, starts[1:]), strict=True) if c >= 0]
    share = -(-len(labels) // len(members))
    mixed = [own[_native.shuffled(len(own), seed, n, 0, len(own))] for n, own in enumerate(members)]

    def order(epoch: int) -> Numbers:
        turns = np.arange(epoch * share, (epoch + 1) * share)
        return np.concatenate([own[turns % len(own)] for own in mixed])

    return order


class Interrupt:
    """Whether Ctrl-C, or a scheduler's SIGTERM, has asked the run to stop."""

    def __init__(self) -> None:
        self.is_asked = False
        self._is_deferred = True

    def ask(self) -> None:
        self.is_asked = True
        if not self._is_deferred:
            raise KeyboardInterrupt

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Within this block, the request raises KeyboardInterrupt at once."""
        try:
            self._is_deferred = False
            if self.is_asked:
                raise KeyboardInterrupt
            yield
        finally:
            self._is_deferred = True


@contextmanager
def deferred_interrupt() -> Iterator[Interrupt]:
    """The first signal is only noted. A second acts at once."""
    interrupt = Interrupt()
    earlier: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def note(number: int, frame: FrameType | None) -> None:
        restore()
        interrupt.ask()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier[number] = signal.signal(number, note) or signal.SIG_DFL
    try:
        yield interrupt
    finally:
        restore()
