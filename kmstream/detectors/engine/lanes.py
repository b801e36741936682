"""A bank of built-in detectors of one shape, and the kernel that updates it.

A lane is one setting. A block holds each number of the state for 1 or 8 lanes side by side, so
that one instruction serves all 8. A row of the state array is one stream's blocks. The kernel's
pieces are merged into its loop, where their sizes and flags are constants.

A lane's thresholds rise, and then are inf. When its statistic may be above one, the kernel calls a
response, which notes the rungs that alarm in `alarms[count:, 1]` and returns the new count.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from kmstream.caching import cached_property
from kmstream.compiled import Floats, Ints
from kmstream.detectors.engine.bank import Bank, Signals, aligned, checked, grown, until_done
from kmstream.detectors.engine.intrinsics import arrays_are_disjoint, compile_now, prefetch, strided
from kmstream.detectors.engine.recursion import Formula, Numbers, Shape, exact, rare
from kmstream.signals import ALARM

WIDE = 8
LAYOUT = 1  # raise this when any recursion's state changes its meaning
# Threads pay from this much work for one sample and for a batch, in numbers of a chart's state.
_THREADED_SAMPLE, _THREADED_BATCH = 300, 10_000_000
# A state of more numbers than the cache holds is fetched this many samples ahead.
_CACHED, _AHEAD = 2**19, 4
_SIGNATURE = "f8[:,:,::1], f8[:,::1], f8[:,::1], i8[::1], f8[:,::1], f8[::1], i8[:,::1]"

Sizes = tuple[int, int, int, int]  # the baseline's state and parameters, then the step's


class LaneBank(Bank):
    """`settings` maps each detector to its parameters and threshold.

    With `first_only`, or a sliding window, no state is ever reset. Then detectors that differ only
    in threshold share one lane, unless they were restored from different pasts.
    """

    def __init__(
        self,
        shape: Shape,
        settings: Mapping[int, tuple[Numbers, float]],
        features: int,
        first_only: bool,
    ) -> None:
        self.settings = settings
        self._shape, self._first_only = shape, first_only
        self._numbers = _lane_size(shape, first_only)
        self._shares = first_only or shape.slides
        self._mutes = shape.slides and not first_only
        # Two detectors can share a lane only if they have equal entries here.
        self._pasts: dict[int, Hashable] = {d: None if self._shares else d for d in settings}
        self._row, self._sample = np.zeros(1, np.int64), np.zeros((1, features))
        self._arrange(rows=0)

    def _arrange(self, rows: int) -> None:
        """Gives each detector a lane and a rung, and makes all the arrays."""
        self.detectors = list(self.settings)
        shared: dict[Hashable, list[int]] = {}
        for d in sorted(self.settings, key=lambda d: self.settings[d][1]):
            shared.setdefault((repr(self.settings[d][0]), self._pasts[d]), []).append(d)
        groups = list(shared.values())
        self._lanes = lanes = WIDE if self._shape.baseline and len(groups) >= 3 else 1
        blocks, rungs = -(-len(groups) // lanes), max(map(len, groups))
        self._thresholds = np.full((blocks * lanes, rungs), np.inf)
        self._detector_at = np.zeros(self._thresholds.shape, np.int64)
        self._places: dict[int, tuple[int, int]] = {}
        for lane, group in enumerate(groups):
            self._thresholds[lane, : len(group)] = [self.settings[d][1] for d in group]
            self._detector_at[lane, : len(group)] = group
            self._places |= {detector: (lane, rung) for rung, detector in enumerate(group)}
        table = np.array([self.settings[group[0]][0] for group in groups], np.float64)
        table = np.resize(table, (blocks, lanes, table.shape[1]))  # spare lanes repeat the first
        self._parameters = aligned((blocks, table[0].size))
        self._parameters[:] = table.transpose(0, 2, 1).reshape(blocks, -1)
        wakes = rungs if self._mutes else 0
        self._state = aligned((rows, blocks, self._numbers * lanes + wakes))
        self._scratch = aligned((WIDE + self._shape.scratch,))
        self._alarms = self._room_for_alarms(0, 0, 1)

    def _room_for_alarms(self, room: int, thread: int, threads: int) -> Ints:
        alarms = np.empty((room + self._thresholds.size + 1, 2), np.int64)
        alarms[-1] = thread, threads
        return alarms

    def open(self, rows: Ints, size: int) -> None:
        if size > len(self._state):
            self.__dict__.pop("update", None)  # that closure holds the array which is replaced
            self._state = grown(self._state, size)
        self._state[rows] = 0.0

    @cached_property
    def update(self) -> Callable[[int, Any, int | None], Signals]:
        """It is a closure, because at this speed even looking up attributes counts."""
        run = _kernel_for(self._shape, self._lanes, self._first_only, bulk=False)
        rows, alarms, detectors = self._row, self._alarms, self._detector_at.ravel()
        arguments = self._state, self._parameters, self._thresholds, rows, self._sample
        call = functools.partial(run, *arguments, self._scratch, alarms)
        row_cell: Any = rows.data
        sample: Any = self._sample[0].data if self._sample.size == 1 else self._sample

        def update(row: int, x: float | Floats, tick: int | None) -> Signals:
            row_cell[0] = row
            sample[0] = x
            if count := call():
                checked(count)
                return tuple([(d, ALARM) for d in sorted(detectors[alarms[:count, 1]].tolist())])
            return ()

        return update

    @property
    def statistic(self) -> float:
        """The statistic after `update`, if the bank has one detector."""
        return float(self._scratch[0])

    def update_many(self, rows: Ints, values: Floats, ticks: Ints) -> Ints:
        run = _kernel_for(self._shape, self._lanes, self._first_only, bulk=True)

        def work(thread: int, threads: int) -> Ints:
            scratch = aligned(self._scratch.shape) if thread else self._scratch
            alarms = self._room_for_alarms(min(len(rows), 1 << 16), thread, threads)
            fixed = self._state, self._parameters, self._thresholds

            def run_from(start: int) -> int:
                return run(*fixed, rows[start:], values[start:], scratch, alarms)

            return until_done(run_from, alarms, len(alarms) - self._thresholds.size)

        if (threads := self._threads(len(rows))) == 1:
            alarms = work(0, 1)
        else:
            with ThreadPoolExecutor(threads - 1) as pool:
                others = pool.map(work, range(1, threads), [threads] * (threads - 1))
                alarms = np.concatenate([work(0, threads), *others])
        detectors = self._detector_at.ravel()[alarms[:, 1]]
        return np.array([alarms[:, 0], detectors, np.full(len(alarms), ALARM)])

    def _threads(self, samples: int) -> int:
        """How many threads to use: a power of two. Each takes a share of the streams' blocks."""
        cost = math.prod(self._state.shape[1:]) * (1 if self._shape.baseline else WIDE)
        if cost < _THREADED_SAMPLE or cost * samples < _THREADED_BATCH:
            return 1
        return 1 << min(int(numba.config.NUMBA_NUM_THREADS), 8).bit_length() - 1

    def _views(self, detector: int) -> tuple[Floats, Floats]:
        """By row: the state of the detector's lane, and when its rung wakes if it can be muted."""
        lane, rung = self._places[detector]
        numbers = self._state[:, lane // self._lanes, lane % self._lanes :: self._lanes]
        return numbers[:, : self._numbers], numbers[:, self._numbers + rung :][:, :1]

    def _tag(self) -> tuple[object, ...]:
        return LAYOUT, self._shape.step.__name__, self._numbers, self._first_only

    def saved(self, detector: int) -> object:
        return self._tag(), *self._views(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        tag, lane, wake = state
        if tag != self._tag():
            raise ValueError("the state has another layout")
        lane, wake = lane[saved_rows], wake[saved_rows]
        if self._shares:
            self._set_apart(detector, hashlib.sha256(lane).digest())
        for view, saved in zip(self._views(detector), (lane, wake), strict=True):
            view[rows] = saved

    def _set_apart(self, detector: int, past: Hashable) -> None:
        """Moves a detector to the lane of those with this past.

        It arranges a copy and takes all its arrays at once, so an interrupt leaves none mismatched.
        """
        other = LaneBank(self._shape, self.settings, self._sample.size, self._first_only)
        other._pasts = self._pasts | {detector: past}
        other._arrange(len(self._state))
        for moved, (_, rung) in other._places.items():
            (new_lane, new_wake), (lane, wake) = other._views(moved), self._views(moved)
            new_wake[:] = wake
            if rung == 0:
                new_lane[:] = lane
        self.__dict__ = other.__dict__

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "update"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._arrange(len(self._state))
        self._state[:] = state["_state"]


def _lane_size(shape: Shape, first_only: bool) -> int:
    """With `first_only`, a lane ends with the lowest of its thresholds that has not alarmed."""
    size = shape.baseline_state + shape.state
    return size + 1 if first_only else size


def _kernel_for(shape: Shape, lanes: int, first_only: bool, bulk: bool) -> Callable[..., int]:
    """The kernel checks only its rows: its arrays must be contiguous and of the right types."""
    if shape.baseline is None:  # such steps read their sizes from the arrays
        shape = Shape(shape.step, 0, 0, slides=shape.slides)
    return _kernel(shape, lanes, first_only, bulk)


@functools.cache
def _kernel(shape: Shape, lanes: int, first_only: bool, bulk: bool) -> Callable[..., int]:
    step, baseline, absorb, slides = shape.step, shape.baseline, shape.absorb, shape.slides
    sizes = shape.baseline_state, shape.baseline_parameters, shape.state, shape.parameters
    is_chart, learns = baseline is not None, shape.baseline_state > 0
    chart_size = _lane_size(shape, first_only)
    restart, restarts = shape.restart, learns and not first_only
    spared = (
        shape.baseline_state if restarts else 0
    )  # these numbers are not the response's to clear
    respond = _mute if slides else _restart
    if first_only:
        respond = _climb

    def run(
        state: Floats,  # by row and block: the baseline's numbers, the step's, the response's
        parameters: Floats,  # by block
        thresholds: Floats,  # by lane
        rows: Ints,
        values: Floats,
        scratch: Floats,  # a step's working space, then the block's statistics
        alarms: Ints,  # receives (sample, place in thresholds); its last row is (thread, threads)
    ) -> int:
        """Returns the count of alarms, or -1 at a row that has no state.

        Stops after a sample if the next one's alarms might not fit.
        """
        arrays_are_disjoint()
        blocks, count = len(parameters), 0
        size = chart_size if is_chart else state.shape[2]
        thread, threads = alarms[-1, 0], alarms[-1, 1]
        # A loop of a constant 8 is not vectorised. The mask tells the compiler that this width,
        # though it looks variable, leaves no lane over.
        width = (len(thresholds) // blocks) & WIDE if lanes > 1 else 1
        stride = state.shape[1] * state.shape[2]
        fetched = min(stride, 256) if state.size > _CACHED else 0
        for i in range(len(rows)):
            if fetched and i + _AHEAD < len(rows):
                for line in range(0, fetched, WIDE):
                    prefetch(state, rows[i + _AHEAD] * stride + line)
            x, row = values[i, 0], np.uint64(rows[i])
            if row >= np.uint64(len(state)):
                return -1
            for block in range(blocks):
                if threads > 1 and (rows[i] + block) & (threads - 1) != thread:
                    continue
                stored, given = state[row, block], parameters[block]
                if first_only and lanes == 1 and stored[size - 1] == np.inf:  # all have alarmed
                    continue
                raised = due = False
                for lane in range(width):
                    if is_chart:
                        statistic = _chart(baseline, step, x, stored, given, lane, lanes, sizes)
                    else:
                        statistic = step(values[i], stored, given, scratch)
                    if learns:
                        due |= _is_due(stored, given, lane, lanes)
                    if first_only:
                        lowest = strided(stored, lane, lanes, size)[size - 1]
                    else:
                        lowest = _lowest(thresholds, block * lanes + lane, slides)
                    scratch[lane] = statistic
                    raised |= not statistic <= lowest
                # Inside the loop above, all lanes would pay for these at every sample.
                if learns:
                    _absorb_due(absorb, stored, given, width if due else 0, lanes, sizes)
                for lane in range(lanes if raised else 0):
                    at, first = block * lanes + lane, count
                    whole = strided(stored, spared * lanes + lane, lanes, size - spared)
                    count = respond(whole, thresholds[at], scratch[lane], alarms, count, given[-1])
                    _place(alarms, first, count, i, at * thresholds.shape[1])
                    if restarts and count > first:
                        _on_baseline(restart, stored, given, lane, lanes, sizes)
            if count + thresholds.size >= len(alarms):
                break
        return count

    names = [function.__name__ for function in (baseline, step) if function]
    name = f"{'_'.join(names)}_{lanes}{first_only:d}{slides:d}"
    return compile_now(run, name, _SIGNATURE, bulk)


@exact
def _chart(
    baseline: Formula | None,
    step: Formula,
    x: float,
    stored: Floats,
    given: Floats,
    lane: int,
    lanes: int,
    sizes: Sizes,
) -> float:
    """One lane's statistic after a sample."""
    learned, prior = strided(stored, lane, lanes, sizes[0]), strided(given, lane, lanes, sizes[1])
    z = baseline(x, learned, prior)  # type: ignore[misc]
    sums = strided(stored, sizes[0] * lanes + lane, lanes, sizes[2])
    setting = strided(given, sizes[1] * lanes + lane, lanes, sizes[3])
    return step(z, sums, setting) if z == z else 0.0


@exact
def _is_due(stored: Floats, given: Floats, lane: int, lanes: int) -> bool:
    return bool(strided(stored, lane, lanes, 1)[0] >= strided(given, lane, lanes, 1)[0])


@exact
def _absorb_due(
    absorb: Callable[..., None] | None,
    stored: Floats,
    given: Floats,
    width: int,
    lanes: int,
    sizes: Sizes,
) -> None:
    for lane in range(width):
        if _is_due(stored, given, lane, lanes):
            _on_baseline(absorb, stored, given, lane, lanes, sizes)


@exact
def _on_baseline(
    change: Callable[..., None] | None,
    stored: Floats,
    given: Floats,
    lane: int,
    lanes: int,
    sizes: Sizes,
) -> None:
    learned = strided(stored, lane, lanes, sizes[0])
    change(learned, strided(given, lane, lanes, sizes[1]))  # type: ignore[misc]


@exact
def _lowest(thresholds: Floats, lane: int, slides: bool) -> float:
    """Unless a step slides, a lane has one threshold, and those of a block are side by side."""
    return float(thresholds[lane, 0] if slides else strided(thresholds, lane, 1, 1)[0])


@exact
def _place(alarms: Ints, first: int, count: int, sample: int, lane_start: int) -> None:
    """Completes the alarms of which a response has noted the rungs."""
    for k in range(first, count):
        alarms[k, 0] = sample
        alarms[k, 1] += lane_start


@rare
def _restart(
    state: Floats, thresholds: Floats, statistic: float, alarms: Ints, count: int, length: float
) -> int:
    """The response of a lane that is one detector: it starts afresh."""
    if statistic <= thresholds[0] or thresholds[0] == math.inf:
        return count
    for at in range(len(state)):
        state[at] = 0.0
    alarms[count, 1] = 0
    return count + 1


@rare
def _climb(
    state: Floats, thresholds: Floats, statistic: float, alarms: Ints, count: int, length: float
) -> int:
    """Each rung alarms once. The lane's last number is the lowest threshold that has not."""
    for rung in range(len(thresholds)):
        if state[-1] <= thresholds[rung] < math.inf:
            if statistic <= thresholds[rung]:
                state[-1] = thresholds[rung]
                return count
            alarms[count, 1] = rung
            count += 1
    state[-1] = math.inf
    return count


@rare
def _mute(
    state: Floats, thresholds: Floats, statistic: float, alarms: Ints, count: int, length: float
) -> int:
    """To start a window afresh is to ignore it until its samples are all new.

    The lane's last numbers say, for each rung, at which sample that is.
    """
    wakes = state[len(state) - len(thresholds) :]
    for rung in range(len(thresholds)):
        if (
            not statistic <= thresholds[rung]
            and thresholds[rung] < math.inf
            and state[0] >= wakes[rung]
        ):
            wakes[rung] = state[0] + length
            alarms[count, 1] = rung
            count += 1
    return count
