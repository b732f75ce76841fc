"""Opening whatever a user names as a model. PyTorch is imported only where it is needed."""

import os
from dataclasses import replace
from pathlib import Path

from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import UsageError, printable
from tonearm._recipes.text import Recipe, to_ops
from tonearm._training.extras import require_extra
from tonearm._training.models.scorer import Scorer


def open_model(
    model: PathLike, weights: PathLike | None, recipe: Recipe, device: str | None
) -> Scorer:
    path = Path(os.path.expanduser(model))
    given = None if recipe is None else to_ops(recipe)
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        require_extra("onnx")
        from tonearm._training.models.onnx_model import open_onnx

        if weights is not None:
            raise UsageError("An ONNX file holds its own weights, so --weights does not apply.")
        return open_onnx(path, given, device)
    if path.is_file():
        raise UsageError(
            f"{printable(path)} is not an ONNX file. Give a run's folder, or a timm model's name "
            "with the file as --weights."
        )
    require_extra("train")
    from tonearm._training.models import torch_model

    if path.is_dir():
        scorer = torch_model.open_run(path, weights, device)
        return scorer if given is None else replace(scorer, recipe=given)
    return torch_model.open_timm(str(model), weights, given, device)
