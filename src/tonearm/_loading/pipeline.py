"""From the steps of an epoch to finished batches: fetch, decode, assemble, send."""

from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from tonearm import _native
from tonearm._checks import limits
from tonearm._errors import warn
from tonearm._loading.assembly import Assembler
from tonearm._loading.fields import Shortcut
from tonearm._loading.order import Batching, EpochOrder, Step
from tonearm._loading.ranks import share_of_cpus
from tonearm._loading.read_ahead import OneAhead, Prefetcher, ReadAhead, Taken, needs_prefetcher
from tonearm._loading.samples import Returned
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import FunctionError, WeakHooks

_USUAL_CACHE_BYTES = 2_000_000_000


class _Made(NamedTuple):
    step: Step
    values: tuple[Any, ...]
    skipped: list[int]
    sent: Any


class Pipeline:
    def __init__(self, spec: LoaderSpec) -> None:
        self._spec = spec
        self._source = spec.split.source
        self._assembler = Assembler(spec)
        self.partner_ops = self._assembler.partner_ops
        self._memory_budget = None
        if spec.cache == "memory":
            given = spec.cache_bytes
            self._memory_budget = _USUAL_CACHE_BYTES if given is None else min(given, 2**63)
        self.shared_cache = SharedCache((self._memory_budget, self._assembler.cache_contents()))
        self._warns_of_full_cache = spec.cache == "memory" and spec.cache_bytes is None
        self._seconds_starved = 0.0
        self.job: _native.Job | None = None
        # A set that keeps its order.
        self.skipped: dict[int, None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"job": None}

    @property
    def threads(self) -> int:
        """Found afresh each time, since Lightning starts its ranks after the loader is made."""
        return share_of_cpus() if self._spec.threads is None else int(self._spec.threads)

    def _new_job(self) -> _native.Job:
        job = self._assembler.job(self._memory_budget)
        if self._memory_budget is not None:
            self.shared_cache.attach(job)
        return job

    def batches(
        self, order: EpochOrder, batching: Batching, begin: int, end: int
    ) -> Generator[tuple[Step, tuple[Any, ...]], None, None]:
        """Yield this rank's batches for positions `begin` to `end` of the epoch."""
        limits()
        job = self.job = self.job or self._new_job()
        if self._warns_of_full_cache and job.cache_use()[1]:
            self._warns_of_full_cache = False
            warn(
                f"The memory cache is full at {_USUAL_CACHE_BYTES / 1e9:g} GB, so other images "
                "are decoded every epoch. cache_bytes sets its size."
            )
        prefetcher = resident = None
        if needs_prefetcher(self._source, order):
            prefetcher = partial(Prefetcher, self._source, order, batching.world_size, job)
        elif self._memory_budget is None:
            resident = self._source.begin_epoch()
        steps, hooks = order.steps(batching, begin, end), self._assembler.hooks()
        self._spec.framework.begin()
        ahead = ReadAhead(
            job, WeakHooks(hooks), self.threads, order, steps, prefetcher, self._note_wait, resident
        )
        assemble = partial(self._assemble, order, batching, hooks.returned)
        try:
            # No local holds a batch, so its memory is free as soon as the user drops it.
            if self._spec.framework.is_remote_device or self._assembler.mixes:
                make = partial(_make_next, ahead, assemble)
                with closing(OneAhead(make, ahead.stop)) as early:
                    yield from map(self._received, early)
            else:
                shortcuts = self._assembler.shortcuts()
                yield from iter(partial(self._next_here, ahead, shortcuts, assemble), None)
            return
        except FunctionError as stand_in:
            error = hooks.original_of(stand_in)
        finally:
            ahead.close()
        # Outside the handler, so that it keeps its own context.
        raise error

    def seconds_spent(self) -> list[float]:
        """By all threads so far, on reading, decoding and transforming, if `timed`."""
        read, *others = (n / 1e9 for n in (self.job.nanoseconds() if self.job else [0, 0, 0]))
        return [read + self._seconds_starved * self.threads, *others]

    def _note_wait(self, seconds: float) -> None:
        self._seconds_starved += seconds

    def _next_here(
        self, ahead: ReadAhead, shortcuts: Sequence[Shortcut], assemble: Callable[[Taken], _Made]
    ) -> tuple[Step, tuple[Any, ...]] | None:
        """With small images, the time that this takes bounds the number of cores of use."""
        if (taken := ahead.take()) is None:
            return None
        step, draw, batch = taken
        if shortcuts and batch.is_regular():
            values = []
            for shortcut in shortcuts:
                if (value := shortcut(batch, draw.records)) is None:
                    break
                values.append(value)
            else:
                return step, tuple(values)
        return self._received(assemble(taken))

    def _assemble(
        self, order: EpochOrder, batching: Batching, returned: dict[int, Returned], taken: Taken
    ) -> _Made:
        step, draw, batch = taken
        # One rank on one device has nothing to stay even with.
        fills = batching.even_multiple * batching.world_size > 1
        with self._spec.framework.sending() as sent:
            values, skipped = self._assembler.assemble(
                batch, draw, order, step.repeats, fills, returned
            )
            return _Made(step, values, skipped, sent)

    def _received(self, made: _Made) -> tuple[Step, tuple[Any, ...]]:
        self._spec.framework.receive(made.values, made.sent)
        self.skipped |= dict.fromkeys(made.skipped)
        return made.step, made.values


def _make_next(ahead: ReadAhead, assemble: Callable[[Taken], _Made]) -> _Made | None:
    taken = ahead.take()
    return None if taken is None else assemble(taken)


class SharedCache:
    """`contents` is all that decides what is kept of each record, which must be equal to share."""

    def __init__(self, contents: Hashable) -> None:
        self.contents = contents
        self._holder: _native.Job | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedCache, (self.contents,)

    def attach(self, job: _native.Job) -> None:
        """For a new job that has a cache. The first keeps its own, and later ones take that."""
        if self._holder is not None:
            job.share_cache_of(self._holder)
        self._holder = job
