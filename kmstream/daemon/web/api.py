"""The daemon's routes. Those that read run on other threads than the one that takes requests."""

import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kmstream.advice.standings import Questions
from kmstream.daemon.config import Config
from kmstream.daemon.health import Health
from kmstream.daemon.review.desk import Desk
from kmstream.daemon.sources import Source
from kmstream.daemon.store.failure import DaemonError
from kmstream.daemon.store.writer import Writer
from kmstream.daemon.web import devices, page
from kmstream.daemon.web.incidents import IncidentRoutes
from kmstream.daemon.web.ingest import Ingest
from kmstream.export.json import to_json
from kmstream.export.prometheus import Collector
from kmstream.export.results import Results


def application(
    writer: Writer, sources: Sequence[Source], config: Config, questions: Questions
) -> Starlette:
    folder = writer.folder
    monitor = folder.state.monitor
    registry = CollectorRegistry()
    registry.register(collector := Collector(monitor, **asdict(questions)))
    registry.register(Health(writer, sources))
    ProcessCollector(registry=registry)
    desk = Desk(monitor, questions)
    one_at_a_time, instance = threading.Lock(), secrets.token_hex(16)

    def reading(path: str, answer: Callable[[Request], Response]) -> Route:
        def endpoint(request: Request) -> Response:
            with one_at_a_time:  # many readers would take the processor from the writer
                return answer(request)

        return Route(path, endpoint)

    def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), media_type=kind)

    def summary() -> Results:
        results = collector.results.now()
        review = results.review._replace(reviewed=desk.reviewed(monitor.snapshot()))
        return replace(results, review=review)

    def scores(request: Request) -> Response:
        it = summary()
        review = it.review._replace(hints={}, loads={})  # /metrics and the page have those
        return JSONResponse(to_json(replace(it, review=review)))

    def snapshot(request: Request) -> Response:
        recent = request.query_params.get("recent", "false").lower()
        if recent not in ("true", "false"):
            raise HTTPException(400, "recent is true or false")
        if recent == "true" and not monitor.settings.window:
            raise HTTPException(400, "recent estimates need monitor.window")
        headers = {"kmstream-instance": instance}  # tells one daemon under two addresses from two
        return Response(
            monitor.snapshot(recent == "true").dumps(), 200, headers, "application/json"
        )

    def alarms(request: Request) -> Response:
        fields, asked = ("stream", "detector", "at", "received"), request.query_params
        found = [dict(zip(fields, alarm, strict=True)) for alarm in folder.state.alarms]
        found = [a for a in found if all(asked.get(key, a[key]) == a[key] for key in fields[:2])]
        return JSONResponse({"unit": monitor.settings.unit, "alarms": found[::-1]})

    def labels(request: Request) -> Response:
        asked, found = request.query_params.get("stream"), list[dict[str, object]]()
        for stream in [asked] if asked else reversed(folder.state.labelled.copy()):
            with suppress(ValueError):  # it ended long ago, or never began
                found += [
                    {"stream": stream, **it._asdict()} for it in monitor.timeline(stream).labels
                ]
        return JSONResponse({"unit": monitor.settings.unit, "labels": found})

    async def healthz(request: Request) -> Response:
        if trouble := writer.trouble:
            return JSONResponse({"error": trouble}, 503)
        return JSONResponse({"status": "ok"})

    ingest = Ingest(writer, config.limits)
    incidents = IncidentRoutes(folder.state, ingest)
    routes = [
        Route("/v1/events", ingest.post, methods=["POST"]),
        devices.route(config, ingest),
        Route("/v1/incidents", incidents.post, methods=["POST"]),
        Route("/v1/incidents", incidents.delete, methods=["DELETE"]),
        reading("/v1/incidents", incidents.get),
        Route("/healthz", healthz),
        reading("/metrics", metrics),
        reading("/v1/scores", scores),
        reading("/v1/snapshot", snapshot),
        reading("/v1/alarms", alarms),
        reading("/v1/labels", labels),
        reading("/v1/streams", lambda _: JSONResponse({"streams": monitor.streams()})),
        *page.routes(writer, sources, desk, summary),
    ]
    return Starlette(
        routes=routes, exception_handlers={HTTPException: _as_json, DaemonError: _failed}
    )


async def _as_json(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


async def _failed(request: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 500)
