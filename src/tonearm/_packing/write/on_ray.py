"""Writing each shard in a Ray task. A task that is run again writes the same bytes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tonearm._errors import TonearmError, printable
from tonearm._packing.items import Cells, Items, Part
from tonearm._packing.write.records import Framer, PackTally
from tonearm._packing.write.shards import ShardWriter
from tonearm._ray import running_ray
from tonearm._records.features import Numbers
from tonearm._records.manifest import ShardEntry
from tonearm._storage.remote_path import RemotePath


def write_on_ray(
    parts: Mapping[str, Part],
    counts: Mapping[str, int],
    framer: Framer,
    writer: ShardWriter,
    tally: PackTally,
    advance: Callable[[int], None],
) -> list[ShardEntry]:
    with running_ray() as ray:
        task, shared = ray.remote(_write_shard), ray.put((replace(framer, threads=1), writer))
        sizes: dict[Any, int] = {}
        for split, part in parts.items():
            items = ray.put(part.items)
            for name, share in writer.divide(split, len(part), counts[split]).items():
                own = part.take(slice(share.start, share.stop))
                rows = own.positions, own.labels, own.columns, own.turn_upright
                sizes[task.remote(shared, items, rows, split, name)] = len(share)
        results, pending = {}, list(sizes)
        try:
            while pending:
                (done,), pending = ray.wait(pending)
                results[done] = ray.get(done)
                advance(sizes[done])
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise TonearmError(f"Ray could not finish a shard: {error}") from error
        finally:
            # Or they would go on writing into a folder that is being cleared away.
            for reference in pending:
                ray.cancel(reference, force=True)
    entries = [results[reference][0] for reference in sizes]
    for reference in sizes:
        tally.add(results[reference][1])
    if isinstance(writer.folder, RemotePath):
        writer.folder.catalogue.forget()
    if absent := [entry.name for entry in entries if not (writer.folder / entry.name).is_file()]:
        raise TonearmError(
            f"{printable(absent[0])} was written on another machine, where this one cannot see it. "
            "On a cluster, the output must be a bucket or a shared folder."
        )
    return entries


def _write_shard(
    shared: tuple[Framer, ShardWriter],
    items: Items,
    rows: tuple[Numbers, Numbers, Mapping[str, Cells], bool],
    split: str,
    name: str,
) -> tuple[ShardEntry, PackTally]:
    framer, writer = shared
    tally = PackTally()
    return writer.write(split, name, framer.frames(Part(items, *rows), tally)), tally
