"""Follows the sensors of each stream: which are silent, and which detectors that leaves blind.

A detector is *blind* while every sensor that it reads is silent or has never been read. The time
that a sample covers counts as silent, or as blind, if that is so once the sample has been taken.
A stream's sensors keep a clock that stands still while it is stopped, so a stop silences none.

A sensor goes by its key as text, or by its place in a vector counted from 1. It takes 56 bytes in
each stream that has read it. Streams of plain numbers have no sensors here, and cost nothing.
"""

import io
import json
import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, groupby
from math import inf
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Floats, Ints, inlined, kernel
from kmstream.detectors.banks import sensors_read
from kmstream.detectors.blanks import keys_with_readings
from kmstream.detectors.engine.intrinsics import register_compilable
from kmstream.detectors.readings import PACE, Readings, is_silent, note_reading, silent_after
from kmstream.monitor.rows import Name
from kmstream.runs import queries
from kmstream.runs.clock import TICKS_PER_MICROSECOND, length_ticks
from kmstream.runs.ledger import Ledger
from kmstream.runs.ragged import Lists, Ragged, count_below, grown, items
from kmstream.runs.settings import Settings

# Beyond these two limits, only the sensors that detectors name are followed.
MAX_SENSORS, MAX_NAME = 4096, 200
_MOST_STREAMS = 5  # that are named for one sensor
_MOST_RETIRED = 256  # sets of sensors that are still followed, although no detector reads them now
_GATHERED = 4096  # samples
_CELLS = 2**18  # of a table at a time, so that they stay in the processor's cache

# A stream has a record for each sensor. The columns from _PACE on hold the bits of floats.
_SENSOR, _LAST_READING, _PACE = range(3)
# These are a stream's own columns, and then its states.
_STATE, _LAST_SAMPLE, _TIME_STOPPED = range(3)
_NEW, _RUNNING, _STOPPED = range(3)
_NONE = -1  # in place of a sensor's number

_Keys = tuple[Hashable, ...]

log = logging.getLogger("kmstream")

register_compilable()  # The kernels below call the rule of silence.


class SilentStream(NamedTuple):
    stream: Name
    since: float  # the index or the epoch seconds of the sensor's last reading


class Silence(NamedTuple):
    """What is known of one sensor's silence, over all the streams."""

    duration: Annotated[float, msgspec.Meta(ge=0, le=1e30)]  # samples or seconds watched
    streams: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0  # those in which it is silent now
    longest: tuple[SilentStream, ...] = ()  # the few of those in which it has been silent longest


class Blindness(NamedTuple):
    """The sensors that a detector names, and its samples or microseconds blind and watched."""

    sensors: tuple[str, ...] = ()
    blind: int = 0
    watched: int = 0


def total_silence(parts: Iterable[Mapping[str, Silence]]) -> dict[str, Silence]:
    """Adds up the silence of separate streams. The worst sensors come first."""
    totals: dict[str, Silence] = {}
    for name, silence in chain.from_iterable(part.items() for part in parts):
        total = totals.get(name, Silence(0.0))
        streams = sorted(
            total.longest + silence.longest, key=lambda silent: (silent.since, str(silent.stream))
        )
        totals[name] = Silence(
            round(total.duration + silence.duration, 6),
            total.streams + silence.streams,
            tuple(streams[:_MOST_STREAMS]),
        )
    order = sorted(totals, key=lambda name: (-totals[name].streams, -totals[name].duration, name))
    return {name: totals[name] for name in order}


class Sensors:
    """Whoever calls a method holds the monitor's lock. On the sample clock, ticks are indices.

    Detectors that name the same keys are blind together, so the time is kept for each set of keys.
    The empty set stands for all of a stream's sensors, and those are never all silent in a sample.
    """

    def __init__(self, templates: Iterable[object], settings: Settings) -> None:
        self._timed = settings.timed
        self._max_gap = length_ticks(settings.max_gap or 0, settings.timed)
        self._keys_read = [_keys_read(template) for template in templates]
        self._sets: dict[_Keys, int] = {}  # each set's number
        self._set_names: list[tuple[str, ...]] = []
        self._named: set[str] = set()  # the keys that are in any set
        self._numbers: dict[str, int] = {}  # each sensor's, by its name
        # Times are whole samples or microseconds. As floats, their sums cannot overflow.
        self._time_silent: Floats = np.zeros(0)  # by sensor
        self._time_blind: Floats = np.zeros((0, 2))  # by set: the time blind, and the time watched
        self._streams: Ints = np.zeros((0, 3), np.int64)
        self._records = Ragged.empty(_PACE + PACE)
        self._gathered: list[tuple[int, int, bool, _Keys | bytes]] = []
        self._members: tuple[object, Ints, Ints] | None = None  # see `_members_of_sets`
        self._has_warned = False
        for keys in self._keys_read:
            if keys is not None:
                self._add_set(keys)

    # Taking samples

    def take(self, rows: Ints, values: Any, ticks: Ints, present: Bools, stopped: Bools) -> None:
        """Takes samples that are in order. `stopped` is empty if streams cannot stop."""
        if isinstance(values, np.ndarray) and values.ndim == 1:
            return
        rows, ticks = np.ascontiguousarray(rows), np.ascontiguousarray(ticks)
        running = ~stopped if len(stopped) else np.ones(len(rows), bool)
        if isinstance(values, list):
            singles = zip(rows.tolist(), values, ticks.tolist(), running.tolist(), strict=True)
            for row, x, tick, is_running in compress(singles, present.tolist()):
                self.take_one(row, x, tick, is_running)
            return
        self._flush()
        table = np.asarray(values)
        columns = values.sensors if isinstance(values, Readings) else _places(table.shape[1])
        numbers = np.array([self._number(key) for key in columns], np.int64)
        is_taken = present | ~running  # A row with no reading may still tell of a stop.
        if not is_taken.all():
            rows, ticks, running = rows[is_taken], ticks[is_taken], running[is_taken]
            table = table[is_taken]
        width = len(columns)
        size = max(_CELLS // width, 1)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            is_read = np.isfinite(table[part])
            if is_read.all():  # Then all the samples can share their cells.
                cells, starts = numbers, np.zeros(len(is_read), np.int64)
            else:
                cells = np.where(is_read, numbers, _NONE).ravel()
                starts = np.arange(0, len(cells), width)
            stops = starts + width
            samples = _Samples(rows[part], ticks[part], running[part], starts, stops, cells)
            self._follow(samples, columns)

    def take_one(self, row: int, x: object, tick: int, running: bool) -> None:
        """Notes only which readings the sample has, so its owner may go on to change it."""
        if isinstance(x, np.ndarray):
            self._gathered.append((row, tick, running, np.isfinite(x).tobytes()))
        elif isinstance(x, (dict, Mapping)):
            self._gathered.append((row, tick, running, keys_with_readings(x)))
        if len(self._gathered) >= _GATHERED:
            self._flush()

    def close(self, row: int) -> None:
        self._flush()
        if row < len(self._streams):
            self._streams[row] = self._records.lengths[row] = 0

    def _flush(self) -> None:
        if not self._gathered:
            return
        gathered, self._gathered = self._gathered, []
        for are_vectors, alike in groupby(gathered, lambda sample: type(sample[3]) is bytes):
            rows, ticks, running, reads = zip(*alike, strict=True)
            columns = _places(max(map(len, reads))) if are_vectors else ()
            # Samples that read the same sensors share their cells.
            distinct: dict[_Keys | bytes, int] = {}
            codes = np.array([distinct.setdefault(read, len(distinct)) for read in reads])
            keys = [tuple(compress(columns, read)) if are_vectors else read for read in distinct]
            bounds = np.cumsum([0, *map(len, keys)], dtype=np.int64)
            samples = _Samples(
                np.array(rows, np.int64),
                np.array(ticks, np.int64),
                np.array(running, bool),
                bounds[codes],
                bounds[codes + 1],
                np.fromiter(map(self._number, chain(*keys)), np.int64),
            )
            self._follow(samples, columns)

    def _follow(self, samples: "_Samples", columns: _Keys) -> None:
        """`columns` are the keys at each place of a vector or a table. Dicts have no places."""
        if (size := int(samples.rows.max()) + 1) > len(self._streams):
            size = max(size, len(self._streams) * 3 // 2)
            self._records.reserve(size)
            self._streams = grown(self._streams, size)
        self._time_silent = grown(self._time_silent, len(self._numbers))
        new = np.empty((2, samples.stops.sum() - samples.starts.sum()), np.int64)
        count = _find_new(self._records.lists, samples, np.full(len(self._numbers), _NONE), new)
        if count:
            records = np.zeros((count, _PACE + PACE), np.int64)
            records[:, _SENSOR] = new[1, :count]
            self._records.put(new[0, :count], records, MAX_SENSORS, in_order=True)
        self._time_blind[:, 1] += _advance(
            self._state(),
            samples,
            *self._members_of_sets(columns),
            np.full(len(self._numbers), _NONE),
            self._time_silent,
            self._time_blind,
        )

    def _state(self) -> "_State":
        lists = self._records.lists
        return _State(self._streams, lists, lists.pool.view(np.float64), self._max_gap, self._timed)

    # Naming sensors

    def _number(self, key: Hashable) -> int:
        name = _text(key)
        if name not in self._numbers:
            is_beyond = len(self._numbers) >= MAX_SENSORS or len(name) > MAX_NAME
            if is_beyond and name not in self._named:
                if not self._has_warned:
                    self._has_warned = True
                    words = "the silence of %.40r is not followed: too many keys, or too long a one"
                    log.warning(words, name)
                return _NONE
            self._numbers[name] = len(self._numbers)
        return self._numbers[name]

    def _add_set(self, keys: _Keys) -> int:
        if keys not in self._sets:
            self._sets[keys] = len(self._sets)
            self._set_names.append(tuple(map(_text, keys)))
            self._named.update(self._set_names[-1])
            self._time_blind, self._members = grown(self._time_blind, len(self._sets)), None
        return self._sets[keys]

    def _members_of_sets(self, columns: _Keys) -> tuple[Ints, Ints]:
        """Gives the sets' bounds, and their sensors' numbers end to end. Both seldom change."""
        basis = columns, len(self._numbers)
        if self._members is None or self._members[0] != basis:
            self._set_names = [_names(keys, columns) for keys in self._sets]
            numbers = [self._numbers.get(name, _NONE) for name in chain(*self._set_names)]
            bounds = np.cumsum([0, *map(len, self._set_names)], dtype=np.int64)
            self._members = basis, bounds, np.array(numbers, np.int64)
        return self._members[1:]

    # Reading

    def blindness(self) -> list[Blindness]:
        """By detector."""
        self._flush()
        by_keys: dict[_Keys | None, Blindness] = {None: Blindness()}
        for keys, number in self._sets.items():
            by_keys[keys] = Blindness(self._set_names[number], *map(int, self._time_blind[number]))
        return [by_keys[keys] for keys in self._keys_read]

    def silent(self, ledger: Ledger, open_rows: Mapping[Name, int]) -> dict[str, Silence]:
        """Gives the sensors that are or were silent. The ledger tells what the time is now."""
        self._flush()
        if not self._numbers:
            return {}
        durations = self._time_silent / (1e6 if self._timed else 1)
        names = list(self._numbers)
        past = {names[n]: Silence(durations.item(n)) for n in np.flatnonzero(durations).tolist()}
        return total_silence([past, self._silent_now(ledger, open_rows, names)])

    def _silent_now(
        self, ledger: Ledger, open_rows: Mapping[Name, int], names: Sequence[str]
    ) -> dict[str, Silence]:
        rows = np.fromiter(open_rows.values(), np.int64, len(open_rows))
        if self._timed:
            now = np.full(len(rows), ledger.now - ledger.now % TICKS_PER_MICROSECOND)
        else:
            now = ledger.log.streams["next"][rows] - 1
        out = np.empty((3, int(self._records.lengths.sum())), np.int64)
        count = _find_silent(self._state(), rows, now, out)
        if not count:
            return {}
        owners, sensors, ticks = out[:, :count]
        streams, ranks = list(open_rows), np.zeros(len(rows), np.int64)
        # Names break the ties, so that the same streams are named however a fleet is split up.
        by_name = sorted(np.unique(owners).tolist(), key=lambda owner: str(streams[owner]))
        ranks[by_name] = np.arange(len(by_name))
        order = np.lexsort([ranks[owners], ticks, sensors])
        silent = {}
        for group in np.split(order, np.flatnonzero(np.diff(sensors[order])) + 1):
            first = group[:_MOST_STREAMS]
            named = [streams[owner] for owner in owners[first].tolist()]
            named = [_text(stream) if isinstance(stream, str) else stream for stream in named]
            longest = map(SilentStream, named, queries.shown(ledger, ticks[first]).tolist())
            silent[names[sensors[group[0]]]] = Silence(0.0, len(group), tuple(longest))
        return silent

    # Storing

    def adopt(self, past: "Sensors") -> None:
        """Takes from a backfill the times of the sets that it has followed for longer."""
        self._flush()
        past._flush()
        for keys, past_number in past._sets.items():
            number = self._add_set(keys)
            if past._time_blind[past_number, 1] > self._time_blind[number, 1]:
                self._time_blind[number] = past._time_blind[past_number]
                self._set_names[number] = past._set_names[past_number]

    def dump(self) -> Iterator[tuple[str, bytes]]:
        """Gives parts of a checkpoint, or none if only plain numbers have come."""
        self._flush()
        if not len(self._streams):
            return
        facts = {
            "names": list(self._numbers),
            "silent": self._time_silent.tolist(),
            "sets": list(zip(self._sets, self._set_names, self._time_blind.tolist(), strict=True)),
        }
        yield "sensors", json.dumps(facts).encode()
        lengths, records = self._records.packed()
        for name, array in ("streams", self._streams), ("lengths", lengths), ("records", records):
            np.save(file := io.BytesIO(), array, allow_pickle=False)
            yield f"sensors/{name}", file.getvalue()

    def load(self, parts: Mapping[str, bytes]) -> None:
        if "sensors" not in parts:
            return

        def array(name: str) -> NDArray[Any]:
            stored: NDArray[Any] = np.load(io.BytesIO(parts[f"sensors/{name}"]), allow_pickle=False)
            return stored

        facts = json.loads(parts["sensors"])
        self._numbers = {name: number for number, name in enumerate(facts["names"])}
        self._time_silent = np.array(facts["silent"], np.float64)
        self._streams, self._records = array("streams"), Ragged(array("lengths"), array("records"))
        most = len(self._sets) + _MOST_RETIRED
        for keys, names, times in facts["sets"]:
            if tuple(keys) in self._sets or len(self._sets) < most:
                number = self._add_set(tuple(keys))
                self._set_names[number], self._time_blind[number] = tuple(names), times


def _keys_read(template: object) -> _Keys | None:
    """The set of keys that a detector reads, or None if that is not known."""
    keys = sensors_read(template)
    if keys == "all":
        return ()
    # A place that is counted from the end is another sensor in each length of vector.
    if not keys or any(isinstance(key, int) and key < 0 for key in keys):
        return None
    return tuple(keys)


def _places(width: int) -> _Keys:
    return tuple(range(1, width + 1))


def _names(keys: _Keys, columns: _Keys) -> tuple[str, ...]:
    """In a vector or a table, a whole number is a place, counted from 0."""

    def name(key: Hashable) -> str:
        if columns and isinstance(key, int):
            key = columns[key] if key < len(columns) else key + 1
        return _text(key)

    return tuple(map(name, keys))


def _text(key: Hashable) -> str:
    """Python's text may hold half a character, which neither JSON nor a metric can carry."""
    return str(key).encode(errors="backslashreplace").decode()


class _Samples(NamedTuple):
    """The cells from a sample's start to its stop have the numbers of the sensors that it read."""

    rows: Ints
    ticks: Ints
    running: Bools
    starts: Ints
    stops: Ints
    cells: Ints


class _State(NamedTuple):
    streams: Ints
    records: Lists
    paces: Floats  # the records' pool, seen as floats
    max_gap: int
    timed: bool


@kernel
def _find_new(lists: Lists, samples: _Samples, last_rows: Ints, new: Ints) -> int:
    """Writes the row and the sensor of each reading that has no record yet, and counts those."""
    count = 0
    for index, row in enumerate(samples.rows):
        records = items(lists, row)
        if len(records) == len(last_rows):  # The stream has every sensor that there is.
            continue
        for cell in range(samples.starts[index], samples.stops[index]):
            sensor = samples.cells[cell]
            if sensor == _NONE or last_rows[sensor] == row:
                continue
            last_rows[sensor] = row
            place = count_below(records, _SENSOR, sensor)
            if place == len(records) or records[place, _SENSOR] != sensor:
                new[0, count], new[1, count] = row, sensor
                count += 1
    return count


@inlined
def _has_fallen_silent(pace: Floats, tick: int, max_gap: int) -> bool:
    """A key that has come only once has no usual gap to miss. It may be no sensor at all."""
    return is_silent(pace, tick, max_gap) and silent_after(pace, 0) < inf


@inlined
def _move_on(state: _State, row: int, tick: int, running: bool) -> int:
    """Moves a stream's clock to its next sample, and gives the time that this sample covers."""
    stream = state.streams[row]
    gap, before = tick - stream[_LAST_SAMPLE], stream[_STATE]
    stream[_LAST_SAMPLE], stream[_STATE] = tick, _RUNNING if running else _STOPPED
    if before == _STOPPED or (before == _RUNNING and not running):
        stream[_TIME_STOPPED] += gap
    if not state.timed:
        return 1
    is_watched = before == _RUNNING and 0 < gap <= state.max_gap
    return int(gap // TICKS_PER_MICROSECOND) if is_watched else 0


@kernel
def _advance(
    state: _State,
    samples: _Samples,
    set_bounds: Ints,
    members: Ints,
    last_live: Ints,  # by sensor, the last sample in which it was read, or was not yet silent
    time_silent: Floats,
    time_blind: Floats,
) -> float:
    """Notes the readings, and adds to the times silent and blind. Returns the time watched.

    An unsigned index is spared the test of whether it counts from the end.
    """
    watched = 0.0
    for index, row in enumerate(samples.rows):
        covered = _move_on(state, row, samples.ticks[index], samples.running[index])
        if not samples.running[index]:
            continue
        watched += covered
        for cell in range(samples.starts[index], samples.stops[index]):
            sensor = samples.cells[np.uint64(cell)]
            if sensor != _NONE:
                last_live[np.uint64(sensor)] = index

        tick = samples.ticks[index] - state.streams[row, _TIME_STOPPED]
        start, length = state.records.extents[row, 0], state.records.extents[row, 1]
        for record in range(np.uint64(start), np.uint64(start) + np.uint64(length)):
            sensor, pace = state.records.pool[record, _SENSOR], state.paces[record, _PACE:]
            if last_live[np.uint64(sensor)] == index:
                note_reading(pace, tick)
                state.records.pool[record, _LAST_READING] = samples.ticks[index]
            elif not is_silent(pace, tick, state.max_gap):
                last_live[sensor] = index
            elif _has_fallen_silent(pace, tick, state.max_gap):
                time_silent[sensor] += covered

        for number in range(len(set_bounds) - 1):
            is_blind = set_bounds[number] < set_bounds[number + 1]
            for member in range(set_bounds[number], set_bounds[number + 1]):
                if members[member] != _NONE and last_live[members[member]] == index:
                    is_blind = False
                    break
            if is_blind:
                time_blind[number, 0] += covered
    return watched


@kernel
def _find_silent(state: _State, rows: Ints, now: Ints, out: Ints) -> int:
    """Writes each silent sensor's place in `rows`, its number and its last reading. Counts them."""
    count = 0
    for owner, row in enumerate(rows):
        if row >= len(state.streams) or state.streams[row, _STATE] != _RUNNING:
            continue
        tick = max(now[owner], state.streams[row, _LAST_SAMPLE]) - state.streams[row, _TIME_STOPPED]
        start, length = state.records.extents[row, 0], state.records.extents[row, 1]
        for record in range(np.int64(start), np.int64(start) + np.int64(length)):
            if _has_fallen_silent(state.paces[record, _PACE:], tick, state.max_gap):
                out[0, count], out[1, count] = owner, state.records.pool[record, _SENSOR]
                out[2, count] = state.records.pool[record, _LAST_READING]
                count += 1
    return count
