"""What an alert's expression compares, and which series it watches while it is not true.

The parser gives no positions, and what it prints does not always mean what it read. So every query
here is a piece of the user's own text, and the parser only confirms that the cut is right.
"""

import math
import operator
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import promql_parser as promql

from kmstream.remote.promql import nodes, operators, parse, selector_text

_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "==": "==", "!=": "!="}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ARITHMETIC["^"] = math.pow
_MATCHING = re.compile(r"(?:\s*(?:on|ignoring)\s*\([^)]*\))?", re.IGNORECASE)


@dataclass(frozen=True)
class Condition:
    """`query operator number`. An expression of any other form is the `query`, with no operator.

    `watched` are queries for the series that the alert is about. A series that none of them gives,
    like that of `absent(x)`, exists only while something is wrong.
    """

    query: str
    watched: list[str]
    selectors: list[str]
    operator: str = ""
    number: float = math.nan
    around: tuple[str, str] = ("", "")  # the text before and after the number

    def text(self, number: float) -> str:
        return shown(number).join(self.around)


def shown(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


class _Halves(NamedTuple):
    left: str
    middle: str
    right: str
    node: promql.BinaryExpr


def condition_of(text: str) -> Condition:
    """
    >>> it = condition_of('0.8 * 100 < rate(heat{path=~"a>b"}[5m])')
    >>> it.query, it.operator, it.number, it.text(85)
    ('rate(heat{path=~"a>b"}[5m])', '>', 80.0, '85 < rate(heat{path=~"a>b"}[5m])')
    >>> condition_of("heat > 80 and on() hour() > 8").watched
    ['heat']
    """
    try:
        root = parse(text)
    except ValueError:  # A dialect, or a mistake. The server will tell which.
        return Condition(text, [], [])
    parts = nodes(root)
    selectors = [
        selector_text(it, it.name) for it in parts if isinstance(it, promql.VectorSelector)
    ]
    watched = _watched(text, root)
    if (halves := _halves(text, root)) and _compares(halves.node):
        left, middle, right, node = halves
        if not (_reads_as(left, node.lhs) and _reads_as(right, node.rhs)):
            return Condition(text, watched, selectors)
        if math.isfinite(number := _constant(node.rhs)):
            around = f"{left}{middle} ", ""
            return Condition(left.strip(), watched, selectors, middle, number, around)
        if math.isfinite(number := _constant(node.lhs)):
            around = "", f" {middle}{right}"
            return Condition(right.strip(), watched, selectors, _MIRRORED[middle], number, around)
    return Condition(text, watched, selectors)


def _watched(text: str, root: promql.Expr, *, is_filtered: bool = False) -> list[str]:
    if halves := _halves(text, root):
        left, _, right, node = halves
        if str(node.op) == "or":
            first = _watched(left, node.lhs, is_filtered=is_filtered)
            return first + _watched(right, node.rhs, is_filtered=is_filtered)
        if _compares(node):
            if node.modifier and node.modifier.matching:  # It changes the series' labels.
                return []
            if not any(isinstance(it, promql.VectorSelector) for it in nodes(node.lhs)):
                return _watched(right, node.rhs, is_filtered=True)
        return _watched(left, node.lhs, is_filtered=True)
    is_watched = is_filtered and not any(map(_is_rare, nodes(root))) and _reads_as(text, root)
    return [text.strip()] if is_watched else []


def _is_rare(node: promql.Expr) -> bool:
    """Whether it gives nothing while all is well, as `count(up == 0)` does."""
    if isinstance(node, promql.Call):
        return node.func.name.startswith("absent")
    return isinstance(node, promql.AggregateExpr) and any(map(_filters, nodes(node)))


def _compares(node: promql.BinaryExpr) -> bool:
    return str(node.op) in _MIRRORED and not (node.modifier and node.modifier.return_bool)


def _filters(node: promql.Expr) -> bool:
    if not isinstance(node, promql.BinaryExpr):
        return False
    return _compares(node) or str(node.op) in ("and", "unless")


def _halves(text: str, node: promql.Expr) -> _Halves | None:
    """The text on each side of its outermost operator, if that is a filter or `or`."""
    brackets = 0
    while isinstance(node, promql.ParenExpr):
        node, brackets = node.expr, brackets + 1
    if not isinstance(node, promql.BinaryExpr) or not (_filters(node) or str(node.op) == "or"):
        return None
    tokens, depth, cut = list(operators(text)), 0, None
    for token in tokens:
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == brackets and token[0].lower() == str(node.op):
            cut = token  # These operators bind to the left, so the last is the outermost.
    if cut is None:
        return None
    start = tokens[brackets - 1].end() if brackets else 0
    stop = tokens[-brackets].start() if brackets else len(text)
    matching = _MATCHING.match(text, cut.end())
    end = matching.end() if matching else cut.end()
    return _Halves(text[start : cut.start()], text[cut.start() : end], text[end:stop], node)


def _reads_as(text: str, node: promql.Expr) -> bool:
    try:
        return str(parse(text)) == str(node)
    except ValueError:
        return False


def _constant(node: promql.Expr) -> float:
    """NaN unless it is only numbers."""
    if isinstance(node, promql.NumberLiteral):
        return node.val
    if isinstance(node, promql.ParenExpr | promql.UnaryExpr):
        return _constant(node.expr) * (-1 if isinstance(node, promql.UnaryExpr) else 1)
    if isinstance(node, promql.BinaryExpr) and str(node.op) in _ARITHMETIC:
        with suppress(ArithmeticError, ValueError):
            return float(_ARITHMETIC[str(node.op)](_constant(node.lhs), _constant(node.rhs)))
    return math.nan
