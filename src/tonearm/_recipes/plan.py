"""From ops to the instructions that the native core runs."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native, ops
from tonearm._errors import UsageError
from tonearm._recipes.colour import Jitter
from tonearm._recipes.geometry import SizedOp
from tonearm._recipes.op import METHODS, Op, pair, text_name
from tonearm._recipes.text import Recipe, to_ops, to_text

# A name in native/recipes/draw.cpp, and its arguments.
_Instruction: TypeAlias = tuple[str, Sequence[float]]

_VALUE_OPS = (Jitter, ops.Clip, ops.ValueRange, ops.Normalize, ops.Standardize)


class Plan:
    """A checked recipe, and what can be known of its result before any image is read."""

    def __init__(self, recipe: Recipe) -> None:
        self.ops = to_ops(recipe)
        self.decode = ops.Decode()
        self.functions: list[ops.Apply] = []
        self.flatten = False
        self.makes_floats = False
        # None while it depends on the image.
        self.size: tuple[int, int] | None = None
        self._display_method = "bilinear"
        # Where black and white are. None once the values have no such meaning.
        self._range: tuple[float, float] | None = (0, 255)
        self._runs: list[list[tuple[str, Sequence[float], float, int]]] = [[]]
        self._seen: Counter[str] = Counter()
        for op in self.ops:
            self._add(op)

    def __str__(self) -> str:
        return to_text(self.ops)

    def native(self, channels: int, *, fused: bool = True) -> _native.Plan:
        return _native.Plan(
            self._runs,
            channels,
            fast_dct=self.decode.dct == "fast",
            exif=self.decode.exif,
            reduce=self.decode.reduce,
            display_method=METHODS.index(self._display_method),
            fused=fused,
        )

    def without_final_tone(self, channels: int) -> "tuple[Plan, npt.NDArray[np.float32]] | None":
        """If bytes go into a last normalisation: the plan up to it, and its numbers."""
        count = len(self.ops)
        while count and isinstance(self.ops[count - 1], ops.Normalize | ops.ValueRange):
            count -= 1
        head = Plan(self.ops[:count])
        if count == len(self.ops) or head.makes_floats or head.flatten or head.functions:
            return None
        scale, shift = np.ones(channels), np.zeros(channels)
        for _, arguments, _, _ in self._runs[-1][count - len(self.ops) :]:
            if len(arguments) not in (2, 2 * channels):
                return None
            scale, shift = scale * arguments[::2], shift * arguments[::2] + arguments[1::2]
        # In the native core's form, so that the device rounds as it does.
        centre = (-shift / scale).astype(np.float32)
        return head, np.array([centre, scale, shift + scale * centre], np.float32)

    def _add(self, op: Op) -> None:
        if self.flatten and not isinstance(op, (*_VALUE_OPS, ops.Flatten)):
            raise UsageError(f"{op} needs an image, so it must come before flatten.")
        if isinstance(op, ops.Decode):
            self.decode = op
        elif isinstance(op, ops.Flatten):
            self.flatten = True
        elif isinstance(op, ops.Apply):
            self.functions.append(op)
            self._runs.append([])
            self.size = None
        elif isinstance(op, _VALUE_OPS):
            self._emit(op, *self._value_instruction(op))
            self.makes_floats = True
        else:
            for name, arguments in _geometry_instructions(op):
                self._emit(op, name, arguments)
            self._follow_geometry(op)

    def _emit(self, op: Op, name: str, arguments: Sequence[float]) -> None:
        # Keyed by name rather than place, so that adding an op leaves the others' draws alone.
        stream = zlib.crc32(name.encode()) << 32 | self._seen[name]
        self._seen[name] += 1
        self._runs[-1].append((name, arguments, getattr(op, "p", 1), stream))

    def _follow_geometry(self, op: Op) -> None:
        if isinstance(op, SizedOp | ops.PadCrop):
            self.size = self.size if op.size is None else pair(op.size)
        elif not isinstance(op, ops.Flip):
            self.size = None
        if method := getattr(op, "method", None):
            self._display_method = method
            self.makes_floats |= method.startswith("tf")

    def _value_instruction(self, op: Op) -> _Instruction:
        match op:
            case Jitter():
                return text_name(type(op)), op._bounds()
            case ops.Clip(low, high):
                if low is None and high is None:
                    return "clip", self._known_range(op, "low and high")
                black, white = self._range or (-3e38, 3e38)
                return "clip", (black if low is None else low, white if high is None else high)
            case ops.ValueRange(low, high, source):
                black, white = source or self._known_range(op, "source=(low, high)")
                self._range = low, high
                scale = (high - low) / (white - black)
                return "affine", (scale, low - black * scale)
            case ops.Normalize():
                black, white = self._range or (0, op.white)
                self._range = None
                scale = op.white / (white - black)
                return "affine", [
                    number
                    for mean, std in zip(*op._channels(), strict=True)
                    for number in (scale / std, -(black * scale + mean) / std)
                ]
            case _:
                self._range = None
                return "standardize", ()

    def _known_range(self, op: Op, remedy: str) -> tuple[float, float]:
        if self._range is None:
            raise UsageError(
                f"After normalize or standardize the values have no set range, so {op} needs "
                f"{remedy}."
            )
        return self._range


def _geometry_instructions(op: Op) -> Iterator[_Instruction]:
    match op:
        case ops.Crop(size, top=top, left=left):
            yield "crop", (top, left, *pair(size))
        case ops.RandomCrop(size):
            yield "pad_crop", (*pair(size), 0)
        case ops.PadCrop(size, padding):
            yield "pad_crop", (*pair(size or 0), padding)
        case ops.CenterCrop(size):
            yield "center_crop", pair(size)
        case ops.CropOrPad(size):
            yield "crop_or_pad", pair(size)
        case ops.CentralCrop(fraction):
            yield "central_crop", (fraction,)
        case ops.DistortedBox(scale, ratio, min_covered):
            yield "distorted_crop", (*scale, *ratio, min_covered)
        case ops.RandomResizedCrop(size, scale, ratio, method):
            yield "random_area_crop", (*scale, *ratio)
            yield "resize", (*pair(size), METHODS.index(method))
        case ops.Resize(size, method):
            yield "resize", (*pair(size), METHODS.index(method))
        case ops.ResizeShorter(side, method):
            yield "resize_shorter", (*pair(side), METHODS.index(method))
        case ops.Flip():
            yield "flip", ()
        case _:
            raise UsageError(f"{type(op).__name__} is not one of tonearm's ops. Use ops.Apply.")
