"""Stragglers in a real `torchrun` job of four ranks."""

from pathlib import Path

import pytest
from support.jobs import BIN

pytest.importorskip("torch")

GUILTY = {
    "collection": (1, "forward", "gc"),
    "hog": (2, "forward", "preempted"),
    "loader": (3, "data", "blocked"),
}


@pytest.mark.parametrize(
    ("trouble", "waiting"),
    [
        pytest.param(
            trouble, waiting, marks=[] if (trouble, waiting) == ("loader", "spin") else pytest.mark.slow
        )
        for trouble in GUILTY
        for waiting in ["sleep", "spin"]
    ],
)
def test_the_guilty_rank_comes_first_and_none_is_blamed_for_waiting(job, report, trouble, waiting):
    script = Path(__file__).with_name("ddp_job.py")
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    job.execute(
        BIN / "torchrun", *rendezvous, "--nproc-per-node=4", script, trouble, waiting, GLOO_SOCKET_IFNAME="lo"
    )
    found = report()
    first, *others = found["stragglers"]
    assert (first["rank"], first["function"], first["cause"]) == GUILTY[trouble], found.text
    assert set(first["steps"]) >= {5, 11, 12, 19}, found.text
    # A busy machine can make any rank a little late in any step, but not where it waits, nor by as much.
    step_ms = first["excess_ms"] / len(first["steps"])
    for row in others:
        if row["rank"] != first["rank"] and set(row["steps"]) >= {5, 11}:
            assert row["function"] != {"spin": "item", "sleep": "backward"}[waiting], found.text
            assert row["excess_ms"] / len(row["steps"]) < step_ms / 2, found.text
    # Four ranks crowd a small host, and that may truly cost more than the straggler does.
    leading = next(it for it in found["findings"] if it["ranks"] or it["cause"] != "preempted")
    assert (leading["kind"], leading["ranks"]) == ("straggler", [first["rank"]]), found.text
    assert f"Rank {first['rank']} holds the job up" in found.opening
