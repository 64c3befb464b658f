"""Injects stalls at known lines, and scores the lines that the report gives. Tests and `make truth` share it.

A comment `# here: NAME` marks the lines that are right for a case.
"""

import asyncio
import contextlib
import ctypes
import gc
import hashlib
import inspect
import json
import mmap
import queue
import re
import socket
import sys
import threading
import time
from pathlib import Path

import funcmon

from support import privileges, stalls, workloads
from support.jobs import REPOSITORY

# By name: a context manager that prepares a stall of so many seconds, and gives it as a function.
CASES = {}
# These come from `stalls`, and any line of the function that stalls is right.
BORROWED = ("busy_core", "cpu_quota", "synchronous_writes")
EXECUTED = "import time\ndef stall(seconds):\n    time.sleep(seconds)\n"


def case(prepare):
    CASES[prepare.__name__] = contextlib.contextmanager(prepare)


def later(seconds):
    return time.thread_time() + seconds


@case
def sleep(seconds):
    yield lambda: time.sleep(seconds)  # here: sleep


@case
def loop(seconds):
    def stall():
        end = later(seconds)
        while time.thread_time() < end:  # here: loop
            sum(range(2000))  # here: loop

    yield stall


@case
def c_call(seconds):
    start = time.thread_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 20_000)
    rounds = int(20_000 * seconds / (time.thread_time() - start))
    yield lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)  # here: c_call


@case
def generator(seconds):
    def batches():
        yield 1
        time.sleep(seconds)  # here: generator
        yield 2

    yield lambda: list(batches())


@case
def coroutine(seconds):
    async def inner():
        await asyncio.sleep(0)
        time.sleep(seconds)  # here: coroutine

    async def outer():
        await inner()

    with contextlib.closing(asyncio.new_event_loop()) as events:
        yield lambda: events.run_until_complete(outer())


@case
def comprehension(seconds):
    def stall():
        return [
            time.sleep(seconds / 3)  # here: comprehension
            for _ in range(3)
        ]

    yield stall


@case
def executed(seconds):
    names = {}
    exec(compile(EXECUTED, "<plugin>", "exec"), names)
    yield lambda: names["stall"](seconds)


@case
def depth_500(seconds):
    def descend(depth):
        if depth:
            return descend(depth - 1)
        return time.sleep(seconds)  # here: depth_500

    yield lambda: descend(500)


@case
def early_in_a_long_call(seconds):
    def stall():
        end = later(max(seconds, 0.1))
        while time.thread_time() < end:  # here: early_in_a_long_call
            sum(range(2000))  # here: early_in_a_long_call

    yield stall


@case
def library_queue(seconds):
    def stall():
        with contextlib.suppress(queue.Empty):
            queue.Queue().get(timeout=seconds)  # here: library_queue

    yield stall


@case
def silent_server(seconds):
    def stall():
        with contextlib.suppress(socket.timeout):
            client.recv(1)  # here: silent_server

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname(), seconds) as client,
    ):
        yield stall


@case
def collection(seconds):
    _heap = stalls.big_heap(seconds)
    yield lambda: gc.collect()  # here: collection


@case
def collection_elsewhere(seconds):
    _heap = stalls.big_heap(seconds)
    with stalls.on_another_thread(lambda: gc.collect()) as start:  # here: collection_elsewhere
        yield start


@case
def gil_in_c(seconds):
    def hold():
        threading.current_thread().name = "tokeniser"
        ctypes.PyDLL(None).usleep(int(seconds * 1e6))  # here: gil_in_c

    with stalls.on_another_thread(hold) as start:
        yield start


@case
def gil_in_python(seconds):
    def hold():
        while not done:  # here: gil_in_python
            sum(range(2000))  # here: gil_in_python

    def stall():
        start()
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.0001)
        done.append(True)

    done = []
    with stalls.on_another_thread(hold) as start:
        yield stall


@case
def page_faults(seconds):
    def stall():
        end = later(seconds)
        while time.thread_time() < end:
            with workloads.fresh_memory(4096) as memory:
                memory[:: mmap.PAGESIZE] = bytes(4096)  # here: page_faults

    yield stall


@case
def device(seconds):
    def stall():
        with funcmon.region("wait", threshold_ms=1e6, device_wait=True):
            time.sleep(seconds)  # here: device

    yield stall


CASES.update({name: stalls.KINDS[name][1] for name in BORROWED})


def inject(name, lengths):
    """Yields the moment before each stalled call."""
    # A quota or a busy core would rightly be blamed on the usual work too, so there is next to none.
    usual = {"early_in_a_long_call": (0.3, 3), "cpu_quota": (0.0001, 8), "busy_core": (0.0001, 8)}
    usual_seconds, usual_calls = usual.get(name, (0.004, 8))

    @funcmon.monitor(name)
    def call(stall=None):
        if stall:
            stall()
        end = later(usual_seconds)
        while time.thread_time() < end:
            sorted(range(500))

    for index, seconds in enumerate(lengths):
        for _ in range(usual_calls * (1 if index else 3)):
            call()
        with CASES[name](seconds) as stall:
            yield time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
            call(stall)


def right_lines(name):
    if name == "executed":
        return {("<plugin>", 3)}
    if name in BORROWED:
        function = workloads.work if name == "cpu_quota" else stalls.KINDS[name][1].__wrapped__
        lines, first = inspect.getsourcelines(function)
        return {(inspect.getsourcefile(function), first + offset) for offset in range(len(lines))}
    lines = enumerate(Path(__file__).read_text().splitlines(), 1)
    return {(__file__, number) for number, line in lines if re.search(f"# here: {name}$", line)}


def verdict(name, call):
    where = call and ((call["holder"] or {}).get("where") or call["where"])
    if not where:
        return "none"
    return "right" if (where["file"], where["line"]) in right_lines(name) else "wrong"


def score(job, level, lengths):
    """Runs every case at each length in seconds. Gives each stall's verdict and its entry in the report."""
    with stalls.cgroup_with_quota() as cgroup:
        command = [*privileges.prefix(level), sys.executable, "-m", "support.stall_lines", *lengths]
        ran = json.loads(job.execute(*command, PYTHONPATH=REPOSITORY / "tests", STALLS_CGROUP=cgroup).stdout)
    results = {}
    for name, moments in ran.items():
        starts = [record.start_ns for record in job.records(name)]
        report = json.loads(job.funcmon("report", job.log_dir, "--json", "--name", name).stdout)
        slow = {call["start_ns"]: call for call in report["slow_calls"]}
        calls = [slow.get(min(ns for ns in starts if ns >= moment)) for moment in moments]
        results[name] = [(verdict(name, call), call) for call in calls]
    return results


if __name__ == "__main__":
    # No collection but those that are injected.
    gc.disable()
    moments = {}
    for name in CASES:
        with contextlib.suppress(stalls.Unavailable):
            moments[name] = list(inject(name, map(float, sys.argv[1:])))
    print(json.dumps(moments))
