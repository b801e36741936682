"""A ledger as plain data: named integer arrays, and a few numbers and names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Ints
from kmstream.runs import attendance
from kmstream.runs.history import STREAM
from kmstream.runs.incidents import IncidentList, Span
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import cell_of, detector_of
from kmstream.runs.ragged import Ragged
from kmstream.runs.records import age_of, code_of
from kmstream.runs.settings import Settings
from kmstream.runs.tally import Tally
from kmstream.signals import PAUSE

Arrays = Mapping[str, NDArray[Any]]

_FACTS = ("groups", "kinds", "samples", "missing", "dropped", "ended", "now")
_FACTS_SINCE_FORMAT_2 = ("watched", "joined_step", "attendance", "unended", "taken", "serials")


def dump(ledger: Ledger) -> tuple[dict[str, object], dict[str, NDArray[Any]]]:
    """These are no copies, so the ledger must not change while they are in use."""
    log = ledger.log
    facts = {k: v for k, v in vars(ledger).items() if k in _FACTS + _FACTS_SINCE_FORMAT_2}
    facts["announced"] = [
        [row, change, kind]
        for row, labels in ledger.announced.items()
        for change, kind in labels.items()
    ]
    facts["incidents"] = [
        [row, list(it.loose.items()), it.marked]
        for row, it in vars(ledger).get("incidents", {}).items()  # a pickle of format 1 has none
    ]
    arrays = {name: log.streams[name] for name in log.streams.dtype.names or ()}
    arrays |= {"latest": log.latest, "unchanged": ledger.unchanged}
    arrays["false_alarms"] = ledger.false_alarms
    if hasattr(ledger, "too_late"):  # a pickle of format 1 has none
        arrays["too_late"] = ledger.too_late
    lists = {"spans": log.spans, "labels": log.labels, "signals": log.signals}
    tallies = {"runs": ledger.tally} | ({"shared": ledger.shared} if ledger.shared else {})
    if window := ledger.window:
        facts["window"] = {"seen": window.seen, "steps": list(window.tallies)}
        lists["marks"] = window.marks
        tallies |= {f"step{step}": tally for step, tally in window.tallies.items()}
    for name, ragged in lists.items():
        arrays[f"{name}.lengths"], arrays[name] = ragged.packed()
    for name, tally in tallies.items():
        arrays[name] = np.array(tally.read())
    return facts, arrays


def restore(
    settings: Settings, facts: Mapping[str, Any], arrays: Arrays, sources: Sequence[int]
) -> Ledger:
    """Detector `d` takes the history of stored detector `sources[d]`, or none if that is -1.

    All are left as they were, watching or not, until `attendance` is told who watches now.
    """
    ledger, old = Ledger(settings, len(sources)), np.array(sources)
    log, (rows, stored, _) = ledger.log, arrays["false_alarms"].shape
    ledger.reserve(rows)
    for name in facts.keys() & {*_FACTS, *_FACTS_SINCE_FORMAT_2}:
        setattr(ledger, name, facts[name])
    turns = facts.get("attendance", [[0]] * stored)
    ledger.attendance = [list(turns[source]) if source >= 0 else [] for source in sources]
    for row, change, kind in facts["announced"]:
        ledger.announced.setdefault(row, {})[change] = kind
    for row, loose, marked in facts.get("incidents", ()):
        spans = {id_: Span(*span) for id_, span in marked.items()}
        ledger.incidents[row] = IncidentList(dict(loose), spans, ledger.rules.shifts)
    for name in STREAM.names or ():
        log.streams[name] = arrays.get(name, 0)
    log.latest[:] = arrays["latest"]
    ledger.false_alarms = arrays["false_alarms"].take(old, axis=1)
    ledger.unchanged = arrays["unchanged"].take(old, axis=1)
    ledger.false_alarms[:, old < 0] = ledger.unchanged[:, old < 0] = 0
    if "too_late" in arrays:
        ledger.too_late = np.where(old < 0, 0, arrays["too_late"][old])

    def ragged(name: str) -> Ragged:
        return Ragged(arrays[f"{name}.lengths"], arrays[name])

    log.spans, log.labels, log.signals = ragged("spans"), ragged("labels"), ragged("signals")
    if list(sources) != list(range(stored)):
        log.signals.reserve(rows * stored + 1)  # so that list -1 is an empty one
        lists = np.where(old >= 0, np.arange(rows)[:, None] * stored + old, -1)
        log.signals = Ragged(*log.signals.packed(lists.ravel()))
    ledger.tally = _renumbered(arrays["runs"], sources)
    if window := ledger.window:
        window.seen, window.marks = facts["window"]["seen"], ragged("marks")
        for step in facts["window"]["steps"]:
            window.tallies[step] = _renumbered(arrays[f"step{step}"], sources)
    if "shared" in arrays:
        ledger.shared = _renumbered(arrays["shared"], sources)
    if "attendance" not in facts:
        _from_format_1(ledger)
    return ledger


def _renumbered(runs: Ints, sources: Sequence[int]) -> Tally:
    parts = []
    for detector, source in enumerate(sources):
        start, stop = np.searchsorted(detector_of(runs[0]), [source, source + 1])
        parts.append(runs[:, start:stop] + [[cell_of(detector - source, 0)], [0]])
    return Tally(*np.ascontiguousarray(np.concatenate(parts, axis=1)))


def _from_format_1(ledger: Ledger) -> None:
    """It kept no record of who joined when, but a late detector starts each stream paused."""
    log = ledger.log
    rows, watched = np.arange(len(log.streams)), log.streams["watched"]
    ledger.watched = sum(watched.tolist())
    stored, all_joined = [d for d, turns in enumerate(ledger.attendance) if turns], 0 * rows
    for detector in stored:
        lengths, records = log.signals.packed(log.signal_list(rows, detector))
        signals, first = np.append(records, [0, 0]), np.cumsum(lengths) - lengths
        is_late = (lengths > 0) & (code_of(signals[first]) == PAUSE) & (age_of(signals[first]) <= 0)
        joined = np.where(lengths > 1, age_of(signals[first + 1]), watched) * is_late
        ledger.attendance[detector] = [sum(joined.tolist())]
        all_joined = np.maximum(all_joined, joined)
    attendance.share(ledger, stored, all_joined)
