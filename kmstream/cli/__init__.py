"""The `kmstream` command. Its modules import nothing heavy on top, so that help comes at once."""

import atexit
import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from kmstream.cli.demo import demo
from kmstream.cli.evaluate import OWN_PROCESS, SectionedCommand, evaluate
from kmstream.cli.label import label
from kmstream.cli.scores import merge, score
from kmstream.cli.serve import serve
from kmstream.formatting import printable
from kmstream.inputs.options import as_flags


class _Commands(TyperGroup):
    """Turns bad input, from any command, into one line on stderr and exit code 2."""

    def invoke(self, ctx: Any) -> object:
        try:
            with as_flags():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # `| head` is no error, and Typer ends quietly on it.
        except (ValueError, OSError, MemoryError) as error:
            typer.echo(f"error: {_one_line(error)}", err=True)
            raise typer.Exit(2) from error


def _one_line(error: Exception) -> str:
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    return printable(" ".join(text.splitlines()))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"kmstream {version('kmstream')}")
        raise typer.Exit


# The help is plain, since Rich would triple the start-up time and read users' text as markup.
app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _kmstream(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """How good are your change detectors? Kaplan-Meier estimates of their ARL and ADD."""


app.command()(demo)
app.command(cls=SectionedCommand)(evaluate)
app.command()(score)
app.command()(serve)
app.command()(merge)
app.add_typer(label, name="label")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Tables hold "≥", whatever the locale.
    # numba makes many objects and little garbage. Collecting them, as they are made and once more
    # on leaving, would take a quarter of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="kmstream", obj=OWN_PROCESS)
