"""What funcmon adds to the call of a module that it does not time.

One process instruments a model and undoes that, in turns, so that both sides have the same memory layout. The
figure is the median of the turns' differences in thread CPU time, with its 95% interval.
"""

from __future__ import annotations

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import funcmon
import torch

TARGET_NS = 40
CALLS = 2000


def call_ns(modules: list[Any]) -> float:
    start = time.thread_time_ns()
    for module in modules:
        module(None)
    return (time.thread_time_ns() - start) / len(modules)


class Model(torch.nn.Module):
    def forward(self, modules: list[Any]) -> float:
        return call_ns(modules)


def measure(model: Model, timing: Callable[[list[Any]], float], turns: int) -> str:
    modules = [torch.nn.Identity() for _ in range(100)] * (CALLS // 100)

    def warm_ns(instrumented: bool) -> float:
        handle = funcmon.torch.instrument(model) if instrumented else None
        timing(modules[:200])
        ns = timing(modules)
        if handle is not None:
            handle.remove()
        return ns

    pairs = [{side: warm_ns(side) for side in (turn % 2 == 0, turn % 2 == 1)} for turn in range(turns)]
    added = sorted(pair[True] - pair[False] for pair in pairs)
    # The order statistics that enclose the median.
    outside = max(0, int(turns / 2 - 0.98 * math.sqrt(turns)) - 1)
    plain, median = statistics.median(pair[False] for pair in pairs), statistics.median(added)
    interval = f"({added[outside]:+.0f} to {added[-1 - outside]:+.0f})"
    return f"{plain:9.0f}{1 + median / plain:8.3f}{median:+10.0f} {interval}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200, help="for each row, 10 or more")
    turns = parser.parse_args().turns
    if turns < 10:
        parser.error("--turns: an interval needs 10 turns or more")

    print(f"A module that is not timed. The target is at most +{TARGET_NS} ns.")
    print(f"{'':32} plain ns   ratio  added ns")
    model = Model()
    with tempfile.TemporaryDirectory() as folder:
        for state, enabled in ("off", False), ("on standby", "standby"), ("on", True):
            funcmon.configure(enabled=enabled, log_dir=folder)
            for place, timing in ("inside a model", model), ("outside any model", call_ns):
                print(f"{f'{state}, {place}':32}{measure(model, timing, turns)}")
        funcmon.configure(enabled=False)
        funcmon.flush()


if __name__ == "__main__":
    main()
