"""A run that has no end, after a signal or while it runs: totals and later records stay apart."""

import json
import re
import signal
import time

import duckdb
import pytest
from support import generated
from support.generated import MS, bucket, interval, meta, record, write_log
from support.jobs import wait_until

QUICK_NS, SLOW_NS, SECOND = 74_000, 3_100_000, 1000 * MS
UNFINISHED = "has not logged its end"


def totals(name, at_ns, quick, slow, recorded=None):
    buckets = [[bucket(ns), calls] for ns, calls in [(QUICK_NS, quick), (SLOW_NS, slow)] if calls]
    sums = {"calls": quick + slow, "total_ns": quick * QUICK_NS + slow * SLOW_NS}
    longest = {"max_ns": SLOW_NS if slow else QUICK_NS, "recorded": slow if recorded is None else recorded}
    return {"function": name, "at_ns": at_ns, "buckets": buckets, **sums, **longest}


def write_killed(folder, quick, slow=0, later=100, threshold_ns=MS):
    """Totals at 1 s, and `later` records up to 2 s."""
    return write_log(
        folder / "a.log",
        generated.preamble(),
        meta("status", rank=0, threshold_ns=threshold_ns),
        [record("f", (1 + 4 * n) * MS, SLOW_NS) for n in range(slow)],
        meta("totals", **totals("f", SECOND, quick, slow)) if quick + slow else "",
        [record("f", SECOND + (n + 1) * SECOND // later - SLOW_NS, SLOW_NS) for n in range(later)],
    )


def exported(job):
    result = job.funcmon("export", job.log_dir, "-o", "tables")
    query = f"SELECT calls, recorded, complete, p50_ns FROM '{job.folder}/tables/totals/*.parquet'"
    return duckdb.sql(query).fetchall()[0], result.stderr


def top_row(job, name):
    lines = job.funcmon("top", "--once", job.log_dir).stdout.splitlines()
    return next(line.split() for line in lines if line.split()[:1] == [name])


def test_every_output_gives_the_totals_median_and_count(job, report):
    write_killed(job.log_dir, quick=60, slow=2)
    found = report()
    row = found.function("f")
    assert (row["calls"], row["recorded"], row["p50_ms"]) == (62, 2, pytest.approx(0.074, rel=0.01))
    assert len(found["slow_calls"]) == 102
    [warning] = found["warnings"]
    assert "cover the first 1.00 s of the 2.00 s in its log (50%)" in warning
    job.funcmon("report", job.log_dir, "--html", "page.html")
    assert UNFINISHED in (job.folder / "page.html").read_text()
    figures, stderr = exported(job)
    assert figures == (62, 2, False, pytest.approx(QUICK_NS, rel=0.01)) and warning in stderr
    assert top_row(job, "f")[1] == "62" and "74." in " ".join(top_row(job, "f"))

    whole = meta("totals", **totals("f", SECOND, 6000, 0)) + meta("end", at_ns=SECOND)
    base = write_log(job.folder / "base" / "a.log", generated.preamble(pid=7), whole)
    compared = job.funcmon("compare", "--json", "--fail-over", "50", base, job.log_dir)
    assert f"NEW: {warning}" in json.loads(compared.stdout)["warnings"]


def test_later_records_count_where_every_call_gets_one(job, report):
    write_killed(job.log_dir, quick=0, slow=20)
    assert report().function("f")["calls"] == 120 and top_row(job, "f")[1] == "120"
    assert exported(job)[0][:3] == (120, 120, True)


def test_auto_records_its_first_calls_and_then_only_the_slow_ones(job, report):
    write_killed(job.log_dir, quick=0, slow=20, threshold_ns=None)
    assert report().function("f")["calls"] == 20


def test_nothing_is_unknown_with_a_threshold_of_zero(job, report):
    write_killed(job.log_dir, quick=0, slow=1, threshold_ns=0)
    assert report().function("f")["calls"] == 101 and report()["warnings"] == []


@pytest.mark.parametrize(("quick", "slow"), [(0, 0), (1, 0), (0, 1)])
def test_before_the_first_periodic_totals_no_call_is_judged_steady_or_slow(job, report, quick, slow):
    write_killed(job.log_dir, quick, slow, later=3)
    found = report()
    assert found["findings"] == [] and found.opening.startswith("The log has no totals yet")
    assert "recorded calls alone" in found["warnings"][0]
    assert top_row(job, "f")[1] == f"*{3 + slow}" and exported(job)[0][:3] == (3 + slow, 3 + slow, False)


def write_steps(folder, ended, pid=100):
    """Steps of `f`, of which every 200th is slow. Unless it has ended, the totals stop after 1,000."""
    lines, now, slow = [], MS, 0
    for step in range(1, 10_001):
        ns = QUICK_NS if step % 200 else SLOW_NS
        if ns == SLOW_NS:
            fields = {"tid": pid, "step": step, "start_ns": now, "duration_ns": ns, "unmonitored_ns": 0}
            lines += [record("f", now, ns, {"step": step}, pid=pid), interval("step", **fields)]
        now, slow = now + ns, slow + (ns == SLOW_NS)
        if step == (10_000 if ended else 1000):
            none = {"function": "(unmonitored)", "at_ns": now, "calls": step, "buckets": [[0, step]]}
            loop = {"at_ns": now, "tid": pid, "step": step + 1, "boundaries": step + 1, "unmonitored": none}
            loop.update(
                first_boundary_ns=MS, last_boundary_ns=now, steps=totals("(step)", now, step - slow, slow)
            )
            lines.append(meta("totals", **totals("f", now, step - slow, slow)))
            lines.append(meta("loop", **loop, unrecorded_ns={"f": (step - slow) * QUICK_NS}))
    return write_log(folder / "a.log", generated.preamble(pid=pid), lines, meta("end", at_ns=now) * ended)


def test_a_loop_has_the_figures_of_its_twin_that_ended(job, report):
    killed, whole = write_steps(job.log_dir, False), write_steps(job.folder / "whole", True, pid=7)
    found, true = report(killed), report(whole)
    for key in "steps", "step_p50_ms", "step_p99_ms", "busy_ms":
        assert found["time"][key] == pytest.approx(true["time"][key], rel=0.01), key
    assert found["findings"][0]["share"] == pytest.approx(true["findings"][0]["share"], rel=0.02)
    job.funcmon("compare", "--fail-over", "5", whole, killed)
    job.funcmon("compare", "--fail-over", "5", killed, whole)


SERVER = """
    import sys, time, funcmon
    handle = funcmon.monitor("handle")(lambda seconds: seconds and time.sleep(seconds))
    for n in range(20_001):
        handle(0.02 if n % 5000 == 2500 else 0)
        funcmon.step()
        if n == {flush_at}: funcmon.flush()
    sys.stdin.read()
"""


@pytest.mark.parametrize("flush_at", [100, None])
def test_a_real_job_while_it_runs_and_after_sigterm(job, report, flush_at):
    child = job.start(SERVER.format(flush_at=flush_at))
    wait_until(lambda: sum(call.ms >= 20 for call in job.records()) >= 4)
    [running] = [text for text in report()["warnings"] if UNFINISHED in text]
    assert not re.search("kill|signal|stopped", running)
    time.sleep(0.2)
    child.terminate()
    assert child.wait() == -signal.SIGTERM

    found, counted = report(), job.logs()[0].totals.get("handle", {"calls": 0})["calls"]
    [warning] = [text for text in found["warnings"] if UNFINISHED in text]
    if flush_at or counted >= 8:
        row = found.function("handle")
        assert row["calls"] == counted and row["p50_ms"] < 0.1 and found["time"]["step_p50_ms"] < 0.1
        assert (
            sum(call["name"] == "handle" and call["duration_ms"] >= 20 for call in found["slow_calls"]) >= 4
        )
    else:
        assert "recorded calls alone" in warning and "steady" not in found.opening
