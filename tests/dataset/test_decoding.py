"""Image files give the pixels that Pillow or TensorFlow gives."""

import hashlib
import io
import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import tonearm
from support.batches import images_of, portable_code
from support.images import encode, pillow_pixels, textured, to_pillow
from support.records import dataset_of
from support.shared import shared

IMAGE = textured(37, 53)


@pytest.mark.parametrize(
    "data",
    [
        *(encode(IMAGE, subsampling=kind) for kind in (0, 1, 2)),
        encode(IMAGE, progressive=True),
        encode(IMAGE[..., :1]),
        encode(IMAGE) + b"trailing bytes",
        *(encode(textured(37, 53, channels), "PNG") for channels in (1, 2, 3, 4)),
        encode(to_pillow(IMAGE).quantize(16), "PNG"),
        encode(to_pillow(IMAGE).convert("1"), "PNG"),
        *(encode(IMAGE, format) for format in ("GIF", "BMP", "WEBP", "TIFF")),
    ],
    ids=lambda data: f"{Image.open(io.BytesIO(data)).format}-{len(data)}",
)
def test_pixels_are_pillows(tmp_path, data):
    image, _ = dataset_of(tmp_path, [data], background=None)[0]
    np.testing.assert_array_equal(image, pillow_pixels(data))


@given(
    size=st.tuples(st.integers(60, 150), st.integers(60, 150)),
    corner=st.tuples(st.integers(0, 39), st.integers(0, 39)),
    channels=st.sampled_from([1, 3]),
    options=st.fixed_dictionaries(
        {
            # At 100, blocks are full and so have no end marker, and the codes are long.
            "quality": st.sampled_from([30, 75, 95, 100]),
            "subsampling": st.integers(0, 2),
            "optimize": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 0, 1, 7]),
        }
    ),
)
def test_blocks_that_are_passed_over_leave_pillows_pixels(
    tmp_path, size, corner, channels, options
):
    # The comment makes the file long enough for the core to read its coefficients itself.
    jpeg = encode(textured(*size, channels), comment=b"." * 2048, **options)
    data, expected, (top, left) = dataset_of(tmp_path, [jpeg]), pillow_pixels(jpeg), corner
    np.testing.assert_array_equal(data[0][0], expected)
    (window,) = images_of(data, f"crop(21, top={top}, left={left})")
    np.testing.assert_array_equal(window, expected[top : top + 21, left : left + 21])


@pytest.mark.parametrize("restarts", [0, 3])
def test_a_spoilt_scan_gives_pillows_pixels_or_an_error(tmp_path, restarts):
    sound, rng = encode(textured(96, 96), restart_marker_blocks=restarts), np.random.default_rng(0)
    places = rng.integers(sound.index(b"\xff\xda") + 14, len(sound) - 8, 90)
    spoilers = [b"\x00", b"\x55\xaa", b"\xff\x00" * 4, b"\xff\xff\x00", b"\xff\xd1"] * 18
    files = [sound[:at] + new + sound[at + 1 :] for at, new in zip(places, spoilers, strict=True)]
    data, refused = dataset_of(tmp_path, files), 0
    for record, file in enumerate(files):
        try:
            np.testing.assert_array_equal(data[record][0], pillow_pixels(file))
        except tonearm.RecordError:
            refused += 1
    assert 10 < refused < 80


def test_cmyk_is_within_a_level_of_pillow(tmp_path):
    data = encode(Image.frombytes("CMYK", (53, 37), textured(37, 53, 4).tobytes()))
    np.testing.assert_allclose(
        dataset_of(tmp_path, [data])[0][0], pillow_pixels(data) * 1.0, atol=1
    )


def test_gray_is_luma(tmp_path):
    jpeg, png = encode(IMAGE), encode(IMAGE, "PNG")
    luma = Image.open(io.BytesIO(jpeg))
    luma.draft("L", luma.size)
    data = dataset_of(tmp_path, [jpeg, png], channels=1)
    np.testing.assert_array_equal(data[0][0], np.atleast_3d(luma))
    np.testing.assert_array_equal(data[1][0], pillow_pixels(png, "L"))


def png_file(width, height, colour_type, rows, chunk_bytes=50):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    stream = zlib.compress(rows)
    pieces = [stream[i : i + chunk_bytes] for i in range(0, len(stream), chunk_bytes)]
    header = chunk(b"IHDR", struct.pack(">IIB", width, height, 8) + bytes([colour_type, 0, 0, 0]))
    data = b"".join(chunk(b"IDAT", piece) for piece in pieces)
    return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


@given(st.integers(1, 40), st.integers(1, 12), st.sampled_from([0, 2, 4, 6]), st.integers(0, 99))
def test_every_png_filter_in_both_kernels(tmp_path, width, height, colour_type, seed):
    rng = np.random.default_rng(seed)
    row_bytes = width * {0: 1, 2: 3, 4: 2, 6: 4}[colour_type]
    # Half are Paeth's, since runs of those are undone together.
    filters = rng.integers(8, size=height).clip(max=4)
    rows = b"".join(bytes([kind]) + rng.bytes(row_bytes) for kind in filters)
    png = png_file(width, height, colour_type, rows)
    data = dataset_of(tmp_path, [png], background=None)
    np.testing.assert_array_equal(data[0][0], pillow_pixels(png))
    with portable_code():
        np.testing.assert_array_equal(data[0][0], pillow_pixels(png))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_photo_only_when_asked(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = encode(IMAGE, format, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(stored))))
    data = dataset_of(tmp_path, [stored])
    np.testing.assert_array_equal(data[0][0], pillow_pixels(stored))
    (window,) = images_of(data, "decode(exif=True) | crop((20, 30), top=3, left=5)")
    np.testing.assert_array_equal(window, upright[3:23, 5:35])


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"format": "PNG"}, {"format": "GIF"}, {"format": "BMP"}],
    ids=str,
)
def test_a_cut_image_is_an_error_even_if_the_crop_lies_above_the_cut(tmp_path, options):
    whole = encode(textured(200, 64), **options)
    cuts = [whole[: int(len(whole) * share)] for share in (0.002, 0.05, 0.5, 0.98)]
    data = dataset_of(tmp_path, [whole] * 5 + cuts, on_error="skip")
    loader = tonearm.Loader(data, 9, "crop(8)")
    with pytest.warns(tonearm.TonearmWarning, match="Skipped"):
        list(loader)
    assert loader.skipped == [5, 6, 7, 8]


def without_huffman_tables(jpeg):
    while (start := jpeg.find(b"\xff\xc4")) >= 0:
        jpeg = jpeg[:start] + jpeg[start + 2 + int.from_bytes(jpeg[start + 2 : start + 4]) :]
    return jpeg


def test_one_jpegs_tables_are_not_lent_to_the_next(tmp_path):
    plain = encode(IMAGE)
    data = dataset_of(tmp_path, [encode(IMAGE, optimize=True), without_huffman_tables(plain)])
    np.testing.assert_array_equal(images_of(data, threads=1)[1], pillow_pixels(plain))


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "no known format"),
        (b"\0\0\0\x20ftypavif", "HEIC or AVIF"),
        (encode(IMAGE)[:900] + b"\xff\xd9", "premature end"),
        (png_file(60_000, 60_000, 2, b""), "over the limit"),
        (png_file(4, 4, 0, bytes(10)), "PNG cannot be decoded"),
        (png_file(1, 1, 0, b"\x09\x00"), "PNG cannot be decoded"),
    ],
    ids=["empty", "html", "avif", "short scan", "huge", "short rows", "bad filter"],
)
def test_a_bad_image_says_what_is_wrong(tmp_path, bad, problem):
    with pytest.raises(tonearm.RecordError, match=f"record 1 .*{problem}"):
        dataset_of(tmp_path, [encode(IMAGE), bad])[1]


def test_other_peoples_image_files_give_tensorflows_pixels(tmp_path):
    folder = shared("data/image-formats")
    expected = {
        name: facts["tf_channels_3"]["sha256"]
        for name, facts in json.loads((folder / "expected.json").read_text()).items()
        if "sha256" in facts.get("tf_channels_3", "")
    }
    files = [(folder / name).read_bytes() for name in expected]
    data = dataset_of(tmp_path, files, background=None, dtype="uint8")
    actual = [hashlib.sha256(image.tobytes()).hexdigest() for image, _ in data]
    assert dict(zip(expected, actual, strict=True)) == expected


def test_other_peoples_image_files_show_by_default_as_in_a_viewer(tmp_path):
    folder, compared = shared("data/image-formats"), 0
    for name, facts in json.loads((folder / "expected.json").read_text()).items():
        if "sha256" not in facts.get("tf_channels_3", ""):
            continue
        file = (folder / name).read_bytes()
        (ours,) = images_of(dataset_of(tmp_path, [file]), "unit")
        theirs = Image.open(io.BytesIO(file))
        if theirs.mode.startswith("I"):
            # Pillow cannot convert these, and its own levels are not scaled.
            gray = np.asarray(theirs)
            shown = np.where(gray == theirs.info.get("transparency"), 65535, gray)[..., None] / 257
        else:
            white = Image.new("RGBA", theirs.size, "white")
            shown = np.asarray(Image.alpha_composite(white, theirs.convert("RGBA")))[..., :3]
        assert np.abs(ours * 255 - shown).max() < 2.1, name
        compared += 1
    assert compared > 100
