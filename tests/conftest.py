import os
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--write-guides", action="store_true", help="write their transcripts anew")


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    """A token in the developer's own environment would lock the tests' daemons."""
    monkeypatch.delenv("KMSTREAM_TOKEN", raising=False)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and expected values that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared")
    return folder


@pytest.fixture(scope="session")
def program():
    """Finds a program by name, or skips the test."""

    def find(name):
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
        return shutil.which(name, path=path) or pytest.skip(f"needs {name}")

    return find


@pytest.fixture(scope="session")
def free_port():
    def pick():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return pick


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    """A test that needs another program is slow. Those go first, so the workers end together."""
    for item in items:
        if "program" in getattr(item, "fixturenames", ()):
            item.add_marker("slow")
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):  # only xdist's controller sees every result
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter.stats.get("skipped"):
        reporter.write_line("\nA skipped test fails in CI.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
