"""`kmstream evaluate`: detectors' ARL and ADD on recorded data."""

import json
import logging
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from kmstream.cli import options

# This is the context's `obj` when the command is the whole program, and is not called from another.
OWN_PROCESS = "own process"

# In the help, a section starts at each of these parameters and lasts until the next.
_SECTIONS = {
    "data": "The data",
    "where": "Which rows and times count",
    "label": "When the streams were changed",
    "detectors": "The detectors",
    "changes": "What counts as a false alarm or a detection",
    "min_arl": "Questions",
    "full": "Output",
    "alarms": "An alarm log in place of data",
    "prometheus": "Prometheus in place of data",
    "decimal": "How the files are written",
    "jobs": "Other options",
}


class SectionedCommand(TyperCommand):
    """Typer groups options only in its Rich help, which is slow to start."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        heading = ""
        for parameter in self.get_params(ctx):
            heading = _SECTIONS.get(str(parameter.name), heading)
            if record := parameter.get_help_record(ctx):
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def _column(text: str, *names: str) -> object:
    return Option(*names, metavar="COLUMN", help=text)


def evaluate(
    context: typer.Context,
    data: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE",
            help="CSV, Parquet, JSON lines or workbooks; or a daemon's state folder.",
        ),
    ] = None,
    value: Annotated[
        list[str] | None,
        _column("The signal. Several, or a pattern such as 'x*', are sensors.", "--value"),
    ] = None,
    stream: Annotated[
        list[str] | None, _column("Names streams. Without it, each file is one.")
    ] = None,
    time: Annotated[
        list[str] | None,
        _column("Orders the rows, and counts in seconds. Twice for a date and a time."),
    ] = None,
    sensor: Annotated[
        list[str] | None, _column("Names each row's sensor, whose reading is in --value.")
    ] = None,
    group: Annotated[str | None, _column("Each stream's group, scored apart as well.")] = None,
    clean: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="More data, known to be normal. It needs no label column."),
    ] = None,
    where: options.Where = None,
    since: Annotated[
        str | None,
        Option(metavar="TIME", help="The start of the data or the log: a time, or such as 30d."),
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Its end.")] = None,
    every: Annotated[
        str | None,
        Option(metavar="LENGTH", help="A sample each LENGTH, for rows written only on a change."),
    ] = None,
    running: Annotated[
        str | None,
        Option(metavar="CONDITION", help="Watch a stream only while this holds, as in 'rpm>100'."),
    ] = None,
    label: Annotated[str | None, _column("True while the stream is changed.")] = None,
    normal: Annotated[
        list[str] | None, Option(metavar="TEXT", help="The label that means normal. Repeatable.")
    ] = None,
    incidents: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Labels as rows of start and optional end, stream and kind; or the URL of "
            "Grafana's /api/annotations.",
        ),
    ] = None,
    kind: Annotated[str | None, _column("The kind of change, each with its ADD.")] = None,
    incident_start: Annotated[
        list[str] | None, _column("Of the incidents; by default start.")
    ] = None,
    incident_end: Annotated[list[str] | None, _column("Of the incidents; by default end.")] = None,
    incident_stream: Annotated[
        list[str] | None, _column("Of the incidents; by default stream. '*' is every stream.")
    ] = None,
    detectors: options.Detectors = None,
    fit: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Normal data to learn from. It is never scored."),
    ] = None,
    fit_first: Annotated[
        str | None,
        Option(metavar="LENGTH", help="Learn from this much of each stream, and score the rest."),
    ] = None,
    holdout: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Data with no part in the choice, to check the pick on."),
    ] = None,
    changes: options.Changes = None,
    runs: options.Runs = None,
    max_delay: options.MaxDelay = None,
    settle: options.Settle = None,
    lead: options.Lead = None,
    skip: options.Skip = None,
    max_gap: options.MaxGap = None,
    window: options.Window = None,
    label_delay: options.LabelDelay = None,
    min_arl: options.MinArl = None,
    fleet: options.Fleet = False,
    deadline: options.Deadline = None,
    tau: options.Tau = None,
    compare: Annotated[
        tuple[str, str] | None,
        Option(metavar="A B", help="Show how two settings differ. Each is a name or a spec."),
    ] = None,
    bootstrap: Annotated[
        bool, Option("--bootstrap", help="Add intervals from resampling the streams.")
    ] = False,
    worst: Annotated[
        bool, Option("--worst", help="List the noisiest streams and the missed changes.")
    ] = False,
    full: options.Full = False,
    as_json: options.AsJson = False,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Write a self-contained page of figures.")
    ] = None,
    save: Annotated[
        Path | None,
        Option(metavar="OUT.toml", help="Write the pick as settings for `kmstream serve`."),
    ] = None,
    alarms: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="An alarm log, in place of data and detectors."),
    ] = None,
    alarm_end: Annotated[
        list[str] | None, _column("In a log with a row for each alarm, its clear.")
    ] = None,
    alarm_state: Annotated[
        str | None, _column("In a log of events, tells a raise from a clear.")
    ] = None,
    alarm_name: Annotated[
        list[str] | None, _column("Tells apart the alarms of one stream.")
    ] = None,
    raised: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A state that raises. Repeatable.")
    ] = None,
    cleared: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A state that clears. Repeatable.")
    ] = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="A server whose history takes the place of data.")
    ] = None,
    query: Annotated[
        str | None, Option(metavar="PROMQL", help="The signal. Each series is a stream.")
    ] = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="Alerting rules to backtest and to tune.")
    ] = None,
    write_rules: Annotated[
        Path | None, Option(metavar="OUT.yml", help="Write the rules with the changes advised.")
    ] = None,
    step: Annotated[
        str | None,
        Option(metavar="LENGTH", help="Between evaluations: a group's interval, or else 1m."),
    ] = None,
    prometheus_user: Annotated[
        str | None,
        Option(metavar="NAME", help="For KMSTREAM_PROMETHEUS_PASSWORD, which alone is a token."),
    ] = None,
    tenant: Annotated[str | None, Option(metavar="ID", help="Sent as X-Scope-OrgID.")] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, Option(help="For numbers such as 1,234.")
    ] = None,
    time_format: Annotated[
        str | None,
        Option(
            metavar="FORMAT",
            help="For unclear times: dmy, mdy, ymd, s, ms, us, ns, spreadsheet, "
            "or a strptime pattern.",
        ),
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="The zone of times with none, as in Europe/Berlin.")
    ] = None,
    repeated_hour: options.RepeatedHour = None,
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A cell that means no reading. Repeatable.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of the text files, if not UTF-8: cp1252, utf-16.")
    ] = None,
    jobs: Annotated[
        int | None,
        Option(min=1, max=256, metavar="N", help="Processes. By default, as many as pay."),
    ] = None,
) -> None:
    """Estimate the ARL and ADD of detectors on recorded data, of alarms, or of alerting rules.

    Without --detector, it searches for the one that suits the data. A LENGTH is a number
    of samples or, where there are times, a time such as 90s or 30d. A CONDITION is a column,
    one of = != < <= > >=, and a text or a number.

    \b
    Find a detector:     kmstream evaluate pumps/*.csv --value '*' --time Timestamp \\
                             --incidents work.csv --min-arl 30d --save pumps.toml
    Score your own:      kmstream evaluate pumps/*.csv --value flow --label fault \\
                             --detector CUSUM:threshold=4,6,8
    Audit an alarm log:  kmstream evaluate --alarms log.csv --incidents work.csv
    """
    keywords = dict(locals())  # Each option is the library's keyword of the same name.
    del keywords["context"], keywords["as_json"], keywords["full"]
    if context.obj == OWN_PROCESS:
        _compile_on_two_cores(has_lead=lead not in (None, "0"))
        _spare_pandas()
    import kmstream as km

    with _notes(), _progress_bar() as progress, redirect_stdout(sys.stderr):  # Detectors may print.
        result = km.evaluate(**keywords, progress=progress)
    with redirect_stdout(sys.stderr):  # A detector may run again for the output.
        output = result.json() if as_json else result.rendered(full=full)
    if as_json:
        print(json.dumps(output, allow_nan=False))
    else:
        from kmstream.export import terminal

        terminal.console().print(output, crop=False)
    if save and not getattr(result, "use", None):
        raise typer.Exit(1)  # A script must not go on to deploy a file that was not written.


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(record.getMessage(), sys.stderr)  # The progress bar replaces sys.stderr.


@contextmanager
def _notes() -> Iterator[None]:
    """Shows the library's notes on stderr."""
    log, handler = logging.getLogger("kmstream"), _NoteHandler()
    with ExitStack() as restore:
        restore.callback(log.setLevel, log.level)
        restore.callback(log.removeHandler, handler)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        yield


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None] | None]:
    """Only a terminal shows the bar. What is written to stderr meanwhile appears above it."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda stage, share: bar.update(task, description=stage, completed=share)


def _compile_on_two_cores(has_lead: bool) -> None:
    """Another process compiles the counting, while this one compiles the detectors.

    That process is a fork, so this must be called before any thread starts.
    """
    from kmstream import compiled
    from kmstream.runs.stretches import write_differences

    if compiled.is_cached(write_differences):
        return
    typer.echo(
        "Compiling for this machine. It takes some seconds, once after an install.", err=True
    )
    if sys.platform == "linux":
        forks = multiprocessing.get_context("fork")
        compiler = forks.Process(target=_count_a_few_runs, args=[int(has_lead)], daemon=True)
        compiler.start()
        compiled.wait_for(write_differences, compiler.join)


def _count_a_few_runs(lead: int) -> None:
    import kmstream as km

    with suppress(KeyboardInterrupt):
        monitor = km.Monitor({"timer": km.Threshold(abs, 1)}, lead=lead)
        monitor.mark_many("pump", [5])  # `evaluate` too gives labels before their samples.
        monitor.update_many("pump", [0.0, 0.0, 2.0] * 9)
        km.recommend(monitor.snapshot(), min_arl=1)


def _spare_pandas() -> None:
    """Arrow imports pandas at its first array, to see if it was given some. It tries only once."""
    import pyarrow as pa

    sys.meta_path.insert(0, hidden := _NoPandas())
    pa.array([])
    sys.meta_path.remove(hidden)


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
