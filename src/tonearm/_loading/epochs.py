"""Running a LoaderSpec epoch after epoch: the position within them, its saved form, and timing."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

from tonearm import _checks
from tonearm._errors import UsageError, warn
from tonearm._loading.order import Batching, EpochOrder, Step
from tonearm._loading.pipeline import Pipeline
from tonearm._loading.ranks import resolve_ranks
from tonearm._loading.sampling import Sampling
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import escaped_stop
from tonearm._records.features import Numbers

VERSION = 1
LARGEST_COUNT = 2**63 - 1


@dataclass(frozen=True)
class State:
    epoch: int
    # How far into the epoch's order all ranks together have got.
    delivered: int
    seed: int
    shuffle: bool | str
    records: int
    data: str
    # A checksum of what `order` gave for this epoch, once the epoch is under way.
    order: str | None

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "State":
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise UsageError("This is not a loader's state: it has no version.")
        if saved["version"] != VERSION:
            raise UsageError(
                f"The state has version {saved['version']!r}, and this tonearm reads {VERSION}. "
                "Upgrade tonearm."
            )
        names = [field.name for field in fields(cls)]
        if absent := [name for name in names if name not in saved]:
            raise UsageError(f"The state is incomplete: it has no {absent[0]!r}.")
        for name in ("epoch", "delivered", "records"):
            _checks.whole_number(f"The state's {name}", saved[name], 0, LARGEST_COUNT)
        _checks.seed(saved["seed"])
        return cls(**{name: saved[name] for name in names})

    def require_same_data(self, records: int, data: str, shuffle: bool | str) -> None:
        if self.records != records:
            difference = f"it has {records:,} records, and the state's had {self.records:,}"
        elif self.data != data:
            difference = "it has as many records, but their contents or their order differ"
        elif self.shuffle != shuffle:
            raise UsageError(
                f"The state was saved with shuffle={self.shuffle!r}. Pass the same value to this "
                "loader."
            )
        else:
            return
        raise UsageError(
            f"The state was saved from other data, not from this dataset: {difference}."
        )


@dataclass(frozen=True)
class LoaderStats:
    """The timing of one epoch in this process, from its first `next()` to its latest.

    Attributes:
        epoch: The epoch, counted from 0.
        batches: The number of batches delivered so far.
        records: The number of records in those batches.
        seconds: The time that has passed.
        wait_seconds: The part of that time that the loop spent waiting inside `next()`.
        wait_fraction: `wait_seconds` as a fraction of `seconds`.
    """

    __module__ = "tonearm"

    epoch: int
    batches: int
    records: int
    seconds: float
    wait_seconds: float
    wait_fraction: float

    def __str__(self) -> str:
        return (
            f"Epoch {self.epoch}: {self.records:,} records in {self.seconds:.1f} s, of which "
            f"{self.wait_seconds:.1f} s ({self.wait_fraction:.0%}) were spent waiting for data"
        )


class WaitTimer:
    """The waits in one epoch's `next()` calls."""

    def __init__(self) -> None:
        self.epoch = self.batches = self.records = 0
        self.began = self._answered = time.perf_counter()
        self._waited = 0.0

    def count_wait(self, since: float) -> None:
        self._answered = time.perf_counter()
        self._waited += self._answered - since

    def stats(self) -> LoaderStats:
        seconds = self._answered - self.began
        fraction = min(self._waited / seconds, 1) if seconds else 0.0
        return LoaderStats(self.epoch, self.batches, self.records, seconds, self._waited, fraction)


class EpochRunner:
    """Each iteration is the next epoch. `Loader` describes the methods."""

    def __init__(self, spec: LoaderSpec) -> None:
        self.spec = spec
        self.pipeline = Pipeline(spec)
        self._sampling = Sampling(spec, self.pipeline.partner_ops)
        if spec.cache == "disk":
            spec.split.source.mirror(spec.cache_bytes)
        self._latest_order: EpochOrder | None = None
        # Both are (epoch, records delivered). They differ once an epoch is under way: a saved
        # state goes on with that epoch, but a new iterator begins the next.
        self._position = self._next_start = (0, 0)
        self.timer = WaitTimer()

    @property
    def skipped(self) -> list[int]:
        return list(self.pipeline.skipped)

    @property
    def position(self) -> tuple[int, int]:
        """The epoch, and how many of its records have been delivered."""
        return self._position

    @property
    def next_start(self) -> tuple[int, int]:
        """The position at which a new iterator begins."""
        return self._next_start

    @property
    def batching(self) -> Batching:
        """Found afresh each time, since a process group may start after the loader is made."""
        spec = self.spec
        rank, size = resolve_ranks(spec.rank, spec.world_size)
        step_size = spec.batch_size if spec.is_global_batch else spec.batch_size * size
        multiple = spec.framework.batch_multiple if spec.even else 0
        return Batching(step_size, spec.drop_last, rank, size, multiple)

    def order_of(self, epoch: int) -> EpochOrder:
        spec, latest = self.spec, self._latest_order
        step_size = self.batching.step_size if spec.buckets else None
        wanted = epoch, spec.seed, step_size
        if latest is None or (latest.epoch, latest.seed, latest.step_size) != wanted:
            positions = None
            if spec.order is not None:
                try:
                    positions = _checks.positions("order", spec.order(epoch), len(spec.split))
                except StopIteration as error:
                    raise escaped_stop("order", error) from error
            latest = EpochOrder(spec, self._sampling, epoch, positions, step_size)
        self._latest_order = latest
        return latest

    def __len__(self) -> int:
        spec = self.spec
        if spec.order or spec.buckets:
            return self.order_of(self._position[0]).step_count(self.batching)
        return self.batching.step_count(spec.epoch_length or len(spec.split))

    def record_count(self) -> int:
        """In a full epoch, for all ranks together."""
        return len(self.order_of(self._position[0]))

    def set_epoch(self, epoch: int) -> None:
        self.move_to(self._next_start if self._next_start[0] == epoch else (epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        spec, (epoch, delivered) = self.spec, self._position
        order = self.order_of(epoch).checksum if delivered else None
        records, data = len(spec.split), spec.split.fingerprint
        return State(epoch, delivered, spec.seed, spec.shuffle, records, data, order).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved, split = State.from_dict(state), self.spec.split
        saved.require_same_data(len(split), split.fingerprint, self.spec.shuffle)
        if saved.delivered:
            order = self.order_of(saved.epoch)
            if saved.order != order.checksum:
                raise UsageError(
                    f"The state was saved with another order for epoch {saved.epoch}. Pass the "
                    "same mix, epoch_length and buckets, and with buckets, the same batch_size × "
                    "world_size. An order function must be the same, and depend on the epoch alone."
                )
            _checks.whole_number("The state's delivered", saved.delivered, 0, len(order))
        self.spec = replace(self.spec, seed=_checks.seed(saved.seed))
        self.move_to((saved.epoch, saved.delivered))

    def go_on_from(self, other: "EpochRunner") -> None:
        """Take the position, the memory cache and the skipped records of another's split."""
        if self.pipeline.shared_cache.contents == other.pipeline.shared_cache.contents:
            self.pipeline.shared_cache = other.pipeline.shared_cache
        self.pipeline.skipped = dict(other.pipeline.skipped)
        self.timer = other.timer
        self._position, self._next_start = other.position, other.next_start
        if _what_orders(self.spec) != _what_orders(other.spec):
            # A place within one order means nothing in another.
            self.move_to((other.next_start[0], 0))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        # A generator, so nothing happens before the first next(), and dropping it stops the work.
        batching = self.batching
        epoch, delivered = self._next_start
        timer = self.timer = WaitTimer()
        order = self.order_of(epoch)
        if delivered and not order.step_count(batching, delivered):
            # With larger batches than the saved run had, only the dropped end may be left.
            epoch, delivered = epoch + 1, 0
            order = self.order_of(epoch)
        timer.count_wait(timer.began)
        timer.epoch = epoch

        self._require_fit(batching, order.stretches(delivered))
        self.move_to((epoch, delivered))
        self._next_start = epoch + 1, 0
        if len(order) and not order.step_count(batching):
            # No last batch will end this epoch, and the next may have some.
            self._position = self._next_start
            holder = "largest bucket" if self.spec.buckets else "epoch"
            most = order.stretches().max()
            warn(f"drop_last leaves no batch, since the {holder} has only {most:,} records.")

        with (
            closing(self.pipeline.batches(order, batching, delivered, len(order))) as batches,
            closing(AccelerateProgress(self.spec.even)) as progress,
        ):
            # No local holds a batch, so its memory is free as soon as the user drops it.
            yield from iter(partial(self._deliver_next, epoch, batches, timer, progress), None)

    def _require_fit(self, batching: Batching, stretches: Numbers) -> None:
        """So that a sharded epoch does not fail only at its end."""
        spec = self.spec
        if not spec.framework.is_sharded:
            return
        spec.framework.require_world_size(batching.world_size)
        shards = spec.framework.batch_multiple * batching.world_size
        if len(uneven := stretches[stretches % shards > 0]) and not (spec.even or spec.drop_last):
            records = "A bucket's last" if spec.buckets else "The epoch's"
            raise UsageError(
                f"{records} {uneven[0]:,} records cannot be divided among {shards} devices. Pass "
                "even=True to fill the last batch with repeats, or drop_last=True."
            )

    def _deliver_next(
        self,
        epoch: int,
        batches: Iterator[tuple[Step, tuple[Any, ...]]],
        timer: WaitTimer,
        progress: "AccelerateProgress",
    ) -> tuple[Any, ...] | None:
        asked = time.perf_counter()
        try:
            made = next(batches, None)
        finally:
            timer.count_wait(asked)
        if made is None:
            return None
        step, values = made
        _, reached, start, stop, is_last, _ = step
        self._position = (epoch + 1, 0) if is_last else (epoch, reached)
        timer.batches += 1
        timer.records += stop - start
        if progress.is_active:
            progress.announce(step)
        return values

    def move_to(self, position: tuple[int, int]) -> None:
        self._position = self._next_start = position


def _what_orders(spec: LoaderSpec) -> tuple[object, ...]:
    exif = any(plan.decode.exif for plan in spec.plans.values())
    grouping = spec.buckets and (spec.buckets, spec.batch_size, spec.world_size, exif)
    return spec.shuffle, spec.seed, spec.order, spec.mix, spec.epoch_length, grouping


class AccelerateProgress:
    """One epoch's. It does nothing in a program that has not imported accelerate."""

    def __init__(self, is_wanted: bool) -> None:
        state = sys.modules.get("accelerate.state")
        loaders = sys.modules.get("accelerate.data_loader")
        self._progress: Any = None
        if is_wanted and state and loaders:
            self._progress = loaders.DataLoaderStateMixin()
            self._progress.gradient_state = state.GradientState()
            self._progress.begin()
        self.is_active = self._progress is not None

    def announce(self, step: Step) -> None:
        """Just before the step's batch is delivered."""
        self._progress.end_of_dataloader = step.last
        # How many of the gathered rows to keep, where 0 keeps all.
        self._progress.remainder = step.reached - step.begin if step.is_padded else 0

    def close(self) -> None:
        if self._progress:
            self._progress.end()
