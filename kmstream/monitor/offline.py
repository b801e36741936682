"""Scores from finished sequences, each with its first alarm and at most one change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmstream.caching import cached_property
from kmstream.compiled import Bools, Floats, Ints, inlined, kernel
from kmstream.monitor.scores import Scores
from kmstream.runs.clock import NEVER
from kmstream.runs.history import signal_at
from kmstream.runs.outcomes import ALARMED, CLEAN, NO_RUNS, OPEN, PLAIN_CHANGE, Outcomes, tabulate
from kmstream.runs.rules import Episode, RunRules, Written, write_episode
from kmstream.runs.tally import Tally
from kmstream.signals import ALARM
from kmstream.survival import Estimate, RiskSet

Indices = ArrayLike | Sequence[float | None]
Order = NDArray[np.uint32]  # for each case, the numbers of its sequences

_CHUNK = 16_000
_LONGEST = 1e11
# These are the cases that a sequence can be. Cases 3 to 5 have a change, and then no alarm, an
# alarm after it, or an alarm before it.
_QUIET, _ALARMED, _CHANGED, _BAD = 0, 2, 3, 6
_RULES = RunRules(first_only=True)


@inlined
def _index(value: float) -> int:
    """Reads an index. Returns NEVER for none, and -1 for a value that is no index.

    It has no branches, since the processor could not predict them.
    """
    whole = int(min(value, _LONGEST) if value > 0 else 0)
    none = (value == -1) | (value == np.inf) | (value != value)
    return (whole + 1) * (whole == value) + (NEVER + 1) * none - 1


@kernel
def _read(alarms: Floats, changes: Floats, lengths: Floats, sequences: Ints) -> bool:
    """Writes each sequence's alarm, change, end and case. Returns whether any case is _BAD."""
    is_bad = False
    for number in range(len(lengths)):
        alarm, change = _index(alarms[number]), _index(changes[number])
        end = _index(lengths[number])
        bad = (min(alarm, change, end) < 0) | (end == NEVER) | (end <= alarm) & (alarm < NEVER)
        case = 3 * (change < end) + (alarm < end) + (alarm < min(change, end))
        sequences[0, number], sequences[1, number], sequences[2, number] = alarm, change, end
        sequences[3, number] = _BAD if bad else case
        is_bad |= bad
    return is_bad


@kernel
def _sort(cases: Ints, order: Order, sizes: Ints) -> None:
    """Puts like sequences together, so that the processor can predict the rules' branches."""
    for number in range(len(cases)):
        case = np.uint64(cases[number])
        order[case, np.uint64(sizes[case])] = number
        sizes[case] += 1


@kernel
def _runs(
    sequences: Ints, order: Order, sizes: Ints, signal: Ints, runs: Ints, unchanged: Ints
) -> int:
    """Writes the sequences' runs, and returns their number. `signal` is working space."""
    assert signal.shape == (1, 1)  # This lets the compiler drop the searches among signals.
    count, out = 0, Written(runs, signal[:0])  # The compiler then sees that no place is wanted.
    # With the case a constant, little is left of the rules for a sequence with no change.
    for number in order[_QUIET, : sizes[_QUIET]]:
        count = _clean_run(signal[:0], NEVER, sequences[2, number], out, count)
    watched = 0
    for number in order[_ALARMED, : sizes[_ALARMED]]:
        alarm = sequences[0, number]
        signal[0, 0] = signal_at(alarm, ALARM)
        count = _clean_run(signal[:1], NEVER, alarm + 1, out, count)
        watched += alarm + 1
    unchanged[0] += sizes[_ALARMED]
    unchanged[1] += watched
    for case in range(_CHANGED, _BAD):
        for number in order[case, : sizes[case]]:
            alarm, change, end = sequences[0, number], sequences[1, number], sequences[2, number]
            signal[0, 0] = signal_at(min(alarm, end), ALARM)
            signals = signal[: int(alarm < end)]
            count = _clean_run(signals, change, change, out, count)
            after = Episode(
                0, PLAIN_CHANGE, change, change, NEVER, NEVER, end, False, True, False, 0
            )
            count = write_episode(signals, after, 0, 0, _RULES, 0, out, count)[0]
    return count


@inlined
def _clean_run(signals: Ints, change: int, end: int, out: Written, count: int) -> int:
    before = Episode(-1, CLEAN, 0, 0, NEVER, change, end, change < NEVER, True, False, 0)
    return write_episode(signals, before, 0, 0, _RULES, 0, out, count)[0]


def _floats(column: Indices) -> Floats:
    if isinstance(column, np.ma.MaskedArray):
        column = np.ma.filled(column.astype(np.float64), np.nan)
    return np.ascontiguousarray(column, np.float64)


def _refusal(number: int, alarm: float, change: float, length: float) -> ValueError:
    none = "or None, NaN, inf or -1 for none"
    if not 0 <= _index(length) < NEVER:
        rule = "a length must be a whole number from 0 to 10^11"
    elif _index(change) < 0:
        rule = f"a change must be an index, {none}"
    else:
        rule = f"an alarm must be an index below the length, {none}"
    given = f"alarm {alarm:g}, change {change:g}, length {length:g}"
    return ValueError(f"sequence {number} ({given}): {rule}")


def score(
    alarms: Indices,
    changes: Indices,
    lengths: Indices,
    convention: Literal["kmstream", "paper"] = "kmstream",
) -> Scores:
    """Scores first alarms, as a `Monitor` with `runs="first"` would.

    Each sequence has the index of its first alarm, the index of its first changed sample, and its
    length. None, NaN, inf or -1 is no alarm or no change. `convention="paper"` exists only to
    reproduce published tables: it counts an alarm on the first changed sample as false.

    >>> scores = score(alarms=[3, None, 7, 9], changes=[None, None, 5, 8], lengths=[10, 6, 10, 10])
    >>> scores.arl.mean, scores.lb_arl, scores.add.mean
    (7.0, 4.0, 1.5)
    """
    if convention not in ("kmstream", "paper"):
        raise ValueError(f'convention must be "kmstream" or "paper", not {convention!r}')
    columns = [_floats(column) for column in (alarms, changes, lengths)]
    if np.asarray(lengths).ndim == 0:
        columns[2] = np.full(len(columns[0]), columns[2][0])
    if columns[0].ndim != 1 or not columns[0].shape == columns[1].shape == columns[2].shape:
        sizes = ", ".join(str(column.size) for column in columns)
        raise ValueError(f"give one alarm, change and length for each sequence, not {sizes}")
    scores = _scores(*columns)  # This checks the sequences too, whatever the convention.
    return _in_the_papers_convention(*columns) if convention == "paper" else scores


def _scores(alarms: Floats, changes: Floats, lengths: Floats) -> Scores:
    tally, unchanged = Tally(), np.zeros(2, np.int64)
    room = min(len(lengths), _CHUNK)
    runs = np.empty(2 * room, np.int64)
    sequences, order = np.empty((4, room), np.int64), np.empty((_BAD, room), np.uint32)
    signal = np.empty((1, 1), np.int64)
    for start in range(0, len(lengths), _CHUNK):
        alarm, change, length = (
            column[start : start + _CHUNK] for column in (alarms, changes, lengths)
        )
        cases, sizes = sequences[3, : len(length)], np.zeros(_BAD, np.int64)
        if _read(alarm, change, length, sequences):
            bad = int(np.argmax(cases == _BAD))
            raise _refusal(start + bad, alarm[bad], change[bad], length[bad])
        _sort(cases, order, sizes)
        tally.add(runs[: _runs(sequences, order, sizes, signal, runs, unchanged)])
    tables = tabulate(*tally.read(), False)
    delays = tables.get((0, 0, PLAIN_CHANGE))
    return Scores(
        "samples",
        tables.get((0, 0, CLEAN), NO_RUNS),
        {None: delays} if delays else {},
        (unchanged.item(0), unchanged.item(1)),
    )


@dataclass(frozen=True, repr=False)
class _PaperScores(Scores):
    """Scores with the horizon and the naive ARL that the paper's own code uses."""

    _naive_arl: float | None = None

    @cached_property
    def arl(self) -> Estimate:
        return _one_step_further(self.clean)

    @cached_property
    def add(self) -> Estimate:
        return _one_step_further(self.delays)

    @property
    def naive_arl(self) -> float | None:
        return self._naive_arl


def _one_step_further(risk: RiskSet) -> Estimate:
    """The authors' horizon is the longest duration + 1, so the censored runs there last 1 more."""
    if not len(risk):
        return risk.estimate()
    counts = risk.counts
    durations = np.append(counts.durations, counts.durations[-1] + 1)
    events, censored = np.append(counts.events, 0), np.append(counts.net, 0)
    censored[-2:] = 0, censored[-2]
    if not censored[-1]:
        return replace(risk.estimate(), horizon=float(durations[-1]))
    return RiskSet.from_counts(durations, events, censored).estimate()


def _in_the_papers_convention(alarms: Floats, changes: Floats, lengths: Floats) -> Scores:
    def table(durations: Floats, events: Bools) -> Outcomes:
        counts = np.zeros((4, len(durations)), np.int64)
        counts[ALARMED], counts[OPEN] = events, ~events
        return Outcomes.gather(durations, counts)

    alarms, changes, lengths = (column[lengths > 0] for column in (alarms, changes, lengths))
    alarms = np.where(alarms >= 0, alarms, np.inf)
    changed = (changes >= 0) & (changes < lengths)
    limits = np.where(changed, changes, lengths - 1)
    delayed = changed & (alarms > limits)
    delays = (np.minimum(alarms, lengths - 1) - changes)[delayed]
    unchanged = alarms[~changed & (alarms < np.inf)]
    early = alarms[alarms < np.where(changed, changes, np.inf)]
    return _PaperScores(
        "samples",
        table(np.minimum(alarms, limits), alarms <= limits),
        {None: table(delays, alarms[delayed] < np.inf)},
        (len(unchanged), int(unchanged.sum())),
        _naive_arl=float(early.mean()) if len(early) else None,
    )
