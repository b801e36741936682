"""The daemon's metrics about itself."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeVar, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from kmstream.daemon.intake.delivery import DropReason
from kmstream.daemon.intake.events import Reason
from kmstream.daemon.sources import Source
from kmstream.daemon.store.state import IDLE, LATENESS
from kmstream.daemon.store.writer import Writer

F = TypeVar("F", CounterMetricFamily, GaugeMetricFamily)

_PREFIX = "kmstream_daemon_"


class Health:
    def __init__(self, writer: Writer, sources: Sequence[Source]) -> None:
        self._writer, self._sources = writer, sources

    def collect(self) -> Iterator[Metric]:
        yield from self._of_traffic()
        yield from self._of_store()
        yield from self._of_sources()

    def _of_traffic(self) -> Iterator[Metric]:
        traffic = self._writer.traffic
        senders = ["http", *(source.name for source in self._sources)]

        def by_source(name: str, meaning: str, sources: list[str]) -> Metric:
            family = CounterMetricFamily(_PREFIX + name, meaning, labels=["source"])
            for source in sources:
                family.add_metric([source], traffic[name, source])
            return family

        def by_reason(name: str, meaning: str, sources: list[str], reasons: object) -> Metric:
            family = CounterMetricFamily(_PREFIX + name, meaning, labels=["source", "reason"])
            for source, reason in product(sources, get_args(reasons)):
                family.add_metric([source, reason], traffic[name, source, reason])
            return family

        yield by_source("events", "Events applied since the daemon started.", [*senders, IDLE])
        meaning = "Requests and messages recognised as applied before, and skipped."
        yield by_source("repeated", meaning, senders)
        yield by_source("ignored", "Messages with none of their device's values.", senders)
        yield by_reason("refused", "Requests and messages refused.", senders, Reason)
        meaning = "Samples left out of requests and messages that were otherwise taken."
        yield by_reason("dropped_samples", meaning, [*senders, LATENESS], DropReason)

    def _of_store(self) -> Iterator[Metric]:
        writer = self._writer
        folder, notes, checkpointer = writer.folder, writer.state.notes, writer.checkpointer
        yield _counter("checkpoint_failures", "Checkpoints that failed.", checkpointer.failures)
        if samples := writer.samples:
            meaning = "Files of kept samples that could not be written."
            yield _counter("kept_failures", meaning, samples.failures)
        yield _gauge("writable", "1 if the last write to the journal worked.", writer.writable)
        yield _gauge("ingesting", "0 after an error, and while a detector hangs.", not writer.halt)
        yield _gauge("lag_seconds", "How long the oldest unanswered batch has waited.", writer.lag)
        yield _gauge("queued_bytes", "Request bodies being read or waiting.", writer.queued_bytes)
        meaning = "Time since the checkpoint was up to date."
        yield _gauge("checkpoint_age_seconds", meaning, checkpointer.age)
        yield _gauge("checkpoint_bytes", "Size of the last checkpoint.", folder.saved_bytes)
        yield _gauge("journal_bytes", "Size of the journal's files.", folder.journal.size)
        if samples:
            yield _gauge("kept_bytes", "Size of the kept samples' files.", samples.size)
        if backfill := writer.backfill:
            meaning = "How far new detectors are through them."
            yield _gauge("backfill_ratio", meaning, backfill.share)
        meaning = "0 if the settings file was refused."
        yield _gauge("settings_applied", meaning, not writer.settings_error)
        yield _gauge("stream_limit", "The most streams that may be open.", notes.max_streams)
        if (last_event := notes.last_event) is not None:
            yield _gauge("last_event_timestamp_seconds", "When an event last came.", last_event)

    def _of_sources(self) -> Iterator[Metric]:
        def family(kind: type[F], name: str, meaning: str) -> F:
            return kind(f"{_PREFIX}source_{name}", meaning, labels=["source"])

        connected = family(GaugeMetricFamily, "connected", "1 while the source can be read.")
        lags = family(GaugeMetricFamily, "lag_seconds", "How far the daemon is behind the source.")
        meaning = "Times that something was found missing from what the source gave."
        gaps = family(CounterMetricFamily, "gaps", meaning)
        meaning = "Records, messages or steps in those gaps, where their number is known."
        lost = family(CounterMetricFamily, "lost", meaning)
        meaning = "When a gap was last found."
        last_gaps = family(GaugeMetricFamily, "last_gap_timestamp_seconds", meaning)
        for source in self._sources:
            connected.add_metric([source.name], float(source.connected))
            if (lag := source.lag) is not None:
                lags.add_metric([source.name], lag)
            gaps.add_metric([source.name], source.gaps.gaps)
            lost.add_metric([source.name], source.gaps.lost)
            if source.gaps.gaps:
                last_gaps.add_metric([source.name], source.gaps.last_gap)
        yield from (connected, lags, gaps, lost, last_gaps)


def _counter(name: str, meaning: str, count: int) -> Metric:
    return CounterMetricFamily(_PREFIX + name, meaning, count)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, meaning, float(value))
