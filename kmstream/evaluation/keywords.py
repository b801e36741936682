"""The keywords of `km.evaluate`: their types, which go together, and how a report records them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, TypedDict

from kmstream.formatting import listed
from kmstream.inputs.options import option
from kmstream.inputs.origins import Data, PathOrFrame
from kmstream.inputs.spellings import Moment
from kmstream.runs.clock import Length, is_length_of_time
from kmstream.runs.settings import LENGTH_RULES

FilePath = str | os.PathLike[str]
Texts = str | float | Sequence[str | float]  # for an option that repeats
Tick = Callable[[float], None]  # is told the share of a stage that is done


class EvaluateKeywords(TypedDict, total=False):
    """Each is the option of `kmstream evaluate` with that name. None leaves it out."""

    value: Texts | None
    label: str | None
    incidents: PathOrFrame | None
    clean: Data | None
    fit: Data | None
    fit_first: Length | None
    holdout: Data | None
    stream: Texts | None
    time: Texts | None
    sensor: Texts | None
    every: Length | None
    where: str | Sequence[str] | None
    group: str | None
    kind: str | None
    incident_start: Texts | None
    incident_end: Texts | None
    incident_stream: Texts | None
    alarms: Data | None
    alarm_end: Texts | None
    alarm_state: str | None
    alarm_name: Texts | None
    raised: Texts | None
    cleared: Texts | None
    prometheus: str | None
    query: str | None
    write_rules: FilePath | None
    step: Length | None
    prometheus_user: str | None
    tenant: str | None
    since: Moment | None
    until: Moment | None
    changes: Literal["fault", "shift"] | None
    runs: Literal["all", "first"] | None
    max_delay: Length | None
    settle: Length | None
    lead: Length | None
    skip: Length | None
    running: str | None
    max_gap: Length | None
    window: Length | None
    label_delay: Length | None
    min_arl: Length | None
    fleet: bool
    deadline: Length | None
    tau: float | None
    compare: Sequence[str] | None
    bootstrap: bool
    worst: bool
    report: FilePath | None
    save: FilePath | None
    decimal: Literal["point", "comma"] | None
    time_format: str | None
    timezone: str | None
    repeated_hour: Literal["first", "second"] | None
    missing: Texts | None
    normal: Texts | None
    encoding: str | None
    jobs: int | None
    progress: Callable[[str, float], None] | None


TIMED = "time", "alarms", "prometheus"  # Each of these brings the time clock.
LENGTHS = "min_arl", "deadline", "fit_first", *LENGTH_RULES

# Each keyword needs one of those beside it.
_NEEDS = {
    "kind": ["label", "incidents"],
    "normal": ["label"],
    "max_gap": ["time", "query"],
    "sensor": ["time"],
    "every": ["time"],
    "repeated_hour": ["timezone"],
    "prometheus": ["query", "rules"],
    "write_rules": ["rules"],
    **{name: ["prometheus"] for name in ("query", "rules", "step", "prometheus_user", "tenant")},
    **{name: list(TIMED) for name in ("since", "until", "time_format", "timezone")},
    **{f"incident_{name}": ["incidents"] for name in ("start", "end", "stream")},
    **{name: ["alarms"] for name in ("alarm_end", "alarm_state", "alarm_name")},
    **{name: ["alarms"] for name in ("raised", "cleared")},
}
# Each keyword goes with none of those beside it.
_EXCLUDES = {
    "label": ["incidents"],
    "alarm_end": ["alarm_state"],
    "alarms": [
        *("value", "label", "clean", "group", "sensor", "every", "running"),
        *("max_gap", "window", "label_delay", "compare", "prometheus"),
    ],
    "prometheus": [
        *("value", "label", "clean", "stream", "time", "decimal"),
        *("fit", "holdout", "sensor", "every", "running"),
    ],
    "rules": ["query", "missing", "window", "label_delay", "compare"],
}
_FOR_A_PICK = "fit", "fit_first", "holdout", "save"
_BROUGHT_BY_STATE = {"value", "time", "incidents"}
_NOT_WITH_STATE = (
    *("label", "clean", "stream", "time", "group", "decimal"),
    *("fit", "holdout", "sensor", "every"),
)


def is_given(value: object) -> bool:
    """An option that repeats is left out by an empty list, as well as by None."""
    return bool(value) if isinstance(value, list | tuple) else value is not None


def texts(value: object) -> list[str]:
    """The values of an option that repeats, which may be given alone or left out."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [str(value)]
    return list(map(str, value))


def ticker(keywords: EvaluateKeywords, stage: str) -> Tick:
    """The function through which one stage of the work tells `progress` how far it is."""
    progress = keywords.get("progress")
    return partial(progress, stage) if progress else no_tick


def no_tick(share: float) -> None:
    """Stands for a `Tick` where nobody is watching."""


def check_together(arguments: Mapping[str, object], is_state: bool) -> None:
    """Raises ValueError unless the arguments that were given make sense together."""
    given = set(arguments)
    if is_state:
        if refused := [name for name in _NOT_WITH_STATE if name in given]:
            raise ValueError(f"a state folder takes no {option(refused[0])}")
        given |= _BROUGHT_BY_STATE
    _check_input(given)
    for name, others in _EXCLUDES.items():
        for other in others:
            if name in given and other in given:
                raise ValueError(f"give {option(name)} or {option(other)}, not both")
    for name, others in _NEEDS.items():
        if name in given and given.isdisjoint(others):
            raise ValueError(f"{option(name)} needs {' or '.join(map(option, others))}")
    for name in LENGTHS:
        if name in given and given.isdisjoint(TIMED) and is_length_of_time(arguments[name]):
            asked = option(name, str(arguments[name]))
            raise ValueError(f"{asked} is a length of time; name the times with {option('time')}")


def _check_input(given: set[str]) -> None:
    for name in [name for name in ("alarms", "rules") if name in given]:
        if "data" in given or "detectors" in given:
            raise ValueError(f"{option(name)} takes the place of both data and detectors")
        if refused := [other for other in _FOR_A_PICK if other in given]:
            why = "it is for a detector on samples"
            raise ValueError(f"{option(refused[0])} does not go with {option(name)}: {why}")
    if "prometheus" in given and "data" in given:
        raise ValueError(f"{option('prometheus')} takes the place of data")
    if given.isdisjoint(["data", "alarms", "prometheus", "query", "rules"]):
        or_else = f"an alarm log with {option('alarms')}, or a server with {option('prometheus')}"
        raise ValueError(f"give the data to run detectors on, {or_else}")
    if "data" in given and "value" not in given:
        raise ValueError(f"{option('value')} must name a column with the signal, or '*' for all")


def described(arguments: Mapping[str, object]) -> str:
    """The arguments that shape the result, in one order however they were given."""
    words = []
    for name in ("data", "detectors", "rules", *EvaluateKeywords.__annotations__):
        value = arguments.get(name, False)
        if value is False or name in ("progress", "jobs", "report"):
            continue
        shown = list(map(_shown, value if isinstance(value, list | tuple) else [value]))
        words.append(listed(shown) if name == "data" else option(name, listed(shown, 10)))
    return "; ".join(words)


def _shown(value: object) -> str:
    if not isinstance(value, str | float | int | os.PathLike | datetime | timedelta | None):
        return f"a {type(value).__name__}"
    text = str(value)
    return text.partition("?")[0] if "://" in text else text  # A URL's query may hold a secret.
