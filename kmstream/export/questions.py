# ruff: noqa
# mypy: ignore-errors
from typing import Any, NamedTuple

from kmstream.advice.assessment import Detectors  # noqa: F401 FORWARD
from kmstream.advice.standings import Questions  # noqa: F401 FORWARD
from kmstream.advice.standings import require_among  # noqa: F401 FORWARD
from kmstream.export.results import Bootstraps  # noqa: F401 FORWARD


class Trouble(NamedTuple):  # OLD API
    noisiest: Any
    missed: Any


def troubles(monitor: Any, rename: Any = lambda s: s) -> dict[str, Trouble]:  # OLD API
    traces = {name: monitor.trace(name) for name in monitor.detectors}
    return {
        name: Trouble(
            [row._replace(stream=rename(row.stream)) for row in trace.noisiest(10)],
            [row._replace(stream=rename(row.stream)) for row in trace.misses(100)],
        )
        for name, trace in traces.items()
    }
