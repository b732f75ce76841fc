"""Comparing the images that two shards begin with, before either is indexed."""

import io
import warnings
import zlib
from contextlib import suppress
from functools import cached_property

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._failures import Failure
from tonearm._records.compression import HEADER_BYTES, WINDOW_BITS, compression_of
from tonearm._records.features import Example
from tonearm._storage.places import AnyPath, read_range

_MAX_BYTES = 1 << 20
_MAX_RECORDS = 12
_MAX_PIXELS = 1 << 22
_FRAMING_BYTES = 16
_THUMBNAIL = (12, 12)
_MIN_CORRELATION = 0.97


class ImageProbe:
    """The longest value of a record, which is taken to be its image."""

    def __init__(self, stored: bytes) -> None:
        self.stored = stored

    @cached_property
    def area(self) -> int:
        """It is 0 unless this is an image file of a moderate size."""
        from PIL import Image

        with suppress(OSError, ValueError, Image.DecompressionBombError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            width, height = Image.open(io.BytesIO(self.stored), formats=("JPEG", "PNG")).size
            return width * height if width * height <= _MAX_PIXELS else 0
        return 0

    @cached_property
    def thumbnail(self) -> npt.NDArray[np.float64]:
        """It has mean 0 and length 1, or is all zeros for a flat or unreadable image."""
        from PIL import Image

        with suppress(OSError, ValueError, SyntaxError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(self.stored), formats=("JPEG", "PNG"))
            image.draft("L", (96, 96))
            small = image.convert("L").resize(_THUMBNAIL, Image.Resampling.BILINEAR)
            values = np.asarray(small, np.float64).ravel()
            if values.std() > 0:
                values -= values.mean()
                return values / float(np.linalg.norm(values))
        return np.zeros(_THUMBNAIL).ravel()


def first_examples(shard: AnyPath, most: int) -> list[Example]:
    """Damage ends the list quietly, since indexing reports it."""
    examples = []
    with suppress(OSError, zlib.error, Failure):
        data, start = read_range(shard, 0, _MAX_BYTES), 0
        if compression := compression_of(data):
            data = zlib.decompressobj(WINDOW_BITS[compression]).decompress(data, _MAX_BYTES)
        for _ in range(most):
            length = _native.stated_length(data[start : start + HEADER_BYTES])
            if length is None or (stop := start + length + _FRAMING_BYTES) > len(data):
                break
            examples.append(_native.parse_example(_native.unframe(data[start:stop])))
            start = stop
    return examples


def first_images(shard: AnyPath) -> list[ImageProbe]:
    longest = []
    for example in first_examples(shard, _MAX_RECORDS):
        lists = (values for values in example.values() if isinstance(values, list))
        longest.append(max((text for texts in lists for text in texts), key=len, default=b""))
    return [ImageProbe(stored) for stored in dict.fromkeys(longest) if len(stored) >= 64]


def are_the_same(some: list[ImageProbe], others: list[ImageProbe]) -> bool:
    """Whether half of them are in both, either byte for byte or at another size."""
    count = min(len(some), len(others))
    if count < 2:
        return False
    shared = {one.stored for one in some} & {other.stored for other in others}
    if 2 * len(shared) >= count:
        return True
    # Frames from one camera are alike too, so likeness counts only across resolutions.
    areas = np.array([sorted(one.area for one in side[:count]) for side in (some, others)])
    if not areas.all() or not ((areas[0] < areas[1]).all() or (areas[0] > areas[1]).all()):
        return False
    rows, columns = ([one.thumbnail for one in side[:count]] for side in (some, others))
    alike = np.array(rows) @ np.array(columns).T > _MIN_CORRELATION
    # Images that all resemble each other show nothing.
    return 2 * int((alike.sum(axis=1) == 1).sum()) >= count
