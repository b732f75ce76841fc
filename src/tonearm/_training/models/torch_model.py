"""Run folders and timm models as scorers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import TonearmError, UsageError, counted, printable, warn
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import to_ops
from tonearm._storage.places import local_path
from tonearm._training.metrics import Floats
from tonearm._training.models import networks
from tonearm._training.models.imagenet import imagenet_classes
from tonearm._training.models.preprocessing import timm_recipe
from tonearm._training.models.scorer import Scorer
from tonearm._training.run_folder import BEST, LAST, Run


def open_run(folder: Path, weights: PathLike | None, device: str | None) -> Scorer:
    run = Run.load(folder)
    which = weights or ("best" if (folder / BEST).exists() else "last")
    path = {"best": folder / BEST, "last": folder / LAST}.get(
        str(which), local_path(which, "--weights")
    )
    if path.parent == folder and len(run.history) < run.settings.epochs:
        _report_unfinished(run, path)
    model = _blank(run.settings.model, run.input_shape, run.num_classes)
    networks.load_weights(model, networks.read_weights(path)[0], path)
    return Scorer(
        f"{run.settings.model}, from {path}",
        to_ops(run.settings.eval_recipe),
        run.channels,
        run.num_classes,
        _logits_of(model, device),
        run.classes,
        run=run,
    )


def _report_unfinished(run: Run, weights: Path) -> None:
    state = (
        f"The run in {printable(weights.parent)} is unfinished: it has done {len(run.history):,} "
        f"of {counted(run.settings.epochs, 'epoch')}"
    )
    advice = "If it has stopped, `tonearm train` with --resume finishes it."
    if not weights.exists():
        raise TonearmError(f"{state}, and has no {printable(weights.name)} yet. {advice}")
    if not run.history:
        state += ", so its weights may be untrained"
    warn(f"{state}. {advice}")


def open_timm(
    name: str, weights: PathLike | None, recipe: list[Op] | None, device: str | None
) -> Scorer:
    if name in networks.OWN_MODELS:
        raise UsageError(f"{name} must be trained first. Then give its run's folder as the model.")
    config = networks.timm_config(name)
    recipe = timm_recipe(config) if recipe is None else recipe
    channels, *size = config["input_size"]
    shape, outputs = [*(Plan(recipe).size or size), channels], config["num_classes"]
    if weights is None:
        if not config["has_weights"] or not outputs:
            raise UsageError(f"{name} has no pretrained classifier. Give one with --weights.")
        model = _blank(name, shape, outputs, pretrained=True)
    else:
        path = local_path(weights, "--weights")
        tensors, head = networks.read_weights(path)[0], config["classifier"]
        head_weight = tensors.get(f"{head if isinstance(head, str) else head[0]}.weight")
        outputs = outputs if head_weight is None else len(head_weight)
        model = _blank(name, shape, outputs)
        networks.load_weights(model, tensors, path)
    synsets, names = imagenet_classes(outputs) or (None, None)
    source = "pretrained" if weights is None else f"from {weights}"
    return Scorer(
        f"{name}, {source}", recipe, channels, outputs, _logits_of(model, device), names, synsets
    )


def _blank(name: str, shape: list[int], outputs: int, *, pretrained: bool = False) -> nn.Module:
    # Initialising draws random numbers, which are the caller's.
    with torch.random.fork_rng([]):
        return networks.build_model(name, shape, outputs, pretrained=pretrained)


def _logits_of(model: nn.Module, device_name: str | None) -> Callable[[Any], Floats]:
    device = networks.choose_device(device_name)
    model.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def logits(images: Any) -> Floats:
        try:
            with torch.inference_mode():
                return model(networks.to_input(images, device)).cpu().numpy()  # type: ignore[no-any-return]
        except (RuntimeError, AssertionError) as error:
            raise UsageError(
                f"The model cannot take a batch of {images.shape}: {str(error).splitlines()[0]}. "
                "Check --recipe and --batch-size."
            ) from error

    return logits
