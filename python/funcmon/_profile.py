"""Runs PyTorch's profiler over the steps of `profile_steps`, and leaves its profile beside the logs."""

from __future__ import annotations

import atexit
import os
import sys
import time

from funcmon import _native
from funcmon._devices import initialized_device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class ProfileWindow:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._inside = False
        self._profiler: Any = None
        atexit.register(self.follow, False, "")

    def follow(self, inside: bool, folder: str) -> None:
        # A forked child has a copy of its parent's profiler, which is not its own to stop.
        if inside == self._inside or os.getpid() != self._pid or "torch" not in sys.modules:
            return
        self._inside = inside
        profiler, self._profiler = self._profiler, None
        try:
            # The status also settles the rank, which `ranks` may leave out.
            if inside and _native.status()["enabled"]:
                self._profiler = _start(folder)
            elif profiler is not None:
                profiler.stop()
        except Exception as error:
            _native.warn(f"profile_steps left no profile: {error}")


def _start(folder: str) -> Any:
    import torch

    if torch.autograd._profiler_enabled():
        raise RuntimeError("the program's own profiler is running; choose other steps")
    os.makedirs(folder, mode=0o750, exist_ok=True)
    name = f"profile_{os.uname().nodename}_{os.getpid()}"
    device = initialized_device()
    if device == "npu":
        api = sys.modules["torch_npu"].profiler
        save = api.tensorboard_trace_handler(folder, worker_name=name)
    else:
        api = torch.profiler
        path = os.path.join(folder, f"{name}_{time.time_ns() // 1_000_000}.pt.trace.json")

        def save(profiler: Any) -> None:
            profiler.export_chrome_trace(path)

    kinds = ["CPU"] if device is None else ["CPU", device.upper()]
    activities = [getattr(api.ProfilerActivity, kind) for kind in kinds]
    profiler = api.profile(activities=activities, on_trace_ready=save)
    profiler.start()
    return profiler


window = ProfileWindow()
