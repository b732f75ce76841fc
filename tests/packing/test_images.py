"""What is stored for each kind of image."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import tonearm
from support import reference
from support.images import encode, pillow_pixels, textured, to_pillow

IMAGE = textured(40, 60)


def pack_one(out, data, **options):
    result = tonearm.pack([(data, 0)], out, **options)
    (row,) = tonearm.read_examples(out)
    return result, row, tonearm.Dataset(out)[0][0]


def opened(row):
    return Image.open(io.BytesIO(row["image/encoded"][0]))


@pytest.mark.parametrize("format", ["GIF", "BMP", "TIFF"])
def test_other_formats_become_png_without_loss(out, format):
    data = encode(IMAGE, format)
    result, row, pixels = pack_one(out, data)
    assert (result.converted, row["image/format"], opened(row).format) == (1, [b"png"], "PNG")
    np.testing.assert_array_equal(pixels, pillow_pixels(data))


def test_webp_keeps_its_bytes(out):
    data = encode(IMAGE, "WEBP")
    result, row, pixels = pack_one(out, data)
    assert (result.converted, row["image/format"], row["image/encoded"]) == (0, [b"webp"], [data])
    np.testing.assert_array_equal(pixels, pillow_pixels(data))


@pytest.mark.parametrize("stored", [textured(9, 9, 4), textured(9, 9, 1)[..., 0] * np.uint16(251)])
def test_conversion_keeps_alpha_and_sixteen_bits(out, stored):
    _, row, _ = pack_one(out, encode(Image.fromarray(stored), "TIFF"))
    np.testing.assert_array_equal(opened(row), stored)


def test_an_animation_is_counted_for_losing_its_later_frames(out):
    data = encode(IMAGE, "GIF", save_all=True, append_images=[to_pillow(IMAGE[::-1])])
    result, _, pixels = pack_one(out, data)
    assert result.first_frame_only == 1
    np.testing.assert_array_equal(pixels, pillow_pixels(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("layout", ["slim", "scene"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_photos_are_stored_as_a_viewer_shows_them(out, format, layout, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(IMAGE, format, exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    result, row, pixels = pack_one(out, data, layout=layout)
    # A TIFF's orientation is part of how it is decoded.
    assert result.turned_upright == (orientation != 1 and format != "TIFF")
    is_lossy = (format, layout) == ("JPEG", "slim") and orientation != 1
    assert np.abs(pixels * 1.0 - shown).mean() <= (2 if is_lossy else 0)
    if layout == "slim":
        assert (row["image/height"][0], row["image/width"][0]) == shown.shape[:2]
        assert opened(row).getexif().get(0x0112, 1) == 1


@pytest.mark.parametrize(
    ("source", "options", "stored"),
    [
        ("JPEG", {}, "JPEG"),
        ("PNG", {}, "PNG"),
        ("PNG", {"quality": 95}, "JPEG"),
        ("BMP", {}, "PNG"),
    ],
)
def test_max_side_shrinks_the_longer_side(out, source, options, stored):
    large = reference.resize(IMAGE[:8, :12], 200, 300, 1)
    result, row, pixels = pack_one(out, encode(large, source), max_side=150, **options)
    assert (result.shrunk, opened(row).format, row["image/width"][0]) == (1, stored, 150)
    assert np.abs(pixels * 1.0 - reference.resize(large, 100, 150, 1)).mean() < 3


@pytest.mark.parametrize("options", [{"max_side": 60}, {"quality": 99}])
def test_what_needs_no_shrinking_is_left_alone(out, options):
    data = encode(IMAGE, quality=60)
    result, row, _ = pack_one(out, data, **options)
    assert (result.shrunk, row["image/encoded"]) == (0, [data])


def test_quality_alone_makes_a_photo_smaller(out):
    data = encode(IMAGE, quality=98)
    result, row, pixels = pack_one(out, data, quality=50)
    assert (result.shrunk, pixels.shape) == (1, IMAGE.shape)
    assert len(row["image/encoded"][0]) < len(data) / 2


@pytest.mark.parametrize(
    ("layout", "keys"),
    [("raw", "image_raw height width depth label"), ("scene", "image h w c label")],
)
def test_raw_layouts(out, layout, keys):
    data = encode(IMAGE)
    _, row, _ = pack_one(out, data, layout=layout)
    expected = [pillow_pixels(data).tobytes(), 40, 60, 3, 0]
    assert {key: values[0] for key, values in row.items()} == dict(
        zip(keys.split(), expected, strict=True)
    )


def test_our_own_raw_pixels_are_never_taken_for_planar(out):
    scrambled = IMAGE.transpose(2, 0, 1).reshape(IMAGE.shape)
    np.testing.assert_array_equal(pack_one(out, scrambled, layout="raw")[2], scrambled)


@pytest.mark.parametrize("options", [{}, {"quality": 80}, {"layout": "raw"}])
def test_shrinking_keeps_transparency_and_shows_no_hidden_colour(tmp_path, options):
    alpha = np.repeat(np.uint8([0, 255]), 1200).reshape(40, 60, 1)
    shrunk = []
    for name, colours in {"hidden": IMAGE, "plain": IMAGE * (alpha > 0)}.items():
        data = encode(np.dstack([colours, alpha]), "PNG")
        shrunk.append(pack_one(tmp_path / name, data, max_side=30, **options)[2])
    np.testing.assert_array_equal(*shrunk)
    assert (shrunk[0][:5] == 255).all()
    expected = to_pillow(IMAGE).resize((30, 20), Image.Resampling.LANCZOS)
    np.testing.assert_array_equal(shrunk[0][15:], np.asarray(expected)[15:])


@pytest.mark.parametrize("kind", ["miniswhite", "separated", "rgb"])
def test_deep_tiffs_of_ink_or_with_alpha_look_as_in_a_viewer(kind, src, out):
    tifffile = pytest.importorskip("tifffile")
    values = np.random.default_rng(0).integers(0, 65536, (6, 8, 4), np.uint16)
    colours, last = values[:, :, :3] / 65535, values[:, :, 3:] / 65535
    stored, options, expected = {
        "miniswhite": (values[:, :, 3], {}, (1 - last).repeat(3, 2)),
        "separated": (values, {}, (1 - colours) * (1 - last)),
        "rgb": (values / np.float32(65535), {"extrasamples": [2]}, colours * last + 1 - last),
    }[kind]
    src.mkdir(exist_ok=True)
    tifffile.imwrite(src / "a.tif", stored, photometric=kind, **options)
    tonearm.pack(src, out)
    for data in map(tonearm.Dataset, (src, out)):
        white = data.schema.image.value_range[1]
        np.testing.assert_allclose(data[0][0] / white, expected, atol=1e-4)
