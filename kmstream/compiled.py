"""How hot loops are compiled and cached, and the array types that they pass around."""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, serialize, sigutils
from numba.core.types.containers import BaseNamedTuple
from numba.extending import register_jitable
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

Whole = TypeVar("Whole", int, Ints)  # one number, or an array of them
F = TypeVar("F", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, and passing arrays costs no reference counts.
OPTIONS: dict[str, object] = {"error_model": "numpy", "_nrt": False}

log = logging.getLogger("kmstream")


def jit(function: F, **options: object) -> F:
    """`numba.njit` with a disk cache whose faults cost only a compile.

    Closures of one function each need their own `__qualname__`, which names their machine code.
    """
    dispatcher = numba.njit(**OPTIONS, no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError, OSError):  # no folder can be written
        dispatcher._cache = _CheckedCache(function)
    return cast(F, dispatcher)


def kernel(function: F) -> F:
    """Compile on first call. The caller allocates every array."""
    return jit(function)


def inlined(function: F) -> F:
    """Merged into the kernels that call it. Elsewhere it is plain Python, and can take arrays."""
    return cast(F, register_jitable(**OPTIONS, forceinline=True, no_cfunc_wrapper=True)(function))


def view(function: F) -> F:
    """A kernel that returns a slice. Without the runtime, it must be pasted into its callers."""
    return cast(F, numba.njit(inline="always")(function))


def is_cached(function: Any) -> bool:
    """Whether a kernel has been compiled here, for any signature."""
    return isinstance(function._cache, _CheckedCache) and function._cache.has_code()


def wait_for(function: Any, other_compiler: Callable[[], None]) -> None:
    """Before a kernel is first needed, waits for another process that is compiling it."""
    function._cache.wait = other_compiler


def edition(function: Callable[..., Any]) -> str:
    """A digest of all that goes into a kernel: its bytecode, and what that calls and reads.

    Comments, docstrings and the names of local variables have no part in it.
    """
    pieces, seen = [repr(OPTIONS)], set[int]()

    def add(value: object) -> None:
        if isinstance(value, tuple | list):
            for item in value:
                add(item)
        elif isinstance(value, frozenset):
            add(sorted(value, key=repr))
        elif isinstance(value, np.ndarray):
            pieces.append(repr(value.tolist()))
        elif isinstance(value, int | float | str | dict | np.dtype | np.generic | None):
            pieces.append(repr(value))
        elif isinstance(value, type):
            pieces.append(repr((value, getattr(value, "_field_defaults", None), _fields(value))))
        elif isinstance(written := _as_written(value), FunctionType) and id(written) not in seen:
            seen.add(id(written))
            add([written.__module__, written.__qualname__])  # cached code imports its callees
            add([written.__defaults__, getattr(written, "compiled_with", None)])
            add([cell.cell_contents for cell in written.__closure__ or ()])
            add(_contents(written.__code__, written.__globals__, written.__doc__))

    add(function)
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest()


def _as_written(value: object) -> object:
    """The Python function behind a kernel or an intrinsic; or None for a library's."""
    function = getattr(value, "py_func", None) or getattr(value, "_defn", value)
    library = str(getattr(function, "__module__", "")).partition(".")[0]
    return None if library in ("numba", "numpy", "llvmlite") else function


def _contents(code: CodeType, names: dict[str, Any], docstring: str | None) -> list[object]:
    found: list[object] = [code.co_code.hex(), code.co_names]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found += _contents(constant, names, None)
        elif constant is not docstring:
            found.append(constant)
    for value in (names.get(name) for name in code.co_names):
        if isinstance(value, ModuleType):  # whose attributes are among the names too
            found += [vars(value).get(name) for name in code.co_names]
        else:
            found.append(value)
    return found


def _fields(kind: object) -> object:
    """Of a named tuple's class, or of numba's type for one. Machine code knows only their order."""
    if isinstance(kind, BaseNamedTuple):
        return kind.instance_class, kind.fields, [_fields(part) for part in kind.types]
    return getattr(kind, "_fields", None)


class _CheckedCache(caching.FunctionCache):  # type: ignore[misc]
    """In numba's folder, a file for each signature, which starts with a checksum.

    numba's own files will not do. It runs damaged machine code, misses an edit to a callee in
    another file, and keeps an index in which two processes can give two signatures one file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._function = f"{function.__module__}.{function.__qualname__}"
        self._name = function.__name__
        self.wait: Callable[[], None] = lambda: None

    @cached_property
    def _edition(self) -> str:
        """Not before the first call, when all that the kernel reads has been defined."""
        return edition(self._py_func)

    def has_code(self) -> bool:
        return any(map(self._read, Path(self.cache_path).glob(f"{self._name}-*.kernel")))

    def load_overload(self, signature: object, context: Any) -> object:
        self.wait()
        if not (code := self._read(self._path(signature, context.codegen()))):
            return None
        if b"NRT_" in code:  # otherwise it can do without numba's library, which is slow to load
            context.refresh()
        return self._impl.rebuild(context, pickle.loads(code))

    def save_overload(self, signature: object, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        path = self._path(signature, result.codegen)
        code = serialize.dumps(self._impl.reduce(result))
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(self._checksum(path, code) + code)
            draft.replace(path)
        except OSError as error:
            log.debug("%s will be compiled again at the next start: %s", self._function, error)
            with suppress(OSError):
                draft.unlink()

    def _read(self, path: Path) -> bytes | None:
        """None if the file is missing, damaged or of another edition."""
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, code = stored[:32], stored[32:]
        return code if checksum == self._checksum(path, code) else None

    def _path(self, signature: object, codegen: object) -> Path:
        _, processor, (_, closure) = self._index_key(signature, codegen)
        build = sys.implementation.cache_tag, numba.__version__, bool(numba.config.BOUNDSCHECK)
        layout = [_fields(argument) for argument in sigutils.normalize_signature(signature)[0]]
        key = repr((self._function, signature, layout, processor, closure, build))
        digest = hashlib.sha256(key.encode()).hexdigest()[:32]
        return Path(self.cache_path, f"{self._name}-{digest}.kernel")

    def _checksum(self, path: Path, code: bytes) -> bytes:
        return hashlib.sha256(f"{self._edition}{path.name}".encode() + code).digest()
