"""Depth, bands and range survive training, scoring, predicting and exporting, with no arguments."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import tonearm
from support.cli import as_json
from support.images import encode, textured
from support.records import image_row, write_records
from support.training import tinted, write_folders

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = ("low", "high")


def twelve_bit_gray(label, seed):
    """The classes differ only in the low byte."""
    return 1030 + textured(8, 8, 1, seed).astype(np.uint16) // 4 + 120 * label


def near_infrared(label, seed):
    """The classes differ only in the fourth band."""
    image = textured(8, 8, 4, seed)
    image[:, :, 3] = image[:, :, 3] // 4 + 120 * label
    return image


def kelvins(label, seed):
    """Floats on no usual scale, whose bands have units of their own."""
    return np.float32(textured(8, 8, 3, seed) * [1e-3, 0.02, 30] + [280 + label, -5, 0])


def unit_floats(label, seed):
    return np.float32(textured(8, 8, 3, seed) / 2550 + 0.2 * label)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    if image.dtype == np.uint16:
        path.with_suffix(".png").write_bytes(encode(image, "PNG"))
    else:
        extra = ["unspecified"] * (image.shape[2] - 3)
        tifffile.imwrite(path.with_suffix(".tif"), image, photometric="rgb", extrasamples=extra)


def write_set(folder, make):
    for n in range(60):
        save(folder / ("train" if n < 48 else "val") / NAMES[n % 2] / f"{n}", make(n % 2, n))
    return folder


@pytest.mark.parametrize("make", [twelve_bit_gray, near_infrared, kelvins, unit_floats])
def test_every_command_gives_the_score_that_training_did(tmp_path, out, make):
    data, exported = write_set(tmp_path / "set", make), tmp_path / "m.onnx"
    trained = as_json("train", data, "--model", "softmax", "--out", out)
    assert (trained["top1"], trained["best_epoch"]) == (1, 5)
    as_json("export", out, exported)
    files = sorted(data.glob("val/*/*"))
    arrays = [make(NAMES.index(file.parent.name), int(file.stem)) for file in files]
    for model in (out, exported):
        scored = as_json("eval", data, "--model", model)
        assert scored["loss"] == pytest.approx(trained["loss"], rel=1e-3)
        loaded = tonearm.load_model(model)
        printed = [p["probabilities"][0] for p in as_json("predict", model, *files)["predictions"]]
        given = (files, arrays, tonearm.Dataset(data, "val"))
        for chances in (printed, *(loaded.predict(images).max(axis=1) for images in given)):
            assert -np.log(chances).mean() == pytest.approx(trained["loss"], rel=1e-3)

    ((images, _),) = tonearm.Loader(tonearm.Dataset(data, "train"), 48, trained["eval_recipe"])
    np.testing.assert_allclose(images.mean((0, 1, 2), np.float64), 0, atol=0.02)
    np.testing.assert_allclose(images.std((0, 1, 2), np.float64), 1, atol=0.02)


def test_the_report_shows_images_of_many_bands(tmp_path, out):
    data = write_set(tmp_path / "set", lambda label, seed: near_infrared(0, seed))
    tonearm.train(data, "convnet", out, epochs=1)
    tonearm.evaluate(data, out, report=(page := tmp_path / "r.html"))
    assert "data:image/jpeg" in page.read_text()
    with pytest.raises(tonearm.UsageError, match="takes images of 4 bands, and these have 3"):
        tonearm.evaluate(write_folders(tmp_path / "rgb", [(tinted(0, 0), "low")]), out)


def test_a_model_of_colours_drops_a_band_only_when_it_is_told_to(run, tmp_path, out):
    data = write_set(tmp_path / "set", near_infrared)
    with pytest.raises(tonearm.SchemaError, match="3 bands, and these have 4") as caught:
        tonearm.train(data, run, out, epochs=1)
    assert tonearm.train(data, run, out, epochs=1, **caught.value.suggestions[0]).epochs == 1
    with pytest.raises(tonearm.SchemaError, match="3 bands, and these have 4") as caught:
        tonearm.predict(data, run)
    (offer,) = caught.value.suggestions
    assert tonearm.predict(data, run, **offer).count == 60


def test_dark_floats_are_not_taken_for_another_range(tmp_path, out):
    data = write_set(tmp_path / "set", lambda label, seed: unit_floats(label, seed) * 255)
    tonearm.train(data, "softmax", out, recipe="unit", epochs=1)
    save(tmp_path / "dark" / "low" / "0", dark := unit_floats(0, 0))
    model = tonearm.load_model(out)
    for given in (dark, tmp_path / "dark/low/0.tif", tonearm.Dataset(tmp_path / "dark")):
        np.testing.assert_allclose(model.embed(given)[0], dark.ravel() / 255, rtol=1e-5)


def test_between_bytes_and_floats_white_is_white(tmp_path):
    images, labels = [tinted(n % 3, n) for n in range(24)], [n % 3 for n in range(24)]
    floats = write_records(tmp_path / "floats", map(image_row, np.float32(images) / 255, labels))
    levels = write_records(tmp_path / "bytes", map(image_row, images, labels))
    files = write_folders(tmp_path / "files", zip(images, map(str, labels), strict=True))
    for number, (data, dtype) in enumerate([(floats, "float32"), (levels, None)]):
        tonearm.train(data, "softmax", out := tmp_path / f"{number}", dtype=dtype, epochs=1)
        expected = tonearm.evaluate(data, out).loss
        model, file = tonearm.load_model(out), encode(images[0][:, :, 0].astype("u2") * 257, "PNG")
        np.testing.assert_allclose(model.embed(file), model.embed(images[0][:, :, 0]), atol=1e-4)
        for other in (levels, files, tonearm.Dataset(floats, dtype="float32")):
            assert tonearm.evaluate(other, out).loss == pytest.approx(expected, rel=1e-3)


def test_a_range_that_the_user_gives_is_that_of_the_new_images(tmp_path, out):
    data = write_set(tmp_path / "set", twelve_bit_gray)
    expected = tonearm.train(data, "softmax", out, value_range=(0, 4095), epochs=1).loss
    wider = write_set(tmp_path / "wider", lambda *arguments: twelve_bit_gray(*arguments) * 4)
    assert tonearm.evaluate(wider, out, value_range=(0, 16380)).loss == pytest.approx(
        expected, 1e-3
    )


@pytest.mark.parametrize(
    ("features", "told"),
    [
        (lambda p, n: {"image": encode(textured(16, 16, seed=n)), "b": encode(p)}, {"image": "b"}),
        (
            lambda p, n: {"image": p.astype("f2").tobytes(), "h": 16, "w": 16, "c": 3},
            {"dtype": "f2"},
        ),
        (lambda p, n: {"image": p.tobytes()}, {"shape": (8, 32, 3), "pixel_order": "CHW"}),
        (lambda p, n: {"image": p.tobytes(), "h": 16, "w": 16}, {"pixel_order": "HWC-BGR"}),
        (lambda p, n: {"a": encode(p), "b": encode(p[:, :, 0])}, {"image": ["b", "a"]}),
        (lambda p, n: {"image": encode(p), "hue": (n + 1) % 3}, {"label": "hue"}),
        (lambda p, n: {"image": encode(p)}, {"channels": 1}),
        (
            lambda p, n: {"image": encode(np.dstack([p, p[..., 0]]), "PNG")},
            {"background": (9, 0, 0)},
        ),
        (lambda p, n: {"image": encode(p.astype("u2")[..., 0] * 200, "PNG")}, {"dtype": "uint8"}),
    ],
    ids=["key", "dtype", "shape", "order", "stack", "label", "channels", "background", "bytes"],
)
def test_a_run_reads_records_as_it_was_told_to(tmp_path, out, features, told):
    for split, count in (("train", 24), ("val", 12)):
        rows = (features(tinted(n % 3, n), n) | {"label": n % 3} for n in range(count))
        write_records(tmp_path / "set" / f"{split}.tfrecord", rows)
    trained = tonearm.train(tmp_path / "set", "softmax", out, epochs=1, **told)
    assert tonearm.evaluate(tmp_path / "set", out).loss == pytest.approx(trained.loss, 1e-4)
    assert tonearm.train(tmp_path / "set", "softmax", out, epochs=2, resume=True).epochs == 2


@pytest.mark.filterwarnings("ignore:The run .* is unfinished")
@pytest.mark.parametrize("name", ["run-v1", "run-v2/regression", "exported-v1.onnx"])
def test_an_earlier_releases_model_drops_alpha_and_keeps_the_high_byte(tmp_path, name):
    model, image = tonearm.load_model(FIXTURES / name), textured(4, 4, 4)
    deep = image[:, :, 0].astype(np.uint16) * 256 + image[:, :, 1]
    (tmp_path / "alpha.png").write_bytes(encode(image, "PNG"))
    (tmp_path / "deep.png").write_bytes(encode(deep, "PNG"))
    raw = write_records(tmp_path / "raw.tfrecord", [image_row(image, 0)])
    colours, gray = model.predict([image[:, :, :3], image[:, :, 0]])
    for source, expected in (("alpha.png", colours), ("deep.png", gray), (raw, colours)):
        (found,) = tonearm.predict(tmp_path / source, FIXTURES / name).predictions
        np.testing.assert_allclose(
            found.values or found.probabilities, expected[found.labels], 1e-5
        )
    np.testing.assert_allclose(model.predict(sorted(tmp_path.glob("*.png"))), [colours, gray], 1e-5)


def test_a_version_3_run_and_its_exported_file_score_as_they_did(out):
    """Users' runs depend on these fixtures, of 16-bit images. Never regenerate them."""
    folder = FIXTURES / "run-v3"
    shutil.copytree(folder / "run", out)
    (epoch,) = json.loads((out / "run.json").read_text())["history"]
    for model in (out, FIXTURES / "exported-v2.onnx"):
        scored = tonearm.evaluate(folder / "data.tfrecord", model)
        assert (scored.split, scored.metrics) == ("held-out", pytest.approx(epoch["metrics"], 1e-4))
    resumed = tonearm.train(folder / "data.tfrecord", "softmax", out, epochs=2, resume=True)
    assert resumed.loss < epoch["loss"]


def test_every_command_says_what_to_do_about_pixels_with_no_data(tmp_path, out):
    data = write_set(tmp_path / "set", unit_floats)
    tonearm.train(data, "softmax", out, epochs=1)
    image = unit_floats(0, 0)
    image[2, 3] = np.nan
    save(data / "val/low/gap", image)
    for work in (
        lambda: tonearm.train(data, "softmax", tmp_path / "b", epochs=1),
        lambda: tonearm.evaluate(data, out),
        lambda: tonearm.predict(data, out),
        lambda: tonearm.load_model(out).predict([unit_floats(0, 0), image]),
    ):
        with pytest.raises(tonearm.TonearmError, match=r"(?s)(gap|Image 1).*not all finite.*Save"):
            work()
    image[2, 3] = np.finfo(np.float32).min
    save(data / "train/low/gap", image)
    with pytest.raises(tonearm.TonearmError, match=r"pixels are -3.4e\+38.*Save"):
        tonearm.train(data, "softmax", tmp_path / "b")
