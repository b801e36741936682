"""The figure of one stream: its samples, its labelled changes, and each detector's alarms."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, timezone
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kmstream.compiled import Bools, Floats, Ints
from kmstream.export.plots import style
from kmstream.export.plots.style import INK, MUTED, RED, Plot, colour, series, text
from kmstream.monitor import Monitor, Name, Settings, Timeline
from kmstream.runs.trace import DETECTING, FALSE, IGNORED, Trace

STRETCHES = 2000  # a long signal is thinned to this many pieces, which is about two a pixel
_SIGNAL_HEIGHT, _ROW_HEIGHT = 220, 19
_MOST_MARKS, _MARKS_IN_A_ROW = 8000, 250  # beyond both of these, neighbouring marks become one
_UNKNOWN, _MISSED = -1, -2  # beside a trace's own IGNORED, FALSE and DETECTING


class _Look(NamedTuple):
    words: str
    in_row: str
    on_signal: str
    shade: str


_LOOKS = {
    _UNKNOWN: _Look("alarm", "line-ns-open", "circle", colour(0)),
    IGNORED: _Look("ignored", "line-ns-open", "circle-open", "#8995a1"),
    FALSE: _Look("false", "line-ns-open", "circle", RED),
    DETECTING: _Look("detecting", "diamond", "diamond", colour(2)),
    _MISSED: _Look("missed", "x", "x", colour(4)),
}


class Signal(NamedTuple):
    stream: object
    x: ArrayLike  # sample indices, or epoch seconds
    y: ArrayLike  # may be empty, to draw only alarms and labels
    timeline: Timeline
    value: str = ""  # what y is
    traces: Mapping[str, Trace] | None = (
        None  # of the detectors to draw; else the timeline's alarms
    )
    is_thinned: bool = False

    @staticmethod
    def of(
        monitor: Monitor, stream: Name, x: ArrayLike, y: ArrayLike, detectors: Iterable[str]
    ) -> "Signal":
        traces = {name: monitor.trace(name, stream) for name in detectors}
        return Signal(stream, x, y, monitor.timeline(stream), traces=traces)


class Extent(NamedTuple):
    """What a figure covers, in sample indices or epoch seconds."""

    start: float
    stop: float
    timed: bool
    zone: timezone = UTC  # one offset throughout, so that no place stands for two times

    def holds(self, at: Floats) -> Bools:
        return (self.start <= at) & (at <= self.stop)

    def placed(self, at: ArrayLike) -> list[float | str]:
        """Times become text, because Plotly would read numbers in the browser's time zone."""
        values = np.asarray(at, float) + self.zone.utcoffset(None).total_seconds()
        shown = (values * 1e3).astype("M8[ms]").astype(str) if self.timed else values
        return list(shown.tolist())

    def hover(self, what: str) -> Plot:
        when = f"%{{x|%Y-%m-%d %H:%M:%S}} {self.zone}" if self.timed else "%{x:,d}"
        return {"hoverinfo": "all", "hovertemplate": f"{what} at {when}<extra></extra>"}


class _Row(NamedTuple):
    """One detector's alarms and misses."""

    at: Floats
    cleared: Floats  # NaN while the alarm stands
    kind: Ints  # a key of `_LOOKS`

    @staticmethod
    def of(trace: Trace) -> "_Row":
        alarms, missed = trace.alarms, trace.changes.at[trace.changes.missed]
        kinds = np.append(alarms.effect, np.full(len(missed), _MISSED))
        return _Row(np.append(alarms.at, missed), np.append(alarms.cleared, missed), kinds)

    def where(self, chosen: Bools | Ints) -> "_Row":
        return _Row(self.at[chosen], self.cleared[chosen], self.kind[chosen])

    def within(self, extent: Extent) -> "_Row":
        """Those that are raised or stand in the extent, in order."""
        row = self.where(self.at.argsort(kind="stable"))
        return row.where((row.at <= extent.stop) & ~(row.cleared < extent.start))

    def gathered(self, kind: int, extent: Extent, most: int) -> Floats:
        """Three rows: where each mark begins, where it ends, and how many it stands for."""
        at, cleared, _ = self.where(self.kind == kind)
        firsts = np.arange(len(at))
        if len(at) > most:
            slots = (at - extent.start) * most // (extent.stop - extent.start or 1)
            firsts = np.unique(slots, return_index=True)[1]
        counts = np.diff(firsts, append=len(at))
        ends = np.nan_to_num(cleared[firsts + counts - 1], nan=extent.stop)
        return np.array([at[firsts], ends, counts])


def signal_plot(
    signal: Signal, settings: Settings, chosen: str = "", extent: Extent | None = None
) -> Plot:
    """Draws the `extent`, or all that there is. The `chosen` detector also marks the line."""
    x, y, rows = np.asarray(signal.x, float), np.asarray(signal.y, float), _rows(signal)
    if extent is None:
        labelled = [label.at for label in signal.timeline.labels]
        places = np.concatenate([x, *(row.at for row in rows.values()), labelled])
        if not len(places):
            return style.message("This stream has no alarms and no labels.")
        extent = Extent(places.min(), places.max(), settings.timed)

    data, above, below = [], 0, _ROW_HEIGHT * (len(rows) + 1)
    if len(y):
        if not signal.is_thinned:
            x, y = thinned(x, y, len(y) // STRETCHES + 1, settings.max_gap)
        values = [value if np.isfinite(value) else None for value in y.tolist()]
        line = series(extent.placed(x), values, mode="lines", line={"color": INK, "width": 1})
        data.append(line | extent.hover("%{y}"))
        above = _SIGNAL_HEIGHT
    # Plotly draws no axis that is unused, so the rows' axis gets one empty series.
    data.append(series(extent.placed([extent.start]), [None], yaxis="y2"))
    flags, shapes = _changes(signal.timeline, settings, extent)
    on_signal = signal_marks(signal, chosen, settings, extent.zone)
    in_rows = _row_marks([row.within(extent) for row in rows.values()], extent, not on_signal)
    data += [*flags, *in_rows, *on_signal]

    title = f"Time ({extent.zone})" if settings.timed else "Sample"
    if any(trace.watched.start.any() for trace in (signal.traces or {}).values()):
        title += "; older alarms have left the history"
    scale = {"type": "date"} if settings.timed else {"tickformat": ",d"}
    split, room = below / (above + below), (extent.stop - extent.start) * 0.01 or 1
    ends = extent.placed([extent.start - room, extent.stop + room])
    legend_title = {"text": f"{text(chosen, 45)}:" if chosen else "", "font": {"size": 13}}
    return style.figure(
        data,
        above + below + 90,
        xaxis=style.axis(title, anchor="y2", range=ends, **scale),
        yaxis=style.axis(text(signal.value, 28), domain=[min(split + 0.02, 0.99), 1]),
        **style.detector_rows("yaxis2", ["changes", *rows], domain=[0, split]),
        shapes=shapes,
        legend=style.LEGEND | {"title": legend_title},
        margin=style.TITLED_MARGIN,
    )


def signal_marks(
    signal: Signal, detector: str, settings: Settings, zone: timezone = UTC
) -> list[Plot]:
    """Lays one detector's alarms and misses on the line, if both are known."""
    x, y = np.asarray(signal.x, float), np.asarray(signal.y, float)
    known = np.isfinite(y)
    if not (known.any() and signal.traces and detector in signal.traces):
        return []
    extent, marks = Extent(x[0], x[-1], settings.timed, zone), []
    row = _Row.of(signal.traces[detector]).within(extent)
    row = row.where(extent.holds(row.at))
    for kind, look in _LOOKS.items():
        at, _, counts = row.gathered(kind, extent, _MARKS_IN_A_ROW)
        if len(at):
            heights = np.interp(at, x[known], y[known])
            entry = {"legendgroup": look.words, "name": f"{look.words} ({counts.sum():,.0f})"}
            marks.append(_marks(at, heights, counts, look.on_signal, look, extent) | entry)
    return marks


def thinned(x: Floats, y: Floats, size: int, max_gap: float | None) -> Floats:
    """Fewer samples that draw the same line, as a row of x and a row of y.

    Of each `size` samples it keeps the lowest and the highest, so that no spike is lost. It also
    keeps the two ends of the longest outage, with a NaN between them to break the line.

    >>> thinned(np.array([0.0, 1, 2, 50, 51]), np.array([5.0, 9, 6, 7, 1]), 5, max_gap=10)
    array([[ 1.,  2.,  2., 50., 51.],
           [ 9.,  6., nan,  7.,  1.]])
    """

    def highest(values: Floats) -> Ints:
        pieces = np.pad(values, (0, -len(y) % size), constant_values=-np.inf).reshape(-1, size)
        indices: Ints = np.arange(0, len(y), size) + pieces.argmax(axis=1)
        return indices

    gaps, finite = np.diff(x, append=x[-1:]), np.isfinite(y)
    outages = highest(gaps)
    outages = outages[gaps[outages] > (max_gap or np.inf)]
    extremes = [highest(np.where(finite, sign * y, -np.inf)) for sign in (-1, 1)]
    kept = np.unique(np.concatenate([*extremes, outages, outages + 1]))
    breaks = kept.searchsorted(outages) + 1
    return np.array([np.insert(x[kept], breaks, x[outages]), np.insert(y[kept], breaks, np.nan)])


def _rows(signal: Signal) -> dict[str, _Row]:
    if signal.traces is not None:
        return {name: _Row.of(trace) for name, trace in signal.traces.items()}
    raised = {name: np.asarray(at, float) for name, at in signal.timeline.alarms.items()}
    return {name: _Row(at, at, np.full(len(at), _UNKNOWN)) for name, at in raised.items()}


def _changes(
    timeline: Timeline, settings: Settings, extent: Extent
) -> tuple[list[Plot], list[Plot]]:
    """A flag in the first row at each change, and the shapes that mark it on the whole figure.

    Lines and shade are shapes because a series would take the hover from the samples.
    """
    ends = pairwise([*(label.at for label in timeline.labels), extent.stop])
    starts, tips, lines, boxes = [], [], "", ""
    for label, (start, stop) in zip(timeline.labels, ends, strict=True):
        if label.label == "change" and start <= extent.stop and stop >= extent.start:
            places = extent.placed([start, stop])
            starts.append(places[0])
            tips.append(text(label.kind or "change"))
            left, right = (str(place).replace("T", "_") for place in places)  # a path's own form
            lines += f"M{left},0V1"
            boxes += f"M{left},0V1H{right}V0Z"
    if not starts:
        return [], []
    shape: Plot = {"type": "path", "yref": "paper", "layer": "below"}
    shapes = [shape | {"path": lines, "line": {"color": MUTED, "width": 1}}]
    if settings.changes == "fault":
        fill = {"fillcolor": "rgba(234,179,8,0.15)", "line": {"width": 0}}
        shapes.append(shape | {"path": boxes, "name": "fault", "showlegend": True} | fill)
    flag = {"symbol": "triangle-down", "color": MUTED, "size": 10}
    look = {"mode": "markers", "marker": flag, "yaxis": "y2", "name": "change", "showlegend": True}
    flags = series(starts, [0] * len(starts), tips, **look)
    return [flags | extent.hover("%{hovertext}")], shapes


def _row_marks(rows: list[_Row], extent: Extent, with_legend: bool) -> Iterator[Plot]:
    """A tick at each alarm, and a bar for as long as it stood. The first row is at height 1."""
    crowded = sum(len(row.at) > _MARKS_IN_A_ROW for row in rows)
    most = max(_MOST_MARKS // (crowded or 1), _MARKS_IN_A_ROW)
    for kind, look in _LOOKS.items():
        parts = [row.gathered(kind, extent, most) for row in rows]
        heights = np.repeat(np.arange(1, len(rows) + 1), [part.shape[1] for part in parts])
        if not len(heights):
            continue
        at, ends, counts = np.hstack(parts)
        stood, group = ends > at, {"yaxis": "y2", "legendgroup": look.words}
        levels = heights[stood].tolist()
        lefts, rights = extent.placed(at[stood]), extent.placed(ends[stood])
        bars = zip(lefts, rights, levels, levels, strict=True)
        yield style.segments(bars, look.shade, 5, opacity=0.5, **group)
        ticks = _marks(at, heights, counts, look.in_row, look, extent)
        yield ticks | group | {"showlegend": with_legend}


def _marks(
    at: Floats, heights: ArrayLike, counts: Floats, symbol: str, look: _Look, extent: Extent
) -> Plot:
    edge = {"width": 1.5} if symbol.endswith("open") else {"width": 0.5, "color": INK}
    size = 7 if symbol.startswith("circle") else 11
    marker = {"symbol": symbol, "size": size, "color": look.shade, "line": edge}
    marks = series(extent.placed(at), np.ravel(heights).tolist(), mode="markers", marker=marker)
    marks |= {"name": look.words, "showlegend": True, "cliponaxis": False}
    if counts.max() == 1:
        return marks | extent.hover(look.words)
    tips = [
        look.words if count == 1 else f"{count:,.0f} {look.words}, the first" for count in counts
    ]
    return marks | {"hovertext": tips} | extent.hover("%{hovertext}")
