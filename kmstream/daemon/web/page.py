"""The live page: its files, and the answers that its scripts ask for. Nothing here writes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta, timezone
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec
import numpy as np
from msgspec import Meta, Struct, field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from kmstream.advice import Questions, Standings
from kmstream.compiled import Floats
from kmstream.daemon.sources import Source
from kmstream.daemon.store.writer import Writer
from kmstream.daemon.web import review
from kmstream.daemon.web.review import Measure, Order, Overview, Queue, Ranking, gap_for, survey
from kmstream.export import report
from kmstream.export.plots.signal import Extent, Signal, signal_plot, thinned
from kmstream.export.results import Background, LiveResults, Results
from kmstream.formatting import count, listed, moment, percent, spelled
from kmstream.monitor import Incident, Snapshot, Timeline, Which, tracker_of
from kmstream.monitor.review import Cohort
from kmstream.runs.outcomes import ALARMED, OPEN
from kmstream.runs.trace import Trace

_ASSETS = Path(__file__).with_name("assets")
# Plotly styles its elements inline, and makes a picture to save from a blob.
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_REST = 20  # times as long as a survey took, so that surveys take at most a twentieth of the time
_PATIENCE, _FIRST_PATIENCE, _TURN_PATIENCE = 0.5, 50, 20  # seconds
_MOST_STRAYS, _MOST_EXCURSIONS, _MOST_DETECTOR_ROWS = 200, 100, 12
_MOST_SILENT = 3  # sensors that have a notice each
_THUMBNAIL_PIXELS = 96

_Query = TypeVar("_Query", bound=Struct)
_Offset = Annotated[int, Meta(ge=0, le=2**53)]
_Place = Annotated[float, Meta(ge=-1e15, le=1e15)]


class _DetectorQuery(Struct):
    detector: str | None = None


class _QueueQuery(_DetectorQuery):
    order: Order = "newest"
    offset: _Offset = 0
    stream: str | None = None
    which: Which = "latest"


class _RankingQuery(Struct):
    detector: str
    by: Measure = "false_alarms"
    search: Annotated[str, Meta(max_length=300)] = ""
    group: str | None = None
    offset: _Offset = 0


class _Viewport(Struct):
    """The part of a stream to draw, which is by default all of it."""

    stream: str
    which: Which = "latest"
    low: _Place | None = field(name="from", default=None)
    high: _Place | None = field(name="to", default=None)
    column: str | None = None
    detector: str | None = None
    offset: Annotated[int, Meta(gt=-86400, lt=86400)] = 0  # seconds east of UTC

    def limited_to(self, first: float, last: float) -> tuple[float, float]:
        low = first if self.low is None else min(max(self.low, first), last)
        high = last if self.high is None else min(max(self.high, first), last)
        return (low, high) if low < high else (first, last)


class Notice(Struct, omit_defaults=True):
    """Says at the top of the page what makes the scores less than the whole truth."""

    text: str
    at: float | None = None  # when it last happened, for the page to give in its own zone
    view: str | None = None  # where to see more
    since: float | None = None  # the time of a silent sensor's last reading


class _Surveyed(NamedTuple):
    """What the page knows of the whole fleet. For a large fleet, it is some time old."""

    overview: Overview | None
    focus: str
    step: float  # the mean time from one sample to the next; 0 if there are no samples


class Page:
    def __init__(
        self, writer: Writer, sources: Sequence[Source], questions: Questions, live: LiveResults
    ) -> None:
        self._writer, self._sources, self._questions, self._live = writer, sources, questions, live
        self._monitor, self._tracker = writer.monitor, tracker_of(writer.monitor)
        self._surveys = Background(self._survey, _REST)
        self._one_at_a_time = threading.Lock()  # many viewers would starve the writer

    def routes(self) -> list[Route]:
        return [
            Route("/page/status", self._status),
            self._route("facts", Struct, self._facts),
            self._route("overview", _DetectorQuery, self._overview),
            self._route("queue", _QueueQuery, self._queue),
            self._route("streams", _RankingQuery, self._ranking),
            self._route("strays", Struct, self._strays),
            self._route("stream", _Viewport, self._stream),
            self._route("samples", _Viewport, self._thumbnail),
            *_files(),
        ]

    def results(self) -> Results:
        """The results, with the share of each detector's false alarms that have a verdict."""
        results, reviewed = self._live.now(), dict[str, float]()
        if self._tracker.has_verdicts:
            surveyed = self._surveys.latest(_PATIENCE)
            if surveyed and surveyed.overview:
                reviewed = surveyed.overview.reviewed()
        else:  # the shares are known without a survey
            detectors = results.standings.detectors
            reviewed = {name: 0 for name, scores in detectors.items() if scores.false_alarms}
        return replace(results, review=results.review._replace(reviewed=reviewed))

    def _survey(self) -> _Surveyed:
        snapshot = self._monitor.snapshot()
        overview = survey(self._tracker.cohorts(), gap_for(snapshot.step))
        return _Surveyed(overview, Standings(snapshot, self._questions).focus, snapshot.step)

    def _fleet(self) -> _Surveyed:
        surveyed = self._surveys.latest(_PATIENCE, _FIRST_PATIENCE)
        if surveyed is None:
            raise TimeoutError("the streams' history has not been read yet")
        return surveyed

    def _route(self, name: str, form: type[_Query], answer: Callable[[_Query], object]) -> Route:
        def endpoint(request: Request) -> Response:
            # Without a timeout, the viewers of a stuck daemon would use up its threads.
            if not self._one_at_a_time.acquire(timeout=_TURN_PATIENCE):
                raise HTTPException(503, "it is too busy to answer")
            try:
                query = msgspec.convert(dict(request.query_params), form, strict=False)
                return _json(answer(query))
            except (LookupError, TimeoutError, ValueError) as error:
                status = {LookupError: 404, TimeoutError: 503}.get(type(error), 400)
                raise HTTPException(status, str(error)) from None
            finally:
                self._one_at_a_time.release()

        return Route(f"/page/{name}", endpoint)

    async def _status(self, _: Request) -> Response:
        """This takes no lock, so it answers while the daemon is stuck."""
        notices = list(_intake_notices(self._writer, self._sources))
        return _json({"stuck": self._writer.lag, "notices": notices})

    def _facts(self, _: Struct) -> dict[str, object]:
        fleet, snapshot = self._fleet(), self._monitor.snapshot()
        return {
            "empty": fleet.overview is None and not snapshot.samples,
            "awaiting": len(fleet.overview.awaiting.start) if fleet.overview else 0,
            "notices": [*_silence_notices(snapshot), *_label_notices(snapshot)],
            "detectors": fleet.overview.detectors if fleet.overview else list(snapshot),
            "focus": fleet.focus,
            "timed": snapshot.settings.timed,
            "step": fleet.step or 1,
            "gap": gap_for(fleet.step),
            "lead": snapshot.settings.lead,
            "faults": snapshot.settings.changes == "fault",
        }

    def _overview(self, query: _DetectorQuery) -> dict[str, object]:
        results, name = self.results(), query.detector or ""
        if name not in results.standings.detectors:
            name = results.standings.focus
        return report.live_view(results, name)

    def _queue(self, query: _QueueQuery) -> Queue:
        fleet = self._fleet()

        @cache
        def current(stream: str, which: Which) -> Overview | None:
            return survey(self._tracker.cohorts(stream, which=which), gap_for(fleet.step))

        overview = current(query.stream, query.which) if query.stream else fleet.overview
        if overview is None:
            return Queue(0, [], None)
        return review.queue(overview, current, query.detector, query.order, query.offset)

    def _ranking(self, query: _RankingQuery) -> Ranking:
        overview = self._fleet().overview
        if overview is None:
            return Ranking(0, [], [], None)
        return review.ranking(overview, **msgspec.structs.asdict(query))

    def _strays(self, _: Struct) -> list[dict[str, object]]:
        """The incidents under names that have had no sample."""
        if not self._monitor.unknown_streams():  # To list a large fleet's incidents is slow.
            return []
        incidents, strays = self._monitor.incidents(), []
        nearest = self._writer.state.unknown_streams(incident.stream for incident in incidents)
        for incident in incidents:
            stream = incident.stream
            names = stream if isinstance(stream, list | tuple) else [stream]
            if all(name in nearest for name in names):
                strays.append(incident._asdict() | {"nearest": nearest[names[0]]})
        return strays[-_MOST_STRAYS:]

    def _stream(self, viewport: _Viewport) -> dict[str, object]:
        """Part of one stream's signal, with its alarms, its incidents and its verdicts."""
        name, which, gap = viewport.stream, viewport.which, gap_for(self._fleet().step)
        cohorts = self._cohorts(name, which)
        overview = survey(cohorts, gap)
        if overview is None:
            raise LookupError(f"history holds no samples of a stream named {name!r}")
        (cohort,) = cohorts
        latest = cohort.last.argmax()
        first, last = cohort.first.min().item(), cohort.last.max().item()
        low, high = viewport.limited_to(first, last)
        extent = Extent(low, high, overview.timed, timezone(timedelta(seconds=viewport.offset)))

        detectors = _worth_a_row(cohort, extent, viewport.detector)
        chosen, chosen_column = detectors[0], overview.column(detectors[0])
        at, columns = self._kept(viewport, low, high)
        column = viewport.column if viewport.column in columns else next(iter(columns), "")
        labels = Timeline({}, self._tracker.labels(name, which=which))
        traces = {detector: cohort.traces[detector] for detector in detectors}
        signal = Signal(name, at, columns.get(column, ()), labels, column, traces)
        namesakes = []
        if not overview.timed:
            namesakes = self._cohorts(name, "latest" if which == "earlier" else "earlier")
        verdicts = [ends for starts_stops in cohort.reviewed.values() for ends in starts_stops.T]
        return {
            "stream": name,
            "which": which,
            "group": cohort.groups[latest],
            "ended": cohort.ended.item(latest),
            "has_namesake": any(other.rows[0] != cohort.rows[0] for other in namesakes),
            "first": first,
            "last": last,
            "from": low,
            "to": high,
            "columns": list(columns),
            "column": column,
            "unkept": self._unkept(at, low + gap),
            "plot": signal_plot(signal, self._monitor.settings, chosen, extent),
            "detector": chosen,
            "false_alarms": int(overview.streams.false_alarms[:, chosen_column].sum()),
            "misses": int(overview.streams.misses[:, chosen_column].sum()),
            "to_review": len(overview.awaiting.start),
            "awaiting": list(islice(overview.between(low, high), _MOST_EXCURSIONS)),
            "incidents": _with_outcomes(self._monitor.incidents(name, which=which), traces[chosen]),
            "verdicts": sorted(ends.tolist() for ends in verdicts),
        }

    def _thumbnail(self, viewport: _Viewport) -> dict[str, object]:
        """`whole` is false while more samples may still come in the viewport."""
        low, high = viewport.low or 0, viewport.high or 0
        at, columns = self._kept(viewport, low, high)
        values = next(iter(columns.values()), at)
        if len(at):
            size = len(at) // _THUMBNAIL_PIXELS + 1
            at, values = thinned(at, values, size, self._monitor.settings.max_gap)
        position = None if viewport.which == "earlier" else self._tracker.position(viewport.stream)
        return {
            "x": at.tolist(),
            "y": values.tolist(),
            "whole": position is None or position > high,
        }

    def _cohorts(self, name: str, which: Which) -> list[Cohort]:
        try:
            return list(self._tracker.cohorts(name, which=which))
        except ValueError:  # the stream has left the history, or the name has no earlier stream
            return []

    def _kept(
        self, viewport: _Viewport, low: float, high: float
    ) -> tuple[Floats, dict[str, Floats]]:
        """The places of the kept samples, and their values by column."""
        if (samples := self._writer.samples) is not None:
            at, columns = samples.read(viewport.stream, low, high, viewport.which == "earlier")
            if columns:
                return at, columns
        return np.empty(0), {}

    def _unkept(self, at: Floats, expected_by: float) -> str:
        if self._writer.samples is None:
            return "The daemon is set to keep no samples, so only alarms are drawn."
        if not len(at):
            return "No samples of this span are kept."
        return "The earlier samples of this span are not kept." if at[0] > expected_by else ""


def _worth_a_row(cohort: Cohort, extent: Extent, chosen: str | None) -> list[str]:
    """The chosen detector, and then those with alarms in the extent, the most first."""
    counts = {name: extent.holds(trace.alarms.at).sum() for name, trace in cohort.traces.items()}
    names = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    if chosen:
        names.insert(0, chosen)
    return list(dict.fromkeys(names or counts))[:_MOST_DETECTOR_ROWS]


def _with_outcomes(incidents: list[Incident], trace: Trace) -> list[dict[str, object]]:
    changes, outcomes = trace.changes, {}
    for at, delay, outcome in zip(changes.at, changes.delay, changes.outcome, strict=True):
        words = {ALARMED: f"detected after {spelled(delay, trace.unit)}", OPEN: "not detected yet"}
        outcomes[at] = words.get(outcome, "missed")
    return [
        incident._asdict() | {"outcome": outcomes.get(incident.start, "not watched")}
        for incident in incidents
    ]


def _intake_notices(writer: Writer, sources: Sequence[Source]) -> Iterator[Notice]:
    notes = writer.state.notes
    if trouble := writer.trouble:
        yield Notice(f"Events and edits are refused: {trouble}.")
    if writer.settings_error:
        yield Notice(f"The settings file was not taken up: {writer.settings_error}.")
    if backfill := writer.backfill:
        names, done = listed(backfill.detectors), percent(backfill.share)
        yield Notice(f"Running over the kept samples, {done} done: {names}.")
    if notes.last_drop:
        at, cause = notes.last_drop
        yield Notice(f"Dropped: {count(notes.dropped, 'sample')}. For example, {cause}.", at)
    for source in sources:
        gaps, lost, at = source.gaps
        if not source.connected:
            yield Notice(f"The {source.name} source is not connected. The daemon's log says why.")
        if gaps:
            losses = f", with {lost:,} or more lost" if lost else ""
            yield Notice(f"The {source.name} source has had {count(gaps, 'gap')}{losses}.", at)


def _silence_notices(snapshot: Snapshot) -> Iterator[Notice]:
    silent = [(name, silence) for name, silence in snapshot.silent.items() if silence.longest]
    for name, silence in silent[:_MOST_SILENT]:
        stream, since = silence.longest[0]
        others = f" and {count(silence.streams - 1, 'other')}" if silence.streams > 1 else ""
        text = f"The sensor {name} is silent in the stream {stream}{others}."
        view = "stream?" + urlencode({"name": stream, "column": name})
        if snapshot.settings.timed:
            yield Notice(text, view=view, since=since)
        else:
            yield Notice(
                f"{text} Its last reading was sample {moment(since, 'samples')}.", view=view
            )
    if rest := [name for name, _ in silent[_MOST_SILENT:]]:
        yield Notice(f"Also silent: {listed(rest)}.")


def _label_notices(snapshot: Snapshot) -> Iterator[Notice]:
    if snapshot.waiting_labels:
        labels = count(snapshot.waiting_labels, "label")
        yield Notice(f"Waiting for samples that have not come: {labels}.", view="incidents")
    if snapshot.unended_incidents:
        incidents = count(snapshot.unended_incidents, "incident")
        hidden = spelled(snapshot.unended, snapshot.unit)
        yield Notice(
            f"With no end yet: {incidents}, in which no alarm counts as false ({hidden} so far).",
            view="incidents",
        )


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

    def file(name: str, path: Path, headers: dict[str, str] | None = None) -> Route:
        media_type = "text/css" if name.endswith(".css") else "text/javascript"
        return Route(f"/page/{name}", lambda _: FileResponse(path, 200, headers, media_type))

    return [
        Route("/", lambda _: HTMLResponse(html, headers={"content-security-policy": _POLICY})),
        # Plotly's script is megabytes long, and changes only with an upgrade.
        file("plotly.js", report.plotly_js(), {"cache-control": "private, max-age=3600"}),
        *(file(path.name, path) for path in paths),
    ]
