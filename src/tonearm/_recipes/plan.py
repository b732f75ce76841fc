"""From ops to the instructions that the native core runs."""

import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native, ops
from tonearm._errors import UsageError
from tonearm._recipes.augment import Augmentation, OnBytes
from tonearm._recipes.colour import Jitter
from tonearm._recipes.finishing import Mix
from tonearm._recipes.geometry import SizedOp
from tonearm._recipes.lowering import Instruction, augmentation_instruction, geometry_instructions
from tonearm._recipes.op import METHODS, Op, pair, text_name
from tonearm._recipes.text import Recipe, to_ops, to_text

_VALUE_OPS = (Jitter, ops.Clip, ops.ValueRange, ops.Normalize, ops.Standardize)


def for_showing(recipe: Sequence[Op]) -> list[Op]:
    """Without what would keep one record's result from being drawn as a picture."""
    return [op for op in recipe if not isinstance(op, ops.Flatten | ops.Cast | Mix)]


class Plan:
    """A checked recipe, and what can be known of its result before any image is read."""

    def __init__(self, recipe: Recipe) -> None:
        self.ops = to_ops(recipe)
        self.decode = ops.Decode()
        self.functions: list[ops.Apply] = []
        self.flatten = False
        self.mixes: list[Mix] = []
        self.cast: str | None = None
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

    def native(self, channels: int, *, fused: bool = True, first_function: int = 0) -> _native.Plan:
        return _native.Plan(
            self._runs,
            channels,
            fast_dct=self.decode.dct == "fast",
            exif=self.decode.exif,
            reduce=self.decode.reduce,
            display_method=METHODS.index(self._display_method),
            fused=fused,
            first_function=first_function,
            cast=None if self.cast is None else _native.Depth[self.cast],
        )

    def without_final_tone(self, channels: int) -> "tuple[Plan, npt.NDArray[np.float32]] | None":
        """If bytes go into a last normalisation: the plan up to it, and its numbers."""
        body = [op for op in self.ops if not isinstance(op, Mix | ops.Cast)]
        count = len(body)
        while count and isinstance(body[count - 1], ops.Normalize | ops.ValueRange):
            count -= 1
        head = Plan(body[:count])
        # Blending bytes would round them.
        needs_floats = self.cast == "uint8" or any(isinstance(m, ops.Mixup) for m in self.mixes)
        if (
            count == len(body)
            or needs_floats
            or head.makes_floats
            or self.flatten
            or self.functions
        ):
            return None
        if (scaling := self.scaling(channels)) is None:
            return None
        scale, shift = scaling
        # In the native core's form, so that the device rounds as it does.
        centre = (-shift / scale).astype(np.float32)
        return head, np.array([centre, scale, shift + scale * centre], np.float32)

    def scaling(self, channels: int) -> tuple[npt.NDArray[Any], npt.NDArray[Any]] | None:
        """The scale and shift that all changes of range come to, if the pixels have no say."""
        scale, shift = np.ones(channels), np.zeros(channels)
        for name, arguments, _, _ in (instruction for run in self._runs for instruction in run):
            if name == "affine" and len(arguments) in (2, 2 * channels):
                scale, shift = scale * arguments[::2], shift * arguments[::2] + arguments[1::2]
            elif name in ("affine", "standardize"):
                return None
        return scale, shift

    def require_fit(self, channels: int, floats: bool) -> None:
        """Up to the first function, which may change both."""
        for op in takewhile(lambda op: not isinstance(op, ops.Apply), self.ops):
            if isinstance(op, OnBytes) and floats:
                raise UsageError(
                    f"{op} needs uint8 pixels, and these are stored as floats. Put an ops.Apply "
                    "before it that turns them into levels."
                )
            fill = getattr(op, "fill", None)
            if isinstance(fill, tuple) and len(fill) not in (1, channels):
                raise UsageError(f"{op} needs one fill, or one for each of {channels} channels.")

    def _add(self, op: Op) -> None:
        if (self.cast or self.mixes) and not isinstance(op, Mix | ops.Cast | ops.Flatten):
            raise UsageError(f"{op} must come before mixup, cutmix and cast, which end a recipe.")
        if self.flatten and not isinstance(op, (*_VALUE_OPS, ops.Flatten, Mix, ops.Cast)):
            raise UsageError(f"{op} needs an image, so it must come before flatten.")
        if isinstance(op, ops.Decode):
            self.decode = op
        elif isinstance(op, ops.Flatten):
            self.flatten = True
        elif isinstance(op, ops.Apply):
            self.functions.append(op)
            self._runs.append([])
            self.size = None
        elif isinstance(op, Mix):
            self.mixes.append(op)
        elif isinstance(op, ops.Cast):
            if op.dtype == "uint8" and self._range != (0, 255):
                raise UsageError(f"{op} needs values from 0 to 255. Leave out the normalisation.")
            self.cast = op.dtype
        elif isinstance(op, Augmentation):
            self._add_augmentation(op)
        elif isinstance(op, _VALUE_OPS):
            self._emit(op, *self._value_instruction(op))
            self.makes_floats = True
        else:
            for name, arguments in geometry_instructions(op):
                self._emit(op, name, arguments)
            self._follow_geometry(op)

    def _add_augmentation(self, op: Augmentation) -> None:
        if isinstance(op, OnBytes) and self.makes_floats and not self.functions:
            raise UsageError(
                f"{op} needs uint8 pixels, so it must come before normalize, the other ops that "
                "make floats, and TensorFlow's resizes."
            )
        self._emit(op, *augmentation_instruction(op))
        if isinstance(op, ops.QuarterTurns) and self.size and op.turns not in (0, 2):
            is_certain = self.size[0] == self.size[1] or (op.turns and op.p == 1)
            self.size = (self.size[1], self.size[0]) if is_certain else None

    def _emit(self, op: Op, name: str, arguments: Sequence[float]) -> None:
        # Keyed by name rather than place, so that adding an op leaves the others' draws alone.
        key = type(op).__name__ if isinstance(op, Augmentation) else name
        stream = zlib.crc32(key.encode()) << 32 | self._seen[key]
        self._seen[key] += 1
        self._runs[-1].append((name, arguments, getattr(op, "p", 1), stream))

    def _follow_geometry(self, op: Op) -> None:
        if isinstance(op, SizedOp | ops.PadCrop):
            self.size = self.size if op.size is None else pair(op.size)
        elif not isinstance(op, ops.Flip):
            self.size = None
        if method := getattr(op, "method", None):
            self._display_method = method
            self.makes_floats |= method.startswith("tf")

    def _value_instruction(self, op: Op) -> Instruction:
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
