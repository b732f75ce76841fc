"""The `tonearm` command. Exit 0 is success, 1 a problem with the data, and 2 a wrong call."""

import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import tonearm
from tonearm import _native
from tonearm._cli import audit, demo, evaluate, pack, train
from tonearm._cli.terminal import guard_stdout, show_problem, show_warning
from tonearm._errors import spelling

app = typer.Typer(
    help=tonearm.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "pack": pack.pack,
    "inspect": audit.inspect,
    "preview": audit.preview,
    "verify": audit.verify,
    "repair": audit.repair,
    "extract": audit.extract,
    "train": train.train,
    "eval": evaluate.evaluate,
    "predict": evaluate.predict,
    "export": evaluate.export,
    "recipes": audit.recipes,
    "bench": audit.bench,
    "index": audit.index,
}
for name, command in _COMMANDS.items():
    # Left to itself, the list of commands cuts each first sentence short.
    app.command(name, short_help=(command.__doc__ or "").partition(".")[0] + ".")(command)
_cache = typer.Typer(
    help="List or clear the cache folder.", no_args_is_help=True, rich_markup_mode=None
)
_cache.command("list")(audit.list_cache)
_cache.command("clear")(audit.clear_cache)
app.add_typer(_cache, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tonearm {tonearm.__version__} ({_native.describe_build()})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and codecs."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    warnings.showwarning = show_warning
    guard_stdout()
    try:
        with spelling(flags=True):
            app(prog_name="tonearm")
    except (tonearm.TonearmError, OSError) as error:
        show_problem(error)
        sys.exit(2 if isinstance(error, tonearm.UsageError) else 1)
    except MemoryError:
        show_problem(tonearm.TonearmError("There is not enough memory."))
        sys.exit(1)
