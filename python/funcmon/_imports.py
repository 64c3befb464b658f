"""Lets funcmon act on a module as it is imported, and leaves the module with its usual loader."""

from __future__ import annotations

import sys

from funcmon import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any


class ImportHook:
    """Is told of the modules that it `wants`."""

    def wants(self, name: str) -> bool:
        raise NotImplementedError

    def code_for(self, name: str, loader: Any) -> CodeType | None:
        """Code to run in place of the module's own."""
        return None

    def imported(self, name: str, module: ModuleType) -> None:
        raise NotImplementedError


def install(hook: ImportHook) -> Callable[[], None]:
    """Starts with the modules that are loaded already. Returns the function that removes the hook."""
    for name, module in list(sys.modules.items()):
        if module is not None and hook.wants(name):
            _safely(name, hook.imported, name, module)
    _finder.hooks.append(hook)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)

    def end() -> None:
        _finder.hooks.remove(hook)
        if not _finder.hooks and _finder in sys.meta_path:
            sys.meta_path.remove(_finder)

    return end


def when_imported(name: str, action: Callable[[ModuleType], None]) -> Callable[[], None]:
    return install(_OneModule(name, action))


class _OneModule(ImportHook):
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action = name, action

    def wants(self, name: str) -> bool:
        return name == self._name

    def imported(self, name: str, module: ModuleType) -> None:
        self._action(module)


def _safely(module: str, action: Callable[..., Any], *arguments: object) -> Any:
    try:
        return action(*arguments)
    except Exception as error:
        _native.warn(f"cannot monitor in {module}: {error!r}")
        return None


class _Finder:
    def __init__(self) -> None:
        self.hooks: list[ImportHook] = []
        # Another hook may ask all finders in turn, as this one does. The import lock guards this.
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        hooks = [hook for hook in self.hooks if hook.wants(name)]
        if not hooks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, hooks)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec, hooks: list[ImportHook]) -> None:
        self._spec, self._hooks = spec, hooks
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._loader
        codes = (_safely(name, hook.code_for, name, self._loader) for hook in self._hooks)
        code = next(filter(None, codes), None)
        if code is None:
            self._loader.exec_module(module)
        else:
            exec(code, vars(module))
        for hook in self._hooks:
            # A module may put another object in its own place.
            _safely(name, hook.imported, name, sys.modules.get(name, module))


_finder = _Finder()
