import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kmstream import Snapshot
from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from tests.servers import Client

# It alarms at once on a sample above 4.5, and on nothing near 0.
CHART = "CUSUM:mean=0:std=1"


class DaemonClient(Client):
    def send_events(self, *events, key=None):
        body = "\n".join(map(json.dumps, events))
        headers = {"idempotency-key": key} if key else {}
        return self.post("/v1/events", content=body, headers=headers)

    def snapshot(self):
        return Snapshot.loads(self.get("/v1/snapshot").content)

    def health(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        wanted = f"kmstream_daemon_{name}", labels
        return next((s.value for s in samples if (s.name, s.labels) == wanted), None)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def configure(folder):
    """Keys are written with __ for the dot."""

    def make(**keys):
        keys = {"listen": "127.0.0.1:0", "state": str(folder), "detectors": CHART} | keys
        return load(None, {key.replace("__", "."): value for key, value in keys.items()})

    return make


@pytest.fixture
def serving(configure):
    """A daemon in this process, as a client with the daemon in `.daemon`."""

    @contextmanager
    def start(templates=None, **keys):
        with Daemon(configure(**keys), templates) as daemon, DaemonClient(daemon.url) as client:
            client.daemon = daemon
            yield client

    return start


@pytest.fixture
def spawn(folder):
    """`kmstream serve` in a process of its own, as a client with the process in `.process`."""
    with ExitStack() as stack:

        def start(*flags, before="", detector=CHART):
            code = f"{before}\nfrom kmstream.cli import main\nmain()"
            usual = ["--listen", "127.0.0.1:0", "--state", folder]
            if detector:
                usual += ["--detector", detector]
            command = [sys.executable, "-c", code, "serve", *usual, *flags]
            process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            lines = []
            for line in process.stderr:
                if "serving " in line:
                    url = line.split("serving ")[1].split(",")[0]
                    client = stack.enter_context(DaemonClient(url))
                    client.process = process
                    return client
                lines.append(line)
            raise RuntimeError(f"exit code {process.wait()}: {''.join(lines)}")

        yield start
