import subprocess
import sys
from importlib.metadata import version
from pathlib import Path


def test_version(cli):
    assert cli("--version").stdout == f"kmstream {version('kmstream')}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kmstream", "evaluate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--incidents" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "duckdb", "pyarrow", "rich", "river"}


def test_a_missing_file_is_one_line(cli):
    assert cli.error("score", "[red]no.csv") == "error: [red]no.csv: No such file or directory\n"


def test_an_error_cannot_drive_the_terminal(cli):
    name = "a\x1b[2J\nb.csv"
    Path(name).write_text("x\n")
    assert cli.error("score", name).startswith("error: a\\x1b[2J b.csv has no column 'alarm'")
