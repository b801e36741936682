"""Sorts templates into banks. Those that start with the same step share it."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kmstream.detectors.banks.behind import CompiledStepBank, PythonStepBank
from kmstream.detectors.banks.group import Bank, Group
from kmstream.detectors.builtin.arguments import require_one_number
from kmstream.detectors.builtin.base import Recursive
from kmstream.detectors.builtin.chart import Chart
from kmstream.detectors.builtin.limit import Limit
from kmstream.detectors.engine.lanes import LaneBank
from kmstream.detectors.engine.limits import LimitBank
from kmstream.detectors.engine.recursion import Numbers, Shape
from kmstream.detectors.engine.transforms import Transformer, state_size
from kmstream.detectors.identity import fingerprint, sharing_key
from kmstream.detectors.objects.bank import ObjectBank
from kmstream.detectors.objects.threshold import Threshold
from kmstream.detectors.objects.thresholds import ThresholdBank
from kmstream.detectors.registry import is_registered
from kmstream.detectors.steps.chain import Chain, Step
from kmstream.detectors.steps.kinds import CompiledStep, PythonStep
from kmstream.detectors.steps.score import Score
from kmstream.detectors.templates import Template, is_factory
from kmstream.detectors.timing import Clock

_MOST_STATE = 1 << 22  # numbers for one stream


class Route(NamedTuple):
    """The way of a sample to one detector."""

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
        if self.steps:
            return isinstance(self.steps[0], CompiledStep)
        return isinstance(self.detector, Recursive | Limit) and self.detector.compiles

    @property
    def may_share(self) -> bool:
        """Whether part of its state may be other detectors' too."""
        return bool(self.steps) or type(self.detector) is Threshold

    @property
    def may_draw(self) -> bool:
        """Whether part of it may draw random numbers."""
        has_score = any(isinstance(step, Score) for step in self.steps)
        return has_score or not Route((), self.detector).is_numeric

    @property
    def takes_one_number(self) -> bool:
        return self.is_numeric and not self.steps and isinstance(self.detector, Chart | Limit)


Routes = Mapping[int, Route]


@dataclass(frozen=True)
class Router:
    first_only: bool
    clock: Clock
    seeds: Mapping[int, int]  # by row

    def group(self, routes: Routes, features: int) -> Group:
        refuse = functools.partial(self._numeric, routes)
        return Group(self._numeric(routes, features), self.others(routes), features, refuse)

    def section(self, routes: Routes, features: int, seeds: Mapping[int, int]) -> Group:
        """A group whose rows are numbered apart."""
        return replace(self, seeds=seeds).group(routes, features)

    def check(self, route: Route) -> None:
        """Raises now what would otherwise wait for the first sample to say its width."""
        for step in route.steps:
            step.check(self.clock)
        if isinstance(route.detector, Limit):
            route.detector.bounds(self.clock)
        elif route.steps:
            self.others({0: Route((), route.detector)})

    def _numeric(self, routes: Routes, features: int) -> list[Bank]:
        """Raises if one of the routes cannot take samples of that many numbers."""
        routes = {d: route for d, route in routes.items() if route.is_numeric}
        banks: list[Bank] = []
        for step, behind in _by_first_step(routes):
            assert isinstance(step, CompiledStep)
            transform = step.transform(features, self.clock)
            _require_room(step, state_size(transform, features), features)
            group = self.group(behind, transform.outputs)
            banks.append(CompiledStepBank(Transformer(transform, features, self.clock), group))
        shapes: dict[Shape, dict[int, tuple[Numbers, float]]] = {}
        bounds = {}
        for d, (steps, detector) in routes.items():
            if steps:
                continue
            if isinstance(detector, Limit):
                require_one_number("Limit", features)
                bounds[d] = detector.bounds(self.clock)
            else:
                shape, parameters = detector.recursion(features)
                _require_room(detector, shape.state, features)
                shapes.setdefault(shape, {})[d] = parameters, detector.threshold
        banks += [LaneBank(*item, features, self.first_only) for item in shapes.items()]
        return banks + ([LimitBank(bounds, self.first_only, self.clock)] if bounds else [])

    def others(self, routes: Routes) -> list[Bank]:
        routes = {d: route for d, route in routes.items() if not route.is_numeric}
        banks: list[Bank] = []
        for step, behind in _by_first_step(routes):
            assert isinstance(step, PythonStep)
            group = self.group(behind, step.width)
            banks.append(PythonStepBank(step, group, self.first_only, self.clock, self.seeds))
        scorers: dict[Hashable, dict[int, Threshold]] = {}
        for d, (steps, detector) in routes.items():
            if not steps and type(detector) is Threshold:
                scorers.setdefault(sharing_key(detector.scorer), {})[d] = detector
            elif not steps:
                banks.append(ObjectBank(d, detector, self.first_only, self.clock, self.seeds))
        return banks + [
            ThresholdBank(it, self.first_only, self.clock, self.seeds) for it in scorers.values()
        ]


def _by_first_step(routes: Routes) -> list[tuple[Step, Routes]]:
    shared: dict[Hashable, tuple[Step, dict[int, Route]]] = {}
    key_of = functools.cache(sharing_key)  # a fitted step is large, and often the same object
    for d, (steps, detector) in routes.items():
        if steps:
            _, behind = shared.setdefault(key_of(steps[0]), (steps[0], {}))
            behind[d] = Route(steps[1:], detector)
    return list(shared.values())


def _require_room(part: object, state: int, features: int) -> None:
    if state > _MOST_STATE:
        raise ValueError(
            f"{fingerprint(part)} would need {state * 8 >> 20:,} MB a stream "
            f"for samples of {features} numbers; the limit is {_MOST_STATE * 8 >> 20} MB"
        )
