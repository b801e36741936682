"""Converts what earlier releases stored, as it is loaded."""

from typing import Any

from kmstream.detectors.setups import setup_of
from kmstream.detectors.templates import is_level
from kmstream.detectors.timing import Clock, attach
from kmstream.runs import storage


def monitored_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled `Monitored`, as this release would have pickled them."""
    state.pop("_used", None)  # Only format 2 has it.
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
        "_ledger": storage.dump(state["_ledger"]),
        "_running": running,
        "is_level": is_level(running),
        "_takes_time": attach(running, Clock(settings.timed, settings.max_gap)),
    }


def member_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a member of a pickled `Pooled`. Format 2 knew no missing samples there."""
    return {"gaps": []} | state
