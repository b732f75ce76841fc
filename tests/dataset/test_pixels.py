"""Every band and every bit that is stored is read by default, on the range that it has."""

import io
import json
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.batches import images_of
from support.images import banded, encode, textured, to_pillow
from support.records import dataset_of, image_row, write_records
from support.suggestions import suggested
from support.tiff import tiff
from tonearm.targets import Mask, Paired

KEYS = ["B2", "B3", "B4", "B8", "B11"]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def deep(bands, seed=0):
    return banded(24, 40, bands, seed).astype(np.uint16) * 256 + banded(24, 40, bands, seed + 1)


def png16(pixels):
    def chunk(name, body):
        return (
            struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        )

    height, width, bands = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[bands])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def patches(count=4, height=24, width=40):
    return [banded(height, width, 5, seed).astype(np.float32) / 7 for seed in range(count)]


def band_rows(images):
    return [{key: p[..., n].ravel() for n, key in enumerate(KEYS)} | {"label": 0} for p in images]


def export(folder, rows, width=40, height=24):
    (folder / "scene-mixer.json").write_text(json.dumps({"patchDimensions": [width, height]}))
    (folder / "other.json").write_text(json.dumps({"patchDimensions": [height, width]}))
    return write_records(folder / "scene-00000.tfrecord", rows)


@pytest.mark.parametrize("bands", [1, 2, 4, 6, 13])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_raw_bands_are_kept(tmp_path, bands, dtype):
    images = [banded(24, 40, bands, seed).astype(dtype) for seed in range(3)]
    data = pickle.loads(pickle.dumps(dataset_of(tmp_path, images, channels="stored")))
    expected = np.stack(images).astype("uint8" if dtype == "uint8" else "float32")
    assert_same(data[1][0], expected[1])
    assert_same(data.sample(2)["image"], expected[2])
    assert_same(images_of(data), expected)


@pytest.mark.parametrize(
    ("shape", "planar", "sides", "problem"),
    [
        ((24, 40, 6), False, {"shape": [24, 40, 6]}, None),
        ((24, 40, 6), True, {"shape": [6, 24, 40]}, None),
        ((16, 16, 50), False, {"shape": [16, 16, 50]}, None),
        ((24, 40, 4), False, {"height": 24, "width": 40, "bands": 4}, None),
        ((24, 40, 2), False, {"height": 24, "width": 40, "bands": 2}, None),
        ((24, 40, 6), True, {"height": 24, "width": 40, "bands": 6}, "channel by channel"),
        ((24, 40, 5), False, {"height": 24, "width": 40}, "nothing gives their type"),
    ],
)
def test_bands_are_kept_by_default(tmp_path, shape, planar, sides, problem):
    images = [banded(*shape, seed) for seed in range(4)]
    stored = [p.transpose(2, 0, 1) if planar else p for p in images]
    path = write_records(tmp_path / "a", [{"image": p.tobytes()} | sides for p in stored])
    data = suggested(path, problem)[0] if problem else tonearm.Dataset(path)
    assert_same(data[3][0], images[3])


def test_a_constant_fourth_band_is_padding_and_a_rare_one_that_varies_is_never_lost(tmp_path):
    rgb = textured(24, 40)
    images = [np.dstack([rgb, np.full((24, 40), 255, np.uint8)])] * 500
    images[251] = banded(24, 40, 4)
    data = dataset_of(tmp_path, images, on_error="skip")
    assert_same(data[0][0], rgb)
    with pytest.raises(tonearm.RecordError, match=r'(?s)record 251 .*4 bands.*channels="stored"'):
        list(tonearm.Loader(data, 50))
    assert_same(tonearm.Dataset(tmp_path, channels="stored")[251][0], images[251])
    assert_same(tonearm.Dataset(tmp_path, channels=3)[251][0], images[251][..., :3])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(("extra", "bands"), [("unspecified", 4), ("unassalpha", 3)])
def test_a_tiff_says_whether_its_fourth_band_is_alpha(tmp_path, dtype, extra, bands):
    tifffile = pytest.importorskip("tifffile")
    white = {"uint8": 255, "uint16": 65535, "float32": 1}[dtype]
    pixels = (banded(24, 40, 4) / 255 * white).astype(dtype)
    tifffile.imwrite(tmp_path / "file", pixels, photometric="rgb", extrasamples=[extra])
    image, _ = dataset_of(tmp_path, [(tmp_path / "file").read_bytes()])[0]
    share = pixels[..., 3:] / white
    expected = pixels if bands == 4 else pixels[..., :3] * share + white * (1 - share)
    np.testing.assert_allclose(image, expected, atol=white / 255 * (bands == 3))


@pytest.mark.parametrize("writer", ["imagej", "ome", "planes", "rows"])
@pytest.mark.parametrize(("dtype", "bands"), [("uint8", 2), ("uint16", 5)])
def test_a_tiffs_pages_are_bands_where_it_says_so(tmp_path, writer, dtype, bands):
    tifffile = pytest.importorskip("tifffile")
    pixels = deep(bands).astype(dtype)
    stored = pixels if writer == "rows" else pixels.transpose(2, 0, 1)
    options = {writer: True, "metadata": {"axes": "CYX"}} if writer in ("imagej", "ome") else {}
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", stored, **options)
    tonearm.pack(tmp_path / "in", tmp_path / "out")
    for name in ("in", "out"):
        np.testing.assert_array_equal(tonearm.Dataset(tmp_path / name)[0][0], pixels)
    whole = (tmp_path / "in/a.tif").read_bytes()
    (tmp_path / "in/a.tif").write_bytes(whole[: pixels.nbytes * 9 // 10])
    if writer != "ome":
        with pytest.raises(tonearm.RecordError, match="cut short"):
            tonearm.Dataset(tmp_path / "in")[0]


def transparent_images():
    rgba = to_pillow(textured(24, 40, 4))
    yield from (encode(rgba, format, lossless=True) for format in ("PNG", "WEBP", "TIFF"))
    yield encode(rgba.convert("LA"), "PNG")
    yield encode(rgba.convert("RGB").quantize(16), "GIF", transparency=3)
    yield encode(rgba.convert("RGB").quantize(16), "PNG", transparency=bytes(range(0, 256, 16)))
    yield encode(rgba.convert("L"), "PNG", transparency=128)


@pytest.mark.parametrize("file", list(transparent_images()), ids=len)
@pytest.mark.parametrize("background", ["auto", (10, 200, 0), None])
def test_alpha_is_composited_as_pillow_does(tmp_path, file, background):
    image = Image.open(io.BytesIO(file)).convert("RGBA")
    if background:
        ground = Image.new("RGBA", image.size, "white" if background == "auto" else background)
        image = Image.alpha_composite(ground, image)
    data = dataset_of(tmp_path, [file], background=background)
    np.testing.assert_allclose(data[0][0], np.asarray(image)[..., :3] * 1.0, atol=1)
    assert_same(images_of(data, "crop(9, top=2, left=5)")[0], data[0][0][2:11, 5:14])


def test_a_pair_has_the_images_background(tmp_path):
    file = encode(textured(24, 40, 4), "PNG")
    path = write_records(tmp_path / "a", [{"image": file, "clean": file}])
    for background in ("auto", None):
        data = tonearm.Dataset(path, background=background, targets={"p": Paired("clean")})
        assert_same(data.sample(0)["p"], data[0][0])


@pytest.mark.parametrize(
    ("dtype", "largest", "white"),
    [
        ("float32", 1, 1),
        ("float16", 0.6, 1),
        ("float64", 255, 255),
        ("float32", 90, 255),
        ("int32", 255, 255),
        ("uint16", 200, 255),
        ("uint16", 4095, 65535),
    ],
)
def test_recipes_start_from_the_smallest_white_that_holds_the_values(
    tmp_path, dtype, largest, white
):
    image = (textured(24, 40) / 255 * largest).astype(dtype)
    data = dataset_of(tmp_path, [image])
    assert_same(data[0][0], image.astype(np.float32))
    np.testing.assert_allclose(images_of(data, "unit")[0], np.float32(image) / white, atol=1e-6)
    (normalized,) = images_of(data, "normalize(0.5, 0.25)")
    np.testing.assert_allclose(normalized, np.float32(image) / white * 4 - 2, atol=1e-5)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 3000), (-1000, 3000)])
def test_with_no_usual_white_only_a_recipe_that_needs_one_is_refused(tmp_path, low, high):
    image = np.float32(textured(24, 40) / 255 * (high - low) + low)
    assert_same(images_of(dataset_of(tmp_path, [image]), "flip(1)")[0], image[:, ::-1])
    options = {"dtype": "float32", "ask": lambda data: images_of(data, "unit")}
    (data,) = suggested(tmp_path, "black and white", **options)
    np.testing.assert_allclose(images_of(data, "unit")[0], textured(24, 40) / 255, atol=1e-3)


def test_12_bits_keep_their_levels_and_take_their_own_range(tmp_path):
    levels = np.arange(4096, dtype=np.uint16).reshape(64, 64, 1)
    (unit,) = images_of(dataset_of(tmp_path, [png16(levels)], channels=1), "unit")
    np.testing.assert_allclose(unit, levels / 65535, rtol=1e-6)
    ranged = {"channels": 1, "value_range": (0, 4095)}
    (unit,) = images_of(tonearm.Dataset(tmp_path, **ranged), "unit")
    np.testing.assert_allclose(unit, levels / 4095, rtol=1e-6)
    assert_same(tonearm.Dataset(tmp_path, dtype="uint8", **ranged)[0][0], np.uint8(levels >> 4))


@pytest.mark.parametrize("write", [png16, tiff])
def test_a_rare_file_of_another_depth_is_scaled_to_the_sets(tmp_path, write):
    wide, narrow = deep(3), textured(24, 40)
    files = [write(wide), encode(narrow, "PNG")]
    assert_same(dataset_of(tmp_path, files + files[1:] * 3)[0][0], np.uint8(wide >> 8))
    assert_same(dataset_of(tmp_path, files + files[:1] * 3)[1][0], np.float32(narrow) * 257)


def test_a_rare_file_of_floats_among_integers_is_not_read_as_black(tmp_path):
    usual, rare = png16(deep(3)), tiff(np.float32(deep(3) / 65535))
    data = dataset_of(tmp_path, [usual] * 200 + [rare] + [usual] * 99, on_error="skip")
    with pytest.raises(tonearm.RecordError, match=r"record 200.*floats, where"):
        list(tonearm.Loader(data, 50, "normalize"))


def test_a_record_with_other_bands_is_bad(tmp_path):
    images = [banded(24, 40, bands) for bands in (6, 6, 5, 6)]
    data = dataset_of(tmp_path, images, channels="stored")
    with pytest.raises(tonearm.RecordError, match="5 bands under 'image', where other records"):
        data[2]


def test_the_limit_on_bands(tmp_path):
    most = banded(4, 4, 512)
    assert_same(dataset_of(tmp_path / "a", [most], channels="stored")[0][0], most)
    with pytest.raises(tonearm.UsageError, match="512"):
        dataset_of(tmp_path / "b", [banded(4, 4, 513)], channels="stored")


@pytest.mark.parametrize(
    ("format", "bands"),
    [*(("PNG", n) for n in (1, 2, 3, 4)), ("JPEG", 1), ("JPEG", 3), ("TIFF", 4), ("BMP", 1)],
)
def test_files_keep_their_own_bands(tmp_path, format, bands):
    file = encode(textured(24, 40, bands), format)
    (tmp_path / "file").write_bytes(file)
    expected = np.atleast_3d(Image.open(tmp_path / "file"))
    data = dataset_of(tmp_path, [file], channels="stored")
    assert_same(data[0][0], expected)
    assert_same(images_of(data, "center_crop(8)")[0], expected[8:16, 16:24])


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize("write", [png16, tiff])
def test_16_bit_files_are_read_in_full(tmp_path, write, bands):
    pixels = deep(bands)
    data = dataset_of(tmp_path, [write(pixels)], channels="stored")
    assert_same(data[0][0], pixels.astype(np.float32))
    cut = tonearm.Dataset(tmp_path, channels="stored", dtype="uint8")[0][0]
    assert_same(cut, (pixels >> 8).astype(np.uint8))
    if bands in (1, 3):
        rgb = np.broadcast_to(pixels, (24, 40, 3)).astype(np.float32)
        assert_same(tonearm.Dataset(tmp_path)[0][0], rgb)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_16_bit_tiff_from_pillow(tmp_path, compression):
    pixels = deep(1)
    Image.fromarray(pixels[..., 0]).save(
        tmp_path / "file", "TIFF", compression=compression, tiffinfo={317: 2, 278: 5}
    )
    data = dataset_of(tmp_path, [(tmp_path / "file").read_bytes()], dtype="uint16", channels=1)
    assert_same(data[0][0], pixels.astype(np.float32))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize(("dtype", "predictor"), [("uint16", 2), ("int16", 1), ("float32", 3)])
def test_tiff_of_many_bands(tmp_path, order, planar, tile, dtype, predictor):
    pixels = deep(7).astype(dtype)
    file = tiff(pixels, order, planar, tile, predictor, deflate=True)
    data = dataset_of(tmp_path, [file])
    assert_same(data[0][0], pixels.astype(np.float32))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_without_its_bands(tmp_path, orientation):
    data = dataset_of(tmp_path, [tiff(textured(24, 40), deflate=True, orientation=orientation)])
    assert_same(tonearm.Dataset(tmp_path, channels="stored")[0][0], data[0][0])


def test_a_damaged_tiff_is_a_bad_record(tmp_path):
    whole = tiff(deep(7), deflate=True)
    data = dataset_of(tmp_path, [whole, whole[:40] + bytes(200) + whole[240:]])
    with pytest.raises(tonearm.RecordError, match="TIFF cannot be decoded"):
        data[1]


def test_an_earth_engine_export_loads_as_its_error_offers(tmp_path):
    photos = patches()
    ids = [banded(24, 40, 1, seed)[..., 0] // 50 for seed in range(4)]
    rows = band_rows(photos)
    for row, mask in zip(rows, ids, strict=True):
        row["landcover"] = mask.astype(np.float32).ravel()
    path = export(tmp_path, rows)
    assert_same(suggested(path, "Several features")[0][2][0], photos[2])
    data = tonearm.Dataset(path, image=KEYS[::-1], targets={"mask": Mask("landcover")})
    assert_same(data.sample(1)["mask"], ids[1])
    loader = tonearm.Loader(
        pickle.loads(pickle.dumps(data)),
        4,
        "vertical_flip(1)",
        fields=("image", "mask"),
        shuffle=False,
        cache="memory",
    )
    for _ in range(2):
        ((images, masks),) = loader
        assert_same(images, np.stack(photos)[:, ::-1, :, ::-1])
        assert_same(masks, np.stack(ids)[:, ::-1])


def test_bands_with_no_mixer_and_no_texture_are_offered_a_square(tmp_path):
    images = list(np.random.default_rng(0).random((3, 9, 9, 5), np.float32))
    data = suggested(write_records(tmp_path / "a", band_rows(images)), "Several features")[0]
    assert_same(data[1][0], images[1])


@pytest.mark.parametrize("length", [0, 480, 959, 1920])
def test_a_missing_or_short_band_is_a_bad_record(tmp_path, length):
    rows = band_rows(patches())
    rows[2]["B8"] = np.ones(length, np.float32)
    if not length:
        del rows[2]["B8"]
    data = tonearm.Dataset(export(tmp_path, rows), image=KEYS)
    with pytest.raises(tonearm.RecordError, match=r"record 2.*'B8'"):
        data[2]
    loader = tonearm.Loader(data, 4, fields=("index", "image"), on_error="skip")
    with pytest.warns(tonearm.TonearmWarning):
        ((indices, _),) = loader
    assert sorted(indices) == [0, 1, 3]


def test_files_and_raw_pixels_are_stacked(tmp_path):
    rgb, infrared = textured(24, 40), banded(24, 40, 1)
    row = {"rgb": encode(rgb, "PNG"), "nir": infrared.tobytes(), "h": 24, "w": 40, "label": 0}
    row["small"] = encode(infrared[:12], "PNG")
    path = write_records(tmp_path / "a", [row])
    assert_same(tonearm.Dataset(path, image=["nir", "rgb"])[0][0], np.dstack([infrared, rgb]))
    with pytest.raises(tonearm.RecordError, match="'small' is 12x40, but 'rgb' is 24x40"):
        tonearm.Dataset(path, image=["rgb", "small"])[0]


def test_a_paired_depth_map_keeps_16_bits(tmp_path):
    depth = deep(1)
    path = write_records(tmp_path / "a", [image_row(textured(24, 40)) | {"z": png16(depth)}])
    pair = Paired("z", channels="stored", dtype="uint16", keep_values=True)
    data = tonearm.Dataset(path, targets={"depth": pair})
    assert_same(data.sample(0)["depth"], depth.astype(np.float32))
    ((depths,),) = tonearm.Loader(data, 1, "flip(1) | normalize", fields=("depth",))
    assert_same(depths[0], depth[:, ::-1].astype(np.float32))
