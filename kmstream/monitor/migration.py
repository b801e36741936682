"""Converts what earlier releases stored, as it is loaded."""

from typing import Any

import numpy as np

from kmstream.compiled import Ints
from kmstream.detectors.setups import setup_of
from kmstream.detectors.templates import is_level
from kmstream.detectors.timing import Clock, attach
from kmstream.monitor.rows import StreamRows
from kmstream.runs import attendance, storage
from kmstream.runs.ledger import Ledger
from kmstream.runs.migration import complete_pickled
from kmstream.signals import PAUSE, RESUME


def completed(described: dict[str, Any]) -> dict[str, Any]:
    """Adds the lists that a checkpoint of format 1 does not have."""
    streams = {"idle": [], "reviewed": [], **described["streams"]}
    return {"retired": [], **described, "streams": streams}


def rows_with_states(stored_format: int, ledger: Ledger, rows: StreamRows) -> Ints:
    """Before format 3 an idle stream's detectors had no state, so their open runs end there."""
    if stored_format >= 3:
        return rows.going()
    idle = np.fromiter(rows.idle.values(), np.int64)
    for detector, turns in enumerate(ledger.attendance):
        if turns:
            attendance.signal_now(ledger, detector, idle, PAUSE)
        if attendance.is_watching(ledger, detector):
            attendance.signal_now(ledger, detector, idle, RESUME)
    return np.fromiter(rows.open.values(), np.int64)


def monitored_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled `Monitored`, as this release would have pickled them."""
    state.pop("_used", None)  # Only format 2 has it.
    state.setdefault("_sensors", {})
    state = {"_screens": state["_timed"], "_condition": None} | state
    names = state.pop("_fingerprints", None)  # Only format 1 has them.
    if not names:
        return state
    template, running, settings = state["detector"], state["_running"], state["settings"]
    if running is not template:  # Format 1 wrapped a detector that it did not trust to reset.
        running = running.current
    if is_level(running):  # Its alarms were pulses in format 1, so none stands now.
        state["drift_detected"] = False
    return state | {
        "_setups": dict.fromkeys(names, setup_of(template)),
        "_ledger": storage.dump(complete_pickled(state["_ledger"])),
        "_running": running,
        "is_level": is_level(running),
        "_takes_time": attach(running, Clock(settings.timed, settings.max_gap)),
    }


def member_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a member of a pickled `Pooled`. Format 2 knew no missing samples there."""
    return {"gaps": []} | state
