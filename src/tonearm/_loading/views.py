"""Each recipe of a loader, the user's functions in it, and its images on their way to the user."""

import itertools
import weakref
from collections.abc import Mapping, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native, ops
from tonearm._dataset.reader import unknown_range
from tonearm._errors import BadRecord, TonearmError, UsageError
from tonearm._image_formats import Decoder
from tonearm._loading.samples import Joined, SampleDicts
from tonearm._loading.spec import LoaderSpec
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe
from tonearm._schema.image import ImageSpec

# A view that is named like any later field keeps its name, and hides that field.
_RESERVED_NAMES = ("label", "index", "display")
FEATURE_PREFIX = "feature:"
_MAX_VIEWS = 64


def plans_of(
    recipe: Recipe | Mapping[str, Recipe], image: ImageSpec, for_objects: bool = False
) -> dict[str, Plan]:
    """By the name of the field that each gives."""
    if not isinstance(recipe, Mapping):
        return {"image": Plan(recipe, image.output_range, for_objects)}
    if not 1 <= len(recipe) <= _MAX_VIEWS:
        raise UsageError(f"A dict of recipes must have from 1 to {_MAX_VIEWS} views.")
    for name in recipe:
        if not isinstance(name, str) or name in _RESERVED_NAMES or name.startswith(FEATURE_PREFIX):
            raise UsageError(f"A view cannot be called {name!r}. Choose another name.")
    plans = {name: Plan(one, image.output_range, for_objects) for name, one in recipe.items()}
    if len({plan.decode for plan in plans.values()}) > 1:
        raise UsageError(
            "Each image is decoded once for all the views, so begin each recipe with the same "
            "decode(...)."
        )
    joining = [op for plan in plans.values() for op in (*plan.mixes, *plan.partner_ops)]
    if len(plans) > 1 and joining:
        raise UsageError(
            f"{joining[0]} cannot be used with several views, because those show one record."
        )
    return plans


class View:
    def __init__(self, spec: LoaderSpec, name: str, finishes_here: bool = False) -> None:
        plan, framework = spec.plans[name], spec.framework
        image = spec.split.image
        stored_floats = image.gives_floats
        # A plan that was made without the dataset still starts from its range.
        if plan.start_range != image.output_range:
            plan = Plan(plan.ops, image.output_range, plan.for_objects)
        if plan.uses_bucket and not spec.buckets:
            raise UsageError(
                "With no size, cover takes the batch's bucket. Give it a size, as in cover(512), "
                "or give the Loader buckets=[(height, width), ...]."
            )
        if plan.needs_range and image.output_range is None:
            raise unknown_range(spec.split, plan.needs_range)
        plan.require_fit(spec.split.image.channels, stored_floats)
        # Its place among the recipes keys its random draws.
        self._number = list(spec.plans).index(name)
        self._framework = framework
        self._channels = spec.split.image.channels
        self._cast = plan.cast
        self.mixes = plan.mixes
        self.planar = not spec.channels_last and not plan.flatten
        if plan.cast:
            framework.require_dtype(plan.cast)
        # What is left for the device to do.
        self._tone: npt.NDArray[np.float32] | None = None
        # Image files that keep their bands may not all have as many as the device expects.
        has_known_bands = image.raw or not image.every_band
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

    def or_empty(
        self, images: npt.NDArray[Any] | None, bucket: tuple[int, int] | None = None
    ) -> npt.NDArray[Any]:
        if images is None and bucket and self._plan.uses_bucket and not self._plan.size:
            bands = self.empty.shape[1 if self.planar else 3]
            shape = (bands, *bucket) if self.planar else (*bucket, bands)
            self.empty = np.empty((0, *shape), self.empty.dtype)
        if images is None:
            return self.empty
        if images.shape[1:] != self.empty.shape[1:] or images.dtype is not self.empty.dtype:
            self.empty = np.empty((0, *images.shape[1:]), images.dtype)
        return images

    def hand_over(self, images: npt.NDArray[Any]) -> Any:
        if self._plan.flatten:
            value = self._framework.array(images.reshape(len(images), np.prod(images.shape[1:])))
        else:
            value = self._framework.images(images, self.planar, self._tone)
        return self._framework.typed(value, self._cast) if self._cast else value


class FunctionError(Exception):
    """Stands in for what a user's function raised, on its way to the user's thread.

    The real exception could pass for the end of an iterator or for a bad record. Its traceback can
    also lead to the iterator's owner, which would never be freed while the native core held it.
    """

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def escaped_stop(function: str, error: StopIteration) -> RuntimeError:
    """A loop would take a StopIteration for its own end, so it is wrapped, as generators do."""
    wrapped = RuntimeError(
        f"{function} raised StopIteration, as next() does on an exhausted iterator."
    )
    wrapped.__cause__ = error
    return wrapped


class Hooks(Decoder):
    def __init__(self, functions: Sequence[ops.Apply], dicts: SampleDicts | None = None) -> None:
        self._functions = functions
        self._dicts = dicts
        self.returned = dicts.returned if dicts else {}
        self._errors: dict[int, BaseException] = {}
        self._error_numbers = itertools.count()

    def attempt(self, method: str, number: int, *arguments: Any) -> Any:
        """What the method gives for this function, or the number under which its error is kept."""
        try:
            return getattr(self, method)(number, *arguments)
        except BaseException as error:
            error_number = next(self._error_numbers)
            if isinstance(error, StopIteration):
                self._errors[error_number] = escaped_stop(str(self._functions[number]), error)
            else:
                self._errors[error_number] = error
            return error_number

    def original_of(self, stand_in: FunctionError) -> BaseException:
        """The exception itself, with the note that names its record. The others are dropped."""
        error = self._errors[stand_in.number]
        self._errors.clear()
        # Not `add_note`, which an exception that is a frozen dataclass refuses.
        notes = [*getattr(error, "__notes__", ()), *getattr(stand_in, "__notes__", ())]
        vars(error)["__notes__"] = notes
        return error

    def apply(self, number: int, image: npt.NDArray[Any], seed: int) -> npt.NDArray[Any]:
        op = self._functions[number]
        return _checked_image(op, op.fn(image, np.random.default_rng(seed)), image.shape[2])

    def apply_sample(
        self,
        number: int,
        image: npt.NDArray[Any],
        seed: int,
        targets: Sequence[Joined],
        pieces: _native.Batch,
    ) -> tuple[Any, list[Any]]:
        """The new image and targets. For a bad record, its failure stands in for the image."""
        op, dicts = self._functions[number], self._dicts
        assert dicts
        assert isinstance(op, ops.ApplySample)
        try:
            sample = {"image": image, **dicts.targets(number, targets, pieces)}
        except BadRecord as failure:
            return (failure.kind, failure.problem), []
        returned = op.fn(sample, np.random.default_rng(seed))
        if not isinstance(returned, Mapping) or "image" not in returned:
            raise UsageError(f'{op} must return a dict with "image", like the one it is given.')
        image = _checked_image(op, returned["image"], image.shape[2])
        try:
            return image, dicts.take_back(number, returned, image.shape[:2], pieces)
        except (ValueError, TypeError) as error:
            raise UsageError(f"{op} returned {error}.") from None


def _checked_image(op: ops.Apply, returned: Any, given_bands: int) -> npt.NDArray[Any]:
    array = np.asarray(returned)
    if array.dtype.kind not in "biuf":
        hint = ' For albumentations, return its ["image"].' if isinstance(returned, dict) else ""
        raise UsageError(f"{op} must return an image, not {type(returned).__name__}.{hint}")
    if array.ndim == 2:
        array = array[:, :, None]
    # More channels than it was given are most often an image's width, moved there by mistake.
    most = _native.MAX_BANDS if given_bands > 4 else 4
    if array.ndim != 3 or array.size == 0 or array.shape[2] > most:
        raise UsageError(
            f"{op} must return height × width × channels with 1 to {most} channels, not "
            f"{array.shape}. The loader moves the channels for PyTorch itself."
        )
    return np.ascontiguousarray(array, np.uint8 if array.dtype == np.uint8 else np.float32)


class WeakHooks(Decoder):
    """What the threads hold, so that they keep neither a function nor its owner alive."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = weakref.ref(hooks)

    def _call(self, *arguments: Any) -> Any:
        hooks = self._hooks()
        if hooks is None:
            raise TonearmError("The loader's iterator has been dropped.")
        result = hooks.attempt(*arguments)
        # The traceback will hold this frame.
        del hooks, arguments
        if isinstance(result, int):
            raise FunctionError(result)
        return result

    apply = partialmethod(_call, "apply")
    apply_sample = partialmethod(_call, "apply_sample")
