"""A run folder's description of itself. docs/formats.md gives the format."""

import base64
import json
import math
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tonearm import ops
from tonearm._checks import from_stored
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._files import replacing
from tonearm._recipes.plan import Plan
from tonearm._schema.class_map import ClassMap
from tonearm._schema.image import BYTE_RANGE, Extent, ImageSpec
from tonearm._schema.label import LabelSpec
from tonearm._schema.schema import Schema
from tonearm._training.metrics import Flags, is_higher_better
from tonearm._training.results import EpochResult, epoch_from_json, is_test_split
from tonearm._training.settings import Settings
from tonearm._training.tasks import (
    TARGET_FIELD,
    TARGET_KINDS,
    ClassificationTask,
    Task,
    task_as_json,
    task_from_json,
)

VERSIONS = (1, 2, 3)
DESCRIPTION = "run.json"
LAST, BEST, CHECKPOINT = "last.safetensors", "best.safetensors", "checkpoint.safetensors"
# The name of the validation split that `train` makes itself.
OWN_SPLIT = "held-out"


@dataclass(frozen=True)
class Outputs:
    """What each of a model's outputs stands for: a class, or a column of a regression."""

    classes: ClassMap
    # An output is a stored label less this. Only a model that was trained here knows it.
    label_offset: int | None = None
    # The label of each output, where labels are codes that are too far apart to be outputs.
    codes: list[int] | None = None
    # For ImageNet's classes, whose names list several words for the thing.
    synsets: list[str] | None = None

    def __len__(self) -> int:
        return self.classes.count

    def caption(self, output: int) -> str:
        """A class with no name is known by its stored label."""
        if (name := self.classes.names.get(output)) is None:
            return str((self.codes[output] if self.codes else output) + (self.label_offset or 0))
        return name.partition(",")[0] if self.synsets else name

    def captions(self) -> list[str]:
        return [self.caption(output) for output in range(len(self))]


@dataclass
class Run:
    settings: Settings
    # How the training data was read. Its only target is the one that was learned.
    schema: Schema
    task: Task
    outputs: Outputs
    # One image after the recipe: [H, W, C], or [values] if it is flattened.
    input_shape: list[int]
    # The fingerprint of the training split, with any records that were held out of it.
    training_data: str | None = None
    # Which of its positions those are, as `packed_mask` gives them.
    held_out: str | None = None
    validation_split: str | None = None
    # So that a resumed run compares like with like.
    validation_data: str | None = None
    history: list[EpochResult] = field(default_factory=list)
    # The run or the file that gave the first weights, as the user named it.
    started_from: str | None = None
    # For a Slim network, so that the run does not need its checkpoint.
    kernel_shapes: dict[str, str] = field(default_factory=dict)

    def was_trained_on(self, split: Split) -> bool:
        return self.training_data is not None and split.fingerprint == self.training_data

    def held_out_of(self, split: Split) -> Flags | None:
        """A flag for each position, if the run held records out of this very split."""
        if self.held_out is None or not self.was_trained_on(split):
            return None
        size = -(-len(split) // 8)
        try:
            bits = zlib.decompressobj().decompress(base64.b64decode(self.held_out), size + 1)
        except (ValueError, TypeError, zlib.error):
            bits = b""
        if len(bits) != size:
            raise TonearmError("The run's list of held-out records is damaged.")
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=len(split)).astype(bool)

    @property
    def best(self) -> EpochResult:
        """The latest of the best. With no validation, that is the last."""
        if self.is_watching_a_test_split:
            return self.history[-1]
        return max(reversed(self.history), key=self._merit)

    @property
    def is_watching_a_test_split(self) -> bool:
        """Its scores choose nothing, or the chosen epoch's score on it would be too high."""
        return is_test_split(self.validation_split)

    @property
    def irrelevant_metrics(self) -> set[str]:
        return self.task.irrelevant_metrics(self.outputs.classes) - {self.settings.metric}

    @property
    def is_out_of_patience(self) -> bool:
        """Matching the best is no improvement."""
        if not self.settings.patience or not self.history:
            return False
        first_best = max(self.history, key=self._merit)
        if self.settings.metric not in first_best.metrics:
            return False
        return len(self.history) - first_best.epoch >= self.settings.patience

    @property
    def is_finished(self) -> bool:
        return len(self.history) >= self.settings.epochs or self.is_out_of_patience

    def _merit(self, epoch: EpochResult) -> float:
        metric = self.settings.metric
        if metric not in epoch.metrics:
            return -math.inf
        return epoch.metrics[metric] if is_higher_better(metric) else -epoch.metrics[metric]

    def as_json(self) -> dict[str, Any]:
        outputs = self.outputs
        return {
            "version": VERSIONS[-1],
            **vars(self),
            "settings": asdict(self.settings),
            "schema": self.schema.to_dict(),
            "task": task_as_json(self.task),
            "outputs": {**outputs.classes.to_dict(), "codes": outputs.codes},
            "history": list(map(asdict, self.history)),
        }

    def save(self, folder: Path) -> None:
        with replacing(folder / DESCRIPTION) as file:
            file.write(json.dumps(self.as_json(), indent=1).encode() + b"\n")

    @classmethod
    def from_json(cls, stored: dict[str, Any], path: Path) -> "Run":
        """`path` is the file that held it."""
        if (version := stored.pop("version")) not in VERSIONS:
            raise TonearmError(
                f"{printable(path)} has version {version!r}, and this tonearm reads up to "
                f"{VERSIONS[-1]}. Upgrade tonearm."
            )
        stored["settings"] = from_stored(Settings, stored["settings"])
        stored["history"] = [epoch_from_json(epoch) for epoch in stored["history"]]
        stored["task"] = task_from_json(stored["task"]) if version > 1 else ClassificationTask()
        if version < 3:
            stored["schema"] = schema = _schema_before_version_3(stored)
            classes, codes = ClassMap(stored["classes"] or (), stored["num_classes"]), None
        else:
            stored["schema"] = schema = Schema.from_dict(stored["schema"])
            classes, codes = ClassMap.from_dict(stored["outputs"]), stored["outputs"]["codes"]
        if codes is not None and len(codes := list(map(int, codes))) != classes.count:
            raise ValueError("it has not one code for each output")
        stored["outputs"] = Outputs(classes, schema.label.offset if schema.label else 0, codes)
        return from_stored(cls, stored)

    @classmethod
    def load(cls, folder: Path) -> "Run":
        path = folder / DESCRIPTION
        try:
            return cls.from_json(json.loads(path.read_bytes()), path)
        except FileNotFoundError:
            raise TonearmError(
                f"{printable(folder)} is not a run: it has no {DESCRIPTION}. Give the folder "
                "that `train` wrote. In `tonearm predict`, it comes before the images."
            ) from None
        except OSError as error:
            raise unreadable(path, error) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TonearmError(f"{printable(path)} is damaged ({printable(error)}).") from None


def packed_mask(mask: Flags) -> str:
    return base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()


def image_before_version_3(channels: int) -> ImageSpec:
    """Alpha and other bands were dropped, and 16 bits were cut to 8."""
    image = ImageSpec("", bands=channels, may_drop_bands=True, background=None)
    return replace(image, channels=channels, every_band=channels not in (1, 3))


def _schema_before_version_3(stored: dict[str, Any]) -> Schema:
    """Such a run kept only some of Dataset's arguments, and whether its pixels were floats."""
    reading, image = stored.get("reading", {}), image_before_version_3(stored["channels"])
    keys = reading.get("image", "")
    key, *others = [keys] if isinstance(keys, str) else keys
    dtype = reading.get("dtype", "float32" if stored.get("float_pixels") else "uint8")
    layout: dict[str, Any] = {
        "raw": bool(reading.keys() & {"shape", "pixel_order", "dtype"}),
        "extents": tuple(Extent(fixed=side) for side in reading.get("shape", (0, 0, 0))),
        "order": reading.get("pixel_order", "HWC"),
        "dtype": dtype,
    }
    image = replace(image, key=key, **layout)
    if others:
        widths = [image.channels - len(others), *[1] * len(others)]
        stack = [
            replace(image, key=one, bands=width, channels=width, every_band=True)
            for one, width in zip(keys, widths, strict=True)
        ]
        image = replace(image, stack=tuple(stack), every_band=True)
    if dtype != "uint8":
        # Every op took white to be 255, until one said otherwise.
        plan = Plan(stored["settings"].eval_recipe)
        sources = (op.source for op in plan.ops if isinstance(op, ops.ValueRange))
        source = None if plan.needs_range else next(filter(None, sources), None)
        image = replace(image, value_range=source or BYTE_RANGE)
    if target := stored.get("target"):
        kind = TARGET_KINDS[stored["task"].name]
        return Schema(image, targets={TARGET_FIELD: from_stored(kind, target)})
    label = LabelSpec(reading.get("label", ""), offset=stored["label_offset"])
    return Schema(image, label, ClassMap(stored["classes"] or (), stored["num_classes"]))
