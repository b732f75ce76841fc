"""Slim's networks with real weights: timm's ports of them, written back as checkpoints.

It downloads the ports, and compares their predictions with those from the checkpoints.
IMAGENET_CSV names the photos, as README.md describes.
"""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn
from workloads import DATA, last_line, python_with

import tonearm
from tonearm._training.models.slim.architecture import DESIGNS
from tonearm._training.models.slim.layers import Scope, SlimLayer

SAVE = """
import sys, numpy as np, tensorflow as tf
arrays = dict(np.load(sys.argv[1]))
tf.raw_ops.SaveV2(
    prefix=sys.argv[2], tensor_names=[*arrays], shape_and_slices=[""] * len(arrays),
    tensors=[*map(tf.constant, arrays.values())],
)
"""


class AnyKernels(defaultdict):
    """Stands in for a checkpoint, so that a network can be built for its variables' names."""

    def __contains__(self, name: object) -> bool:
        return True


def variables_of_port(name: str, port: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """The port has the same layers in the same order."""
    design = DESIGNS[name]
    body = nn.Sequential(*design.body(Scope(AnyKernels(lambda: (1, 1, 1, 1)), design.epsilon)))
    ours = [layer for layer in body.modules() if isinstance(layer, SlimLayer)]
    theirs = [layer for layer in port.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    for named, layer in zip(ours, theirs, strict=True):
        if isinstance(layer, nn.Conv2d):
            tensors = [layer.weight.permute(2, 3, 1, 0), layer.bias]
        else:
            tensors = [layer.weight, layer.bias, layer.running_mean, layer.running_var]
        yield from zip(named.variables(), tensors, strict=False)
    # The port has dropped Slim's background class.
    head = port.get_classifier()
    yield f"{design.head}/weights", nn.functional.pad(head.weight.T, (1, 0))
    yield f"{design.head}/biases", nn.functional.pad(head.bias, (1, 0), value=-100)


def compare(name: str, records: Path, scratch: Path) -> None:
    port, checkpoint = f"{name}.tf_in1k", scratch / f"{name}.ckpt"
    variables = variables_of_port(name, timm.create_model(port, pretrained=True))
    arrays = {f"{DESIGNS[name].scope}/{key}": value.detach().numpy() for key, value in variables}
    np.savez(scratch / "arrays.npz", **arrays)
    last_line(python_with("tensorflow"), "-c", SAVE, scratch / "arrays.npz", checkpoint)

    result = tonearm.evaluate(records, checkpoint, split="train", predictions=scratch / "ours.csv")
    tonearm.evaluate(
        records, port, split="train", recipe=result.recipe, predictions=scratch / "timms.csv"
    )
    ours, timms = (
        np.loadtxt(scratch / file, delimiter=",", skiprows=1, usecols=(3, 4))
        for file in ("ours.csv", "timms.csv")
    )
    same = np.count_nonzero(ours[:, 0] - 1 == timms[:, 0])
    gap = np.abs(ours[:, 1] - timms[:, 1]).max()
    print(f"| {name} | {result.top1:.1%} | {same} of {result.count} | {gap:.0e} |", flush=True)


if __name__ == "__main__":
    if not (table := os.environ.get("IMAGENET_CSV")):
        raise SystemExit("IMAGENET_CSV must name the photos' table, as README.md describes.")
    DATA.mkdir(exist_ok=True)
    print("| Network | Top-1 | timm's prediction | Largest difference in confidence |")
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        packed = Path(folder, "records")
        tonearm.pack(Path(table).with_suffix(""), packed, labels=table, label_column="synset")
        for network in sys.argv[1:] or ["inception_resnet_v2"]:
            compare(network, packed, Path(folder))
