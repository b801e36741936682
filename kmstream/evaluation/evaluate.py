"""`km.evaluate`: checks the arguments, and chooses the input that they name."""

import inspect
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack, cast, overload

from kmstream.advice.standings import Questions
from kmstream.detectors import External
from kmstream.evaluation import deployment, reading
from kmstream.evaluation.choice import Choice, scorers_apart, with_pair
from kmstream.evaluation.experiment import experiment
from kmstream.evaluation.keywords import (
    TIMED,
    EvaluateKeywords,
    FilePath,
    check_together,
    described,
    is_given,
    texts,
)
from kmstream.evaluation.recording import LOG_DETECTOR, Scratch
from kmstream.evaluation.result import Evaluation, page_path
from kmstream.evaluation.scorers import shortlist_scorers
from kmstream.inputs.options import option
from kmstream.inputs.origins import Data, is_bare
from kmstream.inputs.state import SavedState, state_in
from kmstream.runs.settings import RULE_NAMES, Condition, Settings

if TYPE_CHECKING:
    from kmstream.evaluation.backtest import Backtest

log = logging.getLogger(__name__)


@overload
def evaluate(
    data: "Data | None" = None,
    detectors: Choice = None,
    *,
    rules: None = None,
    **keywords: Unpack[EvaluateKeywords],
) -> Evaluation: ...


@overload
def evaluate(
    data: None = None,
    detectors: None = None,
    *,
    rules: FilePath,
    **keywords: Unpack[EvaluateKeywords],
) -> "Backtest": ...


def evaluate(
    data: "Data | None" = None,
    detectors: Choice = None,
    *,
    rules: FilePath | None = None,
    **keywords: Unpack[EvaluateKeywords],
) -> "Evaluation | Backtest":
    """Runs detectors on recorded data, and estimates their ARL and ADD.

    `data` is a path, a pattern such as "pumps/*.csv", or a pandas, polars or Arrow table; or a list
    of those, or a dict of them by name. Without `stream`, each file or table is one stream. It may
    also be a Series or an array, which needs no `value`, or a daemon's state folder.
    `detectors` is a dict of templates by name, a template, a spec such as "CUSUM:threshold=4,8", or
    a list of those. With none, it searches for the detector that suits the data. Models in the
    style of scikit-learn or PyOD are fitted, and take part in that search.
    In place of both, `alarms` may be an alarm log. With the URL of a `prometheus`, a `query` takes
    the place of the data; or a file of `rules` that of both, and the result is then a `Backtest`.

    The keywords are the options of `kmstream evaluate`, with lists for those that repeat.
    `progress` is called with the stage and its share done. Notes go to the logger "kmstream".

    >>> import pyarrow as pa
    >>> from kmstream import Threshold
    >>> table = pa.table({"flow": [0, 4, 0, 0, 5], "leak": [0, 0, 0, 1, 1]})
    >>> result = evaluate(table, {"high": Threshold(abs, 3)}, value="flow", label="leak")
    >>> result.snapshot["high"].false_alarms, result.snapshot["high"].add.mean
    (1, 1.0)
    """
    if unknown := [name for name in keywords if name not in EvaluateKeywords.__annotations__]:
        raise TypeError(f"evaluate() got an unexpected keyword argument {unknown[0]!r}")
    keywords = cast(EvaluateKeywords, _given(keywords))
    if is_bare(data):
        keywords.setdefault("value", "*")
    arguments = _given({"data": data, "detectors": detectors, "rules": rules, **keywords})
    folder = state_in(data)
    check_together(arguments, is_state=bool(folder))
    _check_outputs(keywords)

    state = SavedState(folder) if folder else None
    settings = _settings(arguments, state)
    questions = Questions(
        min_arl=keywords.get("min_arl"),
        fleet=keywords.get("fleet", False),
        deadline=keywords.get("deadline"),
        tau=keywords.get("tau"),
    ).in_unit(settings.unit)
    if "fit_first" in arguments:
        settings.length("fit_first", arguments["fit_first"])  # It is checked before any reading.
    templates, pair = with_pair(detectors, texts(keywords.get("compare")))
    templates, scorers = scorers_apart(templates, pair)
    for name in ("holdout", "save"):
        if name in arguments and templates and "min_arl" not in arguments:
            raise ValueError(f"{option(name)} needs {option('min_arl')}, to pick a detector")
    about = described(arguments)

    result: Evaluation | Backtest
    with Scratch() as scratch:
        if rules is not None:
            from kmstream.evaluation.backtest import backtest

            result = backtest(rules, settings, questions, keywords, about, scratch)
        else:
            if state:
                recording = reading.from_state(state, bool(templates), settings, keywords, scratch)
            elif "query" in arguments:
                recording = reading.from_query(arguments["query"], settings, keywords, scratch)
            elif "alarms" in arguments:
                recording = reading.from_log(arguments["alarms"], settings, keywords, scratch)
                templates = {LOG_DETECTOR: External()}
            else:
                recording = reading.from_tables(arguments["data"], settings, keywords, scratch)
            result = experiment(recording, templates, pair, questions, keywords, about, scorers)
            shortlist_scorers(scorers, result.standings)
            result = _with_use(result, recording.settings, keywords)
        if page := keywords.get("report"):
            result.report(page)
    return result


def _with_use(result: Evaluation, settings: Settings, keywords: EvaluateKeywords) -> Evaluation:
    """Adds how to run a pick that is to be saved, or that a search found."""
    file, query = keywords.get("save"), deployment.query_of(keywords)
    result = replace(result, _query=query)
    if result.holdout and result.standings.failed:
        if file:  # An error would lose the result, which says why the pick failed.
            log.warning("%s is not written: %s", file, result.holdout.refusal)
    elif file:
        return replace(result, use=result.save(file))
    elif result.search:
        use = deployment.use(result.detector, settings, result.questions, query)
        return replace(result, use=use)
    return result


def _given(arguments: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if is_given(value)}


def _check_outputs(keywords: EvaluateKeywords) -> None:
    """These would otherwise fail only when the work is done."""
    if (jobs := keywords.get("jobs")) is not None and jobs < 1:
        raise ValueError(f"{option('jobs')} must be at least 1, not {jobs}")
    if (page := keywords.get("report")) is not None:
        page_path(page)
    if (file := keywords.get("save")) is not None:
        deployment.settings_path(file)


def _settings(arguments: Mapping[str, Any], state: SavedState | None) -> Settings:
    rules = {name: arguments[name] for name in RULE_NAMES if name in arguments}
    if "running" in rules:
        Condition.parse(rules["running"], option("running"))  # Its error names the option as given.
    if state:
        if not state.settings.timed and (timed := arguments.keys() & {"since", "until"}):
            raise ValueError(f"{option(min(timed))} needs a daemon on the time clock")
        # A daemon's rules hold, except for those two that only make sense while data still come.
        return replace(replace(state.settings, window=None, label_delay=None), **rules)
    if any(name in arguments for name in TIMED):
        rules.setdefault("max_gap", 1)  # It is replaced once the data have been read.
        return Settings("time", **rules)
    return Settings("sample", **rules)


def _show_keywords() -> None:
    """Lets `help` and a notebook's completion list each keyword, in place of `**keywords`."""
    signature = inspect.signature(evaluate)
    *parameters, _ = signature.parameters.values()
    for name, hint in EvaluateKeywords.__annotations__.items():
        text = hint.__forward_arg__
        default = False if text == "bool" else None
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=text))
    evaluate.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]


_show_keywords()
