"""The records of several shards under one running number."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from tonearm import _native
from tonearm._errors import RecordError
from tonearm._records.cache import Entry, Index
from tonearm._records.compression import HEADER_BYTES
from tonearm._records.faults import SKIP_ADVICE, Place
from tonearm._records.features import Example, stored_filename
from tonearm._records.indexing import Shard

_FOOTER_BYTES = 4
# A damaged stretch can be any size, and is not worth reading for a file name.
_MOST_BYTES_FOR_A_NAME = 64 << 20


class RecordTable:
    def __init__(self, indexed: Iterable[tuple[Shard, Index]]) -> None:
        self.native = _native.Table()
        self.shards: list[Shard] = []
        self.starts: list[int] = []
        # The problem with each record whose framing is broken.
        self.damage: dict[int, str] = {}
        self.bytes = 0
        for shard, index in indexed:
            self.bytes += int(index.offsets[-1])
            start = len(self)
            self.native.add(os.fsencode(shard.plain_path), *index)
            self.shards.append(shard)
            self.starts.append(start)
            self.damage |= {start + position: text for position, text in index.damage.items()}

    def __len__(self) -> int:
        return len(self.native)

    def records_of(self, shard: int) -> range:
        is_last = shard + 1 == len(self.starts)
        return range(self.starts[shard], len(self) if is_last else self.starts[shard + 1])

    # The index travels too, so that another process numbers the records as this one does.
    def __reduce__(self) -> tuple[Any, ...]:
        return RecordTable, (list(self._indexed()),)

    def _indexed(self) -> Iterator[tuple[Shard, Index]]:
        for number, shard in enumerate(self.shards):
            yield shard, Index(*self.native.index(number))

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same records in the same order, however they are filed."""
        digest = hashlib.blake2b(digest_size=8)
        for _, index in self._indexed():
            digest.update(index.checksums.data)
        return digest.hexdigest()

    def example(self, record: int, advice: str = SKIP_ADVICE) -> Example:
        try:
            return _native.parse_example(self.native.read(record))
        except _native.BadRecord as error:
            raise self.error(record, str(error), advice) from None
        except _native.Refusal as error:
            raise self.error(record, str(error), "") from None

    def place(self, record: int) -> Place:
        number, position, start, end = self.native.locate(record)
        shard = self.shards[number]
        name = _unchecked_filename(shard, start, end)
        return Place(shard.path, position, start, shard.inflated, name, record)

    def error(self, record: int, problem: str, advice: str = SKIP_ADVICE) -> RecordError:
        place = self.place(record)
        if place.inflated and record not in self.damage and not self.is_intact(record):
            with suppress(OSError):
                Entry(place.shard).discard()
            advice = (
                "The fault is in the cache's inflated copy. Open the dataset again to renew it."
            )
        return place.error(problem, advice)

    def is_intact(self, record: int) -> bool:
        with suppress(_native.BadRecord, _native.Refusal):
            self.native.read(record)
            return True
        return False


def _unchecked_filename(shard: Shard, start: int, end: int) -> str | None:
    """Damage usually lands in the pixels, and leaves the name readable."""
    length = end - start - HEADER_BYTES - _FOOTER_BYTES
    if 0 < length <= _MOST_BYTES_FOR_A_NAME:
        with suppress(OSError, _native.BadRecord), shard.plain_path.open("rb") as file:
            file.seek(start + HEADER_BYTES)
            return stored_filename(_native.parse_example(file.read(length)))
    return None
