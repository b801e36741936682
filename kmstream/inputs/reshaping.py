"""Rows put in order of time, and then made into samples: a long table's, or one each so often.

Memory goes with the streams and the sensors, and not with the rows. The new samples have no
states, since the survey has taken the labels from the rows.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kmstream.compiled import Floats, Ints, kernel
from kmstream.inputs.samples import UNSAID, Chunk, Flags, Spool

_MOST_CELLS, _MOST_SAMPLES = 2**20, 2**18  # in a chunk
_PROBES = 64  # times that are looked at for each sorted chunk
_NO_STATES = np.zeros(0, np.int8)


def _room(width: int) -> int:
    return min(_MOST_CELLS // width, _MOST_SAMPLES)


def _plain(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values


def by_time(spool: Spool) -> Iterator[Chunk]:
    """Yields the rows in order of time. Those with equal times keep their order.

    Each chunk is sorted, and cut at the same few times. Each new chunk is then made of the pieces
    between two cuts. The sorted chunks are written over the spool, which is of no use afterwards.
    """
    cut_times, cut_chunks = _cuts(spool)
    bounds, written = [], 0
    # Bare rows take less room than their pickle, so writing never overtakes reading.
    with spool.path.open("r+b") as file:
        for number, chunk in enumerate(spool):
            layout = [
                (name, array.dtype, array.shape[1:])
                for name, array in chunk._asdict().items()
                if len(array)
            ]
            rows, order = np.empty(len(chunk.times), layout), _order(chunk.times)
            for name, _, _ in layout:
                rows[name] = getattr(chunk, name)
            file.write(rows.take(order).data)
            # A cut's own time goes before it in earlier chunks, and after it in the others.
            cuts = chunk.times[order].searchsorted(cut_times + (number < cut_chunks))
            bounds.append(written + np.concatenate([[0], cuts, [len(rows)]]))
            written += len(rows)
        for starts, stops in itertools.pairwise(np.transpose(bounds) * rows.itemsize):
            pieces = []
            for start, stop in zip(starts[starts < stops], stops[starts < stops], strict=True):
                file.seek(start)
                pieces.append(file.read(stop - start))
            if pieces:
                merged = np.frombuffer(b"".join(pieces), layout)
                merged = merged.take(_order(merged["times"]))
                yield chunk._replace(**{name: merged[name] for name, _, _ in layout})


def _cuts(spool: Spool) -> tuple[Ints, Ints]:
    """Times that part the rows evenly, each with a chunk's number to part rows that share it."""
    probes, numbers, generator = [], [], np.random.default_rng(0)
    for number, chunk in enumerate(spool):
        spacing = max(_room(chunk.values[0].size) // _PROBES, 1)
        probes.append(generator.choice(chunk.times, -(-len(chunk.times) // spacing)))
        numbers.append(np.full(len(probes[-1]), number))
    times = np.concatenate(probes)
    chosen = np.argsort(times, kind="stable")[_PROBES::_PROBES]
    return times[chosen], np.concatenate(numbers)[chosen]


def _order(times: Ints) -> Ints:
    """Keys that end in the row's index sort several times as fast as a stable `argsort` does."""
    bits, offsets = len(times).bit_length(), times - times.min()
    if offsets.max() >> (63 - bits):
        return np.argsort(times, kind="stable")
    keys: Ints = np.sort(offsets << bits | np.arange(len(times)))
    return keys & ((1 << bits) - 1)


def with_running_held(chunks: Iterable[Chunk], stream_count: int) -> Iterator[Chunk]:
    """A row that does not say whether its stream runs takes the last word, which at first is no."""
    latest = np.zeros(stream_count, np.int8)
    for chunk in chunks:
        _hold_flags(chunk.streams, chunk.running, latest)
        yield chunk


@kernel
def _hold_flags(streams: Ints, flags: Flags, latest: Flags) -> None:
    for i, stream in enumerate(streams):
        if flags[i] != UNSAID:
            latest[stream] = flags[i]
        flags[i] = latest[stream]


def widened(chunks: Iterable[Chunk], width: int, last_chunk: Ints) -> Iterator[Chunk]:
    """Makes one sample of a stream's rows that have one time. `last_chunk` is by stream."""
    latest = np.zeros_like(last_chunk)
    waiting: Chunk | None = None
    for number, chunk in enumerate(chunks):
        rows = chunk._replace(states=_NO_STATES)
        if waiting:
            rows = Chunk._make(np.append(waiting[i], rows[i]) for i in range(len(rows)))
        # A later chunk may have more rows of a stream's latest time.
        latest[rows.streams] = rows.times
        waits = (rows.times == latest[rows.streams]) & (last_chunk[rows.streams] > number)
        waiting, ready = rows.part(np.flatnonzero(waits)), np.flatnonzero(~waits)
        if len(ready):
            by_stream = ready[np.argsort(rows.streams[ready], kind="stable")]
            yield from _gathered(rows.part(by_stream), width)


def _gathered(rows: Chunk, width: int) -> Iterator[Chunk]:
    """The rows are in order of stream and time."""
    is_new = (rows.streams[1:] != rows.streams[:-1]) | (rows.times[1:] != rows.times[:-1])
    samples = np.append(0, np.cumsum(is_new))
    cells = samples * width + rows.sensors
    if not np.diff(np.sort(cells)).all():
        samples = _with_repeats(samples, cells)
        order = np.argsort(samples, kind="stable")
        rows, samples = rows.part(order), samples[order]
    ends = samples.searchsorted(np.arange(samples[-1] + 1), "right")
    for first in range(0, len(ends), _room(width)):
        last_rows = ends[first : first + _room(width)] - 1
        part = slice(ends[first - 1] if first else 0, last_rows[-1] + 1)
        values = np.full((len(last_rows), width), np.nan)
        values[samples[part] - first, rows.sensors[part]] = rows.values[part]
        streams, _, times, _, running, _ = rows.part(last_rows)
        yield Chunk(streams, _plain(values), times, _NO_STATES, running)


def _with_repeats(moments: Ints, cells: Ints) -> Ints:
    """Numbers the rows' samples. A sensor's second reading at one time is in a second sample."""
    order = np.argsort(cells, kind="stable")
    repeats = np.empty_like(cells)
    repeats[order] = np.arange(len(cells)) - cells[order].searchsorted(cells[order])
    counts = np.zeros(moments[-1] + 1, np.int64)
    np.maximum.at(counts, moments, repeats + 1)
    return np.asarray((np.cumsum(counts) - counts)[moments] + repeats)


def on_steps(times: Ints, every: int) -> Ints:
    """The first steps at or after these times. Steps are counted from the epoch."""
    return -(-times // every) * every


def stepped(
    chunks: Iterable[Chunk],
    width: int,
    spans: tuple[Ints, Ints],
    last_chunk: Ints,
    every: int,
    longest_hold: int,
) -> Iterator[Chunk]:
    """Gives a sample at each step of a stream's span, with each sensor's last reading.

    A reading holds for at most `longest_hold`, or until an infinite one. Times are microseconds.
    """
    due, last_step = (on_steps(times, every) for times in spans)
    held, read_at = np.full((len(due), width), np.nan), np.zeros((len(due), width), np.int64)
    memory = due, held, read_at, np.zeros(len(due), np.int8)
    room = _room(width)
    streams, times = np.empty((2, room), np.int64)
    values, running = np.empty((room, width)), np.empty(room, np.int8)
    made = streams, values, times, running
    for number, chunk in enumerate(chunks):
        # A row with no values, just after a stream's last step, brings that step's sample out.
        ending = np.flatnonzero(last_chunk == number)
        closing = Chunk(ending, np.zeros((len(ending), 0)), last_step[ending] + 1, _NO_STATES)
        for rows in chunk._replace(values=chunk.values.reshape(len(chunk.streams), -1)), closing:
            done = 0
            while done < len(rows.streams):
                done, count = _step(tuple(rows), done, every, longest_hold, memory, made)
                if count:
                    flags = running if len(chunk.running) else chunk.running
                    samples = Chunk(streams, _plain(values), times, _NO_STATES, flags)
                    yield samples.part(np.arange(count))


@kernel
def _step(
    rows: tuple[Any, ...],
    start: int,
    every: int,
    longest_hold: int,
    memory: tuple[Ints, Floats, Ints, Flags],
    made: tuple[Ints, Floats, Ints, Flags],
) -> tuple[int, int]:
    """Goes on from row `start` until `made` is full. Returns the next row, and the count made."""
    streams, values, times, _, running, sensors = rows
    due, held, read_at, is_running = memory
    made_streams, made_values, made_times, made_running = made
    count = 0
    for i in range(start, len(streams)):
        stream = streams[i]
        while due[stream] < times[i]:
            if count == len(made_streams):
                return i, count
            made_streams[count], made_times[count] = stream, due[stream]
            made_running[count] = is_running[stream]
            for sensor in range(held.shape[1]):
                reading, age = held[stream, sensor], due[stream] - read_at[stream, sensor]
                holds = age <= longest_hold and np.isfinite(reading)
                made_values[count, sensor] = reading if holds else np.nan
            due[stream] += every
            count += 1
        if len(running):
            is_running[stream] = running[i]
        for column in range(values.shape[1]):
            if not np.isnan(values[i, column]):
                sensor = sensors[i] if len(sensors) else column
                held[stream, sensor], read_at[stream, sensor] = values[i, column], times[i]
    return len(streams), count
