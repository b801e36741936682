"""A ledger as plain data: named integer arrays, and *facts*, which are a few numbers and names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Ints
from kmstream.runs import migration
from kmstream.runs.history import STREAM
from kmstream.runs.incidents import IncidentList, LoggedIncident
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import cell_of, detector_of
from kmstream.runs.ragged import Ragged
from kmstream.runs.settings import Settings
from kmstream.runs.tally import Tally

Arrays = Mapping[str, NDArray[Any]]

# These attributes of a ledger are stored as they are.
_COUNTS = ("samples", "missing", "dropped", "ended", "taken", "serials", "watched", "unended")
_PLAIN_FACTS = ("groups", "kinds", "now", "joined_step", *_COUNTS)


def dump(ledger: Ledger) -> tuple[dict[str, object], dict[str, NDArray[Any]]]:
    """The facts and arrays are not copies, so the ledger must not change while they are in use."""
    log = ledger.log
    facts = {name: getattr(ledger, name) for name in (*_PLAIN_FACTS, "attendance")}
    facts["announced"] = [
        [row, change, kind]
        for row, labels in ledger.announced.items()
        for change, kind in labels.items()
    ]
    holders: dict[int, tuple[list[int], IncidentList]] = {}  # Many streams may hold one list.
    for row, incidents in ledger.incidents.items():
        holders.setdefault(id(incidents), ([], incidents))[0].append(row)
    facts["incidents"] = [
        [rows, list(incidents.loose.items()), incidents.marked, *incidents.shared]
        for rows, incidents in holders.values()
    ]
    arrays = {name: log.streams[name] for name in log.streams.dtype.names or ()}
    arrays |= {"latest": log.latest, "unchanged": ledger.unchanged}
    arrays |= {"false_alarms": ledger.false_alarms, "too_late": ledger.too_late}
    if ledger.shared_incidents:
        facts["shared_incidents"], arrays["members"] = ledger.shared_incidents.dump()
    lists = {"spans": log.spans, "labels": log.labels, "signals": log.signals}
    tallies = {"runs": ledger.tally}
    if ledger.shared:
        tallies["shared"] = ledger.shared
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

    Each is left as it was, watching or not, until `attendance` is told who watches now.
    """
    ledger = _restored(settings, *migration.completed(facts, arrays), sources)
    migration.infer_attendance(ledger, facts)
    return ledger


def _restored(
    settings: Settings, facts: Mapping[str, Any], arrays: Arrays, sources: Sequence[int]
) -> Ledger:
    def ragged(name: str) -> Ragged:
        return Ragged(arrays[f"{name}.lengths"], arrays[name])

    ledger = Ledger(settings, len(sources))
    rows, stored_detectors, _ = arrays["false_alarms"].shape
    ledger.reserve(rows)
    for name in _PLAIN_FACTS:
        setattr(ledger, name, facts[name])
    for row, change, kind in facts["announced"]:
        ledger.announced.setdefault(row, {})[change] = kind
    if "members" in arrays:
        ledger.shared_incidents.load(facts["shared_incidents"], arrays["members"], sources)
    for holders, loose, marked, *shared_ids in facts["incidents"]:
        own = {id_: LoggedIncident(*fields) for id_, fields in marked.items()}
        shared = {id_: ledger.shared_incidents.by_id[id_].logged for id_ in shared_ids}
        incidents = IncidentList(dict(loose), own, ledger.rules.shifts, shared)
        # Earlier releases stored a list for each row.
        ledger.incidents |= dict.fromkeys(np.ravel(holders).tolist(), incidents)
    log = ledger.log
    for name in STREAM.names or ():
        log.streams[name] = arrays[name]
    log.latest[:] = arrays["latest"]
    log.spans, log.labels, log.signals = ragged("spans"), ragged("labels"), ragged("signals")

    # All the rest is kept by detector, and so is numbered anew.
    old, is_new = np.array(sources), np.array(sources) < 0
    turns = facts["attendance"]
    ledger.attendance = [list(turns[source]) if source >= 0 else [] for source in sources]
    ledger.false_alarms = arrays["false_alarms"].take(old, axis=1)
    ledger.unchanged = arrays["unchanged"].take(old, axis=1)
    ledger.false_alarms[:, is_new] = ledger.unchanged[:, is_new] = 0
    ledger.too_late = np.where(is_new, 0, arrays["too_late"][old])
    if list(sources) != list(range(stored_detectors)):
        log.signals.reserve(rows * stored_detectors + 1)  # so that list -1 is an empty one
        lists = np.where(is_new, -1, np.arange(rows)[:, None] * stored_detectors + old)
        log.signals = Ragged(*log.signals.packed(lists.ravel()))
    ledger.tally = _renumbered(arrays["runs"], sources)
    if "shared" in arrays:
        ledger.shared = _renumbered(arrays["shared"], sources)
    if window := ledger.window:
        window.seen, window.marks = facts["window"]["seen"], ragged("marks")
        for step in facts["window"]["steps"]:
            window.tallies[step] = _renumbered(arrays[f"step{step}"], sources)
    return ledger


def _renumbered(runs: Ints, sources: Sequence[int]) -> Tally:
    parts = []
    for detector, source in enumerate(sources):
        start, stop = np.searchsorted(detector_of(runs[0]), [source, source + 1])
        parts.append(runs[:, start:stop] + [[cell_of(detector - source, 0)], [0]])
    return Tally(*np.ascontiguousarray(np.concatenate(parts, axis=1)))
