"""What a log says around its calls: a recursion's depth, and the cores that the process may use."""

import os
import sys

import pytest
from support import stalls


def test_depth_counts_open_calls_of_the_same_function_on_the_thread(job):
    job.run(
        """
        import asyncio, threading, funcmon
        @funcmon.monitor
        def walk(n):
            if n == 50:
                other = threading.Thread(target=walk, args=[0]); other.start(); other.join()
            with funcmon.region(f"between {n}"):
                if n: walk(n - 1)
        walk(100)
        nap = funcmon.monitor(asyncio.sleep, name="nap")
        async def main(): await asyncio.gather(nap(0.01), nap(0.01))
        asyncio.run(main())
        """,
        FUNCMON_THRESHOLD_MS=0,
    )
    assert [record.extra.get("depth") for record in job.records("walk")] == [None, *range(100, 0, -1), None]
    assert not any("depth" in record.extra for record in job.records() if record.name != "walk")
    job.funcmon("convert")


def test_the_header_has_torchs_threads_and_the_allowed_cores(job):
    core = max(os.sched_getaffinity(0))
    job.run(
        f"""
        import os, torch, funcmon
        os.sched_setaffinity(0, [{core}]); torch.set_num_threads(3); funcmon.step()
        """,
        LOCAL_RANK=0,
    )
    environment = job.logs()[0].meta("header")[0]["environment"]
    assert (environment["torch_threads"], environment["affinity"]) == ("3", str(core))
    assert "LOCAL_RANK" not in environment


def test_the_header_has_the_quota_in_cores(job):
    with stalls.cgroup_with_quota() as cgroup:
        limits = [*cgroup.glob("cpu.max"), *cgroup.glob("cpu.cfs_quota_us")]
        if not limits:
            pytest.skip("needs the right to make a cgroup with a CPU quota")
        limits[0].write_text(str(stalls.PERIOD_US // 2))
        join = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs"]
        job.execute(*join, sys.executable, "-c", "import funcmon; funcmon.step()")
    environment = job.logs()[0].meta("header")[0]["environment"]
    assert environment["cpu_quota"] == "0.5" and "torch_threads" not in environment
