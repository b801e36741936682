"""The run rules. Every interface gets its runs from `episode`.

1. A clean run starts with the stream, after a false alarm, or on a return to normal. Its duration
   includes the alarmed sample.
2. An alarm in a clean run is an event. A change or the stream's end censors the run. An empty run
   is no run.
3. A change starts a delay, and the first alarm from there on is an event. A recovery, another
   change, the stream's end or `max_delay` censors it at the last sample watched.
4. Runs still open count, censored at their present age.
5. A fault lasts until its recovery. A shift is also normal once detected, or past `max_delay`.
6. The `settle` samples after a return to normal count for nothing.
7. With `runs="first"`, a detector's stream ends at its first alarm.
8. Missing samples add nothing to any duration: all here is in ages (see `history`).
9. At one position a recovery comes before a change. Alone, a recovery does nothing.

An *episode* lasts from one change to the next; the first starts with the stream. The runs as of an
age depend only on what came before that age, so a stretch of history contributes the runs as of
its end less the runs as of its start. That one difference serves new samples, late labels and
recent windows.
"""

from typing import NamedTuple

from kmstream.compiled import Ints, inlined, kernel
from kmstream.runs.clock import NEVER, span_ticks
from kmstream.runs.history import (
    ALARM,
    KEY,
    KIND,
    PAUSE,
    RESUME,
    History,
    age_at,
    first_alarm,
    label_age,
    labels_before,
    seek_change,
    signals_before,
)
from kmstream.runs.outcomes import (
    ALARMED,
    CLEAN,
    CUT,
    DETECTOR_SHIFT,
    DURATION_SHIFT,
    ENDED,
    GROUP_SHIFT,
    KIND_SHIFT,
    OPEN,
    encode,
)
from kmstream.runs.ragged import count_below, items
from kmstream.runs.settings import Settings

EVERY_DETECTOR = -1


class Rules(NamedTuple):
    timed: bool
    shifts: bool
    first_only: bool
    max_delay: int
    settle: int


def rules_of(settings: Settings) -> Rules:
    timed, max_delay = settings.timed, settings.max_delay
    return Rules(
        timed,
        settings.changes == "shift",
        settings.runs == "first",
        NEVER if max_delay is None else span_ticks(max_delay, timed),
        span_ticks(settings.settle, timed),
    )


class Episode(NamedTuple):
    kind: int  # CLEAN for the first, which has no change
    change: int
    recovery: int  # NEVER if there is none
    end: int
    changed: bool  # another change ended it
    ended: bool  # the stream has ended


@inlined
def _delay(signals: Ints, it: Episode, end: int, rules: Rules) -> tuple[int, int, int]:
    """The delay's outcome, the age after its last sample, and the age where clean runs resume."""
    stop = min(it.recovery, it.change + rules.max_delay + 1)
    outcome = CUT if it.changed or stop <= end else ENDED if it.ended else OPEN
    stop = min(stop, end)
    answer = signals_before(signals, it.change)
    if answer and signals[answer - 1, 0] & 3 == PAUSE:
        outcome, stop = OPEN, it.change
    elif answer < len(signals) and signals[answer, 0] >> 2 < stop:
        alarmed = signals[answer, 0] & 3 == ALARM
        outcome, stop = ALARMED if alarmed else OPEN, (signals[answer, 0] >> 2) + alarmed
    return outcome, stop, (stop if rules.shifts else it.recovery) + rules.settle


@inlined
def episode(
    signals: Ints, it: Episode, since: int, rules: Rules, cell: int, runs: Ints, count: int
) -> int:
    """Writes one detector's runs, but for those over before `since`. Returns the new count.

    Keys are made with `cell ^`, so an inverted cell writes runs that are taken back.
    """
    end = it.end
    first = first_alarm(signals) if rules.first_only else len(signals)
    if first < len(signals):
        end = min(end, (signals[first, 0] >> 2) + 1)
    start = 0
    if it.kind != CLEAN:
        outcome, stop, start = _delay(signals, it, end, rules)
        if stop > it.change and stop >= since:
            # Rounded down, a miss is not at risk at the very time of the recovery that ended it.
            code = encode(stop - 1 - it.change, rules.timed, outcome != ALARMED)
            runs[count] = cell ^ (it.kind << KIND_SHIFT | code << DURATION_SHIFT | outcome)
            count += 1
    index = signals_before(signals, max(start, since))
    if index:
        start = max(start, _start_after(signals[index - 1, 0]))
    while index < len(signals) and signals[index, 0] >> 2 < end:
        age, alarmed = signals[index, 0] >> 2, signals[index, 0] & 3 == ALARM
        if age + alarmed > start:
            code = encode(age + alarmed - start, rules.timed, False)
            runs[count] = cell ^ (code << DURATION_SHIFT | (ALARMED if alarmed else OPEN))
            count += 1
        start = _start_after(signals[index, 0])
        index += 1
    if end > start:
        code = encode(end - start, rules.timed, False)
        runs[count] = cell ^ (code << DURATION_SHIFT | (CUT if it.changed else OPEN))
        count += 1
    return count


@inlined
def _start_after(signal: int) -> int:
    return NEVER if signal & 3 == PAUSE else (signal >> 2) + (signal & 3 != RESUME)


@inlined
def _episode_from(history: History, row: int, change: int, now: int) -> tuple[Episode, int]:
    """The episode that label number `change` starts, as of the age `now`, and the next change."""
    labels, watched = items(history.labels, row), history.streams[row]["watched"]
    following = seek_change(labels, change + 1, 1)
    present = min(now, watched)
    end = label_age(history, row, following)
    recovery = label_age(history, row, change + 1) if change + 1 < following else NEVER
    return Episode(
        labels[change, KIND] if change >= 0 else CLEAN,
        label_age(history, row, change) if change >= 0 else 0,
        recovery if recovery < present else NEVER,
        min(end, present),
        end < present,
        now > watched,
    ), following


@kernel
def differences(history: History, rules: Rules, stretches: Ints, runs: Ints, stops: Ints) -> int:
    """Writes what each stretch (row, detector, from age, to age) adds to the runs.

    `stops` takes the count of runs after each stretch. Returns how many stretches had room.
    """
    count = 0
    for number in range(len(stretches)):
        row, only = stretches[number, 0], stretches[number, 1]
        since, until = stretches[number, 2], stretches[number, 3]
        first, last = (0, history.detectors) if only == EVERY_DETECTOR else (only, only + 1)
        labels, lists = items(history.labels, row), row * history.detectors
        most = 2 * (len(labels) + 2) * (last - first)
        for detector in range(first, last):
            most += len(items(history.signals, lists + detector))
        if count + most > len(runs):
            return number
        group = int(history.streams[row]["group"]) << GROUP_SHIFT
        for side in range(2):
            now, inverse = (until, 0) if side else (since, -1)
            change = seek_change(labels, labels_before(history, row, since) - 1, -1)
            going = now > 0
            while going:
                it, change = _episode_from(history, row, change, now)
                for detector in range(first, last):
                    signals = items(history.signals, lists + detector)
                    cell = (detector << DETECTOR_SHIFT | group) ^ inverse
                    count = episode(signals, it, since, rules, cell, runs, count)
                going = it.changed
        stops[number] = count
    return len(stretches)


@kernel
def reach(history: History, rules: Rules, row: int, key: int, stretches: Ints) -> None:
    """The stretch, for each detector, outside which the label `key` makes no difference.

    With or without it, the stream is normal by the time that a change there would be over, and
    the next alarm or change then starts the same run in both.
    """
    labels, stream = items(history.labels, row), history.streams[row]
    age = age_at(items(history.spans, row), stream["watched"], key >> 1)
    before, after = count_below(labels, KEY, key), count_below(labels, KEY, key + 1)
    idle = not key & 1 and not (before and labels[before - 1, KEY] & 1)
    following = seek_change(labels, after, 1)
    recovery = label_age(history, row, after) if after < following else NEVER
    it = Episode(CLEAN, age, recovery, label_age(history, row, following), True, True)
    for detector in range(history.detectors):
        signals = items(history.signals, row * history.detectors + detector)
        index = signals_before(signals, _delay(signals, it, it.end, rules)[2])
        end = min(it.end, signals[index, 0] >> 2 if index < len(signals) else NEVER)
        stretches[detector, 0], stretches[detector, 1], stretches[detector, 2] = row, detector, age
        stretches[detector, 3] = age if idle else min(end + 1, stream["counted"])
