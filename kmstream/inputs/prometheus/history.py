"""A period of a server's history, read in pages of a size that the server will give."""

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
from kmstream.inputs.columns import Columns, Moment, Notation
from kmstream.inputs.names import plain
from kmstream.inputs.options import option
from kmstream.remote.access import secret
from kmstream.remote.lookback import without_repeats
from kmstream.remote.prometheus import PrometheusApi, QueryError, Series
from kmstream.remote.promql import check_size
from kmstream.runs.clock import Length, parse_length

USUAL_PERIOD = "30d"
USUAL_STEP = 60_000  # Prometheus' default evaluation interval
_MOST_STEPS, _SAMPLES_A_PAGE = 4000, 500_000  # A query may have 11,000 steps.

Tick = Callable[[float], None]


class Points(NamedTuple):
    """The samples of several series, one series after another."""

    owners: Ints  # indices of the series
    times: Ints  # microseconds
    values: Floats


def milliseconds(name: str, length: Length) -> int:
    try:
        return round(1000 * parse_length(length, "time"))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def step_of(given: Length | None) -> int | None:
    if (step := None if given is None else milliseconds("step", given)) == 0:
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
        last = min(now, now if until is None else notation.moment("until", until, now))
        since = USUAL_PERIOD if since is None else since
        first = max(notation.moment("since", since, last), 0) // 1000
        # From a time that was given, the steps can be made to fall where a real group's did.
        is_given = notation.moment("since", since, 0) > 0
        return cls(api, first, last // 1000, first * is_given)

    def __str__(self) -> str:
        return " to ".join(
            formatting.moment(it // 1000, "seconds") for it in (self.first, self.last)
        )

    def steps(self, step: int) -> range:
        steps = range(self.first + (self.origin - self.first) % step, self.last + 1, step)
        if len(steps) < 2:
            raise ValueError(f"{self} is less than two steps; see {option('since')}")
        return steps

    def query(self, text: str, steps: range) -> list[Series]:
        found = self.api.query_range(text, steps[0], steps[-1], steps.step)
        if histogram := next((it for it in found if it.histograms), None):
            advice = "query histogram_quantile, histogram_count or histogram_sum of it"
            raise QueryError(f"{histogram.name} is a native histogram; {advice}")
        return found

    def write(self, text: str, step: int, group: str | None, path: Path, tick: Tick) -> Columns:
        """A query's samples as Parquet. `group` is a label."""
        check_size(text)

        def read(steps: range) -> list[Series]:
            span = steps[0], steps[-1], step
            return without_repeats(self.api, text, self.query(text, steps), *span)

        words = pa.dictionary(pa.int32(), pa.string())
        kinds = words, words, pa.timestamp("us", "UTC"), pa.float64()
        names = "#series", "#group", "#time", plain(text)  # No query is only a comment.
        schema, rows = pa.schema(zip(names, kinds, strict=True)), 0
        with pq.ParquetWriter(path, schema, compression="none") as writer:
            for _, found in pages(read, self.steps(step), tick):
                owners, times, values = points(found)
                texts = [it.full_name for it in found], [it.metric.get(group or "") for it in found]
                named = [pa.array(it, pa.string()).dictionary_encode().take(owners) for it in texts]
                writer.write_table(pa.table([*named, times, values], schema=schema))
                rows += len(owners)
        if not rows:
            raise ValueError(f"the query has no series from {self}")
        return Columns(
            names[3:], stream=names[:1], time=names[2:3], group=names[1 : 1 + bool(group)]
        )


def pages(
    read: Callable[[range], list[Series]], steps: range, tick: Tick = lambda share: None
) -> Iterator[tuple[range, list[Series]]]:
    """A page that fails is asked for again in smaller ones, as it may only have been too large."""
    done, size, most = 0, 1, _MOST_STEPS
    while page := steps[done : done + size]:
        try:
            found = read(page)
        except (OSError, ValueError) as error:
            if len(page) == 1:
                kind = QueryError if isinstance(error, QueryError) else ConnectionError
                raise kind(f"Prometheus: {error}") from error
            size = most = max(len(page) // 4, 1)
            continue
        yield page, found
        done, size = done + size, min(16 * size, most, _SAMPLES_A_PAGE // (len(found) or 1) or 1)
        most = min(most + most // 8 + 1, _MOST_STEPS)  # The failure may have been a passing one.
        tick(min(done / len(steps), 1))


def points(found: list[Series]) -> Points:
    counts = [len(it.values) for it in found]
    numbers = chain.from_iterable(chain.from_iterable(it.values for it in found))
    seconds, values = np.fromiter(numbers, np.float64, 2 * sum(counts)).reshape(-1, 2).T
    times = np.rint(1000 * seconds).astype(np.int64) * 1000
    return Points(np.repeat(np.arange(len(found)), counts), times, values.copy())
