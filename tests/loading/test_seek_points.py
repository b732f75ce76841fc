"""tonearm's own JPEG decoder gives libjpeg's pixels, from the top and from seek points."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tonearm
from support.batches import assert_same_batches, images_of, portable_code
from support.cli import tonearm_command
from support.images import encode, pillow_pixels, textured
from support.records import dataset_of, flipped, image_row, write_records
from tonearm import _native
from tonearm._audit.indexing import list_cache

CROPS = "random_resized_crop(48, scale=(0.02, 1))"
FIXTURE = Path(__file__).parents[1] / "fixtures" / "seek-v1"


def photo(seed, channels=3, **options):
    return encode(textured(150 + seed * 3, 201 + seed, channels, seed), quality=95, **options)


PHOTOS = [photo(seed, subsampling=seed % 3) for seed in range(6)] + [
    photo(6, channels=1),
    photo(7, optimize=True),
    photo(8, restart_marker_rows=2),
    photo(9, restart_marker_blocks=5, subsampling=0),
]
PROGRESSIVE = [photo(seed, subsampling=seed % 3, progressive=True) for seed in range(6)] + [
    photo(6, channels=1, progressive=True),
    encode(textured(170, 230), quality=20, progressive=True),
    photo(8, restart_marker_rows=2, progressive=True),
    photo(9, restart_marker_blocks=5, progressive=True),
]


@contextmanager
def counting():
    """How many windows were decoded by libjpeg, by tonearm from the top, and from seek points."""
    counts, before = [], _native.jpeg_counts()
    yield counts
    counts += [now - then for now, then in zip(_native.jpeg_counts(), before, strict=True)]


def epochs(data, recipe=CROPS, count=1):
    loader = tonearm.Loader(data, 5, recipe, shuffle=True)
    return [batch for _ in range(count) for batch in loader]


def by_libjpeg(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TONEARM_FAST_JPEG", "0")
        with counting() as counts:
            batches = epochs(*arguments)
    assert counts[1:] == [0, 0]
    return batches


@pytest.fixture
def data(tmp_path, cache):
    return dataset_of(tmp_path, PHOTOS)


def seek_file(cache):
    (path,) = cache.glob("*.seek")
    return path


@pytest.mark.parametrize("photos", [PHOTOS, PROGRESSIVE], ids=["baseline", "progressive"])
def test_the_second_epoch_starts_from_seek_points(tmp_path, cache, photos):
    data = dataset_of(tmp_path, photos)
    for expected_counts in ([0, 10, 0], [0, 0, 10]):
        with counting() as counts:
            images = images_of(data)
        assert counts == expected_counts
        for image, jpeg in zip(images, photos, strict=True):
            np.testing.assert_array_equal(image, pillow_pixels(jpeg))


@pytest.mark.parametrize("decode", ["", "decode('fast') | ", "decode(reduce=True) | "])
@pytest.mark.parametrize("channels", [1, 3])
def test_windows_are_libjpegs(tmp_path, cache, decode, channels):
    data = dataset_of(tmp_path, PHOTOS, channels=channels)
    expected = by_libjpeg(data, decode + CROPS, 12)
    with counting() as counts:
        assert_same_batches(epochs(data, decode + CROPS, 12), expected)
    assert counts[0] == 0
    assert counts[2] > 90
    with portable_code():
        assert_same_batches(epochs(data, decode + CROPS, 12), expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_progressive_windows_are_libjpegs(tmp_path, cache, channels):
    data = dataset_of(tmp_path, PROGRESSIVE, channels=channels)
    expected = by_libjpeg(data, CROPS, 8)
    with counting() as counts:
        assert_same_batches(epochs(data, CROPS, 8), expected)
    assert counts == [0, 10, 70]
    with portable_code():
        assert_same_batches(epochs(data, CROPS, 8), expected)


def test_a_progressive_jpeg_without_its_last_scan_is_left_to_libjpeg(tmp_path):
    jpeg = PROGRESSIVE[0][: PROGRESSIVE[0].rindex(b"\xff\xc4")] + b"\xff\xd9"
    with counting() as counts:
        (image,) = images_of(dataset_of(tmp_path, [jpeg]))
    assert counts == [1, 0, 0]
    np.testing.assert_array_equal(image, pillow_pixels(jpeg))


def test_seek_points_take_under_two_percent_and_are_cleared(data, cache, tmp_path):
    epochs(data)
    assert 0 < seek_file(cache).stat().st_size < 0.02 * sum(map(len, PHOTOS))
    tonearm_command("cache", "clear")
    assert not list(cache.glob("*.seek"))


def test_the_seek_points_of_a_set_with_kept_indexes_are_listed_under_its_name(tmp_path, cache):
    shard = write_records(tmp_path / "photos.tfrecord", map(image_row, PHOTOS))
    tonearm_command("index", shard)
    tonearm_command("cache", "clear")
    epochs(tonearm.Dataset(shard))
    assert seek_file(cache).exists()
    assert [cached.source for cached in list_cache().sets] == [str(tmp_path)]


def test_a_damaged_seek_file_changes_no_pixel(data, cache):
    expected = by_libjpeg(data)
    images_of(data)
    path = seek_file(cache)
    sound = path.read_bytes()
    used = np.flatnonzero(np.frombuffer(sound, np.uint8))
    damaged = [flipped(sound, at) for at in used[::41]]
    damaged += [sound[: len(sound) // 2], sound[8:] + sound[:8], sound[:300] + bytes(len(sound))]
    for content in damaged:
        path.write_bytes(content)
        with counting() as counts:
            assert_same_batches(epochs(data), expected)
        assert counts[1] > 0


def test_the_points_of_a_replaced_image_are_not_used(tmp_path, cache):
    size = max(map(len, PHOTOS))
    for jpeg in PHOTOS[0], PHOTOS[3]:
        # At the same place and of the same length, so that only the checksum tells them apart.
        data = dataset_of(tmp_path, [jpeg.ljust(size, b"\0")])
        with counting() as counts:
            np.testing.assert_array_equal(images_of(data)[0], pillow_pixels(jpeg))
        assert counts == [0, 1, 0]


def test_a_damaged_scan_stays_an_error_in_later_epochs(tmp_path, cache):
    at = len(PHOTOS[0]) * 3 // 4
    data = dataset_of(tmp_path, [PHOTOS[0], PHOTOS[0][:at] + b"\xff\x00" * 4 + PHOTOS[0][at:]])
    for _ in range(2):
        with pytest.raises(tonearm.RecordError, match=r"record 1 .*Huffman"):
            images_of(data, "crop(40)")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TONEARM_SEEK_POINTS", "0"),
        ("TONEARM_CACHE_LIMIT", "1 kB"),
        ("TONEARM_CACHE_DIR", "/dev/null/cache"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cache")
def test_loading_works_without_seek_points(tmp_path, cache, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    data = dataset_of(tmp_path, PHOTOS)
    expected = by_libjpeg(data, CROPS, 2)
    with counting() as counts:
        assert_same_batches(epochs(data, CROPS, 2), expected)
    assert counts == [0, 20, 0]
    assert not list(cache.glob("*.seek"))


def test_a_switch_is_zero_or_one(data, monkeypatch):
    monkeypatch.setenv("TONEARM_FAST_JPEG", "off")
    with pytest.raises(tonearm.TonearmError, match="TONEARM_FAST_JPEG"):
        epochs(data)


def test_other_images_get_no_seek_file(tmp_path, cache):
    epochs(dataset_of(tmp_path, [encode(textured(90, 90), "PNG")]))
    assert not list(cache.glob("*.seek"))


def test_index_finds_the_points_ahead(tmp_path, cache):
    for name, some in ("train-0", PHOTOS[:4]), ("train-1", PHOTOS[4:8]), ("test", PHOTOS[8:]):
        write_records(tmp_path / f"{name}.tfrecord", map(image_row, some))
    printed = tonearm_command("index", tmp_path, "--seek-points", "--json").stdout
    assert json.loads(printed)["seek_points"] == 10
    with counting() as counts:
        epochs(tonearm.Dataset(tmp_path, "train"))
    assert counts == [0, 0, 8]


def test_version_1_is_read(cache):
    data = tonearm.Dataset(FIXTURE / "photo.tfrecord")
    expected = by_libjpeg(data)
    epochs(data)
    shutil.copyfile(FIXTURE / "photo.seek", seek_file(cache))
    with counting() as counts:
        assert_same_batches(epochs(data, CROPS), expected)
    assert counts == [0, 0, 1]
