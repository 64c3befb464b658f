"""The lines that the report names, from made-up samples whose right answers are known exactly."""

import json
import random

import pytest
from support.generated import MS, interval, meta, preamble, record, write_log
from support.sampled_run import (
    ENVIRONMENT,
    MAIN,
    ODD,
    POST,
    SOCKET,
    TOKENISE,
    TORCH,
    USUAL,
    Sampler,
    write_hung_log,
    write_odd_log,
    write_sampled_log,
)

ASLEEP = {"state": "blocked"}
PID = 100


def at(line, function="work", *inner):
    return [MAIN, ("/job/work.py", line, function), *inner]


def line_of(entry):
    return entry["where"] and entry["where"]["line"]


def write_calls(folder, calls, kept=True):
    """Each call is its name and its pieces: milliseconds, a stack, and what else is seen."""
    sampler, now, lines, baseline, chance = Sampler(PID), 1000 * MS, [], [], random.Random(0)
    look = now + 3 * MS
    for name, pieces, *extra in calls:
        start, parts, samples = now, {}, []
        for ms, stack, *more in pieces:
            more = more[0] if more else {}
            part = f"{more.get('state', 'cpu')}_ns"
            parts[part] = parts.get(part, 0) + ms * MS
            now += ms * MS
            while look < now:
                # Looks in a row that see the same are one sample.
                before = samples.pop()[1] if samples and samples[-1][2:] == (stack, more) else 0
                samples.append((look, before + 10, stack, more))
                look += 10 * MS + chance.randrange(100_000)
        lines.append(record(name, start, now - start, {**parts, **(extra[0] if extra else {})}, -1, PID))
        lines += [sampler.lines(samples)] if kept and samples else []
        baseline += samples
    start = preamble(-1, PID, raw_ns=1000 * MS, environment=ENVIRONMENT)
    path = folder / f"function_monitor_{PID}.log"
    return write_log(path, start, lines, sampler.lines(baseline, baseline=True), meta("end", at_ns=now))


def with_stalls(stalls, usual=None, calls=60):
    usual = usual or [(10, at(1))]
    return [("work", [*stalls.get(number, ()), *usual]) for number in range(calls)]


def test_a_sleep_and_a_holder_of_the_gil_are_named(job, report):
    write_sampled_log(job.log_dir)
    found = report()
    sleep, gil = found["slow_calls"]
    assert [frame["function"] for frame in sleep["stack"]] == ["readinto", "post", "<module>"]
    assert sleep["where"] == {"file": "/job/tracker.py", "line": 41, "function": "post"}
    assert (sleep["waiting_on"], sleep["holder"]) == (SOCKET, None)
    assert (gil["holder"]["thread"], gil["holder"]["tid"], line_of(gil["holder"])) == ("tokeniser", 7, 7)
    assert line_of(gil) == 12 and [line_of(finding) for finding in found["findings"]] == [41, 7]
    assert f"at `tracker.py:41` (`post`), waiting on {SOCKET}." in found.opening
    assert "the GIL was held by the thread `tokeniser`, at `prep.py:7` (`tokenise`)." in found.opening
    assert "socket.py:700 (readinto)" in found.text and "_regions" not in found.text
    assert "/job/tracker.py:41" in found["advice"][0]["text"] and "funcmon.region" not in found.text


@pytest.mark.parametrize("caller", [MAIN, ("/job/train.py", 90, "<module>")])
def test_a_stall_early_in_a_long_call_is_not_blamed_on_the_longer_usual_work(job, report, caller):
    calls = with_stalls({}, [(200, at(1)), (100, at(2))], 30)
    calls[20] = ("work", [(ms, [caller, *at(line)[1:]]) for ms, line in [(100, 9), (200, 1), (100, 2)]])
    write_calls(job.log_dir, calls)
    assert [line_of(call) for call in report()["slow_calls"]] == [9]


def test_without_a_baseline_a_long_call_gets_no_line(job, report):
    path = write_calls(job.log_dir, with_stalls({20: [(100, at(9))]}, [(300, at(1))], 30))
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if '"baseline":true' not in line))
    assert [(call["where"], call["stack"]) for call in report()["slow_calls"]] == [(None, None)]


def test_time_that_is_spread_over_a_callee_is_not_blamed_on_its_caller(job, report):
    spread = [(30, at(5, "work", ("/job/work.py", 20 + line, "callee"))) for line in range(10)]
    write_calls(job.log_dir, with_stalls({20: spread}))
    found = report()
    assert [line_of(entry) for entry in found["slow_calls"] + found["findings"]] == [None, None]


def test_the_stack_goes_into_a_library_as_far_as_the_growth_goes_one_way(job, report):
    inside = [(30, at(5, "work", *TORCH[:2], (TORCH[0][0], 50 + line, "op"))) for line in range(10)]
    write_calls(job.log_dir, with_stalls({20: inside}))
    functions = [frame["function"] for frame in report()["slow_calls"][0]["stack"]]
    assert functions == ["call_impl", "wrapped", "work", "<module>"]


def test_stalls_are_one_finding_for_each_line_whatever_their_function(job, report):
    calls = []
    for number in range(100):
        own = {20: [(400, at(7), ASLEEP)], 40: [(200, at(8), ASLEEP)], 60: [(12, at(9), ASLEEP)]}
        calls.append(("work", [*own.get(number, ()), (10, at(1))]))
        calls.append(("other", [*[(300, at(7), ASLEEP)] * (number == 30), (10, at(2))]))
    write_calls(job.log_dir, calls)
    assert [(line_of(it), round(it["cost_ms"])) for it in report()["findings"]] == [(7, 712), (8, 200)]


def test_a_loop_of_two_lines_is_one_finding(job, report):
    write_calls(
        job.log_dir, with_stalls({20: [(180, at(7)), (120, at(8))], 40: [(100, at(7)), (150, at(8))]})
    )
    assert [(line_of(it), round(it["cost_ms"])) for it in report()["findings"]] == [(7, 550)]


def test_short_stalls_are_named_together(job, report):
    stalls = {number: [(4, at(7), ASLEEP)] for number in range(9, 600, 10)}
    write_calls(job.log_dir, with_stalls(stalls, [(1, at(1))], 600), kept=False)
    found = report()
    assert [line_of(finding) for finding in found["findings"]] == [7]
    assert {line_of(call) for call in found["slow_calls"]} == {None}


@pytest.mark.parametrize(("function", "line"), [("work", 7), ("main", None)])
def test_a_coroutine_has_only_the_samples_that_it_was_running_in(job, report, function, line):
    calls = with_stalls({20: [(300, at(7, function), ASLEEP)]})
    write_calls(job.log_dir, [(*call, {"async": 1}) for call in calls])
    assert [line_of(call) for call in report()["slow_calls"]] == [line]


def test_a_slow_period_names_the_line_that_grew_and_takes_in_the_stalls_there(job, report):
    stalls = {number: [(15, at(7), ASLEEP)] for number in range(100, 200)}
    write_calls(job.log_dir, with_stalls({**stalls, 20: [(300, at(7), ASLEEP)]}, [(30, at(1))], 300))
    findings = [(it["kind"], line_of(it), round(it["cost_ms"], -2)) for it in report()["findings"]]
    assert findings == [("slow-period", 7, 1800)]


def test_a_hang_has_its_stack_only_from_a_dump_made_after_it_began(job, report):
    path = write_hung_log(job.log_dir)
    found = report()
    assert [line_of(entry) for entry in found["findings"] + found["open_regions"]] == [41, 41]
    assert f"stands at `tracker.py:41` (`post`), waiting on {SOCKET}." in found.opening
    path.write_text(path.read_text().replace(f'"dump","at_ns":{63_000 * MS}', f'"dump","at_ns":{2_999 * MS}'))
    found = report()
    assert [entry["where"] for entry in found["findings"] + found["open_regions"]] == [None, None]


def hang(folder, rank, *threads):
    path, at_ns = write_sampled_log(folder, stalls={}, rank=rank), 63_000 * MS
    frames, dumped = [], []
    for tid, (stack, more) in enumerate(threads, PID + rank):
        dumped.append({"tid": tid, "stack": [*range(len(frames), len(frames) + len(stack))], **more})
        frames += [dict(zip(("file", "line", "function"), frame)) for frame in reversed(stack)]
    region = {
        "tid": PID + rank,
        "thread": "MainThread",
        "function": "work",
        "start_ns": 3000 * MS,
        "step": 100,
    }
    lines = (
        meta("open", at_ns=at_ns, regions=[region]),
        interval("dump", at_ns=at_ns, frames=frames, threads=dumped),
    )
    write_log(path, path.read_text(), *lines)


def test_ranks_are_grouped_by_stack_with_the_odd_one_first(job, report):
    for rank in range(4):
        hang(job.log_dir, rank, (POST if rank == 2 else USUAL, ASLEEP))
    found = report()
    assert line_of(found["findings"][0]) == 41 and "Rank 2 stands at `tracker.py:41`" in found.opening
    assert 0 < found.text.index("Stuck on rank 2:") < found.text.index("Stuck on ranks 0-1, 3:")


def test_a_hang_for_the_gil_names_its_holder(job, report):
    hang(job.log_dir, 0, (USUAL, {"state": "gil"}), (TOKENISE, {"thread": "tokeniser", "holds_gil": True}))
    found = report()
    assert [line_of(it) for it in (found["findings"][0], found["open_regions"][0])] == [7, 12]
    assert "the GIL was held by the thread `tokeniser`, at `prep.py:7`" in found.opening


def test_odd_names_stay_text(job, report):
    write_odd_log(job.log_dir)
    found = report()
    assert found["slow_calls"][0]["where"]["function"] == found["slow_calls"][1]["holder"]["thread"] == ODD
    assert "\\u{1b}[2J" in found.opening and not set("\x00\x1b\u202e") & set(found.text)


@pytest.mark.parametrize(
    "stacks", [[[1, 1, 1]], [[1, 1, 2], [2, 1, 1]], [[1, 9, 0]], [[1, 2, 0]], [[0, 1, 0]], [], "torn"]
)
def test_a_stack_that_is_not_wholly_defined_names_no_line(job, report, stacks):
    path = write_calls(job.log_dir, with_stalls({20: [(300, at(7), ASLEEP)]}), kept=False)
    lines = [line for line in path.read_text().splitlines(keepends=True) if '"stack' not in line]
    sample = {"at": 1_495_000, "us": 295_000, "stack": 1, **ASLEEP}

    def named(stacks):
        frames = [[1, 1, 7, 1], [2, 5, 8, 1]]
        defined = interval("definitions", texts=[[1, "a.py"]], frames=frames, stacks=stacks)
        write_log(path, lines, defined, interval("samples", tid=PID, start_ns=0, samples=[sample]))
        return line_of(report()["slow_calls"][0])

    assert (named([[1, 1, 0]]), named(stacks)) == (7, None)


def test_compare_names_the_line_that_grew_although_the_program_has_moved(job, tmp_path):
    usual = [(30, at(1, "model")), (10, at(20))]
    write_calls(tmp_path / "base", with_stalls({}, usual, 200))
    moved = [(ms, [MAIN, ("/new/work.py", line + 3, name)]) for ms, (_, (_, line, name)) in usual]
    write_calls(tmp_path / "new", with_stalls({}, [*moved, (25, [MAIN, ("/new/work.py", 50, "log")])], 200))
    arguments = "compare", tmp_path / "base", tmp_path / "new"
    assert [line_of(it) for it in json.loads(job.funcmon(*arguments, "--json").stdout)["regressions"]] == [50]
    assert "The line that grew is `work.py:50` (`log`)." in job.funcmon(*arguments).stdout
