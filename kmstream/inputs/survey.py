"""One pass over the samples, for what must be known before a monitor sees them."""

import logging
import math
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Floats, Ints, kernel
from kmstream.formatting import listed
from kmstream.inputs.options import option
from kmstream.inputs.samples import CHANGED, NORMAL, UNSAID, Labels, Samples

log = logging.getLogger(__name__)

_LENGTH, _FIRST, _LAST, _STATE, _GAPS = range(5)  # the columns of the table of streams
_OUTAGE = 10  # An outage is this many usual gaps. Random arrivals pass that once in 1,000 gaps.
_ENOUGH_GAPS, _MOST_GAPS = 10, 100_000
_SPARSE = 0.8  # A column is sparse with less than this share of the fullest one's readings.
_DAY = 86_400


@kernel
def _walk(
    streams: Ints, times: Ints, states: NDArray[np.int8], table: Ints, log_gaps: Floats, edges: Ints
) -> int:
    """Writes the rows at which a state changes. Returns their number, or -1 if time goes back."""
    edge_count, known_gap, known_log = 0, 1, 0.0
    for i, stream in enumerate(streams):
        row = table[stream]
        at = times[i] if len(times) else row[_LENGTH]
        if row[_LENGTH] == 0:
            row[_FIRST] = row[_LAST] = at
        gap = at - row[_LAST]
        if gap < 0:
            return -1
        if gap:
            if gap != known_gap:  # Most gaps equal the one before, and a logarithm is slow.
                known_gap, known_log = gap, math.log(gap)
            row[_GAPS] += 1
            log_gaps[stream] += known_log
        row[_LAST] = at
        row[_LENGTH] += 1
        state = states[i] if len(states) else UNSAID
        # A kind need only be written on a change's first row.
        goes_on = state == row[_STATE] or (state == CHANGED and row[_STATE] > CHANGED)
        if state != UNSAID and not goes_on:
            row[_STATE] = state
            edges[0, edge_count], edges[1, edge_count], edges[2, edge_count] = stream, at, state
            edge_count += 1
    return edge_count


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

    It sorts the samples by time if a stream's are out of order, or if `interleave` asks for that.
    """

    def __init__(self, samples: Samples, *, interleave: bool = False) -> None:
        self._samples = samples
        must_sort = interleave and samples.columns.time and len(samples.streams) > 1
        if must_sort or not self._go_through():
            samples.sort()
            self._go_through()

    def _go_through(self) -> bool:
        """Returns False as soon as a stream's time goes back."""
        count = len(self._samples.streams)
        table, self._log_gaps = np.zeros((count, 5), np.int64), np.zeros(count)
        self.last_chunk = np.zeros(count, np.int64)  # where in the spool each stream ends
        self._readings = np.zeros(len(self._samples.columns.values), np.int64)  # by column
        self._has_values = self.has_normal = False
        all_edges = []
        for number, chunk in enumerate(self._samples.spool):
            streams, values, times, states = chunk
            if values.ndim > 1:
                self._readings += np.isfinite(values).sum(axis=0)
            self._has_values = self._has_values or bool(chunk.present.any())
            self.has_normal = self.has_normal or NORMAL in states
            edges = np.empty((3, len(states)), np.int64)
            edge_count = _walk(streams, times, states, table, self._log_gaps, edges)
            if edge_count < 0:
                return False
            all_edges.append(edges[:, :edge_count].copy())
            self.last_chunk[streams] = number
        self.lengths, self.first, self.last, _, self._gaps = table.T
        self.labels = _labels(Labels(*np.concatenate(all_edges, axis=1)))
        return True

    def check_values(self) -> None:
        """A row that lacks one of its values is missing, so one sparse column hides the rest."""
        names, readings = list(map(repr, self._samples.columns.values)), self._readings
        if sparse := list(compress(names, readings < _SPARSE * readings.max())):
            problem = (
                f"{listed(sparse)} {'have' if len(sparse) > 1 else 'has'} far fewer readings than "
                "the other columns, and a row that lacks one is a missing sample; "
                f"{option('value')} can name the others"
            )
            if not self._has_values:
                raise ValueError(problem)
            log.warning(problem)
        elif not self._has_values:
            raise ValueError(f"no row has a number in {listed(names)}")

    def max_gap(self) -> float:
        """Returns ten median gaps of the slowest stream, in seconds, so that none is all outage."""
        column = " + ".join(self._samples.columns.time)
        advice = (
            f"if the time of day has a column of its own, give that too with {option('time')}; if "
            f"the rows are of several streams, give {option('stream')}"
        )
        if not self._gaps.any():
            raise ValueError(f"no stream's times in column {column!r} ever advance; {advice}")
        # In a stream with few gaps, an outage could pass for the usual gap.
        judged = np.flatnonzero(self._gaps >= min(_ENOUGH_GAPS, self._gaps.max()))
        slowest = judged[np.argmax(self._log_gaps[judged] / self._gaps[judged])]
        times = np.zeros(0, np.int64)
        for chunk in self._samples.spool:
            times = np.union1d(times, chunk.times[chunk.streams == slowest])
            if len(times) > min(_MOST_GAPS, self._gaps[slowest]):
                break
        gap = float(np.median(np.diff(times))) / 1e6
        if self._gaps.sum() <= (self.lengths - 1).sum() / 2:
            problem = f"most times in column {column!r} equal the one before; {advice}"
            if gap >= _DAY:
                raise ValueError(f"{problem}. To go on as it is, give {option('max_gap')}")
            log.warning(problem)
        return _OUTAGE * gap
