"""Records with the Python package on the emulated arm64 machine, and checks its log."""

import mmap
import os
import time
from pathlib import Path

import funcmon
from support.logs import read_logs

PAGES = 500
folder = Path("/tmp/logs")
events = ["instructions", "page-faults", "inst_retired", "LLC-loads"]
funcmon.configure(enabled=True, log_dir=folder, threshold_ms=0, events=events)


@funcmon.monitor
def count(rounds):
    for _ in range(rounds):
        pass


@funcmon.monitor
def touch():
    memory = mmap.mmap(-1, PAGES * mmap.PAGESIZE)
    for page in range(PAGES):
        memory[page * mmap.PAGESIZE] = 1
    time.sleep(0.05)


count(100_000)
count(200_000)
if os.fork() == 0:
    touch()
    os._exit(0)
assert os.wait()[1] == 0
funcmon.flush()

status = funcmon.status()
assert [status["events"][name] == "ok" for name in events] == [True, True, True, False], status
assert status["causes"]["gil"] == "ok", status
records = (record for log in read_logs(folder) for record in log.records)
short, long, touched = sorted(records, key=lambda record: record.start_ns)
assert 1.95 < long.extra["event-instructions"] / short.extra["event-instructions"] < 2.05, (short, long)
assert 0.99 < long.extra["event-inst_retired"] / long.extra["event-instructions"] < 1.01, long
assert "event-LLC-loads" not in long.extra
assert PAGES <= touched.extra["event-page-faults"] < PAGES + 100 and touched.pid != long.pid, touched
assert touched.extra["event-instructions"] > 0 and touched.parts_ms["blocked"] > 45, touched
print("recorded", *(record.extra for record in (short, long, touched)), sep="\n  ")
