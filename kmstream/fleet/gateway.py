"""The /metrics endpoint of `kmstream merge`. Each scrape reads every shard anew."""

import logging
import threading
from collections.abc import Iterator

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kmstream.advice.standings import Questions, Standings
from kmstream.daemon.config import Config
from kmstream.daemon.store.writer import Traffic
from kmstream.daemon.web.server import Guard, bind, is_loopback, server_for
from kmstream.export.prometheus import metrics
from kmstream.export.results import Results
from kmstream.fleet.shards import Poll, Shards

log = logging.getLogger("kmstream")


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
        meaning = "Incidents that began in several shards at once, and count once in each."
        yield GaugeMetricFamily("kmstream_merge_split_incidents", meaning, self._shards.split.count)
        yield from scores

    def _scores(self, poll: Poll) -> list[Metric]:
        whole, recent = poll.total()
        if whole.recent:
            raise ValueError("these are recent snapshots, and /metrics needs ones for all time")
        return metrics(Results(Standings(whole, self._questions.in_unit(whole.unit)), recent))


def serve(shards: Shards, questions: Questions, listen: str, token: str | None) -> None:
    """Serves until a signal comes. It shows what the daemons show, so it has their guard."""
    host, port = Config(listen=listen).address()
    if token is None and not is_loopback(host):
        raise ValueError(f"{listen} is not loopback, so set KMSTREAM_TOKEN or --token-file")
    one_at_a_time = threading.Lock()
    registry = CollectorRegistry(auto_describe=False)
    registry.register(Gateway(shards, questions))

    def scrape(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        with one_at_a_time:
            return Response(encode(registry), media_type=kind)

    app = Guard(Starlette(routes=[Route("/metrics", scrape)]), token, Traffic())
    listener, url = bind(host, port)
    with listener:
        log.info("serving %s/metrics", url)
        server_for(app).run([listener])
