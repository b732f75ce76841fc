"""Joining, by name, the classes of shards that number them differently."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tonearm._dataset.classes.file_names import as_list
from tonearm._errors import UsageError, listing, printable
from tonearm._storage.places import AnyPath


@dataclass(frozen=True)
class NamedShard:
    path: AnyPath
    # The name of each of the shard's labels, as far as they are known.
    names: Mapping[int, str]


@dataclass(frozen=True)
class Conflict:
    label: int
    first: NamedShard
    second: NamedShard

    def __str__(self) -> str:
        first, second = (
            f"{shard.names[self.label]!r:.40} in {printable(shard.path)}"
            for shard in (self.first, self.second)
        )
        return f"Label {self.label} is {first}, but {second}"


def plain_spelling(name: str) -> str:
    """Spellings of a word are one name. The letters "a" and "A" are two."""
    plain = " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())
    return plain if len(plain) > 1 else name


def is_same_name(first: str, second: str) -> bool:
    return first == second or plain_spelling(first) == plain_spelling(second)


def in_one_spelling(shards: Sequence[NamedShard], given: Sequence[str]) -> list[NamedShard]:
    """Each name as `given` spells it, or else as the first shard that has it does.

    Spellings stay apart where one list has both, since they are then two classes.
    """
    spellings: dict[str, str] = {}
    kept_apart = set()
    for names in dict.fromkeys([tuple(given), *(tuple(s.names.values()) for s in shards)]):
        own: dict[str, str] = {}
        for name in names:
            if own.setdefault(plain := plain_spelling(name), name) != name:
                kept_apart.add(plain)
        spellings = own | spellings

    def respelled(name: str) -> str:
        plain = plain_spelling(name)
        return name if plain in kept_apart else spellings[plain]

    return [
        NamedShard(shard.path, {label: respelled(name) for label, name in shard.names.items()})
        for shard in shards
    ]


def find_conflict(shards: Iterable[NamedShard]) -> Conflict | None:
    """A label that has two names."""
    named_by: dict[int, NamedShard] = {}
    for shard in shards:
        for label, name in shard.names.items():
            first = named_by.setdefault(label, shard)
            if not is_same_name(first.names[label], name):
                return Conflict(label, first, shard)
    return None


def joined_names(shards: Sequence[NamedShard]) -> list[str]:
    """The first shards keep their numbers, as long as they agree. Other names follow, sorted."""
    kept: dict[int, str] = {}
    for shard in shards:
        taken = set(kept.values())
        if any(
            kept[label] != name if label in kept else name in taken
            for label, name in shard.names.items()
        ):
            break
        kept |= shard.names
    names = as_list(kept)
    return names + sorted({name for shard in shards for name in shard.names.values()} - set(names))


def label_map(shard: NamedShard, classes: Sequence[str]) -> dict[int, int]:
    """The place in `classes` of each of the shard's labels whose name is there."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(classes):
        places.setdefault(name, []).append(place)
    mapping = {
        label: label if label in places[name] else places[name][0]
        for label, name in shard.names.items()
        if name in places
    }
    moved = {shard.names[label] for label, place in mapping.items() if place != label}
    is_merged = len(set(mapping.values())) < len(mapping)
    if is_merged or any(len(places[name]) > 1 for name in moved):
        names = list(shard.names.values())
        twice = sorted(name for name in moved if len(places[name]) > 1 or names.count(name) > 1)
        raise UsageError(
            f"The classes of {printable(shard.path)} cannot be joined with the others by name, "
            f"since two classes are called {listing(twice, 3)}. Open the sets separately."
        )
    return mapping
