"""A loader's saved position. The format is described in docs/formats.md."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from tonearm import _checks
from tonearm._errors import UsageError

VERSION = 1
LARGEST_COUNT = 2**63 - 1


@dataclass(frozen=True)
class State:
    epoch: int
    # How far into the epoch's order all ranks together have got.
    delivered: int
    seed: int
    shuffle: bool | str
    records: int
    data: str
    # A checksum of what `order` gave for this epoch, once the epoch is under way.
    order: str | None

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "State":
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise UsageError("This is not a loader's state: it has no version.")
        if saved["version"] != VERSION:
            raise UsageError(
                f"The state has version {saved['version']!r}, and this tonearm reads {VERSION}. "
                "Upgrade tonearm."
            )
        names = [field.name for field in fields(cls)]
        if absent := [name for name in names if name not in saved]:
            raise UsageError(f"The state is incomplete: it has no {absent[0]!r}.")
        for name in ("epoch", "delivered", "records"):
            _checks.whole_number(f"The state's {name}", saved[name], 0, LARGEST_COUNT)
        _checks.seed(saved["seed"])
        return cls(**{name: saved[name] for name in names})

    def require_same_data(self, records: int, data: str, shuffle: bool | str) -> None:
        if self.records != records:
            difference = f"it has {records:,} records, and the state's had {self.records:,}"
        elif self.data != data:
            difference = "it has as many records, but their contents or their order differ"
        elif self.shuffle != shuffle:
            raise UsageError(
                f"The state was saved with shuffle={self.shuffle!r}. Pass the same value to this "
                "loader."
            )
        else:
            return
        raise UsageError(
            f"The state was saved from other data, not from this dataset: {difference}."
        )
