"""Takes out the repeats that lookback makes.

At a step with no new sample, a selector gives its last one again, for up to five minutes. A
detector would take those for a steady signal. Shortening the lookback is no cure, since a sum would
then leave out some of its terms. So the query runs as written, and a step is dropped afterwards if
none of the series behind it has a new sample.
"""

from collections import defaultdict

import promql_parser as promql
from msgspec.structs import replace

from kmstream.remote.prometheus import PrometheusApi, Series
from kmstream.remote.promql import check_size, label_text, nodes, parse, selector_text

Labels = frozenset[tuple[str, str]]


def without_repeats(
    api: PrometheusApi, query: str, found: list[Series], start: int, stop: int, step: int
) -> list[Series]:
    """`found` is what `api.query_range` gave for the same arguments."""
    selectors = _selectors(query) if found else []
    span = start - step, stop, step
    texts = [text for selector in selectors for text in _by_name(api, selector, span)]
    if not texts:
        return found
    keys = {key for series in found for key in series.metric if key != "__name__"}
    times = " or ".join(
        f'label_replace(timestamp({text}), "__selector", "{number}", "", "")'
        for number, text in enumerate(texts)
    )
    newest = api.query_range(f"max by ({','.join(map(label_text, sorted(keys)))}) ({times})", *span)
    # By the labels that they have: at each step, whether those inputs have a new sample.
    inputs: dict[frozenset[str], dict[Labels, dict[float, bool]]] = defaultdict(dict)
    for series in newest:
        before = {round(1000 * at) + step: stamp for at, stamp in series.values}
        news = {at: stamp != before.get(round(1000 * at)) for at, stamp in series.values}
        inputs[frozenset(series.metric)][frozenset(series.metric.items())] = news

    def kept(series: Series) -> Series:
        behind = [
            alike.get(frozenset((key, series.metric.get(key, "")) for key in names), {})
            for names, alike in inputs.items()
        ]
        repeats = {at for news in behind for at in news}
        repeats -= {at for news in behind for at, new in news.items() if new}
        return replace(series, values=[it for it in series.values if it[0] not in repeats])

    return list(map(kept, found))


def _selectors(query: str) -> list[promql.VectorSelector]:
    """None if the query has a range, whose value moves with no new sample, or is not PromQL."""
    check_size(query)
    try:
        parts = nodes(parse(query))
    except ValueError:  # a dialect, such as MetricsQL
        return []
    if any(isinstance(part, promql.MatrixSelector | promql.SubqueryExpr) for part in parts):
        return []
    return [part for part in parts if isinstance(part, promql.VectorSelector)]


def _by_name(
    api: PrometheusApi, selector: promql.VectorSelector, span: tuple[int, int, int]
) -> list[str]:
    """A selector for each metric that this one matches, since `timestamp` drops their names."""
    if selector.name:
        return [selector_text(selector, selector.name)]
    metrics = api.query_range(f"count by (__name__) ({selector_text(selector)})", *span)
    return [selector_text(selector, series.metric.get("__name__", "")) for series in metrics]
