"""Indexing a split's shards, and refusing those that hold no usable records."""

from tonearm._dataset.locate.links import require_plain_files
from tonearm._dataset.locate.series import warn_of_empty
from tonearm._errors import TonearmError, listing, option, printable
from tonearm._failures import OnError
from tonearm._records.compression import read_head, starts_with_record
from tonearm._records.foreign import LFS_ADVICE, is_lfs_pointer, other_payload, refuse_other_format
from tonearm._records.index.indexing import index_shards
from tonearm._sources.tfrecord import TFRecordSource
from tonearm._storage.places import AnyPath


def open_table(shards: list[AnyPath], on_error: OnError) -> TFRecordSource:
    require_plain_files(shards)
    return open_plain_files(shards, on_error)


def open_plain_files(shards: list[AnyPath], on_error: OnError) -> TFRecordSource:
    table = TFRecordSource(index_shards(shards))
    if table.damage and (not on_error.skips or len(table.damage) == len(table)):
        location = table.location(min(table.damage))
        advice = (
            f"Run `tonearm repair` for a clean copy, or open it with {option('on_error', 'skip')} "
            "to read past it."
        )
        if is_lfs_pointer(read_head(location.shard)):
            raise TonearmError(f"{printable(location.shard)}: {LFS_ADVICE}")
        if location.record == 0 and not starts_with_record(read_head(location.shard)):
            refuse_other_format(location.shard)
            advice = f"If this is a TFRecord file at all, its start is damaged. {advice}"
        raise table.damage_error(advice)
    warn_of_empty(shards, [len(table.records_of(n)) for n in range(len(shards))])
    return table


def require_records(table: TFRecordSource) -> None:
    if len(table) == 0:
        raise TonearmError(f"There are no records in {listing(s.path for s in table.shards)}.")
    payloads = table.payloads([0, len(table) // 2, len(table) - 1])
    kinds = {other_payload(payload) for payload in payloads if payload is not None}
    if kinds and None not in kinds:
        raise TonearmError(
            f"The records of {printable(table.shards[0].path)} are {min(map(str, kinds))}, not "
            "tf.train.Example. `tonearm inspect` and read_examples show them."
        )
