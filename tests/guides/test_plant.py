"""The plant engineer's guide, followed from the files to the daemon."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from tests.servers import Client

ROOT = Path(__file__).parents[2]


def commands(guide, start):
    """Each one's arguments, as a shell would give them."""
    script = "".join(guide.blocks("sh"))
    script = script.replace("$LOG", re.search('LOG="(.*)"', script)[1])
    for line in re.findall(rf"^{start}.*(?:\n .*)*", script, re.M):
        words = shlex.split(line)[1:]
        yield [
            name for word in words for name in sorted(Path().glob(word) if "/*" in word else [word])
        ]


def test_from_the_files_to_the_daemon(guide, cli, tmp_path, monkeypatch):
    ((script, folder),) = commands(guide, "python")
    subprocess.run([sys.executable, ROOT / script, tmp_path / folder], check=True)
    monkeypatch.chdir(tmp_path / folder)
    for shown, file in zip(
        guide.blocks("csv"), ["exports/P-101.csv", "maintenance.csv"], strict=True
    ):
        assert Path(file).read_text().startswith(shown)

    for arguments, transcripts in zip(commands(guide, "kmstream evaluate"), [1, 1, 3], strict=True):
        guide.shows(cli(*arguments).stdout, transcripts)

    assert guide.blocks("text")[2] in (ROOT / "README.md").read_text()

    ((_, settings, _),) = commands(guide, "kmstream serve")
    assert [Path(settings).read_text()] == guide.blocks("toml")
    ((*_, sample),), (sending,) = commands(guide, "curl"), commands(guide, "kmstream label")
    config = load(Path(settings), {"listen": "127.0.0.1:0"})
    with Daemon(config) as daemon, Client(daemon.url) as web:
        assert web.post("/v1/events", content=sample).json()["events"] == 1
        sending += "--url", daemon.url
        assert "--since leaves out older" in cli.error(*sending[:-4], *sending[-2:])
        assert cli(*sending).stdout == "Imported 0 incidents.\n"
        with Path("maintenance.csv").open("a") as log:
            log.write("P-101;01.05.2026 09:00;01.05.2026 15:00;Worn bearing\n")
        for _ in range(2):
            assert cli(*sending).stdout == "Imported 1 incident.\n"
        assert [incident.kind for incident in daemon.monitor.incidents()] == ["Worn bearing"]
        snapshot = daemon.monitor.snapshot()
        assert (snapshot.samples, snapshot.missing) == (1, 0)
        assert not any(scores.failures for scores in snapshot.values())
