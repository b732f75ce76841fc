"""A checked recipe, and its form for the native core."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._recipes.colour import Rescaling, ValueRange
from tonearm._recipes.detection import CopyPaste, Mosaic
from tonearm._recipes.op import Op, OutputOp, PlanBuilder, eval_form, lower
from tonearm._recipes.special import Apply, Decode, Mix, Mixup
from tonearm._recipes.text import Recipe, to_ops, to_text

PartnerOp: TypeAlias = Mosaic | CopyPaste | Mixup


def for_showing(recipe: Sequence[Op]) -> list[Op]:
    """Leave out the ops after which one record's result could not be drawn as an image."""
    return [op for op in recipe if not isinstance(op, OutputOp)]


def rescaled(
    recipe: list[Op], wanted: tuple[float, float] | None, own: tuple[float, float] | None
) -> list[Op]:
    """For a recipe that was made for the `wanted` range, where the pixels have their `own`."""
    if not wanted or not own or wanted == own:
        return recipe
    start = sum(isinstance(op, Decode) for op in recipe)
    return [*recipe[:start], ValueRange(*wanted, source=own), *recipe[start:]]


class Plan:
    """A checked recipe, and what can be known of its result before any image is read."""

    def __init__(
        self,
        recipe: Recipe,
        start_range: tuple[float, float] | None = (0, 255),
        for_objects: bool = False,
    ) -> None:
        """`start_range` has the stored values of black and white, if they are known.

        `for_objects` has mixup take a partner for each image, and not pair up those of a batch.
        """
        self.start_range = start_range
        self.ops = to_ops(recipe, start_range)
        self.for_objects = for_objects or any(isinstance(op, Mosaic | CopyPaste) for op in self.ops)
        self._built = PlanBuilder(start_range or (0, 255), self.for_objects)
        for op in self.ops:
            lower(op, self._built)
        self.decode = next((op for op in self.ops if isinstance(op, Decode)), Decode())
        self.functions = [op for op in self.ops if isinstance(op, Apply)]
        self.partner_ops: list[PartnerOp] = self._built.partner_ops
        self.mixes = [op for op in self.ops if isinstance(op, Mix) and op not in self.partner_ops]
        # Those that make one image, without those that arrange a batch.
        self.image_ops = [
            op for op in self.ops if not isinstance(op, OutputOp) or op in self.partner_ops
        ]
        self.uses_bucket = self._built.uses_bucket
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

    @property
    def _is_for_training(self) -> bool:
        return any(isinstance(op, Apply) or eval_form(op, False) != [op] for op in self.image_ops)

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
            drops_empty_boxes=self._is_for_training,
            first_function=first_function,
            cast=None if self.cast is None else _native.Depth[self.cast],
            joins=self._built.joins,
        )

    def without_final_tone(self, channels: int) -> "tuple[Plan, npt.NDArray[np.float32]] | None":
        """Split off a last normalisation of bytes, so that a device can apply it.

        Returns the plan up to it, and its centres, scales and shifts. None if there is none.
        """
        body = self.image_ops
        count = len(body)
        while count and isinstance(body[count - 1], Rescaling):
            count -= 1
        head = Plan(body[:count], self.start_range, self.for_objects)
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
