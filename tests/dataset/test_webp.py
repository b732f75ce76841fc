"""The core decodes still WebP itself, with Pillow's pixels, whichever window is wanted."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import tonearm
from support.batches import assert_same_batches, images_of
from support.images import encode, pillow_pixels, textured
from support.records import dataset_of
from tonearm import _native
from tonearm._image_formats import Decoder

LOSSY = encode(textured(201, 233), "WEBP", quality=95)
LOSSLESS = encode(textured(90, 111), "WEBP", lossless=True)
ALPHA = encode(textured(90, 111, 4), "WEBP")
CROPS = "random_resized_crop(24, scale=(0.001, 1))"


@pytest.fixture
def no_pillow(monkeypatch):
    monkeypatch.delattr(Decoder, "decode")


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(textured(130, 150), "WEBP", quality=95, exif=exif)


def epochs(data, count):
    loader = tonearm.Loader(data, 4, CROPS)
    return [batch for _ in range(count) for batch in loader]


@pytest.mark.parametrize("channels", [1, 3])
def test_windows_are_those_of_pillows_pixels(tmp_path, cache, no_pillow, channels):
    files = [LOSSY, LOSSLESS, ALPHA] * 4
    copies = [encode(Image.open(io.BytesIO(file)), "PNG") for file in files[:3]] * 4
    webps = dataset_of(tmp_path / "webp", files, channels=channels)
    pngs = dataset_of(tmp_path / "png", copies, channels=channels)
    assert_same_batches(epochs(webps, 10), epochs(pngs, 10))
    (marks,) = cache.glob("*.seek")
    assert any(marks.read_bytes())


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_exif_orientation(tmp_path, no_pillow, orientation):
    file = turned(orientation)
    (tmp_path / "0.webp").write_bytes(file)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    np.testing.assert_array_equal(tonearm.Dataset(tmp_path)[0][0], expected)
    assert _native.examine([file]) == [(130, 150, orientation)]
    assert _native.headers_of_files([bytes(tmp_path / "0.webp")]) == [(130, 150, orientation, 3, 8)]


def test_a_header_needs_only_the_start_unless_exif_follows():
    assert _native.header(LOSSY[:64]) == (201, 233, 1, 3, 8)
    assert _native.header(ALPHA) == (90, 111, 1, 4, 8)
    assert _native.header(turned(6)[:4096]) is None


def test_an_animation_gives_its_first_frame(tmp_path):
    second = Image.fromarray(textured(40, 50, seed=1))
    file = encode(textured(40, 50), "WEBP", save_all=True, append_images=[second])
    np.testing.assert_array_equal(images_of(dataset_of(tmp_path, [file]))[0], pillow_pixels(file))


@pytest.mark.parametrize("intact", [LOSSY, LOSSLESS], ids=["lossy", "lossless"])
def test_damage_below_the_window_is_refused_in_every_epoch(tmp_path, cache, intact):
    # The lengths are put right, so that only decoding the last rows shows the loss.
    body = intact[20 : len(intact) * 9 // 20 * 2]
    sizes = [(len(body) + extra).to_bytes(4, "little") for extra in (12, 0)]
    bad = b"RIFF" + sizes[0] + intact[8:16] + sizes[1] + body
    assert ["WebP cannot be decoded" in p for p in _native.examine([bad, intact[:-9]])] == [
        True
    ] * 2
    data = dataset_of(tmp_path, [intact, bad])
    for _ in range(2):
        with pytest.raises(tonearm.RecordError, match=r"record 1 .*WebP cannot be decoded"):
            images_of(data, "crop(4, top=0, left=0)")
