"""Records as dicts, whether or not they hold images."""

from collections.abc import Iterator
from typing import Any

from tonearm._dataset.locate.sources import Source, locate, select_shards
from tonearm._records.stream import stream_examples
from tonearm._storage.places import StorageOptions


def read_examples(
    source: Source, split: str | None = None, *, storage_options: StorageOptions = None
) -> Iterator[dict[str, Any]]:
    """Yield each record in order: an array for a feature of numbers, a list for one of bytes.

    Checksums are verified. No index is built, and nothing is written to the cache.
    """
    shards = select_shards(locate(source, storage_options), split).shards
    return (example for shard in shards for example in stream_examples(shard))
