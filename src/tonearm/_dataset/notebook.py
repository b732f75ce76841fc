"""How a Dataset shows itself in a notebook."""

import base64
import html
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

_SIDE = 112


def viewable(pixels: npt.NDArray[Any], side: int) -> Image.Image:
    """Fitted into a square. Floats that are not plainly levels are stretched to fill the range."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        low, high = pixels.min(), pixels.max()
        if low < 0 or high <= 1 or high > 255:
            pixels = (pixels - low) * (255 / max(high - low, 1e-30))
        pixels = pixels.round().astype(np.uint8)
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] < 3 else pixels[:, :, :3]).convert(
        "RGB"
    )
    scale = side / max(image.size)
    width, height = (max(round(length * scale), 1) for length in image.size)
    return image.resize(
        (width, height), Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC
    )


def to_html(summary: str, pictures: Iterable[tuple[npt.NDArray[Any], str]]) -> str:
    figures = []
    for pixels, caption in pictures:
        png = io.BytesIO()
        viewable(pixels, _SIDE).save(png, "PNG")
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        figures.append(
            f'<figure style="margin:0;width:{_SIDE}px"><img alt="" src="{source}">'
            f"<figcaption>{html.escape(caption)}</figcaption></figure>"
        )
    row = f'<div style="display:flex;flex-wrap:wrap;gap:8px">{"".join(figures)}</div>'
    return f"<p><code>{html.escape(summary)}</code></p>{row}"
