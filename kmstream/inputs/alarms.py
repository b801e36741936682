"""Alarms that were raised elsewhere: a control system's log, or each sequence's first alarm.

A log has a row for each alarm, or a row for each raise and each clear.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmstream.compiled import Bools, Floats, Ints
from kmstream.inputs import spellings
from kmstream.inputs.names import Keywords, Names, folded
from kmstream.inputs.options import option
from kmstream.inputs.origins import Origin
from kmstream.inputs.reader import Reader
from kmstream.inputs.scan import Cells, Wanted
from kmstream.inputs.spellings import OPTIONAL_NAMES, Notation
from kmstream.inputs.tables import InputTable
from kmstream.inputs.zones import NO_TIME

log = logging.getLogger(__name__)

# In place of the time of its clear, an alarm may still stand, or be a pulse that never stood.
STANDS, PULSE = NO_TIME, NO_TIME + 1
_OTHER, _RAISE, _CLEAR, _UNKNOWN = range(4)  # the meanings of a row's state

_USUAL_NAMES = {
    "time": ("time", "timestamp", "start"),
    "stream": ("stream", "tag"),
    "end": ("end",),
    "state": ("state", "event"),
}
# The order matters: "alarm cleared" is a clear, and "alarm acknowledged" is no new alarm.
_WORDS = {
    _CLEAR: "clear cleared rtn return returned normal ok inactive resolved off out false 0",
    _OTHER: "ack acked acknowledge acknowledged pending recovering",
    _RAISE: "alarm alm alerting active raise raised firing triggered on in true 1",
}
_FILLERS = "to of unack unacked unacknowledged"
_NEARLY_ALWAYS, _ENOUGH_ALARMS = 0.8, 3


@dataclass(frozen=True)
class LogColumns:
    """Where none is named, a column with a usual name is taken. The name "" says there is none."""

    time: Sequence[str] = ()
    stream: Sequence[str] = ()
    end: Sequence[str] = ()
    state: Sequence[str] = ()
    name: Sequence[str] = ()  # This tells one stream's alarms apart.
    raised: Sequence[str] = ()  # These states raise an alarm, as the usual words do.
    cleared: Sequence[str] = ()


class LoggedAlarms(NamedTuple):
    """The alarms in order of stream, with times in epoch microseconds."""

    streams: Ints
    raised: Ints  # or NO_TIME, for a raise from before the log
    cleared: Ints  # or STANDS or PULSE


class LogContents(NamedTuple):
    streams: list[str]
    alarms: LoggedAlarms
    times: Ints  # of all its rows and ends, in no order


def read_log(
    origins: Sequence[Origin], columns: LogColumns, notation: Notation, reader: Reader
) -> LogContents:
    stream_names, alarm_names, states = Names(), Names(), Keywords()

    def numbered(cells: Cells) -> Ints:
        read, zeros = cells.columns, np.zeros(len(cells.rows), np.int64)
        ends = spellings.without_zeros(read.get("end", zeros + PULSE), read["time"])
        cells.refuse((ends > PULSE) & (ends < read["time"]), "end", "it clears before it is raised")
        streams = stream_names.number(read["stream"]) if "stream" in read else zeros
        names = alarm_names.number(read["name"]) if "name" in read else zeros
        meanings = _meanings(cells, states, columns) if "state" in read else zeros + _RAISE
        return np.array([read["time"], ends, streams, names, meanings])

    named = list(filter(None, [*columns.time, *columns.stream, *columns.end, *columns.state]))
    wanted: dict[str, Wanted] = {}
    parts = []
    for origin in origins:
        table = reader.open(origin, named or [*_USUAL_NAMES["time"], *_USUAL_NAMES["stream"]])
        wanted = wanted or _wanted(table, columns, notation)
        part = np.hstack([np.zeros((5, 0), np.int64), *map(numbered, reader.read(table, wanted))])
        # Many logs have the newest row first, and their order decides among equal times.
        is_newest_first = np.sign(np.diff(part[0])).sum() < 0
        parts.append(part[:, ::-1] if is_newest_first else part)
    times, ends, streams, names, meanings = np.hstack(parts)
    if not len(times):
        reader.check_rows_left()
        raise ValueError(f"{origins[0].name} has no rows")
    order = np.lexsort([times, names, streams])
    if "state" in wanted:
        order = order[meanings[order] != _OTHER]
        alarms = _paired(streams[order], names[order], times[order], meanings[order] == _RAISE)
        if {"0", "1"} <= set(map(_state, states)) and not (columns.raised or columns.cleared):
            _check_ones_raise(alarms, streams, names, times, origins[0].name)
    else:
        alarms = LoggedAlarms(streams[order], times[order], ends[order])
    all_times = np.append(times, ends[ends > PULSE])
    return LogContents(list(stream_names) or [origins[0].name], alarms, all_times)


def _wanted(table: InputTable, columns: LogColumns, notation: Notation) -> dict[str, Wanted]:
    names = {role: getattr(columns, role) for role in ("time", "stream", "end", "state", "name")}
    for role, usual in _USUAL_NAMES.items():
        tells_clears = names["end"] or names["state"]
        if not names[role] and not (role in ("end", "state") and tells_clears):
            names[role] = list(filter(table.has, usual))[:1]
    if not names["time"]:
        table.require("time", f". Name the alarms' time with {option('time')}")
    # If such a column went unread, all tags would count as one stream, or clears as alarms.
    has_unread_columns = sum(map(bool, table.names)) > sum(map(len, names.values()))
    if has_unread_columns and not names["stream"]:
        otherwise = f"or give {option('stream', '')} if all are of one stream"
        table.require("stream", f". Name the alarms' tag with {option('stream')}, {otherwise}")
    if has_unread_columns and not (names["end"] or names["state"]):
        table.require(
            "state",
            f". Name the column that tells a raise from a clear with {option('alarm_state')}, or "
            f"the time of each alarm's clear with {option('alarm_end')}; if the log has no "
            f"clears, give {option('alarm_end', '')}",
        )
    contents = {
        "time": spellings.times(notation.time_format, notation.timezone),
        "stream": spellings.NAMES,
        "end": spellings.ends(notation),
        "state": OPTIONAL_NAMES,
        "name": OPTIONAL_NAMES,
    }
    return {role: Wanted(names[role], contents[role]) for role in names if any(names[role])}


def _meanings(cells: Cells, states: Keywords, columns: LogColumns) -> Ints:
    numbers = states.number(cells.columns["state"])
    texts = [*states, ""]
    meanings: Ints = np.array([_meaning(text, columns) for text in texts])[numbers]
    unknown = meanings == _UNKNOWN
    problem = (
        f"{texts[numbers[unknown.argmax()]][:60]!r} is no known state. Give the states that raise "
        f"with {option('raised')} and those that clear with {option('cleared')}; others are then "
        "passed over"
    )
    cells.refuse(unknown, "state", problem)
    return meanings


def _state(text: str) -> str:
    return folded(text).removesuffix(".0")


def _meaning(text: str, columns: LogColumns) -> int:
    """A state means the same with a reason in brackets, as in "Normal (MissingSeries)"."""
    forms = _state(text), re.sub(r"\s*[(\[].*[)\]]$", "", _state(text))
    raised, cleared = set(map(_state, columns.raised)), set(map(_state, columns.cleared))
    for state in forms:
        if state in raised:
            return _RAISE
        if state in cleared:
            return _CLEAR
    if raised and cleared:
        return _OTHER
    if forms[1] in ("0", "1") and ("0" in raised or "1" in cleared):
        return _UNKNOWN  # One digit has lost its usual meaning, so the other has too.
    for state in forms:
        words = set(re.findall(r"[^\W_]+", state))
        if words.issubset(" ".join([*_WORDS.values(), _FILLERS]).split()):
            for meaning, usual in _WORDS.items():
                if words.intersection(usual.split()):
                    return meaning
    return _UNKNOWN


def _check_ones_raise(
    alarms: LoggedAlarms, streams: Ints, names: Ints, times: Ints, title: str
) -> None:
    """Refuses alarms that nearly always stand, as some logs write 0 for a raise and 1 for a clear.

    The arrays have an entry for each row.
    """
    # The outermost rows are left out, as a wrong date among them would outweigh all the rest.
    first, last = np.quantile(times, [0.05, 0.95], method="nearest")
    if len(alarms.raised) < _ENOUGH_ALARMS or first == last:
        return
    ends = np.where(alarms.cleared == STANDS, last, alarms.cleared)
    stood = np.maximum(ends.clip(first, last) - alarms.raised.clip(first, last), 0)
    count = len(np.unique(streams * (names.max() + 2) + names))
    share = (stood / (last - first)).sum() / count
    if share > _NEARLY_ALWAYS:
        raise ValueError(
            f"{title}: if 1 raises and 0 clears, its alarms stand {share:.0%} of the time. Give "
            f"{option('raised', '0')} and {option('cleared', '1')} if it is the other way round, "
            f"or else {option('raised', '1')} and {option('cleared', '0')}"
        )


def _paired(streams: Ints, names: Ints, times: Ints, raises: Bools) -> LoggedAlarms:
    """Pairs raises with clears. The rows are in order of stream, alarm name and time."""
    if not raises.any():
        raise ValueError(f"no row of the log raises an alarm; see {option('raised')}")
    is_first = (np.diff(streams, prepend=-1) != 0) | (np.diff(names, prepend=-2) != 0)
    alarms = np.cumsum(is_first) - 1
    # An alarm that is raised again and again, and never clears, is a message with no state.
    pulses = ((np.bincount(alarms, ~raises) == 0) & (np.bincount(alarms) > 1))[alarms]
    repeats = ~is_first & (raises == np.roll(raises, 1)) & ~pulses
    if again := np.count_nonzero(repeats & raises):
        log.warning(
            f"{again:,} raises came while their alarm stood, and are not counted. If a stream has "
            f"several alarms, name the column that tells them apart with {option('alarm_name')}"
        )
    streams, times, raises, is_first, pulses = (
        array[~repeats] for array in (streams, times, raises, is_first, pulses)
    )
    is_last = np.append(is_first[1:], True)
    cleared = np.select([~raises, pulses, is_last], [times, PULSE, STANDS], np.roll(times, -1))
    kept = raises | is_first  # A clear that comes first ends an alarm from before the log.
    return LoggedAlarms(streams[kept], np.where(raises, times, NO_TIME)[kept], cleared[kept])


def read_outcomes(path: Path, by: Sequence[str], reader: Reader) -> Iterator[tuple[str, Floats]]:
    """Yields arrays of first alarms, changes and lengths, named by their cells in columns `by`."""
    index = spellings.whole_numbers("a sample index, or empty for none", 0, optional=True)
    wanted = {
        "alarm": Wanted(["alarm"], index),
        "change": Wanted(["change"], index),
        "length": Wanted(["length"], spellings.whole_numbers("a number of samples, from 1 up", 1)),
    } | {f"by {i}": Wanted([name], OPTIONAL_NAMES) for i, name in enumerate(by)}
    table = reader.open(Origin(str(path), path), [column.name for column in wanted.values()])
    keywords = [Keywords() for _ in by]
    for cells in reader.read(table, wanted):
        alarms, changes, lengths, *keys = cells.columns.values()
        late = alarms >= lengths
        problem = f"{alarms[late.argmax()]} is past the last index, {lengths[late.argmax()] - 1}"
        cells.refuse(late, "alarm", problem)
        outcomes = np.array([alarms, changes, lengths], np.float64)
        if not by:
            yield path.stem, outcomes
            continue
        numbers = np.array([known.number(key) for known, key in zip(keywords, keys, strict=True)])
        texts = [[*known, ""] for known in keywords]
        order = np.lexsort(numbers[::-1])
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[:, order]).any(axis=0)) + 1):
            pairs = (f"{name}={texts[i][numbers[i, rows[0]]]}" for i, name in enumerate(by))
            yield ", ".join(pairs), outcomes[:, rows]
