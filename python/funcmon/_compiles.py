"""Logs each run of `torch.compile`'s compiler, without importing any of torch.

Dynamo's own callbacks will not do: `torch._dynamo.reset()` clears them, and of runs that overlap on several
threads they report only one. So this wraps the context manager in which Dynamo calls them.
"""

from __future__ import annotations

import _thread
import sys

from funcmon import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any

# The others are autotuning and the recording of CUDA graphs.
_COMPILER_TRIGGERS = ("DYNAMO", "LAZY_BACKWARD")

_compiling_threads: set[int] = set()


def wrap_handler(module: ModuleType) -> None:
    handler: Any = getattr(module, "callback_handler", None)
    original = getattr(handler, "install_callbacks", None)
    if original is None or not hasattr(handler, "__dict__"):
        return

    def install_callbacks(*args: Any, **kwargs: Any) -> Any:
        context = original(*args, **kwargs)
        # Older versions give no trigger.
        trigger = getattr(args[0] if args else kwargs.get("trigger"), "name", "DYNAMO")
        return _Compilation(context) if trigger in _COMPILER_TRIGGERS else context

    vars(handler)["install_callbacks"] = install_callbacks


class _Compilation:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._start_ns: int | None = None

    def __enter__(self) -> Any:
        result = self._context.__enter__()
        # A run inside another is part of that one.
        if _thread.get_ident() not in _compiling_threads:
            self._start_ns = _native.now_ns()
            _compiling_threads.add(_thread.get_ident())
        return result

    def __exit__(self, *exception: object) -> Any:
        try:
            return self._context.__exit__(*exception)
        finally:
            if self._start_ns is not None:
                _compiling_threads.discard(_thread.get_ident())
                _native.log_compilation(self._start_ns, _recompile_reason())


def _failed_guard() -> object:
    """Dynamo has worked it out already, for its own metrics. torch 2.6 keeps it only in a local variable."""
    try:
        return sys.modules["torch._dynamo.utils"].get_metrics_context()._metrics["recompile_reason"]
    except (KeyError, AttributeError, TypeError):
        frame: FrameType | None = sys._getframe()
        while frame and "recompile_reasons" not in frame.f_code.co_cellvars:
            frame = frame.f_back
        reasons = frame and frame.f_locals.get("recompile_reasons")
        return reasons[0] if isinstance(reasons, list) and reasons else None


def _recompile_reason() -> str | None:
    reason = _failed_guard()
    if not isinstance(reason, str):
        return None
    # Such as `0/1: self.mode == 'a'   # the line of code`, and then a stack.
    guard = reason.partition("\n")[0].partition("  # ")[0].strip()
    compile_id, _, rest = guard.partition(": ")
    return rest if rest and not compile_id.strip("0123456789/_!") else guard
