"""`fixtures/surface.json` holds every public name, argument and flag, so that a change shows.

Running this file rewrites it. Whatever goes from it needs its step in the changelog.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import typer

import tonearm
from tonearm import _audit
from tonearm._checks import Limits
from tonearm._cli import app
from tonearm._recipes.presets import PRESETS
from tonearm._schema.options import DataOptions

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "fixtures" / "surface.json"
REFERENCE = ROOT / "scripts" / "reference.py"
JSON_RESULTS = {
    *("Inspection", "SplitSummary", "Verification", "Problem", "Repair", "Preview", "Extraction"),
    *("Indexing", "CacheListing", "CachedSet", "Clearing", "Benchmark"),
}


def arguments(function):
    """Only an argument that can be given by position has its place pinned."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.name == "data_options":
            yield from DataOptions.__annotations__
        elif parameter.name != "self":
            yield (
                (f"{place}: " if parameter.kind != parameter.KEYWORD_ONLY else "")
                + parameter.name
                + default
            )


def surface():
    found = {name: list(arguments(preset)) for name, preset in PRESETS.items()}
    found |= {f"ops.{n}": list(arguments(getattr(tonearm.ops, n))) for n in tonearm.ops.__all__}
    for name in tonearm.targets.__all__:
        found[f"targets.{name}"] = list(arguments(getattr(tonearm.targets, name)))
    for name in set(tonearm.__all__) - {"ops", "targets"}:
        thing = getattr(tonearm, name)
        if dataclasses.is_dataclass(thing):
            found[name] = [field.name for field in dataclasses.fields(thing)]
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            found[name] = [base.__name__ for base in thing.__bases__]
        else:
            found[name] = list(arguments(thing))
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            value = getattr(thing, member) if isinstance(value, classmethod) else value
            if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                found[f"{name}.{member}"] = list(arguments(value)) if callable(value) else []
    for name, command in runpy.run_path(REFERENCE)["commands"](typer.main.get_command(app)):
        found[name] = [
            f"{place}: {p.name}"
            if p.param_type_name == "argument"
            else flag + (" VALUE" if not p.is_flag else "")
            for place, p in enumerate(command.params)
            for flag in [*p.opts, *p.secondary_opts]
        ]
    found["RecordError"] += list(vars(tonearm.RecordError("")))
    sources = "".join(path.read_text() for path in Path(tonearm.__file__).parent.rglob("*.py"))
    found["environment"] = sorted(set(re.findall(r'"(TONEARM_(?!MAX)[A-Z_]+)"', sources)))
    found["environment"] += [f"TONEARM_MAX_{name.upper()}" for name in Limits._fields]
    for module in pkgutil.walk_packages(_audit.__path__, "tonearm._audit."):
        for name, kind in vars(importlib.import_module(module.name)).items():
            if name in JSON_RESULTS:
                keys = [field.name for field in dataclasses.fields(kind)]
                found[f"--json {name}"] = keys
    return found


def entries(described):
    return {(name, part) for name, parts in described.items() for part in ["", *parts]}


def test_whatever_is_public_is_listed():
    assert entries(surface()) == entries(json.loads(PINNED.read_text()))


def test_no_other_module_looks_public():
    package = Path(tonearm.__file__).parent
    assert {path.name for path in package.glob("[!_]*")} == {"ops.py", "py.typed", "targets.py"}


def test_the_reference_page_is_current():
    made = subprocess.run([sys.executable, REFERENCE], capture_output=True, text=True, check=True)
    assert made.stdout == (ROOT / "docs" / "reference.md").read_text()


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(one)}" for name, one in sorted(surface().items()))
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
