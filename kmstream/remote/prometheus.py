"""Range queries on Prometheus, and on the servers that share its API.

Times are whole milliseconds, as they are in Prometheus. An answer is whole, or it is an error.
"""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import promql_parser as promql

from kmstream.remote.http import Endpoint, authorization
from kmstream.remote.promql import check_size, label_text, nodes, parse, selector_text

MAX_NAME = 256

_SECONDS = 130  # Prometheus gives up by itself after two minutes, and says why.
# Warnings that start so are about the query. Any other means that data are missing.
_REMARKS = ("PromQL warning", "PromQL info")

SeriesLabels = frozenset[tuple[str, str]]


class QueryError(ValueError):
    """The server cannot evaluate the query at these times, and will not if it is asked again."""


class Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]] = []  # epoch seconds, and the value then
    histograms: list[tuple[float, msgspec.Raw]] = []

    @property
    def full_name(self) -> str:
        """The metric and its labels, as PromQL writes them.

        >>> Series({"job": "pumps", "__name__": "flow", "id": "7"}).full_name
        'flow{id="7",job="pumps"}'
        """
        pairs = sorted(pair for pair in self.metric.items() if pair[0] != "__name__")
        labels = ",".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in pairs)
        name = self.metric.get("__name__", "")
        return f"{name}{{{labels}}}" if labels or not name else name

    @property
    def name(self) -> str:
        """The name of its stream. A long one is cut, and ends in a digest of the whole."""
        if len(name := self.full_name) > MAX_NAME:
            return f"{name[: MAX_NAME - 17]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        return name


class _Matrix(msgspec.Struct):
    result: list[Series]


class _Envelope(msgspec.Struct, rename="camel"):
    data: _Matrix
    warnings: list[str] = []
    is_partial: bool = False


class PrometheusApi:
    def __init__(
        self,
        url: str,
        password: str | None = None,
        username: str | None = None,
        *,
        tenant: str | None = None,
        ca_file: Path | None = None,
        max_bytes: int = Endpoint.max_bytes,
    ) -> None:
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept-Encoding": "gzip"}
        headers |= authorization(password, username)
        if tenant:
            headers["X-Scope-OrgID"] = tenant
        self._endpoint = Endpoint(url, headers, _SECONDS, max_bytes, ca_file)

    def query_range(self, query: str, start: int, stop: int, step: int) -> list[Series]:
        """The query at each step from `start` to `stop`, both included."""
        form = {"query": query, "start": start / 1000, "end": stop / 1000, "step": f"{step}ms"}
        form["nocache"] = 1  # VictoriaMetrics would move the steps to suit its cache.
        reply = self._endpoint.request("/api/v1/query_range", urlencode(form).encode())
        if reply.status != 200:
            kind = QueryError if reply.status in (400, 422) else ConnectionError
            raise kind(f"HTTP {reply.status}: {reply.body[:400].decode(errors='replace').strip()}")
        try:
            # Values come as text, and JSON has no way to write +Inf as a number.
            body = reply.body.replace(b'"+Inf"]', b'"Inf"]')
            answer = msgspec.json.decode(body, type=_Envelope, strict=False)
        except msgspec.DecodeError as error:
            raise ValueError(f"it does not answer as Prometheus does: {error}") from None
        warnings = [text for text in answer.warnings if not text.startswith(_REMARKS)]
        if warnings or answer.is_partial:
            raise ConnectionError(f"the answer is partial: {'; '.join(warnings) or 'isPartial'}")
        return answer.data.result


def without_repeats(
    api: PrometheusApi, query: str, answer: list[Series], start: int, stop: int, step: int
) -> list[Series]:
    """Takes the repeats that lookback makes out of the `answer` that `query_range` gave.

    At a step with no new sample, a selector gives its last one again, for up to five minutes. A
    detector would take those for a steady signal. Shortening the lookback is no cure, since a sum
    would then leave out some of its terms. So the query runs as written, and a step is dropped
    afterwards if none of the series behind it has a new sample.
    """
    if not answer:
        return answer
    steps = start - step, stop, step  # The step before tells whether the first has a new sample.
    texts = [text for selector in _selectors(query) for text in _by_metric(api, selector, steps)]
    if not texts:
        return answer
    keys = {key for series in answer for key in series.metric if key != "__name__"}
    times = " or ".join(
        f'label_replace(timestamp({text}), "__selector", "{number}", "", "")'
        for number, text in enumerate(texts)
    )
    grouping = ",".join(map(label_text, sorted(keys)))
    # This says at each step whether an input has a new sample. Inputs are filed by the names of
    # their labels, and then by the labels themselves.
    inputs: dict[frozenset[str], dict[SeriesLabels, dict[float, bool]]] = defaultdict(dict)
    for series in api.query_range(f"max by ({grouping}) ({times})", *steps):
        before = {round(1000 * at) + step: stamp for at, stamp in series.values}
        is_new = {at: stamp != before.get(round(1000 * at)) for at, stamp in series.values}
        inputs[frozenset(series.metric)][frozenset(series.metric.items())] = is_new

    def thinned(series: Series) -> Series:
        behind = [
            by_labels.get(frozenset((key, series.metric.get(key, "")) for key in names), {})
            for names, by_labels in inputs.items()
        ]
        repeats = {at for is_new in behind for at in is_new}
        repeats -= {at for is_new in behind for at, new in is_new.items() if new}
        samples = [sample for sample in series.values if sample[0] not in repeats]
        return msgspec.structs.replace(series, values=samples)

    return list(map(thinned, answer))


def _selectors(query: str) -> list[promql.VectorSelector]:
    """A query with a range gives none, since its value moves even with no new sample."""
    check_size(query)
    try:
        parts = nodes(parse(query))
    except ValueError:  # The server may speak a dialect, such as MetricsQL.
        return []
    if any(isinstance(part, promql.MatrixSelector | promql.SubqueryExpr) for part in parts):
        return []
    return [part for part in parts if isinstance(part, promql.VectorSelector)]


def _by_metric(
    api: PrometheusApi, selector: promql.VectorSelector, steps: tuple[int, int, int]
) -> list[str]:
    """A selector for each metric that this one matches, since `timestamp` drops their names."""
    if selector.name:
        return [selector_text(selector, selector.name)]
    metrics = api.query_range(f"count by (__name__) ({selector_text(selector)})", *steps)
    return [selector_text(selector, series.metric.get("__name__", "")) for series in metrics]
