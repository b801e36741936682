import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest


def test_version(cli):
    assert cli("--version").stdout == f"kmstream {version('kmstream')}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kmstream", "evaluate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--incidents" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "duckdb", "pyarrow", "rich", "river"}


def test_evaluates_options_are_grouped_by_purpose(cli):
    sections = cli("evaluate", "--help").stdout.split("\n\n")
    groups = [set(re.findall(r"^  (--[\w-]+)", section, re.MULTILINE)) for section in sections]
    assert max(map(len, groups)) < 10
    assert {"--full", "--json", "--report", "--save"} in groups
    assert {"--detector", "--fit", "--fit-first", "--holdout"} in groups


def test_a_missing_file_is_one_line(cli):
    assert cli.error("score", "[red]no.csv") == "error: [red]no.csv: No such file or directory\n"


def test_an_error_cannot_drive_the_terminal(cli):
    name = "a\x1b[2J\nb.csv"
    Path(name).write_text("x\n")
    assert cli.error("score", name).startswith("error: a\\x1b[2J b.csv has no column 'alarm'")


@pytest.mark.slow
def test_the_first_run_says_why_it_waits_and_gives_the_same_scores(tmp_path):
    (data := tmp_path / "pump.csv").write_text("flow,leak\n0,0\n9,0\n0,0\n0,1\n9,1\n")
    command = [sys.executable, "-m", "kmstream", "evaluate", data, "--json", "--value=flow"]
    command += ["--label=leak", "--detector=Limit:high=5"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert (first.stderr.count("Compiling"), second.stderr) == (1, "")
    assert first.stdout == second.stdout
    assert '"false_alarms": 1' in first.stdout
