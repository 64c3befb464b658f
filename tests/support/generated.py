"""Makes logs without running a job: single lines, and training runs of any length."""

import functools
import json
import random
import re
from urllib.parse import quote

DATE = "[2026-03-01 12:00:00,123]"
EPOCH_NS = 1_772_366_400_000_000_000
MS = 1_000_000


@functools.lru_cache(typed=True)
def encoded(text):
    return re.sub(r"[%;:\s\x00-\x1f]", lambda found: quote(found[0], safe=""), str(text))


def record(name, start_ns, duration_ns, extra=None, rank=0, pid=100, tid=None, tname="MainThread"):
    """A `[funcmon]` record with its newline. `extra` is by default `{"step": 0}`."""
    pairs = {"step": 0} if extra is None else extra
    return (
        f"{DATE}[INFO][funcmon] name:{encoded(name)} start:{start_ns // 1000}.{start_ns % 1000:03} "
        f"duration:{duration_ns // 1000}.{duration_ns % 1000:03} rankId:{rank} pid:{pid} pname:python "
        f"tid:{tid or pid} tname:{encoded(tname)} extraInfo:"
        + ";".join(
            f"{encoded(key)}:{value if isinstance(value, int) else encoded(value)}"
            for key, value in pairs.items()
        )
        + "\n"
    )


def meta(kind, **fields):
    return f"{DATE}[META][funcmon] {json.dumps({'kind': kind, **fields})}\n"


def bucket(ns):
    """Where totals count a call of this duration."""
    shift = max(0, ns.bit_length() - 7)
    return 64 * shift + (ns >> shift)


def anchor(raw_ns, offset_ns=EPOCH_NS, step_ns=0):
    """`offset_ns` is epoch minus raw time, before the wall clock was stepped by `step_ns`."""
    epoch_ns = raw_ns + offset_ns
    return meta("anchor", raw_ns=raw_ns, epoch_ns=epoch_ns + step_ns, monotonic_ns=epoch_ns % 10**17)


def preamble(rank=0, pid=100, host="node", raw_ns=0, offset_ns=EPOCH_NS, **header):
    """The header, status and anchor of a process that begins at `raw_ns`."""
    started = raw_ns + offset_ns
    fields = {"format": 1, "log_id": f"{host}-{pid}-{started}", "host": host, "boot_id": host, "pid": pid}
    return (
        meta("header", **{**fields, "started_epoch_ns": started, **header})
        + meta("status", rank=rank)
        + anchor(raw_ns, offset_ns)
    )


def training_records(count, seed=0, rank=0, pid=100, parts=False):
    """Yields records with five counts: steps of four phases inside a fifth call, and rare stalls."""
    rng = random.Random(seed)
    caller = f"rankId:{rank} pid:{pid} pname:python tid:{pid} tname:MainThread"
    now = step_start = 1_000_000 * MS
    phases = [("data", 2), ("forward", 11), ("backward", 23), ("optimizer", 5), ("step", 0)]
    for index in range(count):
        step, (name, usual_ms) = index // 5, phases[index % 5]
        start = now + 700 if usual_ms else step_start
        stall = 80 * MS if usual_ms and rng.random() < 0.001 else 0
        now += int(usual_ms * MS * (1 + 0.03 * rng.random())) + stall + 1500
        ns = now - start
        if not usual_ms:
            step_start = now
        # Which keys a split call has varies from call to call, as in a real log.
        waited = f"preempted_ns:{ns % 9973};core:3;" if rng.random() < 0.2 else ""
        collected = f"gc_ns:{stall};" if stall else ""
        split = f"cpu_ns:{ns - stall - (ns % 9973 if waited else 0)};{collected}{waited}" if parts else ""
        yield (
            f"{DATE}[INFO][funcmon] name:{name} start:{start // 1000}.{start % 1000:03} "
            f"duration:{ns // 1000}.{ns % 1000:03} {caller} extraInfo:event-cycles:{ns * 3};"
            f"event-instructions:{ns * 5 - index % 977};event-LLC-load-misses:{ns // 9000};"
            f"event-LLC-loads:{ns // 700};event-page-faults:{ns % 13};{split}step:{step}\n"
        )


def stepping_records(steps, pause=lambda step: {}, rank=0, pid=100):
    """Yields the lines of measured steps: a gap of 2 ms, then 10 ms of `work`.

    `pause` gives the parts, in milliseconds, that are added to a step's gap.
    """
    now = 1000 * MS
    for step in range(1, steps + 1):
        gap = {"cpu": 2 * MS, **{part: ms * MS for part, ms in pause(step).items()}}
        gap_ns, work_ns = sum(gap.values()), 10 * MS + step % 7 * 10_000
        line = {"tid": pid, "step": step, "start_ns": now, "unmonitored_ns": gap_ns}
        whole = {**gap, "cpu": gap["cpu"] + work_ns}
        yield interval("gap", **line, duration_ns=gap_ns, parts_ns=gap)
        yield record("work", now + gap_ns, work_ns, {"cpu_ns": work_ns, "step": step}, rank, pid)
        yield interval("step", **line, duration_ns=gap_ns + work_ns, parts_ns=whole)
        now += gap_ns + work_ns


def interval(kind, **fields):
    """Readers know a step's or a gap's line by the writer's own form, which has no spaces."""
    return f"{DATE}[META][funcmon] {json.dumps({'kind': kind, **fields}, separators=(',', ':'))}\n"


def write_log(path, *pieces):
    """Each piece is text, or yields text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        for piece in pieces:
            file.writelines([piece] if isinstance(piece, str) else piece)
    return path
