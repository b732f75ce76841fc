"""Targets that are pixels: class masks, objects' masks, and a second image."""

import base64
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tonearm import _checks, _native
from tonearm._conventions.image import image_spec
from tonearm._dataset.split import Split
from tonearm._dataset.targets.reader import Binding, Moved, TargetReader
from tonearm._errors import Failure, OnError, SchemaError, TonearmError, UsageError
from tonearm._image_formats import Decoder, format_of
from tonearm._records.features import Example, Values, key_bytes
from tonearm._schema.class_map import ClassMap
from tonearm._schema.image import BYTE_RANGE, DTYPES, ImageSpec
from tonearm._schema.numbers import NumberForm, is_tensor
from tonearm._schema.options import ReadOptions
from tonearm._schema.sample import scattered
from tonearm._schema.schema import Declared
from tonearm._sources.source import Source
from tonearm._suggest.targets import TargetSample
from tonearm.targets import Mask, Paired

# Of raw values, by their size. A float's bits, read as an integer, are far too large for an id.
_INTEGERS = {1: "uint8", 2: "uint16", 3: "uint8", 4: "int32", 8: "int64"}
_MIN_MASKS_READ, _MASKS_SCATTERED = 24, 400
_FLOATS = {4: "float32", 8: "float64"}


@dataclass(frozen=True)
class MaskForm:
    key: str
    raw: bool = False
    dtype: str = "uint8"
    wrapping: str = "none"
    # Whether the sampled masks need more than a byte for an id.
    is_wide: bool = False

    @classmethod
    def of(
        cls, key: str, sample: TargetSample, dtype: str | None, scale: float, masks_in: Any = None
    ) -> "MaskForm":
        """`masks_in(example)` is the number of a record's masks, if it may not be one."""
        examples = sample.with_key(key)
        if dtype is not None:
            _checks.one_of("dtype", dtype, DTYPES)
        stored = [example[key] for example in examples.values()]
        if not any(isinstance(values, list) for values in stored):
            return cls(key, is_wide=any(map(_needs_width, stored)))
        strings = [values[0] for values in stored if isinstance(values, list)]
        if "JPEG" in map(format_of, strings):
            raise UsageError(
                f"Some masks under {key!r} are JPEG files, whose compression changes the ids near "
                f"every edge. Store masks as PNG, or read these with Paired({key!r}, channels=1)."
            )
        if any(map(_is_drawn_in_alpha, strings)):
            raise UsageError(
                f"The masks under {key!r} are of one colour, and their shape is only in their "
                "transparency, which is not read. Store them as gray PNG files."
            )
        if any(map(format_of, strings)):
            return cls(key, is_wide=any(map(_is_deep_file, strings)))
        if all(map(is_tensor, strings)):
            tensors = [_native.parse_tensor(string) for string in strings]
            arrays = [np.frombuffer(data, number.name) for number, _, data in tensors if number]
            return cls(key, wrapping="tensor", is_wide=any(map(_needs_width, arrays)))
        # The text of a PNG file in base64.
        if all(string.startswith(b"iVBORw0KGg") for string in strings):
            return cls(key, wrapping="base64")
        dtype = dtype or _raw_dtype(key, examples, sample, scale, masks_in)
        size = np.dtype(dtype).itemsize
        arrays = [np.frombuffer(string, dtype, len(string) // size) for string in strings]
        return cls(key, True, dtype, is_wide=size == 2 or any(map(_needs_width, arrays)))

    def values(self, stored: Values) -> Any:
        """The numbers in a record's one mask. A palette is not applied."""
        if not isinstance(stored, list) or not stored:
            return stored
        data = (
            base64.b64decode(stored[0] + b"==", b"-_") if self.wrapping == "base64" else stored[0]
        )
        if self.raw or self.wrapping == "tensor":
            return NumberForm(self.wrapping == "tensor", self.dtype).numbers([data])
        pixels = Decoder().decode_mask(data, False)
        return [] if isinstance(pixels, str) else pixels[:, :, : 3 if pixels.shape[2] > 2 else 1]

    def native(
        self,
        scale: float,
        colours: Mapping[int, int] | None = None,
        ignore: int = 0,
        wide: bool = False,
        binary: bool = False,
    ) -> _native.MaskLayout:
        return _native.MaskLayout(
            key_bytes(self.key),
            raw=self.raw,
            number=_native.Number[self.dtype],
            wrapping=_native.Wrapping[self.wrapping],
            colours=dict(colours or {}),
            ignore=ignore,
            wide=wide,
            scale=scale,
            binary=binary,
        )


def _needs_width(ids: Any) -> bool:
    return bool(((ids < 0) | (ids > 255)).any())


def _is_deep_file(data: bytes) -> bool:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=[format_of(data) or "PNG"]) as image:
            return image.mode.startswith(("I", "F"))
    # A damaged mask is reported with its record, when it is read.
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


def _is_drawn_in_alpha(data: bytes) -> bool:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=[format_of(data) or "PNG"]) as image:
            if image.mode not in ("LA", "RGBA"):
                return False
            *colours, alpha = (np.ptp(np.asarray(band)) for band in image.split())
            return bool(alpha) and not any(colours)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


def _scaled(side: int, scale: float) -> int:
    return max(int(side * scale + 0.5), 1)


def _raw_dtype(
    key: str, examples: Mapping[int, Example], sample: TargetSample, scale: float, masks_in: Any
) -> str:
    sizes, data = [], []
    for record, (height, width) in sample.image_sizes(list(examples)[:8]).items():
        content = b"".join(examples[record][key])
        masks = max(masks_in(examples[record]), 1) if masks_in else 1
        sizes.append(len(content) / (masks * _scaled(height, scale) * _scaled(width, scale)))
        data.append(content)
    size = max(sizes, key=sizes.count, default=0)
    if size not in _INTEGERS:
        raise UsageError(
            f"Feature {key!r} holds neither an image file nor a raw value for each of the "
            "image's pixels. Give a mask of another size its scale=, and read a second "
            "image with Paired."
        )
    dtype = _INTEGERS[int(size)]
    values = np.frombuffer(
        b"".join(d for d, s in zip(data, sizes, strict=True) if s == size), dtype
    )
    if size != 3 and size > 1 and _is_one_hot(values):
        raise UsageError(
            f"Feature {key!r} seems to hold {int(size)} one-hot bytes a pixel, where a mask has "
            f'one id. Read it with Paired({key!r}, channels="stored", keep_values=True). If they '
            f'are ids, pass dtype="{dtype}".'
        )
    if size == 2 and _are_half_floats(values):
        return "float16"
    return _FLOATS[int(size)] if size in _FLOATS and values.max() >= 1 << 24 else dtype


def _is_one_hot(values: Any) -> bool:
    planes = values.view(np.uint8).reshape(len(values), -1)
    return bool((planes.sum(axis=1) == 1).all() and planes[:, 1:].any())


def _are_half_floats(values: Any) -> bool:
    """As float16, every integer but 0 below 15,360 is a fraction."""
    floats = np.unique(values).view(np.float16)
    is_small = np.isfinite(floats).all() and 0 < floats.max() <= 255
    return bool(is_small and (floats == np.floor(floats)).all())


def _holds_only_0_and_255(form: MaskForm, source: Source) -> bool | None:
    """Where most masks are empty, it looks on until it finds one that is not. None if all are."""
    passes: list[Sequence[int]] = [scattered(len(source), _MASKS_SCATTERED)]
    if len(source) > _MASKS_SCATTERED:
        passes.append(range(len(source)))
    has_255 = False
    examples = (example for some in passes for example in source.examples(some, [form.key]))
    for number, example in enumerate(examples):
        stored = example.get(form.key, []) if isinstance(example, dict) else []
        with suppress(Failure, ValueError):
            values = np.asarray(form.values(stored))
            count = int(np.count_nonzero(values == 255))
            if count < np.count_nonzero(values):
                return False
            has_255 = has_255 or count > 0
        if has_255 and number >= _MIN_MASKS_READ:
            break
    return has_255 or None


def _is_binary(form: MaskForm, split: Split) -> bool | None:
    """In a small split, 255 may be the only value and still mean what it does in training.

    None where every mask is empty, so that masks which are added later decide.
    """
    own = _holds_only_0_and_255(form, split.source)
    if own and "train" in split.container.others(split.key):
        with suppress(TonearmError):
            training = split.container.open("train", OnError.SKIP_QUIETLY)
            return _holds_only_0_and_255(form, training) is not False
    return own


class ClassMaskReader(TargetReader):
    def __init__(self, spec: Mask, binding: Binding) -> None:
        sample = binding.sample
        self._finder = binding.class_finder(spec, spec.key, [])
        if not binding.is_declared:
            given = None if spec.classes is None else ClassMap(spec.classes)
            self._finder.require_one_numbering(False, given)
        self._is_declared = binding.is_declared
        self._form = MaskForm.of(spec.key, sample, spec.dtype, spec.scale or 1)
        table: Any = spec.colours or {}
        self._colours = {
            red << 16 | green << 8 | blue: n for (red, green, blue), n in table.items()
        }
        needs_width = _needs_width(np.array([spec.ignore, *self._colours.values()]))
        if needs_width and spec.wide is False:
            raise UsageError("With wide=False, `ignore` and the ids of colours must fit in uint8.")
        wide = (needs_width or self._form.is_wide) if spec.wide is None else spec.wide
        binary = spec.binary
        if binary is None:
            binary = False if table else _is_binary(self._form, binding.split)
        self._spec = replace(spec, wide=wide, binary=binary)
        self.ignore = spec.ignore
        self.dtype = np.int32 if wide else np.uint8

    def native(self) -> _native.MaskLayout:
        return self._form.native(
            self._spec.scale or 1,
            self._colours,
            self.ignore,
            bool(self._spec.wide),
            bool(self._spec.binary),
        )

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        return moved.pixels

    def described(self) -> Mask:
        if self._spec.classes or self._is_declared:
            return self._spec
        return replace(self._spec, classes=self._finder.of_file().listed())


class PairReader(TargetReader):
    """The second image's form follows the conventions that the first one's does."""

    def __init__(self, spec: Paired, binding: Binding) -> None:
        split = binding.split
        own = {n: getattr(spec, n) for n in ("shape", "dtype", "pixel_order", "channels")}
        shared = {"channels": split.options.channels, "background": split.image.background or False}
        options = ReadOptions.checked(**shared).updated(image=spec.key, **own)
        try:
            self.image = image_spec(
                split.source.sample(), options, Declared(upright=split.image.upright)
            )
        except SchemaError as error:
            raise binding.error(
                error.problem, *(replace(spec, **s) for s in error.suggestions)
            ) from None
        self._spec = spec
        self.channels = self.image.channels
        self.with_values = not spec.keep_values
        if self.with_values and self.image.output_range != split.image.output_range:
            self.image = self._on_range_of(split.image, binding)

    def _on_range_of(self, main: ImageSpec, binding: Binding) -> ImageSpec:
        """The recipe's changes of value start from the first image's range."""
        if self.image.dtype == "uint8" and not self.image.raw and main.output_range:
            return replace(self.image, dtype="float32", value_range=main.output_range)
        if (
            self.image.dtype == "uint16"
            and main.output_range == BYTE_RANGE
            and not self._spec.dtype
        ):
            raise binding.error(
                f"{self._spec.key!r} has 16 bits and the image 8, so one recipe cannot scale both.",
                replace(self._spec, keep_values=True),
                replace(self._spec, dtype="uint8"),
            )
        return self.image

    def native(self) -> _native.PairLayout:
        return _native.PairLayout(self.image.native, self.channels, self.with_values)

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        return moved.pixels

    def described(self) -> Paired:
        return self._spec
