"""PromQL for the panels, in terms of the dashboard's variables."""

# Scores of two instances cannot be added or averaged, so the dashboard shows one at a time.
INSTANCE = 'job="$job", instance="$instance"'
CHOSEN = 'detector=~"$detector"'
FOCUS = 'detector="$focus"'


def metric(name, *matchers):
    return f"kmstream_{name}{{{', '.join([INSTANCE, *matchers])}}}"


def rate(name, *matchers):
    return f"rate({metric(name, *matchers)}[$__rate_interval])"


def score(name, detectors=CHOSEN, by="detector"):
    """Of the chosen group. For "All", $group matches only series with no group: the pooled ones."""
    names = f'__name__=~"kmstream_(group_)?{name}"'
    return f'max by ({by}) ({{{names}, {INSTANCE}, group=~"$group", {detectors}}})'


def labelled(expression, label, text):
    return f'label_replace({expression}, "{label}", "{text}", "", "")'
