"""Monitors the functions that `-f` names in imported modules."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import SourceFileLoader
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from funcmon import _imports, _native
from funcmon._callables import is_monitored, monitored, underlying
from funcmon._run import definitions
from funcmon._run.patterns import Pattern

# What can be replaced without its users noticing. A compiler's own objects, for one, cannot.
_PLAIN = (FunctionType, classmethod, staticmethod, property, functools.cached_property)

# By module and name. Their own decorators may hide that they are monitored.
_defined: set[tuple[object, str]] = set()
# Each is reported once: a pattern may match hundreds of kernels.
_refused_kinds: set[type] = set()


def as_defined(name: str) -> Callable[[Any], Any]:
    """The decorator that `definitions` adds."""
    _defined.add((sys._getframe(1).f_globals.get("__name__"), name))

    def decorate(target: Any) -> Any:
        if isinstance(target, (*_PLAIN, type)):
            return _monitor(target, name)
        kind = type(target)
        if kind not in _refused_kinds and not is_monitored(target) and not _native.settings()["off"]:
            _refused_kinds.add(kind)
            _native.warn(
                f"{name} is not monitored: -f replaces no {kind.__module__}.{kind.__qualname__}, "
                "which its decorator makes of it; monitor the function that calls it"
            )
        return target

    return decorate


def _monitor(target: Any, name: str) -> Any:
    constructor = vars(target).get("__init__") if isinstance(target, type) else None
    try:
        if is_monitored(constructor or target):
            return target
        return monitored(target, name, _native.Probe)
    except Exception as error:
        _native.warn(f"cannot monitor {name}: {error!r}")
        return target


class FunctionHook(_imports.ImportHook):
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._patterns = patterns

    def _patterns_for(self, module: str) -> list[Pattern]:
        return [pattern for pattern in self._patterns if pattern.covers(module)]

    def wants(self, name: str) -> bool:
        return name != "__main__" and bool(self._patterns_for(name))

    def code_for(self, name: str, loader: Any) -> CodeType | None:
        # Another kind of loader may have its own way to compile.
        if type(loader) is not SourceFileLoader:
            return None
        patterns = self._patterns_for(name)
        try:
            code = loader.get_code(name)
        except SyntaxError:
            return None
        if code is None or not definitions.may_define(code, patterns):
            return None
        return definitions.compile_monitored(loader.get_data(loader.path), loader.path, patterns)

    def imported(self, name: str, module: ModuleType) -> None:
        """Catches what no `def` in the module's source made: what it imports, inherits or has built in."""
        for pattern in self._patterns_for(name):
            find = _named if pattern.is_exact else _matching
            for owner, qualified_name, target in list(find(module, pattern)):
                is_done = (name, qualified_name) in _defined
                replacement = target if is_done else _monitor(target, qualified_name)
                if replacement is not target:
                    try:
                        setattr(owner, qualified_name.rpartition(".")[2], replacement)
                    except (TypeError, AttributeError):
                        continue
                pattern.found()


def _named(module: ModuleType, pattern: Pattern) -> Iterator[tuple[Any, str, Any]]:
    *path, last = pattern.name.split(".")
    try:
        owner = functools.reduce(getattr, path, module)
        inherited = (vars(cls)[last] for cls in getattr(owner, "__mro__", ()) if last in vars(cls))
        target = next(inherited, None) or getattr(owner, last)
    except AttributeError:
        return
    if callable(target) or isinstance(target, _PLAIN):
        yield owner, pattern.name, target


def _matching(module: ModuleType, pattern: Pattern) -> Iterator[tuple[Any, str, Any]]:
    """A glob takes only what belongs to the module or its package, not all that it imports."""

    def belongs(target: Any) -> bool:
        home = getattr(target, "__module__", None)
        return isinstance(home, str) and f"{home}.".startswith(f"{module.__name__}.")

    def walk(owner: Any, prefix: str, outer: tuple[Any, ...]) -> Iterator[tuple[Any, str, Any]]:
        for key, target in list(vars(owner).items()):
            kind = type(target)
            is_function = issubclass(kind, (*_PLAIN, BuiltinFunctionType))
            if issubclass(kind, type) and belongs(target) and not any(target is seen for seen in outer):
                yield from walk(target, f"{prefix}{key}.", (*outer, target))
            elif is_function and pattern.matches(f"{prefix}{key}") and belongs(underlying(target)):
                yield owner, f"{prefix}{key}", target

    return walk(module, "", ())
