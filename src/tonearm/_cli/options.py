"""Options that several commands share, and the Dataset that they describe."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeAlias

import typer

import tonearm
from tonearm._cli.target_text import parse_target, parse_targets
from tonearm._cli.terminal import print_result
from tonearm._dataset.locate.sources import Located, locate
from tonearm._failures import OnError
from tonearm._schema.options import ReadOptions
from tonearm._training.process_group import follows_a_leader

Command: TypeAlias = Callable[..., None]

Data = Annotated[
    list[str], typer.Argument(help="TFRecord files, a folder of them, a glob or a URL.")
]
Cache = Annotated[
    str | None, typer.Option(help="Cache decoded images (memory) or remote records (disk).")
]
CacheBytes = Annotated[str | None, typer.Option(help="The size limit of --cache, such as 20GB.")]
Target = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="""With --task, the feature to learn. Repeat it for several, or give a whole target """
        """such as 'tags=MultiLabel("key", form="ids")'.""",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _value(kind: Any, text: str, **details: Any) -> tuple[Any, Any]:
    return Annotated[kind | None, typer.Option(help=text, **details)], None


def _switch(flag: str, text: str, default: bool = False) -> tuple[Any, Any]:
    return Annotated[bool, typer.Option(flag, help=text)], default


# Each one's annotation and default.
_SHARED = {
    "device": _value(
        str, "The device to run on, such as cpu or cuda. By default, CUDA if it is available."
    ),
    "threads": _value(
        int, "The number of worker threads. By default, one for each usable CPU.", min=1
    ),
    "distributed": _switch(
        "--distributed/--no-distributed", "Under torchrun, share the work among the ranks.", True
    ),
    "split": _value(str, "The split to read, such as train or val."),
    "task": _value(str, "classification, multilabel or regression. A packed set knows its own."),
    "image": _value(
        list[str],
        "The key of the image's feature. Several keys are stacked as bands.",
        metavar="KEY",
    ),
    "channels": _value(str, "Convert images to RGB (3) or gray (1), or keep every band (stored)."),
    "label": _value(str, "The key of the label's feature.", metavar="KEY"),
    "no_label": _switch("--no-label", "Ignore any labels."),
    "label_offset": _value(int, "Subtract this from each stored label."),
    "target": _value(
        list[str],
        "A target to read, such as 'marks=Keypoints(\"label/marks\")'. May be repeated.",
        metavar="NAME=TARGET",
    ),
    "shape": _value(str, "The shape of raw pixels.", metavar="H,W,C"),
    "dtype": _value(
        str, "The NumPy type of raw pixels. uint16 also reads all 16 bits of a PNG or TIFF."
    ),
    "pixel_order": _value(str, "The layout of raw pixels: HWC, CHW or HWC-BGR."),
    "skip_bad": _switch("--skip-bad", "Leave out damaged records and images instead of stopping."),
    "storage_options": _value(
        list[str],
        "An fsspec option for URLs, or a JSON object of options. May be repeated.",
        metavar="KEY=VALUE",
    ),
    "json": (Json, False),
}
PIXELS = ("image", "shape", "dtype", "pixel_order")
LABELS = ("label", "no_label")


def sharing(*names: str) -> Callable[[Command], Command]:
    """Gives a command these flags, --storage-options and --json, as its `**flags`."""

    def extend(command: Any) -> Command:
        signature = inspect.signature(command)
        *own, _ = signature.parameters.values()
        for name, (annotation, default) in _SHARED.items():
            if name in (*names, "storage_options", "json"):
                kind = inspect.Parameter.KEYWORD_ONLY
                own.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
        command.__signature__ = signature.replace(parameters=own)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return command  # type: ignore[no-any-return]

    return extend


def call(
    function: Callable[..., Any], given: Mapping[str, Any], summary: Callable[[Any], str] = str
) -> None:
    """Run the function whose keywords are a command's flags, and print its result."""
    keywords = dict(given)
    keywords |= keywords.pop("flags")
    keywords["image"] = _parse_image(keywords["image"])
    keywords["shape"] = _parse_shape(keywords["shape"])
    keywords["storage_options"] = _parse_storage_options(keywords["storage_options"])
    if "target" in keywords:
        keywords["target"] = parse_target(keywords["target"])
    as_json = keywords.pop("json")
    if keywords.get("distributed") and follows_a_leader():
        # The leader has the same result, and reports it.
        function(**keywords)
    else:
        print_result(function(**keywords), as_json, summary)


def source(data: list[str], flags: Mapping[str, Any]) -> Located:
    return locate(data, _parse_storage_options(flags["storage_options"]))


def read_options(flags: Mapping[str, Any]) -> ReadOptions:
    return ReadOptions.checked(
        image=_parse_image(flags["image"]),
        channels=_parse_channels(flags.get("channels")),
        label=False if flags.get("no_label") else flags.get("label"),
        shape=_parse_shape(flags["shape"]),
        dtype=flags["dtype"],
        pixel_order=flags["pixel_order"],
        targets=parse_targets(flags.get("target")),
        on_error=OnError.SKIP if flags.get("skip_bad") else OnError.RAISE,
    )


def _parse_image(keys: list[str] | None) -> str | list[str] | None:
    """One value is left whole, since a key may have a comma in it."""
    if not keys:
        return None
    return keys[0] if len(keys) == 1 else keys


def _parse_channels(text: str | None) -> int | str | None:
    return int(text) if text in ("1", "3") else text


def _parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\(?\s*[0-9]+(\s*[,xX× ]\s*[0-9]+){1,2}\s*\)?", text):
        raise tonearm.UsageError(f"--shape must look like 32,32,3, not {text!r}.")
    return tuple(map(int, re.findall(r"[0-9]+", text)))


def _parse_storage_options(texts: list[str] | None) -> dict[str, Any] | None:
    options: dict[str, Any] = {}
    for text in texts or []:
        key, equals, value = text.partition("=")
        try:
            if text.lstrip().startswith("{"):
                options |= json.loads(text)
            elif not equals:
                raise ValueError("it has no =")
            else:
                # Digits stay text, since they may be a key.
                word = {"true": True, "false": False}.get(value.lower(), value)
                options[key] = json.loads(value) if value.startswith("{") else word
        except ValueError as error:
            # The text itself may be a secret.
            raise tonearm.UsageError(
                f"--storage-options takes KEY=VALUE or a JSON object, but {error}."
            ) from None
    return options or None
