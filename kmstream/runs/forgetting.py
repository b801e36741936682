"""Bounds each stream's history. What is forgotten stays counted, but can no longer be revised.

There are two bounds. A stream's labels and gaps set its *floor*, before which it forgets
everything. Each detector's signals set a floor for that detector alone, so that a noisy one costs
the others nothing.
"""

from kmstream.compiled import Ints, inlined, kernel
from kmstream.runs.clock import NEVER
from kmstream.runs.history import (
    AGE,
    FORGOTTEN,
    PINNED,
    SPANS_PER_ALARM,
    History,
    age_of,
    alarmed,
    code_of,
    detector_floor,
    first_alarm,
    is_answer,
    label_age,
    labels_before,
    lead_age,
    next_answer,
    seek_change,
    signal_at,
    signals_before,
    signals_of,
)
from kmstream.runs.ragged import count_below, cut, items
from kmstream.runs.rules import RunRules, alarm_between
from kmstream.runs.stretches import ROW, SINCE, detectors_of, normal_before
from kmstream.signals import PAUSE


@kernel
def survey_signals(history: History, row: int) -> tuple[int, int]:
    """Returns the most signals that any of a stream's detectors holds, and their lowest floor."""
    most, lowest = 0, NEVER
    for detector in range(history.detectors):
        signals = signals_of(history, row, detector)
        most, lowest = max(most, len(signals)), min(lowest, detector_floor(signals))
    return most, lowest


@kernel
def forget_old_signals(history: History, rules: RunRules, row: int, keep: int, edge: int) -> None:
    """Leaves each detector its last `keep` signals, and all from the age `edge` on.

    The newest of the other signals stays too, behind a pause, so that the rules take the detector
    to have begun watching there.
    """
    for detector in range(history.detectors):
        signals = signals_of(history, row, detector)
        if len(signals) <= keep:
            continue
        last = len(signals) - keep - 1 - (code_of(signals[-1, 0]) == PAUSE)
        last = min(last, signals_before(signals, edge) - 1)
        while last > 0 and not _is_fresh_start(history, rules, row, signals, last):
            last -= 1
        if last > 0:
            signals[0, 0] = FORGOTTEN
            cut(history.signals, row * history.detectors + detector, 1, last)


@inlined
def _is_fresh_start(history: History, rules: RunRules, row: int, signals: Ints, index: int) -> bool:
    """Whether the runs after a signal would be the same without the signals before it."""
    age = age_of(signals[index, 0])
    if not is_answer(signals, index) or age < history.streams[row]["floor"]:
        return False
    if rules.first_only and not alarmed(signals[index, 0]) and first_alarm(signals) < index:
        return False
    change = seek_change(items(history.labels, row), labels_before(history, row, age + 1), 1)
    if lead_age(history, row, change, rules.lead) <= age:
        return False
    if rules.shifts and rules.settle:  # Settling may run from a detection that would be forgotten.
        return normal_before(history, rules, row, signals, change) <= max(age + 1, rules.skip)
    return True


@kernel
def count_too_late(history: History, stretches: Ints, counts: Ints) -> None:
    """Counts, by detector, the stretches that begin among its forgotten signals."""
    for stretch in stretches:
        first, last = detectors_of(history, stretch)
        for detector in range(first, last):
            signals = signals_of(history, stretch[ROW], detector)
            counts[detector] += stretch[SINCE] < detector_floor(signals)


@kernel
def oldest_revisable(history: History, row: int, keep: int) -> int:
    """The age from which the stream has at most `keep` labels, and ten times as many spans."""
    age = 0
    spans = items(history.spans, row)
    if len(spans) > keep * SPANS_PER_ALARM:
        age = max(age, spans[len(spans) - keep * SPANS_PER_ALARM, AGE])
    passed = labels_before(history, row, history.streams[row]["watched"])
    if passed > keep:
        age = max(age, label_age(history, row, passed - keep - 1) + 1)
    return age


@kernel
def forget_before(history: History, rules: RunRules, rows: Ints, floors: Ints) -> None:
    """Drops what precedes each stream's new floor, except what later runs depend on."""
    for index, row in enumerate(rows):
        _forget_stream(history, rules, row, floors[index])


@inlined
def _forget_stream(history: History, rules: RunRules, row: int, floor: int) -> None:
    history.streams[row]["floor"] = floor
    labels = items(history.labels, row)
    old_labels = labels_before(history, row, floor)
    change = seek_change(labels, old_labels - 1, -1)
    edge = min(floor, lead_age(history, row, seek_change(labels, old_labels, 1), rules.lead))
    for detector in range(history.detectors):
        _forget_signals(history, rules, row, detector, change, edge)
    # The last change before the floor stays, with its recovery, since its episode may go on.
    kept = min(change + 2, old_labels) if change >= 0 else 0
    for index in range(max(change, 0), kept):
        labels[index, PINNED] = label_age(history, row, index)
    cut(history.labels, row, kept, old_labels)
    cut(history.labels, row, 0, max(change, 0))
    cut(history.spans, row, 0, count_below(items(history.spans, row), AGE, edge) - 1)


@kernel
def _forget_signals(
    history: History, rules: RunRules, row: int, detector: int, change: int, edge: int
) -> None:
    """Drops a detector's signals before the age `edge`.

    It keeps the first alarm, the last signal, and those that decided change number `change`.
    """
    signals, lead, age = signals_of(history, row, detector), 0, 0
    if change >= 0:
        lead = age = label_age(history, row, change)
        if rules.lead:
            normal = normal_before(history, rules, row, signals, change)
            lead = min(age, max(lead_age(history, row, change, rules.lead), normal))
    old, first = signals_before(signals, edge), first_alarm(signals)
    at_lead, at_change = signals_before(signals, lead), signals_before(signals, age)
    answer = min(alarm_between(signals, lead, age), next_answer(signals, at_change))
    if rules.lead:  # A pinned change's lead starts at 0, so earlier signals must move before 0.
        for index in range(at_lead):
            signals[index, 0] = min(signals[index, 0], signal_at(-1, code_of(signals[index, 0])))
    kept = 0
    for index in range(old):
        if index in (first, at_lead - 1, at_change - 1, answer - 1, answer, old - 1):
            signals[kept, 0] = signals[index, 0]
            kept += 1
    cut(history.signals, row * history.detectors + detector, kept, old)
