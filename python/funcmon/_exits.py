"""Flushes the log before the ways out of a process that skip `atexit`: `os._exit` and `os.exec*`.

`multiprocessing` ends its forked children, DataLoader workers among them, through the first.
"""

from __future__ import annotations

import os

from funcmon import _native, _uncaught

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def end_log() -> None:
    try:
        _uncaught.note_at_exit()
    finally:
        _native.shutdown()


def install() -> None:
    # An exec may fail, and the process then goes on. The other `os.exec*` functions call these two.
    for name, finish in ("_exit", end_log), ("execv", _native.flush), ("execve", _native.flush):
        leave = getattr(os, name)
        if isinstance(leave, type(len)):
            setattr(os, name, _FlushFirst(finish, leave))


class _FlushFirst:
    """It is no function, which would bind as a method where the original does not."""

    def __init__(self, finish: Callable[[], None], leave: Callable[..., Any]) -> None:
        self._finish, self.__wrapped__ = finish, leave
        self.__module__, self.__doc__ = "os", leave.__doc__
        self.__name__ = self.__qualname__ = leave.__name__
        if leave in os.supports_fd:
            os.supports_fd.add(self)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        self._finish()
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__
