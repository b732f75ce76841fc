"""An epoch of a loader as a Ray Dataset."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tonearm import _checks
from tonearm._errors import UsageError
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.frameworks import NumPy
from tonearm._loading.loader import Loader, runner_of
from tonearm._loading.order import Step
from tonearm._ray import import_ray


def to_ray(loader: Loader, epoch: int = 0, *, tasks: int | None = None) -> Any:
    """Return one epoch of a loader as a `ray.data.Dataset`, with a column for each field.

    Ray's tasks read, decode and transform the records. The rows are the same as the loader's own,
    even if a task is retried.

    Args:
        loader: A loader with `framework="numpy"`.
        epoch: The epoch whose order and augmentation to use.
        tasks: The number of read tasks. By default Ray chooses it.
    """
    if not isinstance(loader, Loader):
        raise UsageError(f"to_ray needs a tonearm.Loader, not {type(loader).__name__}.")
    spec = runner_of(loader).spec
    if not isinstance(spec.framework, NumPy):
        raise UsageError('Ray holds NumPy arrays, so the loader needs framework="numpy".')
    ray = import_ray()
    from ray.data import Datasource, ReadTask, read_datasource
    from ray.data.block import BlockMetadata

    epoch = _checks.whole_number("epoch", epoch, 0)
    tasks = None if tasks is None else _checks.whole_number("tasks", tasks, 1)
    # Each task has one CPU, and Ray shares the rows among any ranks itself.
    alone = EpochRunner(replace(spec, threads=1, rank=0, world_size=1))
    order = alone.order_of(epoch)
    steps = list(order.steps(alone.batching, 0, len(order)))
    shared = ray.put(alone)

    class Tonearm(Datasource):  # type: ignore[misc,unused-ignore]
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
            parts = max(min(parallelism, len(steps)), 1)
            cuts = [len(steps) * n // parts for n in range(parts + 1)]
            return [
                ReadTask(
                    partial(
                        _read, shared, epoch, *((own[0].begin, own[-1].reached) if own else (0, 0))
                    ),
                    # Ray would report this count without reading, so it must be sure.
                    BlockMetadata(
                        num_rows=None if spec.error_policy.skips else _rows_in(own),
                        size_bytes=None,
                        input_files=None,
                        exec_stats=None,
                    ),
                )
                for own in (steps[first:end] for first, end in pairwise(cuts))
            ]

    return read_datasource(Tonearm(), override_num_blocks=tasks)


def _rows_in(steps: list[Step]) -> int:
    return sum(step.reached - step.begin for step in steps)


def _read(shared: Any, epoch: int, begin: int, end: int) -> Iterator[Any]:
    from ray.data.block import BlockAccessor

    runner: EpochRunner = import_ray().get(shared)
    for _, batch in runner.pipeline.batches(runner.order_of(epoch), runner.batching, begin, end):
        columns: dict[str, Any] = {}
        for field, values in zip(runner.spec.fields, batch, strict=True):
            if isinstance(values, dict):
                columns |= {f"{field}/{name}": _column(part) for name, part in values.items()}
            else:
                columns[field] = _column(values)
        if any(map(len, columns.values())):
            yield BlockAccessor.batch_to_block(columns)


def _column(values: Any) -> Any:
    """As objects, or NumPy would cut the zeros off the ends of bytes."""
    return np.fromiter(values, object, len(values)) if isinstance(values, list) else values
