"""What Hugging Face's `datasets` declares about a table's columns, and about its files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tonearm._errors import SchemaError, UsageError, listing, printable
from tonearm._schema.class_map import ClassMap
from tonearm._schema.label import LabelSpec
from tonearm._schema.schema import Declared
from tonearm._sources.splits import canonical, exact_split, require_distinct_names
from tonearm._storage.places import AnyPath, by_folder
from tonearm.targets import MultiLabel

# For each ClassLabel's key: its names, and whether a row has a list of them. It is JSON.
ClassLabels: TypeAlias = dict[str, Any]

SHARD_NAME = re.compile(r"((?P<split>\w+)-\d{5}-of-\d{5})(-[0-9a-f]+)?(\.parquet)")
# What the Hub's own conversion calls its files.
_CONVERTED_NAME = re.compile(r"\d{4}\.parquet")


def class_labels(features: object) -> ClassLabels:
    """From `Features.to_dict()`, as any version writes it."""
    return dict(_class_labels(features, "", False))


def _class_labels(feature: object, key: str, is_list: bool) -> Iterator[tuple[str, Any]]:
    match feature:
        case {"_type": "ClassLabel", "names": [*names]} if names:
            yield key, {"names": list(map(str, names)), "is_list": is_list}
        case {"_type": str(), "feature": inner} | [inner]:
            yield from _class_labels(inner, key, True)
        case {"_type": str()}:
            pass
        case dict():
            for name, inner in feature.items():
                yield from _class_labels(inner, f"{key}/{name}" if key else name, is_list)


def declared_by(labels: ClassLabels) -> Declared:
    """Its documentation gives the boxes of an `objects` column as COCO does."""
    classes = {key: ClassMap(one["names"]) for key, one in labels.items()}
    declared = Declared(upright=True, feature_classes=classes, box_format="xywh")
    singles = [key for key, one in labels.items() if not one["is_list"]]
    lists = [key for key in labels if key not in singles and "/" not in key]
    if len(singles) == 1 or "label" in singles:
        key = "label" if "label" in singles else singles[0]
        return replace(declared, label=LabelSpec(key), classes=classes[key])
    if singles:
        problem = f"Several columns have classes: {listing(singles)}."
        choices = [*({"label": key} for key in singles), {"label": False}]
        return replace(declared, label_error=SchemaError(problem, choices))  # type: ignore[arg-type]
    if len(lists) == 1:
        tags = MultiLabel(lists[0], classes=labels[lists[0]]["names"], form="ids")
        return replace(declared, label=False, targets={"labels": tags})
    return declared


def declared_splits(shards: Sequence[AnyPath], files: Sequence[AnyPath]) -> dict[AnyPath, str]:
    """A split may have any name. `files` are all that lie with the shards."""
    saved = {file.parent for file in files if file.name == "dataset_dict.json"}
    splits: dict[AnyPath, str] = {}
    for folder, members in by_folder(shards).items():
        named = {s: m["split"] for s in members if (m := SHARD_NAME.fullmatch(s.name))}
        if folder.parent in saved:
            splits |= dict.fromkeys(members, folder.name)
        elif any(map(exact_split, named.values())):
            splits |= named
    require_distinct_names(splits.values())
    return {shard: canonical(name) for shard, name in splits.items()}


def require_one_config(shards: Sequence[AnyPath]) -> None:
    """A repository keeps each config, such as another size or labelling, in its own folder."""
    first: dict[str, AnyPath] = {}
    for shard in shards:
        numbered = SHARD_NAME.fullmatch(shard.name)
        name = (
            numbered["split"] if numbered else _CONVERTED_NAME.fullmatch(shard.name) and shard.name
        )
        if name and (other := first.setdefault(name, shard).parent) != shard.parent:
            raise UsageError(
                f"{printable(other)} and {printable(shard.parent)} are two configs or versions of "
                "one set. Give one of them as the source, or a list of them to join them."
            )
