"""`tonearm.pack`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

from tonearm import _checks
from tonearm._dataset.dataset import Dataset
from tonearm._errors import (
    LeftOutWarning,
    TonearmError,
    UsageError,
    listing,
    option,
    printable,
    warn,
)
from tonearm._packing.append import Comparison, ExistingSet
from tonearm._packing.arrange import Arrangement, arrange
from tonearm._packing.collect import Collector, SourceOptions, checked_split, group_key, joined
from tonearm._packing.output import Output, open_output
from tonearm._packing.publish import Packer
from tonearm._packing.result import PackResult
from tonearm._packing.shards import PackSettings
from tonearm._parallel import usable_cpus
from tonearm._ray import import_ray
from tonearm._records.index_file import OWN_FOLDER
from tonearm._schema.options import (
    DataOptions,
    FolderOptions,
    checked_options,
    checked_path,
)
from tonearm._sources.finding import shards_among
from tonearm._sources.manifest import LAYOUTS, read_manifest
from tonearm._sources.series import PathLike
from tonearm._storage.places import AnyPath, Locator, is_url
from tonearm._storage.remote_path import RemotePath
from tonearm.targets import Mask, Target

_MAX_SHARDS = 99_999


def pack(
    source: PathLike | Iterable[Any] | Mapping[str, Any],
    out: PathLike,
    *,
    split: str | None = None,
    task: Literal["classification", "multilabel", "regression"] | None = None,
    targets: Mapping[str, Target] | None = None,
    val_fraction: float | None = None,
    group: str | int | None = None,
    seed: int = 0,
    order: PathLike | None = None,
    keep_orientation: bool = False,
    binary_masks: bool | None = None,
    layout: Literal["slim", "raw", "scene"] = "slim",
    max_side: int | None = None,
    quality: int | None = None,
    shards: int | None = None,
    gzip: bool = False,
    index: bool = False,
    overwrite: bool = False,
    append: bool = False,
    threads: int | None = None,
    ray: bool = False,
    **data_options: Unpack[DataOptions],
) -> PackResult:
    """Write any dataset as shuffled TFRecord shards, as `tonearm pack` does.

    Args:
        source: Anything that a Dataset opens, a Dataset, or any iterable of (image, label). It may
            also be a dict with one of those for each split.
        out: The folder to write, or a URL in a bucket.
        split: The split to pack from a source that has several, or the name to give a source that
            has none.
        task: What a label file's labels are for. By default each image has one class.
        targets: The targets to record in the set's schema, in place of those that are found.
        val_fraction: The fraction of each class in the training split to hold out for validation.
        group: A column or feature, such as a patient id. Images with the same value stay in the
            same split.
        seed: The random seed for the record order and the validation split.
        order: With annotations, a CSV file whose `file` and `split` columns give the record order,
            in place of shuffling.
        keep_orientation: Whether to ignore EXIF orientations rather than store photos upright.
        binary_masks: Whether the values 0 and 255 in masks are the classes 0 and 1. By default they
            are if the masks hold nothing else.
        layout: The features to write. "slim" stores image files, and the other two store raw
            pixels.
        max_side: Shrink larger images so that their longer side has this length.
        quality: Encode 8-bit images as JPEG with this quality, from 1 to 100.
        shards: The number of shards in each split. By default each holds about 128 MB.
        gzip: Whether to compress the shards.
        index: Whether to write index files for DALI.
        overwrite: Whether to replace a dataset that tonearm packed in `out`.
        append: Whether to add to the dataset in `out`, leaving its records as they are.
        threads: The number of worker threads. By default there is one for each usable CPU.
        ray: Whether to write the shards in parallel tasks, on a Ray cluster that is running.
        data_options: How to open the source, as for a Dataset.
    """
    reading = checked_options(data_options).updated(task=task, targets=targets)
    settings = PackSettings(
        _checks.one_of("layout", layout, LAYOUTS),
        None if max_side is None else _checks.whole_number("max_side", max_side, 1),
        None if quality is None else _checks.whole_number("quality", quality, 1, 100),
        None if shards is None else _checks.whole_number("shards", shards, 1, _MAX_SHARDS),
        _checks.switch("gzip", gzip),
        _checks.switch("index", index),
        usable_cpus() if threads is None else _checks.whole_number("threads", threads, 1, 1024),
        _checks.switch("ray", ray),
    )
    if ray:
        import_ray()
    is_all = (
        val_fraction is not None and _checks.real_number("val_fraction", val_fraction, 0, 1) == 1
    )
    for is_wrong, message in (
        (is_all, f"{option('val_fraction')} must be below 1."),
        (gzip and index, f"{option('index')} is for DALI, which cannot read compressed shards."),
        (quality and layout != "slim", f"{option('quality')} is for JPEG, and {layout} is raw."),
        (
            _checks.switch("append", append) and _checks.switch("overwrite", overwrite),
            f"{option('append')} and {option('overwrite')} contradict each other.",
        ),
        (task == "regression" and reading.classes, f"A regression set has no {option('classes')}."),
        (order and not reading.labels, f"{option('order')} needs {option('labels')}."),
    ):
        if is_wrong:
            raise UsageError(message)
    storage = data_options.get("storage_options")
    located = Locator(storage)(str(out)) if is_url(out) else out
    folder: AnyPath = located if isinstance(located, RemotePath) else checked_path(located)
    packing = FolderOptions(
        folder if isinstance(folder, Path) else None,
        group,
        order=None if order is None else checked_path(order),
        keep_orientation=_checks.switch("keep_orientation", keep_orientation),
    )
    name = None if split is None else checked_split(split, "split")
    if isinstance(source, Dataset) and val_fraction and name is None:
        name = "train"
    options = SourceOptions(reading, packing, storage, name)
    arrangement = Arrangement(val_fraction, _checks.seed(seed), order is None, split is not None)
    binary = None if binary_masks is None else _checks.switch("binary_masks", binary_masks)
    try:
        with open_output(folder, overwrite or append) as output:
            existing = ExistingSet(folder) if append else None
            result = _pack(source, options, settings, arrangement, output, existing, binary)
    except MemoryError:
        raise TonearmError(f"Packing into {printable(folder)} ran out of memory.") from None
    except OSError as error:
        where = f" ({printable(error.filename)})" if error.filename else ""
        raise TonearmError(
            f"Packing into {printable(folder)} failed: {error.strerror or error}{where}."
        ) from error
    # A caller who drops the result must still hear of these.
    if left_out := [*result.bad, *result.images_without_label]:
        listed = listing(left_out, 3)
        warn(f"Left out {len(left_out):,} bad or unlabelled images: {listed}.", LeftOutWarning)
    return result


def _pack(
    source: Any,
    options: SourceOptions,
    settings: PackSettings,
    arrangement: Arrangement,
    output: Output,
    existing: ExistingSet | None,
    binary_masks: bool | None,
) -> PackResult:
    _require_no_other_records(output)
    if existing:
        settings, options = existing.settings(settings), existing.options(options)
    collector = Collector(options, output)
    parts, reading = collector.parts(source), options.reading
    collection = joined(parts, existing.collection if existing else None, reading.classes)
    collection.group = group_key(parts, options)
    for name, target in collection.targets.items():
        if isinstance(target, Mask) and binary_masks is not None:
            collection.targets[name] = replace(target, binary=binary_masks)
    if existing:
        no_label = reading.label is False
        collection.parts = existing.fitted(parts, arrangement.val_fraction, no_label=no_label)
        existing.require_same_groups(collection.group, collection.parts)
    packer = Packer(collection, settings, reading, output, existing)
    placed = Comparison(existing, collection, packer.framer).placed() if existing else None
    result = packer.run(arrange(collection, arrangement, placed), collector.omitted)
    repeats = map(packer.framer.items.describe, placed.repeats if placed else ())
    return replace(result, already_present=list(repeats))


def _require_no_other_records(output: Output) -> None:
    """A reader of the folder would take them for part of the set."""
    earlier = read_manifest(output.folder / OWN_FOLDER)
    ours = set(earlier.files if earlier else ())
    beside: list[AnyPath] = [*output.folder.glob("[!.]*")]
    if others := shards_among(sorted(path for path in beside if path.name not in ours)):
        raise UsageError(
            f"{printable(output.folder)} holds {listing((path.name for path in others), 3)}, which "
            "tonearm did not write and will not replace. Move that away, or choose another folder."
        )
