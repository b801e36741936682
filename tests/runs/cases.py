"""Streams, rules and ways to feed them, for Hypothesis to draw and to shrink."""

import pickle
from typing import NamedTuple

from hypothesis import strategies as st

from tests.oracle import Case, mark

RULES = st.fixed_dictionaries(
    {
        "changes": st.sampled_from(["fault", "shift"]),
        "runs": st.sampled_from(["all", "all", "all", "first"]),
        "max_delay": st.none() | st.integers(0, 5),
        "settle": st.sampled_from([0, 0, 1, 3]),
        "lead": st.sampled_from([0, 0, 1, 3, 8]),
        "skip": st.sampled_from([0, 0, 0, 2, 7]),
    }
)

# A spell is a number of like samples, with the labels at the first of them.
_SPELLS = st.tuples(
    st.integers(1, 5),
    st.sampled_from(["quiet", "loud", "quiet", "loud", "missing"]),
    st.sampled_from(["", "", "", "change", "recovery", "change", "recovery", "change recovery"]),
)


@st.composite
def cases(draw, most=14):
    case, least = Case(0), draw(st.integers(1, most))
    for length, sample, labels in draw(st.lists(_SPELLS, min_size=least, max_size=most)):
        indices = range(case.length, case.length + length)
        case.alarms += indices if sample == "loud" else []
        case.missing += indices if sample == "missing" else []
        case.changes += indices[:1] if "change" in labels else []
        case.recoveries += indices[:1] if "recovery" in labels else []
        case.length += length
    case.changes += [case.length + n for n in draw(st.sets(st.integers(0, 3), max_size=1))]
    return case


FLEETS = st.lists(cases(), min_size=1, max_size=3)


class Play(NamedTuple):
    cases: list
    samples: list  # interleaved, each with its stream
    chores: list  # after how many samples, what to do, and its arguments

    def on(self, monitor):
        done = 0
        for number, (due, what, *arguments) in enumerate([*self.chores, (10**9, "nothing")]):
            batch, done = self.samples[done:due], due
            if number % 2:
                monitor.update_many([stream for stream, _ in batch], [x for _, x in batch])
            else:
                for stream, x in batch:
                    monitor.update(stream, x)
            match what:
                case "read":
                    monitor.snapshot()
                case "pickle":
                    monitor = pickle.loads(pickle.dumps(monitor))
                case "mark":
                    mark(monitor, *arguments)
                case "mark_many":
                    monitor.mark_many(*([argument] for argument in arguments))
                case "unmark":
                    monitor.unmark(*arguments)
                case "share":
                    monitor.mark_incident(*arguments)
                case "unshare":
                    monitor.withdraw_incident(["*"], *arguments)
        return monitor


@st.composite
def plays(draw):
    """Batches of samples, with labels at any time, twice, or wrong and withdrawn, and reads."""
    fleet = draw(FLEETS)
    paces = [draw(st.tuples(st.integers(0, 20), st.integers(1, 3))) for _ in fleet]
    timed = [
        (start + index * step, stream, x)
        for stream, (case, (start, step)) in enumerate(zip(fleet, paces, strict=True))
        for index, x in enumerate(case.samples())
    ]
    moments, chores = st.integers(0, len(timed) * 5 // 4), []
    ways = st.sampled_from([["mark"], ["mark"], ["mark_many"], ["mark", "mark_many"]])
    for stream, case in enumerate(fleet):
        for label in case.labels():
            chores += [(draw(moments), way, stream, *label) for way in draw(ways)]
        wrong = draw(st.sets(st.integers(0, case.length), max_size=2))
        for at in sorted(wrong - {*case.changes, *case.recoveries}):
            first, second = sorted([draw(moments), draw(moments)])
            chores += [(first, "mark", stream, at, at % 3 > 0), (second, "unmark", stream, at)]
    every = draw(st.sampled_from([1000, 7, 3, 1]))
    chores += [(moment, "read") for moment in range(0, len(timed) + every, every)]
    chores += [(moment, "pickle") for moment in draw(st.lists(moments, max_size=1))]
    samples = [(stream, x) for _, stream, x in sorted(timed, key=lambda sample: sample[:2])]
    return Play(fleet, samples, sorted(chores, key=lambda chore: chore[0]))
