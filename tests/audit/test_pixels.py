"""Depth, bands, range and alpha survive each tool, with no arguments."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.cli import as_json, run_command
from support.images import banded, encode, textured
from support.records import image_row, write_records
from support.scenes import detection_row, png
from tonearm._dataset.dataset import split_of
from tonearm._dataset.reader import SampleReader

tifffile = pytest.importorskip("tifffile")

# The side of a preview's tile, so that it shows each pixel as it is.
SIDE = 150
# Each kind's type, bands and white.
KINDS = {
    "12-bit gray": ("uint16", 1, 4095),
    "16-bit colour": ("uint16", 3, 65535),
    "fractions": ("float32", 3, 1),
    "temperatures": ("float32", 1, 5000),
    "near infrared": ("uint8", 4, 255),
    "two bands": ("uint8", 2, 255),
    "seven bands": ("uint16", 7, 10000),
}


def images_of(kind):
    """The second is half as bright. The third differs from the first in one value, by little."""
    dtype, bands, white = KINDS[kind]
    first = (banded(SIDE, SIDE, bands) / 255 * white).astype(dtype)
    third = first.copy()
    third[5, 5, -1] += 1 if "int" in dtype else white / 4096
    return [first, (first / 2).astype(dtype), third]


def tiff(pixels):
    out, bands = io.BytesIO(), pixels.shape[2]
    layout = {"planarconfig": "contig"} if bands > 1 else {}
    photometric = "rgb" if bands == 3 else "minisblack"
    tifffile.imwrite(out, pixels.squeeze(), photometric=photometric, **layout)
    return out.getvalue()


@pytest.fixture(params=["files", "raw"])
def store(request, tmp_path):
    def write(images):
        if request.param == "raw":
            rows = (image_row(image) | {"dtype": image.dtype.name} for image in images)
            return write_records(tmp_path / "data.tfrecord", rows)
        (tmp_path / "data" / "0").mkdir(parents=True)
        for number, image in enumerate(images):
            (tmp_path / "data" / "0" / f"{number}.tif").write_bytes(tiff(image))
        return tmp_path / "data"

    return write


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_preview_shows_every_band_on_one_scale(store, tmp_path, kind):
    images = images_of(kind)
    run_command("preview", store(images), "--out", tmp_path / "a.png")
    sheet = np.asarray(Image.open(tmp_path / "a.png"))
    tiles = [sheet[10 : 10 + SIDE, x : x + SIDE] for x in range(10, sheet.shape[1], SIDE + 10)]
    bands = images[0].shape[2]
    bright, dim = tiles[0], tiles[1 if bands in (1, 3) else 2]
    for band in range(3 if bands > 2 else 1):
        assert len(np.unique(bright[:, :, band])) > 80
        assert correlation(bright[:, :, band], images[0][:, :, band]) > 0.999
    assert dim.mean() < 0.6 * bright.mean()
    if bands in (2, 4):
        assert correlation(tiles[1][:, :, 0], images[0][:, :, -1]) > 0.999
    if bands == 7:
        assert correlation(tiles[1][75:, 75:, 0], images[0][::2, ::2, -1]) > 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_verify_sees_the_last_bit_of_the_last_band(store, kind):
    images = images_of(kind)
    problems = as_json("verify", store([*images, images[0]]), status=1)["problems"]
    assert [(one["kind"], one["index"]) for one in problems] == [("duplicate", 3)]


@pytest.mark.parametrize("kind", KINDS)
def test_extract_writes_files_that_hold_every_value(store, tmp_path, kind):
    images = images_of(kind)
    run_command("extract", source := store(images), tmp_path / "out")
    files = sorted((tmp_path / "out").glob("0/*"))
    for path, image in zip(files, images, strict=True):
        read = tifffile.imread(path) if path.suffix == ".tif" else np.asarray(Image.open(path))
        np.testing.assert_array_equal(np.atleast_3d(read), image, strict=True)
    before, after = tonearm.Dataset(source), tonearm.Dataset(tmp_path / "out")
    assert after.schema.image.value_range == before.schema.image.value_range
    np.testing.assert_array_equal(after[0][0], before[0][0], strict=True)


def test_without_tifffile_extract_writes_arrays(tmp_path, monkeypatch):
    monkeypatch.setattr("tonearm._audit.extract_formats.missing_extra", lambda _: "absent")
    image = images_of("near infrared")[0]
    run_command("extract", write_records(tmp_path / "a", [image_row(image)]), tmp_path / "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out/0/00000000.npy"), image)


def test_extract_writes_stacked_features_as_one_image(tmp_path):
    image = banded(12, 16, 5)
    row = {f"B{band}": encode(image[:, :, [band]], "PNG") for band in range(5)}
    source = write_records(tmp_path / "a", [row])
    run_command("extract", source, tmp_path / "out", "--image", ",".join(row))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out" / "00000000.tif"), image)


def test_a_recipe_is_previewed_on_the_scale_of_its_input(store, tmp_path):
    source, recipe = store(images_of("12-bit gray")), "flip(1) | normalize"
    run_command("preview", source, "--recipe", recipe, "--out", tmp_path / "a.png")
    sheet = np.asarray(Image.open(tmp_path / "a.png"))[10:160].astype(int)
    assert np.abs(sheet[:, 10:160] - sheet[:, 319:169:-1]).max() <= 1


def test_a_given_range_is_the_previews_and_the_statistics(store, tmp_path):
    images = images_of("12-bit gray")
    given = store(images), "--value-range", "0,8190"
    assert as_json("preview", *given, "--out", tmp_path / "a.png")["notes"] == []
    tile = np.asarray(Image.open(tmp_path / "a.png"))[10:160, 10:160, :1]
    np.testing.assert_allclose(tile, images[0] / 8190 * 255, atol=0.51)
    (summary,) = as_json("inspect", *given, "--stats")["details"].values()
    np.testing.assert_allclose(summary["mean"], np.mean(images) / 8190)
    np.testing.assert_allclose(summary["std"], np.std(images) / 8190)


def test_drawings_on_transparency_are_shown_and_told_apart(tmp_path):
    drawings = np.zeros((3, SIDE, SIDE, 4), np.uint8)
    drawings[:, :, :, 3] = [textured(SIDE, SIDE, 1, seed)[:, :, 0] for seed in range(3)]
    source = write_records(tmp_path / "a", [image_row(encode(one, "PNG")) for one in drawings])
    assert as_json("verify", source)["warnings"] == []
    run_command("preview", source, "--out", tmp_path / "a.png")
    tile = np.asarray(Image.open(tmp_path / "a.png"))[10:160, 10:160, 0]
    np.testing.assert_array_equal(tile, 255 - drawings[0, :, :, 3])


def test_masks_are_read_as_the_runs_that_pycocotools_finds(tmp_path):
    coco = pytest.importorskip("pycocotools.mask")
    masks = [(textured(21, 34, 1, seed)[:, :, 0] > 128).astype(np.uint8) for seed in range(6)]
    masks += [np.zeros((21, 34), np.uint8), np.ones((21, 34), np.uint8)]
    row = detection_row(textured(21, 34), [[1, 1, 9, 9]] * len(masks))
    source = write_records(tmp_path / "a", [row | {"image/object/mask": list(map(png, masks))}])
    reader = SampleReader(split_of(tonearm.Dataset(source)), ["objects"], runs=True)
    for runs, mask in zip(reader.read(0)["objects"]["masks"], masks, strict=True):
        np.testing.assert_array_equal(runs.at(*np.indices(mask.shape)), mask)
    run_command("extract", source, tmp_path / "out")
    entries = json.loads((tmp_path / "out" / "instances_all.json").read_text())["annotations"]
    assert [entry["segmentation"]["counts"].encode() for entry in entries] == [
        coco.encode(np.asfortranarray(mask))["counts"] for mask in masks
    ]


def test_verify_finds_a_file_on_another_scale_that_the_sample_missed(tmp_path):
    pixels = [np.float32(textured(8, 8, seed=seed) / 255) for seed in range(300)]
    pixels[200] *= 255
    write_records(tmp_path / "a.tfrecord", [image_row(tiff(one)) for one in pixels])
    (warning,) = as_json("verify", tmp_path)["warnings"]
    assert "record 200" in warning
    assert "1 image with values far outside (0, 1)" in warning
