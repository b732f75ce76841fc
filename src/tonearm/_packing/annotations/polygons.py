"""Filling polygons by COCO's rule, so that the masks are those that its evaluation uses.

The outline is traced on a grid five times as fine as the pixels. Wherever it crosses the middle of
a column of pixels, the pixels below change between outside and inside.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tonearm._packing.annotations.rle import RunLengths
from tonearm._packing.geometry import Size
from tonearm._packing.items import BadAnnotation
from tonearm._records.features import Numbers

_FINE = 5
_MIDDLE = _FINE // 2
# In pixels. Tracing takes memory in proportion.
_LONGEST_OUTLINE = 1_000_000


def fill_polygons(polygons: Sequence[np.ndarray], size: Size) -> npt.NDArray[np.uint8]:
    """Their union. Each is N×2, x then y, in pixels."""
    height, width = size
    rings = [np.vstack([corners, corners[:1]]) for corners in polygons if len(corners)]
    length = sum(np.abs(np.diff(ring, axis=0)).max(axis=1).sum() for ring in rings)
    if length > _LONGEST_OUTLINE:
        raise BadAnnotation(f"its outline is longer than {_LONGEST_OUTLINE:,} pixels")
    spans = [_crossings(_trace(ring), size).reshape(-1, 2) for ring in rings]
    starts, stops = np.concatenate([np.empty((0, 2), np.int64), *spans]).T
    # Where spans overlap, each begins only once those before it have ended.
    order = np.argsort(starts)
    stops = np.maximum.accumulate(stops[order])
    starts = np.maximum(starts[order], np.concatenate([[0], stops])[:-1])
    changes = np.column_stack([starts, stops]).ravel()
    return RunLengths(size, np.diff(changes, prepend=0, append=height * width)).to_mask()


def _trace(ring: np.ndarray) -> Numbers:
    """Every point of the fine grid along the outline, as a row of x and a row of y."""
    corners = (_FINE * ring + 0.5).astype(np.int64)
    moves = np.diff(corners, axis=0)
    edges = np.arange(len(moves))
    steep = np.abs(moves[:, 0]) < np.abs(moves[:, 1])
    major = steep.astype(np.int64)
    advance, rise = moves[edges, major], moves[edges, 1 - major]
    slope = rise / np.where(advance, advance, 1)
    # An edge is measured from its lower end, so that it rounds the same in either direction.
    origin = np.where(advance[:, None] < 0, corners[1:], corners[:-1])

    counts = np.abs(advance) + 1
    edge = np.repeat(edges, counts)
    step = np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    step = np.abs(step + np.minimum(advance, 0)[edge])
    along = origin[edges, major][edge] + step
    across = (origin[edges, 1 - major][edge] + slope[edge] * step + 0.5).astype(np.int64)
    return np.where(steep[edge], [across, along], [along, across])


def _crossings(points: Numbers, size: Size) -> Numbers:
    """In order, as positions in the mask's columns laid end to end."""
    height, width = size
    moved = np.flatnonzero(np.diff(points[0]))
    x, y = np.minimum(points[:, moved], points[:, moved + 1])
    column, within = np.divmod(x, _FINE)
    row = np.clip((y + _MIDDLE) // _FINE, 0, height)
    crosses = (within == _MIDDLE) & (column >= 0) & (column < width)
    return np.sort((column * height + row)[crosses])
