"""POST /v1/alertmanager, for a daemon whose alerts come by Alertmanager's webhook."""

from collections.abc import Iterator, Sequence

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kmstream.daemon.sources import Source
from kmstream.daemon.sources.prometheus import PrometheusSource
from kmstream.daemon.web.ingest import Ingest


def routes(sources: Sequence[Source]) -> Iterator[Route]:
    return (_route(it) for it in sources if isinstance(it, PrometheusSource) and it.has_webhook)


def _route(source: PrometheusSource) -> Route:
    ingest = Ingest(source.writer, source.limits)

    def as_events(body: bytes) -> bytes:
        source.notify(body)
        return b""  # its alarms wait in the source, until their series have been read

    async def post(request: Request) -> Response:
        response = await ingest.post(request, as_events)
        if "retry-after" in response.headers:
            response.status_code = 503  # Alertmanager sends a notification again only after a 5xx
        return response

    return Route("/v1/alertmanager", post, methods=["POST"])
