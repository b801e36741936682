"""Prometheus' alerting rules: what each compares, and its file rewritten with the same comments.

The PromQL parser gives no positions, and what it prints does not always mean what it read. So every
query here is a piece of the user's own text, and the parser only confirms that the cut is right.
"""

import copy
import io
import math
import operator
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import promql_parser as promql
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.util import load_yaml_guess_indent

from kmstream.remote.promql import check_size, nodes, operators, parse, selector_text
from kmstream.runs.clock import read_length

_LARGEST = 2**22  # This bounds a file's bytes, and its characters with aliases written out.
_MOST_VALUES, _DEEPEST = 100_000, 50

_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "==": "==", "!=": "!="}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ARITHMETIC["^"] = math.pow
_MATCHING = re.compile(r"(?:\s*(?:on|ignoring)\s*\([^)]*\))?", re.IGNORECASE)

YamlMapping = dict[str, Any]


@dataclass(frozen=True)
class RuleCondition:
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


class Tuning(NamedTuple):
    """What can be changed in a rule. The delays are milliseconds."""

    threshold: float | None  # This is None if the expression has none.
    hold: int  # for
    keep: int  # keep_firing_for


@dataclass(frozen=True)
class AlertRule:
    """`name` is `alert`, with a number if an earlier rule has that too. Lengths are in ms."""

    name: str
    alert: str
    condition: RuleCondition
    tuning: Tuning
    interval: int  # This is 0 if the group gives none.
    offset: int  # the group's query_offset


def shown(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def duration(milliseconds: int) -> str:
    return promql.display_duration(timedelta(milliseconds=milliseconds))


class RuleFile:
    """Prometheus' own file, or a Kubernetes PrometheusRule, which has the same under `spec`."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)  # A pipe has no size to ask for.
        if len(content) > _LARGEST:
            raise ValueError(f"{path}: a file of rules can have at most {_LARGEST:,} bytes")
        self._yaml = YAML()
        self._yaml.preserve_quotes, self._yaml.width = True, _LARGEST
        self._yaml.Composer = _BoundedComposer
        try:
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
            loader = SimpleNamespace(load=self._yaml.load_all)
            documents, indent, offset = load_yaml_guess_indent(text, yaml=loader)
            self._documents = [document for document in documents if document is not None]
            self._yaml.indent(mapping=2, sequence=indent or 2, offset=offset or 0)
            seen = Counter[str]()
            self.rules = [_rule(group, node, seen) for group, node in _alerts(self._documents)]
        except (YAMLError, ValueError) as error:
            raise ValueError(f"{path}: {' '.join(str(error).split())[:400]}") from None
        except (AssertionError, LookupError, TypeError) as error:  # ruamel fails so at `!!bool 7`.
            raise ValueError(f"{path} is no YAML that can be read ({error!r:.200})") from None
        if not self.rules:
            raise ValueError(f"{path} has no alerting rule")

    def whole(self, changes: Mapping[str, Tuning]) -> str:
        """Returns the file's text, with the rules of these names changed."""
        return self._dumped(self._changed(changes))

    def excerpt(self, changes: Mapping[str, Tuning]) -> str:
        """Returns a valid file of only the rules that change."""
        groups: dict[int, YamlMapping] = {}
        for rule, (group, node) in zip(self.rules, _alerts(self._changed(changes)), strict=True):
            if rule.name in changes:
                groups.setdefault(id(group), dict(group, rules=[]))["rules"].append(dict(node))
        return self._dumped([{"groups": list(groups.values())}]) if groups else ""

    def _changed(self, changes: Mapping[str, Tuning]) -> list[YamlMapping]:
        documents: list[YamlMapping] = copy.deepcopy(self._documents)
        for rule, (_, node) in zip(self.rules, _alerts(documents), strict=True):
            old, new = rule.tuning, changes.get(rule.name, rule.tuning)
            if new.threshold is not None and new.threshold != old.threshold:
                node["expr"] = rule.condition.text(new.threshold)
            if new.hold != old.hold:
                _put(node, "for", duration(new.hold), after=["expr"])
            if new.keep != old.keep:
                _put(node, "keep_firing_for", duration(new.keep), after=["expr", "for"])
        return documents

    def _dumped(self, documents: list[YamlMapping]) -> str:
        self._yaml.dump_all(documents, text := io.StringIO())
        return text.getvalue()


def _put(node: Any, key: str, value: str, after: list[str]) -> None:
    node.insert(max(i + 1 for i, other in enumerate(node) if other in after), key, value)


def _alerts(documents: list[YamlMapping]) -> Iterator[tuple[YamlMapping, YamlMapping]]:
    """Yields each alerting rule's group, and the rule."""
    for document in documents:
        top = document.get("spec", document) if isinstance(document, dict) else None
        for group in _list_under(top, "groups"):
            yield from ((group, node) for node in _list_under(group, "rules") if "alert" in node)


def _list_under(parent: object, key: str) -> list[YamlMapping]:
    members = (parent[key] or []) if isinstance(parent, dict) and key in parent else None
    if not isinstance(members, list) or not all(isinstance(member, dict) for member in members):
        raise ValueError(f"expected a list of {key}, as in a Prometheus rule file")
    return members


def _rule(group: YamlMapping, node: YamlMapping, seen: Counter[str]) -> AlertRule:
    """`seen` counts the rules so far, by their `alert`."""
    alert = str(node["alert"])
    seen[alert] += 1
    name = alert if seen[alert] == 1 else f"{alert} #{seen[alert]}"

    def length(owner: YamlMapping, key: str) -> int:
        return round(1000 * read_length(str(owner.get(key) or 0), "seconds", f"{name}, {key}"))

    if not isinstance(node.get("expr"), str | int | float):
        raise ValueError(f"{name} has no expr")
    try:
        check_size(str(node["expr"]))
    except ValueError as error:
        raise ValueError(f"{name:.100}: {error}") from None
    condition = condition_of(str(node["expr"]))
    threshold = condition.number if condition.operator else None
    tuning = Tuning(threshold, length(node, "for"), length(node, "keep_firing_for"))
    interval, offset = length(group, "interval"), length(group, "query_offset")
    return AlertRule(name, alert, condition, tuning, interval, offset)


class _BoundedComposer(Composer):
    """Refuses YAML that is too large or deep. An alias counts as all that it stands for."""

    _values = _characters = _level = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            self._count_again(node, self._level + 1)
            return node
        self._level += 1
        self._count(getattr(event, "value", ""), self._level)
        node = super().compose_node(parent, index)
        self._level -= 1
        return node

    def _count_again(self, node: Any, level: int) -> None:
        if node.end_mark is None:
            raise ValueError(f"the YAML alias *{node.anchor} is inside what it stands for")
        self._count(node.value if node.id == "scalar" else "", level)
        if node.id != "scalar":
            for part in chain(*node.value) if node.id == "mapping" else node.value:
                self._count_again(part, level + 1)

    def _count(self, text: str, level: int) -> None:
        self._values += 1
        self._characters += len(text)
        for count, most, what in (
            (level, _DEEPEST, "levels of nesting"),
            (self._values, _MOST_VALUES, "keys and values"),
            (self._characters, _LARGEST, "characters"),
        ):
            if count > most:
                limit = f"at most {most:,} {what}, with its aliases written out"
                raise ValueError(f"a file of rules can have {limit}")


def condition_of(text: str) -> RuleCondition:
    """
    >>> hot = condition_of('0.8 * 100 < rate(heat{path=~"a>b"}[5m])')
    >>> hot.query, hot.operator, hot.number, hot.text(85)
    ('rate(heat{path=~"a>b"}[5m])', '>', 80.0, '85 < rate(heat{path=~"a>b"}[5m])')
    >>> condition_of("heat > 80 and on() hour() > 8").watched
    ['heat']
    """
    try:
        root = parse(text)
    except ValueError:  # This is a dialect or a mistake, and the server will tell which.
        return RuleCondition(text, [], [])
    selectors = [selector_text(selector, selector.name) for selector in _selectors(root)]
    watched, halves = _watched(text, root), _halves(text, root)
    if halves and _compares(halves.node):
        left, middle, right, node = halves
        is_cut_right = _reads_as(left, node.lhs) and _reads_as(right, node.rhs)
        if is_cut_right and math.isfinite(number := _constant(node.rhs)):
            around = f"{left}{middle} ", ""
            return RuleCondition(left.strip(), watched, selectors, middle, number, around)
        if is_cut_right and math.isfinite(number := _constant(node.lhs)):
            around = "", f" {middle}{right}"
            return RuleCondition(
                right.strip(), watched, selectors, _MIRRORED[middle], number, around
            )
    return RuleCondition(text, watched, selectors)


def _selectors(root: promql.Expr) -> list[promql.VectorSelector]:
    return [node for node in nodes(root) if isinstance(node, promql.VectorSelector)]


def _watched(text: str, root: promql.Expr, *, is_filtered: bool = False) -> list[str]:
    """Finds the queries under an expression's filters, whose series exist while all is well."""
    if halves := _halves(text, root):
        left, _, right, node = halves
        if str(node.op) == "or":
            first = _watched(left, node.lhs, is_filtered=is_filtered)
            return first + _watched(right, node.rhs, is_filtered=is_filtered)
        if _compares(node):
            if node.modifier and node.modifier.matching:  # Matching changes the series' labels.
                return []
            if not _selectors(node.lhs):
                return _watched(right, node.rhs, is_filtered=True)
        return _watched(left, node.lhs, is_filtered=True)
    is_watched = is_filtered and not any(map(_is_rare, nodes(root))) and _reads_as(text, root)
    return [text.strip()] if is_watched else []


def _is_rare(node: promql.Expr) -> bool:
    """A rare expression gives nothing while all is well, as `count(up == 0)` does."""
    if isinstance(node, promql.Call):
        return node.func.name.startswith("absent")
    return isinstance(node, promql.AggregateExpr) and any(map(_filters, nodes(node)))


def _compares(node: promql.BinaryExpr) -> bool:
    return str(node.op) in _MIRRORED and not (node.modifier and node.modifier.return_bool)


def _filters(node: promql.Expr) -> bool:
    if not isinstance(node, promql.BinaryExpr):
        return False
    return _compares(node) or str(node.op) in ("and", "unless")


class _Halves(NamedTuple):
    left: str
    middle: str
    right: str
    node: promql.BinaryExpr


def _halves(text: str, node: promql.Expr) -> _Halves | None:
    """Cuts the text at its outermost operator, if that is a filter or `or`."""
    brackets = 0
    while isinstance(node, promql.ParenExpr):
        node, brackets = node.expr, brackets + 1
    if not isinstance(node, promql.BinaryExpr) or not (_filters(node) or str(node.op) == "or"):
        return None
    tokens, depth, cut = list(operators(text)), 0, None
    for token in tokens:
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif depth == brackets and token[0].lower() == str(node.op):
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
    """Works out an expression that has only numbers. Any other gives NaN."""
    if isinstance(node, promql.NumberLiteral):
        return node.val
    if isinstance(node, promql.ParenExpr):
        return _constant(node.expr)
    if isinstance(node, promql.UnaryExpr):
        return -_constant(node.expr)
    if isinstance(node, promql.BinaryExpr) and str(node.op) in _ARITHMETIC:
        with suppress(ArithmeticError, ValueError):
            return float(_ARITHMETIC[str(node.op)](_constant(node.lhs), _constant(node.rhs)))
    return math.nan
