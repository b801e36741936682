"""Scores as text that people read: numbers with their units, and small tables."""

import math
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING

from kmstream.survival import Estimate, Interval

if TYPE_CHECKING:
    from kmstream.monitor.scores import Scores

Table = tuple[list[str], list[list[str]]]

NOTHING = "-"
# Each unit is used from this many seconds on.
_UNITS = [
    ("y", 365 * 86400, 730 * 86400),
    ("d", 86400, 2 * 86400),
    ("h", 3600, 7200),
    ("min", 60, 120),
    ("s", 1, 1),
    ("ms", 1e-3, 1e-3),
    ("µs", 1e-6, 1e-6),
]


def show(value: float | None, unit: str = "samples") -> str:
    """A duration to three significant digits or more.

    >>> show(1204.3), show(7.377), show(276_480, "seconds"), show(None)
    ('1,204', '7.38', '3.2 d', '-')
    """
    if value is None:
        return NOTHING
    if value == math.inf:
        return "∞"
    if unit == "seconds":
        name, size, _ = next((each for each in _UNITS if value >= each[2]), ("s", 1, 0))
        return f"{show(value / size)} {name}"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def mean(value: Estimate | Interval, unit: str) -> str:
    """With "≥" if it is a lower bound, and ">" for the lower limit where there is no estimate."""
    if value.mean is None:
        return f"> {show(value.ci[0], unit)}" if value.ci else NOTHING
    return ("≥ " if isinstance(value, Estimate) and value.tail else "") + show(value.mean, unit)


def interval(value: Estimate | Interval, unit: str) -> str:
    return f"{show(value.ci[0], unit)} to {show(value.ci[1], unit)}" if value.ci else NOTHING


def table(detectors: Mapping[str, "Scores"]) -> Table:
    """One row for each detector."""
    headers = ["detector", "ARL", "95%", "MTBFA", "ADD", "95%", "false", "detected", "missed"]
    failing = any(scores.failures for scores in detectors.values())
    rows = []
    for name, it in detectors.items():
        counts = [it.false_alarms, it.detections, it.misses] + [it.failures] * failing
        arl = [mean(it.arl, it.unit), interval(it.arl, it.unit), mean(it.mtbfa, it.unit)]
        add = [mean(it.add, it.unit), interval(it.add, it.unit)]
        rows.append([name, *arl, *add, *(f"{count:,}" for count in counts)])
    return headers + ["failures"] * failing, rows


def details(it: "Scores") -> Table:
    """One row for each of a detector's scores."""
    estimates: list[tuple[str, Estimate | Interval, float | None]] = [
        ("ARL", it.arl, it.lb_arl),
        *([("ARL, extrapolated", it.arl.extrapolated, None)] if it.arl.tail else []),
        ("MTBFA", it.mtbfa, None),
        ("ADD", it.add, it.lb_add),
        *((f"ADD, {kind}", add, None) for kind, add in it.kinds.items()),
    ]
    rows = [
        [name, mean(value, it.unit), interval(value, it.unit), show(baseline, it.unit)]
        for name, value, baseline in estimates
    ]
    rows.append(["PFA", show(it.pfa), "", ""])
    counts = {"false alarms": it.false_alarms, "detected": it.detections, "missed": it.misses}
    counts |= {"pending alarms": it.pending_alarms} if it.pending_alarms else {}
    counts |= {f"failures ({it.error})": it.failures} if it.failures else {}
    rows += [[name, f"{count:,}", "", ""] for name, count in counts.items()]
    return ["in samples" if it.unit == "samples" else "", "estimate", "95%", "LB"], rows


def text(headers: list[str], rows: list[list[str]]) -> str:
    first, *rest = (max(map(len, column)) for column in zip(headers, *rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]).rstrip()
        for row in [headers, *rows]
    )


def html(headers: list[str], rows: list[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', headers)}</thead><tbody>{body}</tbody></table>"
