"""Naming and writing the files of an extraction."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tonearm._errors import writing


class UniqueNames:
    """Gives each name once, even on a file system that ignores case and accents' encoding."""

    def __init__(self, *, distinct_stems: bool = False) -> None:
        """`distinct_stems` also keeps a.jpg from a.png, which would share the name of a mask."""
        self._uses: Counter[tuple[Path, str]] = Counter()
        self._distinct_stems = distinct_stems

    def claim(self, folder: Path, wanted: str, suffix: str = "") -> Path:
        plain = "".join(c if c.isprintable() and c not in '/\\:*?"<>|' else "_" for c in wanted)
        stem = plain.encode()[:180].decode(errors="ignore").strip(". ") or "_"
        compared = f"{stem}.png" if suffix and self._distinct_stems else stem + suffix
        key = folder, unicodedata.normalize("NFC", compared).casefold()
        self._uses[key] += 1
        if self._uses[key] > 1:
            return self.claim(folder, f"{stem[:40]}_{len(self._uses)}_{self._uses[key]}", suffix)
        return folder / (stem + suffix)


@dataclass(frozen=True)
class OutputFolder:
    """Files go to `staging`, which becomes `out` once all of them are written."""

    staging: Path
    out: Path

    def write(self, name: Path, content: bytes) -> None:
        """`name` is relative to the folder."""
        path = self.staging / name
        with writing(self.out):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(content)
