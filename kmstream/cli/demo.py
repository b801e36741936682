"""`kmstream demo`: the whole product at work, on data that needs no download."""

import logging
import math
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kmstream.cli.label import ask
from kmstream.formatting import length, mean

if TYPE_CHECKING:
    from rich.console import RenderableType

    from kmstream.monitor import Scores, Snapshot

_UNIT = "seconds"


def demo(
    seconds: Annotated[
        float | None, Option(min=0, help="Stop after this long. By default, at Ctrl-C.")
    ] = None,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="For the page and /metrics. By default 127.0.0.1:9750."),
    ] = None,
    feed: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Only send the fleet to this daemon. Its token goes in KMSTREAM_TOKEN.",
        ),
    ] = None,
) -> None:
    """Watch a simulated fleet and real sensor series: a live table, a live page and /metrics."""
    if feed is not None and listen is not None:
        raise ValueError("--feed sends to a daemon that is running, so it takes no --listen")
    from kmstream import showcase

    with _stop_signals() as stop:
        steps = showcase.steps(math.inf if seconds is None else seconds, stop)
        if feed is None:
            _serve(listen, steps)
        else:
            _feed(feed, steps)


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM end the demo between two steps, so that no batch is cut in half."""
    stop, numbers = threading.Event(), (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _feed(url: str, steps: Iterator[int]) -> None:
    import msgspec

    from kmstream import showcase

    timed = ask(url, "labels")["unit"] == "seconds"
    print(f"Sending {showcase.SENSORS} simulated sensors to {url}", flush=True)
    lines = msgspec.json.Encoder().encode_lines
    for error in showcase.feed(lambda events: ask(url, "events", lines(events)), steps, timed):
        print(f"{error}; trying again", file=sys.stderr)


def _serve(listen: str | None, steps: Iterator[int]) -> None:
    from rich.live import Live

    from kmstream import showcase
    from kmstream.export import terminal

    logging.basicConfig(level=logging.ERROR)  # The demo's deliberate mistakes are for the page.
    with showcase.demo_daemon(listen) as (daemon, settings):
        print(f"Live page {daemon.url}/  Metrics {daemon.url}/metrics")
        print(f"To try another detector on the past, edit {settings}", flush=True)
        plant, limits = showcase.Plant(daemon.submit), daemon.monitor.detectors
        true_arls = {name: showcase.true_arl(limit) for name, limit in limits.items()}
        with Live(console=terminal.console(), auto_refresh=False) as live:
            for _ in steps:
                if plant.catch_up():
                    live.update(_screen(daemon.monitor.snapshot(), true_arls), refresh=True)


def _screen(snapshot: "Snapshot", true_arls: Mapping[str, float]) -> "RenderableType":
    from rich.console import Group

    from kmstream import showcase
    from kmstream.monitor import Scores

    groups = [snapshot.groups[group] for group in showcase.LABELLED]
    fleet = {name: Scores.total([group[name] for group in groups]) for name in snapshot}
    fleet_cells = {
        "true ARL": [length(true_arls.get(name), _UNIT) for name in fleet],
        "KM-ARL": [mean(scores.arl, _UNIT) for scores in fleet.values()],
        "LB": [length(scores.lb_arl, _UNIT) for scores in fleet.values()],
    }
    real = snapshot.groups[showcase.REAL]
    real_cells = {
        "MTBFA": [mean(scores.mtbfa, _UNIT) for scores in real.values()],
        "false": [str(scores.false_alarms) for scores in real.values()],
        "detected": [f"{scores.detections}/{len(scores.delays)}" for scores in real.values()],
    }
    return Group(
        "",
        _table(f"Simulated fleet: {snapshot.samples:,} samples in all", fleet, fleet_cells),
        "[dim]Sensors fail and are replaced, which cuts runs short. KM counts those runs;",
        "[dim]LB averages only the false alarms that came. ≥ marks a lower bound.",
        "",
        _table("Real sensors, in a room and on a runner", real, real_cells),
    )


def _table(
    title: str, detectors: Mapping[str, "Scores"], cells: dict[str, list[str]]
) -> "RenderableType":
    from kmstream.export.tables import Table
    from kmstream.export.terminal import Fitted
    from kmstream.monitor.table import TextColumn

    cells = cells | {"KM-ADD": [mean(scores.add, _UNIT) for scores in detectors.values()]}
    return Fitted(Table(title, list(detectors), [[TextColumn(key, cells[key])] for key in cells]))
