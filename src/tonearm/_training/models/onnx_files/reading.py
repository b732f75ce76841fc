"""An ONNX file as a scorer."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm._errors import TonearmError, UsageError, printable
from tonearm._recipes.op import Op
from tonearm._recipes.plan import Plan
from tonearm._training.extras import require_extra
from tonearm._training.metrics import Floats
from tonearm._training.models.imagenet import imagenet_classes
from tonearm._training.models.onnx_files.graph import ends_in_sigmoid, with_features
from tonearm._training.models.onnx_files.metadata import read_metadata
from tonearm._training.models.onnx_files.network import OnnxNetwork
from tonearm._training.models.onnx_files.session import open_session
from tonearm._training.models.scorer import Scorer
from tonearm._training.tasks.classification import ClassificationTask
from tonearm._training.tasks.regression import RegressionTask


def open_onnx(path: Path, recipe: list[Op] | None, device: str | None) -> Scorer:
    if not path.is_file():
        raise TonearmError(f"{printable(path)}: no file has that name.")
    file = _OnnxFile(path, device)
    exported, shape = file.exported, file.network.shape
    if recipe is None and exported is None:
        raise UsageError(
            "This ONNX file does not say how its images are prepared. Pass --recipe, such as "
            "imagenet_eval for a PyTorch model, or inception_eval or vgg_eval for TF-Slim's."
        )
    if recipe is None:
        assert exported is not None
        recipe = exported.recipe
    sides = [side or 224 for side in shape]
    if len(shape) == 3 and (size := Plan(recipe).size):
        sides[:2] = size
    outputs = file.logits(np.zeros((1, *sides), np.uint8)).shape[1]
    if exported is None:
        synsets, names = imagenet_classes(outputs) or (None, None)
        description = f"{path} ({'NCHW' if file.network.planar else 'NHWC'})"
    else:
        synsets, names, description = exported.synsets, exported.names, str(path)
        if names is not None and len(names) != outputs:
            raise TonearmError(
                f"{printable(path)} has {outputs:,} outputs, but its metadata names "
                f"{len(names):,} classes. Export it again."
            )
    return Scorer(
        description,
        recipe,
        exported.channels if exported else sides[2],
        outputs,
        sides,
        file.logits,
        file.logits_and_features,
        names,
        synsets,
        exported.run if exported else None,
        file.task,
        ends_in_sigmoid=file.ends_in_sigmoid,
    )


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
