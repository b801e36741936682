"""The daemon's application, and its routes that read. They run on threads of their own."""

import asyncio
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Annotated

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kmstream.advice import Questions
from kmstream.daemon.config import Config
from kmstream.daemon.health import Health
from kmstream.daemon.sources import Source
from kmstream.daemon.store.folder import DaemonError
from kmstream.daemon.store.writer import Writer
from kmstream.daemon.web.ingest import Ingest
from kmstream.daemon.web.page import Page
from kmstream.export.json import to_json
from kmstream.export.prometheus import Collector
from kmstream.export.results import Background
from kmstream.monitor import Which, tracker_of

_REST = 100  # times as long as it took to count the silent sensors
_PATIENCE = 0.2  # the seconds for which a health check waits for that count


def application(
    writer: Writer, sources: Sequence[Source], config: Config, questions: Questions
) -> Starlette:
    registry, collector = CollectorRegistry(), Collector(writer.monitor, **asdict(questions))
    registry.register(collector)
    registry.register(Health(writer, sources))
    ProcessCollector(registry=registry)
    page = Page(writer, sources, questions, collector.results)
    routes = [
        *Ingest(writer, config).routes(sources),
        *_Readers(writer, registry, page).routes(),
        *page.routes(),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _error, DaemonError: _error})


async def _error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return JSONResponse({"error": str(error)}, 500)


class _IncidentQuery(msgspec.Struct, forbid_unknown_fields=True):
    stream: str | None = None
    which: Which = None
    last: Annotated[int, msgspec.Meta(ge=1)] | None = None


class _Readers:
    def __init__(self, writer: Writer, registry: CollectorRegistry, page: Page) -> None:
        self._writer, self._registry, self._page = writer, registry, page
        self._monitor, self._unit = writer.monitor, writer.monitor.settings.unit
        self._one_at_a_time = threading.Lock()  # many readers would starve the writer
        # By this, a merge can tell that two addresses lead to the same daemon.
        self._instance = secrets.token_hex(16)
        self._silent_sensors = Background(self._count_silent_sensors, _REST)

    def routes(self) -> list[Route]:
        return [
            Route("/healthz", self._health),
            self._route("/metrics", self._metrics),
            self._route("/v1/scores", self._scores),
            self._route("/v1/snapshot", self._snapshot),
            self._route("/v1/alarms", self._alarms),
            self._route("/v1/labels", self._labels),
            self._route("/v1/incidents", self._incidents),
            self._route("/v1/streams", self._streams),
        ]

    def _route(self, path: str, answer: Callable[[Request], Response]) -> Route:
        def endpoint(request: Request) -> Response:
            with self._one_at_a_time:
                return answer(request)

        return Route(path, endpoint)

    async def _health(self, _: Request) -> Response:
        if trouble := self._writer.trouble:
            return JSONResponse({"error": trouble}, 503)
        # A restart mends no sensor, so this is no failure. It needs no token, so it names none.
        if silent := await asyncio.to_thread(self._silent_sensors.latest, _PATIENCE):
            return JSONResponse({"status": "ok", "silent_sensors": silent})
        return JSONResponse({"status": "ok"})

    def _count_silent_sensors(self) -> int:
        """A snapshot would cost far more, since it counts the runs."""
        tracker = tracker_of(self._monitor)
        with tracker.lock:
            streams = tracker.streams
            silent = tracker.contents.sensors.silent(streams.flush(), streams.rows.open)
        return sum(silence.streams for silence in silent.values())

    def _metrics(self, request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), media_type=media_type)

    def _scores(self, _: Request) -> Response:
        results = self._page.results()
        review = results.review._replace(hints={}, loads={})  # /metrics and the page have those
        return JSONResponse(to_json(replace(results, review=review)))

    def _snapshot(self, request: Request) -> Response:
        recent = _flag(request, "recent")
        if recent and not self._monitor.settings.window:
            raise HTTPException(400, "recent estimates need monitor.window")
        body = self._monitor.snapshot(recent).dumps()
        return Response(body, 200, {"kmstream-instance": self._instance}, "application/json")

    def _alarms(self, request: Request) -> Response:
        query, fields = request.query_params, ("stream", "detector", "at", "received")
        alarms = [dict(zip(fields, alarm, strict=True)) for alarm in self._writer.state.alarms]
        for key in query.keys() & {"stream", "detector"}:
            alarms = [alarm for alarm in alarms if alarm[key] == query[key]]
        return JSONResponse({"unit": self._unit, "alarms": alarms[::-1]})

    def _labels(self, request: Request) -> Response:
        asked = request.query_params.get("stream")
        streams = [asked] if asked else reversed(self._writer.state.labelled.copy())
        labels: list[dict[str, object]] = []
        for stream in streams:
            with suppress(ValueError):  # the stream ended long ago, or never began
                timeline = self._monitor.timeline(stream)
                labels += [{"stream": stream, **label._asdict()} for label in timeline.labels]
        return JSONResponse({"unit": self._unit, "labels": labels})

    def _incidents(self, request: Request) -> Response:
        try:
            query = msgspec.convert(dict(request.query_params), _IncidentQuery, strict=False)
            stream = query.stream or None
            incidents = self._monitor.incidents(stream, last=query.last, which=query.which)
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        unknown = self._writer.state.unknown_streams(incident.stream for incident in incidents)
        listing = [incident._asdict() for incident in incidents]
        return JSONResponse({"unit": self._unit, "incidents": listing, "unknown_streams": unknown})

    def _streams(self, request: Request) -> Response:
        if not _flag(request, "ended"):
            return JSONResponse({"streams": self._monitor.streams()})
        tracker = tracker_of(self._monitor)
        with tracker.lock:
            names = tracker.streams.rows.names().values()
        return JSONResponse({"streams": list(dict.fromkeys(names))})


def _flag(request: Request, name: str) -> bool:
    given = request.query_params.get(name, "false").lower()
    if given not in ("true", "false"):
        raise HTTPException(400, f"{name} is true or false")
    return given == "true"
