"""Checking that a set's shards are of one kind."""

from contextlib import suppress

from tonearm._dataset.pixels import Pixels
from tonearm._errors import RecordError, UsageError, listing, printable, warn
from tonearm._records.features import Example
from tonearm._records.table import RecordTable

_MOST_SHARDS = 24
_RECORDS_A_SHARD = 4


def require_agreement(table: RecordTable, pixels: Pixels) -> None:
    filled = [n for n in range(len(table.shards)) if table.records_of(n)]
    shapes: dict[tuple[int, ...], str] = {}
    is_fixed = pixels.raw and bool(pixels.extents[0].key)
    for number in filled[:: len(filled) // _MOST_SHARDS + 1] if len(filled) > 1 else []:
        path, records = table.shards[number].path, table.records_of(number)
        examples: list[Example] = []
        for record in records[:: len(records) // _RECORDS_A_SHARD or 1]:
            with suppress(RecordError):
                examples.append(table.example(record))
            if examples and not is_fixed and pixels.key in examples[-1]:
                break
        if examples and not any(pixels.key in example for example in examples):
            raise UsageError(
                f"The shards disagree: {printable(path)} has no {pixels.key!r}, as others do, "
                f"but {listing(examples[0]) or 'nothing'}. Use a glob for one kind."
            )
        found = {tuple(extent.of(example) for extent in pixels.extents) for example in examples}
        is_fixed &= len(found) == 1 and len(examples) >= _RECORDS_A_SHARD
        if is_fixed:
            shapes.setdefault(found.pop(), path.name)
    if is_fixed and len(shapes) > 1:
        sizes = listing(f"{h}x{w} in {name}" for (h, w, _), name in shapes.items())
        warn(
            f"Each shard has one size of its own: {sizes}. If they are the same pictures at "
            "several resolutions, open only one file."
        )
