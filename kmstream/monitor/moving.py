"""Finds each fault's chance of a detection by luck, by moving it round in time on its streams.

That allows for what the pooled runs cannot show: faults that fall on the noisiest streams,
incidents that any of several streams can detect, and faults that lie so near each other that one
burst of alarms catches them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kmstream.compiled import Bools, Floats, Ints, inlined, kernel
from kmstream.runs.outcomes import ALARMED
from kmstream.runs.trace import FALSE, IGNORED, Trace
from kmstream.survival.chance import Evidence, PooledChance, by_speed, in_whole
from kmstream.survival.together import pieces

MOST_CHANGES = 300  # Of more than this, only the latest are moved, which bounds a scrape's cost.
_MOVES = 1024
_NO_LENGTH = 1e-9
_ONE_AGE = 0.05  # as a share of a stream's length


class Exposure(NamedTuple):
    """One detector's faults, and its alarms on their streams: the part of a trace that is moved.

    Streams and faults are numbered from 0. A member is a fault's place on one of its streams.
    """

    starts: Floats  # for each stream, the ages that history holds, and how much of that is normal
    stops: Floats
    normal: Floats
    alarm_streams: Ints  # in order of stream, and then of age
    alarm_ages: Floats
    alarm_effects: Ints
    onsets: Floats  # for each fault
    delays: Floats
    lengths: Floats  # NaN with no recovery
    detected: Bools
    member_faults: Ints
    member_streams: Ints
    member_ages: Floats

    @classmethod
    def of(cls, trace: Trace) -> "Exposure":
        changes, members, alarms = trace.changes, trace.members, trace.alarms
        streams, member_streams = np.unique(members.stream, return_inverse=True)
        watched, heard = trace.watched.stream.searchsorted(streams), np.isin(alarms.stream, streams)
        size = streams.max(initial=0) + 1
        clean = np.bincount(trace.clean.stream, trace.clean.duration, size)
        standing = np.bincount(trace.standing.stream, trace.standing.duration, size)
        return cls(
            starts=trace.watched.start[watched],
            stops=trace.watched.stop[watched],
            normal=np.add(clean[streams], standing[streams], dtype=np.float64),
            alarm_streams=streams.searchsorted(alarms.stream[heard]),
            alarm_ages=alarms.age[heard],
            alarm_effects=alarms.effect[heard],
            onsets=changes.at,
            delays=changes.delay,
            lengths=changes.recovery - changes.at,
            detected=changes.outcome == ALARMED,
            member_faults=members.change,
            member_streams=member_streams,
            member_ages=members.age,
        )

    @classmethod
    def total(cls, parts: Sequence["Exposure"]) -> "Exposure":
        """Joins those of separate streams."""
        renumbered, streams, faults = [], 0, 0
        for part in parts:
            renumbered.append(
                part._replace(
                    alarm_streams=part.alarm_streams + streams,
                    member_streams=part.member_streams + streams,
                    member_faults=part.member_faults + faults,
                )
            )
            streams, faults = streams + len(part.starts), faults + len(part.onsets)
        return cls._make(map(np.concatenate, zip(*renumbered, strict=True)))


def evidence(exposure: Exposure, pooled: PooledChance, apart: float | None) -> Evidence:
    """Faults that begin at most `apart` from each other are one piece."""
    if not len(exposure.onsets):
        return ()
    faults = np.sort(exposure.onsets.argsort(kind="stable")[-MOST_CHANGES:])
    alone, detected = np.arange(len(faults)), exposure.detected[faults]
    together = alone if apart is None else pieces(exposure.onsets[faults], apart)
    step = pooled.step or _grid(exposure)
    waits = exposure.delays[faults] + pooled.lead + step  # until it was detected, or was over
    lengths = np.fmin(exposure.lengths[faults], exposure.stops.max()) + pooled.lead
    lengths = np.where(detected, np.maximum(lengths, waits), waits)
    rings, effects = _Rings(exposure, faults, pooled.warmup), exposure.alarm_effects

    # In whole, a piece is detected if any of its faults is.
    found = np.bincount(together, detected) > 0
    whole = rings.windows(lengths, together, np.ones(len(found)))
    anywhere = rings.chances(whole, np.ones(len(effects), bool))

    # By speed, its faults share its weight. Alarms after a detection have no part in that, and
    # neither has the time in which they came.
    waiting = rings.windows(waits, alone, 1 / np.bincount(together)[together])
    normal, at_risk = rings.watching(waits)
    as_soon = (rings.chances(waiting, effects != IGNORED) / at_risk).clip(max=1)
    # Streams with next to no normal time say nothing of their own chance.
    if (is_unknown := normal < waits).any():
        as_soon[is_unknown] = pooled.within(waits[is_unknown])

    if rings.keep_to_a_schedule:  # Moving is then no check on a timer.
        np.maximum.at(anywhere, together, pooled.within(lengths))
        as_soon = np.maximum(as_soon, pooled.within(waits))
    return (
        in_whole(anywhere, found, rings.dispersion(whole)),
        *by_speed(as_soon, detected, waiting.weights, rings.dispersion(waiting)),
    )


def _grid(exposure: Exposure) -> float:
    """Logs have no samples. But their times may be whole hours, and then often tie by luck."""
    origins = np.zeros(len(exposure.starts))
    origins[exposure.member_streams] = exposure.member_ages
    apart = exposure.alarm_ages - origins[exposure.alarm_streams]
    return float(np.gcd.reduce(np.rint(apart * 1000).astype(np.int64))) / 1000


class _Windows(NamedTuple):
    """Sets of windows, each between two `bounds`. A set is hit if any window holds an alarm."""

    bounds: Ints
    weights: Floats  # of the sets
    rings: Ints
    starts: Floats
    lengths: Floats


class _Alarms(NamedTuple):
    """Each ring's alarms lie between two `bounds`."""

    bounds: Ints
    places: Floats


class _Rings:
    """The streams, each with its end joined to its start, and the members of some faults on them.

    A ring starts after the detector's warm-up, since no alarm could come before.
    """

    def __init__(self, exposure: Exposure, faults: Ints, warmup: float) -> None:
        self._exposure, self._starts = exposure, np.maximum(exposure.starts, warmup)
        self._lengths = np.maximum(exposure.stops - self._starts, _NO_LENGTH)
        members = np.isin(exposure.member_faults, faults)
        self._faults = faults.searchsorted(exposure.member_faults[members])
        self._rings, self._ages = exposure.member_streams[members], exposure.member_ages[members]

    @property
    def keep_to_a_schedule(self) -> bool:
        """Whether more than half of the faults begin at about one age."""
        ages, half = np.sort(self._ages), len(self._ages) // 2
        narrowest = (ages[half:] - ages[: len(ages) - half]).min()
        return bool(narrowest <= _ONE_AGE * np.median(self._exposure.stops[self._rings]))

    def watching(self, waits: Floats) -> tuple[Floats, Floats]:
        """For each fault: its rings' normal time, and the share of them that is that or a wait."""
        normal = (self._exposure.normal - (self._starts - self._exposure.starts)).clip(min=0)
        at_risk = normal + np.bincount(self._rings, waits[self._faults], len(normal))
        shares = (at_risk / self._lengths).clip(_NO_LENGTH, 1)[self._rings]
        mean_shares = np.bincount(self._faults, shares) / np.bincount(self._faults)
        return np.bincount(self._faults, normal[self._rings]).astype(np.float64), mean_shares

    def windows(self, lengths: Floats, sets: Ints, weights: Floats) -> _Windows:
        """Each fault has one of the `lengths` on all its streams, and is in one of the `sets`."""
        members = sets[self._faults].argsort(kind="stable")
        faults, rings = self._faults[members], self._rings[members]
        starts = (self._ages[members] - self._starts[rings]) % self._lengths[rings]
        bounds = sets[faults].searchsorted(np.arange(len(weights) + 1))
        return _Windows(bounds, weights, rings, starts, lengths[faults])

    def chances(self, windows: _Windows, alarms: Bools) -> Floats:
        """How often these alarms hit each set. Its true place counts as one more try."""
        hits, _ = self._moved(windows, alarms)
        return (hits + 1) / (_MOVES + 1)

    def dispersion(self, windows: _Windows) -> float:
        """How many times more the weight that is hit varies, than if each set moved by itself.

        Only false alarms can show that, since detections line up with the faults anyway.
        """
        hits, crowds = self._moved(windows, self._exposure.alarm_effects == FALSE)
        if_separate = (hits / _MOVES * (1 - hits / _MOVES)) @ windows.weights
        return max(float(crowds.var() / if_separate), 1) if if_separate else 1

    def _moved(self, windows: _Windows, chosen: Bools) -> tuple[Floats, Floats]:
        """Gives the number of moves at which each set is hit, and the weight hit at each move."""
        rings = self._exposure.alarm_streams[chosen]
        alarms = _Alarms(
            rings.searchsorted(np.arange(len(self._lengths) + 1)),
            (self._exposure.alarm_ages[chosen] - self._starts[rings]).clip(min=0),
        )
        hits, crowds = np.zeros(len(windows.weights)), np.zeros(_MOVES)
        stride = self._lengths[self._rings].max() / (_MOVES + 1)  # once round the longest ring
        _move(windows, alarms, self._lengths, stride, np.empty(_MOVES, bool), hits, crowds)
        return hits, crowds


@kernel
def _move(
    windows: _Windows,
    alarms: _Alarms,
    ring_lengths: Floats,
    stride: float,
    is_hit: Bools,
    hits: Floats,
    crowds: Floats,
) -> None:
    """Moves all the windows together, a `stride` at a time. `is_hit` is working space."""
    for number, weight in enumerate(windows.weights):
        is_hit[:] = False
        for window in range(windows.bounds[number], windows.bounds[number + 1]):
            ring = windows.rings[window]
            places = alarms.places[alarms.bounds[ring] : alarms.bounds[ring + 1]]
            if len(places):
                start, length = windows.starts[window], windows.lengths[window]
                _mark_hits(places, ring_lengths[ring], start, length, stride, is_hit)
        count = 0
        for move in range(len(is_hit)):
            count += is_hit[move]
            crowds[move] += weight * is_hit[move]
        hits[number] = count


@inlined
def _mark_hits(
    alarms: Floats, length: float, start: float, window: float, stride: float, is_hit: Bools
) -> None:
    """Moves a window round one ring, and marks the moves at which it holds an alarm."""
    following, stride = 0, stride % length
    for move in range(len(is_hit)):
        start += stride
        if start >= length:
            start, following = start - length, 0
        while following < len(alarms) and alarms[following] <= start:
            following += 1
        alarm = alarms[following] if following < len(alarms) else alarms[0] + length
        is_hit[move] |= alarm <= start + window
