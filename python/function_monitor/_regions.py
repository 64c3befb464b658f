"""The original's decorator and with-block."""

from __future__ import annotations

from funcmon import _jit, _native, _ranks
from funcmon._dynamo import empty_block, tracing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, Literal

    # The probe, and the three arguments as they are used.
    Parsed = tuple[_native.Probe, str, str, float]

_NEVER_MS = 1e12
_MOST_CACHED, _LONGEST_CACHED = 4096, 256

_parsed: dict[tuple[object, object, object], Parsed] = {}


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
        return monitored(target, name, lambda name: _parse(name, process_name, threshold_ms)[0])

    return decorate


class FunctionMonitorContext:
    """Monitors a block. One object may be open several times: nested, or on several threads or tasks."""

    THRESHOLD_MS = 1

    def __new__(cls, *args: Any, **kwargs: Any) -> FunctionMonitorContext:
        return empty_block() if tracing() else object.__new__(cls)

    def __init__(self, func_name: str, process_name: str = "", threshold_ms: float | None = None) -> None:
        # Scripts make a new object for each block, so most come with arguments that were seen before.
        arguments = (func_name, process_name, threshold_ms)
        try:
            parsed = _parsed[arguments]
        except (KeyError, TypeError):
            parsed = _parse(*arguments)
        probe, self.func_name, self.process_name, self.threshold_ms = parsed
        self._region = probe.region()

    @property
    def rank_id(self) -> int:
        rank = _ranks.rank()
        return -1 if rank is None else rank

    def __enter__(self) -> FunctionMonitorContext:
        if not tracing():
            self._region.enter_for_caller(False)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        return False if tracing() else self._region.exit_for_caller(error)

    async def __aenter__(self) -> FunctionMonitorContext:
        self._region.enter_for_caller(True)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        return self._region.exit_for_caller(error)


_jit.block_makers.append(FunctionMonitorContext)


def _parse(func_name: object, process_name: object, threshold_ms: object) -> Parsed:
    name = "_".join(_text("func_name", func_name).split())
    process, threshold = _text("process_name", process_name), _threshold(threshold_ms)
    probe = _native.Probe(name, threshold, False, process or None)
    parsed = (
        probe,
        name,
        process,
        FunctionMonitorContext.THRESHOLD_MS if threshold is None else threshold,
    )
    are_plain = type(func_name) is type(process_name) is str and threshold is threshold_ms
    if are_plain and len(_parsed) < _MOST_CACHED and len(f"{func_name}{process}") < _LONGEST_CACHED:
        _parsed[func_name, process_name, threshold_ms] = parsed
    return parsed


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
