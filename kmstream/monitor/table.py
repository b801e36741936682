"""Every score and count that is shown. Rows, JSON, Prometheus and text all read these entries.

To add one, give `Scores` or `Snapshot` the attribute, and list it here.
"""

from typing import Literal, NamedTuple

Form = Literal["estimate", "interval", "limits", "length", "share", "count", "counter", "flag"]


class Entry(NamedTuple):
    """`name` is the attribute, the row's key, the JSON's key and the stem of the metric.

    A "counter" never falls. A late label can lower any count of runs, so those are not counters.
    """

    name: str  # a dot reaches into an attribute; it nests in JSON, and is "_" elsewhere
    form: Form
    meaning: str
    header: str = ""  # without one, text leaves it out
    shown: Literal["always", "if any", "details"] = "details"  # the first two, in the main table
    limits: str = ""  # the attribute that text shows beside it, as its 95% range
    asks: str = ""  # the attribute is a method, called with the answer to this question
    place: str = ""  # in the JSON, if not `name`
    metric: str | None = ""  # the stem, if not `name`; None for no metric


# fmt: off
# By detector, for all streams and each group, for all time and the recent window.
SCORES = [
    Entry("arl", "estimate", "KM-ARL, the mean run until a false alarm.", "ARL", "always",
          limits="arl_limits"),
    Entry("arl.se", "length", "The KM-ARL's standard error.", metric=None),
    Entry("arl.censored", "count", "Clean runs with no false alarm, open ones included.",
          metric="censored_runs"),
    Entry("arl_floor", "length", "The whole ARL is confidently above this.", place="arl.floor"),
    Entry("arl_ceiling", "length", "The whole ARL is confidently below this.", place="arl.ceiling"),
    Entry("arl.extrapolated", "interval", "The ARL with a constant hazard beyond the data.",
          "extrapolated"),
    Entry("arl_constant_hazard", "flag", "0 if the hazard is plainly not constant.",
          place="arl.extrapolated.constant_hazard"),
    Entry("arl_dependence", "limits", "The KM-ARL under dependent censoring.", "ARL if tau ±{}",
          asks="tau", place="arl.dependence_range"),
    Entry("mtbfa", "interval", "Clean time watched, divided by false alarms.", "MTBFA", "always"),
    Entry("add", "estimate", "KM-ADD, the mean delay of detection.", "ADD", "always",
          limits="add.ci"),
    Entry("add.se", "length", "The KM-ADD's standard error.", metric=None),
    Entry("add.censored", "count", "Changes not detected: those missed, and those still open.",
          metric="censored_delays"),
    Entry("add_dependence", "limits", "The KM-ADD under dependent censoring.", "ADD if tau ±{}",
          asks="tau", place="add.dependence_range"),
    Entry("pfa", "share", "The chance that a run ends in a false alarm before a change.", "PFA"),
    Entry("lb_arl", "length", "Mean false-alarm time in unchanged streams.", "LB-ARL", metric=None),
    Entry("naive_arl", "length", "Mean false-alarm time in all streams.", metric=None),
    Entry("lb_add", "length", "Mean delay of the detected changes.", "LB-ADD", metric=None),
    Entry("false_alarms", "count", "Alarms in clean runs.", "false", "always"),
    Entry("detections", "count", "Changes detected.", "detected", "always"),
    Entry("misses", "count", "Changes missed.", "missed", "always"),
    Entry("early", "count", "Changes detected in their lead.", "early", "if any"),
    Entry("time_in_alarm", "share", "Share of normal time for which an alarm stood.", "in alarm",
          "if any"),
    Entry("detected_within", "share", "Share of changes detected within the deadline.",
          "within {}", "always", asks="deadline", metric="detected_within_deadline"),
]

# Like those, but their metrics are only for all streams and all time.
TOTALS = [
    Entry("pending_alarms", "count", "Alarms that label_delay holds back.", "pending", "if any"),
    Entry("failures", "counter", "How often the detector raised an exception.", "failures",
          "if any", metric="detector_failures"),
    Entry("too_late", "counter", "Labels older than the alarms that the detector remembered.",
          "labels too late", "if any", metric="labels_too_late"),
]

# Of a snapshot. Each header is a phrase, in the line that says what was watched.
COUNTS = [
    Entry("samples", "counter", "Samples taken, missing ones included."),
    Entry("missing", "counter", "Samples that were None, NaN or infinite.", "{} missing", "if any",
          metric="missing_samples"),
    Entry("dropped", "counter", "Samples dropped for being older than their stream's last.",
          "{} dropped as out of order", "if any", metric="dropped_samples"),
    Entry("streams", "count", "Open streams."),
    Entry("ended", "counter", "Streams ended.", metric="ended_streams"),
    Entry("pending", "length", "What was watched, but label_delay still holds back.",
          "{} waiting for labels", "if any"),
    Entry("waiting_labels", "count", "Labels that lie ahead of their stream's samples.",
          "labels waiting for samples: {}", "if any"),
    Entry("unended_incidents", "count", "Open streams that are in an incident with no end."),
    Entry("unended", "length", "Watched in incidents with no end, where no alarm is false.",
          "{} in incidents with no end", "if any"),
    Entry("settings.window", "length", "What the recent metrics cover.", metric="window"),
]
# fmt: on
