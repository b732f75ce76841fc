"""Collects a recipe's native instructions, and what is known of the image after each op."""

import dataclasses
import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tonearm import _checks, _native
from tonearm._checks import limits
from tonearm._errors import UsageError

Argument: TypeAlias = float | Sequence[float] | _native.Method | _native.Sampling


class Instruction(NamedTuple):
    name: str
    arguments: dict[str, Argument]
    probability: float
    stream: int
    is_for_pairs: bool


class PlanBuilder:
    """Each op in turn emits its instructions here, and records its effect on the image."""

    def __init__(
        self, start_range: tuple[float, float] = (0, 255), for_objects: bool = False
    ) -> None:
        # A new run of instructions starts after each join: a function, or an op with partners.
        self.runs: list[list[Instruction]] = [[]]
        self.joins: list[tuple[str, dict[str, Argument]]] = []
        self.follows_function = False
        # The ops that take in other records, and whether mixup is one of them.
        self.partner_ops: list[Any] = []
        self.for_objects = for_objects
        self.uses_bucket = False
        # The height and width, or None while they depend on the image.
        self.size: tuple[int, int] | None = None
        # The values of black and white, or None once the values have no such meaning.
        self.value_range: tuple[float, float] | None = start_range
        self._start_range = start_range
        self.needs_range: Op | None = None
        self.makes_floats = False
        # The scales and shifts of each change of range. None is one that depends on the pixels.
        self.rescalings: list[tuple[Sequence[float], Sequence[float]] | None] = []
        # How the whole image is resized when it is shown beside the result.
        self.display_method = _native.Method.bilinear
        self.flatten = False
        self.cast: str | None = None
        # Whether a mixup, cutmix or cast has ended the recipe.
        self.has_ended = False
        # Whether images are blended, which would round them if they were bytes.
        self.blends_images = False
        # Whether a draw depends on where the objects are.
        self.looks_at_objects = False
        self.source_checks: list[Callable[[int, bool], None]] = []
        self._stream_uses: Counter[str] = Counter()

    def range_for(self, op: "Op") -> tuple[float, float] | None:
        """The current range, on which `op` relies."""
        if self.value_range is self._start_range:
            self.needs_range = self.needs_range or op
        return self.value_range

    def emit(
        self,
        name: str,
        arguments: dict[str, Argument],
        *,
        stream_key: str,
        p: float = 1,
        for_pairs: bool = False,
    ) -> None:
        """Add the native instruction `name`, which is applied with probability `p`.

        `stream_key` seeds its draws, so a released key must never change. Seeding by a key, and
        not by the place in the recipe, means that adding an op leaves the others' draws alone.
        `for_pairs` has a change of values applied to a `Paired` target too.
        """
        stream = zlib.crc32(stream_key.encode()) << 32 | self._stream_uses[stream_key]
        self._stream_uses[stream_key] += 1
        self.runs[-1].append(Instruction(name, arguments, p, stream, for_pairs))

    def join_function(self, takes_targets: bool) -> None:
        self._join("function", {"takes_targets": takes_targets})
        self.follows_function = True
        self.size = None

    def join_partners(self, op: "Op", name: str, arguments: dict[str, Argument]) -> None:
        # Each such op multiplies the records that a sample reads.
        if any(type(earlier) is type(op) for earlier in self.partner_ops):
            raise UsageError(f"A recipe can have only one {name}.")
        self._join(name, arguments)
        self.partner_ops.append(op)

    def _join(self, name: str, arguments: dict[str, Argument]) -> None:
        self.joins.append((name, arguments))
        self.runs.append([])

    def check_source(self, check: Callable[[int, bool], None]) -> None:
        """Have `check(channels, floats)` called once the stored pixels are known."""
        # A user's function may change both the channels and the type.
        if not self.follows_function:
            self.source_checks.append(check)


Size: TypeAlias = int | tuple[int, int]
Method: TypeAlias = Literal["bilinear", "bicubic", "tf1", "tf2", "nearest"]
Fill: TypeAlias = float | tuple[float, ...]

LONGEST_SIDE = 65_536


@dataclasses.dataclass(frozen=True)
class Op:
    """One step of a recipe. `str(op)` is its text form."""

    def __str__(self) -> str:
        arguments: list[str] = []
        by_position = True
        for number, field in enumerate(dataclasses.fields(self)):
            value = getattr(self, field.name)
            # Words, switches and arguments after the second read better with their names.
            needs_name = field.kw_only or number >= 2 or isinstance(value, str | bool)
            by_position &= value != field.default and not needs_name
            if value != field.default:
                arguments.append(repr(value) if by_position else f"{field.name}={value!r}")
        return text_name(type(self)) + (f"({', '.join(arguments)})" if arguments else "")

    def _lower(self, plan: PlanBuilder) -> None:
        """Emit the native instructions, and record the effect on the size, range and type."""
        raise UsageError(f"{type(self).__name__} is not one of tonearm's ops. Use ops.Apply.")

    def _eval_form(self, follows_tensorflow: bool) -> "list[Op]":
        """The ops that give the same size and scale of values with no randomness."""
        return [self]

    def _keep(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _name(self, argument: str) -> str:
        return f"{text_name(type(self))}'s {argument}"

    def _whole(self, argument: str, least: int) -> int:
        value = getattr(self, argument)
        return _checks.whole_number(self._name(argument), value, least, LONGEST_SIDE)

    def _real(self, argument: str, least: float = -1e30, most: float = 1e30) -> float:
        return _checks.real_number(self._name(argument), getattr(self, argument), least, most)

    def _method(self) -> str:
        method = vars(self)["method"]
        if isinstance(method, int):
            raise UsageError(
                f"{self._name('method')} cannot be {method}. A height and a width go in a pair of "
                f"their own, as in resize((224, 224))."
            )
        return _checks.one_of(self._name("method"), method, tuple(_native.Method.__members__))

    def _size(self, argument: str = "size") -> Size:
        return checked_size(self._name(argument), getattr(self, argument))

    def _interval(self, argument: str, least: float, most: float) -> tuple[float, float]:
        name, value = self._name(argument), getattr(self, argument)
        if not is_sequence(value) or len(value) != 2:
            raise UsageError(f"{name} must be a pair (low, high), not {value!r}.")
        low = _checks.real_number(name, value[0], least, most)
        return low, _checks.real_number(f"the high end of {name}", value[1], low, most)


@dataclasses.dataclass(frozen=True)
class ValueOp(Op):
    """An op that changes only the values, and so may also come after flatten. It gives floats."""


@dataclasses.dataclass(frozen=True)
class OutputOp(Op):
    """An op that arranges the finished images: it flattens, mixes or casts them."""


class Filling(Op):
    """An op that puts `fill`, on the image's current scale, where it has no pixel to show."""

    fill: Fill | None

    def _check_fill(self) -> None:
        fills: Any = self.fill if is_sequence(self.fill) else [self.fill]
        if not 1 <= len(fills) <= _native.MAX_BANDS:
            raise UsageError(f"{self._name('fill')} must be one number, or one for each channel.")
        numbers = tuple(_checks.real_number(self._name("fill"), fill) for fill in fills)
        self._keep(fill=numbers if is_sequence(self.fill) else numbers[0])

    def _fills(self, plan: PlanBuilder, default: Fill = 0) -> tuple[float, ...]:
        """Return the native argument, and have its length checked against the channels."""
        plan.check_source(self._check_fill_length)
        fill = default if self.fill is None else self.fill
        return fill if isinstance(fill, tuple) else (fill,)

    def _check_fill_length(self, channels: int, floats: bool) -> None:
        if isinstance(self.fill, tuple) and len(self.fill) not in (1, channels):
            raise UsageError(f"{self} needs one fill, or one for each of {channels} channels.")


def checked_size(name: str, value: Any) -> Size:
    if is_sequence(value) and len(value) != 2:
        raise UsageError(f"{name} must be one number or two, not {value!r}.")
    first, second = (_checks.whole_number(name, n, 1, LONGEST_SIDE) for n in pair(value))
    if first * second > (most := limits()).image_pixels:
        raise UsageError(f"{name} is {most.over('image_pixels', 'pixels')}.")
    return (first, second) if is_sequence(value) else first


def require_colours(op: Op, plan: PlanBuilder) -> None:
    """For an op that means nothing on other bands than gray or RGB."""
    # Not a closure, since a plan is pickled with its loader.
    plan.check_source(partial(_check_colours, op))


def _check_colours(op: Op, channels: int, floats: bool) -> None:
    if channels not in (1, 3):
        raise UsageError(
            f"{op} needs gray or RGB, and these images have {channels} bands. Geometric ops, "
            "brightness, contrast, gaussian_blur and random_erasing take any number."
        )


def lower(op: Op, plan: PlanBuilder) -> None:
    """Check that the op may come next, and add it to the plan."""
    if plan.has_ended and not isinstance(op, OutputOp):
        raise UsageError(f"{op} must come before mixup, cutmix and cast, which end a recipe.")
    if plan.flatten and not isinstance(op, ValueOp | OutputOp):
        raise UsageError(f"{op} needs an image, so it must come before flatten.")
    op._lower(plan)  # noqa: SLF001 (kept off the ops' public face)
    if isinstance(op, ValueOp):
        plan.makes_floats = True


def eval_form(op: Op, follows_tensorflow: bool) -> list[Op]:
    return op._eval_form(follows_tensorflow)  # noqa: SLF001 (kept off the ops' public face)


def text_name(kind: type[Op]) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def pair(size: Any) -> tuple[int, int]:
    return (size[0], size[1]) if is_sequence(size) else (size, size)


def eval_recipe_of(recipe: Sequence[Op]) -> list[Op]:
    follows_tensorflow = any(str(getattr(op, "method", "")).startswith("tf") for op in recipe)
    return [fixed for op in recipe for fixed in eval_form(op, follows_tensorflow)]
