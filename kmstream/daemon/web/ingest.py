"""The routes that write. Each turns its request into events, which go one way to the writer."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kmstream.daemon.config import Config
from kmstream.daemon.intake import devices
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.events import Refusal, incidents_as_events
from kmstream.daemon.sources import Source
from kmstream.daemon.sources.prometheus import PrometheusSource
from kmstream.daemon.store.writer import Writer
from kmstream.monitor import Which

BODY_SECONDS = 30
_LARGE_BODY = 2**18  # a larger body is decoded off the event loop
_REQUEST_COST = 2048  # the least that a request counts for, so that tiny ones fill the queue too
_LABELLING = "change", "recovery", "incident"


class _Withdrawal(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    stream: str | tuple[str, ...] = ("*",)  # A shared incident is known by its id alone.
    which: Which = None


class _Reservation:
    """The bytes that one request holds in the writer's queue."""

    size = 0


class Ingest:
    def __init__(self, writer: Writer, config: Config) -> None:
        self._writer, self._limits = writer, config.limits
        self._devices = devices.readers(config)

    def routes(self, sources: Sequence[Source]) -> list[Route]:
        routes = [
            Route("/v1/events", self._take, methods=["POST"]),
            Route("/v1/devices/{name}", self._take_readings, methods=["POST"]),
            Route("/v1/incidents", self._mark_incidents, methods=["POST"]),
            Route("/v1/incidents", self._withdraw_incident, methods=["DELETE"]),
        ]
        for source in sources:
            if isinstance(source, PrometheusSource) and source.has_webhook:
                endpoint = partial(self._take_alerts, source)
                routes.append(Route("/v1/alertmanager", endpoint, methods=["POST"]))
        return routes

    async def _take_readings(self, request: Request) -> Response:
        """Takes a device's own JSON, which is read by the paths in `[devices.NAME]`."""
        name = request.path_params["name"]
        if name not in self._devices:
            raise HTTPException(404, f"the settings have no [devices.{name}]")
        reader, stream = self._devices[name], request.query_params.get("stream", name)
        latest = self._writer.state.tracker.position
        response = await self._take(
            request, lambda body: msgspec.json.encode(reader.events(body, stream, latest=latest))
        )
        if response.status_code != 200:
            reader.take_back()
        return response

    async def _mark_incidents(self, request: Request) -> Response:
        return await self._take(request, incidents_as_events)

    async def _withdraw_incident(self, request: Request) -> Response:
        try:
            withdrawal = msgspec.convert(dict(request.query_params), _Withdrawal)
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        event = msgspec.json.encode(msgspec.structs.asdict(withdrawal) | {"label": "withdraw"})
        return await self._take(request, lambda _: event)

    async def _take_alerts(self, source: PrometheusSource, request: Request) -> Response:
        """Takes a notification from Alertmanager's webhook."""

        def as_events(body: bytes) -> bytes:
            source.notify(body)
            return b""  # the alarms wait in the source until their series have been read

        response = await self._take(request, as_events)
        if "retry-after" in response.headers:
            response.status_code = 503  # Alertmanager sends a notification again only after a 5xx
        return response

    async def _take(
        self, request: Request, as_events: Callable[[bytes], bytes] | None = None
    ) -> Response:
        """Takes a body of events, or one that `as_events` rewrites as events."""
        reservation = _Reservation()
        try:
            body = await self._read(request, reservation)
            if as_events:
                body = await run_in_threadpool(as_events, body)
            answer = await self._deliver(body, request.headers.get("idempotency-key"))
        except Refusal as refusal:
            self._writer.traffic.add("refused", "http", refusal.reason)
            headers = {"retry-after": "1"} if refusal.passing else None
            return JSONResponse(refusal.as_json(), refusal.status, headers)
        finally:
            self._writer.queued_bytes -= reservation.size
        return Response(msgspec.json.encode(answer), media_type="application/json")

    async def _deliver(self, body: bytes, key: str | None) -> dict[str, object]:
        writer = self._writer
        if len(body) > _LARGE_BODY:
            delivery = await run_in_threadpool(Delivery.of_request, body, writer.timed, key)
        else:
            delivery = Delivery.of_request(body, writer.timed, key)
        outcome = await asyncio.wrap_future(writer.submit(delivery))
        if outcome.refusals or outcome.dropped:  # finding the bad line means reading the body again
            answer = await run_in_threadpool(delivery.answer, outcome, body)
        else:
            answer = delivery.answer(outcome, body)
        # A label without a sample of its own may be for a mistyped name.
        labelled = [
            edit.stream for edit in delivery.edits if edit.verb in _LABELLING and not edit.own
        ]
        if labelled and (
            unknown := await run_in_threadpool(writer.state.unknown_streams, labelled)
        ):
            answer["unknown_streams"] = unknown
        if outcome.repeated:
            writer.traffic.add("repeated", "http")
        return answer

    async def _read(self, request: Request, reservation: _Reservation) -> bytes:
        """Reads the body within the limits, and reserves room for it as it arrives."""
        writer, room = self._writer, self._limits.queue_bytes
        if request.headers.get("content-encoding", "identity") != "identity":
            raise Refusal("invalid", "send the body with no Content-Encoding")
        chunks, size, declared = [], 0, int(request.headers.get("content-length", 0))
        self._check_size(declared)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    size += len(chunk)
                    self._check_size(size)
                    others = writer.queued_bytes - reservation.size
                    if others and others + max(size, declared, _REQUEST_COST) > room:
                        raise Refusal("busy", "too much is waiting (limits.queue_bytes); try again")
                    reservation.size = max(size, _REQUEST_COST)
                    writer.queued_bytes = others + reservation.size
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            raise Refusal("timeout", f"the body did not arrive in {BODY_SECONDS} s") from None
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        most = self._limits.body_bytes
        if size > most:
            cause = f"a body can have at most {most:,} bytes (limits.body_bytes)"
            raise Refusal("too_large", cause)
