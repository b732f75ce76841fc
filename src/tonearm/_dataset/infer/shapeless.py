"""Judging raw pixels whose shape no feature gives."""

import numpy as np

from tonearm._dataset.infer.evidence import Reading, Texture, is_planar, likely_readings
from tonearm._dataset.infer.value_types import item_size, plausible_dtypes
from tonearm._dataset.stored import SampledFeature
from tonearm._errors import UsageError, option

CIFAR = Reading((32, 32, 3), "uint8", "HWC")
_CIFAR_BYTES = 32 * 32 * 3


class UnclearPixels(UsageError):
    """Carries the readings that fit, so that `preview` can draw them."""

    key = ""
    readings: tuple[Reading, ...] = ()


def unclear(key: str, what: str, readings: list[Reading]) -> UnclearPixels:
    listed = "".join(f"\n  {reading}" for reading in readings)
    choice = f"Pass one of these, which `tonearm preview` draws side by side:{listed}"
    error = UnclearPixels(
        f"Feature {key!r} holds raw pixels whose {what} cannot be inferred from the records. "
        + f"To read any number of bands, pass {option('channels', 'stored')} and their shape. "
        + (choice if readings else f"Pass {option('shape', tuple('HWC'))} and {option('dtype')}.")
    )
    error.key, error.readings = key, tuple(readings)
    return error


def content_reading(stored: SampledFeature, dtype: str | None) -> Reading | None:
    """None unless the content leaves no doubt."""
    data = stored.of_usual_length
    if dtype:
        fits = len(data[0]) % np.dtype(dtype).itemsize == 0
        return Texture(data, dtype).clear_reading() if fits else None
    if _has_doubled_bytes(data):
        # Bytes were stretched to 16 bits, unless the rows are doubled too, as by an enlargement.
        wide = Texture(data, "uint16").clear_reading()
        if wide is None or not _has_doubled_rows(data, wide):
            return wide
    size = item_size(data)
    dtypes = plausible_dtypes(data, size)
    if size == 4 and not dtypes:
        return Texture(data, "uint8").clear_reading(channels=4)
    return Texture(data, dtypes[0]).clear_reading() if len(dtypes) == 1 else None


def _has_doubled_bytes(data: list[bytes]) -> bool:
    return all(image[::2] == image[1::2] for image in data)


def _has_doubled_rows(data: list[bytes], reading: Reading) -> bool:
    height = reading.shape[0]
    images = (np.frombuffer(photo, np.uint8).reshape(height, -1) for photo in data)
    return all(np.array_equal(image[::2], image[1::2]) for image in images)


def judged_reading(stored: SampledFeature, dtype: str | None, order: str | None) -> Reading:
    """Raises an error that lists the candidates, unless one reading is clear."""
    data = stored.of_usual_length
    if 4 * len(data) < 3 * len(stored.values):
        raise UsageError(
            f"Feature {stored.key!r} holds raw values of several lengths, and no feature gives "
            f"their shape. If each file has one size, open one at a time, with {option('shape')} "
            "if necessary."
        )
    reading = content_reading(stored, dtype)
    if reading is None and len(data[0]) == _CIFAR_BYTES and dtype in (None, "uint8"):
        reading = _as_cifar(data, order)
    if reading is None:
        raise unclear(stored.key, "shape", likely_readings(data, _possible_dtypes(data, dtype)))
    return reading._replace(order=order or reading.order)


def _as_cifar(data: list[bytes], order: str | None) -> Reading | None:
    """CIFAR's own layout is the convention for this length, unless the content shows another."""
    texture = Texture(data, "uint8")
    if not texture.is_ramp and (item_size(data) > 1 or plausible_dtypes(data, 1) != ["uint8"]):
        return None
    arrays = [np.frombuffer(image, np.uint8).reshape(CIFAR.shape) for image in data]
    reading = CIFAR._replace(order=order or ("CHW" if is_planar(arrays) else "HWC"))
    return None if texture.speaks_against(reading) else reading


def _possible_dtypes(data: list[bytes], stated: str | None) -> list[str]:
    """The likeliest first."""
    length, likeliest = len(data[0]), 2 if _has_doubled_bytes(data) else item_size(data)
    if stated:
        return [stated] if length % np.dtype(stated).itemsize == 0 else []
    sizes = sorted((n for n in (1, 4, 2, 8) if length % n == 0), key=lambda n: n != likeliest)
    return [dtype for size in sizes for dtype in plausible_dtypes(data, size)]
