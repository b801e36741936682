"""Scores two alerting rules from their log and a list of incidents, with no samples.

python examples/outside_alarms.py
"""

from datetime import datetime

import kmstream as km

# A made-up month.
WATCHED = datetime(2026, 3, 1), datetime(2026, 3, 31)
ALERTS = [
    ("boiler", "too-hot", datetime(2026, 3, 5)),
    ("boiler", "too-hot", datetime(2026, 3, 11, 8, 10)),
    ("boiler", "rising", datetime(2026, 3, 11, 8, 45)),
    ("boiler", "too-hot", datetime(2026, 3, 11, 9)),  # a repeat inside an incident: not false
    ("boiler", "too-hot", datetime(2026, 3, 24)),
    ("chiller", "too-hot", datetime(2026, 3, 9)),
    ("chiller", "rising", datetime(2026, 3, 14)),
    ("chiller", "too-hot", datetime(2026, 3, 20, 14, 30)),
]
INCIDENTS = [
    ("boiler", datetime(2026, 3, 11, 8), datetime(2026, 3, 11, 12)),
    ("chiller", datetime(2026, 3, 20, 14), datetime(2026, 3, 20, 16)),
]

rules = {"too-hot": km.External(), "rising": km.External()}
monitor = km.Monitor(rules, clock="time", max_gap="1h")
for machine in ["boiler", "chiller", "dryer"]:  # the dryer never alerted, and that counts too
    monitor.record(machine, {}, watched=WATCHED)
for machine, rule, time in ALERTS:
    monitor.record(machine, {rule: [time]})
for machine, start, end in INCIDENTS:
    monitor.mark_change(machine, start)
    monitor.mark_recovery(machine, end)
print(monitor.snapshot())
