"""A period of a Prometheus server's history, read in pages of a size that the server will give."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmstream import formatting
from kmstream.compiled import Floats, Ints
from kmstream.inputs.names import plain
from kmstream.inputs.options import option
from kmstream.inputs.samples import Columns
from kmstream.inputs.spellings import Moment, Notation
from kmstream.remote.http import secret
from kmstream.remote.prometheus import PrometheusApi, QueryError, Series, without_repeats
from kmstream.remote.promql import check_size
from kmstream.runs.clock import Length, read_length

USUAL_PERIOD = "30d"
USUAL_STEP = 60_000  # Prometheus' default evaluation interval
_MOST_STEPS, _SAMPLES_A_PAGE = 4000, 500_000  # A query may have 11,000 steps.
# The column of values is named by its query, and no query is only a comment, as these names are.
_SERIES, _GROUP, _TIME = "#series", "#group", "#time"

Tick = Callable[[float], None]


class Points(NamedTuple):
    """The samples of several series, one series after another."""

    owners: Ints  # indices of the series
    times: Ints  # epoch microseconds
    values: Floats


def step_of(given: Length | None) -> int | None:
    """Reads the option `step` as milliseconds."""
    step = None if given is None else round(1000 * read_length(given, "seconds", "step"))
    if step == 0:
        raise ValueError(f"{option('step')} must be at least 1ms")
    return step


@dataclass(frozen=True)
class PrometheusHistory:
    """Times are milliseconds here. Steps fall on `origin`, and on every step before and after."""

    api: PrometheusApi
    first: int
    last: int
    origin: int

    @classmethod
    def of(
        cls,
        url: str,
        user: str | None,
        tenant: str | None,
        since: Moment | None,
        until: Moment | None,
        notation: Notation,
    ) -> Self:
        """A length as `since` is counted back from `until`, and one as `until` from now."""
        api = PrometheusApi(url, secret("KMSTREAM_PROMETHEUS_PASSWORD"), user, tenant=tenant)
        now = time.time_ns() // 1000
        last = now if until is None else min(now, notation.moment("until", until, now))
        since = USUAL_PERIOD if since is None else since
        first = max(notation.moment("since", since, last), 0) // 1000
        # By giving a time and not a length, users can make steps fall where a real group's did.
        is_time = notation.moment("since", since, 0) > 0
        return cls(api, first, last // 1000, first if is_time else 0)

    def __str__(self) -> str:
        first, last = (formatting.moment(at // 1000, "seconds") for at in (self.first, self.last))
        return f"{first} to {last}"

    def steps(self, step: int) -> range:
        steps = range(self.first + (self.origin - self.first) % step, self.last + 1, step)
        if len(steps) < 2:
            raise ValueError(f"{self} is less than two steps; see {option('since')}")
        return steps

    def query(self, text: str, steps: range) -> list[Series]:
        answer = self.api.query_range(text, steps[0], steps[-1], steps.step)
        for series in answer:
            if series.histograms:
                advice = "query histogram_quantile, histogram_count or histogram_sum of it"
                raise QueryError(f"{series.name} is a native histogram; {advice}")
        return answer

    def write(self, text: str, step: int, group: str | None, path: Path, tick: Tick) -> Columns:
        """Writes a query's samples as Parquet. `group` is the label that names a series' group."""
        check_size(text)

        def read(page: range) -> list[Series]:
            return without_repeats(self.api, text, self.query(text, page), page[0], page[-1], step)

        words, value = pa.dictionary(pa.int32(), pa.string()), plain(text)
        types = {_SERIES: words, _GROUP: words, _TIME: pa.timestamp("us", "UTC")}
        schema, count = pa.schema(types | {value: pa.float64()}), 0
        with pq.ParquetWriter(path, schema, compression="none") as writer:
            for _, answer in pages(read, self.steps(step), tick):
                owners, times, values = points(answer)
                names = pa.array([series.full_name for series in answer], words)
                groups = pa.array([series.metric.get(group or "") for series in answer], words)
                arrays = [names.take(owners), groups.take(owners), times, values]
                writer.write_table(pa.table(arrays, schema=schema))
                count += len(owners)
        if not count:
            raise ValueError(f"the query has no series from {self}")
        return Columns([value], stream=[_SERIES], time=[_TIME], group=[_GROUP] if group else [])


def pages(
    read: Callable[[range], list[Series]], steps: range, tick: Tick = lambda share: None
) -> Iterator[tuple[range, list[Series]]]:
    """A page that fails is asked for again in smaller ones, as it may only have been too large."""
    done, size, most = 0, 1, _MOST_STEPS
    while page := steps[done : done + size]:
        try:
            answer = read(page)
        except (OSError, ValueError) as error:
            if len(page) == 1:
                failure = QueryError if isinstance(error, QueryError) else ConnectionError
                raise failure(f"Prometheus: {error}") from error
            size = most = max(len(page) // 4, 1)
            continue
        yield page, answer
        done += size
        size = min(16 * size, most, max(_SAMPLES_A_PAGE // max(len(answer), 1), 1))
        most = min(most + most // 8 + 1, _MOST_STEPS)  # The failure may have been a passing one.
        tick(min(done / len(steps), 1))


def points(answer: list[Series]) -> Points:
    counts = [len(series.values) for series in answer]
    numbers = chain.from_iterable(chain.from_iterable(series.values for series in answer))
    seconds, values = np.fromiter(numbers, np.float64, 2 * sum(counts)).reshape(-1, 2).T
    times = np.rint(1000 * seconds).astype(np.int64) * 1000
    return Points(np.repeat(np.arange(len(answer)), counts), times, values.copy())
