"""Decides which data are learned from, scored and held out, and scores detectors accordingly."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kmstream.advice.pick import Holdout, check_holdout
from kmstream.advice.standings import Questions, Standings
from kmstream.detectors import default_sweep
from kmstream.detectors.builtin.union import map_members
from kmstream.detectors.steps.chain import Chain, CompiledStep
from kmstream.evaluation.choice import Templates, behind_columns, in_zone
from kmstream.evaluation.fitting import (
    Fitter,
    NormalTime,
    normal_time,
    sample_count,
)
from kmstream.evaluation.keywords import EvaluateKeywords, ticker
from kmstream.evaluation.recording import Recording
from kmstream.evaluation.result import Evaluation
from kmstream.evaluation.scorers import scorer_families
from kmstream.evaluation.search import Searcher
from kmstream.evaluation.solving import round_length
from kmstream.evaluation.splits import HeldOut, piece_count, split
from kmstream.evaluation.trial import Trial
from kmstream.formatting import count, spelled
from kmstream.inputs.options import option
from kmstream.inputs.zones import zone_named

log = logging.getLogger(__name__)

_LEAST_TO_SEARCH, _LEAST_TO_FIT = 300, 10  # normal samples
_LEAST_ALARMS = 30  # that an assumed target allows. With fewer, the data could hardly show it.


def experiment(
    recording: Recording,
    templates: Templates,
    pair: Sequence[str],
    questions: Questions,
    keywords: EvaluateKeywords,
    about: str,
    scorers: Templates,
) -> Evaluation:
    """Scores the templates or, with none, those that a search finds. `pair` are to be compared."""
    rules = recording.settings
    fit_first = rules.length("fit_first", keywords.get("fit_first") or 0)
    timezone = None
    if rules.timed and (given_zone := keywords.get("timezone")):
        timezone = zone_named(given_zone).rules.key  # It may have been typed in another case.
    adapted = partial(_adapted, recording=recording, timezone=timezone)
    templates = {name: map_members(adapted, given) for name, given in templates.items()}
    scored, held = recording.scored_from(fit_first), None  # What is learned from is not scored.
    whole = scored
    if recording.holdout:
        held = HeldOut(recording.holdout.scored_from(fit_first))
    elif not templates:
        scored, held = split(scored)
    lessons = _lessons(recording.fit, replace(scored, settings=rules, unscored=0), fit_first)

    searcher, stand_in = None, dict[str, object]()
    if not templates:
        normal = normal_time(scored)
        if fit_first and not sample_count(normal):
            raise ValueError(f"no normal time is left to score after {option('fit_first')}")
        if sample_count(normal) >= (1 if lessons else _LEAST_TO_SEARCH):
            fitter = Fitter(lessons or [stream.first_third() for stream in normal], scored)
            target = _target(questions, recording, normal)
            questions = replace(questions, min_arl=target, fleet=False)
            extra = list(scorer_families(scorers, scored.columns, fitter))
            searcher = Searcher(scored, [*lessons, *normal], fitter, timezone, extra)
            within, tick = None if recording.holdout else held, ticker(keywords, "Searching")
            templates, found = searcher.templates(whole, within, questions, tick)
            stand_in.update(found)
        elif scorers:
            needed = f"{_LEAST_TO_SEARCH} normal samples, or {option('fit')}"
            raise ValueError(f"a search for {next(iter(scorers))}'s threshold needs {needed}")
        else:
            log.info(
                "Too few normal samples for a search, so built-in detectors are swept instead."
            )
            scored, held = whole, held if recording.holdout else None
            first = next(iter(scored.chunks))
            if rules.running:
                first = first.part(first.running > 0)
            templates = default_sweep(first.values)
    if lessons and not searcher:
        fitter = Fitter(lessons, scored)
        templates = {name: fitter.template(template) for name, template in templates.items()}

    trial = Trial(whole, templates, keywords, remember="report" in keywords)
    chosen = next(iter(templates)) if searcher else None
    standings = standings_of(trial, questions, chosen)
    pick = standings.pick or chosen  # With no detection to go by, that is the most general.
    if pick and held:
        if stand_in:
            holdout = _checked_through(stand_in, scored, held, trial, standings, pick)
        else:
            holdout = checked(held, trial, standings, pick)
        standings = Standings(trial.snapshot, questions, holdout=holdout, chosen=chosen)
    evaluation = Evaluation(trial, standings, pick, rules, about, keywords.get("worst", False))
    if pair:
        evaluation = replace(evaluation, comparison=evaluation.compare(*pair))
    if pick and searcher:
        evaluation = replace(evaluation, search=searcher.summary(trial, standings, pick, held))
    return evaluation


def _adapted(template: object, recording: Recording, timezone: str | None) -> object:
    """A given template, with the data's zone, and with the sensors in the order that was given.

    Steps would otherwise take them in sorted order, whatever they were fitted on.
    """
    if timezone:
        template = in_zone(template, timezone)
    columns = list(recording.columns)
    if recording.holds_dicts or recording.holds_vectors or columns == sorted(columns):
        return template
    if type(template) is Chain and isinstance(template.steps[0], CompiledStep):
        return behind_columns(template, columns)
    return template


def _lessons(fit: Recording | None, scored: Recording, fit_first: float) -> list[NormalTime]:
    """The normal time that the user has set aside to learn from."""
    lessons = normal_time(fit) if fit else []
    if fit_first:
        lessons += [stream.first(fit_first) for stream in normal_time(scored)]
    if (fit or fit_first) and (samples := sample_count(lessons)) < _LEAST_TO_FIT:
        raise ValueError(f"there are only {count(samples, 'normal sample')} to fit on")
    return lessons


def _target(questions: Questions, whole: Recording, normal: Sequence[NormalTime]) -> float:
    """The ARL of one stream at which the search aims.

    If none is given, it allows as many false alarms as there are faults, as a round length.
    """
    unit = whole.settings.unit
    if (min_arl := questions.answers(unit).get("min_arl")) is not None:
        return min_arl * len(whole.streams) if questions.fleet else min_arl
    normal_share = sample_count(normal) / sum(len(stream.values) for stream in normal)
    alarms = max(piece_count(whole), _LEAST_ALARMS)
    samples = max(normal_share * whole.lengths.sum() / alarms, 10)
    length = samples * _mean_gap(normal, whole.settings.max_gap)
    target = float(round_length(length, whole.settings.timed))
    log.info(
        "The search aims at an ARL of %s. %s sets that.", spelled(target, unit), option("min_arl")
    )
    return target


def _mean_gap(streams: Sequence[NormalTime], max_gap: float | None) -> float:
    """Outages aside. The median would mislead where sensors are read a moment apart."""
    if max_gap is None:
        return 1
    gaps = np.concatenate([np.diff(stream.places[stream.present]) for stream in streams])
    gaps = gaps[gaps <= max_gap]
    return float(gaps.mean()) if gaps.any() else 1


def standings_of(trial: Trial, questions: Questions, chosen: str | None = None) -> Standings:
    """If the best setting's false alarms come on many streams at once, all limits allow for that.

    It takes every setting's history to do so, which is otherwise not worth reading.
    """
    snapshot, standings = trial.snapshot, Standings(trial.snapshot, questions, chosen=chosen)
    best = standings.recommended
    if not best or not snapshot.settings.timed or snapshot.groups:
        return standings
    if snapshot[best].false_alarms < 2 or snapshot[best].with_twitching().twitching == 1:
        return standings
    trial.monitor()  # All detectors then run once together, and not one by one.
    trial.snapshot = snapshot.with_twitching()
    return Standings(trial.snapshot, questions, chosen=chosen)


def checked(held: HeldOut, trial: Trial, standings: Standings, pick: str) -> Holdout:
    """Runs the pick on the held-out data, and holds it to what it did in the choice."""
    return _check(held, trial, standings, pick, standings.assessments[pick].horizon)


def _check(
    held: HeldOut, trial: Trial, standings: Standings, name: str, horizon: float | None
) -> Holdout:
    scores = held.snapshot({name: trial.templates[name]})[name].remembering().with_twitching()
    chosen = trial.snapshot[name]
    return check_holdout(name, held.words, scores, standings.target, horizon, chosen).demanding()


def _checked_through(
    stand_in: Templates,
    rest: Recording,
    held: HeldOut,
    trial: Trial,
    standings: Standings,
    pick: str,
) -> Holdout:
    """The pick has seen the held-out data, so the figures there are those of its stand-in.

    A failure is the pick's own only if it fails there too, for all that it has seen them.
    """
    horizon = standings.assessments[pick].horizon

    def check(templates: Templates) -> Holdout:
        before = Trial(rest, templates, {}, remember=False)
        return _check(held, before, standings, next(iter(templates)), horizon)

    holdout = check(stand_in)
    is_mended = bool(holdout.failure) and not check({pick: trial.templates[pick]}).failure
    return holdout.standing_in_for(pick, is_mended)
