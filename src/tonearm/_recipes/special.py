"""Ops that set how an image is decoded, run a user's function, or finish a batch."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from tonearm import _checks, _native
from tonearm._errors import UsageError
from tonearm._recipes.op import Op, OutputOp, PlanBuilder, text_name

ALPHA_FOR_LABELS, _ALPHA_FOR_OBJECTS = 0.2, 32


@dataclass(frozen=True)
class Decode(Op):
    """Set how images are decoded. It must come first, and it replaces a preset's own settings.

    Args:
        dct: The inverse DCT for JPEG. "accurate" gives Pillow's pixels, and "fast" gives
            TensorFlow's.
        exif: Whether to turn photos upright according to their EXIF orientation.
        reduce: Whether to decode a large JPEG at 1/2, 1/4 or 1/8 size when a resize would shrink it
            further anyway. This is faster, and changes the pixels slightly.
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
    """Flatten each image to one vector, in H, W, C order."""

    def _lower(self, plan: PlanBuilder) -> None:
        plan.flatten = True


@dataclass(frozen=True)
class Apply(Op):
    """Run your own Python function on each image. This op has no text form.

    Args:
        fn: It is called as `fn(image, rng)` from any thread, and returns the new image. `image` is
            a writable H×W×C array, which is uint8 unless an earlier op produced floats. `rng` is a
            NumPy generator that is seeded for this sample, so runs are reproducible if all your
            randomness comes from it.
    """

    # Quoted, since naming numpy.random would import it.
    fn: "Callable[[npt.NDArray[Any], np.random.Generator], npt.ArrayLike]"

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise UsageError(f"{type(self).__name__} needs a function, not {self.fn!r}.")

    def __str__(self) -> str:
        name = getattr(self.fn, "__qualname__", type(self.fn).__name__)
        return f"{text_name(type(self))}({name})"

    def _lower(self, plan: PlanBuilder) -> None:
        plan.join_function(takes_targets=False)

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        raise UsageError(
            f"An eval transform cannot be derived from {self}, since it is your own function. "
            "Pass eval_recipe= with built-in ops that give validation images on the same scale."
        )


@dataclass(frozen=True)
class ApplySample(Apply):
    """Run your own Python function on each image and its targets. This op has no text form.

    Args:
        fn: It is called as `fn(sample, rng)` from any thread, and returns a dict like `sample`.
            That holds the "image", and the "label" and the targets that are among the loader's
            fields, as NumPy values in the image's current pixels. `rng` is as for `Apply`.
    """

    fn: "Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]"  # type: ignore[assignment]

    def _lower(self, plan: PlanBuilder) -> None:
        plan.join_function(takes_targets=True)


@dataclass(frozen=True)
class Mix(OutputOp):
    """An op that mixes pairs of images, with one weight a batch from Beta(alpha, alpha)."""

    alpha: float = 1
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        self._keep(p=self._real("p", 0, 1))
        if self.alpha is not None or not isinstance(self, Mixup):
            self._keep(alpha=self._real("alpha", 1e-3, 1e3))

    def _lower(self, plan: PlanBuilder) -> None:
        plan.has_ended = True

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return []


@dataclass(frozen=True)
class Mixup(Mix):
    """Blend two images, and either blend their labels or keep the objects of both.

    With labels, image `i` of a batch is blended with image `N - 1 - i`, and this ends the recipe.
    Where the loader gives objects, or the recipe has mosaic or copy_paste, each image is blended
    with a partner from the whole dataset, which has gone through the ops before this one.

    Args:
        alpha: The parameter of the Beta(alpha, alpha) distribution from which the mixing weight is
            sampled. By default it is 0.2 for labels, and 32 for objects, which must stay visible.
        p: The probability that a batch is mixed, or with objects, that an image is.
    """

    alpha: float | None = None  # type: ignore[assignment]

    def _lower(self, plan: PlanBuilder) -> None:
        if not plan.for_objects:
            super()._lower(plan)
            plan.blends_images = True
        elif plan.has_ended or plan.flatten:
            raise UsageError(f"With objects, {self} must come before flatten, cutmix and cast.")
        else:
            plan.join_partners(self, "mixup", {"alpha": self.alpha or _ALPHA_FOR_OBJECTS})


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
        if self.dtype == "uint8" and plan.range_for(self) != (0, 255):
            raise UsageError(
                f"{self} needs values from 0 to 255. Leave out any normalisation, or put "
                "value_range(0, 255) before it."
            )
        plan.cast = self.dtype
        plan.has_ended = True

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return []
