"""An alerting rule as a recording of its history, and the settings that are tried on that."""

import bisect
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmstream.capacity import MAX_GROUPS
from kmstream.compiled import Bools, Floats, Ints
from kmstream.detectors import Limit
from kmstream.evaluation.keywords import EvaluateKeywords, Tick, ticker
from kmstream.evaluation.reading import history_of, incidents_of, reader_of
from kmstream.evaluation.recording import NO_LABELS, Recording, Scratch
from kmstream.evaluation.splits import start_of_last_third
from kmstream.inputs.history import USUAL_STEP, PrometheusHistory, pages, points, step_of
from kmstream.inputs.incidents import STRANGE, StreamFinder, account_for, placed
from kmstream.inputs.names import Keywords
from kmstream.inputs.options import option
from kmstream.inputs.rules import AlertRule, RuleCondition, Tuning, duration, shown
from kmstream.inputs.samples import Chunk, Spool
from kmstream.monitor import Settings
from kmstream.remote.prometheus import QueryError, Series

SIGNS = {">": 1, ">=": 1, "<": -1, "<=": -1}
_USUAL_DELAYS = [  # in milliseconds
    *(unit * count for unit in (1000, 60_000) for count in (1, 2, 5, 10, 15, 30)),
    *(3_600_000 * hours for hours in (1, 2, 3, 6, 12, 24, 48, 96, 168)),
]
_SHARES = 10 ** -np.arange(0.75, 5.1, 0.5)  # of the values that breach a threshold
_EVEN = 12  # More thresholds are evenly spaced, for incidents that lie far from the usual values.
_MOST_VALUES = 2**20  # from which the thresholds are chosen
_ALWAYS, _NEVER = np.iinfo(np.int64).max, np.iinfo(np.int64).min


class RuleHistory(NamedTuple):
    recording: Recording
    grid: "Candidates"
    series_at_once: float  # on average
    cut: int | None = None  # The time from these epoch microseconds on is held out.


class RuleReader:
    """Reads one rule after another, with the same period and the same incidents."""

    def __init__(self, settings: Settings, keywords: EvaluateKeywords, scratch: Scratch) -> None:
        self._settings, self._keywords, self._scratch = settings, keywords, scratch
        self.history, self.step = history_of(keywords), step_of(keywords.get("step"))
        with reader_of(keywords, scratch) as reader:
            reader.expect_zones("Prometheus")
            self._incidents = incidents_of(keywords, settings, reader)
            reader.check_where()
        self._are_moments = settings.changes == "shift"
        # For each incident, this is the most series of one rule that it has fallen on.
        self._reach = np.full(len(self._incidents.rows) if self._incidents else 0, STRANGE)

    def read(self, rule: AlertRule) -> RuleHistory:
        step, folder = self.step or rule.interval or USUAL_STEP, self._scratch.new_folder()
        tick = ticker(self._keywords, f"Reading {rule.name}")
        answers = _Answers(self.history, rule.condition, step, folder / "answers", tick)
        # A recording depends on the thresholds, and those on where the recording is cut. So the
        # cut is found on one that serves only the rule's own threshold.
        cut = None
        if self._incidents and rule.condition.operator:
            own = self._recorded(rule, answers, Candidates(rule, step, np.zeros(0)), folder)
            cut = start_of_last_third(own.recording) if len(own.recording.labels.at) else None
            (folder / "samples").unlink()
        values = answers.values(before=_ALWAYS if cut is None else cut - 1000 * rule.offset)
        history = self._recorded(rule, answers, Candidates(rule, step, values), folder)
        (folder / "answers").unlink()
        return history._replace(cut=cut)

    def _recorded(
        self, rule: AlertRule, answers: "_Answers", grid: "Candidates", folder: Path
    ) -> RuleHistory:
        series, step = answers.series, grid.step
        spool = Spool(folder / "samples").write(answers.chunks(grid, rule.offset))
        lengths, last_chunk, last = np.zeros((3, len(series)), np.int64)
        first = np.full(len(series), _ALWAYS)
        for number, chunk in enumerate(spool):
            lengths += np.bincount(chunk.streams, minlength=len(series))
            last_chunk[chunk.streams], last[chunk.streams] = number, chunk.times
            np.minimum.at(first, chunk.streams, chunk.times)
        groups, group_label = Keywords(), self._keywords.get("group") or ""
        group_of = groups.numbers([stream.metric.get(group_label, "") for stream in series])
        if group_of.max() >= MAX_GROUPS:
            raise ValueError(f"{option('group')}: there can be at most {MAX_GROUPS} groups")
        labels, kinds = NO_LABELS, Keywords()
        if self._incidents:
            alert = {"alertname": rule.alert}
            names = [Series(stream.metric | alert).full_name for stream in series]
            finder, spans = StreamFinder(names, are_files=False), (first, last)
            labels, reach = placed(self._incidents, finder, spans, kinds, self._settings)
            self._reach = np.maximum(self._reach, reach)
        recording = Recording(
            replace(self._settings, max_gap=1.5 * step / 1000),
            self._scratch,
            streams=[stream.full_name for stream in series],
            columns=[rule.condition.query],
            labels=labels,
            kinds=list(kinds),
            lengths=lengths,
            chunks=spool,
            last_chunk=last_chunk,
            groups=list(groups),
            group_of=group_of,
        )
        steps = (last.max() - first.min()) / (1000 * step) + 1
        return RuleHistory(recording, grid, float(lengths.sum() / steps))

    def account_for_incidents(self, example: str) -> None:
        """After the last rule, tells of the incidents that fell on no series."""
        if self._incidents:
            account_for(self._incidents, self._reach, example, self._are_moments)


class _Answers:
    """One rule's series at every step, as its evaluations would have found them.

    Streams are numbers, which index `series`. In the spool, `states` are 1 for the query's samples,
    and 0 where a series is only known to be watched.
    """

    def __init__(
        self,
        history: PrometheusHistory,
        condition: RuleCondition,
        step: int,
        path: Path,
        tick: Tick,
    ) -> None:
        self._history, self._condition = history, condition
        self.series: list[Series] = []  # without their values
        self._numbers: dict[str, int] = {}
        self._pages: list[range] = []
        self._watched: set[int] = set()  # the streams that `condition.watched` gave
        self._count = 0
        steps = history.steps(step)
        self._spool = Spool(path).write(self._read(steps, tick))
        self._start = steps[0]
        if len(self._watched) < len(self.series) or not condition.watched:
            self._start = self._first_data(steps)
            if not self.series:
                self._number(Series({}))
        if not self.series:
            raise QueryError(f"it has no series from {history}, so it cannot fire")

    def values(self, before: int) -> Floats:
        """An even sample of the finite values before a time, with the extremes."""
        stride, parts = self._count // _MOST_VALUES + 1, [np.zeros(0)]
        for chunk in self._spool:
            values = chunk.values[(chunk.states == 1) & (chunk.times < before)]
            values = values[np.isfinite(values)]
            parts.append(values[::stride].copy())
            if stride > 1 and len(values):
                parts.append(np.array([values.min(), values.max()]))
        return np.concatenate(parts)

    def chunks(self, grid: "Candidates", offset: int) -> Iterator[Chunk]:
        """A series that vanishes goes on as calm for as long as any setting may still be firing."""
        goes_on_until = np.full(len(self.series), _ALWAYS)
        goes_on_until[list(self._watched)] = _NEVER
        for page, chunk in zip(self._pages, self._spool, strict=True):
            # These tables have a row for each stream, and a column for each step.
            times, step = 1000 * np.array(page), 1000 * page.step
            streams = np.union1d(chunk.streams, np.flatnonzero(goes_on_until >= times[0]))
            values = np.zeros((len(streams), len(times)))
            watched, present = np.zeros((2, *values.shape), bool)
            rows, columns = streams.searchsorted(chunk.streams), (chunk.times - times[0]) // step
            watched[rows, columns] = True
            is_sample = chunk.states == 1
            present[rows[is_sample], columns[is_sample]] = True
            values[rows[is_sample], columns[is_sample]] = chunk.values[is_sample]

            signal = grid.signal(values, present)
            ends = np.where(grid.breaches(signal), times + step * grid.tail, _NEVER)
            ends = np.maximum(np.maximum.accumulate(ends, axis=1), goes_on_until[streams, None])
            goes_on_until[streams] = ends[:, -1]
            rows, columns = np.nonzero((watched | (times <= ends)) & (times >= 1000 * self._start))
            if len(rows):
                at = times[columns] + 1000 * offset
                yield Chunk(streams[rows], signal[rows, columns], at, np.zeros(0, np.int8))

    def _read(self, steps: range, tick: Tick) -> Iterator[Chunk]:
        condition = self._condition
        others = [query for query in dict.fromkeys(condition.watched) if query != condition.query]
        queried = 0  # The first series of a page, this many, answer the rule's own query.

        def read(page: range) -> list[Series]:
            nonlocal queried
            answer = self._history.query(condition.query, page)
            queried = len(answer)
            return answer + [
                series for query in others for series in self._history.query(query, page)
            ]

        for page, answer in pages(read, steps, tick):
            numbers: Ints = np.array(list(map(self._number, answer)), np.int64)
            watched = numbers if condition.query in condition.watched else numbers[queried:]
            self._watched.update(watched.tolist())
            owners, times, values = points(answer)
            self._pages.append(page)
            self._count += len(values)
            yield Chunk(numbers[owners], values, times, (owners < queried).astype(np.int8))

    def _number(self, series: Series) -> int:
        number = self._numbers.setdefault(series.full_name, len(self.series))
        if number == len(self.series):
            self.series.append(Series(series.metric))
        return number

    def _first_data(self, steps: range) -> int:
        """Before the server's oldest data, `absent(x)` did not fire, and nothing was watched."""
        selectors = dict.fromkeys(["up", *self._condition.selectors])
        query = " or ".join(f"count({selector})" for selector in selectors)
        for _, answer in pages(lambda page: self._history.query(query, page), steps):
            if answer:
                return int(points(answer).times[0]) // 1000
        if self._condition.selectors or not self.series:
            raise QueryError(f"the server has no data for it from {self._history}")
        return steps[0]


class Candidates:
    """The settings tried for one rule, by name: each as the rule's `tunings`, and as `limits`."""

    def __init__(self, rule: AlertRule, step: int, values: Floats) -> None:
        """`values` are a sample of the query's, which includes the lowest and the highest."""
        self._condition, self.step, current = rule.condition, step, rule.tuning
        self._sign = SIGNS.get(rule.condition.operator, 0)
        thresholds, holds, keeps = [current.threshold], [current.hold], [current.keep]
        if self._sign and len(values):
            thresholds = [*_thresholds(rule.condition, self._sign, values)]
        if rule.condition.operator:
            holds, keeps = _delays(current, step)
        self.tunings = {rule.name: current}
        for tuning in itertools.starmap(Tuning, itertools.product(thresholds, holds, keeps)):
            if tuning != current:
                self.tunings[_name(rule, tuning)] = tuning
        self.limits = {name: self._limit(tuning) for name, tuning in self.tunings.items()}
        # Every setting has cleared by this many steps after a breach.
        self.tail = 1 + math.ceil(max(keeps) / step)
        heights = list(map(self._height, thresholds))
        self._lowest = min(heights)
        signed = np.append(self._sign * values, heights)
        self._calm, self._worst = signed.min(), math.nextafter(signed.max(), np.finfo(float).max)

    def signal(self, values: Floats, present: Bools) -> Floats:
        """What the limits see. To Prometheus, a series that is absent is not in breach."""
        if self._sign:
            calm = self._calm
            signed = np.nan_to_num(self._sign * values, nan=calm, posinf=self._worst, neginf=calm)
            return self._sign * np.where(present, signed, calm)
        equal = values == self._condition.number
        holds = {"==": equal, "!=": ~equal}.get(self._condition.operator, True)
        return np.where(present & holds, 1.0, 0.0)

    def breaches(self, signal: Floats) -> Bools:
        """Where the signal is in breach of any setting."""
        return (self._sign or 1) * signal > self._lowest

    def _height(self, threshold: float | None) -> float:
        """The signal times its sign is in breach above this."""
        if not self._sign or threshold is None:
            return 0.5
        signed = self._sign * threshold
        return math.nextafter(signed, -math.inf) if "=" in self._condition.operator else signed

    def _limit(self, tuning: Tuning) -> Limit:
        height = self._height(tuning.threshold)
        high, low = (None, -height) if self._sign < 0 else (height, None)
        return Limit(high, low, on_delay=tuning.hold / 1000, off_delay=tuning.keep / 1000)


def _name(rule: AlertRule, tuning: Tuning) -> str:
    comparison = f"{rule.condition.operator} {shown(tuning.threshold or 0)}"
    name = f"{rule.name} {comparison} for {duration(tuning.hold)}"
    return f"{name} keep {duration(tuning.keep)}" if tuning.keep else name


def _delays(current: Tuning, step: int) -> tuple[list[int], list[int]]:
    """Usual lengths around the rule's own `for`, and two for `keep_firing_for`."""
    usual = [delay for delay in _USUAL_DELAYS if delay >= step]
    middle = bisect.bisect_left(usual, max(current.hold, 5 * step))
    holds = {0, current.hold, *usual[max(middle - 2, 0) : middle + 3]}
    first = bisect.bisect_left(usual, 5 * step)
    return sorted(holds), sorted({0, current.keep, *usual[first : first + 3 : 2]})


def _thresholds(condition: RuleCondition, sign: int, values: Floats) -> list[float]:
    """Round numbers from the median to the extreme, no two of which part the values alike."""
    signed, current = np.sort(sign * values), sign * condition.number
    median, *heights = np.quantile(signed, [0.5, *(1 - _SHARES)], method="lower").tolist()
    heights += np.linspace(median, heights[-1], _EVEN + 1).tolist()
    most_digits = 0 if np.array_equal(signed, signed.round()) else 300
    alike: dict[int, list[float]] = {}  # by the number of values that are not in breach
    for height in sorted({current, *(_rounded(height, median, most_digits) for height in heights)}):
        calm = int(signed.searchsorted(height, "left" if "=" in condition.operator else "right"))
        if height == current or len(signed) / 2 <= calm < len(signed):
            alike.setdefault(calm, []).append(height)
    chosen = [current if current in equal else equal[len(equal) // 2] for equal in alike.values()]
    return [sign * height + 0.0 for height in chosen]  # Adding 0.0 turns -0.0 into 0.0.


def _rounded(height: float, median: float, most_digits: int) -> float:
    """Keeps two digits of its distance from the median, so that 99.95 does not become 100."""
    distance = height - median or abs(height) or 1
    return round(height, min(1 - math.floor(math.log10(distance)), most_digits))
