"""Applies the run rules to stretches of the streams' histories.

The runs as of an age depend only on what came before it, so a stretch contributes the runs as of
its end less the runs as of its start. That one difference serves new samples, late labels and
recent windows.
"""

import numpy as np

from kmstream.compiled import Ints, inlined, kernel
from kmstream.runs.clock import NEVER
from kmstream.runs.history import (
    History,
    age_at,
    label_age,
    labels_before,
    lead_age,
    next_answer,
    seek_change,
    signals_before,
    signals_of,
)
from kmstream.runs.outcomes import (
    ALARMED,
    CLEAN,
    OPEN,
    cell_of,
    detector_of,
    duration_of,
    encode,
    key_of,
    kind_of,
    outcome_of,
)
from kmstream.runs.ragged import count_below, items
from kmstream.runs.records import KEY, KIND, age_of, is_change, position_of
from kmstream.runs.rules import (
    UNDECIDED,
    Episode,
    RunRules,
    Written,
    delay,
    early_alarm,
    episode,
)

ROW, DETECTOR, SINCE, UNTIL = range(4)  # a stretch's columns; the last two are ages
EVERY_DETECTOR = -1


def stretches_of(
    rows: Ints, since: Ints | int, until: Ints | int, detector: int = EVERY_DETECTOR
) -> Ints:
    table = np.empty((len(rows), 4), np.int64)
    table[:, ROW], table[:, DETECTOR] = rows, detector
    table[:, SINCE], table[:, UNTIL] = since, until
    return table


@kernel
def differences(
    history: History,
    rules: RunRules,
    stretches: Ints,
    out: Written,
    bounds: Ints,
    normals: Ints | None,
) -> int:
    """Writes what each stretch adds to the runs. Returns how many stretches had room.

    `bounds` takes the range of each stretch's runs, apart from those that only grew older.
    `normals` is working space for a lead, by detector. With None, a lead is not compiled.
    """
    count = 0
    for number in range(len(stretches)):
        stretch = stretches[number]
        row, since, until = stretch[ROW], stretch[SINCE], stretch[UNTIL]
        first, last = detectors_of(history, stretch)
        most = 2 * (2 * len(items(history.labels, row)) + 2) * (last - first)
        if count + most > len(out.keys):
            return number
        stream, busy = history.streams[row], False
        plain = not len(out.places) and until <= _next_event(history, rules, row, since)
        joined = stream["joined"] if rules.shared else 0
        lulls, group = history.lulls[row], stream["group"]
        for detector in range(first, last):
            lull = lulls[detector]
            if not (plain and _is_lull(lull, since)):
                most += 2 * len(signals_of(history, row, detector))
                busy = True
            elif lull > 0:  # one clean run has grown older
                cell, start = cell_of(detector, group), max(lull - 1, joined)
                out.keys[count] = _open_run(cell, until - start, rules)
                out.keys[count + 1] = _open_run(~cell, since - start, rules)
                count += (until > start) + (since > start)
        if busy and count + most > len(out.keys):
            return number
        bounds[number, 0] = count
        if busy:
            count = _follow(history, rules, stretch, plain, out, count, normals)
        bounds[number, 1] = count
    return len(stretches)


@inlined
def _follow(
    history: History,
    rules: RunRules,
    stretch: Ints,
    plain: bool,
    out: Written,
    count: int,
    normals: Ints | None,
) -> int:
    """Writes a stretch's difference; if it is `plain`, only for the detectors not in a lull."""
    row, since, until = stretch[ROW], stretch[SINCE], stretch[UNTIL]
    (first, last), stream = detectors_of(history, stretch), history.streams[row]
    opening = seek_change(items(history.labels, row), labels_before(history, row, since) - 1, -1)
    for side in range(2):
        now, inverse = (until, 0) if side else (since, -1)  # an inverted cell takes runs back
        label, going = opening, now > 0
        while going:
            it, label = episode_at(history, rules, row, label, now)
            going = it.next_lead < NEVER
            for detector in range(first, last):
                if plain and _is_lull(history.lulls[row, detector], since):
                    continue
                signals, normal = signals_of(history, row, detector), 0
                if normals is not None:
                    normal = normals[detector]
                    if it.label == opening:
                        normal = normal_before(history, rules, row, signals, opening)
                cell = cell_of(detector, stream["group"]) ^ inverse
                count, normal, start = episode(signals, it, normal, since, rules, cell, out, count)
                if normals is not None:
                    normals[detector] = normal
                if now == stream["counted"] and not going and not rules.shared:
                    history.lulls[row, detector] = _lull(signals, start, now)
    return count


@inlined
def episode_at(
    history: History, rules: RunRules, row: int, label: int, now: int
) -> tuple[Episode, int]:
    """The episode that change number `label` starts, as of the age `now`, and the next change."""
    labels, stream = items(history.labels, row), history.streams[row]
    following, present = seek_change(labels, label + 1, 1), min(now, stream["watched"])
    change = label_age(history, row, label) if label >= 0 else 0
    recovery = label_age(history, row, label + 1) if label + 1 < following else NEVER
    end = label_age(history, row, following)
    next_lead = lead_age(history, row, following, rules.lead) if rules.lead else end
    return Episode(
        label,
        labels[label, KIND] if label >= 0 else CLEAN,
        lead_age(history, row, label, rules.lead) if rules.lead and label >= 0 else change,
        change,
        recovery if recovery < present else NEVER,
        next_lead if next_lead < present else NEVER,
        min(end, present),
        end < present,
        now > stream["watched"],
        max(rules.skip, stream["joined"] * rules.shared),
    ), following


@kernel
def normal_before(history: History, rules: RunRules, row: int, signals: Ints, label: int) -> int:
    """Where normal time resumed for a detector in the episode before change number `label`.

    A shift that is detected early is normal sooner, which can let the next lead reach an alarm.
    So this starts from the last shift with no alarm in its lead.
    """
    labels, normal = items(history.labels, row), rules.skip
    earlier = seek_change(labels, label - 1, -1)
    while rules.shifts and earlier >= 0:
        lead, change = lead_age(history, row, earlier, rules.lead), label_age(history, row, earlier)
        if early_alarm(signals, lead, change) == len(signals):
            break
        earlier = seek_change(labels, earlier - 1, -1)
    earlier = seek_change(labels, max(earlier, 0), 1)
    while earlier < label:
        it, earlier = episode_at(history, rules, row, earlier, NEVER)
        normal = delay(signals, it, normal, it.end, rules).normal
    return normal


@inlined
def detectors_of(history: History, stretch: Ints) -> tuple[int, int]:
    only = stretch[DETECTOR]
    return (0, history.detectors) if only == EVERY_DETECTOR else (only, only + 1)


@inlined
def _next_event(history: History, rules: RunRules, row: int, since: int) -> int:
    """The first age from `since` with a label, a lead or the last sample's end."""
    label = labels_before(history, row, since)
    age = min(history.streams[row]["watched"], label_age(history, row, label))
    if rules.lead:
        change = seek_change(items(history.labels, row), label, 1)
        return min(age, lead_age(history, row, change, rules.lead))
    return int(age)


@inlined
def _open_run(cell: int, age: int, rules: RunRules) -> int:
    return key_of(cell, CLEAN, encode(age, rules.timed, False), OPEN)


@inlined
def _is_lull(lull: int, since: int) -> bool:
    return 0 < abs(lull) <= since + 1


@inlined
def _lull(signals: Ints, start: int, now: int) -> int:
    """See `History.lulls`. `start` is where `episode` says that the open clean run started."""
    if start == UNDECIDED or signals_before(signals, now) < len(signals):
        return 0
    return ~now if start >= NEVER else start + 1 if start <= now else 0


@kernel
def sum_false_alarms(
    history: History,
    timed: bool,
    stretches: Ints,
    runs: Ints,
    bounds: Ints,
    sign: int,
    by_row: Ints,
    unchanged: Ints,
) -> None:
    """Keeps the LB baseline: false alarms' count and duration, in streams with no change."""
    for number in range(len(stretches)):
        row = stretches[number, ROW]
        stream = history.streams[row]
        change = label_age(history, row, seek_change(items(history.labels, row), 0, 1))
        changed = change < min(stream["counted"], stream["watched"])
        if changed != stream["changed"]:
            stream["changed"] = changed
            for detector in range(history.detectors):
                for part in range(2):
                    moved = by_row[row, detector, part]
                    unchanged[stream["group"], detector, part] += -moved if changed else moved
        for run in runs[bounds[number, 0] : bounds[number, 1]]:
            if run >= 0 and outcome_of(run) == ALARMED and kind_of(run) == CLEAN:
                detector = detector_of(run)
                for part, amount in enumerate((sign, sign * duration_of(run, timed))):
                    by_row[row, detector, part] += amount
                    unchanged[stream["group"], detector, part] += 0 if changed else amount


@kernel
def reach(history: History, rules: RunRules, row: int, key: int, stretches: Ints) -> None:
    """The stretch, for each detector, outside which the label `key` makes no difference.

    With or without it, the stream is normal by the time that a change there would be over, and
    the next alarm or change then starts the same run in both. A lead carries on past that change.
    """
    labels, stream = items(history.labels, row), history.streams[row]
    age = age_at(items(history.spans, row), stream["watched"], position_of(key) - rules.lead)
    before, after = count_below(labels, KEY, key), count_below(labels, KEY, key + 1)
    idle = not is_change(key) and not (before and is_change(labels[before - 1, KEY]))
    following = seek_change(labels, after, 1)
    recovery = label_age(history, row, after) if after < following else NEVER
    end = label_age(history, row, following)
    it = Episode(before, CLEAN, age, age, recovery, end, end, True, True, 0)
    for detector in range(history.detectors):
        signals = signals_of(history, row, detector)
        normal = delay(signals, it, 0, end, rules).normal
        index = next_answer(signals, signals_before(signals, normal))
        last = min(end, age_of(signals[index, 0]) if index < len(signals) else NEVER)
        stretch = stretches[detector]
        stretch[ROW], stretch[DETECTOR], stretch[SINCE] = row, detector, age
        stretch[UNTIL] = age if idle else min(NEVER if rules.lead else last + 1, stream["counted"])
