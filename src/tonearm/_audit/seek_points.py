"""Finding every JPEG's seek points ahead of the first epoch."""

import numpy as np

from tonearm._audit.decoding import for_each_record
from tonearm._dataset.locate.sources import Located, shards_by_split
from tonearm._dataset.split import Split, open_split
from tonearm._errors import TonearmError
from tonearm._image_formats import Decoder
from tonearm._limits import FAST_JPEG, SEEK_POINTS
from tonearm._recipes.plan import Plan
from tonearm._schema.options import ReadOptions
from tonearm._storage.cache import shown_cache_folder


def build_seek_points(source: Located, split: str | None, options: ReadOptions) -> int:
    """Decodes each image whole, and returns how many records that was done for."""
    names = [split] if split else shards_by_split(source)
    return sum(_decode_all(open_split(source, name, options)) for name in names)


def _decode_all(split: Split) -> int:
    if not split.has_jpegs:
        return 0
    table = split.source
    job = split.job([(Plan(None).native(split.schema.image.channels), 0, False)], [])
    if not table.keep_seek_points(job):
        raise TonearmError(
            f"The seek points cannot all be kept in {shown_cache_folder()}. It must be writable, "
            f"TONEARM_CACHE_LIMIT must leave room for 2% of the data's size, and neither "
            f"{FAST_JPEG} nor {SEEK_POINTS} may be 0."
        )

    def decode(record: int) -> bool:
        records = np.array([record], np.int64)
        return not job.run(records, Decoder(), table.fetched(records)).failed_slots()

    return sum(done is True for _, done in for_each_record("Finding seek points", table, decode))
