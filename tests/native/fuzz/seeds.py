"""Writes a folder of small, sound inputs for each fuzz target."""

import base64
import io
import itertools
import struct
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import cramjam
import numpy as np
from PIL import Image

from tonearm._records.examples import encode_record

PIXELS = np.random.default_rng(0).integers(0, 256, (19, 35, 3), dtype=np.uint8)
NUMBERS = ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8", "f2"]


def saved(mode: str, format: str, **options: object) -> bytes:
    out = io.BytesIO()
    Image.fromarray(PIXELS).convert(mode).save(out, format, **options)
    return out.getvalue()


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def field(number: int, value: bytes) -> bytes:
    assert len(value) < 128
    return bytes([number << 3 | 2, len(value)]) + value


def framing() -> Iterator[bytes]:
    frames = [encode_record({"a": bytes(size)}) for size in (0, 5, 40, 90)]
    yield b"".join(frame[:8] + b"sum!" + frame[12:] for frame in frames)
    yield from (b"".join(frames[:3]), b"".join(frames[::-1]), frames[1][:-3] + frames[2])
    yield encode_record({"nested": frames[0] + frames[1]}) + frames[0]


def tensor() -> Iterator[bytes]:
    for code, width in ((1, 4), (2, 8), (3, 4), (4, 1), (9, 8), (17, 2), (19, 2)):
        for shape in ((2, 2, 3), (3, 2), (1, 3, 2, 1)):
            sides = b"".join(field(2, bytes([8, side])) for side in shape)
            content = PIXELS.tobytes()[: width * np.prod(shape)]
            yield bytes([8, code]) + field(2, sides) + field(4, content)
    yield base64.b64encode(PIXELS[0].tobytes())


def containers() -> Iterator[bytes]:
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as tar:
            for name in ("a.jpg", "a.cls", "long/" * 25 + "b.jpg", "c.jpg", "c.cls"):
                member = tarfile.TarInfo(name)
                member.size, member.mtime = 3, 0.5
                tar.addfile(member, io.BytesIO(b"123"))
        stored = bytearray(out.getvalue().rstrip(b"\0") + bytes(509 + 512))
        for at in range(0, len(stored), 512):
            if stored[at + 257 : at + 262] == b"ustar":
                stored[at + 148 : at + 152] = b"sum!"
        yield bytes(9) + stored
    content = (PIXELS[:4].tobytes() + b"ab" * 90) * 2 + PIXELS[4:].tobytes()
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
            archive.writestr("a.jpg", content)
        yield struct.pack("<BII", 1, len(content), zlib.crc32(content)) + out.getvalue()
    page = bytes(cramjam.snappy.compress_raw(content))
    yield struct.pack("<BII", 2, 300, 0) + page
    yield struct.pack("<BII", 3, 900, 100) + page[2:]


def example() -> Iterator[bytes]:
    small, shape = PIXELS[:3, :4], {"h": 3, "w": 4, "c": 3, "format": "raw"}
    images = {n + 10 * (n % 3): small.astype(kind).tobytes() for n, kind in enumerate(NUMBERS)}
    images |= {1: small, 2: small / 255}
    for choice in (30, 60):
        for image in (base64.b64encode(small.tobytes()), next(tensor())):
            yield bytes([choice]) + encode_record({"image": image, **shape})[12:-4]
    for choice, image in images.items():
        yield bytes([choice]) + encode_record({"image": image, **shape})[12:-4]
    steps = field(1, field(3, field(1, b"\x01\x02"))) * 2
    yield b"\0" + field(2, field(1, field(1, b"steps") + field(2, steps)))


def png() -> Iterator[bytes]:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I4s", len(body), kind) + body + bytes(4)

    for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        yield saved(mode, "PNG", exif=turned(6))
    yield saved("P", "PNG", transparency=3)
    for colour, channels, interlaced in ((0, 1, 0), (2, 3, 0), (4, 2, 0), (6, 4, 0), (2, 3, 1)):
        rows = b"".join(bytes([n]) + PIXELS[n].tobytes()[: 4 * channels] for n in range(5))
        data = zlib.compress(bytes(200) if interlaced else rows, 0)
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 5, 8, colour, 0, 0, interlaced))
        parts = chunk(b"IDAT", data[:9]) + chunk(b"IDAT", data[9:])
        yield b"\x89PNG\r\n\x1a\n" + header + parts + chunk(b"IEND", b"")
    # Rows with the Paeth filter are undone in pairs, the lower one two pixels behind.
    for (colour, channels), width in itertools.product(((2, 3), (6, 4)), (1, 2, 3, 4)):
        rows = b"".join(b"\4" + PIXELS[n].tobytes()[: width * channels] for n in range(5))
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 5, 8, colour, 0, 0, 0))
        data = chunk(b"IDAT", zlib.compress(rows, 0))
        yield b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


def jpeg() -> Iterator[bytes]:
    ways = itertools.product(("RGB", "L", "CMYK"), (0, 1, 2), (False, True))
    for n, (mode, subsampling, progressive) in enumerate(ways):
        options = {"subsampling": subsampling, "progressive": progressive, "exif": turned(n % 9)}
        for quality in (20, 98):
            options |= {"quality": quality, "optimize": n % 4 == 0}
            file = saved(mode, "JPEG", restart_marker_blocks=n % 5, **options)
            yield bytes([200, 130, 90, 99, (n * 7 + quality) % 32]) + file
    # Long enough for the scan to be passed over in several lanes at once.
    larger = Image.fromarray(np.tile(PIXELS, (4, 2, 1)))
    for subsampling, restart_rows, choice in ((0, 0, 0), (1, 0, 224), (2, 0, 0), (0, 8, 2)):
        out = io.BytesIO()
        larger.save(
            out, "JPEG", quality=92, subsampling=subsampling, restart_marker_rows=restart_rows
        )
        yield bytes([90, 60, 250, 130, choice]) + out.getvalue()
    # Progressive files with several seek points, whose pixels our own decoder gives.
    tall = Image.fromarray(np.tile(PIXELS, (4, 1, 1)))
    for mode, subsampling, quality in (
        ("RGB", 0, 30),
        ("RGB", 1, 70),
        ("RGB", 2, 95),
        ("L", 0, 100),
    ):
        options = {"quality": quality, "subsampling": subsampling, "progressive": True}
        out = io.BytesIO()
        tall.convert(mode).save(
            out, "JPEG", restart_marker_blocks=quality % 7 * subsampling, **options
        )
        yield bytes([150, 90, 200, 1, 224 * (subsampling == 1)]) + out.getvalue()


def webp() -> Iterator[bytes]:
    pixels = np.tile(PIXELS, (3, 1, 1))
    with_alpha = np.dstack([pixels, pixels[::-1, :, 0]])
    ways = itertools.product((pixels, with_alpha), ({"quality": 30}, {}, {"lossless": True}))
    for n, (image, options) in enumerate(ways):
        exif = {"exif": turned(n)} if n % 2 else {}
        Image.fromarray(image).save(out := io.BytesIO(), "WEBP", **options, **exif)
        yield bytes([40 + n, 37 * n, 90, 120]) + out.getvalue()


def targets() -> Iterator[bytes]:
    boxes = np.float32([[1, 0.5, 3, 3], [2, 1, 2.5, 3.5]])
    for choice in (*range(8), 8, 16, 4 + 24 * 2, 4 + 24 * 7, 240):
        ids = PIXELS[:2, :3, 0] % 2 if choice & 2 else PIXELS[:4, :6, 0] % 2
        file = io.BytesIO()
        Image.fromarray(ids).convert("P" if choice & 1 else "L").save(file, "PNG")
        mask = ids.astype(NUMBERS[choice // 24 % 10]).tobytes() if choice & 4 else file.getvalue()
        points = np.float32([1, 2, 2][: 2 + choice % 2])
        features = dict(zip(("x0", "y0", "x1", "y1"), boxes.T / 6, strict=True))
        features |= {"boxes": boxes, "mask": mask, "masks": [mask] * 2}
        features |= {"pair": PIXELS[:2, :3].tobytes(), "h": 2, "w": 3, "c": 3}
        for count in (2, 4):
            record = encode_record({**features, "points": np.tile(points, count)})
            yield bytes([choice, choice * 7 % 256 + count]) + record[12:-4]
    sides = b"".join(field(2, bytes([8, side])) for side in (4, 6))
    mask = bytes([8, 4]) + field(2, sides) + field(4, bytes(24))
    box = bytes([8, 1]) + field(2, field(2, bytes([8, 4]))) + field(4, boxes[0].tobytes())
    for choice, stored in itertools.product((8, 16), (mask, base64.b64encode(file.getvalue()))):
        yield bytes([choice, 3]) + encode_record({"mask": stored, "boxes": box})[12:-4]


def joins() -> Iterator[bytes]:
    ids = PIXELS[:4, :6, 0] % 2
    features = {"image": PIXELS[:4, :6].tobytes(), "h": 4, "w": 6, "c": 3, "mask": ids.tobytes()}
    features |= {"boxes": np.float32([1, 0.5, 5, 3, 2, 1, 2.5, 3.5])}
    features |= {"masks": [ids.tobytes(), (1 - ids).tobytes()]}
    features |= {"points": np.float32([1, 2, 2, 4, 3, 1] * 2)}
    for choice in range(64):
        yield bytes([choice, choice]) + encode_record(features)[12:-4]


if __name__ == "__main__":
    for target in (framing, containers, example, tensor, png, jpeg, webp, targets, joins):
        (folder := Path(sys.argv[1], target.__name__)).mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(target()):
            (folder / f"seed-{number}").write_bytes(content)
