"""All that speaks to numba itself: compiling, and what lets 8 lanes run in one instruction."""

# mypy: disable-error-code="untyped-decorator"

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable
from numba.np.arrayobj import populate_array

from kmstream.compiled import OPTIONS, jit
from kmstream.detectors.engine.recursion import COMPILABLE, log1p_exp

_TERMS = 15
_EXP_SERIES = np.array([1 / math.factorial(k) for k in reversed(range(_TERMS))])
_ATANH_SERIES = np.array([2 / (2 * k + 1) for k in reversed(range(_TERMS))])


def register_compilable() -> None:
    """Lets kernels call the functions that have been marked for it so far."""
    for function, options in list(COMPILABLE.items()):
        register_jitable(**OPTIONS, **options)(function)
        vars(function)["compiled_with"] = options  # the cache's key must cover these
        COMPILABLE.pop(function, None)


def compile_now(
    kernel: Callable[..., int], name: str, signature: str, bulk: bool
) -> Callable[..., int]:
    """The machine code itself, which is quicker to call because it checks no argument's type."""
    register_compilable()
    kernel.__qualname__ = f"{name}{bulk:d}"
    # One sample keeps the GIL: getting it back from a busy thread takes milliseconds.
    dispatcher: Any = jit(kernel, nogil=bulk)
    compiled: Callable[..., int] = dispatcher.compile(f"({signature})")
    return compiled


@overload(log1p_exp, jit_options={**OPTIONS, "forceinline": True, "fastmath": {"contract"}})
def _log1p_exp(x: float) -> object:
    """The C library's exp and log take one lane at a time. These series agree to 1e-14."""

    def series(x: float) -> float:
        small, power = -min(abs(x), 40.0) / 64, 0.0
        for k in range(_TERMS):
            power = power * small + _EXP_SERIES[k]
        for _ in range(6):
            power *= power
        ratio, total = power / (2.0 + power), 0.0
        for k in range(_TERMS):
            total = total * (ratio * ratio) + _ATANH_SERIES[k]
        return max(x, 0.0) + ratio * total

    return series


vars(log1p_exp)["compiled_with"] = _log1p_exp


@intrinsic
def strided(typing: object, array: Any, start: Any, stride: Any, count: Any) -> object:
    """`array[start::stride][:count]`, with no bounds to check, which would stop vectorising."""
    result = types.Array(types.float64, 1, "A")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> object:
        whole, start, stride, count = arguments
        whole = context.make_array(signature.args[0])(context, builder, whole)
        view = context.make_array(result)(context, builder)
        data = builder.gep(whole.data, [start], inbounds=True)
        size = stride.type(8)  # of one float, in bytes
        populate_array(view, data, [count], [builder.mul(stride, size)], size, None)
        return view._getvalue()

    return result(array, types.intp, types.intp, types.intp), generate


@intrinsic
def prefetch(typing: object, array: object, index: object) -> object:
    """Starts to bring a contiguous array's number into the cache. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> object:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (1, 3, 1))])  # data, to write and keep
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def arrays_are_disjoint(typing: object) -> object:
    """Promises that no two of the caller's arrays overlap, which spares a test at each block."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> object:
        for argument in builder.function.args:
            if cgutils.is_pointer(argument.type):
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return types.none(), generate
