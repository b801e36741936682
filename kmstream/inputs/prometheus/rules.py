"""A file of alerting rules: read, and written again with other settings and the same comments."""

import copy
import io
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from promql_parser import display_duration
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.util import load_yaml_guess_indent

from kmstream.inputs.prometheus.conditions import Condition, condition_of
from kmstream.inputs.prometheus.history import milliseconds
from kmstream.remote.promql import check_size

_LARGEST = 2**22  # bytes; and characters, with aliases written out
_MOST_VALUES, _DEEPEST = 100_000, 50

Node = dict[str, Any]  # a YAML mapping, of whatever the user wrote


class Tuning(NamedTuple):
    """What can be changed in a rule. The delays are milliseconds."""

    threshold: float | None  # None if the expression has none
    hold: int  # for
    keep: int  # keep_firing_for


@dataclass(frozen=True)
class AlertRule:
    """`name` is `alert`, with a number if an earlier rule has that too. Lengths are in ms."""

    name: str
    alert: str
    condition: Condition
    tuning: Tuning
    interval: int  # 0 if the group gives none
    offset: int  # the group's query_offset


def duration(length: int) -> str:
    return display_duration(timedelta(milliseconds=length))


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


class RuleFile:
    """Prometheus' own, or a Kubernetes PrometheusRule, which has the same under `spec`."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)  # A pipe has no size to ask for.
        if len(content) > _LARGEST:
            raise ValueError(f"{path}: a file of rules can have at most {_LARGEST:,} bytes")
        self._yaml, seen = YAML(), Counter[str]()
        self._yaml.preserve_quotes, self._yaml.width = True, _LARGEST
        self._yaml.Composer = _BoundedComposer
        self.rules: list[AlertRule] = []
        try:
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
            loader = SimpleNamespace(load=self._yaml.load_all)
            documents, indent, offset = load_yaml_guess_indent(text, yaml=loader)
            self._documents = [document for document in documents if document is not None]
            self._yaml.indent(mapping=2, sequence=indent or 2, offset=offset or 0)
            for group, node in _alerts(self._documents):
                seen[alert := str(node["alert"])] += 1
                self.rules.append(
                    _rule(alert + f" #{seen[alert]}" * (seen[alert] > 1), group, node)
                )
        except (YAMLError, ValueError) as error:
            raise ValueError(f"{path}: {' '.join(str(error).split())[:400]}") from None
        except (AssertionError, LookupError, TypeError) as error:  # ruamel's, as at `!!bool 7`
            raise ValueError(f"{path} is no YAML that can be read ({error!r:.200})") from None
        if not self.rules:
            raise ValueError(f"{path} has no alerting rule")

    def whole(self, changes: Mapping[str, Tuning]) -> str:
        """The file, with the rules of these names changed."""
        return self._dumped(self._changed(changes))

    def excerpt(self, changes: Mapping[str, Tuning]) -> str:
        """A valid file of only the rules that change."""
        groups: dict[int, Node] = {}
        for rule, (group, node) in zip(self.rules, _alerts(self._changed(changes)), strict=True):
            if rule.name in changes:
                groups.setdefault(id(group), dict(group, rules=[]))["rules"].append(dict(node))
        return self._dumped([{"groups": list(groups.values())}]) if groups else ""

    def _changed(self, changes: Mapping[str, Tuning]) -> list[Node]:
        documents: list[Node] = copy.deepcopy(self._documents)
        for rule, (_, node) in zip(self.rules, _alerts(documents), strict=True):
            old, new = rule.tuning, changes.get(rule.name, rule.tuning)
            if new.threshold is not None and new.threshold != old.threshold:
                node["expr"] = rule.condition.text(new.threshold)
            for key, after, was, length in (
                ("for", ["expr"], old.hold, new.hold),
                ("keep_firing_for", ["expr", "for"], old.keep, new.keep),
            ):
                if length != was:
                    places = [i + 1 for i, it in enumerate(node) if it in after]
                    node.insert(max(places), key, duration(length))  # type: ignore[attr-defined]
        return documents

    def _dumped(self, documents: list[Node]) -> str:
        self._yaml.dump_all(documents, text := io.StringIO())
        return text.getvalue()


def _alerts(documents: list[Node]) -> Iterator[tuple[Node, Node]]:
    """Each alerting rule with its group."""
    for document in documents:
        top = document.get("spec", document) if isinstance(document, dict) else None
        for group in _listed(top, "groups"):
            yield from ((group, node) for node in _listed(group, "rules") if "alert" in node)


def _listed(parent: object, key: str) -> list[Node]:
    found = (parent[key] or []) if isinstance(parent, dict) and key in parent else None
    if not isinstance(found, list) or not all(isinstance(it, dict) for it in found):
        raise ValueError(f"expected a list of {key}, as in a Prometheus rule file")
    return found


def _rule(name: str, group: Node, node: Node) -> AlertRule:
    def length(owner: Node, key: str) -> int:
        return milliseconds(f"{name}, {key}", str(owner.get(key) or 0))

    if not isinstance(node.get("expr"), str | int | float):
        raise ValueError(f"{name} has no expr")
    try:
        check_size(str(node["expr"]))
    except ValueError as error:
        raise ValueError(f"{name:.100}: {error}") from None
    condition = condition_of(str(node["expr"]))
    threshold = condition.number if condition.operator else None
    tuning = Tuning(threshold, length(node, "for"), length(node, "keep_firing_for"))
    lengths = length(group, "interval"), length(group, "query_offset")
    return AlertRule(name, str(node["alert"]), condition, tuning, *lengths)
