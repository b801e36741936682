"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Option

Detectors = Annotated[
    list[str] | None,
    Option(
        "--detector",
        metavar="SPEC",
        help="A built-in name or an import path, then parameters; a list sweeps, as in "
        "river.drift.PageHinkley:threshold=20,50. Repeatable.",
    ),
]

Where = Annotated[
    list[str] | None,
    Option(metavar="CONDITION", help="Only such rows, as in Validity=1. Repeatable."),
]
RepeatedHour = Annotated[
    Literal["first", "second"] | None,
    Option(help="Which of autumn's two equal hours is meant, where the rows' order cannot tell."),
]

Changes = Annotated[
    Literal["fault", "shift"] | None,
    Option(help="A fault (the default) lasts until its recovery; a shift until it is detected."),
]
Runs = Annotated[
    Literal["all", "first"] | None,
    Option(help="Follow each stream throughout (the default), or to its first alarm."),
]
MaxDelay = Annotated[
    str | None, Option(metavar="LENGTH", help="A change not detected within this is missed.")
]
Settle = Annotated[
    str | None,
    Option(metavar="LENGTH", help="This much after a return to normal counts for nothing."),
]
Lead = Annotated[
    str | None, Option(metavar="LENGTH", help="An alarm this much before a change detects it.")
]
Skip = Annotated[
    str | None, Option(metavar="LENGTH", help="Leave out this much of each stream's start.")
]
MaxGap = Annotated[
    str | None, Option(metavar="LENGTH", help="On the time clock, a longer silence is an outage.")
]
Window = Annotated[
    str | None, Option(metavar="LENGTH", help="Also estimate from only the last LENGTH watched.")
]
LabelDelay = Annotated[
    str | None, Option(metavar="LENGTH", help="Count only what is older than this.")
]

MinArl = Annotated[
    str | None,
    Option(metavar="LENGTH", help="Recommend the quickest detector with this ARL, such as 30d."),
]
Fleet = Annotated[
    bool, Option("--fleet", help="--min-arl is for all streams together, not for each.")
]
Deadline = Annotated[
    str | None, Option(metavar="LENGTH", help="Show the share of changes detected within this.")
]
Tau = Annotated[
    float | None,
    Option(
        "--tau",
        metavar="TAU",
        help="Show the estimates' range if censoring depends on alarms by this Kendall's tau.",
    ),
]
Full = Annotated[bool, Option("--full", help="Show every setting and every score.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
