"""What raw bytes show of the type of their numbers."""

from collections.abc import Sequence

import numpy as np

from tonearm._schema.sample import SampledFeature

# Values this far apart are of the same channel, whether there are 1, 3 or 4.
_SAME_CHANNEL = 12


def item_size(data: Sequence[bytes]) -> int:
    """A wide number's top byte is unlike its others. Bytes of uint8 are all of a kind."""
    joined = np.frombuffer(b"".join(d[: 1 << 16] for d in data if len(d) % 2 == 0), np.uint8)
    for size in (8, 4, 2):
        if not len(joined) or any(len(d) % size for d in data):
            continue
        items = joined.reshape(-1, size)
        items = items[items.any(axis=1)]
        top, middle = items[:, -1], items[:, size // 2 - 1]
        counts = [np.bincount(lane // 4, minlength=64) for lane in (top, middle)]
        apart = np.abs(counts[0] - counts[1]).sum() / max(2 * len(items), 1)
        steps = [np.abs(np.diff(lane.astype(np.int16))).sum() for lane in (top, middle)]
        if apart > 0.6 or 3 * steps[0] < steps[1]:
            return size
        if size > 2 and len(items) and _are_small_integers(items):
            return size
    return 1


def are_floats(data: Sequence[bytes]) -> bool:
    """Whether what has the length of an image of bytes is a smaller one of floats."""
    size = item_size(data)
    return size > 2 and f"float{8 * size}" in plausible_dtypes(data, size)


def _are_small_integers(items: np.ndarray) -> bool:
    """Whether the bytes above the lowest two only carry a sign, and not always a minus."""
    values = items.view(f"<i{items.shape[1]}")
    return bool(values.min() >= -(1 << 15) and 0 <= values.max() < 1 << 16)


def are_swapped_floats(data: Sequence[bytes]) -> bool:
    """Whether these are big-endian float32, which can pass for small integers."""
    joined = b"".join(d[: 1 << 16] for d in data)
    with np.errstate(invalid="ignore"):
        floats = np.abs(np.frombuffer(joined, ">f4", len(joined) // 4).astype(float))
    floats = floats[floats != 0]
    # An integer's low byte would be the exponent, and spread the values over many powers of ten.
    is_narrow = floats.size and np.mean((floats > 1e-3) & (floats < 1e5)) > 0.99
    return bool(is_narrow and len(np.unique(floats)) > 64)


def plausible_dtypes(data: Sequence[bytes], size: int) -> list[str]:
    """The types of that size under which the values could be an image's."""
    joined = b"".join(d[: 1 << 16] for d in data)
    if size == 1:
        return [
            "int8" if _are_signed_bytes(np.frombuffer(joined[: 1 << 18], np.uint8)) else "uint8"
        ]
    if size == 2:
        bits = np.frombuffer(joined, np.uint16)
        magnitudes = bits[bits != 0] & 0x7FFF
        could_be_float = (
            magnitudes.size and np.mean((magnitudes > 0x1000) & (magnitudes <= 0x5C00)) > 0.98
        )
        integers = _short_integers(bits if shows_sign([joined]) else _first_with_top_bit(data))
        return ["float16", *integers] if could_be_float else integers
    with np.errstate(invalid="ignore"):
        floats = np.abs(np.frombuffer(joined, f"<f{size}").astype(float))
    floats = floats[floats != 0]
    could_be = {
        f"float{8 * size}": floats.size and np.mean((floats > 1e-9) & (floats < 1e6)) > 0.97,
        f"int{8 * size}": np.abs(np.frombuffer(joined, f"<i{size}").astype(float)).max() < 1 << 17,
    }
    return [dtype for dtype, fits in could_be.items() if fits]


def shows_sign(data: Sequence[bytes]) -> bool:
    """Whether any of these 16-bit values differs between int16 and uint16."""
    return any(np.frombuffer(d, np.int16, len(d) // 2).min(initial=0) < 0 for d in data)


def _first_with_top_bit(data: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(next((d for d in data if shows_sign([d])), b""), np.uint16)


def _crossings(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values that pass smoothly to a neighbour through signed zero, and through the middle.

    A jump from one extreme to the other is an edge, and counts for neither.
    """
    levels = 1 << 8 * bits.itemsize
    half, reach = levels // 2, levels // 8
    before, after = bits[:-_SAME_CHANNEL], bits[_SAME_CHANNEL:]
    crosses = (before >= half) != (after >= half)
    low = np.minimum(before[crosses], after[crosses]).astype(np.int64)
    high = np.maximum(before[crosses], after[crosses]).astype(np.int64)
    through_zero = (high - low > levels - reach) & (low > 0) & (high < levels - 1)
    through_middle = (high - low < reach) & (low < half - 1) & (high > half)
    return high[through_zero], high[through_middle]


def _are_signed_bytes(bits: np.ndarray) -> bool:
    through_zero, through_middle = _crossings(bits)
    # Black print on white paper also jumps between the two ends, but has few values between.
    return bool(
        len(through_zero) > 8 * len(through_middle) + len(bits) / 100
        and len(np.unique(through_zero)) >= 20
        and np.mean((bits >= 32) & (bits < 224)) > 0.4
        and np.mean((bits >= 112) & (bits < 144)) < np.mean((bits < 16) | (bits >= 240)) * 3
    )


def _short_integers(bits: np.ndarray) -> list[str]:
    """Both types where the values leave it open. Without a top bit, both give the same values."""
    top = bits[bits >= 0x8000]
    if not top.size:
        return ["int16"]
    # These mark saturation in one type, and missing data in the other.
    if np.isin(top, (0x8000, 0xFFFF)).all():
        return ["uint16", "int16"]
    if not ((bits > 0x6000) & (bits < 0xA000) & (bits != 0x8000)).any():
        passes_zero = ((bits > 0) & (bits < 0x800)).any() and top.min() < 0xFF00
        is_near_zero = len(_crossings(bits)[0]) > 0 or (top.size < bits.size and top.max() < 0xFF00)
        is_signed = (passes_zero and is_near_zero) or _is_small(bits)
        return ["int16"] if is_signed else ["uint16", "int16"]
    through_zero, through_middle = map(len, _crossings(bits))
    if through_middle > 2 * through_zero or top.size == bits.size:
        return ["uint16"]
    is_dense_at_zero = ((bits > 0x800) & (bits < 0x2000)).mean() > 0.05
    return (
        ["int16"] if through_zero > 4 * through_middle and is_dense_at_zero else ["uint16", "int16"]
    )


def _is_small(bits: np.ndarray) -> bool:
    """Whether as int16 they are many different values on both sides of zero, and all near it."""
    signed = bits.view(np.int16)
    return bool(
        -0x800 < signed.min() < -8 and 8 < signed.max() < 0x800 and len(np.unique(bits)) > 16
    )


def likely_dtypes(data: Sequence[bytes], unit_bytes: int) -> list[str]:
    """The types whose size divides `unit_bytes`, likeliest first."""
    likeliest = 2 if all(image[::2] == image[1::2] for image in data) else item_size(data)
    sizes = sorted((n for n in (1, 4, 2, 8) if unit_bytes % n == 0), key=lambda n: n != likeliest)
    found = [dtype for size in sizes for dtype in plausible_dtypes(data, size)]
    if "int16" in found and not shows_sign(data):
        # Both give the same values, but only uint16 has a white above 255.
        is_deep = any(any(image[1::2]) for image in data)
        found.insert(found.index("int16") + (not is_deep), "uint16")
    return list(dict.fromkeys(found))


def holds_classes(band: SampledFeature) -> bool:
    """Whether a raw band has only a few whole values, as a map of classes has."""
    if band.is_encoded:
        return False
    data = b"".join(band.of_usual_length[:8])
    levels = np.unique(np.frombuffer(data, band.values[0].dtype or "uint8"))
    return len(levels) <= 32 and bool((levels == np.round(levels)).all())
