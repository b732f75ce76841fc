"""Prints docs/reference.md, from the package's signatures, docstrings and `--help` texts."""

import ast
import dataclasses
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import typer

import tonearm
from tonearm._cli import app
from tonearm._recipes.plan import Plan
from tonearm._recipes.presets import PRESETS
from tonearm._recipes.text import OPS
from tonearm._schema.options import DataOptions

INTRODUCTION = """# Reference

This page lists everything public. Names that begin with an underscore are private. `make format`
generates the page from the docstrings and `--help`.

In the types below, a `Recipe` is text, an op, or a list of text and ops, as
[Recipes](recipes.md) describes. `PathLike` is any path object, such as `pathlib.Path`."""

# Type aliases that read better by name than expanded.
KEPT_ALIASES = {"Recipe"}


class Entry(NamedTuple):
    """An argument or an attribute. A type or a meaning that the source lacks is empty."""

    name: str
    type: str
    meaning: str


@functools.cache
def syntax_of(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(importlib.import_module(module)))


def definition_of(thing: Any) -> tuple[Any, str]:
    """Return the syntax of a class or function, and the module that it is written in."""
    lazy = tonearm._LAZY  # noqa: SLF001 (public classes give "tonearm" as their module)
    module = thing.__module__
    if module == "tonearm":
        module = lazy.get(thing.__name__, "tonearm._errors")
    node: Any = syntax_of(module)
    for name in thing.__qualname__.split("."):
        node = next(child for child in node.body if getattr(child, "name", None) == name)
    return node, module


def expand_alias(name: str, module: str) -> str:
    for node in syntax_of(module).body:
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == name:
            return name if name in KEPT_ALIASES else type_text(node.value, module)
        is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("tonearm._")
        if is_ours and any(alias.name == name for alias in node.names):
            return expand_alias(name, node.module)
    return name


def type_text(node: Any, module: str) -> str:
    """Spell an annotation as its source does, since its repr varies with Python and NumPy."""
    if node is None:
        return ""
    text = node.value if isinstance(node, ast.Constant) and node.value else ast.unparse(node)
    text = re.sub(r"""(?<![\w.'"-])[A-Z]\w+""", lambda name: expand_alias(name[0], module), text)
    text = re.sub(r"Literal\[(.*?)\]", lambda choices: choices[1].replace(", ", " | "), text)
    text = text.replace("os.PathLike[str]", "PathLike").replace(" | RemotePath", "")
    return re.sub(r"\b(npt|np)\.(?!random)", "", text).replace("'", '"')


def declared_types(thing: Any) -> dict[str, str]:
    """Return the type of each argument of a function or a constructor, and of each field."""
    if not inspect.isclass(thing):
        node, module = definition_of(thing)
        arguments = (one for one in ast.walk(node.args) if isinstance(one, ast.arg))
        return {one.arg: type_text(one.annotation, module) for one in arguments}
    if not dataclasses.is_dataclass(thing):
        return declared_types(thing.__init__)
    types = {}
    for base in reversed(thing.__mro__):
        if base.__module__.startswith("tonearm"):
            node, module = definition_of(base)
            fields = (one for one in node.body if isinstance(one, ast.AnnAssign))
            types |= {one.target.id: type_text(one.annotation, module) for one in fields}
    return types


def parameters_of(thing: Any) -> list[inspect.Parameter]:
    if inspect.isclass(thing) and not inspect.isfunction(thing.__init__):
        return []
    return [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        # Only tonearm itself passes a positional-only argument.
        if parameter.name not in ("self", "cls") and parameter.kind != parameter.POSITIONAL_ONLY
    ]


def split_docstring(thing: Any) -> tuple[str, dict[str, str]]:
    """Return a docstring's prose, and the entries of its `Args:` or `Attributes:` section."""
    text = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass with no docstring is given its signature as one.
    if text.startswith(f"{getattr(thing, '__name__', '')}("):
        return "", {}
    prose, *section = re.split(r"(?m)^(?:Args|Attributes):\n", text)
    entries = re.findall(r"(?m)^ {4}(\w+): (.*(?:\n {8}.*)*)", "".join(section))
    return prose.strip(), {name: " ".join(meaning.split()) for name, meaning in entries}


def entries_of(thing: Any) -> list[Entry]:
    names = [parameter.name for parameter in parameters_of(thing)]
    types, meanings = declared_types(thing) if names else {}, split_docstring(thing)[1]
    if "data_options" in names:
        types["data_options"] = "keywords"
        meanings["data_options"] += f" They are `{'`, `'.join(DataOptions.__annotations__)}`."
    return [Entry(name, types.get(name, ""), meanings.get(name, "")) for name in names]


def members_of(thing: Any) -> dict[str, Any]:
    """Return a class's public properties and methods."""
    members = vars(thing).items() if inspect.isclass(thing) else ()
    return {
        name: member
        for name, member in ((name, getattr(one, "__func__", one)) for name, one in members)
        if not name.startswith("_") and (isinstance(member, property) or inspect.isfunction(member))
    }


def result_type(function: Any) -> str:
    node, module = definition_of(function)
    return type_text(node.returns, module).replace("ImageTransform", "Callable")


def bullet(entry: Entry) -> str:
    # A line break inside the type would be a line break inside a code span.
    kind = entry.type.replace(" ", "\0")
    text = f"- **`{entry.name}`** (`{kind}`): {entry.meaning}"
    return wrap(text, "  ").replace("\0", " ")


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def describe(name: str, thing: Any, level: int = 3, with_call: bool = True) -> Iterator[str]:
    yield f"{'#' * level} {name}"
    if with_call:
        call = f"{name}{inspect.Signature(parameters_of(thing))}"
        if not inspect.isclass(thing) and thing not in PRESETS.values():
            call += f" -> {result_type(thing)}"
        yield f"```text\n{wrap(call, '    ')}\n```"
    yield split_docstring(thing)[0]
    yield "\n".join(map(bullet, entries_of(thing)))
    members = members_of(thing)
    if properties := [
        Entry(member, result_type(value.fget), " ".join(split_docstring(value)[0].split()))
        for member, value in members.items()
        if isinstance(value, property)
    ]:
        yield "Properties:"
        yield "\n".join(map(bullet, properties))
    for member, value in members.items():
        if not isinstance(value, property):
            yield from describe(f"{name}.{member}", value, level + 1)


def public(module: Any, *left_out: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__ if name not in left_out}


def python_section() -> Iterator[str]:
    sections: dict[str, list[str]] = {
        "Classes and functions": [],
        "Results": [],
        "Errors and warnings": [],
    }
    for name, thing in public(tonearm, "ops", "targets").items():
        if thing is tonearm.Schema:
            sections["Classes and functions"] += describe(name, thing, with_call=False)
        elif dataclasses.is_dataclass(thing) or thing is tonearm.Model:
            sections["Results"] += describe(name, thing, with_call=False)
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            sections["Errors and warnings"] += describe(name, thing, with_call=False)
        else:
            sections["Classes and functions"] += describe(name, thing)
    for title, parts in sections.items():
        yield from (f"## {title}", *parts)


def target_section() -> Iterator[str]:
    yield from ("## tonearm.targets", inspect.getdoc(tonearm.targets))
    yield "Each is a `Target`, which is a type for annotations only."
    for name, kind in public(tonearm.targets, "Target").items():
        yield from describe(name, kind)


def recipe_section() -> Iterator[str]:
    yield from ("## tonearm.ops", inspect.getdoc(tonearm.ops))
    yield "Each is an `Op`, which is a type for annotations only."
    text_names = {kind: name for name, kind in OPS.items()}
    for name, kind in public(tonearm.ops, "Op").items():
        yield from describe(name, kind)
        if kind in text_names:
            yield f"In text: `{text_names[kind]}`."
    yield from ("## Presets", "A preset is a name for a whole recipe, and is used in text only.")
    for name, preset in PRESETS.items():
        yield from describe(name, preset)
        yield f"With its defaults, it is `{Plan(name)}`."


def commands(group: Any, prefix: str = "tonearm") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def flag(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + ("..." if parameter.nargs < 0 else "")
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or parameter.name.upper()}"


def rows_of(command: Any) -> list[str]:
    rows = []
    for parameter in command.params:
        default = parameter.default
        text = parameter.help or ""
        if default is not None and not isinstance(default, bool) and not parameter.required:
            text += f" Default: {default}."
        name = flag(parameter).replace("|", r"\|")
        rows.append(f"| `{name}` | {text} |")
    return rows


def table(rows: list[str]) -> str:
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


def command_section() -> Iterator[str]:
    yield "## Commands"
    yield wrap(
        "Results go to stdout, and progress and warnings go to stderr. The exit status is 0 for "
        "success, 1 for a problem with the data, and 2 for a usage error. `tonearm --version` "
        "shows the codecs in use."
    )
    found = dict(commands(typer.main.get_command(app)))
    rows = {name: rows_of(command) for name, command in found.items()}
    readers = [rows[f"tonearm {name}"] for name in ("inspect", "pack", "train", "eval")]
    shared = [r for r in readers[0] if "--json" not in r and all(r in own for own in readers)]
    yield from ("### Flags for opening data", table(shared))
    for name, command in found.items():
        yield from (f"### {name}", inspect.cleandoc(command.help))
        if set(shared) <= set(own := rows[name]):
            yield "It also takes the [flags for opening data](#flags-for-opening-data)."
            own = [row for row in own if row not in shared]
        yield table(own)


if __name__ == "__main__":
    sections = (python_section(), target_section(), recipe_section(), command_section())
    print("\n\n".join([INTRODUCTION, *(part for section in sections for part in section if part)]))
