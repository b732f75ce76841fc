"""Ops, presets and random parameters against what TensorFlow gave."""

import dataclasses

import numpy as np
import pytest

import tonearm
from support.batches import drawn_steps, images_of
from support.records import dataset_of
from support.shared import golden
from tonearm import ops
from tonearm._recipes.text import to_ops

DRAWS = 20_000


def assert_matches(folder, image, recipe, expected, tolerance):
    channels = 3 if isinstance(image, bytes) else image.shape[2]
    (actual,) = images_of(dataset_of(folder, [image], channels=channels), recipe)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual * 1.0, expected * 1.0, rtol=0, atol=tolerance)


def size(case):
    return tuple(case["size"].tolist())


def exactly(op, amount):
    return op(float(amount), float(amount))


def window(extent, top, left):
    return ops.Crop(extent, top=top, left=left)


def padded_window(case):
    height, width = case["input"].shape[:2]
    return [ops.CropOrPad((height + 8, width + 8)), window((height, width), *case["offset"])]


OPS = {
    "standardize": (lambda case: "standardize", 1e-5),
    "resize_legacy": (lambda case: ops.Resize(size(case), "tf1"), 1e-3),
    "resize_half_pixel": (lambda case: ops.Resize(size(case), "tf2"), 1e-3),
    "crop_or_pad": (lambda case: ops.CropOrPad(size(case)), 0),
    "central_crop": (lambda case: ops.CentralCrop(float(case["fraction"])), 0),
    "pad_crop": (padded_window, 0),
    "flip": (lambda case: "flip(1)", 0),
    "to_unit": (lambda case: "unit", 1e-7),
    "brightness": (lambda case: exactly(ops.Brightness, case["amount"]), 1e-5),
    "contrast": (lambda case: exactly(ops.Contrast, case["amount"]), 1e-5),
    "saturation": (lambda case: exactly(ops.Saturation, case["amount"]), 1e-5),
    "hue": (lambda case: exactly(ops.Hue, case["amount"]), 1e-5),
}


@pytest.mark.parametrize("prefix", OPS)
def test_ops(tmp_path, prefix):
    recipe, tolerance = OPS[prefix]
    for name, case in golden("ops", prefix).items():
        allowed = 2e-4 if name.endswith("below_floor") else tolerance
        assert_matches(tmp_path, case["input"], recipe(case), case["output"], allowed)


EVALUATION = {
    "eval_scene": (lambda case: f"scene({case['size']}) | flatten", 1e-5),
    "eval_cifar_raw": (lambda case: "cifar_raw | flatten", 1e-6),
    "eval_cifar": (lambda case: "cifar_eval", 1e-5),
    "eval_inception": (lambda case: f"inception_eval({size(case)})", 1e-5),
    "eval_vgg": (lambda case: f"vgg_eval({size(case)}, {case['side']})", 1e-3),
}


@pytest.mark.parametrize("name", EVALUATION)
def test_evaluation_presets(tmp_path, name):
    recipe, tolerance = EVALUATION[name]
    for case in golden(name).values():
        image = case["encoded"].tobytes() if "encoded" in case else case["input"]
        assert_matches(tmp_path, image, recipe(case), case["output"], tolerance)
        if "output_accurate" in case:
            accurate = f"decode | {recipe(case)}"
            assert_matches(tmp_path, image, accurate, case["output_accurate"], tolerance)


def test_the_display_image(tmp_path):
    (case,) = (case for case in golden("eval_inception").values() if "display" in case)
    data = dataset_of(tmp_path, [case["encoded"].tobytes()])
    ((display,),) = tonearm.Loader(data, 1, f"inception_eval({size(case)})", fields=("display",))
    np.testing.assert_allclose(display[0], case["display"], rtol=0, atol=0.501)


def pinned(op, case, levels):
    """The op with the value that TensorFlow drew. `levels` converts its brightness."""
    match op:
        case ops.Flip():
            return ops.Flip(int(case["flip"]))
        case ops.Brightness():
            return exactly(ops.Brightness, case["brightness"] * levels)
        case ops.Contrast() | ops.Saturation():
            return exactly(type(op), case[type(op).__name__.lower()])
        case ops.PadCrop():
            return padded_window(case)
        case ops.DistortedBox():
            return window(case["box"][2:], *case["box"][:2])
        case ops.ResizeShorter():
            return dataclasses.replace(op, side=int(case["side"]))
        case ops.RandomCrop():
            return window(op.size, *case["offset"])
    return op


@pytest.mark.parametrize("number", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("name", "preset", "levels", "tolerance"),
    [
        ("cifar", "cifar_train", 1, 1e-5),
        ("cifar_raw", "cifar_raw_train | flatten", 1, 5e-4),
        ("inception", "inception_train(40)", 255, 1e-5),
        ("vgg", "vgg_train(40)", 1, 1e-3),
    ],
)
def test_training_presets_with_tensorflows_draws(tmp_path, number, name, preset, levels, tolerance):
    case = golden("train_fixed")[f"{name}_{number}"]
    recipe = [pinned(op, case, levels) for op in to_ops(preset)]
    assert_matches(tmp_path, case["input"], recipe, case["output"], tolerance)


def drawn(recipe, step, height=32, width=32):
    """One row for each parameter of the step."""
    samples = drawn_steps(recipe, height, width, range(DRAWS))
    return np.array([next(p for name, p in steps if name == step) for steps in samples]).T


def assert_distributed_as(name, values):
    stats = golden("random_stats")
    expected = stats[name]
    levels = expected["levels"] if "levels" in expected else stats[""]["levels"]
    if name.endswith("whole"):
        assert abs(values.mean() - expected["mean"]) <= 0.003
        return
    assert abs(values.mean() - expected["mean"]) <= 0.05 * expected["sd"] + 1e-9, name
    assert abs(values.std() - expected["sd"]) <= 0.03 * expected["sd"] + 1e-9, name
    for level, quantile in zip(levels, expected["quantiles"], strict=True):
        below, up_to = np.mean(values < quantile - 1e-6), np.mean(values <= quantile + 1e-6)
        assert below - 0.025 <= level <= up_to + 0.025, name


def test_distributions_of_the_presets():
    top, left, *_ = drawn("cifar_train", "crop")
    vgg_top, vgg_left, *_ = drawn("vgg_train", "crop", 375, 500)
    flips = [("mirror", []) in steps for steps in drawn_steps("cifar_train", 32, 32, range(DRAWS))]
    for name, values in {
        "cifar_top": top + 4,
        "cifar_left": left + 4,
        "flip": np.array(flips, float),
        "cifar_brightness": drawn("cifar_train", "affine")[3],
        "cifar_contrast": drawn("cifar_train", "contrast")[0],
        "inception_brightness": drawn("inception_train", "affine")[3] / 255,
        "inception_saturation": drawn("inception_train", "saturation")[0],
        "hue": drawn("hue(0.2)", "hue")[0],
        "vgg_side": drawn("vgg_train", "resize", 375, 500)[0],
        "vgg_top": vgg_top,
        "vgg_left": vgg_left,
    }.items():
        assert_distributed_as(name, values)


@pytest.mark.parametrize(("rows", "columns"), [(375, 500), (500, 333), (32, 32), (40, 600)])
def test_distribution_of_the_distorted_box(rows, columns):
    top, left, height, width = drawn("inception_train", "crop", rows, columns)
    for name, values in {
        "top": top,
        "left": left,
        "height": height,
        "width": width,
        "area": height * width / (rows * columns),
        "aspect": width / height,
        "whole": (height == rows) & (width == columns),
        "bottom_gap": rows - top - height,
        "right_gap": columns - left - width,
    }.items():
        assert_distributed_as(f"box_{rows}x{columns}_{name}", values)
