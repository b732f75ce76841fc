"""The five classic layouts open with no arguments."""

import numpy as np
import pytest

import tonearm
from support.images import encode, pillow_pixels, textured
from support.records import image_row, write_records
from support.suggestions import suggested


def assert_holds(data, images):
    assert len(data) == len(images)
    for (image, _), photo in zip(data, images, strict=True):
        np.testing.assert_array_equal(image, photo, strict=True)


def test_raw_pixels_of_varying_size(tmp_path):
    images = [textured(20 + n, 30 - n) for n in range(4)]
    # These two spell the start of a BMP file and of a JPEG.
    images[0][0, 0], images[1][0, 0] = (66, 77, 0), (255, 216, 255)
    assert_holds(tonearm.Dataset(write_records(tmp_path / "a", map(image_row, images))), images)


def write_cifar(path, images):
    return write_records(path, ({"image_raw": image.tobytes(), "label": 1} for image in images))


def test_raw_cifar_with_no_shape(tmp_path):
    images = [textured(32, 32, seed=seed) for seed in range(9)]
    write_cifar(tmp_path / "train.tfrecords", images[:6])
    write_cifar(tmp_path / "validation.tfrecords", images[6:])
    assert_holds(tonearm.Dataset(tmp_path, "train"), images[:6])
    assert_holds(tonearm.Dataset(tmp_path, "val"), images[6:])


def test_cifars_own_order_is_offered_and_never_guessed(tmp_path):
    images = [textured(32, 32, seed=seed) for seed in range(6)]
    path = write_cifar(tmp_path / "a", [image.transpose(2, 0, 1) for image in images])
    assert_holds(suggested(path, "channel by channel")[0], images)


def test_3072_bytes_of_another_shape_are_not_taken_for_cifar(tmp_path):
    images = [textured(48, 64, 1, seed) for seed in range(9)]
    assert_holds(suggested(write_cifar(tmp_path / "a", images), "shape", channels=1)[0], images)


@pytest.mark.parametrize("channels", [1, 3])
def test_noise_is_not_taken_for_planar(tmp_path, channels):
    noise = np.random.default_rng(0).integers(0, 256, (9, 32, 32, channels), dtype=np.uint8)
    images = noise.repeat(3 // channels, axis=3)
    assert_holds(tonearm.Dataset(write_cifar(tmp_path / "a", images)), images)


def test_a_shape_that_fits_no_record_is_refused_at_once(tmp_path):
    path = write_cifar(tmp_path / "a", [textured(32, 32)])
    with pytest.raises(tonearm.UsageError, match="do not fit their shape"):
        tonearm.Dataset(path, shape=(28, 28, 1), dtype="uint8", on_error="skip")


def test_slim_records_may_mix_raw_and_encoded(tmp_path):
    image = textured(9, 11)
    jpeg = encode(image)
    size = {"image/height": 9, "image/width": 11}
    rows = [
        {"image/encoded": image.tobytes(), "image/format": "raw"} | size,
        {"image/encoded": jpeg, "image/format": "jpg"} | size,
        {"image/encoded": encode(image, "PNG"), "image/format": "JPEG"},
    ]
    data = tonearm.Dataset(write_records(tmp_path / "a", rows))
    assert_holds(data, [image, pillow_pixels(jpeg), image])


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64"]
)
@pytest.mark.parametrize("order", ["HWC", "CHW", "HWC-BGR"])
def test_raw_pixels_as_the_user_describes_them(tmp_path, dtype, order):
    image = (textured(5, 7).astype(int) * 3 - 200).astype(dtype)
    stored = {"HWC": image, "CHW": image.transpose(2, 0, 1), "HWC-BGR": image[..., ::-1]}
    path = write_records(tmp_path / "a", [{"x": stored[order].tobytes(), "y": 4}])
    data = tonearm.Dataset(
        path, image="x", label="y", shape=(5, 7, 3), dtype=dtype, pixel_order=order
    )
    assert_holds(data, [image if dtype == "uint8" else image.astype(np.float32)])
    assert data[0][1] == 4


def test_raw_channels_become_rgb_or_gray(tmp_path):
    gray, rgba = textured(5, 7, 1), textured(5, 7, 4)
    path = write_records(tmp_path / "a", map(image_row, [gray, rgba]))
    assert_holds(tonearm.Dataset(path, channels=3), [gray.repeat(3, axis=2), rgba[..., :3]])
    luma = pillow_pixels(encode(rgba, "PNG"), "L")
    assert_holds(tonearm.Dataset(path, channels=1), [gray, luma])


@pytest.mark.parametrize(
    ("row", "remedy"),
    [
        ({"image": bytes(12_288)}, "shape="),
        ({"image": bytes(400), "height": 10, "width": 10}, "dtype="),
        ({"left": encode(textured(4, 4)), "right": encode(textured(4, 4))}, "image="),
        ({"text": "words"}, "read_examples"),
    ],
)
def test_what_no_convention_covers_names_the_argument_to_pass(tmp_path, row, remedy):
    with pytest.raises(tonearm.TonearmError, match=remedy):
        tonearm.Dataset(write_records(tmp_path / "a", [row]))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"h": 4}, "105 bytes, which is not 4x7x3"),
        ({"h": -5}, "size is given as -5x7"),
        ({"h": 2**40}, "over the limit"),
        ({"w": []}, "no height and width"),
        ({"image": []}, "no image under 'image'"),
        ({"image": [b"a", b"b"]}, "2 images"),
    ],
)
def test_a_record_that_breaks_the_layout_is_an_error(tmp_path, change, problem):
    row = image_row(textured(5, 7))
    data = tonearm.Dataset(write_records(tmp_path / "a", [row, row, row | change]))
    with pytest.raises(tonearm.RecordError, match=f"record 2 .*{problem}"):
        data[2]


@pytest.mark.parametrize("size", [(32, 32), (20, 45)])
@pytest.mark.parametrize(
    "pattern",
    [
        lambda y, x, c: (y * x.size + x) * 3 + c,
        lambda y, x, c: y % 2 * 200 + x * 0 + c * 0,
        lambda y, x, c: y * 4 + x * 0 + c * 20,
    ],
    ids=["ramp", "stripes", "sky"],
)
def test_drawn_patterns_do_not_overturn_the_usual_layouts(tmp_path, pattern, size):
    images = [(pattern(*np.ogrid[: size[0], : size[1], :3]) % 256).astype(np.uint8)] * 9
    assert_holds(tonearm.Dataset(write_records(tmp_path / "a", map(image_row, images))), images)
    if size == (32, 32):
        assert_holds(tonearm.Dataset(write_cifar(tmp_path / "b", images)), images)
