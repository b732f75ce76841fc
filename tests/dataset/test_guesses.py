"""What is inferred about images is right, or is refused with its cause, in every record."""

import pickle
import warnings

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.images import encode
from support.records import write_records

SIZE = {"height": 24, "width": 32}
JUDGED = pytest.mark.filterwarnings("ignore:Judging by their content")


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


def said_while_loading(data, recipe):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            list(tonearm.Loader(data, 16, recipe))
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("key", "other", "side"),
    [
        ("input", "gt", lambda p: np.uint8(p[..., :1] > 128)),
        ("pixels", "small", lambda p: p[::4, ::4]),
        ("x", "imageAnnotation", lambda p: p),
    ],
)
def test_raw_pixels_beat_a_mask_or_thumbnail(tmp_path, key, other, side):
    rows = (
        {key: photo(n).tobytes(), other: encode(side(photo(n)), "PNG")} | SIZE for n in range(6)
    )
    data = tonearm.Dataset(write_records(tmp_path / "a", rows))
    np.testing.assert_array_equal(data[2][0], photo(2))


@JUDGED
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
    np.testing.assert_array_equal(tonearm.Dataset(path, image="lr_image")[1][0], large[1][::2, ::2])
    np.testing.assert_array_equal(tonearm.Dataset(path, image="hr_image")[1][0], large[1])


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


@pytest.mark.parametrize("count", [2, 200])
@pytest.mark.parametrize("store", [chw, np.float32, lambda p: np.uint16(chw(p))])
def test_a_shard_is_read_in_its_own_layout(tmp_path, store, count):
    write_raw(tmp_path / "a.tfrecord", [photo(n) for n in range(20)] * 15)
    write_raw(tmp_path / "b.tfrecord", (store(photo(n)) for n in range(count)))
    with pytest.warns(tonearm.TonearmWarning, match="each is read in its own"):
        data = pickle.loads(pickle.dumps(tonearm.Dataset(tmp_path)))
    ((images, _),) = tonearm.Loader(data.subset([299, 300, 301]), 3, shuffle=False)
    np.testing.assert_array_equal(images, [photo(19), photo(0), photo(1)])


@JUDGED
@pytest.mark.parametrize(
    ("usual", "rare", "size", "remedy"),
    [
        (photo, chw(photo(1)), SIZE, "pixel_order="),
        (lambda n: chw(photo(n)), photo(1), SIZE, "pixel_order="),
        (gray, np.float32(gray(1)), SIZE, "dtype="),
        (lambda n: np.float32(gray(n)), np.int32(gray(1)), SIZE, "dtype="),
        (lambda n: np.uint16(gray(n)) * 8, np.uint16(gray(1)) * 250, SIZE, 'dtype="uint16"'),
        (photo, photo(1, 20, 20), {}, "shape="),
        (photo, photo(1, 32, 24), {}, "shape="),
        (photo, photo(1, channels=5), SIZE, "other bands"),
    ],
)
def test_a_rare_record_that_contradicts_a_guess_is_not_skipped(tmp_path, usual, rare, size, remedy):
    images = [usual(n) for n in range(20)] * 25
    images[251] = rare
    data = tonearm.Dataset(write_raw(tmp_path / "a", images, size), on_error="skip")
    with pytest.raises(tonearm.RecordError, match=f"record 251 .*{remedy}"):
        list(tonearm.Loader(data, 50))


@JUDGED
@pytest.mark.parametrize(
    "store",
    [
        lambda p: np.uint16(p) * 250,
        lambda p: np.int16(p) * 8 - 1000,
        lambda p: np.int8(np.int16(p) - 128),
    ],
)
def test_values_settle_the_sign(tmp_path, store):
    data = tonearm.Dataset(
        write_raw(tmp_path / "a", (store(gray(n)) for n in range(12))), channels=1
    )
    np.testing.assert_array_equal(data[4][0], store(gray(4)))


def test_saturated_pixels_leave_the_sign_open(tmp_path):
    images = (np.where(gray(n) > 180, 65535, np.uint16(gray(n))).astype("u2") for n in range(12))
    with pytest.raises(tonearm.UsageError, match=r'(?s)"uint16".*"int16"'):
        tonearm.Dataset(write_raw(tmp_path / "a", images))


@JUDGED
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
    data = tonearm.Dataset(write_raw(tmp_path / "a", map(make, range(30)), {}), channels=1)
    np.testing.assert_array_equal(data[4][0], make(4))


@pytest.mark.parametrize("bands", [2, 5, 6])
@pytest.mark.parametrize(
    "size", [lambda c: SIZE | {"bands": c}, lambda c: {"shape": [24, 32, c]}, lambda c: SIZE]
)
def test_other_band_counts_are_refused_at_open(tmp_path, bands, size):
    path = write_raw(tmp_path / "a", (photo(n, channels=bands) for n in range(8)), size(bands))
    with pytest.raises(tonearm.UsageError, match=f"{bands} bands"):
        tonearm.Dataset(path)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_one_sixteen_bit_file_gives_one_warning(tmp_path, kind):
    Image.fromarray(np.uint16(gray(0)[..., 0]) * 9).save(tmp_path / "wide", kind)
    rows = [{"image": encode(photo(0, channels=4), kind)}] * 100
    assert not said_while_loading(tonearm.Dataset(write_records(tmp_path / "a", rows)), None)
    rows[77] = {"image": (tmp_path / "wide").read_bytes()}
    (said,) = said_while_loading(tonearm.Dataset(write_records(tmp_path / "b", rows)), None)
    assert "16-bit" in said


@pytest.mark.parametrize("unit_records", [1, 100])
@pytest.mark.parametrize(
    ("recipe", "count"),
    [
        ("imagenet_eval(16, 20)", 1),
        ("unit", 1),
        ("flip", 0),
        ("standardize", 0),
        ("value_range(0, 255, source=(0, 1)) | normalize", 0),
    ],
)
def test_unit_floats_warn_only_where_white_is_255(tmp_path, unit_records, recipe, count):
    usual = np.float32(photo(0))
    images = [usual] * (100 - unit_records) + [usual / 255] * unit_records
    said = said_while_loading(
        tonearm.Dataset(write_raw(tmp_path / "a", images), dtype="f4"), recipe
    )
    assert ["source=(0, 1)" in message for message in said] == [True for _ in range(count)]


@JUDGED
@pytest.mark.parametrize("channels", [1, 3])
def test_small_integers_of_both_signs_are_not_taken_for_bands(tmp_path, channels):
    images = [np.int32(photo(n, channels=channels)) - 120 for n in range(6)]
    data = tonearm.Dataset(write_raw(tmp_path / "a.tfrecord", images), channels=channels)
    np.testing.assert_array_equal(data[3][0], images[3])


@pytest.mark.parametrize("scale", [1, 255])
def test_big_endian_floats_are_refused(tmp_path, scale):
    path = write_raw(tmp_path / "a.tfrecord", [(photo(n) / scale).astype(">f4") for n in range(6)])
    with pytest.raises(tonearm.UsageError, match="big-endian"):
        tonearm.Dataset(path)
