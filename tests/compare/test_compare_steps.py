"""`compare` on whole steps, and on a host whose speed changes."""

import json

import pytest
from support.generated import MS, record, write_log

LOOP = """
    import os, time, funcmon
    every, pause = int(os.environ["EVERY"]), float(os.environ["PAUSE"])
    for step in range(48):
        with funcmon.region("work"): time.sleep(float(os.environ.get("WORK", 0.005)))
        if pause and step % every == 0: time.sleep(pause)
        funcmon.step()
"""
USUAL_MS = {"data": 2, "forward": 10, "backward": 20, "optimizer": 3}


def compare(job, base, new, status):
    return json.loads(job.funcmon("compare", base, new, "--json", "--fail-over", 10, status=status).stdout)


def names(rows):
    return [row["name"] for row in rows]


@pytest.mark.parametrize(("every", "pause", "work"), [(6, 0.25, 0.005), (1, 0.06, 0.005), (6, 0.25, 0)])
def test_time_outside_all_calls_fails_the_gate(job, every, pause, work):
    job.run(LOOP, EVERY=every, PAUSE=0, WORK=work, FUNCTION_MONITOR_LOG_PATH="base")
    job.run(LOOP, EVERY=every, PAUSE=pause, WORK=work)
    result = compare(job, "base", "logs", status=1)
    step = result["step"]
    assert (step["verdict"], step["cause"], step["moved"]) == ("regression", "blocked", "(unmonitored)")
    assert names(result["regressions"])[:2] == names(result["functions"])[:2] == ["(step)", "(unmonitored)"]
    assert step["new"]["mean_ms"] > 35 and step["own_ratio"] > 2
    first = job.funcmon("compare", "base", "logs").stdout.splitlines()[0]
    assert first.startswith("`(step)` takes") and "`(unmonitored)` moved most" in first
    assert "(step)" in names(
        json.loads(job.funcmon("compare", "logs", "base", "--json").stdout)["improvements"]
    )


def write_run(job, name, factors, waited_ms):
    lines, now = [], MS
    for step in range(100):
        for function, ms in USUAL_MS.items():
            parts = {"cpu_ns": round(ms * factors.get(function, 1) * MS), "preempted_ns": 0}
            if function == "backward" and step % 10 == 0:
                parts["preempted_ns"] = waited_ms * MS
            lines.append(record(function, now, sum(parts.values()), {**parts, "step": step}))
            now += sum(parts.values()) + 1000
    return write_log(job.folder / name, lines)


def test_on_a_busy_host_all_code_slows_together_and_a_regression_stands_out(job):
    slow_host = {"data": 1.5, "forward": 1.3, "backward": 1.3, "optimizer": 1.45}
    base = write_run(job, "base.log", {}, 0)
    assert compare(job, base, write_run(job, "busy.log", slow_host, 10), status=0)["regressions"] == []
    compare(job, base, write_run(job, "quiet.log", slow_host, 0), status=1)
    result = compare(job, base, write_run(job, "new.log", {"backward": 1.25}, 10), status=1)
    assert names(result["regressions"]) == ["backward"]
    assert (result["step"]["verdict"], result["step"]["through"]) == ("inherited", "backward")
