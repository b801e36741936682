"""A digest of code and of all that it has captured, the same in every process and after pickling.

Classes and functions that a module can be asked for count by name, as they do in a pickle. Lambdas,
closures and whatever a script defines count by their code. Other objects count by their state.

`digest` is the same in every Python, and stored fingerprints hold it, so it must never change. It
overlooks some differences, such as where a call closes. `exact_digest` sees those too.
"""

import copyreg
import dis
import hashlib
import inspect
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

import numpy as np

from kmstream.detectors.registry import path

_DEEPEST = 100
# Their state differs from one start to the next, and says nothing of how a detector is set.
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState


def digest(value: object) -> str:
    return _Digests().of(value, _DEEPEST).hex()


def exact_digest(value: object) -> str:
    """Empty if `digest` says it all. It ends in "?" if some part would not show its state."""
    digests = _ExactDigests()
    found = digests.of(value, _DEEPEST).hex()
    if digests.is_partial:
        return f"{found}?"
    return found if digests.saw_more else ""


def is_disguised(value: object) -> bool:
    """Whether it is a closure that has taken the path of another function, as `wraps` does."""
    if not (isinstance(value, FunctionType) and value.__closure__ and is_importable(value)):
        return False
    found: object = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is not value


def is_importable(value: object) -> bool:
    """Whether it is a class or function whose path says all there is to say."""
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType)
    is_named = isinstance(value, FunctionType | type | np.ufunc)
    return is_named and "<" not in path(value) and not path(value).startswith("__main__.")


class _Digests:
    def __init__(self) -> None:
        self._known: dict[int, tuple[object, bytes]] = {}  # holds each object, to keep its id

    def of(self, value: object, depth: int) -> bytes:
        if type(value) in (bool, int, float, complex, str, type(None)):
            return _hash(repr(value).encode())
        if isinstance(value, bytes | bytearray):
            return _hash(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, b""  # what a cycle back to it finds
            found = [self.of(part, depth - 1) for part in self._parts(value, depth)]
            ordered = sorted(found) if isinstance(value, set | frozenset | Mapping) else found
            self._known[id(value)] = value, _hash(b"".join(ordered))
        return self._known[id(value)][1]

    def _parts(self, value: object, depth: int) -> list[object]:
        if not depth:
            return []
        found = _parts(value)
        return [path(type(value))] if found is None else found


class _ExactDigests(_Digests):
    saw_more = is_partial = False

    def _parts(self, value: object, depth: int) -> list[object]:
        found = _parts(value) if depth else None
        if found is None:
            self.is_partial = True
            attributes = getattr(value, "__dict__", None) if depth else None
            # A generator's attributes are its state.
            return [path(type(value)), None if isinstance(value, _GENERATORS) else attributes]
        more = _overlooked(value)
        self.saw_more |= bool(more)
        return found + more


def _overlooked(value: object) -> list[object]:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_exceptiontable, value.co_argcount, value.co_names]
    if is_disguised(value):
        return _definition(value)  # type: ignore[arg-type]
    if isinstance(value, type) and not is_importable(value):
        members = {
            name: getattr(member, "__func__", member) for name, member in vars(value).items()
        }
        return [{name: member for name, member in members.items() if _is_setting(name, member)}]
    return []


def _is_setting(name: str, member: object) -> bool:
    """Python adds members of its own to a class, and some only once it has been pickled."""
    is_descriptor = hasattr(type(member), "__get__") and not inspect.isfunction(member)
    return not (is_descriptor or name.startswith(("__", "_abc_")))


def _hash(data: bytes | bytearray) -> bytes:
    return hashlib.sha256(data).digest()[:8]


def _parts(value: object) -> list[object] | None:
    """None if it has no state to give."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value)  # type: ignore[call-overload, no-any-return]
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, CodeType):
        return list(_instructions(value))
    if isinstance(value, FunctionType | type):
        return [path(value)] if is_importable(value) else _definition(value)
    if isinstance(value, np.ndarray):
        if fields := value.dtype.names:  # the padding between them holds any bytes
            return [value[name] for name in fields]
        return [value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
    if not isinstance(value, _GENERATORS):
        with suppress(Exception):  # a tensor's pickle holds its address
            return [np.asarray(value.__array__())]  # type: ignore[attr-defined]
        with suppress(Exception):  # a lock or a connection has no state to give
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
            if isinstance(reduced, str):  # a name in a module
                return [reduced]
            return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
    return None


def _definition(value: FunctionType | type) -> list[object]:
    if isinstance(value, type):
        members = {name: getattr(it, "fget", it) for name, it in vars(value).items()}
        return [value.__bases__, {k: it for k, it in members.items() if inspect.isfunction(it)}]
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    used = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]


def _global_names(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _global_names(step.argval)


def _instructions(code: CodeType) -> Iterator[object]:
    """Operands and operators in order, without the bookkeeping that differs between Pythons."""
    places = {name: place for place, name in enumerate(code.co_varnames)}
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasconst:
            yield [code.co_consts[step.arg or 0]]
        elif step.opname == "LOAD_SMALL_INT":
            yield [step.argval]
        elif step.opname.startswith(("LOAD_", "STORE_")):
            for name in step.argval if isinstance(step.argval, tuple) else [step.argval]:
                yield places.get(name, name) if "_FAST" in step.opname else name
        elif step.opname in ("BINARY_OP", "BINARY_SUBSCR"):
            yield step.argrepr or "[]"
        elif step.opname in ("COMPARE_OP", "CONTAINS_OP", "IS_OP"):
            yield step.opname, step.argval
        elif step.opname.startswith("UNARY_"):
            yield step.opname
        elif "_IF_" in step.opname:
            yield step.opname.partition("_IF_")[2].removesuffix("_OR_POP")
