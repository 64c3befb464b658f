"""Lets a job measure what its own fault cost in wall-clock time, with no help from funcmon."""

import contextlib
import gc
import statistics
import time

_seconds = []


@contextlib.contextmanager
def measure():
    """Counts the whole block."""
    began = time.perf_counter()
    yield
    _seconds.append(time.perf_counter() - began)


def add(seconds):
    _seconds.append(seconds)


def add_excess(slow, usual):
    """Counts how much longer the `slow` durations are than the median of the `usual` ones."""
    add(sum(slow) - len(slow) * statistics.median(usual))


def measure_collections():
    """Counts every garbage collection from now on."""
    gc.callbacks.append(lambda phase, _: add(time.perf_counter() * (1 if phase == "stop" else -1)))


def measure_waits(loader, longer_than=0.0):
    """Yields the batches and counts the wait for each, except the first, which starts the workers."""
    asked = None
    for batch in loader:
        if asked is not None and time.perf_counter() - asked > longer_than:
            add(time.perf_counter() - asked)
        yield batch
        asked = time.perf_counter()


def announce_hang():
    """Tells the runner that the job will make no more progress."""
    print("hanging now", flush=True)


def report():
    if _seconds:
        print(f"true cost: {sum(_seconds) * 1000:.0f} ms", flush=True)
