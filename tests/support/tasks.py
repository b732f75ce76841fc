"""Records with tags and with values, which a linear model can learn in a moment."""

import numpy as np

from support.images import encode, textured
from support.records import write_records

TAGS = ["blue", "green", "red"]


def lit_row(seed, side=8):
    """Each tag names a channel that is brighter, and `price` grows with the red one."""
    rng = np.random.default_rng(seed)
    is_lit = rng.random(3) < (0.5, 0.4, 0.25)
    lift = is_lit * rng.integers(60, 120, 3)
    image = textured(side, side, seed=seed) // 4 + lift[::-1].astype(np.uint8)
    return {
        "image/encoded": encode(image),
        "image/filename": f"{seed}.png",
        "tags": [tag for tag, lit in zip(TAGS, is_lit, strict=True) if lit],
        "ids": np.flatnonzero(is_lit),
        "price": float(2_000_000 + 10_000 * image[:, :, 0].mean()),
        "depth": float(-0.001 * image[:, :, 2].mean()),
        "grade": int(lift[0] > 0) + int(lift[0] > 90),
    }


def write_lit(folder, train=96, validation=40):
    write_records(folder / "train.tfrecord", map(lit_row, range(train)))
    write_records(folder / "validation.tfrecord", map(lit_row, range(1000, 1000 + validation)))
    return folder
