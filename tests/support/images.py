"""Textured images, on which a wrong crop, flip or channel cannot hide."""

import io

import numpy as np
from PIL import Image


def textured(height, width, channels=3, seed=0):
    rng = np.random.default_rng([seed, height, width])
    coarse = rng.integers(0, 256, (channels, height // 8 + 2, width // 8 + 2), dtype=np.uint8)
    planes = [Image.fromarray(c).resize((width, height), Image.Resampling.BICUBIC) for c in coarse]
    grain = rng.integers(-20, 21, (height, width, channels))
    return np.clip(np.stack(planes, axis=-1) + grain, 0, 255).astype(np.uint8)


def to_pillow(pixels):
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)


def encode(photo, format="JPEG", **options):
    out = io.BytesIO()
    image = to_pillow(photo) if isinstance(photo, np.ndarray) else photo
    image.save(out, format, **options)
    return out.getvalue()


def pillow_pixels(data, mode="RGB"):
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(data)).convert(mode)))


def banded(height, width, bands, seed=0):
    """Each band is smooth, with a little noise, and has a level and a pattern of its own."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    down, across, phase = rng.uniform(0.1, 0.4, (3, bands))
    waves = np.sin(y * down + 20 * phase) * np.cos(x * across) * 60 + rng.uniform(70, 180, bands)
    return (waves + rng.normal(0, 2, waves.shape)).clip(0, 255).astype(np.uint8)
