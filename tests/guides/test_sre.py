"""The SRE's guide, followed on a real Prometheus."""

import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from tests.servers import Client, prometheus, wait_for

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def test_from_a_backtest_to_live_scores(guide, program, cli, tmp_path, free_port, monkeypatch):
    def command(start):
        (line,) = re.findall(rf"^{start}.*", "".join(guide.blocks("sh")), re.M)
        return shlex.split(line, comments=True)[1:]

    script, folder = command("python")
    subprocess.run([sys.executable, ROOT / script, tmp_path / folder], check=True)
    monkeypatch.chdir(tmp_path / folder)
    subprocess.run([program("promtool"), *command("promtool tsdb")], check=True)
    flags = [flag for flag in command("prometheus") if "retention" in flag]
    with prometheus(program("prometheus"), Path(), free_port(), flags=flags) as server:

        def here(text):
            return text.replace("http://localhost:9090", server.url)

        # PumpsGone stands from the history's end, so each minute that passes would change its row.
        last = int(Path("history.om").read_text().rsplit(maxsplit=3)[1])
        until = datetime.fromtimestamp(last + 241 * 60, UTC).isoformat()
        printed = cli(*map(here, command("kmstream evaluate")), "--until", until).stdout
        subprocess.run([program("promtool"), *command("promtool check")], check=True)
        # The example's history ends today, and so the held-out time moves.
        guide.shows(re.sub(r"(?<=Held out, from )\S+Z", "2026-12-25T19:08:00Z", printed), 2)
        guide.shows(
            subprocess.run(["diff", *command("diff")], capture_output=True, text=True).stdout
        )

        (settings := Path("kmstream.toml")).write_text(here(*guide.blocks("toml")))
        with Daemon(load(settings, {"listen": "127.0.0.1:0"})) as daemon, Client(daemon.url) as web:
            wait_for(lambda: daemon.monitor.snapshot().samples == 4 * 30 * 1440, 300)
            for _ in range(2):
                assert cli(*command("kmstream label"), "--url", daemon.url).exit_code == 0
            assert len(daemon.monitor.incidents()) == 12
            in_use = daemon.monitor.snapshot()[daemon.questions.in_use]
            assert f"PumpHot 4 {in_use.false_alarms} " in " ".join(printed.split())
            wait_for(lambda: "Better than" in web.get("/page/overview").text)
            guide.shows(re.sub("<[^>]*>", "\n", web.get("/page/overview").text))
