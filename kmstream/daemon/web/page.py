"""The live page: its files, and the answers that it asks for. Nothing here writes."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import BaseRoute, Route

from kmstream.daemon.review.desk import Desk
from kmstream.daemon.review.excursions import gap_for
from kmstream.daemon.review.portrait import Viewport, portrait, thumbnail
from kmstream.daemon.review.queue import Order, Queue, queue
from kmstream.daemon.review.ranking import Measure, Ranking, ranking
from kmstream.daemon.review.survey import Overview, survey
from kmstream.daemon.sources import Source
from kmstream.daemon.store.writer import Writer
from kmstream.daemon.web import notices
from kmstream.export import report
from kmstream.export.results import Results
from kmstream.monitor.labels import Which

_ASSETS = Path(__file__).with_name("assets")
# Plotly styles its elements inline, and makes a picture to save from a blob.
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_TURN_SECONDS = 20
_STRAYS = 200

Asked = TypeVar("Asked", bound=Struct)
Offset = Annotated[int, Meta(ge=0, le=2**53)]


class _Choice(Struct):
    detector: str | None = None


class _QueuePart(_Choice):
    order: Order = "newest"
    offset: Offset = 0
    stream: str | None = None
    which: Which = "latest"


class _RankingPart(Struct):
    detector: str
    by: Measure = "false_alarms"
    search: Annotated[str, Meta(max_length=300)] = ""
    group: str | None = None
    offset: Offset = 0


def routes(
    writer: Writer, sources: Sequence[Source], desk: Desk, summary: Callable[[], Results]
) -> list[BaseRoute]:
    folder, monitor = writer.folder, writer.folder.state.monitor
    one_at_a_time = threading.Lock()  # many viewers would take the processor from the writer

    def route(name: str, kind: type[Asked], answer: Callable[[Asked], object]) -> Route:
        def endpoint(request: Request) -> Response:
            # With a limit, or the viewers of a stuck daemon would use up its threads.
            if not one_at_a_time.acquire(timeout=_TURN_SECONDS):
                raise HTTPException(503, "it is too busy to answer")
            try:
                return _json(
                    answer(msgspec.convert(dict(request.query_params), kind, strict=False))
                )
            except (LookupError, TimeoutError, ValueError) as error:
                status = {LookupError: 404, TimeoutError: 503}.get(type(error), 400)
                raise HTTPException(status, str(error)) from None
            finally:
                one_at_a_time.release()

        return Route(f"/page/{name}", endpoint)

    async def status(request: Request) -> Response:
        return _json({"stuck": writer.lag, "notices": list(notices.of_intake(writer, sources))})

    def facts(_: Struct) -> dict[str, object]:
        (fleet, focus, step), snapshot = desk.outlook(), monitor.snapshot()
        return {
            "empty": fleet is None and not snapshot.samples,
            "awaiting": len(fleet.awaiting.start) if fleet else 0,
            "notices": list(notices.of_labels(snapshot)),
            "detectors": fleet.detectors if fleet else list(snapshot),
            "focus": focus,
            "timed": snapshot.settings.timed,
            "step": step or 1,
            "gap": gap_for(step),
            "lead": snapshot.settings.lead,
            "faults": snapshot.settings.changes == "fault",
        }

    def overview(asked: _Choice) -> dict[str, object]:
        it, name = summary(), asked.detector or ""
        return report.live_view(it, name if name in it.standings.detectors else it.standings.focus)

    def awaiting(asked: _QueuePart) -> Queue:
        fleet, _, step = desk.outlook()

        @cache
        def current(stream: str, which: Which) -> Overview | None:
            return survey(monitor.cohorts(stream, which=which), gap_for(step))

        if not (found := current(asked.stream, asked.which) if asked.stream else fleet):
            return Queue(0, [], None)
        return queue(found, current, asked.detector, asked.order, asked.offset)

    def ranked(asked: _RankingPart) -> Ranking:
        fleet = desk.outlook().survey
        return (
            ranking(fleet, *msgspec.structs.astuple(asked)) if fleet else Ranking(0, [], [], None)
        )

    def strays(_: Struct) -> list[dict[str, object]]:
        """The incidents under names that have had no sample."""
        unknown = folder.state.unknown_streams(monitor.streams())
        found = (it for name in islice(unknown, _STRAYS) for it in monitor.incidents(name))
        return [it._asdict() | {"nearest": unknown[it.stream]} for it in islice(found, _STRAYS)]

    return [
        Route("/page/status", status),
        route("facts", Struct, facts),
        route("overview", _Choice, overview),
        route("queue", _QueuePart, awaiting),
        route("streams", _RankingPart, ranked),
        route("strays", Struct, strays),
        route("stream", Viewport, lambda it: portrait(folder, it, gap_for(desk.outlook().step))),
        route("samples", Viewport, lambda it: thumbnail(folder, it)),
        *_files(),
    ]


def _json(answer: object) -> Response:
    return Response(msgspec.json.encode(answer), media_type="application/json")


def _files() -> list[Route]:
    """All addresses in the page are relative, so that it works under a proxy's prefix."""
    html = report.document(
        "kmstream",
        head='<link rel="stylesheet" href="page/live.css">',
        top=(_ASSETS / "live.html").read_text("utf-8"),
        scripts='<script src="page/plotly.js"></script>'
        '<script type="module" src="page/main.js"></script>',
    )
    paths = [*_ASSETS.glob("*.js"), _ASSETS / "live.css", report.ASSETS / "view.js"]

    def file(name: str, path: Path) -> Route:
        # Plotly is megabytes, and changes only with an upgrade.
        headers = {"cache-control": "private, max-age=3600"} if name == "plotly.js" else None
        kind = "text/css" if name.endswith(".css") else "text/javascript"
        return Route(f"/page/{name}", lambda _: FileResponse(path, 200, headers, kind))

    return [
        Route("/", lambda _: HTMLResponse(html, headers={"content-security-policy": _POLICY})),
        file("plotly.js", report.plotly_js()),
        *(file(path.name, path) for path in paths),
    ]
