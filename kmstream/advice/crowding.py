"""Finds false alarms that are probably not false: those just before changes or after recoveries.

Were the labels unrelated to the alarms, an alarm would lie as near to a label as to any other
moment of that stream's normal time. The test counts labels, not alarms, so a burst counts once.
Labels that begin together count as one between them.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betainc, xlogy

from kmstream.compiled import Bools, Floats, Ints
from kmstream.formatting import count, spelled
from kmstream.monitor import Scores
from kmstream.runs.outcomes import ALARMED
from kmstream.runs.trace import Trace
from kmstream.survival.together import pieces

RISK = 0.01  # the chance of each of the two hints, when the labels are unrelated to the alarms
_WINDOWS = 0.5 ** np.arange(2, 11)  # as shares of the mean stretch of normal time
_FEWEST = 3  # a crowd needs this many pieces of evidence with an alarm near them
_LEAST_EXCESS = 2  # and this many times as many as chance would give

_WORDS = {
    "lead": ("before a change", "If incidents are opened after the alarm that found them"),
    "settle": ("after a recovery", "If the signal takes that long to return to normal"),
}


@dataclass(frozen=True)
class Hint:
    """With `setting` at `length`, `alarms` are no longer false. Chance explains `expected`."""

    setting: Literal["lead", "settle"]
    length: float
    alarms: int
    expected: float
    reason: str

    def __str__(self) -> str:
        return self.reason


def hints(scores: Scores) -> list[Hint]:
    """The `lead` and the `settle` that would cover crowds of false alarms, if there are any."""
    trace = scores.trace()
    if np.count_nonzero(trace.clean.outcome == ALARMED) < _FEWEST:
        return []
    normal = _NormalTime(trace, scores.lead, pieces_of(trace.changes.at, scores))
    # On the sample clock, a lead must also cover the alarmed sample itself.
    to_change = normal.left if scores.unit == "seconds" else normal.left + 1
    lead = _hint("lead", scores, normal, normal.next_change, to_change)
    settle = _hint("settle", scores, normal, normal.last_change, normal.passed)
    return [hint for hint in (lead, settle) if hint]


def pieces_of(onsets: Floats, scores: Scores) -> Ints:
    """Each change's piece of evidence. Where streams share no clock, each change is its own."""
    return np.arange(len(onsets)) if scores.apart is None else pieces(onsets, scores.apart)


class _Crowd(NamedTuple):
    reach: float  # how far from the labels it extends
    alarms: int
    expected: float  # how many alarms chance would put there


class _NormalTime:
    """The unbroken stretches of normal time, and where in them each false alarm lies.

    last_change, next_change: for each stretch, the change that bounds it on that side, or -1.
    stretch, passed, left: for each alarm, its stretch, and its distances from the two ends.

    The methods take one side's `changes` or `labelled` stretches, and the alarms' `distances`.
    """

    def __init__(self, trace: Trace, lead: float, change_pieces: Ints) -> None:
        self._pieces = change_pieces
        clean, standing = trace.clean, trace.standing
        streams = np.append(clean.stream, standing.stream)
        starts, stops = np.append(clean.start, standing.start), np.append(clean.stop, standing.stop)
        alarmed = np.append(clean.outcome == ALARMED, np.zeros(len(standing.stream), bool))
        order = np.lexsort((starts, streams))
        streams, starts, stops, alarmed = (
            streams[order],
            starts[order],
            stops[order],
            alarmed[order],
        )
        opens = np.append(True, (streams[1:] != streams[:-1]) | (starts[1:] > stops[:-1]))
        owners, first, last = streams[opens], starts[opens], stops[np.roll(opens, -1)]
        self._lengths, self._streams = last - first, np.unique(owners, return_inverse=True)[1]

        # Complex numbers sort by their real part and then the other: by stream, and then by age.
        members = trace.members
        onsets = np.append(members.stream + 1j * members.age, [-1, np.inf])
        changes, onsets = np.append(members.change, [-1, -1])[onsets.argsort()], np.sort(onsets)
        following = onsets.searchsorted(owners + 1j * last)
        earlier, later = onsets[following - 1], onsets[following]
        ends_in_change = (later.real == owners) & (later.imag - last <= lead + 1e-6)
        self.last_change = np.where(earlier.real == owners, changes[following - 1], -1)
        self.next_change = np.where(ends_in_change, changes[following], -1)

        self.stretch: Ints = (np.cumsum(opens) - 1)[alarmed]
        self._ages = stops[alarmed]
        self.passed, self.left = self._ages - first[self.stretch], last[self.stretch] - self._ages

    def is_crowded(self, changes: Ints, distances: Floats) -> bool:
        """Whether more of the changes have an alarm near them than chance allows.

        A shared incident has one if any of its streams has. A piece's changes share one vote.
        """
        labelled, nearest = changes >= 0, np.full(len(changes), np.inf)
        tested, change_of = np.unique(changes[labelled], return_inverse=True)
        votes = 1 / np.bincount(self._pieces[tested])[self._pieces[tested]]
        np.minimum.at(nearest, self.stretch, distances)
        totals = np.bincount(self._streams, self._lengths).astype(np.float64)
        streams, gaps = self._gaps(totals)
        for window in _WINDOWS * self._lengths.mean():
            covered = np.bincount(streams, gaps.clip(max=window), len(totals)) / totals
            expected = votes @ np.bincount(change_of, covered[self._streams[labelled]]).clip(max=1)
            is_hit = np.bincount(change_of, nearest[labelled] <= window) > 0
            hits = round(float(votes[is_hit].sum()), 6)
            if hits < max(_FEWEST, _LEAST_EXCESS * expected):
                continue
            # This is the binomial chance of as many hits, which need not be a whole number.
            luck = betainc(hits, votes.sum() - hits + 1, expected / votes.sum())
            if luck <= RISK / len(_WINDOWS):
                return True
        return False

    def crowd(self, labelled: Bools, distances: Floats, step: float) -> _Crowd:
        """Finds the distance that most likely parts a high rate of alarms from a low one."""
        near, lengths = np.sort(distances[labelled[self.stretch]]), np.sort(self._lengths[labelled])
        shorter = lengths.searchsorted(near + step)
        wholly_inside = np.append(0, np.cumsum(lengths))[shorter]
        exposed = wholly_inside + (near + step) * (len(lengths) - shorter)
        share = (exposed / self._lengths.sum()).clip(1e-12, 1 - 1e-12)
        total, alarms = len(distances), near.searchsorted(near, "right")
        rest = total - alarms
        fit = xlogy(alarms, alarms / share) + xlogy(rest, rest / (1 - share))
        is_eligible = (alarms > share * total) & (near <= self._lengths.mean() / 2)
        best = np.argmax(np.where(is_eligible, fit, 0))
        return _Crowd(float(near[best]), int(alarms[best]), float(share[best] * total))

    def could_be_a_timer(self, labelled: Bools, distances: Floats, reach: float) -> bool:
        """Whether the crowd keeps to the streams' age, and is at most half of all false alarms."""
        in_crowd = labelled[self.stretch] & (distances <= reach)
        keeps_to_age = self._ages[in_crowd].std() <= distances[in_crowd].std() / 4
        return bool(keeps_to_age and in_crowd.mean() <= 0.5)

    def _gaps(self, totals: Floats) -> tuple[Ints, Floats]:
        """Each alarm's stream, and the normal time to its next, if the stream were a ring."""
        places = (np.cumsum(self._lengths) - self._lengths)[self.stretch] + self.passed
        streams = self._streams[self.stretch]
        following, is_last = np.roll(places, -1), np.diff(streams, append=-1) != 0
        following[is_last] = places[np.roll(is_last, 1)] + totals[streams[is_last]]
        return streams, following - places


def _hint(
    setting: Literal["lead", "settle"],
    scores: Scores,
    normal: _NormalTime,
    changes: Ints,
    distances: Floats,
) -> Hint | None:
    timed, step, labelled = scores.unit == "seconds", scores.step, changes >= 0
    if not normal.is_crowded(changes, distances + step if timed else distances):
        return None
    crowd = normal.crowd(labelled, distances, step)
    if normal.could_be_a_timer(labelled, distances, crowd.reach):
        return None
    # Alarms on the labelled sample itself would otherwise ask for a microsecond.
    reach = max(crowd.reach, step / 2) if timed else crowd.reach
    length = _rounded_up(getattr(scores, setting) + reach, timed)
    (place, cause), text = _WORDS[setting], spelled(length, scores.unit)
    expected = float(f"{crowd.expected:.2g}")
    reason = (
        f"{crowd.alarms:,} of the {count(len(distances), 'false alarm')} came within {text} "
        f"{place}, where chance would put {expected:,g}. {cause}, set {setting} to {text}."
    )
    return Hint(setting, length, crowd.alarms, crowd.expected, reason)


def _rounded_up(length: float, timed: bool) -> float:
    """Rounds up to two digits; on the time clock, of days, hours, minutes or seconds."""
    unit = 1
    if timed:
        length += 1e-6  # an alarm's time must lie inside the length, and not on its edge
        unit = next((seconds for seconds in (86400, 3600, 60) if length >= 2 * seconds), 1)
    digit = 10.0 ** (math.floor(math.log10(length / unit)) - 1)
    return round(math.ceil(round(length / unit / digit, 9)) * digit * unit, 6)
