"""Data as other programs export it must score as its tidy twin does.

A case's `args` give the scores of `twin`, or an error that names the first of its `options`. With
those options they give the scores. Where `told` is true only the user can know, so only that holds.
"""

import json
from pathlib import Path

import pytest

CASES = sorted(Path(__file__).with_name("exports").glob("*/case.json"))


def scores(output):
    """An export may have empty rows that its twin lacks, so only readings are counted."""
    readings = output.pop("samples") - output.pop("missing")
    return output | {"readings": readings}


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_an_export_is_read_right_or_the_option_is_named(cli, monkeypatch, path):
    monkeypatch.chdir(path.parent)
    case = json.loads(path.read_text())
    twin = scores(cli.json(*case["twin"]))
    assert twin["readings"] >= 250 or twin["detectors"]["alarms"]["false_alarms"] >= 30
    assert scores(cli.json(*case["args"], *case["options"])) == twin
    if case.get("told") or not case["options"]:
        return
    if (plain := cli(*case["args"], "--json")).exit_code:
        assert case["options"][0].partition("=")[0] in plain.stderr.splitlines()[-1]
    else:
        # Without its option a wild reading is still counted, though it must change no score.
        assert json.loads(plain.stdout)["detectors"] == twin["detectors"]
