"""The tables and notes that the terminal, the report and the live page all show, as plain text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from kmstream.export.questions import (
    NO_QUESTIONS,
    Bootstraps,
    Detectors,
    Questions,
    Trouble,
    unit_of,
)
from kmstream.monitor import Scores, Snapshot
from kmstream.monitor.display import NOTHING, interval, mean, show
from kmstream.survival import Estimate, Interval, RiskSet, dependence_range

Block = dict[str, list[str]]  # columns that belong side by side: header -> one cell a detector

_ESTIMATES = ("ARL", "MTBFA", "ADD")
_FEW = 3  # streams or changes named in one cell
_NOTES = {
    "≥": "≥ A lower bound, as some runs outlasted the data; its interval is for the bound.",
    ">": "> No false alarm yet: this is the lower limit.",
    "!": "! The hazard is plainly not constant, so the extrapolation is unreliable.",
}


class Table(NamedTuple):
    title: str
    names: list[str]
    blocks: list[Block]
    folded: bool = False  # a page shows only its title at first
    prose: bool = False  # cells are phrases, not numbers


@dataclass(frozen=True)
class Summary:
    """Takes the arguments of `to_json`."""

    snapshot: Detectors
    questions: Questions = NO_QUESTIONS
    recent: Snapshot | None = None
    bootstrap: Bootstraps | None = None
    troubles: Mapping[str, Trouble] | None = None

    @property
    def unit(self) -> str:
        return unit_of(self.snapshot)

    def facts(self) -> str:
        """What was watched, in one line."""
        it, facts = self.snapshot, []
        if isinstance(it, Snapshot):
            facts = [f"{count(it.samples, 'sample')} on {count(it.streams + it.ended, 'stream')}"]
            facts += [f"{it.missing:,} missing"] * bool(it.missing)
            facts += [f"{it.dropped:,} dropped as out of order"] * bool(it.dropped)
            facts += [f"{self.length(it.pending)} waiting for labels"] * bool(it.pending)
            if self.recent and it.settings.window:
                facts.append(f"recent is the last {self.length(it.settings.window)}")
        facts += ["durations in samples"] * (self.unit == "samples")
        return "; ".join(facts)

    def verdicts(self) -> list[tuple[str, str]]:
        """The recommendation, and the recent one if it differs: each a headline and its reason."""
        pick = self.questions.recommendation(self.snapshot)
        if pick is None:
            return []
        headline = "No recommendation" if pick.name is None else f"Recommended: {pick.name}"
        lately = self.questions.recommendation(self.recent) if self.recent else None
        if lately is None or lately.name == pick.name:
            return [(headline, pick.reason + " Recent data agree." * bool(lately and pick.name))]
        later = f"From recent data: {'no recommendation' if lately.name is None else lately.name}"
        return [(headline, pick.reason), (later, lately.reason)]

    def tables(self) -> list[Table]:
        """The main table, and then whatever else there is."""
        snapshot, recent, names = self.snapshot, self.recent, list(self.snapshot)
        main, details = self._main(snapshot), list(self._details())
        if self.questions.min_arl is None:
            details.insert(0, self._extrapolated())
        else:  # a recommendation can rest on more than a lower bound shows
            main.insert(3, self._extrapolated())
        tables = [
            Table("", names, main),
            Table("Recent beside lifetime", names, self._beside(recent) if recent else []),
            Table("Details", names, details, folded=True),
            Table("ADD by kind of change", names, list(self._kinds()), folded=True),
        ]
        for group, detectors in getattr(snapshot, "groups", {}).items():
            blocks = self._main(detectors)
            if recent and (lately := recent.groups.get(group)):
                blocks.append({f"recent {key}": self._means(lately, key) for key in _ESTIMATES})
            tables.append(Table(f"Group {group}", names, blocks, folded=True))
        blocks = list(self._troubles())
        tables.append(Table("Where it went wrong", names, blocks, folded=True, prose=True))
        return [table for table in tables if table.blocks]

    def notes(self, tables: list[Table]) -> list[str]:
        """What the marks in these tables mean, and what a reader must not overlook."""
        blocks = [block for table in tables if not table.prose for block in table.blocks]
        text = "".join(cell for block in blocks for cells in block.values() for cell in cells)
        notes = [note for mark, note in _NOTES.items() if mark in text]
        if not any(len(it.delays) for it in self.snapshot.values()):
            notes.append("No labelled change was watched, so there is no ADD.")
        return notes + [
            f"{name} failed {count(it.failures, 'time')}, last with {it.error}"
            for name, it in self.snapshot.items()
            if it.failures
        ]

    def length(self, value: Any) -> str:
        return show(value, self.unit) + " samples" * (self.unit == "samples")

    def _main(self, detectors: Detectors) -> list[Block]:
        every, unit = list(detectors.values()), self.unit
        blocks = [
            self._estimates("ARL", [it.arl for it in every])
            | {"MTBFA": self._means(detectors, "MTBFA")},
            self._estimates("ADD", [it.add for it in every]),
            {
                "false": [f"{it.false_alarms:,}" for it in every],
                "detected": [f"{it.detections:,}" for it in every],
                "missed": [f"{it.misses:,}" for it in every],
            },
        ]
        if isinstance(self.snapshot, Snapshot) and self.snapshot.settings.label_delay:
            blocks[-1]["pending"] = [f"{it.pending_alarms:,}" for it in every]
        if (deadline := self.questions.in_unit(unit).deadline) is not None:
            shares = [percent(it.detected_within(deadline)) for it in every]
            blocks.append({f"within {show(deadline, unit)}": shares})  # type: ignore[arg-type]
        return blocks

    def _beside(self, recent: Detectors) -> list[Block]:
        return [
            {key: self._means(self.snapshot, key)}
            | self._estimates("recent", [getattr(recent[n], key.lower()) for n in self.snapshot])
            for key in _ESTIMATES
        ]

    def _means(self, detectors: Detectors, key: str) -> list[str]:
        return [mean(getattr(detectors[name], key.lower()), self.unit) for name in self.snapshot]

    def _extrapolated(self) -> Block:
        fits = [it.arl.extrapolated for it in self.snapshot.values()]
        block = self._estimates("extrapolated", fits)
        for row, fit in enumerate(fits):
            if not fit.constant_hazard:
                block["extrapolated"][row] = "! " + block["extrapolated"][row]
        return block

    def _details(self) -> Iterator[Block]:
        every, unit, tau = list(self.snapshot.values()), self.unit, self.questions.tau
        yield {
            "PFA": [percent(it.pfa) for it in every],
            "LB-ARL": [show(it.lb_arl, unit) for it in every],
            "LB-ADD": [show(it.lb_add, unit) for it in every],
        }
        risks: dict[str, Callable[[Scores], RiskSet]] = {
            "ARL": lambda it: it.clean,
            "ADD": lambda it: it.delays,
        }
        for number, (key, risk) in enumerate(risks.items()):
            if self.bootstrap:
                results = [self.bootstrap[name][number] for name in self.snapshot]
                yield self._estimates(f"bootstrap {key}", results)
            if tau is not None:
                ranges = [Interval(None, dependence_range(risk(it), tau)) for it in every]
                yield {f"{key} if tau ±{abs(tau):g}": [_limits(it, unit) for it in ranges]}

    def _kinds(self) -> Iterator[Block]:
        every = [it.kinds for it in self.snapshot.values()]
        for kind in sorted({kind for kinds in every for kind in kinds}):
            adds = [kinds.get(kind, Interval(None, None)) for kinds in every]
            yield self._estimates(f"{kind} ADD", adds)

    def _troubles(self) -> Iterator[Block]:
        every = [self.troubles[name] for name in self.snapshot] if self.troubles else []
        if any(it.noisiest for it in every):
            yield {
                "noisiest streams (false alarms)": [
                    _listed(f"{n.stream} ({n.false_alarms:,})" for n in it.noisiest[:_FEW])
                    for it in every
                ]
            }
        if any(it.missed for it in every):
            yield {
                "last missed changes": [
                    _listed(f"{m.stream} at {moment(m.at, self.unit)}" for m in it.missed[-_FEW:])
                    for it in every
                ]
            }

    def _estimates(self, header: str, values: Iterable[Estimate | Interval]) -> Block:
        values = list(values)
        return {
            header: [mean(value, self.unit) for value in values],
            "95%": [_limits(value, self.unit) for value in values],
        }


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%.

    >>> percent(0.5489), percent(0.9999), percent(1.0), percent(0.00002)
    ('54.9%', '99.9%', '100%', '0.002%')
    """
    if share is None:
        return NOTHING
    share = round(share, 9)
    return f"{100 * (min(share, 0.999) if share < 1 else 1):.3g}%"


def moment(at: float, unit: str) -> str:
    """A sample's index, or its time in UTC."""
    if unit == "samples":
        return f"{at:,.0f}"
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=at):%Y-%m-%d %H:%M:%S}"


def _limits(value: Estimate | Interval, unit: str) -> str:
    """With a unit that both limits have written once: "2 to 3 min"."""
    return re.sub(r" (\S+)( to \S+ \1)$", r"\2", interval(value, unit))


def _listed(phrases: Iterable[str]) -> str:
    return ", ".join(phrases) or NOTHING
