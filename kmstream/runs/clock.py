"""Indices, times and lengths as people give them, and as the integer ticks used inside.

On the sample clock a tick is a sample. On the time clock it is 10 ns, counted from the year 1600.
Times are read to the microsecond, and the spare ticks keep samples with equal times in order.
So every sample has a tick of its own, and one set of rules serves both clocks.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # A detector that is used alone should not wait for numba.
    from kmstream.compiled import Floats, Ints

Length = float | str | timedelta
Place = float | datetime | np.number | np.datetime64  # a sample index, or a time

NEVER = 2**61
TICKS_PER_MICROSECOND = 100

EARLIEST, LATEST = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1600, 2300))
_EPOCH = -EARLIEST * 10**6
# Seconds from 1900 to 2100, six days apart because some eras are an hour short of a week.
_PROBES = range(-2_208_988_800, 4_133_980_800, 6 * 86_400)
_SECONDS = {
    unit: seconds
    for units, seconds in {
        "us µs microsecond": 1e-6,
        "ms millisecond": 1e-3,
        "s sec second": 1,
        "m min minute": 60,
        "h hr hour": 3600,
        "d day": 86400,
        "w wk week": 7 * 86400,
        "mo month": 30 * 86400,
        "y yr year": 365 * 86400,
    }.items()
    for unit in units.split()
}
_SAMPLES = {"sample": 1, "k": 1e3, "M": 1e6}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_TERM = re.compile(rf"({_NUMBER}) ?([^\W\d]+) ?")
_EPOCH_NUMBER = re.compile(r"[0-9]{9,20}(\.[0-9]*)?")


def read_length(value: object, unit: str | None, name: str = "") -> float:
    """Reads a length in "samples" or "seconds". An error starts with the option's `name`.

    Where the clock is not known yet, a `unit` of None takes whichever can read the length.

    >>> read_length("1h30m", "seconds"), read_length("5k", "samples"), read_length("2 weeks", None)
    (5400.0, 5000.0, 1209600.0)
    """
    if unit is None:
        unit = "samples" if _is_length(value, timed=False) else "seconds"
    try:
        return _length(value, timed=unit == "seconds")
    except ValueError as error:
        raise ValueError(f"{name}: {error}" if name else str(error)) from None


def whole_length(value: object, unit: str, name: str) -> float:
    """Like `read_length`, but a number of samples must be whole, and comes as an int."""
    length = read_length(value, unit, name)
    if unit == "seconds":
        return length
    if not length.is_integer():
        raise ValueError(f"{name} must be a whole number of samples, not {value!r}")
    return int(length)


def is_length_of_time(value: object) -> bool:
    """Whether this is a length that only the time clock can read, such as "30d"."""
    return _is_length(value, timed=True) and not _is_length(value, timed=False)


def length_ticks(length: float, timed: bool) -> int:
    ticks = round(length * 1e6) * TICKS_PER_MICROSECOND if timed else int(length)
    return min(ticks, NEVER)


def _is_length(value: object, timed: bool) -> bool:
    try:
        _length(value, timed)
    except ValueError:
        return False
    return True


def _length(value: object, timed: bool) -> float:
    length: Any
    if isinstance(value, timedelta | np.timedelta64):
        if not timed:
            raise ValueError(f'{value} is a length of time, which needs clock="time"')
        length = np.timedelta64(value) / np.timedelta64(1, "s")
    elif isinstance(value, str):
        length = _written_length(value, timed)
    elif isinstance(value, Real) and not isinstance(value, bool):
        length = value
    else:
        raise ValueError(f"{value!r} is not a length")
    if not 0 <= length <= 1e18:
        raise ValueError(f"a length must be from 0 to 10^18, not {value!r}")
    return float(length)


def _written_length(value: str, timed: bool) -> float:
    text = " ".join(value.split())
    if 0 < len(text) <= 100:
        if re.fullmatch(_NUMBER, text):
            return float(text)
        if not _TERM.sub("", text):
            terms = _TERM.findall(text)
            sizes = _SECONDS if timed else _SAMPLES
            if all(_size(unit, sizes) for _, unit in terms):
                return sum(float(number) * _size(unit, sizes) for number, unit in terms)
            if all(_size(unit, _SECONDS) for _, unit in terms):
                raise ValueError(f"{value!r} is a length of time, which needs the time clock")
    examples = "90, 1h30m or 30d" if timed else "5000 or 5k"
    raise ValueError(f"cannot read {value[:100]!r} as a length; write it like {examples}")


def _size(unit: str, sizes: Mapping[str, float]) -> float:
    """The size of a unit, or 0 if it is not among these."""
    if unit == "M":  # This is a million samples. As a time it could be minutes or months.
        return sizes.get(unit, 0)
    unit = unit.lower()
    return sizes.get(unit) or sizes.get(unit.removesuffix("s"), 0)


def written_time(text: str) -> float | datetime:
    """Reads a time as it was written: a number since the epoch, or ISO 8601 with any zone."""
    if _EPOCH_NUMBER.fullmatch(text):  # Some such numbers would pass for a date and an hour.
        return float(text)
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a time like 2026-05-01T12:00:00Z") from None


def parse_time(text: str, zone: tzinfo = UTC) -> float:
    """Reads a time as epoch seconds. One that names no zone is in `zone`.

    >>> parse_time("1970-01-02"), parse_time("1970-01-01T01:00+01:00"), parse_time("1700000000")
    (86400.0, 0.0, 1700000000.0)
    """
    time = written_time(text)
    return _timestamp(time, zone) if isinstance(time, datetime) else time


def _timestamp(time: datetime, zone: tzinfo) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()


def index_tick(index: object) -> int:
    if isinstance(index, bool) or not isinstance(index, int | Real):
        raise TypeError(f'{index!r} is not a sample index; times need clock="time"')
    if not 0 <= float(index) < 1e18 or index != int(index):  # type: ignore[arg-type]
        raise ValueError(f"a sample index is a whole number from 0 to 10^18, not {index!r}")
    return int(index)  # type: ignore[arg-type]


def index_ticks(indices: object) -> Ints:
    array = np.asarray(indices)
    if array.dtype.kind == "i" and array.ndim == 1 and np.all((array >= 0) & (array < 10**18)):
        return array.astype(np.int64, copy=False)
    return np.array([index_tick(index) for index in array.tolist()], np.int64)


def time_tick(time: object) -> int:
    """Takes epoch seconds, a datetime or a datetime64. A datetime without a zone is UTC."""
    return (round(checked_seconds(time) * 1e6) + _EPOCH) * TICKS_PER_MICROSECOND


def checked_seconds(time: object) -> float:
    seconds = time if type(time) is float or type(time) is int else _seconds(time)
    if not EARLIEST < seconds < LATEST:
        raise _out_of_range(time)
    return seconds


def _seconds(time: Any) -> float:
    if isinstance(time, datetime):
        return _timestamp(time, UTC)
    if isinstance(time, np.datetime64):
        return int(time.astype("datetime64[us]").view(np.int64)) / 1e6
    if isinstance(time, bool) or not isinstance(time, Real):
        raise TypeError(f"the time clock needs epoch seconds or a datetime, not {time!r}")
    return float(time)


def time_ticks(times: Any) -> Ints:
    if getattr(getattr(times, "dtype", None), "tz", None):  # pandas would make an object of each.
        times = times.to_numpy("datetime64[us]")
    array = np.asarray(times)
    if array.ndim != 1:
        raise TypeError("the time clock needs times=, with one time for each sample")
    if array.dtype.kind == "M":
        micros = array.astype("datetime64[us]", copy=False).view(np.int64)
    elif array.dtype.kind in "iuf":
        micros = np.rint(array.astype(np.float64, copy=False) * 1e6)
    else:
        return np.array([time_tick(time) for time in array.tolist()], np.int64)
    if len(array) and not EARLIEST * 1e6 < micros.min() <= micros.max() < LATEST * 1e6:
        sound = (micros > EARLIEST * 1e6) & (micros < LATEST * 1e6)
        raise _out_of_range(array[np.argmin(sound)])
    return (micros.astype(np.int64, copy=False) + _EPOCH) * TICKS_PER_MICROSECOND


def epoch_microseconds(ticks: Ints) -> Ints:
    return ticks // TICKS_PER_MICROSECOND - _EPOCH


def epoch_seconds(ticks: Ints) -> Floats:
    return epoch_microseconds(ticks) / 1e6


def _out_of_range(time: object) -> ValueError:
    return ValueError(
        f"the time {time} is not in the years 1600 to 2300; a number must be epoch seconds"
    )


class Era(NamedTuple):
    """A stretch in which a zone's clocks are not changed. The numbers are in microseconds."""

    start: int  # since 1970
    offset: int
    abbreviation: str


def eras_of(rules: tzinfo) -> Iterator[Era]:
    """zoneinfo does not list a zone's changes, so they are sought between probes."""

    def clock(second: int) -> tuple[int, str]:
        local = rules.fromutc(datetime(1970, 1, 1, tzinfo=rules) + timedelta(seconds=second))
        return round((local.utcoffset() or timedelta()).total_seconds() * 1e6), local.tzname() or ""

    shown = clock(_PROBES[0])
    yield Era(-2 * NEVER, *shown)
    for start, end in itertools.pairwise(_PROBES):
        if (later := clock(end)) != shown:
            shown, seconds = later, range(start, end + 1)
            change = bisect.bisect_left(seconds, True, key=lambda second: clock(second) == shown)
            yield Era(seconds[change] * 10**6, *shown)
