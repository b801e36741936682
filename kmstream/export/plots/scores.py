"""The figures of scores: the trade-off, the plain averages beside Kaplan-Meier, and the curves."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from kmstream.advice import Standings, chance_bound
from kmstream.advice.assessment import Detectors
from kmstream.advice.standings import unit_of
from kmstream.compiled import Floats
from kmstream.detectors.setups import Ladder, Plain
from kmstream.export.plots import style
from kmstream.export.plots.style import COLOURS, MUTED, RED, Plot, Scale, colour, series, text
from kmstream.formatting import described, length, limits, mean
from kmstream.survival import Curve, Estimate, RiskSet

_BLIND, _BOUND = "x-thin", "triangle-right"  # the symbols for no detection, and for a lower bound
_PLOT_WIDTH, _PLOT_HEIGHT = 800, 380  # roughly the trade-off's size in pixels, without its margins
_MOST_LABELS, _LONGEST_LABEL = 60, 45
_PADDED = "\N{EN SPACE}{}\N{EN SPACE}"  # so that a label clears the rings round its point

_FEW_RUNS = 120  # so many are drawn one by one
_FEW_CURVES = 8  # with more, bands and rows would bury them
_CURVE_STEPS = 150  # of age and of survival; a finer step would not show
_CURVE_HEIGHT, _ROW_HEIGHT = 230, 26
_DASHES = "solid", "dash", "dot", "dashdot", "longdash", "longdashdot", "2px,6px", "16px,12px"
_CURVE_WORDS = {
    "clean": ("Age of a clean run", "No false alarm yet", "false alarm", "No clean run yet."),
    "delays": ("Delay after a change", "Not yet detected", "detected", "No labelled change yet."),
}


class _Point(NamedTuple):
    x: float
    y: float
    x_limits: tuple[float, float]
    y_limits: tuple[float, float]
    symbol: str
    missed: float  # as a share of the changes
    detector: int
    tip: str


class LadderLine(NamedTuple):
    legend: str  # lines with one legend share a colour; it is empty if no colour is left
    labels: dict[str, str]  # by detector, from the noisiest to the quietest


def tradeoff(standings: Standings, extrapolated: bool = True) -> Plot:
    """Time undetected against the ARL: the figure from which a setting is chosen.

    With `extrapolated` the ARL is the one that advice goes by, and otherwise the KM-ARL.
    """
    unit, target = standings.unit, standings.target
    drawn = {
        name: assessment
        for name, assessment in standings.assessments.items()
        if assessment.undetected.ci and assessment.floor is not None
    }
    if not drawn:
        return baselines(standings.detectors, target)
    arls = {
        name: drawn[name].arl if extrapolated else standings.detectors[name].arl.mean
        for name in drawn
    }
    places = [arls[name] or drawn[name].floor or 1 for name in drawn]
    if target:
        places.append(target)
    # A setting with no false alarm has no ARL to draw, so it stands beyond all that have one.
    beyond, last_tick = max(places) * max(2, (max(places) / min(places)) ** 0.15), None
    if None in arls.values():
        places.append(beyond)
        last_tick = beyond, "none seen"
    ends = [end for name in drawn for end in (drawn[name].floor, drawn[name].ceiling) if end]
    x = Scale(places, unit, ends)
    points = {name: _point(standings, name, arls[name] or beyond, extrapolated) for name in drawn}
    ends = [end for point in points.values() for end in point.y_limits]
    y = Scale([point.y for point in points.values()], unit, ends)

    horizon = next(iter(drawn.values())).horizon
    lead = next(iter(standings.detectors.values())).lead
    data = [
        *_chance(horizon or 0, lead, x, y),
        *_halo(standings, points, x),
        *_ladders(standings, points, x, y),
        *_rings(points.values()),
    ]
    symbols = {point.symbol for point in points.values()}
    if _BLIND in symbols:
        data.append(style.legend_entry("detected nothing", f"{_BLIND}-open"))
    if _BOUND in symbols:
        meaning = "no false alarm" if extrapolated else "ARL is at least this"
        data.append(style.legend_entry(meaning, f"{_BOUND}-open"))
    title = "ARL" if extrapolated else "KM-ARL, as far as watched"
    return style.figure(
        data,
        height=500,
        xaxis=x.axis(f"{title}: run to a false alarm", end=last_tick),
        yaxis=y.axis(f"Time undetected, up to {length(horizon, unit)}"),
        **x.target_line(target),
    )


def _point(standings: Standings, name: str, arl: float, extrapolated: bool) -> _Point:
    scores, assessment, unit = (
        standings.detectors[name],
        standings.assessments[name],
        standings.unit,
    )
    is_bound = assessment.arl is None if extrapolated else scores.arl.lower_bound
    symbol = _BOUND if is_bound else "circle"
    status = f": {standings.status[name]}" if standings.target else ""
    tip = (
        f"<b>{text(name)}</b>{status}<br>"
        f"ARL {length(assessment.arl, unit)} ({limits(scores.arl_limits, unit)})<br>"
        f"Undetected {text(described(assessment.undetected, unit))}<br>"
        f"KM-ADD {text(described(scores.add, unit))}<br>"
        f"{scores.false_alarms:,} false, {scores.detections:,} detected, {scores.misses:,} missed"
    )
    return _Point(
        x=arl,
        y=assessment.undetected.mean or 0,
        x_limits=scores.arl_limits or (arl, arl),
        y_limits=assessment.undetected.ci or (0, 0),
        symbol=symbol if scores.detections else _BLIND,
        missed=scores.misses / max(len(scores.delays), 1),
        detector=list(standings.detectors).index(name),
        tip=tip,
    )


def _chance(horizon: float, lead: float, x: Scale, y: Scale) -> list[Plot]:
    """The best that blind alarms can do, and shade over all that is no better."""
    spaced = np.geomspace if x.log else np.linspace
    arls = spaced(max(x.low, x.high / 1e12), x.high, 80)
    bound = chance_bound(arls, horizon, lead).clip(y.low).tolist()
    line = {"color": MUTED, "width": 1.5, "dash": "dot"}
    group = {"mode": "lines", "legendgroup": "chance"}
    shade = {"fill": "tonexty", "fillcolor": "rgba(102,114,127,0.1)", "line": {"width": 0}}
    return [
        series(arls.tolist(), bound, line=line, name="chance", showlegend=True, **group),
        series(arls[[0, -1]].tolist(), [max(y.high, *bound)] * 2, **group, **shade),
    ]


def _halo(standings: Standings, points: Mapping[str, _Point], x: Scale) -> list[Plot]:
    """Marks the pick, and the limits of its ARL. Beside a detector in use, it marks no rival."""
    pick = standings.pick
    if pick is None or pick not in points or standings.in_use not in (None, pick):
        return []
    point, meaning, shade = points[pick], "recommended", "#fcd34d"
    if standings.candidate:
        meaning, shade = "candidate, unproven", "#d5dbe1"
    low, high = map(x.clip, point.x_limits)
    marker = {"size": 24, "color": shade, "line": {"color": "#92400e", "width": 1}}
    look = {"marker": marker, "name": meaning, "showlegend": True}
    return [
        style.segments([(low, high, point.y, point.y)], shade, 5),
        series([point.x], [point.y], mode="markers", cliponaxis=False, **look),
    ]


def _ladders(standings: Standings, points: Mapping[str, _Point], x: Scale, y: Scale) -> list[Plot]:
    """Each ladder's intervals and line, and over all of those its labelled points."""
    lines = ladder_lines(standings)
    spots = {name: (x.share(point.x), y.share(point.y)) for name, point in points.items()}
    labels = _labels(standings, lines, spots)
    corners = _free_corners(spots, labels)
    legends = list(dict.fromkeys(line.legend for line in lines if line.legend))
    under, over, listed = [], [], set()
    for line in lines:
        names = [name for name in line.labels if name in points]
        rungs, group = [points[name] for name in names], {"legendgroup": line.legend or "others"}
        number = legends.index(line.legend) if line.legend else -1
        ends = [
            (x.clip(rung.x_limits[0]), x.clip(rung.x_limits[1]), rung.y, rung.y) for rung in rungs
        ]
        ends += [
            (rung.x, rung.x, y.clip(rung.y_limits[0]), y.clip(rung.y_limits[1])) for rung in rungs
        ]
        under.append(style.segments(ends, colour(number, min(0.4, 4 / len(points))), 1) | group)

        pen = {"color": colour(number), "width": 2 if len(lines) < 9 else 1}
        path = series(
            [rung.x for rung in rungs], [rung.y for rung in rungs], mode="lines", line=pen
        )
        entry = {"name": text(line.legend or "others", 50), "showlegend": line.legend not in listed}
        under.append(path | entry | group)
        listed.add(line.legend)

        words = {
            "text": [
                _PADDED.format(text(labels[name])) if name in corners else "" for name in names
            ],
            "textposition": [corners.get(name, "top center") for name in names],
        }
        over.append(_markers(rungs, colour(number)) | words | group)
    return under + over


def ladder_lines(standings: Standings) -> list[LadderLine]:
    """While colours last, each ladder has its own. Then each family has one, the best first."""
    if standings.snapshot:
        ladders = standings.snapshot.ladders
    else:
        ladders = [Ladder("", None, {}, {name: None}, False) for name in standings.detectors]
    if len(ladders) <= COLOURS:
        return [_titled_line(ladder) for ladder in ladders]
    families = {name: _family(ladder) for ladder in ladders for name in ladder.rungs}
    best_first = dict.fromkeys(families[name] for name in [*standings.shortlist, *families])
    coloured = list(best_first)[: COLOURS - 1]
    return [
        LadderLine(
            _family(ladder) if _family(ladder) in coloured else "",
            {name: name for name in ladder.rungs},
        )
        for ladder in ladders
    ]


def _titled_line(ladder: Ladder) -> LadderLine:
    """The legend says what the rungs have in common, so a label needs only the one number."""
    if ladder.parameter is None:
        return LadderLine(next(iter(ladder.rungs)), {name: name for name in ladder.rungs})
    legend = _family(ladder)
    if ladder.fixed:
        fixed = ", ".join(f"{key}={_briefly(value)}" for key, value in ladder.fixed.items())
        legend += f"({fixed})"
    labels = {name: _briefly(value) for name, value in ladder.rungs.items()}
    return LadderLine(f"{legend} by {ladder.parameter}", labels)


def _family(ladder: Ladder) -> str:
    return ladder.family.rpartition(".")[2] or next(iter(ladder.rungs))


def _briefly(value: Plain) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _labels(
    standings: Standings, lines: list[LadderLine], spots: Mapping[str, tuple[float, float]]
) -> dict[str, str]:
    """The labels in the order in which they get room: the shortlist, then from the lower right."""
    short = {name: label for line in lines for name, label in line.labels.items()}
    from_lower_right = sorted(spots, key=lambda name: spots[name][1] - spots[name][0])
    labels = {}
    for name in dict.fromkeys([*standings.shortlist, *from_lower_right]):
        # Whole names would hide a crowd of points.
        is_clutter = short[name] == name and len(spots) >= 20 and name not in standings.shortlist
        if name in spots and not is_clutter:
            labels[name] = style.shortened(short[name], _LONGEST_LABEL)
            if misses := standings.detectors[name].misses:
                labels[name] += f" ({misses:,} missed)"
    return labels


class _Box(NamedTuple):
    left: float
    right: float
    low: float
    high: float

    def overlaps(self, other: "_Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.low < other.high and other.low < self.high


def _free_corners(
    spots: Mapping[str, tuple[float, float]], labels: Mapping[str, str]
) -> dict[str, str]:
    """Finds a corner of its point for each label in turn. `spots` are shares of the two axes.

    A label with no room gets no corner, unless it is the first.
    """
    pixels = {name: (x * _PLOT_WIDTH, y * _PLOT_HEIGHT) for name, (x, y) in spots.items()}
    taken, corners = [_Box(x - 4, x + 4, y - 4, y + 4) for x, y in pixels.values()], {}
    for number, name in enumerate(list(labels)[:_MOST_LABELS]):
        (x, y), width = pixels[name], 7 * len(labels[name])
        lows, lefts = {"bottom": y - 19, "top": y + 5}, {"right": x + 5, "left": x - 5 - width}
        boxes = {
            f"{level} {side}": _Box(left, left + width, low, low + 14)
            for (level, low), (side, left) in product(lows.items(), lefts.items())
            if left > -10 and left + width < _PLOT_WIDTH + 10 and 0 < low < _PLOT_HEIGHT - 14
        }
        free = [corner for corner, box in boxes.items() if not any(map(box.overlaps, taken))]
        if number == 0 and not free:
            free = list(boxes)
        if free:
            corners[name] = free[0]
            taken.append(boxes[free[0]])
    return corners


def _markers(points: list[_Point], shade: str) -> Plot:
    return series(
        [point.x for point in points],
        [point.y for point in points],
        [point.tip for point in points],
        mode="markers+text",
        marker={
            "symbol": [point.symbol for point in points],
            "color": ["white" if point.symbol == _BOUND else shade for point in points],
            "size": [7 if point.symbol == "circle" else 10 for point in points],
            "line": {"color": shade, "width": 1.5},
            "opacity": 1,
        },
        textfont={"color": shade, "size": 12},
        customdata=[point.detector for point in points],
        cliponaxis=False,
    )


def _rings(points: Iterable[_Point]) -> list[Plot]:
    """Rings each setting that missed changes, since its label may have found no room."""
    ringed = [point for point in points if point.missed]
    if not ringed:
        return []
    ring = {"symbol": "circle-open", "color": RED, "size": 15, "opacity": 0.55}
    ring["line"] = {"width": [0.8 + 3.5 * point.missed for point in ringed]}
    look = {"mode": "markers", "marker": ring, "showlegend": True, "cliponaxis": False}
    x, y = [point.x for point in ringed], [point.y for point in ringed]
    return [series(x, y, name="missed changes: the thicker, the more", **look)]


class _Baseline(NamedTuple):
    estimate: Estimate
    limits: tuple[float, float] | None
    average: float | None


def baselines(detectors: Detectors, target: float = 0) -> Plot:
    """Kaplan-Meier beside the plain averages (LB), which leave out the runs that were cut short.

    There is a row for each detector, and a panel each for the ARL and the ADD.
    """
    unit, settings = unit_of(detectors), list(detectors.values())
    # LB-ARL uses only streams without a change. Where there are none, the naive ARL stands in.
    has_no_lb = all(scores.lb_arl is None for scores in settings)
    is_naive = has_no_lb and any(scores.naive_arl for scores in settings)
    panels: dict[str, list[_Baseline]] = {"ARL": [], "ADD": []}
    for scores in settings:
        average = scores.naive_arl if is_naive else scores.lb_arl
        panels["ARL"].append(_Baseline(scores.arl, scores.arl_limits, average))
        panels["ADD"].append(_Baseline(scores.add, scores.add.ci, scores.lb_add))
    panels = {title: rows for title, rows in panels.items() if any(row.estimate.ci for row in rows)}
    if not panels:
        return style.message("Nothing has been counted yet.")

    data, layout = [], Plot()
    for number, (title, rows) in enumerate(panels.items()):
        marked = target if title == "ARL" else 0
        scale, suffix = _baseline_scale(rows, marked, unit), "2" if number else ""
        data += [part | {"xaxis": f"x{suffix}"} for part in _panel(title, rows, scale, unit)]
        domain = [0, 1] if len(panels) == 1 else [0.53 * number, 0.47 + 0.53 * number]
        layout[f"xaxis{suffix}"] = scale.axis(title, domain=domain, anchor="y")
        layout |= scale.target_line(marked)
    data.append(style.legend_entry("Kaplan-Meier, with its 95% interval", "circle", colour(0)))
    if any(row.estimate.lower_bound for rows in panels.values() for row in rows):
        data.append(style.legend_entry("at least this", f"{_BOUND}-open", colour(0)))
    data.append(style.legend_entry("naive ARL, LB-ADD" if is_naive else "LB", "x-thin-open"))
    layout |= style.detector_rows("yaxis", list(detectors))
    return style.figure(data, 120 + 24 * len(settings), **layout)


def _baseline_scale(rows: list[_Baseline], target: float, unit: str) -> Scale:
    values, ends = [target] if target else [], list[float]()
    for row in rows:
        values += [value for value in (row.estimate.mean, row.average) if value is not None]
        if row.limits:
            ends += row.limits
            if row.limits[0] > (row.estimate.mean or 0):
                values.append(row.limits[0])
    return Scale(values, unit, ends)


def _panel(title: str, rows: list[_Baseline], scale: Scale, unit: str) -> list[Plot]:
    heights = list(range(len(rows)))
    ends = [
        (scale.clip(row.limits[0]), scale.clip(row.limits[1]), height, height)
        for height, row in enumerate(rows)
        if row.limits
    ]
    bounds = [row.estimate.lower_bound for row in rows]
    marker = {
        "symbol": [_BOUND if is_bound else "circle" for is_bound in bounds],
        "color": ["white" if is_bound else colour(0) for is_bound in bounds],
        "size": [11 if is_bound else 8 for is_bound in bounds],
        "line": {"color": colour(0), "width": 1.5},
        "opacity": 1,
    }
    means, averages = [row.estimate.mean for row in rows], [row.average for row in rows]
    tips = [f"KM-{title} {mean(row.estimate, unit)} ({limits(row.limits, unit)})" for row in rows]
    average_tips = [length(average, unit) for average in averages]
    cross = {"symbol": "x-thin", "size": 8, "line": {"color": MUTED, "width": 1.5}}
    return [
        style.segments(ends, colour(0, 0.35), 3),
        series(means, heights, tips, mode="markers", marker=marker, customdata=heights),
        series(averages, heights, average_tips, mode="markers", marker=cross),
    ]


def survival(detectors: Detectors, runs: Literal["clean", "delays"] = "clean") -> Plot:
    """Survival curves with their bands, the numbers at risk and, when they are few, the runs."""
    if runs not in _CURVE_WORDS:
        raise ValueError(f'runs must be "clean" or "delays", not {runs!r}')
    age_title, level_title, event, nothing = _CURVE_WORDS[runs]
    risk_sets = {name: getattr(scores, runs) for name, scores in detectors.items()}
    risk_sets = {name: risk_set for name, risk_set in risk_sets.items() if len(risk_set)}
    if not risk_sets:
        return style.message(nothing)
    unit = unit_of(detectors)
    longest = [float(risk_set.counts.durations[-1]) for risk_set in risk_sets.values()]
    scale = Scale([0, *longest], unit)
    data, rows = [], list[str]()
    for number, (name, risk_set) in enumerate(risk_sets.items()):
        curve = risk_set.curve()
        line, band = _line_and_band(curve, number, unit)
        data.append(line | {"name": text(name, 50), "showlegend": len(risk_sets) > 1})
        if len(risk_sets) <= _FEW_CURVES:
            data.append(band)
            if len(risk_set) <= _FEW_RUNS:
                data += _single_runs(risk_set, curve, len(rows), number, unit, event)
                rows.append("runs")
            data.append(_at_risk(risk_set, scale.ticks, len(rows), number))
            rows.append("at risk")
    if "runs" in rows:
        data.append(style.legend_entry(event, "circle"))
        data.append(style.legend_entry("censored", f"{_BOUND}-open"))
    below = _ROW_HEIGHT * len(rows)
    split = below / (below + _CURVE_HEIGHT)
    return style.figure(
        data,
        _CURVE_HEIGHT + below + 90 + 10 * len(risk_sets),
        xaxis=scale.axis(age_title, anchor="y2" if rows else "y"),
        yaxis=style.axis(level_title, range=[-0.04, 1.03], tickformat=".0%", domain=[split, 1]),
        yaxis2=style.rows_axis(rows, domain=[0, split or 0.01], showgrid=False, visible=bool(rows)),
        margin=style.TITLED_MARGIN,
    )


def _line_and_band(curve: Curve, number: int, unit: str) -> tuple[Plot, Plot]:
    progress = curve.times / (curve.times[-1] or 1) + 1 - curve.survival
    kept = np.flatnonzero(np.diff(np.floor(progress * _CURVE_STEPS), append=np.inf))
    ages = [0, *curve.times[kept].tolist()]

    def levels(values: Floats) -> list[float]:
        known = np.where(np.isnan(values), curve.survival, values)
        return [1, *known[kept].round(4).tolist()]

    shares, lower, upper = levels(curve.survival), levels(curve.lower), levels(curve.upper)
    tips = [
        f"{share:.1%} outlast {length(age, unit)}" for age, share in zip(ages, shares, strict=True)
    ]
    look = {"mode": "lines", "legendgroup": str(number)}
    dash = _DASHES[number // COLOURS % len(_DASHES)]
    pen = {"shape": "hv", "color": colour(number), "dash": dash}
    corners = np.repeat(ages, 2)[1:].tolist()
    outline = [*np.repeat(upper, 2)[:-1].tolist(), *np.repeat(lower, 2)[-2::-1].tolist()]
    fill = {"fill": "toself", "fillcolor": colour(number, 0.13), "line": {"width": 0}}
    band = series([*corners, *corners[::-1]], outline, **look, **fill)
    return series(ages, shares, tips, line=pen, **look), band


def _single_runs(
    risk_set: RiskSet, curve: Curve, row: int, number: int, unit: str, event: str
) -> list[Plot]:
    """Each run, over a bar between the Kaplan-Meier quartiles."""
    counts = risk_set.counts
    first, third = curve.quantile(0.25), curve.quantile(0.75)
    bar = [] if first is None else [(first, third or float(curve.times[-1]), row, row)]
    data = [style.segments(bar, colour(number, 0.13), _ROW_HEIGHT - 4, yaxis="y2")]
    outcomes = (event, counts.events, "circle"), ("censored", counts.censored, f"{_BOUND}-open")
    for outcome, repeats, symbol in outcomes:
        ages = counts.durations.repeat(repeats).tolist()
        # Steps of the golden ratio spread equal runs evenly over the row's height.
        heights = row + (np.arange(len(ages)) * 0.618 + 0.5) % 1 * 0.6 - 0.3
        tips = [f"{outcome} at {length(age, unit)}" for age in ages]
        marker = {"symbol": symbol, "color": colour(number), "size": 6}
        look = {"mode": "markers", "marker": marker, "yaxis": "y2"}
        data.append(series(ages, heights.round(2).tolist(), tips, **look))
    return data


def _at_risk(risk_set: RiskSet, ages: list[float], row: int, number: int) -> Plot:
    counts = risk_set.counts
    at_risk = np.append(counts.at_risk, 0)[counts.durations.searchsorted(ages)]
    cells = [f"{runs:,}" for runs in at_risk.tolist()]
    font = {"color": colour(number), "size": 12}
    look = {"mode": "text", "textfont": font, "cliponaxis": False, "yaxis": "y2"}
    return series(ages, [row] * len(ages), text=cells, **look)
