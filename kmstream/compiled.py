"""How hot loops are compiled, and the array types that they pass around."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

F = TypeVar("F", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, and passing arrays costs no reference counts.
_OPTIONS = {"cache": True, "error_model": "numpy", "_nrt": False}


def kernel(function: F) -> F:
    """Compile on first call and cache on disk. The caller allocates every array."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def inlined(function: F) -> F:
    """A kernel that is small or hot enough to be merged into the kernels that call it."""
    return cast(F, numba.njit(forceinline=True, **_OPTIONS)(function))


def view(function: F) -> F:
    """A kernel that returns a slice. Without the runtime, it must be pasted into its callers."""
    return cast(F, numba.njit(inline="always")(function))
