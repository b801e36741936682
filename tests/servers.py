"""Real servers on loopback, for the length of a `with` block."""

import json
import subprocess
import time
from contextlib import contextmanager

import httpx


def wait_for(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.05)
    return value


class Prometheus:
    def __init__(self, url):
        self.url = url

    def get(self, path, **params):
        answer = httpx.get(f"{self.url}/api/v1/{path}", params=params, trust_env=False).json()
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, promql):
        """Each series as (labels, value)."""
        found = self.get("query", query=promql)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def ready(self):
        try:
            return httpx.get(f"{self.url}/-/ready", trust_env=False).is_success
        except httpx.TransportError:
            return False


@contextmanager
def prometheus(binary, folder, port, targets=(), *, job=None, config=None, flags=()):
    """Scrapes `targets` ("127.0.0.1:PORT") as the job "kmstream", once a second.

    `job` and `config` add keys to that job and to the configuration. Data lie in `folder`/data.
    The first scrape comes some seconds after the start: use `wait_for`.
    """
    scrape = {"job_name": "kmstream", "static_configs": [{"targets": list(targets)}]} | (job or {})
    scrape.setdefault("scrape_interval", "1s")
    settings = {"global": {"evaluation_interval": "1s"}, "scrape_configs": [scrape]}
    (folder / "prometheus.yml").write_text(json.dumps(settings | (config or {})))
    command = [
        binary,
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        *flags,
    ]
    log, server = folder / "prometheus.log", Prometheus(f"http://127.0.0.1:{port}")
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            wait_for(lambda: process.poll() is not None or server.ready())
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            process.kill()
