"""Augmentations with torchvision's and timm's meaning. Each is applied with probability `p`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

from tonearm import _checks
from tonearm._errors import UsageError
from tonearm._recipes.op import Op, is_sequence

# One number is the most that an amount strays from neutral. A pair is its lowest and highest.
Spread: TypeAlias = float | tuple[float, float]
Fill: TypeAlias = float | tuple[float, ...]
Sampling: TypeAlias = Literal["nearest", "bilinear"]

_MOST_FACTOR = 1000


@dataclass(frozen=True)
class Augmentation(Op):
    def __post_init__(self) -> None:
        self._keep(p=self._real("p", 0, 1))

    def _spread(self, argument: str, least: float, most: float) -> Spread:
        if is_sequence(getattr(self, argument)):
            return self._interval(argument, least, most)
        return self._real(argument, 0, most)


@dataclass(frozen=True)
class OnBytes(Augmentation):
    """One that needs uint8 pixels."""


def bounds(spread: Spread, neutral: float = 0) -> tuple[float, float]:
    if isinstance(spread, tuple):
        return spread
    # A factor stops at zero.
    return max(neutral - spread, 0) if neutral else -spread, neutral + spread


def _check_warping(op: Any) -> None:
    _checks.one_of(op._name("method"), op.method, ("nearest", "bilinear"))
    if op.fill is None and isinstance(op, RandAugment):
        return
    fills = op.fill if is_sequence(op.fill) else [op.fill]
    if not 1 <= len(fills) <= 4:
        raise UsageError(f"{op._name('fill')} must be one number, or one for each channel.")
    numbers = tuple(_checks.real_number(op._name("fill"), fill) for fill in fills)
    op._keep(fill=numbers if is_sequence(op.fill) else numbers[0])


@dataclass(frozen=True)
class VerticalFlip(Augmentation):
    """Mirror top and bottom."""

    p: float = 0.5


@dataclass(frozen=True)
class QuarterTurns(Augmentation):
    """Turn anticlockwise by `turns` right angles, or by 0 to 3 at random."""

    turns: int | None = None
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.turns is not None:
            self._keep(turns=_checks.whole_number(self._name("turns"), self.turns, 0, 3))


@dataclass(frozen=True)
class Rotate(Augmentation):
    """Turn anticlockwise about the centre by a random angle, keeping the size."""

    degrees: Spread
    _: KW_ONLY
    method: Sampling = "bilinear"
    fill: Fill = 0
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(degrees=self._spread("degrees", -360, 360))
        _check_warping(self)


@dataclass(frozen=True)
class Affine(Augmentation):
    """Shear, turn clockwise, scale and shift at random, as torchvision's RandomAffine does.

    `translate` is the largest shift, as fractions of the width and the height. `shear` and
    `shear_y` are angles in degrees.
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
        _check_warping(self)


@dataclass(frozen=True)
class GaussianBlur(Augmentation):
    """Blur by a random `sigma`, with the image reflected at its edges."""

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


@dataclass(frozen=True)
class RandomErasing(Augmentation):
    """Set a random box to `value`, or to noise. It usually comes after normalize."""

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


@dataclass(frozen=True)
class ColorJitter(OnBytes):
    """Change brightness, contrast, saturation and hue in a random order, as torchvision does."""

    brightness: Spread = 0
    contrast: Spread = 0
    saturation: Spread = 0
    hue: Spread = 0
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        factors = ("brightness", "contrast", "saturation")
        self._keep(**{name: self._spread(name, 0, _MOST_FACTOR) for name in factors})
        self._keep(hue=self._spread("hue", -0.5, 0.5))


@dataclass(frozen=True)
class Grayscale(OnBytes):
    """Take the colour out, keeping the channels."""

    p: float = 1


@dataclass(frozen=True)
class Solarize(OnBytes):
    """Invert the levels from `threshold` up."""

    threshold: float = 128
    _: KW_ONLY
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(threshold=self._real("threshold", 0, 256))
        if 0 < self.threshold <= 1:
            raise UsageError(
                f"{self} has a threshold, from 0 to 256. A probability is given as p=."
            )


@dataclass(frozen=True)
class RandAugment(OnBytes):
    """Apply `num_ops` randomly chosen ops at one `magnitude`.

    The "timm" policy is its rand-m9-mstd0.5-inc1, with magnitudes up to 10. "torchvision" has
    magnitudes up to 30, and no `magnitude_std`. What is None is the policy's own.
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
            self._keep(magnitude_std=self._real("magnitude_std", 0, 100 * (self.policy == "timm")))
        _check_warping(self)


@dataclass(frozen=True)
class TrivialAugment(OnBytes):
    """Apply one randomly chosen op at a random strength, as TrivialAugmentWide does."""

    _: KW_ONLY
    method: Sampling = "bilinear"
    fill: Fill = 0
    p: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_warping(self)
