"""The deterministic twin of a training recipe: the same size and value scale, with no chance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tonearm import ops
from tonearm._errors import UsageError
from tonearm._recipes.augment import Augmentation
from tonearm._recipes.colour import Jitter
from tonearm._recipes.finishing import Mix
from tonearm._recipes.lowering import augmentation_instruction
from tonearm._recipes.op import Op, pair

_CENTRAL_SHARE = 0.875


def eval_recipe_of(recipe: Sequence[Op]) -> list[Op]:
    follows_tensorflow = any(str(getattr(op, "method", "")).startswith("tf") for op in recipe)
    return [twin for op in recipe for twin in _twin(op, follows_tensorflow)]


def _twin(op: Op, follows_tensorflow: bool) -> Iterator[Op]:
    match op:
        case ops.Flip(p):
            yield from [op] * (p == 1)
        case Augmentation():
            yield from [op] * _is_fixed(op)
        case Mix() | ops.Cast():
            pass
        case Jitter():
            middle = sum(op._bounds()) / 2
            yield from [replace(op, low=middle, high=middle)] * (abs(middle - op._neutral) > 1e-9)
        case ops.RandomCrop(size):
            yield ops.CropOrPad(size) if follows_tensorflow else ops.CenterCrop(size)
        case ops.PadCrop(size):
            yield from [] if size is None else [ops.CropOrPad(size)]
        case ops.DistortedBox():
            yield ops.CentralCrop(_CENTRAL_SHARE)
        case ops.RandomResizedCrop(size, method=method):
            yield ops.ResizeShorter(round(max(pair(size)) / _CENTRAL_SHARE), method)
            yield ops.CenterCrop(size)
        case ops.ResizeShorter(side):
            yield replace(op, side=pair(side)[0])
        case ops.Apply():
            raise UsageError(
                f"What {op} does to the values cannot be known or stored. Pass eval_recipe= with "
                "native ops that give validation images on the same scale."
            )
        case _:
            yield op


def _is_fixed(op: Augmentation) -> bool:
    if vars(op)["p"] != 1 or isinstance(
        op, ops.RandomErasing | ops.RandAugment | ops.TrivialAugment
    ):
        return False
    numbers = augmentation_instruction(op)[1]
    # The others' arguments begin with pairs of lowest and highest.
    pairs = {ops.GaussianBlur: numbers[1:], ops.Solarize: ()}.get(type(op), numbers[:12])
    return pairs[::2] == pairs[1::2]
