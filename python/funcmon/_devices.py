"""The accelerator that the program already uses. Asking never initialises one."""

from __future__ import annotations

import sys


def initialized_device() -> str | None:
    """The name of its module in `torch`: `cuda` (ROCm too) or `npu`."""
    torch = sys.modules.get("torch")
    # `torch_npu` can pose as `cuda`, so it comes first.
    for name in ("npu", "cuda"):
        is_initialized = getattr(getattr(torch, name, None), "is_initialized", None)
        if is_initialized is not None and is_initialized():
            return name
    return None
