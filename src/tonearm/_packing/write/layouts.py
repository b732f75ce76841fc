"""The features that each layout gives a record."""

import re
from collections.abc import Mapping

from tonearm import _native
from tonearm._packing.items import Item
from tonearm._packing.write.convert import StoredImage
from tonearm._records.features import Values, key_bytes

LAYOUTS = ("slim", "raw", "scene")

_RAW_KEYS = {
    "raw": (b"image_raw", b"height", b"width", b"depth", b"label"),
    "scene": (b"image", b"h", b"w", b"c", b"label"),
}
_SYNSET = re.compile(r"n[0-9]{8}")


class RecordMaker:
    def __init__(self, layout: str, classes: Mapping[int, str]) -> None:
        self._raw_keys = _RAW_KEYS.get(layout)
        self._names = {label: key_bytes(name) for label, name in classes.items()}
        self._synsets = bool(classes) and all(map(_SYNSET.fullmatch, classes.values()))

    def frame(self, item: Item, stored: StoredImage, label: int) -> bytes:
        features: dict[bytes, Values | bytes | int] = {}
        if not self._raw_keys:
            name = self._names.get(label, b"")
            features = {b"image/class/text": name, b"image/filename": item.filename}
            if self._synsets:
                features[b"image/class/synset"] = name
        # What a source's records already say about themselves is kept as it is.
        if item.features:
            features |= {key_bytes(key): values for key, values in item.features.items()}
        if self._raw_keys:
            # It describes an image file, and would contradict the channels of the raw pixels.
            features.pop(b"image/channels", None)
            values = (stored.data, stored.height, stored.width, stored.channels, label)
            features.update(zip(self._raw_keys, values, strict=True))
        else:
            features |= {
                b"image/encoded": stored.data,
                b"image/format": stored.format.encode(),
                b"image/height": stored.height,
                b"image/width": stored.width,
                b"image/class/label": label,
            }
        return _native.frame(_native.build_example(sorted(features.items())))
