"""Reading single records in the calling thread, with their pixels as they are stored."""

from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.bad_records import bad_slots
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError
from tonearm._failures import OnError
from tonearm._image_formats import Decoder
from tonearm._recipes.plan import Plan

_ADVICE = "Run `tonearm verify` to list all the damage."


class SampleReader:
    """Safe to use from several threads."""

    def __init__(self, split: Split) -> None:
        self._split = split
        self._columns = {key: column for column, key in enumerate(split.label_keys)}

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleReader, (self._split,)

    @cached_property
    def _job(self) -> _native.Job:
        plan = Plan(None).native(self._split.schema.image.channels)
        return self._split.job([(plan, 0, False)], list(self._columns))

    def read(self, record: int) -> tuple[npt.NDArray[Any], int]:
        """The H×W×C image and the label. A bad record raises, whatever `on_error` is."""
        table, records = self._split.source, np.array([record], np.int64)
        batch = self._job.run(records, Decoder(), table.fetched(records))
        labels, rejected = self._split.labels_in(batch, self._columns, records)
        bad_slots(table, batch, records, rejected, OnError.RAISE, _ADVICE)
        self._split.schema.image.losses.warn_of_cut_values()
        images = batch.images(0, False)
        assert images is not None
        return images[0], int(labels[0])

    def image(self, record: int) -> npt.NDArray[Any]:
        return self.read(record)[0]


def some_images(split: Split, count: int = 16) -> list[npt.NDArray[Any]]:
    """From all over the split. Bad records are passed over, unless there are no others."""
    few = split.evenly_spaced(count)
    records, reader = few.records_at(range(len(few))).tolist(), SampleReader(split)
    images, failure = [], None
    with split.source.prefetched(records):
        for record in records:
            try:
                images.append(reader.image(record))
            except TonearmError as error:
                failure = failure or error
    if failure and not images:
        raise failure
    return images
