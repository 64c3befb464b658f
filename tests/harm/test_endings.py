"""A job that is killed, hangs or replaces itself leaves its evidence."""

import json
import signal
import time

import pytest
from support.jobs import wait_until


@pytest.mark.parametrize("then", ["time.sleep(60)", "while True: sum(range(10**9))"], ids=["idle", "busy"])
def test_records_reach_the_log_with_no_help_from_the_job(job, then):
    child = job.start(f"""
        import time, funcmon
        for _ in range(500):
            with funcmon.region("done", 0):
                pass
        {then}
    """)
    wait_until(lambda: job.log_dir.exists() and len(job.records("done")) == 500)
    child.kill()
    child.wait()
    assert len(job.records("done")) == 500 and not job.logs()[0].meta("end")


def test_direct_writing_keeps_every_finished_call(job):
    job.run(
        """
        import os, funcmon
        for _ in range(500):
            with funcmon.region("done", 0):
                pass
        os.kill(os.getpid(), 9)
        """,
        FUNCMON_WRITE="direct",
        status=-signal.SIGKILL,
    )
    assert len(job.records("done")) == 500
    (function,) = json.loads(job.funcmon("report", job.log_dir, "--json").stdout)["functions"]
    assert function["calls"] == 500


def open_regions(job):
    lines = [line for log in job.logs() for line in log.meta("open")]
    return [region["function"] for region in lines[-1]["regions"]] if lines else []


@pytest.mark.parametrize(
    "hang",
    [
        "ctypes.PyDLL(None).sleep(100)",
        "os.fork() or os._exit(0); time.sleep(100)",
        "threading.Timer(0.02, lambda: os.fork() or os._exit(0)).start(); time.sleep(100)",
    ],
    ids=["holding the GIL", "after a fork", "while another thread forks"],
)
def test_a_hang_is_logged_with_the_regions_around_it(job, hang):
    child = job.start(
        f"""
        import ctypes, os, threading, time, funcmon

        @funcmon.monitor
        def all_reduce():
            {hang}

        with funcmon.region("step"):
            all_reduce()
        """,
        FUNCMON_HANG_S="0.2",
        RANK="3",
    )
    wait_until(lambda: open_regions(job) == ["step", "all_reduce"])
    child.kill()
    child.wait()
    report = json.loads(job.funcmon("report", job.log_dir, "--json").stdout)
    assert {(region["name"], region["rank"]) for region in report["open_regions"]} == {
        ("step", 3),
        ("all_reduce", 3),
    }
    assert all(region["open_ms"] >= 200 for region in report["open_regions"])
    assert "all_reduce" in job.funcmon("report", job.log_dir).stdout
    assert "all_reduce" in job.funcmon("top", job.log_dir, "--once").stdout
    job.funcmon("convert", job.log_dir)
    assert "all_reduce" in (job.folder / "trace.json").read_text()


def test_a_long_call_that_ends_is_not_open(job):
    child = job.start(
        """
        import funcmon
        with funcmon.region("long"):
            input()
        """,
        FUNCMON_HANG_S="0.1",
    )
    wait_until(lambda: open_regions(job) == ["long"])
    child.communicate("\n")
    assert open_regions(job) == [] and len(job.records("long")) == 1
    assert json.loads(job.funcmon("report", job.log_dir, "--json").stdout)["open_regions"] == []


@pytest.mark.parametrize(
    "leave",
    [
        "os._exit(0)",
        "type('Worker', (), dict(leave=os._exit))().leave(0)",
        "os.execvp('ls', ['ls', '-l', '/proc/self/fd/'])",
    ],
)
def test_leaving_without_exit_handlers_loses_nothing_and_passes_on_no_descriptor(job, leave):
    result = job.run(
        f"""
        import os, pickle, funcmon
        for threshold_ms in [0, 1000] * 50:
            with funcmon.region("r", threshold_ms):
                pass
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        {leave}
        """,
        ENABLE_LIBKPERF="1",
    )
    (log,) = job.logs()
    assert (len(log.records), log.totals["r"]["calls"]) == (50, 100)
    assert result.stdout.count("->") in (0, 4)  # The three streams, and the listing itself.


def test_a_stepped_wall_clock_changes_no_duration_or_order(job, faults):
    stepped = job.folder / "stepped"
    started = time.monotonic()
    job.run(
        f"""
        import time, funcmon
        for call in range(6):
            with funcmon.region(f"call{{call}}", 0):
                if call == 3:
                    open({str(stepped)!r}, "w").close()
                time.sleep(0.1)
        """,
        LD_PRELOAD=faults,
        STEP_CLOCK_WHILE=stepped,
    )
    elapsed_us = (time.monotonic() - started) * 1e6
    offsets = [anchor["epoch_ns"] - anchor["raw_ns"] for anchor in job.logs()[0].meta("anchor")]
    assert round((offsets[0] - offsets[-1]) / 1e9) == 3600
    job.funcmon("convert", job.log_dir)
    events = json.loads((job.folder / "trace.json").read_text())["traceEvents"]
    calls = sorted(
        (event for event in events if event.get("cat") == "function"), key=lambda event: event["ts"]
    )
    assert [call["name"] for call in calls] == [f"call{number}" for number in range(6)]
    assert all(100_000 <= call["dur"] < elapsed_us for call in calls)
