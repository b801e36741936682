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

MOST_CHANGES = 1000  # Of more than this, only the latest are moved.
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
            normal=clean[streams] + standing[streams],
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
    """Faults that begin at most `apart` from each other share the weight of one."""
    if not len(exposure.onsets):
        return ()
    onsets = exposure.onsets
    faults = np.sort(onsets.argsort(kind="stable")[-MOST_CHANGES:])
    numbers = np.arange(len(faults)) if apart is None else pieces(onsets[faults], apart)
    weights, detected = 1 / np.bincount(numbers)[numbers], exposure.detected[faults]
    waits = exposure.delays[faults] + pooled.lead + pooled.step  # until it was detected or over
    lengths = np.fmin(exposure.lengths[faults], exposure.stops.max()) + pooled.lead
    lengths = np.where(detected, np.maximum(lengths, waits), waits)
    rings, effects = _Rings(exposure, faults, weights, pooled.warmup), exposure.alarm_effects

    anywhere = rings.chances(lengths, np.ones(len(effects), bool))
    # Alarms that follow a detection have no part in its speed, and neither has their time.
    normal, at_risk = rings.watching(waits)
    as_soon = (rings.chances(waits, effects != IGNORED) / at_risk).clip(max=1)
    # Streams with next to no normal time say nothing of their own chance.
    if (is_unknown := normal < waits).any():
        as_soon[is_unknown] = pooled.within(waits[is_unknown])
    if rings.keep_to_a_schedule:  # Moving is then no check on a timer.
        as_soon = np.maximum(as_soon, pooled.within(waits))
        anywhere = np.maximum(anywhere, pooled.within(lengths))

    # Only false alarms can show how far faults depend on each other, as detections line up anyway.
    is_false = effects == FALSE
    return (
        in_whole(anywhere, detected, weights, rings.dispersion(lengths, is_false)),
        *by_speed(as_soon, detected, weights, rings.dispersion(waits, is_false)),
    )


class _Lists(NamedTuple):
    """Lists that are laid end to end. Each lies between two `bounds`."""

    bounds: Ints
    values: Floats


class _Rings:
    """The streams, each with its end joined to its start, and the places of some faults on them.

    A ring starts after the detector's warm-up, since no alarm could come before.
    """

    def __init__(self, exposure: Exposure, faults: Ints, weights: Floats, warmup: float) -> None:
        self._exposure, self._weights = exposure, weights
        self._starts = np.maximum(exposure.starts, warmup)
        self._lengths = np.maximum(exposure.stops - self._starts, _NO_LENGTH)
        members = np.flatnonzero(np.isin(exposure.member_faults, faults))
        members = members[exposure.member_faults[members].argsort(kind="stable")]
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
        return np.bincount(self._faults, normal[self._rings]), mean_shares

    def chances(self, windows: Floats, alarms: Bools) -> Floats:
        """How often each fault's window holds one of these alarms. Its true place is one try."""
        hits, _ = self._moved(windows, alarms)
        return (hits + 1) / (_MOVES + 1)

    def dispersion(self, windows: Floats, alarms: Bools) -> float:
        """How many times more the faults that are hit vary, than if each were moved by itself."""
        hits, crowds = self._moved(windows, alarms)
        if_separate = (hits / _MOVES * (1 - hits / _MOVES)) @ self._weights
        return max(float(crowds.var() / if_separate), 1) if if_separate else 1

    def _moved(self, windows: Floats, chosen: Bools) -> tuple[Floats, Floats]:
        """Gives the number of moves at which each fault is hit, and the weight hit at each move."""
        lengths, rings = self._lengths, self._exposure.alarm_streams[chosen]
        alarms = _Lists(
            rings.searchsorted(np.arange(len(lengths) + 1)),
            (self._exposure.alarm_ages[chosen] - self._starts[rings]).clip(min=0),
        )
        starts = _Lists(
            self._faults.searchsorted(np.arange(len(windows) + 1)),
            (self._ages - self._starts[self._rings]) % lengths[self._rings],
        )
        hits, crowds, is_hit = np.zeros(len(windows)), np.zeros(_MOVES), np.empty(_MOVES, bool)
        _move(starts, self._rings, windows, self._weights, alarms, lengths, is_hit, hits, crowds)
        return hits, crowds


@kernel
def _move(
    starts: _Lists,
    rings: Ints,
    windows: Floats,
    weights: Floats,
    alarms: _Lists,
    lengths: Floats,
    is_hit: Bools,
    hits: Floats,
    crowds: Floats,
) -> None:
    """Moves all the faults together, once round the longest ring. `is_hit` is working space.

    `starts` and `rings` have the place of each fault on each of its streams.
    """
    longest = 0.0
    for ring in rings:
        longest = max(longest, lengths[ring])
    stride = longest / (len(is_hit) + 1)
    for fault, window in enumerate(windows):
        is_hit[:] = False
        for member in range(starts.bounds[fault], starts.bounds[fault + 1]):
            ring = rings[member]
            places = alarms.values[alarms.bounds[ring] : alarms.bounds[ring + 1]]
            if len(places):
                _mark_hits(places, lengths[ring], starts.values[member], window, stride, is_hit)
        for move in range(len(is_hit)):
            hits[fault] += is_hit[move]
            crowds[move] += weights[fault] * is_hit[move]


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
