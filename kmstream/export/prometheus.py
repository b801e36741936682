"""A Prometheus collector, and an endpoint for programs that have none.

Groups and recent estimates have names of their own, so a query cannot mix them in by accident.
A value that is unknown or infinite is an absent series.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeVar
from wsgiref.simple_server import WSGIServer

import numpy as np
from prometheus_client import CollectorRegistry, registry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from kmstream.advice.standings import Questions, Recommendation, Standings, require_among
from kmstream.export.results import LiveResults, Results, Scored
from kmstream.export.tables import ASSESSED
from kmstream.monitor.table import (
    COUNTS,
    SCORES,
    TOTALS,
    Entry,
    Value,
    asked,
    components,
    numbers,
    read,
)

SeriesLabels = dict[str, str]
_Source = TypeVar("_Source")

_KIND = Entry("kind_add", "estimate", "KM-ADD of one kind of change.")
_RECOMMENDED = Entry("recommended", "flag", "1 for the setting to use.")
_CANDIDATE = Entry("candidate", "flag", "1 for the best unproven setting, while none is proven.")
_HINT = Entry("suggested", "length", "What would cover the false alarms that crowd round labels.")
_LOAD = [
    Entry("chattering", "count", "Alarms among 3 in a minute.", metric="chattering_alarms"),
    Entry("stale", "count", "Alarms that stood for over a day.", metric="stale_alarms"),
    Entry("floods", "count", "Spells of over 10 alarms in 10 minutes.", metric="alarm_floods"),
    Entry("peak", "count", "The most alarms in 10 minutes.", metric="peak_alarms"),
]
_IN_USE = Entry("in_use", "flag", "1 for the detector that is relied on.")
_BETTER = Entry("better_than_in_use", "flag", "1 for a challenger that is shown to be better.")
_DIFFERENCES = [
    Entry("undetected", "interval", "Time undetected, less that of the detector in use.",
          metric="challenger_undetected"),
    Entry("false_alarm_rate.mean", "count", "False alarms a sample or second, less those of the "
          "detector in use.", metric="challenger_false_alarm_rate"),
]  # fmt: skip
_SILENCE = [
    Entry("streams", "count", "Streams in which the sensor is silent now.",
          metric="sensor_silent_streams"),
    Entry("duration", "length", "The time watched in which the sensor was silent.",
          metric="sensor_silent"),
]  # fmt: skip
_MOST_SILENT = 100  # sensors that have series of their own
_TARGETS = {
    "min_arl": Entry("arl_target", "length", "The least acceptable ARL of one stream."),
    "max_add": Entry("add_target", "length", "The longest acceptable ADD."),
    "deadline": Entry("deadline", "length", "The deadline for detecting a change."),
}
# A curve's points, as shares of its horizon. They crowd at young ages, where it falls fastest.
_POINTS = np.linspace(0, 1, 16) ** 2
_SCOPES = {
    "": "",
    "recent_": " In the recent window.",
    "group_": " In one group.",
    "group_recent_": " In one group, in the recent window.",
}


class Collector(registry.Collector):
    """Exports a `Monitor` or a `Monitored` at each scrape.

    The keywords are the fields of `kmstream.advice.Questions`, such as `min_arl` and `in_use`.

    >>> from kmstream import Monitor, Threshold
    >>> monitor = Monitor({"high": Threshold(abs, threshold=3)})
    >>> _ = monitor.update_many("pump-7", [0, 4, 0, 5])
    >>> registry = CollectorRegistry()
    >>> registry.register(Collector(monitor, min_arl=1000))
    >>> registry.get_sample_value("kmstream_arl_samples", {"detector": "high"})
    2.0
    """

    def __init__(self, source: Scored, **questions: Any) -> None:
        checked = Questions(**questions).in_unit(source.settings.unit)
        if checked.in_use is not None:
            require_among("in_use", checked.in_use, source.snapshot())
        self.results = LiveResults(source, checked)

    def describe(self) -> Iterator[Metric]:
        """Lets a registry refuse a second collector, whose series would clash with these."""
        yield GaugeMetricFamily("kmstream_streams", "")

    def collect(self) -> list[Metric]:
        return metrics(self.results.now())


def metrics(results: Results) -> list[Metric]:
    standings = results.standings
    scrape = _Scrape(standings)
    scrape.add_entries(COUNTS, [({}, standings.snapshot)])
    scrape.add_entries(TOTALS, _by_detector(standings.detectors))
    if standings.snapshot:
        worst = islice(standings.snapshot.silent.items(), _MOST_SILENT)
        scrape.add_entries(_SILENCE, [({"sensor": name}, silence) for name, silence in worst])
    scrape.add_period(standings, "")
    if results.recent_standings:
        scrape.add_period(results.recent_standings, "recent_")
    scrape.add_curves("clean", "clean runs")
    scrape.add_curves("delay", "delays")
    scrape.add_review(results)
    targets = standings.answers | {"min_arl": standings.target}
    for question, entry in _TARGETS.items():
        if question in standings.answers:
            scrape.add(entry, [({}, targets[question])])
    return scrape.families


class _Scrape:
    """Gathers the families of one scrape. A scope is a key of `_SCOPES`."""

    def __init__(self, standings: Standings) -> None:
        self._standings = standings
        self.families: list[Metric] = []

    def add(
        self, entry: Entry, series: Iterable[tuple[SeriesLabels, Value]], scope: str = ""
    ) -> None:
        """Adds a family for each number in the entry's values, unless none of it is known."""
        rows = [(labels, numbers(entry, value)) for labels, value in series]
        stem = f"kmstream_{scope}{entry.metric or entry.name.replace('.', '_')}"
        endings = {"length": f"_{self._standings.unit}", "share": "_ratio", "counter": "_total"}
        family_type = CounterMetricFamily if entry.form == "counter" else GaugeMetricFamily
        for place, component in enumerate(components(entry)):
            name = stem + component.suffix + endings.get(component.form, "")
            family = family_type(name, entry.meaning + component.meaning + _SCOPES[scope])
            for labels, row in rows:
                if (number := row[place]) is not None and math.isfinite(number):
                    family.add_sample(name, labels, float(number))
            if family.samples:
                self.families.append(family)

    def add_entries(
        self,
        entries: Iterable[Entry],
        sources: Sequence[tuple[SeriesLabels, object]],
        scope: str = "",
    ) -> None:
        answers = self._standings.answers
        for entry in asked(entries, answers):
            if entry.metric is not None:
                series = [(labels, read(entry, source, answers)) for labels, source in sources]
                self.add(entry, series, scope)

    def add_period(self, standings: Standings, scope: str) -> None:
        self._add_scores({None: standings}.items(), scope)
        if standings.groups:
            self._add_scores(standings.groups.items(), f"group_{scope}")
        if recommendation := standings.recommendation:
            self._add_picks({None: recommendation}.items(), scope)
            self._add_picks(recommendation.groups.items(), f"group_{scope}")

    def _add_scores(self, groups: Iterable[tuple[str | None, Standings]], scope: str) -> None:
        settings, assessments = [], []
        for group, standings in groups:
            settings += _by_detector(standings.detectors, group)
            assessments += _by_detector(standings.assessments, group)
        kinds = [
            (labels | {"kind": kind}, add)
            for labels, scores in settings
            for kind, add in scores.kinds.items()
        ]
        self.add_entries(SCORES, settings, scope)
        self.add_entries(ASSESSED, assessments, scope)
        self.add(_KIND, kinds, scope)

    def _add_picks(self, groups: Iterable[tuple[str | None, Recommendation]], scope: str) -> None:
        recommended, candidates = [], []
        for group, recommendation in groups:
            recommended += self._flags(recommendation.name, group)
            candidates += self._flags(recommendation.candidate, group)
        self.add(_RECOMMENDED, recommended, scope)
        self.add(_CANDIDATE, candidates, scope)

    def add_curves(self, stem: str, runs: str) -> None:
        ages, levels = [], []
        for name, scores in self._standings.detectors.items():
            curve = (scores.clean if stem == "clean" else scores.delays).curve()
            if not len(curve.times):
                continue
            points = _POINTS * curve.times[-1]
            if scores.unit == "samples":
                points = points.round()
            survival = np.append(1, curve.survival)[curve.times.searchsorted(points, "right")]
            labels = [{"detector": name, "point": f"{point:02}"} for point in range(len(points))]
            ages += list(zip(labels, points.tolist(), strict=True))
            levels += list(zip(labels, survival.tolist(), strict=True))
        age = Entry(f"{stem}_age", "length", f"The age of a point on the curve of {runs}.")
        level = Entry(f"{stem}_survival", "share", f"Share of {runs} that outlast that age.")
        self.add(age, ages)
        self.add(level, levels)

    def add_review(self, results: Results) -> None:
        review = results.review
        suggested = [
            (labels | {"setting": hint.setting}, hint.length)
            for labels, hints in _by_detector(review.hints)
            for hint in hints
        ]
        self.add(_HINT, suggested)
        self.add_entries(_LOAD, _by_detector(review.loads))
        if self._standings.in_use:
            self.add(_IN_USE, self._flags(self._standings.in_use))
        if review.challenge:
            self.add(_BETTER, self._flags(review.challenge.better))
            self.add_entries(_DIFFERENCES, _by_detector(review.challenge.comparisons))

    def _flags(
        self, chosen: str | None, group: str | None = None
    ) -> list[tuple[SeriesLabels, bool]]:
        return _by_detector({name: name == chosen for name in self._standings.detectors}, group)


def _by_detector(
    sources: Mapping[str, _Source], group: str | None = None
) -> list[tuple[SeriesLabels, _Source]]:
    labels = {} if group is None else {"group": group}
    return [({"detector": name} | labels, source) for name, source in sources.items()]


@dataclass(frozen=True)
class MetricsServer:
    """A running endpoint. It ends with the program, at `close`, or at the end of a `with`."""

    _server: WSGIServer

    @property
    def port(self) -> int:
        return self._server.server_port

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve_metrics(
    source: Scored, port: int = 9750, host: str = "127.0.0.1", **questions: Any
) -> MetricsServer:
    """Serves /metrics from a background thread, with no password. Port 0 takes a free one.

    The keywords are those of `Collector`.
    """
    collectors = CollectorRegistry()
    collectors.register(Collector(source, **questions))
    return MetricsServer(start_http_server(port, host, collectors)[0])
