"""`tonearm.pack`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy.typing as npt

from tonearm import _checks
from tonearm._dataset.classes.names_file import read_names
from tonearm._dataset.dataset import Dataset
from tonearm._dataset.locate.finding import shards_among
from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import LeftOutWarning, TonearmError, UsageError, listing, printable, warn
from tonearm._packing.annotations.formats.class_files import is_yaml, read_yaml
from tonearm._packing.append.append import append_to
from tonearm._packing.append.existing import ExistingSet
from tonearm._packing.append.fitting import inherited_options, inherited_settings
from tonearm._packing.arrange import Arrangement, arrange
from tonearm._packing.numbering import tidy
from tonearm._packing.output import open_output
from tonearm._packing.packer import Packer
from tonearm._packing.result import PackResult
from tonearm._packing.sources.collect import SourceOptions, checked_split, collect
from tonearm._packing.write.layouts import LAYOUTS
from tonearm._packing.write.settings import PackSettings
from tonearm._parallel import usable_cpus
from tonearm._ray import import_ray
from tonearm._records.manifest import TASKS
from tonearm._schema.label_map import label_map_names
from tonearm._schema.options import ReadOptions
from tonearm._storage.places import AnyPath, Locator, StorageOptions, is_url, local_path
from tonearm._storage.remote_path import RemotePath

_MAX_SHARDS = 99_999


def pack(
    source: PathLike | Iterable[Any] | Mapping[str, Any],
    out: PathLike,
    *,
    labels: PathLike | Sequence[PathLike] | None = None,
    file_column: str | int | None = None,
    label_column: str | int | None = None,
    task: Literal["classification", "multilabel", "regression"] | None = None,
    no_label: bool = False,
    classes: PathLike | Iterable[str] | None = None,
    split: str | None = None,
    val_fraction: float | None = None,
    group: str | int | None = None,
    seed: int = 0,
    order: PathLike | None = None,
    keep_orientation: bool = False,
    layout: Literal["slim", "raw", "scene"] = "slim",
    max_side: int | None = None,
    quality: int | None = None,
    shards: int | None = None,
    gzip: bool = False,
    index: bool = False,
    skip_bad: bool = False,
    overwrite: bool = False,
    append: bool = False,
    threads: int | None = None,
    ray: bool = False,
    image: str | None = None,
    label: str | Literal[False] | None = None,
    shape: Sequence[int] | None = None,
    dtype: npt.DTypeLike | None = None,
    pixel_order: Literal["HWC", "CHW", "HWC-BGR"] | None = None,
    storage_options: StorageOptions = None,
) -> PackResult:
    """Write labelled images as shuffled TFRecord shards, as `tonearm pack` does.

    Args:
        source: A folder of images, of MNIST or CIFAR files, or of TFRecords; a Dataset; or any
            iterable of (image, label). It may also be a dict with one of those for each split.
        out: The folder to write, or a URL in a bucket.
        labels: One or more label files (CSV, TSV, text or JSON), or annotations: COCO JSON, a CSV
            of boxes, or a folder of Pascal VOC XML, YOLO text files or masks.
        file_column: The label file's column of file names, as a heading or a number from 1.
        label_column: The label file's column of labels, as a heading or a number from 1. Separate
            several headings with commas.
        task: What the labels are for. By default each image has one class.
        no_label: Whether to pack the images without labels.
        classes: The class names in label order, or a file of them.
        split: The split to pack from a source that has several, or the name to give a source that
            has none.
        val_fraction: The fraction of each class in the training split to hold out for validation.
        group: A column or feature, such as a patient id. Images with the same value stay in the
            same split.
        seed: The random seed for the record order and the validation split.
        order: With annotations, a CSV file whose `file` and `split` columns give the record order,
            in place of shuffling.
        keep_orientation: Whether to ignore EXIF orientations rather than store photos upright.
        layout: The features to write. "slim" stores image files, and the other two store raw
            pixels.
        max_side: Shrink larger images so that their longer side has this length.
        quality: Encode images as JPEG with this quality, from 1 to 100.
        shards: The number of shards in each split. By default each holds about 128 MB.
        gzip: Whether to compress the shards.
        index: Whether to write index files for DALI.
        skip_bad: Whether to leave out unreadable images and records rather than stop.
        overwrite: Whether to replace a dataset that tonearm packed in `out`.
        append: Whether to add to the dataset in `out`, leaving its records as they are.
        threads: The number of worker threads. By default there is one for each usable CPU.
        ray: Whether to write the shards in parallel Ray tasks.
        image: For a source of TFRecords, the key of the image's feature.
        label: For a source of TFRecords, the key of the label's feature, or False for none.
        shape: For a source of TFRecords, the (height, width, channels) of raw pixels.
        dtype: For a source of TFRecords, the NumPy type of raw pixels.
        pixel_order: For a source of TFRecords, the layout of raw pixels.
        storage_options: For a URL, the options to pass to its fsspec file system, such as
            credentials.
    """
    if label is False:
        label, no_label = None, True
    settings = PackSettings(
        _checks.one_of("layout", layout, LAYOUTS),
        None if max_side is None else _checks.whole_number("max_side", max_side, 1),
        None if quality is None else _checks.whole_number("quality", quality, 1, 100),
        None if shards is None else _checks.whole_number("shards", shards, 1, _MAX_SHARDS),
        _checks.switch("gzip", gzip),
        _checks.switch("index", index),
        _checks.switch("skip_bad", skip_bad),
        usable_cpus() if threads is None else _checks.whole_number("threads", threads, 1, 1024),
        _checks.switch("ray", ray),
    )
    if ray:
        import_ray()
    if val_fraction is not None and _checks.real_number("val_fraction", val_fraction, 0, 1) == 1:
        raise UsageError("--val-fraction must be below 1.")
    seed = _checks.seed(seed)
    if task is not None:
        _checks.one_of("task", task, ("classification", *TASKS))
    for wrong, message in (
        (gzip and index, "--index is for DALI, which cannot read --gzip shards."),
        (quality and layout != "slim", f"--quality is for JPEG, and the {layout} layout is raw."),
        (
            _checks.switch("append", append) and overwrite,
            "--append and --overwrite contradict each other.",
        ),
        (labels and no_label, "--labels and --no-label contradict each other."),
        (not labels and (file_column or label_column), "Choosing a column needs --labels."),
        (task == "regression" and classes is not None, "A regression set has no --classes."),
        (not labels and order, "--order needs annotations, given as --labels."),
    ):
        if wrong:
            raise UsageError(message)
    options = SourceOptions(
        [
            _local(path)
            for path in ([labels] if isinstance(labels, str | os.PathLike) else labels or [])
        ],
        file_column,
        label_column,
        _checks.switch("no_label", no_label),
        _given_classes(classes),
        None if split is None else checked_split(split, "--split"),
        ReadOptions.checked(
            image=image, label=label, shape=shape, dtype=dtype, pixel_order=pixel_order
        ),
        storage_options,
        settings.layout,
        settings.skip_bad,
        None if order is None else _local(order),
        _checks.switch("keep_orientation", keep_orientation),
        task if task in TASKS else None,
        group,
    )

    folder: AnyPath = _output_folder(out, storage_options)
    try:
        with open_output(folder, _checks.switch("overwrite", overwrite) or append) as output:
            existing = ExistingSet(folder) if append else None
            if existing:
                settings = inherited_settings(settings, existing)
                options = inherited_options(options, existing)
            collection = collect(source, options, output)
            if keep_orientation:
                collection.turn_upright = False
            collection.parts = {name: part for name, part in collection.parts.items() if len(part)}
            if not collection.parts:
                raise TonearmError("The source has no images.")
            name = options.split
            if isinstance(source, Dataset) and val_fraction and name is None:
                name = "train"
            arrangement = Arrangement(name, val_fraction, seed, shuffle=order is None)
            if existing:
                result = append_to(existing, collection, options, arrangement, settings, output)
            else:
                result = Packer(collection, settings, output).run(arrange(collection, arrangement))
    except MemoryError:
        raise TonearmError(f"Packing into {printable(folder)} ran out of memory.") from None
    except OSError as error:
        where = f" ({printable(error.filename)})" if error.filename else ""
        raise TonearmError(
            f"Packing into {printable(folder)} failed: {error.strerror or error}{where}."
        ) from error
    _warn_of_losses(result, folder)
    return result


def _output_folder(out: PathLike, storage_options: StorageOptions) -> AnyPath:
    located = Locator(storage_options)(str(out)) if is_url(out) else out
    return located if isinstance(located, RemotePath) else _local(located)


def _local(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{path!r} is not a path.")
    return local_path(path, "This")


def _given_classes(classes: PathLike | Iterable[str] | None) -> dict[int, str] | None:
    if classes is None:
        return None
    read: dict[int, str] | Sequence[str] | None
    if not isinstance(classes, str | os.PathLike):
        read = _checks.class_names(classes)
    elif is_yaml(path := _local(classes)):
        read = read_yaml(path).names
    elif path.suffix.lower() == ".pbtxt":
        read = label_map_names(path)
    else:
        read = read_names(path)
    names = {
        n: tidy(name)
        for n, name in (read.items() if isinstance(read, dict) else enumerate(read or []))
    }
    if not names or not all(names.values()):
        raise UsageError("--classes must give a name for each class.")
    return names


def _warn_of_losses(result: PackResult, folder: AnyPath) -> None:
    """A caller who drops the result must still hear of these."""
    if left_out := [*result.bad, *result.images_without_label]:
        warn(
            f"Left out {len(left_out):,} bad or unlabelled images: {listing(left_out, 3)}.",
            LeftOutWarning,
        )
    ours = set(result.shards)
    beside: list[AnyPath] = sorted(path for path in folder.glob("[!.]*") if path.name not in ours)
    if strangers := shards_among(beside):
        warn(
            f"{printable(folder)} also holds {listing((path.name for path in strangers), 3)}, "
            "which a reader of the folder will take for part of the set."
        )
