"""Files of rules as people publish them, and oversized or hostile ones."""

import json
import re

import pytest

from kmstream.inputs.rules import RuleFile, condition_of
from kmstream.remote.promql import MAX_OPERATORS
from tests.inputs.conftest import capped

RULES = """
from kmstream.inputs.rules import RuleFile

def read(path):
    file = RuleFile(path)
    return file.whole({}) and len(file.rules)
"""
QUERY = """
from kmstream.remote.prometheus import without_repeats

def read(path):
    return without_repeats(None, path.read_text(), [None], 0, 0, 1)
"""


def written(folder, texts):
    paths = [folder / f"{number}.yml" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


def rule(expression="up > 1"):
    return f"groups:\n- name: g\n  rules:\n  - alert: Big\n    expr: {json.dumps(expression)}\n"


def expressions(count):
    """Each way to nest or chain, with nearly `count` operators and brackets."""
    signs = ["+", "-", "*", "/", "%", "^", ">", "==", "!=", " or ", " AND ", " unless ", " atan2 "]
    yield from (sign.join("a" * count) for sign in signs)
    for before, after, size in [
        ("(", ")", 1),
        ("-", "", 1),
        ("abs(", ")", 1),
        ("sum(", ")", 1),
        ("a+(", ")", 2),
        ("a or(", ")", 2),
        ("rate(", "[5m:])", 2),
        ("", "[5m:]", 1),
        ("", "#'\n+a", 1),
        ("", '#"\r+a', 1),
        ("", "+a{b=`\\`}", 2),
        ("", "+a{b='\\''}", 2),
    ]:
        yield before * (count // size) + "a" + after * (count // size)


@pytest.mark.slow
def test_every_way_to_nest_or_chain_is_refused_in_a_rule_and_in_a_query(tmp_path):
    texts = [*expressions(5000), "+".join("a" * 30_000), "(" * 20_000 + "a" + ")" * 20_000]
    refusals = capped(QUERY, written(tmp_path, [text.replace("\r", "\n") for text in texts]))
    refusals += capped(RULES, written(tmp_path, list(map(rule, texts))))
    assert len(refusals) == 2 * len(texts)
    assert all("at most 400 operators, brackets and commas" in text for text in refusals)
    assert "Big: a PromQL expression" in refusals[-1]


@pytest.mark.slow
def test_expressions_at_the_limits_are_read(tmp_path):
    costly = " or ".join(['a{b=~"\\\\w{200}"} > 1'] * 100)  # Each pattern is slow to compile.
    texts = [*expressions(MAX_OPERATORS), costly, '"' + '\\"' * 30_000, "a" * 70_000]
    *read, refusal = capped(RULES, written(tmp_path, list(map(rule, texts))))
    assert read == [1] * (len(texts) - 1)
    assert "at most 65,536 characters, not 70,000" in refusal


def test_strings_and_comments_do_not_count_and_patterns_come_back_as_written():
    pattern = "|".join(["(a+)"] * 1000)
    condition = condition_of(f'x{{a=~"{pattern}",b!~`\\d`,c!="~",d="~"}} > 2 # {pattern}')
    assert condition.number == 2
    assert condition.selectors == [f'{{__name__="x",a=~"{pattern}",b!~"\\\\d",c!="~",d="~"}}']


@pytest.mark.slow
def test_hostile_yaml_is_refused(tmp_path):
    def aliases(levels, first, form):
        lines = [f"a{n + 1}: &a{n + 1} {form.replace('*', f'*a{n}')}\n" for n in range(levels)]
        return f"a0: &a0 {first}\n{''.join(lines)}"

    nine = ",".join("*" * 9)
    cases = {
        aliases(9, "x", f"[{nine}]") + rule().replace("Big", "*a9"): "100,000 keys and values",
        aliases(30, "{x: 1}", f"{{<<: [{nine}]}}") + rule(): "100,000 keys and values",
        aliases(2, "x" * 10**5, f"[{nine}]") + rule(): "4,194,304 characters",
        aliases(400, "x", "[*]") + rule(): "50 levels",
        "a: " + "[" * 10**5: "50 levels",
        "- " * 10**5 + "a": "50 levels",
        "a: &a [*a]\n" + rule(): "alias *a is inside",
        "#" * 2**22 + "\n" + rule(): "4,194,304 bytes",
        "a: !!bool 7\n" + rule(): "no YAML that can be read",
    }
    refusals = capped(RULES, written(tmp_path, list(cases)))
    for refusal, limit in zip(refusals, cases.values(), strict=True):
        assert limit in refusal


def test_ordinary_aliases_are_read(tmp_path):
    text = "base: &base {for: 5m}\n" + rule() + "    <<: *base\n"
    assert RuleFile(*written(tmp_path, [text])).rules[0].tuning.hold == 300_000


@pytest.mark.slow
def test_every_published_rule_file_is_read_and_can_be_written_again(shared, tmp_path):
    paths = list((shared / "data/rules").rglob("*.y*ml"))
    assert paths
    for path in paths:
        file = RuleFile(path)
        assert len(file.rules) == len(re.findall(r"(?m)^[ -]*alert:", path.read_text()))
        again = RuleFile(*written(tmp_path, [file.whole({})]))
        assert repr(again.rules) == repr(file.rules)
