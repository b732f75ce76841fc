"""COCO's run-length encoding: alternate runs of 0 and 1, from 0, down each column in turn."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tonearm._packing.geometry import Size
from tonearm._packing.items import BadAnnotation
from tonearm._records.features import Numbers

# In the compressed form, a character holds five bits of a number, the lowest first.
_BITS = 5
_VALUE, _SIGN, _CONTINUES = 0x1F, 0x10, 0x20
_FIRST_CHARACTER = ord("0")
_MAX_CHARACTERS = 7


class RunLengths(NamedTuple):
    size: Size
    runs: Numbers

    @classmethod
    def of_mask(cls, mask: np.ndarray) -> "RunLengths":
        flat = mask.ravel(order="F") != 0
        changes = np.flatnonzero(np.diff(flat, prepend=False))
        return cls((mask.shape[0], mask.shape[1]), np.diff(changes, prepend=0, append=flat.size))

    def to_mask(self) -> npt.NDArray[np.uint8]:
        height, width = self.size
        if (self.runs < 0).any():
            raise BadAnnotation("its RLE has a run of negative length")
        if (total := sum(self.runs.tolist())) != height * width:
            raise BadAnnotation(
                f"its RLE covers {total:,} pixels, but the image has {height * width:,}"
            )
        values = (np.arange(len(self.runs)) % 2).astype(np.uint8)
        return np.repeat(values, self.runs).reshape(width, height).T

    def to_json(self) -> dict[str, Any]:
        """The value of "segmentation", in the compressed form."""
        return {"size": list(self.size), "counts": compress(self.runs)}


def compress(runs: Numbers) -> str:
    """From the fourth on, a run is written as its difference from the one two before it."""
    characters = bytearray()
    for number in [*runs[:3].tolist(), *(runs[3:] - runs[1:-2]).tolist()]:
        while not -_SIGN <= number < _SIGN:
            characters.append(_FIRST_CHARACTER + (number & _VALUE | _CONTINUES))
            number >>= _BITS
        characters.append(_FIRST_CHARACTER + (number & _VALUE))
    return characters.decode()


def decompress(text: str) -> Numbers:
    codes = np.frombuffer(text.encode(errors="surrogatepass"), np.uint8).astype(np.int64)
    codes -= _FIRST_CHARACTER
    if not text or codes.min() < 0 or codes.max() >= 2 * _CONTINUES or codes[-1] & _CONTINUES:
        raise BadAnnotation("its RLE's counts are cut short, or are not in COCO's compressed form")
    ends = np.flatnonzero(codes < _CONTINUES) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.max() > _MAX_CHARACTERS:
        raise BadAnnotation("its RLE has a run that is longer than any image")
    starts = ends - lengths
    places = np.arange(len(codes)) - np.repeat(starts, lengths)
    runs: Numbers = np.add.reduceat((codes & _VALUE) << (_BITS * places), starts)
    runs -= np.where(codes[ends - 1] & _SIGN, 1 << (_BITS * lengths), 0)
    runs[1::2] = np.cumsum(runs[1::2])
    runs[2::2] = np.cumsum(runs[2::2])
    return runs
