"""From a PyTorch module to an ONNX graph that is known to compute the same."""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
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

# The oldest that the current exporter writes, and the first with layer normalisation.
_OPSET, _TRACED_OPSET = 18, 17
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


class _OneInput(nn.Module):
    """The older exporter would pass a network's default arguments as tensors."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)  # type: ignore[no-any-return]


def convert(scorer: Scorer) -> Converted:
    """With PyTorch's current exporter, or else with its older one. Either's graph is checked."""
    name = printable(scorer.description)
    if (size := sum(t.nbytes for t in scorer.network.state_dict().values())) > _MAX_BYTES:
        raise TonearmError(f"{name} has {size / 1e9:.1f} GB of weights, and one ONNX file holds 2.")
    problems = []
    for exporter in (_exported, _traced) if torch.__version__ >= "2.9" else (_traced,):
        try:
            return _converted(scorer, exporter)
        except TonearmError as error:
            problems.append(str(error))
    raise TonearmError(f"{name} cannot be exported: {'; '.join(dict.fromkeys(problems))}.")


def _converted(scorer: Scorer, exporter: Callable[[nn.Module, Tensor, str], Any]) -> Converted:
    # A copy, since the caller's may be in training mode, or on a GPU that rounds to TF32.
    network = copy.deepcopy(scorer.network).to(_CPU).eval()
    module = _OneInput(module_of(network, scorer.task)).eval()
    images = np.random.default_rng(0).normal(size=(3, *scorer.input_shape)).astype(np.float32)
    output = "values" if isinstance(scorer.task, RegressionTask) else "logits"
    batch = to_input(images, _CPU)
    with torch.no_grad():
        expected = module(batch).numpy()
        features = scorer.architecture.features(network, batch[:1]).numpy()
    try:
        with _quiet():
            model = exporter(module, batch[:2].contiguous(), output)
    # It raises whatever the model's own code or a missing translation does.
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise TonearmError(printable(cause).rstrip(".")) from error
    has_features = _gives(features, model, output, images[:1])
    onnx.helper.set_model_props(model, metadata_of(scorer, has_features))
    content = model.SerializeToString()
    graph = _opened(content)
    # Neither size is the traced one, so a graph that has fixed it fails here.
    difference = max(
        _difference(graph.rows(images[:count], [output])[0], expected[:count]) for count in (1, 3)
    )
    if not difference <= _TOLERANCE or graph.fixed_batch:
        raise TonearmError(
            f"ONNX Runtime's outputs differ from PyTorch's by {difference:.2g} of the largest. At "
            f"most {_TOLERANCE:g} is allowed, at any batch size"
        )
    return Converted(content, list(batch.shape[1:]), difference)


def _exported(module: nn.Module, batch: Tensor, output: str) -> Any:
    program: Any = torch.onnx.export(
        module,
        (batch,),
        input_names=["images"],
        output_names=[output],
        dynamic_shapes=({0: "batch"},),
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    model = program.model_proto
    graph = model.graph
    # These hold stack traces, with paths on the author's machine.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return model


def _traced(module: nn.Module, batch: Tensor, output: str) -> Any:
    file: Any = io.BytesIO()
    choice: dict[str, Any] = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    torch.onnx.export(
        module,
        (batch,),
        file,
        input_names=["images"],
        output_names=[output],
        dynamic_axes={"images": {0: "batch"}, output: {0: "batch"}},
        opset_version=_TRACED_OPSET,
        **choice,
    )
    return onnx.load_model_from_string(file.getvalue())


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters say much about what they may get wrong, which the caller tests."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _opened(content: bytes) -> OnnxNetwork:
    return OnnxNetwork(open_session(content, _NAME, None), _NAME, is_exported=True)


def _gives(features: Floats, model: Any, output: str, images: Floats) -> bool:
    """Whether the head's input, as it is found in the graph, is these features."""
    if (extended := with_features(model, output)) is None:
        return False
    content, name = extended
    return _difference(_opened(content).rows(images, [name])[0], features) <= _TOLERANCE


def _difference(actual: Floats, expected: Floats) -> float:
    """Over the largest expected value. Infinite if the two cannot be compared."""
    if actual.shape != expected.shape or not np.isfinite([actual, expected]).all():
        return float("inf")
    return float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-6))
