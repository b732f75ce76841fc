"""Ops that end a recipe: mixing the images of a batch, and choosing their type."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from tonearm import _checks, _native
from tonearm._errors import UsageError
from tonearm._recipes.builder import PlanBuilder
from tonearm._recipes.op import Op, OutputOp


@dataclass(frozen=True)
class Mix(OutputOp):
    """An op that mixes pairs of images, with one weight a batch from Beta(alpha, alpha)."""

    alpha: float = 1
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        self._keep(alpha=self._real("alpha", 1e-3, 1e3), p=self._real("p", 0, 1))

    def _lower(self, plan: PlanBuilder) -> None:
        plan.has_ended = True

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return []


@dataclass(frozen=True)
class Mixup(Mix):
    """Blend image `i` with image `N - 1 - i` of the same batch, and blend their labels too.

    Args:
        alpha: The parameter of the Beta(alpha, alpha) distribution from which each batch's mixing
            weight is sampled.
        p: The probability that a batch is mixed.
    """

    alpha: float = 0.2

    def _lower(self, plan: PlanBuilder) -> None:
        super()._lower(plan)
        plan.blends_images = True


@dataclass(frozen=True)
class Cutmix(Mix):
    """Swap a box between images `i` and `N - 1 - i` of a batch, and blend their labels by area.

    Args:
        alpha: The parameter of the Beta(alpha, alpha) distribution from which each batch's mixing
            weight is sampled.
        p: The probability that a batch is mixed.
    """


@dataclass(frozen=True)
class Cast(OutputOp):
    """Convert the images to another data type.

    Args:
        dtype: The type. "uint8" needs values from 0 to 255, and NumPy's "bfloat16" needs the
            ml_dtypes package.
    """

    dtype: Literal["uint8", "float16", "bfloat16", "float32"]

    def __post_init__(self) -> None:
        _checks.one_of(self._name("dtype"), self.dtype, _native.Depth.__members__)

    def __str__(self) -> str:
        return f"cast({self.dtype!r})"

    def _lower(self, plan: PlanBuilder) -> None:
        if self.dtype == "uint8" and plan.value_range != (0, 255):
            raise UsageError(f"{self} needs values from 0 to 255. Leave out the normalisation.")
        plan.cast = self.dtype
        plan.has_ended = True

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return []
