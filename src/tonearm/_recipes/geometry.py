"""Ops that choose, move and resize pixels. Every `size` is an int or (height, width)."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from tonearm import _checks, _native
from tonearm._errors import UsageError
from tonearm._recipes.op import Argument, Method, Op, PlanBuilder, Size, pair

# The share of each side that evaluation keeps in place of a random box.
_CENTRAL_SHARE = 0.875


def resize_with(method: str, plan: PlanBuilder) -> _native.Method:
    """Record the effects of resizing by `method`, and return its native form."""
    plan.display_method = _native.Method[method]
    if method in ("tf1", "tf2"):
        plan.makes_floats = True
    return plan.display_method


@dataclass(frozen=True)
class SizedOp(Op):
    """An op whose result has one size, whatever it is given."""

    size: Size

    def __post_init__(self) -> None:
        self._keep(size=self._size())


@dataclass(frozen=True)
class Crop(SizedOp):
    """Crop a window at a fixed position.

    Args:
        size: The output size, as one side of a square or as (height, width).
        top: The window's first row.
        left: The window's first column.
    """

    # By name only, so that crop(32, 48) is not quietly a square window further down.
    _: KW_ONLY
    top: int = 0
    left: int = 0

    def __post_init__(self) -> None:
        self._keep(size=self._size(), top=self._whole("top", 0), left=self._whole("left", 0))

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit(
            "crop", {"size": pair(self.size), "top": self.top, "left": self.left}, stream_key="crop"
        )
        plan.size = pair(self.size)


@dataclass(frozen=True)
class RandomCrop(SizedOp):
    """Crop a window at a random position. An image that is smaller than the window is an error.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("pad_crop", {"size": pair(self.size), "padding": 0}, stream_key="pad_crop")
        plan.size = pair(self.size)

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [CropOrPad(self.size) if follows_tensorflow else CenterCrop(self.size)]


@dataclass(frozen=True)
class CenterCrop(SizedOp):
    """Crop the centre, as torchvision's CenterCrop does.

    An offset of half a pixel is rounded to even, and a smaller image is padded with zeros.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("center_crop", {"size": pair(self.size)}, stream_key="center_crop")
        plan.size = pair(self.size)


@dataclass(frozen=True)
class CropOrPad(SizedOp):
    """Crop the centre or pad with zeros, as TensorFlow's resize_with_crop_or_pad does.

    An odd pixel is removed or added at the bottom or the right.

    Args:
        size: The output size, as one side of a square or as (height, width).
    """

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("crop_or_pad", {"size": pair(self.size)}, stream_key="crop_or_pad")
        plan.size = pair(self.size)


@dataclass(frozen=True)
class CentralCrop(Op):
    """Crop the central fraction of the image, as TensorFlow's central_crop does.

    Args:
        fraction: The fraction of the height and of the width to keep.
    """

    fraction: float = 0.875

    def __post_init__(self) -> None:
        self._keep(fraction=self._real("fraction", 1e-6, 1))

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("central_crop", {"fraction": self.fraction}, stream_key="central_crop")
        plan.size = None


@dataclass(frozen=True)
class PadCrop(Op):
    """Pad every side with zeros, then crop a window at a random position.

    Args:
        size: The window's size, as one side or as (height, width). By default it is the size before
            padding.
        padding: The number of pixels to add on each side.
    """

    size: Size | None = None
    padding: int = 4

    def __post_init__(self) -> None:
        size = None if self.size is None else self._size()
        self._keep(size=size, padding=self._whole("padding", 0))

    def _lower(self, plan: PlanBuilder) -> None:
        arguments: dict[str, Argument] = {"padding": self.padding}
        if self.size is not None:
            arguments["size"] = plan.size = pair(self.size)
        plan.emit("pad_crop", arguments, stream_key="pad_crop")

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [] if self.size is None else [CropOrPad(self.size)]


@dataclass(frozen=True)
class DistortedBox(Op):
    """Crop a random box, sampled as by TensorFlow's sample_distorted_bounding_box.

    The defaults are those of Inception's preprocessing.

    Args:
        scale: The range of the box's area, as a fraction of the image's.
        ratio: The range of the box's aspect ratio, which is its width divided by its height.
        min_covered: The smallest fraction of the image that the box must cover.
    """

    scale: tuple[float, float] = (0.05, 1.0)
    ratio: tuple[float, float] = (0.75, 1.33)
    min_covered: float = 0.1

    def __post_init__(self) -> None:
        self._keep(
            scale=self._interval("scale", 0, 1),
            ratio=self._interval("ratio", 1e-3, 1e3),
            min_covered=self._real("min_covered", 0, 1),
        )

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit(
            "distorted_crop",
            {"scale": self.scale, "ratio": self.ratio, "min_covered": self.min_covered},
            stream_key="distorted_crop",
        )
        plan.size = None

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [CentralCrop(_CENTRAL_SHARE)]


@dataclass(frozen=True)
class RandomResizedCrop(SizedOp):
    """Crop a random box and resize it, as torchvision's RandomResizedCrop does.

    Args:
        size: The output size, as one side of a square or as (height, width).
        scale: The range of the box's area, as a fraction of the image's.
        ratio: The range of the box's aspect ratio, which is its width divided by its height.
        method: The interpolation method. `Resize` describes each one.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    method: Method = "bilinear"

    def __post_init__(self) -> None:
        self._keep(
            size=self._size(),
            scale=self._interval("scale", 0, 1),
            ratio=self._interval("ratio", 1e-3, 1e3),
            method=self._method(),
        )

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit(
            "random_area_crop",
            {"scale": self.scale, "ratio": self.ratio},
            stream_key="random_area_crop",
        )
        method = resize_with(self.method, plan)
        plan.emit("resize", {"size": pair(self.size), "method": method}, stream_key="resize")
        plan.size = pair(self.size)

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        height, width = pair(self.size)
        if height != width:
            # Cropping this shape out of a larger resize would keep only a strip of the image.
            return [CentralCrop(_CENTRAL_SHARE), Resize(self.size, self.method)]
        side = round(height / _CENTRAL_SHARE)
        return [ResizeShorter(side, self.method), CenterCrop(self.size)]


@dataclass(frozen=True)
class Resize(SizedOp):
    """Resize to a fixed size, ignoring the aspect ratio.

    Args:
        size: The output size, as one side of a square or as (height, width).
        method: "bilinear" and "bicubic" are Pillow's antialiased filters, and "nearest" copies the
            pixel with the nearest centre. These keep the input's type. "tf1" and "tf2" are
            TensorFlow's legacy and half-pixel bilinear resizes, which produce float32.
    """

    method: Method = "bilinear"

    def __post_init__(self) -> None:
        self._keep(size=self._size(), method=self._method())

    def _lower(self, plan: PlanBuilder) -> None:
        method = resize_with(self.method, plan)
        plan.emit("resize", {"size": pair(self.size), "method": method}, stream_key="resize")
        plan.size = pair(self.size)


@dataclass(frozen=True)
class Cover(Op):
    """Resize to cover a size, keeping the aspect ratio, then crop to that size.

    Args:
        size: The output size, as one side of a square or as (height, width). By default it is the
            batch's bucket, of those that the loader was given.
        crop: Where the window lies along the side that is too long.
        method: The interpolation method. `Resize` describes each one.
    """

    size: Size | None = None
    crop: Literal["center", "random"] = "center"
    method: Method = "bilinear"

    def __post_init__(self) -> None:
        _checks.one_of(self._name("crop"), self.crop, ("center", "random"))
        self._keep(size=None if self.size is None else self._size(), method=self._method())

    def _lower(self, plan: PlanBuilder) -> None:
        method = resize_with(self.method, plan)
        arguments: dict[str, Argument] = {"method": method, "random": self.crop == "random"}
        if self.size is None:
            plan.size, plan.uses_bucket = None, True
        else:
            arguments["size"] = plan.size = pair(self.size)
        plan.emit("cover", arguments, stream_key="cover")

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [replace(self, crop="center")]


@dataclass(frozen=True)
class ResizeBySide(Op):
    """An op that keeps the aspect ratio, and gives one side a length."""

    side: int | tuple[int, int]
    method: Method = "bilinear"

    def __post_init__(self) -> None:
        self._keep(side=self._size("side"), method=self._method())
        low, high = pair(self.side)
        if low > high:
            raise UsageError(f"{self._name('side')} must be (low, high), not {self.side}.")

    def _arguments(self, plan: PlanBuilder) -> dict[str, Argument]:
        plan.size = None
        return {"side": pair(self.side), "method": resize_with(self.method, plan)}

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [replace(self, side=pair(self.side)[0])]


@dataclass(frozen=True)
class ResizeShorter(ResizeBySide):
    """Resize so that the shorter side has a given length, keeping the aspect ratio.

    Args:
        side: The new length of the shorter side, or an inclusive range (low, high) to sample it
            from.
        method: The interpolation method. `Resize` describes each one.
        max_side: An upper limit on the longer side. An image that would exceed it is scaled to this
            length instead.
    """

    _: KW_ONLY
    max_side: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_side is not None:
            self._keep(max_side=self._whole("max_side", 1))

    def _lower(self, plan: PlanBuilder) -> None:
        arguments = self._arguments(plan)
        if self.max_side is not None:
            arguments["max_side"] = self.max_side
        plan.emit("resize_shorter", arguments, stream_key="resize_shorter")


@dataclass(frozen=True)
class ResizeLonger(ResizeBySide):
    """Resize so that the longer side has a given length, keeping the aspect ratio.

    Args:
        side: The new length of the longer side, or an inclusive range (low, high) to sample it
            from.
        method: The interpolation method. `Resize` describes each one.
    """

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("resize_longer", self._arguments(plan), stream_key="resize_longer")


@dataclass(frozen=True)
class Flip(Op):
    """Flip the image left to right.

    Args:
        p: The probability that the op is applied to an image.
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        self._keep(p=self._real("p", 0, 1))

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("flip", {}, stream_key="flip", p=self.p)

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [self] if self.p == 1 else []
