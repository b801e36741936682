"""One stream as the live page shows it: a span of its signal, its incidents and its verdicts."""

from datetime import timedelta, timezone
from itertools import islice
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field

from kmstream.compiled import Floats
from kmstream.daemon.review.queue import items, within
from kmstream.daemon.review.survey import survey
from kmstream.daemon.store.folder import StateFolder
from kmstream.export.plots.signal import Extent, Signal, signal_plot, thinned
from kmstream.formatting import spelled
from kmstream.monitor import Incident, Monitor, Timeline
from kmstream.monitor.labels import Which
from kmstream.monitor.review import Cohort
from kmstream.runs.outcomes import ALARMED, OPEN
from kmstream.runs.trace import Trace

_ROWS = 12  # of detectors, under the signal
_THUMBNAIL = 96  # stretches, one a pixel
_MOST_ITEMS = 100

Place = Annotated[float, Meta(ge=-1e15, le=1e15)]


class Viewport(Struct):
    """By default, all of the stream."""

    stream: str
    which: Which = "latest"
    low: Place | None = field(name="from", default=None)
    high: Place | None = field(name="to", default=None)
    column: str | None = None
    detector: str | None = None
    offset: Annotated[int, Meta(gt=-86400, lt=86400)] = 0  # seconds east of UTC


def portrait(folder: StateFolder, asked: Viewport, gap: float) -> dict[str, object]:
    """Raises LookupError if history holds no such stream."""
    monitor, name, which = folder.state.monitor, asked.stream, asked.which
    cohorts = _cohorts(monitor, name, which)
    if (found := survey(cohorts, gap)) is None:
        raise LookupError(f"history holds no samples of a stream named {name!r}")
    (cohort,), streams = cohorts, found.streams
    latest, first, last = cohort.last.argmax(), cohort.first.min().item(), cohort.last.max().item()
    low, high = _span(asked, first, last)
    span = Extent(low, high, found.timed, timezone(timedelta(seconds=asked.offset)))

    detectors = _worth_a_row(cohort, span, asked.detector)
    chosen = found.column(detectors[0])
    at, columns = _kept(folder, asked, low, high)
    column = asked.column if asked.column in columns else next(iter(columns), "")
    labels = Timeline({}, monitor.labels(name, which=which))
    traces = {it: cohort.traces[it] for it in detectors}
    signal = Signal(name, at, columns.get(column, ()), labels, column, traces)
    others = (
        []
        if found.timed
        else _cohorts(monitor, name, "latest" if which == "earlier" else "earlier")
    )
    return {
        "stream": name,
        "which": which,
        "group": cohort.groups[latest],
        "ended": cohort.ended.item(latest),
        "has_namesake": any(it.rows[0] != cohort.rows[0] for it in others),
        "first": first,
        "last": last,
        "from": low,
        "to": high,
        "columns": list(columns),
        "column": column,
        "unkept": _unkept(folder, at, low, gap),
        "plot": signal_plot(signal, monitor.settings, detectors[0], span),
        "detector": detectors[0],
        "false_alarms": int(streams.false_alarms[:, chosen].sum()),
        "misses": int(streams.misses[:, chosen].sum()),
        "to_review": len(found.awaiting.start),
        "awaiting": list(islice(items(found, within(found, low, high)), _MOST_ITEMS)),
        "incidents": _with_outcomes(monitor.incidents(name, which=which), traces[detectors[0]]),
        "verdicts": sorted(span for it in cohort.reviewed.values() for span in it.T.tolist()),
    }


def thumbnail(folder: StateFolder, asked: Viewport) -> dict[str, object]:
    """`whole` is false while more samples may come in the window."""
    monitor, low, high = folder.state.monitor, asked.low or 0, asked.high or 0
    at, columns = _kept(folder, asked, low, high)
    y = next(iter(columns.values()), at)
    if len(at):
        at, y = thinned(at, y, len(at) // _THUMBNAIL + 1, monitor.settings.max_gap)
    position = None if asked.which == "earlier" else monitor.position(asked.stream)
    return {"x": at.tolist(), "y": y.tolist(), "whole": position is None or position > high}


def _cohorts(monitor: Monitor, name: str, which: Which) -> list[Cohort]:
    try:
        return list(monitor.cohorts(name, which=which))
    except ValueError:  # it has left the history, or the name has no earlier stream
        return []


def _span(asked: Viewport, first: float, last: float) -> tuple[float, float]:
    low = first if asked.low is None else min(max(asked.low, first), last)
    high = last if asked.high is None else min(max(asked.high, first), last)
    return (low, high) if low < high else (first, last)


def _worth_a_row(cohort: Cohort, span: Extent, chosen: str | None) -> list[str]:
    """The chosen detector, and then those with alarms in the span, the most first."""
    counts = {name: span.holds(it.alarms.at).sum() for name, it in cohort.traces.items()}
    alarmed = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    names = dict.fromkeys([chosen, *alarmed] if chosen else alarmed or cohort.traces)
    return list(names)[:_ROWS]


def _kept(
    folder: StateFolder, asked: Viewport, low: float, high: float
) -> tuple[Floats, dict[str, Floats]]:
    if folder.samples is None:
        return np.empty(0), {}
    at, columns = folder.samples.read(asked.stream, low, high, asked.which == "earlier")
    return (at, columns) if columns else (np.empty(0), {})


def _unkept(folder: StateFolder, at: Floats, low: float, gap: float) -> str:
    if folder.samples is None:
        return "The daemon is set to keep no samples, so only alarms are drawn."
    if not len(at):
        return "No samples of this span are kept."
    return "The earlier samples of this span are not kept." * bool(at[0] > low + gap)


def _with_outcomes(incidents: list[Incident], trace: Trace) -> list[dict[str, object]]:
    changes, outcomes = trace.changes, {}
    for at, delay, outcome in zip(changes.at, changes.delay, changes.outcome, strict=True):
        words = {ALARMED: f"detected after {spelled(delay, trace.unit)}", OPEN: "not detected yet"}
        outcomes[at] = words.get(outcome, "missed")
    return [it._asdict() | {"outcome": outcomes.get(it.start, "not watched")} for it in incidents]
