"""Rehearses the image and the Compose stack, Grafana aside, without a container engine.

Their own commands run as their own users, with paths moved into a folder that only root can
write, and addresses moved to loopback.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
import yaml

from kmstream.export.results import Review
from tests.deploy.viewer import DEPLOY, PANELS, Viewer
from tests.servers import Prometheus, wait_for

SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
STEPS = re.findall(r"^([A-Z]+) (.*)", (DEPLOY / "Dockerfile").read_text().replace("\\\n", ""), re.M)
IMAGE = dict(STEPS)
SYSTEM_PATH, NOBODY = "/usr/bin:/bin", "65534:65534"


class Stack(ExitStack):
    def __init__(self, root, port):
        super().__init__()
        self.root, self.address = root, f"127.0.0.1:{port}"

    def moved(self, text):
        text = re.sub(r"(0\.0\.0\.0|127\.0\.0\.1|daemon):9750", self.address, text)
        paths = r"(?<![\w./])/(src|secrets|(opt|etc|var/lib)/(kmstream|prometheus))\b"
        return re.sub(paths, rf"{self.root}\g<0>", text).replace("$$", "$")

    def build(self):
        context = self.root / "src"
        context.mkdir()
        for name in re.findall(r"^!(.*)", (DEPLOY.parent / ".dockerignore").read_text(), re.M):
            subprocess.run(["cp", "-r", DEPLOY.parent / name, context], check=True)
        environment = os.environ | {"PATH": SYSTEM_PATH}
        for kind, command in STEPS:
            if kind == "RUN" and not command.startswith("useradd"):
                subprocess.run(self.moved(command), shell=True, env=environment, check=True)
        shutil.rmtree(context)

    def mount(self, service):
        for source, target, *_ in (volume.split(":") for volume in SERVICES[service]["volumes"]):
            if source.startswith("."):
                target = Path(self.moved(target))
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(self.moved((DEPLOY / source).read_text()))
            elif target.startswith("/secrets"):
                Path(self.moved(target)).mkdir(parents=True, exist_ok=True)

    def run(self, command, user=IMAGE["USER"], **options):
        settings = self.moved(IMAGE["ENV"]).replace("$PATH", SYSTEM_PATH).split()
        uid, gid = map(int, user.split(":"))
        process = subprocess.Popen(
            [self.moved(word) for word in command],
            env=dict(setting.split("=") for setting in settings),
            cwd=self.root,
            user=uid,
            group=gid,
            extra_groups=[],
            **options,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start(self, name):
        self.mount(name)
        service = SERVICES[name]
        entrypoint = service.get("entrypoint") or json.loads(IMAGE["ENTRYPOINT"])
        return self.run(entrypoint + service.get("command", []), service.get("user", IMAGE["USER"]))

    def healthy(self):
        check = json.loads(IMAGE["HEALTHCHECK"].partition("CMD")[2])
        return self.run(check, stderr=subprocess.DEVNULL).wait() == 0


@pytest.fixture
def stack(program, free_port):
    program("prometheus")
    if not hasattr(os, "geteuid") or os.geteuid():
        pytest.skip("needs root, to act as the containers' users")
    with TemporaryDirectory() as root, Stack(Path(root), free_port()) as stack:
        stack.callback(os.umask, os.umask(0o022))
        stack.root.chmod(0o755)
        stack.build()
        yield stack


def test_from_a_clone_to_live_panels(stack, program, free_port):
    def secrets():
        assert stack.start("secrets").wait() == 0
        return [file.read_text().strip() for file in sorted(stack.root.glob("secrets/*/*"))]

    token, password = secrets()
    assert token != password
    assert min(len(token), len(password)) >= 32
    assert secrets() == [token, password]

    def start_daemon():
        assert not stack.healthy()
        daemon = stack.start("daemon")
        wait_for(lambda: daemon.poll() is not None or stack.healthy(), 600)
        assert daemon.poll() is None
        return daemon

    def scores(**headers):
        url = f"http://{stack.address}/v1/scores"
        return httpx.get(url, headers=headers, timeout=300, trust_env=False)

    daemon, feed = start_daemon(), stack.start("feed")
    assert scores().status_code == 401

    stack.mount("prometheus")
    config, data = stack.moved("/etc/prometheus/prometheus.yml"), stack.root / "data"
    subprocess.run([program("promtool"), "check", "config", config], check=True)
    data.mkdir()
    os.chown(data, *map(int, NOBODY.split(":")))
    address = f"127.0.0.1:{free_port()}"
    flags = {"config.file": config, "storage.tsdb.path": data, "web.listen-address": address}
    stack.run(
        [program("prometheus"), *(f"--{key}={value}" for key, value in flags.items())], NOBODY
    )
    server = Prometheus(f"http://{address}")
    wait_for(server.ready)

    # The feed settles on a detector, and then no alert is so much as pending, but for those that it
    # earns: some faults are never labelled, some are under way, and a chart lags a recovery.
    others = 'ALERTS{alertname!~"Kmstream(GroupUnderTarget|IncidentNotEnded|AlarmsCrowdLabels)"}'
    wait_for(lambda: server.query("kmstream_recommended == 1") or feed.poll(), 600)
    assert feed.poll() is None
    wait_for(lambda: server.query("kmstream:fault") and not server.query(others), 120)
    wait_for(lambda: server.query("rate(kmstream_daemon_events_total[5m]) > 0"), 120)  # two scrapes
    viewer = Viewer(server)
    shown = {
        title: (viewer.table if "transformations" in panel else viewer.series)(title)
        for title, panel in PANELS.items()
    }
    assert {title for title, values in shown.items() if not values} <= {
        "Alarm load",  # on the sample clock it has only hints
        "Challengers",
        "Delay by kind of change",
        "Detector failures",
        "Dropped samples",
        "Gaps in sources",
        "Refused and repeated",
        "Silent sensors",
        "Sources",
    }

    def stop(process):
        process.terminate()
        assert process.wait(120) == 0

    def counted():
        """The review of the history is made in the background, and may lag."""
        document = scores(authorization=f"Bearer {token}").json()
        return {key: document[key] for key in document.keys() - set(Review._fields)}

    stop(feed)
    before = counted()
    stop(daemon)
    assert list(stack.root.glob("var/lib/kmstream/kernels/**/*.kernel"))
    start_daemon()
    assert counted() == before
    assert before["detectors"]
