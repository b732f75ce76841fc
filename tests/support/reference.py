"""Each step written plainly in NumPy or Pillow, on whole images."""

import colorsys

import numpy as np
from PIL import Image

from support.images import to_pillow


def crop(image, top, left, height, width):
    top, left, height, width = map(int, (top, left, height, width))
    margin = max(0, -top, -left, top + height - image.shape[0], left + width - image.shape[1])
    padded = np.pad(image, [(margin, margin), (margin, margin), (0, 0)])
    return padded[top + margin :, left + margin :][:height, :width]


def resize(image, height, width, method):
    height, width, method = int(height), int(width), int(method)
    if method >= 2:
        return _interpolate(_interpolate(image, 1, width, method == 3), 0, height, method == 3)
    kind = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC][method]
    planes = [to_pillow(image[:, :, [c]]) for c in range(image.shape[2])]
    # One axis at a time, since Pillow swaps their order for very tall images.
    return np.stack(
        [p.resize((width, p.height), kind).resize((width, height), kind) for p in planes], axis=-1
    )


def _interpolate(image, axis, count, half_pixel):
    image, length = image.astype(np.float32), image.shape[axis]
    centre = np.float32(0.5 * half_pixel)
    scale = np.float32(length) / np.float32(count)
    source = (np.arange(count, dtype=np.float32) + centre) * scale - centre
    near, far = (
        image.take(np.clip(ends.astype(int), 0, length - 1), axis)
        for ends in (np.floor(source), np.ceil(source))
    )
    fraction = (source - np.floor(source)).reshape([-1 if a == axis else 1 for a in range(3)])
    return near + (far - near) * fraction


def mirror(image):
    return image[:, ::-1]


def affine(image, *numbers):
    channels = image.shape[2]
    return (image * np.array(numbers[:channels]) + numbers[3 : 3 + channels]).astype(np.float32)


def contrast(image, factor):
    mean = image.mean(axis=(0, 1), dtype=np.float64)
    return ((image - mean) * factor + mean).astype(np.float32)


def _in_hsv(image, change):
    """For values that are not negative."""
    if image.shape[2] == 1:
        return image.astype(np.float32)
    pixels = image.reshape(-1, 3).tolist()
    changed = [colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*pixel))) for pixel in pixels]
    return np.array(changed, np.float32).reshape(image.shape)


def saturation(image, factor):
    return _in_hsv(image, lambda h, s, v: (h, min(s * factor, 1), v))


def hue(image, turn):
    return _in_hsv(image, lambda h, s, v: ((h + turn) % 1, s, v))


def hsv(image, turn, saturation, value):
    def change(h, s, v):
        return (h + turn) % 1, min(s * saturation, 1), min(v * value, 255)

    return np.minimum(image * float(value), 255) if image.shape[2] == 1 else _in_hsv(image, change)


def clip(image, low, high):
    return np.clip(image.astype(np.float32), low, high)


def standardize(image):
    values = image.astype(np.float64)
    return ((values - values.mean()) / max(values.std(), values.size**-0.5)).astype(np.float32)


def run_steps(image, steps):
    for name, parameters in steps:
        image = globals()[name](image, *parameters)
    return image
