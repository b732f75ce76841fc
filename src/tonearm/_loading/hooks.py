"""The Python work that the native core asks for while it fills a batch."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native, ops
from tonearm._errors import TonearmError, UsageError
from tonearm._image_formats import Decoder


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
    def __init__(self, functions: Sequence[ops.Apply]) -> None:
        self._functions = functions
        self._errors: dict[int, BaseException] = {}
        self._error_numbers = itertools.count()

    def try_apply(self, number: int, image: npt.NDArray[Any], seed: int) -> npt.NDArray[Any] | int:
        """The function's image, or the number under which its exception is kept."""
        try:
            return self.apply(number, image, seed)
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
        returned = op.fn(image, np.random.default_rng(seed))
        array = np.asarray(returned)
        if array.dtype.kind not in "biuf":
            hint = (
                ' For albumentations, return its ["image"].' if isinstance(returned, dict) else ""
            )
            raise UsageError(f"{op} must return an image, not {type(returned).__name__}.{hint}")
        if array.ndim == 2:
            array = array[:, :, None]
        # More channels than it was given are most often an image's width, moved there by mistake.
        most = _native.MAX_BANDS if image.shape[2] > 4 else 4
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

    def apply(self, number: int, image: npt.NDArray[Any], seed: int) -> npt.NDArray[Any]:
        hooks = self._hooks()
        if hooks is None:
            raise TonearmError("The loader's iterator has been dropped.")
        result = hooks.try_apply(number, image, seed)
        # The traceback will hold this frame.
        del hooks
        if isinstance(result, int):
            raise FunctionError(result)
        return result
