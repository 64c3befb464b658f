"""The original's decorator and with-block."""

from __future__ import annotations

import _thread
import sys

from funcmon import _native, _ranks
from funcmon._dynamo import tracing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, Literal

_NEVER_MS = 1e12


def function_monitor(func_name: Any = "", process_name: str = "", threshold_ms: float | None = None) -> Any:
    """Monitors a function, by default under its `__name__`, and records calls of 1 ms or more.

    With no `threshold_ms`, the setting of that name holds, whose default is 1.
    """
    if callable(func_name) or hasattr(type(func_name), "__get__"):
        return function_monitor("", process_name, threshold_ms)(func_name)

    def decorate(target: Any) -> Any:
        if tracing():
            return target
        from funcmon._callables import default_name, monitored

        name = _text("func_name", func_name) or default_name(target, "__name__")
        return monitored(target, name, lambda name: _probe(name, process_name, threshold_ms))

    return decorate


class FunctionMonitorContext:
    """Monitors a block. One object may be open several times: nested, or on several threads or tasks."""

    THRESHOLD_MS = 1

    def __new__(cls, *args: Any, **kwargs: Any) -> FunctionMonitorContext:
        if tracing():
            # Dynamo can break its graph inside this one, and not inside a class of ours.
            import contextlib

            return contextlib.nullcontext()  # type: ignore[return-value]
        return object.__new__(cls)

    def __init__(self, func_name: str, process_name: str = "", threshold_ms: float | None = None) -> None:
        self._probe = _probe(_text("func_name", func_name), process_name, threshold_ms)
        self._open: list[tuple[int, int, _native.Region]] = []
        self.func_name = self._probe.name
        self.process_name = _text("process_name", process_name)
        threshold = _threshold(threshold_ms)
        self.threshold_ms = self.THRESHOLD_MS if threshold is None else threshold

    @property
    def rank_id(self) -> int:
        rank = _ranks.rank()
        return -1 if rank is None else rank

    def __enter__(self) -> FunctionMonitorContext:
        if not tracing():
            self._new_region().__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        if not tracing() and (region := self._take_region()) is not None:
            region.__exit__(kind, error, traceback)
        return False

    async def __aenter__(self) -> FunctionMonitorContext:
        await self._new_region().__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        if (region := self._take_region()) is not None:
            await region.__aexit__(kind, error, traceback)
        return False

    def _new_region(self) -> _native.Region:
        region = self._probe.region()
        self._open.append((_thread.get_ident(), _frame_of_block(), region))
        return region

    def _take_region(self) -> _native.Region | None:
        """The newest that this block opened, or else that this thread did, or else any."""
        openings = self._open[::-1]
        if len(openings) > 1:
            thread, frame = _thread.get_ident(), _frame_of_block()
            openings.sort(key=lambda opening: (opening[:2] != (thread, frame), opening[0] != thread))
        for opening in openings:
            try:
                self._open.remove(opening)
            except ValueError:  # Another thread has just taken it.
                continue
            return opening[2]
        return None


def _frame_of_block() -> int:
    return id(sys._getframe(2).f_back)


def _probe(name: str, process_name: object, threshold_ms: object) -> _native.Probe:
    process = _text("process_name", process_name) or None
    return _native.Probe("_".join(name.split()), _threshold(threshold_ms), False, process)


def _text(parameter: str, value: object) -> str:
    if isinstance(value, str):
        return value
    _native.warn(f"{parameter} must be a string, not {type(value).__name__}; the default is used")
    return ""


def _threshold(value: object) -> float | None:
    if isinstance(value, (int, float)) and value == value:
        return min(max(value, 0), _NEVER_MS)
    if value is not None:
        _native.warn(f"threshold_ms must be a number, not {type(value).__name__}; the default is used")
    return None
