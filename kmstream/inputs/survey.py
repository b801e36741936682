"""What must be known of the samples before a monitor sees them, and their last shaping."""

import logging
import math
from collections.abc import Iterable, Iterator

import numpy as np

from kmstream import formatting
from kmstream.compiled import Floats, Ints, kernel
from kmstream.inputs import misfits, reshaping
from kmstream.inputs.options import option
from kmstream.inputs.samples import CHANGED, NORMAL, PARTIAL, UNSAID, Chunk, Flags, Labels, Samples

log = logging.getLogger(__name__)

# These are the columns of the table of streams. The last two are a long table's state before its
# latest time, and the highest state in the rows of that time.
_LENGTH, _FIRST, _LAST, _STATE, _GAPS, _BEFORE, _HIGHEST = range(7)
_OUTAGE = 10  # An outage is this many usual gaps. Random arrivals pass that once in 1,000 gaps.
_ENOUGH_GAPS, _MOST_GAPS = 10, 100_000
_DAY = 86_400
_NEVER = np.iinfo(np.int64).min
# Reshaping may fill this many cells of 8 bytes, or this many for each cell of the rows.
_MOST_CELLS, _MOST_GROWTH = 5 * 10**8, 10


@kernel
def _walk(
    streams: Ints, times: Ints, states: Flags, is_long: bool, table: Ints, edges: Ints
) -> int:
    """Writes the rows at which a state changes. Returns their number, or -1 if time goes back."""
    edge_count = 0
    for i, stream in enumerate(streams):
        row = table[stream]
        at = times[i] if len(times) else row[_LENGTH]
        if row[_LENGTH] == 0:
            row[_FIRST], row[_LAST], row[_HIGHEST] = at, at, UNSAID
        if at < row[_LAST]:
            return -1
        if at > row[_LAST] or not is_long:
            row[_BEFORE], row[_HIGHEST] = row[_STATE], UNSAID
        row[_GAPS] += at > row[_LAST]
        row[_LAST] = at
        row[_LENGTH] += 1
        if not len(states):
            continue
        # A long table's sample is changed if any of its rows says so.
        state = row[_HIGHEST] = max(states[i], row[_HIGHEST])
        if state == CHANGED:  # A kind need only be written on a change's first row.
            state = max(state, row[_BEFORE])
        if state != UNSAID and state != row[_STATE]:
            row[_STATE] = state
            edges[0, edge_count], edges[1, edge_count], edges[2, edge_count] = stream, at, state
            edge_count += 1
    return edge_count


@kernel
def _tally(
    streams: Ints, times: Ints, values: Floats, read_at: Ints, gaps: Ints, log_gaps: Floats
) -> None:
    """Counts the gaps between readings, and adds up their logarithms, by stream and sensor."""
    known_gap, known_log = 1, 0.0
    for i, stream in enumerate(streams):
        for sensor in range(values.shape[1]):
            before = read_at[stream, sensor]
            if times[i] == before or not np.isfinite(values[i, sensor]):
                continue
            read_at[stream, sensor] = times[i]
            if before != _NEVER:
                gap = times[i] - before
                if gap != known_gap:  # Most gaps equal the one before, and a logarithm is slow.
                    known_gap, known_log = gap, math.log(gap)
                gaps[stream, sensor] += 1
                log_gaps[stream, sensor] += known_log


def _labels(edges: Labels) -> Labels:
    """Edges are the rows at which a label column differs from its stream's row before."""
    edges = edges.in_order()
    # Of rows with one time the last decides, or a change that ended there would last for ever.
    same_stream = np.diff(edges.streams, append=-1) == 0
    edges = edges.part(~same_stream | (np.diff(edges.at, append=0) != 0))
    before = np.where(np.diff(edges.streams, prepend=-1) == 0, np.roll(edges.states, 1), NORMAL)
    return edges.part(edges.states != before)


class Survey:
    """Each stream's length and its first and last position, and the label column's labels.

    It sorts the rows by time if a stream's are out of order, or if `interleave` asks for that, and
    makes samples of them. `max_gap` is the one that the user gave, in seconds.
    """

    lengths: Ints
    first: Ints
    last: Ints

    def __init__(
        self, samples: Samples, *, interleave: bool = False, max_gap: float | None = None
    ) -> None:
        self._samples, self._given_gap = samples, max_gap
        columns, every = samples.columns, samples.rows.every
        must_sort = bool(interleave and columns.time and len(samples.streams) > 1)
        must_reshape = bool(columns.sensor or every)
        self.has_normal = False
        self.labels = self._in_order(must_sort and not must_reshape)
        samples.refuse_long(next(iter(samples.spool)))
        if columns.time:
            self._check_dates()
        if must_reshape or columns.running:
            samples.rewrite(self._reshaped())
        if must_reshape:
            first = self.first
            self._in_order(must_sort)
            self.first = first  # An incident may begin between the first row and the first step.
        if not any(chunk.present.any() for chunk in samples.spool):
            names = formatting.listed(list(map(repr, columns.values)))
            raise ValueError(f"no row has a number in {names}")

    def _in_order(self, must_sort: bool) -> Labels:
        if must_sort or (labels := self._go_through()) is None:
            self._samples.rewrite(reshaping.by_time(self._samples.spool))
            labels = self._go_through()
        assert labels is not None
        return labels

    def _go_through(self) -> Labels | None:
        """Returns None as soon as a stream's time goes back."""
        count = len(self._samples.streams)
        table, all_edges = np.zeros((count, 7), np.int64), []
        self.last_chunk = np.zeros(count, np.int64)  # where in the spool each stream ends
        for number, (streams, _, times, states, _, sensors) in enumerate(self._samples.spool):
            # Labels that are written out as normal are a series of their own, with its own times.
            states[states == PARTIAL] = UNSAID if self._samples.says_normal else NORMAL
            self.has_normal = self.has_normal or NORMAL in states
            edges = np.empty((3, len(states)), np.int64)
            edge_count = _walk(streams, times, states, len(sensors) > 0, table, edges)
            if edge_count < 0:
                return None
            all_edges.append(edges[:, :edge_count].copy())
            self.last_chunk[streams] = number
        self.lengths, self.first, self.last, _, self._gaps, _, _ = table.T
        streams, at, states = np.concatenate(all_edges, axis=1)
        return _labels(Labels(streams, at, states, shared=np.zeros_like(streams)))

    def _check_dates(self) -> None:
        """A whole stream from another decade does no harm, so only one that spans it is suspect."""
        if (self.last - self.first > misfits.DECADE).any():
            misfits.check_dates((chunk.times for chunk in self._samples.spool), "the data")

    def _reshaped(self) -> Iterable[Chunk]:
        samples, width = self._samples, len(self._samples.sensors)
        chunks: Iterable[Chunk] = samples.spool
        if samples.columns.sensor:
            places = samples.sensor_places().astype(np.int16)
            chunks = (chunk._replace(sensors=places.take(chunk.sensors)) for chunk in chunks)
        if samples.columns.running:
            chunks = reshaping.with_running_held(chunks, len(samples.streams))
        if samples.rows.every:
            return self._stepped(chunks, samples.rows.every)
        if not samples.columns.sensor:
            return chunks
        self._check_advance()
        if self._is_absurd(count := int((self._gaps + 1).sum())):
            raise ValueError(
                f"the {width} sensors seldom share a time, and would make {count:,} samples that "
                f"are nearly empty; give {option('every')} for one sample each so often"
            )
        return reshaping.widened(chunks, width, self.last_chunk)

    def _stepped(self, chunks: Iterable[Chunk], seconds: float) -> Iterator[Chunk]:
        asked = option("every", formatting.written(seconds))
        if self._given_gap is not None and self._given_gap < seconds:
            raise ValueError(f"{option('max_gap')} must be at least as long as {asked}")
        every = max(round(seconds * 1e6), 1)
        count = int(((self.last - self.first) / every + 1).sum())
        if self._is_absurd(count):
            rows = formatting.count(int(self.lengths.sum()), "row")
            raise ValueError(f"{asked} would make {count:,} samples of {rows}; give a longer one")
        longest_hold = 2**62 if self._given_gap is None else round(self._given_gap * 1e6)
        width, spans = len(self._samples.sensors), (self.first, self.last)
        return reshaping.stepped(chunks, width, spans, self.last_chunk, every, longest_hold)

    def _is_absurd(self, sample_count: int) -> bool:
        """Each row and each sample also has a stream and a time."""
        row_cells = int(self.lengths.sum()) * (len(self._samples.columns.values) + 2)
        cells = sample_count * (len(self._samples.sensors) + 2)
        return cells > max(_MOST_CELLS, _MOST_GROWTH * row_cells)

    def max_gap(self) -> float:
        """Returns ten median gaps of the slowest stream, in seconds, so that none is all outage.

        A stream's gaps are those of its sensor with the most readings. The gaps between its rows
        would be too short, wherever sensors are read at slightly different times.
        """
        if every := self._samples.rows.every:
            return _OUTAGE * every
        self._check_advance()
        sensors, gaps, log_gaps = self._fullest_sensors()
        if not gaps.any():
            raise ValueError(f"no sensor has readings at two times; give {option('max_gap')}")
        # In a stream with few gaps, an outage could pass for the usual gap.
        judged = np.flatnonzero(gaps >= min(_ENOUGH_GAPS, gaps.max()))
        slowest = int(judged[np.argmax(log_gaps[judged] / gaps[judged])])
        series = {
            stream: self._readings(stream, sensors[stream], gaps[stream])
            for stream in {slowest, int(gaps.argmax())}
        }
        for stream, (times, readings) in series.items():
            misfits.refuse_change_only(self._samples.sensors[sensors[stream]], times, readings)
        gap = float(np.median(np.diff(series[slowest][0]))) / 1e6
        if self._gaps.sum() <= (self.lengths - 1).sum() / 2:
            problem = self._about_times("most times in column {} equal the one before")
            if gap >= _DAY:
                raise ValueError(f"{problem}. To go on as it is, give {option('max_gap')}")
            log.warning(problem)
        return _OUTAGE * gap

    def _check_advance(self) -> None:
        if not self._gaps.any():
            raise ValueError(self._about_times("no stream's times in column {} ever advance"))

    def _about_times(self, problem: str) -> str:
        column = " + ".join(self._samples.columns.time)
        return (
            f"{problem.format(repr(column))}; if the time of day has a column of its own, give "
            f"that too with {option('time')}; if the rows are of several streams, give "
            f"{option('stream')}"
        )

    def _fullest_sensors(self) -> tuple[Ints, Ints, Floats]:
        """Each stream's sensor with the most gaps, their count, and the sum of their logarithms."""
        shape = len(self._samples.streams), len(self._samples.sensors)
        read_at, gaps, log_gaps = np.full(shape, _NEVER), np.zeros(shape, np.int64), np.zeros(shape)
        for chunk in self._samples.spool:
            values = chunk.values.reshape(-1, shape[1])
            _tally(chunk.streams, chunk.times, values, read_at, gaps, log_gaps)
        streams, sensors = np.arange(shape[0]), gaps.argmax(axis=1)
        return sensors, gaps[streams, sensors], log_gaps[streams, sensors]

    def _readings(self, stream: int, sensor: int, gap_count: int) -> tuple[Ints, Floats]:
        """The times and values of one sensor's first readings, with one for each time."""
        times, readings = np.zeros(0, np.int64), np.zeros(0)
        for chunk in self._samples.spool:
            values = chunk.values.reshape(len(chunk.streams), -1)[:, sensor]
            rows = (chunk.streams == stream) & np.isfinite(values)
            times, readings = np.append(times, chunk.times[rows]), np.append(readings, values[rows])
            is_new = np.diff(times, prepend=times[:1] - 1) > 0
            times, readings = times[is_new], readings[is_new]
            if len(times) > min(_MOST_GAPS, gap_count):
                break
        return times, readings
