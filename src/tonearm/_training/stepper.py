"""A model with its optimizer: one step of training, and the checkpoint that saves both."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tonearm import _native
from tonearm._checks import from_stored
from tonearm._errors import TonearmError, printable
from tonearm._files import replacing
from tonearm._training.metrics import Floats
from tonearm._training.models.networks import (
    head_of,
    load_weights,
    mixed_precision,
    placed,
    read_weights,
)
from tonearm._training.process_group import ProcessGroup
from tonearm._training.results import EpochResult, epoch_from_json
from tonearm._training.runs import VERSIONS
from tonearm._training.settings import Settings
from tonearm._training.tasks import Task


class StepTotals:
    """A step's numbers on their way from the device. Only `read` waits for them."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.to("cpu", non_blocking=values.is_cuda)
        self._copied = None
        if values.is_cuda:
            self._copied = torch.cuda.current_stream(values.device).record_event()

    def read(self) -> list[float]:
        if self._copied is not None:
            self._copied.synchronize()
        return self._values.tolist()


class Stepper:
    def __init__(
        self,
        model: nn.Module,
        settings: Settings,
        task: Task,
        class_weights: Floats | None,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        self.model = placed(model, device)
        self._settings = settings
        self._task = task
        weights = None
        if class_weights is not None:
            weights = torch.tensor(class_weights, dtype=torch.float32, device=device)
        self._loss = task.loss(settings.label_smoothing, weights, device)
        self._device = device
        self._group = group
        self._trained = head_of(model) if settings.freeze else model
        model.requires_grad_(False)
        self._trained.requires_grad_(True)
        self.optimizer = _optimizer(self._trained, settings)
        self._precision = mixed_precision(device)
        # Its range ends at 65,504, which a healthy model can pass now and then.
        self.may_overflow = self._precision == torch.float16
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.may_overflow)
        self._pooling = PlanarPooling if has_wrong_pooling_gradients(device) else nullcontext
        self._shared = nn.parallel.DistributedDataParallel(model) if group.size > 1 else model

    def set_training(self, training: bool) -> None:
        # Frozen layers keep their batch statistics too.
        self.model.eval()
        self._trained.train(training)

    def share_statistics(self) -> None:
        """Gives every rank the leader's batch statistics, which are the ones that are saved."""
        for buffer in self.model.buffers() if self._group.size > 1 else []:
            torch.distributed.broadcast(buffer, 0)

    def logits(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            logits = self._forward(self.model, images)
            if self.may_overflow and not logits.isfinite().all():
                logits = self.model(images.float())
        return logits

    def step(
        self, images: Tensor, truth: Tensor, count: float, number: int, rate: float
    ) -> StepTotals:
        """This rank's share of the loss over the `count` images of all ranks, and its hits.

        A loss that is not finite spoils the weights, except in float16, where the step is skipped.
        So the caller reads the totals before it saves anything.
        """
        # Seeded by the step, dropout needs no saved state to repeat after a resume.
        seed = _native.sample_key(self._settings.seed, number, self._group.rank, 0)
        seed_torch(seed, self._device)
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = rate * parameters["boost"]
        statistics = self._statistics() if self.may_overflow else None
        logits = self._forward(self._shared, images)
        loss = self._loss(logits, truth) * (len(truth) / count)
        self.optimizer.zero_grad()
        # The ranks' gradients are averaged, where their shares of the loss must add up.
        self.scaler.scale(loss * self._group.size).backward()  # type: ignore[no-untyped-call]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        # The scaler has just waited for the device, so this check adds no wait of its own.
        if statistics is not None and not self._statistics().isfinite().all():
            self._restore_statistics(statistics)
        return StepTotals(torch.stack([loss.detach(), *self._task.hits(logits.detach(), truth)]))

    def _float_buffers(self) -> list[Tensor]:
        return [buffer for buffer in self.model.buffers() if buffer.is_floating_point()]

    def _statistics(self) -> Tensor:
        """A copy of the batch statistics, which an overflow in the forward pass ruins for good."""
        flat = [buffer.flatten() for buffer in self._float_buffers()]
        return torch.cat(flat) if flat else torch.empty(0)

    def _restore_statistics(self, statistics: Tensor) -> None:
        start = 0
        for buffer in self._float_buffers():
            buffer.copy_(statistics[start : start + buffer.numel()].view_as(buffer))
            start += buffer.numel()

    def _forward(self, model: nn.Module, images: Tensor) -> Tensor:
        enabled = self._precision is not None
        with torch.autocast(self._device.type, self._precision, enabled=enabled), self._pooling():
            logits: Tensor = model(images.float())
        return logits.float()


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def training_on(device: torch.device) -> Iterator[None]:
    """Afterwards, the caller's current device and random state are as they were."""
    gpus = [device] if device.type == "cuda" else []
    with torch.cuda.device(device) if gpus else nullcontext(), torch.random.fork_rng(gpus):
        yield


def has_wrong_pooling_gradients(device: torch.device) -> bool:
    """Whether a padded average pool's gradient is wrong in channels-last memory.

    On CUDA it is before PyTorch 2.14 (pytorch/pytorch#188344). Trying it needs no list of versions.
    """
    gradients: list[Tensor] = []
    for layout in (torch.channels_last, torch.contiguous_format):
        images = torch.zeros(2, 3, 4, 4, device=device).to(memory_format=layout).requires_grad_()
        with torch.enable_grad():
            pooled = functional.avg_pool2d(images, 3, 1, 1)
            gradients += torch.autograd.grad(pooled.sum(), images)
    return not torch.allclose(gradients[0], gradients[1])


class PlanarPooling(TorchFunctionMode):
    """Gives every average pool its input in planar memory, whether it is a layer or a call."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (functional.avg_pool1d, functional.avg_pool2d):
            kwargs = dict(kwargs or {})
            images, *rest = args or [kwargs.pop("input")]
            args = (images.clone(memory_format=torch.contiguous_format), *rest)
        return func(*args, **(kwargs or {}))


def _optimizer(model: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    head = list(head_of(model).parameters()) if settings.head_boost != 1 else []
    rest = [p for p in model.parameters() if not any(p is other for other in head)]
    groups = [
        {
            "params": [p for p in parameters if (p.ndim > 1) == decays],
            # Biases and normalisation scales are not decayed.
            "weight_decay": settings.weight_decay if decays else 0.0,
            "boost": boost,
        }
        for parameters, boost in ((rest, 1), (head, settings.head_boost))
        for decays in (True, False)
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.lr, settings.momentum)
    return (torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW)(
        groups, settings.lr
    )


@dataclass
class EpochTotals:
    """Sums over the epoch so far."""

    images: int = 0
    loss: float = 0
    top1: float = 0
    top3: float = 0
    seconds: float = 0
    waiting: float = 0


@dataclass
class Progress:
    step: int = 0
    tally: EpochTotals = field(default_factory=EpochTotals)
    history: list[EpochResult] = field(default_factory=list)
    loader: dict[str, Any] = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copies, since safetensors takes neither shared nor channels-last memory.
    plain = {
        n: t.detach().to("cpu").clone(memory_format=torch.contiguous_format)
        for n, t in tensors.items()
    }
    with replacing(path) as file:
        file.write(safetensors.torch.save(plain, metadata))


def save_checkpoint(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        state = optimizer.state.get(parameter, {})
        tensors |= {f"optimizer/{name}/{n}": t for n, t in state.items() if t is not None}
    described = json.dumps({"version": VERSIONS[-1], **asdict(progress)})
    save_tensors(path, tensors, {"tonearm": described})


def load_checkpoint(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    tensors, metadata = read_weights(path)
    trained = (parameter for group in optimizer.param_groups for parameter in group["params"])
    numbers = {parameter: number for number, parameter in enumerate(trained)}
    parameters = dict(model.named_parameters())
    weights, state = {}, {}  # type: ignore[var-annotated]
    try:
        stored = json.loads(metadata["tonearm"])
        if stored.pop("version") not in VERSIONS:
            raise ValueError("its version is unknown")
        stored["tally"] = from_stored(EpochTotals, stored["tally"])
        stored["history"] = [epoch_from_json(epoch) for epoch in stored["history"]]
        progress = from_stored(Progress, stored)
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            if kind == "model":
                weights[name] = tensor
                continue
            owner, _, name = name.rpartition("/")
            parameter = parameters[owner]
            # In the parameter's memory order, as before, or the arithmetic could round otherwise.
            if tensor.shape == parameter.shape:
                tensor = torch.empty_like(parameter).copy_(tensor)
            state.setdefault(numbers[parameter], {})[name] = tensor
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise TonearmError(f"{printable(path)} is damaged ({printable(error)}).") from None
    load_weights(model, weights, path)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return progress
