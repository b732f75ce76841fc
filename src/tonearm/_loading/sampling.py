"""What a loader's epochs are drawn from: the parts of a mix, the buckets, and samples' partners."""

import hashlib
import itertools
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np
import numpy.typing as npt

from tonearm import _native
from tonearm._dataset.sizes import image_sizes
from tonearm._errors import UsageError, counted
from tonearm._loading.spec import MAX_EPOCH_LENGTH, LoaderSpec
from tonearm._recipes.detection import Mosaic
from tonearm._recipes.plan import PartnerOp
from tonearm._records.features import Numbers

# Saved state depends on these. A share that is no whole number is rounded up in as many of every
# 1,024 epochs as make its average right, and the stride spreads those epochs evenly.
_ROUNDING_PERIOD, _ROUNDING_STRIDE = 1024, 633
# In place of a view's number, in the key of a sample's draws.
_PARTNER_STREAM = 2**32 + 1


class Mix:
    """How many records each epoch takes from each part, and which."""

    def __init__(self, spec: LoaderSpec) -> None:
        split = spec.split
        self.length = spec.epoch_length or len(split)
        self._weights = spec.mix or (1,)
        starts = (split.concatenated if spec.mix else ()) or (0,)
        if len(self._weights) != len(starts):
            raise UsageError(
                f"mix has {counted(len(self._weights), 'weight')}, but the dataset has "
                f"{counted(len(starts), 'part')}. Give one for each dataset in "
                "tonearm.concat([...])."
            )
        # The split's positions by part, unless they are that way already.
        self.positions: Numbers | None = None
        self._sizes = np.diff([*starts, len(split)])
        if split.records is not None:
            parts = np.searchsorted(starts, split.records, "right") - 1
            self._sizes = np.bincount(parts, minlength=len(starts))
            self.positions = np.argsort(parts, kind="stable")
        for number, (weight, size) in enumerate(zip(self._weights, self._sizes, strict=True)):
            if weight and not size:
                raise UsageError(f"Part {number} of the dataset has no records to take a share of.")
        if self.length > MAX_EPOCH_LENGTH:
            raise UsageError(f"A mix needs an epoch_length of at most {MAX_EPOCH_LENGTH:,}.")

        totals = list(itertools.accumulate(map(Fraction, self._weights), initial=Fraction()))
        self._shares = np.array([total / totals[-1] for total in totals], float)
        ends = [round(total / totals[-1] * self.length * _ROUNDING_PERIOD) for total in totals]
        nudges = np.arange(_ROUNDING_PERIOD) * _ROUNDING_STRIDE % _ROUNDING_PERIOD
        self._counts = np.diff((np.array(ends) + nudges[:, None]) // _ROUNDING_PERIOD)
        self.identity = repr((ends, self._sizes.tolist())).encode()

    def parts_in(self, epoch: int) -> list[tuple[int, int, int, int]]:
        """Each part's size and share, the pass over it that the epoch begins in, and how far in."""
        periods, rest = divmod(epoch, _ROUNDING_PERIOD)
        columns = self._sizes, self._counts[rest], self._counts.sum(0), self._counts[:rest].sum(0)
        parts = []
        for size, count, in_a_period, since in np.column_stack(columns).tolist():
            passes, offset = divmod(periods * in_a_period + since, max(size, 1))
            parts.append((size, count, passes % 2**64, offset))
        return parts

    def positions_at(self, fractions: npt.NDArray[np.float64]) -> Numbers:
        """Evenly spread fractions give each part its share, and its records equal chances."""
        parts = np.searchsorted(self._shares, fractions, "right") - 1
        within = (fractions - self._shares[parts]) / np.diff(self._shares)[parts]
        sizes, starts = self._sizes[parts], (np.cumsum(self._sizes) - self._sizes)[parts]
        places: Numbers = starts + np.minimum((within * sizes).astype(np.int64), sizes - 1)
        return places if self.positions is None else self.positions[places]


class Buckets:
    def __init__(self, spec: LoaderSpec) -> None:
        self._spec = spec
        self.sizes = spec.buckets or ()

    @cached_property
    def numbers(self) -> npt.NDArray[np.uint16]:
        """The bucket at each position. An image whose size cannot be read counts as a square."""
        exif = any(plan.decode.exif for plan in self._spec.plans.values())
        heights, widths = np.maximum(image_sizes(self._spec.split, exif), 1).T
        distinct, inverse = np.unique(heights << 32 | widths, return_inverse=True)
        return _nearest(self.sizes, distinct >> 32, distinct & 0xFFFFFFFF)[inverse]

    @cached_property
    def identity(self) -> bytes:
        return repr(self.sizes).encode() + hashlib.blake2b(self.numbers.data).digest()


def _nearest(
    buckets: Sequence[tuple[int, int]], heights: Numbers, widths: Numbers
) -> npt.NDArray[np.uint16]:
    """By log aspect ratio. Of the buckets that have the same ratio, the nearest in log area."""
    aspects, areas = np.log(widths / heights), np.log(heights * widths)
    chosen = np.zeros(len(heights), np.uint16)
    bucket_aspects = np.log([width / height for height, width in buckets])
    bucket_areas = np.log([height * width for height, width in buckets])
    for number, (aspect, area) in enumerate(zip(bucket_aspects, bucket_areas, strict=True)):
        # Rounding differs between machines, and must not decide a tie.
        is_nearer = np.where(
            aspect == bucket_aspects[chosen],
            abs(areas - area) < abs(areas - bucket_areas[chosen]) - 1e-12,
            abs(aspects - aspect) < abs(aspects - bucket_aspects[chosen]) - 1e-12,
        )
        chosen[is_nearer] = number
    return chosen


class Sampling:
    """`partner_ops` are those of the recipe that take in other records."""

    def __init__(self, spec: LoaderSpec, partner_ops: Sequence[PartnerOp]) -> None:
        self.split = spec.split
        self.mix = Mix(spec) if spec.mix or spec.epoch_length else None
        self.buckets = Buckets(spec) if spec.buckets else None
        self.partner_ops = partner_ops

    def partners(
        self, seed: int, epoch: int, records: Numbers, occurrences: Numbers | None
    ) -> Numbers:
        """Each sample's in turn, as the native core takes them, with -1 where an op is not applied.

        A partner of copy_paste or mixup has partners of its own for the ops before that one.
        """
        factors = [4 if isinstance(op, Mosaic) else 2 for op in self.partner_ops]
        count, pieces = len(records), int(np.prod(factors))
        repeats = np.zeros_like(records) if occurrences is None else occurrences
        drawn = _native.sample_uniforms(seed, epoch, records, repeats, _PARTNER_STREAM, 2 * pieces)
        chances, fractions = drawn.reshape(count, pieces, 2).transpose(2, 0, 1)
        is_used, earlier = np.ones((count, pieces), bool), 1
        for op, factor in zip(self.partner_ops, factors, strict=True):
            groups = (count, pieces // (earlier * factor), earlier * factor)
            is_applied = chances.reshape(groups)[:, :, earlier, None] < op.p
            is_used.reshape(groups)[:, :, earlier:] &= is_applied
            earlier *= factor
        if self.mix:
            positions = self.mix.positions_at(fractions)
        else:
            positions = (fractions * len(self.split)).astype(np.int64)
        return np.where(is_used, self.split.records_at(positions), -1)[:, 1:].ravel()
