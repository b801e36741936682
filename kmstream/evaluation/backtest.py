"""Alerting rules run again on their history, as they stand and with other settings."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import cast

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.text import Text

from kmstream.advice import Questions, Recommendation, Standings, Status, hints
from kmstream.advice.noise import noise
from kmstream.caching import cached_property
from kmstream.evaluation.alerts import RuleHistory, RuleReader
from kmstream.evaluation.experiment import standings_of
from kmstream.evaluation.keywords import EvaluateKeywords, FilePath
from kmstream.evaluation.recording import Scratch
from kmstream.evaluation.result import Evaluation, Printed, page_path
from kmstream.evaluation.splits import split_at
from kmstream.evaluation.trial import Trial
from kmstream.evaluation.tuning import Action, Advice, Tiers, Tuner
from kmstream.export.json import Json, to_json
from kmstream.export.results import Results, Verdict
from kmstream.export.tables import Table
from kmstream.export.terminal import WIDTH, Fitted, literal
from kmstream.export.wording import sources
from kmstream.formatting import NOTHING, length, percent, printable, spelled
from kmstream.inputs.options import option
from kmstream.inputs.rules import AlertRule, RuleFile, Tuning
from kmstream.monitor import Scores, Settings, Snapshot
from kmstream.monitor.table import TextColumn
from kmstream.remote.prometheus import QueryError

log = logging.getLogger(__name__)

_HEADLINES = {"change": "change it", "keep": "keep it", "none": "no advice"}


@dataclass(frozen=True)
class TestedRule:
    """One rule. `evaluation` has its own setting under `name`, and the others that were tried.

    pick: the setting to change to, with the advice "change"; its `tuning` is then the new rule.
    held_out: the scores, on the held-out time, of the rule and of the setting that was checked.
    lines: the advice as it is printed, which is a headline and then `reason`.
    """

    name: str
    evaluation: Evaluation
    advice: Action
    reason: str
    pick: str | None = None
    tuning: Tuning | None = None
    held_out: Snapshot | None = None
    lines: tuple[str, ...] = ()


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
            if alert.held_out:
                advice["held_out"] = to_json(Results(Standings(alert.held_out)))["detectors"]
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
        # Rules that get no advice for the same reason share a paragraph.
        unadvised: dict[tuple[str, ...], list[str]] = {}
        for name, alert in self.alerts.items():
            headline, *lines = alert.lines
            if alert.advice == "none":
                unadvised.setdefault((*lines, *_hints(alert)), []).append(name)
            else:
                parts += _paragraph(headline, [*lines, *_hints(alert)])
        for reasons, names in unadvised.items():
            parts += _paragraph(f"{', '.join(names)}: no advice", reasons)
        for name, reason in self.unscored.items():
            parts += _paragraph(f"{name}: not scored", [reason])
        parts = [Constrain(Group(*parts), WIDTH)]
        if full:
            for name, alert in self.alerts.items():
                parts += ["", literal(name, "bold underline"), alert.evaluation.rendered(full=True)]
                if alert.held_out:
                    parts += ["", _held_out(alert.held_out)]
        if rules := self.rules:
            # The rules are never wrapped, so that they can be pasted.
            yaml = "\n".join(printable(line.replace("\t", " ")) for line in rules.splitlines())
            parts += ["", literal("# The rules to change", "bold")]
            parts.append(Text(yaml, no_wrap=True, overflow="ignore"))
        return Group(*parts)

    def _repr_html_(self) -> str:
        parts = []
        for alert in self.alerts.values():
            scores = f"<summary>All settings</summary>{alert.evaluation._repr_html_()}"
            parts.append(f"<h4>{escape(alert.lines[0])}</h4>")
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

    tiers, alerts, unscored, example = Tiers(file.rules), {}, {}, ""
    for rule in tiers.in_order():
        try:
            history = reader.read(rule)
        except QueryError as error:  # A rule that the server cannot evaluate stops no other.
            unscored[rule.name] = str(error)
            continue
        example = example or history.recording.streams[0]
        allowed = tiers.allowed(rule, history.grid.tunings)
        alerts[rule.name] = _tested(rule, history, allowed, questions, keywords, about)
        if tuning := alerts[rule.name].tuning:
            tiers.changes[rule.name] = tuning
    names = [rule.name for rule in file.rules]
    alerts = {name: alerts[name] for name in names if name in alerts}
    unscored = {name: unscored[name] for name in names if name in unscored}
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


def _tested(
    rule: AlertRule,
    history: RuleHistory,
    allowed: list[str],
    questions: Questions,
    keywords: EvaluateKeywords,
    about: str,
) -> TestedRule:
    recording, grid, series_at_once, cut = history
    if questions.fleet:  # Series come and go, so their number would overstate the fleet.
        target = questions.answers("seconds")["min_arl"] * series_at_once
        questions = replace(questions, min_arl=target, fleet=False)
    trial = Trial(recording, grid.limits, keywords, remember=False)
    whole = _RuleStandings(trial.snapshot, questions)
    earlier: Standings = whole
    held = None
    if cut is not None:
        part, held = split_at(recording, cut)
        scores_only = keywords | {"bootstrap": False, "worst": False}
        earlier = standings_of(Trial(part, grid.limits, scores_only, remember=False), questions)
    tuner = Tuner(rule.name, whole, earlier, held, grid.limits, allowed)
    advice = tuner.advice()

    pick = advice.setting if advice.action == "change" else None
    headline = f"{rule.name}: {_HEADLINES[advice.action]}"
    if pick:
        headline += f" to {pick.removeprefix(rule.name).strip()}"
    evidence = [*advice.evidence, *_sources(rule.name, whole, advice)]
    step = f"Next: {advice.step}" if advice.step else ""
    reason = " ".join([*evidence, step]).strip()
    whole.follow(rule.name, advice, reason)
    evaluation = _RuleEvaluation(
        trial,
        whole,
        whole.pick,
        recording.settings,
        about,
        keywords.get("worst", False),
        comparison=tuner.comparison(whole, advice.setting) if advice.setting else None,
        verdict=Verdict(headline, " ".join(evidence), step),
    )
    tuning = grid.tunings[pick] if pick else None
    lines = headline, *evidence, step
    return TestedRule(
        rule.name, evaluation, advice.action, reason, pick, tuning, advice.later, lines
    )


def _sources(rule: str, whole: Standings, advice: Advice) -> Iterator[str]:
    """Names the few series behind most false alarms: the checked setting's, or else the rule's."""
    if advice.holdout and (few := sources(noise(advice.holdout.scores))):
        yield f"{few.removesuffix('.')}, with the new setting."
    elif whole.detectors[rule].false_alarms and (few := sources(noise(whole.detectors[rule]))):
        yield f"{few.removesuffix('.')}, in the whole period." if advice.setting else few


class _RuleStandings(Standings):
    """Once they `follow` the advice on a rule, they back no other setting than that does."""

    _advised: str | None = None

    def follow(self, rule: str, advice: Advice, reason: str) -> None:
        self._advised = {"change": advice.setting, "keep": rule}.get(advice.action)
        self.ranked = [self._advised] if self._advised else []
        for name in self.having(Status.PROVEN):
            if name not in (rule, self._advised):
                self.status[name] = Status.UNCONFIRMED
        if self.target and advice.holdout and advice.holdout.failure:
            self.status[advice.holdout.name] = Status.FAILED
        named = [*self.ranked, rule, advice.setting or rule]
        self.shortlist = list(dict.fromkeys([*named, *self.shortlist]))[: len(self.shortlist)]
        self.recommendation = Recommendation(
            self._advised,
            reason,
            self.target,
            shortlist=tuple(self.shortlist),
            settings=self.assessments,
            status=self.status,
        )

    @property
    def recommended(self) -> str | None:
        return self._advised


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _RuleEvaluation(Evaluation):
    """Its page and its tables open with the advice on the rule."""

    verdict: Verdict

    @cached_property
    def _results(self) -> Results:
        return replace(super()._results, verdict=self.verdict)


def _paragraph(headline: str, lines: Iterable[str]) -> list[RenderableType]:
    return ["", literal(headline, "bold"), *(literal(line) for line in lines if line)]


def _overview(alerts: list[TestedRule]) -> RenderableType:
    snapshots = [alert.evaluation.snapshot for alert in alerts]
    current = [alert.evaluation.snapshot[alert.name] for alert in alerts]
    columns = [
        TextColumn("series", [f"{snapshot.streams + snapshot.ended:,}" for snapshot in snapshots]),
        *_columns(current),
        TextColumn("advice", [_HEADLINES[alert.advice] for alert in alerts]),
    ]
    names = [alert.name for alert in alerts]
    return Fitted(Table("The rules as they stand", names, [columns], "alert"))


def _held_out(later: Snapshot) -> RenderableType:
    columns = _columns(list(later.values()))
    return Fitted(Table("On the held-out time", list(later), [columns], "setting"))


def _columns(rows: list[Scores]) -> list[TextColumn]:
    daily = [noise(scores).daily if scores.false_alarms else 0 for scores in rows]
    return [
        TextColumn("false", [f"{scores.false_alarms:,}" for scores in rows]),
        TextColumn("a day", list(map(length, daily))),
        TextColumn("in alarm", [percent(scores.time_in_alarm) for scores in rows]),
        TextColumn("detected", list(map(_detected, rows))),
        TextColumn("delay", [length(scores.lb_add, "seconds") for scores in rows]),
    ]


def _detected(scores: Scores) -> str:
    return f"{scores.detections:,}/{len(scores.delays):,}" if len(scores.delays) else NOTHING


def _hints(alert: TestedRule) -> Iterator[str]:
    scores = alert.evaluation.snapshot[alert.name]
    if scores.false_alarms and len(scores.delays):
        for hint in hints(scores.remembering()):
            yield f"Try a {hint.setting} of {spelled(hint.length, 'seconds')}. {hint.reason}"
