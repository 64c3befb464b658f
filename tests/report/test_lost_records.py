"""Records that were rotated out or dropped are not taken for calls under the threshold."""

import re

import pytest
from support import generated
from support.generated import MS, bucket, meta, record, write_log

STEPS = 160
RANK = f"""
    import os, time, funcmon
    rank = int(os.environ["RANK"])
    for step in range({STEPS}):
        with funcmon.region("load"):
            time.sleep(0.4 if (rank, step) in ((1, 3), (2, {STEPS - 10}), (2, {STEPS - 5})) else 0.002)
        for _ in range(3):
            # Longer records make each rank's log begin at another step.
            with funcmon.region("layer", tags={{"pad": "x" * 150 * rank}}): time.sleep(0.006)
        funcmon.step()
"""


def test_rotated_logs_blame_the_straggler_alone(job, report):
    children = [job.start(RANK, RANK=rank, FUNCMON_MAX_LOG_MB=0.1, FUNCMON_RUN_ID="a") for rank in range(4)]
    assert [child.wait() for child in children] == [0] * 4
    first_steps = [min(call.extra["step"] for call in log.records) for log in job.logs()]
    assert min(first_steps) > 3 and len(set(first_steps)) > 2

    found = report()
    assert found.function("layer")["calls"] == 4 * 3 * STEPS
    rows = {(row["rank"], row["function"]): row for row in found["stragglers"]}
    assert rows[2, "load"]["cause"] == "blocked" and {STEPS - 10, STEPS - 5} <= set(rows[2, "load"]["steps"])
    # A busy machine makes any rank late, but by no more than it overslept.
    sleep_ms = {"load": 2, "layer": 6}
    for (rank, name), row in rows.items():
        calls = [
            call for call in job.records(name) if call.rank == rank and call.extra["step"] in row["steps"]
        ]
        assert row["excess_ms"] <= sum(call.ms - sleep_ms[name] for call in calls) + 1
    warnings = " ".join(found["warnings"])
    assert "oldest parts are gone" in warnings and "lower threshold_ms" not in warnings


def write_rank(job, rank, kept, *, part=0, quick_ns=MS // 2, steps=1000, ended=True, stall_at=None):
    """Steps of 50 ms: ten calls under the threshold, and four layers, among whose records `kept` picks."""
    layers = [n for n in range(4 * steps) if kept(n)]
    first_ns, end_ns = layers[0] * 12_500_000, steps * 50 * MS

    def totals(name, calls, recorded, ns):
        sums = {"calls": calls, "recorded": recorded, "total_ns": calls * ns, "max_ns": ns}
        return meta("totals", function=name, at_ns=end_ns, buckets=[[bucket(ns), calls]], **sums)

    def layer(n):
        ns = (90 if n == stall_at else 10) * MS
        return record("layer", n * 12_500_000, ns, {"step": n // 4}, rank=rank, pid=rank + 1)

    write_log(
        job.log_dir / f"{rank}.log",
        generated.preamble(rank, rank + 1, raw_ns=first_ns, part=part, started_epoch_ns=generated.EPOCH_NS),
        meta("dropped", count=4 * steps - len(layers) if ended else 0),
        map(layer, layers),
        record("quick", end_ns - 2 * MS, MS, {"step": layers[-1] // 4}, rank=rank, pid=rank + 1),
        totals("layer", 4 * steps, 4 * steps, 10 * MS) + meta("end", at_ns=end_ns) if ended else "",
        totals("quick", 10 * steps, 1, quick_ns),
    )


@pytest.mark.parametrize(
    ("kept", "options"),
    [
        (lambda n: n > 3001, {"part": 7}),
        (lambda n: not 1001 < n < 2003, {}),
        (lambda n: n < 3997, {"ended": False}),
    ],
    ids=["rotated", "dropped", "killed"],
)
def test_a_rank_that_lacks_records_makes_no_straggler_of_the_other(job, report, kept, options):
    write_rank(job, 0, kept, **options)
    write_rank(job, 1, lambda n: True)
    assert report()["stragglers"] == []
    assert "Neither rank" in report().opening


def test_a_filter_on_steps_does_not_crowd_unrecorded_calls_into_them(job, report):
    for rank in range(4):
        write_rank(job, rank, lambda n: True, quick_ns=500_000 + 20_000 * (rank == 3))
    assert report(job.log_dir, "--steps", "10-19")["stragglers"] == []


def test_shares_are_of_the_time_that_records_cover(job, report):
    write_rank(job, 0, lambda n: n >= 3600, part=7, stall_at=3700)
    with (job.log_dir / "0.log").open("a") as log:
        log.write(record("whole", 0, 50_000 * MS, pid=1))
    assert re.search(r"of the run's last 5\.00 s", " ".join(report().opening.split()))


def test_a_stall_that_was_rotated_out_is_not_denied(job, report):
    buckets = [[bucket(10 * MS), 999], [bucket(500 * MS), 1]]
    sums = {"calls": 1000, "recorded": 1000, "total_ns": 10_490 * MS, "max_ns": 500 * MS}
    write_log(
        job.log_dir / "a.log",
        generated.preamble(raw_ns=18_000 * MS, part=7, started_epoch_ns=generated.EPOCH_NS),
        meta("dropped", count=900),
        [record("f", (20 * step + 10) * MS, 10 * MS, {"step": step}) for step in range(900, 1000)],
        meta("totals", function="f", at_ns=20_000 * MS, buckets=buckets, **sums),
        meta("end", at_ns=20_000 * MS),
    )
    assert report().opening.splitlines() == [
        "What is left of the records is steady: no stall in 100 calls.",
        "The logs lack 900 records that had to be dropped. "
        "The totals show at least 1 slow call besides, most of all in `f`.",
    ]
    assert job.funcmon("top", "--once").stdout.splitlines()[-2:] == [
        "  None in the records of the last 1.98 s.",
        "  The totals show at least 1 slow call with no record here, most of all in `f`.",
    ]


def test_steps_in_which_no_rank_has_a_record_still_count_as_steps(job, report):
    for rank in range(4):
        stalls = [step for step in range(50, 1000, 100) if rank == 2]
        buckets = [[bucket(10 * MS), 1000 - len(stalls)], [bucket(70 * MS), len(stalls)]]
        sums = {"calls": 1000, "recorded": len(stalls) + 1, "total_ns": (10_000 + 60 * len(stalls)) * MS}
        write_log(
            job.log_dir / f"{rank}.log",
            generated.preamble(rank, host=f"node{rank}"),
            record("f", MS, 10 * MS, {"first": 1, "step": 0}, rank=rank),
            [record("f", step * 80 * MS, 70 * MS, {"step": step}, rank=rank) for step in stalls],
            meta("totals", function="f", at_ns=80_000 * MS, max_ns=70 * MS, buckets=buckets, **sums),
            meta("end", at_ns=80_000 * MS),
        )
    [straggler] = report()["stragglers"]
    assert (straggler["rank"], straggler["steps"]) == (2, list(range(50, 1000, 100)))
    assert "now and then, in 10 of 11 steps with records" in report().opening
