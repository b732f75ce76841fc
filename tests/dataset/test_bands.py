"""Every band and every bit that is stored can be read."""

import json
import pickle
import re
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.batches import images_of
from support.cli import tonearm_command
from support.images import banded, encode, textured
from support.records import dataset_of, image_row, write_records
from support.shared import shared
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


def opened_as_offered(path):
    with pytest.raises(tonearm.TonearmError) as refusal:
        tonearm.Dataset(path)
    offer = re.search(r"pass ((?:image|channels)=\S.*?[\])\"])\.", str(refusal.value))[1]
    return tonearm.Dataset(path, **eval(f"dict({offer})"))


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


@pytest.mark.filterwarnings("ignore:Judging by their content")
@pytest.mark.parametrize(
    ("shape", "planar", "stated"),
    [
        ((24, 40, 6), False, {"shape": [24, 40, 6]}),
        ((24, 40, 6), True, {"shape": [6, 24, 40]}),
        ((24, 40, 6), True, {"height": 24, "width": 40, "bands": 6}),
        ((24, 40, 5), False, {"height": 24, "width": 40}),
        ((16, 16, 50), False, {"shape": [16, 16, 50]}),
    ],
)
def test_the_refusal_of_many_bands_offers_what_reads_them(tmp_path, shape, planar, stated):
    images = [banded(*shape, seed) for seed in range(4)]
    stored = [p.transpose(2, 0, 1) if planar else p for p in images]
    rows = [{"image": p.tobytes(), "label": 0} | stated for p in stored]
    assert_same(opened_as_offered(write_records(tmp_path / "a", rows))[3][0], images[3])


def test_a_record_with_other_bands_is_bad(tmp_path):
    images = [banded(24, 40, bands) for bands in (6, 6, 5, 6)]
    data = dataset_of(tmp_path, images, channels="stored")
    with pytest.raises(tonearm.RecordError, match="5 bands under 'image', where other records"):
        data[2]


def test_the_limit_on_bands(tmp_path):
    most = banded(4, 4, 512)
    assert_same(dataset_of(tmp_path / "a", [most], channels="stored")[0][0], most)
    with pytest.raises(tonearm.UsageError, match="limit is 512"):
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
    data = dataset_of(tmp_path, [write(pixels)], dtype="uint16", channels="stored")
    assert_same(data[0][0], pixels.astype(np.float32))
    with pytest.warns(tonearm.TonearmWarning, match='pass dtype="uint16"'):
        cut = tonearm.Dataset(tmp_path, channels="stored")[0][0]
    assert_same(cut, (pixels >> 8).astype(np.uint8))
    if bands in (1, 3):
        rgb = np.broadcast_to(pixels, (24, 40, 3)).astype(np.float32)
        assert_same(tonearm.Dataset(tmp_path, dtype="uint16")[0][0], rgb)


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
    data = dataset_of(tmp_path, [file], dtype="uint16", channels="stored")
    assert_same(data[0][0], pixels.astype(np.float32))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_without_its_bands(tmp_path, orientation):
    data = dataset_of(tmp_path, [tiff(textured(24, 40), deflate=True, orientation=orientation)])
    assert_same(tonearm.Dataset(tmp_path, channels="stored")[0][0], data[0][0])


def test_a_tiff_says_what_reads_it_and_when_it_is_damaged(tmp_path):
    whole = tiff(deep(7), deflate=True)
    with pytest.raises(tonearm.RecordError, match='7 bands need channels="stored"'):
        dataset_of(tmp_path, [whole, whole[:40] + bytes(200) + whole[240:]])[0]
    with pytest.raises(tonearm.RecordError, match="TIFF cannot be decoded"):
        tonearm.Dataset(tmp_path, channels="stored", dtype="uint16")[1]


def test_8_bit_files_and_recipes_are_warned_of_among_16_bits(tmp_path):
    data = dataset_of(tmp_path, [png16(deep(3)), encode(textured(24, 40))], dtype="uint16")
    with pytest.warns(tonearm.TonearmWarning, match=r"source=\(0, 65535\)"):
        images_of(data.subset([0]), "normalize")
    with pytest.warns(tonearm.TonearmWarning, match="8-bit files"):
        assert_same(data[1][0], tonearm.Dataset(tmp_path)[1][0].astype(np.float32))


def test_an_earth_engine_export_loads_as_its_error_offers(tmp_path):
    photos = patches()
    ids = [banded(24, 40, 1, seed)[..., 0] // 50 for seed in range(4)]
    rows = band_rows(photos)
    for row, mask in zip(rows, ids, strict=True):
        row["landcover"] = mask.astype(np.float32).ravel()
    path = export(tmp_path, rows)
    assert_same(opened_as_offered(path)[2][0], photos[2])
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
    data = opened_as_offered(write_records(tmp_path / "a", band_rows(images)))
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


def test_commands_take_bands(tmp_path):
    path = export(tmp_path, band_rows(patches()))
    assert "--image B2,B3,B4,B8,B11" in tonearm_command("preview", path, status=2).stderr
    shown = tonearm_command("inspect", path, "--stats", "--image", "B4", "--image", "B8").stdout
    assert "image=['B4', 'B8']" in shown
    tonearm_command("preview", path, "--image", ",".join(KEYS), "--out", tmp_path / "a.png")
    raw = write_records(tmp_path / "raw" / "a", [image_row(banded(24, 40, 6))])
    assert "no problems" in tonearm_command("verify", raw, "--channels", "stored").stdout
    tonearm_command("extract", raw, tmp_path / "files", "--channels", "stored")
    assert_same(np.load(next((tmp_path / "files").rglob("*.npy"))), banded(24, 40, 6))


def test_real_sets_load_as_their_errors_offer():
    variants = opened_as_offered(shared("data/annotated/records/six-channel-deepvariant"))
    assert variants[0][0].tobytes() == variants.column("image/encoded")[0]
    assert variants[0][0].shape == (100, 221, 6)
    scene = opened_as_offered(shared("data/annotated/records/earth-engine-8-bands"))
    assert_same(scene[0][0][..., 4], scene.column("nir_before").reshape(256, 256))
