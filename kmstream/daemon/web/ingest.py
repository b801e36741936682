"""POST /v1/events: from a request's body to the writer, within the limits."""

import asyncio
import hashlib
import zlib
from collections.abc import Callable

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from kmstream.daemon.config import Limits
from kmstream.daemon.intake import events
from kmstream.daemon.intake.delivery import Action, Delivery
from kmstream.daemon.intake.outcome import Outcome
from kmstream.daemon.intake.refusal import STATUS, Refusal
from kmstream.daemon.store.writer import Writer

BODY_SECONDS = 30
_LARGE = 2**18  # a larger body is decoded off the event loop
_REQUEST_COST = 2048  # so that a flood of tiny requests fills the queue too


def delivery_of(body: bytes, timed: bool, key: str | None = None) -> Delivery:
    delivery = Delivery.of("http", events.decode(body), timed)
    if key:
        delivery.key = hashlib.blake2b(key.encode(), digest_size=12).hexdigest(), zlib.crc32(body)
    return delivery


def answer(delivery: Delivery, outcome: Outcome, body: bytes) -> dict[str, object]:
    """Raises a Refusal if the request was not taken."""
    if outcome.refusals:
        raise events.locate(outcome.refusals[0], body)
    dropped = len(outcome.dropped) or outcome.dropped_before
    taken: dict[str, object] = {
        "events": delivery.events - dropped,
        "repeated": outcome.repeated,
    }
    if outcome.incidents:
        taken["incidents"] = outcome.incidents
    if not dropped:
        return taken
    cause = "they were dropped when this request first came"
    if outcome.dropped:
        cause = str(
            events.locate(Refusal("invalid", outcome.cause, sample=min(outcome.dropped)), body)
        )
    return taken | {"dropped": dropped, "cause": cause}


def _marks(action: Action) -> bool:
    return action.verb in ("change", "recovery", "incident") and not action.own


class Ingest:
    def __init__(self, writer: Writer, limits: Limits) -> None:
        self.writer, self._limits = writer, limits

    async def post(
        self, request: Request, as_events: Callable[[bytes], bytes] | None = None
    ) -> Response:
        """Another route gives `as_events`, which rewrites its body."""
        writer, held = self.writer, [0]
        try:
            body = await self._read(request, held)
            if as_events:
                body = await run_in_threadpool(as_events, body)
            arguments = body, writer.timed, request.headers.get("idempotency-key")
            large = len(body) > _LARGE
            delivery = (
                await run_in_threadpool(delivery_of, *arguments)
                if large
                else delivery_of(*arguments)
            )
            outcome = await asyncio.wrap_future(writer.submit(delivery))
            if outcome.refusals or outcome.dropped:  # finding the line means reading the body again
                reply = await run_in_threadpool(answer, delivery, outcome, body)
            else:
                reply = answer(delivery, outcome, body)
            if labelled := [it.stream for it in delivery.actions if _marks(it)]:
                unknown = await run_in_threadpool(writer.folder.state.unknown_streams, labelled)
                reply |= {"unknown_streams": unknown} if unknown else {}
        except Refusal as refusal:
            writer.traffic.add("refused", "http", refusal.reason)
            headers = {"retry-after": "1"} if refusal.passing else None
            return JSONResponse({"error": str(refusal)}, STATUS[refusal.reason], headers)
        finally:
            writer.queued_bytes -= held[0]
        if outcome.repeated:
            writer.traffic.add("repeated", "http")
        return Response(msgspec.json.encode(reply), media_type="application/json")

    async def _read(self, request: Request, held: list[int]) -> bytes:
        """`held` counts the room taken in the queue, for the caller to give back."""
        writer, limits = self.writer, self._limits
        if request.headers.get("content-encoding", "identity") != "identity":
            raise Refusal("invalid", "send the body with no Content-Encoding")
        chunks, size, declared = [], 0, int(request.headers.get("content-length", 0))
        self._check_size(declared)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    size += len(chunk)
                    self._check_size(size)
                    others = writer.queued_bytes - held[0]
                    if others and others + max(size, declared, _REQUEST_COST) > limits.queue_bytes:
                        raise Refusal("busy", "too much is waiting (limits.queue_bytes); try again")
                    held[0] = max(size, _REQUEST_COST)
                    writer.queued_bytes = others + held[0]
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            raise Refusal("timeout", f"the body did not arrive in {BODY_SECONDS} s") from None
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > (most := self._limits.body_bytes):
            raise Refusal(
                "too_large", f"a body can have at most {most:,} bytes (limits.body_bytes)"
            )
