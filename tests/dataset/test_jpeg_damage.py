"""A JPEG that breaks the format's rules is always a bad record, and one with whole pixels never."""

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
    "progressive restarts": encode(textured(96, 128), progressive=True, restart_marker_blocks=7),
    "small": encode(textured(32, 48), quality=80),
    "small gray": encode(textured(56, 64, 1), quality=80),
}
each_kind = pytest.mark.parametrize("intact", KINDS.values(), ids=KINDS)


def scan_start(jpeg):
    header = jpeg.index(b"\xff\xda") + 2
    return header + int.from_bytes(jpeg[header : header + 2])


def with_height(jpeg, height):
    at = re.search(rb"\xff[\xc0\xc2\xc9]", jpeg).start() + 5
    return jpeg[:at] + height.to_bytes(2) + jpeg[at + 2 :]


def with_strays_after_each_scan(jpeg, strays):
    """Scan data ends at the first marker that is not a restart."""
    scan = rb"(?s)\xff\xda.*?(?=\xff[^\x00\xd0-\xd7])"
    return re.sub(scan, lambda found: found[0] + strays, jpeg)


def with_each_decoder(monkeypatch):
    for is_fast in "1", "0":
        monkeypatch.setenv("TONEARM_FAST_JPEG", is_fast)
        yield


def assert_damaged(folder, intact, bad, words):
    assert re.search(words, _native.examine([bad])[0])
    data = dataset_of(folder, [intact, bad])
    with pytest.raises(tonearm.RecordError, match=f"record 1 .*({words})"):
        images_of(data, "crop(4, top=0, left=0)")


def assert_intact(folder, monkeypatch, files, expected):
    assert [info for info in _native.examine(files) if isinstance(info, str)] == []
    data = dataset_of(folder, files)
    for _ in with_each_decoder(monkeypatch):
        for image in images_of(data):
            np.testing.assert_array_equal(image, expected)


def overwritten(jpeg, count):
    rng = np.random.default_rng(0)
    places = rng.integers(scan_start(jpeg), len(jpeg) - 20, count)
    # With no 0xFF, since any decoder notices a marker.
    noise = rng.integers(0, 255, (count, 16), np.uint8)
    return [jpeg[:at] + bytes(new) + jpeg[at + 16 :] for at, new in zip(places, noise, strict=True)]


@each_kind
def test_a_code_that_is_in_no_table(tmp_path, intact):
    at = scan_start(intact)
    assert_damaged(
        tmp_path, intact, intact[:at] + b"\xff\x00" * 4 + intact[at:], "bad Huffman code"
    )


def test_blocks_that_are_left_over(tmp_path):
    intact = KINDS["baseline"]
    width = intact.index(b"\xff\xc0") + 7
    assert_damaged(tmp_path, intact, intact[:width] + b"\0\x70" + intact[width + 2 :], "left over")


@each_kind
@pytest.mark.parametrize("ending", [b"", END, bytes(9000)], ids=["cut", "closed", "filled"])
def test_a_scan_that_ends_early(tmp_path, intact, ending):
    assert_damaged(tmp_path, intact, intact[:-30] + ending, "[Pp]remature end")


def test_a_block_with_too_many_coefficients(tmp_path):
    intact = encode(textured(8, 8, 1), comment=b"." * 2048)
    # In the standard tables: no change of DC, then sixteen zeros three times, then fifteen and a 1.
    bits = "00" + "11111111001" * 3 + "1111111111110101" + "1" + "1111"
    scan = int(bits, 2).to_bytes(7).replace(b"\xff", b"\xff\x00")
    assert_damaged(tmp_path, intact, intact[: scan_start(intact)] + scan + END, "over 64 coeff")


def test_a_missing_progressive_scan(tmp_path):
    intact = KINDS["progressive"]
    second, third = [found.start() for found in re.finditer(b"\xff\xda", intact)][1:3]
    tables = intact.rindex(b"\xff\xc4", second, third)
    assert_damaged(tmp_path, intact, intact[:second] + intact[tables:], "progression")


@each_kind
def test_most_overwritten_scans_are_found(intact):
    assert sum(isinstance(info, str) for info in _native.examine(overwritten(intact, 100))) > 45


@pytest.mark.parametrize("decode", ["decode", "decode('fast')", "decode(reduce=True)"])
@pytest.mark.filterwarnings("ignore:.*[Ss]kip")
def test_every_epoch_refuses_what_examining_does(tmp_path, cache, monkeypatch, decode):
    large = [encode(textured(200, 300), quality=95, progressive=way) for way in (False, True)]
    kinds = [*KINDS.values(), *large, (FIXTURES / "arithmetic.jpg").read_bytes()]
    files = [file for jpeg in kinds for file in overwritten(jpeg, 12)]
    accepted = [n for n, info in enumerate(_native.examine(files)) if not isinstance(info, str)]
    assert 10 < len(accepted) < len(files) - 40
    data = dataset_of(tmp_path, files, on_error="skip")
    recipe = f"{decode} | random_resized_crop(8, scale=(0.01, 0.5))"
    for _ in with_each_decoder(monkeypatch):
        for kept in [None] if "reduce" in decode else [None, "memory"]:
            loader = tonearm.Loader(data, 16, recipe, fields=("image", "index"), cache=kept)
            for _ in range(3):
                assert [index for _, batch in loader for index in batch] == accepted


@each_kind
def test_stray_bytes_are_not_damage(tmp_path, monkeypatch, intact):
    tables, parameters = intact.index(b"\xff\xdb"), scan_start(intact) - 3
    strays = [b"\0", bytes(7), bytes(5000), b"\xff" * 9, b" " * 99, b"\x12\x34", b"camera model 7"]
    strays += [np.random.default_rng(n).integers(0, 255, n, np.uint8).tobytes() for n in (40, 900)]
    files = [with_strays_after_each_scan(intact, stray) for stray in strays]
    files += [intact + bytes(range(256)), intact + intact]
    files.append(intact[:tables] + bytes(range(99)) + intact[tables:])
    files += [re.sub(rb"(?=\xff[\xd0-\xd7])", pad, intact) for pad in (b"\0", bytes(50), b"\xff")]
    if b"\xff\xc2" not in intact:
        files.append(intact[:parameters] + bytes(3) + intact[parameters + 3 :])
    assert_intact(tmp_path, monkeypatch, files, pillow_pixels(intact))


@each_kind
def test_a_missing_end_marker_is_not_damage(tmp_path, monkeypatch, intact):
    files = [intact[:-1], intact[:-2], intact[:-2] + bytes(99)]
    assert_intact(tmp_path, monkeypatch, files, pillow_pixels(intact))


@pytest.mark.parametrize("kind", [*KINDS, "arithmetic"])
@pytest.mark.parametrize("height", [16, 21])
def test_a_cameras_spare_rows_are_not_damage(tmp_path, monkeypatch, kind, height):
    jpeg = with_height(KINDS.get(kind) or (FIXTURES / "arithmetic.jpg").read_bytes(), height)
    assert_intact(tmp_path, monkeypatch, [jpeg], pillow_pixels(jpeg))


def test_a_motion_jpeg_has_the_standard_codes(tmp_path, monkeypatch):
    intact = KINDS["baseline"]
    frame = intact[: intact.index(b"\xff\xc4")] + intact[intact.index(b"\xff\xda") :]
    assert_intact(tmp_path, monkeypatch, [frame], pillow_pixels(intact))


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
