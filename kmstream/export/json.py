"""Results as plain data. What is unknown or unbounded is null, never NaN or infinity."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, is_dataclass
from typing import cast

from kmstream.advice import Recommendation, Standings
from kmstream.export.results import Results
from kmstream.export.tables import ASSESSED
from kmstream.monitor import Scores
from kmstream.monitor.table import COUNTS, SCORES, TOTALS, Answers, Entry, asked, read
from kmstream.survival import Estimate, Interval

Json = dict[str, object]

# These fields of the results and their review are laid out by hand. Any other gets its own key.
_LAID_OUT = "standings", "recent", "review", "bootstrap", "noisiest", "missed", "verdict"


def to_json(results: Results) -> Json:
    """
    >>> from kmstream import score
    >>> standings = Standings({"cusum": score([3, 9], [None, 8], [10, 10])})
    >>> to_json(Results(standings))["detectors"]["cusum"]["add"]["mean"]
    1.0
    """
    standings, review = results.standings, results.review
    document = {"unit": standings.unit, **_period(standings)}
    document["questions"] = asdict(standings.questions.in_unit(standings.unit))
    if standings.snapshot:
        document["settings"] = asdict(standings.snapshot.settings)
        _fill(document, COUNTS, standings.snapshot, {})
        document["silent"] = _plain(standings.snapshot.silent)
    if results.recent_standings:
        document["recent"] = _period(results.recent_standings)
    for name, resampled in (results.bootstrap or {}).items():
        for key, result in zip(("arl", "add"), resampled, strict=True):
            _at(document, "detectors", name, key)["bootstrap"] = _mean(result) | {"se": result.se}
    for name in review.noisiest:
        _at(document, "detectors", name).update(
            noisiest=_plain(review.noisiest[name]), missed=_plain(review.missed[name])
        )
    for key, value in (_fields(results) | _fields(review)).items():
        if key not in _LAID_OUT and value:
            document[key] = _plain(value)
    if results.subject.is_held_out:
        _at(document, "holdout")["noise"] = _plain(results.subject.noise)
    if not review.noisiest:  # streams are named only on request
        for name in review.loads:
            del _at(document, "loads", name)["streams"]
    return document


def _period(standings: Standings) -> Json:
    period: Json = {"detectors": _detectors(standings), "shortlist": standings.shortlist}
    if standings.snapshot:
        period["groups"] = {
            name: {"detectors": _detectors(group)} for name, group in standings.groups.items()
        }
    if recommendation := standings.recommendation:
        period["recommendation"] = _choice(recommendation) | {
            "covers": recommendation.covers,
            "groups": {name: _choice(group) for name, group in recommendation.groups.items()},
        }
    return period


def _choice(recommendation: Recommendation) -> Json:
    return {
        "name": recommendation.name,
        "candidate": recommendation.candidate,
        "reason": recommendation.reason,
        "min_arl": recommendation.min_arl,
        "status": {name: str(status) for name, status in recommendation.status.items()},
    }


def _detectors(standings: Standings) -> dict[str, Json]:
    detectors = {}
    for name, scores in standings.detectors.items():
        detector: Json = {}
        _fill(detector, SCORES + TOTALS, scores, standings.answers)
        _fill(detector, ASSESSED, standings.assessments[name], {})
        detectors[name] = detector | {"kinds": _plain(scores.kinds), "error": scores.error}
    return detectors


def _fill(document: Json, entries: Iterable[Entry], source: object, answers: Answers) -> None:
    for entry in asked(entries, answers):
        *parents, key = (entry.place or entry.name).split(".")
        _at(document, *parents)[key] = _plain(read(entry, source, answers))


def _at(document: Json, *keys: str) -> Json:
    for key in keys:
        document = cast(Json, document[key])
    return document


def _plain(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Estimate | Interval):
        return _mean(value)
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [_plain(part) for part in value]
    return _plain(_fields(value))


def _fields(record: object) -> Json:
    """The fields of a dataclass or a named tuple, but for whole `Scores`."""
    if is_dataclass(record):
        values = {field.name: getattr(record, field.name) for field in fields(record)}
        return {name: value for name, value in values.items() if not isinstance(value, Scores)}
    return {name: getattr(record, name) for name in getattr(record, "_fields", ())}


def _mean(value: Estimate | Interval) -> Json:
    keys = ["mean", "ci"]
    if isinstance(value, Estimate):
        keys += ["lower_bound", "se", "horizon", "tail", "events", "censored"]
    return {key: _plain(getattr(value, key)) for key in keys}
