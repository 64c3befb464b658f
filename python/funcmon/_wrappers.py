"""Generates the function that stands in for a monitored one.

It has the same parameters, which is the fastest way to pass them on, and the same kind, so that `inspect`
tells the truth. It has a code object of its own, because Dynamo caches by code object, and the monitored
function's globals; all else it reaches through closure cells, which Dynamo and cloudpickle both understand.
"""

from __future__ import annotations

import functools
import sys
from types import CellType, CodeType, FunctionType

from funcmon import _native, _resumables
from funcmon._dynamo import tracing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Flags of a code object. Importing them from `inspect` takes 10 ms.
_VARARGS, _VARKEYWORDS = 0x4, 0x8
_GENERATOR, _COROUTINE, _AWAITABLE, _ASYNC_GENERATOR = 0x20, 0x80, 0x100, 0x200
KINDS = _GENERATOR | _COROUTINE | _AWAITABLE | _ASYNC_GENERATOR
_ONLY_AST = 0x400

# `$` stands for a prefix that keeps these names apart from the function's parameters.
_PREFIX = "_funcmon_"
_BODIES = {
    0: """
    def wrapper({parameters}):
        if $tracing():
            return $target({arguments})
        $token = False
        try:
            $token = $enter()
            $result = $target({arguments})
            $leave($token)  # Inside, as 3.9 may be interrupted before it. Ending a call twice does nothing.
        except $BaseException as $error:
            $enter.__self__.fail($token, $error)
            raise
        return $result
    """,
    _GENERATOR: """
    def wrapper({parameters}):
        if $tracing():
            return (yield from $target({arguments}))
        return (yield from $time_resumes($probe, $target({arguments})))
    """,
    _COROUTINE: """
    async def wrapper({parameters}):
        if $tracing():
            return await $target({arguments})
        return await $time_awaitable($probe, $target({arguments}))
    """,
    # There is no `yield from` for these. The list lets go of each item before the pause.
    _ASYNC_GENERATOR: """
    async def wrapper({parameters}):
        $generator = $target({arguments})
        $resume = $first_resume($generator)
        while True:
            try:
                $item = [await $time_awaitable($probe, $resume, $StopAsyncIteration)]
            except $StopAsyncIteration:
                return
            finally:
                del $resume
            try:
                $resume = $generator.asend((yield $item.pop()))
            except $BaseException as $error:
                $resume = $generator.athrow($error)
    """,
}
_HELPERS = {
    "tracing": tracing,
    "time_resumes": _resumables.time_resumes,
    "time_awaitable": _resumables.time_awaitable,
    "first_resume": _resumables.first_resume,
    "BaseException": BaseException,
    "StopAsyncIteration": StopAsyncIteration,
}
_CELLS = ("target", "probe", "enter", "leave", *_HELPERS)


def is_wrapper(code: CodeType) -> bool:
    return _PREFIX + "target" in code.co_freevars


def target_of(wrapper: FunctionType) -> Any:
    cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or ()))
    return cells[_PREFIX + "target"].cell_contents


def parameter_names(code: CodeType) -> tuple[str, ...]:
    """The positional and keyword-only parameters, then `*args` and `**kwargs`."""
    starred = bool(code.co_flags & _VARARGS) + bool(code.co_flags & _VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def wrap_function(function: FunctionType, probe: _native.Probe) -> FunctionType:
    code = function.__code__
    if all(name.isidentifier() and not name.startswith(_PREFIX) for name in parameter_names(code)):
        wrapper = _build(function, probe, code, code.co_flags & KINDS, function.__globals__)
        wrapper.__defaults__ = function.__defaults__
        wrapper.__kwdefaults__ = function.__kwdefaults__
        if sys.version_info >= (3, 12):
            _native.skip_wrapper_frame(wrapper)
    else:
        wrapper = wrap_any(function, probe, code.co_flags & KINDS)
    functools.update_wrapper(wrapper, function)
    return wrapper


def wrap_any(target: Callable[..., Any], probe: _native.Probe, kind: int) -> FunctionType:
    """A wrapper that takes any arguments. `kind` is some of the flags in `KINDS`."""
    return _build(target, probe, call.__code__, kind, globals())


def call(*args: object, **kwargs: object) -> None:
    """Lends its parameters, name and line to `wrap_any`'s wrappers."""


def _build(
    target: Callable[..., Any], probe: _native.Probe, model: CodeType, kind: int, namespace: dict[str, Any]
) -> FunctionType:
    names = parameter_names(model)
    keywords = names[model.co_argcount :][: model.co_kwonlyargcount]
    stars = model.co_flags & (_VARARGS | _VARKEYWORDS)
    # A generator that `types.coroutine` made awaitable is timed as a generator.
    template = _template(kind & ~_AWAITABLE, model.co_posonlyargcount, model.co_argcount, keywords, stars)
    # Profilers tell functions apart by file, line and name.
    labels = {"co_name": f"monitored_{model.co_name}"}
    if sys.version_info >= (3, 11):
        labels["co_qualname"] = labels["co_name"]
    code = template.replace(
        co_varnames=names + template.co_varnames[len(names) :],
        co_flags=template.co_flags | kind,
        co_filename=model.co_filename,
        co_firstlineno=model.co_firstlineno,
        **labels,  # type: ignore[arg-type]
    )
    values = {"target": target, "probe": probe, "enter": probe.enter, "leave": probe.leave, **_HELPERS}
    cells = tuple(CellType(values[name[len(_PREFIX) :]]) for name in code.co_freevars)
    return FunctionType(code, namespace, model.co_name, None, cells)


@functools.lru_cache(maxsize=1024)
def _template(
    kind: int, positional_only: int, positional: int, keywords: tuple[str, ...], stars: int
) -> CodeType:
    parameters = [f"$p{index}" for index in range(positional)]
    arguments = parameters.copy()
    if positional_only:
        parameters.insert(positional_only, "/")
    if stars & _VARARGS:
        parameters.append("*$args")
        arguments.append("*$args")
    elif keywords:
        parameters.append("*")
    parameters += keywords
    arguments += [f"{name}={name}" for name in keywords]
    if stars & _VARKEYWORDS:
        parameters.append("**$kwargs")
        arguments.append("**$kwargs")

    body = _BODIES[kind].format(parameters=", ".join(parameters), arguments=", ".join(arguments))
    source = f"def cells(${', $'.join(_CELLS)}):{body.rstrip()}".replace("$", _PREFIX)
    tree = compile(source, __file__, "exec", _ONLY_AST, dont_inherit=True)
    _put_on_one_line(tree)
    return _inner_code(_inner_code(compile(tree, __file__, "exec", dont_inherit=True)))


def _put_on_one_line(node: Any) -> None:
    """So that a traceback shows the monitored function's first line for every place in the wrapper."""
    if isinstance(node, list):
        children = node
    else:
        children = [getattr(node, field, None) for field in getattr(node, "_fields", ())]
    if hasattr(node, "lineno"):
        node.lineno = node.end_lineno = 1
        node.col_offset = node.end_col_offset = -1
    for child in children:
        _put_on_one_line(child)


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))
