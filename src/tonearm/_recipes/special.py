"""Ops with a set place in a recipe, or that run outside the native core."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from tonearm import _checks
from tonearm._errors import UsageError
from tonearm._recipes.builder import PlanBuilder
from tonearm._recipes.op import Op, OutputOp


@dataclass(frozen=True)
class Decode(Op):
    """Set how images are decoded. It comes first, and overrides a preset's own.

    `dct` is "accurate" for Pillow's JPEG pixels, or "fast" for TensorFlow's. `exif` turns photos
    upright. `reduce` decodes large JPEGs at 1/2, 1/4 or 1/8 size where a resize would shrink them
    further anyway, which is faster and changes the pixels slightly.
    """

    dct: Literal["accurate", "fast"] = "accurate"
    exif: bool = False
    reduce: bool = False

    def __post_init__(self) -> None:
        _checks.one_of(self._name("dct"), self.dct, ("accurate", "fast"))
        self._keep(
            exif=_checks.switch(self._name("exif"), self.exif),
            reduce=_checks.switch(self._name("reduce"), self.reduce),
        )

    def _lower(self, plan: PlanBuilder) -> None:
        """Emit nothing: the plan passes these options to the decoder."""


@dataclass(frozen=True)
class Flatten(OutputOp):
    """Give each image as one vector, in H, W, C order."""

    def _lower(self, plan: PlanBuilder) -> None:
        plan.flatten = True


@dataclass(frozen=True)
class Apply(Op):
    """Call `fn(image, rng)`, from any thread, and go on with the image that it returns.

    `image` is a writable H×W×C array, uint8 until an op makes floats. `rng` is a NumPy generator
    seeded for that sample: draw from it alone, and runs repeat exactly.
    """

    # Quoted, since naming numpy.random would import it.
    fn: "Callable[[npt.NDArray[Any], np.random.Generator], npt.ArrayLike]"

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise UsageError(f"Apply needs a function of (image, rng), not {self.fn!r}.")

    def __str__(self) -> str:
        return f"apply({getattr(self.fn, '__qualname__', type(self.fn).__name__)})"

    def _lower(self, plan: PlanBuilder) -> None:
        plan.runs.append([])
        plan.size = None

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        raise UsageError(
            f"What {self} does to the values cannot be known or stored. Pass eval_recipe= with "
            "native ops that give validation images on the same scale."
        )
