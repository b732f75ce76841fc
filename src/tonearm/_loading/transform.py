"""`tonearm.transform`: a recipe on one image, in any of the forms that users hold."""

import copy
import os
import sys
from typing import Any, Literal

import numpy as np
from PIL import Image

from tonearm import _checks, _native, ops
from tonearm._checks import limits
from tonearm._conventions.pixels import PixelTally
from tonearm._errors import BadRecord, Failure, FailureKind, TonearmError, UsageError, printable
from tonearm._image_formats import ImageForm, exact_pixels, form_of, pixels_of
from tonearm._loading.epochs import LARGEST_COUNT
from tonearm._loading.frameworks import choose_framework
from tonearm._loading.views import Hooks
from tonearm._recipes.plan import Plan, rescaled
from tonearm._recipes.text import Recipe, to_ops
from tonearm._records.features import Example
from tonearm._schema.image import Extent, ImageSpec
from tonearm._schema.options import ReadOptions, read_options


def transform(
    recipe: Recipe = None,
    *,
    seed: int = 0,
    framework: Literal["numpy", "torch", "jax"] = "numpy",
    channels_last: bool = True,
    channels: Literal[1, 3, "stored"] | None = None,
    dtype: Literal["uint8", "uint16"] | None = None,
    value_range: tuple[float, float] | None = None,
    background: tuple[int, int, int] | Literal["auto"] | None = "auto",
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
        channels: As for a Dataset. By default each image is RGB, unless it has other bands.
        dtype: "uint8" scales deeper images to 8 bits, and "uint16" gives 8-bit files 16.
        value_range: The values of black and white. By default they follow from each image's type
            and values, as a Dataset's follow from its sample.
        background: The colour that alpha is composited over, or None to drop alpha.
    """
    options = read_options(locals())
    if options.dtype not in (None, "uint8", "uint16"):
        raise UsageError(
            f'dtype can only be "uint8" or "uint16", not {dtype!r}. To choose the result\'s type, '
            "end the recipe with cast."
        )
    channels_last = _checks.switch("channels_last", channels_last)
    return ImageTransform(recipe, _checks.seed(seed), framework, channels_last, options)


class ImageTransform:
    """Safe to call from several threads. `options.schema` may give every image one form."""

    def __init__(
        self, recipe: Recipe, seed: int, framework: str, channels_last: bool, options: ReadOptions
    ) -> None:
        plan = Plan(recipe, None)
        if plan.mixes:
            raise UsageError(f"{plan.mixes[0]} blends the images of a batch, so it needs a Loader.")
        with_targets = [op for op in plan.ops if isinstance(op, ops.ApplySample | ops.IouCrop)]
        if joining := [*plan.partner_ops, *with_targets]:
            raise UsageError(f"{joining[0]} works on a dataset's records, so it needs a Loader.")
        if plan.uses_bucket:
            raise UsageError("With no size, cover takes a batch's bucket, so it needs a Loader.")
        self._recipe = copy.copy(recipe)
        self._arguments = (seed, framework, channels_last, options)
        self._plan, self._seed, self._options = plan, seed, options
        self._planar = not channels_last and not plan.flatten
        self._framework = choose_framework(framework, None)
        if plan.cast:
            self._framework.require_dtype(plan.cast)
        self._counter = CallCounter(seed)
        self._jobs: dict[ImageSpec, _native.Job] = {}

    def __getstate__(self) -> tuple[Any, ...]:
        return self._recipe, self._arguments, self._counter

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        recipe, arguments, counter = state
        ImageTransform.__init__(self, recipe, *arguments)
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
        name = (
            printable(os.fsdecode(image)) if isinstance(image, str | os.PathLike) else "The image"
        )
        try:
            features, spec = self._stored(image)
            hooks = Hooks(self._plan.functions)
            batch = self._job_for(spec).run_on_features(features, seed, epoch, record, hooks)
            batch.raise_failure(0)
        except Failure as failure:
            advice = ""
            if failure.kind is FailureKind.BANDS and isinstance(image, np.ndarray):
                advice = " Give image[:, :, :3], or a Pillow image if its last band is alpha."
            raise TonearmError(f"{name}: {failure}.{advice}") from None
        images = batch.images(0, self._planar)
        assert images is not None
        framework = self._framework
        if self._plan.flatten:
            value = framework.array(images.reshape(1, -1))
        else:
            value = framework.images(images, self._planar, None)
        return (framework.typed(value, self._plan.cast) if self._plan.cast else value)[0]

    def _stored(self, image: Any) -> tuple[Example, ImageSpec]:
        """The image as a record's features, and their form."""
        if isinstance(image, str | os.PathLike):
            (image,) = _native.read_files([os.fsencode(os.path.expanduser(image))])
            if isinstance(image, str):
                raise BadRecord(FailureKind.FILE_ACCESS, image)
        tally, spec = PixelTally(), ImageSpec("image")
        if isinstance(image, bytes | bytearray | memoryview):
            features: Example = {"image": [data := bytes(image)]}
            if form := form_of(data):
                has_no_range = form.dtype not in ("uint8", "uint16")
                tally.add_file(form, exact_pixels(data, False) if has_no_range else None)
        else:
            array, has_alpha = pixels_of(image, self._plan.decode.exif)
            features = {
                "image": [np.asarray(array, array.dtype.newbyteorder("<")).tobytes()],
                "shape": np.array(array.shape, np.int64),
                "dtype": [array.dtype.name.encode()],
            }
            extents = tuple(Extent("shape", position) for position in range(3))
            spec = ImageSpec("image", True, "", "dtype", extents, has_alpha=has_alpha)
            if isinstance(image, Image.Image):
                tally.add_file(ImageForm(0, 0, 1, array.dtype.name, array.shape[2]), array)
            else:
                tally.add_array(array)
        if self._options.schema:
            return features, self._options.schema.image.stored_as(tally.applied(spec))
        return features, self._options.applied(tally.applied(spec))

    def _job_for(self, spec: ImageSpec) -> _native.Job:
        if spec not in self._jobs:
            recipe, schema = self._recipe, self._options.schema
            if schema:
                recipe = rescaled(to_ops(recipe), schema.image.output_range, spec.output_range)
            plan = Plan(recipe, spec.output_range)
            if plan.needs_range and spec.output_range is None:
                raise UsageError(
                    f"{plan.needs_range} needs the values of black and white, and these pixels "
                    "are on no usual scale. Pass value_range=(black, white)."
                )
            plan.require_fit(spec.channels, spec.gives_floats)
            view = (plan.native(spec.channels), 0, self._planar)
            self._jobs[spec] = _native.Job(_native.Table([]), [(0, spec.native)], [view], [])
        return self._jobs[spec]


# Tells apart processes on different machines, whose ids may be the same.
_IMPORT_TOKEN = os.urandom(8)


def _this_process() -> tuple[bytes, int]:
    return _IMPORT_TOKEN, os.getpid()


class CallCounter:
    """Gives each call a seed and a record number of its own.

    Each worker process begins with a copy of the count, and gets the same copy again at every
    epoch, so a count alone would repeat its draws there.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._calls = 0
        self._made_in = _this_process()

    def next_call(self) -> tuple[int, int]:
        number, self._calls = self._calls, self._calls + 1
        if (worker_seed := _data_loader_seed()) is not None:
            return _native.sample_key(self._seed, worker_seed, 0, 0), number
        if self._made_in != _this_process():
            return int.from_bytes(os.urandom(8)), number
        return self._seed, number


def _data_loader_seed() -> int | None:
    """PyTorch draws one for each worker as it starts, from the generator that the user seeds."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return None if worker is None else worker.seed % 2**64
