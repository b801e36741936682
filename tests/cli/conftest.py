import json

import pytest
from typer.testing import CliRunner

from kmstream.cli import app


class Command:
    def __call__(self, *arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def json(self, *arguments):
        result = self(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def error(self, *arguments):
        result = self(*arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert result.stderr.splitlines()[-1].startswith("error: ")
        return result.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `kmstream` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command()
