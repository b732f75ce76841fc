"""`tonearm recipes`."""

import inspect
from typing import Annotated

import typer

from tonearm._cli import options
from tonearm._cli.terminal import print_json
from tonearm._recipes.plan import Plan
from tonearm._recipes.presets import PRESETS
from tonearm._recipes.text import OPS, signature_of


def recipes(
    recipe: Annotated[
        str | None, typer.Argument(help="A recipe to check and print with its presets expanded.")
    ] = None,
    json: options.Json = False,
) -> None:
    """List the presets and the ops that recipes are made of."""
    if recipe is not None:
        text = str(Plan(recipe))
        print_json({"recipe": text}) if json else print(text)
        return
    presets = {name: {**_describe(name), "recipe": str(Plan(name))} for name in PRESETS}
    ops = {name: _describe(name) for name in OPS}
    if json:
        print_json({"presets": presets, "ops": ops})
        return
    for title, entries in (("Presets", presets), ("Ops", ops)):
        print(title)
        for entry in entries.values():
            print(f"\n  {entry['signature']}\n      {entry['summary']}")
            if "recipe" in entry:
                print(f"      = {entry['recipe']}")
        print()


def _describe(name: str) -> dict[str, str]:
    summary = (inspect.getdoc((OPS | PRESETS)[name]) or "").partition("\n")[0]
    return {"signature": signature_of(name), "summary": summary}
