"""What funcmon's own threads have used, in this process or another."""

from __future__ import annotations

import contextlib
from pathlib import Path


def schedstat(pid: int | str = "self") -> tuple[int, int]:
    """Their CPU time in ns, and how often they got a core."""
    cpu_ns = wake_ups = 0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            if int(task.name) != pid and (task / "comm").read_text().startswith("funcmon"):
                running, _, slices = map(int, (task / "schedstat").read_text().split())
                cpu_ns, wake_ups = cpu_ns + running, wake_ups + slices
    return cpu_ns, wake_ups


def background_ns(pid: int | str = "self") -> int:
    return schedstat(pid)[0]
