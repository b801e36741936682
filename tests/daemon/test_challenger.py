"""The settings name the detector in use, and every output says when another is better."""

import numpy as np
import pytest

from kmstream.export import results
from tests.servers import wait_for

SWEEP = "CUSUM:mean=0:std=1:threshold=1,5"
NOISY, SOUND = (f"CUSUM(mean=0, std=1, threshold={threshold})" for threshold in (1, 5))


@pytest.mark.slow
def test_a_better_challenger_reaches_the_metrics_the_json_and_the_page(serving, monkeypatch):
    monkeypatch.setattr(results, "_REST", 0)
    monkeypatch.setattr(results, "_LEAST_REST", 0.2)
    rng, flag = np.random.default_rng(0), f'kmstream_better_than_in_use{{detector="{SOUND}"}}'
    with serving(detectors=SWEEP, targets__in_use=NOISY, targets__min_arl="100") as client:
        wait_for(lambda: f"{flag} 0.0" in client.get("/metrics").text)
        for pump in range(20):
            values = rng.normal(size=500) + 3 * (np.arange(500) >= 450)
            label = {"stream": pump, "label": "change", "at": 450}
            client.daemon.submit([label, *({"stream": pump, "value": value} for value in values)])
        wait_for(lambda: f"{flag} 1.0" in client.get("/metrics").text)
        challenge = client.get("/v1/scores").json()["challenge"]
        assert (challenge["in_use"], challenge["better"]) == (NOISY, SOUND)
        assert challenge["comparisons"][SOUND]["false_alarm_rate"]["ci"][1] < 0
        page = client.get("/page/overview").json()
    assert f"Better than the one in use: {SOUND}" in page["words"]["verdicts"]
    assert "--detector CUSUM:mean=0:std=1:threshold=5" in page["words"]["paste"]
    assert page["focus"] == NOISY


def test_a_name_that_no_detector_has_is_refused_with_the_nearest(serving):
    with (
        pytest.raises(ValueError, match=r"in_use: no detector is named.*std=1, threshold=5"),
        serving(detectors=SWEEP, targets__in_use="CUSUM(threshold=5)"),
    ):
        pass
