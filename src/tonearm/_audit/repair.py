"""A clean copy of a damaged set."""

import os
import shutil
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tonearm import _native
from tonearm._audit.decoding import for_each_record
from tonearm._audit.new_folder import new_folder, require_unused
from tonearm._audit.opening import Opened, open_splits
from tonearm._audit.problems import Problem
from tonearm._audit.verify import damaged_records
from tonearm._dataset.side_files import DESCRIBES_CLASSES
from tonearm._errors import RecordError, TonearmError, printable
from tonearm._files import replacing
from tonearm._progress import progress_bar
from tonearm._records.compression import WINDOW_BITS, compression_of, read_head
from tonearm._records.table import RecordTable


@dataclass(frozen=True)
class Repair:
    out: str
    kept: int
    lost: list[Problem]

    def __str__(self) -> str:
        summary = f"Wrote {self.kept:,} records to {printable(self.out)}"
        return "\n".join([*map(str, self.lost), f"{summary}, and left out {len(self.lost):,}."])


def repair(source: list[str], out: Path, split: str | None, options: Mapping[str, Any]) -> Repair:
    require_unused(out)
    splits = open_splits(source, split, options)
    losses = [_losses(opened) for opened in splits]
    kept = sum(len(opened.table) - len(lost) for opened, lost in zip(splits, losses, strict=True))
    if not kept:
        raise splits[0].refusal or TonearmError("No record is sound, so nothing was written.")

    paths = [shard.path for opened in splits for shard in opened.table.shards]
    folders = [Path(os.path.abspath(item)) for item in source if os.path.isdir(item)]
    root = Path(os.path.commonpath([*folders, *(path.parent for path in paths)]))
    is_file = (
        len(paths) == 1
        and not folders
        and not out.is_dir()
        and (bool(out.suffix) or "-of-" in out.name)
    )
    with ExitStack() as stack:
        folder = out.parent if is_file else stack.enter_context(new_folder(out))
        advance = stack.enter_context(progress_bar("Copying", len(paths)))
        for opened, lost in zip(splits, losses, strict=True):
            for number, shard in enumerate(opened.table.shards):
                _copy_shard(
                    opened.table,
                    number,
                    lost,
                    out if is_file else folder / shard.path.relative_to(root),
                )
                advance(1)
        for home in set() if is_file else {root, *(path.parent for path in paths)}:
            for path in home.iterdir():
                if DESCRIBES_CLASSES.fullmatch(path.name) and path.is_file():
                    shutil.copyfile(path, folder / path.relative_to(root))
    return Repair(str(out), kept, [lost[record] for lost in losses for record in sorted(lost)])


def _losses(opened: Opened) -> dict[int, Problem]:
    table = opened.table
    lost = {
        record: Problem.at(table, record, "damage", text) for record, text in damaged_records(table)
    }
    if opened.dataset is not None:
        pictures = opened.dataset._without_labels()
        for record, outcome in for_each_record(
            f"Decoding {opened.name}", len(table), lambda r: pictures[r][1]
        ):
            if isinstance(outcome, RecordError) and record not in lost:
                lost[record] = Problem.at(table, record, "image", outcome._problem)
    return lost


def _copy_shard(table: RecordTable, number: int, lost: Mapping[int, Problem], target: Path) -> None:
    shard = table.shards[number]
    compression = compression_of(read_head(shard.path)) if shard.inflated else None
    deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        for record in range(table.starts[number], [*table.starts, len(table)][number + 1]):
            if record in lost:
                continue
            try:
                frame = _native.frame(table.native.read(record))
            except (_native.BadRecord, _native.Refusal) as error:
                raise table.error(
                    record, str(error), "It was sound a moment ago. Try again."
                ) from None
            file.write(deflater.compress(frame) if deflater else frame)
        file.write(deflater.flush() if deflater else b"")
