"""Prints docs/reference.md, from the package itself."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import typer

import tonearm
from tonearm._cli import app
from tonearm._recipes.presets import PRESETS
from tonearm._training.data import DataOptions

INTRODUCTION = """# Reference

Everything public is listed here, and keeps working in later releases. Names that begin with an
underscore are private. This page is made by `make format`."""


def signature(name: str, thing: Any) -> str:
    parameters = []
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.name == "data_options":
            keys = [
                key for key in DataOptions.__annotations__ if (name, key) != ("predict", "label")
            ]
            defaults = {key: False if key == "skip_bad" else None for key in keys}
            kind = parameter.KEYWORD_ONLY
            parameters += [inspect.Parameter(k, kind, default=v) for k, v in defaults.items()]
        elif parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty))
    return f"{name}{inspect.Signature(parameters)}"


def summary(thing: Any) -> str:
    text = thing.__doc__ or ""
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text.partition("\n")[0]


def members(kind: type) -> Iterator[tuple[str, str]]:
    for name, member in vars(kind).items():
        if not name.startswith("_") and isinstance(member, property):
            yield name, summary(member)
        elif not name.startswith("_") and callable(member):
            yield signature(name, member), summary(member)


def commands(group: Any, prefix: str = "tonearm") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def flag(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + ("..." if parameter.nargs < 0 else "")
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return " / ".join([*parameter.opts, *parameter.secondary_opts]) + value


def python_section() -> Iterator[str]:
    yield "## Python"
    for name in sorted(set(tonearm.__all__) - {"ops", "targets"}):
        thing = getattr(tonearm, name)
        if dataclasses.is_dataclass(thing):
            fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(thing))
            yield f"### {name}\n\n{textwrap.fill(f'Has {fields}.', 100)}"
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            yield f"### {name}\n\n{summary(thing)}"
        else:
            call = textwrap.fill(signature(name, thing), 100, subsequent_indent="    ")
            listed = members(thing) if inspect.isclass(thing) else ()
            lines = "".join(
                f"\n- `{member}`: {text}" if text else f"\n- `{member}`" for member, text in listed
            )
            yield f"### {name}\n\n```\n{call}\n```\n\n{summary(thing)}\n{lines}".strip()


def target_section() -> Iterator[str]:
    yield "## tonearm.targets"
    for name in tonearm.targets.__all__:
        if name != "Target":
            kind = getattr(tonearm.targets, name)
            call = textwrap.fill(signature(name, kind), 100, subsequent_indent="    ")
            arguments = inspect.getdoc(kind).partition("Args:\n")[2]
            listed = re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(arguments))
            yield f"### {name}\n\n```\n{call}\n```\n\n{summary(kind)}\n\n{listed}"


def recipe_section() -> Iterator[str]:
    ops = {name: getattr(tonearm.ops, name) for name in tonearm.ops.__all__ if name != "Op"}
    for title, things in (("tonearm.ops", ops), ("Presets", PRESETS)):
        yield f"## {title}"
        if things is ops:
            yield "Each is an `Op`, which is only a type to annotate with."
        yield "\n".join(f"- `{signature(name, thing)}`" for name, thing in things.items())


def command_section() -> Iterator[str]:
    yield "## Commands"
    yield (
        "Results go to stdout, and progress and warnings to stderr. Exit 0 is success, 1 a\n"
        "problem with the data, and 2 a wrong call. `tonearm --version` shows the codecs in use."
    )
    shown: set[str] = set()
    for name, command in commands(typer.main.get_command(app)):
        rows, repeated = [], []
        for parameter in command.params:
            default = parameter.default
            text = parameter.help or ""
            if default is not None and not isinstance(default, bool) and not parameter.required:
                text += f" Default: {default}."
            row = f"| `{flag(parameter)}` | {text} |"
            if row in shown and parameter.param_type_name == "option":
                repeated.append(f"`{parameter.opts[0]}`")
            else:
                rows.append(row)
            shown.add(row)
        yield f"### {name}\n\n{command.help}"
        if rows:
            yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
        if repeated:
            yield textwrap.fill(f"As above: {', '.join(repeated)}.", 100, break_on_hyphens=False)


if __name__ == "__main__":
    sections = (python_section(), target_section(), recipe_section(), command_section())
    print("\n\n".join([INTRODUCTION, *(part for section in sections for part in section)]))
