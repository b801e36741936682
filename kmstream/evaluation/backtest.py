"""Alerting rules run again on their history, as they stand and with other settings."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Literal, cast

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.text import Text

from kmstream.advice import Questions, Recommendation, Standings, Status
from kmstream.advice.assessment import assess, is_standing
from kmstream.evaluation.alerts import RuleReader
from kmstream.evaluation.keywords import EvaluateKeywords, FilePath
from kmstream.evaluation.recording import Scratch
from kmstream.evaluation.result import Evaluation, Printed, page_path
from kmstream.evaluation.trial import Trial
from kmstream.export.json import Json
from kmstream.export.results import Results, review
from kmstream.export.tables import Table, brief
from kmstream.export.terminal import WIDTH, Fitted, literal
from kmstream.export.wording import gist
from kmstream.formatting import NOTHING, percent, printable, spelled
from kmstream.inputs.options import option
from kmstream.inputs.rules import RuleFile, Tuning
from kmstream.monitor import Scores, Settings, Snapshot
from kmstream.monitor.table import TextColumn
from kmstream.remote.prometheus import QueryError

log = logging.getLogger(__name__)

_NEAR = 0.9  # With no target given, it is this share of the quietest setting's lower limit.
_HEADLINES = {"change": "change it", "keep": "keep it", "none": "no advice"}


@dataclass(frozen=True)
class TestedRule:
    """One rule. `evaluation` has its own setting under `name`, and the others that were tried.

    pick: the setting to change to, with the advice "change"; its `tuning` is then the new rule.
    """

    name: str
    evaluation: Evaluation
    advice: Literal["change", "keep", "none"]
    reason: str
    pick: str | None = None
    tuning: Tuning | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Printed):
    """The result of `km.evaluate` on alerting rules. It prints as the command does.

    alerts: by name, each rule's advice and its own `Evaluation`.
    unscored: by name, why a rule could not be scored.
    """

    _file: RuleFile
    alerts: Mapping[str, TestedRule]
    unscored: Mapping[str, str]

    @cached_property
    def snapshot(self) -> Mapping[str, Scores]:
        """The scores of every setting of every rule. A rule's own has the alert's name."""
        snapshots = (alert.evaluation.snapshot for alert in self.alerts.values())
        return {name: scores for snapshot in snapshots for name, scores in snapshot.items()}

    @property
    def recommendation(self) -> Recommendation | None:
        """That of the only rule. Of several, each has its own in `alerts`."""
        first, *others = self.alerts.values()
        return None if others else first.evaluation.recommendation

    @property
    def rules(self) -> str:
        """The rules that should change, as a rule file. Empty if none should."""
        return self._file.excerpt(self._changes)

    @property
    def _changes(self) -> dict[str, Tuning]:
        return {name: alert.tuning for name, alert in self.alerts.items() if alert.tuning}

    def write_rules(self, path: FilePath) -> None:
        """Writes the whole file of rules, with the changes."""
        Path(path).write_text(self._file.whole(self._changes), encoding="utf-8")
        log.info("The rules are in %s, with %s changed", path, len(self._changes) or "none")

    def report(self, path: FilePath) -> None:
        """Writes a page for each rule. Of several, each has the alert's name added to `path`."""
        given = page_path(path)
        for number, (name, alert) in enumerate(self.alerts.items(), 1):
            page, deploy = given, {"No change": alert.reason}
            if len(self.alerts) > 1:
                plain_name = re.sub(r"\W+", "_", name)[:80]
                page = given.with_stem(f"{given.stem}-{number}-{plain_name}")
            if alert.tuning:
                deploy = {"The new rule": self._file.excerpt({name: alert.tuning})}
            alert.evaluation.report(page, deploy)

    def json(self) -> Json:
        alerts, detectors = {}, dict[str, object]()
        for name, alert in self.alerts.items():
            document = alert.evaluation.json()
            detectors |= cast(Json, document.pop("detectors"))
            advice: Json = {"advice": alert.advice, "reason": alert.reason, "pick": alert.pick}
            alerts[name] = advice | document
        return {
            "unit": "seconds",
            "detectors": detectors,
            "alerts": alerts,
            "unscored": dict(self.unscored),
            "rules": self.rules,
        }

    def rendered(self, *, full: bool = False) -> RenderableType:
        """One row for each rule, then the advice on each, then the new rules."""
        parts: list[RenderableType] = [_overview(list(self.alerts.values()))]
        silent: dict[str, list[str]] = {}  # Rules with nothing but a reason share a paragraph.
        for name, alert in self.alerts.items():
            if lines := list(_details(alert)):
                parts += ["", literal(f"{name}: {_HEADLINES[alert.advice]}", "bold"), *lines]
            else:
                silent.setdefault(alert.reason, []).append(name)
        for reason, names in silent.items():
            parts += ["", literal(f"{', '.join(names)}: no advice", "bold"), literal(reason)]
        for name, reason in self.unscored.items():
            parts += ["", literal(f"{name}: not scored", "bold"), literal(reason)]
        parts = [Constrain(Group(*parts), WIDTH)]
        if full:
            for name, alert in self.alerts.items():
                parts += ["", literal(name, "bold underline"), alert.evaluation.rendered(full=True)]
        if rules := self.rules:
            # The rules are never wrapped, so that they can be pasted.
            yaml = "\n".join(printable(line.replace("\t", " ")) for line in rules.splitlines())
            parts += ["", literal("# The rules to change", "bold")]
            parts.append(Text(yaml, no_wrap=True, overflow="ignore"))
        return Group(*parts)

    def _repr_html_(self) -> str:
        parts = []
        for name, alert in self.alerts.items():
            scores = f"<summary>All settings</summary>{alert.evaluation._repr_html_()}"
            parts.append(f"<h4>{escape(name)}: {_HEADLINES[alert.advice]}</h4>")
            parts.append(f"<p>{escape(alert.reason)}</p><details>{scores}</details>")
        for name, reason in self.unscored.items():
            parts.append(f"<h4>{escape(name)}: not scored</h4><p>{escape(reason)}</p>")
        if rules := self.rules:
            parts.append(f"<h4>The rules to change</h4><pre>{escape(rules)}</pre>")
        # Without these classes, a notebook would read the text between two dollars as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def backtest(
    rules: FilePath,
    settings: Settings,
    questions: Questions,
    keywords: EvaluateKeywords,
    about: str,
    scratch: Scratch,
) -> Backtest:
    reader, file = RuleReader(settings, keywords, scratch), RuleFile(Path(rules))
    if (output := keywords.get("write_rules")) is not None:
        _check_output(Path(output), Path(rules))
    log.info("The backtest covers %s.", reader.history)
    if not reader.step and not all(rule.interval for rule in file.rules):
        advice = f"If the server's evaluation_interval is another, give it as {option('step')}"
        log.info("Groups with no interval are evaluated every minute. %s.", advice)

    alerts, unscored, example = {}, {}, ""
    for rule in file.rules:
        try:
            recording, grid, series_at_once = reader.read(rule)
        except QueryError as error:  # A rule that the server cannot evaluate stops no other.
            unscored[rule.name] = str(error)
            continue
        example = example or recording.streams[0]
        trial = Trial(recording, grid.limits, keywords, remember=False)
        targeted, source = _with_target(questions, trial.snapshot, rule.name, series_at_once)
        standings, worst = Standings(trial.snapshot, targeted), keywords.get("worst", False)
        evaluation = Evaluation(trial, standings, standings.pick, recording.settings, about, worst)
        alerts[rule.name] = _advised(rule.name, evaluation, grid.tunings, source)
    if not alerts:
        name, reason = next(iter(unscored.items()))
        raise ValueError(f"no rule can be scored. {name}: {reason}")
    reader.account_for_incidents(example)
    result = Backtest(file, alerts, unscored)
    if output is not None:
        result.write_rules(output)
    return result


def _check_output(output: Path, rules: Path) -> None:
    """No slip of the hand may overwrite the rules or the incidents."""
    is_yaml = output.suffix.lower() in (".yml", ".yaml")
    if not is_yaml or (output.exists() and output.samefile(rules)):
        wanted = "the name of another YAML file, such as tuned.yml"
        raise ValueError(f"{option('write_rules')} needs {wanted}, not {output}")
    if not output.parent.is_dir():
        raise ValueError(f"{option('write_rules')}: there is no folder {output.parent}")


def _with_target(
    questions: Questions, snapshot: Snapshot, rule: str, series_at_once: float
) -> tuple[Questions, str]:
    """Gives the questions a target for one series, if it can, and says where that came from."""
    if questions.fleet:
        # Series come and go, so their number would overstate the fleet.
        target = questions.answers("seconds")["min_arl"] * series_at_once
        source = f"The rule has {series_at_once:,.3g} series at a time, on average."
        return replace(questions, min_arl=target, fleet=False), source
    if questions.min_arl is not None or len(snapshot) == 1:
        return questions, ""
    least_detections, able = max(snapshot[rule].detections, 1), []
    for name, assessment in assess(snapshot, questions.deadline).items():
        scores = snapshot[name]
        if assessment.floor and scores.detections >= least_detections and not is_standing(scores):
            able.append((not assessment.beats_chance, scores.false_alarms, assessment.floor))
    if not able:
        return questions, ""
    _, _, floor = min(able)
    source = (
        "With no min_arl given, the target is about the ARL shown for the quietest "
        "setting that detects as many incidents."
    )
    return replace(questions, min_arl=_NEAR * floor), source


def _advised(
    name: str, evaluation: Evaluation, tunings: Mapping[str, Tuning], source: str
) -> TestedRule:
    """A rule should change only for a setting that is clearly quicker, or if it is too noisy."""
    snapshot, recommendation = evaluation.snapshot, evaluation.recommendation
    current = snapshot[name]
    if len(snapshot) == 1:
        reason = "It does not compare an expression with a number, so it is scored as it stands."
        return TestedRule(name, evaluation, "none", reason)
    if recommendation is None:
        reason = "No setting detects an incident on its series."
        if not len(current.delays):
            reason = f"Without incidents on its series ({option('incidents')}) every alarm counts "
            reason += "as false, and no setting can be shown to be better."
        return TestedRule(name, evaluation, "none", reason)
    pick, reason = recommendation.name, f"{source} {recommendation.reason}".strip()
    if pick is None or pick == name:
        return TestedRule(name, evaluation, "keep" if pick else "none", reason)

    comparison = evaluation.compare(pick, name)
    evaluation = replace(evaluation, comparison=comparison)
    is_quicker = comparison.undetected.ci and comparison.undetected.ci[1] < 0
    is_quieter = snapshot[pick].false_alarms < current.false_alarms or is_standing(current)
    if is_quicker or (is_quieter and recommendation.status[name] != Status.PROVEN):
        return TestedRule(name, evaluation, "change", reason, pick, tunings[pick])
    merit = "is as quiet"
    if is_quieter:
        merit = f"keeps an ARL of {spelled(recommendation.min_arl, 'seconds')}"
    reason = f"The best of the other settings, {pick}, is not clearly quicker, and {name} {merit}."
    return TestedRule(name, evaluation, "keep", f"{source} {reason}".strip())


def _overview(alerts: list[TestedRule]) -> RenderableType:
    snapshots = [alert.evaluation.snapshot for alert in alerts]
    current = [alert.evaluation.snapshot[alert.name] for alert in alerts]
    columns = [
        TextColumn("series", [f"{snapshot.streams + snapshot.ended:,}" for snapshot in snapshots]),
        TextColumn("false", [f"{scores.false_alarms:,}" for scores in current]),
        TextColumn("in alarm", [percent(scores.time_in_alarm) for scores in current]),
        TextColumn("detected", list(map(_detected, current))),
        TextColumn("advice", [_HEADLINES[alert.advice] for alert in alerts]),
    ]
    names = [alert.name for alert in alerts]
    return Fitted(Table("The rules as they stand", names, [columns], "alert"))


def _detected(scores: Scores) -> str:
    return f"{scores.detections:,}/{len(scores.delays):,}" if len(scores.delays) else NOTHING


def _details(alert: TestedRule) -> Iterator[RenderableType]:
    """Yields nothing for a rule that never fired and has no advice."""
    name, standings = alert.name, alert.evaluation.standings
    current = standings.detectors[name]
    if not (standings.target or current.false_alarms or current.detections):
        return
    yield literal(f"Now: {gist(standings, name)}")
    if alert.pick:
        yield literal(f"As {alert.pick}: {gist(standings, alert.pick)}")
    yield literal(alert.reason, "dim")
    results = Results(standings, review=review(standings, [name]))
    for hint in results.review.hints.get(name, ()):
        yield literal(f"Try a {hint.setting} of {spelled(hint.length, 'seconds')}. {hint.reason}")
    if load := results.overload(name):
        yield literal(load.reason)
    if standings.target and len(standings.detectors) > 1:
        names = list(dict.fromkeys([name, *standings.shortlist]))
        yield ""
        yield Fitted(Table("", names, brief(standings, names).blocks[:2], "setting"))
