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
    unseen,
    words,
)
from deploy.grafana.queries import CHOSEN, FOCUS, INSTANCE, labelled, metric, score

_AT_LEAST = words("about", "at least")


def overview():
    pick = " or on () ".join(
        [
            f"{metric('recommended')} == 1",
            f'label_replace({metric("candidate")} == 1, "detector", "None; unproven: $1", '
            '"detector", "(.*)")',
            labelled(metric("arl_target_$unit"), "detector", "None: the data cannot tell yet"),
            labelled("vector(0)", "detector", "None: min_arl is not set"),
        ]
    )
    yield (
        figures(
            "Recommended",
            "The quickest detector that is shown to keep the ARL's target and to beat chance, over "
            "all groups together; or else the best by the estimates alone.",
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
    own = f"max by (group, detector) ({metric('group_recommended')}) == 1"
    none = f"max by (group) ({metric('group_recommended')}) == 0"
    yield (
        figures(
            "Groups that miss the target",
            "Where the pick for all streams is too noisy, and the detector to use there.",
            {"{{group}}: {{detector}}": f"{own} or {labelled(none, 'detector', 'none proven')}"},
            "none",
        )
        .text_mode("name")
        .no_value("None")
        .span(24)
        .height(3)
    )
    yield _challengers()


def _challengers():
    def of(series):
        return f"max by (detector) ({metric(series)})"

    waited = of("challenger_undetected_$unit")
    listed = f"({waited} or {of('in_use')} == 1)"
    panel = columns(
        "Challengers",
        "The detector in use and its most promising challengers. Each figure is a challenger's "
        "less that of the one in use, on what both watched, so below 0 is better; low and high are "
        "95% limits. The verdict also allows for the number of challengers and for every look.",
        {
            "Verdict": f"({of('better_than_in_use')} + 2 * {of('in_use')}) and {listed}",
            "Undetected ($unit)": waited,
            "low ($unit)": of("challenger_undetected_low_$unit"),
            "high ($unit)": of("challenger_undetected_high_$unit"),
            "False alarms a million $unit": f"1e6 * {of('challenger_false_alarm_rate')}",
        },
        ["detector"],
    )
    style(panel, "^Verdict$", mappings=words("not shown better", "shown better", "in use"))
    return panel.no_value("-").height(6)


def _tradeoff():
    arl, waited = score("arl_cautious_$unit"), score("undetected_$unit")
    floor, missed = score("arl_floor_$unit"), score("misses")
    # A detector with no false alarm has no ARL, and stands beyond all that have one.
    placed = f"({arl} or 0 * {floor} + 2 * scalar(max({arl} or {floor})))"
    marks = {
        "estimate": arl,
        "no false alarm": f"{floor} unless {arl}",
        "missed changes": f"{missed} > 0",
        "recommended": f"max by (detector) ({metric('recommended')}) == 1",
        "candidate": f"max by (detector) ({metric('candidate')}) == 1",
    }
    zeros = " or ".join(labelled(f"0 * ({query})", "mark", mark) for mark, query in marks.items())
    chance = score("undetected_by_chance_$unit")

    def marked(values, others, bound):
        line = labelled(f"{bound} and {chance}", "mark", "chance")
        return f"({values} and {others}) + on (detector) group_right () ({zeros}) or {line}"

    nothing = "No change has been labelled yet"
    panel = scatter(
        "Trade-off",
        "A point for each detector: point at it for its name. To the right, false alarms are "
        "rarer; lower down, changes are found sooner, and a miss costs the whole horizon. Alarms "
        "that ignore the signal can reach the grey line, so a point on or above it is no better "
        "than chance. A red ring marks misses, a green one the recommended detector, and a yellow "
        "one the unproven candidate. Hollow points at the right have had no false alarm.",
        {
            "ARL ($unit)": marked(placed, waited, arl),
            "undetected ($unit)": marked(waited, placed, chance),
        },
        ["mark", "detector"],
        split="mark",
        order="Value #A",
        nothing=nothing,
    ).show("points")
    logarithmic = {"type": "log", "log": 10}
    style(panel, "^ARL", scaleDistribution=logarithmic, axisLabel="ARL: run until a false alarm")
    style(panel, "^undetected", color=color("blue"), min=0, axisLabel="time undetected")
    style(panel, "^undetected.* no false alarm$", fillOpacity=0)
    line = {"show": "points+lines", "lineStyle": DASHED, "pointSize.fixed": 3}
    style(panel, "^undetected.* chance$", color=color("#8e8e8e"), **line)
    for mark, shade, size in [
        ("missed changes", "red", 16),
        ("recommended", "green", 24),
        ("candidate", "yellow", 24),
    ]:
        ring = {"color": color(shade), "fillOpacity": 0, "pointSize.fixed": size}
        style(panel, f"^undetected.* {mark}$", **ring)
    return unseen(panel, nothing)


def _scores():
    panel = columns(
        "Scores",
        "ARL: the mean run until a false alarm. ADD: the mean delay from a change to its alarm. "
        'Each is "at least" its number while some runs have outlasted all that was watched, '
        "or some changes were missed. Undetected: the mean delay where a miss costs the whole "
        "horizon. In alarm: the share of normal time under a standing alarm. Low "
        "and high are 95% limits for the true value, so both may lie above a lower bound; an "
        "empty high is unbounded. MTBFA: clean time watched, divided by false alarms. PFA: the "
        "chance of a false alarm before a change.",
        {
            "ARL is": score("arl_lower_bound"),
            "ARL ($unit)": score("arl_$unit"),
            "ARL low ($unit)": score("arl_floor_$unit"),
            "ARL high ($unit)": score("arl_ceiling_$unit"),
            "MTBFA ($unit)": score("mtbfa_$unit"),
            "ADD is": score("add_lower_bound"),
            "ADD ($unit)": score("add_$unit"),
            "ADD low ($unit)": score("add_low_$unit"),
            "ADD high ($unit)": f"{score('add_high_$unit')} and {score('add_lower_bound')} == 0",
            "Undetected ($unit)": score("undetected_$unit"),
            "Beats chance": score("beats_chance"),
            "In alarm": f"{score('time_in_alarm_ratio')} > 0",
            "PFA": score("pfa_ratio"),
            "False alarms": score("false_alarms"),
            "Detections": score("detections"),
            "Early": f"{score('early')} > 0",
            "Misses": score("misses"),
        },
        ["detector"],
    ).min_width(90)
    style(panel, "^detector$", minWidth=260)
    style(panel, "^(PFA|In alarm)$", unit=PERCENT)
    style(panel, "^Beats chance$", mappings=words("not shown", "yes"))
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

    mean, bound = of("$unit"), of("lower_bound")
    if name == "arl":
        low, high = of("floor_$unit"), of("ceiling_$unit")
    else:
        low, high = of("low_$unit"), f"{of('high_$unit')} and {bound} == 0"
    panel = lines(
        f"{name.upper()}, {title}",
        f"{meaning} The line is dashed while it is only a lower bound. The grey lines are 95% "
        "limits for the true value; where the upper one is absent, the data set no limit.",
        {
            "estimate ($unit)": f"{mean} and {bound} == 0",
            "at least ($unit)": f"{mean} and {bound} > 0",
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
            order="point",
            nothing="No runs yet",
        ).show("points+lines")
        style(panel, "^age", min=0, axisLabel="age")
        dots = {"pointSize.fixed": 3}
        style(panel, "^share", unit=PERCENT, min=0, max=1, axisLabel=axis, **dots)
        yield unseen(panel, "No runs yet")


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
    mean, bound = (
        score(f"kind_add_{suffix}", by="detector, kind") for suffix in ("$unit", "lower_bound")
    )
    kinds = columns(
        "Delay by kind of change",
        "The mean delay from a change to its alarm, for each kind that labels have named.",
        {"ADD is": bound, "ADD ($unit)": mean},
        ["detector", "kind"],
    )
    yield style(kinds, " is$", mappings=_AT_LEAST).height(7)
    load = columns(
        "Alarm load",
        "Of the detectors worth a look, over their history: alarms that chatter (3 in a minute) "
        "or have stood for over a day, floods (over 10 in 10 minutes), and the most alarms "
        "in 10 minutes. A lead or settle is one that would cover false alarms that crowd just "
        "before changes or just after recoveries.",
        {
            name: f"max by (detector) ({metric(series, CHOSEN, *matchers)})"
            for name, (series, *matchers) in {
                "Chattering": ["chattering_alarms"],
                "Stale": ["stale_alarms"],
                "Floods": ["alarm_floods"],
                "Peak": ["peak_alarms"],
                "Try lead ($unit)": ["suggested_$unit", 'setting="lead"'],
                "Try settle ($unit)": ["suggested_$unit", 'setting="settle"'],
            }.items()
        },
        ["detector"],
    )
    yield load.no_value("-").height(7)
