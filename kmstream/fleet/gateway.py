"""The /metrics endpoint of `kmstream merge`. Each scrape reads every shard anew."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import NamedTuple

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kmstream.advice.standings import Questions
from kmstream.daemon.config import Config
from kmstream.daemon.store.writer import Traffic
from kmstream.daemon.web.guard import Guard, is_loopback
from kmstream.daemon.web.server import bind, server_for
from kmstream.export.prometheus import Collector
from kmstream.fleet.shards import Poll, Shards
from kmstream.monitor import Settings, Snapshot

log = logging.getLogger("kmstream")


class _Total(NamedTuple):
    """The shards' sum, in the form in which a `Collector` reads a monitor."""

    whole: Snapshot
    recent: Snapshot | None

    @property
    def settings(self) -> Settings:
        if self.recent is None:
            return replace(self.whole.settings, window=None)
        return self.recent.settings

    def snapshot(self, recent: bool = False) -> Snapshot:
        return self.recent if recent and self.recent is not None else self.whole


class Gateway:
    def __init__(self, shards: Shards, questions: Questions) -> None:
        self._shards, self._questions = shards, questions
        self._fault: str | None = None
        first = shards.poll()  # A shard may be down at the start, but those that are up must fit.
        first.check()
        if first.up:
            self._scores(Poll(first.up, {}))

    def collect(self) -> Iterator[Metric]:
        poll = self._shards.poll()
        scores, fault = [], None
        try:
            scores = self._scores(poll)
        except ValueError as error:
            fault = str(error)
        if fault != self._fault:
            log.warning("%r", fault or "every shard is up again")
        self._fault = fault
        up = GaugeMetricFamily(
            "kmstream_merge_shard_up", "1 if the shard gave a snapshot.", labels=["shard"]
        )
        for name in sorted([*poll.up, *poll.down]):
            up.add_metric([name], name in poll.up)
        yield up
        meaning = "1 if all shards are up and fit together. Otherwise there are no scores."
        yield GaugeMetricFamily("kmstream_merge_complete", meaning, fault is None)
        yield from scores

    def _scores(self, poll: Poll) -> list[Metric]:
        fleet = _Total(*poll.total())
        if fleet.whole.recent:
            raise ValueError("these are recent snapshots, and /metrics needs ones for all time")
        return Collector(fleet, **asdict(self._questions)).collect()


def serve(shards: Shards, questions: Questions, listen: str, token: str | None) -> None:
    """Serves until a signal comes. It shows what the daemons show, so it has their guard."""
    host, port = Config(listen=listen).address()
    if token is None and not is_loopback(host):
        raise ValueError(f"{listen} is not loopback, so set KMSTREAM_TOKEN or --token-file")
    one_at_a_time = threading.Lock()
    registry = CollectorRegistry(auto_describe=False)
    registry.register(Gateway(shards, questions))

    def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        with one_at_a_time:
            return Response(encode(registry), media_type=kind)

    app = Guard(Starlette(routes=[Route("/metrics", metrics)]), token, Traffic())
    listener, url = bind(host, port)
    with listener:
        log.info("serving %s/metrics", url)
        server_for(app).run([listener])
