"""`tonearm.export`."""

from tonearm import ops
from tonearm._dataset.locate.sources import PathLike
from tonearm._errors import UsageError, option, printable, writing
from tonearm._files import replacing
from tonearm._recipes.text import Recipe, to_text
from tonearm._storage.places import local_path
from tonearm._training.extras import require_extra
from tonearm._training.models.opening import is_onnx, open_model
from tonearm._training.results import ExportResult
from tonearm._training.shipping.model import Model, scorer_of_model


def export(
    model: Model | PathLike,
    out: PathLike,
    *,
    weights: PathLike | None = None,
    recipe: Recipe = None,
    test_size: bool = False,
) -> ExportResult:
    """Write a model as an ONNX file that takes any batch size, and holds its recipe and classes.

    The file is written only if ONNX Runtime's outputs agree with PyTorch's.

    Args:
        model: A run folder, a timm model's name, a TF-Slim checkpoint, or what `load_model`
            returned.
        out: The file to write, whose name ends in `.onnx`.
        weights: For a run, "best" (the default) or "last". For a Slim checkpoint, "plain" (the
            default) or "ema" for its moving averages. For a run or a timm model, it can also be a
            safetensors file.
        recipe: The eval transform. By default it is the model's own.
        test_size: Whether to use the image size at which a timm model's accuracy is published,
            instead of the size that it was trained at.
    """
    path = local_path(out, "The ONNX file")
    if not is_onnx(path):
        raise UsageError(
            f"{printable(path)} cannot be the ONNX file: name a file that ends in .onnx."
        )
    if isinstance(model, Model) and (weights is not None or recipe is not None or test_size):
        raise UsageError("weights, recipe and test_size apply to a path. Give them to load_model.")
    if model.module is None if isinstance(model, Model) else is_onnx(model):
        raise UsageError(
            "The model is an ONNX file already. Give a run, a timm name or a checkpoint."
        )
    require_extra("train")
    require_extra("onnx graphs")
    from tonearm._training.shipping.conversion import convert

    if isinstance(model, Model):
        scorer = scorer_of_model(model)
    else:
        scorer = open_model(model, weights, recipe, "cpu", test_size)
    scorer.require_head()
    if any(isinstance(op, ops.Apply) for op in scorer.recipe):
        raise UsageError(f"A file cannot hold a function. Give a {option('recipe')} with no Apply.")
    converted = convert(scorer)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(converted.content)
    return ExportResult(
        str(path),
        scorer.description,
        scorer.task.name,
        to_text(scorer.recipe),
        converted.input_shape,
        scorer.outputs,
        len(converted.content),
        converted.difference,
    )
