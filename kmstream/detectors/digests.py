"""Digests of code and of all that it has captured, the same in every process and after pickling.

A class or function that can be imported counts by its name, as it does in a pickle. Lambdas,
closures and whatever a script defines count by their code. Other objects count by their state.

Stored fingerprints hold `outline` and `digest`, so neither may ever change. Both are the same in
every Python, and both overlook some differences, such as where a call's bracket closes.
`exact_digest` sees those too, but holds only for one version of Python.
"""

import copyreg
import dis
import hashlib
import inspect
import numbers
import random
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kmstream.detectors.registry import path

_DEEPEST = 100
# A generator's state differs from one start to the next, and is no part of how a detector is set.
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState


def digest(value: object) -> str:
    return _Digester().digest(value, _DEEPEST).hex()


def exact_digest(value: object) -> str:
    """It is empty if `digest` overlooks nothing, and ends in "?" if some part hides its state."""
    digester = _ExactDigester()
    text = digester.digest(value, _DEEPEST).hex()
    if digester.is_partial:
        return f"{text}?"
    return text if digester.saw_more else ""


def is_importable(value: object) -> bool:
    """Whether this is a class or function that its path is enough to identify."""
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType)
    is_named = isinstance(value, FunctionType | type | np.ufunc)
    return is_named and "<" not in path(value) and not path(value).startswith("__main__.")


def is_disguised(value: object) -> bool:
    """Whether this is a closure that has taken the path of another function, as `wraps` does."""
    if not (isinstance(value, FunctionType) and value.__closure__ and is_importable(value)):
        return False
    at_its_path: object = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        at_its_path = getattr(at_its_path, name, None)
    return at_its_path is not value


class _Digester:
    def __init__(self) -> None:
        # Each object is held beside its digest, so that no other object can get its id.
        self._known: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: object, depth: int) -> bytes:
        if type(value) in (bool, int, float, complex, str, type(None)):
            return _hash(repr(value).encode())
        if isinstance(value, bytes | bytearray):
            return _hash(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, b""  # a cycle that leads back here finds this
            digests = [self.digest(part, depth - 1) for part in self._parts(value, depth)]
            if isinstance(value, set | frozenset | Mapping):
                digests.sort()
            self._known[id(value)] = value, _hash(b"".join(digests))
        return self._known[id(value)][1]

    def _parts(self, value: object, depth: int) -> list[object]:
        if not depth:
            return []
        parts = _parts(value)
        return [path(type(value))] if parts is None else parts


class _ExactDigester(_Digester):
    saw_more = is_partial = False

    def _parts(self, value: object, depth: int) -> list[object]:
        parts = _parts(value) if depth else None
        if parts is None:
            self.is_partial = True
            has_settings = depth and not isinstance(value, _GENERATORS)
            return [path(type(value)), getattr(value, "__dict__", None) if has_settings else None]
        overlooked = _overlooked(value)
        self.saw_more |= bool(overlooked)
        return parts + overlooked


def _hash(data: bytes | bytearray) -> bytes:
    return hashlib.sha256(data).digest()[:8]


def _parts(value: Any) -> list[object] | None:
    """What a value is made of, or None if it will not show its state."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, CodeType):
        return list(_instructions(value))
    if isinstance(value, FunctionType | type):
        return [path(value)] if is_importable(value) else _definition(value)
    if isinstance(value, np.ndarray):
        if fields := value.dtype.names:  # the padding between fields can hold any bytes
            return [value[name] for name in fields]
        return [value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
    if not isinstance(value, _GENERATORS):
        with suppress(Exception):  # a tensor is taken as an array, as its pickle holds its address
            return [np.asarray(value.__array__())]
        with suppress(Exception):  # a lock or a connection cannot be pickled
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
            if isinstance(reduced, str):  # it is pickled as a name in a module
                return [reduced]
            return [*reduced[:3], *(list(contents or ()) for contents in reduced[3:5])]
    return None


def _definition(value: FunctionType | type) -> list[object]:
    if isinstance(value, type):
        members = {name: getattr(member, "fget", member) for name, member in vars(value).items()}
        methods = {name: member for name, member in members.items() if inspect.isfunction(member)}
        return [value.__bases__, methods]
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    used_globals = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used_globals]


def _overlooked(value: Any) -> list[object]:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_exceptiontable, value.co_argcount, value.co_names]
    if is_disguised(value):
        return _definition(value)
    if isinstance(value, type) and not is_importable(value):
        members = {key: getattr(member, "__func__", member) for key, member in vars(value).items()}
        return [{name: member for name, member in members.items() if _is_setting(name, member)}]
    return []


def _is_setting(name: str, member: object) -> bool:
    """Python adds members of its own to a class, and some only once the class has been pickled."""
    is_descriptor = hasattr(type(member), "__get__") and not inspect.isfunction(member)
    return not (is_descriptor or name.startswith(("__", "_abc_")))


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
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            for name in names:
                yield places.get(name, name) if "_FAST" in step.opname else name
        elif step.opname in ("BINARY_OP", "BINARY_SUBSCR"):
            yield step.argrepr or "[]"
        elif step.opname in ("COMPARE_OP", "CONTAINS_OP", "IS_OP"):
            yield step.opname, step.argval
        elif step.opname.startswith("UNARY_"):
            yield step.opname
        elif "_IF_" in step.opname:
            yield step.opname.partition("_IF_")[2].removesuffix("_OR_POP")


def outline(function: FunctionType) -> list[object]:
    """The names, plain values and operators of a lambda or closure, for people to know it by."""
    code, captured = function.__code__, inspect.getclosurevars(function)
    values = [*code.co_consts, *(function.__defaults__ or ())]
    values += [value for _, value in sorted({**captured.globals, **captured.nonlocals}.items())]
    operators = [
        "-" if step.opname == "UNARY_NEGATIVE" else re.sub(r"[\w()\[\]]", "", step.argrepr)
        for step in dis.get_instructions(code)
        if step.opname in ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE")
    ]
    plain = [value for value in values if isinstance(value, str | numbers.Number)]
    return [*code.co_names, *plain, "".join(operators)]
