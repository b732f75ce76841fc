"""What a caller says about how data is to be read."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

import numpy.typing as npt

from tonearm import _checks, _native
from tonearm._errors import OnError, UsageError, option, printable
from tonearm._schema.class_files import read_class_file
from tonearm._schema.class_map import MAX_CLASSES, ClassMap
from tonearm._schema.image import DTYPES, ORDERS, ImageSpec, checked_colour, checked_range
from tonearm._schema.schema import Schema, checked_schema, checked_targets
from tonearm._storage.places import StorageOptions, is_url, local_path
from tonearm._storage.store_errors import without_secrets
from tonearm.targets import Target

_Path: TypeAlias = str | os.PathLike[str]
TASKS = ("classification", "multilabel", "regression")


@dataclass(frozen=True)
class ReadOptions:
    """Dataset's arguments, checked. What is None is declared by the data, or is a convention."""

    schema: Schema | None = None
    image: str | tuple[str, ...] | None = None
    label: str | Literal[False] | None = None
    # Each is a length, or the key of a feature that holds it.
    shape: tuple[int | str, int | str, int | str] | None = None
    dtype: str | None = None
    pixel_order: str | None = None
    channels: int | Literal["stored"] | None = None
    value_range: tuple[float, float] | None = None
    # False drops alpha.
    background: tuple[int, int, int] | Literal[False] | None = None
    label_offset: int | None = None
    classes: ClassMap | None = None
    num_classes: int | None = None
    targets: Mapping[str, Target] | None = None
    on_error: OnError = OnError.RAISE

    # For a folder of images.
    labels: tuple[Path | str, ...] = ()
    file_column: str | int | None = None
    label_column: str | int | None = None
    task: str | None = None

    @classmethod
    def checked(cls, **arguments: Any) -> "ReadOptions":
        return cls().updated(**arguments)

    def updated(self, **arguments: Any) -> "ReadOptions":
        """With those of `arguments` that are not None, as users give them."""
        changes = {
            name: _CHECKS[name](value) if name in _CHECKS else value
            for name, value in arguments.items()
            if value is not None
        }
        return replace(self, **changes)

    @property
    def image_keys(self) -> tuple[str, ...]:
        if self.image is None:
            return ()
        return self.image if isinstance(self.image, tuple) else (self.image,)

    def keeps(self, known: ImageSpec) -> bool:
        """Whether these leave what is declared about the stored image as it is."""
        retypes = self.dtype not in (None, "uint8", known.dtype) and known.raw
        reshapes = self.shape or self.pixel_order not in (None, known.order)
        return self.image in (None, known.key, tuple(known.keys)) and not (retypes or reshapes)

    def applied(self, spec: ImageSpec) -> ImageSpec:
        """With the caller's choices of bands, depth, range and background."""
        if self.channels is not None:
            spec = spec.with_channels(self.channels)
        if self.value_range is not None:
            spec = replace(spec, value_range=self.value_range)
        if self.dtype == "uint8" and spec.value_range is None:
            raise UsageError(f"Scaling to uint8 needs black and white, as {option('value_range')}.")
        if self.dtype == "uint8":
            spec = replace(spec, as_bytes=spec.dtype != "uint8")
        elif self.dtype and spec.dtype == "uint8" and not spec.raw:
            if self.dtype != "uint16":
                raise UsageError(f"The images under {spec.key!r} have 8 bits, not {self.dtype}.")
            spec = replace(spec, dtype="uint16", value_range=self.value_range or (0, 65535))
        elif self.dtype:
            spec = replace(spec, as_bytes=False)
        if self.background is not None:
            spec = replace(spec, background=self.background or None)
        return spec

    def given(self) -> dict[str, Any]:
        """The arguments that were passed, by name."""
        present = ((one, getattr(self, one.name)) for one in fields(self))
        return {one.name: value for one, value in present if value is not one.default}


@dataclass(frozen=True)
class FolderOptions:
    """What only `pack` says about a folder of images."""

    # The output, which may lie in the source.
    leave_out: Path | None = None
    # The label file's column whose equal values belong in one split.
    group: str | int | None = None
    # The tags of the set that is added to.
    known_tags: Sequence[str] = ()
    # And its features' types, of which None is text. Columns of those names take them.
    known_columns: Mapping[str, str | None] = field(default_factory=dict)
    order: Path | None = None
    keep_orientation: bool = False


def read_options(arguments: Mapping[str, Any]) -> ReadOptions:
    """From those of a public function's arguments that are Dataset's."""
    given = {one.name: arguments[one.name] for one in fields(ReadOptions) if one.name in arguments}
    background = given.get("background", "auto")
    if background is None or isinstance(background, str):
        given["background"] = {None: False, "auto": None}.get(background, background)
    return ReadOptions.checked(**given)


class DataOptions(TypedDict, total=False):
    """Dataset's arguments, for data that is not a Dataset already."""

    schema: Schema | _Path | None
    labels: _Path | Sequence[_Path] | None
    file_column: str | int | None
    label_column: str | int | None
    image: str | Sequence[str] | None
    label: str | Literal[False] | None
    shape: Sequence[int | str] | None
    dtype: npt.DTypeLike | None
    pixel_order: Literal["HWC", "CHW", "HWC-BGR"] | None
    channels: Literal[1, 3, "stored"] | None
    value_range: tuple[float, float] | None
    background: tuple[int, int, int] | Literal["auto"] | None
    label_offset: int | None
    classes: Iterable[str] | _Path | None
    num_classes: int | None
    on_error: Literal["raise", "skip"]
    storage_options: StorageOptions


def checked_options(given: Mapping[str, Any]) -> ReadOptions:
    if unknown := given.keys() - DataOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return read_options(given)


def checked_on_error(value: object) -> OnError:
    if isinstance(value, OnError):
        return value
    return OnError(_checks.one_of("on_error", value, ("raise", "skip")))


def checked_classes(given: Any) -> ClassMap:
    """From a list of names, or from a file of them."""
    if isinstance(given, ClassMap):
        return given
    if not isinstance(given, str | os.PathLike):
        return ClassMap(_checks.class_names(given) or ())
    if not (path := checked_path(given)).exists():
        raise UsageError(
            f"classes must be a list of names in label order, or a file of them. There is no file "
            f"{printable(given)}."
        )
    classes = read_class_file(path).classes
    if not classes.names:
        raise UsageError(f"{printable(given)} names no classes.")
    return classes


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{path!r:.80} is not a path.")
    return local_path(path, "This")


def _checked_labels(given: Any) -> tuple[Path | str, ...]:
    """A URL stays text. It can only be that of the archive that holds the images."""
    return tuple(
        without_secrets(one) if isinstance(one, str) and is_url(one) else checked_path(one)
        for one in (given if isinstance(given, list | tuple) else [given])
    )


def _checked_image(image: Any) -> Any:
    """Opening the split checks each key."""
    if not isinstance(image, list | tuple):
        return image
    if not 1 <= len(image) <= _native.MAX_BANDS:
        raise UsageError(
            f"{option('image')} takes from 1 to {_native.MAX_BANDS} keys, not {len(image):,}."
        )
    return tuple(image)


def _checked_channels(channels: Any) -> int | str:
    if isinstance(channels, bool) or channels not in (1, 3, "stored"):
        raise UsageError(
            f'channels must be 3 for RGB, 1 for gray or "stored" for every band, not {channels!r}.'
        )
    return "stored" if channels == "stored" else int(channels)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "schema": checked_schema,
    "image": _checked_image,
    "shape": _checks.shape,
    "dtype": lambda value: _checks.one_of("dtype", _checks.dtype_name(value), DTYPES),
    "pixel_order": lambda value: _checks.one_of("pixel_order", str(value).upper(), ORDERS),
    "channels": _checked_channels,
    "value_range": checked_range,
    "background": lambda value: value is not False and checked_colour(value),
    "label_offset": lambda value: _checks.whole_number("label_offset", value, -(2**31), 2**31),
    "classes": checked_classes,
    "num_classes": lambda value: _checks.whole_number("num_classes", value, 1, MAX_CLASSES),
    "targets": checked_targets,
    "on_error": checked_on_error,
    "labels": _checked_labels,
    "task": lambda value: _checks.one_of("task", value, TASKS),
}
