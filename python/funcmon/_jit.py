"""Hands the program's own function, not its wrapper, to compilers that read bytecode, source or closures.

Their entry points are patched as they are imported, also while monitoring is off: wrappers exist then too.
The attributes that they offer for this, `__numba__` and `__prepare_scriptable__`, will not do.
`functools.wraps` would copy them to a decorator around the wrapper, which the compiler would then skip.
Dynamo takes the wrappers as they are; see `_dynamo`.
"""

from __future__ import annotations

from funcmon import _imports, _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    Function = Callable[..., Any]

block_makers: list[object] = []
"""The functions and classes whose results are monitored with-blocks."""

_warned: set[str] = set()


def install() -> None:
    _imports.install(_Hook())


def _warn_untimed(name: str, compiler: str) -> None:
    """Once for each compiler: a pattern may match hundreds of kernels."""
    if compiler not in _warned and not _native.settings()["off"]:
        _warned.add(compiler)
        _native.warn(
            f"{name} is compiled by {compiler}, and nothing is timed in code that {compiler} compiles; "
            "monitor the function that calls it"
        )


def _with_originals(entry: Function, compiler: str) -> Function:
    from funcmon._callables import default_name, unmonitored

    def original(argument: object) -> object:
        function = unmonitored(argument)
        if function is not argument:
            _warn_untimed(default_name(function), compiler)
        return function

    def patched(*args: object, **kwargs: object) -> Any:
        return entry(*map(original, args), **{key: original(value) for key, value in kwargs.items()})

    return patched


def _with_second_try(look_up: Function, compiler: str) -> Function:
    """For a compiler's table of known functions, which may hold the wrapper or what it wraps."""
    from funcmon._callables import default_name, unmonitored

    def patched(*args: object, **kwargs: object) -> Any:
        found = look_up(*args, **kwargs)
        if found is None and args and (function := unmonitored(args[-1])) is not args[-1]:
            found = look_up(*args[:-1], function, **kwargs)
            if found is not None:
                _warn_untimed(default_name(function), compiler)
        return found

    return patched


def _without_blocks(parse_def: Function, compiler: str) -> Function:
    from funcmon._torchscript import remove_blocks

    def patched(fn: Any) -> Any:
        parsed = parse_def(fn)
        if remove_blocks(parsed.ast, fn, block_makers):
            _warn_untimed(f"a block in {fn.__qualname__}", compiler)
        return parsed

    return patched


# By module: the compiler, and how each entry point is patched. One that a version lacks is skipped.
_PATCHES: dict[str, tuple[str, dict[str, Callable[[Function, str], Function]]]] = {
    "numba.core.bytecode": ("numba", {"get_function_object": _with_originals}),
    "numba.core.caching": ("numba", {"Cache.__init__": _with_originals}),
    "numba.core.dispatcher": ("numba", {"Dispatcher.__init__": _with_originals}),
    "numba.core.typing.context": ("numba", {"BaseContext._lookup_global": _with_second_try}),
    "torch._jit_internal": (
        "TorchScript",
        {"get_closure": _with_originals, "_try_get_dispatched_fn": _with_second_try},
    ),
    "torch.jit._builtins": ("TorchScript", {"_find_builtin": _with_second_try}),
    "torch.jit.frontend": ("TorchScript", {"parse_def": _without_blocks}),
    "torch.fx._symbolic_trace": ("torch.fx", {"_patch_function": _with_originals}),
    "triton.runtime.jit": ("triton", {"JITFunction.__init__": _with_originals}),
    "triton.runtime.interpreter": ("triton", {"InterpretedFunction.__init__": _with_originals}),
}


class _Hook(_imports.ImportHook):
    def wants(self, name: str) -> bool:
        return name in _PATCHES

    def imported(self, name: str, module: ModuleType) -> None:
        import functools

        compiler, patches = _PATCHES[name]
        for path, patch in patches.items():
            class_name, _, attribute = path.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            entry = getattr(owner, "__dict__", {}).get(attribute)
            if entry is not None:
                setattr(owner, attribute, functools.wraps(entry)(patch(entry, compiler)))
