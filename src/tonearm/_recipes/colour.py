"""Ops that change pixel values. They all produce floats, and only `Clip` limits the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

from tonearm import _checks, _native
from tonearm._errors import UsageError
from tonearm._recipes.op import Op, PlanBuilder, ValueOp, is_sequence, require_colours

PerChannel: TypeAlias = float | tuple[float, ...]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Jitter(ValueOp):
    """An op with an amount that is sampled from [low, high), or from a range around no change."""

    low: float
    high: float | None = None

    _neutral: ClassVar[float] = 0
    _least: ClassVar[float] = -1e30

    def __post_init__(self) -> None:
        if self.high is None:
            self._keep(low=self._real("low", 0, self._neutral - self._least))
        else:
            self._keep(low=self._real("low", self._least))
            self._keep(high=self._real("high", self.low))

    def _bounds(self) -> tuple[float, float]:
        if self.high is None:
            return self._neutral - self.low, self._neutral + self.low
        return self.low, self.high

    def _eval_form(self, follows_tensorflow: bool) -> list[Op]:
        middle = sum(self._bounds()) / 2
        if abs(middle - self._neutral) <= 1e-9:
            return []
        return [replace(self, low=middle, high=middle)]


@dataclass(frozen=True)
class Brightness(Jitter):
    """Add a random amount to every value, on the image's current scale.

    Args:
        low: The smallest amount. Without `high`, the range is (-low, low), so `brightness(63)` adds
            up to ±63.
        high: The largest amount.
    """

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("brightness", {"amount": self._bounds()}, stream_key="brightness")


@dataclass(frozen=True)
class Contrast(Jitter):
    """Scale each channel about its own mean by a random factor.

    Args:
        low: The smallest factor. Without `high`, the range is (1 - low, 1 + low).
        high: The largest factor.
    """

    _neutral = 1
    _least = 0

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("contrast", {"amount": self._bounds()}, stream_key="contrast")


@dataclass(frozen=True)
class Saturation(Jitter):
    """Scale the HSV saturation by a random factor.

    Args:
        low: The smallest factor. Without `high`, the range is (1 - low, 1 + low).
        high: The largest factor.
    """

    _neutral = 1
    _least = 0

    def _lower(self, plan: PlanBuilder) -> None:
        require_colours(self, plan)
        plan.emit("saturation", {"amount": self._bounds()}, stream_key="saturation")


@dataclass(frozen=True)
class Hue(Jitter):
    """Shift the hue by a random fraction of the colour wheel.

    Args:
        low: The smallest shift. Without `high`, the range is (-low, low).
        high: The largest shift.
    """

    def _lower(self, plan: PlanBuilder) -> None:
        require_colours(self, plan)
        plan.emit("hue", {"amount": self._bounds()}, stream_key="hue")


def _known_range(op: Op, plan: PlanBuilder, remedy: str) -> tuple[float, float]:
    if plan.range_for(op) is None or plan.value_range is None:
        raise UsageError(
            f"After normalize or standardize the values have no fixed range, so {op} needs "
            f"{remedy}."
        )
    return plan.value_range


@dataclass(frozen=True)
class Rescaling(ValueOp):
    """An op that scales and shifts the values by fixed numbers, as a device can do later."""

    def _rescale(self, plan: PlanBuilder, scale: Sequence[float], shift: Sequence[float]) -> None:
        plan.emit(
            "scale_and_shift", {"scale": scale, "shift": shift}, stream_key="affine", for_pairs=True
        )
        plan.rescalings.append((scale, shift))


@dataclass(frozen=True)
class Clip(ValueOp):
    """Clamp the values to a range.

    Args:
        low: The lower bound. By default it is the current value of black.
        high: The upper bound. By default it is the current value of white.
    """

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        if self.low is not None:
            self._keep(low=self._real("low"))
        if self.high is not None:
            self._keep(high=self._real("high", -1e30 if self.low is None else self.low))

    def _lower(self, plan: PlanBuilder) -> None:
        if self.low is None and self.high is None:
            low, high = _known_range(self, plan, "low and high")
        else:
            is_open = self.low is None or self.high is None
            black, white = (plan.range_for(self) if is_open else None) or (-3e38, 3e38)
            low = black if self.low is None else self.low
            high = white if self.high is None else self.high
        plan.emit("clip", {"low": low, "high": high}, stream_key="clip", for_pairs=True)


@dataclass(frozen=True)
class ValueRange(Rescaling):
    """Rescale the values linearly to a new range.

    Args:
        low: The value that black becomes.
        high: The value that white becomes.
        source: The values of black and white in the input. By default they are the dataset's,
            or whatever an earlier `value_range` made them.
    """

    low: float
    high: float
    source: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self._keep(low=self._real("low"), high=self._real("high"))
        if self.source is not None:
            self._keep(source=self._interval("source", -1e30, 1e30))
        if self.low >= self.high or (self.source and self.source[0] == self.source[1]):
            raise UsageError(f"{self} needs ranges whose low end is below their high end.")

    def _lower(self, plan: PlanBuilder) -> None:
        black, white = self.source or _known_range(self, plan, "source=(low, high)")
        scale = (self.high - self.low) / (white - black)
        self._rescale(plan, [scale], [self.low - black * scale])
        plan.value_range = self.low, self.high


@dataclass(frozen=True)
class Normalize(Rescaling):
    """Subtract a mean and divide by a standard deviation, which are ImageNet's by default.

    Args:
        mean: One mean, or one for each channel.
        std: One standard deviation, or one for each channel.
        white: The value of white on the scale that `mean` and `std` are written in, such as 1 or
            255. It does not depend on the image's current range.
    """

    mean: PerChannel = IMAGENET_MEAN
    std: PerChannel = IMAGENET_STD
    white: float = 1

    def __post_init__(self) -> None:
        self._keep(mean=self._per_channel("mean", -1e30), std=self._per_channel("std", 1e-30))
        self._keep(white=self._real("white", 1e-30))
        means, deviations = self._channels()
        if len(means) != len(deviations):
            raise UsageError(f"{self} needs as many values for mean as for std.")
        if max(means + deviations) > self.white:
            raise UsageError(
                f"{self} has numbers above white, which is {self.white}. "
                "If they are on the scale of 0 to 255, add white=255. For another scale, begin "
                "with value_range(0, W, source=(0, W)) and add white=W."
            )

    def _per_channel(self, argument: str, least: float) -> PerChannel:
        value = getattr(self, argument)
        if not is_sequence(value):
            return self._real(argument, least)
        if not 1 <= len(value) <= _native.MAX_BANDS:
            raise UsageError(f"{self._name(argument)} must have one value for each channel.")
        return tuple(_checks.real_number(self._name(argument), item, least) for item in value)

    def _channels(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """A single number is repeated to match the other argument."""
        means, deviations = (v if isinstance(v, tuple) else (v,) for v in (self.mean, self.std))
        return (
            means * len(deviations) if len(means) == 1 else means,
            deviations * len(means) if len(deviations) == 1 else deviations,
        )

    def _lower(self, plan: PlanBuilder) -> None:
        black, white = plan.range_for(self) or (0, self.white)
        scale = self.white / (white - black)
        means, deviations = self._channels()
        shifts = [
            -(black * scale + mean) / std for mean, std in zip(means, deviations, strict=True)
        ]
        self._rescale(plan, [scale / std for std in deviations], shifts)
        plan.value_range = None
        plan.check_source(self._check_band_count)

    def _check_band_count(self, channels: int, floats: bool) -> None:
        count = len(self._channels()[0])
        # Gray and RGB are refused by the core, with their first record.
        if count not in (1, channels) and channels not in (1, 3):
            raise UsageError(
                f"normalize has values for {count} channels, and these images have {channels} "
                "bands. Give it one mean and std, or one for each band."
            )


@dataclass(frozen=True)
class Standardize(ValueOp):
    """Give each image mean 0 and standard deviation 1, as per_image_standardization does."""

    def _lower(self, plan: PlanBuilder) -> None:
        plan.emit("standardize", {}, stream_key="standardize", for_pairs=True)
        plan.rescalings.append(None)
        plan.value_range = None
