"""What the `detail` setting adds to a recorded call. It runs none of the job's own code."""

from __future__ import annotations

import itertools
import os
import sys

from funcmon import _resumables
from funcmon._devices import initialized_device
from funcmon._dynamo import frame_hook
from funcmon._wrappers import is_wrapper, parameter_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

    Memory = tuple["int | None", "int | None"]

_MAX_FRAMES = 32
_MAX_TENSORS = 16
_MAX_ITEMS = 32
_MAX_NESTING = 3

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_OWN_FOLDERS = tuple(
    os.path.join(os.path.dirname(os.path.dirname(__file__)), package, "")
    for package in ("funcmon", "function_monitor")
)
_MODULE_CALLS = ("_call_impl", "funcmon_module_call")
_TORCH_CALLS = ("funcmon_phase", "funcmon_module_call")


def memory() -> Memory:
    return _resident_bytes(), _device_bytes()


def describe_call(
    frame: FrameType | None, shapes: bool, stack: bool, module: bool, at_entry: Memory | None
) -> dict[str, object]:
    """`frame` is the one that ended the call."""
    details: dict[str, object] = {}
    if at_entry is not None:
        for place, before, after in zip(("host", "device"), at_entry, memory()):
            if before is not None and after is not None:
                details[f"{place}-memory-bytes"] = after - before
    if stack:
        details["stack"] = " < ".join(itertools.islice(_callers(frame), _MAX_FRAMES))
    hook = frame_hook()
    if (shapes or module) and hook is not None and hasattr(sys.modules.get("torch"), "nn"):
        # Between two graphs of a compiled function, Dynamo would compile whatever handles a tensor.
        compiler = hook.set_eval_frame(None)
        try:
            if shapes:
                details["shapes"] = _shapes(frame)
            if module:
                details["module"] = _module_path(frame)
        finally:
            hook.set_eval_frame(compiler)
    return {key: value for key, value in details.items() if value != ""}


def _resident_bytes() -> int | None:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(128).split()[1]) * _PAGE_BYTES
    except OSError:
        return None


def _device_bytes() -> int | None:
    """What tensors take on the current device."""
    device = initialized_device()
    if device is None:
        return None
    try:
        figures = getattr(sys.modules["torch"], device).memory_stats_as_nested_dict()
        return int(figures["allocated_bytes"]["all"]["current"])
    except (AttributeError, KeyError, RuntimeError):
        # Not every allocator keeps figures.
        return None


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _callers(innermost: FrameType | None) -> Iterator[str]:
    modules_file = getattr(sys.modules.get("torch.nn.modules.module"), "__file__", None)
    for frame in _outwards(innermost):
        code = frame.f_code
        if not (
            is_wrapper(code) or code.co_filename.startswith(_OWN_FOLDERS) or code.co_filename == modules_file
        ):
            yield f"{code.co_name} ({code.co_filename}:{frame.f_lineno})"


def _arguments(innermost: FrameType | None) -> list[tuple[str, Any]]:
    """The monitored call's, by name. A with-block has none."""
    frame = next((each for each in _outwards(innermost) if each.f_globals is not vars(_resumables)), None)
    if frame is None or not (is_wrapper(frame.f_code) or frame.f_code.co_name in _TORCH_CALLS):
        return []
    values = frame.f_locals
    return [(name, values.get(name)) for name in parameter_names(frame.f_code)]


def _shapes(frame: FrameType | None) -> str:
    """Such as `x=float32[8,16]@cuda:0, batch[mask]=bool[8]`."""
    torch = sys.modules["torch"]
    found = (each for name, value in _arguments(frame) for each in _tensors(name, value, _MAX_NESTING))
    with torch._C.DisableTorchFunction():
        shown = [f"{name}={_shape(tensor)}" for name, tensor in itertools.islice(found, _MAX_TENSORS + 1)]
    return ", ".join([*shown[:_MAX_TENSORS], "…"] if len(shown) > _MAX_TENSORS else shown)


def _tensors(name: str, value: Any, nesting: int) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    items: Any = ()
    if issubclass(kind, sys.modules["torch"].Tensor):
        yield name, value
    elif issubclass(kind, dict):
        items = dict.items(value)
    elif issubclass(kind, (list, tuple)):
        items = enumerate(list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value))
    elif issubclass(kind, sys.modules["collections"].UserDict):
        # A tokenizer's batch is one.
        yield from _tensors(name, vars(value).get("data"), nesting - 1) if nesting else ()
    for key, item in list(itertools.islice(items, _MAX_ITEMS if nesting else 0)):
        label = key if type(key) in (int, str) else "?"
        inner = f"{label}" if name == "kwargs" else f"{name}[{label}]"
        yield from _tensors(inner, item, nesting - 1)


def _shape(tensor: Any) -> str:
    try:
        sizes = ",".join(map(str, tensor.shape))
    except RuntimeError:
        # A nested tensor has no one shape.
        sizes = "?"
    place = "" if tensor.device.type == "cpu" else f"@{tensor.device}"
    return f"{str(tensor.dtype).removeprefix('torch.')}[{sizes}]{place}"


def _module_path(innermost: FrameType | None) -> str:
    """Of the module whose method this is, or else the innermost one that is running."""
    from funcmon.torch._tree import path_through

    calls = (frame for frame in _outwards(innermost) if frame.f_code.co_name in _MODULE_CALLS)
    selves = [value for _, value in _arguments(innermost)[:1]] + [
        frame.f_locals.get("self") for frame in calls
    ]
    module_class = sys.modules["torch"].nn.Module
    modules = [each for each in reversed(selves) if issubclass(type(each), module_class)]
    return path_through(modules) if modules else ""
