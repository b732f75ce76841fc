"""Any object with `__len__` and `__getitem__`. Python fetches each record, and the core decodes."""

import hashlib
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from tonearm import _native
from tonearm._errors import BadRecord, OnError, UsageError, printable
from tonearm._image_formats import format_of
from tonearm._records.features import Example, RecordLocation, key_bytes
from tonearm._schema.class_map import ClassMap
from tonearm._schema.sample import scattered
from tonearm._schema.schema import Declared
from tonearm._sources.columns import ColumnShard, Features
from tonearm._sources.hugging_face import class_labels, declared_by
from tonearm._sources.python_values import FeatureMaker
from tonearm._sources.source import Container, Source
from tonearm._sources.splits import UNNAMED, canonical, require_distinct_names
from tonearm._storage.remote_path import RemotePath

_RECORDS_TO_LOOK_AT = 8
_IMAGE, _LABEL = "image", "label"


class Indexable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, position: Any, /) -> Any: ...


def _is_indexable(source: object) -> bool:
    has_both = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    return has_both and not isinstance(source, str | bytes | os.PathLike | type)


def as_objects(source: Any) -> Container | None:
    """None for paths, and for a list of them. A dict of such objects gives their splits."""
    if not _is_indexable(source) or not len(source):
        return None
    if isinstance(source, Mapping) and all(isinstance(name, str) for name in source):
        for name, one in source.items():
            if not _is_indexable(one):
                raise UsageError(
                    f"In a dict of splits, each needs __len__ and __getitem__, but {name!r:.40} is "
                    f"a {type(one).__name__}. Give files, folders and URLs without the dict."
                )
        require_distinct_names(source)
        return UserObjects({canonical(name): one for name, one in source.items()})
    # A table gives a column for an index, or its columns' names for a loop.
    if hasattr(source, "columns") and hasattr(source, "shape"):
        raise UsageError(
            f"A {type(source).__name__} is indexed by column, not by row. Save it as Parquet, or "
            "give a list with a dict for each row."
        )
    first = source[0] if isinstance(source, Mapping) else next(iter(source))
    is_path = isinstance(first, str | os.PathLike | RemotePath) or (
        isinstance(source, list | tuple) and isinstance(first, bytes) and b"\0" not in first
    )
    return None if is_path else UserObjects({UNNAMED: source})


class _Items(FeatureMaker):
    """It asks for one item at a time, since few readers of files may be shared by threads."""

    def __init__(self, items: Any) -> None:
        super().__init__()
        self._items = items
        # A forked child must not wait for a thread that it does not have.
        self._locks: dict[int, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks": {}}

    def __call__(self, position: int, key: str = "") -> Example:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            item = self._items[position]
        if isinstance(item, bytes | bytearray | memoryview) and not format_of(bytes(item)):
            return _native.parse_example(bytes(item))
        if isinstance(item, tuple) and hasattr(item, "_asdict"):
            item = item._asdict()
        elif isinstance(item, tuple | list) and len(item) == 2:
            item = {
                _IMAGE: item[0],
                **(item[1] if isinstance(item[1], Mapping) else {_LABEL: item[1]}),
            }
        elif isinstance(item, tuple | list | str | int | float):
            raise UsageError(
                f"Item {position} of the source is {printable(repr(item)):.80}. An item is a dict "
                "of features, (image, label), an image, or a serialised tf.train.Example."
            )
        return self.features(item) if isinstance(item, Mapping) else self.features(item, _IMAGE)


class ObjectShard(ColumnShard):
    def __init__(self, items: Any) -> None:
        self._items = _Items(items)
        super().__init__("", Features(supplier=self._items))
        self.path, self._count = f"The {type(items).__name__}", len(items)
        seen = self._some_examples()
        self._items.learn_types(seen)
        sizes = [sum(map(len, _pieces(example))) for example in seen]
        self.nbytes = sum(sizes) * self._count // max(len(sizes), 1)

    def __len__(self) -> int:
        return self._count

    def _some_examples(self) -> list[Example]:
        examples = []
        for position in scattered(self._count, _RECORDS_TO_LOOK_AT):
            with suppress(BadRecord):
                examples.append(self._items(position))
        return examples

    def _stored(self) -> _native.Shard:
        return _native.Shard.supplied(self._count, self.nbytes)

    @cached_property
    def _digest(self) -> bytes:
        """Of a few records, unless the object changes them each time that it is asked."""
        pieces = (b"".join(p for e in self._some_examples() for p in _pieces(e)) for _ in range(2))
        first, second = (hashlib.blake2b(joined).digest() for joined in pieces)
        return first if first == second else b""

    def identity(self) -> Iterator[bytes]:
        yield self._count.to_bytes(8) + self._digest

    def location(self, position: int) -> RecordLocation:
        return RecordLocation(self.path, position, noun="item")


def _pieces(example: Example) -> Iterator[bytes]:
    for key, values in sorted(example.items()):
        # A path differs from one machine to the next.
        if not key.endswith("/path"):
            yield key_bytes(key)
            yield from values if isinstance(values, list) else [values.tobytes()]


class UserObjects(Container):
    kind = "a Python object"

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self._objects = dict(objects)
        self.splits = sorted(objects)
        first = objects[self.splits[0]]
        # Training must know a test split that was taken out of its dict.
        own = first.split if self.splits == [UNNAMED] and _is_hugging_face(first) else None
        self.name = f"the {printable(own) + ' ' if own else ''}{type(first).__name__}"

    def open(self, split: str, on_error: OnError) -> Source:
        items = self._objects[split]
        if not len(items):
            raise UsageError(f"The {printable(split)} split of {self.name} is empty.")
        # Hugging Face would decode every image whole, and under the GIL.
        if _is_hugging_face(items) and items.format["type"] is None:
            for name, feature in items.features.items():
                if type(feature).__name__ == "Image" and feature.decode and not feature.mode:
                    items = items.cast_column(name, replace(feature, decode=False))
        return Source([ObjectShard(items)])

    def declared(self, split: str) -> Declared:
        items = self._objects[split]
        if _is_hugging_face(items):
            return declared_by(class_labels(items.features.to_dict()))
        # As torchvision's datasets name their classes.
        names = getattr(items, "classes", None)
        if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
            return Declared(upright=True, feature_classes={_LABEL: ClassMap(names)})
        return Declared(upright=True)


def _is_hugging_face(items: object) -> bool:
    kinds = ((kind.__module__, kind.__name__) for kind in type(items).__mro__)
    return ("datasets.arrow_dataset", "Dataset") in kinds
