"""Monitors each kind of callable so that it stays what it was."""

from __future__ import annotations

import functools
import sys
from types import FunctionType, MethodType

from funcmon import _native
from funcmon._wrappers import is_wrapper, target_of, wrap_function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    MakeProbe = Callable[[str], _native.Probe]


def monitored(target: Any, name: str | None, make_probe: MakeProbe) -> Any:
    name = default_name(target) if name is None else name
    if isinstance(target, property):
        return _property(target, name, make_probe)
    return with_probe(target, make_probe(name))


def with_probe(target: Any, probe: _native.Probe) -> Any:
    kind = type(target)
    if kind is FunctionType:
        return wrap_function(target, probe)
    if kind is MethodType:
        return MethodType(with_probe(target.__func__, probe), target.__self__)
    if issubclass(kind, (classmethod, staticmethod)):
        return kind(with_probe(target.__func__, probe))
    if issubclass(kind, functools.cached_property):
        twin = kind(with_probe(target.func, probe))
        twin.attrname = target.attrname
        return twin
    if issubclass(kind, type) and _monitor_construction(target, probe):
        return target
    if issubclass(kind, getattr(sys.modules.get("torch.nn"), "Module", ())):
        from funcmon.torch._modules import watch_module

        watch_module(target, probe)
        return target
    if not callable(target) and not hasattr(kind, "__get__"):
        raise TypeError(f"funcmon cannot monitor {target!r}: give a callable, or a name as text")
    from funcmon._proxy import proxy

    return proxy(target, probe, with_probe, underlying(target))


def underlying(target: Any) -> Any:
    """The callable inside a method, a property or a partial."""
    while True:
        if isinstance(target, (MethodType, classmethod, staticmethod)):
            target = target.__func__
        elif isinstance(target, property):
            target = target.fget or target.fset
        elif isinstance(target, _HOLDERS_OF_FUNC):
            target = target.func
        else:
            return target


_HOLDERS_OF_FUNC = (
    functools.partial,
    functools.partialmethod,
    functools.cached_property,
    functools.singledispatchmethod,
)


def default_name(target: Any, attribute: str = "__qualname__") -> str:
    target = underlying(target)
    name = getattr(target, attribute, None)
    return name if isinstance(name, str) else str(getattr(type(target), attribute))


def is_monitored(target: Any) -> bool:
    """Whether `target`, or a function that it decorates, is a wrapper of funcmon's."""
    for _ in range(100):  # `__wrapped__` can go round in a circle.
        target = underlying(target)
        if hasattr(type(target), "_funcmon_proxy"):
            return True
        if type(target) is FunctionType and is_wrapper(target.__code__):
            return True
        target = getattr(target, "__wrapped__", None)
        if target is None:
            break
    return False


def unmonitored(target: Any) -> Any:
    """What a wrapper or proxy of funcmon's stands in for. Anything else is returned as it is."""
    kind = type(target)
    if kind is FunctionType and is_wrapper(target.__code__):
        return unmonitored(target_of(target))
    if kind is MethodType and (function := unmonitored(target.__func__)) is not target.__func__:
        return MethodType(function, target.__self__)
    if "_funcmon_proxy" in vars(kind):
        return unmonitored(kind._funcmon_proxy[0])
    return target


def _property(target: property, name: str, make_probe: MakeProbe) -> property:
    accessors = (
        ("getter", target.fget, ""),
        ("setter", target.fset, ".setter"),
        ("deleter", target.fdel, ".deleter"),
    )
    for method, accessor, suffix in accessors:
        # Above `@x.setter`, the property arrives again with its getter.
        if accessor is not None and not is_monitored(accessor):
            target = getattr(target, method)(with_probe(accessor, make_probe(name + suffix)))
    return target


# Where a class keeps its own fields, before and from Python 3.14.
_ANNOTATIONS = ("__annotations__", "__annotate_func__")


def _monitor_construction(cls: Any, probe: _native.Probe) -> bool:
    """Times the constructor in place, so that the class stays a class. False if it cannot be changed."""
    own = vars(cls)
    if "__init__" in own:
        attribute, constructor = "__init__", own["__init__"]
    elif "__new__" in own:
        attribute, constructor = "__new__", own["__new__"]
    elif cls.__init__ is object.__init__ and cls.__new__ is not object.__new__:
        attribute, constructor = "__new__", staticmethod(_inherited_new(cls))
    elif "__dataclass_fields__" not in own and any(map(own.get, _ANNOTATIONS)):
        # `@dataclass` would keep an `__init__` that we added, in place of its own.
        _native.warn(
            f"{cls.__qualname__} is not monitored: it has fields and no __init__ yet; "
            "put the monitor above @dataclass, or give the class an __init__"
        )
        return True
    else:
        attribute, constructor = "__init__", _inherited_init(cls)
    try:
        setattr(cls, attribute, with_probe(constructor, probe))
    except (TypeError, AttributeError):
        return False
    return True


def _inherited_init(cls: Any) -> Callable[..., None]:
    def __init__(self: object, /, *args: object, **kwargs: object) -> None:
        super(cls, self).__init__(*args, **kwargs)

    inherited = (lambda self: None) if cls.__init__ is object.__init__ else cls.__init__
    __init__.__wrapped__ = inherited  # type: ignore[attr-defined]
    return __init__


def _inherited_new(cls: Any) -> Callable[..., object]:
    @functools.wraps(cls.__new__)
    def __new__(subclass: type, /, *args: object, **kwargs: object) -> object:
        return super(cls, subclass).__new__(subclass, *args, **kwargs)

    return __new__
