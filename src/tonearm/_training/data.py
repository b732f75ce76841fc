"""Opening the user's data, and reading it as a model's training data was read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tonearm._dataset.dataset import Dataset, split_of
from tonearm._dataset.opening import open_container, open_split, report_omissions
from tonearm._dataset.split import Split
from tonearm._errors import SchemaError, TonearmError, UsageError, counted
from tonearm._schema.image import ImageSpec
from tonearm._schema.label import LabelSpec
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Schema
from tonearm._sources.series import Paths
from tonearm._sources.source import Container
from tonearm._sources.splits import checked_split_name
from tonearm._sources.user_object import Indexable
from tonearm._storage.places import StorageOptions

Data: TypeAlias = Paths | Indexable | Dataset

# In order of preference.
HELD_OUT = ("validation", "dev", "eval", "test")
FILL_GAPS = (
    "A model needs an ordinary value in every pixel. Save the images with one where they have no "
    "data, such as their mean."
)


@dataclass(frozen=True)
class Input:
    """What the user gave as data: a container with the options to open it, or a Dataset."""

    container: Container
    options: ReadOptions
    dataset: Dataset | None = None

    @classmethod
    def of(
        cls, data: Data, split: str | None, options: ReadOptions, storage: StorageOptions
    ) -> "Input":
        if not isinstance(data, Dataset):
            container = open_container(data, options, storage)
            report_omissions(container, options.on_error)
            return cls(container, options)
        # It is open already, so these would be ignored.
        for name, value in {"split": split, **options.given()}.items():
            if value is not None and (name, value) != ("label", False):
                raise UsageError(f"{name} applies to a path. Give it to the Dataset instead.")
        own = split_of(data)
        return cls(own.container, own.options, data)

    @property
    def splits(self) -> Sequence[str]:
        """Those that may be chosen from."""
        return () if self.dataset is not None else self.container.splits

    def open(self, name: str | None, preferred: Sequence[str], like: Schema | None) -> Split:
        """With no `name`, the first split that is `preferred`. `like` is a model's schema."""
        if self.dataset is not None:
            split = split_of(self.dataset)
        else:
            if name is None and len(self.splits) > 1:
                name = next((one for one in preferred if one in self.splits), None)
            key = self.container.choose(checked_split_name(name))
            if like is None or self.options.schema:
                split = open_split(self.container, key, self.options)
            else:
                split = _with_label_of(like, self._with_layout_of(like.image, key))
        return read_as(like.image, split) if like else split

    def _with_layout_of(self, image: ImageSpec, key: str) -> Split:
        """Records that can be stored as `image` says are taken to be."""
        learned = _not_given(_layout_arguments(image), self.options)
        declared = self.container.declared(key).image
        if declared and (declared.keys, declared.described_by) != (image.keys, image.described_by):
            learned = _not_given({"image": image.image_argument}, self.options)

        def alike() -> Split | None:
            with suppress(TonearmError):
                split = open_split(self.container, key, self.options.updated(**learned))
                # Bytes of another type can pass for more bands or fewer.
                if not image.raw or image.may_drop_bands or split.image.bands == image.bands:
                    return split
            return None

        try:
            plain = open_split(self.container, key, self.options)
        except TonearmError:
            if (split := alike()) is None:
                raise
            return split
        is_same = learned.items() <= _layout_arguments(plain.image).items()
        if is_same or not plain.features.keys() >= {*image.keys}:
            return plain
        return alike() or plain


def _not_given(arguments: Mapping[str, Any], options: ReadOptions) -> dict[str, Any]:
    given = options.given()
    return {n: value for n, value in arguments.items() if n not in given and value is not None}


def _layout_arguments(image: ImageSpec) -> dict[str, Any]:
    """Dataset's arguments for images that are stored where and how these are."""
    bands = image.stack or (image,)
    first, *others = map(_raw_arguments, bands)
    shared = {n: v for n, v in first.items() if all(other.get(n) == v for other in others)}
    return {"image": tuple(image.keys) if image.stack else image.key, **shared}


def _raw_arguments(image: ImageSpec) -> dict[str, Any]:
    if not image.raw:
        return {}
    arguments: dict[str, Any] = {"pixel_order": image.order}
    if not image.dtype_key and image.wrapping != "tensor":
        arguments["dtype"] = image.dtype
    height, width, bands = (extent.key or extent.fixed for extent in image.extents)
    # One feature that holds the whole shape is found by its name.
    if height and width and bands and not any(extent.position for extent in image.extents):
        arguments["shape"] = (height, width, bands)
    return arguments


def _with_label_of(schema: Schema, split: Split) -> Split:
    """With the same feature as the label, and the same answer to what the records leave open."""
    label = schema.label
    if label is None or split.options.label is False:
        return split

    def reopened(**arguments: Any) -> Split:
        options = split.options.updated(**_not_given(arguments, split.options))
        return open_split(split.container, split.key, options)

    if label.key in split.features and (split.label is None or split.label.key != label.key):
        split = reopened(label=label.key)
    if not (label.offset or schema.classes.names) or split.label is None:
        return split
    try:
        split.require_label()
        _ = split.classes
    except SchemaError:
        names = schema.classes if schema.classes.names else None
        with suppress(TonearmError):
            return reopened(label_offset=label.offset or None, classes=names)
    return split


def read_as(image: ImageSpec, split: Split) -> Split:
    """With the bands, depth, range and background of `image`, but for those that the user chose."""
    # The type of raw pixels says only how they are stored.
    options = replace(split.options, dtype=None) if split.image.raw else split.options
    image = for_any_source(image)
    if image.every_band and split.image.bands != image.channels:
        raise _other_bands(image.channels, split.image)
    # The loader would offer to keep the other bands, which the model cannot take.
    has_more = split.image.every_band and split.image.bands not in (1, 3)
    if has_more and not (image.every_band or image.may_drop_bands or split.image.stack):
        raise _other_bands(image.channels, split.image)
    return split.with_image(lambda own: options.applied(image.stored_as(own)))


def _other_bands(channels: int, image: ImageSpec) -> SchemaError:
    may_drop = channels in (1, 3) and not image.stack
    return SchemaError(
        f"The model takes images of {counted(channels, 'band')}, and these have {image.bands}.",
        [{"channels": channels}] if may_drop else [],
    )


def for_any_source(image: ImageSpec) -> ImageSpec:
    """A model that was given one band or three takes gray or RGB."""
    if image.every_band and image.channels in (1, 3):
        return replace(image, stack=(), every_band=False, may_drop_bands=True)
    return image


def with_channels(split: Split, channels: int) -> Split:
    """For a model that says no more about its images than this."""
    image = split.image
    if split.options.channels or image.channels == channels:
        return split
    if image.every_band or channels not in (1, 3):
        raise _other_bands(channels, image)
    return split.with_image(lambda own: own.with_channels(channels))


def differences(schema: Schema, split: Split) -> list[str]:
    """The arguments that the user gave, and that make `split` read otherwise than `schema` says."""

    def arguments(image: ImageSpec, label: LabelSpec | None) -> dict[str, Any]:
        form: dict[str, Any] = {"channels": image.channels, "value_range": image.output_range}
        form |= {"background": image.background, "dtype": image.dtype}
        if label:
            form |= {"label_offset": label.offset} | ({"label": label.key} if label.key else {})
        return form | _layout_arguments(image)

    ours, theirs = arguments(schema.image, schema.label), arguments(split.image, split.label)
    return [
        name for name in split.options.given() if name in ours and ours[name] != theirs.get(name)
    ]


def name_of(split: Split) -> str:
    return f"the {split.name} split" if split.name else "the data"
