"""What the figures share: colours, layout, axes of durations, and text that stays text."""

import math
from collections.abc import Iterable
from html import escape

from kmstream.formatting import length

Plot = dict[str, object]  # a figure, a series or a part of a layout, as Plotly's JSON

INK, MUTED, GRID, RED = "#1f2933", "#66727f", "#e9edf1", "#c2410c"
_COLOURS = "0b6bb5", "d9730d", "0f8f6b", "b8438f", "6f56c9", "8a6d1d", "2fa3c7", "55606b"
COLOURS = len(_COLOURS)  # the last of them is grey
LEGEND: Plot = {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "traceorder": "normal"}
TITLED_MARGIN = {"l": 60, "r": 24, "t": 34, "b": 50}

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86400, 365 * 86400
_ROUND_NUMBERS = [digit * 10**power for power in range(19) for digit in (1, 2, 5)]
_ROUND_TIMES = [
    *(number / 1e6 for number in _ROUND_NUMBERS[:19]),
    *(2, 5, 10, 30),
    *(_MINUTE * number for number in (1, 2, 5, 10, 30)),
    *(_HOUR * number for number in (1, 3, 6, 12)),
    *(_DAY * number for number in (1, 2, 5, 10, 30, 60, 180)),
    *(_YEAR * number for number in _ROUND_NUMBERS),
]


def colour(number: int, opacity: float = 1) -> str:
    red, green, blue = bytes.fromhex(_COLOURS[number % COLOURS])
    return f"rgba({red},{green},{blue},{opacity})"


def shortened(whole: str, most: int) -> str:
    return whole if len(whole) <= most else f"{whole[: most // 3]}…{whole[-(most * 2 // 3) :]}"


def text(name: object, most: int = 120) -> str:
    """Escapes a name, since Plotly reads tags in it, and a notebook reads TeX between dollars."""
    return escape(shortened(str(name), most), quote=False).replace("$", "&#36;")


def series(
    x: Iterable[object], y: Iterable[object], tips: list[str] | None = None, /, **rest: object
) -> Plot:
    """Plotly calls this a scatter trace. `tips` are shown on hover."""
    hover = {"hoverinfo": "text", "hovertext": tips} if tips else {"hoverinfo": "skip"}
    return {"type": "scatter", "x": list(x), "y": list(y), "showlegend": False} | hover | rest


def segments(
    ends: Iterable[tuple[object, object, object, object]], shade: str, width: float, **rest: object
) -> Plot:
    """One series of separate lines, each given as (x0, x1, y0, y1)."""
    x, y = [], []
    for x0, x1, y0, y1 in ends:
        x += [x0, x1, None]
        y += [y0, y1, None]
    return series(x, y, mode="lines", line={"color": shade, "width": width}, **rest)


def legend_entry(name: str, symbol: str, shade: str = MUTED) -> Plot:
    """A series that shows only in the legend."""
    outline = 1.5 if symbol.endswith("-open") else 0.0
    marker = {"symbol": symbol, "color": shade, "size": 9, "line": {"width": outline}}
    return series([None], [None], mode="markers", marker=marker, name=name, showlegend=True)


def figure(data: list[Plot], height: int, **layout: object) -> Plot:
    common = {
        "height": height,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 60, "r": 24, "t": 16, "b": 50},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        "legend": LEGEND,
    }
    return {"data": data, "layout": common | layout}


def message(words: str) -> Plot:
    """Stands in for a figure with nothing to draw."""
    note = {"text": words, "showarrow": False, "font": {"color": MUTED}}
    note |= {"xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5}
    hidden = {"visible": False, "fixedrange": True}
    return figure([], 120, annotations=[note], xaxis=hidden, yaxis=hidden)


def axis(title: str = "", /, **rest: object) -> Plot:
    common = {"gridcolor": GRID, "zeroline": False, "automargin": True}
    return common | {"title": {"text": title, "standoff": 10, "font": {"size": 13}}} | rest


def rows_axis(names: list[str], **rest: object) -> Plot:
    """An axis with a row for each name. Row 0 is at the top."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": names, "ticklabelstandoff": 10}
    return axis(range=[len(names) - 0.5, -0.5], fixedrange=True, **ticks, **rest)


def detector_rows(axis_name: str, names: list[str], **rest: object) -> Plot:
    """The layout of an axis with a row for each detector. On a phone, view.js moves the names."""
    shown = [text(name, 45) for name in names]
    return {axis_name: rows_axis(shown, **rest), "meta": {"rows": axis_name}}


class Scale:
    """An axis of durations that holds these values, with ticks as people say them.

    >>> Scale([0, 5400], "seconds").axis("delay")["ticktext"]
    ['0', '30 min', '60 min', '90 min']
    """

    def __init__(self, values: Iterable[float], unit: str, limits: Iterable[float] = ()) -> None:
        values = list(values)
        self._unit, least, most = unit, min(values), max(values) or 1
        self.log = least > 0 and most > 8 * least
        # Intervals get some room, but a wide one must not squeeze the estimates together.
        values += [min(max(limit, least / 1.5), most * 1.5) for limit in limits]
        least, most = min(values), max(values) or 1
        rounds = _ROUND_TIMES if unit == "seconds" else _ROUND_NUMBERS
        if self.log:
            room = (most / least) ** 0.04
            self.low, self.high = least / room, most * room
            if unit == "samples":
                rounds = [0.1, 0.2, 0.5, *rounds]
            ticks = [tick for tick in rounds if self.low <= tick <= self.high]
            if len(ticks) > 10 and unit == "samples":
                ticks = [tick for tick in ticks if str(tick)[0] == "1"]
            self.ticks = ticks[:: math.ceil(len(ticks) / 10) or 1]
        else:
            self.low, self.high = -0.04 * most, 1.06 * most
            step = next(step for step in rounds if step * 7 > most)
            self.ticks = [step * number for number in range(8) if step * number <= self.high]

    def clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        low, high = self._place(self.low), self._place(self.high)
        return (self._place(value) - low) / (high - low)

    def axis(self, title: str, end: tuple[float, str] | None = None, **rest: object) -> Plot:
        """`end` is a last tick and its text, which stands for something beyond the scale."""
        ticks = {tick: length(tick, self._unit) if tick else "0" for tick in self.ticks}
        if end:
            place, words = end
            last = self.share(place) - 0.07
            ticks = {tick: ticks[tick] for tick in ticks if self.share(tick) < last}
            ticks[place] = words
        return axis(
            f"{title} (samples)" if self._unit == "samples" else title,
            type="log" if self.log else "linear",
            range=[self._place(self.low), self._place(self.high)],
            ticklabeloverflow="allow",
            tickvals=list(ticks),
            ticktext=list(ticks.values()),
            **rest,
        )

    def target_line(self, target: float) -> Plot:
        """The layout that marks the least acceptable ARL on the first x axis, if there is one."""
        if not target:
            return {}
        shape = {"type": "line", "x0": target, "x1": target, "yref": "paper", "y0": 0, "y1": 1}
        shape["line"] = {"color": RED, "width": 1.5, "dash": "dash"}
        words = f"target {length(target, self._unit)}"
        label = {"text": words, "font": {"color": RED}, "showarrow": False}
        # The label goes to the lower right, as few settings are both quick and quiet.
        label |= {"x": self._place(target), "xanchor": "left", "yref": "paper", "y": 0}
        label |= {"xshift": 3, "yanchor": "bottom"}
        return {"shapes": [shape], "annotations": [label]}

    def _place(self, value: float) -> float:
        """Plotly takes the ranges and annotations of a logarithmic axis as exponents."""
        return math.log10(value) if self.log else value
