"""Flushes the log before the ways out of a process that skip `atexit`: `os._exit` and `os.exec*`.

`multiprocessing` ends its forked children, DataLoader workers among them, through the first.
"""

from __future__ import annotations

import os

from funcmon import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def watch() -> None:
    # An exec may fail, and the process then goes on. The other `os.exec*` functions call these two.
    for name, finish in ("_exit", _native.shutdown), ("execv", _native.flush), ("execve", _native.flush):
        leave = getattr(os, name)
        if isinstance(leave, type(len)):
            setattr(os, name, _after(finish, leave))


def _after(finish: Callable[[], None], leave: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: object, **kwargs: object) -> Any:
        finish()
        return leave(*args, **kwargs)

    # With these it pickles by name, as the original does.
    stand_in.__module__ = "os"
    stand_in.__name__ = stand_in.__qualname__ = leave.__name__
    stand_in.__doc__ = leave.__doc__
    if leave in os.supports_fd:
        os.supports_fd.add(stand_in)
    return stand_in
