"""A clean copy of damaged TFRecords."""

import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from tonearm import _native
from tonearm._audit.opening import Opened, Opener, Request
from tonearm._audit.output import new_folder, require_unused
from tonearm._audit.records import Problem, for_each_record, image_file, unreadable_records
from tonearm._dataset.reader import SampleReader
from tonearm._dataset.split import Split
from tonearm._errors import (
    Failure,
    RecordError,
    TonearmError,
    UsageError,
    printable,
    unreadable,
    writing,
)
from tonearm._files import replacing
from tonearm._image_formats import format_of
from tonearm._progress import progress_bar
from tonearm._records.compression import WINDOW_BITS
from tonearm._records.features import failure_of
from tonearm._records.index_file import OWN_FOLDER
from tonearm._schema.class_files import describing_files
from tonearm._sources.finding import as_path, is_folder
from tonearm._sources.manifest import MANIFEST, final_place, read_manifest
from tonearm._sources.series import locate
from tonearm._sources.source import Source
from tonearm._sources.tfrecord import TFRecordContainer, TFRecordShard
from tonearm._storage.places import AnyPath, common_folder, parts_below

_BYTES_AT_A_TIME = 8 << 20


@dataclass(frozen=True)
class Repair:
    out: str
    kept: int
    lost: list[Problem]
    # Records that do not load, but may be intact.
    kept_unchecked: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(
            [
                *map(str, self.lost),
                *(f"Kept, as it may be intact: {problem}" for problem in self.kept_unchecked),
                *(f"note: {printable(note)}" for note in self.notes),
                f"Wrote {self.kept:,} records to {printable(self.out)}, and left out "
                f"{len(self.lost):,} damaged.",
            ]
        )


def repair(request: Request, out: Path) -> Repair:
    require_unused(out)
    splits = Opener(request.given(label=False, targets={})).splits()
    if not isinstance(splits[0].container, TFRecordContainer):
        command = request.given(on_error="skip").as_command("pack", out)
        raise UsageError(
            f"repair copies only TFRecords. For a clean copy of this data, run `{command}`"
        )
    problems = [_problems(opened) for opened in splits]
    listed = [problem for found in problems for problem in found]
    lost = [problem for problem in listed if problem.is_damage]
    kept = sum(len(opened.source) for opened in splits) - sum(p.index is not None for p in lost)
    if not kept:
        cause = f" {lost[0]}" if lost else ""
        raise TonearmError(f"No undamaged record was found, so nothing was written.{cause}")
    left_out = [{p.index for p in found if p.is_damage} for found in problems]
    _write(request, splits, left_out, out)
    notes = [note for opened in splits for note in opened.notes] + [
        f"Only the checksums of {opened.in_words} were checked. {opened.refusal}"
        for opened in splits
        if opened.refusal and len(opened.source)
    ]
    notes += [str(opened.loss) for opened in splits if opened.loss]
    unchecked = [problem for problem in listed if not problem.is_damage]
    return Repair(str(out), kept, lost, unchecked, list(dict.fromkeys(notes)))


def _problems(opened: Opened) -> list[Problem]:
    source, split = opened.source, opened.split
    if not len(source):
        if not isinstance(opened.refusal, RecordError):
            raise opened.refusal or AssertionError
        problem = f"no record of {opened.in_words} is intact"
        return [
            replace(Problem.of_file(opened.container.name, "damage", problem), split=opened.key)
        ]
    found = {}
    for one in unreadable_records(source):
        if not one.is_damage:
            raise TonearmError(f"{one}\nThe record may be undamaged, so nothing was written.")
        found[one.index or 0] = _with_extent(source, one)
    if split:
        reader = SampleReader(split)

        def decode(record: int) -> None:
            reader.image(record)

        for record, error in for_each_record(f"Decoding {opened.name}", source, decode):
            if error and record not in found:
                found[record] = _image_problem(split, record, failure_of(error))
    return [replace(found[record], split=opened.key) for record in sorted(found)]


def _image_problem(split: Split, record: int, failure: Failure) -> Problem:
    """Raw pixels that do not fit, and a file of an unknown format, may well be intact."""
    problem = Problem.of_image(split, record, failure)
    if problem.kind != "image":
        return problem
    file = image_file(split, record)
    return (
        replace(problem, kind="schema")
        if file is None or (file and not format_of(file))
        else problem
    )


def _with_extent(source: Source, problem: Problem) -> Problem:
    if problem.index not in source.damage:
        return problem
    shard, position = source.shard_of(problem.index)
    start, stop = shard.native.range(position)
    rest = ", and the rest of that stream" if shard.file and shard.file.compression else ""
    extent = f"Lost here: {stop - start:,} bytes{rest}, which may have held several records"
    return replace(problem, problem=f"{problem.problem}. {extent}")


def _write(
    request: Request, splits: list[Opened], left_out: list[set[int | None]], out: Path
) -> None:
    shards = [
        (shard, [n for n in range(len(shard)) if start + n not in lost])
        for opened, lost in zip(splits, left_out, strict=True)
        for start, shard in zip(opened.source.starts, opened.source.shards, strict=True)
        if isinstance(shard, TFRecordShard)
    ]
    paths = [final_place(shard.path) for shard, _ in shards]
    items = locate(request.data, request.arguments.get("storage_options"))
    folders = [as_path(item) for item in items if is_folder(item)]
    root = common_folder([*folders, *(path.parent for path in paths)])
    is_named_as_file = not out.is_dir() and (bool(out.suffix) or "-of-" in out.name)
    if len(paths) == 1 and not folders and is_named_as_file:
        with writing(out):
            _copy_shard(*shards[0], out)
        return
    with ExitStack() as stack:
        folder = stack.enter_context(new_folder(out))
        stack.enter_context(writing(out))
        advance = stack.enter_context(progress_bar("Copying", len(paths)))

        def place_of(path: AnyPath) -> Path:
            return folder.joinpath(*parts_below(path, root) or [path.name])

        counts = {}
        for (shard, positions), path in zip(shards, paths, strict=True):
            _copy_shard(shard, positions, place_of(path))
            counts[place_of(path)] = len(positions)
            advance(1)
        homes = dict.fromkeys(path.parent for path in paths)
        # The nearest last, so that its files win.
        above = next(iter(splits[0].container.folders(splits[0].key)), [])[::-1]
        for home in dict.fromkeys([*above, root, *homes]):
            for path in describing_files(home):
                if path.is_file():
                    place_of(path).write_bytes(_read(path))
        for home in homes:
            _copy_manifest(home, folder.joinpath(*parts_below(home, root) or ()), counts)


def _read(path: AnyPath) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None


def _copy_manifest(home: AnyPath, copy: Path, counts: Mapping[Path, int]) -> None:
    """A packed set's schema is only there. It is copied in its own version, with the new counts."""
    if read_manifest(home / OWN_FOLDER) is None:
        return
    stored = json.loads(_read(home / OWN_FOLDER / MANIFEST))
    stored["shards"] = [
        entry | {"records": counts[path], "bytes": path.stat().st_size}
        for entry in stored["shards"]
        if (path := copy / entry["name"]) in counts
    ]
    stored["side_files"] = [name for name in stored["side_files"] if (copy / name).is_file()]
    stored.pop("added", None)
    (copy / OWN_FOLDER).mkdir(exist_ok=True)
    (copy / OWN_FOLDER / MANIFEST).write_text(json.dumps(stored, indent=1) + "\n")


def _copy_shard(shard: TFRecordShard, positions: Collection[int], target: Path) -> None:
    compression = shard.file.compression
    deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as file:
        for frame in _frames(shard, positions):
            file.write(deflater.compress(frame) if deflater else frame)
        file.write(deflater.flush() if deflater else b"")


def _frames(shard: TFRecordShard, positions: Collection[int]) -> Iterator[bytes]:
    """Read in long stretches, and checked once more."""
    held, held_from = b"", 0
    for position in positions:
        start, stop = shard.native.range(position)
        frame: bytes | None
        try:
            if stop > held_from + len(held):
                end = min(max(stop, start + _BYTES_AT_A_TIME), shard.nbytes)
                held, held_from = shard.file.read(start, end), start
            _native.unframe(frame := held[start - held_from : stop - held_from])
        except (OSError, Failure):
            frame = shard.frame(position)
        if frame is None:
            raise TonearmError(
                f"{shard.location(position)} was read without error a moment ago, and cannot be "
                "read now. Try again."
            )
        yield frame
