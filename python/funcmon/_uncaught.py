"""Finds the exception that is ending the process. The job's own `sys.excepthook` is left alone."""

from __future__ import annotations

import os
import sys

from funcmon import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

# Flags of the code of a generator, a coroutine and an async generator, whose frames forget their callers.
_RESUMABLE = 0x20 | 0x80 | 0x200


def note_at_exit() -> None:
    """Python keeps the exception that it printed last, but so do a REPL and pytest, which go on after it."""
    error, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    frame = getattr(traceback, "tb_frame", None)
    if frame is None or hasattr(sys, "ps1") or sys.flags.inspect or frame.f_code.co_flags & _RESUMABLE:
        return
    caller = frame.f_back
    if caller is None or caller.f_globals.get("__name__") == "funcmon._run.main":
        _note(error, traceback)


def follow_multiprocessing_child() -> None:
    """Such a child catches everything, but runs its finalizers while the exception is on its way."""
    util = sys.modules.get("multiprocessing.util")
    if util is not None:

        def register(_: object = None) -> None:
            util.Finalize(None, _note_in_child, exitpriority=0)

        register()
        # A child that is still importing its main module may yet clear its finalizers.
        util.register_after_fork(_note_in_child, register)


def _note_in_child() -> None:
    _, error, traceback = sys.exc_info()
    # Any other is one that the parent was handling when it forked.
    if traceback is None or traceback.tb_frame.f_code.co_name != "_bootstrap":
        return
    raised_in = _entries(traceback)[-1].tb_frame.f_globals.get("__name__")
    if isinstance(error, SystemExit) and raised_in == "torch.multiprocessing.spawn":
        # It exits from its handler, once it has passed the exception to the parent.
        error = error.__context__
    _note(error, getattr(error, "__traceback__", None))


def _note(error: object, traceback: TracebackType | None) -> None:
    if not isinstance(error, BaseException) or isinstance(error, SystemExit):
        return
    try:
        message = str(error)
    except BaseException:
        message = ""
    frames = [
        (entry.tb_frame.f_code.co_filename, max(entry.tb_lineno or 0, 0), entry.tb_frame.f_code.co_name)
        for entry in _entries(traceback)
    ]
    frames = [frame for frame in frames if not _is_library(frame[0])] or frames
    _native.set_exception(type(error).__name__, message, frames[-1] if frames else None)


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def _is_library(file: str) -> bool:
    standard = os.path.dirname(getattr(os, "__file__", "<frozen os>")) + "/"
    in_packages = "/site-packages/" in file or "/dist-packages/" in file
    return in_packages or file.startswith("<frozen ") or (standard != "/" and file.startswith(standard))
