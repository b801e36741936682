"""`kmstream label`: marks, lists and withdraws incidents and labels on a running daemon.

It imports none of the daemon, so that it starts quickly.
"""

import json
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlencode

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from kmstream.cli.options import AsJson, RepeatedHour, Where
from kmstream.formatting import count, listed, moment, printable, text_table
from kmstream.inputs.options import option

if TYPE_CHECKING:
    from kmstream.inputs.incidents import IncidentRows

Answer = dict[str, Any]  # a JSON object from the daemon

_LOCAL = "http://127.0.0.1:9750"
_MOST_WARNINGS = 10


class _Actions(TyperGroup):
    """Lets an action's options stand before its name, as in `label --url URL list`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value = {
            flag
            for action in self.commands.values()
            for flag, has_value in _flags(action).items()
            if has_value
        }
        flags, arguments, place = [], [], 0
        while place < len(args) and args[place] != "--":
            if args[place].startswith("-"):
                flags.append(args[place].partition("=")[0])
            else:
                arguments.append(place)
            place += 2 if args[place] in takes_value else 1
        if arguments and args[arguments[0]] in self.commands:
            args = args.copy()
            args.insert(0, name := args.pop(arguments[0]))
            for flag in flags:
                if flag in takes_value and flag not in _flags(self.commands[name]):
                    raise ValueError(f"`label {name}` takes no {flag}")
        return super().parse_args(ctx, args)


def _flags(action: Any) -> dict[str, bool]:
    """The action's options, and whether each takes a value."""
    given = [parameter for parameter in action.params if parameter.param_type_name == "option"]
    return {flag: not parameter.is_flag for parameter in given for flag in parameter.opts}


label = typer.Typer(
    cls=_Actions,
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Mark, correct, withdraw or list incidents on a running daemon.",
)


def _place(text: str) -> object:
    return Option(metavar="INDEX|TIME", help=text)


def _as_in_evaluate(metavar: str, text: str) -> object:
    return Option(metavar=metavar, help=f"{text}, as in evaluate.")


Stream = Annotated[str, Argument(metavar="STREAM", help="The stream's name.")]
AnyStream = Annotated[str | None, Argument(metavar="[STREAM]", help="Only this stream's.")]
At = Annotated[str | None, _place("Its place. By default, the next sample.")]
Kind = Annotated[str | None, Option(help="The kind of change, such as leak.")]
Which = Annotated[
    Literal["latest", "earlier"] | None,
    Option(help="On the sample clock, of two streams with one name."),
]
Url = Annotated[
    str, Option(envvar="KMSTREAM_URL", help="The daemon. Its token goes in KMSTREAM_TOKEN.")
]


@label.command()
def incident(
    streams: Annotated[
        list[str],
        Argument(
            metavar="STREAM...",
            help="Its stream. Several, a pattern or a label such as job=api share one incident.",
        ),
    ],
    start: Annotated[
        str,
        _place(
            "Its first changed sample: an index or, on the time clock, epoch seconds "
            "or 2026-05-01T12:00Z."
        ),
    ],
    end: Annotated[str | None, _place("Its first normal sample again, if it is over.")] = None,
    kind: Kind = None,
    id: Annotated[
        str | None, Option(help="The incident to add or correct. By default its start.")
    ] = None,
    which: Which = None,
    url: Url = _LOCAL,
    as_json: AsJson = False,
) -> None:
    """Add or correct an incident."""
    fields = {"start": _position(start), "end": _position(end), "kind": kind, "id": id}
    stream = _meant(url, streams)
    _send(url, stream=stream, which=which, incident=fields)
    _show(_incidents(url, stream, which), "incidents", as_json)


@label.command()
def incidents(
    stream: AnyStream = None, which: Which = None, url: Url = _LOCAL, as_json: AsJson = False
) -> None:
    """List the incidents."""
    answer = _incidents(url, stream, which)
    _warn(answer)
    _show(answer, "incidents", as_json)


@label.command("import")
def import_table(
    file: Annotated[str, Argument(metavar="FILE", help="As for evaluate --incidents.")],
    incident_start: Annotated[list[str] | None, _as_in_evaluate("COLUMN", "The starts")] = None,
    incident_end: Annotated[list[str] | None, _as_in_evaluate("COLUMN", "The ends")] = None,
    incident_stream: Annotated[list[str] | None, _as_in_evaluate("COLUMN", "The streams")] = None,
    kind: Annotated[str | None, _as_in_evaluate("COLUMN", "The kinds of change")] = None,
    time_format: Annotated[str | None, _as_in_evaluate("FORMAT", "How times are written")] = None,
    timezone: Annotated[str | None, _as_in_evaluate("ZONE", "The zone of times with none")] = None,
    repeated_hour: RepeatedHour = None,
    where: Where = None,
    encoding: Annotated[str | None, _as_in_evaluate("NAME", "The file's encoding")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Leave out those that began earlier.")
    ] = None,
    which: Which = None,
    url: Url = _LOCAL,
    as_json: AsJson = False,
) -> None:
    """Add a table of incidents: all of them, or none."""
    from kmstream.inputs.incidents import IncidentColumns, read_incidents
    from kmstream.inputs.origins import origin
    from kmstream.inputs.reader import reading
    from kmstream.inputs.spellings import Notation
    from kmstream.runs.settings import Condition

    columns = IncidentColumns(
        incident_start or (), incident_end or (), incident_stream or (), [kind] if kind else ()
    )
    notation = Notation(time_format=time_format, timezone=timezone, repeated_hour=repeated_hour)
    conditions = [Condition.parse(text, option("where")) for text in where or ()]
    timed = ask(url, "incidents?last=1")["unit"] == "seconds"
    if since and not timed:
        raise ValueError(f"{option('since')} needs a daemon on the time clock")
    first = notation.moment("since", since, time.time_ns() // 1000) if since else None
    with (
        tempfile.TemporaryDirectory() as scratch,
        reading(Path(scratch), encoding, where=conditions, notation=notation) as reader,
    ):
        if timed:
            reader.expect_zones("the daemon")
        rows = read_incidents(origin(file, file), columns, notation if timed else None, reader)
        reader.check_where()
        if "stream" not in rows.wanted and not any(rows.streams):
            raise ValueError(
                f"{file} needs a column of streams; name it with {option('incident_stream')}, or "
                f"give {option('incident_stream', '*')} if each incident is on them all"
            )
        if "" in rows.streams:
            raise _row_error(rows, rows.streams.index(""), "stream", "name a stream")
        answer = _send_rows(url, rows, first, which, timed)
    _warn(answer)
    imported = count(answer["events"], "incident")
    typer.echo(json.dumps(answer) if as_json else f"Imported {imported}.")


@label.command()
def export(
    stream: AnyStream = None,
    which: Which = None,
    url: Url = _LOCAL,
    as_json: Annotated[bool, Option("--json", help="The output is JSON lines anyway.")] = False,
) -> None:
    """Write the incidents as JSON lines, which `import` takes."""
    # Unlike in CSV, no name can be taken for a spreadsheet's formula.
    for row in _with_times_as_text(_incidents(url, stream, which), "incidents"):
        typer.echo(json.dumps(row))


@label.command()
def change(
    stream: Stream,
    at: At = None,
    kind: Kind = None,
    which: Which = None,
    url: Url = _LOCAL,
    as_json: AsJson = False,
) -> None:
    """Mark the first changed sample."""
    _send(url, stream=stream, which=which, label="change", at=_position(at), kind=kind)
    _show(_labels(url, stream), "labels", as_json, is_waiting=at is None)


@label.command()
def recovery(
    stream: Stream, at: At = None, which: Which = None, url: Url = _LOCAL, as_json: AsJson = False
) -> None:
    """Mark the first normal sample after a change."""
    _send(url, stream=stream, which=which, label="recovery", at=_position(at))
    _show(_labels(url, stream), "labels", as_json, is_waiting=at is None)


@label.command()
def withdraw(
    stream: Annotated[
        str | None, Argument(metavar="[STREAM]", help="Leave it out for a shared incident.")
    ] = None,
    id: Annotated[str | None, Option(help="The incident to withdraw.")] = None,
    at: Annotated[str | None, _place("Of the change or the recovery to withdraw.")] = None,
    which: Which = None,
    url: Url = _LOCAL,
    as_json: AsJson = False,
) -> None:
    """Take back an incident, a change or a recovery."""
    if id is not None:
        meant = _meant(url, [stream]) if stream else ["*"]
        _send(url, stream=meant, which=which, label="withdraw", id=id, at=at)
        _show(_incidents(url, meant, which), "incidents", as_json)
        return
    if stream is None:
        raise ValueError("give a STREAM, or the --id of a shared incident")
    before = _labels(url, stream)
    _send(url, stream=stream, which=which, label="withdraw", at=_position(at))
    after = _labels(url, stream)
    if after == before and which != "earlier":  # The daemon lists only the latest stream's labels.
        raise ValueError(f"{stream!r} shows no label at {at}; see `kmstream label list`")
    _show(after, "labels", as_json)


@label.command("list")
def list_labels(stream: AnyStream = None, url: Url = _LOCAL, as_json: AsJson = False) -> None:
    """List the changes and recoveries."""
    _show(_labels(url, stream), "labels", as_json)


class Refused(ValueError):
    """The daemon's refusal. `line` counts from 1 to the bad line of the request, if one is bad."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer["error"])
        self.cause: str = answer.get("cause") or answer["error"]
        self.line: int | None = answer.get("line")


def ask(url: str, path: str, body: bytes | None = None) -> Answer:
    """The JSON at /v1/`path`. OSError means no answer, and ValueError a refusal."""
    from kmstream.remote.http import Endpoint, authorization, secret

    if "@" in url:
        raise ValueError("--url cannot hold a password; put the token in KMSTREAM_TOKEN")
    base = url if "://" in url else f"http://{url}"
    try:
        reply = Endpoint(base, authorization(secret("KMSTREAM_TOKEN"))).request(f"/v1/{path}", body)
    except OSError as error:
        raise OSError(f"cannot reach a daemon at {url}: {error}") from None
    if reply.status == 401:
        raise ValueError("the daemon needs its token; set KMSTREAM_TOKEN")
    try:
        answer: Answer = json.loads(reply.body)
        if reply.status == 200:
            return answer
        refusal = Refused(answer)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{url} does not answer as a kmstream daemon") from None
    raise refusal


def _labels(url: str, stream: str | None) -> Answer:
    return ask(url, "labels?" + urlencode({"stream": stream or ""}))


def _incidents(url: str, stream: str | list[str] | None, which: str | None) -> Answer:
    """For a list of streams, it gives all the shared incidents."""
    query = {"stream": stream if isinstance(stream, str) else "", "which": which or "latest"}
    answer = ask(url, "incidents?" + urlencode(query))
    if isinstance(stream, list):
        answer["incidents"] = [row for row in answer["incidents"] if type(row["stream"]) is list]
    return answer


def _send(url: str, **event: object) -> None:
    try:
        _warn(ask(url, "events", json.dumps(event).encode()))
    except Refused as refusal:
        raise ValueError(refusal.cause) from None


def _send_rows(
    url: str, rows: "IncidentRows", first: int | None, which: str | None, timed: bool
) -> Answer:
    """Sends the incidents that start at `first` or later, in one request."""
    starts, ends = rows.starts.tolist(), rows.ends.tolist()
    tickets = defaultdict(list)  # the rows of each incident
    for row, ticket in enumerate(rows.tickets.tolist()):
        if first is None or starts[row] >= first:
            tickets[ticket].append(row)
    if timed:
        starts, ends = (rows.starts / 1e6).tolist(), (rows.ends / 1e6).tolist()

    def length(row: int) -> tuple[bool, float]:
        return not rows.ended[row], ends[row]

    named, uses, incidents = _namer(url), Counter[tuple[str | None, str]](), {}
    for its_rows in tickets.values():
        row = max(its_rows, key=length)
        stream, id_ = named([rows.streams[row] for row in its_rows]), rows.ids[row]
        own = stream if isinstance(stream, str) else None
        uses[own, id_] += 1
        if id_ and uses[own, id_] > 1:  # It would be taken for a correction of the first.
            id_ = f"{id_}-{uses[own, id_]}"
        incidents[row] = {
            "stream": stream,
            "start": starts[row],
            "end": ends[row] if rows.ended[row] else None,
            "kind": rows.kinds[row] or None,
            "id": id_ or None,
            "which": own and which,
        }
    # An incident with no id replaces another with its start, so the longest must come last.
    row_of_line = sorted(incidents, key=length)
    try:
        body = "\n".join(json.dumps(incidents[row]) for row in row_of_line)
        return ask(url, "incidents", body.encode())
    except Refused as refusal:
        if refusal.line is None:
            raise
        row, problem = row_of_line[refusal.line - 1], refusal.cause
        is_in_order = not rows.ended[row] or starts[row] < ends[row]
        if timed and is_in_order and starts[row] < time.time():  # Most likely it is too old.
            problem += f". {option('since')} leaves out older incidents"
        raise _row_error(rows, row, "start", problem) from None


def _row_error(rows: "IncidentRows", row: int, role: str, problem: str) -> ValueError:
    return rows.table.error(rows.rows[row], rows.wanted[role].name, problem)


def _namer(url: str) -> Callable[[list[str]], str | list[str]]:
    """The function gives the one stream that some words mean, or a shared incident's list."""
    from kmstream.cli.naming import names_for
    from kmstream.inputs.incidents import StreamFinder
    from kmstream.inputs.names import is_pattern

    known = ask(url, "streams?ended=true")["streams"]
    names_of = cache(partial(names_for, finder=StreamFinder(known, are_files=False)))

    def named(words: list[str]) -> str | list[str]:
        names = list(dict.fromkeys(name for word in words for name in names_of(word)))
        is_own = len(names) == 1 and (not is_pattern(names[0]) or names[0] in known)
        return names[0] if is_own else names

    return named


def _meant(url: str, words: list[str]) -> str | list[str]:
    """One plain word is a stream's name as it stands, which spares reading all the names."""
    is_plain = len(words) == 1 and not set(words[0]) & set("*?=[")
    return words[0] if is_plain else _namer(url)(words)


def _position(text: str | None) -> int | float | str | None:
    """A number goes to the daemon as a number. Words such as "nan" and "inf" stay text."""
    if text and text[-1].isdigit():
        for number in int, float:
            with suppress(ValueError):
                return number(text)
    return text


def _warn(answer: Answer) -> None:
    unknown = answer.get("unknown_streams", {})
    for stream, nearest in list(unknown.items())[:_MOST_WARNINGS]:
        guess = f"; did you mean {listed(map(repr, nearest))}?" if nearest else ""
        warning = f"warning: {stream!r} has had no sample, so its labels wait{guess}"
        typer.echo(printable(warning), err=True)
    if (more := len(unknown) - _MOST_WARNINGS) > 0:
        typer.echo(f"warning: so do those of {count(more, 'more stream')}", err=True)


def _show(answer: Answer, key: str, as_json: bool, is_waiting: bool = False) -> None:
    """Prints the "labels" or the "incidents" in the answer."""
    if as_json:
        typer.echo(json.dumps(answer))
    elif rows := _with_times_as_text(answer, key):
        cells = [list(map(_as_text, row.values())) for row in rows]
        typer.echo(text_table([list(rows[0]), *cells], left=len(rows[0])))
    else:
        typer.echo("The label waits for the stream's next sample." if is_waiting else f"No {key}.")


def _as_text(cell: object) -> str:
    if isinstance(cell, list):
        return listed(cell)
    return "" if cell is None else str(cell)


def _with_times_as_text(answer: Answer, key: str) -> list[Answer]:
    """An index stays a number."""
    places = ("at", "start", "end") if answer["unit"] == "seconds" else ()
    return [
        row | {name: moment(row[name], "seconds") for name in places if row.get(name) is not None}
        for row in answer[key]
    ]
