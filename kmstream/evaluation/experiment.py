"""Decides which data are learned from, scored and held out, and scores detectors accordingly."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmstream.advice.pick import Holdout, check_holdout
from kmstream.advice.standings import Questions, Standings
from kmstream.compiled import Bools, Ints
from kmstream.detectors import default_sweep
from kmstream.detectors.steps.chain import Chain, CompiledStep
from kmstream.evaluation import deployment
from kmstream.evaluation.choice import Templates, behind_columns, in_zone
from kmstream.evaluation.fitting import (
    Fitter,
    NormalTime,
    normal_time,
    sample_count,
    sample_indices,
)
from kmstream.evaluation.keywords import EvaluateKeywords, ticker
from kmstream.evaluation.recording import Recording, run
from kmstream.evaluation.result import Evaluation
from kmstream.evaluation.search import Searcher
from kmstream.evaluation.trial import Trial
from kmstream.formatting import count, listed, moment, spelled
from kmstream.inputs.options import option
from kmstream.inputs.samples import NORMAL, Chunk, Spool
from kmstream.inputs.zones import zone_named

log = logging.getLogger(__name__)

_LEAST_TO_SEARCH, _LEAST_TO_FIT = 300, 10  # normal samples
_LEAST_HELD, _MOST_HELD = 0.1, 0.5  # shares of all samples
_ASSUMED_ALARMS = 30  # With no target, a search aims at this many in all the normal time.


class HeldOut(NamedTuple):
    """Data that have no part in the choice.

    With `is_later` they are the later time of the same streams. The recording then has the whole
    streams, so that detectors carry on from what they learned in the earlier time.
    """

    recording: Recording
    words: str = "the held-out data"
    is_later: bool = False


def experiment(
    recording: Recording,
    templates: Templates,
    pair: Sequence[str],
    questions: Questions,
    keywords: EvaluateKeywords,
    about: str,
) -> Evaluation:
    """Scores the templates or, with none, those that a search finds. `pair` are to be compared."""
    rules = recording.settings
    fit_first = rules.length("fit_first", keywords.get("fit_first") or 0)
    timezone = None
    if rules.timed and (given_zone := keywords.get("timezone")):
        timezone = zone_named(given_zone).rules.key  # It may have been typed in another case.
    templates = {name: _adapted(given, recording, timezone) for name, given in templates.items()}
    scored, held = recording.scored_from(fit_first), None  # What is learned from is not scored.
    if recording.holdout:
        held = HeldOut(recording.holdout.scored_from(fit_first))
    elif not templates:
        scored, held = _split(scored)
    lessons = _lessons(recording.fit, replace(scored, settings=rules, unscored=0), fit_first)

    searcher = None
    if not templates:
        normal = normal_time(scored)
        if fit_first and not sample_count(normal):
            raise ValueError(f"no normal time is left to score after {option('fit_first')}")
        if sample_count(normal) >= (1 if lessons else _LEAST_TO_SEARCH):
            fitter = Fitter(lessons or [stream.first_third() for stream in normal], scored)
            target = _target(questions, recording, normal)
            questions = replace(questions, min_arl=target, fleet=False)
            searcher = Searcher(scored, [*lessons, *normal], fitter, timezone)
            templates = searcher.templates(questions, ticker(keywords, "Searching"))
        else:
            log.info(
                "Too few normal samples for a search, so built-in detectors are swept instead."
            )
            scored = recording.scored_from(fit_first)
            held = held if recording.holdout else None
            first = next(iter(scored.chunks))
            if rules.running:
                first = first.part(first.running > 0)
            templates = default_sweep(first.values)
    if lessons and not searcher:
        fitter = Fitter(lessons, scored)
        templates = {name: fitter.template(template) for name, template in templates.items()}

    trial = Trial(scored, templates, keywords, remember="report" in keywords)
    standings = Standings(trial.snapshot, questions)
    # With no detection to go by, a search gives its first setting, which is the most general.
    pick = standings.pick or (next(iter(templates)) if searcher else None)
    evaluation = Evaluation(trial, standings, pick, rules, about, keywords.get("worst", False))
    if pair:
        evaluation = replace(evaluation, comparison=evaluation.compare(*pair))
    if pick and held:
        held = _after_the_choice(held, trial, pick)
        evaluation = replace(evaluation, holdout=_checked(held, trial, standings, pick))
    if pick and searcher:
        search = searcher.summary(trial, standings, pick, held.recording if held else None)
        use = deployment.use(evaluation.detector, rules, questions)
        evaluation = replace(evaluation, search=search, use=use)
    if file := keywords.get("save"):
        evaluation = replace(evaluation, use=evaluation.save(file))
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
    """The ARL of one stream at which the search aims."""
    unit = whole.settings.unit
    if (min_arl := questions.answers(unit).get("min_arl")) is not None:
        return min_arl * len(whole.streams) if questions.fleet else min_arl
    normal_share = sample_count(normal) / sum(len(stream.values) for stream in normal)
    samples = max(normal_share * whole.lengths.sum() / _ASSUMED_ALARMS, 10)
    target = float(f"{samples * _mean_gap(normal, whole.settings.max_gap):.1g}")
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


def _after_the_choice(held: HeldOut, trial: Trial, pick: str) -> HeldOut:
    """Later time is scored only from the greatest age that had a part in the choice."""
    if not held.is_later:
        return held
    age = trial.snapshot[pick].trace().watched.stop.max()
    return held._replace(recording=held.recording.scored_from(age))


def _checked(held: HeldOut, trial: Trial, standings: Standings, pick: str) -> Holdout:
    scores = run(held.recording, {pick: trial.templates[pick]}).snapshot()[pick]
    horizon = standings.assessments[pick].horizon
    return check_holdout(pick, held.words, scores, standings.target, horizon)


def _split(recording: Recording) -> tuple[Recording, HeldOut | None]:
    """Holds out every third stream or, if the streams are few or unequal, the last third."""
    is_held = _every_third_stream(recording)
    if _LEAST_HELD <= recording.lengths[is_held].sum() / recording.lengths.sum() <= _MOST_HELD:
        held = _part(recording, lambda streams, at: is_held[streams])
        words = f"{count(len(held.streams), 'stream')} ({listed(sorted(held.streams))})"
        return _part(recording, lambda streams, at: ~is_held[streams]), HeldOut(held, words)
    cut = _start_of_last_third(recording)
    if cut is None:
        return recording, None
    if recording.settings.timed:
        start = moment(cut / 1e6, "seconds")
    else:
        start = f"sample {moment(cut, 'samples')}"
    held_out = HeldOut(recording, f"the data from {start} on", is_later=True)
    return _part(recording, lambda streams, at: at < cut), held_out


def _every_third_stream(recording: Recording) -> Bools:
    """Takes a fair share of each group, and of the streams with and without changes."""
    changes = recording.labels.part(recording.labels.states != NORMAL)
    unchanged = np.bincount(changes.streams, minlength=len(recording.streams)) == 0
    # The rarer sort comes first, so that the choice keeps the only change, or the only calm stream.
    usual = unchanged == (unchanged.mean() >= 0.5)
    groups = np.array([*recording.groups, ""])[recording.group_of] if recording.groups else usual
    is_held = np.zeros(len(recording.streams), bool)
    is_held[np.lexsort((np.array(recording.streams), groups, usual))[2::3]] = True
    return is_held


def _start_of_last_third(recording: Recording) -> int | None:
    """An index or epoch microseconds. None if too little would come before it, or after it."""
    stride = max(recording.lengths.sum() // 100_000, 1)
    places = np.concatenate([at[::stride] for _, at in _with_places(recording)])
    skip = max(recording.settings.skip, recording.unscored)
    if recording.settings.timed:
        skip *= 1e6
    places = places[places >= min(places.min() + skip, places.max())]
    cut = np.quantile(places, 2 / 3, method="lower")
    streams, at, states, _ = recording.labels
    if len(changes := np.sort(at[states != NORMAL])):
        # Two thirds of the changes take part in the choice, and none is cut in two.
        cut = max(cut, changes[math.ceil(len(changes) * 2 / 3) - 1])
        ends = np.where(np.diff(streams, append=-1) == 0, np.roll(at, -1), places.max())
        cut = ends[(states != NORMAL) & (at <= cut)].max(initial=cut)
    if np.mean(places >= cut) < _LEAST_HELD or cut == places.min():
        return None
    return int(cut)


def _part(recording: Recording, keeps: Callable[[Ints, Ints], Bools]) -> Recording:
    """`keeps` takes samples' streams and places, and must keep a start of each stream or nothing.

    The streams that are left are numbered anew.
    """
    lengths = np.zeros_like(recording.lengths)
    for chunk, at in _with_places(recording):
        lengths += np.bincount(chunk.streams[keeps(chunk.streams, at)], minlength=len(lengths))
    kept, numbers = np.flatnonzero(lengths), np.cumsum(lengths > 0) - 1
    last_chunk = np.zeros(len(kept), np.int64)

    def chunks() -> Iterator[Chunk]:
        for number, (whole, at) in enumerate(_with_places(recording)):
            chunk = whole.part(keeps(whole.streams, at))
            last_chunk[numbers[chunk.streams]] = number
            yield chunk._replace(streams=numbers[chunk.streams])

    labels = recording.labels
    # A recovery right after the last sample that is kept still ends its change.
    is_kept = keeps(labels.streams, labels.at - (labels.states == NORMAL))
    labels = labels.part(is_kept & (lengths[labels.streams] > 0))
    return replace(
        recording,
        streams=[recording.streams[stream] for stream in kept],
        labels=labels._replace(streams=numbers[labels.streams]),
        lengths=lengths[kept],
        chunks=Spool(recording.scratch.new_folder() / "samples").write(chunks()),
        last_chunk=last_chunk,
        group_of=recording.group_of[kept] if recording.groups else recording.group_of,
    )


def _with_places(recording: Recording) -> Iterator[tuple[Chunk, Ints]]:
    """Each chunk, with its samples' indices or epoch microseconds."""
    seen = np.zeros_like(recording.lengths)
    for chunk in recording.chunks:
        if recording.settings.timed:
            yield chunk, chunk.times
        else:
            yield chunk, sample_indices(chunk.streams, seen)
