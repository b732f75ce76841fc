"""Handing a memory cache on from a loader to those that `replace` makes of it."""

from collections.abc import Hashable
from typing import Any

from tonearm import _native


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
