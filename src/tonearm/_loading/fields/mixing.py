"""MixUp and CutMix on a finished batch."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from tonearm import _native, ops
from tonearm._recipes.special import Mix


def mix_images(images: npt.NDArray[Any], planar: bool, mixes: Sequence[Mix], key: int) -> float:
    """In place, by one of `mixes`. Gives the share of itself that each image has kept."""
    chance = random.Random(key)
    if len(images) < 2 or chance.random() >= max(mix.p for mix in mixes):
        return 1
    (mix,) = chance.choices(mixes, [mix.p for mix in mixes])
    own = chance.betavariate(mix.alpha, mix.alpha)
    depth = _native.Depth["bfloat16" if images.dtype == "uint16" else images.dtype.name]
    if isinstance(mix, ops.Mixup):
        _native.mix_up(images, depth, own)
        return own
    sides = images.shape[2:] if planar else images.shape[1:3]
    (top, height), (left, width) = (_span(side, math.sqrt(1 - own), chance) for side in sides)
    _native.cut_mix(images, depth, planar, (top, left, height, width))
    return float(1 - height * width / math.prod(sides))


def _span(side: int, share: float, chance: random.Random) -> tuple[int, int]:
    """A start and a length: centred anywhere, and cut off at the edges."""
    centre, reach = chance.randrange(side), int(side * share / 2)
    start = max(centre - reach, 0)
    return start, min(centre + reach, side) - start
