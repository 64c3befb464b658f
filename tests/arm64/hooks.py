"""Checks the hooks and the stacks on the emulated arm64 machine, with stand-ins built beside this file."""

import ctypes
import os
import threading
import time
from pathlib import Path

import funcmon
from support import stand_ins
from support.logs import read_logs

os.environ["STAND_INS"] = str(Path(__file__).with_name("stand-ins"))
folder = Path("/tmp/logs")
funcmon.configure(enabled=True, log_dir=folder)

clients = [stand_ins.load(f"lib{binding}.so") for binding in stand_ins.BINDINGS]
for client in clients:
    with funcmon.region("device"):
        stand_ins.call(client, "cudaMemcpy2DAsync_ptsz", ms=20)
    assert all(stand_ins.is_redirected(client, name) for name in stand_ins.WAITING_CALLS * 2)
    assert client.unwinds()
stand_ins.wait_until_redirected(stand_ins.load("libsecond.so"), runtime=2)

with funcmon.region("gil"):
    holder = threading.Thread(target=ctypes.PyDLL(None).usleep, args=(50_000,))
    holder.start()
    holder.join()

funcmon.flush()
(log,) = read_logs(folder)
assert [record.name for record in log.records] == ["device"] * len(clients) + ["gil"]
for record in log.records:
    assert record.parts_ms[record.name] > 0.8 * record.ms, record
    print(record.name, record.parts_ms)


def stall():
    time.sleep(0.5)


with funcmon.region("sleep"):
    stall()
funcmon.flush()
assert funcmon.status()["stacks"] == "ok", funcmon.status()
(log,) = read_logs(folder)
texts, frames, stacks = (
    {row[0]: row[1:] for line in log.meta("definitions") for row in line[table]}
    for table in ("texts", "frames", "stacks")
)
longest = max((sample for line in log.meta("samples") for sample in line["samples"]), key=lambda it: it["us"])
_, line, function = frames[stacks[longest["stack"]][0]]
assert (texts[function], line) == (["stall"], stall.__code__.co_firstlineno + 1), (texts, line)
assert "nanosleep" in texts[longest["waiting_on"]][0], texts
print("stall at line", line, texts[longest["waiting_on"]])
