import itertools
import json
import math
import random
import subprocess

import pytest
from support import generated, simulated
from support.generated import MS, bucket, meta, record, write_log
from support.jobs import BIN, REPOSITORY
from support.simulated import FORWARD, STEP

# Nothing in it takes as long as the CPU's speed decides: on a shared host that truly differs from run to run.
JOB = """
    import os, time, funcmon
    more = float(os.environ.get("MORE", 1))
    @funcmon.monitor
    def spin():
        end = time.thread_time() + 0.002
        while time.thread_time() < end: pass
    @funcmon.monitor
    def wait(): time.sleep(0.04 * more)
    for _ in range(40):
        with funcmon.region("step"):
            spin(), wait()
        funcmon.step()
"""


def compare(job, base, new, *options, status=0):
    return json.loads(job.funcmon("compare", base, new, "--json", *options, status=status).stdout)


def verdicts(result):
    return {row["name"]: row["verdict"] for row in result["functions"]}


def write_calls(path, calls, name="f", header="", pid=100):
    """Each call is its milliseconds, or its parts' and any other keys."""
    lines, now = [], MS
    for step, call in enumerate(calls):
        call = call if isinstance(call, dict) else {"cpu": call}
        parts = {f"{key}_ns": round(ms * MS) for key, ms in call.items() if not key.startswith("event-")}
        counts = {key: count for key, count in call.items() if key.startswith("event-")}
        lines.append(record(name, now, sum(parts.values()), {**counts, **parts, "step": step}, pid=pid))
        now += sum(parts.values()) + 1000
    return write_log(path, header, lines, meta("end", at_ns=now) if header else "")


def pair(job, base, new, *options, status=0):
    logs = [write_calls(job.folder / f"{side}.log", calls) for side, calls in (("base", base), ("new", new))]
    return compare(job, *logs, *options, status=status)


@pytest.mark.parametrize("threshold", ["0", "auto"])
def test_real_runs_of_one_job_agree_and_a_slower_function_is_the_one_regression(job, threshold):
    runs = [job.folder / f"run{number}" for number in range(3)]
    for run in runs:
        job.run(JOB, FUNCTION_MONITOR_LOG_PATH=run, FUNCMON_THRESHOLD_MS=threshold)
    for base, new in itertools.permutations(runs, 2):
        result = compare(job, base, new, "--fail-over", 10)
        assert (result["regressions"], result["improvements"], result["differences"]) == ([], [], [])
    job.run(JOB, MORE=3, FUNCMON_THRESHOLD_MS=threshold, MALLOC_ARENA_MAX=2)
    result = compare(job, runs[0], job.log_dir, "--fail-over", 10, status=1)
    # Without records, nothing shows that `step` is around `wait`.
    found = {row["name"]: row["cause"] for row in result["regressions"]}
    assert found.pop("wait") == "blocked" and set(found) <= ({"step"} if threshold == "auto" else set())
    assert result["differences"] == [{"key": "MALLOC_ARENA_MAX", "base": [], "new": ["2"]}]


@pytest.mark.parametrize("split", [True, False])
def test_a_fifth_slower_is_found_with_its_ratio_and_fails_the_gate(job, split):
    def slower(rank, step, function):
        return {"cpu": 6} if function == FORWARD else {}

    base = simulated.write_job(job.folder / "base", ranks=4, split=split)
    for seed in range(1, 6):
        same = simulated.write_job(job.folder / "same", ranks=4, seed=seed, split=split)
        assert set(verdicts(compare(job, base, same, "--fail-over", 0)).values()) == {"same"}
        new = simulated.write_job(job.folder / "new", ranks=4, seed=seed, delay=slower, split=split)
        result = compare(job, base, new, "--fail-over", 10, status=1)
        cause = "cpu" if split else "unknown"
        assert result["regressions"] == [
            {"name": FORWARD, "ratio": pytest.approx(1.2, abs=0.03), "cause": cause, "where": None}
        ]
        assert result["improvements"] == [] and verdicts(result)[STEP] in ("inherited", "same")
        assert not any(row["may_be_the_host"] for row in result["functions"])
    job.funcmon("compare", base, new, "--fail-over", "25%")
    lines = job.funcmon("compare", base, new).stdout.splitlines()
    assert lines[0].startswith("`(step)`") and lines[1].startswith(f"`{FORWARD}` takes 2")
    back = compare(job, new, base, "--fail-over", 0)
    assert back["improvements"] == [
        {"name": FORWARD, "ratio": pytest.approx(1 / 1.2, abs=0.02), "cause": cause, "where": None}
    ]


def test_drift_and_humps_are_noise_however_many_the_calls(job):
    def wandering(chance):
        level = chance.gauss(0, 0.06)
        for _ in range(1500):
            level = 0.995 * level + chance.gauss(0, 0.006)
            yield 10 * math.exp(level + chance.gauss(0, 0.01))

    def two_humps(chance):
        return [chance.choice([10, 30]) * chance.gauss(1, 0.01) for _ in range(400)]

    for seed, make in itertools.product(range(8), [wandering, two_humps]):
        chance = random.Random(seed)
        assert verdicts(pair(job, make(chance), make(chance))) == {"f": "same"}, (seed, make)


def test_a_buckets_width_is_no_change_and_does_not_blur_the_ratio(job):
    for ms in (8.38, 8.39, 16.7, 33.6):
        assert verdicts(pair(job, [ms] * 99, [ms * 1.02] * 99)) == {"f": "same"}
        assert pair(job, [ms] * 99, [ms * 1.2] * 99)["regressions"][0]["ratio"] == pytest.approx(
            1.2, abs=1e-4
        )


def test_less_than_a_microsecond_is_no_change(job):
    assert verdicts(pair(job, [0.0003] * 99, [0.0011] * 99)) == {"f": "same"}


def test_repeats_of_a_run_show_the_drift_between_runs(job):
    for side, levels in (("base", [10, 11.2, 9.1, 10.1]), ("new", [11, 12, 9.8, 10.9])):
        for pid, ms in enumerate(levels):
            write_calls(job.folder / side / f"{pid}.log", [{"blocked": ms}] * 200, pid=pid)
    assert verdicts(compare(job, "base/0.log", "new/0.log")) == {"f": "regression"}
    assert verdicts(compare(job, "base", "new")) == {"f": "same"}


def test_repeats_show_the_drift_of_calls_that_only_totals_count(job):
    for side, levels in (("base", [10, 13, 8, 7, 12]), ("new", [12, 14, 7, 9, 13])):
        for pid, ms in enumerate(levels, 1):
            ns = round(ms * MS / 50)
            typical = {"duration_ns": ns, "parts_ns": {"blocked": ns}}
            sums = {"calls": 20_000, "total_ns": 20_000 * ns, "max_ns": ns, "typical": typical}
            totals = meta("totals", function="f", at_ns=10**10, buckets=[[bucket(ns), 20_000]], **sums)
            write_log(job.folder / side / f"{pid}.log", generated.preamble(pid=pid), totals)
    assert verdicts(compare(job, "base/1.log", "new/1.log")) == {"f": "regression"}
    assert verdicts(compare(job, "base", "new", "--run", "all")) == {"f": "same"}


def test_a_change_that_the_hosts_speed_could_make_is_marked(job):
    def marked(base, new):
        [row] = pair(job, [base] * 20, [new] * 20)["functions"]
        assert row["verdict"] == "regression"
        return row["may_be_the_host"]

    assert not marked(10, 30) and not marked({"blocked": 10}, {"blocked": 15})
    usual = {"cpu": 10, "event-instructions": 1000}
    assert not marked(usual, {"cpu": 15, "event-instructions": 1500})
    assert marked(usual, {**usual, "cpu": 15}) and marked(10, 15)
    assert "A host that ran at another speed" in job.funcmon("compare", "base.log", "new.log").stdout


def test_a_large_inner_change_is_inherited_wherever_the_buckets_fall(job):
    def log(name, ms):
        inner = [record("inner", (1000 * n + 1) * MS, ms * MS) for n in range(20)]
        outer = [record("outer", 1000 * n * MS, (ms + 2) * MS) for n in range(20)]
        return write_log(job.folder / name, itertools.chain(*zip(inner, outer)))

    for ms in range(300, 305):
        result = compare(job, log("base.log", 20), log("new.log", ms))
        assert verdicts(result) == {"inner": "regression", "outer": "inherited"}, ms


def test_waits_for_a_core_count_only_where_the_runs_share_cores_differently(job):
    def log(name, call, threads):
        header = generated.preamble(environment={"OMP_NUM_THREADS": threads})
        return write_calls(job.folder / name, [call] * 50, header=header)

    base, crowded = log("base.log", {"cpu": 10}, "1"), {"cpu": 10, "preempted": 10}
    assert verdicts(compare(job, base, log("new.log", crowded, "1"), "--fail-over", 1)) == {"f": "host_load"}
    result = compare(job, base, log("new.log", crowded, "64"))
    assert result["regressions"] == [{"name": "f", "ratio": 2, "cause": "preempted", "where": None}]
    hidden = job.funcmon("compare", log("a.log", crowded, "1"), log("b.log", {"cpu": 13}, "1"))
    assert "the host's load hides that" in hidden.stdout


def test_a_neighbour_and_a_deadline_are_no_change(job):
    chance = random.Random(0)
    usual = [10 * chance.gauss(1, 0.03) for _ in range(200)]
    mostly_slowed = [ms * (1.5 if chance.random() < 0.8 else 1) for ms in usual]
    assert verdicts(pair(job, usual, mostly_slowed)) == {"f": "same"}
    to_a_deadline = [{"cpu": 10 - ms, "preempted": ms} for ms in (chance.uniform(3, 7) for _ in usual)]
    assert verdicts(pair(job, to_a_deadline, [10] * 200)) == {"f": "same"}
    overrun = [{"cpu": 3, "preempted": 40}] * 200
    assert verdicts(pair(job, to_a_deadline, overrun)) == {"f": "host_load"}
    assert pair(job, to_a_deadline, [12] * 200)["regressions"] == [
        {"name": "f", "ratio": 1.2, "cause": "cpu", "where": None}
    ]


def test_the_part_the_count_and_the_tail_that_changed(job):
    usual = {"cpu": 10, "event-page-faults": 2, "event-cycles": 10**7}
    faulting = {**usual, "page-faults": 4, "event-page-faults": 2500, "event-cycles": 14 * 10**6}
    [row] = pair(job, [usual] * 40, [faulting] * 40)["functions"]
    assert (row["cause"], row["part"]) == ("page-faults", {"name": "page-faults", "change_ms": 4})
    assert row["count"] == {"name": "page-faults", "base": 2, "new": 2500}
    stalling = [{"cpu": 10, "gc": 90 * (step % 10 == 5)} for step in range(200)]
    [step, row] = pair(job, [10] * 200, stalling, "--fail-over", 50, status=1)["functions"]
    assert (step["name"], step["judged_by"], step["cause"]) == ("(step)", "mean", "gc")
    assert (row["verdict"], row["cause"], row["p99_ratio"]) == (
        "longer_tail",
        "gc",
        pytest.approx(10, rel=0.02),
    )


def test_totals_speak_for_unrecorded_calls(job):
    quick = """
        import os, time, funcmon
        for _ in range(40):
            with funcmon.region("f", threshold_ms=10_000): time.sleep(float(os.environ["NAP"]))
    """
    job.run(quick, NAP=0.005, FUNCTION_MONITOR_LOG_PATH="base")
    job.run(quick, NAP=0.04)
    assert not job.records()
    [row] = compare(job, "base", "logs")["regressions"]
    assert row["ratio"] > 2 and row["cause"] == "blocked"
    assert verdicts(compare(job, "base", write_calls(job.folder / "bare.log", [50] * 40))) == {
        "f": "incomparable"
    }


def test_functions_that_came_or_went_and_names_that_stay_text(job):
    odd = "new\x1b[2J\nname"
    for side, name in (("base", "old"), ("new", odd)):
        write_calls(job.folder / side / "a.log", [10] * 20, header=generated.preamble(host=name))
        write_calls(job.folder / side / "b.log", [10] * 20, name=name)
    result = compare(job, "base", "new")
    assert (result["added"], result["removed"]) == ([odd], ["old"])
    text = job.funcmon("compare", "base", "new").stdout
    assert "\nNo change" in text and "\x1b" not in text and r"new\u{1b}[2J\nname" in text


def test_gaps_get_a_clear_message(job):
    base, new = (simulated.write_job(job.folder / side, ranks=4, steps=30) for side in ("base", "new"))
    (new / "node0/function_monitor_101.log").unlink()
    cut = new / "node0/function_monitor_102.log"
    cut.write_text("".join(cut.read_text().splitlines(keepends=True)[:60]))
    warnings = job.funcmon("compare", base, new).stderr
    assert "NEW: rank 1 is missing" in warnings and "NEW: the run is cut short on rank 2" in warnings
    assert "same logs" in job.funcmon("compare", base, base).stderr

    other = write_calls(job.folder / "other.log", [10] * 3)
    assert "no function in common" in job.funcmon("compare", base, other, status=1).stderr
    assert compare(job, base, other, status=1)["added"] == ["f"]
    assert "cannot judge" in job.funcmon("compare", other, other, "--fail-over", 5, status=1).stderr
    empty = write_log(job.folder / "empty.log", generated.preamble())
    assert "has no call" in job.funcmon("compare", base, empty, status=1).stderr
    job.funcmon("compare", base, new, "--fail-over", "nan", status=2)


def test_two_runs_in_one_folder(job):
    for number, ms in enumerate([10, 15]):
        header = generated.preamble(offset_ns=generated.EPOCH_NS + number * 10**12, run_id=f"r{number}")
        write_calls(job.log_dir / f"{number}.log", [ms] * 20, header=header)
    assert compare(job, "logs", "logs", "--base-run", "r0")["regressions"][0]["ratio"] == 1.5


@pytest.mark.parametrize("command", [["compare", "."], ["top", "--once"]])
def test_the_originals_logs_and_a_closed_pipe(job, command):
    logs = REPOSITORY / "tests/fixtures/original-logs/ddp_2ranks"
    child = subprocess.Popen(
        [BIN / "funcmon", *command, "."], cwd=logs, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    child.stdout.close()
    assert b"error" not in child.stderr.read() and child.wait() in (0, -13)
    assert "Functions" in job.funcmon(*(logs if word == "." else word for word in [*command, "."])).stdout
