"""What children inherit: `configure()`'s settings, the rank and the launch's id.

A forked child has them already, and a new program reads the settings from its environment. The children of
a fork server have the environment of the day it started, so `multiprocessing` carries all to them.
"""

from __future__ import annotations

import os
import sys

from funcmon import _libraries, _native, _ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_configured: dict[str, str] = {}


def pass_on(settings: dict[str, str]) -> None:
    _configured.update(settings)
    for key, text in settings.items():
        os.environb[_native.VARIABLES[key].encode()] = _encoded(text)
    name_launch()
    join_multiprocessing()


def name_launch() -> None:
    """Gives this process and its children one id, unless they have one. A rank is part of a larger launch."""
    if not (os.environ.get(_native.LAUNCH_VARIABLE) or _native.settings()["off"]) and _ranks.rank() is None:
        os.environ[_native.LAUNCH_VARIABLE] = _native.new_run_id() or ""


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def join_multiprocessing() -> None:
    """Adds the inheritance to the dictionary that `multiprocessing` pickles for each child."""
    process = getattr(sys.modules.get("multiprocessing.process"), "_current_process", None)
    if process is not None:
        process._config["funcmon"] = _Inheritance()


class _Inheritance:
    def __reduce__(self) -> tuple[Any, ...]:
        rank = _ranks.rank()
        if not _configured and rank is None:
            # Nothing to pass on, so the child need not import funcmon.
            return tuple, ()
        return _inherit, (os.getpid(), _configured, rank, os.environ.get(_native.LAUNCH_VARIABLE))


def _inherit(parent: int, settings: dict[str, str], rank: int | None, launch: str | None) -> _Inheritance:
    if parent != os.getpid():
        _ranks.inherit(rank)
        if launch:
            os.environ[_native.LAUNCH_VARIABLE] = launch
        _native.configure(settings)
        pass_on(settings)
        _libraries.follow_unless_off()
    return _Inheritance()
