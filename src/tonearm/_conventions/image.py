"""Which feature is the image, and the form of its pixels, where nothing declares them."""

import json
import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tonearm import _native
from tonearm._conventions import table
from tonearm._conventions.pixels import PixelTally
from tonearm._conventions.table import Convention
from tonearm._errors import (
    Failure,
    SchemaError,
    TonearmError,
    UsageError,
    listing,
    option,
    printable,
)
from tonearm._image_formats import exact_pixels, form_of, has_image_suffix
from tonearm._records.features import IMAGE_KEY, NPY_ADVICE, OBJECT_PREFIX, text_of
from tonearm._schema.image import DTYPES, Extent, ImageSpec
from tonearm._schema.numbers import keys_in
from tonearm._schema.options import ReadOptions
from tonearm._schema.sample import Sample, SampledFeature, Value, words_of
from tonearm._schema.schema import Declared
from tonearm._storage.places import AnyPath, read_range
from tonearm._suggest.shapes import (
    are_some_planar,
    clear_reading,
    contradicts_cifar,
    has_sides_swapped,
    is_planar,
    suggest_layouts,
    truer_shape,
)
from tonearm._suggest.value_types import (
    are_floats,
    are_swapped_floats,
    holds_classes,
    likely_dtypes,
    plausible_dtypes,
)
from tonearm.targets import Paired

_OTHER_TOOLS = "`tonearm inspect` and read_examples show what the records hold."
_IMAGE_WORD = re.compile(r"image|img|pixel|photo|picture", re.IGNORECASE)
_SIDE_WORD = re.compile(
    r"(?!un)\w*(mask|label|bbox)(e?s|maps?|ids?|img|image)?|segs?|segment\w*|depth(map)?s?"
    r"|embed\w*|thumb\w*|annot\w*|previews?|icons?"
)
# These do not tell one image of a record from another.
_PLAIN_WORDS = {"image", "img", "im", "raw", "data", "bytes", "encoded", "pixels", "num", "n"}
# With these, a shape's key may still be that of any image.
_LOOSE_WORDS = {"input", "train", "val", "test"}
_MIN_BYTES = 48
# Each is tried on the sample before it is offered.
_MAX_SUGGESTIONS = 12
_CIFAR_SHAPE = (32, 32, 3)
_FILES_DECODED_FOR_A_RANGE = 16


def image_spec(
    sample: Sample, options: ReadOptions, declared: Declared, folder: AnyPath | None = None
) -> ImageSpec:
    """`folder` is where the records lie. The suggestions of an error are sure to work."""
    if declared.image_key and options.image in (None, declared.image_key):
        order = options.pixel_order or declared.pixel_order
        options = replace(options, image=declared.image_key)
        is_raw = not SampledFeature.of(sample, declared.image_key).is_encoded
        # Files of an unknown format are no raw pixels. Reading one says what is wrong with it.
        if is_raw and declared.upright and not options.shape:
            return options.applied(ImageSpec(declared.image_key, upright=True))
        options = replace(options, pixel_order=order) if is_raw else options
    sample = sample.without(_only_for_targets(sample, options) - {*options.image_keys})

    def tried(arguments: dict[str, Any]) -> ImageSpec | TonearmError:
        try:
            return _by_convention(sample, options.updated(**arguments), folder)
        except TonearmError as error:
            return error

    def completed(arguments: dict[str, Any], depth: int = 3) -> dict[str, Any] | None:
        """With the first of what is then asked for in turn, and without what is not needed."""
        if isinstance(spec := tried(arguments), ImageSpec):
            for name, usual in (("pixel_order", "HWC"), ("dtype", spec.dtype)):
                fewer = {other: value for other, value in arguments.items() if other != name}
                if arguments.get(name) == usual and tried(fewer) == spec:
                    arguments = fewer
            return arguments
        further = spec.suggestions if isinstance(spec, SchemaError) and depth else []
        return next(
            filter(None, (completed(arguments | more, depth - 1) for more in further)), None
        )

    if isinstance(found := tried({}), ImageSpec):
        return replace(found, upright=declared.upright)
    if isinstance(found, SchemaError):
        working = filter(None, map(completed, found.suggestions[:_MAX_SUGGESTIONS]))
        raise SchemaError(found.problem, working)
    raise found


def _only_for_targets(sample: Sample, options: ReadOptions) -> set[str]:
    """`Values` may read the image's size, and a record's only image may be its own pair."""
    given = (options.targets or {}).values()
    taken = {key for target in given for key in keys_in(target)}
    sizes = {key for key in taken if sample.holds_ints(key) and len(sample.values(key)[0]) <= 3}
    pairs = {target.key for target in given if isinstance(target, Paired)}
    others = (SampledFeature.of(sample, key) for key in sample.keys if key not in taken)
    images = (one for one in others if (one.is_encoded or _may_be_raw(one)) and not _is_side(one))
    return taken - sizes - (pairs if len(pairs) == 1 and not any(images) else set())


def _by_convention(sample: Sample, options: ReadOptions, folder: AnyPath | None) -> ImageSpec:
    keys = options.image_keys or (_image_key(sample, options),)
    if not isinstance(options.image, tuple):
        spec, tally = _of_feature(sample, keys[0], options, folder)
        return options.applied(tally.applied(spec))
    if options.shape and options.shape[2] == len(keys):
        options = replace(options, shape=(*options.shape[:2], 1))
    found = [_of_feature(sample, key, options, folder) for key in keys]
    bands = tuple(tally.applied(spec).with_channels("stored") for spec, tally in found)
    if (count := sum(band.bands for band in bands)) > _native.MAX_BANDS:
        raise UsageError(f"The features have {count} bands, and the limit is {_native.MAX_BANDS}.")
    sizes = {band.extents[:2]: band.key for band in bands if band.extents[0].fixed}
    if len(sizes) > 1:
        listed = listing(f"{key} is {h.fixed}x{w.fixed}" for (h, w), key in sizes.items())
        raise UsageError(f"Stacked bands need one size, but {listed}. Stack those of one size.")
    ranges = [band.value_range for band in bands]
    stack = ImageSpec(
        keys[0],
        raw=True,
        stack=bands,
        dtype=np.result_type(*(band.dtype for band in bands)).name,
        bands=count,
        value_range=None if None in ranges else max(filter(None, ranges)),
        channels=count,
        every_band=True,
    )
    return options.applied(stack)


# Which feature.


def _image_key(sample: Sample, options: ReadOptions) -> str:
    features = {key: SampledFeature.of(sample, key) for key in sample.keys}
    files = [one for one in features.values() if one.is_encoded]
    raw = [one for one in features.values() if _may_be_raw(one) and not _is_side(one)]
    named = [one for one in raw if _IMAGE_WORD.search(one.key)]
    usual = features.get(sample.named(*table.IMAGE.keys) or "")
    if usual and _holds_images(usual, bool(files)):
        larger = [one for one in named if usual.is_encoded and _is_larger(one, usual)]
        choices = [*larger, usual]
    elif main := [one for one in files if not _is_side(one)]:
        rivals = [one for one in raw if one in named or _has_shape(one, options)]
        choices = [*(one for one in rivals if not one.values[0].dtype or one in named), *main]
    else:
        shaped = [one for one in raw if _has_shape(one, options)]
        unshaped = raw if len(raw) > 1 or not files else []
        choices = named or shaped or unshaped or files
        if choices is unshaped and raw and not (options.shape or _is_cifar(raw)):
            raise _unclear_image(raw, need_evidence=True)
    if not choices:
        raise TonearmError(f"{_what_else(sample, features)} {_OTHER_TOOLS}")
    if len(choices) > 1 and all(one.count == 1 for one in choices):
        raise _unclear_image(choices, need_evidence=False)
    return choices[0].key


def _unclear_image(choices: list[SampledFeature], *, need_evidence: bool) -> SchemaError:
    """`need_evidence` is for features that nothing but their content shows to be images."""
    likely = [
        one
        for one in choices
        if not need_evidence or clear_reading(one.of_usual_length, one.values[0].dtype)
    ]
    suggestions: list[dict[str, Any]] = [{"image": one.key} for one in likely]
    alike = defaultdict(list)
    # B2 comes before B11. A record's own order is arbitrary.
    for one in sorted(choices, key=lambda f: re.sub(r"\d+", lambda m: m[0].zfill(12), f.key)):
        alike[0 if one.is_encoded else len(one.of_usual_length[0])].append(one)
    bands = max(alike.values(), key=len)
    if len(masks := list(filter(holds_classes, bands))) <= len(bands) - 2:
        bands = [one for one in bands if one not in masks]
    if len(bands) > 1 and (likely or len(bands) > 2):
        stack = {"image": [one.key for one in bands]}
        suggestions.insert(len(suggestions) if bands[0].is_encoded else 0, stack)
    keys = listing(one.key for one in choices)
    if len(choices) > 1 and suggestions:
        return SchemaError(f"Several features could hold the image: {keys}.", suggestions)
    return SchemaError(
        f"No image was found. If {keys} holds raw pixels, name it with {option('image')} and "
        f"give its {option('shape')}. {_OTHER_TOOLS}",
        suggestions,
    )


def _may_be_raw(stored: SampledFeature) -> bool:
    is_long = bool(stored.values) and len(stored.values[0].data) >= _MIN_BYTES
    return is_long and not stored.is_encoded and not stored.is_text


def _holds_images(usual: SampledFeature, has_files: bool) -> bool:
    """Whether a feature with a usual key holds more than a path, a name or a number."""
    if _holds_paths(usual) or (has_files and not usual.is_encoded and usual.is_text):
        return False
    is_small = usual.values and len(usual.values[0].data) < 16
    return not (is_small and (has_files or usual.values[0].dtype))


def _is_side(stored: SampledFeature) -> bool:
    """Whether its name says that it goes with the image, as a mask or a thumbnail does."""
    is_of_objects = stored.key.startswith((OBJECT_PREFIX, "objects/", "original/"))
    return is_of_objects or any(map(_SIDE_WORD.fullmatch, words_of(stored.key)))


def _is_larger(raw: SampledFeature, file: SampledFeature) -> bool:
    """Whether `file` may be the mask or the thumbnail of `raw`."""
    form, first = form_of(file.files[0]), raw.values[0]
    return bool(
        form and not first.dtype and len(first.data) > form.height * form.width * form.bands
    )


def _has_shape(stored: SampledFeature, options: ReadOptions) -> bool:
    first = stored.values[0]
    rows, columns, _ = _stored_shape(stored, options).extents
    area = rows.of(first.example) * columns.of(first.example)
    return len(first.dimensions) > 1 or (area > 0 and len(first.data) % area == 0)


def _is_cifar(features: list[SampledFeature]) -> bool:
    first = features[0].values[0]
    return len(features) == 1 and not first.dtype and len(first.data) == math.prod(_CIFAR_SHAPE)


def _holds_paths(stored: SampledFeature) -> bool:
    texts = (value.data.decode(errors="replace").strip() for value in stored.values)
    return stored.is_text and all(map(has_image_suffix, texts))


def _what_else(sample: Sample, features: dict[str, SampledFeature]) -> str:
    for stored in filter(_holds_paths, features.values()):
        path = stored.values[0].data.decode(errors="replace")
        return (
            f"These records hold paths to images, such as {path!r:.80} under {stored.key!r}, and "
            "no pixels. Open the folder of those files instead."
        )
    return f"These records are a table of numbers or text, with no image: {listing(sample.keys)}."


# Its shape, type and order.


class _Shape(NamedTuple):
    extents: tuple[Extent, ...] = (Extent(), Extent(), Extent())
    # The pixel order, if that follows from the shape.
    order: str | None = None

    @property
    def is_known(self) -> bool:
        return all(extent.key or extent.fixed for extent in self.extents[:2])


def _stored_shape(stored: SampledFeature, options: ReadOptions) -> _Shape:
    """A key describes the image that it names, so lr_shape is that of lr_image."""
    if options.shape:
        sides = (Extent(n) if isinstance(n, str) else Extent(fixed=n) for n in options.shape)
        return _Shape(tuple(sides))
    lengths = {
        name: tuple(map(int, values[:4]))
        for value in reversed(stored.values)
        for name, values in sorted(value.example.items())
        if getattr(values, "dtype", None) == "int64" and len(values) and words_of(name)
    }
    own = set(words_of(stored.key)) - _PLAIN_WORDS
    owners = {name: set(words_of(name)[:-1]) - _PLAIN_WORDS for name in lengths}
    named = sorted((n for n in lengths if set() < owners[n] <= own), key=lambda n: -len(owners[n]))
    # The keys of the image's own group come first, as image/width does for image/encoded.
    general = sorted(
        (name for name in lengths if owners[name] <= _LOOSE_WORDS),
        key=lambda name: (len(owners[name]), name.split("/")[:-1] != stored.key.split("/")[:-1]),
    )

    def ending_in(names: list[str], convention: Convention, *counts: int) -> str:
        fitting = (name for name in names if len(lengths[name]) in counts)
        return next((name for name in fitting if words_of(name)[-1] in convention.keys), "")

    for names in (named, named + general, [name for name in lengths if len(lengths[name]) > 1]):
        axes = (table.HEIGHT, table.WIDTH, table.BANDS)
        if (shape := _Shape(tuple(Extent(ending_in(names, a, 1)) for a in axes))).is_known:
            return shape
        if key := ending_in(names, table.SHAPE, 2, 3):
            if _is_channels_first(lengths[key], options):
                return _Shape(tuple(Extent(key, position) for position in (1, 2, 0)), "CHW")
            return _Shape(tuple(Extent(key, position) for position in range(3)))
    return _Shape()


def _is_channels_first(dimensions: tuple[int, ...], options: ReadOptions) -> bool:
    if len(dimensions) != 3:
        return False
    first, middle, last = dimensions
    if last in (1, 3, 4):
        return first in (1, 3, 4) and options.pixel_order == "CHW"
    if options.pixel_order and first not in (1, 3, 4):
        return options.pixel_order == "CHW"
    # A small square patch may have more bands than rows.
    return first in (1, 3, 4) or middle != first < last


def _patch_shape(stored: SampledFeature, folder: AnyPath | None) -> tuple[int, int, int] | None:
    """From the mixer file that Earth Engine writes beside an export, if the values fill it."""
    if folder is None or stored.values[0].dtype != "float32":
        return None
    count = len(stored.of_usual_length[0]) // 4
    # Any other JSON may lie there too.
    paths: list[AnyPath] = [*folder.glob("*.json")]
    for path in sorted(paths, key=lambda path: ("mixer" not in path.name, path.name))[:16]:
        with suppress(OSError, ValueError, RecursionError):
            match json.loads(read_range(path, 0, 1 << 16)) if path.is_file() else None:
                case {"patchDimensions": [int(width), int(height)]} if min(width, height) > 0:
                    side = math.isqrt(count)
                    # An export's kernel adds a border, which the mixer may not mention.
                    if height == width < side < 2 * width and side * side == count:
                        return side, side, 1
                    if count == height * width:
                        return height, width, 1
    return None


def _of_feature(
    sample: Sample, key: str, options: ReadOptions, folder: AnyPath | None
) -> tuple[ImageSpec, "PixelTally"]:
    stored = SampledFeature.of(sample, key)
    _require_one_image(stored)
    format_key = sample.named("image/format") or ""
    marks = {mark.lower() for mark in sample.strings(format_key)}
    dtype_key = sample.named(*table.DTYPE.keys) or ""
    types = set(map(text_of, sample.strings(dtype_key)))
    shape = _stored_shape(stored, options)
    spec = ImageSpec(
        key,
        format_key=format_key,
        dtype_key=dtype_key if types and types <= {*DTYPES} else "",
        extents=shape.extents,
        order=options.pixel_order or shape.order or "HWC",
        wrapping=stored.wrapping,
    )
    claims_files = key == IMAGE_KEY and bool(marks - {b"raw", b""})
    describes_raw = options.shape or options.pixel_order or options.dtype
    if stored.is_encoded and b"raw" not in marks and (options.shape or options.pixel_order):
        raise UsageError(
            f"shape and pixel_order describe raw pixels, but {key!r} holds image files."
        )
    is_raw = not stored.is_encoded and (
        describes_raw or not claims_files or b"raw" in marks or _has_shape(stored, options)
    )
    if is_raw:
        spec = _as_raw(replace(spec, raw=True), stored, shape, options, folder)
        if not (options.pixel_order or spec.dtype_key or len(stored.values[0].dimensions) > 1):
            extras = SampledFeature.of(Sample(sample.extras), key).values
            _require_no_veto(spec, [*stored.values, *extras], shape.order is not None, options)
    tally, decoded, failure = PixelTally(), 0, None
    for value in stored.values:
        try:
            image = spec.stored(value.example)
            if not isinstance(image, bytes):
                tally.add_array(image)
            elif form := form_of(image):
                is_decoded = form.dtype not in ("uint8", "uint16")
                if not is_decoded or (decoded := decoded + 1) <= _FILES_DECODED_FOR_A_RANGE:
                    tally.add_file(form, exact_pixels(image, False) if is_decoded else None)
        except Failure as error:
            failure = error
    if is_raw and failure and not tally.forms:
        raise UsageError(f"No sampled record can be read. In one, {printable(failure)}.")
    return spec, tally


def _require_one_image(stored: SampledFeature) -> None:
    key = stored.key
    if not stored.values:
        raise TonearmError(f"The records have {key!r}, but it is empty: they hold no images.")
    if stored.values[0].data[:6] == b"\x93NUMPY":
        raise TonearmError(
            f"{key!r} holds .npy files, which a Dataset does not read. {NPY_ADVICE} "
            "From TFRecords, read_examples takes them out."
        )
    if stored.count > 1:
        raise TonearmError(
            f"Each record has {stored.count} values under {key!r}, such as the frames of a video, "
            f"and a Dataset takes one image from each record. {_OTHER_TOOLS}"
        )


def _as_raw(
    spec: ImageSpec,
    stored: SampledFeature,
    shape: _Shape,
    options: ReadOptions,
    folder: AnyPath | None,
) -> ImageSpec:
    first, key = stored.values[0], stored.key
    if first.dtype and options.dtype not in (None, "uint8", first.dtype):
        raise UsageError(f"The values under {key!r} are {first.dtype}, not {options.dtype}.")
    named_type = first.example.get(spec.dtype_key) or [b""]
    dtype = first.dtype or text_of(bytes(named_type[0])) or options.dtype
    if len(first.dimensions) > 3:
        raise UsageError(
            f"The tensors under {key!r} have the shape {first.dimensions}, which is not one "
            "image. read_examples reads any records."
        )
    if len(first.dimensions) > 1:
        order = "CHW" if _is_channels_first(first.dimensions, options) else spec.order
        return replace(spec, dtype=dtype or "uint8", order=order)
    if not shape.is_known:
        spec = replace(spec, extents=_usual_extents(stored, dtype, options, folder))
    return replace(spec, dtype=_checked_dtype(spec, stored, dtype, options))


def _usual_extents(
    stored: SampledFeature, dtype: str | None, options: ReadOptions, folder: AnyPath | None
) -> tuple[Extent, ...]:
    """For pixels whose shape no feature gives."""
    data, fixed = stored.of_usual_length, _patch_shape(stored, folder)
    if 4 * len(data) < 3 * len(stored.values):
        raise SchemaError(
            f"Feature {stored.key!r} holds raw values of several lengths, and no feature gives "
            f"their shape. If each file has one size, open one at a time, with {option('shape')}."
        )
    is_cifar = len(data[0]) == math.prod(_CIFAR_SHAPE) and dtype in (None, "uint8")
    if is_cifar and not contradicts_cifar(data, options.pixel_order):
        fixed = _CIFAR_SHAPE
    if fixed is None:
        raise _unknown_shape(stored, dtype, options, "no feature gives their shape")
    return tuple(Extent(fixed=side) for side in fixed)


def _unknown_shape(
    stored: SampledFeature, dtype: str | None, options: ReadOptions, problem: str
) -> SchemaError:
    given = {"pixel_order": options.pixel_order} if options.pixel_order else {}
    return SchemaError(
        f"Feature {stored.key!r} holds raw pixels, and {problem}. `tonearm preview` draws the "
        "likeliest readings side by side.",
        [one | given for one in suggest_layouts(stored.of_usual_length, dtype)],
    )


def _checked_dtype(
    spec: ImageSpec, stored: SampledFeature, dtype: str | None, options: ReadOptions
) -> str:
    """With no type given, only one byte for each value of gray or RGB is a convention."""
    units = []
    for value in stored.values:
        height, width, bands = (extent.of(value.example) for extent in spec.extents)
        if min(height, width) > 0 and bands >= 0:
            units.append((len(value.data) / (height * width * (bands or 1)), bands > 0, value.data))
    usual = Counter(unit[:2] for unit in units).most_common(1)
    size, has_bands = usual[0][0] if usual else (0.5, False)
    data = [unit[2] for unit in units if unit[:2] == (size, has_bands)]
    sizes = [np.dtype(dtype).itemsize] if dtype else [1, 2, 4, 8]
    if not any(size == n if has_bands else size % n == 0 for n in sizes):
        length = len(stored.values[0].data)
        problem = f"their {length:,} bytes do not fit their shape in {dtype or 'any type'}"
        raise _unknown_shape(stored, stored.values[0].dtype, options, problem)
    if dtype:
        return dtype
    is_bytes = size == 1 or (size == 3 and not has_bands)
    if is_bytes and are_floats(data):
        error = _unknown_shape(stored, None, options, "they look like floats, in another shape")
        raise SchemaError(error.problem, [*error.suggestions[:3], {"dtype": "uint8"}])
    if is_bytes and plausible_dtypes(data, 1) == ["uint8"]:
        return "uint8"
    if size % 4 == 0 and are_swapped_floats(data):
        raise UsageError(
            f"Feature {stored.key!r} seems to hold big-endian floats, and only little-endian "
            f"numbers are read. If it does not, pass {option('dtype')}."
        )
    fitting = [name for name in DTYPES if np.dtype(name).itemsize == size]
    raise SchemaError(
        f"Feature {stored.key!r} holds raw pixels, and nothing gives their type.",
        [{"dtype": name} for name in dict.fromkeys([*likely_dtypes(data, int(size)), *fitting])],
    )


def _require_no_veto(
    spec: ImageSpec, values: list[Value], is_order_stored: bool, options: ReadOptions
) -> None:
    """Passing `pixel_order` confirms the stored form, and turns these checks off."""
    arrays, in_byte_order = [], replace(spec, order="HWC")
    for value in values:
        with suppress(Failure):
            if not isinstance(image := in_byte_order.stored(value.example), bytes):
                arrays.append(image)
    arrays = [array for array in arrays if array.shape[2] == arrays[0].shape[2]]
    if not arrays:
        return
    rows, columns, bands = spec.extents
    confirm = {"pixel_order": spec.order}
    about = f"The raw pixels under {spec.key!r}"
    if not (is_order_stored or options.shape) and has_sides_swapped(arrays):
        height, width, count = arrays[0].shape
        are_keys = rows.key != columns.key
        swapped = (
            (columns.key, rows.key, bands.key or count) if are_keys else (width, height, count)
        )
        raise SchemaError(
            f"{about} look as if their height and width were swapped.",
            [{"shape": swapped}, confirm],
        )
    if not is_order_stored and arrays[0].shape[2] > 1 and is_planar(arrays):
        raise SchemaError(
            f"{about} look as if they were stored channel by channel.",
            [{"pixel_order": "CHW"}, confirm],
        )
    if not is_order_stored and are_some_planar(arrays):
        raise SchemaError(
            f"{about} look as if some were stored channel by channel, and others not. If shards "
            "differ, open each kind by itself, and join them with tonearm.concat.",
            [confirm, {"pixel_order": "CHW"}],
        )
    if rows.key and not options.shape and (truer := truer_shape(arrays, spec.order == "CHW")):
        raise SchemaError(
            f"{about} line up at a width of {truer[1]}, but the records say {arrays[0].shape[1]}.",
            [{"shape": truer}, confirm],
        )


# Its bands, depth and range.
