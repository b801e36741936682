"""The table of every score and count that is shown, and how to read its entries.

Rows, JSON, Prometheus and text are all made from these entries. To add a score, give `Scores` or
`Snapshot` the attribute, and list it here.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from operator import attrgetter
from typing import Literal, NamedTuple

from kmstream import formatting
from kmstream.survival import Estimate, Extrapolated, Interval

Form = Literal["estimate", "interval", "limits", "length", "share", "count", "counter", "flag"]
Mark = Literal["≥", ">", "!"]  # It stands before a number, and `MARK_NOTES` explains it.
Value = Estimate | Interval | tuple[float, float] | float | None
Answers = Mapping[str, float]  # the numbers that the user gave, such as "deadline" and "tau"

MARK_NOTES: dict[Mark, str] = {
    "≥": "≥ A lower bound: some runs outlasted the data, or some changes were over undetected.",
    ">": "> No false alarm yet: this is the MTBFA's lower limit.",
    "!": "! The hazard is plainly not constant, so the extrapolation is unreliable.",
}


class Entry(NamedTuple):
    """`name` is the attribute, the row's key, the JSON's key and the stem of the metric.

    A "counter" never falls. A late label can lower any count of runs, so those are not counters.
    """

    name: str  # A dot reaches into an attribute. It nests in JSON, and is "_" elsewhere.
    form: Form
    meaning: str
    header: str = ""  # Text leaves out an entry that has no header.
    shown: Literal["always", "if any", "details"] = "details"  # The main table has the first two.
    limits: str = ""  # the attribute that text shows beside the entry, as its 95% range
    asks: str = ""  # If set, the attribute is a method that takes the answer to this question.
    place: str = ""  # the place in the JSON, if that is not `name`
    metric: str | None = ""  # the metric's stem, if that is not `name`; None for no metric


# fmt: off
# Each detector has these for all streams and for each group, over all time and the recent window.
SCORES = [
    Entry("arl", "estimate", "KM-ARL, the mean run until a false alarm.", "ARL", "always",
          limits="arl_limits"),
    Entry("arl.se", "length", "The KM-ARL's standard error.", metric=None),
    Entry("arl.censored", "count", "Clean runs with no false alarm, open ones included.",
          metric="censored_runs"),
    Entry("arl_floor", "length", "The whole ARL is confidently above this.", place="arl.floor"),
    Entry("arl_ceiling", "length", "The whole ARL is confidently below this.", place="arl.ceiling"),
    Entry("arl.extrapolated", "interval", "The ARL with a constant hazard beyond the data.",
          "extrapolated"),
    Entry("arl_constant_hazard", "flag", "0 if the hazard is plainly not constant.",
          place="arl.extrapolated.constant_hazard"),
    Entry("arl_dependence", "limits", "The KM-ARL under dependent censoring.", "ARL if tau ±{}",
          asks="tau", place="arl.dependence_range"),
    Entry("mtbfa", "interval", "Clean time watched, divided by false alarms.", "MTBFA", "always"),
    Entry("add", "estimate", "KM-ADD, the mean delay of detection.", "ADD", "always",
          limits="add.ci"),
    Entry("add.se", "length", "The KM-ADD's standard error.", metric=None),
    Entry("add.censored", "count", "Changes not detected: those missed, and those still open.",
          metric="censored_delays"),
    Entry("add_dependence", "limits", "The KM-ADD under dependent censoring.", "ADD if tau ±{}",
          asks="tau", place="add.dependence_range"),
    Entry("pfa", "share", "The chance that a run ends in a false alarm before a change.", "PFA"),
    Entry("lb_arl", "length", "Mean false-alarm time in unchanged streams.", "LB-ARL", metric=None),
    Entry("naive_arl", "length", "Mean false-alarm time in all streams.", metric=None),
    Entry("lb_add", "length", "Mean delay of the detected changes.", "LB-ADD", metric=None),
    Entry("false_alarms", "count", "Alarms in clean runs.", "false", "always"),
    Entry("detections", "count", "Changes detected.", "detected", "always"),
    Entry("misses", "count", "Changes missed.", "missed", "always"),
    Entry("early", "count", "Changes detected in their lead.", "early", "if any"),
    Entry("time_in_alarm", "share", "Share of normal time for which an alarm stood.", "in alarm",
          "if any"),
    Entry("detected_within", "share", "Share of changes detected within the deadline.",
          "within {}", "always", asks="deadline", metric="detected_within_deadline"),
]

# Each detector has these too, but their metrics are only for all streams and all time.
TOTALS = [
    Entry("pending_alarms", "count", "Alarms that label_delay holds back.", "pending", "if any"),
    Entry("failures", "counter", "How often the detector raised an exception.", "failures",
          "if any", metric="detector_failures"),
    Entry("too_late", "counter", "Labels older than the alarms that the detector remembered.",
          "labels too late", "if any", metric="labels_too_late"),
    Entry("blind", "share", "Share of the time in which all its sensors were silent or unread.",
          "blind", "if any"),
]

# A snapshot has these. Each header is a phrase for the line that says what was watched.
COUNTS = [
    Entry("samples", "counter", "Samples taken, missing ones included."),
    Entry("missing", "counter", "Samples with no reading.", "{} missing", "if any",
          metric="missing_samples"),
    Entry("dropped", "counter", "Samples dropped for being older than their stream's last.",
          "{} dropped as out of order", "if any", metric="dropped_samples"),
    Entry("streams", "count", "Open streams."),
    Entry("ended", "counter", "Streams ended.", metric="ended_streams"),
    Entry("pending", "length", "What was watched, but label_delay still holds back.",
          "{} waiting for labels", "if any"),
    Entry("waiting_labels", "count", "Labels that lie ahead of their stream's samples.",
          "labels waiting for samples: {}", "if any"),
    Entry("unended_incidents", "count", "Open streams that are in an incident with no end."),
    Entry("unended", "length", "Watched in incidents with no end, where no alarm is false.",
          "{} in incidents with no end", "if any"),
    Entry("silent_sensors", "count", "Sensors that are silent now, over all streams."),
    Entry("settings.window", "length", "What the recent metrics cover.", metric="window"),
]
# fmt: on

MAIN = [entry for entry in SCORES + TOTALS if entry.shown != "details"]
DETAILS = [entry for entry in SCORES + TOTALS if entry.shown == "details"]


def asked(entries: Iterable[Entry], answers: Answers) -> list[Entry]:
    """The entries that can be read with these answers."""
    return [entry for entry in entries if not entry.asks or entry.asks in answers]


def read(entry: Entry, source: object, answers: Answers) -> Value:
    attribute = attrgetter(entry.name)(source)
    value: Value = attribute(answers[entry.asks]) if entry.asks else attribute
    return value


class Component(NamedTuple):
    """One of the numbers in an entry's value, such as its lower limit."""

    suffix: str
    form: Form
    meaning: str = ""


_LIMITS = [
    Component("_low", "length", " Lower limit."),
    Component("_high", "length", " Upper limit."),
]
_COMPONENTS = {
    "limits": _LIMITS,
    "interval": [Component("", "length"), *_LIMITS],
    "estimate": [
        Component("", "length"),
        *_LIMITS,
        Component("_horizon", "length", " The longest duration watched."),
        Component("_tail", "share", " Share of runs that outlast the horizon."),
        Component("_lower_bound", "flag", " 1 while the estimate is only a lower bound."),
    ],
}


def components(entry: Entry) -> list[Component]:
    return _COMPONENTS.get(entry.form) or [Component("", entry.form)]


def numbers(entry: Entry, value: Value) -> tuple[float | None, ...]:
    """Splits a value into one number for each of the entry's `components`."""
    if isinstance(value, Estimate | Interval):
        low, high = value.ci or (None, None)
        if isinstance(value, Estimate):
            is_lower_bound = value.lower_bound if value.ci else None
            return value.mean, low, high, value.horizon, value.tail, is_lower_bound
        return value.mean, low, high
    return value if isinstance(value, tuple) else (value,) * len(components(entry))


def flat_scores(scores: object) -> dict[str, float | None]:
    """Every number of one detector's scores, for a row of a data frame."""
    row = {}
    for entry in asked(SCORES + TOTALS, {}):
        values = numbers(entry, read(entry, scores, {}))
        for component, number in zip(components(entry), values, strict=True):
            row[entry.name.replace(".", "_") + component.suffix] = number
    return row


class TextColumn(NamedTuple):
    """A column of a table that people read. Code goes by `name` and `marks`, never by the text."""

    header: str
    cells: list[str]
    limits: list[str] | None = None  # each cell's 95% range, which is shown beside it
    name: str = ""  # the name of the entry that the column shows
    marks: frozenset[Mark] = frozenset()  # those that stand in any of its cells


def cell(form: Form, value: Value, unit: str) -> str:
    if isinstance(value, Extrapolated):  # Its lower limit is left out, as the ARL has a floor.
        mean = formatting.length(value.mean, unit)
        return mean if value.constant_hazard else f"! {mean}"
    if isinstance(value, Estimate | Interval):
        return formatting.mean(value, unit)
    if isinstance(value, tuple) or value is None:
        return formatting.limits(value, unit)
    if form == "flag":
        return "yes" if value else "no"
    if form == "share":
        return formatting.percent(value)
    return formatting.length(value, unit) if form == "length" else f"{value:,}"


def _mark(value: Value) -> Mark | None:
    """The mark that `cell` puts before this value."""
    if isinstance(value, Extrapolated):
        return None if value.constant_hazard else "!"
    if not isinstance(value, Estimate | Interval):
        return None
    if value.mean is None:
        return ">" if value.ci else None
    return "≥" if value.lower_bound else None


def column_of(header: str, form: Form, values: Sequence[Value], unit: str) -> TextColumn:
    cells = [cell(form, value, unit) for value in values]
    return TextColumn(header, cells, marks=frozenset(filter(None, map(_mark, values))))


def with_limits(header: str, means: Sequence[Estimate | Interval], unit: str) -> TextColumn:
    limits = [formatting.limits(mean.ci, unit) for mean in means]
    return column_of(header, "interval", means, unit)._replace(limits=limits)


def columns(
    entries: Iterable[Entry], sources: Iterable[object], unit: str, answers: Answers
) -> list[TextColumn]:
    """A column for each entry that has a header and something to show. Each source is a row."""
    shown, sources = [], list(sources)
    for entry in asked((entry for entry in entries if entry.header), answers):
        values = [read(entry, source, answers) for source in sources]
        if entry.shown == "if any" and not any(values):
            continue
        limits = None
        if entry.limits:
            pairs = map(attrgetter(entry.limits), sources)
            limits = [formatting.limits(pair, unit) for pair in pairs]
        column = column_of(_header(entry, unit, answers), entry.form, values, unit)
        shown.append(column._replace(limits=limits, name=entry.name))
    return shown


def _header(entry: Entry, unit: str, answers: Answers) -> str:
    if not entry.asks:
        return entry.header
    answer = answers[entry.asks]
    text = f"{abs(answer):g}" if entry.asks == "tau" else formatting.length(answer, unit)
    return entry.header.format(text)


def caveats(snapshot: object, unit: str) -> list[str]:
    """A phrase for each of a snapshot's counts that makes its scores less than the whole truth."""
    phrases = []
    for entry in COUNTS:
        if entry.header and (value := read(entry, snapshot, {})):
            amount = cell(entry.form, value, unit)
            if entry.form == "length" and unit == "samples":
                amount += " samples"
            phrases.append(entry.header.format(amount))
    return phrases


def by_detector(detectors: Mapping[str, object], unit: str) -> list[tuple[str, ...]]:
    """The headers, and then a row of the main scores for each detector."""
    grid = [["detector", *detectors]]
    main = [entry for entry in SCORES + TOTALS if entry.shown != "details"]
    for column in columns(main, detectors.values(), unit, {}):
        grid.append([column.header, *column.cells])
        if column.limits is not None:
            grid.append(["95%", *column.limits])
    return list(zip(*grid, strict=True))


def by_score(
    scores: object, kinds: Mapping[str, Estimate], unit: str, error: str | None
) -> list[tuple[str, ...]]:
    """The headers, and then a row for each of one detector's scores."""
    main_first = sorted(SCORES + TOTALS, key=lambda entry: entry.shown == "details")
    shown = columns(main_first, [scores], unit, {})
    shown += [with_limits(f"ADD, {kind}", [add], unit) for kind, add in kinds.items()]
    rows: list[tuple[str, ...]] = [("in samples" if unit == "samples" else "", "estimate", "95%")]
    for score in shown:
        rows.append((score.header, score.cells[0], score.limits[0] if score.limits else ""))
    if error:
        rows.append(("last error", error, ""))
    return rows


def mark_notes(entries: Iterable[Entry], sources: Iterable[object], unit: str) -> list[str]:
    """Explains each mark that stands in the columns of these entries."""
    marks = {mark for column in columns(entries, sources, unit, {}) for mark in column.marks}
    return [note for mark, note in MARK_NOTES.items() if mark in marks]


def notebook_html(rows: Sequence[Sequence[str]], notes: Iterable[str]) -> str:
    paragraphs = (f"<p><small>{escape(note)}</small></p>" for note in notes)
    return formatting.html_table(rows) + "".join(paragraphs)
