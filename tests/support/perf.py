"""Asks the kernel itself whether this user may count."""

import ctypes
import platform
import struct

HARDWARE, SOFTWARE = 0, 1
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[platform.machine()]
INSTRUCTIONS_OR_TASK_CLOCK, USER_MODE_ONLY = 1, 0b110_0000


def opens(kind):
    attributes = struct.pack("IIQ24xQ16x", kind, 64, INSTRUCTIONS_OR_TASK_CLOCK, USER_MODE_ONLY)
    return ctypes.CDLL(None).syscall(PERF_EVENT_OPEN, attributes, 0, -1, -1, 0) >= 0
