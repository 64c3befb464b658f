"""Time that a hypervisor takes. A real one cannot be made to steal, so `/proc/stat` is a fixture."""

import os
import sys

import pytest
from support.generated import MS, meta, write_log
from support.steps import Loop

DOUBT = "This may not be the job's doing. A hypervisor took 20% of the cores' busy time during the run"


def train(job, delay, stolen_ms, every=10):
    """200 steps of 20 ms, on cores that were busy for 5 s."""
    loop = Loop()
    for n in range(200):
        loop.call("forward", {"cpu": 20, **(delay if n % every == 5 else {})})
        loop.end_step()
    steal = [meta("steal", busy_ns=ms * MS, stolen_ns=stolen_ms * ms * MS // 5000) for ms in (500, 5000)]
    write_log(job.log_dir / "function_monitor_7.log", [*loop.lines(), *steal])


@pytest.mark.parametrize("delay", [{"blocked": 15}, {"cpu": 45}])
def test_short_stalls_that_cost_less_than_was_stolen_are_kept_and_doubted(job, report, delay):
    train(job, delay, stolen_ms=1000)
    found = report()
    assert [it["kind"] for it in found["findings"]] == ["stalls"]
    assert DOUBT in found.opening and found.opening.count("hypervisor") == 1
    assert (found["steal"]["share"], found["findings"][0]["may_be_steal"]) == (0.2, True)


@pytest.mark.parametrize(
    ("delay", "every"),
    [({"gc": 15}, 10), ({"blocked": 300}, 100), ({"blocked": 90}, 10)],
    ids=["another cause", "long stalls", "more than was stolen"],
)
def test_what_steal_cannot_explain_is_not_doubted(job, report, delay, every):
    train(job, delay, stolen_ms=1000, every=every)
    found = report()
    assert [it["may_be_steal"] for it in found["findings"]] == [False]
    assert DOUBT not in found.opening and "dedicated cores" in found.opening


@pytest.mark.parametrize(
    ("stolen_ms", "share", "is_said"), [(50, None, False), (250, 0.05, False), (500, 0.1, True)]
)
def test_a_steady_run_mentions_only_heavy_steal(job, report, stolen_ms, share, is_said):
    train(job, {}, stolen_ms)
    found = report()
    assert found.opening.startswith("The run is steady") and ("hypervisor" in found.opening) == is_said
    assert (found["steal"] and found["steal"]["share"]) == share


@pytest.mark.parametrize(("at_boot", "expected"), [(7, [(4000 * MS, 1000 * MS)]), (0, [])])
def test_the_log_has_what_its_own_cores_lost_since_it_began(job, at_boot, expected):
    core = min(os.sched_getaffinity(0))
    stat = job.write(f"cpu 9 9 9 9 9 9 9 9\ncpu{core} 100 0 50 900 0 0 0 {at_boot} 0 0\n", "stat")
    hidden = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /proc/stat && exec "$@"', stat]
    if job.execute(*hidden, "true", status=None).returncode != 0:
        pytest.skip("needs a mount namespace")
    script = job.write(f"""
        import os, funcmon
        os.sched_setaffinity(0, [{core}])
        with funcmon.region("work"):
            pass
        funcmon.flush()
        with open("stat", "w") as stat:
            stat.write("cpu{core} 350 0 100 990 0 0 0 {at_boot + 100} 0 0\\n")
            stat.write("cpu{core + 1} 5 0 5 5 0 0 0 5000 0 0\\n")
    """)
    job.execute(*hidden, sys.executable, script)
    assert [(line["busy_ns"], line["stolen_ns"]) for line in job.logs()[0].meta("steal")] == expected
