"""The wheel's two commands."""

import sys

from funcmon import _native


def funcmon() -> int:
    return _native.funcmon_command(sys.argv)


def log2trace() -> int:
    return _native.log2trace_command(sys.argv)
