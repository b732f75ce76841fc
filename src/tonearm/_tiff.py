"""TIFF files with more bands or bits than any of Pillow's modes holds.

Pillow still parses the tags and does the decompression. It is shown each plane's strips or tiles
as one tall image of gray bytes, and NumPy then gives those bytes their meaning.
"""

import io
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import TiffImagePlugin as Tags

from tonearm import _native
from tonearm._limits import limits

# None, LZW, Deflate in its two numbers, PackBits, LZMA and Zstandard know nothing of pixels.
_BYTE_COMPRESSIONS = (1, 5, 8, 32946, 32773, 34925, 50000)
_GRAY_OR_RGB = (0, 1, 2)
_KINDS = {1: "u", 2: "i", 3: "f"}
_DIFFERENCES, _FLOAT_DIFFERENCES = 2, 3
_ORIENTATION = 0x0112
_BIG_TIFF = 43
_LONG = 4


class Tiff:
    """The first image of a file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        header = data[: 16 if data[2] == _BIG_TIFF else 8]
        self._tags = tags = Tags.ImageFileDirectory_v2(header)
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        self.bands = int(tags.get(Tags.SAMPLESPERPIXEL, 1))
        self._bits = set(tags.get(Tags.BITSPERSAMPLE, (1,)))
        self._formats = set(tags.get(Tags.SAMPLEFORMAT, (1,)))

    @property
    def is_plain(self) -> bool:
        """Whether its samples are numbers of one type, which stand for themselves."""
        photometric = self._tags.get(Tags.PHOTOMETRIC_INTERPRETATION, 1)
        is_inverted_bytes = photometric == 0 and self._bits == {8} and self.bands == 1
        return (
            self._bits in ({8}, {16}, {32}, {64})
            and self._formats in ({1}, {2}, {3})
            and photometric in _GRAY_OR_RGB
            and not is_inverted_bytes
            and self._tags.get(Tags.COMPRESSION, 1) in _BYTE_COMPRESSIONS
            and self._tags.get(Tags.FILLORDER, 1) == 1
        )

    def samples(self) -> npt.NDArray[Any]:
        """H×W×C in the stored type, and upright, as Pillow gives any TIFF."""
        tags = self._tags
        height, width = tags[Tags.IMAGELENGTH], tags[Tags.IMAGEWIDTH]
        if not 1 <= self.bands <= _native.MAX_BANDS:
            raise ValueError(f"it has {self.bands} bands, and the limit is {_native.MAX_BANDS}")
        if Tags.TILEOFFSETS in tags:
            rows, columns = tags[Tags.TILELENGTH], tags[Tags.TILEWIDTH]
            offsets, lengths = tags[Tags.TILEOFFSETS], tags[Tags.TILEBYTECOUNTS]
        else:
            rows, columns = min(tags.get(Tags.ROWSPERSTRIP, height), height), width
            offsets, lengths = tags[Tags.STRIPOFFSETS], tags[Tags.STRIPBYTECOUNTS]
        down, across = -(-height // rows), -(-width // columns)
        # Tiles are whole even at the edges, but the last strip is short.
        stored_height = down * rows if Tags.TILEOFFSETS in tags else height
        most = limits()
        if stored_height * across * columns * max(self.bands, 4) > 4 * most.image_pixels:
            raise ValueError(f"it is {most.over('image_pixels', 'pixels')}")
        plane_count = self.bands if tags.get(Tags.PLANAR_CONFIGURATION) == 2 else 1
        count, bands = down * across, self.bands // plane_count
        if not len(offsets) == len(lengths) == count * plane_count:
            raise ValueError("its strips or tiles do not cover the image")
        if any(at + length > len(self._data) for at, length in zip(offsets, lengths, strict=True)):
            raise ValueError("the file is cut short")

        planes = []
        for first in range(0, len(offsets), count):
            own = slice(first, first + count)
            shape = (stored_height * across, columns * bands * min(self._bits) // 8)
            values = self._numbers(self._bytes(shape, rows, offsets[own], lengths[own]), bands)
            if across > 1:
                values = values.reshape(down, across, rows, columns, bands).swapaxes(1, 2)
            planes.append(values.reshape(stored_height, -1, bands)[:height, :width])
        return _upright(np.concatenate(planes, axis=2), tags.get(_ORIENTATION, 1))

    def _bytes(
        self, shape: tuple[int, int], rows: int, offsets: Sequence[int], lengths: Sequence[int]
    ) -> npt.NDArray[np.uint8]:
        """Decompress these strips of `rows` rows, by putting them in a file of gray bytes."""
        body = b"".join(self._data[at : at + n] for at, n in zip(offsets, lengths, strict=True))
        compression = self._tags.get(Tags.COMPRESSION, 1)
        entries = {
            Tags.IMAGEWIDTH: [shape[1]],
            Tags.IMAGELENGTH: [shape[0]],
            Tags.BITSPERSAMPLE: [8],
            Tags.COMPRESSION: [compression],
            Tags.PHOTOMETRIC_INTERPRETATION: [1],
            Tags.STRIPOFFSETS: np.cumsum([8, *lengths[:-1]]).tolist(),
            Tags.ROWSPERSTRIP: [rows],
            Tags.STRIPBYTECOUNTS: list(lengths),
        }
        with Tags.TiffImageFile(io.BytesIO(_as_file(body, entries))) as image:
            return np.asarray(image)

    def _numbers(self, rows: npt.NDArray[np.uint8], bands: int) -> npt.NDArray[Any]:
        size, kind = min(self._bits) // 8, _KINDS[min(self._formats)]
        order = "<" if self._data.startswith(b"II") else ">"
        # As in libtiff, a predictor means nothing without compression.
        is_compressed = self._tags.get(Tags.COMPRESSION, 1) not in (1, 32773)
        predictor = self._tags.get(Tags.PREDICTOR, 1) if is_compressed else 1
        shape = (len(rows), -1, bands)
        if predictor == _FLOAT_DIFFERENCES:
            # A row holds all the highest bytes of its values, then all the next, and so on.
            summed = rows.reshape(shape).cumsum(axis=1, dtype=np.uint8)
            joined = summed.reshape(len(rows), size, -1).swapaxes(1, 2).copy()
            return joined.view(f">{kind}{size}").reshape(shape).astype(f"{kind}{size}")
        bits = rows.view(f"{order}u{size}").reshape(shape).astype(f"u{size}")
        if predictor == _DIFFERENCES:
            bits = bits.cumsum(axis=1, dtype=bits.dtype)
        elif predictor != 1:
            raise ValueError(f"its predictor, {predictor}, is unknown")
        return bits.view(f"{kind}{size}")


def _as_file(body: bytes, entries: dict[int, list[int]]) -> bytes:
    """The header, the body, the lists that do not fit in an entry, and the directory."""
    body += bytes(len(body) % 2)
    lists, directory = b"", struct.pack("<H", len(entries))
    for tag, values in entries.items():
        value = values[0]
        if len(values) > 1:
            value = 8 + len(body) + len(lists)
            lists += struct.pack(f"<{len(values)}I", *values)
        directory += struct.pack("<HHII", tag, _LONG, len(values), value)
    header = b"II*\0" + struct.pack("<I", 8 + len(body) + len(lists))
    return header + body + lists + directory + bytes(4)


def _upright(pixels: npt.NDArray[Any], orientation: int) -> npt.NDArray[Any]:
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
