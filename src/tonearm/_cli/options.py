"""Options that several commands share, and the Dataset that they describe."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

import tonearm
from tonearm._cli.terminal import print_result

Data = Annotated[list[str], typer.Argument(help="TFRecord files, a folder of them, or a glob.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Split = Annotated[str | None, typer.Option(help="The split to read, such as train or val.")]
Image = Annotated[str | None, typer.Option(metavar="KEY", help="The picture's feature.")]
Label = Annotated[str | None, typer.Option(metavar="KEY", help="The label's feature.")]
NoLabel = Annotated[bool, typer.Option("--no-label", help="Read no label.")]
Shape = Annotated[str | None, typer.Option(metavar="H,W,C", help="The shape of raw pixels.")]
Dtype = Annotated[str | None, typer.Option(help="The type of raw pixels, such as float32.")]
PixelOrder = Annotated[str | None, typer.Option(help="HWC, CHW or HWC-BGR, for raw pixels.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="Leave out damaged records.")]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, one for each usable CPU.")]
LabelOffset = Annotated[int | None, typer.Option(help="Subtract this from each stored label.")]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda. By default, CUDA if there is one.")
]


def call(
    function: Callable[..., Any], flags: Mapping[str, Any], summary: Callable[[Any], str] = str
) -> None:
    """Run the function whose keywords are a command's flags, and print its result."""
    keywords = {**flags, "shape": parse_shape(flags["shape"])}
    as_json = keywords.pop("json")
    print_result(function(**keywords), as_json, summary)


def parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\(?\s*[0-9]+(\s*[,xX× ]\s*[0-9]+){1,2}\s*\)?", text):
        raise tonearm.UsageError(f"--shape must look like 32,32,3, not {text!r}.")
    return tuple(map(int, re.findall(r"[0-9]+", text)))


def dataset_arguments(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Dataset's keywords, from a command's flags."""
    label = False if flags.get("no_label") else flags.get("label")
    given = {name: flags[name] for name in ("image", "dtype", "pixel_order")}
    return {**given, "label": label, "shape": parse_shape(flags["shape"])}
