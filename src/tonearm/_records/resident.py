"""The bound on the small local sets that a process keeps in memory between epochs."""

import os
from contextlib import suppress
from pathlib import Path

from tonearm import _checks, _native

_VARIABLE = "TONEARM_RESIDENT_BYTES"
_MAX_BYTES = 256 << 20
_SHARE_OF_MEMORY = 1 / 16
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Beside the work on a larger record, a read costs little.
_MAX_BYTES_A_RECORD = 16 << 10


def resident_records(table: _native.Table, size: int) -> _native.ResidentRecords | None:
    """Room for a table of `size` bytes, if its records are small and the bound allows."""
    if size > _MAX_BYTES_A_RECORD * len(table):
        return None
    if text := os.environ.get(_VARIABLE):
        bound = min(_checks.byte_count(_VARIABLE, text), 1 << 62)
    else:
        bound = min(_MAX_BYTES, int(_usable_memory() * _SHARE_OF_MEMORY))
    return _native.ResidentRecords.within(table, bound)


def _usable_memory() -> int:
    """The machine's, or a container's limit if that is smaller."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in _CONTAINER_LIMITS:
        # "max" means that there is no limit.
        with suppress(OSError, ValueError):
            sizes.append(int(Path(name).read_text()))
    return min(sizes)
