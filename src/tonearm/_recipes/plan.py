"""A checked recipe, and its form for the native core."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._recipes.colour import Rescaling
from tonearm._recipes.op import Op, OutputOp, PlanBuilder, eval_form, lower
from tonearm._recipes.special import Apply, Decode, Mix
from tonearm._recipes.text import Recipe, to_ops, to_text


def for_showing(recipe: Sequence[Op]) -> list[Op]:
    """Leave out the ops after which one record's result could not be drawn as an image."""
    return [op for op in recipe if not isinstance(op, OutputOp)]


def is_for_training(recipe: Sequence[Op]) -> bool:
    """Whether it has an op of ours that evaluation would replace or leave out."""
    own = [op for op in for_showing(recipe) if not isinstance(op, Apply)]
    return any(eval_form(op, False) != [op] for op in own)


class Plan:
    """A checked recipe, and what can be known of its result before any image is read."""

    def __init__(self, recipe: Recipe, start_range: tuple[float, float] | None = (0, 255)) -> None:
        """`start_range` has the stored values of black and white, if they are known."""
        self.start_range = start_range
        self.ops = to_ops(recipe, start_range)
        self._built = PlanBuilder(start_range or (0, 255))
        for op in self.ops:
            lower(op, self._built)
        self.decode = next((op for op in self.ops if isinstance(op, Decode)), Decode())
        self.functions = [op for op in self.ops if isinstance(op, Apply)]
        self.mixes = [op for op in self.ops if isinstance(op, Mix)]
        # The first op that relies on `start_range`, if any does.
        self.needs_range = self._built.needs_range
        self.flatten = self._built.flatten
        self.cast = self._built.cast
        self.makes_floats = self._built.makes_floats
        self.looks_at_objects = self._built.looks_at_objects
        # None if it depends on the image.
        self.size = self._built.size

    def __str__(self) -> str:
        return to_text(self.ops)

    def native(
        self, channels: int, *, fused: bool = True, first_function: int = 0
    ) -> _native.RenderPlan:
        return _native.RenderPlan(
            self._built.runs,
            channels,
            fast_dct=self.decode.dct == "fast",
            exif=self.decode.exif,
            reduce=self.decode.reduce,
            display_method=self._built.display_method,
            fused=fused,
            drops_empty_boxes=is_for_training(self.ops),
            first_function=first_function,
            cast=None if self.cast is None else _native.Depth[self.cast],
        )

    def without_final_tone(self, channels: int) -> "tuple[Plan, npt.NDArray[np.float32]] | None":
        """Split off a last normalisation of bytes, so that a device can apply it.

        Returns the plan up to it, and its centres, scales and shifts. None if there is none.
        """
        body = for_showing(self.ops)
        count = len(body)
        while count and isinstance(body[count - 1], Rescaling):
            count -= 1
        head = Plan(body[:count], self.start_range)
        needs_floats = self.cast == "uint8" or self._built.blends_images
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
        """The combined scale and shift of all range changes, unless it depends on the pixels."""
        scale, shift = np.ones(channels), np.zeros(channels)
        for rescaling in self._built.rescalings:
            if rescaling is None or len(rescaling[0]) not in (1, channels):
                return None
            scales, shifts = rescaling
            scale, shift = scale * scales, shift * scales + shifts
        return scale, shift

    def require_fit(self, channels: int, floats: bool) -> None:
        """Raise if an op before the first user function cannot take such stored pixels."""
        for check in self._built.source_checks:
            check(channels, floats)
