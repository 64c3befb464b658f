"""The logs of one launch are one run, however its processes were started."""

import sys

import pytest

CHILDREN = """
    import multiprocessing, subprocess, sys, time, funcmon
    def work():
        with funcmon.region("work", threshold_ms=0): pass
    if __name__ == "__main__":
        early = multiprocessing.get_context("forkserver").Process(target=int)
        early.start(); early.join()
        funcmon.configure(enabled=True)
        for method in "fork", "spawn", "forkserver":
            child = multiprocessing.get_context(method).Process(target=work)
            child.start(); child.join(); time.sleep(0.05)
        subprocess.check_call([sys.executable, "-c", "import job; job.work()"])
"""
WAITS = """
    import funcmon
    with funcmon.region("work", threshold_ms=0): print(input())
"""


def launches(job):
    return [log.meta("header")[0]["launch_id"] for log in job.logs()]


@pytest.mark.parametrize("variables", [{"ENABLE_FUNCTION_MONITOR": None}, {}, {"SLURM_JOB_ID": 7}])
def test_the_children_of_a_parent_with_no_log_are_one_run(job, variables):
    for _ in range(2):
        job.run(CHILDREN, **variables)
    assert len(launches(job)) == 8 and len(set(launches(job))) == 2
    result = job.funcmon("convert")
    assert "holds 2 runs" in result.stderr and "4 calls of 4 processes" in result.stdout


@pytest.mark.parametrize("variable", ["RANK", "PMI_RANK", "NO_RANK"])
def test_processes_that_start_side_by_side_are_one_run(job, variable):
    children = [job.start(WAITS, **{variable: rank}) for rank in range(2)]
    for child in children:
        child.communicate("\n")
    assert (launches(job) == [None, None]) == (variable != "NO_RANK")
    assert "2 calls of 2 processes" in job.funcmon("convert").stdout


def test_nothing_is_passed_on_while_monitoring_is_off(job):
    code = "import os, funcmon; assert not any('FUNCMON' in name for name in os.environ)"
    job.execute(sys.executable, "-c", code, ENABLE_FUNCTION_MONITOR=None)
