"""What threads and idle processes pay: a contended GIL, a thread for each call, and wake-ups.

Processes with monitoring off and on take turns. A figure is over the turns of several such pairs.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

import funcmon
from own_threads import background_ns, schedstat


def contend(count: int) -> float:
    """Rounds a second of threads that release the GIL often, each in one long region."""
    done, ends = [0] * count, []
    ready = threading.Barrier(count, lambda: ends.append(time.perf_counter() + 0.15))
    with open("/dev/zero", "rb", buffering=0) as zero:

        def work(index: int) -> None:
            with funcmon.region("work"):
                ready.wait()
                while time.perf_counter() < ends[0]:
                    os.read(zero.fileno(), 16)
                    done[index] += 1
                    for _ in range(100):
                        pass

        threads = [threading.Thread(target=work, args=(index,)) for index in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    return sum(done) / 0.15


@funcmon.monitor
def empty() -> None:
    pass


def thread_per_call(count: int) -> float:
    """The median µs from a thread's start to its join."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        thread = threading.Thread(target=empty)
        thread.start()
        thread.join()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def stay_busy(count: int) -> float:
    """Threads that run Python 50 frames deep for a second, each in a region."""
    ends: list[float] = []
    ready = threading.Barrier(count, lambda: ends.append(time.perf_counter() + 1))

    def descend(depth: int) -> None:
        if depth:
            return descend(depth - 1)
        ready.wait()
        while time.perf_counter() < ends[0]:
            sum(range(100))

    threads = [threading.Thread(target=funcmon.monitor(descend), args=(50,)) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return 1


def fork_workers(count: int) -> str:
    """Starts workers that make a call and then wait for the next, and gives their ids."""
    pids, (stop, held_by_parent) = [], os.pipe()
    for _ in range(count):
        if (pid := os.fork()) == 0:
            os.close(held_by_parent)
            empty()
            os.read(stop, 1)
            os._exit(0)
        pids.append(pid)
    return " ".join(map(str, pids))


def serve() -> None:
    """Each line of input names a function and its argument."""
    empty()
    for line in sys.stdin:
        name, argument = line.split()
        if name == "wait_in_region":
            with funcmon.region("wait"):
                print(flush=True)
                sys.stdin.readline()
        else:
            print(globals()[name](int(argument)), flush=True)


class Subject:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def ask(self, request: str) -> str:
        print(request, file=self.process.stdin, flush=True)
        assert self.process.stdout
        return self.process.stdout.readline()


@contextlib.contextmanager
def subject(enabled: str) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ENABLE_FUNCTION_MONITOR": enabled, "FUNCTION_MONITOR_LOG_PATH": folder}
        command, pipe = [sys.executable, __file__, "--serve"], subprocess.PIPE
        with subprocess.Popen(
            command, env=os.environ | settings, stdin=pipe, stdout=pipe, text=True
        ) as process:
            yield Subject(process)


def take_turns(request: str, pairs: int, turns: int) -> tuple[list[tuple[float, float]], float]:
    """Each turn's figures, off and on, and the background threads' share of a core."""
    figures, spent_ns, passed_ns = [], 0, 0
    for _ in range(pairs):
        with subject("off") as off, subject("on") as on:
            off.ask(request), on.ask(request)
            for _ in range(turns):
                # Where the scheduler puts threads depends on what ran before, so the order varies.
                answers = {}
                for each in random.sample([off, on], 2):
                    before_ns, start_ns = background_ns(on.process.pid), time.perf_counter_ns()
                    answers[each] = float(each.ask(request))
                    if each is on:
                        passed_ns += time.perf_counter_ns() - start_ns
                        spent_ns += background_ns(on.process.pid) - before_ns
                figures.append((answers[off], answers[on]))
    return figures, spent_ns / passed_ns


def idle_use(pids: list[int], seconds: float = 4) -> tuple[float, float]:
    """From a second after their last call: their wake-ups a second each, and their share of a core in all."""
    time.sleep(1)
    before = [schedstat(pid) for pid in pids]
    time.sleep(seconds)
    used = [[new - old for new, old in zip(schedstat(pid), was)] for pid, was in zip(pids, before)]
    cpu_ns, wake_ups = map(sum, zip(*used))
    return wake_ups / len(pids) / seconds, cpu_ns / 1e9 / seconds


def print_row(label: str, figure: str, target: str, background: float) -> None:
    print(f"{label:40}{figure:>34}{target:>14}{background:12.2%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--turns", type=int, default=16)
    parser.add_argument("--only", choices=["gil", "new", "busy", "idle"])
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve()

    print(f"{'Threads and idle processes':74}{'target':>14}{'background':>12}")
    for count in (2, 8, 64) if arguments.only in (None, "gil") else ():
        figures, background = take_turns(f"contend {count}", arguments.pairs, arguments.turns)
        ratios = [math.log(on / off) for off, on in figures]
        error = 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
        figure = f"{math.exp(statistics.mean(ratios)):.2f} ± {error:.2f} of off"
        print_row(f"{count} threads that pass the GIL about", figure, "0.93", background)
    if arguments.only in (None, "new"):
        figures, background = take_turns("thread_per_call 300", arguments.pairs, arguments.turns)
        added = statistics.median(on - off for off, on in figures)
        figure = f"{added:+.0f} µs, on {statistics.median(off for off, _ in figures):.0f} µs"
        print_row("a new thread with one call", figure, "25 µs", background)
    for count, target in [(1, "1%"), (200, "3%")] if arguments.only in (None, "busy") else ():
        _, background = take_turns(f"stay_busy {count}", 1, 4)
        print_row(f"{count} busy, 50 frames deep", "", target, background)
    for label, enabled, request, target in [
        ("an idle process", "on", "thread_per_call 1", "6"),
        ("the same, waiting in a region", "on", "wait_in_region 0", "6"),
        ("the same, on standby", "standby", "thread_per_call 1", "6"),
        ("64 idle workers", "on", "fork_workers 64", "6, and 2%"),
    ]:
        if arguments.only in (None, "idle"):
            with subject(enabled) as idle:
                answer = idle.ask(request).split()
                wake_ups, share = idle_use(list(map(int, answer)) if answer[1:] else [idle.process.pid])
                print_row(label, f"{wake_ups:.1f} wake-ups a second", target, share)


if __name__ == "__main__":
    main()
