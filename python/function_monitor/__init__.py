"""Function Monitor's interface, so that scripts written for it run unchanged."""

from __future__ import annotations

import sys

from funcmon import _host

from function_monitor._counters import PerformanceMonitor, use_for_regions
from function_monitor._regions import FunctionMonitorContext, function_monitor

__all__ = ["FunctionMonitorContext", "PerformanceMonitor", "function_monitor", "perf_monitor"]

perf_monitor = PerformanceMonitor()
"""Its `evt_list` is what regions count. Replace it, or change the list, before the first region."""


class _Module(type(sys)):  # type: ignore[misc]
    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "perf_monitor":
            use_for_regions(value)


sys.modules[__name__].__class__ = _Module
use_for_regions(perf_monitor)
# A list that was changed in place shows only now.
_host.before_first_region.append(lambda: use_for_regions(perf_monitor))
