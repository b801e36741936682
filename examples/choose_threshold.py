"""Finds the quickest threshold with at most one false alarm in 500 samples, from late labels.

python examples/choose_threshold.py
"""

import kmstream as km

cusum = km.detectors.CUSUM(mean=0, std=1, side="upper")
monitor = km.Monitor(km.sweep(cusum, threshold=[2, 3, 4, 5, 6, 7]))
fleet = km.simulate.Fleet(200, hazard=0.0005, fault=100, seed=0)

labels = []
for _ in range(10):
    batch = fleet.take(1000)
    monitor.update_many(batch.streams, batch.values)
    labels += batch.labels

print("Until a label says otherwise, every alarm is false:")
print(monitor.snapshot(), km.recommend(monitor.snapshot(), min_arl=500), sep="\n")

for stream, label, at in labels:
    if label == "change":
        monitor.mark_change(stream, at)
    else:
        monitor.mark_recovery(stream, at)

print("\nWith the faults labelled:")
choice = km.recommend(monitor.snapshot(), min_arl=500)
print(monitor.snapshot(), choice, sep="\n")
