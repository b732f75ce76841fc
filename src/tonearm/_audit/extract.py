"""From records back to class folders."""

import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from tonearm import _native
from tonearm._audit.decoding import for_each_record
from tonearm._audit.new_folder import new_folder, require_unused
from tonearm._audit.problems import Problem, is_damage
from tonearm._dataset.locate.sources import Located, shards_by_split
from tonearm._dataset.read_options import ReadOptions
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split, open_split
from tonearm._errors import RecordError, printable, writing
from tonearm._failures import Failure
from tonearm._image_formats import SUFFIXES, format_of, format_of_suffix, suffix_of
from tonearm._options import option
from tonearm._records.faults import failure_of
from tonearm._records.features import Example, stored_filename
from tonearm._records.table import RecordTable


@dataclass(frozen=True)
class Extraction:
    out: str
    splits: dict[str, int]
    skipped: list[Problem]

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.splits.items())
        skipped = f" Left out {len(self.skipped):,}." if self.skipped else ""
        total = sum(self.splits.values())
        summary = f"Wrote {total:,} images to {printable(self.out)} ({counts}).{skipped}"
        return "\n".join([*map(str, self.skipped), summary])


class _Names:
    """Gives each name once, even on a file system that ignores case and accents' encoding."""

    def __init__(self) -> None:
        self._uses: Counter[tuple[Path, str]] = Counter()

    def claim(self, folder: Path, wanted: str, suffix: str = "") -> Path:
        plain = "".join(c if c.isprintable() and c not in '/\\:*?"<>|' else "_" for c in wanted)
        stem = plain.encode()[:180].decode(errors="ignore").strip(". ") or "_"
        key = folder, unicodedata.normalize("NFC", stem + suffix).casefold()
        self._uses[key] += 1
        if self._uses[key] > 1:
            return self.claim(folder, f"{stem[:40]}_{len(self._uses)}_{self._uses[key]}", suffix)
        return folder / (stem + suffix)


def extract(source: Located, out: Path, chosen: str | None, options: ReadOptions) -> Extraction:
    require_unused(out)
    present = [chosen] if chosen else list(shards_by_split(source))
    splits = [open_split(source, name, options) for name in present]
    counts, skipped, names = {}, [], _Names()
    with new_folder(out) as staging:
        for split in splits:
            title = split.name or "all"
            home = names.claim(staging, title) if len(splits) > 1 else staging
            counts[title], problems = _extract_split(split, home, names, out)
            skipped += problems
    return Extraction(str(out), counts, skipped)


def _extract_split(split: Split, home: Path, names: _Names, out: Path) -> tuple[int, list[Problem]]:
    table, classes, labels = split.table, split.classes.names or [], split.read_labels()
    # In label order, so that classes whose names collide get the same folders in every split.
    folders = {
        n: names.claim(home, classes[n] if n < len(classes) else str(n))
        for n in sorted({*range(len(classes)), *labels[labels >= 0].tolist()})
    }
    problems = []
    for record, outcome in for_each_record(
        "Extracting", table, partial(_as_file, split, SampleReader(split))
    ):
        if isinstance(outcome, RecordError):
            failure = failure_of(outcome)
            if not split.options.on_error.skips:
                advice = f"With {option('on_error', 'skip')}, it is written out as a record."
                raise outcome if is_damage(failure) else table.error(record, failure, advice)
            problem = Problem.of(table, record, failure, "damage")
            if not is_damage(failure):
                path = names.claim(home, f"{record:08d}", ".tfrecord")
                _write(path, _as_record(table, record), out)
                problem = replace(problem, problem=f"{failure}. It is kept whole in {path.name}")
            problems.append(problem)
            continue
        stem, suffix, content = outcome
        _write(names.claim(folders.get(int(labels[record]), home), stem, suffix), content, out)
    return len(split) - len(problems), problems


def _write(path: Path, content: bytes, out: Path) -> None:
    with writing(out):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)


def _as_record(table: RecordTable, record: int) -> bytes:
    """For a sound record that cannot be made into an image file."""
    try:
        return _native.frame(table.read(record))
    except Failure as failure:
        raise table.error(record, failure, "It may be sound, so nothing was written.") from None


def _as_file(split: Split, reader: SampleReader, record: int) -> tuple[str, str, bytes]:
    """A stem, a suffix that is true to the content, and the content."""
    example = split.table.example(record)
    name = re.split(r"[/\\]", stored_filename(example) or "")[-1] or f"{record:08d}"
    content = split.schema.pixels.file_in(example)
    if content is None or not (format := format_of(content)):
        pixels, out = reader.picture(record), io.BytesIO()
        pixels = _with_alpha(split, example, pixels)
        pixels = (
            pixels[:, :, 0]
            if pixels.shape[2] < 4 and (pixels == pixels[:, :, :1]).all()
            else pixels
        )
        with np.errstate(invalid="ignore"):
            levels = pixels.astype(np.uint8)
        # Other values than whole levels fit no common image format without loss.
        format = "PNG" if (levels == pixels).all() else "NPY"
        Image.fromarray(levels).save(out, "PNG") if format == "PNG" else np.save(out, pixels)
        content = out.getvalue()
    named = format_of_suffix(suffix_of(name))
    stem = name.rpartition(".")[0] if named else name
    if named == format:
        return stem, name[len(stem) :], content
    return stem, ".npy" if format == "NPY" else f".{SUFFIXES[format][0]}", content


def _with_alpha(split: Split, example: Example, rgb: np.ndarray) -> np.ndarray:
    """Loading drops the fourth channel of raw pixels, and extracting must not."""
    stored, plane = example[split.schema.pixels.key][0], rgb[:, :, 0].size
    is_plain = split.schema.pixels.wrapping == "none" and rgb.dtype == np.uint8
    if not (is_plain and isinstance(stored, bytes) and len(stored) == 4 * plane):
        return rgb
    alpha = stored[3 * plane :] if split.schema.pixels.order == "CHW" else stored[3::4]
    return np.dstack([rgb, np.frombuffer(alpha, np.uint8).reshape(rgb.shape[:2])])
