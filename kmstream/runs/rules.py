"""The run rules. Every interface gets its runs from `write_episode`.

1. A clean run starts with the stream, after a false alarm, or on a return to normal. Its duration
   includes the alarmed sample.
2. An alarm in a clean run is an event. A change or the stream's end censors the run. An empty run
   is no run.
3. A change starts a delay, and the first alarm from there on is an event. A recovery, another
   change, the stream's end or `max_delay` censors it at the last sample watched.
4. Runs still open count, censored at their present age.
5. A fault lasts until its recovery. A shift is also normal once detected, or past `max_delay`.
6. The `settle` samples after a return to normal count for nothing, and so do a stream's first
   `skip`, with any change among them.
7. With `runs="first"`, a detector's stream ends at its first alarm.
8. What was not watched adds nothing to any duration: everything here is in ages (see `history`).
   A change that is over before anything is watched has no delay, unless it lay in an outage. Then
   it is missed.
9. At one position a recovery comes before a change. Alone, a recovery does nothing.
10. Of an alarm that stands, only the raise is an alarm. Normal time until it has cleared is not
    clean, but is counted as standing. A change under it is detected only by a new raise.
11. The `lead` before a change is not clean, and the first alarm in it detects the change with a
    delay of 0. A lead reaches back only over normal time.
12. An incident that several streams share has one delay for them all (see `joint`).

An *episode* lasts from one change to the next; the first starts with the stream.
"""

from typing import NamedTuple

from kmstream.compiled import Ints, inlined
from kmstream.runs.clock import NEVER, length_ticks
from kmstream.runs.history import (
    age_after,
    age_of,
    alarmed,
    code_before,
    code_of,
    first_alarm,
    next_answer,
    signals_before,
)
from kmstream.runs.outcomes import (
    ALARMED,
    CLEAN,
    CUT,
    EARLY,
    ENDED,
    OPEN,
    SHARED,
    STANDING,
    encode,
    key_of,
)
from kmstream.runs.settings import Settings
from kmstream.signals import PAUSE, RAISE

UNDECIDED = -1  # see `write_episode`


class RunRules(NamedTuple):
    """The settings as compiled code takes them, with lengths in ticks."""

    timed: bool = False
    shifts: bool = False
    first_only: bool = False
    max_delay: int = NEVER
    settle: int = 0
    lead: int = 0
    skip: int = 0  # With `running`, what is skipped is not even watched, and so has no age.
    shared: bool = False  # whether to count only from where the last detector joined each stream


def rules_of(settings: Settings) -> RunRules:
    timed, max_delay = settings.timed, settings.max_delay
    return RunRules(
        timed=timed,
        shifts=settings.changes == "shift",
        first_only=settings.runs == "first",
        max_delay=NEVER if max_delay is None else length_ticks(max_delay, timed),
        settle=length_ticks(settings.settle, timed),
        lead=length_ticks(settings.lead, timed),
        skip=0 if settings.running else length_ticks(settings.skip, timed),
    )


class Episode(NamedTuple):
    """The ages that shape an episode, as far as they are known at some moment."""

    label: int  # the change's number among its stream's labels; -1 in the first episode
    kind: int  # CLEAN in the first episode
    lead: int  # where the change's lead starts
    change: int
    recovery: int  # NEVER if there is none
    next_lead: int  # NEVER until the next change's lead has begun
    end: int
    changed: bool  # whether another change ended the episode
    ended: bool  # whether the stream has ended
    unseen: bool  # whether the change came and went in an outage
    counted_from: int  # Nothing before this age is scored.


class Delay(NamedTuple):
    """What became of an episode's change, for one detector."""

    outcome: int
    stop: int  # the age after the delay's last sample
    normal: int  # the age at which normal time resumes
    early: bool  # An alarm in the lead detected the change, and `stop` is the age after that alarm.


class Written(NamedTuple):
    """The runs that the rules write. Only a trace needs `places`, which is otherwise empty."""

    keys: Ints
    places: Ints  # for each run: the ages at which it starts and stops, and its episode's label


@inlined
def write_episode(
    signals: Ints,
    episode: Episode,
    normal: int,
    since: int,
    rules: RunRules,
    cell: int,
    out: Written,
    count: int,
) -> tuple[int, int, int]:
    """Writes one detector's runs in an episode, except those that were over before `since`.

    `normal` is the age at which normal time resumed in the episode before, and `count` is the
    number of runs in `out`. Returns the new count, this episode's `normal`, and the age at which
    the open clean run started. That age is NEVER if no clean run can start without a new signal or
    label, and UNDECIDED while a delay or a standing alarm is still growing older.
    """
    final_alarm = first_alarm(signals) if rules.first_only else len(signals)
    end = watched_until(signals, final_alarm, episode.end)

    delay = Delay(ALARMED, 0, rules.skip, False)  # The first episode has no change to wait for.
    if episode.kind != CLEAN:
        delay = delay_in(signals, episode, normal, end, rules)
        if (
            delay.stop >= since
            and episode.change >= episode.counted_from
            and episode.kind != SHARED
        ):
            count = _write_delay(delay, episode, rules, cell, out, count)
            at = episode.change
            if episode.unseen and not delay.early and watches(signals, at, final_alarm):
                count = _write(
                    out, count, key_of(cell, episode.kind, 0, CUT), at, at, episode.label
                )

    start, stop = max(delay.normal, episode.counted_from), min(end, episode.next_lead)
    count, start = _write_normal_time(signals, episode, start, stop, since, rules, cell, out, count)
    if final_alarm < len(signals):
        start = NEVER
    elif delay.outcome == OPEN:
        start = UNDECIDED
    return count, delay.normal, start


@inlined
def delay_in(signals: Ints, episode: Episode, normal: int, end: int, rules: RunRules) -> Delay:
    """Finds what became of an episode's change, in a detector's signals up to the age `end`."""
    # This is the outcome if no signal answers the change.
    stop = min(episode.recovery, episode.change + rules.max_delay + 1)
    if episode.changed or stop <= end:
        outcome = CUT
    elif episode.ended:
        outcome = ENDED
    else:
        outcome = OPEN
    stop = min(stop, end)

    early = len(signals)
    if rules.lead:
        early = alarm_between(signals, max(episode.lead, normal), min(episode.change, end))
    at_change = signals_before(signals, episode.change)
    answer = next_answer(signals, at_change)
    if early < len(signals):
        outcome, stop = ALARMED, age_of(signals[early, 0]) + 1
    elif code_before(signals, at_change) == PAUSE:
        outcome, stop = OPEN, episode.change
    elif answer < len(signals) and age_of(signals[answer, 0]) < stop:
        outcome = ALARMED if alarmed(signals[answer, 0]) else OPEN
        stop = age_after(signals[answer, 0])

    over = max(stop, episode.change) if rules.shifts else episode.recovery
    return Delay(outcome, stop, max(over + rules.settle, rules.skip), early < len(signals))


@inlined
def alarm_between(signals: Ints, start: int, stop: int) -> int:
    """The index of the first alarm between these ages, or the index past the last signal."""
    index = next_answer(signals, signals_before(signals, start)) if start < stop else len(signals)
    while index < len(signals) and age_of(signals[index, 0]) < stop:
        if alarmed(signals[index, 0]):
            return index
        index = next_answer(signals, index + 1)
    return len(signals)


@inlined
def watched_until(signals: Ints, final_alarm: int, end: int) -> int:
    """The age `end`, or the one after the alarm that stopped the detector, if that is earlier."""
    if final_alarm < len(signals):
        return min(end, int(age_of(signals[final_alarm, 0])) + 1)
    return end


@inlined
def watches(signals: Ints, age: int, final_alarm: int) -> bool:
    """Whether a detector is neither paused at this age, nor stopped by an earlier alarm."""
    is_paused = code_before(signals, signals_before(signals, age + 1)) == PAUSE
    return not is_paused and final_alarm >= signals_before(signals, age)


@inlined
def _write_delay(
    delay: Delay, episode: Episode, rules: RunRules, cell: int, out: Written, count: int
) -> int:
    start, stop, label = episode.change, delay.stop, episode.label
    if delay.early:
        count = _write(out, count, key_of(cell, episode.kind, 0, ALARMED), start, stop, label)
        return _write(out, count, key_of(cell, EARLY, 0, ALARMED), start, stop, label)
    if stop <= start:
        return count
    # A miss is rounded down, so that it is not at risk at the very time of its recovery.
    duration = encode(stop - 1 - start, rules.timed, delay.outcome != ALARMED)
    key = key_of(cell, episode.kind, duration, delay.outcome)
    return _write(out, count, key, start, stop, label)


@inlined
def _write_normal_time(
    signals: Ints,
    episode: Episode,
    start: int,
    stop: int,
    since: int,
    rules: RunRules,
    cell: int,
    out: Written,
    count: int,
) -> tuple[int, int]:
    """Writes the normal time from `start` to `stop`, cut into runs at the signals.

    Each signal says whether the time after it is clean, standing or not watched. Returns the new
    count, and the start of the open clean run as `write_episode` describes it.
    """
    index = signals_before(signals, max(start, since))
    code = code_before(signals, index)
    if index:
        start = max(start, age_after(signals[index - 1, 0]))
    while True:
        is_last = index == len(signals) or age_of(signals[index, 0]) >= stop
        if is_last:
            until = stop
            outcome = CUT if episode.next_lead < NEVER else OPEN
        else:
            until = age_after(signals[index, 0])
            outcome = ALARMED if alarmed(signals[index, 0]) else OPEN
        if until > start and code != PAUSE:
            kind = CLEAN
            if code == RAISE:
                kind, outcome = STANDING, OPEN
            key = key_of(cell, kind, encode(until - start, rules.timed, False), outcome)
            count = _write(out, count, key, start, until, episode.label)
        if is_last:
            break
        start, code = until, code_of(signals[index, 0])
        index += 1
    if code == PAUSE or start >= NEVER:
        return count, NEVER
    return count, UNDECIDED if code == RAISE else start


@inlined
def _write(out: Written, count: int, key: int, start: int, stop: int, label: int) -> int:
    out.keys[count] = key
    if len(out.places):
        out.places[count, 0], out.places[count, 1], out.places[count, 2] = start, stop, label
    return count + 1
