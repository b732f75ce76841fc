"""How a pack stores its records."""

from dataclasses import dataclass

from tonearm._packing.items import Collection
from tonearm._packing.write.convert import Converter


@dataclass(frozen=True)
class PackSettings:
    layout: str
    max_side: int | None
    quality: int | None
    shards: int | None
    gzip: bool
    index: bool
    skip_bad: bool
    threads: int
    ray: bool

    def converter(self, collection: Collection) -> Converter:
        raw = self.layout != "slim"
        return Converter(raw, self.max_side, self.quality, collection.turn_upright)
