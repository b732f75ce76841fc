"""A progress bar on stderr, shown only where a person can see it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(what: str, total: int | None, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Gives `advance(count, note="")`, which moves the bar and sets the text below it."""
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield lambda count, note="": None
        return
    from rich import progress
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    task, latest = bar.add_task(what, total=total), [""]

    def advance(count: int, note: str = "") -> None:
        bar.advance(task, count)
        latest[0] = note

    with Live(
        get_renderable=lambda: Group(bar, *map(Text, filter(None, latest))),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ):
        yield advance
