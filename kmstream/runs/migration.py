"""Gives a ledger that an earlier release stored what that release did not keep."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmstream.runs import attendance
from kmstream.runs.history import AFTER_OUTAGE, STREAM, age_of, code_of
from kmstream.runs.ledger import Ledger
from kmstream.runs.shared import SharedIncidents
from kmstream.signals import PAUSE

_NEWER_FACTS = {"watched": 0, "joined_step": 0, "unended": 0.0, "taken": 0, "serials": 0}


def complete_pickled(ledger: Ledger) -> Ledger:
    """Format 1 pickled a `Monitored`'s ledger as an object. This makes one fit to be dumped."""
    newer: dict[str, object] = {"incidents": {}, "shared": None, "attendance": None}
    newer["shared_incidents"] = SharedIncidents(ledger.log, vars(ledger)["rules"])
    too_late = np.zeros(ledger.log.detectors, np.int64)
    vars(ledger).update(_NEWER_FACTS | newer | {"too_late": too_late} | vars(ledger))
    return ledger


def completed(
    facts: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Adds the facts and arrays that are missing, as a new ledger has them."""
    rows, detectors, _ = arrays["false_alarms"].shape
    all_facts = {**_NEWER_FACTS, "incidents": [], **facts}
    all_facts["attendance"] = facts.get("attendance") or [[0]] * detectors
    zeros = dict.fromkeys(STREAM.names or (), np.zeros(rows, np.int64))
    all_arrays = {**zeros, "too_late": np.zeros(detectors, np.int64), **arrays}
    if arrays["spans"].shape[1] == AFTER_OUTAGE:  # A fault in an old outage stays uncounted.
        all_arrays["spans"] = np.pad(arrays["spans"], [(0, 0), (0, 1)])
    return all_facts, all_arrays


@contextmanager
def watching_as_before(ledger: Ledger) -> Iterator[None]:
    """Before format 3, no time was watched across a missing sample, and no fault was unseen."""
    watching, ledger.watching = ledger.watching, ledger.watching._replace(bridges=False)
    yield
    ledger.watching = watching


def infer_attendance(ledger: Ledger, facts: Mapping[str, Any]) -> None:
    """Format 1 did not record who joined when, but a late detector starts each stream paused."""
    if facts.get("attendance"):
        return
    log = ledger.log
    rows, watched = np.arange(len(log.streams)), log.streams["watched"]
    ledger.watched = sum(watched.tolist())
    stored = [detector for detector, turns in enumerate(ledger.attendance) if turns]
    all_joined = np.zeros_like(rows)
    for detector in stored:
        lengths, records = log.signals.packed(log.signal_list(rows, detector))
        signals, first = np.append(records, [0, 0]), np.cumsum(lengths) - lengths
        is_late = (lengths > 0) & (code_of(signals[first]) == PAUSE) & (age_of(signals[first]) <= 0)
        resumed = np.where(lengths > 1, age_of(signals[first + 1]), watched)
        joined = np.where(is_late, resumed, 0)
        ledger.attendance[detector] = [sum(joined.tolist())]
        all_joined = np.maximum(all_joined, joined)
    attendance.share(ledger, stored, all_joined)
