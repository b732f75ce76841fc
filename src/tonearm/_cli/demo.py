"""`tonearm demo`, and its images: one shape each, in any colour, on a cloudy ground."""

import io
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image, ImageDraw

import tonearm
from tonearm._audit.output import is_unused
from tonearm._cli import options
from tonearm._cli.terminal import print_json, working
from tonearm._errors import printable
from tonearm._extras import missing_extra

_IMAGES = 1000


def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(help="A new or empty folder for the results. By default, a temporary one."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Generate a small dataset, train a model on it and write a report, all offline."""
    folder = folder or Path(tempfile.mkdtemp(prefix="tonearm-demo-"))
    if not is_unused(folder):
        raise tonearm.UsageError(f"{folder} is in use. Give a new or empty folder.")
    with redirect_stdout(sys.stderr) if json else nullcontext():
        results = _run_demo(folder)
    if json:
        print_json({"folder": str(folder)} | {step: asdict(r) for step, r in results.items()})


def _run_demo(folder: Path) -> dict[str, Any]:
    from tonearm._audit.bench import time_loader

    results: dict[str, Any] = {}
    records, run, report = folder / "records", folder / "run", folder / "report.html"

    _announce(f"Generating {_IMAGES:,} images and packing them")
    print(results.setdefault("pack", tonearm.pack(_drawings(), records, val_fraction=0.2)))

    _announce("Loading", "bench", records, "--split", "train")
    with working("Loading"):
        data = tonearm.Dataset(records, split="train")
        loader = tonearm.Loader(data, 64, "imagenet_train", shuffle=True, world_size=1)
        timing = results["bench"] = time_loader(loader, 1)
    print(f"{timing.images_per_second:,.0f} images a second, through {timing.recipe}")
    if advice := missing_extra("train"):
        print(f"\nThe demo goes on to train and evaluate. {advice}")
        return results

    _announce(
        "Training",
        "train",
        records,
        "--model",
        "convnet",
        "--size",
        32,
        "--epochs",
        5,
        "--out",
        run,
    )
    print(results.setdefault("train", tonearm.train(records, "convnet", run, size=32, epochs=5)))

    _announce("Evaluating", "eval", records, "--model", run, "--report", report)
    print(results.setdefault("eval", tonearm.evaluate(records, run, report=report)))
    print(f"\nThe report is {printable(report)}")
    return results


def _announce(step: str, *command: object) -> None:
    same_as = f": tonearm {shlex.join(map(str, command))}" if command else ""
    print(f"\n== {step}{printable(same_as)}", flush=True)


def _drawings() -> Iterator[tuple[bytes, str]]:
    rng = np.random.default_rng(0)
    for name in CLASSES * (_IMAGES // len(CLASSES)):
        jpeg = io.BytesIO()
        draw_image(name, rng).save(jpeg, "JPEG", quality=90)
        yield jpeg.getvalue(), name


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
