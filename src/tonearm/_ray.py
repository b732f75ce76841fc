"""Reaching the user's Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tonearm._errors import UsageError
from tonearm._extras import require_extra

_QUIET = {"log_to_driver": False, "logging_level": "error"}


def import_ray() -> Any:
    require_extra("ray")
    import ray

    return ray


@contextmanager
def running_ray() -> Iterator[Any]:
    """The one that is connected, or that RAY_ADDRESS or `ray start` names."""
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init("auto", **_QUIET)
    except ConnectionError as error:
        raise UsageError(
            f"No Ray cluster can be reached ({error}). Start one with `ray start --head`, or call "
            "ray.init() first. On one machine, threads are as fast."
        ) from None
    try:
        yield ray
    finally:
        ray.shutdown()
