"""Recognising whatever a user names as a model. PyTorch is imported only where it is needed."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tonearm._checkpoints.checkpoint import looks_like_checkpoint
from tonearm._errors import UsageError, option, printable
from tonearm._extras import require_extra
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe, to_ops
from tonearm._sources.series import PathLike
from tonearm._storage.places import local_path
from tonearm._training.models.scorer import Scorer
from tonearm._training.process_group import ProcessGroup
from tonearm._training.runs import DESCRIPTION, Run

if TYPE_CHECKING:
    from tonearm._training.models.networks import Architecture, NetworkSource


def is_onnx(model: PathLike) -> bool:
    path = Path(os.path.expanduser(model))
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def open_source(model: PathLike, weights: PathLike | None) -> "NetworkSource":
    """The PyTorch model that `model` names."""
    path = Path(os.path.expanduser(model))
    if is_onnx(path):
        raise UsageError(
            f"{printable(path)} is an ONNX file, which can only be evaluated and predicted with. "
            "Give the run or the model that it was exported from."
        )
    if _is_checkpoint(path):
        require_extra("train")
        from tonearm._training.models.slim.source import SlimSource

        return SlimSource(path, weights)
    if path.is_file():
        raise UsageError(
            f"{printable(path)} is not an ONNX file or a TensorFlow checkpoint. Give a run's "
            f"folder, or a timm model's name with the file as {option('weights')}."
        )
    require_extra("train")
    if not path.is_dir():
        return _source_named(str(model), weights)
    from tonearm._training.models.own_models import RunSource

    run = Run.load(path)
    return RunSource(path, run, architecture_of(run), weights)


def source_to_train(model: str, weights: PathLike | None) -> "NetworkSource":
    """A model's name comes before a run's here, since runs are often named after their model."""
    if not _is_checkpoint(Path(os.path.expanduser(model))):
        with suppress(UsageError):
            return _source_named(model, weights)
    return open_source(model, weights)


def _is_checkpoint(path: Path) -> bool:
    return not (path / DESCRIPTION).exists() and looks_like_checkpoint(path)


def architecture_of(run: Run) -> "Architecture":
    from tonearm._training.models.own_models import OWN_MODELS

    name = run.settings.model
    if name in OWN_MODELS:
        return OWN_MODELS[name]
    if run.kernel_shapes:
        from tonearm._training.models.slim.architecture import SlimArchitecture

        return SlimArchitecture.of_run(name, run.kernel_shapes)
    from tonearm._training.models.timm_models import TimmArchitecture

    return TimmArchitecture(name)


def _source_named(name: str, weights: PathLike | None) -> "NetworkSource":
    from tonearm._training.models.own_models import OWN_MODELS, UntrainedSource

    if name in OWN_MODELS:
        return UntrainedSource(OWN_MODELS[name])
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from tonearm._training.models.timm_models import TimmArchitecture, TimmSource

    path = None if weights is None else local_path(weights, option("weights"))
    return TimmSource(TimmArchitecture(name), path)


def device_of_rank(model: PathLike, device: str | None, group: ProcessGroup) -> str | None:
    """An ONNX file runs on the CPU unless asked, since ONNX Runtime's usual build has no CUDA."""
    return None if device is None and is_onnx(model) else group.device(device)


def open_model(
    model: PathLike,
    weights: PathLike | None,
    recipe: Recipe,
    device: str | None,
    test_size: bool = False,
) -> Scorer:
    given = None if recipe is None else to_ops(recipe)
    if test_size and (given is not None or is_onnx(model)):
        raise UsageError(
            f"{option('test_size', True)} chooses a timm model's recipe, so it goes with neither "
            f"{option('recipe')} nor an ONNX file."
        )
    if is_onnx(model):
        require_extra("onnx")
        from tonearm._training.models.onnx_files import open_onnx

        if weights is not None:
            raise UsageError(
                f"An ONNX file holds its own weights, so {option('weights')} does not apply."
            )
        return open_onnx(Path(os.path.expanduser(model)), given, device)
    source = open_source(model, weights)
    from tonearm._training.models.networks import scorer_of

    if not test_size:
        return scorer_of(source, given, device)
    scorer = scorer_of(source, source.test_recipe(), device)
    size = Plan(scorer.recipe).size
    assert size is not None
    return replace(scorer, description=f"{scorer.description}, at its test size of {size[-1]}")
