"""The one way into the PromQL parser, with the limits that keep it safe.

The parser recurses in native code, so a deep expression would end the process. Each level of an
expression has an operator or a bracket, so a limit on those covers every way to nest or chain.
"""

import json
import re
from collections.abc import Iterator

import promql_parser as promql

MAX_CHARACTERS = 2**16
MAX_OPERATORS = 400  # A comma and a pair of brackets count as one each.

_STRING = r"""`[^`]*+`?|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?"""
_COMMENT = r"#[^\r\n]*+"
_OPERATOR = r"[=!<>]=|[-+*/%^<>()\[\]{},]|(?<![a-z_:])(?:and|or|unless|atan2)(?![\w:])"
_OPERATORS = re.compile(f"{_STRING}|{_COMMENT}|({_OPERATOR})", re.IGNORECASE | re.DOTALL)
_STRINGS = re.compile(rf"(?:([=!])~(?:\s|{_COMMENT})*+)?({_STRING})|{_COMMENT}", re.DOTALL)
_PATTERN = "\ue000"  # a private character, which starts a value that is a regular expression


def operators(query: str) -> Iterator[re.Match[str]]:
    """The query's operators, brackets and commas, outside strings and comments."""
    return (token for token in _OPERATORS.finditer(query) if token[1])


def check_size(query: str) -> None:
    if len(query) > MAX_CHARACTERS:
        limit = f"{MAX_CHARACTERS:,} characters, not {len(query):,}"
    elif (count := sum(token[0] not in ")]}" for token in operators(query))) > MAX_OPERATORS:
        limit = f"{MAX_OPERATORS} operators, brackets and commas, not {count:,}"
    else:
        return
    raise ValueError(f"a PromQL expression can have at most {limit}")


def parse(query: str) -> promql.Expr:
    """Raises ValueError. Read the matchers with `selector_text`, as patterns are disguised."""
    check_size(query)
    return promql.parse(_STRINGS.sub(_for_the_parser, query))


def _for_the_parser(token: re.Match[str]) -> str:
    """Rewrites a string or a comment to avoid two faults of the parser.

    It reads escapes in raw strings, so those become quoted ones. And it compiles patterns, which
    can take very long, so those are disguised as plain values.
    """
    sign, string = token.groups()
    if string is None:
        return ""  # The parser might end a comment elsewhere than `check_size` does.
    if len(string) > 1 and string[0] == string[-1] == "`":
        string = _quoted(string[1:-1])
    if sign is None:
        return string
    return f"{'!=' if sign == '!' else '='}{string[0]}{_PATTERN}{string[1:]}"


def nodes(root: promql.Expr) -> list[promql.Expr]:
    """Each node before its parts, from left to right. The parser's own `walk` takes cubic time."""
    visited, waiting = [], [root]
    while waiting:
        visited.append(node := waiting.pop())
        if isinstance(node, promql.BinaryExpr):
            waiting += [node.rhs, node.lhs]
        elif isinstance(node, promql.Call):
            waiting += reversed(node.args)
        elif isinstance(node, promql.MatrixSelector):
            waiting.append(node.vector_selector)
        elif isinstance(
            node, promql.AggregateExpr | promql.ParenExpr | promql.SubqueryExpr | promql.UnaryExpr
        ):
            waiting.append(node.expr)
    return visited


def selector_text(selector: promql.VectorSelector, name: str | None = None) -> str:
    """Writes a selector as PromQL. The parser's own printing does not escape values."""
    matchers = [] if name is None else [f"__name__={_quoted(name)}"]
    for matcher in selector.matchers.matchers:
        operator = "=" if matcher.op == promql.MatchOp.Equal else "!="
        if matcher.value.startswith(_PATTERN):
            operator = f"{operator[0]}~"
        value = _quoted(matcher.value.removeprefix(_PATTERN))
        matchers.append(f"{label_text(matcher.name)}{operator}{value}")
    modifiers = str(selector).rpartition("}")[2]
    return f"{{{','.join(matchers)}}}{modifiers}"


def label_text(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _quoted(name)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
