"""Checking that a set's shards are of one kind."""

from contextlib import suppress

from tonearm._dataset.infer.extents import stated_shape
from tonearm._dataset.infer.shapeless import content_reading
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature
from tonearm._errors import RecordError, UsageError, listing, printable, warn
from tonearm._records.features import Example
from tonearm._schema.image import ImageSpec
from tonearm._schema.options import ReadOptions
from tonearm._sources.tfrecord import TFRecordSource

_MAX_SHARDS = 24
_RECORDS_A_SHARD = 4


def require_same_key(sample: Sample, key: str) -> None:
    def lacking() -> list[int]:
        return [n for n, found in sample.by_shard.items() if all(key not in e for e in found)]

    if len(sample.table.shards) == 1:
        return
    sample.read_more(lacking()[:_MAX_SHARDS], _RECORDS_A_SHARD)
    if shards := lacking():
        shard = shards[0]
        path, keys = sample.table.shards[shard].path, listing(sample.by_shard[shard][0])
        raise UsageError(
            f"The shards disagree: {printable(path)} has no {key!r}, as others do, but "
            f"{keys or 'nothing'}. Use a glob to open only shards of one kind."
        )


def require_files_throughout(sample: Sample, files: SampledFeature) -> None:
    """Or the sound records of a shard in another form would be called damaged image files."""
    for shard, examples in sample.by_shard.items():
        own = SampledFeature.of(examples, files.key)
        if not own.values or (own.is_encoded and own.wrapping == files.wrapping):
            continue
        sample.read_more([shard], 4 * _RECORDS_A_SHARD)
        own = SampledFeature.of(sample.by_shard[shard], files.key)
        if own.wrapping != files.wrapping and (own.is_encoded or own.wrapping == "tensor"):
            form = "encodes its images in a different wrapper, such as base64"
        elif _holds_shapeless_pixels(own):
            form = "holds raw pixels, where others hold image files"
        else:
            continue
        path = printable(sample.table.shards[shard].path)
        raise UsageError(
            f"The shards disagree: {path} {form}. Use a glob to open only shards of one kind."
        )


def _holds_shapeless_pixels(stored: SampledFeature) -> bool:
    examples = [value.example for value in stored.values]
    if stored.is_encoded or stated_shape(examples, stored.key, ReadOptions()).is_known:
        return False
    return content_reading(stored, stored.values[0].dtype) is not None


def require_agreement(table: TFRecordSource, pixels: ImageSpec) -> None:
    """Warns where the shards may be one set at several resolutions."""
    filled = [n for n in range(len(table.shards)) if table.records_of(n)]
    if len(filled) < 2 or not (pixels.raw and pixels.extents[0].key):
        return
    shapes: dict[tuple[int, ...], str] = {}
    for number in filled[:: len(filled) // _MAX_SHARDS + 1]:
        records = table.records_of(number)
        examples: list[Example] = []
        for record in records[:: len(records) // _RECORDS_A_SHARD or 1]:
            with suppress(RecordError):
                examples.append(table.example(record))
        extents = pixels.at(records[0]).extents
        found = {tuple(extent.of(example) for extent in extents) for example in examples}
        if len(found) != 1 or len(examples) < _RECORDS_A_SHARD:
            return
        shapes.setdefault(found.pop(), table.shards[number].path.name)
    if len(shapes) > 1:
        sizes = listing(f"{h}x{w} in {name}" for (h, w, _), name in shapes.items())
        warn(
            f"Each shard holds images of a different size: {sizes}. If they are the same images "
            "at several resolutions, open only one file."
        )
