"""What the terminal, the report and the live page say in words, around their tables."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import NamedTuple

from kmstream.advice import Recommendation, Standings
from kmstream.advice.assessment import blindness
from kmstream.advice.pick import Use
from kmstream.export.results import Results
from kmstream.export.tables import Table, is_under_floor
from kmstream.formatting import count, percent, roughly, spelled
from kmstream.monitor import Scores, Snapshot
from kmstream.monitor.table import MARK_NOTES


class Finding(NamedTuple):
    headline: str
    gist: str = ""  # for a reader who knows none of the terms
    reason: str = ""
    small_print: str = ""


class Deployment(NamedTuple):
    ways: Mapping[str, str]  # the text to paste, by where it goes
    title: str = "What to deploy"


def findings(results: Results) -> Iterator[Finding]:
    """The conclusion, and then whatever else should change a reader's mind."""
    standings, holdout = results.standings, results.holdout
    if holdout and holdout.promise == "failed":
        yield Finding(f"Failed on held-out data: {holdout.name}", reason=holdout.reason)
    yield from _in_use(results)
    if results.search and standings.target and not standings.pick:
        name = results.search.name
        yield Finding(f"For the target: {name}", gist(standings, name))
    elif standings.recommendation:
        yield from _recommended(results, standings.recommendation)
    elif standings.snapshot and not standings.in_use:
        yield _with_no_target(standings)
    if holdout and holdout.promise != "failed":
        yield Finding("On held-out data", reason=holdout.reason)
    if results.search:
        yield Finding("The search", reason=results.search.reason)
    yield from _hints(results)
    if load := results.overload(standings.focus):
        yield Finding(f"Alarm load of {standings.focus}", reason=load.reason)
    if results.comparison:
        yield Finding("Comparison", reason=results.comparison.reason)


def _in_use(results: Results) -> Iterator[Finding]:
    standings, better = results.standings, results.better
    reason = results.review.challenge.reason if results.review.challenge else ""
    # The review may lag, and so name a detector that has since been removed.
    if better is not None and better in standings.detectors:
        yield Finding(f"Better than the one in use: {better}", gist(standings, better), reason)
    if name := standings.in_use:
        yield Finding(f"In use: {name}", gist(standings, name), "" if better else reason)


def _recommended(results: Results, recommendation: Recommendation) -> Iterator[Finding]:
    standings, name = results.standings, recommendation.name
    recent = results.recent_standings.recommendation if results.recent_standings else None
    headline, reason, small_print = "No recommendation", recommendation.reason, ""
    if name:
        headline, small_print = f"Recommended: {name}", recommendation.covers
        if recent and recent.name == name:
            reason += " Recent data agree."
    elif recommendation.candidate:
        headline += f". Unproven candidate: {recommendation.candidate}"
    plain_words = ""
    if standings.pick and standings.pick not in (standings.in_use, results.better):
        plain_words = gist(standings, standings.pick)
    yield Finding(headline, plain_words, reason, small_print)
    if recent and recent.name != name:
        yield Finding(f"From recent data: {recent.name or 'no recommendation'}", "", recent.reason)


def _with_no_target(standings: Standings) -> Finding:
    focus, tried = standings.focus, len(standings.detectors)
    if tried == 1:
        return Finding(focus, gist(standings, focus))
    reason = "For a recommendation, give the least acceptable ARL (--min-arl, or min_arl)."
    if not standings.has_changes:
        return Finding("No change is labelled, so only false alarms are counted", reason=reason)
    skilled = sum(assessment.beats_chance for assessment in standings.assessments.values())
    if not skilled:
        plain_words = f"None of the {tried:,} detects clearly more than blind alarms would."
        return Finding("No setting is shown to beat chance", plain_words, reason)
    reason += f" Shown to beat chance: {skilled:,} of {tried:,}."
    return Finding(f"Most worth a look: {focus}", gist(standings, focus), reason)


def _hints(results: Results) -> list[Finding]:
    """Hints are about the labels, so those of the first detector that has any will do."""
    hints, unit = results.review.hints, results.standings.unit
    name = next((name for name in (results.standings.focus, *hints) if hints.get(name)), None)
    if name is None:
        return []
    return [
        Finding(
            f"Try a {hint.setting} of {spelled(hint.length, unit)}", reason=f"{name}: {hint.reason}"
        )
        for hint in hints[name]
    ]


def gist(standings: Standings, name: str) -> str:
    """As in "About one false alarm in 12 days; catches 9 of 10 faults, typically in 4 minutes"."""
    scores, snapshot = standings.detectors[name], standings.snapshot
    is_fleet = snapshot is not None and snapshot.streams + snapshot.ended > 1
    noun = "change" if snapshot and snapshot.settings.changes == "shift" else "fault"
    phrases = [_false_alarms(scores, is_fleet), _catches(scores, noun)]
    if (scores.time_in_alarm or 0) >= 0.01:
        phrases.append(f"in alarm for {percent(scores.time_in_alarm)} of normal time")
    if (scores.blind or 0) >= 0.01:
        phrases.append(blindness(scores))
    if scores.detections and not standings.assessments[name].beats_chance:
        phrases.append("that could be luck")
    return "; ".join(phrases) + "."


def _false_alarms(scores: Scores, is_fleet: bool) -> str:
    if arl := scores.cautious_arl.mean:
        words = f"About one false alarm in {roughly(arl, scores.unit)}"
        return f"{words} on each stream" if is_fleet else words
    if watched := scores.clean.counts.totals.watched:
        words = f"No false alarm in {roughly(watched, scores.unit)}"
        return f"{words} over all streams" if is_fleet else words
    return "No normal time counted yet"


def _catches(scores: Scores, noun: str) -> str:
    changes = len(scores.delays)
    if not changes:
        return f"no {noun} labelled"
    words = f"catches {scores.detections:,} of {count(changes, noun)}"
    if scores.detections:
        counts = scores.delays.counts
        median = counts.durations.item(counts.events.cumsum().searchsorted(scores.detections / 2))
        words += (
            f", typically in {roughly(median, scores.unit)}" if median else ", typically at once"
        )
    asides = []
    if scores.early:
        asides.append(f"{scores.early:,} early")
    if still_open := changes - scores.detections - scores.misses:
        asides.append(f"{still_open:,} open")
    return f"{words} ({', '.join(asides)})" if asides else words


def facts(results: Results) -> str:
    """What was watched, in one line."""
    snapshot, unit, phrases = results.standings.snapshot, results.standings.unit, []
    if snapshot:
        watched = count(snapshot.streams + snapshot.ended, "stream")
        if snapshot.samples:
            watched = f"{count(snapshot.samples, 'sample')} on {watched}"
        phrases = [watched, *snapshot.caveats]
        if results.recent and snapshot.settings.window:
            phrases.append(f"recent is the last {spelled(snapshot.settings.window, unit)}")
    if unit == "samples":
        phrases.append("durations in samples")
    return "; ".join(phrases)


def notes(standings: Standings, tables: list[Table]) -> list[str]:
    """What the marks in these tables mean, and what a reader must not overlook."""
    columns = [column for table in tables for column in table.columns]
    names = {column.name for column in columns}
    marks = {mark for column in columns for mark in column.marks}
    lines = [meaning for mark, meaning in MARK_NOTES.items() if mark in marks]
    shows_arl_range = any(column.name == "arl" and column.limits for column in columns)
    if shows_arl_range and any(map(is_under_floor, standings.detectors.values())):
        lines.append("An ARL under its 95% range rests on a few long runs: go by the range.")
    if "reviewed" in names:
        lines.append("reviewed: of the false alarms in history, those that someone has judged.")
    if "blind" in names:
        lines.append(
            "blind: the share of the time in which all that it reads was silent or unread."
        )
    if not standings.has_changes:
        lines.append("No labelled change was watched, so there is no ADD.")
    elif "undetected" in names:
        cost = spelled(standings.assessments[standings.focus].horizon or 0, standings.unit)
        lines.append(f"undetected: the mean delay, where a miss or a longer one counts as {cost}.")
    for name, scores in standings.detectors.items():
        if scores.failures:
            lines.append(
                f"{name} failed {count(scores.failures, 'time')}, last with {scores.error}"
            )
    return lines


def deployment(results: Results) -> Deployment | None:
    """How to run the better challenger, or else the pick. None if there is nothing to change."""
    standings = results.standings
    name, snapshot = results.better or standings.pick, standings.snapshot
    if not (name and snapshot and name in snapshot) or name == standings.in_use:
        return None
    ways = _ways_to_run(snapshot, name, results.use)
    if not ways:
        return None
    if standings.recommended not in (None, name):
        ways = {"Detector": f"{name}, as it is shown to beat the one in use"} | ways
    return Deployment(ways, "What to try") if name == standings.candidate else Deployment(ways)


def _ways_to_run(snapshot: Snapshot, name: str, use: Use | None) -> dict[str, str]:
    if use and use.command and use.python:
        return {"Daemon": use.command, "Python": use.python}
    if use:
        return {"First": str(use)}
    spec = snapshot.setups[name].spec
    if not spec:
        return {}
    setting, clock = f"detectors = [{json.dumps(spec, ensure_ascii=False)}]", ""
    if snapshot.settings.timed:  # on the other clock, a delay of 300 seconds would be 300 samples
        setting += "  # on the time clock"
        clock = f", clock='time', max_gap={snapshot.settings.max_gap:g}"
    return {
        "Command line": f"--detector {shlex.quote(spec)}",
        "Daemon's settings": setting,
        "Python": f"km.Monitor(km.detectors.parse_spec({spec!r}){clock})",
    }


def conditions(standings: Standings) -> dict[str, str]:
    """The questions and the rules under which the scores were made."""
    given = {"Questions": asdict(standings.questions.in_unit(standings.unit))}
    if standings.snapshot:
        given["Rules"] = asdict(standings.snapshot.settings)
        del given["Rules"]["history"]  # the counts do not depend on it
    lines = {}
    for title, values in given.items():
        chosen = [
            f"{name}={value!r}"
            for name, value in values.items()
            if value is not None and value is not False
        ]
        if chosen:
            lines[f"{title}, in {standings.unit}"] = ", ".join(chosen)
    return lines
