"""Runs a compiled step, which turns each sample into the next part's, on many streams.

For a step that learns as it goes, the kernel also copies samples and outputs into a buffer. When
that is full it stops, and the step's learner, which is plain numpy, has a look.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.detectors import migration
from kmstream.detectors.engine.bank import Bank, Failures, Signals, checked, grown
from kmstream.detectors.engine.intrinsics import compile_now
from kmstream.detectors.engine.recursion import Learner, Transform
from kmstream.detectors.readings import has_reading
from kmstream.detectors.steps.chain import CompiledStep
from kmstream.detectors.timing import NO_BRIDGES, Clock, bridge_of, split_bridges

# A row of state has the tick after the last sample, whether a buffer is full, and whether the
# learner has begun. Then come the step's numbers, and if it learns, its parameters and a block for
# each part that learns apart. A block has the count of lines in its buffer, that, and the memory.
AFTER_HIGH, AFTER_LOW, IS_FULL, HAS_BEGUN, HEAD = range(5)
_HALF = 2**32  # a float cannot hold a tick, so it is kept in two halves
_LARGEST = float(np.finfo(np.float64).max)
_SIGNATURE = "f8[:,::1], f8[::1], i8, i8, i8, i8, i8[::1], f8[:,::1], i8[::1], i8[::1], f8[:,::1]"


@functools.cache
def _kernel(formula: Callable[..., None], bulk: bool) -> Callable[..., int]:
    def run(
        state: Floats,
        parameters: Floats,
        longest_gap: int,
        size: int,  # how many numbers the step keeps
        lines: int,  # of a buffer, if it learns
        parts: int,  # how many buffers there are
        rows: Ints,
        values: Floats,
        ticks: Ints,  # none if no step uses the time
        bridges: Ints,  # none if no tick has one
        outputs: Floats,
    ) -> int:
        """Returns how many samples it took, or -1 at a row that has no state."""
        features, buffer = values.shape[1], HEAD + size + len(parameters)
        width, made = features // parts, outputs.shape[1] // parts
        block_size = (state.shape[1] - buffer) // parts
        for i in range(len(rows)):
            if np.uint64(rows[i]) >= np.uint64(len(state)):
                return -1
            stream, x, out = state[np.uint64(rows[i])], values[i], outputs[i]
            tick, elapsed = 0, 1.0
            if len(ticks):
                tick, after = ticks[i], int(stream[AFTER_HIGH]) * _HALF + int(stream[AFTER_LOW])
                longest = max(longest_gap, bridges[i]) if len(bridges) else longest_gap
                goes_on = after > 0 and 0 <= tick + 1 - after <= longest
                elapsed = float(tick + 1 - after) if goes_on else np.inf
                stream[AFTER_HIGH], stream[AFTER_LOW] = (tick + 1) // _HALF, (tick + 1) % _HALF
            for k in range(len(out)):
                out[k] = np.nan
            if not lines or stream[HAS_BEGUN]:
                given = stream[HEAD + size : buffer] if lines else parameters
                formula(x, tick, elapsed, stream[HEAD : HEAD + size], given, out)
            for k in range(len(out)):
                out[k] = np.nan if out[k] != out[k] else min(max(out[k], -_LARGEST), _LARGEST)
            if lines:
                for part in range(parts):
                    if width == 1 and x[part] - x[part] != 0.0:
                        continue
                    block = stream[buffer + part * block_size :]
                    if 0 <= block[0] < lines:
                        line = block[1 + int(block[0]) * (2 + width + made) :]
                        line[0], line[1] = tick // _HALF, tick % _HALF
                        for k in range(width):
                            line[2 + k] = x[part + k]
                        for k in range(made):
                            line[2 + width + k] = out[part + k]
                    block[0] += 1
                    if block[0] >= lines:
                        stream[IS_FULL] = 1.0
                if stream[IS_FULL]:
                    return i + 1
        return len(rows)

    return compile_now(run, formula.__name__, _SIGNATURE, bulk)


def state_size(transform: Transform, features: int) -> int:
    """The numbers that each stream needs."""
    if not (learner := transform.learner):
        return HEAD + transform.state
    block = 1 + learner.stretch * (2 + (features + transform.outputs) // learner.parts)
    blocks = learner.parts * (block + learner.memory)
    return HEAD + transform.state + len(transform.parameters) + blocks


class Transformer:
    """An output that overflows becomes the largest float. A column that has none is NaN."""

    def __init__(self, transform: Transform, features: int, clock: Clock) -> None:
        self.features, self._transform = features, transform
        learner = transform.learner
        buffers = (learner.stretch, learner.parts) if learner else (0, 1)
        parameters = np.array(transform.parameters, np.float64)
        self._fixed = parameters, clock.longest_gap, transform.state, *buffers
        self._one = np.zeros(1, np.int64), np.zeros((1, features)), np.zeros(1, np.int64)
        self.state: Floats = np.zeros((0, state_size(transform, features)))

    def open(self, rows: Ints, size: int) -> None:
        self.state = grown(self.state, size)
        self.state[rows] = 0.0

    def run(self, rows: Ints, values: Floats, ticks: Ints) -> Floats:
        return self._run(rows, values, *split_bridges(ticks), bulk=True)

    def _run(self, rows: Ints, values: Floats, ticks: Ints, bridges: Ints, bulk: bool) -> Floats:
        run, learner = _kernel(self._transform.formula, bulk), self._transform.learner
        outputs, done = np.empty((len(rows), self._transform.outputs)), 0
        while done < len(rows):
            rest = rows[done:], values[done:], ticks[done:], bridges[done:], outputs[done:]
            done += checked(run(self.state, *self._fixed, *rest))
            if learner and self.state.item(rows[done - 1], IS_FULL):
                self._learn(learner, self.state[rows[done - 1]])
        return outputs

    def run_one(self, row: int, x: float | Floats, tick: int | None) -> float | Floats | None:
        rows, values, ticks = self._one
        rows[0], values[0], ticks[0] = row, x, tick or 0
        bridges = np.array([bridge]) if (bridge := bridge_of(tick)) else NO_BRIDGES
        outputs = self._run(rows, values, ticks, bridges, bulk=False)
        if (first := outputs.item(0)) != first and not has_reading(outputs)[0]:
            return None
        return outputs[0] if outputs.size > 1 else first

    def restore(self, step: CompiledStep, state: Floats, rows: Ints) -> None:
        """Gives these rows the step's stored state. Raises if it does not fit."""
        if state.shape[1] < self.state.shape[1]:
            state = migration.widened(step, self._transform, self.features, state)
        if state.shape[1] != self.state.shape[1]:
            raise ValueError("the step's state has another layout")
        self.state[rows] = state

    def _learn(self, learner: Learner, stream: Floats) -> None:
        start = HEAD + self._transform.state
        buffer = start + len(self._transform.parameters)
        parameters, width = stream[start:buffer], self.features // learner.parts
        if not stream[HAS_BEGUN]:
            parameters[:], stream[HAS_BEGUN] = self._transform.parameters, 1.0
        blocks = stream[buffer:].reshape(learner.parts, -1)
        full = np.flatnonzero(blocks[:, 0] >= learner.stretch)
        lines = blocks[full, 1 : -learner.memory].reshape(len(full), learner.stretch, -1)
        ticks = lines[..., 0].astype(np.int64) * _HALF + lines[..., 1].astype(np.int64)
        values, outputs = lines[..., 2 : 2 + width], lines[..., 2 + width :]
        blocks[full, 0] = 0
        for part, *stretch in zip(full.tolist(), ticks, values, outputs, strict=True):
            rest = learner.take(part, blocks[part, -learner.memory :], parameters, *stretch)
            blocks[part, 0] = -rest  # the kernel buffers nothing until the count is back at 0
        stream[IS_FULL] = 0.0


class CompiledStepBank(Bank):
    """A step and the bank behind it, whose detectors all share the step's output.

    A sample for which the step has no output does not reach them. Each detector's stored state
    has a copy of the step's, and the last one that is restored on a row holds.
    """

    def __init__(self, step: CompiledStep, transformer: Transformer, behind: Bank) -> None:
        self._template, self._step = step, transformer
        self._behind, self.detectors = behind, behind.detectors

    def open(self, rows: Ints, size: int) -> None:
        self._step.open(rows, size)
        self._behind.open(rows, size)

    def close(self, row: int) -> None:
        self._behind.close(row)

    def update(self, row: int, x: Any, tick: int | None) -> Signals:
        output = self._step.run_one(row, x, tick)
        return () if output is None else self._behind.update(row, output, tick)

    def update_many(self, rows: Ints, values: Floats, ticks: Ints) -> Ints:
        return pass_on(self._behind, rows, self._step.run(rows, values, ticks), ticks)

    def failures(self) -> Failures:
        return self._behind.failures()

    def saved(self, detector: int) -> object:
        return self._step.state, self._behind.saved(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        step_state, behind = state
        self._step.restore(self._template, step_state[saved_rows], rows)
        self._behind.restore(detector, behind, rows, saved_rows)


def pass_on(bank: Bank, rows: Ints, outputs: Floats, ticks: Ints) -> Ints:
    """Gives a step's outputs to the bank behind it. A row with no reading is no output."""
    values = outputs if outputs.shape[1] > 1 else outputs[:, 0]
    if (present := has_reading(outputs)).all():
        return bank.update_many(rows, values, ticks)
    places = np.flatnonzero(present)
    return bank.update_at(places, rows[places], values[places], ticks)
