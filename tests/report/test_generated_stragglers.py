"""Stragglers in made-up jobs, whose guilty ranks are known exactly."""

import json
import shlex

import pytest
from support.generated import write_log
from support.simulated import BACKWARD, FORWARD, LOAD, MEET, UPDATE, record, write_job

MOVING = {step: step * 37 % 256 for step in range(0, 60, 3)}
SOMETIMES = [7, 8, 31, 52]


def slow(guilty, function, parts, steps=None):
    def delay(rank, step, called):
        return parts if rank in guilty and called == function and (steps is None or step in steps) else {}

    return delay


def moving(rank, step, function):
    return {"gc": 80} if function == BACKWARD and MOVING.get(step) == rank else {}


PATTERNS = {
    "always": (
        slow([77], FORWARD, {"cpu": 12}),
        {(77, FORWARD, "cpu")},
        "Rank 77 holds the job up all the time",
    ),
    "sometimes": (
        slow([130], LOAD, {"blocked": 40}, SOMETIMES),
        {(130, LOAD, "blocked")},
        "Rank 130 holds the job up now and then, in 4 of 60 steps",
    ),
    "host": (
        slow(range(40, 48), FORWARD, {"preempted": 12}),
        {(rank, FORWARD, "preempted") for rank in range(40, 48)},
        "Ranks 40-47 hold the job up all the time",
    ),
    "moving": (
        moving,
        {(rank, BACKWARD, "gc") for rank in MOVING.values()},
        "A stall moves from rank to rank",
    ),
}
FORMS = [{}, {"wait": "device"}, {"wait": "cpu"}, {"split": False}, {"meet_in_backward": True}]


def check_pattern(job, report, pattern, **form):
    delay, guilty, lead = PATTERNS[pattern]
    found = report(write_job(job.log_dir, delay=delay, **form))
    if not form.get("split", True):
        guilty = {(rank, function, "unknown") for rank, function, _ in guilty}
    assert found.blamed == guilty
    assert found.opening.startswith(lead)
    return found


@pytest.mark.parametrize("pattern", PATTERNS)
def test_exactly_the_guilty_of_256_ranks_are_named(job, report, pattern):
    worst = check_pattern(job, report, pattern)["stragglers"][0]
    if pattern == "always":
        assert (worst["steps"], worst["excess_ms"]) == (list(range(60)), pytest.approx(720, rel=0.05))
    if pattern == "sometimes":
        assert (worst["steps"], worst["excess_ms"]) == (SOMETIMES, pytest.approx(160, rel=0.05))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_patterns_hold_however_ranks_wait(job, report, pattern, form):
    for seed in range(1, 3):
        check_pattern(job, report, pattern, seed=seed, **form)


@pytest.mark.parametrize(
    ("ranks", "seeds"), [(2, 10), (4, 10), (16, 5), pytest.param(256, 30, marks=pytest.mark.slow)]
)
def test_nobody_is_blamed_in_a_healthy_run(job, report, ranks, seeds):
    for seed in range(seeds):
        found = report(write_job(job.log_dir, ranks=ranks, seed=seed, **FORMS[seed % len(FORMS)]))
        assert (found.blamed, found["warnings"]) == (set(), []), seed
    assert found.opening.startswith("The run is steady")


@pytest.mark.parametrize("ranks", [2, 4, 64])
def test_a_step_in_which_all_are_slow_has_no_straggler(job, report, ranks):
    def delay(rank, step, function):
        return {"gc": 100 + rank * 53 % 90} if function == FORWARD and step % 15 == 9 else {}

    found = report(write_job(job.log_dir, ranks=ranks, delay=delay))
    assert found.blamed == set()
    assert found["slow_calls"][0]["cause"] == "gc"


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("noise", [0, 0.03])
def test_of_two_ranks_the_late_one_is_told_from_the_one_that_waits(job, report, form, noise):
    for function, steps in [(LOAD, None), (LOAD, SOMETIMES), (UPDATE, SOMETIMES)]:
        if form.get("wait") == "cpu" and noise == 0 and steps is None:
            continue  # Two ranks that never vary, of which one spins, are alike to any observer.
        delay = slow([1], function, {"blocked": 50}, steps)
        found = report(write_job(job.log_dir, ranks=2, delay=delay, noise=noise, **form))
        assert {row[:2] for row in found.blamed} == {(1, function)}


def test_a_stall_in_every_step_of_few_ranks_is_not_taken_for_noise(job, report):
    def delay(rank, step, function):
        return {"gc": 20} if function == BACKWARD and rank == step % 4 else {}

    found = report(write_job(job.log_dir, ranks=4, delay=delay))
    assert found.blamed == {(rank, BACKWARD, "gc") for rank in range(4)}
    assert found.opening.startswith("A stall moves from rank to rank")


def test_a_quick_rank_that_waits_longer_than_the_rest_is_not_blamed(job, report):
    assert report(write_job(job.log_dir, ranks=16, delay=slow([3], FORWARD, {"cpu": -20}))).blamed == set()


def test_the_others_are_shown_as_waiting_and_the_suggested_command_works(job, report):
    found = report(write_job(job.log_dir, ranks=8, delay=slow([5], FORWARD, {"gc": 90}, SOMETIMES)))
    long_calls = [call for call in found["slow_calls"] if call["excess_ms"] > 40]
    assert {(call["name"], call["cause"], call["rank"] == 5) for call in long_calls} == {
        (FORWARD, "gc", True),
        (MEET, "blocked", False),
    }
    assert all((call["waited_for"] or call)["rank"] == 5 for call in long_calls)
    assert [advice["cause"] for advice in found["advice"]] == ["gc"]
    assert f"look slow in `{MEET}` only because they wait" in found.opening

    (command,) = (line for line in found.text.splitlines() if "funcmon convert" in line)
    job.funcmon(*shlex.split(command)[1:])
    events = json.loads((job.folder / "straggler.json").read_text())["traceEvents"]
    calls = [event for event in events if event.get("cat") == "function"]
    assert len({call["args"]["rankId"] for call in calls}) == 2
    assert any(call["name"] == FORWARD and call["dur"] > 100_000 for call in calls)


def test_a_collection_is_the_cause_even_if_spinning_ranks_took_its_core(job, report):
    write_job(job.log_dir, ranks=4, delay=slow([1], FORWARD, {"gc": 100, "preempted": 150}, SOMETIMES))
    assert report().blamed == {(1, FORWARD, "gc")}


def test_a_whole_host_is_named(job, report):
    found = report(
        write_job(job.log_dir, ranks=32, hosts=True, delay=slow(range(8, 16), FORWARD, {"cpu": 12}))
    )
    assert {row["host"] for row in found["stragglers"]} == {"node1"}
    assert found.opening.startswith("Host node1 (ranks 8-15) holds the job up")


@pytest.mark.parametrize("ranks", [24, 40])
def test_without_headers_a_slow_host_is_told_from_a_stage_by_its_clock(job, report, ranks):
    found = report(write_job(job.log_dir, ranks=ranks, delay=slow(range(8, 16), FORWARD, {"cpu": 12})))
    assert found.blamed == {(rank, FORWARD, "cpu") for rank in range(8, 16)}


def test_the_slower_of_two_hosts_may_be_a_stage_and_the_answer_says_so(job, report):
    found = report(write_job(job.log_dir, ranks=16, delay=slow(range(8, 16), FORWARD, {"cpu": 12})))
    assert found.blamed == set()
    for text in (found.opening, job.funcmon("top", "--once").stdout):
        assert "its like" in text and "Ranks 8-15 take 4" in text and "they set the pace" in text


@pytest.mark.parametrize("guilty", [[], [2], [20]])
def test_pipeline_stages_are_compared_with_their_like(job, report, guilty):
    def delay(rank, step, function):
        by_design = 12 * (rank // 16) if function in (FORWARD, BACKWARD) else 0
        return (
            {"cpu": by_design + (12 if rank in guilty and function == FORWARD else 0)}
            if function != "save"
            else {}
        )

    found = report(write_job(job.log_dir, ranks=48, delay=delay))
    assert found.blamed == {(rank, FORWARD, "cpu") for rank in guilty}
    assert "different work by design" in found.text


def test_a_rank_0_that_saves_is_no_straggler_but_another_rank_with_a_rare_call_is(job, report):
    found = report(write_job(job.log_dir, ranks=8, delay=slow([0], "save", {"io": 300}, range(9, 60, 10))))
    assert found.blamed == set()
    assert "in `save`" in found.opening and "by design" in found.opening
    found = report(write_job(job.log_dir, ranks=8, delay=slow([3], "save", {"io": 300}, [20])))
    assert found.blamed == {(3, "save", "io")}


def test_logs_without_steps_are_matched_by_order_where_that_is_sound(job, report):
    write_job(job.log_dir, ranks=4, numbered=False, delay=slow([2], FORWARD, {"gc": 60}, SOMETIMES))
    assert [(row["rank"], row["steps"]) for row in report()["stragglers"]] == [(2, SOMETIMES)]

    log = job.log_dir / "node0/function_monitor_101.log"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[12:]))
    found = report()
    assert found.blamed == set()
    assert "the logs have no steps" in found["warnings"][0]


def test_a_missing_rank_and_a_run_cut_short_are_told(job, report):
    write_job(job.log_dir, ranks=8, delay=slow([6], FORWARD, {"cpu": 12}))
    (job.log_dir / "node0/function_monitor_103.log").unlink()
    log = job.log_dir / "node0/function_monitor_105.log"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[: 6 * 20 + 2]))
    found = report()
    assert found.blamed == {(6, FORWARD, "cpu")}
    missing, short = found["warnings"]
    assert "rank 3 is missing" in missing
    assert "cut short" in short and "rank 5 stops at step 20" in short
    assert report(job.log_dir, "--ranks", "0-2,6")["warnings"] == []


def test_a_worker_in_a_bare_log_is_no_rank_of_its_own(job, report):
    write_job(job.log_dir, ranks=4)
    main = (job.log_dir / "node0/function_monitor_101.log").read_text()
    worker = "".join(line for line in main.splitlines(keepends=True) if f"name:{BACKWARD}" in line)
    (job.log_dir / "function_monitor_9.log").write_text(
        worker.replace(BACKWARD, "collate").replace("id:101", "id:9")
    )
    found = report()
    assert (found.blamed, found["warnings"]) == (set(), [])
    assert "None of the 4 ranks" in found.opening


def test_many_ranks_that_share_no_step_are_refused_quickly(job, report):
    lines = [record("f", n, {"cpu": 1}, step=n, rank=n // 2, pid=n // 2 + 1) for n in range(6000)]
    write_log(job.log_dir / "all.log", lines)
    assert "records in too few of the same ones" in report()["warnings"][-1]


@pytest.mark.parametrize("numbered", [True, False])
def test_min_ms_does_not_hide_the_calls_that_a_straggler_is_held_against(job, report, numbered):
    def delay(rank, step, function):
        return {"cpu": 12} if (rank, function) == (2, FORWARD) else {}

    write_job(job.log_dir, ranks=4, delay=delay, numbered=numbered)
    assert report(job.log_dir, "--min-ms", "36").blamed == {(2, FORWARD, "cpu")}
