"""Numbers, lengths, times and small tables as people read them.

This module imports nothing of kmstream or numpy, so every layer and every command can use it.
A `unit` is "samples" or "seconds".
"""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from html import escape
from typing import Protocol, TypeVar

Name = TypeVar("Name")

NOTHING = "-"

# A unit's name, its seconds, and the seconds from which on it is used.
_UNITS = [
    ("y", 365 * 86400, 730 * 86400),
    ("d", 86400, 2 * 86400),
    ("h", 3600, 7200),
    ("min", 60, 120),
    ("s", 1, 1),
    ("ms", 1e-3, 1e-3),
    ("µs", 1e-6, 1e-6),
]


class Uncertain(Protocol):
    """An `Estimate` or an `Interval`."""

    @property
    def mean(self) -> float | None: ...
    @property
    def ci(self) -> tuple[float, float] | None: ...
    @property
    def lower_bound(self) -> bool: ...


def length(value: float | None, unit: str = "samples") -> str:
    """A length to three significant digits or more. Samples are a bare number.

    >>> length(1204.3), length(7.377), length(276_480, "seconds"), length(-90, "seconds")
    ('1,204', '7.38', '3.2 d', '-90 s')
    """
    if value is None:
        return NOTHING
    if value < 0:
        return "-" + length(-value, unit)
    if value == math.inf:
        return "∞"
    if unit == "seconds":
        name, size = _unit_for(value)
        return f"{length(value / size)} {name}"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def spelled(value: float, unit: str) -> str:
    """A length inside a sentence.

    >>> spelled(1204.3, "samples"), spelled(1, "samples"), spelled(90, "seconds")
    ('1,204 samples', '1 sample', '90 s')
    """
    text = length(value, unit)
    return text if unit == "seconds" else _with_noun(text, "sample")


def how_often(daily: float) -> str:
    """A rate, given as so many a day.

    >>> how_often(4.2), how_often(0.05), how_often(0)
    ('4.2 a day', 'one in 20 d', 'none')
    """
    if daily >= 1:
        return f"{length(daily)} a day"
    return f"one in {length(86_400 / daily, 'seconds')}" if daily else "none"


def written(seconds: float) -> str | float:
    """A length written exactly, as a person would write it in a setting.

    >>> written(86_400), written(5400), written(90)
    ('1d', '90m', 90)
    """
    for name, size in ("d", 86_400), ("h", 3600), ("m", 60):
        if seconds % size == 0:
            return f"{seconds // size:.0f}{name}"
    return seconds


def _with_noun(number: str, noun: str) -> str:
    return f"1 {noun}" if number == "1" else f"{number} {noun}s"


def _unit_for(seconds: float) -> tuple[str, float]:
    return next(((name, size) for name, size, least in _UNITS if seconds >= least), ("s", 1))


def limits(pair: tuple[float, float] | None, unit: str = "samples") -> str:
    """An interval's limits. A unit that both have is written once.

    >>> limits((120, 180), "seconds"), limits((90, 180), "seconds")
    ('2 to 3 min', '90 s to 3 min')
    """
    if pair is None:
        return NOTHING
    both = f"{length(pair[0], unit)} to {length(pair[1], unit)}"
    return re.sub(r" (\S+)( to \S+ \1)$", r"\2", both)


def mean(value: Uncertain, unit: str = "samples") -> str:
    """The mean, with "≥" if it is a lower bound. With no mean, it is ">" and the lower limit."""
    if value.mean is None:
        return f"> {length(value.ci[0], unit)}" if value.ci else NOTHING
    text = length(value.mean, unit)
    return f"≥ {text}" if value.lower_bound else text


def described(value: Uncertain, unit: str = "samples") -> str:
    """The mean with its interval."""
    if value.ci is None:
        return "no data"
    if value.mean is None:
        return mean(value, unit)
    return f"{mean(value, unit)} ({limits(value.ci, unit)})"


def percent(share: float | None) -> str:
    """A share is never rounded to 100% or to 0%, since those would claim all or none.

    >>> percent(0.5489), percent(0.9999), percent(1.0), percent(0.00002)
    ('54.9%', '99.9%', '100%', '0.002%')
    """
    if share is None:
        return NOTHING
    share = round(share, 9)
    return f"{100 * min(share, 0.999):.3g}%" if share < 1 else "100%"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def moment(at: float, unit: str) -> str:
    """A sample's index, or its time, in a form that `kmstream label --at` takes.

    >>> moment(1200, "samples"), moment(1.7e9, "seconds"), moment(0.25, "seconds")
    ('1200', '2023-11-14T22:13:20Z', '1970-01-01T00:00:00.25Z')
    """
    if unit == "samples":
        return f"{at:.0f}"
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=at)
    return f"{time:%Y-%m-%dT%H:%M:%S.%f}".rstrip("0").removesuffix(".") + "Z"


def listed(phrases: Iterable[str], most: int = 3) -> str:
    """The first few phrases, and how many more there are.

    >>> listed("abcde")
    'a, b, c and 2 more'
    """
    every = list(phrases)
    text = ", ".join(every[:most])
    if len(every) > most:
        text += f" and {len(every) - most:,} more"
    return text or NOTHING


def nearest_names(
    name: object, known: Iterable[Name], most: int = 3, likeness: int = 60
) -> list[Name]:
    """The known names that a mistyped one may have meant, with the likeliest first.

    Names are compared as text, without regard to case. `likeness` is how alike two must be at
    least, out of 100. At 0 the nearest are offered however far they are.

    >>> nearest_names("Pump7", ["valve-2", "pump-17", "pump-7"])
    ['pump-7', 'pump-17']
    >>> nearest_names("fan", ["pump-7"]), nearest_names("fan", ["pump-7"], likeness=0)
    ([], ['pump-7'])
    """
    import rapidfuzz  # Only a mistake needs it, so no command waits for it to load.

    names = list(known)
    matches = rapidfuzz.process.extract(
        str(name),
        list(map(str, names)),
        scorer=rapidfuzz.fuzz.ratio,
        processor=str.lower,
        limit=most,
        score_cutoff=likeness,
    )
    return [names[index] for _, _, index in matches]


def printable(text: str) -> str:
    """Escapes control characters, so that a user's names and data cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def text_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first row holds the headers. The first `left` columns are aligned left."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = "<" * left + ">" * len(widths)
    return "\n".join(
        "  ".join(map("{:{}{}}".format, row, aligns, widths)).rstrip() for row in cells
    )


def html_table(rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    return f"<table><thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>"
