"""Faults and habits of PyTorch that must not reach a user. No test here needs a GPU."""

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

import tonearm
from support.training import write_tinted
from tonearm._training import stepper
from tonearm._training.models import conversion, networks

CPU = torch.device("cpu")


def test_wrong_pooling_gradients_are_found_by_trying(monkeypatch):
    assert not stepper.has_wrong_pooling_gradients(CPU)
    pool = functional.avg_pool2d

    def shifted(images, *arguments):
        """CUDA's kernel forgets the padding's offset, in channels-last memory only."""
        if not images.is_contiguous():
            images = functional.pad(images, (-1, 1, -1, 1))
        return pool(images, *arguments)

    monkeypatch.setattr(functional, "avg_pool2d", shifted)
    assert stepper.has_wrong_pooling_gradients(CPU)


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_faulty_pool_gets_no_channels_last_input(tints, out, monkeypatch, is_faulty):
    are_planar = []

    class Pools(nn.AvgPool2d):
        def forward(self, images):
            both = super().forward(images), functional.avg_pool2d(images, 3, 1, 1)
            are_planar.extend(p.grad_fn._saved_self.is_contiguous() for p in both if p.grad_fn)
            return sum(both)

    @timm.models.register_model
    def pooling_net(pretrained=False, num_classes=3, **_):
        layers = nn.Conv2d(3, 4, 1), Pools(3, 1, 1), nn.Flatten(), nn.Linear(64, num_classes)
        return nn.Sequential(*layers)

    monkeypatch.setattr(stepper, "has_wrong_pooling_gradients", lambda device: is_faulty)
    tonearm.train(tints, "pooling_net", out, pretrained=False, size=4, epochs=1)
    assert set(are_planar) == {is_faulty}


def test_weights_of_five_dimensions_train(tmp_path, out):
    data = write_tinted(tmp_path / "set", train=4)
    tonearm.train(data, "lambda_resnet26t", out, pretrained=False, epochs=1, size=32)
    assert any(weight.ndim == 5 for weight in tonearm.load_model(out).module.parameters())


def test_choosing_a_gpu_leaves_the_current_one(monkeypatch):
    """With a mock of CUDA."""
    chosen = []
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch, "empty", lambda _, device: type("", (), {"device": device}))
    assert (networks.choose_device("cuda:1"), chosen) == (torch.device("cuda:1"), [])


@pytest.mark.parametrize("exporter", ["_exported", "_traced"])
def test_either_exporter_alone_takes_default_arguments(tmp_path, monkeypatch, exporter):
    pytest.importorskip("onnxscript")
    if exporter == "_exported" and torch.__version__ < "2.9":
        pytest.skip("this PyTorch has only the older exporter")
    create, name = timm.create_model, "eva02_tiny_patch14_224"
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k, depth=1))
    monkeypatch.setattr(conversion, "_traced" if exporter == "_exported" else "_exported", None)
    data = write_tinted(tmp_path / "set", train=4)
    tonearm.train(data, name, tmp_path / "run", pretrained=False, epochs=1, size=28)
    model, records = tonearm.load_model(tmp_path / "run"), tonearm.Dataset(data)
    # As TF32 does, the caller's own module gives features that are a little off.
    features = model._scorer.logits_and_features
    inexact = {"logits_and_features": lambda x: [1.01 * part for part in features(x)]}
    model._scorer.__dict__.update(inexact)
    tonearm.export(model, path := tmp_path / "m.onnx")
    expected = tonearm.load_model(tmp_path / "run").embed(records)
    assert tonearm.load_model(path).embed(records) == pytest.approx(expected, abs=1e-4)
    assert b"site-packages" not in path.read_bytes()
