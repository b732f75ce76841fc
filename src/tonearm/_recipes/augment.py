"""Augmentations with torchvision's and timm's meaning. Each is applied with probability `p`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

from tonearm import _checks, _native
from tonearm._errors import UsageError, option
from tonearm._recipes.op import (
    Argument,
    Fill,
    Filling,
    Op,
    PlanBuilder,
    is_sequence,
    pair,
    require_colours,
)

# A pair is the range (low, high). One number is the largest change in either direction.
Spread: TypeAlias = float | tuple[float, float]
Sampling: TypeAlias = Literal["nearest", "bilinear"]

_MAX_FACTOR = 1000
# ImageNet's mean colour.
_TIMM_FILL = (124, 116, 104)


# The three base classes are not dataclasses, so that each op sets the order of its own fields.
class Augmentation(Op):
    """An op that is applied with probability `p`, and left out of evaluation if it is random."""

    p: float

    def __post_init__(self) -> None:
        self._keep(p=self._real("p", 0, 1))

    def _spread(self, argument: str, least: float, most: float) -> Spread:
        if is_sequence(getattr(self, argument)):
            return self._interval(argument, least, most)
        return self._real(argument, 0, most)

    def _is_random(self) -> bool:
        """Whether the op draws any of its parameters."""
        return True

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        return [self] if self.p == 1 and not self._is_random() else []


class OnBytes(Augmentation):
    """An augmentation that needs uint8 pixels."""

    def _require_bytes(self, plan: PlanBuilder) -> None:
        if plan.makes_floats and not plan.follows_function:
            raise UsageError(
                f"{self} needs uint8 pixels, so it must come before normalize, the other ops that "
                "make floats, and TensorFlow's resizes."
            )
        require_colours(self, plan)
        plan.check_source(self._refuse_stored_floats)

    def _refuse_stored_floats(self, channels: int, floats: bool) -> None:
        if floats:
            raise UsageError(
                f"{self} needs uint8 pixels, and these are stored as floats. To scale them to 8 "
                f"bits, open them with {option('dtype', 'uint8')}."
            )


class Warping(Augmentation, Filling):
    """An augmentation that samples by `method`, and puts `fill` where it uncovers the image."""

    method: Sampling

    def _check_warping(self, fill_is_optional: bool = False) -> None:
        _checks.one_of(self._name("method"), self.method, ("nearest", "bilinear"))
        if self.fill is not None or not fill_is_optional:
            self._check_fill()

    def _warp_style(self, plan: PlanBuilder, default_fill: Fill = 0) -> dict[str, Argument]:
        """Return the arguments that every warp takes."""
        return {"method": _native.Sampling[self.method], "fill": self._fills(plan, default_fill)}


def bounds(spread: Spread, neutral: float = 0) -> tuple[float, float]:
    if isinstance(spread, tuple):
        return spread
    # A factor stops at zero.
    return max(neutral - spread, 0) if neutral else -spread, neutral + spread


def _any_varies(*intervals: tuple[float, float]) -> bool:
    return any(low != high for low, high in intervals)


@dataclass(frozen=True)
class VerticalFlip(Augmentation):
    """Flip the image top to bottom.

    Args:
        p: The probability that the op is applied to an image.
    """

    p: float = 0.5

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("vertical_flip", {}, stream_key="VerticalFlip", p=self.p)

    def _is_random(self) -> bool:
        return False


@dataclass(frozen=True)
class QuarterTurns(Augmentation):
    """Rotate the image anticlockwise by a multiple of 90 degrees.

    Args:
        turns: The number of right angles, from 0 to 3. By default it is random.
        p: The probability that the op is applied to an image.
    """

    turns: int | None = None
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.turns is not None:
            self._keep(turns=_checks.whole_number(self._name("turns"), self.turns, 0, 3))

    def _lower(self, plan: PlanBuilder) -> None:
        turns = (0, 3) if self.turns is None else (self.turns, self.turns)
        plan.emit("quarter_turns", {"turns": turns}, stream_key="QuarterTurns", p=self.p)
        if plan.size is None or self.turns in (0, 2):
            return
        height, width = plan.size
        always_turns = self.turns is not None and self.p == 1
        plan.size = (width, height) if height == width or always_turns else None

    def _is_random(self) -> bool:
        return self.turns is None


@dataclass(frozen=True)
class Rotate(Warping):
    """Rotate the image anticlockwise about its centre by a random angle, keeping its size.

    Args:
        degrees: The range of the angle. One number `d` means (-d, d).
        method: The interpolation method. torchvision's own default is "nearest".
        fill: The value of added pixels, on the image's current scale: one number, or one for each
            channel.
        p: The probability that the op is applied to an image.
    """

    degrees: Spread
    _: KW_ONLY
    method: Sampling = "bilinear"
    fill: Fill = 0
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(degrees=self._spread("degrees", -360, 360))
        self._check_warping()

    def _lower(self, plan: PlanBuilder) -> None:
        low, high = bounds(self.degrees)
        intervals = {
            # The native warp turns clockwise.
            "degrees": (-high, -low),
            "scale": (1, 1),
            **dict.fromkeys(("shift_x", "shift_y", "shear_x", "shear_y"), (0, 0)),
        }
        plan.emit("warp", {**intervals, **self._warp_style(plan)}, stream_key="Rotate", p=self.p)

    def _is_random(self) -> bool:
        return _any_varies(bounds(self.degrees))


@dataclass(frozen=True)
class Affine(Warping):
    """Shear, rotate, scale and shift the image at random, as torchvision's RandomAffine does.

    Args:
        degrees: The range of the clockwise angle. One number `d` means (-d, d).
        translate: The largest shift, as fractions of the width and the height. One number is used
            for both.
        scale: The range of the scale factor.
        shear: The range of the shear along x, in degrees. One number `d` means (-d, d).
        shear_y: The range of the shear along y, in the same form.
        method: The interpolation method. torchvision's own default is "nearest".
        fill: The value of added pixels, on the image's current scale: one number, or one for each
            channel.
        p: The probability that the op is applied to an image.
    """

    degrees: Spread = 0
    translate: float | tuple[float, float] = 0
    scale: tuple[float, float] = (1, 1)
    shear: Spread = 0
    _: KW_ONLY
    shear_y: Spread = 0
    method: Sampling = "bilinear"
    fill: Fill = 0
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        name, given = self._name("translate"), self.translate
        if is_sequence(given) and len(given) != 2:  # type: ignore[arg-type]
            raise UsageError(f"{name} must be one number or two, not {given!r}.")
        listed: Any = given if is_sequence(given) else [given]
        shifts = tuple(_checks.real_number(name, shift, 0, 1) for shift in listed)
        self._keep(
            degrees=self._spread("degrees", -360, 360),
            translate=shifts if len(shifts) == 2 else shifts[0],
            scale=self._interval("scale", 1e-3, 1e3),
            shear=self._spread("shear", -89, 89),
            shear_y=self._spread("shear_y", -89, 89),
        )
        self._check_warping()

    def _intervals(self) -> dict[str, tuple[float, float]]:
        across, down = pair(self.translate)
        return {
            "degrees": bounds(self.degrees),
            "shift_x": bounds(across),
            "shift_y": bounds(down),
            "scale": self.scale,
            "shear_x": bounds(self.shear),
            "shear_y": bounds(self.shear_y),
        }

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit(
            "warp", {**self._intervals(), **self._warp_style(plan)}, stream_key="Affine", p=self.p
        )

    def _is_random(self) -> bool:
        return _any_varies(*self._intervals().values())


@dataclass(frozen=True)
class GaussianBlur(Augmentation):
    """Blur the image with a Gaussian kernel, reflecting the image at its edges.

    Args:
        kernel_size: The kernel's width in pixels. It must be odd, and at most 255.
        sigma: The kernel's standard deviation in pixels, or a range to sample it from.
        p: The probability that the op is applied to an image.
    """

    kernel_size: int = 23
    sigma: float | tuple[float, float] = (0.1, 2.0)
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        size = _checks.whole_number(self._name("kernel_size"), self.kernel_size, 1, 255)
        if size % 2 == 0:
            raise UsageError(f"{self._name('kernel_size')} must be odd, not {size}.")
        check = self._interval if is_sequence(self.sigma) else self._real
        self._keep(kernel_size=size, sigma=check("sigma", 1e-3, 1e3))

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit(
            "gaussian_blur",
            {"kernel_size": self.kernel_size, "sigma": pair(self.sigma)},
            stream_key="GaussianBlur",
            p=self.p,
        )

    def _is_random(self) -> bool:
        return _any_varies(pair(self.sigma))


@dataclass(frozen=True)
class RandomErasing(Augmentation):
    """Fill a random box with a constant or with noise. It usually comes after normalize.

    Args:
        p: The probability that the op is applied to an image.
        scale: The range of the box's area, as a fraction of the image's.
        ratio: The range of the box's aspect ratio, as in torchvision's RandomErasing.
        value: The value to fill the box with. "random" gives normal noise on floats, and uniformly
            random values on uint8.
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: float | Literal["random"] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(scale=self._interval("scale", 0, 1), ratio=self._interval("ratio", 1e-3, 1e3))
        if isinstance(self.value, str):
            _checks.one_of(self._name("value"), self.value, ("random",))
        else:
            self._keep(value=self._real("value"))

    def _lower(self, plan: PlanBuilder) -> None:
        value = 0 if self.value == "random" else self.value
        plan.emit(
            "random_erasing",
            {
                "scale": self.scale,
                "ratio": self.ratio,
                "value": value,
                "noise": self.value == "random",
            },
            stream_key="RandomErasing",
            p=self.p,
        )


@dataclass(frozen=True)
class ColorJitter(OnBytes):
    """Change brightness, contrast, saturation and hue in a random order, as torchvision does.

    It needs uint8 pixels, so it must come before normalize.

    Args:
        brightness: The range of the brightness factor. One number `a` means (1 - a, 1 + a), limited
            to 0 below.
        contrast: The range of the contrast factor, in the same form.
        saturation: The range of the saturation factor, in the same form.
        hue: The range of the hue shift, as a fraction of the colour wheel from -0.5 to 0.5. One
            number `a` means (-a, a).
        p: The probability that the op is applied to an image.
    """

    brightness: Spread = 0
    contrast: Spread = 0
    saturation: Spread = 0
    hue: Spread = 0
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        factors = ("brightness", "contrast", "saturation")
        self._keep(**{name: self._spread(name, 0, _MAX_FACTOR) for name in factors})
        self._keep(hue=self._spread("hue", -0.5, 0.5))

    def _intervals(self) -> dict[str, tuple[float, float]]:
        return {
            "brightness": bounds(self.brightness, 1),
            "contrast": bounds(self.contrast, 1),
            "saturation": bounds(self.saturation, 1),
            "hue": bounds(self.hue),
        }

    def _lower(self, plan: PlanBuilder) -> None:
        self._require_bytes(plan)
        plan.emit("color_jitter", {**self._intervals()}, stream_key="ColorJitter", p=self.p)

    def _is_random(self) -> bool:
        return _any_varies(*self._intervals().values())


@dataclass(frozen=True)
class HsvJitter(OnBytes):
    """Change the hue, saturation and value of a uint8 image at random, as YOLO's trainers do.

    Args:
        hue: The range of the hue shift, as a fraction of the colour wheel from -0.5 to 0.5. One
            number `a` means (-a, a).
        saturation: The range of the saturation factor. One number `a` means (1 - a, 1 + a), limited
            to 0 below.
        value: The range of the factor of the value, which is the brightest channel, in the same
            form.
        p: The probability that the op is applied to an image.
    """

    hue: Spread = 0.015
    saturation: Spread = 0.7
    value: Spread = 0.4
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(**{n: self._spread(n, 0, _MAX_FACTOR) for n in ("saturation", "value")})
        self._keep(hue=self._spread("hue", -0.5, 0.5))

    def _intervals(self) -> dict[str, tuple[float, float]]:
        return {
            "hue": bounds(self.hue),
            "saturation": bounds(self.saturation, 1),
            "value": bounds(self.value, 1),
        }

    def _lower(self, plan: PlanBuilder) -> None:
        self._require_bytes(plan)
        plan.emit("hsv_jitter", {**self._intervals()}, stream_key="hsv_jitter", p=self.p)

    def _is_random(self) -> bool:
        return _any_varies(*self._intervals().values())


@dataclass(frozen=True)
class Grayscale(OnBytes):
    """Convert a uint8 image to gray, keeping its number of channels.

    Args:
        p: The probability that the op is applied to an image.
    """

    p: float = 1

    def _lower(self, plan: PlanBuilder) -> None:
        self._require_bytes(plan)
        plan.emit("grayscale", {}, stream_key="Grayscale", p=self.p)

    def _is_random(self) -> bool:
        return False


@dataclass(frozen=True)
class Solarize(OnBytes):
    """Invert the bright values of a uint8 image.

    Args:
        threshold: Values at or above this one are inverted. It is on the scale of 0 to 256.
        p: The probability that the op is applied to an image.
    """

    threshold: float = 128
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(threshold=self._real("threshold", 0, 256))
        if 0 < self.threshold <= 1:
            raise UsageError(
                f"{self} takes a threshold from 0 to 256 as its first argument. A probability is "
                "given as p=."
            )

    def _lower(self, plan: PlanBuilder) -> None:
        self._require_bytes(plan)
        plan.emit("solarize", {"threshold": self.threshold}, stream_key="Solarize", p=self.p)

    def _is_random(self) -> bool:
        return False


@dataclass(frozen=True)
class RandAugment(OnBytes, Warping):
    """Apply several randomly chosen augmentations to a uint8 image, as RandAugment does.

    Args:
        num_ops: How many augmentations are chosen for each image.
        magnitude: Their strength, up to 10 in timm's policy and up to 30 in torchvision's.
        magnitude_std: The standard deviation of the noise that timm's policy adds to the magnitude,
            0.5 by default. torchvision's policy adds none.
        policy: Whose list of augmentations to use. With the defaults, "timm" is its
            rand-m9-mstd0.5-inc1.
        method: The interpolation method. torchvision's own default is "nearest".
        fill: The value of added pixels. By default it is ImageNet's mean colour in timm's policy,
            and 0 in torchvision's.
        p: The probability that the op is applied to an image.
    """

    num_ops: int = 2
    magnitude: float = 9
    _: KW_ONLY
    magnitude_std: float | None = None
    policy: Literal["timm", "torchvision"] = "timm"
    method: Sampling = "bilinear"
    fill: Fill | None = None
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.one_of(self._name("policy"), self.policy, ("timm", "torchvision"))
        self._keep(
            num_ops=_checks.whole_number(self._name("num_ops"), self.num_ops, 0, 100),
            magnitude=self._real("magnitude", 0, 10 if self.policy == "timm" else 30),
        )
        if self.magnitude_std is not None:
            most = 100 if self.policy == "timm" else 0
            self._keep(magnitude_std=self._real("magnitude_std", 0, most))
        self._check_warping(fill_is_optional=True)

    def _lower(self, plan: PlanBuilder) -> None:
        self._require_bytes(plan)
        arguments: dict[str, Argument] = {"num_ops": self.num_ops, "magnitude": self.magnitude}
        if self.policy == "timm":
            arguments["magnitude_std"] = 0.5 if self.magnitude_std is None else self.magnitude_std
            arguments |= self._warp_style(plan, _TIMM_FILL)
        else:
            arguments |= self._warp_style(plan)
        plan.emit(f"{self.policy}_rand_augment", arguments, stream_key="RandAugment", p=self.p)


@dataclass(frozen=True)
class TrivialAugment(OnBytes, Warping):
    """Apply one random augmentation to a uint8 image, as torchvision's TrivialAugmentWide does.

    Args:
        method: The interpolation method. torchvision's own default is "nearest".
        fill: The value of added pixels, on the image's current scale: one number, or one for each
            channel.
        p: The probability that the op is applied to an image.
    """

    _: KW_ONLY
    method: Sampling = "bilinear"
    fill: Fill = 0
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_warping()

    def _lower(self, plan: PlanBuilder) -> None:
        self._require_bytes(plan)
        plan.emit("trivial_augment", self._warp_style(plan), stream_key="TrivialAugment", p=self.p)
