"""How funcmon stays out of `torch.compile`'s graphs, without importing torch."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    Function = TypeVar("Function")


def tracing() -> bool:
    """Whether Dynamo is tracing the caller: it inlines `_torchdynamo_inline` in place of this body."""
    return False


tracing._torchdynamo_inline = lambda: True  # type: ignore[attr-defined]


def _tell_dynamo_the_type() -> bool:
    """Older versions of Dynamo ask for the type of what `__new__` gave, and know none for `nullcontext`."""
    import contextlib

    variable = getattr(sys.modules.get("torch._dynamo.variables.ctx_manager"), "NullContextVariable", None)
    if variable is not None and "python_type" not in vars(variable):
        variable.python_type = lambda _: contextlib.nullcontext
    return True


# Dynamo runs such a function as it is, instead of tracing it.
_tell_dynamo_the_type._dynamo_marked_constant = True  # type: ignore[attr-defined]


def empty_block() -> Any:
    """For a `__new__` that is traced. Dynamo can break its graph inside this, and not in a class of ours."""
    import contextlib

    _tell_dynamo_the_type()
    return contextlib.nullcontext()


def frame_hook() -> Any:
    """Dynamo's native frame hook, or None while torch is not loaded."""
    return getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)


def never_compiled(function: Function) -> Function:
    """Keeps Dynamo from compiling `function` on its own, as it would after a graph break.

    It can still inline the function, and compile what the function calls.
    """
    hook = frame_hook()
    code = function.__code__  # type: ignore[attr-defined]
    if hasattr(hook, "set_code_exec_strategy"):
        actions = hook._FrameAction
        hook.set_code_exec_strategy(code, hook._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
    elif hasattr(hook, "skip_code"):
        hook.skip_code(code)
    return function
