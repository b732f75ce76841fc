"""Images for the demo: one shape each, in any colour, on a cloudy ground."""

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("cross", "disc", "ring", "triangle")


def draw_image(name: str, rng: np.random.Generator) -> Image.Image:
    width, height = (int(side) for side in rng.integers(160, 240, 2))
    clouds = Image.fromarray(rng.integers(0, 130, (6, 6, 3), dtype=np.uint8))
    image = clouds.resize((width, height), Image.Resampling.BICUBIC)

    radius = min(width, height) * rng.uniform(0.25, 0.38)
    x, y = (side * rng.uniform(0.42, 0.58) for side in (width, height))
    colour = tuple(rng.integers(140, 256, 3).tolist())
    thickness = int(radius / 3)
    box = (x - radius, y - radius, x + radius, y + radius)
    pen = ImageDraw.Draw(image)
    if name == "disc":
        pen.ellipse(box, fill=colour)
    elif name == "ring":
        pen.ellipse(box, outline=colour, width=thickness)
    elif name == "triangle":
        pen.regular_polygon((x, y, radius), 3, rng.uniform(0, 120), fill=colour)
    else:
        turn = rng.uniform(0, np.pi / 2)
        for angle in (turn, turn + np.pi / 2):
            across, down = radius * np.cos(angle), radius * np.sin(angle)
            pen.line((x - across, y - down, x + across, y + down), colour, thickness)

    grain = rng.integers(-8, 9, (height, width, 1), dtype=np.int16)
    return Image.fromarray(np.clip(np.asarray(image) + grain, 0, 255).astype(np.uint8))
