"""A model with its optimiser, and one step of training on one rank or several."""

import math

import torch
from torch import Tensor, nn

from tonearm import _native
from tonearm._training.models.networks import head_of, mixed_precision
from tonearm._training.process_group import ProcessGroup
from tonearm._training.settings import Settings


class Stepper:
    def __init__(
        self, model: nn.Module, settings: Settings, device: torch.device, group: ProcessGroup
    ) -> None:
        self.model: nn.Module = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._settings = settings
        self._device = device
        self._group = group
        self._trained = head_of(model) if settings.freeze else model
        model.requires_grad_(False)
        self._trained.requires_grad_(True)
        self.optimizer = _optimizer(self._trained, settings)
        self._precision = mixed_precision(device)
        self.scaler = torch.amp.GradScaler(enabled=self._precision == torch.float16)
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
            return self._forward(self.model, images)

    def step(
        self, images: Tensor, labels: Tensor, count: float, number: int, rate: float
    ) -> list[float]:
        """The loss and the top-1 and top-3 hits, over the `count` images of all ranks."""
        # Seeded by the step, dropout needs no saved state to repeat after a resume.
        seed = _native.sample_key(self._settings.seed, number, self._group.rank, 0)
        seed_torch(seed, self._device)
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = rate * parameters["boost"]
        logits = self._forward(self._shared, images)
        smoothing = self._settings.label_smoothing
        loss = nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        loss = loss * (len(labels) / count)
        # A mixed image counts as the class that it has most of.
        chief = labels.argmax(1) if labels.ndim == 2 else labels
        best = logits.detach().topk(min(3, logits.shape[1])).indices == chief[:, None]
        totals = self._group.sum(
            torch.stack([loss.detach(), best[:, 0].sum(), best.sum()]).tolist()
        )
        if math.isfinite(totals[0]):
            self.optimizer.zero_grad()
            # The ranks' gradients are averaged, where their shares of the loss must add up.
            self.scaler.scale(loss * self._group.size).backward()  # type: ignore[no-untyped-call]
            self.scaler.step(self.optimizer)
            self.scaler.update()
        return totals

    def _forward(self, model: nn.Module, images: Tensor) -> Tensor:
        enabled = self._precision is not None
        with torch.autocast(self._device.type, self._precision, enabled=enabled):
            logits: Tensor = model(images.float())
        return logits.float()


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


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
