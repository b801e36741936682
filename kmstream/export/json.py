"""Scores as plain data. What is unknown or unbounded is null, never NaN or infinity."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from kmstream.export.questions import (
    NO_QUESTIONS,
    Bootstraps,
    Detectors,
    Questions,
    Trouble,
    arl_limits,
    unit_of,
)
from kmstream.monitor import Scores, Snapshot
from kmstream.monitor.scores import NUMBERS
from kmstream.monitor.snapshot import COUNTS
from kmstream.survival import Estimate, Interval, RiskSet, dependence_range

Json = dict[str, Any]


def to_json(
    snapshot: Detectors,
    questions: Questions = NO_QUESTIONS,
    recent: Snapshot | None = None,
    *,
    bootstrap: Bootstraps | None = None,
    troubles: Mapping[str, Trouble] | None = None,
) -> Json:
    """`snapshot` may also be a plain mapping from names to `Scores`.

    >>> from kmstream import score
    >>> to_json({"cusum": score([3, 9], [None, 8], [10, 10])})["detectors"]["cusum"]["add"]["mean"]
    1.0
    """
    unit = unit_of(snapshot)
    questions = questions.in_unit(unit)
    document = {"unit": unit, **_period(snapshot, questions), "questions": asdict(questions)}
    if isinstance(snapshot, Snapshot):
        document |= {name: getattr(snapshot, name) for name in (*COUNTS, "pending")}
        document["settings"] = asdict(snapshot.settings)
    if recent is not None:
        document["recent"] = _period(recent, questions)
    for name, results in (bootstrap or {}).items():
        for key, result in zip(("arl", "add"), results, strict=True):
            document["detectors"][name][key]["bootstrap"] = _interval(result) | {"se": result.se}
    for name, trouble in (troubles or {}).items():
        for key, found in trouble._asdict().items():
            document["detectors"][name][key] = [each._asdict() for each in found]
    return document


def _period(snapshot: Detectors, questions: Questions) -> Json:
    def each(detectors: Detectors) -> Json:
        return {"detectors": {name: _scores(it, questions) for name, it in detectors.items()}}

    period = each(snapshot)
    if isinstance(snapshot, Snapshot):
        period["groups"] = {group: each(detectors) for group, detectors in snapshot.groups.items()}
    if pick := questions.recommendation(snapshot):
        period["recommendation"] = {
            "name": pick.name,
            "reason": pick.reason,
            "min_arl": _finite(pick.min_arl),
        }
    return period


def _scores(scores: Scores, questions: Questions) -> Json:
    fitted = scores.arl.extrapolated
    floor, ceiling = _pair(arl_limits(scores)) or (None, None)
    constant = fitted.constant_hazard if fitted.ci else None
    document: Json = {
        "arl": _estimate(scores.arl)
        | _dependence(scores.clean, questions.tau)
        | {"extrapolated": _interval(fitted) | {"constant_hazard": constant}}
        | {"floor": floor, "ceiling": ceiling},
        "mtbfa": _interval(scores.mtbfa),
        "add": _estimate(scores.add) | _dependence(scores.delays, questions.tau),
        "kinds": {kind: _estimate(add) for kind, add in scores.kinds.items()},
    }
    if questions.deadline is not None:
        document["detected_within"] = scores.detected_within(questions.deadline)
    return document | {name: getattr(scores, name) for name in (*NUMBERS, "error")}


def _estimate(estimate: Estimate) -> Json:
    return _interval(estimate) | {
        "lower_bound": bool(estimate.tail),
        "se": _finite(estimate.se),
        "horizon": estimate.horizon,
        "tail": estimate.tail,
        "events": int(estimate.events),
        "censored": int(estimate.censored),
    }


def _dependence(risk: RiskSet, tau: float | None) -> Json:
    return {} if tau is None else {"dependence_range": _pair(dependence_range(risk, tau))}


def _interval(value: Estimate | Interval) -> Json:
    return {"mean": _finite(value.mean), "ci": _pair(value.ci)}


def _pair(limits: tuple[float, float] | None) -> list[float | None] | None:
    return None if limits is None else [_finite(limit) for limit in limits]


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
