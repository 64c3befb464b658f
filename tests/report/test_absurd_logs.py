"""Whatever numbers a log holds, the report is whole."""

import json
import random

from support.generated import meta, record, write_log

DURATIONS = [0, 1, 10**6, 10**6, 3 * 10**6, 10**9, 2**55]
COUNTS = [0, 1, 10**6, 2**63 - 1]
STEPS = [-(2**63), -1, 2**63 - 1]
KEYS = [
    "cpu_ns",
    "gc_ns",
    "blocked_ns",
    "device_ns",
    "event-page-faults",
    "event-cycles",
    "gc-tid",
    "first",
    "async",
]


def absurd_lines(chance, rank):
    pick = chance.choice
    if chance.random() < 0.5:
        yield meta(
            "header", format=1, log_id=str(rank), pid=100, environment={"WORLD_SIZE": str(pick(COUNTS))}
        )
        yield meta("dropped", count=pick(COUNTS))
        buckets = [[pick([0, 1018, 65535]), pick(COUNTS)] for _ in range(pick([0, 3]))]
        typical = {"duration_ns": pick(COUNTS), "parts_ns": {"device": pick(COUNTS), "cpu": pick(COUNTS)}}
        numbers = {key: pick(COUNTS) for key in ["at_ns", "calls", "total_ns", "max_ns", "first_ns"]}
        yield meta("totals", function=pick("abc"), buckets=buckets, typical=typical, **numbers)
        yield meta("open", at_ns=pick(COUNTS), regions=[{"function": "a", "start_ns": pick(COUNTS)}])
    for number in range(pick([0, 1, 40, 700])):
        extra = {key: pick(COUNTS) for key in KEYS if chance.random() < 0.15}
        extra["step"] = pick(STEPS) if chance.random() < 0.02 else number // 3
        start_ns = pick([0, number * 10**7, number * 10**7, 2**62])
        yield record(pick("abc"), start_ns, pick(DURATIONS), extra, rank=rank, tid=pick([1, 1, 1, 2]))


def test_no_numbers_break_the_report(job):
    for seed in range(40):
        chance, folder = random.Random(seed), job.folder / str(seed)
        for rank in chance.sample([-1, 0, 1, 2, 3, 2**31 - 1], chance.randint(1, 6)):
            write_log(folder / f"function_monitor_{rank}.log", absurd_lines(chance, rank))
        result = job.funcmon("report", folder, "--run", "all", "--json", "--html", "report.html")
        assert "functions" in json.loads(result.stdout)
