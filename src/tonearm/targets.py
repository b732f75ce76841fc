"""What a record holds, besides its picture and its one label, that a model is trained to give.

Pass these as `Dataset(..., targets={name: target})`. What is left as None is inferred from the
records, and `data.targets` shows the result.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from tonearm import _checks
from tonearm._errors import UsageError

__all__ = ["Keypoints", "Mask", "MultiLabel", "Objects", "Paired", "Target", "Values"]


@dataclass(frozen=True, repr=False)
class Target:
    """The base of all targets, which is only a type to annotate with."""

    def __repr__(self) -> str:
        """The call that makes it, as `--target` takes it. A long list of classes is left out."""
        first, *others = dataclasses.fields(self)
        arguments = [repr(getattr(self, first.name))]
        for field in others:
            value = getattr(self, field.name)
            if value != field.default and not (field.name == "classes" and len(value) > 12):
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

    def _check_choice(self, argument: str, *choices: str) -> None:
        if (value := getattr(self, argument)) is not None:
            _checks.one_of(self._name(argument), value, choices)


@dataclass(frozen=True, repr=False)
class Keypoints(Target):
    """The same number of points in each picture, as N×P×2 float32: x then y, in output pixels.

    Args:
        key: One feature of interleaved coordinates, or a pair of features for x and for y.
        normalized: Whether coordinates are fractions of the width and height.
        flip_pairs: Pairs of points, such as the two eyes, that swap places in a mirrored picture.
        order: "xy" or "yx", as the coordinates are stored.
        visibility: The feature that is 0 for a point with no label, or True if that is the third
            value of each point.
        count: The number of points.
        dtype: The type of numbers that are stored as bytes.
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
        if self.count is not None:
            self._keep(count=_checks.whole_number(self._name("count"), self.count, 1))
        if isinstance(self.visibility, str) != isinstance(self.key, tuple) and self.visibility:
            raise UsageError(
                f"{self._name('visibility')} is a feature where x and y have one each, and True "
                "where one feature holds all three values."
            )
        name = self._name("flip_pairs")
        try:
            pairs = tuple((left, right) for left, right in self.flip_pairs or ())
        except (TypeError, ValueError):
            raise UsageError(f"{name} must be pairs of numbers, such as [(0, 1)].") from None
        points = [_checks.whole_number(name, point, 0) for pair in pairs for point in pair]
        if len(set(points)) < len(points):
            raise UsageError(f"{name} names a point twice.")
        self._keep(flip_pairs=tuple(zip(points[::2], points[1::2], strict=True)))


@dataclass(frozen=True, repr=False)
class Objects(Target):
    """Boxes, with their labels, masks and keypoints: a dict for each picture, as torchvision takes.

    Args:
        boxes: One feature with four values an object, or four features in the order of `format`.
        labels: The feature of class ids or names.
        masks: The feature with a mask for each object.
        keypoints: The points of each object, as a key or as `Keypoints`.
        format: "xyxy", "yxyx", "xywh" or "cxcywh", as the boxes are stored.
        normalized: Whether coordinates are fractions of the width and height.
        features: Other features with a value for each object, by the name that each is to have.
        classes: `classes[label]` is that label's name.
        min_visible: A crop drops an object when less than this share of its box is left.
        min_size: A recipe with a crop drops boxes that end up narrower or lower than this.
        dtype: The type of coordinates that are stored as bytes.
        mask_scale: The length of a stored mask's sides, as a multiple of the picture's.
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
    """A class id for each pixel, as N×H×W.

    Args:
        key: The feature that holds an image file, raw values, a tensor or a list of numbers.
        ignore: The id that fills the mask where the picture is padded.
        colours: For a colour mask, each id's (red, green, blue), or a dict from colour to id.
        dtype: The type of raw values.
        wide: Whether ids are int32 rather than uint8.
        classes: `classes[id]` is that id's name.
        scale: The length of a stored mask's sides, as a multiple of the picture's.
    """

    key: str
    ignore: int = 255
    _: KW_ONLY
    colours: Sequence[Sequence[int]] | Mapping[tuple[int, int, int], int] | None = None
    dtype: str | None = None
    wide: bool | None = None
    classes: Sequence[str] | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        self._check_keys("key")
        self._check_switch("wide")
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
    """A second picture, at the same scale or another, that takes the same geometric ops.

    Args:
        key: The feature that holds it.
        shape: As for `Dataset`, for raw pixels.
        dtype: As for `Dataset`, so "uint16" reads a 16-bit depth map in full.
        pixel_order: As for `Dataset`.
        channels: As for `Dataset`, whose choice is the default.
        keep_values: Leave out `normalize` and the other fixed changes of value, as for a depth map.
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


@dataclass(frozen=True, repr=False)
class MultiLabel(Target):
    """Any number of classes a picture, as N×C float32 rows of 0 and 1.

    Args:
        key: One feature of ids, of names or of a 0/1 row, or a feature for each class.
        classes: The name of each column.
        form: "ids", "names" or "row", for one feature.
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
    """Numbers to regress, as N×K float32. Several features are put side by side.

    Args:
        key: A feature, or several.
        dtype: The type of numbers that are stored as bytes.
    """

    key: str | tuple[str, ...]
    _: KW_ONLY
    dtype: str | None = None

    def __post_init__(self) -> None:
        self._check_keys("key", None)
