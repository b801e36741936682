"""The rows about detectors."""

from deploy.grafana.panels import (
    DASHED,
    PERCENT,
    color,
    columns,
    figures,
    lines,
    scatter,
    style,
    words,
)
from deploy.grafana.queries import CHOSEN, FOCUS, INSTANCE, labelled, metric, score

_AT_LEAST = words("about", "at least")


def overview():
    pick = " or on () ".join(
        [
            f"{metric('recommended')} == 1",
            labelled(metric("arl_target_$unit"), "detector", "None: the data cannot tell yet"),
            labelled("vector(0)", "detector", "None: min_arl is not set"),
        ]
    )
    yield (
        figures(
            "Recommended",
            "The quickest detector whose ARL meets the target with 95% confidence, in all groups.",
            {"{{detector}}": pick},
            "none",
        )
        .text_mode("name")
        .span(9)
    )
    yield figures(
        "Targets",
        "The least ARL that is acceptable for one stream, and the longest ADD.",
        {"ARL ($unit)": metric("arl_target_$unit"), "ADD ($unit)": metric("add_target_$unit")},
    ).no_value("Not set")
    yield figures(
        "Waiting for labels",
        "What was watched but is not yet scored, because label_delay leaves time for its labels.",
        {"pending ($unit)": metric("pending_$unit")},
    ).span(4)
    firing = f'ALERTS{{{INSTANCE}, alertname=~"Kmstream.*", alertstate="firing"}}'
    yield (
        figures(
            "Alerts firing",
            "kmstream's alerts, if this Prometheus has the rules. See docs/deployment.md.",
            {
                "{{alertname}}": f"count by (alertname) ({firing}) or on () "
                + labelled("vector(0)", "alertname", "None")
            },
            "none",
        )
        .text_mode("name")
        .span(5)
    )
    yield _tradeoff().span(24)
    yield _scores()


def _tradeoff():
    arl, add = f"({score('arl_$unit')} > 0)", score("add_$unit")
    tails = f"({score('arl_tail_ratio')} + {score('add_tail_ratio')})"
    marks = {
        "estimate": f"{tails} == 0",
        "lower bound": f"{tails} > 0",
        "recommended": f"max by (detector) ({metric('recommended')}) == 1",
    }
    zeros = " or ".join(labelled(f"0 * ({it})", "mark", mark) for mark, it in marks.items())
    panel = scatter(
        "Trade-off",
        "A point for each detector: point at it for its name. To the right, false alarms are "
        "rarer; lower down, changes are found sooner. A hollow point is a lower bound, and the "
        "truth is further right or higher. A green ring marks the recommended detector.",
        {
            "ARL ($unit)": f"({arl} and {add}) + on (detector) group_right () ({zeros})",
            "ADD ($unit)": f"({add} and {arl}) + on (detector) group_right () ({zeros})",
        },
        ["mark", "detector"],
        split="mark",
    )
    panel.show("points").no_value("No change has been labelled yet")
    logarithmic = {"type": "log", "log": 10}
    style(panel, "^ARL", scaleDistribution=logarithmic, axisLabel="ARL: run until a false alarm")
    style(panel, "^ADD", color=color("blue"), min=0, axisLabel="ADD: delay of detection")
    style(panel, "^ADD.* lower bound$", fillOpacity=0)
    ring = {"color": color("green"), "fillOpacity": 0, "pointSize.fixed": 22}
    return style(panel, "^ADD.* recommended$", **ring)


def _scores():
    panel = columns(
        "Scores",
        "ARL: the mean run until a false alarm. ADD: the mean delay from a change to its alarm. "
        'Each is "at least" its number while some runs have outlasted all that was watched. Low '
        "and high are 95% limits for the true value, so both may lie above a lower bound; an "
        "empty high is unbounded. MTBFA: clean time watched, divided by false alarms. PFA: the "
        "chance of a false alarm before a change.",
        {
            "ARL is": f"{score('arl_tail_ratio')} > bool 0",
            "ARL ($unit)": score("arl_$unit"),
            "ARL low ($unit)": score("arl_floor_$unit"),
            "ARL high ($unit)": score("arl_ceiling_$unit"),
            "MTBFA ($unit)": score("mtbfa_$unit"),
            "ADD is": f"{score('add_tail_ratio')} > bool 0",
            "ADD ($unit)": score("add_$unit"),
            "ADD low ($unit)": score("add_low_$unit"),
            "ADD high ($unit)": f"{score('add_high_$unit')} and {score('add_tail_ratio')} == 0",
            "PFA": score("pfa_ratio"),
            "False alarms": score("false_alarms"),
            "Detections": score("detections"),
            "Misses": score("misses"),
        },
        ["detector"],
    ).min_width(90)
    style(panel, "^detector$", minWidth=260)
    style(panel, "^PFA$", unit=PERCENT)
    return style(panel, " is$", mappings=_AT_LEAST)


def over_time():
    for name, meaning in [
        ("arl", "The mean run until a false alarm."),
        ("add", "The mean delay from a change to its alarm."),
    ]:
        yield _band(name, "", "all time", meaning).no_value("No runs yet")
        yield _band(name, "recent_", "recent window", meaning).no_value("No window, or no runs")


def _band(name, period, title, meaning):
    def of(part):
        return score(f"{period}{name}_{part}", FOCUS)

    mean, tail = of("$unit"), of("tail_ratio")
    if name == "arl":
        low, high = of("floor_$unit"), of("ceiling_$unit")
    else:
        low, high = of("low_$unit"), f"{of('high_$unit')} and {tail} == 0"
    panel = lines(
        f"{name.upper()}, {title}",
        f"{meaning} The line is dashed while it is only a lower bound. The grey lines are 95% "
        "limits for the true value; where the upper one is absent, the data set no limit.",
        {
            "estimate ($unit)": f"{mean} and {tail} == 0",
            "at least ($unit)": f"{mean} and {tail} > 0",
            "low ($unit)": low,
            "high ($unit)": high,
            "target ($unit)": metric(f"{name}_target_$unit"),
        },
    )
    style(panel, "^(estimate|at least)", color=color("blue"), lineWidth=2)
    style(panel, "^(at least|target)", lineStyle=DASHED)
    style(panel, "^(low|high)", color=color("#8e8e8e"))
    style(panel, "^target", color=color("red"))
    style(panel, "^high$", fillBelowTo="low", fillOpacity=15)
    style(panel, r"^high \(samples\)$", fillBelowTo="low (samples)", fillOpacity=15)
    return panel.span(12).height(8)


def survival():
    for curve, title, axis, description in [
        ("clean", "Clean runs", "no false alarm yet", "clean runs that last beyond each age"),
        ("delay", "Delays", "not yet detected", "changes still undetected at each age"),
    ]:
        age, share = (
            f"max by (detector, point) ({metric(f'{curve}_{part}', CHOSEN)})"
            for part in ("age_$unit", "survival_ratio")
        )
        panel = scatter(
            title,
            f"The Kaplan-Meier share of {description}, over all groups and all time. The area "
            "under a curve is its mean, and a lower bound if the curve stops above 0.",
            {"age ($unit)": age, "share": share},
            ["detector", "point"],
            split="detector",
        )
        panel.show("points+lines").no_value("No runs yet")
        style(panel, "^age", min=0, axisLabel="age")
        dots = {"pointSize.fixed": 3}
        yield style(panel, "^share", unit=PERCENT, min=0, max=1, axisLabel=axis, **dots)


def outcomes():
    for title, description, query in [
        (
            "False alarms",
            "Alarms outside any labelled change, so far. A late label lowers the count.",
            score("false_alarms"),
        ),
        ("Misses", "Changes that ended or timed out with no alarm, so far.", score("misses")),
        (
            "Alarms waiting for labels",
            "Alarms in all groups that are not yet called true or false, because of label_delay.",
            metric("pending_alarms", CHOSEN),
        ),
    ]:
        yield lines(title, description, {"{{detector}}": query}).decimals(0)
    mean, tail = (score(f"kind_add_{it}", by="detector, kind") for it in ("$unit", "tail_ratio"))
    kinds = columns(
        "Delay by kind of change",
        "The mean delay from a change to its alarm, for each kind that labels have named.",
        {"ADD is": f"{tail} > bool 0", "ADD ($unit)": mean},
        ["detector", "kind"],
    )
    yield style(kinds, " is$", mappings=_AT_LEAST).height(7)
