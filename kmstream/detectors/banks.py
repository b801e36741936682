"""All the detectors of all the streams, sorted into banks that each run in their own way."""

import copy
import functools
import itertools
import zlib
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np

from kmstream import pickles
from kmstream.compiled import Ints
from kmstream.detectors import migration
from kmstream.detectors.builtin.base import Recursive, VectorDetector
from kmstream.detectors.builtin.chart import Chart
from kmstream.detectors.builtin.limit import Limit
from kmstream.detectors.builtin.union import AnyOf
from kmstream.detectors.engine.bank import Bank, BankGroup
from kmstream.detectors.engine.hold import Hold, HoldBank
from kmstream.detectors.engine.lanes import LaneBank
from kmstream.detectors.engine.limits import LimitBank
from kmstream.detectors.engine.objects import ObjectBank, PythonStepBank, ThresholdBank
from kmstream.detectors.engine.recursion import Numbers, Shape
from kmstream.detectors.engine.transforms import CompiledStepBank, Transformer, state_size
from kmstream.detectors.engine.unions import Union, UnionBank
from kmstream.detectors.engine.widths import WidthBank, sections_of
from kmstream.detectors.identity import fingerprint, sharing_key
from kmstream.detectors.readings import require_one_number, width_of
from kmstream.detectors.registry import is_registered
from kmstream.detectors.steps.chain import Chain, CompiledStep, PythonStep, Step
from kmstream.detectors.steps.simple import Column, Score
from kmstream.detectors.templates import Template, is_factory
from kmstream.detectors.timing import Clock
from kmstream.detectors.wrappers import External, Restarting, Threshold

_NO_TICKS = np.zeros(0, np.int64)
_MOST_STATE = 1 << 22  # numbers for one stream


class Banks:
    """Detector `d` is `templates[d]`. With `first_only`, each stops at its first alarm on a row.

    A detector that raises signals PAUSE, which also ends an alarm that stands. It is replaced, and
    signals RESUME at the next sample that it takes. `Bank` has the other rules.
    """

    def __init__(
        self, templates: Sequence[Template], first_only: bool, clock: Clock | None = None
    ) -> None:
        self._count, self._size = len(templates), 0
        self._first_only, self._clock = first_only, clock or Clock()
        self._seeds: dict[int, int] = {}  # by row
        self._routes, self._unions = routes, unions = _routes_and_unions(templates)
        router = _Router(first_only, self._clock, self._seeds)
        for route in routes.values():
            router.check(route)
        # Whether `update` and `update_many` need ticks, which on the sample clock are indices.
        self.uses_time = any(route.uses_time for route in routes.values())
        steps = [step for route in routes.values() for step in route.steps]
        self._follows_clock = any(step.uses_time for step in steps)  # a hold can count samples
        self._may_draw = any(route.may_draw for route in routes.values())
        self._numeric = numeric = {d: route for d, route in routes.items() if route.is_numeric}
        self._widths: WidthBank | None = None
        if not numeric or any(route.takes_one_number for route in numeric.values()):
            self._group = router.group(routes, 1)
        else:
            # A section is made at its first sample, and the caller may change a template by then.
            make = functools.partial(router.section, copy.deepcopy(numeric))
            self._widths = WidthBank(numeric.keys(), make, self._seeds, first_only)
            # The widths come first, so that no other bank takes a sample that they refuse.
            banks = [self._widths, *router.python_banks(routes)]
            self._group = BankGroup([], banks, 0, lambda features: None)
        self._bank = UnionBank(unions, self._group, first_only) if unions else self._group
        self.update, self.close = self._bank.update, self._bank.close

    def failures(self) -> list[tuple[int, str | None]]:
        """For each detector, how often it has raised, and the last error."""
        failures = self._bank.failures()
        return [failures.get(detector, (0, None)) for detector in range(self._count)]

    def open(self, rows: Ints, names: Sequence[object] | None = None) -> None:
        """A stream's seed follows from its name alone, which by default is its row."""
        if self._may_draw:
            for row, name in zip(rows.tolist(), names or rows.tolist(), strict=True):
                self._seeds[row] = zlib.crc32(str(name).encode(errors="surrogatepass"))
        self._size = max(self._size, int(rows.max(initial=-1)) + 1)
        self._bank.open(rows, self._size)

    def check(self, values: Any, rows: Callable[[], Ints]) -> None:
        """Raises, changing nothing, if a built-in detector cannot take these samples.

        `rows` is called only if it matters. It gives the row of each sample that is not missing,
        with a negative number of its own for each stream that is not yet open.
        """
        if not len(values):
            return
        if self._widths:
            present = rows()
            # All the samples of an array or a table are alike, so the missing ones need no row.
            if len(present):
                self._widths.check(present, values[: len(present)])
        elif self._numeric:
            self._group.numbers(values)

    def update_many(
        self, rows: Ints, values: Any, ticks: Ints = _NO_TICKS
    ) -> tuple[Ints, Ints, Ints]:
        """Index, detector and signal of all that happened; in order for each row and detector."""
        if len(rows) != len(values):
            raise ValueError(f"{len(rows)} rows for {len(values)} samples")
        if len(ticks) != len(rows) and (len(ticks) or self._clock.timed or self._follows_clock):
            raise ValueError(f"{len(ticks)} times for {len(values)} samples")
        rows, ticks = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(ticks, np.int64)
        signals = self._bank.update_many(rows, values, ticks)
        index, detector, signal = np.ascontiguousarray(signals)
        return index, detector, signal

    def dump(self, detectors: Sequence[int] | None = None) -> Iterator[bytes | None]:
        """Each detector's state on all rows, or None if it cannot be pickled. It is lazy."""
        if detectors is None:
            detectors = range(self._count)
        for detector in detectors:
            yield pickles.dumps(self._saved(detector))

    def _saved(self, detector: int) -> object:
        if union := self._unions.get(detector):
            return self._bank.saved(detector), list(map(self._saved, union.members))
        state = self._group.saved(detector) if detector in self._routes else None
        has_one_width = detector in self._numeric and not self._widths
        return (1, state) if has_one_width else state

    @contextmanager
    def sparing_all_but(self, detectors: Collection[int], rows: Ints) -> Iterator[None]:
        """A `load` of these detectors leaves the steps and scorers of the others as they were."""
        unions = [union for detector, union in self._unions.items() if detector in detectors]
        loaded = {*detectors, *(member for union in unions for member in union.members)}
        others = [d for d, route in self._routes.items() if route.may_share and d not in loaded]
        states = list(self.dump(others))
        yield
        for detector, state in zip(others, states, strict=True):
            self.load(detector, state, rows)

    def load(
        self, detector: int, state: bytes | None, rows: Ints, saved_rows: Ints | None = None
    ) -> bool:
        """Gives open rows the state that they, or `saved_rows`, had in `dump`, if it can."""
        if state is None:
            return False
        try:
            if (saved := pickles.loads(state)) is not None:
                self._restore(detector, saved, rows, rows if saved_rows is None else saved_rows)
        except MemoryError:
            raise
        except Exception:  # its class may be gone, or have changed
            return False
        return True

    def _restore(self, detector: int, saved: Any, rows: Ints, saved_rows: Ints) -> None:
        if union := self._unions.get(detector):
            phases, states = saved
            for member, state in zip(union.members, states, strict=True):
                self._restore(member, state, rows, saved_rows)
            self._bank.restore(detector, phases, rows, saved_rows)
            return
        route = self._routes[detector]
        saved = migration.upgraded(saved, route.detector, route.is_numeric, self._first_only)
        if self._widths or not route.is_numeric:
            self._group.restore(detector, saved, rows, saved_rows)
            return
        sections = list(sections_of(saved, saved_rows))
        if any(width_of(forms[0]) != 1 for forms, *_ in sections):
            raise ValueError("the state is of vectors, and these detectors take one number")
        for _, places, slots, section in sections:
            self._group.restore(detector, section, rows[places], slots)


class Route(NamedTuple):
    """The steps that a monitor runs itself, and the detector that a sample then reaches."""

    steps: tuple[Step, ...]
    detector: Template

    @staticmethod
    def of(template: Template) -> "Route":
        if is_factory(template):
            made, is_ours = template(), is_registered(getattr(template, "func", template))
            if type(made) is Chain or (is_ours and isinstance(made, Recursive) and made.compiles):
                template = made
        if isinstance(template, Chain) and template.compiles:
            rest = Route.of(template.detector)
            return Route((*template.steps, *rest.steps), rest.detector)
        return Route((), template)

    @property
    def is_numeric(self) -> bool:
        """Whether it starts with compiled code."""
        return _is_compiled(self.steps[0] if self.steps else self.detector)

    @property
    def uses_time(self) -> bool:
        """Whether it needs indices on the sample clock, as the hold in front of what joins does."""
        steps = [step for step in self.steps if isinstance(step, CompiledStep)]
        if any(step.uses_time for step in self.steps) or any(step.joins for step in steps):
            return True
        if self.steps and not _is_compiled(self.detector):
            return True
        return isinstance(self.detector, VectorDetector)

    @property
    def may_share(self) -> bool:
        """Whether part of its state may be other detectors' too."""
        return bool(self.steps) or type(self.detector) is Threshold

    @property
    def may_draw(self) -> bool:
        """Whether part of it may draw random numbers."""
        has_score = any(isinstance(step, Score) for step in self.steps)
        return has_score or not _is_compiled(self.detector)

    @property
    def takes_one_number(self) -> bool:
        return self.is_numeric and not self.steps and isinstance(self.detector, Chart | Limit)


def _routes_and_unions(templates: Sequence[Template]) -> tuple[dict[int, Route], dict[int, Union]]:
    """The members of unions are routed as detectors of their own, numbered after the templates."""
    routes, unions = dict[int, Route](), dict[int, Union]()
    numbers = itertools.count(len(templates))
    for detector, template in enumerate(templates):
        if type(template) is AnyOf:
            members = {next(numbers): Route.of(member) for member in template.members}
            unions[detector] = Union(list(members), template.is_level)
            routes |= members
        elif not isinstance(template, External):
            routes[detector] = Route.of(template)
    return routes, unions


def runs_python(template: Template) -> bool:
    """Whether a monitor runs any part of the template as Python, and not as compiled code."""
    if type(template) is AnyOf:
        return any(map(runs_python, template.members))
    steps, detector = Route.of(template)
    return not (isinstance(template, External) or all(map(_is_compiled, [*steps, detector])))


def sensors_read(template: Template) -> tuple[Hashable, ...] | Literal["all"] | None:
    """The names or places of the sensors that it reads, or None if only its own code knows."""
    if isinstance(template, External):
        return ()
    if type(template) is Restarting:
        return sensors_read(template.template)
    if type(template) is AnyOf:
        keys: list[Hashable] = []
        for read in map(sensors_read, template.members):
            if not isinstance(read, tuple):
                return read
            keys += read
        return tuple(dict.fromkeys(keys))
    route = Route.of(template)
    first = route.steps[0] if route.steps else route.detector
    if isinstance(first, Column):
        return tuple(first.keys)
    if isinstance(first, Score | Threshold):
        return "all" if hasattr(first.scorer, "score_one") else None
    return "all" if route.is_numeric else None


def _is_compiled(part: object) -> bool:
    return isinstance(part, CompiledStep) or (isinstance(part, Recursive | Limit) and part.compiles)


_Routes = Mapping[int, Route]  # by detector


@dataclass(frozen=True)
class _Router:
    """Sorts routes into banks. Routes that start with the same step share it."""

    first_only: bool
    clock: Clock
    seeds: Mapping[int, int]  # by row

    def group(self, routes: _Routes, features: int) -> BankGroup:
        compiled_banks = functools.partial(self._compiled_banks, routes)
        numeric = compiled_banks(features)
        others = self.python_banks(routes)
        if features > 1:  # a Python detector behind a step joins that step's columns
            objects = [bank for bank in others if type(bank) is ObjectBank]
            joining = [bank for bank in objects if not bank.takes_blanks]
            others = [bank for bank in others if bank not in joining]
            others += self._behind_hold(joining, features, joins=True, has_indices=True)
        return BankGroup(numeric, others, features, refuse=compiled_banks)

    def _behind_hold(
        self,
        banks: Sequence[Bank],
        features: int,
        joins: bool,
        has_indices: bool,
        grace: float = inf,
    ) -> list[Bank]:
        if features == 1 or not banks:
            return list(banks)
        behind = banks[0] if len(banks) == 1 else BankGroup([], banks, 0, lambda features: None)
        return [HoldBank(Hold(features, self.clock, joins, has_indices, grace), behind)]

    def section(self, routes: _Routes, features: int, seeds: Mapping[int, int]) -> BankGroup:
        """A group for a `WidthBank`, which numbers the rows of each width apart."""
        return replace(self, seeds=seeds).group(routes, features)

    def check(self, route: Route) -> None:
        """Raises now what would otherwise wait for the first sample to say its width."""
        for step in route.steps:
            step.check(self.clock)
        if isinstance(route.detector, Limit):
            route.detector.bounds(self.clock)
        elif route.steps:
            self.python_banks({0: Route((), route.detector)})

    def _compiled_banks(self, routes: _Routes, features: int) -> list[Bank]:
        """Raises if one of the routes cannot take samples of that many numbers."""
        shared, detectors = _by_first_step(routes, is_numeric=True)
        banks: list[Bank] = []
        joining: dict[float, list[Bank]] = {}  # by the grace of their hold
        for step, behind in shared:
            assert isinstance(step, CompiledStep)
            transform = step.transform(features, self.clock)
            _require_room(step, state_size(transform, features), features)
            group = self.group(behind, transform.outputs)
            bank = CompiledStepBank(step, Transformer(transform, features, self.clock), group)
            if step.joins:
                joining.setdefault(step.grace, []).append(bank)
            else:
                banks += self._behind_hold([bank], features, False, step.uses_time)
        by_shape: dict[Shape, dict[int, tuple[Numbers, float]]] = {}
        bounds = {}
        for number, detector in detectors.items():
            if isinstance(detector, Limit):
                require_one_number("Limit", features)
                bounds[number] = detector.bounds(self.clock)
            else:
                shape, parameters = detector.recursion(features)
                _require_room(detector, shape.state, features)
                by_shape.setdefault(shape, {})[number] = parameters, detector.threshold
        for shape, settings in by_shape.items():
            bank_of_lanes = LaneBank(shape, settings, features, self.first_only)
            joining.setdefault(VectorDetector.grace, []).append(bank_of_lanes)
        for grace, held in joining.items():
            banks += self._behind_hold(held, features, joins=True, has_indices=True, grace=grace)
        if bounds:
            banks.append(LimitBank(bounds, self.first_only, self.clock))
        return banks

    def python_banks(self, routes: _Routes) -> list[Bank]:
        shared, detectors = _by_first_step(routes, is_numeric=False)
        banks: list[Bank] = []
        for step, behind in shared:
            assert isinstance(step, PythonStep)
            group = self.group(behind, step.width)
            banks.append(PythonStepBank(step, group, self.first_only, self.clock, self.seeds))
        by_scorer: dict[Hashable, dict[int, Threshold]] = {}
        for number, detector in detectors.items():
            if type(detector) is Threshold:
                by_scorer.setdefault(sharing_key(detector.scorer), {})[number] = detector
            else:
                banks.append(ObjectBank(number, detector, self.first_only, self.clock, self.seeds))
        for thresholds in by_scorer.values():
            banks.append(ThresholdBank(thresholds, self.first_only, self.clock, self.seeds))
        return banks


def _by_first_step(
    routes: _Routes, is_numeric: bool
) -> tuple[list[tuple[Step, _Routes]], dict[int, Template]]:
    """Of one kind of route: each first step with what is behind it, and detectors with no step."""
    shared: dict[Hashable, tuple[Step, dict[int, Route]]] = {}
    detectors = {}
    key_of = functools.cache(sharing_key)  # a fitted step is large, and often the same object
    for number, route in routes.items():
        if route.is_numeric != is_numeric:
            continue
        if route.steps:
            _, behind = shared.setdefault(key_of(route.steps[0]), (route.steps[0], {}))
            behind[number] = Route(route.steps[1:], route.detector)
        else:
            detectors[number] = route.detector
    return list(shared.values()), detectors


def _require_room(part: object, state: int, features: int) -> None:
    if state > _MOST_STATE:
        raise ValueError(
            f"{fingerprint(part)} would need {state * 8 >> 20:,} MB a stream "
            f"for samples of {features} numbers; the limit is {_MOST_STATE * 8 >> 20} MB"
        )
