"""Everything that decides a run's weights, and good choices for what the user leaves open."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tonearm import _checks
from tonearm._errors import UsageError, option
from tonearm._loading.spec import checked_cache_bytes
from tonearm._recipes.text import Recipe, to_ops, to_text
from tonearm._storage.places import local_path
from tonearm._training.results import EpochResult

OPTIMIZERS = ("sgd", "adam", "adamw")
SCHEDULES = ("constant", "cosine", "staircase")

_WARM_UP_SHARE = 0.05
_OTHER_METRIC_NAMES = {
    "accuracy": "top1",
    "top_1": "top1",
    "ap": "map",
    "average_precision": "map",
    "roc_auc": "auc",
    "qwk": "kappa",
    "quadratic_kappa": "kappa",
}


@dataclass(frozen=True)
class Settings:
    model: str
    pretrained: bool
    freeze: bool
    recipe: str
    eval_recipe: str
    epochs: int
    batch_size: int
    optimizer: str
    lr: float
    momentum: float
    weight_decay: float
    schedule: str
    decay_rate: float
    decay_epochs: float
    label_smoothing: float
    balanced: bool
    seed: int
    # The head learns at this many times the rate.
    head_boost: float = 1
    shuffle: str = "full"
    # What chooses the best epoch, and how many epochs may pass without improving it.
    metric: str = "top1"
    patience: int | None = None
    # True weighs each class by its rarity. Else a weight for each output, or by class name.
    class_weights: bool | list[float] | dict[str, float] = False
    # The share of the training split that is held out for validation.
    val_fraction: float = 0

    def rate_at(self, step: int, steps_per_epoch: int) -> float:
        if self.schedule == "staircase":
            return self.lr * self.decay_rate ** math.floor(
                step / steps_per_epoch / self.decay_epochs
            )
        if self.schedule == "constant":
            return self.lr
        total = self.epochs * steps_per_epoch
        warm_up = int(total * _WARM_UP_SHARE)
        if step < warm_up:
            return self.lr * (step + 1) / warm_up
        return self.lr * (1 + math.cos(math.pi * (step - warm_up) / (total - warm_up))) / 2

    def describe_optimizer(self) -> str:
        schedule = {
            "constant": "constant",
            "cosine": "cosine decay after a short warm-up",
            "staircase": f"times {self.decay_rate:g} every {self.decay_epochs:g} epochs",
        }[self.schedule]
        momentum = f", momentum {self.momentum:g}" if self.optimizer == "sgd" else ""
        decay = f"weight decay {self.weight_decay:g}"
        head = f" ({self.lr * self.head_boost:.3g} for the head)" if self.head_boost != 1 else ""
        return f"{self.optimizer} at {self.lr:.3g}{head}, {schedule}{momentum}, {decay}"


@dataclass(frozen=True)
class Request:
    """The arguments of `train` that are not about its data."""

    # The settings that were given.
    given: dict[str, Any]
    # As it was given, since its text cannot hold a function.
    recipe: Recipe
    size: int | None
    weights: Path | None
    device: str | None
    threads: int | None
    checkpoint_seconds: float
    cache: str | None
    cache_bytes: int | None
    on_epoch: Callable[[EpochResult], object] | None

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> "Request":
        request = _checks.from_stored(cls, {**arguments, "given": _given_settings(arguments)})
        size, weights, on_epoch = request.size, request.weights, request.on_epoch
        if size is not None and request.recipe is not None:
            raise UsageError(
                f"{option('size')} is for the default recipe. A recipe of your own sets the size "
                "itself."
            )
        if on_epoch is not None and not callable(on_epoch):
            raise UsageError(
                f"on_epoch must be a function of an EpochResult, not {on_epoch!r:.80}."
            )
        seconds = _checks.real_number("checkpoint_seconds", request.checkpoint_seconds, 0)
        return replace(
            request,
            size=None if size is None else _checks.whole_number("size", size, 1, 4096),
            weights=None if weights is None else local_path(weights, option("weights")),
            checkpoint_seconds=seconds,
            cache_bytes=checked_cache_bytes(request.cache_bytes),
        )


def _given_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among a call's arguments, without those left as None."""
    checks = {
        "epochs": lambda name, value: _checks.whole_number(name, value, 1),
        "batch_size": lambda name, value: _checks.whole_number(name, value, 1),
        "optimizer": lambda name, value: _checks.one_of(name, str(value).lower(), OPTIMIZERS),
        "schedule": lambda name, value: _checks.one_of(name, value, SCHEDULES),
        "shuffle": _shuffle,
        "lr": lambda name, value: _checks.real_number(name, value, 1e-30),
        "momentum": lambda name, value: _checks.real_number(name, value, 0, 1),
        "weight_decay": lambda name, value: _checks.real_number(name, value, 0),
        "decay_rate": lambda name, value: _checks.real_number(name, value, 1e-30, 1),
        "decay_epochs": lambda name, value: _checks.real_number(name, value, 1e-9),
        "label_smoothing": lambda name, value: _checks.real_number(name, value, 0, 1),
        "seed": lambda name, value: _checks.seed(value),
        "model": lambda name, value: str(value),
        "recipe": lambda name, value: to_text(to_ops(value)),
        # Evaluation makes it again from its text, so it must have one.
        "eval_recipe": lambda name, value: to_text(to_ops(to_text(to_ops(value)))),
        "val_fraction": lambda name, value: _checks.real_number(name, value, 0, 0.99),
        "metric": lambda name, value: _metric_name(value),
        "patience": lambda name, value: _checks.whole_number(name, value, 1),
        "class_weights": _class_weights,
        **dict.fromkeys(("pretrained", "freeze", "balanced"), _checks.switch),
    }
    return {
        name: checks[name](name, value) if name in checks else value
        for name, value in given.items()
        if value is not None and name in Settings.__annotations__
    }


def _shuffle(name: str, value: object) -> str:
    if value is not True and value != "blocks":
        raise UsageError(f'{name} must be True or "blocks", not {value!r}.')
    return "full" if value is True else "blocks"


def _metric_name(value: object) -> str:
    """The task checks that it has this metric."""
    name = str(value).lower().replace("-", "_")
    return _OTHER_METRIC_NAMES.get(name, name)


def _class_weights(name: str, value: object) -> bool | list[float] | dict[str, float]:
    if isinstance(value, Mapping):
        return {str(key): _checks.real_number(name, weight, 0) for key, weight in value.items()}
    if isinstance(value, str):
        # It is scikit-learn's word for the same weights.
        return bool(_checks.one_of(name, value, ("balanced",)))
    if isinstance(value, Iterable):
        return [_checks.real_number(name, weight, 0) for weight in value]
    return _checks.switch(name, value)


def complete(given: Mapping[str, Any], records: int, input_values: int) -> Settings:
    """`given` has at least the model, `pretrained` and both recipes."""
    model, pretrained, freeze = given["model"], given["pretrained"], given.get("freeze", False)
    optimizer = given.get("optimizer", "sgd" if "momentum" in given else "adamw")
    decays = "decay_rate" in given or "decay_epochs" in given
    schedule = given.get("schedule", "staircase" if decays else "cosine")
    if decays and schedule != "staircase":
        raise UsageError(
            f"{option('decay_rate')} and {option('decay_epochs')} are for "
            f"{option('schedule', 'staircase')}."
        )
    if "momentum" in given and optimizer != "sgd":
        raise UsageError(f"{option('momentum')} is for {option('optimizer', 'sgd')}.")
    if given.get("balanced") and given.get("class_weights") is True:
        raise UsageError(
            f"{option('balanced')} and {option('class_weights')} each make up for rare classes, "
            "and together would do so twice. Choose one."
        )
    if freeze and not pretrained:
        raise UsageError(
            f"{option('freeze', True)} keeps pretrained weights, and this model has none."
        )

    if model == "softmax":
        # Each input adds to the logits, so more of them need smaller steps.
        narrowness = min(3072 / input_values, 4)
        epochs, batch_size, adam, sgd = 5, 128, 5e-4 * narrowness, 2e-3 * narrowness
    elif model == "convnet":
        epochs, batch_size, adam, sgd = 10, 64, 4e-3, 0.05
    elif freeze:
        epochs, batch_size, adam, sgd = 5, 32, 1e-2, 0.05
    elif pretrained:
        epochs, batch_size, adam, sgd = 5, 32, 3e-4, 5e-3
    else:
        epochs, batch_size, adam, sgd = 30, 64, 1e-3, 0.05
    defaults: dict[str, Any] = {
        "freeze": False,
        "epochs": epochs,
        # A small set still gets several steps an epoch.
        "batch_size": max(min(batch_size, records // 8), 8),
        "optimizer": optimizer,
        "lr": sgd if optimizer == "sgd" else adam,
        "momentum": 0.9,
        "weight_decay": {"sgd": 1e-4, "adam": 0, "adamw": 0.05}[optimizer],
        "schedule": schedule,
        "decay_rate": 0.7,
        "decay_epochs": 2,
        "label_smoothing": 0,
        "balanced": False,
        "seed": 0,
        # A new head has far to go, and the layers under it must barely move.
        "head_boost": 20 if pretrained and not freeze and "lr" not in given else 1,
    }
    chosen = defaults | dict(given)
    chosen["batch_size"] = min(chosen["batch_size"], records)
    return Settings(**chosen)
