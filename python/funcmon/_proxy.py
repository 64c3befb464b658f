"""Stands in for a callable that is no Python function: a partial, a cache, a built-in, an object."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, MethodType

from funcmon._wrappers import KINDS, wrap_any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from funcmon._native import Probe

# Python looks these up on the type, so `__getattr__` never sees them.
_SPECIAL_METHODS = (
    *("repr", "str", "dir", "bool", "hash", "len", "iter", "next", "reversed", "contains", "set_name"),
    *("getitem", "setitem", "delitem", "enter", "exit", "aenter", "aexit", "setattr", "delattr"),
)


def proxy(target: Any, probe: Probe, with_probe: Callable[[Any, Probe], Any], function: Any) -> Any:
    """Each has its own class, whose `__call__` is the wrapper and whose other methods are the target's."""
    kind = type(target)

    def forward(name: str) -> Any:
        return staticmethod(getattr(kind, name).__get__(target, kind))

    def call(self: Any, /, *args: object, **kwargs: object) -> Any:
        return target(*args, **kwargs)

    def get(self: Any, instance: object, owner: type | None = None) -> Any:
        bound = kind.__get__(target, instance, owner)
        if bound is target:
            return self
        if type(bound) is MethodType and bound.__func__ is target:
            return MethodType(self, bound.__self__)
        return with_probe(bound, probe) if callable(bound) else bound

    def reduce(self: Any, protocol: int) -> Any:
        return self.__qualname__ if _is_importable(self) else (with_probe, (target, probe))

    timed_call = wrap_any(call, probe, _kind_of_call(function))
    timed_call._torchdynamo_inline = _call_in_graph  # type: ignore[attr-defined]
    special = (f"__{name}__" for name in _SPECIAL_METHODS)
    members = {name: forward(name) for name in special if hasattr(getattr(kind, name, None), "__get__")}
    members.update(
        _funcmon_proxy=(target,),  # In a tuple, which does not bind.
        __module__=getattr(target, "__module__", None),
        __doc__=target.__doc__,
        __wrapped__=property(lambda self: target),
        __call__=timed_call,
        __getattr__=lambda self, name: getattr(target, name),
        __eq__=lambda self, other: self is other or target == other,
        __reduce_ex__=reduce,
    )
    if hasattr(kind, "__get__"):
        members["__get__"] = get
    # Dynamo would take an instance of these for the real thing, and fail to find it in its tables.
    if not isinstance(target, (BuiltinFunctionType, type)):
        members["__class__"] = property(lambda self: kind)
    stand_in = type(kind.__name__, (), members)()
    if type(getattr(target, "__dict__", None)) is dict:
        object.__setattr__(stand_in, "__dict__", target.__dict__)
    return stand_in


def _call_in_graph(stand_in: Any, /, *args: object, **kwargs: object) -> Any:
    """It has no closure, which older versions of Dynamo would look for through `__class__`, and not find."""
    return stand_in._funcmon_proxy[0](*args, **kwargs)


def _kind_of_call(function: Any) -> int:
    """Whether calling it gives a generator or a coroutine, as a code object's flags say it."""
    for candidate in (function, type(function).__call__):
        flags = getattr(getattr(candidate, "__code__", None), "co_flags", None)
        if isinstance(flags, int):
            return flags & KINDS
    return 0


def _is_importable(target: Any) -> bool:
    """Whether it is found under its own name, as a decorated `lru_cache` function is."""
    found: object = sys.modules.get(target.__module__)
    for name in getattr(target, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is target
