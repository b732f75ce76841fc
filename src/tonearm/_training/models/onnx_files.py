"""An ONNX file as a scorer, which needs no PyTorch. docs/formats.md gives its metadata."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime

from tonearm._errors import TonearmError, UsageError, listing, option, printable
from tonearm._extras import require_extra
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import to_ops, to_text
from tonearm._schema.class_map import ClassMap
from tonearm._schema.schema import Schema
from tonearm._training.metrics import Floats
from tonearm._training.models.scorer import Scorer, outputs_of_head
from tonearm._training.runs import Outputs, Run, image_before_version_3
from tonearm._training.tasks import ClassificationTask, RegressionTask


def open_onnx(path: Path, recipe: list[Op] | None, device: str | None) -> Scorer:
    if not path.is_file():
        raise TonearmError(f"{printable(path)}: no file has that name.")
    file = _OnnxFile(path, device)
    exported, shape = file.exported, file.network.shape
    if recipe is None and exported is None:
        raise UsageError(
            f"This ONNX file does not say how its images are prepared. Pass {option('recipe')}, "
            "such as imagenet_eval for a PyTorch model, or inception_eval or vgg_eval for "
            "TF-Slim's."
        )
    if recipe is None:
        assert exported is not None
        recipe = exported.recipe
    sides = [side or 224 for side in shape]
    if len(shape) == 3 and (size := Plan(recipe).size):
        sides[:2] = size
    width = file.logits(np.zeros((1, *sides), np.uint8)).shape[1]
    outputs = exported.outputs if exported and exported.outputs else outputs_of_head(width)
    if len(outputs) != width:
        raise TonearmError(
            f"{printable(path)} has {width:,} outputs, but its metadata names {len(outputs):,} "
            "classes. Export it again."
        )
    return Scorer(
        str(path) if exported else f"{path} ({'NCHW' if file.network.planar else 'NHWC'})",
        recipe,
        exported.channels if exported else sides[2],
        outputs,
        sides,
        file.logits,
        file.logits_and_features,
        exported.run if exported else None,
        exported.schema if exported else None,
        file.task,
        ends_in_sigmoid=file.ends_in_sigmoid,
    )


_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}


class OnnxNetwork:
    """`is_exported` says that `export` wrote it, so that it takes N×C×H×W or N×values."""

    def __init__(self, session: Any, name: str, is_exported: bool) -> None:
        self._session = session
        self._name = name
        inputs, outputs = session.get_inputs(), session.get_outputs()
        dimensions = (
            [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape] if inputs else []
        )
        self._type = (
            _TYPES.get(inputs[0].type.removeprefix("tensor(").rstrip(")")) if inputs else None
        )
        ranks = (2, 4) if is_exported else (4,)
        if len(inputs) != 1 or len(dimensions) not in ranks or self._type is None:
            found = listing(f"{i.name} {i.type} {i.shape}" for i in inputs)
            raise TonearmError(f"{name} must take one batch of images, but takes: {found}.")
        self.fixed_batch, *image = dimensions
        if not is_exported and (image[0] in (1, 3)) == (image[-1] in (1, 3)):
            raise TonearmError(
                f"{name} takes {inputs[0].shape}, which does not show where the channels "
                "are. Export it with a fixed number of channels."
            )
        self.planar = len(image) == 3 and (is_exported or image[0] in (1, 3))
        # (H, W, C) or (values,), with None where any size will do.
        self.shape = [*image[1:], image[0]] if self.planar else image
        self._input = inputs[0].name
        named = [o for o in outputs if "logit" in o.name.lower() and "aux" not in o.name.lower()]
        self.output: str = (named or [o for o in outputs if "int" not in o.type] or outputs)[0].name

    def rows(self, images: npt.NDArray[Any], outputs: list[str]) -> list[Floats]:
        """For each of `outputs`, a row an image."""
        self._require_fit(images)
        batch = np.ascontiguousarray(
            images.transpose(0, 3, 1, 2) if self.planar else images, self._type
        )
        size = self.fixed_batch or len(batch)
        # A model with a fixed batch gets zeros after the last images, and those rows are dropped.
        if spare := -len(batch) % size:
            batch = np.concatenate([batch, np.zeros((spare, *batch.shape[1:]), batch.dtype)])
        parts = [self._run(batch[i : i + size], outputs) for i in range(0, len(batch), size)]
        return [
            np.concatenate(column)[: len(images)].astype(np.float32)
            for column in zip(*parts, strict=True)
        ]

    def _require_fit(self, images: npt.NDArray[Any]) -> None:
        wanted, given = self.shape[:2], images.shape[1:3]
        if images.ndim != 1 + len(self.shape) or any(
            n not in (None, m) for n, m in zip(wanted, given, strict=True)
        ):
            raise UsageError(
                f"{self._name} takes images of {'x'.join(map(str, wanted))}, but the recipe gives "
                f"{'x'.join(map(str, given))}."
            )
        if self._type == np.uint8 and images.dtype != np.uint8:
            raise UsageError(f"{self._name} takes uint8, but the recipe gives floats.")

    def _run(self, batch: npt.NDArray[Any], outputs: list[str]) -> list[npt.NDArray[Any]]:
        try:
            results = list(map(np.asarray, self._session.run(outputs, {self._input: batch})))
        except Exception as error:
            raise TonearmError(
                f"{self._name} failed on a batch of {batch.shape}: {printable(error)}"
            ) from None
        for output, result in zip(outputs, results, strict=True):
            is_a_map = output == self.output and sum(n > 1 for n in result.shape[1:]) > 1
            if result.shape[:1] != batch.shape[:1] or is_a_map or result.dtype.kind in "OUS":
                raise TonearmError(
                    f"{self._name} gives {result.shape}, not a row of scores for each image."
                )
        return [result.reshape(len(batch), -1) for result in results]


class _OnnxFile:
    def __init__(self, path: Path, device: str | None) -> None:
        self._path = path
        self._name = printable(path)
        self._device = device
        session = open_session(path, self._name, device)
        self.exported = read_metadata(session.get_modelmeta().custom_metadata_map, path)
        self.network = OnnxNetwork(session, self._name, self.exported is not None)
        run = self.exported.run if self.exported else None
        self.task = run.task if run else ClassificationTask()

    def logits(self, images: npt.NDArray[Any]) -> Floats:
        (rows,) = self.network.rows(images, [self.network.output])
        return self._as_logits(rows)

    def logits_and_features(self, images: npt.NDArray[Any]) -> tuple[Floats, Floats]:
        network, name = self._with_features
        rows, features = network.rows(images, [self.network.output, name])
        return self._as_logits(rows), features

    def ends_in_sigmoid(self) -> bool:
        return ends_in_sigmoid(self._load().graph, self.network.output)

    def _load(self) -> Any:
        require_extra("onnx graphs")
        import onnx

        return onnx.load(self._path, "protobuf")

    def _as_logits(self, rows: Floats) -> Floats:
        if isinstance(self.task, RegressionTask):
            # The graph gives the target's own units, and the task expects standardised values.
            return (rows - np.array(self.task.mean)) / np.array(self.task.std)  # type: ignore[no-any-return]
        if self.exported or rows.shape[1] == 1:
            return rows
        ends_in_softmax = rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=2e-3)
        return np.log(np.maximum(rows, np.float32(1e-38))) if ends_in_softmax else rows

    @cached_property
    def _with_features(self) -> tuple[OnnxNetwork, str]:
        """A second session, since ONNX Runtime gives only a graph's declared outputs."""
        may_have = self.exported is None or self.exported.has_features
        extended = with_features(self._load(), self.network.output)
        if extended is None or not may_have:
            raise UsageError(
                f"{self._name} does not end in one linear layer, so it has no embeddings to give. "
                "Use the run or the model that it was exported from."
            )
        content, name = extended
        session = open_session(content, self._name, self._device)
        return OnnxNetwork(session, self._name, self.exported is not None), name


VERSIONS = (1, 2)


@dataclass(frozen=True)
class ExportedModel:
    recipe: list[Op]
    channels: int
    # Empty if the file does not name them.
    outputs: Outputs
    run: Run | None
    schema: Schema | None
    # Whether the head's input, as it is found in the graph, is what PyTorch gives as features.
    has_features: bool


def metadata_of(scorer: Scorer, has_features: bool) -> dict[str, str]:
    """The first three are for any program to read."""
    # A path on the author's machine is no business of the file's users.
    run = replace(scorer.run, started_from=None).as_json() if scorer.run else None
    details = {
        "version": VERSIONS[-1],
        "channels": scorer.channels,
        "names": None if run else scorer.outputs.classes.listed(),
        "synsets": scorer.outputs.synsets,
        "has_features": has_features,
        "run": run,
    }
    return {
        "recipe": to_text(scorer.recipe),
        "classes": json.dumps(scorer.outputs.captions()),
        "task": scorer.task.name,
        "tonearm": json.dumps(details),
    }


def read_metadata(metadata: Mapping[str, str], path: Path) -> ExportedModel | None:
    """None for a file that another program wrote."""
    if "tonearm" not in metadata:
        return None
    try:
        details = json.loads(metadata["tonearm"])
        if details["version"] not in VERSIONS:
            raise TonearmError(
                f"{printable(path)} has metadata of version {printable(details['version'])}, and "
                f"this tonearm reads up to {VERSIONS[-1]}. Upgrade tonearm."
            )
        channels, schema = int(details["channels"]), None
        outputs = Outputs(
            ClassMap(_texts(details["names"]) or ()), synsets=_texts(details["synsets"])
        )
        if run := Run.from_json(details["run"], path) if details["run"] else None:
            outputs, schema = run.outputs, run.schema
        elif details["version"] == 1:
            schema = Schema(image_before_version_3(channels))
        recipe, has_features = to_ops(metadata["recipe"]), bool(details["has_features"])
        return ExportedModel(recipe, channels, outputs, run, schema, has_features)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TonearmError(
            f"The metadata of {printable(path)} is damaged ({printable(error)}). Export it again."
        ) from None


def _texts(stored: object) -> list[str] | None:
    if stored is None:
        return None
    if not isinstance(stored, list) or not all(isinstance(text, str) for text in stored):
        raise ValueError("its classes are not a list of names")
    return stored


_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_session(model: Path | bytes, name: str, device: str | None) -> Any:
    """`name` is how errors call the model."""
    provider, settings = _provider_for(device)
    onnxruntime.disable_telemetry_events()
    try:
        session = onnxruntime.InferenceSession(model, providers=[(provider, settings)])
    # Its errors have no common base.
    except Exception as error:
        raise TonearmError(f"{name} cannot be loaded: {printable(error)}") from None
    # Where CUDA fails, now or in a later batch, ONNX Runtime would go on with the CPU.
    session.disable_fallback()
    if provider not in session.get_providers():
        raise UsageError(
            f"ONNX Runtime could not start CUDA on the device {device!r}, and fell back to the "
            "CPU. Check that the GPU exists, and that CUDA and cuDNN are the versions that "
            f"onnxruntime-gpu needs, or pass {option('device', 'cpu')}."
        )
    return session


def _provider_for(device: str | None) -> tuple[str, dict[str, int]]:
    parts = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", str(device or "cpu"))
    if parts is None:
        raise UsageError(f"The device {device!r} cannot be used: give cpu, cuda or cuda:N.")
    if parts[1] == "cpu":
        return _CPU, {}
    if _CUDA not in onnxruntime.get_available_providers():
        raise UsageError(
            f"This build of ONNX Runtime cannot use the device {device!r}. For CUDA, install "
            "onnxruntime-gpu in its place."
        )
    return _CUDA, {"device_id": int(parts[2] or 0)}


_HEADS = {"Gemm", "MatMul", "Conv"}
# What may follow a head, and passes on its first input.
_RESHAPING = {"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Transpose"}
_ACTIVATIONS = {"Softmax", "LogSoftmax", "Sigmoid"}
_SCALING = {"Add", "Mul"}


def ends_in_sigmoid(graph: Any, output: str) -> bool:
    makers = {name: node for node in graph.node for name in node.output}
    while (node := makers.pop(output, None)) and node.op_type in _RESHAPING:
        output = node.input[0]
    return node is not None and node.op_type == "Sigmoid"


def head_input(graph: Any, output: str) -> str | None:
    """The tensor that the last linear layer before `output` is given. None if there is no such."""
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        # Exporters store equal weights once, and copy them with Identity.
        is_copy = node.op_type == "Identity" and node.input[0] in constants
        if node.op_type == "Constant" or is_copy:
            constants.update(node.output)

    name = output
    while node := makers.pop(name, None):
        varying = [one for one in node.input if one not in constants]
        if node.op_type in _HEADS and len(varying) == 1:
            return str(varying[0])
        if node.op_type in _RESHAPING | _ACTIVATIONS:
            name = node.input[0]
        elif node.op_type in _SCALING and len(varying) == 1:
            name = varying[0]
        else:
            break
    return None


def with_features(model: Any, output: str) -> tuple[bytes, str] | None:
    """The model with the head's input as one more output, and that output's name."""
    name = head_input(model.graph, output)
    if name is None:
        return None
    extended = type(model)()
    extended.CopyFrom(model)
    extended.graph.node.add(op_type="Identity", input=[name], output=["tonearm/features"])
    extended.graph.output.add(name="tonearm/features")
    return extended.SerializeToString(), "tonearm/features"
