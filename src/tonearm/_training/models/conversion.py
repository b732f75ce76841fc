"""From a PyTorch module to an ONNX graph that is known to compute the same."""

import copy
import io
import warnings
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from tonearm._errors import TonearmError, printable
from tonearm._training.metrics import Floats
from tonearm._training.models.networks import module_of, to_input
from tonearm._training.models.onnx_files import (
    OnnxNetwork,
    metadata_of,
    open_session,
    with_features,
)
from tonearm._training.models.scorer import Scorer
from tonearm._training.tasks import RegressionTask

# The first with layer normalisation, and old enough for most runtimes.
_OPSET = 17
# Of the largest output. Rounding alone leaves about a millionth.
_TOLERANCE = 1e-3
# Protocol Buffers cannot hold a longer message.
_MAX_BYTES = 2**31 - 1
_NAME = "The exported model"
_CPU = torch.device("cpu")


class Converted(NamedTuple):
    content: bytes
    input_shape: list[int]
    difference: float


def convert(scorer: Scorer) -> Converted:
    # A copy, since the caller's module may be on a GPU or in training mode.
    module = copy.deepcopy(module_of(scorer)).to(_CPU).eval()
    images = np.random.default_rng(0).normal(size=(3, *scorer.input_shape)).astype(np.float32)
    output = "values" if isinstance(scorer.task, RegressionTask) else "logits"
    batch = to_input(images, _CPU)
    model = _traced(module, batch[:2].contiguous(), output, scorer)

    has_features = _has_same_features(model, output, scorer, images)
    onnx.helper.set_model_props(model, metadata_of(scorer, has_features))
    content = model.SerializeToString()
    network = OnnxNetwork(open_session(content, _NAME, None), _NAME, is_exported=True)
    with torch.no_grad():
        expected = module(batch).numpy()
    # Neither size is the traced one, so a graph that has fixed it fails here.
    difference = max(
        _difference(network.rows(images[:count], [output])[0], expected[:count]) for count in (1, 3)
    )
    if not difference <= _TOLERANCE:
        raise TonearmError(
            f"{printable(scorer.description)} was not exported: ONNX Runtime's outputs differ from "
            f"PyTorch's by {difference:.2g} of the largest, and at most {_TOLERANCE:g} is allowed."
        )
    return Converted(content, list(batch.shape[1:]), difference)


def _traced(module: nn.Module, batch: Tensor, output: str, scorer: Scorer) -> Any:
    name = printable(scorer.description)
    if (size := sum(tensor.nbytes for tensor in module.state_dict().values())) > _MAX_BYTES:
        raise TonearmError(f"{name} has {size / 1e9:.1f} GB of weights, and one ONNX file holds 2.")
    file: Any = io.BytesIO()
    try:
        # Its warnings are about what tracing may get wrong, which the caller tests.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                (batch,),
                file,
                input_names=["images"],
                output_names=[output],
                dynamic_axes={"images": {0: "batch"}, output: {0: "batch"}},
                opset_version=_OPSET,
                # The newer exporter needs onnxscript as well.
                dynamo=False,
            )
    # It raises whatever the model's own code or a missing translation does.
    except Exception as error:
        cause = printable(str(error).strip().partition("\n")[0])
        raise TonearmError(f"{name} cannot be exported: {cause}") from error
    return onnx.load_model_from_string(file.getvalue())


def _has_same_features(model: Any, output: str, scorer: Scorer, images: Floats) -> bool:
    if (extended := with_features(model, output)) is None:
        return False
    content, name = extended
    network = OnnxNetwork(open_session(content, _NAME, None), _NAME, is_exported=True)
    (features,) = network.rows(images[:1], [name])
    return _difference(features, scorer.logits_and_features(images[:1])[1]) <= _TOLERANCE


def _difference(actual: Floats, expected: Floats) -> float:
    """Over the largest expected value. Infinite if the two cannot be compared."""
    if actual.shape != expected.shape or not np.isfinite([actual, expected]).all():
        return float("inf")
    return float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-6))
