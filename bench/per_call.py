"""What one call costs, beside H (a hand-written timer), viztracer and `record_function`.

Each row runs in a process of its own, with counters and causes on. There, rounds of the bare call, of H and
of the contender alternate. Times are the thread's CPU time, less the bare call's; each is a median of rounds.
"""

import argparse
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
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns

PRIVILEGES = Path(__file__).resolve().parents[1] / "tests/support/privileges.py"
NEVER_MS = 1000


@dataclass
class Row:
    label: str
    contender: str = "decorator"
    work: str = "empty"
    threshold_ms: float = NEVER_MS
    target: float = 0.0
    threads: int = 1
    calls: int = 20_000
    level: str = "as-is"
    variables: dict = field(default_factory=dict)


UNDER = 0.5 if sys.version_info >= (3, 13) else 0.7
ROWS = [
    Row("decorator, off", target=0.5, variables={"ENABLE_FUNCTION_MONITOR": "off"}),
    Row("decorator, on standby", target=0.5, variables={"ENABLE_FUNCTION_MONITOR": "standby"}),
    Row("decorator, under the threshold", target=UNDER),
    Row("decorator, recorded", threshold_ms=0, target=1.5),
    Row("hand-written context manager", "hand-written block"),
    Row("with-block, under the threshold", "block"),
    Row("with-block, recorded", "block", threshold_ms=0),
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


def hand_written(function):
    slow_calls = []

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        start = perf_counter_ns()
        try:
            return function(*args, **kwargs)
        finally:
            duration = perf_counter_ns() - start
            if duration > 1_000_000_000:
                slow_calls.append(duration)

    return wrapper


class HandWrittenBlock:
    def __init__(self, name, threshold_ms):
        self.name = name
        self.threshold_ms = threshold_ms

    def __enter__(self):
        self.start = perf_counter_ns()
        return self

    def __exit__(self, kind, error, traceback):
        if perf_counter_ns() - self.start > self.threshold_ms * 1_000_000:
            print(self.name)


def make_work(kind):
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)

    def empty(x):
        return x

    def fault(x):
        page.madvise(mmap.MADV_DONTNEED)
        page[0] = 1

    def sleep(x):
        time.sleep(1e-6)

    return {"empty": empty, "fault": fault, "sleep": sleep}[kind]


@dataclass
class Contender:
    """`function` is called, inside `block(...)` if there is one, while `active()` is entered."""

    function: object
    block: object = None
    argument: object = None
    active: object = contextlib.nullcontext

    def loop(self, calls):
        function, block, argument = self.function, self.block, self.argument
        if block is None:
            for _ in range(calls):
                function(1)
        else:
            for _ in range(calls):
                with block("block", argument):
                    function(1)

    def cpu_ns_per_call(self, calls, threads):
        spent = []

        def run():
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

    def single_calls_ns(self, calls):
        durations = [0] * calls
        with self.active():
            for index in range(calls):
                start = perf_counter_ns()
                self.loop(1)
                durations[index] = perf_counter_ns() - start
        return durations


def make_contender(row, work):
    import funcmon

    if row.contender == "decorator":
        return Contender(funcmon.monitor(work, threshold_ms=row.threshold_ms))
    if row.contender == "viztracer":
        from viztracer import VizTracer

        tracer = VizTracer(verbose=0, min_duration=row.threshold_ms * 1000, tracer_entries=100_000)

        @contextlib.contextmanager
        def tracing():
            tracer.start()
            yield
            tracer.stop()

        return Contender(work, active=tracing)
    if row.contender == "record_function":
        from torch.profiler import record_function

        return Contender(work, record_function)
    return Contender(work, funcmon.region if row.contender == "block" else HandWrittenBlock, row.threshold_ms)


def background_ns():
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (task / "comm").read_text() == "funcmon\n":
                return int((task / "schedstat").read_text().split()[0])
    return 0


def measure(row, rounds):
    import funcmon

    work = make_work(row.work)
    contenders = [Contender(work), Contender(hand_written(work)), make_contender(row, work)]
    empty = make_work("empty")
    unit = [Contender(empty), Contender(hand_written(empty))]
    added, ratios, background, singles = [], [], [], [[], [], []]
    for _ in range(rounds):
        bare, timed = (contender.cpu_ns_per_call(20_000, 1) for contender in unit)
        plain = contenders[0].cpu_ns_per_call(row.calls, row.threads)
        before = background_ns()
        added.append(contenders[2].cpu_ns_per_call(row.calls, row.threads) - plain)
        if row.threshold_ms == 0:
            funcmon.flush()
        background.append((background_ns() - before) / row.calls / row.threads)
        ratios.append(added[-1] / (timed - bare))
        for durations, contender in zip(singles, contenders):
            durations += contender.single_calls_ns(row.calls // 4)
        funcmon.flush()
    tails = [sorted(durations)[len(durations) * 999 // 1000] for durations in singles]
    return {
        "ns": statistics.median(added),
        "ratio": statistics.median(ratios),
        "background": statistics.mean(background),
        "tail": tails[2] - tails[0],
        "tail_of_h": tails[1] - tails[0],
        "dropped": funcmon.status()["dropped"],
    }


def run_row(index, rounds):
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


def import_ms():
    def once(source):
        start = perf_counter_ns()
        subprocess.run([sys.executable, "-c", source], check=True)
        return (perf_counter_ns() - start) / 1e6

    return statistics.median(once("import funcmon") - once("pass") for _ in range(31))


def main():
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
