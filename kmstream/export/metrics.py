"""The collector's metrics, each with the place of its value in the JSON.

UNIT stands for "samples" or "seconds". A late label can lower any count of runs, so all of
those are gauges.
"""

from typing import NamedTuple


class Definition(NamedTuple):
    name: str  # after "kmstream_"; a counter's ends in "_total"
    path: str
    meaning: str


def _definitions(table: str) -> list[Definition]:
    return [Definition(*line.split(maxsplit=2)) for line in table.strip().splitlines()]


# By detector. Each also comes with the prefixes recent_, group_ and group_recent_.
SCORES = _definitions("""
arl_UNIT arl.mean KM-ARL, the mean run until a false alarm; a lower bound while its tail is above 0.
arl_low_UNIT arl.ci.0 Lower 95% limit of the KM-ARL.
arl_high_UNIT arl.ci.1 Upper 95% limit of the KM-ARL, as far as its horizon.
arl_horizon_UNIT arl.horizon The longest clean run.
arl_tail_ratio arl.tail Share of clean runs that outlast the horizon.
arl_floor_UNIT arl.floor The whole ARL is confidently above this.
arl_ceiling_UNIT arl.ceiling The whole ARL is confidently below this.
arl_extrapolated_UNIT arl.extrapolated.mean The ARL with a constant hazard beyond the data.
arl_extrapolated_low_UNIT arl.extrapolated.ci.0 Lower 95% limit of the extrapolated ARL.
arl_extrapolated_high_UNIT arl.extrapolated.ci.1 Upper 95% limit of the extrapolated ARL.
arl_constant_hazard arl.extrapolated.constant_hazard 0 if the hazard is plainly not constant.
arl_dependence_low_UNIT arl.dependence_range.0 The lowest KM-ARL under dependent censoring.
arl_dependence_high_UNIT arl.dependence_range.1 The highest KM-ARL under dependent censoring.
mtbfa_UNIT mtbfa.mean Clean time watched, divided by false alarms.
mtbfa_low_UNIT mtbfa.ci.0 Lower 95% limit of the MTBFA.
mtbfa_high_UNIT mtbfa.ci.1 Upper 95% limit of the MTBFA.
add_UNIT add.mean KM-ADD, the mean delay of detection; a lower bound while its tail is above 0.
add_low_UNIT add.ci.0 Lower 95% limit of the KM-ADD.
add_high_UNIT add.ci.1 Upper 95% limit of the KM-ADD, as far as its horizon.
add_horizon_UNIT add.horizon The longest delay watched.
add_tail_ratio add.tail Share of delays that outlast the horizon.
add_dependence_low_UNIT add.dependence_range.0 The lowest KM-ADD under dependent censoring.
add_dependence_high_UNIT add.dependence_range.1 The highest KM-ADD under dependent censoring.
pfa_ratio pfa The chance that a run ends in a false alarm before a change comes.
detected_within_deadline_ratio detected_within Share of changes detected within the deadline.
false_alarms false_alarms Alarms in clean runs.
censored_runs arl.censored Clean runs with no false alarm, open ones included.
detections detections Changes detected.
misses misses Changes missed.
censored_delays add.censored Changes not detected: those missed, and those still open.
""")

# By detector and kind of change, with the same prefixes.
KINDS = _definitions("""
kind_add_UNIT mean KM-ADD of one kind of change.
kind_add_low_UNIT ci.0 Lower 95% limit of one kind's KM-ADD.
kind_add_high_UNIT ci.1 Upper 95% limit of one kind's KM-ADD, as far as its horizon.
kind_add_tail_ratio tail Share of one kind's delays that outlast the horizon.
""")

# By detector, for all streams and all time.
DETECTORS = _definitions("""
pending_alarms pending_alarms Alarms that label_delay still holds back.
detector_failures_total failures How often the detector raised an exception.
""")

# With no label.
MONITOR = _definitions("""
samples_total samples Samples taken, missing ones included.
missing_samples_total missing Samples that were None, NaN or infinite.
dropped_samples_total dropped Samples dropped for being older than their stream's last.
streams streams Open streams.
ended_streams_total ended Streams ended.
pending_UNIT pending What was watched, but label_delay still holds back.
window_UNIT settings.window What the recent metrics cover.
arl_target_UNIT recommendation.min_arl The least acceptable ARL of one stream.
add_target_UNIT questions.max_add The longest acceptable ADD.
deadline_UNIT questions.deadline The deadline for detecting a change.
""")

# By detector; also with the prefix recent_.
RECOMMENDED = Definition("recommended", "", "1 for the quickest detector that meets the target.")

# By detector and point, for all streams and all time: the curve's name, its ages and its levels.
CURVES = {
    curve: (
        Definition(f"{curve}_age_UNIT", "", f"The age of a point on the {runs} survival curve."),
        Definition(f"{curve}_survival_ratio", "", f"Share of {runs} that outlast a point's age."),
    )
    for curve, runs in [("clean", "clean runs"), ("delay", "delays")]
}
