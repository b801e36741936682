"""`kmstream score` and `kmstream merge`, which both show what was counted elsewhere."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from kmstream.cli import options

if TYPE_CHECKING:
    from kmstream.advice import Standings
    from kmstream.monitor import Snapshot


def score(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="A row for each sequence: alarm and change (indices from 0, or empty) and length.",
        ),
    ],
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Score each value of this column apart. Repeatable."),
    ] = None,
    convention: Annotated[
        Literal["kmstream", "paper"],
        Option(help="'paper' reproduces published tables: an alarm at the change is false."),
    ] = "kmstream",
    deadline: options.Deadline = None,
    tau: options.Tau = None,
    as_json: options.AsJson = False,
) -> None:
    """Score first alarms that were found elsewhere."""
    from kmstream.advice import Questions, Standings
    from kmstream.evaluation.first_alarms import score_file

    questions = Questions(deadline=deadline, tau=tau).in_unit("samples")
    scores = score_file(file, by or [], convention)
    _show(Standings(scores, questions), None, as_json, full=True)


def merge(
    shards: Annotated[
        list[str],
        Argument(metavar="FILE|URL...", help="Snapshot files, or daemons such as http://a:9750."),
    ],
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Serve /metrics, reading the shards at each scrape."),
    ] = None,
    token_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="Holds the daemons' token. By default it is KMSTREAM_TOKEN."),
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="A URL that takes longer than this is down.")
    ] = 5,
    min_arl: options.MinArl = None,
    fleet: options.Fleet = False,
    deadline: options.Deadline = None,
    tau: options.Tau = None,
    full: options.Full = False,
    as_json: options.AsJson = False,
) -> None:
    """Add up the snapshots of monitors that watch different streams."""
    from kmstream.advice import Questions, Standings
    from kmstream.fleet.shards import Shards
    from kmstream.remote.http import secret

    if listen and as_json:
        raise ValueError("--json prints once, so it does not go with --listen")
    token = secret("KMSTREAM_TOKEN", token_file)
    sources, questions = Shards(shards, token, timeout), Questions(min_arl, fleet, deadline, tau)
    if listen:
        from kmstream.fleet import gateway

        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        gateway.serve(sources, questions, listen, token)
    else:
        snapshot, recent = sources.poll().total()
        _show(Standings(snapshot, questions.in_unit(snapshot.unit)), recent, as_json, full=full)


def _show(standings: "Standings", recent: "Snapshot | None", as_json: bool, *, full: bool) -> None:
    from kmstream.export.results import Results

    results = Results(standings, recent)
    if as_json:
        from kmstream.export.json import to_json

        print(json.dumps(to_json(results), allow_nan=False))
    else:
        from kmstream.export import terminal

        terminal.console().print(terminal.render(results, full=full))
