"""A clean copy of a damaged set."""

import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tonearm import _native
from tonearm._audit.decoding import for_each_record
from tonearm._audit.images import checked_image
from tonearm._audit.new_folder import new_folder, require_unused
from tonearm._audit.opening import Opened, open_splits
from tonearm._audit.problems import Problem, is_damage
from tonearm._audit.verify import damaged_records
from tonearm._dataset.classes.side_files import describing_files
from tonearm._dataset.locate.finding import as_path, is_folder
from tonearm._dataset.locate.sources import Located, select_shards
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._errors import RecordError, TonearmError, counted, printable, unreadable, warn, writing
from tonearm._failures import Failure, FailureKind
from tonearm._files import replacing
from tonearm._image_formats import format_of
from tonearm._progress import progress_bar
from tonearm._records.compression import WINDOW_BITS
from tonearm._records.faults import failure_of
from tonearm._schema.options import ReadOptions
from tonearm._sources.tfrecord import TFRecordSource
from tonearm._storage.places import AnyPath, common_folder, parts_below


@dataclass(frozen=True)
class Repair:
    out: str
    kept: int
    lost: list[Problem]

    def __str__(self) -> str:
        summary = f"Wrote {self.kept:,} records to {printable(self.out)}"
        return "\n".join(
            [*map(str, self.lost), f"{summary}, and left out {len(self.lost):,} damaged."]
        )


def repair(source: Located, out: Path, split: str | None, options: ReadOptions) -> Repair:
    require_unused(out)
    splits = open_splits(source, split, replace(options, label=False))
    losses = [_losses(opened) for opened in splits]
    kept = sum(len(opened.table) - len(lost) for opened, lost in zip(splits, losses, strict=True))
    if not kept:
        cause = "" if isinstance(splits[0].refusal, RecordError | None) else f" {splits[0].refusal}"
        raise TonearmError(f"No undamaged record was found, so nothing was written.{cause}")

    paths = [shard.path for opened in splits for shard in opened.table.shards]
    folders = [as_path(item) for item in source if is_folder(item)]
    root = common_folder([*folders, *(path.parent for path in paths)])
    is_file = (
        len(paths) == 1
        and not folders
        and not out.is_dir()
        and (bool(out.suffix) or "-of-" in out.name)
    )
    with ExitStack() as stack:
        folder = out.parent if is_file else stack.enter_context(new_folder(out))
        stack.enter_context(writing(out))
        advance = stack.enter_context(progress_bar("Copying", len(paths)))
        for opened, lost in zip(splits, losses, strict=True):
            for number, shard in enumerate(opened.table.shards):
                _copy_shard(
                    opened.table,
                    number,
                    lost,
                    out if is_file else folder.joinpath(*parts_below(shard.path, root) or ()),
                )
                advance(1)
        # The nearest last, so that its files win.
        above = select_shards(source, splits[0].split_name).folders[::-1]
        for home in (
            [] if is_file else dict.fromkeys([*above, root, *(path.parent for path in paths)])
        ):
            for path in describing_files(home):
                if path.is_file():
                    place = folder.joinpath(*parts_below(path, root) or [path.name])
                    place.write_bytes(_side_file(path))
    problems = [
        replace(lost[record], split=opened.split_name)
        for opened, lost in zip(splits, losses, strict=True)
        for record in sorted(lost)
    ]
    return Repair(str(out), kept, problems)


def _side_file(path: AnyPath) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None


def _losses(opened: Opened) -> dict[int, Problem]:
    table, split = opened.table, opened.split
    lost: dict[int, Problem] = {}
    for record, fault in damaged_records(table):
        if not is_damage(fault):
            raise table.error(record, fault, "The record may be undamaged, so nothing was written.")
        lost[record] = Problem.at(table, record, "damage", _with_extent(table, record, str(fault)))
    if split is None:
        if len(lost) < len(table):
            warn(f"Only the checksums of {opened.name} were checked. {opened.refusal}")
        return lost
    unusual, unchecked, reader = 0, [], SampleReader(split)
    for record, outcome in for_each_record(
        f"Decoding {opened.name}", table, lambda r: checked_image(split, reader, r)[1]
    ):
        if not isinstance(outcome, RecordError) or record in lost:
            continue
        failure = failure_of(outcome)
        if failure.kind is FailureKind.SCHEMA or _is_in_unknown_format(split, record, failure):
            unusual += 1
        elif is_damage(failure):
            lost[record] = Problem.of(table, record, failure, "image")
        else:
            unchecked.append(Problem.of(table, record, failure, "image"))
    if unchecked:
        warn(
            f"Kept {counted(len(unchecked), 'record')} that could not be checked. "
            f"The first is {unchecked[0]}"
        )
    if unusual:
        warn(
            f"{unusual:,} undamaged records are unlike the others in their schema, and were kept. "
            "See `tonearm verify`."
        )
    return lost


def _is_in_unknown_format(split: Split, record: int, failure: Failure) -> bool:
    if failure.kind is not FailureKind.IMAGE:
        return False
    file = split.schema.image.file_in(split.source.example(record))
    return file is None or (len(file) > 0 and format_of(file) is None)


def _with_extent(table: TFRecordSource, record: int, problem: str) -> str:
    if record not in table.damage:
        return problem
    shard, _, start, end = table.native.locate(record)
    rest = ", and the rest of that stream" if table.shards[shard].compression else ""
    return f"{problem}. Lost here: {end - start:,} bytes{rest}, which may have held several records"


def _copy_shard(
    table: TFRecordSource, number: int, lost: Mapping[int, Problem], target: Path
) -> None:
    compression, records = table.shards[number].compression, table.records_of(number)
    deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        for record, payload in zip(records, table.payloads(records), strict=True):
            if record in lost:
                continue
            try:
                frame = _native.frame(table.read(record) if payload is None else payload)
            except Failure as error:
                raise table.error(
                    record, error, ("It was read without error a moment ago. Try again.")
                ) from None
            file.write(deflater.compress(frame) if deflater else frame)
        file.write(deflater.flush() if deflater else b"")
