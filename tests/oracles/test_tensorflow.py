"""Records, decoding, ops, presets and random parameters against TensorFlow itself."""

import dataclasses
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.batches import drawn_steps, images_of
from support.records import dataset_of, write_records
from tonearm import ops
from tonearm._recipes.text import to_ops

# One run of TensorFlow for them all.
pytestmark = pytest.mark.xdist_group("tensorflow")

DRAWS = 8000
ROWS = [
    {"ints": [0, -1, 2**63 - 1], "floats": [1.5, -2.25], "bytes": ["é".encode(), b"\0" * 300]},
    {"ints": np.empty(0, int), "floats": [], "bytes": [b""]},
    {},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tensorflow):
    folder = tmp_path_factory.mktemp("tensorflow")
    for compression in ("none", "gzip", "zlib"):
        write_records(folder / f"ours-{compression}", ROWS, compression=compression)
    script = Path(__file__).with_name("tensorflow_results.py")
    tensorflow(f"import runpy; runpy.run_path({str(script)!r})", folder)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    """By group and by case, a dict of fields."""
    groups = defaultdict(lambda: defaultdict(dict))
    with np.load(folder / "results.npz") as stored:
        for key in stored:
            group, case, field = key.split("/")
            groups[group][case][field] = stored[key]
    return dict(groups)


def test_tensorflow_reads_what_the_writer_writes_and_writes_the_same(folder, results):
    rows = [{key: list(row.get(key, [])) for key in ROWS[0]} for row in ROWS]
    assert [str(case["rows"]) for case in results["rewriting"].values()] == [repr(rows)] * 3
    assert (folder / "theirs-none").read_bytes() == (folder / "ours-none").read_bytes()
    for name in ("theirs-gzip", "theirs-zlib"):
        np.testing.assert_equal(
            list(tonearm.read_examples(folder / name)),
            list(tonearm.read_examples(folder / "ours-none")),
        )


def test_tensorflows_records_open_with_no_arguments(folder, results):
    for name, case in results["records"].items():
        images, labels = zip(*tonearm.Dataset(folder / name), strict=True)
        np.testing.assert_array_equal(images, case["images"], name, strict=True)
        assert labels == tuple(range(6))


def test_image_files_give_tensorflows_pixels(tmp_path, results):
    cases = results["decoding"].values()
    files = [case["encoded"].tobytes() for case in cases]
    data = dataset_of(tmp_path, files, dtype="uint8", background=None)
    for dct in ("fast", "accurate"):
        np.testing.assert_equal(images_of(data, ops.Decode(dct=dct)), [c[dct] for c in cases])


def assert_matches(folder, case, recipe, tolerance):
    if "encoded" in case:
        data = dataset_of(folder, [case["encoded"].tobytes()])
    else:
        data = dataset_of(folder, [case["input"]], channels=case["input"].shape[2])
    (actual,) = images_of(data, recipe)
    assert actual.shape == case["output"].shape
    np.testing.assert_allclose(actual * 1.0, case["output"] * 1.0, rtol=0, atol=tolerance)


def size(case):
    return tuple(case["size"].tolist())


def exactly(op, amount):
    return op(float(amount), float(amount))


def window(extent, top, left):
    return ops.Crop(extent, top=top, left=left)


FIXED = {
    "standardize": (lambda case: "standardize", 1e-5),
    "tf1": (lambda case: ops.Resize(size(case), "tf1"), 1e-3),
    "tf2": (lambda case: ops.Resize(size(case), "tf2"), 1e-3),
    "crop_or_pad": (lambda case: ops.CropOrPad(size(case)), 0),
    "central_crop": (lambda case: ops.CentralCrop(float(case["amount"])), 0),
    "flip": (lambda case: "flip(1)", 0),
    "unit": (lambda case: "unit", 1e-7),
    "brightness": (lambda case: exactly(ops.Brightness, case["amount"]), 1e-5),
    "contrast": (lambda case: exactly(ops.Contrast, case["amount"]), 1e-5),
    "saturation": (lambda case: exactly(ops.Saturation, case["amount"]), 1e-5),
    "hue": (lambda case: exactly(ops.Hue, case["amount"]), 1e-5),
    "cifar_raw": (lambda case: "cifar_raw", 1e-6),
    "cifar_eval": (lambda case: "cifar_eval", 1e-5),
    "scene": (lambda case: f"decode('{case['dct']}') | scene", 1e-5),
    # These two have TensorFlow's DCT, unless the recipe has a decode of its own.
    "inception_eval": (lambda case: "decode | " * (case["dct"] != "fast") + "inception_eval", 1e-5),
    "vgg_eval": (lambda case: "decode | " * (case["dct"] != "fast") + "vgg_eval", 1e-3),
}


@pytest.mark.parametrize("name", FIXED)
def test_ops_and_evaluation_presets(tmp_path, results, name):
    recipe, tolerance = FIXED[name]
    for case in results[name].values():
        case = case | {"dct": str(case.get("dct"))}
        assert_matches(tmp_path, case, recipe(case), tolerance)


def test_the_display_image(tmp_path, results):
    for case in results["display"].values():
        data = dataset_of(tmp_path, [case["encoded"].tobytes()])
        ((display,),) = tonearm.Loader(data, 1, "inception_eval(40)", fields=("display",))
        np.testing.assert_allclose(display[0], case["output"], rtol=0, atol=0.501)


def pinned(op, case):
    """The op with the value that TensorFlow was given."""
    match op:
        case ops.Flip():
            return ops.Flip(int(case["flip"]))
        case ops.Brightness() | ops.Contrast() | ops.Saturation():
            return exactly(type(op), case[type(op).__name__.lower()])
        case ops.PadCrop():
            return [ops.CropOrPad(40), window(32, *case["offset"])]
        case ops.DistortedBox():
            return window(case["box"][2:], *case["box"][:2])
        case ops.ResizeShorter():
            return dataclasses.replace(op, side=int(case["side"]))
        case ops.RandomCrop():
            return window(op.size, *case["offset"])
    return op


@pytest.mark.parametrize(
    ("preset", "tolerance"),
    [
        ("cifar_train", 1e-5),
        ("cifar_raw_train", 5e-4),
        ("inception_train(40)", 1e-5),
        ("vgg_train(40)", 1e-3),
    ],
)
def test_training_presets_with_the_same_draws(tmp_path, results, preset, tolerance):
    for case in results[preset.removesuffix("(40)")].values():
        assert_matches(tmp_path, case, [pinned(op, case) for op in to_ops(preset)], tolerance)


def drawn(recipe, height=32, width=32):
    """For each kind of step, a row for each parameter of its first use."""
    samples = [dict(steps[::-1]) for steps in drawn_steps(recipe, height, width, range(DRAWS))]
    rows = {"flip": np.array(["mirror" in sample for sample in samples], float)}
    for step in samples[0].keys() - {"mirror"}:
        rows[step] = np.array([sample[step] for sample in samples]).T
    return rows


def assert_distributed_alike(name, ours, theirs):
    """By Kolmogorov and Smirnov's measure. Chance exceeds this gap once in a hundred thousand."""
    values = np.unique(np.concatenate([ours, theirs]))
    shares = [np.searchsorted(np.sort(one), values, "right") / len(one) for one in (ours, theirs)]
    assert np.abs(shares[0] - shares[1]).max() < 0.04, name


def test_the_presets_draw_as_tensorflow_does(results):
    cifar, inception = drawn("cifar_train"), drawn("inception_train")
    for name, values in {
        "top": cifar["crop"][0] + 4,
        "left": cifar["crop"][1] + 4,
        "flip": cifar["flip"],
        "brightness": cifar["affine"][3],
        "contrast": cifar["contrast"][0],
        "slight_brightness": inception["affine"][3],
        "saturation": inception["saturation"][0],
        "hue": drawn("hue(0.2)")["hue"][0],
        "side": drawn("vgg_train", 375, 500)["resize"][0],
    }.items():
        assert_distributed_alike(name, values, results["draws"]["all"][name])


def test_distorted_boxes_are_drawn_as_tensorflows(results):
    def measures(top, left, height, width):
        return [
            top,
            left,
            height,
            width,
            height * width,
            width / height,
            top + height,
            left + width,
        ]

    for name, case in results["boxes"].items():
        ours = measures(*drawn("inception_train", *size(case))["crop"])
        theirs = measures(*case["output"].astype(float).T)
        for one, other in zip(ours, theirs, strict=True):
            assert_distributed_alike(name, one, other)
