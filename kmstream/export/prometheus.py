"""A Prometheus collector, and an endpoint for programs that have none.

Groups and recent estimates have names of their own, so a query cannot mix them in by accident.
A value that is unknown or infinite is an absent series.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self
from wsgiref.simple_server import WSGIServer

import numpy as np
from prometheus_client import CollectorRegistry, registry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from kmstream.export import metrics
from kmstream.export.json import Json, to_json
from kmstream.export.metrics import Definition
from kmstream.export.questions import Questions
from kmstream.export.snapshots import Scored, snapshots_of
from kmstream.monitor import Snapshot

Series = tuple[dict[str, str], Any]  # labels, and a value or the JSON that holds it

# Shares of the horizon, closer together at young ages, where the curve falls fastest.
_POINTS = np.linspace(0, 1, 16) ** 2
_SCOPES = {
    "": "",
    "recent_": " In the recent window.",
    "group_": " In one group.",
    "group_recent_": " In one group, in the recent window.",
}


class Collector(registry.Collector):
    """Exports a `Monitor` or a `Monitored` at each scrape. `questions` are those of `Questions`.

    >>> from kmstream import Monitor, Threshold
    >>> monitor = Monitor({"high": Threshold(abs, threshold=3)})
    >>> _ = monitor.update_many("pump-7", [0, 4, 0, 5])
    >>> registry = CollectorRegistry()
    >>> registry.register(Collector(monitor, min_arl=1000))
    >>> registry.get_sample_value("kmstream_arl_samples", {"detector": "high"})
    2.0
    """

    def __init__(self, source: Scored, **questions: Any) -> None:
        self._source, self._unit = source, source.settings.unit
        self._questions = Questions(**questions).in_unit(self._unit)

    def describe(self) -> Iterator[Metric]:
        """Lets a registry refuse a second collector, whose series would clash with these."""
        yield GaugeMetricFamily("kmstream_streams", "")

    def collect(self) -> list[Metric]:
        snapshot, recent = snapshots_of(self._source)
        document = to_json(snapshot, self._questions, recent)
        families = [
            *self._read(metrics.MONITOR, [({}, document)]),
            *self._read(metrics.DETECTORS, _by_detector(document)),
            *self._period(document, ""),
            *(self._period(document["recent"], "recent_") if recent else ()),
            *self._curves(snapshot),
        ]
        return [family for family in families if family.samples]

    def _period(self, period: Json, prefix: str) -> Iterator[Metric]:
        groups = [
            series
            for group, part in period["groups"].items()
            for series in _by_detector(part, group=group)
        ]
        for scope, detectors in [(prefix, _by_detector(period)), (f"group_{prefix}", groups)]:
            kinds = [
                (labels | {"kind": kind}, add)
                for labels, scores in detectors
                for kind, add in scores["kinds"].items()
            ]
            yield from self._read(metrics.SCORES, detectors, scope)
            yield from self._read(metrics.KINDS, kinds, scope)
        if pick := period.get("recommendation"):
            flags = [({"detector": name}, name == pick["name"]) for name in period["detectors"]]
            yield self._family(metrics.RECOMMENDED, flags, prefix)

    def _curves(self, snapshot: Snapshot) -> Iterator[Metric]:
        for run, definitions in metrics.CURVES.items():
            points: list[tuple[dict[str, str], float, float]] = []
            for name, scores in snapshot.items():
                curve = (scores.clean if run == "clean" else scores.delays).curve()
                if len(curve.times):
                    ages = _POINTS * curve.times[-1]
                    ages = ages.round() if self._unit == "samples" else ages
                    levels = np.append(1, curve.survival)[curve.times.searchsorted(ages, "right")]
                    labels = ({"detector": name, "point": f"{i:02}"} for i in range(len(ages)))
                    points += zip(labels, ages.tolist(), levels.tolist(), strict=True)
            yield self._family(definitions[0], [(labels, age) for labels, age, _ in points])
            yield self._family(definitions[1], [(labels, level) for labels, _, level in points])

    def _read(
        self, definitions: list[Definition], parts: list[Series], scope: str = ""
    ) -> Iterator[Metric]:
        for definition in definitions if parts else ():
            values = [part for _, part in parts]
            for key in definition.path.split("."):
                values = [it and (it[int(key)] if key.isdigit() else it.get(key)) for it in values]
            labels = (labels for labels, _ in parts)
            yield self._family(definition, zip(labels, values, strict=True), scope)

    def _family(self, definition: Definition, series: Iterable[Series], scope: str = "") -> Metric:
        name = f"kmstream_{scope}{definition.name.replace('UNIT', self._unit)}"
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(name, definition.meaning + _SCOPES[scope])
        for labels, value in series:
            if value is not None:
                family.add_sample(name, labels, float(value))
        return family


def _by_detector(period: Json, **labels: str) -> list[Series]:
    return [({"detector": name} | labels, it) for name, it in period["detectors"].items()]


@dataclass(frozen=True)
class Endpoint:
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
) -> Endpoint:
    """Serves /metrics from a background thread, with no password. Port 0 takes a free one."""
    own = CollectorRegistry()
    own.register(Collector(source, **questions))
    return Endpoint(start_http_server(port, host, own)[0])
