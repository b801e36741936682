"""Oversized and hostile input, in a process with a cap on memory and time."""

import json
import re
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter

from kmstream.inputs.rules import RuleFile, condition_of
from kmstream.remote.promql import MAX_OPERATORS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS")

CAPPED = """
import json, resource, sys
from pathlib import Path
from kmstream.inputs.origins import origin
from kmstream.inputs.reader import open_table
from kmstream.inputs.rules import RuleFile
from kmstream.inputs.tables import Workspace
from kmstream.remote.prometheus import without_repeats

def rules(path):
    file = RuleFile(path)
    return file.whole({}) and len(file.rules)

def query(path):
    return without_repeats(None, path.read_text(), [None], 0, 0, 1)

def workbook(path):
    table = open_table(origin(path, "data"), ["x"], Workspace(None, path.parent, None))
    return [cell for _, (cell,) in table.rows([0]) if cell], table.note

taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**29,) * 2)
for name in sys.argv[2:]:
    try:
        print(json.dumps(globals()[sys.argv[1]](Path(name))))
    except ValueError as error:
        print(json.dumps(str(error)))
"""


def capped(reader, paths):
    """For each file, what was read or the refusal."""
    command = [sys.executable, "-c", CAPPED, reader, *map(str, paths)]
    child = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert child.returncode == 0, child.stderr
    return [json.loads(line) for line in child.stdout.splitlines()]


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


def test_every_way_to_nest_or_chain_is_refused_in_a_rule_and_in_a_query(tmp_path):
    texts = [*expressions(5000), "+".join("a" * 30_000), "(" * 20_000 + "a" + ")" * 20_000]
    refusals = capped("query", written(tmp_path, [text.replace("\r", "\n") for text in texts]))
    refusals += capped("rules", written(tmp_path, list(map(rule, texts))))
    assert len(refusals) == 2 * len(texts)
    assert all("at most 400 operators, brackets and commas" in text for text in refusals)
    assert "Big: a PromQL expression" in refusals[-1]


def test_expressions_at_the_limits_are_read(tmp_path):
    costly = " or ".join(['a{b=~"\\\\w{200}"} > 1'] * 100)  # Each pattern is slow to compile.
    texts = [*expressions(MAX_OPERATORS), costly, '"' + '\\"' * 30_000, "a" * 70_000]
    *read, refusal = capped("rules", written(tmp_path, list(map(rule, texts))))
    assert read == [1] * (len(texts) - 1)
    assert "at most 65,536 characters, not 70,000" in refusal


def test_strings_and_comments_do_not_count_and_patterns_come_back_as_written():
    pattern = "|".join(["(a+)"] * 1000)
    condition = condition_of(f'x{{a=~"{pattern}",b!~`\\d`,c!="~",d="~"}} > 2 # {pattern}')
    assert condition.number == 2
    assert condition.selectors == [f'{{__name__="x",a=~"{pattern}",b!~"\\\\d",c!="~",d="~"}}']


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
    refusals = capped("rules", written(tmp_path, list(cases)))
    for refusal, limit in zip(refusals, cases.values(), strict=True):
        assert limit in refusal


def test_ordinary_aliases_are_read(tmp_path):
    text = "base: &base {for: 5m}\n" + rule() + "    <<: *base\n"
    assert RuleFile(*written(tmp_path, [text])).rules[0].tuning.hold == 300_000


def workbook(path, strays=(), count=2):
    with xlsxwriter.Workbook(path) as book:
        sheets = {name: book.add_worksheet(name) for name in ("notes", "log", "more")}
        sheets["log"].write_column(0, 0, ["x", *range(count)])
        for name, cell in strays:
            sheets[name].write("A1", "x" if name == "log" else "remark")
            sheets[name].write(cell, "stray")
    return path


def rewritten(path, part, old, pieces):
    """The workbook, with `pieces` in place of `old` in one part."""
    with zipfile.ZipFile(workbook(path)) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    before, after = parts.pop(part).split(old)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, content in parts.items():
            book.writestr(name, content)
        with book.open(part, "w") as file:
            for piece in before, *pieces, after:
                file.write(piece)
    return path


def test_workbooks(tmp_path):
    log, strings = "xl/worksheets/sheet2.xml", "xl/sharedStrings.xml"
    paths = [
        workbook(tmp_path / "a.xlsx", [("notes", "BZ1048576"), ("more", "XFD1048576")], 300),
        rewritten(tmp_path / "b.xlsx", log, b'ref="A1:A3"', [b'ref="A1:XFD1048576"']),
        workbook(tmp_path / "c.xlsx", [("log", "BZ1048576")]),
        f"{tmp_path}/c.xlsx#log",
        rewritten(tmp_path / "d.xlsx", strings, b"<t>x", [b"<t>", *[b"x" * 2**20] * 400]),
        rewritten(tmp_path / "e.xlsx", log, b"</sheetData>", [b"<<"]),
    ]
    unused, declared, used, named, bomb, broken = capped("workbook", paths)
    note = "the sheets ['notes', 'more'] are too large to read, and were left out"
    assert unused == [list(map(str, range(300))), note]
    assert declared == [["0", "1"], ""]
    assert used == named
    assert "the sheet 'log' needs more than 257 MiB of memory" in used
    assert "the workbook needs more than" in bomb
    assert "is no workbook that can be read" in broken


def test_every_published_rule_file_is_read_and_can_be_written_again(shared, tmp_path):
    paths = list((shared / "data/rules").rglob("*.y*ml"))
    assert paths
    for path in paths:
        file = RuleFile(path)
        assert len(file.rules) == len(re.findall(r"(?m)^[ -]*alert:", path.read_text()))
        again = RuleFile(*written(tmp_path, [file.whole({})]))
        assert repr(again.rules) == repr(file.rules)
