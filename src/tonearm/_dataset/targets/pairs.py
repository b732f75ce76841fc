"""A second image, whose form is inferred as the first one's is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tonearm import _native
from tonearm._dataset.infer.image import infer_pixels
from tonearm._dataset.sample import Sample
from tonearm._dataset.split import Split
from tonearm._dataset.targets.reader import Moved, TargetReader
from tonearm._errors import spelling
from tonearm._records.features import Values
from tonearm._schema.options import ReadOptions
from tonearm.targets import Paired


class PairReader(TargetReader):
    def __init__(self, spec: Paired, split: Split) -> None:
        stated = ReadOptions.checked(
            image=spec.key,
            shape=spec.shape,
            dtype=spec.dtype,
            pixel_order=spec.pixel_order,
            channels=spec.channels or split.options.channels_argument,
        )
        # Its advice is for Paired's arguments. The flags of those names describe the image.
        with spelling(flags=False):
            self._pixels = infer_pixels(Sample(split.source), stated, packed=False)
        self._spec = replace(spec, **self._pixels.arguments())
        self.channels = self._pixels.band_count or stated.channels
        self.with_values = not spec.keep_values

    def native(self) -> _native.PairLayout:
        return _native.PairLayout(self._pixels.native(), self.channels, self.with_values)

    def read(self, moved: Moved, stored: Mapping[str, Values]) -> Any:
        self._pixels.losses.warn_of_cut_values()
        return moved.pixels

    def described(self) -> Paired:
        return self._spec
