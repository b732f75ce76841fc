"""Slim's networks that no package has, against logits that TensorFlow gave for the same variables.

tests/oracles/test_slim.py compares the others with TensorFlow itself.
"""

import json

import numpy as np
import pytest
import torch

import tonearm
from support.checkpoints import write_version2
from support.shared import shared
from support.slim import random_variable

NETWORKS = ["cifarnet", "lenet", "inception_resnet_v2", "inception_v4", "mobilenet_v2_140"]


def golden_images(side, channels):
    random = np.random.RandomState(0)
    coarse = random.uniform(-1, 1, (2, side // 16 + 1, side // 16 + 1, channels))
    coarse = coarse.repeat(16, 1).repeat(16, 2)[:, :side, :side]
    return np.float32(0.75 * coarse + 0.25 * random.uniform(-1, 1, (2, side, side, channels)))


@pytest.mark.parametrize("name", NETWORKS)
def test_logits_are_tensorflows(tmp_path, name):
    network = json.loads(shared("golden/slim/nets.json").read_text())[name]
    variables = ((key, random_variable(key, shape)) for key, shape in network["variables"].items())
    model = tonearm.load_model(write_version2(tmp_path / "model.ckpt", variables))
    for large in tmp_path.iterdir():
        large.unlink()
    images = torch.from_numpy(golden_images(*network["input"][1:])).permute(0, 3, 1, 2)
    with torch.no_grad():
        logits = model.module(images).numpy()
    expected = np.load(shared("golden/slim/logits.npz"))[name]
    assert np.abs(logits - expected).max() < 1e-4 * np.abs(expected).max()
