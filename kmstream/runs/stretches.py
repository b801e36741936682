"""Applies the run rules to stretches of the streams' histories.

The runs as of an age depend only on what came before it, so a stretch contributes the runs as of
its end less the runs as of its start. That one difference serves new samples, late labels and
recent windows.
"""

import numpy as np

from kmstream.compiled import Ints, inlined, kernel
from kmstream.runs.clock import NEVER
from kmstream.runs.history import (
    KEY,
    KIND,
    History,
    age_at,
    age_of,
    is_after_outage,
    is_change,
    label_age,
    labels_before,
    lead_age,
    next_answer,
    position_of,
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
from kmstream.runs.rules import (
    UNDECIDED,
    Episode,
    RunRules,
    Written,
    alarm_between,
    delay_in,
    write_episode,
)

ROW, DETECTOR, SINCE, UNTIL = range(4)  # These are a stretch's columns. The last two are ages.
EVERY_DETECTOR = -1


def stretches_of(
    rows: Ints, since: Ints | int, until: Ints | int, detector: int = EVERY_DETECTOR
) -> Ints:
    table = np.empty((len(rows), 4), np.int64)
    table[:, ROW], table[:, DETECTOR] = rows, detector
    table[:, SINCE], table[:, UNTIL] = since, until
    return table


@kernel
def write_differences(
    history: History,
    rules: RunRules,
    stretches: Ints,
    out: Written,
    bounds: Ints,
    normals: Ints | None,
) -> int:
    """Writes what each stretch adds to the runs. Returns how many stretches had room in `out`.

    `bounds` takes the range of each stretch's runs in `out`, without those that only grew older.
    `normals` is working space for a lead, by detector. If it is None, numba leaves the code for a
    lead out.
    """
    count = 0
    for number in range(len(stretches)):
        stretch = stretches[number]
        row, since, until = stretch[ROW], stretch[SINCE], stretch[UNTIL]
        first, last = detectors_of(history, stretch)
        most_runs = 2 * (2 * len(items(history.labels, row)) + 2) * (last - first)
        if count + most_runs > len(out.keys):
            return number

        # Where no label or signal has come, one clean run has grown older, which needs no rules.
        stream, needs_rules = history.streams[row], False
        uses_lulls = not len(out.places) and until <= _next_event(history, rules, row, since)
        joined = stream["joined"] if rules.shared else 0
        lulls, group = history.lulls[row], stream["group"]
        for detector in range(first, last):
            lull = lulls[detector]
            if not (uses_lulls and _is_lull(lull, since)):
                most_runs += 2 * len(signals_of(history, row, detector))
                needs_rules = True
            elif lull > 0:
                cell, start = cell_of(detector, group), max(lull - 1, joined)
                out.keys[count] = _open_run(cell, until - start, rules)
                out.keys[count + 1] = _open_run(~cell, since - start, rules)
                count += (until > start) + (since > start)

        if needs_rules and count + most_runs > len(out.keys):
            return number
        bounds[number, 0] = count
        if needs_rules:
            count = _apply_rules(history, rules, stretch, uses_lulls, out, count, normals)
        bounds[number, 1] = count
    return len(stretches)


@inlined
def _apply_rules(
    history: History,
    rules: RunRules,
    stretch: Ints,
    uses_lulls: bool,
    out: Written,
    count: int,
    normals: Ints | None,
) -> int:
    """Takes back the runs as of a stretch's start, and writes those as of its end.

    With `uses_lulls`, the caller has already dealt with the detectors that are in a lull.
    """
    row, since, until = stretch[ROW], stretch[SINCE], stretch[UNTIL]
    stream = history.streams[row]
    first, last = detectors_of(history, stretch)
    opening = seek_change(items(history.labels, row), labels_before(history, row, since) - 1, -1)
    for side in range(2):
        now, inverse = (until, 0) if side else (since, -1)  # An inverted cell takes runs back.
        label, has_more = opening, now > 0
        while has_more:
            episode, label = episode_at(history, rules, row, label, now)
            has_more = episode.next_lead < NEVER
            for detector in range(first, last):
                if uses_lulls and _is_lull(history.lulls[row, detector], since):
                    continue
                signals, normal = signals_of(history, row, detector), 0
                if normals is not None:
                    normal = normals[detector]
                    if episode.label == opening:
                        normal = normal_before(history, rules, row, signals, opening)
                cell = cell_of(detector, stream["group"]) ^ inverse
                count, normal, start = write_episode(
                    signals, episode, normal, since, rules, cell, out, count
                )
                if normals is not None:
                    normals[detector] = normal
                if now == stream["counted"] and not has_more and not rules.shared:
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
    is_over = min(recovery, end) == change < present
    episode = Episode(
        label=label,
        kind=labels[label, KIND] if label >= 0 else CLEAN,
        lead=lead_age(history, row, label, rules.lead) if rules.lead and label >= 0 else change,
        change=change,
        recovery=recovery if recovery < present else NEVER,
        next_lead=next_lead if next_lead < present else NEVER,
        end=min(end, present),
        changed=end < present,
        ended=now > stream["watched"],
        unseen=is_over and is_after_outage(items(history.spans, row), change),
        counted_from=max(rules.skip, stream["joined"] if rules.shared else 0),
    )
    return episode, following


@kernel
def normal_before(history: History, rules: RunRules, row: int, signals: Ints, label: int) -> int:
    """The age at which normal time resumed for a detector, before change number `label`.

    A shift that is detected early is normal sooner, which can let the next lead reach an alarm.
    So this starts from the last shift with no alarm in its lead.
    """
    labels, normal = items(history.labels, row), rules.skip
    earlier = seek_change(labels, label - 1, -1)
    while rules.shifts and earlier >= 0:
        lead, change = lead_age(history, row, earlier, rules.lead), label_age(history, row, earlier)
        if alarm_between(signals, lead, change) == len(signals):
            break
        earlier = seek_change(labels, earlier - 1, -1)
    earlier = seek_change(labels, max(earlier, 0), 1)
    while earlier < label:
        episode, earlier = episode_at(history, rules, row, earlier, NEVER)
        normal = delay_in(signals, episode, normal, episode.end, rules).normal
    return normal


@inlined
def detectors_of(history: History, stretch: Ints) -> tuple[int, int]:
    """The range of detectors that a stretch is for."""
    detector = stretch[DETECTOR]
    return (0, history.detectors) if detector == EVERY_DETECTOR else (detector, detector + 1)


@inlined
def _next_event(history: History, rules: RunRules, row: int, since: int) -> int:
    """The first age from `since` on at which a label lies, a lead starts or the samples end."""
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
    """Whether there is a lull, and it had begun by the age `since`."""
    return 0 < abs(lull) <= since + 1


@inlined
def _lull(signals: Ints, start: int, now: int) -> int:
    """A value for `History.lulls`. `start` is the open clean run's, from `write_episode`."""
    if start == UNDECIDED or signals_before(signals, now) < len(signals):
        return 0
    if start >= NEVER:
        return ~now
    return start + 1 if start <= now else 0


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
    """Keeps the count and the summed duration of false alarms, for the LB baseline.

    `by_row` has them for each stream, and `unchanged` for each group's streams with no change. So
    a stream's sums leave `unchanged` when it gets a change, and return if that is withdrawn.
    """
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
def find_reach(history: History, rules: RunRules, row: int, key: int, stretches: Ints) -> None:
    """Writes the stretch, for each detector, outside which the label `key` makes no difference.

    With or without the label, the stream is normal by the time that a change there would be over,
    and the next alarm or change then starts the same run in both cases. With a lead, the label's
    effect can carry on past that change, so the stretch goes on to the present.
    """
    labels, stream = items(history.labels, row), history.streams[row]
    age = age_at(items(history.spans, row), stream["watched"], position_of(key) - rules.lead)
    before, after = count_below(labels, KEY, key), count_below(labels, KEY, key + 1)
    is_lone_recovery = not is_change(key) and not (before and is_change(labels[before - 1, KEY]))
    following = seek_change(labels, after, 1)
    recovery = label_age(history, row, after) if after < following else NEVER
    end = label_age(history, row, following)
    episode = Episode(before, CLEAN, age, age, recovery, end, end, True, True, False, 0)
    for detector in range(history.detectors):
        signals = signals_of(history, row, detector)
        normal = delay_in(signals, episode, 0, end, rules).normal
        index = next_answer(signals, signals_before(signals, normal))
        last = min(end, age_of(signals[index, 0]) if index < len(signals) else NEVER)
        stretch = stretches[detector]
        stretch[ROW], stretch[DETECTOR], stretch[SINCE] = row, detector, age
        if is_lone_recovery:
            stretch[UNTIL] = age
        else:
            stretch[UNTIL] = min(NEVER if rules.lead else last + 1, stream["counted"])
