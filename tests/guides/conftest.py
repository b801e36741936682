"""A guide's transcripts are checked against what its commands print, or written anew.

A comment before each transcript has a pattern, which picks its lines out of the output:

    <!-- printed: ^Recommended(?:.+\\n)+ -->
"""

import re
import textwrap
from pathlib import Path

import pytest

from tests.cli.conftest import cli

__all__ = ["cli"]

FOLDER = Path(__file__).parents[2] / "docs" / "guides"
TRANSCRIPT = re.compile(r"(<!-- printed: (.*) -->\n```text\n)((?:.*\n)*?)(?=```)")


class Guide:
    def __init__(self, name, is_writing):
        self._path, self._is_writing = FOLDER / name, is_writing
        self.unchecked = list(range(len(self.blocks("text"))))

    def blocks(self, language):
        text = self._path.read_text().replace("\\\n", "")
        return re.findall(rf"```{language}\n(.*?)```", text, re.S)

    def shows(self, printed, transcripts=1):
        """So many of the next transcripts are from this output."""
        printed = "".join(f"{textwrap.fill(line, 120)}\n" for line in printed.splitlines())
        for _ in range(transcripts):
            text = self._path.read_text()
            transcript = list(TRANSCRIPT.finditer(text))[self.unchecked.pop(0)]
            lines = "".join(re.findall(transcript[2], printed, re.M))
            assert lines, f"nothing matches {transcript[2]} in:\n{printed}"
            if self._is_writing:
                self._path.write_text(text[: transcript.end(1)] + lines + text[transcript.end() :])
            else:
                assert lines == transcript[3], "if the new output is right, run `make guides`"


@pytest.fixture
def guide(request, monkeypatch):
    """The guide that the test's file is named for."""
    monkeypatch.setenv("COLUMNS", "100")
    name = f"{request.path.stem.removeprefix('test_')}.md"
    yield (opened := Guide(name, request.config.getoption("--write-guides")))
    assert not opened.unchecked
