"""Giving a shard its own raw layout where its records contradict the set's."""

from contextlib import suppress
from dataclasses import replace

from tonearm._dataset.infer.raw import Settled, settle_raw
from tonearm._dataset.infer.shapeless import UnclearPixels
from tonearm._dataset.sample import Sample
from tonearm._dataset.stored import SampledFeature
from tonearm._errors import UsageError, listing, options, printable
from tonearm._failures import Failure, UnsupportedRecord
from tonearm._records.features import Example
from tonearm._schema.image import ImageSpec
from tonearm._schema.options import ReadOptions

_RECORDS_TO_TEST = 3
_RECORDS_TO_JUDGE = 16
_MAX_BYTES = 16 << 20


def settle_shards(sample: Sample, stored: SampledFeature, stated: ReadOptions) -> Settled:
    if len(sample.by_shard) == 1:
        return settle_raw(stored, stated)
    table = sample.table
    main = _main_layout(sample, stored, stated)
    if table.is_local:
        sample.read_more(
            sample.by_shard, _affordable(sample, len(sample.by_shard), _RECORDS_TO_TEST)
        )
    odd = [n for n, examples in sample.by_shard.items() if _failures(main.pixels, examples)]
    if not odd:
        return main
    sample.read_more(odd, _affordable(sample, len(odd), _RECORDS_TO_JUDGE))
    by_shard = sample.by_shard
    own: dict[int, ImageSpec] = {}
    for shard in odd:
        examples = by_shard[shard]
        # Many shards may share one other layout, which need be judged only once.
        known = (p for p in dict.fromkeys(own.values()) if not _failures(p, examples))
        pixels = next(known, None) or _own_layout(sample, shard, main.pixels, stated)
        if pixels and 2 * len(_failures(pixels, examples)) < len(_failures(main.pixels, examples)):
            own[shard] = pixels
    return _with_exceptions(sample, main, own) if own else main


def _affordable(sample: Sample, shards: int, wanted: int) -> int:
    """How many records of each shard may be read."""
    record_bytes = sample.table.bytes // len(sample.table) + 1
    return max(min(_MAX_BYTES // (record_bytes * shards), wanted), 1)


def _main_layout(sample: Sample, stored: SampledFeature, stated: ReadOptions) -> Settled:
    """That of the whole sample or, where a mixture makes no sense, that of the largest shard."""
    try:
        return settle_raw(stored, stated)
    except UsageError:
        largest = max(sample.by_shard, key=lambda shard: len(sample.table.records_of(shard)))
        sample.read_more([largest], _affordable(sample, 1, _RECORDS_TO_JUDGE))
        alone = SampledFeature.of(sample.by_shard[largest], stored.key)
        with suppress(UsageError):
            settled = settle_raw(alone, stated) if alone.values else None
            # Without a mixture, the doubt that more records raised stands.
            if settled and _failures(settled.pixels, [value.example for value in stored.values]):
                return settled
        raise


def _failures(pixels: ImageSpec, examples: list[Example]) -> list[Failure]:
    failures = []
    for example in examples:
        try:
            pixels.holds_file(example)
        except Failure as failure:
            failures.append(failure)
    return failures


def _own_layout(
    sample: Sample, shard: int, main: ImageSpec, stated: ReadOptions
) -> ImageSpec | None:
    """None where the shard is only damaged, which is left for its records to report."""
    examples = sample.by_shard[shard]
    stored = SampledFeature.of(examples, main.key)
    if not stored.values or stored.is_encoded:
        return None
    try:
        return settle_raw(stored, stated).pixels
    except UsageError as error:
        failures = _failures(main, examples)
        is_sound = isinstance(error, UnclearPixels) or isinstance(failures[0], UnsupportedRecord)
        if not is_sound or 2 * len(failures) <= len(examples):
            return None
        path = printable(sample.table.shards[shard].path)
        raise UsageError(
            f"The shards disagree: the pixels in {path} are not stored as the others are. Use a "
            f"glob to open only shards of one kind. Opening that shard alone gives: {error}"
        ) from None


def _with_exceptions(sample: Sample, main: Settled, own: dict[int, ImageSpec]) -> Settled:
    table = sample.table
    as_floats = any(pixels.gives_floats for pixels in (main.pixels, *own.values()))
    exceptions = tuple(
        (table.records_of(shard), replace(pixels, as_floats=as_floats))
        for shard, pixels in own.items()
    )
    described = listing(
        (
            f"{table.shards[shard].path.name} ({_described(pixels)})"
            for shard, pixels in own.items()
        ),
        4,
    )
    warning = (
        f"The shards store the pixels under {main.pixels.key!r} in different ways, and each is "
        f"read in its own way: {described}, and the rest with {_described(main.pixels)}."
    )
    if as_floats and any(pixels.dtype == "uint8" for pixels in (main.pixels, *own.values())):
        warning += " All become float32, on whatever scale they were stored."
    pixels = replace(main.pixels, exceptions=exceptions, as_floats=as_floats, float_range=None)
    return Settled(pixels, (f"{warning} Use a glob to open one kind.",))


def _described(pixels: ImageSpec) -> str:
    return options(**pixels.arguments() | {"dtype": pixels.dtype, "pixel_order": pixels.order})
