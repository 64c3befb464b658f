"""Makes small profiles in the profilers' own forms, and reads what `--with` makes of them."""

import json
import re
import sqlite3
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from support.generated import DATE, EPOCH_NS, record
from support.jobs import REPOSITORY
from support.traces import check_insight, perfetto

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SAMPLES = REPOSITORY.parent / "shared" / "samples"


def sample(name):
    """A real profile that may not be a part of the project."""
    if not (SAMPLES / name).exists():
        pytest.skip(f"{name} is not among the samples beside the repository")
    return SAMPLES / name


def dated(name, start_ns, duration_ns, offset_ns=EPOCH_NS, hours=0, **options):
    """A record whose date is true for epoch minus raw time `offset_ns`, in a zone `hours` east of UTC."""
    since = timedelta(microseconds=(start_ns + duration_ns + offset_ns) // 1000, hours=hours)
    date = (datetime(1970, 1, 1) + since).strftime("%Y-%m-%d %H:%M:%S,%f")[:-3]
    return record(name, start_ns, duration_ns, **options).replace(DATE, f"[{date}]")


def in_zone(text, hours):
    """A log with its dates moved."""

    def move(found):
        return f"[{datetime.fromisoformat(found[1]) + timedelta(hours=hours)}"

    return re.sub(r"^\[([-\d]+ [:\d]+)", move, text, flags=re.MULTILINE)


def event(name, start_ns, duration_ns=0, cat="cpu_op", pid=100, tid=None, ph="X", **more):
    """An event of torch.profiler's, with times counted from the trace's base."""
    times = {"ts": start_ns / 1000, "dur": duration_ns / 1000}
    return {
        "ph": ph,
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": pid if tid is None else tid,
        **times,
        **more,
    }


def kernel(start_ns, duration_ns, name="gemm", device=0, stream=7):
    return event(name, start_ns, duration_ns, "kernel", device, stream)


def write_torch(path, events, base_ns=EPOCH_NS, **keys):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"schemaVersion": 1, **keys, "baseTimeNanoseconds": base_ns, "traceEvents": events})
    )
    return path


def ascend_events(pid, computing, communication, overlap_analysis=True):
    """The device's side of a timeline, from pairs of epoch start and duration in nanoseconds."""
    hardware, hccl, overlap = ((pid << 10) | (layer << 5) | 3 for layer in (13, 15, 23))

    def slices(name, pid, tid, pairs, **args):
        for start_ns, duration_ns in pairs:
            ts = f"{start_ns // 1000}.{start_ns % 1000:03}"
            yield {
                "name": name,
                "pid": pid,
                "tid": tid,
                "ts": ts,
                "dur": duration_ns / 1000,
                "args": args,
                "ph": "X",
            }

    names = {hardware: "Ascend Hardware", hccl: "HCCL"}
    events = [
        *slices("MatMul", hardware, 2, computing, **{"Task Type": "AI_CORE"}),
        *slices("EVENT_WAIT", hardware, 4, [(computing[0][0], 10**8)], **{"Task Type": "EVENT_WAIT_SQE"}),
        *slices("hcom_allReduce", hccl, 0, communication, alg_type="RING"),
    ]
    if overlap_analysis:
        names[overlap] = "Overlap Analysis"
        events += [
            *slices("Computing", overlap, 0, computing),
            *slices("Communication", overlap, 1, communication),
        ]
    metadata = [
        {"name": "process_name", "pid": key, "tid": 0, "args": {"name": name}, "ph": "M"}
        for key, name in names.items()
    ]
    return events + metadata


def write_ascend_database(path, pid, computing, communication):
    """Only the tables and columns that idle time needs, with one task that is no work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path)
    database.executescript(
        """
        CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
        INSERT INTO STRING_IDS
            VALUES (0, 'MatMul'), (1, 'EVENT_WAIT'), (2, 'hcom_allReduce'), (3, 'aten::mm');
        CREATE TABLE TASK (startNs, endNs, deviceId, globalTaskId, taskType, streamId);
        CREATE TABLE COMPUTE_TASK_INFO (name, globalTaskId INTEGER PRIMARY KEY);
        CREATE TABLE COMMUNICATION_OP (opName, startNs, endNs);
        CREATE TABLE PYTORCH_API (startNs TEXT, endNs TEXT, globalTid, name, type);
        """
    )
    first_ns = computing[0][0]
    database.execute("INSERT INTO TASK VALUES (?, ?, 3, -1, 1, 4)", (first_ns, first_ns + 10**8))
    database.execute(
        "INSERT INTO PYTORCH_API VALUES (?, ?, ?, 3, 50001)", (first_ns, first_ns + 1000, pid << 32 | pid)
    )
    for number, (start_ns, duration_ns) in enumerate(computing):
        database.execute(
            "INSERT INTO TASK VALUES (?, ?, 3, ?, 0, 2)", (start_ns, start_ns + duration_ns, number)
        )
        database.execute("INSERT INTO COMPUTE_TASK_INFO VALUES (0, ?)", (number,))
    for start_ns, duration_ns in communication:
        database.execute("INSERT INTO COMMUNICATION_OP VALUES (2, ?, ?)", (start_ns, start_ns + duration_ns))
    database.commit()
    database.close()
    return path


def report(job, *arguments, **options):
    return json.loads(job.funcmon("report", *arguments, "--json", **options).stdout)


def idle_by_region(answer):
    return {row["name"]: row["idle_ms"] for row in answer["device_idle"]["by_region"]}


def named(events, name, category):
    return sorted((e for e in events if (e["name"], e.get("cat")) == (name, category)), key=lambda e: e["ts"])


def check_viewers(path, named_pids=()):
    """Asserts Insight's rules, and that Perfetto has every slice and instant. Returns the events."""
    events = check_insight(path, named_pids)
    (slices,) = perfetto(path, "select ts, dur from slice")
    written = [(e["ts"] * 1000, e.get("dur", 0) * 1000) for e in events if e["ph"] in "XI"]
    assert sorted((row["ts"], row["dur"]) for row in slices) == sorted(written)
    return events
