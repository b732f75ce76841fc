"""Input past a limit is refused, within 2 GB of memory, and each limit can be moved."""

import struct
import sys
import zlib

import pytest

import tonearm
from support.batches import run_python
from support.images import encode, textured
from support.records import image_row, write_records
from tonearm import _native

PNG, JPEG = encode(textured(8, 8), "PNG"), encode(textured(8, 8), progressive=True)


def png_claiming(side):
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def jpeg_claiming(side):
    at = JPEG.index(b"\xff\xc2") + 5
    return JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :]


def with_scans(jpeg, count):
    last = jpeg[jpeg.rindex(b"\xff\xda") : -2]
    return jpeg[:-2] + last * count + jpeg[-2:]


def long_record(path):
    length = struct.pack("<Q", 3 << 29)
    checksum = _native.crc32c(length)
    with path.open("wb") as file:
        file.write(
            length + struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32)
        )
        file.truncate(16 + (3 << 29))


def bomb(path):
    deflater = zlib.compressobj(9, wbits=31)
    first, more = (
        deflater.compress(bytes(1 << 24)) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    path.write_bytes(first + more * 1000)


def holding(image):
    return lambda path: write_records(path, [image_row(image)])


CAPPED = """
    import resource, sys, tonearm
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    try:
        data = tonearm.Dataset(sys.argv[1]).subset([0] * 64)
        list(tonearm.Loader(data, 64, sys.argv[2], threads=2))
    except tonearm.TonearmError as error:
        print(error)
    """
CASES = {
    "record": (long_record, "", "TONEARM_MAX_RECORD_BYTES"),
    "png": (holding(png_claiming(60_000)), "resize(8)", "TONEARM_MAX_IMAGE_PIXELS"),
    "jpeg": (holding(jpeg_claiming(60_000)), "resize(8)", "TONEARM_MAX_IMAGE_PIXELS"),
    "scans": (holding(with_scans(jpeg_claiming(9000), 300)), "resize(8)", "TONEARM_MAX_JPEG_SCANS"),
    "inflation": (bomb, "", "TONEARM_MAX_INFLATION"),
    "recipe": (holding(PNG), " | ".join(["flip"] * 101), "TONEARM_MAX_RECIPE_OPS"),
    "output": (holding(PNG), "resize(60000)", "TONEARM_MAX_IMAGE_PIXELS"),
    "halfway through a resize": (
        holding(encode(textured(60_000, 1), "PNG")),
        "resize((1, 65000))",
        "TONEARM_MAX_IMAGE_PIXELS",
    ),
    "batch": (holding(PNG), "resize(9000)", "TONEARM_MAX_BATCH_BYTES"),
    "batch of unforeseen size": (holding(PNG), "resize_shorter(9000)", "TONEARM_MAX_BATCH_BYTES"),
    "within the limits": (holding(PNG), "resize(2000) | normalize", "not enough memory"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("case", CASES)
def test_each_is_refused_when_memory_is_capped(tmp_path, cache, case):
    make, recipe, message = CASES[case]
    make(tmp_path / "a.tfrecord")
    result = run_python(CAPPED, tmp_path / "a.tfrecord", recipe)
    assert message in result.stdout, result.stderr
    assert not list(cache.glob("*records*"))


@pytest.mark.parametrize(
    ("variable", "low", "high", "image", "recipe"),
    [
        ("RECORD_BYTES", "100", "1 kB", PNG, ""),
        ("IMAGE_PIXELS", "63", "64", PNG, ""),
        ("JPEG_SCANS", "9", "10", JPEG, ""),
        ("RECIPE_OPS", "149", "150", PNG, " | ".join(["flip"] * 150)),
        ("BATCH_BYTES", "191", "192", PNG, ""),
    ],
    ids=lambda value: value if str(value).isupper() else "",
)
def test_each_can_be_moved(tmp_path, monkeypatch, variable, low, high, image, recipe):
    path = holding(image)(tmp_path / "a.tfrecord")
    monkeypatch.setenv(f"TONEARM_MAX_{variable}", high)
    assert len(list(tonearm.Loader(tonearm.Dataset(path), 1, recipe))) == 1
    for value, message in [(low, "over the limit.*TONEARM_MAX_{}"), ("many", "{} must be")]:
        monkeypatch.setenv(f"TONEARM_MAX_{variable}", value)
        with pytest.raises(tonearm.TonearmError, match=message.format(variable)):
            list(tonearm.Loader(tonearm.Dataset(path), 1, recipe))


@pytest.mark.parametrize("cache_limit", ["1 GB", "1"])
def test_blank_records_may_inflate_further_if_allowed(tmp_path, monkeypatch, cache_limit):
    row = {"image": bytes(3 << 22), "h": 2048, "w": 2048, "c": 3}
    path = write_records(tmp_path / "a.gz", [row] * 7)
    monkeypatch.setenv("TONEARM_CACHE_LIMIT", cache_limit)
    for read in (tonearm.Dataset, lambda source: list(tonearm.read_examples(source))):
        with pytest.raises(tonearm.TonearmError, match=r"a\.gz.*TONEARM_MAX_INFLATION"):
            read(path)
    monkeypatch.setenv("TONEARM_MAX_INFLATION", "2000")
    assert len(tonearm.Dataset(path, dtype="uint8", pixel_order="HWC")) == 7


def test_views_count_together_and_a_functions_result_is_never_skipped(photos, monkeypatch):
    monkeypatch.setenv("TONEARM_MAX_BATCH_BYTES", "1000")
    with pytest.raises(tonearm.RecordError, match="BATCH_BYTES"):
        list(tonearm.Loader(photos, 4, dict.fromkeys("ab", "resize(8)"), on_error="skip"))
    monkeypatch.setenv("TONEARM_MAX_IMAGE_PIXELS", "10000")
    enlarge = tonearm.ops.Apply(lambda image, rng: textured(200, 200))
    with pytest.raises(tonearm.RecordError, match="IMAGE_PIXELS"):
        list(tonearm.Loader(photos, 4, enlarge, on_error="skip"))
