"""Compiles a detector's recursion into a loop over samples, streams and settings.

A lane is one setting. A block holds each number of the state for 1 or 8 lanes side by side, so
that one instruction serves all 8. A row of the state array is one stream's blocks.
"""

import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from kmstream.compiled import Floats, Ints
from kmstream.detectors.recursion import COMPILABLE, Shape
from kmstream.detectors.shiryaev_roberts import log1p_exp

WIDE = 8
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

for _function, _options in COMPILABLE.items():
    register_jitable(**_OPTIONS, **_options)(_function)

# numba's disk cache would not notice an edit to a recursion, which is in another file.
_EDITION = zlib.crc32(
    repr([(f.__code__.co_code, f.__code__.co_consts) for f in COMPILABLE]).encode()
)
_EXP_SERIES = np.array([1 / math.factorial(k) for k in reversed(range(15))])
_ATANH_SERIES = np.array([2 / (2 * k + 1) for k in reversed(range(15))])


@overload(log1p_exp, jit_options={**_OPTIONS, "forceinline": True, "fastmath": {"contract"}})  # type: ignore[untyped-decorator]
def _log1p_exp(x):  # type: ignore[no-untyped-def]
    """The C library's exp and log take one lane at a time. These series agree to 1e-14."""

    def series(x):  # type: ignore[no-untyped-def]
        small, power = -min(abs(x), 40.0) / 64, 0.0
        for k in range(15):
            power = power * small + _EXP_SERIES[k]
        for _ in range(6):
            power *= power
        ratio, total = power / (2.0 + power), 0.0
        for k in range(15):
            total = total * (ratio * ratio) + _ATANH_SERIES[k]
        return max(x, 0.0) + ratio * total

    return series


def _places(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    array, start, stride = arguments[:3]
    data = context.make_array(signature.args[0])(context, builder, array).data
    first = builder.gep(data, [start], inbounds=True)
    steps = [builder.mul(stride, stride.type(k)) for k in range(count)]
    return [builder.gep(first, [step], inbounds=True) for step in steps]


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _load(typing: Any, array: Any, start: Any, stride: Any, count: Any) -> Any:
    """`tuple(array[start::stride][:count])`, for a constant count."""
    result = types.Tuple([types.float64] * count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(context, builder, signature, arguments, len(result))
        return context.make_tuple(builder, result, [builder.load(place) for place in places])

    return result(array, types.intp, types.intp, count), generate


@intrinsic  # type: ignore[untyped-decorator]
def _store(typing: Any, array: Any, start: Any, stride: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(context, builder, signature, arguments, len(values))
        for place, value in zip(places, cgutils.unpack_tuple(builder, arguments[3]), strict=True):
            builder.store(value, place)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, values), generate


@intrinsic  # type: ignore[untyped-decorator]
def _arrays_are_disjoint(typing: Any) -> Any:
    """Promises it of the caller's arguments, which spares a test for overlap at each block."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for argument in builder.function.args:
            if cgutils.is_pointer(argument.type):
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return types.none(), generate


def kernel_for(shape: Shape, lanes: int, first_only: bool, bulk: bool) -> Callable[..., int]:
    if shape.model is None:  # such steps read their sizes from the arrays
        shape = Shape(shape.step, 0, 0, slides=shape.slides)
    return _kernel(shape, lanes, first_only, bulk)


@functools.cache
def _kernel(shape: Shape, lanes: int, first_only: bool, bulk: bool) -> Callable[..., int]:
    step, own_size, own_count, model, model_size, model_count, _, slides = shape
    is_chart = model is not None
    block_size = (model_size + own_size + first_only) * lanes

    def run(
        state: Floats,  # by row and block: the recursion's state, then the ladder's
        parameters: Floats,  # by block
        ladders: Floats,  # by lane: its thresholds, rising, padded with inf
        rows: Ints,
        values: Floats,
        scratch: Floats,
        alarms: Ints,  # receives (sample, place in ladders); the last row is (part, parts)
    ) -> int:
        """Stops after a sample if the next one's alarms might not fit. Returns their count."""
        _arrays_are_disjoint()
        blocks, count = len(parameters), 0
        size = block_size if is_chart else state.shape[2]
        part, parts = alarms[-1, 0], alarms[-1, 1]
        width = len(ladders) // blocks if lanes > 1 else 1  # a constant would not be vectorised
        for i in range(len(rows)):
            row = np.uint64(rows[i])
            for block in range(blocks):
                if parts > 1 and (rows[i] + block) & (parts - 1) != part:
                    continue
                own, given = state[row, block], parameters[block]
                if first_only and lanes == 1 and own[size - 1] == np.inf:
                    continue
                raised = 0
                x = values[i, 0]
                for lane in range(width):
                    if is_chart:
                        at = model_size * lanes + lane
                        before = _load(own, at, lanes, own_size)
                        z, ready, baseline = model(  # type: ignore[misc]
                            x,
                            _load(own, lane, lanes, model_size),
                            _load(given, lane, lanes, model_count),
                        )
                        setting = _load(given, model_count * lanes + lane, lanes, own_count)
                        statistic, after = step(z, before, setting)
                        _store(own, lane, lanes, baseline)
                        _store(own, at, lanes, after if ready else before)
                        statistic = statistic if ready else 0.0
                    else:
                        statistic = step(values[i], own, given, scratch)
                    if first_only:
                        limit = _load(own, size - lanes + lane, 1, 1)[0]
                    elif slides:
                        limit = ladders[block, 0]
                    else:
                        limit = _load(ladders, block * lanes + lane, 1, 1)[0]
                    scratch[lane] = statistic
                    raised += not statistic <= limit
                if raised:
                    for lane in range(lanes):
                        ladder = block * lanes + lane
                        at, statistic = ladder * ladders.shape[1], scratch[lane]
                        first = count
                        if first_only:
                            count = _climb(
                                own, size - lanes + lane, ladders[ladder], statistic, alarms, count
                            )
                        elif slides:
                            count = _mute(own, given[-1], ladders[ladder], statistic, alarms, count)
                        else:
                            count = _restart(
                                own[lane::lanes], ladders[ladder, 0], statistic, alarms, count
                            )
                        for k in range(first, count):
                            alarms[k, 0], alarms[k, 1] = i, alarms[k, 1] + at
            if count + ladders.size >= len(alarms):
                break
        return count

    # Kernels that shared a name would share cache files, and processes would overwrite them.
    names = [f.__name__ for f in (model, step) if f]
    run.__qualname__ = "_".join(map(str, [*names, lanes, first_only, slides, bulk, _EDITION]))
    # One sample keeps the GIL: getting it back from a busy thread takes milliseconds.
    f1, f2, f3 = (types.Array(types.float64, n, "C") for n in (1, 2, 3))
    i1, i2 = (types.Array(types.int64, n, "C") for n in (1, 2))
    signature = f3, f2, f2, i1, f2, f1, i2
    compiled: Callable[..., int] = numba.njit(cache=True, nogil=bulk, **_OPTIONS)(run).compile(
        signature
    )
    return compiled


# What a lane does about its statistic. Each notes the rungs that alarm, and returns the new count.


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _restart(own: Floats, threshold: float, statistic: float, alarms: Ints, count: int) -> int:
    """The lane is one detector, and starts afresh."""
    if statistic <= threshold or threshold == np.inf:
        return count
    for at in range(len(own)):
        own[at] = 0.0
    alarms[count, 1] = 0
    return count + 1


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _climb(
    own: Floats, limit: int, ladder: Floats, statistic: float, alarms: Ints, count: int
) -> int:
    """Each rung alarms once. `own[limit]` is the lowest that has not."""
    for rung in range(len(ladder)):
        if own[limit] <= ladder[rung] < np.inf:
            if statistic <= ladder[rung]:
                own[limit] = ladder[rung]
                return count
            alarms[count, 1] = rung
            count += 1
    own[limit] = np.inf
    return count


@register_jitable(**_OPTIONS)  # type: ignore[untyped-decorator]
def _mute(
    own: Floats, span: float, ladder: Floats, statistic: float, alarms: Ints, count: int
) -> int:
    """Starting a window afresh is the same as ignoring it until its samples are all new."""
    wakes = own[len(own) - len(ladder) :]
    for rung in range(len(ladder)):
        if not statistic <= ladder[rung] and ladder[rung] < np.inf and own[0] >= wakes[rung]:
            wakes[rung] = own[0] + span
            alarms[count, 1] = rung
            count += 1
    return count
