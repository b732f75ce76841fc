"""A run folder's description of itself. docs/formats.md gives the format."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tonearm._checks import from_stored
from tonearm._errors import TonearmError, printable, unreadable
from tonearm._files import replacing
from tonearm._training.results import EpochResult
from tonearm._training.settings import Settings

VERSION = 1
DESCRIPTION = "run.json"
LAST, BEST, CHECKPOINT = "last.safetensors", "best.safetensors", "checkpoint.safetensors"


@dataclass
class Run:
    settings: Settings
    # One image after the recipe: [H, W, C], or [values] if it is flattened.
    input_shape: list[int]
    channels: int
    num_classes: int
    classes: list[str] | None
    # The model's output for a record is its stored label less this.
    label_offset: int
    validation_split: str | None
    history: list[EpochResult] = field(default_factory=list)
    # Dataset's arguments for the training records.
    reading: dict[str, Any] = field(default_factory=dict)
    image_was_given: bool = False
    float_pixels: bool = False
    # A hash of the validation records, so that a resumed run compares like with like.
    validation_data: str | None = None
    # The run or the file that gave the first weights, as the user named it.
    started_from: str | None = None

    @property
    def best(self) -> EpochResult:
        """The latest of the best. With no validation, that is the last."""
        return max(reversed(self.history), key=lambda epoch: epoch.top1 or 0)

    def save(self, folder: Path) -> None:
        with replacing(folder / DESCRIPTION) as file:
            file.write(json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, folder: Path) -> "Run":
        path = folder / DESCRIPTION
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("version")) != VERSION:
                raise TonearmError(
                    f"{printable(path)} has version {version!r}, and this tonearm reads {VERSION}. "
                    "Upgrade tonearm."
                )
            stored["settings"] = from_stored(Settings, stored["settings"])
            stored["history"] = [from_stored(EpochResult, epoch) for epoch in stored["history"]]
            return from_stored(cls, stored)
        except FileNotFoundError:
            raise TonearmError(
                f"{printable(folder)} is not a run: it has no {DESCRIPTION}. Give the folder "
                "that `train --out` wrote. In `tonearm predict`, it comes before the pictures."
            ) from None
        except OSError as error:
            raise unreadable(path, error) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TonearmError(f"{printable(path)} is damaged ({printable(error)}).") from None
