"""`tonearm.transform`."""

from typing import Any, Literal

import numpy.typing as npt

from tonearm import _checks, _native
from tonearm._errors import TonearmError, UsageError
from tonearm._failures import Failure
from tonearm._limits import limits
from tonearm._loading.frameworks.choice import choose_framework
from tonearm._loading.hooks import Hooks
from tonearm._loading.state import LARGEST_COUNT
from tonearm._loading.transform.draws import CallCounter
from tonearm._loading.transform.images import Keeping, StoredImage, stored
from tonearm._loading.views import takes_white_as_255
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe
from tonearm._schema.image import ImageSpec
from tonearm._schema.options import ReadOptions


def transform(
    recipe: Recipe = None,
    *,
    seed: int = 0,
    framework: Literal["numpy", "torch", "jax"] = "numpy",
    channels_last: bool = True,
    channels: Literal[1, 3, "stored"] = 3,
    dtype: Literal["uint16"] | None = None,
) -> "ImageTransform":
    """Return a picklable function that runs a recipe on one image, exactly as a Loader would.

    The function takes an H×W×C or H×W array, a Pillow image, a path or the bytes of an image file.
    Call it with `index=` and `epoch=` to repeat the augmentation that a Loader gives that record in
    that epoch.

    Args:
        recipe: The preprocessing and augmentation, as text or as a list of ops and text.
        seed: The random seed for every random op.
        framework: The kind of array. "numpy" and "jax" give H×W×C, and "torch" gives C×H×W.
        channels_last: False gives a contiguous C×H×W image in any framework.
        channels: 3 converts the image to RGB and 1 to gray. "stored" keeps every band.
        dtype: "uint16" reads all 16 bits of a PNG or TIFF, as float32.
    """
    if dtype is not None and ReadOptions.checked(dtype=dtype).dtype != "uint16":
        raise UsageError(
            f'dtype can only be "uint16", for 16-bit files, not {dtype!r}. To choose the '
            "result's type, end the recipe with cast."
        )
    reading = ReadOptions.checked(channels=channels)
    return ImageTransform(
        Plan(recipe),
        _checks.seed(seed),
        framework,
        _checks.switch("channels_last", channels_last),
        reading.channels,
        Keeping(reading.every_band, dtype is not None),
    )


class ImageTransform:
    """Safe to call from several threads."""

    def __init__(
        self,
        plan: Plan,
        seed: int,
        framework: str,
        channels_last: bool,
        channels: int,
        keeping: Keeping,
    ) -> None:
        if plan.mixes:
            raise UsageError(f"{plan.mixes[0]} blends the images of a batch, so it needs a Loader.")
        if plan.looks_at_objects:
            raise UsageError("iou_crop looks at a record's boxes, so it needs a Loader.")
        self._arguments = (seed, framework, channels_last, channels, keeping)
        self._plan = plan
        self._seed = seed
        self._channels = channels
        self._keeping = keeping
        self._planar = not channels_last and not plan.flatten
        self._framework = choose_framework(framework, None)
        if plan.cast:
            self._framework.require_dtype(plan.cast)
        self._counter = CallCounter(seed)
        # By the images' form and channels. The ImageSpec is the one that keeps the job's warnings.
        self._jobs: dict[tuple[ImageSpec, int], tuple[ImageSpec, _native.Job]] = {}

    def __getstate__(self) -> tuple[Any, ...]:
        return self._plan.ops, self._arguments, self._counter

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        ops, arguments, counter = state
        ImageTransform.__init__(self, Plan(ops), *arguments)
        self._counter = counter

    def __repr__(self) -> str:
        return f"tonearm.transform({str(self._plan)!r})"

    def __call__(self, image: Any, *, index: int | None = None, epoch: int = 0) -> Any:
        """With an `index`, random ops get the parameters that a Loader gives that record."""
        epoch = _checks.whole_number("epoch", epoch, 0, LARGEST_COUNT - 1)
        if index is None:
            seed, record = self._counter.next_call()
        else:
            seed, record = self._seed, _checks.whole_number("index", index, 0, 2**63 - 1)
        limits()
        given = stored(image, self._keeping, self._plan.decode.exif)
        pixels, job = self._job_for(given)
        batch = job.run_on_example(given.example, seed, epoch, record, Hooks(self._plan.functions))
        try:
            batch.raise_failure(0)
        except Failure as failure:
            raise TonearmError(f"{given.name}: {failure}.") from None
        self._warn_of_losses(pixels, given.array)
        images = batch.images(0, self._planar)
        assert images is not None
        return self._handed_over(images)

    def _job_for(self, given: StoredImage) -> tuple[ImageSpec, _native.Job]:
        pixels, channels = given.pixels, self._channels
        if self._keeping.every_band and given.array is not None:
            channels = given.array.shape[2]
        if (pixels, channels) not in self._jobs:
            # Only decoding shows how many bands a file has. The core then checks the ops itself.
            if not self._keeping.every_band or given.array is not None:
                self._plan.require_fit(channels, pixels.gives_floats)
            view = (self._plan.native(channels), 0, self._planar)
            job = _native.Job(_native.Table(), pixels.native(), [view], [])
            self._jobs[pixels, channels] = pixels, job
        return self._jobs[pixels, channels]

    def _warn_of_losses(self, pixels: ImageSpec, array: npt.NDArray[Any] | None) -> None:
        pixels.losses.warn_of_cut_values()
        if not takes_white_as_255(self._plan):
            return
        if pixels.every_bit:
            pixels.losses.warn_of_16_bits(self._plan)
        else:
            has_floats = array is not None and array.dtype.kind == "f"
            extremes = (array.min(), array.max()) if array is not None and has_floats else None
            pixels.losses.warn_of_unit_floats(self._plan, extremes)

    def _handed_over(self, images: npt.NDArray[Any]) -> Any:
        framework = self._framework
        if self._plan.flatten:
            batch = framework.array(images.reshape(1, -1))
        else:
            batch = framework.images(images, self._planar, None)
        return (framework.typed(batch, self._plan.cast) if self._plan.cast else batch)[0]
