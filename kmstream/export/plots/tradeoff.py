"""Delay against time between false alarms: the figure from which a setting is chosen."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from kmstream.export.plots import style
from kmstream.export.plots.baselines import baselines
from kmstream.export.plots.style import Plot, Scale, colour, described, text, trace
from kmstream.export.plots.sweeps import sweeps
from kmstream.export.questions import Detectors, unit_of
from kmstream.monitor import Recommendation, Scores

_HEIGHT = 480
_AREA = 800, 380  # about the plot's size in pixels, for keeping labels apart
_SYMBOLS = {  # by whether the ARL and the ADD are lower bounds
    (False, False): ("circle", ""),
    (True, False): ("triangle-right-open", "ARL is at least this"),
    (False, True): ("triangle-up-open", "ADD is at least this"),
    (True, True): ("triangle-ne-open", "both are at least this"),
}


class _Point(NamedTuple):
    x: float
    y: float
    across: tuple[float, float]
    upright: tuple[float, float]
    bounds: tuple[bool, bool]


def tradeoff(
    detectors: Detectors, pick: Recommendation | None = None, extrapolated: bool | None = None
) -> Plot:
    """By default the ARL is extrapolated only if the target lies beyond what was watched."""
    unit, target = unit_of(detectors), pick.min_arl if pick else None
    if extrapolated is None:
        extrapolated = needs_extrapolation(detectors, pick)
    points = {name: p for name, it in detectors.items() if (p := _point(it, extrapolated))}
    if not points:
        return baselines(detectors, target)
    across = Scale([*(p.x for p in points.values()), *filter(None, [target])], unit)
    upright = Scale([p.y for p in points.values()], unit)
    lines, numbers = sweeps(points), {name: number for number, name in enumerate(detectors)}
    labels = {name: label for line in lines.values() for name, label in line.items()}
    best = pick.name if pick and pick.name in points else None
    if best is not None:
        labels[best] = f"{labels[best]}, recommended"
    sides = dict(_label_sides(points, labels, best, across, upright))
    bars, marks = [], []
    for number, (title, line) in enumerate(lines.items()):
        own = [points[name] for name in line]
        ends = [(*map(across.clip, p.across), p.y, p.y) for p in own]
        ends += [(p.x, p.x, *map(upright.clip, p.upright)) for p in own]
        faint = colour(number, 0.4 if len(points) < 12 else 0.2)
        bars.append(style.segments(ends, faint, 1, legendgroup=str(number)))  # type: ignore[arg-type]
        joined = {"line": {"color": colour(number), "width": 2}, "legendgroup": str(number)}
        x, y = [p.x for p in own], [p.y for p in own]
        bars.append(trace(x, y, mode="lines", name=text(title, 50), showlegend=True, **joined))
        symbols = [_SYMBOLS[p.bounds][0] for p in own]
        marks.append(
            trace(
                x,
                y,
                [_tip(name, detectors[name]) for name in line],
                mode="markers+text",
                marker={
                    "symbol": [symbol.removesuffix("-open") for symbol in symbols],
                    "color": ["white" if any(p.bounds) else colour(number) for p in own],
                    "size": [11 if any(p.bounds) else 8 for p in own],
                    "line": {"color": colour(number), "width": 1.5},
                },
                text=[text(labels[name], 45) if name in sides else "" for name in line],
                textposition=[sides.get(name, "top center") for name in line],
                textfont={"color": colour(number), "size": 12},
                customdata=[numbers[name] for name in line],
                cliponaxis=False,
                legendgroup=str(number),
            )
        )
    if best is not None:
        halo = {"size": 26, "color": "rgba(250,204,21,0.55)"}
        bars.append(trace([points[best].x], [points[best].y], mode="markers", marker=halo))
    used = {p.bounds for p in points.values()}
    keys = [
        style.key(name, mark) for kind, (mark, name) in _SYMBOLS.items() if name and kind in used
    ]
    kind = "Extrapolated ARL" if extrapolated else "KM-ARL"
    return style.figure(
        [*bars, *marks, *keys],
        _HEIGHT + 20 * (len(lines) // 4),
        xaxis=across.axis(f"{kind}: time to a false alarm"),
        yaxis=upright.axis("KM-ADD: delay"),
        **style.target_line(target, across, unit),
    )


def needs_extrapolation(detectors: Detectors, pick: Recommendation | None) -> bool:
    """Whether the KM-ARL would show a setting that meets the target as short of it."""
    if pick is None:
        return False
    rivals = detectors.values() if pick.name is None else [detectors[pick.name]]
    return all((it.arl.mean or 0) < pick.min_arl for it in rivals)


def _point(scores: Scores, extrapolated: bool) -> _Point | None:
    arl, add = scores.arl.extrapolated if extrapolated else scores.arl, scores.add
    if not arl.ci or not add.ci or add.mean is None:
        return None
    bound = arl.mean is None if extrapolated else bool(scores.arl.tail)
    x = arl.ci[0] if arl.mean is None else arl.mean
    return _Point(
        x, add.mean, (x, x) if arl.mean is None else arl.ci, add.ci, (bound, bool(add.tail))
    )


def _tip(name: str, it: Scores) -> str:
    estimates = {"KM-ARL": it.arl, "Extrapolated": it.arl.extrapolated, "MTBFA": it.mtbfa}
    return "<br>".join(
        [
            f"<b>{text(name)}</b>",
            *(f"{key} {described(value, it.unit)}" for key, value in estimates.items()),  # type: ignore[arg-type]
            f"KM-ADD {described(it.add, it.unit)}",
            f"{it.false_alarms:,} false, {it.detections:,} detected, {it.misses:,} missed",
        ]
    )


def _label_sides(
    points: dict[str, _Point], labels: dict[str, str], best: str | None, x: Scale, y: Scale
) -> Iterator[tuple[str, str]]:
    """A free corner for each label, the best settings first. One with no room gets none."""
    spots = {name: (x.share(p.x) * _AREA[0], y.share(p.y) * _AREA[1]) for name, p in points.items()}
    taken = [(left - 4, left + 4, low - 4, low + 4) for left, low in spots.values()]
    order = sorted(spots, key=lambda name: (name != best, spots[name][1] - spots[name][0]))
    for name in order[:60]:
        (across, up), width = spots[name], 7 * min(len(labels[name]), 45)
        corners = {
            f"{level} {side}": (left, left + width, low, low + 14)
            for (level, low), (side, left) in product(
                [("bottom", up - 19), ("top", up + 5)],
                [("right", across + 5), ("left", across - 5 - width)],
            )
            if left > -10 and left + width < _AREA[0] + 10 and -10 < low < _AREA[1]
        }
        for corner, box in corners.items():
            if not any(
                box[0] < it[1] and it[0] < box[1] and box[2] < it[3] and it[2] < box[3]
                for it in taken
            ):
                taken.append(box)
                yield name, corner
                break
        else:
            yield from [(name, corner) for corner in corners][: name == best]
