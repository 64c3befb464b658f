"""`funcmon stacks`."""

import re

from support import generated
from support.sampled_run import MAIN, POST, SOCKET, write_odd_log, write_sampled_log

TOP = "/job/train.py:80 (<module>)"
TORCH = "torch/nn.py:1 (wrapped);torch/nn.py:2 (call_impl);torch/nn.py:3 (dispatch);torch/nn.py:4 (linear)"
FORWARD = f"{TOP};/job/model.py:12 (forward);{TORCH}"
SLEEP = f"{TOP};/job/tracker.py:41 (post);socket.py:700 (readinto);[blocked: {SOCKET}]"
GIL = f"{FORWARD};[gil];[held by the thread tokeniser];threading.py:9 (run);/job/prep.py:7 (tokenise)"


def milliseconds(job, *arguments):
    """By stack. Each line must have the form that both viewers take."""
    lines = job.funcmon("stacks", job.log_dir, *arguments).stdout.splitlines()
    stacks = {
        stack: int(us) / 1000 for stack, us in (re.fullmatch(r"(.*) (\d+)", it).groups() for it in lines)
    }
    assert len(stacks) == len(lines)
    return stacks


def test_slow_calls_and_the_whole_run_are_summed_over_the_ranks(job):
    for rank in range(2):
        write_sampled_log(job.log_dir, rank=rank)
    assert milliseconds(job) == {FORWARD: 40, SLEEP: 600, GIL: 200}
    assert milliseconds(job, "--all") == {FORWARD: 2000, SLEEP: 600, GIL: 200}
    said = job.funcmon("stacks", job.log_dir, "-o", "slow.folded").stdout
    assert said.startswith("Wrote 3 stacks with 840 ms to slow.folded")
    assert (job.folder / "slow.folded").read_text() == job.funcmon("stacks", job.log_dir).stdout


def test_filters_choose_the_samples(job):
    write_sampled_log(job.log_dir)
    write_sampled_log(job.log_dir, stalls={}, rank=1)
    assert milliseconds(job, "--steps", "50-") == {FORWARD: 10, GIL: 100}
    assert milliseconds(job, "--all", "--ranks", "1") == {FORWARD: 1000}
    assert milliseconds(job, "--all", "--ranks", "0", "--steps", "20-39") == {FORWARD: 200, SLEEP: 300}
    assert milliseconds(job, "--all", "--name", "work", "--min-ms", "200") == {FORWARD: 10, SLEEP: 300}
    assert "filters keep" in job.funcmon("stacks", job.log_dir, "--all", "--name", "other", status=1).stderr
    assert "--ranks" in job.funcmon("stacks", job.log_dir, "--ranks", "9", status=1).stderr


def test_workers_stand_apart_and_recursion_stays_whole(job):
    write_sampled_log(job.log_dir, stalls={}, usual=lambda step: [MAIN] * 500)
    write_sampled_log(job.log_dir, stalls={}, rank=1, worker=True)
    assert milliseconds(job, "--all") == {";".join([TOP] * 500): 1000, f"[workers];{FORWARD}": 1000}


def test_no_name_splits_a_frame_or_a_line(job):
    write_odd_log(job.log_dir)
    stacks = milliseconds(job)
    assert {stack.count(";") + 1: ms for stack, ms in stacks.items()} == {4: 300, 8: 200, 6: 20}
    assert all(stack.isprintable() for stack in stacks)
    assert any(r"<img src=x>\x3b 7\n" in stack and "\ufffd" in stack for stack in stacks)


def test_it_says_why_there_is_nothing_to_write_and_leaves_no_file(job):
    def refusal():
        result = job.funcmon("stacks", job.log_dir, "-o", "out.folded", status=1)
        assert not (job.folder / "out.folded").exists()
        return result.stderr

    log = write_sampled_log(job.log_dir, stalls={})
    assert "no call was slow; --all" in refusal()
    write_sampled_log(job.log_dir, stalls={30: (300, POST, {})})
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(line for line in lines if '"samples"' not in line or '"baseline"' in line))
    assert "no slow call has a sample" in refusal()
    generated.write_log(log, generated.training_records(100))
    assert "FUNCMON_STACKS" in refusal()
