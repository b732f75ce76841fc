"""Running a LoaderSpec epoch after epoch, and the position within them."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from tonearm import _checks
from tonearm._errors import UsageError, warn
from tonearm._loading.batching import Batching, Step
from tonearm._loading.hooks import escaped_stop
from tonearm._loading.order import EpochOrder
from tonearm._loading.pipeline import Pipeline
from tonearm._loading.ranks import resolve_ranks
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.state import State


class EpochRunner:
    """Each iteration is the next epoch. `Loader` describes the methods."""

    def __init__(self, spec: LoaderSpec) -> None:
        self.spec = spec
        self.pipeline = Pipeline(spec)
        if spec.cache == "disk":
            spec.split.table.mirror(spec.cache_bytes)
        self._latest_order: EpochOrder | None = None
        # Both are (epoch, records delivered). They differ once an epoch is under way: a saved
        # state goes on with that epoch, but a new iterator begins the next.
        self._position = self._next_start = (0, 0)

    @property
    def skipped(self) -> list[int]:
        return list(self.pipeline.skipped)

    @property
    def position(self) -> tuple[int, int]:
        """The epoch, and how many of its records have been delivered."""
        return self._position

    @property
    def batching(self) -> Batching:
        """Found afresh each time, since a process group may start after the loader is made."""
        spec = self.spec
        rank, size = resolve_ranks(spec.rank, spec.world_size)
        step_size = spec.batch_size if spec.is_global_batch else spec.batch_size * size
        return Batching(step_size, spec.drop_last, rank, size)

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

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        # A generator, so nothing happens before the first next(), and dropping it stops the work.
        batching = self.batching
        epoch, delivered = self._next_start
        order = self.order_of(epoch)
        if delivered and not batching.step_count(len(order) - delivered):
            # With larger batches than the saved run had, only the dropped end may be left.
            epoch, delivered = epoch + 1, 0
            order = self.order_of(epoch)
        self.move_to((epoch, delivered))
        self._next_start = epoch + 1, 0
        if len(order) and not batching.step_count(len(order)):
            warn(f"drop_last leaves no batch, since the epoch has only {len(order):,} records.")

        with closing(self.pipeline.batches(order, batching, delivered, len(order))) as batches:
            yield from itertools.starmap(partial(self._deliver, epoch), batches)

    def _deliver(self, epoch: int, step: Step, values: tuple[Any, ...]) -> tuple[Any, ...]:
        self._position = (epoch + 1, 0) if step.last else (epoch, step.reached)
        return values

    def move_to(self, position: tuple[int, int]) -> None:
        self._position = self._next_start = position
