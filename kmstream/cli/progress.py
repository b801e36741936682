"""Progress and notes, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer


@contextmanager
def bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(title, total=1)
        yield lambda share: progress.update(task, completed=share)


def note(text: str) -> None:
    typer.echo(text, err=True)
