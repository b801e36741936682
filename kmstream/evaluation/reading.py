"""Each input as a `Recording`. Every fault in an input shows here, before a detector runs."""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kmstream import formatting
from kmstream.compiled import Ints
from kmstream.evaluation.keywords import EvaluateKeywords, texts, ticker
from kmstream.evaluation.recording import NO_LABELS, AlarmLog, Recording, Scratch
from kmstream.inputs import lookalikes
from kmstream.inputs.alarms import STANDS, LogColumns, LoggedAlarms, read_log
from kmstream.inputs.incidents import (
    IncidentColumns,
    IncidentRows,
    StreamFinder,
    labels_of,
    read_incidents,
    strangers,
)
from kmstream.inputs.misfits import check_dates
from kmstream.inputs.names import Keywords, twins
from kmstream.inputs.options import option
from kmstream.inputs.origins import Data, Origin, is_bare, origin, origins
from kmstream.inputs.reader import Reader, reading
from kmstream.inputs.samples import ALL_ROWS, Chunk, Columns, Rows, Samples, Spool
from kmstream.inputs.spellings import Notation
from kmstream.inputs.state import OFFSET, SavedState
from kmstream.inputs.survey import Survey
from kmstream.runs.settings import Condition, Settings

if TYPE_CHECKING:
    from kmstream.inputs.history import PrometheusHistory

log = logging.getLogger(__name__)


def from_tables(
    data: Data, settings: Settings, keywords: EvaluateKeywords, scratch: Scratch
) -> Recording:
    """A table that is named in `fit` or `holdout`, and also by a pattern, counts only there."""
    fit = _tables(keywords.get("fit"), "fit")
    named_holdout = _tables(keywords.get("holdout"), "holdout")
    holdout = _without(named_holdout, fit)
    scored = _without(origins(data, "data"), fit + holdout)
    clean = _without(_tables(keywords.get("clean"), "clean"), fit + holdout)
    if not scored or (named_holdout and not holdout):
        raise ValueError(f"{option('fit')} and {option('holdout')} leave no data to score")
    clean_names = {table.identity for table in clean}
    labelled = [table for table in scored if table.identity not in clean_names]

    columns = Columns(
        values=texts(keywords.get("value")),
        label=texts(keywords.get("label")),
        stream=texts(keywords.get("stream")),
        time=texts(keywords.get("time")),
        group=texts(keywords.get("group")),
        kind=texts(keywords.get("kind")) if keywords.get("label") else [],
        sensor=texts(keywords.get("sensor")),
        running=settings.condition,
    )
    rows = _rows(settings, keywords)
    recording = _read(labelled, clean, columns, settings, keywords, scratch, rows)

    # A condition names its sensor, so with one even an array's samples need their names.
    if isinstance(data, np.ndarray) and columns.values == ["*"] and not settings.running:
        recording = replace(recording, holds_vectors=True)

    # The other tables must have the sensors that were found here.
    columns = columns.with_sensors(recording.columns)
    if fit:
        unlabelled: EvaluateKeywords = {**keywords, "incidents": None, "normal": None}
        lessons = _read([], fit, columns, settings, unlabelled, scratch, rows, beside=recording)
        recording = replace(recording, fit=lessons)
    if holdout:
        held = _read(holdout, [], columns, settings, keywords, scratch, rows, beside=recording)
        recording = replace(recording, holdout=held)
    return recording


def from_state(
    state: SavedState,
    has_detectors: bool,
    settings: Settings,
    keywords: EvaluateKeywords,
    scratch: Scratch,
) -> Recording:
    """Given detectors get dicts as they did live, unless `value` chooses among the keys."""
    folder, values = scratch.new_folder(), texts(keywords.get("value"))
    as_dicts = has_detectors and not values and state.holds_dicts
    columns, incidents = state.write(
        folder / "kept.parquet", whole=as_dicts, running=settings.condition
    )
    tables, rows = origins(folder / "kept.parquet", "data"), _rows(settings, keywords)
    keywords = {"incidents": incidents, **keywords, "max_gap": settings.max_gap}
    if not as_dicts:
        columns = replace(columns, values=values or columns.values)
        recording = _read(tables, [], columns, settings, keywords, scratch, rows)
        as_vectors = not values and not state.holds_dicts
        return replace(recording, live_names=state.names, holds_vectors=as_vectors)

    # Only numbers can be read and put in order, so each dict goes that way as its offset.
    offsets, no_codes = replace(columns, values=[OFFSET]), keywords | {"missing": None}
    recording = _read(tables, [], offsets, settings, no_codes, scratch, rows)
    codes = _codes(texts(keywords.get("missing")))
    chunks = (_with_dicts(chunk, state, codes) for chunk in recording.chunks)
    return replace(
        recording,
        columns=columns.values or ["value"],
        chunks=Spool(folder / "dicts").write(chunks),
        holds_dicts=True,
        live_names=state.names,
    )


def _codes(missing: Sequence[str]) -> set[str | float]:
    """The readings that mean no reading, each as text and, if it is one, as a number."""
    codes: set[str | float] = set(missing)
    for text in missing:
        with suppress(ValueError):
            codes.add(float(text))
    return codes


def _with_dicts(chunk: Chunk, state: SavedState, codes: set[str | float]) -> Chunk:
    samples = np.empty(len(chunk.values), object)
    for row, sample in enumerate(state.samples_at(chunk.values)):
        if codes and isinstance(sample, dict):
            sample = {key: None if value in codes else value for key, value in sample.items()}
        samples[row] = sample
    return chunk._replace(values=samples)


def from_query(
    query: str, settings: Settings, keywords: EvaluateKeywords, scratch: Scratch
) -> Recording:
    from kmstream.inputs.history import USUAL_STEP, step_of

    file, history = scratch.new_folder() / "query.parquet", history_of(keywords)
    step = step_of(keywords.get("step")) or USUAL_STEP
    columns = history.write(query, step, keywords.get("group"), file, ticker(keywords, "Reading"))
    return _read(origins(file, "data"), [], columns, settings, keywords, scratch)


def _read(
    labelled: Sequence[Origin],
    clean: Sequence[Origin],
    columns: Columns,
    settings: Settings,
    keywords: EvaluateKeywords,
    scratch: Scratch,
    rows: Rows = ALL_ROWS,
    beside: Recording | None = None,
) -> Recording:
    """Reads tables of samples, puts them in order and labels them. `clean` ones are all normal.

    Tables that are read `beside` the main data take its settings, and need no column of `where`.
    """
    notation, tick = _notation(keywords), ticker(keywords, "Reading")
    given_gap = settings.max_gap if "max_gap" in keywords else None
    with reader_of(keywords, scratch) as reader:
        samples = Samples(labelled, clean, columns, notation, reader, tick, rows)
        interleave = bool(settings.window or settings.label_delay)
        survey = Survey(samples, interleave=interleave, max_gap=given_gap)
        incidents = incidents_of(keywords, settings, reader, columns.stream)
        if not beside:
            reader.check_where()
    if columns.stream and (pair := twins(samples.streams)):
        log.warning("%r and %r differ only in letter case, and count as two streams", *pair)
    if settings.running and not any(chunk.running.any() for chunk in samples.spool):
        raise ValueError(f"{option('running', settings.running)} holds for no sample")
    if notation.normal and not survey.has_normal:
        raise ValueError(f"no row has the label of {option('normal', notation.normal[0])}")

    labels = survey.labels
    if incidents:
        names = samples.streams if columns.stream else samples.streams[: len(labelled)]
        finder = StreamFinder(names, are_files=not columns.stream)
        spans = survey.first, survey.last
        labels = labels_of(incidents, finder, spans, samples.kinds, settings)
    # A lone series was chosen as surely as by its name.
    is_lone = len(samples.sensors) == 1 and all(is_bare(table.content) for table in labelled)
    if not beside and not is_lone:
        lookalikes.leave_out(samples, labels, settings.changes == "shift")
    samples.require_sensors()
    if beside:
        settings = beside.settings
    elif settings.timed and given_gap is None:
        settings = replace(settings, max_gap=survey.max_gap())
        log.info(
            "max_gap is %s, from the data: a longer silence is an outage. %s sets it.",
            formatting.length(settings.max_gap, "seconds"),
            option("max_gap"),
        )
    return Recording(
        settings,
        scratch,
        streams=samples.streams,
        columns=samples.sensors,
        labels=labels,
        kinds=list(samples.kinds),
        lengths=survey.lengths,
        chunks=samples.spool,
        last_chunk=survey.last_chunk,
        groups=list(samples.groups),
        group_of=samples.group_of,
    )


def reader_of(keywords: EvaluateKeywords, scratch: Scratch) -> AbstractContextManager[Reader]:
    where = [Condition.parse(text, option("where")) for text in texts(keywords.get("where"))]
    folder, encoding = scratch.new_folder(), keywords.get("encoding")
    return reading(folder, encoding, where=where, notation=_notation(keywords))


def _rows(settings: Settings, keywords: EvaluateKeywords) -> Rows:
    """As a length, `until` counts back from now, and `since` from `until`."""
    notation, now = _notation(keywords), time.time_ns() // 1000
    since = until = every = None
    if (moment := keywords.get("until")) is not None:
        until = notation.moment("until", moment, now)
    if (moment := keywords.get("since")) is not None:
        since = notation.moment("since", moment, now if until is None else until)
    if (length := keywords.get("every")) is not None:
        every = settings.length("every", length)
        if not every:
            raise ValueError(f"{option('every')} must be above 0")
    return Rows(since, until, every)


def _tables(data: "Data | None", name: str) -> list[Origin]:
    return [] if data is None else list(origins(data, name))


def _without(tables: Sequence[Origin], others: Sequence[Origin]) -> list[Origin]:
    def identity(table: Origin) -> object:
        """A frame is not known by its name, since two dicts of frames may use the same names."""
        return table.identity if isinstance(table.content, Path) else id(table.content)

    taken = set(map(identity, others))
    return [table for table in tables if identity(table) not in taken]


def from_log(
    data: Data, settings: Settings, keywords: EvaluateKeywords, scratch: Scratch
) -> Recording:
    """An alarm log has no samples. Its alarms are scored as they stand."""
    names = "time", "stream", "alarm_end", "alarm_state", "alarm_name", "raised", "cleared"
    columns = LogColumns(*(texts(keywords.get(name)) for name in names))
    with reader_of(keywords, scratch) as reader:
        tables = origins(data, "alarms")
        streams, alarms, times = read_log(tables, columns, _notation(keywords), reader)
        first, last = _period(times, keywords)
        aliases = list(filter(None, columns.stream)) or ["tag"]
        incidents = incidents_of(keywords, settings, reader, aliases)
        reader.check_where()
    # A stream that never alarmed is not in the log, and its incidents are misses.
    if incidents and (quiet := strangers(incidents, StreamFinder(streams, are_files=False))):
        streams = [*streams, *quiet]
        shown = ", ".join(map(repr, quiet[:10])) + (", …" if len(quiet) > 10 else "")
        log.warning("The log has no alarm on %s, so the incidents there count as missed", shown)
    alarms, since = _within(alarms, len(streams), first, last)
    labels, kinds = NO_LABELS, Keywords()
    if incidents:
        finder = StreamFinder(streams, are_files=False)
        spans = since, np.full(len(streams), last)
        labels = labels_of(incidents, finder, spans, kinds, settings)
    return Recording(
        replace(settings, max_gap=(last - first) / 1e6),  # In a log, no silence is an outage.
        scratch,
        streams=streams,
        columns=["the alarm log"],
        labels=labels,
        kinds=list(kinds),
        lengths=np.bincount(alarms.streams, minlength=len(streams)) + 1,
        log=AlarmLog(alarms, since, last),
    )


def _period(times: Ints, keywords: EvaluateKeywords) -> tuple[int, int]:
    """The time that a log covers. By default that is from its first row to its last."""
    first, last = int(times.min()), int(times.max())
    since, until, notation = keywords.get("since"), keywords.get("until"), _notation(keywords)
    if until is not None:
        last = notation.moment("until", until, last)
    if since is not None:
        first = notation.moment("since", since, last)
    check_dates([times[(times >= first) & (times <= last)]], "the log")
    period = " to ".join(formatting.moment(at / 1e6, "seconds") for at in (first, last))
    both = f"{option('since')} and {option('until')}"
    if last <= first:
        raise ValueError(f"the log covers no time, from {period}; give {both}")
    if since is None or until is None:
        log.info("The log is taken to cover %s. %s set that.", period, both)
    return first, last


def _within(alarms: LoggedAlarms, count: int, first: int, last: int) -> tuple[LoggedAlarms, Ints]:
    """The alarms of that period, and when each stream starts to be watched.

    A stream with an alarm from before `first` is watched only from that alarm's clear.
    """
    streams, raised, cleared = alarms
    since, before = np.full(count, first), raised < first
    cleared = np.where(cleared > last, STANDS, cleared)
    np.maximum.at(since, streams[before], np.where(cleared == STANDS, last, cleared)[before])
    if late := int(np.count_nonzero(since > first)):
        began = formatting.count(late, "stream")
        log.info("%s began in alarm: what came before the clear is left out", began)
    kept = (raised >= since[streams]) & (raised <= last)
    return LoggedAlarms(streams[kept], raised[kept], cleared[kept]), since


def incidents_of(
    keywords: EvaluateKeywords, settings: Settings, reader: Reader, aliases: Sequence[str] = ()
) -> IncidentRows | None:
    """`aliases` are other names that their column of streams may have.

    The `reader` must be the data's own, which refuses times with a zone beside times without.
    """
    if (table := keywords.get("incidents")) is None:
        return None
    names = "incident_start", "incident_end", "incident_stream", "kind"
    columns = IncidentColumns(*(texts(keywords.get(name)) for name in names))
    notation = _notation(keywords) if settings.timed else None
    return read_incidents(origin(table, "incidents"), columns, notation, reader, aliases)


def history_of(keywords: EvaluateKeywords) -> "PrometheusHistory":
    from kmstream.inputs.history import PrometheusHistory

    return PrometheusHistory.of(
        str(keywords["prometheus"]),
        keywords.get("prometheus_user"),
        keywords.get("tenant"),
        keywords.get("since"),
        keywords.get("until"),
        _notation(keywords),
    )


def _notation(keywords: EvaluateKeywords) -> Notation:
    return Notation(
        keywords.get("decimal"),
        keywords.get("time_format"),
        keywords.get("timezone"),
        texts(keywords.get("missing")),
        texts(keywords.get("normal")),
        repeated_hour=keywords.get("repeated_hour"),
    )
