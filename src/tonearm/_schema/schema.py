"""The Schema: which feature is what, the pixels' form, the classes and the targets."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tonearm import _checks
from tonearm import targets as public_targets
from tonearm._checks import Unnamed
from tonearm._errors import SchemaError, UsageError, listing, printable
from tonearm._schema.class_files import read_json
from tonearm._schema.class_map import ClassMap
from tonearm._schema.image import ImageSpec
from tonearm._schema.label import LabelSpec
from tonearm._storage.places import local_path
from tonearm.targets import Target

VERSION = 1
_OWN_FIELDS = ("image", "label", "index", "display", "size", "transform")


@dataclass(frozen=True)
class Schema:
    """What a dataset's features mean. `data.schema` gives one, and `Dataset(schema=)` takes it.

    It is a plain value, with no records in it.

    Args:
        image: Which feature is the image, and the form of its pixels.
        label: Which feature is the label, and its form, or None.
        classes: The number of classes, and their names.
        targets: A dict from field name to target, with every argument filled in.
        label_candidates: With no `label`, the features that could be the class. Asking for labels
            raises an error that offers them.
    """

    __module__ = "tonearm"

    image: ImageSpec
    label: LabelSpec | None = None
    classes: ClassMap = field(default_factory=ClassMap)
    targets: Mapping[str, Target] = field(default_factory=dict, hash=False)
    label_candidates: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as a dict that `json.dumps` takes."""
        return {
            "version": VERSION,
            "image": self.image.to_dict(),
            "label": self.label and self.label.to_dict(),
            "classes": self.classes.to_dict(),
            "targets": {name: _target_to_dict(target) for name, target in self.targets.items()},
            "label_candidates": list(self.label_candidates),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        """Read a schema back.

        Args:
            stored: What `to_dict` returned.
        """
        try:
            if stored["version"] != VERSION:
                raise UsageError(
                    f"The schema has version {stored['version']!r:.20}, and this tonearm reads "
                    f"version {VERSION}. Upgrade tonearm."
                )
            label, candidates = stored["label"], stored["label_candidates"]
            if not isinstance(candidates, list) or not all(isinstance(k, str) for k in candidates):
                raise ValueError("label_candidates must be a list of keys")
            return cls(
                ImageSpec.from_dict(stored["image"]),
                None if label is None else LabelSpec.from_dict(label),
                ClassMap.from_dict(stored["classes"]),
                checked_targets({n: _target_from_dict(t) for n, t in stored["targets"].items()}),
                tuple(candidates),
            )
        except UsageError:
            raise
        except KeyError as error:
            raise UsageError(f"The schema lacks {printable(error):.60}.") from None
        except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            raise UsageError(f"The schema is not valid: {printable(error):.200}.") from None


@dataclass(frozen=True)
class Declared:
    """As much of a schema as a container declares. Conventions fill in what is None."""

    image: ImageSpec | None = None
    label: LabelSpec | Literal[False] | None = None
    classes: ClassMap | None = None
    targets: Mapping[str, Target] | None = None
    label_candidates: tuple[str, ...] = ()

    # For a container that knows less.
    image_key: str | None = None
    pixel_order: str | None = None
    upright: bool = False
    # The label, if the records have this feature. Otherwise they have none.
    label_key: str | None = None
    # Raised when labels are asked for.
    label_error: SchemaError | None = None
    # The classes of each feature that has its own, such as Hugging Face's ClassLabel.
    feature_classes: Mapping[str, ClassMap] = field(default_factory=dict)
    # The format that is usual in this container for boxes in pixels under "objects/bbox".
    box_format: str | None = None

    @classmethod
    def of(cls, schema: Schema) -> "Declared":
        label: LabelSpec | Literal[False] = schema.label or False
        return cls(schema.image, label, schema.classes, schema.targets, schema.label_candidates)

    @classmethod
    def agreed(cls, several: Sequence["Declared"]) -> "Declared":
        """What all of them declare alike."""
        first = vars(several[0])
        if all(one.targets for one in several) and any(
            one.targets != first["targets"] for one in several
        ):
            raise SchemaError(
                "These packed sets have different targets, or different classes in them. Open "
                "each by itself, and join them by name with tonearm.concat."
            )
        return cls(**{n: v for n, v in first.items() if all(vars(d)[n] == v for d in several)})


def target_classes(targets: Mapping[str, Target] | None, name: str) -> ClassMap:
    return ClassMap(getattr((targets or {}).get(name), "classes", None) or ())


def require_same_classes(schema: Schema, own: Declared, where: str) -> None:
    """A schema that was made for other data cannot rename the classes of this data's targets."""
    for name in schema.targets:
        ours, theirs = (target_classes(one.targets, name) for one in (schema, own))
        is_bare = theirs.is_only_numbers or theirs.is_shifted_numbers
        if not (ours.agrees_with(theirs) or (is_bare and not ours.has_digits)):
            raise SchemaError(
                f"{where} numbers the classes of {name!r} ({listing(theirs.names.values(), 5)}) "
                f"differently from the schema ({listing(ours.names.values(), 5)}). Open it "
                "without the schema."
            )


def checked_schema(given: object) -> Schema:
    """From a Schema, its dict, or the path of its JSON."""
    if isinstance(given, Schema | Mapping):
        return given if isinstance(given, Schema) else Schema.from_dict(given)
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"schema must be a tonearm.Schema or a JSON file, not {given!r:.80}.")
    stored = read_json(local_path(given, "A schema"))
    try:
        return Schema.from_dict(stored)
    except UsageError as error:
        raise UsageError(f"{printable(given)}: {error}") from None


def checked_targets(given: object) -> dict[str, Target]:
    if not isinstance(given, Mapping) or not all(isinstance(t, Target) for t in given.values()):
        raise UsageError(
            f'targets must be a dict such as {{"mask": targets.Mask("key")}}, not {given!r:.80}.'
        )
    for name in given:
        if not isinstance(name, str) or name in _OWN_FIELDS or not name or set(name) & set("/:"):
            raise UsageError(f"A target cannot be called {name!r}. Choose another name.")
    return dict(given)


def _target_to_dict(target: Target) -> dict[str, Any]:
    arguments = {one.name: getattr(target, one.name) for one in dataclasses.fields(target)}
    if classes := arguments.get("classes"):
        arguments["classes"] = [None if isinstance(name, Unnamed) else name for name in classes]
    # JSON's keys are only text, so a colour table becomes rows of red, green, blue and id.
    if colours := arguments.get("colours"):
        arguments["colours"] = [[*colour, number] for colour, number in colours.items()]
    return {"type": type(target).__name__, **json.loads(json.dumps(arguments, default=_nested))}


def _nested(value: object) -> dict[str, Any]:
    assert isinstance(value, Target)
    return _target_to_dict(value)


def _target_from_dict(stored: Mapping[str, Any]) -> Target:
    arguments = dict(stored)
    if (kind := arguments.pop("type")) not in public_targets.__all__ or kind == "Target":
        raise ValueError(f"{kind!r} is not a target")
    if isinstance(arguments.get("keypoints"), Mapping):
        arguments["keypoints"] = _target_from_dict(arguments["keypoints"])
    if names := arguments.get("classes"):
        arguments["classes"] = [
            Unnamed(n) if name is None else name for n, name in enumerate(names)
        ]
    if rows := arguments.get("colours"):
        arguments["colours"] = {tuple(colour): number for *colour, number in rows}
    target: Target = _checks.from_exactly(getattr(public_targets, kind), arguments)
    return target
