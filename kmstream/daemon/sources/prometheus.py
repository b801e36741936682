"""A PromQL query, evaluated at every step. Each series is a stream.

Polling and backfill are one thing: a range query from the last step stored. That step goes into
the journal in one entry with the samples, so a restart or an outage leaves no gap and no repeat.

A step that fails is given up only if the newest step can be read. If that fails too, the fault is
the server's or the query's, and the source waits where it is until that is mended.
"""

import threading
import time
from datetime import UTC, datetime
from typing import NamedTuple

from kmstream.daemon.config import Limits, Prometheus
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.events import MAX_NAME, Event, Events, Refusal, Sample
from kmstream.daemon.sources.alerts import (
    AlarmMarks,
    Alert,
    Firings,
    Marks,
    firings,
    from_webhook,
    label_names,
)
from kmstream.daemon.sources.source import Source
from kmstream.daemon.store.writer import Writer
from kmstream.detectors import External
from kmstream.remote.http import secret
from kmstream.remote.prometheus import PrometheusApi, QueryError, Series, without_repeats

PATIENCE_SECONDS = 600  # how long to try a step whose failure may pass, such as a partial answer
_MAX_STEPS = 1000  # Prometheus allows 11,000 in a query.
_SAMPLES_A_QUERY = 50_000
_MAX_UNSCORED = 10_000  # names remembered, so that each is logged once


class _Answer(NamedTuple):
    series: list[Series]
    fresh: list[Series]  # the same, without repeats
    alerts: Firings | None


class PrometheusSource(Source):
    """Times are whole milliseconds here."""

    name = "prometheus"

    def __init__(self, settings: Prometheus, limits: Limits, writer: Writer) -> None:
        super().__init__(limits, writer)
        self._settings = settings
        self._api = PrometheusApi(
            settings.url,
            secret("KMSTREAM_PROMETHEUS_PASSWORD", settings.password_file),
            settings.username,
            tenant=settings.tenant,
            ca_file=settings.ca_file,
            max_bytes=limits.queue_bytes,
        )
        self._step = round(1000 * float(settings.step))
        self._first = max(0, self._newest() - round(1000 * float(settings.backfill)))
        self._stuck_since: float | None = None
        self.has_webhook = settings.alerts == "webhook"
        self._unscored: set[str] = set()
        self._notifying = threading.Lock()  # Each notification must see the marks of the last.

    def notify(self, body: bytes) -> None:
        """Stores a notification from Alertmanager, or raises a Refusal. Any thread may call it."""
        try:
            alerts, left_out = from_webhook(body)
        except ValueError as error:
            raise Refusal("invalid", str(error)) from None
        with self._notifying:
            alarms = self._alarms()
            if not alarms.knows_series:
                raise Refusal("unavailable", "prometheus.query has given no series yet")
            if left_out:
                self.note_gap("Alertmanager left alerts out; set its max_alerts to 0", left_out)
            for alert in self._scored(alerts):
                alarms.note(alert, apart=True)
            self.writer.submit(Delivery(self.name, marks=alarms.changes)).result()

    def _newest(self) -> int:
        """The last step that is at least `delay` old."""
        return int(1000 * (time.time() - float(self._settings.delay))) // self._step * self._step

    def read(self) -> None:
        step = self._step
        steps = 1  # in a query; they grow while the answers stay small
        while not self.stopping.is_set():
            start = (self.marks().get("done", self._first - 1) // step + 1) * step
            self.note_lag(max(0, self._newest() - start) / 1000)
            if start > self._newest():
                if not self.connected:
                    self._query(start - step, start - step)
                    self.note_connected()
                self.stopping.wait(min(1.0, step / 4000))
                continue
            stop = min(self._newest(), start + (steps - 1) * step)
            try:
                answer = self._query(start, stop)
            except (OSError, ValueError):
                if stop == start:
                    self._retry(start)
                steps = 1
            else:
                self._store(answer, start, stop)
                most = _SAMPLES_A_QUERY // (len(answer.series) or 1)
                steps = max(1, min(4 * steps, _MAX_STEPS, most))

    def _query(self, start: int, stop: int) -> _Answer:
        query = self._settings.query
        series = self._api.query_range(query, start, stop, self._step)
        alerts = None
        if self._settings.alerts:
            alerts = firings(self._api, label_names(self.marks(), series), start - self._step, stop)
        fresh = without_repeats(self._api, query, series, start, stop, self._step)
        return _Answer(series, fresh, alerts)

    def _retry(self, at: int) -> None:
        """Stores this step, gives it up, or raises to have it tried later."""
        # Time in which the newest step fails too is not held against this one.
        since, self._stuck_since = self._stuck_since, None
        newest = self._newest()
        self._query(newest, newest)
        self._stuck_since = since or time.monotonic()
        try:
            answer = self._query(at, at)
        except (OSError, ValueError) as error:
            waited = time.monotonic() - self._stuck_since
            if waited < PATIENCE_SECONDS and not isinstance(error, QueryError):
                raise
            self.note_gap(f"the step at {_shown(at)} cannot be read: {error}", lost=1)
            self.deliver([], {"done": at})
        else:
            self._store(answer, at, at)

    def _store(self, answer: _Answer, start: int, stop: int) -> None:
        self._stuck_since = None
        self.note_connected()
        if histograms := [series for series in answer.series if series.histograms]:
            self.note_gap(
                f"{histograms[0].name} is a native histogram, and a sample is a number: query "
                "histogram_quantile, histogram_count or histogram_sum of it",
                lost=len({at for series in histograms for at, _ in series.histograms}),
            )
        steps = {
            round(1000 * at)
            for series in answer.series
            for at, _ in (*series.values, *series.histograms)
        }
        had_series = bool(self.marks().get("had series"))
        for at in range(start, stop + 1, self._step):
            if had_series and at not in steps:
                self.note_gap(f"the query has no series from {_shown(at)}")
            had_series = at in steps
        messages = list(map(self._events, answer.fresh))
        marks: Marks = {"done": stop, "had series": int(had_series)}
        if answer.alerts:
            alarms = self._alarms()
            alarms.watch(answer.fresh)
            self._note(alarms, answer.alerts, start - self._step)
            messages += alarms.events(stop)
            alarms.forget_old_starts()
            marks |= alarms.changes
        self.deliver(messages, marks)

    def _alarms(self) -> AlarmMarks:
        return AlarmMarks(self.marks(), self.writer.state, self.note_gap)

    def _note(self, alarms: AlarmMarks, alerts: Firings, began: int) -> None:
        """With a webhook only the clears count: Alertmanager sends none for a silenced alert."""
        if not self.has_webhook:
            alarms.correct(self._scored(alerts.before), began)
        for alert in self._scored(alerts.changes):
            if alert.cleared or not self.has_webhook:
                alarms.note(alert)

    def _scored(self, alerts: list[Alert]) -> list[Alert]:
        detectors = self.writer.monitor.detectors
        rules = {name for name, detector in detectors.items() if isinstance(detector, External)}
        for rule in {alert.rule for alert in alerts} - rules - self._unscored:
            self.warn(f"the alert {rule} is not in `external`, so it is not scored")
            if len(self._unscored) < _MAX_UNSCORED:
                self._unscored.add(rule)
        return [alert for alert in alerts if alert.rule in rules]

    def _events(self, series: Series) -> Events:
        name, group = series.name, series.metric.get(self._settings.group_label or "")
        samples = [Sample(name, value, at) for at, value in series.values]
        return [Event(name, group=group[:MAX_NAME]), *samples] if group and samples else samples


def _shown(at: int) -> str:
    return datetime.fromtimestamp(at / 1000, UTC).isoformat()
