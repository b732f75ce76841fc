"""Records as dicts, whether or not they hold images."""

from collections.abc import Iterator
from typing import Any

from tonearm._dataset.locate.sources import Source, locate, select_shards
from tonearm._records.stream import stream_examples
from tonearm._storage.places import StorageOptions


def read_examples(
    source: Source, split: str | None = None, *, storage_options: StorageOptions = None
) -> Iterator[dict[str, Any]]:
    """Stream any TFRecords in order, yielding a dict of features for each record.

    A feature of numbers is an array, and a feature of bytes is a list. Checksums are verified. No
    index is built, and nothing is written to the cache.

    Args:
        source: A TFRecord file, a folder, a glob, a URL, or a list of them.
        split: The split to read. A folder or glob with several splits needs it.
        storage_options: For a URL, the options to pass to its fsspec file system, such as
            credentials.
    """
    shards = select_shards(locate(source, storage_options), split).shards
    return (example for shard in shards for example in stream_examples(shard))
