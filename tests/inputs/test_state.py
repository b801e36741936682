"""A state folder as tables. The tests of `evaluate` compare its scores with the daemon's."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from kmstream.inputs.state import OFFSET, SavedState


class Quiet:
    drift_detected = False

    def update(self, sample):
        pass


@pytest.mark.parametrize(
    ("samples", "sensors"),
    [
        ([{"flow": 1.5, "mode": "idle"}, None, {"heat": 2}], ["flow", "heat"]),
        ([[1, 2], None, [3, 4]], ["1", "2"]),
        ([1.5, None, 2], ["value"]),
    ],
)
def test_whole_samples_come_back_under_the_daemon_s_names(tmp_path, samples, sensors):
    folder, path = tmp_path / "state", tmp_path / "kept.parquet"
    config = load(None, {"listen": "127.0.0.1:0", "state": str(folder), "detectors": []})
    with Daemon(config, {"quiet": Quiet}) as daemon:
        for _ in range(2):
            daemon.submit({"stream": "a", "value": sample} for sample in samples)
            daemon.submit([{"stream": "a", "end": True}])
    state = SavedState(folder)
    assert state.holds_dicts == isinstance(samples[0], dict)
    columns, _ = state.write(path, whole=True)
    assert columns.values == sensors
    assert state.names == {"a": "a", "a (2)": "a"}
    assert state.samples_at(np.asarray(pq.read_table(path)[OFFSET])) == samples * 2
