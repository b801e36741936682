"""The tables that the terminal, the report and the live page show, with their cells as text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kmstream.advice import Comparison, Load, Standings, StreamLoad
from kmstream.advice.pick import Holdout, Sensor
from kmstream.advice.reasons import come_together
from kmstream.export.results import Results
from kmstream.formatting import NOTHING, how_often, length, limits, listed, moment, percent
from kmstream.monitor import Scores
from kmstream.monitor.sensors import Silence
from kmstream.monitor.table import (
    SCORES,
    TOTALS,
    Entry,
    TextColumn,
    column_of,
    columns,
    with_limits,
)
from kmstream.survival import Interval

# These are read from an `Assessment`, and not from the scores, as they depend on other settings.
# fmt: off
ASSESSED = [
    Entry("arl", "length", "The ARL that advice goes by: the lesser of the MTBFA and the "
          "extrapolated ARL.", place="arl.cautious", metric="arl_cautious"),
    Entry("undetected", "interval", "Mean time for which a change goes undetected, up to the "
          "horizon. A miss costs the whole horizon.", "undetected", "always",
          limits="undetected.ci"),
    Entry("horizon", "length", "How far time undetected is counted.", place="undetected.horizon",
          metric="undetected_horizon"),
    Entry("by_chance", "length", "The least time undetected of blind alarms with the same ARL.",
          place="undetected.by_chance", metric="undetected_by_chance"),
    Entry("beats_chance", "flag", "Whether it is shown to detect more than blind alarms would.",
          "beats chance", "always"),
]
# fmt: on

HELD_OUT = "↳ held out"  # the name of the row under the pick's own
_MOST_SILENT, _MOST_NOISY = 20, 10  # sensors and streams in their tables

Block = list[TextColumn]  # a narrow terminal breaks a table only between two blocks


class Table(NamedTuple):
    title: str
    names: list[str]  # of the rows
    blocks: list[Block]
    key: str = "detector"  # what the rows are
    folded: bool = False  # a page shows only its title at first
    prose: bool = False  # its cells are phrases, and not numbers
    under: str = ""  # the title of a fold that a page puts it in, with its neighbours

    @property
    def columns(self) -> list[TextColumn]:
        return [column for block in self.blocks for column in block]


def full_tables(results: Results) -> list[Table]:
    """Every setting's main scores, and then whatever else there is."""
    standings = results.standings
    names = list(standings.detectors)
    tables = [
        _main(standings, results.review.reviewed),
        _quoted(results),
        _sources(results),
        *_beside_the_scores(results, names, _detail_entries()),
        *_groups(results),
        _worst(results, names),
        _loads(results.review.loads, standings.unit),
        *_busiest_streams(results),
    ]
    return [table for table in tables if table.blocks]


def brief_tables(results: Results) -> list[Table]:
    """The gist of the few settings worth a look, and whatever was asked for."""
    standings = results.standings
    names = standings.worth_a_look
    if results.subject.name not in names:
        names = [results.subject.name, *names]
    # To list one detector's busiest streams is the point of an audit. In a choice it is an aside.
    is_audit = len(names) == 1 or results.review.noisiest
    tables = [
        brief(standings, names, results.holdout),
        _sources(results),
        *_beside_the_scores(results, names, [entry for entry in _detail_entries() if entry.asks]),
        _focus_by_group(standings),
        _worst(results, names),
        *(_busiest_streams(results) if is_audit else []),
    ]
    return [table for table in tables if table.blocks]


def _beside_the_scores(results: Results, names: list[str], details: list[Entry]) -> list[Table]:
    standings, challenge, tables = results.standings, results.review.challenge, []
    if standings.snapshot and standings.snapshot.silent:
        tables.append(_silent(standings.snapshot.silent, standings.unit))
    if results.search and results.search.sensors:
        tables.append(_sensors(results.search.sensors, standings.unit))
    if results.comparison:
        tables.append(_differences(results.comparison))
    if challenge and challenge.better:
        tables.append(_differences(challenge.comparisons[challenge.better]))
    if results.recent_standings:
        tables.append(_recent(standings, results.recent_standings, names))
    return [*tables, _details(results, names, details), _kinds(standings, names)]


def _main_entries() -> list[Entry]:
    return [entry for entry in SCORES + TOTALS if entry.shown != "details"]


def _detail_entries() -> list[Entry]:
    return [entry for entry in SCORES + TOTALS if entry.shown == "details"]


def _mean_entries() -> list[Entry]:
    return [entry for entry in _main_entries() if entry.form in ("estimate", "interval")]


def _read(entries: Iterable[Entry], standings: Standings, names: Iterable[str]) -> list[TextColumn]:
    rows = [standings.detectors[name] for name in names]
    return columns(entries, rows, standings.unit, standings.answers)


def _apart(loose: Iterable[TextColumn]) -> list[Block]:
    return [[column] for column in loose]


def _status(standings: Standings, names: list[str]) -> TextColumn:
    return TextColumn("status", [str(standings.status[name]) for name in names])


def _main(standings: Standings, reviewed: Mapping[str, float]) -> Table:
    names, assessments = list(standings.detectors), standings.assessments.values()
    shown = [_status(standings, names)] if standings.target else []
    if standings.snapshot:
        shown.append(_cautious_arls(standings.detectors.values()))
    for column in _read(_main_entries(), standings, names):
        shown.append(column)
        if reviewed and column.name == "false_alarms":
            shares = [percent(reviewed.get(name)) for name in names]
            shown.append(TextColumn("reviewed", shares, name="reviewed"))
    if any(assessment.undetected.ci for assessment in assessments):
        shown += columns(ASSESSED, assessments, standings.unit, {})
    return Table("", names, _apart(shown))


def brief(standings: Standings, names: list[str], holdout: Holdout | None = None) -> Table:
    """What it takes to choose among these settings, and no more."""
    rows, outcomes = [], []
    for name in names:
        rows.append(_row(standings, name))
        beats_chance = "yes" if standings.assessments[name].beats_chance else "no"
        outcomes.append(str(standings.status.get(name, beats_chance)))
        if holdout and holdout.name == name:
            rows.append(_Row(HELD_OUT, holdout.scores, holdout.undetected.mean))
            outcomes.append(holdout.promise)
    blocks = _gist(rows, ranked=bool(standings.target))
    if standings.target or standings.has_changes:
        blocks[-1].append(TextColumn("status" if standings.target else "beats chance", outcomes))

    unit, settings = standings.unit, [row.scores for row in rows]
    entries = [entry for entry in _main_entries() if entry.shown == "if any" or entry.asks]
    extras = columns(entries, settings, unit, standings.answers)
    if any(map(still_open, settings)):
        extras.append(column_of("open", "count", list(map(still_open, settings)), unit))
    if any(map(come_together, settings)):
        extras.append(column_of("pieces", "count", [scores.pieces for scores in settings], unit))
    return Table("", [row.name for row in rows], blocks + _apart(extras))


def _quoted(results: Results) -> Table:
    """The rows that the verdict quotes. A verdict that was reached elsewhere has its own."""
    standings, name = results.standings, results.subject.name
    table = brief(standings, list(dict.fromkeys([name, standings.in_use or name])), results.holdout)
    blocks = table.blocks if standings.snapshot and not results.verdict else []
    return Table("The verdict's figures", table.names, blocks, "setting")


def _sources(results: Results) -> Table:
    """The few streams that raise many false alarms, and the total of many."""
    noise, title = results.subject.noise, "False alarms"
    if not noise or not (noise.few or (noise.daily and noise.is_from_many)):
        return Table(title, [], [])
    rows = [*islice(noise.few.items(), _MOST_NOISY), (f"all {noise.streams:,}", noise.false_alarms)]
    block = [TextColumn("false", [f"{alarms:,}" for _, alarms in rows])]
    if noise.daily:
        rates = [how_often(noise.daily * (alarms / noise.false_alarms)) for _, alarms in rows]
        block.append(TextColumn("by the wall clock", rates))
    title += " on held-out data" if results.subject.is_held_out else f" of {results.subject.name}"
    return Table(title, [str(name) for name, _ in rows], [block], "streams")


def _focus_by_group(standings: Standings) -> Table:
    rows = [_row(group, standings.focus) for group in standings.groups.values()]
    blocks = _gist(rows, ranked=bool(standings.target)) if rows else []
    return Table(f"{standings.focus} by group", list(standings.groups), blocks, "group")


class _Row(NamedTuple):
    name: str
    scores: Scores
    undetected: float | None


def _row(standings: Standings, name: str) -> _Row:
    return _Row(name, standings.detectors[name], standings.assessments[name].undetected.mean)


def _gist(rows: Sequence[_Row], ranked: bool) -> list[Block]:
    """A block on false alarms, and one on changes if there are any."""
    settings = [row.scores for row in rows]
    unit = settings[0].unit
    alarms = [
        _cautious_arls(settings),
        TextColumn("at least", [length(scores.arl_floor, unit) for scores in settings]),
        TextColumn("false", [f"{scores.false_alarms:,}" for scores in settings]),
    ]
    if not any(len(scores.delays) for scores in settings):
        return [alarms]
    detected = [f"{scores.detections:,}/{len(scores.delays):,}" for scores in settings]
    typical = [length(typical_delay(scores), unit) for scores in settings]
    changes = [TextColumn("detected", detected), TextColumn("typical", typical, name="typical")]
    if ranked:  # the ranking goes by time undetected, and not by the ADD
        waits = [length(row.undetected, unit) for row in rows]
        changes.append(TextColumn("undetected", waits, name="undetected"))
    else:
        changes.append(column_of("ADD", "estimate", [scores.add for scores in settings], unit))
    return [alarms, changes]


def _cautious_arls(settings: Iterable[Scores]) -> TextColumn:
    column = TextColumn("cautious ARL", [], name="cautious_arl")
    for scores in settings:
        arl, watched = scores.cautious_arl.mean, scores.clean.counts.totals.watched
        if arl is None and watched:
            column.cells.append(f"none in {length(watched, scores.unit)}")
        else:
            column.cells.append(length(arl, scores.unit))
    return column


def typical_delay(scores: Scores) -> float | None:
    """The median of the detected changes' delays."""
    if not scores.detections:
        return None
    counts = scores.delays.counts
    return float(counts.durations[counts.events.cumsum().searchsorted(scores.detections / 2)])


def still_open(scores: Scores) -> int:
    return len(scores.delays) - scores.detections - scores.misses


def _recent(standings: Standings, recent: Standings, names: list[str]) -> Table:
    means = _mean_entries()
    blocks = [
        [lifetime._replace(limits=None), lately._replace(header="recent")]
        for lifetime, lately in zip(
            _read(means, standings, names), _read(means, recent, names), strict=True
        )
    ]
    return Table("Recent beside lifetime", names, blocks)


def _groups(results: Results) -> list[Table]:
    recent = results.recent_standings.groups if results.recent_standings else {}
    means = [
        entry._replace(header=f"recent {entry.header}", limits="") for entry in _mean_entries()
    ]
    tables = []
    for group, standings in results.standings.groups.items():
        table = _main(standings, {})
        if group in recent:
            table.blocks.extend(_apart(_read(means, recent[group], table.names)))
        tables.append(table._replace(title=f"Group {group}", folded=True, under="By group"))
    return tables


def _details(results: Results, names: list[str], entries: Iterable[Entry]) -> Table:
    shown = _read(entries, results.standings, names)
    if results.bootstrap:
        arls, adds = zip(*(results.bootstrap[name] for name in names), strict=True)
        shown.append(with_limits("bootstrap ARL", arls, results.standings.unit))
        shown.append(with_limits("bootstrap ADD", adds, results.standings.unit))
    return Table("Details", names, _apart(shown), folded=True)


def _kinds(standings: Standings, names: list[str]) -> Table:
    rows, shown = [standings.detectors[name].kinds for name in names], []
    for kind in sorted({kind for row in rows for kind in row}):
        adds = [row.get(kind, Interval(None, None)) for row in rows]
        shown.append(with_limits(f"{kind} ADD", adds, standings.unit))
    return Table("ADD by kind of change", names, _apart(shown), folded=True)


def _worst(results: Results, names: list[str]) -> Table:
    review, standings = results.review, results.standings
    names = [name for name in names if name in review.noisiest]
    noisy, missed = (
        TextColumn("noisiest streams (false alarms)", []),
        TextColumn("last missed changes", []),
    )
    for name in names:
        noisiest, last = review.noisiest[name][:3], review.missed[name][::-1][:2]
        noisy.cells.append(listed(f"{noise.stream} ({noise.false_alarms:,})" for noise in noisiest))
        words = listed(f"{miss.stream} at {moment(miss.at, standings.unit)}" for miss in last)
        more = standings.detectors[name].misses - len(last)
        missed.cells.append(f"{words} and {more:,} more" if last and more > 0 else words)
    shown = [column for column in (noisy, missed) if set(column.cells) - {NOTHING}]
    return Table("Where it went wrong", names, _apart(shown), folded=True, prose=True)


def worst_streams(results: Results, name: str) -> list[Table]:
    """All that is known of where one detector went wrong."""
    unit, tables = results.standings.unit, []
    if noisiest := results.review.noisiest.get(name):
        block = [
            TextColumn("false alarms", [f"{noise.false_alarms:,}" for noise in noisiest]),
            TextColumn("clean time", [length(noise.watched, unit) for noise in noisiest]),
        ]
        streams = [str(noise.stream) for noise in noisiest]
        tables.append(Table("Noisiest streams", streams, [block], "stream"))
    if missed := results.review.missed.get(name, [])[::-1]:
        block = [
            TextColumn("at", [moment(miss.at, unit) for miss in missed]),
            TextColumn("kind", [miss.kind or NOTHING for miss in missed]),
        ]
        title, misses = "Missed changes", results.standings.detectors[name].misses
        if misses > len(missed):
            title += f": the last {len(missed):,} of {misses:,}"
        tables.append(Table(title, [str(miss.stream) for miss in missed], [block], "stream"))
    return tables


def _loads(loads: Mapping[str, Load], unit: str) -> Table:
    floods = [
        TextColumn("in floods", [length(load.flooded, unit) for load in loads.values()]),
        TextColumn("most in 10 min", [f"{load.peak:,}" for load in loads.values()]),
    ]
    blocks = [_alarm_counts(list(loads.values())), floods] if loads else []
    return Table("Alarm load", list(loads), blocks, folded=True)


def _busiest_streams(results: Results) -> list[Table]:
    name, unit = results.subject.name, results.standings.unit
    load = results.overload(name)
    if load is None:
        return []
    block, longest = _alarm_counts(load.streams), [row.longest_standing for row in load.streams]
    if any(longest):
        block.append(column_of("longest standing", "length", longest, unit))
    streams = [str(row.stream) for row in load.streams]
    return [Table(f"Busiest streams of {name}", streams, [block], "stream", folded=True)]


def _alarm_counts(rows: Sequence[Load | StreamLoad]) -> Block:
    counts = "alarms", "chattering", "floods", "stale"
    return [TextColumn(count, [f"{getattr(row, count):,}" for row in rows]) for count in counts]


def _sensors(sensors: Sequence[Sensor], unit: str) -> Table:
    """For each kind of change, the columns that show it when each is watched alone."""
    by_kind: dict[str | None, list[Sensor]] = {}
    for sensor in sensors:
        by_kind.setdefault(sensor.kind, []).append(sensor)
    shown, perhaps = TextColumn("shown by", []), TextColumn("perhaps, or by chance", [])
    for listing in by_kind.values():
        words = ", ".join(
            f"{sensor.column} ({sensor.detections:,}/{sensor.changes:,}, "
            f"delay {length(sensor.delay, unit)})"
            for sensor in listing
        )
        beats_chance = listing[0].beats_chance  # a kind lists only such sensors, or none
        shown.cells.append(words if beats_chance else NOTHING)
        perhaps.cells.append(NOTHING if beats_chance else words)
    kinds = ["any change" if kind is None else kind for kind in by_kind]
    return Table("Each sensor alone", kinds, [[shown, perhaps]], "kind", prose=True)


def _silent(silent: Mapping[str, Silence], unit: str) -> Table:
    worst = dict(islice(silent.items(), _MOST_SILENT))
    durations = [silence.duration for silence in worst.values()]
    blocks = [[column_of("silent in all", "length", durations, unit)]]
    if any(silence.streams for silence in worst.values()):
        counts = [silence.streams for silence in worst.values()]
        streams, last_readings = TextColumn("longest in", []), TextColumn("last reading", [])
        for silence in worst.values():
            first = next(iter(silence.longest), None)
            streams.cells.append(str(first.stream) if first else NOTHING)
            last_readings.cells.append(moment(first.since, unit) if first else NOTHING)
        blocks += [[column_of("streams now", "count", counts, unit)], [streams, last_readings]]
    title = "Silent sensors"
    if len(silent) > len(worst):
        title += f": the worst {len(worst)} of {len(silent):,}"
    return Table(title, list(worst), blocks, "sensor")


def _differences(comparison: Comparison) -> Table:
    unit = comparison.unit
    period, words = (86400, "a day") if unit == "seconds" else (1000, "in 1,000 samples")
    rows = {
        "time undetected": (comparison.undetected, 1, unit),
        "delay where both detected": (comparison.delay, 1, unit),
        "detections in 100 changes": (comparison.detected, 100, "samples"),
        f"false alarms {words}": (comparison.false_alarm_rate, period, "samples"),
    }
    means, ranges = [], []
    for difference, factor, row_unit in rows.values():
        if difference.mean is None or difference.ci is None:
            means.append(NOTHING)
            ranges.append(NOTHING)
        else:
            low, high = difference.ci
            means.append(length(difference.mean * factor, row_unit))
            ranges.append(limits((low * factor, high * factor), row_unit))
    column = TextColumn("difference", means, ranges)
    return Table(" minus ".join(comparison.names), list(rows), [[column]], key="")
