"""A JPEG whose decoder has seen a fault is a bad record, and one with stray bytes is not."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.batches import images_of
from support.images import encode, pillow_pixels, textured
from support.records import dataset_of
from tonearm import _native

# Made by scripts/jpeg_fixtures.py.
FIXTURES = Path(__file__).parents[1] / "fixtures" / "jpeg"
END = b"\xff\xd9"

KINDS = {
    "baseline": encode(textured(96, 128), quality=90),
    "restarts": encode(textured(96, 128), quality=90, restart_marker_rows=2),
    "progressive": encode(textured(96, 128), quality=90, progressive=True),
    # libjpeg reads these two itself, and the gray one is long enough for its fast path.
    "small": encode(textured(32, 48), quality=80),
    "small gray": encode(textured(56, 64, 1), quality=80),
}
each_kind = pytest.mark.parametrize("sound", KINDS.values(), ids=KINDS)


def scan_start(jpeg):
    header = jpeg.index(b"\xff\xda") + 2
    return header + int.from_bytes(jpeg[header : header + 2])


def with_height(jpeg, height):
    at = re.search(rb"\xff[\xc0\xc2\xc9]", jpeg).start() + 5
    return jpeg[:at] + height.to_bytes(2) + jpeg[at + 2 :]


def assert_damaged(folder, sound, bad, words):
    assert re.search(words, _native.examine([bad])[0])
    data = dataset_of(folder, [sound, bad])
    with pytest.raises(tonearm.RecordError, match=f"record 1 .*({words})"):
        images_of(data, "resize(16)")


@each_kind
def test_a_code_that_is_in_no_table(tmp_path, sound):
    at = scan_start(sound)
    assert_damaged(tmp_path, sound, sound[:at] + b"\xff\x00" * 4 + sound[at:], "bad Huffman code")


@pytest.mark.parametrize("kind", [*KINDS, "arithmetic"])
def test_scan_data_that_is_left_over(tmp_path, kind):
    sound = KINDS.get(kind) or (FIXTURES / "arithmetic.jpg").read_bytes()
    assert_damaged(tmp_path, sound, with_height(sound, 16), "left over|extraneous")


def test_a_block_with_too_many_coefficients(tmp_path):
    sound = encode(textured(8, 8, 1), comment=b"." * 2048)
    # In the standard tables: no change of DC, then sixteen zeros three times, then fifteen and a 1.
    bits = "00" + "11111111001" * 3 + "1111111111110101" + "1" + "1111"
    scan = int(bits, 2).to_bytes(7).replace(b"\xff", b"\xff\x00")
    assert_damaged(tmp_path, sound, sound[: scan_start(sound)] + scan + END, "over 64 coeff")


def test_a_missing_progressive_scan(tmp_path):
    sound = KINDS["progressive"]
    second, third = [found.start() for found in re.finditer(b"\xff\xda", sound)][1:3]
    tables = sound.rindex(b"\xff\xc4", second, third)
    assert_damaged(tmp_path, sound, sound[:second] + sound[tables:], "progression")


@each_kind
def test_most_overwritten_scans_are_found(sound):
    rng = np.random.default_rng(0)
    places = rng.integers(scan_start(sound), len(sound) - 20, 100)
    # With no 0xFF, since any decoder notices a marker.
    noise = rng.integers(0, 255, (100, 16), np.uint8)
    files = [
        sound[:at] + bytes(new) + sound[at + 16 :] for at, new in zip(places, noise, strict=True)
    ]
    assert sum(isinstance(info, str) for info in _native.examine(files)) > 45


@each_kind
def test_stray_bytes_are_not_damage(tmp_path, sound):
    tables, parameters = sound.index(b"\xff\xdb"), scan_start(sound) - 3
    strays = [b"\0", bytes(7), bytes(5000), b"\xff" * 9, b" " * 99, b"\x12\x34", b"camera model 7"]
    files = [sound[:-2] + stray + END for stray in strays]
    files += [sound + bytes(range(256)), sound + sound]
    files.append(sound[:tables] + bytes(range(99)) + sound[tables:])
    files += [re.sub(rb"(?=\xff[\xd0-\xd7])", pad, sound) for pad in (b"\0", bytes(50), b"\xff")]
    if sound is not KINDS["progressive"]:
        files.append(sound[:parameters] + bytes(3) + sound[parameters + 3 :])
    assert [info for info in _native.examine(files) if isinstance(info, str)] == []
    for image, _ in dataset_of(tmp_path, files):
        np.testing.assert_array_equal(image, pillow_pixels(sound))


def test_a_cameras_spare_rows_are_not_damage(tmp_path):
    jpeg = with_height(encode(textured(64, 320)), 48)
    np.testing.assert_array_equal(dataset_of(tmp_path, [jpeg])[0][0], pillow_pixels(jpeg))


@pytest.mark.parametrize("sampling", ["4x2", "2x4"])
def test_a_reduced_window_of_rare_chroma_sampling(tmp_path, sampling):
    jpeg = (FIXTURES / f"sampling-{sampling}.jpg").read_bytes()
    data = dataset_of(tmp_path, [jpeg])
    for left in (0, 48, 96):
        window = f"crop((32, 64), top=0, left={left}) | resize((8, 16))"
        (reduced,) = images_of(data, f"decode(reduce=True) | {window}")
        # Without its end marker last, a file is decoded whole.
        (whole,) = images_of(
            dataset_of(tmp_path / str(left), [jpeg + b"."]), f"decode(reduce=True) | {window}"
        )
        np.testing.assert_array_equal(reduced, whole)
        assert not np.array_equal(reduced, images_of(data, window)[0])


@pytest.mark.skipif("libjpeg-turbo 2" in _native.describe_build(), reason="needs libjpeg-turbo 3")
@pytest.mark.parametrize(("name", "channels"), [("rgb", 3), ("gray", 1)])
def test_lossless_jpeg_is_cropped_and_reduced(tmp_path, name, channels):
    data = dataset_of(tmp_path, [(FIXTURES / f"lossless-{name}.jpg").read_bytes()])
    expected = np.broadcast_to(textured(24, 32, channels), (24, 32, 3))
    np.testing.assert_array_equal(
        images_of(data, "crop(9, top=3, left=5)")[0], expected[3:12, 5:14]
    )
    (reduced,) = images_of(data, "decode(reduce=True) | resize((6, 8))")
    small = Image.fromarray(expected).resize((8, 6), Image.Resampling.BILINEAR)
    assert np.abs(reduced - np.asarray(small, int)).mean() < 12


def test_the_library_that_tonearm_was_built_with_is_known_to_decode_windows():
    # In a process of its own, since torchvision may have brought another into this one.
    code = "from tonearm import _native; print(_native.describe_build())"
    described = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert re.match(r"libjpeg-turbo [\d.]+, ", described)
