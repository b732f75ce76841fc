"""A folder of masks, each the class of every pixel of one image, stored under DeepLab's keys."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np

from tonearm._errors import printable
from tonearm._packing.annotations.doubts import Sign
from tonearm._packing.annotations.mask_pngs import decode_mask, encode_mask
from tonearm._packing.geometry import Reshaping, Size
from tonearm._packing.items import Annotated, BadAnnotation
from tonearm._records.features import Example

MASK_KEY = "image/segmentation/class/encoded"
_IGNORE = 255


@dataclass(frozen=True)
class MaskAnnotation:
    where: str
    ids: np.ndarray
    # The values that have names. Empty if the classes are not named.
    named: Collection[int]

    def stated_size(self) -> Size:
        return self.ids.shape[0], self.ids.shape[1]

    def features(self, reshaping: Reshaping) -> Annotated:
        features: Example = {
            MASK_KEY: [encode_mask(reshaping.grid(self.ids))],
            "image/segmentation/class/format": [b"png"],
            "image/channels": np.array([3], np.int64),
        }
        signs: dict[Enum, str] = {}
        if ((self.ids != 0) & (self.ids != _IGNORE)).any():
            signs[Sign.HAS_CLASS_IDS] = self.where
        elif self.ids.any():
            signs[Sign.ONLY_0_AND_255] = self.where
        if self.named and (unnamed := self._unnamed_values()):
            signs[Sign.UNNAMED_ID] = f"{self.where}: the value {unnamed[0]}"
        return Annotated(features, signs)

    def _unnamed_values(self) -> list[int]:
        present = np.flatnonzero(np.bincount(self.ids.ravel())).tolist()
        return [value for value in present if value not in self.named and value not in (0, _IGNORE)]


def read_mask(path: Path, named: Collection[int]) -> MaskAnnotation:
    where = printable(path)
    try:
        return MaskAnnotation(where, decode_mask(path.read_bytes()), named)
    except OSError as error:
        raise BadAnnotation(f"{where}: it cannot be read: {error.strerror}") from None
    except BadAnnotation as error:
        raise BadAnnotation(f"{where}: {error}") from None
