"""The ops of detection and segmentation recipes, which pad, scale, crop and join images."""

from dataclasses import KW_ONLY, dataclass, replace

from tonearm import _checks
from tonearm._errors import UsageError
from tonearm._recipes.geometry import SizedOp, resize_with
from tonearm._recipes.op import (
    Argument,
    Fill,
    Filling,
    Method,
    Op,
    PlanBuilder,
    Size,
    is_sequence,
    pair,
)


@dataclass(frozen=True)
class Letterbox(SizedOp, Filling):
    """Resize to fit within a size, keeping the aspect ratio, then pad both sides evenly.

    Args:
        size: The output size, as one side of a square or as (height, width).
        method: The interpolation method. `Resize` describes each one.
        fill: The value of added pixels, on the image's current scale: one number, or one for each
            channel.
    """

    method: Method = "bilinear"
    _: KW_ONLY
    fill: Fill = 0

    def __post_init__(self) -> None:
        self._keep(size=self._size(), method=self._method())
        self._check_fill()

    def _lower(self, plan: PlanBuilder) -> None:
        method = resize_with(self.method, plan)
        plan.size = pair(self.size)
        arguments: dict[str, Argument] = {"size": plan.size, "method": method}
        plan.emit("letterbox", {**arguments, "fill": self._fills(plan)}, stream_key="letterbox")


@dataclass(frozen=True)
class PadTo(Filling):
    """Pad the bottom and the right up to a minimum size.

    Args:
        size: The minimum size, as one side or as (height, width). A side that is already longer is
            not cropped.
        fill: The value of added pixels, on the image's current scale: one number, or one for each
            channel.
    """

    size: Size
    _: KW_ONLY
    fill: Fill = 0

    def __post_init__(self) -> None:
        self._keep(size=self._size())
        self._check_fill()

    def _lower(self, plan: PlanBuilder) -> None:
        height, width = pair(self.size)
        plan.emit(
            "pad_to", {"size": (height, width), "fill": self._fills(plan)}, stream_key="pad_to"
        )
        if plan.size:
            plan.size = max(plan.size[0], height), max(plan.size[1], width)


@dataclass(frozen=True)
class ScaleJitter(Op):
    """Resize to fit within a randomly scaled size, as torchvision's ScaleJitter does.

    Args:
        size: The size to fit within at a scale of 1, as one side or as (height, width).
        scale: The range of the factor that multiplies `size`.
        method: The interpolation method. `Resize` describes each one.
    """

    size: Size
    scale: tuple[float, float] = (0.1, 2.0)
    method: Method = "bilinear"

    def __post_init__(self) -> None:
        self._keep(
            size=self._size(), scale=self._interval("scale", 1e-3, 1e3), method=self._method()
        )

    def _lower(self, plan: PlanBuilder) -> None:
        method = resize_with(self.method, plan)
        arguments: dict[str, Argument] = {"size": pair(self.size), "scale": self.scale}
        plan.emit("scale_jitter", {**arguments, "method": method}, stream_key="scale_jitter")
        plan.size = None

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        nearest_to_one = min(max(1, self.scale[0]), self.scale[1])
        return [replace(self, scale=(nearest_to_one, nearest_to_one))]


@dataclass(frozen=True)
class ZoomOut(Filling):
    """Place the image at a random position on a larger background, as SSD's zoom out does.

    Args:
        scale: The range of the background's sides, as multiples of the image's.
        fill: The value of added pixels, on the image's current scale: one number, or one for each
            channel.
        p: The probability that the op is applied to an image.
    """

    scale: tuple[float, float] = (1, 4)
    _: KW_ONLY
    fill: Fill = 0
    p: float = 0.5

    def __post_init__(self) -> None:
        self._keep(scale=self._interval("scale", 1, 100), p=self._real("p", 0, 1))
        self._check_fill()

    def _lower(self, plan: PlanBuilder) -> None:
        arguments: dict[str, Argument] = {"scale": self.scale, "fill": self._fills(plan)}
        plan.emit("zoom_out", arguments, stream_key="zoom_out", p=self.p)
        plan.size = None

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return []


@dataclass(frozen=True)
class IouCrop(Op):
    """Crop a random window that overlaps an object, as torchvision's RandomIoUCrop does.

    Objects whose centres fall outside the window are dropped.

    Args:
        scale: The range of each side of the window, as a fraction of the image's.
        ratio: The range of the window's aspect ratio.
        min_ious: The values from which each image's minimum intersection over union is chosen. 1
            means no crop.
        trials: How many windows are tried before another minimum is chosen.
    """

    scale: tuple[float, float] = (0.3, 1)
    ratio: tuple[float, float] = (0.5, 2)
    min_ious: tuple[float, ...] = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
    trials: int = 40

    def __post_init__(self) -> None:
        name = self._name("min_ious")
        if not is_sequence(self.min_ious) or not 1 <= len(self.min_ious) <= 100:
            raise UsageError(f"{name} must be a tuple of up to 100 numbers, not {self.min_ious!r}.")
        self._keep(
            scale=self._interval("scale", 0, 1),
            ratio=self._interval("ratio", 1e-3, 1e3),
            min_ious=tuple(_checks.real_number(name, iou, 0, 1) for iou in self.min_ious),
            trials=_checks.whole_number(self._name("trials"), self.trials, 1, 1000),
        )

    def _lower(self, plan: PlanBuilder) -> None:
        if plan.joins:
            raise UsageError(
                f"{self} looks at the stored boxes, so it must come before mosaic, copy_paste, "
                "mixup and your own functions."
            )
        arguments: dict[str, Argument] = {
            "scale": self.scale,
            "ratio": self.ratio,
            "min_ious": self.min_ious,
            "trials": self.trials,
        }
        plan.emit("iou_crop", arguments, stream_key="iou_crop")
        plan.looks_at_objects = True
        plan.size = None

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return []


@dataclass(frozen=True)
class Mosaic(SizedOp, Filling):
    """Join four records and their objects around a random centre, at a random scale and shift.

    The three partners come from the whole dataset. Each goes through the ops before this one.

    Args:
        size: The output size, as one side of a square or as (height, width).
        scale: The range of the factor by which the images are scaled, once each fits within `size`.
        translate: The largest shift of the whole, as a fraction of the output's sides.
        method: The interpolation method. `Resize` describes each one.
        fill: The value of added pixels, on the image's current scale: one number, or one for each
            channel.
        min_visible: An object is dropped when less than this fraction of its box is left.
        min_size: An object is dropped when its width or height is under this many pixels.
        p: The probability that an image has partners. Otherwise it is scaled and shifted alone.
    """

    scale: tuple[float, float] = (0.5, 1.5)
    translate: float = 0.1
    _: KW_ONLY
    method: Method = "bilinear"
    fill: Fill = 114
    min_visible: float = 0
    min_size: float = 0
    p: float = 1

    def __post_init__(self) -> None:
        self._keep(
            size=self._size(),
            scale=self._interval("scale", 0.01, 100),
            translate=self._real("translate", 0, 1),
            method=self._method(),
            min_visible=self._real("min_visible", 0, 1),
            min_size=self._real("min_size", 0),
            p=self._real("p", 0, 1),
        )
        self._check_fill()

    def _lower(self, plan: PlanBuilder) -> None:
        if plan.joins:
            raise UsageError(
                "A recipe can have one mosaic, before any copy_paste, mixup or function of yours."
            )
        plan.size = pair(self.size)
        arguments: dict[str, Argument] = {
            "size": plan.size,
            "scale": self.scale,
            "translate": self.translate,
            "method": resize_with(self.method, plan),
            "fill": self._fills(plan),
            "min_visible": self.min_visible,
            "min_size": self.min_size,
        }
        plan.join_partners(self, "mosaic", arguments)

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [Letterbox(self.size, self.method, fill=self.fill)]


@dataclass(frozen=True)
class CopyPaste(Op):
    """Paste objects from another record over the image, as Simple Copy-Paste does.

    The partner comes from the whole dataset, and goes through the ops before this one. What it
    covers is taken out of the masks, boxes and keypoints below. Objects without masks are pasted as
    whole boxes, all together.

    Args:
        p: The probability that the op is applied to an image.
        fraction: The probability that each of the partner's objects is pasted. At least one is.
    """

    p: float = 0.5
    fraction: float = 0.5

    def __post_init__(self) -> None:
        self._keep(p=self._real("p", 0, 1), fraction=self._real("fraction", 0, 1))

    def _lower(self, plan: PlanBuilder) -> None:
        plan.join_partners(self, "copy_paste", {"fraction": self.fraction})

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return []
