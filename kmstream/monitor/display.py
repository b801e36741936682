# ruff: noqa
# mypy: ignore-errors
from kmstream.monitor import table
from kmstream.monitor.table import Value as Value  # FORWARD
from kmstream.monitor.table import Answers as Answers  # FORWARD
from kmstream.monitor.table import asked as asked  # FORWARD
from kmstream.monitor.table import read as read  # FORWARD
from kmstream.monitor.table import components as parts  # FORWARD
from kmstream.monitor.table import numbers as numbers  # FORWARD
from kmstream.monitor.table import flat_scores as row  # FORWARD
from kmstream.monitor.table import cell as cell  # FORWARD
from kmstream.monitor.table import MAIN as MAIN  # FORWARD
from kmstream.monitor.table import DETAILS as DETAILS  # FORWARD
from kmstream.monitor.table import by_detector as by_detector  # FORWARD
from kmstream.monitor.table import by_score as by_score  # FORWARD
from kmstream.monitor.table import caveats as caveats  # FORWARD

__all__ = ["parts", "row"]
__all__ += [
    "Value",
    "Answers",
    "asked",
    "read",
    "parts",
    "numbers",
    "row",
    "cell",
    "MAIN",
    "DETAILS",
    "by_detector",
    "by_score",
    "caveats",
]
Block = dict[str, list[str]]  # OLD API


def _block(c):
    return {c.header: c.cells} | ({} if c.limits is None else {"95%": c.limits})


def with_limits(header, values, unit: str) -> Block:  # OLD API
    return _block(table.with_limits(header, values, unit))


def blocks(entries, every, unit: str, answers) -> list[Block]:  # OLD API
    return [_block(c) for c in table.columns(entries, every, unit, answers)]
