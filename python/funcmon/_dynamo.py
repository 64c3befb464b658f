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
