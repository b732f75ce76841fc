"""What `export` stores in an ONNX file about its model. docs/formats.md gives the format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tonearm._errors import TonearmError, printable
from tonearm._recipes.op import Op
from tonearm._recipes.text import to_ops, to_text
from tonearm._training.models.scorer import Scorer
from tonearm._training.run_folder import Run

VERSION = 1


@dataclass(frozen=True)
class ExportedModel:
    recipe: list[Op]
    channels: int
    names: list[str] | None
    synsets: list[str] | None
    run: Run | None
    # Whether the head's input, as it is found in the graph, is what PyTorch gives as features.
    has_features: bool


def metadata_of(scorer: Scorer, has_features: bool) -> dict[str, str]:
    """The first three are for any program to read."""
    # A path on the author's machine is no business of the file's users.
    run = replace(scorer.run, started_from=None).as_json() if scorer.run else None
    details = {
        "version": VERSION,
        "channels": scorer.channels,
        "names": scorer.names,
        "synsets": scorer.synsets,
        "has_features": has_features,
        "run": run,
    }
    return {
        "recipe": to_text(scorer.recipe),
        "classes": json.dumps(scorer.output_names),
        "task": scorer.task.name,
        "tonearm": json.dumps(details),
    }


def read_metadata(metadata: Mapping[str, str], path: Path) -> ExportedModel | None:
    """None for a file that another program wrote."""
    if "tonearm" not in metadata:
        return None
    try:
        details = json.loads(metadata["tonearm"])
        if details["version"] != VERSION:
            raise TonearmError(
                f"{printable(path)} has metadata of version {printable(details['version'])}, and "
                f"this tonearm reads {VERSION}. Upgrade tonearm."
            )
        return ExportedModel(
            to_ops(metadata["recipe"]),
            int(details["channels"]),
            _texts(details["names"]),
            _texts(details["synsets"]),
            Run.from_json(details["run"], path) if details["run"] else None,
            bool(details["has_features"]),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TonearmError(
            f"The metadata of {printable(path)} is damaged ({printable(error)}). Export it again."
        ) from None


def _texts(stored: object) -> list[str] | None:
    if stored is None:
        return None
    if not isinstance(stored, list) or not all(isinstance(text, str) for text in stored):
        raise ValueError("its classes are not a list of names")
    return stored
