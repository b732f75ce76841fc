"""Each recipe of a loader, and its images on their way to the user."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native, ops
from tonearm._errors import UsageError
from tonearm._loading.spec import LoaderSpec
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe

# A view that is named like any later field keeps its name, and hides that field.
_RESERVED_NAMES = ("label", "index", "display")
FEATURE_PREFIX = "feature:"
_MAX_VIEWS = 64


def plans_of(recipe: Recipe | Mapping[str, Recipe]) -> dict[str, Plan]:
    """By the name of the field that each gives."""
    if not isinstance(recipe, Mapping):
        return {"image": Plan(recipe)}
    if not 1 <= len(recipe) <= _MAX_VIEWS:
        raise UsageError(f"A dict of recipes must have from 1 to {_MAX_VIEWS} views.")
    for name in recipe:
        if not isinstance(name, str) or name in _RESERVED_NAMES or name.startswith(FEATURE_PREFIX):
            raise UsageError(f"A view cannot be called {name!r}. Choose another name.")
    plans = {name: Plan(one) for name, one in recipe.items()}
    if len({plan.decode for plan in plans.values()}) > 1:
        raise UsageError(
            "Each image is decoded once for all the views, so begin each recipe with the same "
            "decode(...)."
        )
    if len(plans) > 1 and any(plan.mixes for plan in plans.values()):
        raise UsageError(
            "mixup and cutmix cannot be used with several views, because they change the labels "
            "that the views share."
        )
    return plans


def takes_white_as_255(plan: Plan) -> bool:
    """Whether the first op that minds the scale of the stored values takes it to be 0 to 255."""
    for op in plan.ops:
        if isinstance(op, ops.ValueRange):
            return op.source is None
        if isinstance(op, ops.Normalize):
            return True
        if isinstance(op, ops.Standardize | ops.Apply):
            return False
    return plan.cast == "uint8"


class View:
    def __init__(self, spec: LoaderSpec, name: str, finishes_here: bool = False) -> None:
        plan, framework = spec.plans[name], spec.framework
        self._pixels = spec.split.schema.image
        stored_floats = self._pixels.gives_floats
        # The views of one loader share a warning.
        self._recipes = tuple(map(str, spec.plans.values()))
        self._takes_white_as_255 = takes_white_as_255(plan)
        plan.require_fit(spec.split.schema.image.channels, stored_floats)
        # Its place among the recipes keys its random draws.
        self._number = list(spec.plans).index(name)
        self._framework = framework
        self._channels = spec.split.schema.image.channels
        self._cast = plan.cast
        self.mixes = plan.mixes
        self.planar = not spec.channels_last and not plan.flatten
        if plan.cast:
            framework.require_dtype(plan.cast)
        # What is left for the device to do.
        self._tone: npt.NDArray[np.float32] | None = None
        # Image files that keep their bands may not all have as many as the device expects.
        has_known_bands = self._pixels.raw or not self._pixels.every_band
        may_send_bytes = framework.is_remote_device and not finishes_here and has_known_bands
        if may_send_bytes and (parts := plan.without_final_tone(self._channels)):
            plan, self._tone = parts
        self._plan = plan
        floats = plan.makes_floats or stored_floats
        dtype = {None: "float32" if floats else "uint8", "bfloat16": "uint16"}.get(plan.cast)
        size = plan.size or (0, 0)
        shape = (self._channels, *size) if self.planar else (*size, self._channels)
        # It takes on the shape and the type of the latest images.
        self.empty: npt.NDArray[Any] = np.empty((0, *shape), dtype or plan.cast)

    @property
    def functions(self) -> Sequence[ops.Apply]:
        return self._plan.functions

    def native(self, first_function: int) -> tuple[_native.RenderPlan, int, bool]:
        plan = self._plan.native(self._channels, first_function=first_function)
        return plan, self._number, self.planar

    def or_empty(self, images: npt.NDArray[Any] | None) -> npt.NDArray[Any]:
        if images is not None and (images.shape[1:], images.dtype) != (
            self.empty.shape[1:],
            self.empty.dtype,
        ):
            self.empty = np.empty((0, *images.shape[1:]), images.dtype)
        return self.empty if images is None else images

    def hand_over(self, images: npt.NDArray[Any]) -> Any:
        self._pixels.losses.warn_of_cut_values()
        if self._takes_white_as_255 and self._pixels.every_bit:
            self._pixels.losses.warn_of_16_bits(self._recipes)
        elif self._takes_white_as_255:
            self._pixels.losses.warn_of_unit_floats(self._recipes, self._pixels.float_range)
        if self._plan.flatten:
            value = self._framework.array(images.reshape(len(images), np.prod(images.shape[1:])))
        else:
            value = self._framework.images(images, self.planar, self._tone)
        return self._framework.typed(value, self._cast) if self._cast else value
