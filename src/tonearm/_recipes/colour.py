"""Ops that change pixel values. All give floats, and only `Clip` clips."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from tonearm import _checks
from tonearm._errors import UsageError
from tonearm._recipes.op import Op, is_sequence

PerChannel: TypeAlias = float | tuple[float, ...]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Jitter(Op):
    """An amount is drawn from [low, high). One number is the most that it strays from neutral."""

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


@dataclass(frozen=True)
class Brightness(Jitter):
    """Add a random amount, on the image's current scale: `brightness(63)` is within ±63."""


@dataclass(frozen=True)
class Contrast(Jitter):
    """Scale each channel about its own mean by a random factor."""

    _neutral = 1
    _least = 0


@dataclass(frozen=True)
class Saturation(Jitter):
    """Scale HSV saturation by a random factor."""

    _neutral = 1
    _least = 0


@dataclass(frozen=True)
class Hue(Jitter):
    """Turn the hue by a random fraction of the colour wheel."""


@dataclass(frozen=True)
class Clip(Op):
    """Hold values within [low, high], by default the image's current range."""

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        if self.low is not None:
            self._keep(low=self._real("low"))
        if self.high is not None:
            self._keep(high=self._real("high", -1e30 if self.low is None else self.low))


@dataclass(frozen=True)
class ValueRange(Op):
    """Map black to `low` and white to `high`.

    They start as 0 and 255. `source` says where they are now, for pixels stored on another scale.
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


@dataclass(frozen=True)
class Normalize(Op):
    """Subtract `mean` and divide by `std`, ImageNet's by default.

    Both are given on a scale on which white is `white`, whatever the image's current range is.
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
                "If they are on the scale of 0 to 255, add white=255."
            )

    def _per_channel(self, argument: str, least: float) -> PerChannel:
        value = getattr(self, argument)
        if not is_sequence(value):
            return self._real(argument, least)
        if not 1 <= len(value) <= 4:
            raise UsageError(f"{self._name(argument)} must have one value for each channel.")
        return tuple(_checks.real_number(self._name(argument), item, least) for item in value)

    def _channels(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """A single number is repeated to match the other argument."""
        means, deviations = (v if isinstance(v, tuple) else (v,) for v in (self.mean, self.std))
        return (
            means * len(deviations) if len(means) == 1 else means,
            deviations * len(means) if len(deviations) == 1 else deviations,
        )


@dataclass(frozen=True)
class Standardize(Op):
    """Give each image a mean of 0 and a deviation of 1, as per_image_standardization does."""
