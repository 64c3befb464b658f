"""What one call costs, beside H (a hand-written timer), viztracer and `record_function`.

Each row runs in a process of its own, with counters and causes on. There, rounds of the bare call, of H and
of the contender alternate. Times are the thread's CPU time, less the bare call's; each is a median of rounds.
"""

from __future__ import annotations

import argparse
import array
import contextlib
import functools
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from own_threads import background_ns

PRIVILEGES = Path(__file__).resolve().parents[1] / "tests/support/privileges.py"
NEVER_MS = 1000

Work = Callable[[int], object]


@dataclass
class Row:
    label: str
    contender: str = "decorator"
    work: str = "empty"
    threshold_ms: float = NEVER_MS
    target: float = 0.0
    threads: int = 1
    calls: int = 20_000
    pause_ns: int = 0
    level: str = "as-is"
    variables: dict[str, str] = field(default_factory=dict)


UNDER = 0.5 if sys.version_info >= (3, 13) else 0.7
NO_EVENTS = {"ENABLE_LIBKPERF": "off"}
ROWS = [
    Row("decorator, off", target=0.5, variables={"ENABLE_FUNCTION_MONITOR": "off"}),
    Row("decorator, on standby", target=0.5, variables={"ENABLE_FUNCTION_MONITOR": "standby"}),
    Row("decorator, under the threshold", target=UNDER),
    Row("decorator, recorded", threshold_ms=0, target=1.5),
    Row("hand-written context manager", "hand-written block"),
    Row("with-block, under the threshold", "block"),
    Row("with-block, recorded", "block", threshold_ms=0),
    Row("the original's with-block", "original block"),
    Row("calls 30 µs apart, no events", pause_ns=30_000, calls=2000, target=1, variables=NO_EVENTS),
    Row("calls 30 µs apart, with events", pause_ns=30_000, calls=2000),
    Row("under the threshold, 8 threads", threads=8),
    Row("under the threshold, each call faults", work="fault", calls=2000),
    Row("under the threshold, each call sleeps", work="sleep", calls=300),
    Row("under the threshold, no capabilities", level="no-capabilities"),
    Row("recorded, no capabilities", threshold_ms=0, level="no-capabilities"),
    Row("under the threshold, perf denied", level="perf-denied"),
    Row("recorded, perf denied", threshold_ms=0, level="perf-denied"),
    Row("viztracer, filtered", "viztracer"),
    Row("viztracer, recorded", "viztracer", threshold_ms=0),
    Row("record_function, profiler off", "record_function", calls=2000),
]


def hand_written(function: Work) -> Work:
    slow_calls = []

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> object:
        start = perf_counter_ns()
        try:
            return function(*args, **kwargs)
        finally:
            duration = perf_counter_ns() - start
            if duration > 1_000_000_000:
                slow_calls.append(duration)

    return wrapper


class HandWrittenBlock:
    def __init__(self, name: str, threshold_ms: float) -> None:
        self.name = name
        self.threshold_ms = threshold_ms

    def __enter__(self) -> HandWrittenBlock:
        self.start = perf_counter_ns()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if perf_counter_ns() - self.start > self.threshold_ms * 1_000_000:
            print(self.name)


def make_work(kind: str) -> Work:
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)

    def empty(x: int) -> int:
        return x

    def fault(x: int) -> None:
        page.madvise(mmap.MADV_DONTNEED)
        page[0] = 1

    def sleep(x: int) -> None:
        time.sleep(1e-6)

    return {"empty": empty, "fault": fault, "sleep": sleep}[kind]


@dataclass
class Contender:
    """`function` is called, inside `block(...)` if there is one, while `active()` is entered."""

    function: Work
    block: Callable[[str, Any], Any] | None = None
    argument: object = None
    active: Callable[[], Any] = contextlib.nullcontext

    def loop(self, calls: int) -> None:
        function, block, argument = self.function, self.block, self.argument
        if block is None:
            for _ in range(calls):
                function(1)
        else:
            for _ in range(calls):
                with block("block", argument):
                    function(1)

    def cpu_ns_per_call(self, calls: int, threads: int) -> float:
        spent = []

        def run() -> None:
            self.loop(20)  # A new thread's set-up is no call's cost.
            start = time.thread_time_ns()
            self.loop(calls)
            spent.append(time.thread_time_ns() - start)

        with self.active():
            others = [threading.Thread(target=run) for _ in range(threads - 1)]
            for thread in others:
                thread.start()
            run()
            for thread in others:
                thread.join()
        return statistics.mean(spent) / calls

    def single_calls_ns(self, calls: int, pause_ns: int) -> list[int]:
        """Each call's own time. The thread keeps its core during the pauses."""
        durations = array.array("q", bytes(8 * calls))
        with self.active():
            self.loop(2000 if calls > 1000 else 20)  # The contender before this one has left the caches cold.
            for index in range(calls):
                start = perf_counter_ns()
                self.loop(1)
                durations[index] = perf_counter_ns() - start
                while perf_counter_ns() - start < pause_ns:
                    pass
        return durations.tolist()


def make_contender(row: Row, work: Work) -> Contender:
    import funcmon

    if row.contender == "decorator":
        return Contender(funcmon.monitor(work, threshold_ms=row.threshold_ms))
    if row.contender == "viztracer":
        from viztracer import VizTracer

        tracer = VizTracer(verbose=0, min_duration=row.threshold_ms * 1000, tracer_entries=100_000)

        @contextlib.contextmanager
        def tracing() -> Iterator[None]:
            tracer.start()
            yield
            tracer.stop()

        return Contender(work, active=tracing)
    if row.contender == "record_function":
        from torch.profiler import record_function

        return Contender(work, record_function)
    if row.contender == "original block":
        from function_monitor import FunctionMonitorContext

        return Contender(work, FunctionMonitorContext, "")
    return Contender(work, funcmon.region if row.contender == "block" else HandWrittenBlock, row.threshold_ms)


def mean_without_interrupts(durations: list[int]) -> float:
    """A median would hide the calls that make a system call, if they are fewer than half."""
    return statistics.mean(sorted(durations)[: len(durations) * 98 // 100])


def measure(row: Row, rounds: int) -> dict[str, float]:
    import funcmon

    work, empty = make_work(row.work), make_work("empty")
    contenders = [Contender(work), Contender(hand_written(work)), make_contender(row, work)]
    unit = [Contender(empty), Contender(hand_written(empty))]
    added, ratios, background = [], [], []
    singles: list[list[int]] = [[], [], []]
    for _ in range(rounds):
        bare, timed = (contender.cpu_ns_per_call(20_000, 1) for contender in unit)
        plain = contenders[0].cpu_ns_per_call(row.calls, row.threads)
        before = background_ns()
        monitored = contenders[2].cpu_ns_per_call(row.calls, row.threads)
        if row.threshold_ms == 0:
            funcmon.flush()
        background.append((background_ns() - before) / row.calls / row.threads)
        alone = [contender.single_calls_ns(row.calls // 4, row.pause_ns) for contender in contenders]
        funcmon.flush()
        for durations, more in zip(singles, alone):
            durations += more
        if row.pause_ns:
            plain, _, monitored = map(mean_without_interrupts, alone)
        added.append(monitored - plain)
        ratios.append(added[-1] / (timed - bare))
    tails = [sorted(durations)[len(durations) * 999 // 1000] for durations in singles]
    return {
        "ns": statistics.median(added),
        "ratio": statistics.median(ratios),
        "background": statistics.mean(background),
        "tail": tails[2] - tails[0],
        "tail_of_h": tails[1] - tails[0],
        "dropped": funcmon.status()["dropped"],
    }


def run_row(index: int, rounds: int) -> dict[str, float] | None:
    row = ROWS[index]
    prefix = [sys.executable, PRIVILEGES, row.level]
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "ENABLE_FUNCTION_MONITOR": "on",
            "ENABLE_LIBKPERF": "on",
            "FUNCTION_MONITOR_LOG_PATH": folder,
        }
        command = [*prefix, sys.executable, __file__, "--row", str(index), "--rounds", str(rounds)]
        result = subprocess.run(
            command, env={**os.environ, **settings, **row.variables}, capture_output=True, text=True
        )
    if result.returncode:
        print(f"{row.label:40} not run: {result.stderr.splitlines()[-1]}")
        return None
    return json.loads(result.stdout)


def import_ms() -> float:
    def once(source: str) -> float:
        start = perf_counter_ns()
        subprocess.run([sys.executable, "-c", source], check=True)
        return (perf_counter_ns() - start) / 1e6

    return statistics.median(once("import funcmon") - once("pass") for _ in range(31))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--only", default="", help="run the rows whose label has this text")
    parser.add_argument("--row", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.row is not None:
        print(json.dumps(measure(ROWS[arguments.row], arguments.rounds)))
        return 0

    print(f"Added cost per call, CPython {sys.version.split()[0]}; times in ns")
    print(
        f"{'':40}{'added':>7}{'in H':>7}{'target':>8}{'H':>5}{'background':>12}{'p99.9':>8}{'p99.9 of H':>12}"
    )
    dropped = 0
    for index, row in enumerate(ROWS):
        if arguments.only in row.label and (found := run_row(index, arguments.rounds)):
            dropped += found["dropped"]
            print(
                f"{row.label:40}{found['ns']:7.0f}{found['ratio']:7.2f}{row.target or '':>8}"
                f"{found['ns'] / found['ratio']:5.0f}{found['background']:12.1f}"
                f"{found['tail']:8}{found['tail_of_h']:12}",
                flush=True,
            )
    print(f"records dropped: {dropped}")
    print(f"import funcmon: {import_ms():.1f} ms more than a bare interpreter (target 10)")
    return int(dropped > 0)


if __name__ == "__main__":
    sys.exit(main())
