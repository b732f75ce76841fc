"""Training targets other than a class label: boxes, masks, keypoints and the like.

Pass these as `Dataset(..., targets={name: target})`. An argument that is left as None follows
a convention, and `data.targets` shows the result.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from tonearm import _checks
from tonearm._errors import UsageError

__all__ = ["Keypoints", "Mask", "MultiLabel", "Objects", "Paired", "Target", "Text", "Values"]


@dataclass(frozen=True, repr=False)
class Target:
    """The base of all targets, which is only a type to annotate with."""

    def __repr__(self) -> str:
        """The call that makes it, as `--target` takes it, without a very long list of classes."""
        first, *others = dataclasses.fields(self)
        arguments = [repr(getattr(self, first.name))]
        for field in others:
            value = getattr(self, field.name)
            if value != field.default and not (field.name == "classes" and len(value) > 100):
                arguments.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _keep(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _name(self, argument: str) -> str:
        return f"{type(self).__name__}'s {argument}"

    def _check_keys(self, argument: str, counts: Sequence[int] | None = (1,)) -> None:
        """One key stays text, and several become a tuple. None allows any number of them."""
        value = getattr(self, argument)
        keys = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not keys or not all(isinstance(key, str) for key in keys):
            raise UsageError(f"{self._name(argument)} must name features, not {value!r:.80}.")
        if counts is not None and len(keys) not in counts:
            allowed = " or ".join(map(str, counts))
            raise UsageError(f"{self._name(argument)} takes {allowed} keys, not {len(keys)}.")
        self._keep(**{argument: keys[0] if len(keys) == 1 else keys})

    def _check_scale(self, argument: str) -> None:
        if (scale := getattr(self, argument)) is not None:
            self._keep(**{argument: _checks.real_number(self._name(argument), scale, 1 / 64, 64)})

    def _check_switch(self, argument: str) -> None:
        if (value := getattr(self, argument)) is not None:
            self._keep(**{argument: _checks.switch(self._name(argument), value)})

    def _check_dtype(self) -> None:
        """It is kept as a name, so that a schema can store it."""
        self._keep(dtype=_checks.dtype_name(self.dtype) if self.dtype else None)  # type: ignore[attr-defined]

    def _check_choice(self, argument: str, *choices: str) -> None:
        if (value := getattr(self, argument)) is not None:
            _checks.one_of(self._name(argument), value, choices)


@dataclass(frozen=True, repr=False)
class Keypoints(Target):
    """A fixed number of points in each image. A batch is N×P×2 float32: x and y in output pixels.

    Args:
        key: One feature of interleaved coordinates, or a pair of features for x and for y.
        normalized: Whether the stored coordinates are fractions of the width and height, rather
            than pixels.
        flip_pairs: Pairs of point numbers, such as the two eyes, that swap places when the image is
            flipped.
        order: The order in which each point's coordinates are stored.
        visibility: The feature that is 0 for an unlabelled point, or True if visibility is stored
            as the third value of each point.
        count: The number of points in each image.
        dtype: The NumPy type of the coordinates, if they are stored as bytes.
    """

    key: str | tuple[str, str]
    normalized: bool | None = None
    flip_pairs: Sequence[tuple[int, int]] = ()
    _: KW_ONLY
    order: Literal["xy", "yx"] = "xy"
    visibility: str | bool | None = None
    count: int | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        self._check_keys("key", (1, 2))
        self._check_switch("normalized")
        self._check_choice("order", "xy", "yx")
        self._check_dtype()
        if self.count is not None:
            self._keep(count=_checks.whole_number(self._name("count"), self.count, 1, 1 << 20))
        if isinstance(self.visibility, str) != isinstance(self.key, tuple) and self.visibility:
            raise UsageError(
                f"{self._name('visibility')} must be a feature's key if x and y are separate "
                "features, or True if one feature holds all three values."
            )
        name = self._name("flip_pairs")
        try:
            pairs = tuple((left, right) for left, right in self.flip_pairs or ())
        except (TypeError, ValueError):
            raise UsageError(f"{name} must be pairs of numbers, such as [(0, 1)].") from None
        points = [_checks.whole_number(name, point, 0) for pair in pairs for point in pair]
        if len(set(points)) < len(points):
            raise UsageError(f"{name} names a point twice.")
        if self.count is not None and max(points, default=0) >= self.count:
            raise UsageError(f"{name} names point {max(points)}, but there are only {self.count}.")
        self._keep(flip_pairs=tuple(zip(points[::2], points[1::2], strict=True)))


@dataclass(frozen=True, repr=False)
class Objects(Target):
    """Boxes with their labels, masks and keypoints. A batch has torchvision's dict for each image.

    Args:
        boxes: One feature with four values for each object, or four features in the order that
            `format` gives.
        labels: The feature that holds the class ids or names.
        masks: The feature that holds an instance mask for each object.
        keypoints: The points of each object, as a feature key or as `Keypoints`.
        format: The order and meaning of the four stored values.
        normalized: Whether the stored coordinates are fractions of the width and height, rather
            than pixels.
        features: Other features with a value for each object, as a dict from the name to use in a
            batch to the feature key.
        classes: The class names, where `classes[label]` is that label's name.
        min_visible: A crop drops an object when less than this fraction of its box is left.
        min_size: Boxes whose final width or height is under this many pixels are dropped.
        dtype: The NumPy type of the coordinates, if they are stored as bytes.
        mask_scale: The size of the stored masks relative to the image, such as 0.5 for half its
            width and height.
        crowds: False leaves out the objects whose "iscrowd" feature is set.
    """

    boxes: str | tuple[str, str, str, str]
    labels: str | None = None
    masks: str | None = None
    keypoints: str | Keypoints | None = None
    _: KW_ONLY
    format: Literal["xyxy", "yxyx", "xywh", "cxcywh"] | None = None
    normalized: bool | None = None
    features: Mapping[str, str] | None = None
    classes: Sequence[str] | None = None
    min_visible: float = 0
    min_size: float = 0
    dtype: str | None = None
    mask_scale: float | None = None
    crowds: bool = True

    def __post_init__(self) -> None:
        self._check_keys("boxes", (1, 4))
        for argument in ("labels", "masks"):
            if getattr(self, argument) is not None:
                self._check_keys(argument)
        if not isinstance(self.keypoints, Keypoints | None):
            self._keep(keypoints=Keypoints(self.keypoints))
        self._check_choice("format", "xyxy", "yxyx", "xywh", "cxcywh")
        self._check_switch("normalized")
        self._keep(
            classes=_checks.class_names(self.classes),
            min_visible=_checks.real_number(self._name("min_visible"), self.min_visible, 0, 1),
            min_size=_checks.real_number(self._name("min_size"), self.min_size, 0),
        )
        self._check_scale("mask_scale")
        self._check_switch("crowds")
        self._check_dtype()
        if self.features is not None:
            self._check_features(self.features)

    def _check_features(self, features: object) -> None:
        name = self._name("features")
        if not isinstance(features, Mapping) or not all(
            isinstance(text, str) for entry in features.items() for text in entry
        ):
            raise UsageError(f"{name} must be a dict from a name to a feature's key.")
        if taken := features.keys() & {"boxes", "labels", "masks", "keypoints", "count"}:
            raise UsageError(f"{name} cannot have one called {min(taken)!r}.")
        self._keep(features=dict(features))


@dataclass(frozen=True, repr=False)
class Mask(Target):
    """A segmentation mask, with a class id for each pixel. A batch is N×H×W.

    Args:
        key: The feature that holds the mask, as an image file, raw values, a serialised tensor or a
            list of numbers.
        ignore: The id that fills the mask wherever the image is padded.
        colours: For a colour mask, a list with each id's (red, green, blue), or a dict from colour
            to id.
        dtype: The NumPy type of the values, if they are stored as raw bytes.
        wide: Whether a batch holds the ids as int32 rather than uint8.
        classes: The class names, where `classes[id]` is that id's name.
        scale: The size of the stored masks relative to the image, such as 0.5 for half its width
            and height.
        binary: Whether the values 0 and 255 are the classes 0 and 1. By default they are if the
            sampled masks hold nothing else.
    """

    key: str
    ignore: int = 255
    _: KW_ONLY
    colours: Sequence[Sequence[int]] | Mapping[tuple[int, int, int], int] | None = None
    dtype: str | None = None
    wide: bool | None = None
    classes: Sequence[str] | None = None
    scale: float | None = None
    binary: bool | None = None

    def __post_init__(self) -> None:
        self._check_keys("key")
        self._check_switch("binary")
        self._check_switch("wide")
        self._check_dtype()
        self._check_scale("scale")
        self._keep(
            ignore=_checks.whole_number(self._name("ignore"), self.ignore, -(2**31), 2**31 - 1),
            classes=_checks.class_names(self.classes),
        )
        if self.colours is not None:
            self._keep(colours=self._colour_table(self.colours))

    def _colour_table(self, colours: Any) -> dict[tuple[int, ...], int]:
        name, table = self._name("colours"), {}
        try:
            entries = (
                colours.items()
                if isinstance(colours, Mapping)
                else [(colour, number) for number, colour in enumerate(colours)]
            )
            for (red, green, blue), number in entries:
                colour = tuple(
                    _checks.whole_number(name, level, 0, 255) for level in (red, green, blue)
                )
                if colour in table:
                    raise UsageError(f"{name} has {colour} twice.")
                table[colour] = _checks.whole_number(name, number, -(2**31), 2**31 - 1)
        except UsageError:
            raise
        except (TypeError, ValueError):
            raise UsageError(f"{name} must be a list of (red, green, blue).") from None
        if not table:
            raise UsageError(f"{name} is empty.")
        return table


@dataclass(frozen=True, repr=False)
class Paired(Target):
    """A second image, at the same scale or another, that goes through the same geometric ops.

    Args:
        key: The feature that holds the second image.
        shape: The (height, width, channels) of raw pixels.
        dtype: The NumPy type of raw pixels. "uint16" also reads all 16 bits of a PNG or TIFF, such
            as a depth map.
        pixel_order: The layout of raw pixels: "HWC", "CHW" or "HWC-BGR".
        channels: 3 for RGB, 1 for gray, or "stored" for every band. By default it is the same as
            for the main image.
        keep_values: Whether to skip `normalize` and the other fixed changes of value, as a depth
            map needs.
    """

    key: str
    _: KW_ONLY
    shape: Sequence[int] | None = None
    dtype: str | None = None
    pixel_order: str | None = None
    channels: int | Literal["stored"] | None = None
    keep_values: bool = False

    def __post_init__(self) -> None:
        self._check_keys("key")
        self._check_switch("keep_values")
        self._check_dtype()
        if self.shape is not None:
            self._keep(shape=_checks.shape(self.shape))


@dataclass(frozen=True, repr=False)
class MultiLabel(Target):
    """Any number of classes for each image. A batch is N×C float32, with multi-hot rows.

    Args:
        key: One feature that holds ids, names or a multi-hot row, or a feature for each class.
        classes: The name of each column.
        form: What a single feature holds: class ids, class names, or a row of 0 and 1.
    """

    key: str | tuple[str, ...]
    _: KW_ONLY
    classes: Sequence[str] | None = None
    form: Literal["ids", "names", "row"] | None = None

    def __post_init__(self) -> None:
        self._check_keys("key", None)
        self._check_choice("form", "ids", "names", "row")
        self._keep(classes=_checks.class_names(self.classes))


@dataclass(frozen=True, repr=False)
class Values(Target):
    """Regression targets. A batch is N×K float32.

    Args:
        key: The feature that holds the numbers, or several features to concatenate.
        dtype: The NumPy type of the numbers, if they are stored as bytes.
    """

    key: str | tuple[str, ...]
    _: KW_ONLY
    dtype: str | None = None

    def __post_init__(self) -> None:
        self._check_dtype()
        self._check_keys("key", None)


@dataclass(frozen=True, repr=False)
class Text(Target):
    """One text for each image, such as a caption. A batch is a list of `str`.

    Args:
        key: The feature that holds the text, in UTF-8.
    """

    key: str

    def __post_init__(self) -> None:
        self._check_keys("key")
