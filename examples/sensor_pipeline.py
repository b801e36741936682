"""kmstream inside a sensor pipeline. While it runs, for a minute, the scores are at /metrics.

python examples/sensor_pipeline.py [PORT]
curl -s 127.0.0.1:9750/metrics | grep ^kmstream_arl_samples
"""

import sys
import time

import kmstream as km


def readings():
    """Stands in for your pipeline: a sensor, its value, and whether a fault begins or ends here."""
    fleet = km.simulate.Fleet(20, hazard=0.002, fault=50, seed=0)
    for _ in range(3000):
        tick = fleet.take(1)
        labels = {sensor: label for sensor, label, _ in tick.labels}
        for sensor, value in enumerate(tick.values):
            yield f"pump-{sensor}", value, labels.get(sensor)
        time.sleep(0.02)


monitor = km.Monitor({"cusum": km.detectors.CUSUM(mean=0, std=1, threshold=4, side="upper")})
with km.serve_metrics(monitor, port=int(sys.argv[1]) if sys.argv[1:] else 9750):
    for sensor, value, label in readings():
        if label == "change":
            monitor.mark_change(sensor)
        elif label == "recovery":
            monitor.mark_recovery(sensor)
        if monitor.update(sensor, value):
            print("alarm on", sensor)
print(monitor.snapshot())
