"""What the terminal, the report and the live page say in words, around their tables.

They lead with one `verdict`, each of whose figures is a cell of the tables that are shown with it.
The `findings` behind it are there on request.
"""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import islice
from typing import NamedTuple

from kmstream.advice import Hint, Standings, Status
from kmstream.advice.assessment import blindness
from kmstream.advice.noise import Noise
from kmstream.advice.pick import FAILURES, Use
from kmstream.advice.reasons import come_together, evidence_needed
from kmstream.export.results import Results, Verdict
from kmstream.export.tables import Table, still_open, typical_delay
from kmstream.formatting import count, how_often, listed, percent, spelled
from kmstream.monitor import Scores, Snapshot
from kmstream.monitor.table import MARK_NOTES

_REMEDIES = {
    Status.FAILING: "Mend the errors that it keeps raising.",
    Status.BLIND: "Restore the sensors that it reads.",
    Status.STANDING: "Try higher thresholds, as its alarm stands for too long.",
    Status.TOO_NOISY: "It is too noisy for the target: try higher thresholds, or ask for less.",
    Status.NO_DETECTION: "Try lower thresholds, or a signal that shows the faults.",
    Status.ARL_UNPROVEN: "Score it on more normal time, to show that it keeps the target.",
    Status.UNCONFIRMED: "The held-out data do not bear it out: score it on more before you rely "
    "on it.",
}
_HINTS = {
    "lead": "If incidents are opened after the alarm that found them",
    "settle": "If the signal is slow to return to normal after a fault",
}


class Finding(NamedTuple):
    title: str
    text: str


class Deployment(NamedTuple):
    ways: Mapping[str, str]  # the text to paste, by where it goes
    title: str = "What to deploy"


def verdict(results: Results) -> Verdict:
    if results.verdict:
        return results.verdict
    standings, holdout = results.standings, results.holdout
    name, scores, noise, is_held_out = results.subject
    words = gist(standings, name, noise, scores)
    if is_held_out and holdout and holdout.failure:
        words = _after(f"It {FAILURES[holdout.failure][0]}", words)
    elif is_held_out and holdout and holdout.stand_in:
        words = _after("On held-out data, when the search was run without them", words)
    elif is_held_out:
        words = _after("On held-out data", words)
    elif holdout or results.search:
        words = _after("On the data that chose it, as too little could be held out", words)
    sentences = [words, sources(noise) if noise else ""]
    if results.better and (in_use := standings.in_use):
        sentences.append(_after(f"The one in use, {in_use}", gist(standings, in_use)))
    steps = [*_steps(results), *islice(_second_thoughts(results), 1)] or [_last_step(results)]
    return Verdict(
        _headline(results), " ".join(filter(None, sentences)), " ".join(["Next:", *steps])
    )


def _after(opening: str, sentence: str) -> str:
    return f"{opening}: {sentence[0].lower()}{sentence[1:]}"


def _headline(results: Results) -> str:
    standings, name = results.standings, results.subject.name
    recommendation = standings.recommendation
    if standings.in_use:
        return f"Better than the one in use: {name}" if results.better else f"In use: {name}"
    if standings.failed:
        return f"Failed on held-out data: {name}"
    if recommendation and recommendation.name == name:
        return f"Recommended: {name}"
    if recommendation and recommendation.candidate == name:
        return f"Unproven candidate: {name}"
    if len(standings.detectors) == 1 and not recommendation:
        return name
    if not standings.has_changes:
        choice = "A general choice" if results.search else "The quietest"
        return f"No fault is labelled. {choice} is {name}"
    if recommendation:
        return f"No recommendation. The nearest is {name}"
    if not standings.assessments[name].beats_chance:
        return f"No setting is shown to beat chance. The nearest is {name}"
    return f"Most worth a look: {name}"


def _steps(results: Results) -> Iterator[str]:
    """What stands between the subject and a recommendation, and how to remove it."""
    standings, name, holdout = results.standings, results.subject.name, results.holdout
    scores = standings.detectors[name]
    status = standings.status.get(name, None if scores.detections else Status.NO_DETECTION)
    if holdout and holdout.failure and holdout.name == name:
        yield f"Do not deploy it. {FAILURES[holdout.failure][1]}"
        return
    if standings.in_use:
        if results.better:
            yield "Change to it."
            return
        if results.review.challenge and len(standings.detectors) > 1:
            yield "Keep it, as no other is shown to be better."
    if status == Status.UNCONFIRMED and holdout and holdout.catches_little:
        yield "It catches too few faults to rely on: try a signal that shows them better."
        return
    # Labels that lag make a good setting look deaf and noisy, so a hint comes before those.
    may_be_the_labels = status in (Status.NO_DETECTION, Status.TOO_NOISY) and _hints(results)[1]
    if status == Status.NO_DETECTION and not standings.has_changes:
        yield "Label the real faults: until then, every alarm counts as false."
    elif status == Status.NO_DETECTION and come_together(scores):
        yield evidence_needed(scores)  # To miss one event is no reason for a hair trigger.
    elif status in _REMEDIES and not may_be_the_labels:
        yield _REMEDIES[status]
    if _could_be_luck(standings, name) and status in (None, Status.CHANCE, Status.ARL_UNPROVEN):
        yield evidence_needed(scores)


def _second_thoughts(results: Results) -> Iterator[str]:
    """What may change the answer: a group, the recent data, or labels that lag."""
    standings, name, recent = results.standings, results.subject.name, results.recent_standings
    if standings.recommendation and standings.recommendation.groups and name == standings.pick:
        groups = standings.recommendation.groups
        instead = [f"{there.name} in {group}" for group, there in groups.items() if there.name]
        remedy = f"use {listed(instead)}" if instead else "try other settings there"
        yield f"It misses the target in group {listed(groups)}: {remedy}."
    if recent and name == standings.recommended:
        if recent.status.get(name) in (Status.TOO_NOISY, Status.STANDING):
            yield "Lately it has missed the target: find out what has changed."
        elif not standings.in_use and recent.recommended not in (None, name):
            yield f"Keep an eye on {recent.recommended}, which recent data favour."
    for hint in _hints(results)[1]:
        length = spelled(hint.length, standings.unit)
        yield f"{_HINTS[hint.setting]}, set {hint.setting} to {length} and score again."


def _last_step(results: Results) -> str:
    """For when nothing stands in the way."""
    standings, holdout = results.standings, results.holdout
    if not standings.recommendation:
        others = "score other settings too, and " if len(standings.detectors) == 1 else ""
        return (
            f"For a recommendation, {others}give the least acceptable time between false alarms "
            "(--min-arl, or min_arl)."
        )
    if standings.in_use:
        return "Keep it."
    if results.subject.scores.misses > results.subject.scores.detections:
        return "It misses most faults, so run it only beside other alarms, or try a better signal."
    if (results.search or holdout) and not results.subject.is_held_out:
        return "Run it on trial, and score it again before you rely on it."
    if (load := results.overload(results.subject.name)) and (
        load.chattering or 0
    ) > load.alarms / 2:
        return "Run it, but group its alarms before they page anyone, as most come in bursts."
    return "Run it, and go on labelling faults so that its scores stay true."


def _hints(results: Results) -> tuple[str, list[Hint]]:
    """Hints are about the labels, so those of the first detector that has any will do."""
    hints = results.review.hints
    name = next((name for name in (results.subject.name, *hints) if hints.get(name)), "")
    return name, hints.get(name, [])


def findings(results: Results) -> Iterator[Finding]:
    """The reasoning behind the verdict, and whatever else was found."""
    standings, name, recent = results.standings, results.subject.name, results.recent_standings
    has_rival = standings.in_use not in (None, standings.pick)
    if results.review.challenge:
        yield Finding("The one in use", results.review.challenge.reason)
    if standings.recommendation and not (has_rival or results.verdict):
        yield Finding("The choice", standings.recommendation.reason)
        if standings.recommended:
            yield Finding("The confidence", standings.recommendation.covers)
        if recent and recent.recommendation and recent.recommended != standings.recommended:
            yield Finding("From recent data", recent.recommendation.reason)
    if results.holdout and results.holdout.reason not in str(standings.recommendation):
        yield Finding("Held-out data", results.holdout.reason)
    if results.search:
        yield Finding("The search", results.search.reason)
    hinted, hints = _hints(results)
    for hint in hints:
        yield Finding(f"A {hint.setting}, from {hinted}", hint.reason)
    if load := results.overload(name):
        yield Finding("Alarm load", load.reason)
    if results.comparison:
        yield Finding("Comparison", results.comparison.reason)


def gist(
    standings: Standings, name: str, noise: Noise | None = None, scores: Scores | None = None
) -> str:
    """As in "About one false alarm in 12 d; catches 9 of 10 faults, typically in 4 min".

    With `noise` it gives the total of many streams too. `scores` may be the held-out ones.
    """
    scores, snapshot = scores or standings.detectors[name], standings.snapshot
    is_fleet = snapshot is not None and snapshot.streams + snapshot.ended > 1
    noun = "change" if snapshot and snapshot.settings.changes == "shift" else "fault"
    phrases = [_false_alarms(scores, is_fleet), _catches(scores, noun)]
    if noise and noise.daily and noise.is_from_many:
        come_and_go = (noise.at_once or 0) < noise.streams / 2
        whose = "in all" if come_and_go else f"from the {noise.streams:,} together"
        phrases[0] += f", or {how_often(noise.daily)} {whose}"
    if (scores.time_in_alarm or 0) >= 0.01:
        phrases.append(f"in alarm for {percent(scores.time_in_alarm)} of normal time")
    if (scores.blind or 0) >= 0.01:
        phrases.append(blindness(scores))
    if scores.detections and _could_be_luck(standings, name):
        phrases.append("that could be luck")
    return "; ".join(phrases) + "."


def sources(noise: Noise) -> str:
    """A sentence that names the few streams behind many false alarms, if there are such."""
    if not noise.few:
        return ""
    streams = listed(f"{stream} ({alarms:,})" for stream, alarms in noise.few.items())
    share = sum(noise.few.values()) / noise.false_alarms
    part = "All" if share == 1 else "Most" if share > 0.5 else "Many"
    return f"{part} of the {noise.false_alarms:,} false alarms came from {streams}."


def _could_be_luck(standings: Standings, name: str) -> bool:
    return standings.detectors[name].detections > 0 and not standings.assessments[name].beats_chance


def _false_alarms(scores: Scores, is_fleet: bool) -> str:
    if arl := scores.cautious_arl.mean:
        words = f"About one false alarm in {spelled(arl, scores.unit)}"
        return f"{words} on each stream" if is_fleet else words
    if watched := scores.clean.counts.totals.watched:
        words = f"No false alarm in {spelled(watched, scores.unit)}"
        return f"{words} over all streams" if is_fleet else words
    return "No normal time counted yet"


def _catches(scores: Scores, noun: str) -> str:
    changes = len(scores.delays)
    if not changes:
        return f"no {noun} labelled"
    words = f"catches {scores.detections:,} of {count(changes, noun)}"
    if (delay := typical_delay(scores)) is not None:
        words += f", typically in {spelled(delay, scores.unit)}" if delay else ", typically at once"
    counts = {"early": scores.early, "open": still_open(scores)}
    asides = [f"{number:,} {state}" for state, number in counts.items() if number]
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
    if target := results.standings.target:
        phrases.append(f"the target is an ARL of {spelled(target, unit)}")
    if unit == "samples":
        phrases.append("durations in samples")
    return "; ".join(phrases)


def notes(standings: Standings, tables: list[Table]) -> list[str]:
    """What the marks in these tables mean, and what a reader must not overlook."""
    columns = [column for table in tables for column in table.columns]
    names = {column.name for column in columns}
    marks = {mark for column in columns for mark in column.marks}
    lines = [meaning for mark, meaning in MARK_NOTES.items() if mark in marks]
    if "cautious_arl" in names:
        lines.append(
            "cautious ARL: the mean time to a false alarm on one stream, as advice takes it."
        )
    shows_arl_range = any(column.name == "arl" and column.limits for column in columns)
    if shows_arl_range and any(map(_is_under_floor, standings.detectors.values())):
        lines.append("An ARL under its 95% range rests on a few long runs: go by the range.")
    if "typical" in names:
        lines.append("typical: the median delay of the changes that were detected.")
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


def _is_under_floor(scores: Scores) -> bool:
    """One alarm on the longest run ends the curve, however many shorter runs were cut off."""
    return not scores.arl.lower_bound and (scores.arl.mean or 0) < (scores.arl_floor or 0)


def deployment(results: Results) -> Deployment | None:
    """How to run what the verdict advises. None if there is nothing to change."""
    name, snapshot = results.to_deploy, results.standings.snapshot
    if not (name and snapshot and (ways := _ways_to_run(snapshot, name, results.usage))):
        return None
    is_shown = name in (results.better, results.standings.recommended)
    return Deployment(ways) if is_shown else Deployment(ways, "What to try")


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
