"""Making the indexes that are kept with a set."""

from dataclasses import dataclass

from tonearm._dataset.locate.sources import Located, select_shards, shards_by_split
from tonearm._errors import TonearmError, UsageError, printable
from tonearm._progress import progress_bar
from tonearm._records.compression import compression_of, read_head
from tonearm._records.index.indexing import index_shards
from tonearm._records.index.kept_index import keep_index
from tonearm._sources.tfrecord import TFRecordSource
from tonearm._storage.remote_path import RemotePath


@dataclass(frozen=True)
class Indexing:
    shards: int
    records: int
    # Shards that have no use for one, since their first opening must inflate them anyway.
    compressed: int
    # The records whose seek points were found, if that was asked for.
    seek_points: int | None = None

    def __str__(self) -> str:
        left = f" {self.compressed:,} compressed shards cannot have one." if self.compressed else ""
        kept = f"Kept an index of {self.records:,} records for {self.shards:,} shards.{left}"
        if self.seek_points is None:
            return kept
        if self.seek_points == 0:
            return f"{kept} The records hold no JPEGs that are large enough for seek points."
        return f"{kept} The cache folder has the seek points of {self.seek_points:,} records."


def index(source: Located, split: str | None) -> Indexing:
    if any(isinstance(item, RemotePath) and item.store.is_web for item in source):
        raise UsageError(
            "A web server can only be read, so no index can be written to it. Index the folder "
            "that it serves."
        )
    groups = [select_shards(source, split).shards] if split else shards_by_split(source).values()
    paths = [path for group in groups for path in group]
    plain = [path for path in paths if not compression_of(read_head(path))]
    records, damage = 0, []
    with progress_bar("Indexing", len(plain)) as advance:
        for shard, found in index_shards(plain, afresh=True):
            advance(1)
            if found.damage:
                advice = "Damaged shards got no index. `tonearm repair` writes a clean copy."
                damage.append(TFRecordSource([(shard, found)]).damage_error(advice))
                continue
            try:
                keep_index(shard.path, found, stamped=True)
            except OSError as error:
                raise TonearmError(
                    f"An index cannot be written beside {printable(shard.path)}: {error.strerror}."
                ) from None
            records += len(found.checksums)
    if damage:
        raise damage[0]
    return Indexing(len(plain), records, len(paths) - len(plain))
