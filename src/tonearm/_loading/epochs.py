"""Running a LoaderSpec epoch after epoch, and the position within them."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from tonearm import _checks
from tonearm._errors import UsageError, warn
from tonearm._loading.batching import Batching, Step
from tonearm._loading.frameworks.accelerate import AccelerateProgress
from tonearm._loading.hooks import escaped_stop
from tonearm._loading.order import EpochOrder
from tonearm._loading.pipeline import Pipeline
from tonearm._loading.ranks import resolve_ranks
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.state import State
from tonearm._loading.stats import WaitTimer


class EpochRunner:
    """Each iteration is the next epoch. `Loader` describes the methods."""

    def __init__(self, spec: LoaderSpec) -> None:
        self.spec = spec
        self.pipeline = Pipeline(spec)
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
        if latest is None or (latest.epoch, latest.seed) != (epoch, spec.seed):
            positions = None
            if spec.order is not None:
                try:
                    positions = _checks.positions("order", spec.order(epoch), len(spec.split))
                except StopIteration as error:
                    raise escaped_stop("order", error) from error
            latest = EpochOrder(spec.split, positions, spec.shuffle, spec.seed, epoch)
        self._latest_order = latest
        return latest

    def __len__(self) -> int:
        count = len(self.order_of(self._position[0]) if self.spec.order else self.spec.split)
        return self.batching.step_count(count)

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
                    f"The state was saved with another order for epoch {saved.epoch}. "
                    "Pass the same order function, and make it depend on the epoch alone."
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
        ours, theirs = ((s.shuffle, s.seed, s.order) for s in (self.spec, other.spec))
        if ours != theirs:
            # A place within one order means nothing in another.
            self.move_to((other.next_start[0], 0))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        # A generator, so nothing happens before the first next(), and dropping it stops the work.
        batching = self.batching
        epoch, delivered = self._next_start
        timer = self.timer = WaitTimer()
        with timer:
            order = self.order_of(epoch)
            if delivered and not batching.step_count(len(order) - delivered):
                # With larger batches than the saved run had, only the dropped end may be left.
                epoch, delivered = epoch + 1, 0
                order = self.order_of(epoch)
        timer.epoch = epoch
        self._require_fit(batching, len(order) - delivered)
        self.move_to((epoch, delivered))
        self._next_start = epoch + 1, 0
        if len(order) and not batching.step_count(len(order)):
            warn(f"drop_last leaves no batch, since the epoch has only {len(order):,} records.")

        with (
            closing(self.pipeline.batches(order, batching, delivered, len(order))) as batches,
            closing(AccelerateProgress(self.spec.even)) as progress,
        ):
            # No local holds a batch, so its memory is free as soon as the user drops it.
            yield from iter(partial(self._deliver_next, epoch, batches, timer, progress), None)

    def _require_fit(self, batching: Batching, records: int) -> None:
        """So that a sharded epoch does not fail only at its end."""
        spec = self.spec
        if not spec.framework.is_sharded:
            return
        spec.framework.require_world_size(batching.world_size)
        shards = spec.framework.batch_multiple * batching.world_size
        if records % shards and not (spec.even or spec.drop_last):
            raise UsageError(
                f"The epoch's {records:,} records cannot be divided among {shards} devices. Pass "
                "even=True to fill the last batch with repeats, or drop_last=True."
            )

    def _deliver_next(
        self,
        epoch: int,
        batches: Iterator[tuple[Step, tuple[Any, ...]]],
        timer: WaitTimer,
        progress: AccelerateProgress,
    ) -> tuple[Any, ...] | None:
        with timer:
            made = next(batches, None)
        if made is None:
            return None
        step, values = made
        self._position = (epoch + 1, 0) if step.last else (epoch, step.reached)
        timer.count_batch(step.stop - step.start)
        progress.announce(step)
        return values

    def move_to(self, position: tuple[int, int]) -> None:
        self._position = self._next_start = position
