"""A TF-Slim checkpoint is a model to score with and to fine-tune."""

import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional

import tonearm
from support import slim
from support.checkpoints import archive, files_in, write_version1, write_version2
from support.images import textured
from support.training import CLASSES, write_labelled
from tonearm import TonearmError, UsageError

IMAGES = [textured(40, 50, seed=seed) for seed in range(2)]
HEAD = "MobilenetV1/Logits/Conv2d_1c_1x1"


@pytest.fixture
def save(tmp_path):
    return lambda variables, name="model.ckpt": write_version2(tmp_path / name, variables)


def predictions(path, **options):
    return tonearm.load_model(path, **options).predict(IMAGES)


def averages_of(variables):
    return {f"{name}/ExponentialMovingAverage": values for name, values in variables.items()}


def test_lenet_computes_what_its_variables_say(save):
    variables = slim.lenet()
    tensors = {name[len("LeNet/") :]: torch.from_numpy(a) for name, a in variables.items()}
    hidden = images = torch.randn(2, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    for layer in ("conv1", "conv2"):
        kernel = tensors[f"{layer}/weights"].permute(3, 2, 0, 1)
        hidden = functional.conv2d(hidden, kernel, tensors[f"{layer}/biases"], padding=2)
        hidden = functional.max_pool2d(hidden.relu(), 2)
    hidden = hidden.permute(0, 2, 3, 1).flatten(1) @ tensors["fc3/weights"] + tensors["fc3/biases"]
    expected = hidden.relu() @ tensors["fc4/weights"] + tensors["fc4/biases"]
    torch.testing.assert_close(tonearm.load_model(save(variables)).module(images), expected)


def test_every_way_to_name_a_checkpoint_gives_one_model(tmp_path):
    variables, folder = slim.cifarnet(), tmp_path / "log"
    folder.mkdir()
    prefix = write_version2(folder / "model.ckpt-9", variables)
    expected = predictions(prefix)
    assert np.ptp(expected, axis=0).max() > 1e-3
    for path in (
        folder,
        f"{prefix}.index",
        archive(tmp_path / "cifarnet_2016.tar.gz", files_in(folder, "net/")),
        write_version1(tmp_path / "old.ckpt", variables),
    ):
        np.testing.assert_array_equal(predictions(path), expected)


def test_what_only_training_needs_is_passed_over(save):
    variables = slim.mobilenet_v1()
    slots = {
        f"{name}/{slot}": a + 1 for name, a in variables.items() for slot in ("Adam", "Adam_1")
    }
    others = {"global_step": np.array(7), "MobilenetV1/AuxLogits/fc/weights": np.ones((2, 2), "f")}
    np.testing.assert_array_equal(
        predictions(save(variables | slots | others, "full.ckpt")), predictions(save(variables))
    )


def test_a_network_in_another_scope_is_recognised(save):
    variables = slim.mobilenet_v1()
    expected = predictions(save(variables))
    for scope in ("tower_0/MobilenetV1", "backbone"):
        renamed = {name.replace("MobilenetV1", scope): a for name, a in variables.items()}
        np.testing.assert_array_equal(predictions(save(renamed, "renamed.ckpt")), expected)


def test_moving_averages_are_announced_and_can_be_chosen(save):
    plain, averaged = slim.mobilenet_v1(), slim.mobilenet_v1(seed=1)
    both = save(plain | averages_of(averaged), "both.ckpt")
    by_default = predictions(both)
    assert 'weights="ema" uses its moving averages' in repr(tonearm.load_model(both))
    np.testing.assert_array_equal(by_default, predictions(save(plain)))
    np.testing.assert_array_equal(predictions(both, weights="plain"), by_default)
    np.testing.assert_array_equal(predictions(both, weights="ema"), predictions(save(averaged)))
    with pytest.raises(UsageError, match="holds no moving averages"):
        predictions(save(plain), weights="ema")


@pytest.mark.parametrize(
    "name",
    [
        "MobilenetV1/Conv2d_3_depthwise/depthwise_weights",
        "MobilenetV1/Conv2d_7_pointwise/BatchNorm/moving_variance",
        "MobilenetV1/Conv2d_7_pointwise/BatchNorm/gamma",
        f"{HEAD}/biases",
    ],
)
def test_a_missing_variable_is_named(save, name):
    variables = slim.mobilenet_v1()
    del variables[name]
    with pytest.raises(TonearmError, match=f"{name} is missing"):
        tonearm.load_model(save(variables))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"LeNet/conv2/weights": np.ones((5, 5, 3, 6), "f")}, "the layer before it has 4 outputs"),
        ({"LeNet/fc3/biases": np.ones(3, "f")}, r"it should be \(32,\)"),
        ({"LeNet/fc3/biases": np.full(32, np.nan, "f")}, "not finite"),
        ({"LeNet/conv3/weights": np.ones((5, 5, 6, 6), "f")}, "like lenet, but it also has"),
        (slim.cifarnet(), "holds 2 networks"),
    ],
)
def test_a_network_that_is_not_quite_slims_is_refused(save, change, message):
    with pytest.raises(TonearmError, match=message):
        tonearm.load_model(save(slim.lenet() | change))


def test_an_unknown_network_lists_the_known_ones(save):
    with pytest.raises(TonearmError, match=r"begin with nasnet\..*inception_v3.*vgg_19"):
        tonearm.load_model(save({"nasnet/cell_0/weights": np.ones((1, 1, 3, 4), "f")}))


@pytest.mark.parametrize(("network", "outputs"), [(slim.mobilenet_v1, 1001), (slim.vgg_16, 1000)])
def test_imagenet_records_need_no_flag_with_either_label_base(tmp_path, save, network, outputs):
    variables = network(outputs)
    list(variables.values())[-1][-1] = 1e4
    write_labelled(tmp_path / "data" / "validation-00000-of-00001", [1, 7, 1000, 1000])
    result = tonearm.evaluate(tmp_path / "data", save(variables))
    assert result.top1 == 0.5
    assert ("central_crop" in result.recipe) == (outputs == 1001)


def test_a_published_mobilenets_name_gives_its_size(save):
    model = tonearm.load_model(save(slim.mobilenet_v1(), "mobilenet_v1_0.25_128.ckpt"))
    assert tonearm.transform(model.recipe)(IMAGES[0]).shape == (128, 128, 3)


def test_a_fine_tuned_run_stands_alone(tmp_path, tints, out):
    (folder := tmp_path / "slim").mkdir()
    variables = slim.cifarnet()
    write_version2(folder / "model.ckpt", variables)
    tonearm.train(tints, str(folder), out, epochs=2, freeze=True, recipe="unit", lr=0.1)
    shutil.rmtree(folder)
    result = tonearm.train(tints, str(folder), out, epochs=8, resume=True)
    assert tonearm.evaluate(tints, out, weights="last").top1 == result.top1 > 0.5
    model = tonearm.load_model(out)
    assert model.classes == CLASSES
    first = next(model.module.parameters()).permute(2, 3, 1, 0).detach()
    np.testing.assert_array_equal(first, variables["CifarNet/conv1/weights"])


def test_a_backbone_with_no_head_can_only_be_fine_tuned(tints, save, out):
    path = save({name: a for name, a in slim.mobilenet_v1().items() if not name.startswith(HEAD)})
    with pytest.raises(TonearmError, match="can only be fine-tuned"):
        tonearm.load_model(path)
    result = tonearm.train(tints, str(path), out, epochs=1, size=32)
    assert "central_crop" in result.eval_recipe
    assert predictions(out).shape == (2, 3)


def test_a_network_under_other_layers_can_only_be_fine_tuned(tints, save, out):
    path = save(slim.cifarnet() | {"top/weights": np.ones((10, 2), "f")})
    with pytest.raises(TonearmError, match=r"top/weights\. It can only be fine-tuned"):
        tonearm.load_model(path)
    assert tonearm.train(tints, str(path), out, epochs=1).model == "slim/cifarnet"


def test_a_checkpoint_named_like_a_timm_model_is_the_checkpoint(tints, save, out, monkeypatch):
    monkeypatch.chdir(save(slim.cifarnet(), "inception_v3.ckpt").parent)
    assert tonearm.train(tints, "inception_v3.ckpt", out, epochs=1).model == "slim/cifarnet"


@pytest.mark.parametrize("network", [slim.mobilenet_v1, slim.cifarnet])
def test_an_exported_checkpoint_predicts_the_same(tmp_path, save, network):
    pytest.importorskip("onnx")
    tonearm.export(path := save(network()), tmp_path / "m.onnx")
    np.testing.assert_allclose(predictions(tmp_path / "m.onnx"), predictions(path), atol=1e-5)
