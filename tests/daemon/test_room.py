"""A daemon on a small file system that really fills. Each case runs in a mount namespace."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from kmstream.daemon.intake.events import Refusal
from kmstream.monitor import tracker_of
from tests.servers import wait_for

pytestmark = pytest.mark.slow

ROWS, WIDTH = 200, 100  # a request has 160 kB of numbers, which do not compress


def started(disk):
    keys = {"listen": "127.0.0.1:0", "state": str(disk / "state"), "checkpoint_every": 0.05}
    return Daemon(load(None, keys | {"detectors": "CUSUM"}), {"never": _Quiet()})


class _Quiet:
    drift_detected = False

    def update(self, x):
        pass


def is_taken(daemon):
    rows = (
        np.random.default_rng(tracker_of(daemon.monitor).sample_count)
        .normal(size=(ROWS, WIDTH))
        .tolist()
    )
    try:
        return daemon.submit({"stream": "a", "value": row} for row in rows)
    except Refusal:
        return False


def kept(disk):
    return sorted(pq.read_table(disk / "state" / "samples")["number"].to_pylist())


def fill(path, size):
    with path.open("ab", buffering=0) as file, suppress(OSError):
        for _ in range(size // 4096):
            file.write(bytes(4096))


def another_program_fills_it(disk):
    with started(disk) as daemon:
        assert all(is_taken(daemon) for _ in range(30))

        def is_refused():
            fill(disk / "other", 2**25)
            return not is_taken(daemon)

        wait_for(is_refused)
        wait_for(lambda: daemon._writer.checkpointer.failures > 2 and is_refused())
        (disk / "other").unlink()
        wait_for(lambda: is_taken(daemon))
    assert kept(disk) == list(range(tracker_of(daemon.monitor).sample_count))


def the_samples_outgrow_it(disk):
    with started(disk) as daemon:
        for _ in range(200):
            wait_for(lambda: is_taken(daemon))
    numbers = kept(disk)
    assert numbers == list(range(numbers[0], 200 * ROWS))
    assert len(numbers) > 10 * ROWS


def the_samples_outgrow_what_others_leave(disk):
    fill(disk / "other", 8 * 2**20)
    the_samples_outgrow_it(disk)


@pytest.mark.parametrize(
    ("case", "size"),
    [
        (another_program_fills_it, "64m"),
        (the_samples_outgrow_it, "24m"),
        (the_samples_outgrow_what_others_leave, "24m"),
    ],
)
def test_ingest_goes_on_with_the_samples_that_there_is_room_for(case, size, tmp_path):
    script = f'mount -t tmpfs -o size={size} small "$0" && exec "$@"'
    mounted = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    root = Path(__file__).parents[2]
    command = [*mounted, sys.executable, "-m", "tests.daemon.test_room", case.__name__]
    subprocess.run([*command, tmp_path], check=True, cwd=root)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
