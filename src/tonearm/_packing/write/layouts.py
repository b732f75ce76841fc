"""The features that each layout gives a record."""

import re
from collections.abc import Mapping

from tonearm import _native
from tonearm._errors import UsageError
from tonearm._packing.items import Collection, Item, set_aside
from tonearm._packing.write.annotations import resize_annotations
from tonearm._packing.write.convert import StoredImage
from tonearm._records.features import Example, Values, key_bytes
from tonearm._records.manifest import TAG_IDS_KEY, TAG_NAMES_KEY

LAYOUTS = ("slim", "raw", "scene")

_RAW_KEYS = {
    "raw": ("image_raw", "height", "width", "depth", "label"),
    "scene": ("image", "h", "w", "c", "label"),
}
_SYNSET = re.compile(r"n[0-9]{8}")
# Keys that a reader could take for the size of raw pixels, or prefer to a raw layout's own.
_EXTENT_KEY = re.compile(
    r"((image|img|im|input|train|val|test)[/_])?(?:(?P<height>height|h|(num_|n_?)?rows)"
    r"|(?P<width>width|w|(num_|n_?)?col(umn)?s)|(?P<channels>(num_|n_?)?channels?|depth|c|bands))",
    re.IGNORECASE,
)
_SLIM_KEY = re.compile(
    r"image/(encoded|format|height|width|filename|(class|tags)/.*)", re.IGNORECASE
)
_PREFERRED_KEYS = ("image/encoded", "image", "image/format", "image/class/label")
_CLASS_TEXT_KEYS = ("image/class/text", "class_name", "label_name", "label_text")


def image_key(layout: str) -> str:
    return _RAW_KEYS[layout][0] if layout in _RAW_KEYS else "image/encoded"


def label_key(layout: str) -> str:
    return _RAW_KEYS[layout][-1] if layout in _RAW_KEYS else "image/class/label"


def frame_annotated(item: Item, stored: StoredImage, annotations: Example) -> bytes:
    """The image as a whole has no class, and so the record has no label."""
    return _frame({**_image_features(stored), "image/filename": item.filename, **annotations})


def _image_features(stored: StoredImage) -> dict[str, bytes | int]:
    return {
        "image/encoded": stored.data,
        "image/format": stored.format.encode(),
        "image/height": stored.height,
        "image/width": stored.width,
    }


def _frame(features: Mapping[str, Values | bytes | int]) -> bytes:
    pairs = sorted((key_bytes(key), values) for key, values in features.items())
    return _native.frame(_native.build_example(pairs))


class RecordMaker:
    def __init__(self, layout: str, collection: Collection) -> None:
        classes = collection.classes
        self._raw_keys = _RAW_KEYS.get(layout)
        self._target_keys = collection.target_keys
        for key in (*collection.value_keys, collection.group):
            if key is not None and self._is_reserved(key):
                raise UsageError(
                    f"The {layout} layout already uses the key {key!r}. Rename that column."
                )
        self._names = {label: key_bytes(name) for label, name in classes.items()}
        self._all_names = set(self._names.values())
        self._synsets = bool(classes) and all(map(_SYNSET.fullmatch, classes.values()))

    def has_target(self, columns: Example) -> bool:
        return any(key in columns for key in self._target_keys)

    def frame(self, item: Item, stored: StoredImage, label: int, columns: Example) -> bytes:
        features: dict[str, Values | bytes | int] = {}
        own: dict[str, bytes | int]
        if self._raw_keys:
            values = (stored.data, stored.height, stored.width, stored.channels, label)
            own = dict(zip(self._raw_keys, values, strict=True))
            if self._target_keys:
                del own["label"]
        elif item.is_annotated or self._target_keys:
            features, own = {"image/filename": item.filename}, _image_features(stored)
        else:
            name = self._names.get(label, b"")
            features = {"image/class/text": name, "image/filename": item.filename}
            if self._synsets:
                features["image/class/synset"] = name
            own = _image_features(stored) | {"image/class/label": label}
        # What a source's records already say about themselves is kept.
        if item.features:
            features |= self._kept(item.features, own, stored, label)
        if columns:
            features |= self._from_columns(columns)
        return _frame(features | own)

    def _from_columns(self, columns: Example) -> Example:
        features = set_aside(
            columns, set(filter(self._is_reserved, columns)) - {*self._target_keys}
        )
        if TAG_IDS_KEY in self._target_keys and TAG_IDS_KEY in columns:
            ids = map(int, columns[TAG_IDS_KEY])
            features[TAG_NAMES_KEY] = [self._names.get(tag, b"%d" % tag) for tag in ids]
        return features

    def _is_reserved(self, key: str) -> bool:
        """Whether the layout writes this key, or a reader would take it for one that it writes."""
        if _SLIM_KEY.fullmatch(key):
            return True
        if not self._raw_keys or (key == "label" and self._target_keys):
            return False
        return (
            key in self._raw_keys
            or key.lower() in (*_PREFERRED_KEYS, *_CLASS_TEXT_KEYS)
            or _EXTENT_KEY.fullmatch(key) is not None
        )

    def _kept(
        self, features: Example, own: Mapping[str, bytes | int], stored: StoredImage, label: int
    ) -> Example:
        if stored.resized_from:
            features = resize_annotations(features, stored.reshaping.resize)
        kept, in_the_way = {}, set()
        for key, values in features.items():
            extent = _EXTENT_KEY.fullmatch(key) if self._raw_keys else None
            restated = getattr(stored, str(extent.lastgroup)) if extent else own.get(key)
            if restated is not None and len(values) == 1 and values[0] == restated:
                continue
            # It describes an image file, and would contradict the channels of the raw pixels.
            if self._raw_keys and key == "image/channels":
                continue
            kept[key] = values
            is_preferred = self._raw_keys and key.lower() in _PREFERRED_KEYS
            if key in own or extent or is_preferred or self._names_another(key, values, label):
                in_the_way.add(key)
        return set_aside(kept, in_the_way) if in_the_way else kept

    def _names_another(self, key: str, values: Values, label: int) -> bool:
        """Class text that the set's names contradict would make a reader distrust them."""
        if key not in _CLASS_TEXT_KEYS or len(values) != 1 or label not in self._names:
            return False
        return values[0] in self._all_names and values[0] != self._names[label]
