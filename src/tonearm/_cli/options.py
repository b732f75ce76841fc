"""The flags that commands share. Those for data are Dataset's arguments, and come as one value."""

import ast
import functools
import inspect
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

import typer

from tonearm import targets
from tonearm._cli.terminal import print_result
from tonearm._errors import UsageError, suggestion

Command: TypeAlias = Callable[..., None]

Data = Annotated[
    list[str],
    typer.Argument(help="A folder of images, or TFRecord, tar, zip or Parquet files, or a URL."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Cache = Annotated[
    str | None, typer.Option(help="Cache decoded images (memory) or remote records (disk).")
]
CacheBytes = Annotated[str | None, typer.Option(help="The size limit of --cache, such as 20GB.")]
Threads = Annotated[
    int | None,
    typer.Option(min=1, help="The number of worker threads. By default, one for each usable CPU."),
]
Device = Annotated[
    str | None,
    typer.Option(
        help="The device to run on, such as cpu or cuda. By default, CUDA if it is available."
    ),
]
Distributed = Annotated[bool, typer.Option(help="Under torchrun, share the work among the ranks.")]


@dataclass(frozen=True)
class DataFlags:
    # Dataset's keyword arguments, as a program would pass them. Only those that were given.
    arguments: dict[str, Any]


def call(
    function: Callable[..., Any], given: Mapping[str, Any], summary: Callable[[Any], str] = str
) -> None:
    """Runs the function whose keywords are a command's `locals()`, and prints its result."""
    keywords = dict(given)
    flags, as_json = keywords.pop("flags"), keywords.pop("json")
    result = function(**keywords, **flags.arguments)
    if keywords.get("distributed"):
        from tonearm._training.process_group import follows_a_leader

        # The leader has the same result, and reports it.
        if follows_a_leader():
            return
    print_result(result, as_json, summary)


def reading_data(*, without: Sequence[str] = (), learns: bool = False) -> Callable[[Command], Any]:
    """Replaces a command's last parameter, `flags: DataFlags`, by the flags for data.

    The command keeps a parameter of its own that has one of their names. One that `learns` takes
    bare keys for --target too, and gets `target` in place of `targets`.
    """

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [one for one in signature.parameters.values() if one.name != "flags"]
        table = _DATA_FLAGS | ({"target": _LEARNT_TARGET} if learns else {})
        taken = {*signature.parameters, *without}
        added = {name: flag for name, flag in table.items() if name not in taken}

        @functools.wraps(command)
        def run(**given: Any) -> None:
            values = {name: given.pop(name) for name in added}
            arguments = {
                flag.argument or name: flag.parse(value)
                for name, flag in added.items()
                if (value := values[name]) is not None and value is not False and value != []
            }
            command(**given, flags=DataFlags(arguments))

        parameters = [*own, *(flag.parameter(name) for name, flag in added.items())]
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        return run

    return extend


# From a flag's text to its argument. Each reads what `_errors.option` writes.


def _json_list(text: str) -> list[Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(text), list):
            return listed
    return None


def _parse_image(texts: list[str]) -> str | list[str]:
    """Commas are left for opening to split, since a key may have one in it."""
    return texts if len(texts) > 1 else _json_list(texts[0]) or texts[0]


def _parse_classes(text: str) -> str | list[str]:
    if os.path.exists(text):
        return text
    return _json_list(text) or ([name.strip() for name in text.split(",")] if "," in text else text)


def _parse_shape(text: str) -> tuple[int | str, ...]:
    if re.fullmatch(r"\(?\s*[0-9]+(\s*[xX× ]\s*[0-9]+)+\s*\)?", text):
        text = ",".join(re.findall(r"[0-9]+", text))
    sides = _json_list(text) or [
        int(side) if re.fullmatch("-?[0-9]{1,18}", side) else side for side in _words(text)
    ]
    if len(sides) not in (2, 3) or "" in sides:
        raise UsageError(f"--shape must look like 32,32,3 or height,width,3, not {text!r:.80}.")
    return tuple(sides)


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.strip("()[] ").split(",")]


def _parse_numbers(text: str, flag: str, example: str) -> tuple[float, ...]:
    with suppress(ValueError):
        numbers = [float(word) for word in _words(text)]
        if len(numbers) == example.count(",") + 1:
            return tuple(int(number) if number.is_integer() else number for number in numbers)
    raise UsageError(f"{flag} must look like {example}, not {text!r:.80}.")


def _parse_background(text: str) -> tuple[float, ...] | None:
    if text.lower() == "none":
        return None
    return _parse_numbers(text, "--background", "255,255,255 or none")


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
            raise UsageError(
                f"--storage-options takes KEY=VALUE or a JSON object, but {error}."
            ) from None
    return options or None


# A target is parsed for names and literals, and is never run.

_KINDS: dict[str, type[targets.Target]] = {
    name: getattr(targets, name) for name in targets.__all__ if name != "Target"
}
_EXAMPLE = """A target looks like: --target 'marks=Keypoints("label/marks")'"""


def _parse_targets(texts: Sequence[str] | None) -> dict[str, targets.Target] | None:
    parsed = {}
    for text in texts or []:
        name, equals, call = (part.strip() for part in text.partition("="))
        if not equals or "(" in name:
            raise UsageError(f"--target {text!r:.200} does not begin with NAME=. {_EXAMPLE}")
        # The last of one name counts, so that an error's advice can be added to the command.
        parsed[name] = _make_target(_expression(call))
    return parsed or None


def _parse_learnt_target(texts: list[str] | None) -> dict[str, targets.Target] | list[str] | None:
    """For a command that learns one target: its name is optional, and so are bare keys."""
    call = re.compile(rf"\s*(targets\.)?({'|'.join(_KINDS)})\s*\(")
    named = [f"target={text}" if call.match(text) else text for text in texts or []]
    if any("=" in text and "(" in text for text in named):
        return _parse_targets(named)
    return named or None


def _expression(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is not plain text"
        raise UsageError(f"The target {text!r:.200} cannot be read: {cause}. {_EXAMPLE}") from None


def _make_target(node: ast.expr) -> targets.Target:
    match node:
        # With `targets.` before it, it was copied from Python.
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("targets"), name)):
            if name not in _KINDS:
                raise UsageError(f"There is no kind of target {name!r}. {suggestion(name, _KINDS)}")
        case _:
            raise UsageError(f"A target is a call of one of {', '.join(_KINDS)}. {_EXAMPLE}")

    arguments = [_target_argument(name, argument) for argument in node.args]
    keywords = {
        str(keyword.arg): _target_argument(name, keyword.value) for keyword in node.keywords
    }
    signature = inspect.signature(_KINDS[name])
    try:
        if len(keywords) < len(node.keywords):
            raise TypeError("an argument is given twice")
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        taken = ", ".join(signature.parameters)
        raise UsageError(f"{name} cannot be made: {error}. It takes {taken}.") from None
    return _KINDS[name](*arguments, **keywords)


def _target_argument(name: str, node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and name == "Objects":
        return _make_target(node)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        raise UsageError(
            f"The arguments of {name} must be plain numbers, quoted words, or lists or dicts of "
            f"them. The shell removes the outermost quotes, so use both kinds. {_EXAMPLE}"
        ) from None


class _Flag(NamedTuple):
    kind: Any
    metavar: str | None
    help: str
    parse: Callable[[Any], Any] = lambda value: value
    # Dataset's argument, where that has another name.
    argument: str | None = None

    def parameter(self, name: str) -> inspect.Parameter:
        flag = "--" + name.replace("_", "-")
        option = typer.Option(flag, help=self.help, metavar=self.metavar)
        kind, default = (bool, False) if self.kind is bool else (self.kind | None, None)
        return inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=Annotated[kind, option],
        )


_COLUMN = "The label file's column of {}, as a heading or a number from 1."
_DATA_FLAGS = {
    "split": _Flag(str, "NAME", "The split to read, such as train or val."),
    "schema": _Flag(Path, "FILE", "How to read the data, as `inspect --save-schema` wrote it."),
    "labels": _Flag(
        list[str],
        "PATH",
        "For a folder of images: a label file (CSV, text or JSON), or annotations (COCO, VOC, "
        "YOLO, masks and others). May be repeated.",
    ),
    "file_column": _Flag(str, "COLUMN", _COLUMN.format("file names")),
    "label_column": _Flag(
        str, "COLUMN", _COLUMN.format("labels") + " Separate several headings with commas."
    ),
    "task": _Flag(
        str, "TASK", "What the labels are for: classification, multilabel or regression."
    ),
    "image": _Flag(
        list[str],
        "KEY",
        "The key of the image's feature. Several, as a,b,c, are stacked as bands.",
        _parse_image,
    ),
    "label": _Flag(str, "KEY", "The key of the label's feature."),
    "no_label": _Flag(bool, None, "Ignore any labels.", lambda _: False, "label"),
    "shape": _Flag(
        str, "H,W,C", "The shape of raw pixels. Each may be a feature's key.", _parse_shape
    ),
    "dtype": _Flag(
        str, "TYPE", "The NumPy type of raw pixels. uint8 also scales deeper files to 8 bits."
    ),
    "pixel_order": _Flag(str, "ORDER", "The layout of raw pixels: HWC, CHW or HWC-BGR."),
    "channels": _Flag(
        str,
        "1|3|stored",
        "Convert images to gray (1) or RGB (3), or keep every band (stored).",
        lambda text: int(text) if text in ("1", "3") else text,
    ),
    "value_range": _Flag(
        str,
        "BLACK,WHITE",
        "The stored values of black and white.",
        lambda text: _parse_numbers(text, "--value-range", "0,4095"),
    ),
    "background": _Flag(
        str,
        "R,G,B",
        "The colour that alpha is composited over, or none to drop alpha. By default, white.",
        _parse_background,
    ),
    "label_offset": _Flag(int, "N", "Subtract this from each stored label."),
    "classes": _Flag(
        str,
        "NAMES",
        "The class names in label order: a file of them, a list such as cat,dog, or a JSON list.",
        _parse_classes,
    ),
    "num_classes": _Flag(int, "N", "The number of classes."),
    "target": _Flag(
        list[str],
        "NAME=TARGET",
        "A target to read, such as 'marks=Keypoints(\"label/marks\")'. May be repeated.",
        _parse_targets,
        "targets",
    ),
    "skip_bad": _Flag(
        bool, None, "Leave out bad records instead of stopping.", lambda _: "skip", "on_error"
    ),
    "storage_options": _Flag(
        list[str],
        "KEY=VALUE",
        "An fsspec option for URLs, or a JSON object of options. May be repeated.",
        _parse_storage_options,
    ),
}
_LEARNT_TARGET = _Flag(
    list[str],
    "KEY",
    "With --task, the feature to learn. Repeat it for several, or give a whole target such as "
    '\'tags=MultiLabel("key", form="ids")\'.',
    _parse_learnt_target,
)
