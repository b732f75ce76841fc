"""Raw pixels are read by convention, or are refused with arguments that read them rightly."""

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.images import encode
from support.records import write_records
from support.shared import shared
from support.suggestions import suggested

SIZE = {"height": 24, "width": 32}


def photo(seed, height=24, width=32, channels=3):
    """Smooth at the scale of a few pixels, with bands that are alike."""
    rng = np.random.default_rng(seed)

    def field(cell):
        coarse = rng.random((height // cell + 2, width // cell + 2), np.float32)
        return np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))

    base = 0.5 * field(10) + 0.25 * field(5)
    bands = np.stack([base + 0.25 * field(12) for _ in range(channels)], axis=-1)
    return (bands * 255 + rng.normal(0, 1, bands.shape)).clip(0, 255).astype(np.uint8)


def gray(seed):
    return photo(seed, channels=1)


def chw(image):
    return image.transpose(2, 0, 1)


def write_raw(path, images, size=SIZE):
    return write_records(path, ({"image": image.tobytes()} | size for image in images))


@pytest.mark.parametrize(
    ("key", "other", "side"),
    [("input", "gt", np.s_[..., :1]), ("pixels", "small", np.s_[::4, ::4])],
)
def test_a_file_beside_raw_pixels_is_never_taken_for_the_image(tmp_path, key, other, side):
    rows = (
        {key: photo(n).tobytes(), other: encode(photo(n)[side], "PNG")} | SIZE for n in range(6)
    )
    data = suggested(write_records(tmp_path / "a", rows), "Several features")[0]
    np.testing.assert_array_equal(data[2][0], photo(2))


@pytest.mark.parametrize("other", ["mask", "imageAnnotation", "thumbnail"])
def test_a_file_that_is_named_as_a_mask_or_thumbnail_is_no_rival(tmp_path, other):
    rows = ({"x": photo(n).tobytes(), other: encode(photo(9), "PNG")} | SIZE for n in range(6))
    data = tonearm.Dataset(write_records(tmp_path / "a", rows))
    np.testing.assert_array_equal(data[2][0], photo(2))


@pytest.mark.parametrize(
    "shapes",
    [
        {"hr_shape": [64, 64, 3], "lr_shape": [32, 32, 3]},
        {"height": 64, "width": 64, "lrHeight": 32, "lrWidth": 32},
        {"height": 64, "width": 64},
    ],
)
def test_an_image_does_not_take_anothers_shape(tmp_path, shapes):
    large = [np.float32(photo(n, 64, 64)) for n in range(8)]
    rows = ({"hr_image": p.tobytes(), "lr_image": p[::2, ::2].tobytes()} | shapes for p in large)
    path = write_records(tmp_path / "a", rows)
    for key, step in {"lr_image": 2, "hr_image": 1}.items():
        data = suggested(path, "raw pixels", image=key)[0]
        np.testing.assert_array_equal(data[1][0], large[1][::step, ::step])


@pytest.mark.parametrize(
    ("store", "claim", "arguments"),
    [
        (lambda p: {"image/encoded": p.tobytes()}, "jpeg", {"shape": (24, 32, 3)}),
        (lambda p: {"image/encoded": p.tobytes()} | SIZE, "png", {}),
        (lambda p: {"image/encoded": encode(p, "PNG")} | SIZE, "raw", {}),
    ],
)
def test_a_wrong_format_is_overruled(tmp_path, store, claim, arguments):
    rows = (store(photo(n)) | {"image/format": claim} for n in range(6))
    data = tonearm.Dataset(write_records(tmp_path / "a", rows), **arguments)
    np.testing.assert_array_equal(data[3][0], photo(3))


@pytest.mark.parametrize("count", [1, 200])
def test_shards_in_two_orders_are_refused_and_can_be_concatenated(tmp_path, count):
    a = write_raw(tmp_path / "a.tfrecord", [photo(n) for n in range(20)] * 15)
    b = write_raw(tmp_path / "b.tfrecord", (chw(photo(n)) for n in range(count)))
    with pytest.raises(tonearm.SchemaError, match="some were stored channel by channel"):
        tonearm.Dataset(tmp_path)
    data = tonearm.concat([tonearm.Dataset(a), tonearm.Dataset(b, pixel_order="CHW")])
    ((images, _),) = tonearm.Loader(data.subset([299, 300]), 2)
    np.testing.assert_array_equal(images, [photo(19), photo(0)])


@pytest.mark.parametrize("options", [{}, {"shape": (24, 32, 3)}])
def test_planes_are_never_read_as_interleaved_unless_that_is_confirmed(tmp_path, options):
    path = write_raw(tmp_path / "a", (chw(photo(n)) for n in range(6)))
    planar, confirmed = suggested(path, "channel by channel", **options)
    np.testing.assert_array_equal(planar[2][0], photo(2))
    assert confirmed[2][0].tobytes() == chw(photo(2)).tobytes()


@pytest.mark.parametrize(
    ("sides", "problem"),
    [
        ({"size": [32, 24]}, "swapped"),
        ({"height": 32, "width": 24}, "swapped"),
        ({"height": 48, "width": 16}, "line up at a width of 32"),
    ],
)
def test_sides_that_the_pixels_contradict_are_refused(tmp_path, sides, problem):
    data = suggested(write_raw(tmp_path / "a", map(photo, range(12)), sides), problem)[0]
    np.testing.assert_array_equal(data[2][0], photo(2))


def test_swapped_keys_serve_images_of_many_sizes(tmp_path):
    images = [photo(n, 24 + n, 40 + 3 * n) for n in range(8)]
    rows = ({"image": p.tobytes(), "h": p.shape[1], "w": p.shape[0]} for p in images)
    data = suggested(write_records(tmp_path / "a", rows), "swapped")[0]
    np.testing.assert_equal([image for image, _ in data], images)


@pytest.mark.parametrize("rare", [np.float32(gray(1)), photo(1, channels=5)], ids=["type", "bands"])
def test_a_rare_record_with_more_bytes_a_pixel_is_not_skipped(tmp_path, rare):
    images = [gray(n) for n in range(20)] * 25
    images[251] = rare
    data = tonearm.Dataset(write_raw(tmp_path / "a", images), on_error="skip")
    with pytest.raises(tonearm.RecordError, match=r"record 251 .*bands"):
        list(tonearm.Loader(data, 50))


@pytest.mark.parametrize(
    "store",
    [
        lambda p: np.uint16(p) * 250,
        lambda p: np.int16(p) * 8 - 1000,
        lambda p: np.int8(np.int16(p) - 128),
        lambda p: np.int32(p) - 120,
        lambda p: np.float16(p / 255),
        np.float32,
        np.float64,
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_first_type_that_is_offered_is_the_true_one(tmp_path, store, channels):
    images = [store(photo(n, channels=channels)) for n in range(12)]
    data = suggested(write_raw(tmp_path / "a", images), "their type", channels=channels)[0]
    np.testing.assert_array_equal(data[4][0], images[4])


def test_saturated_pixels_leave_the_sign_open(tmp_path):
    images = (np.where(gray(n) > 180, 65535, np.uint16(gray(n))).astype("u2") for n in range(12))
    with pytest.raises(tonearm.UsageError, match=r'(?s)"uint16".*"int16"'):
        tonearm.Dataset(write_raw(tmp_path / "a", images))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.uint8(photo(n, 24, 24, 1) > 128) * 255,
        lambda n: photo(n, 16, 400, 1),
        lambda n: photo(n, 32, 96, 1),
        lambda n: np.uint16(gray(n)) * 257,
    ],
)
def test_small_and_wide_gray_images_keep_their_shape(tmp_path, make):
    data = suggested(write_raw(tmp_path / "a", map(make, range(30)), {}), "shape", channels=1)[0]
    np.testing.assert_array_equal(data[4][0], make(4))


@pytest.mark.parametrize(
    ("store", "arguments"),
    [
        (lambda p: p, {"shape": (24, 32, 3)}),
        (chw, {"shape": (24, 32, 3), "pixel_order": "CHW"}),
        (np.float32, {"shape": (24, 32, 3), "dtype": "float32"}),
    ],
)
def test_a_suggestion_has_only_what_is_needed(tmp_path, store, arguments):
    with pytest.raises(tonearm.SchemaError) as caught:
        tonearm.Dataset(write_raw(tmp_path / "a", (store(photo(n)) for n in range(9)), {}))
    assert caught.value.suggestions[0] == arguments


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("size", "dtype"),
    [((28, 28), "uint8"), ((32, 32), "float32"), ((64, 64), "uint8"), ((48, 96), "int16")],
)
def test_real_photos_with_no_shape_are_read_by_the_first_suggestion(
    tmp_path, channels, size, dtype
):
    files = sorted(shared("data/imagenet-sample").iterdir())[size[0] :: 40]
    mode = "L" if channels == 1 else "RGB"
    photos = [np.atleast_3d(Image.open(f).convert(mode).resize(size[::-1])) for f in files]
    for axes in ((0, 1, 2), (2, 0, 1))[: 1 + (channels > 1)]:
        path = write_raw(tmp_path / "a", (p.astype(dtype).transpose(axes) for p in photos), {})
        data = suggested(path, "shape", channels=channels)[0]
        np.testing.assert_array_equal(data[1][0], photos[1])


@pytest.mark.parametrize("scale", [1, 255])
def test_big_endian_floats_are_refused(tmp_path, scale):
    path = write_raw(tmp_path / "a.tfrecord", [(photo(n) / scale).astype(">f4") for n in range(6)])
    with pytest.raises(tonearm.UsageError, match="big-endian"):
        tonearm.Dataset(path)
