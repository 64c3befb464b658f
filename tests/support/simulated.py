"""Simulates synchronous jobs of many ranks, which no test machine can run."""

import random

from support import generated

DAY_MS = 86_400_000
RANKS_PER_HOST = 8

# No name says what its function does, so nothing can be told from it.
LOAD, FORWARD, BACKWARD, MEET, UPDATE, STEP = "alpha", "beta", "gamma", "delta", "epsilon", "zeta"
USUAL_MS = {LOAD: 5, FORWARD: 30, BACKWARD: 50, MEET: 4, UPDATE: 8}


def record(name, start_ms, parts_ms, *, step=None, rank=-1, pid=7, tid=None, split=True, extra=None):
    """A bare record's line. Its duration is the sum of its parts."""
    parts_ns = {f"{part}_ns": round(ms * generated.MS) for part, ms in parts_ms.items() if ms > 0}
    pairs = {**(parts_ns if split else {}), **(extra or {}), **({} if step is None else {"step": step})}
    return generated.record(
        name, round(start_ms * generated.MS), sum(parts_ns.values()), pairs, rank, pid, tid
    )


def pid_of(rank):
    return 100 + rank % RANKS_PER_HOST


def log_path(folder, rank):
    return folder / f"node{rank // RANKS_PER_HOST}" / f"function_monitor_{pid_of(rank)}.log"


def added(*parts):
    sums = {}
    for each in parts:
        for part, ms in each.items():
            sums[part] = sums.get(part, 0) + ms
    return sums


def write_job(
    folder,
    *,
    ranks=256,
    steps=60,
    seed=0,
    noise=0.03,
    delay=lambda rank, step, function: {},
    wait="blocked",
    split=True,
    numbered=True,
    hosts=False,
    meet_in_backward=False,
):
    """A synchronous job whose hosts' clocks are days apart and whose PIDs repeat.

    `delay` gives the parts, in milliseconds, to add to a call; "save" is called only when it gives some.
    Ranks wait for the latest in MEET, or at the end of BACKWARD, with the part `wait`.
    """
    chance = random.Random(seed)
    clocks = [chance.uniform(1, 30) * DAY_MS for _ in range(0, ranks, RANKS_PER_HOST)]
    now = [chance.uniform(0, 2) for _ in range(ranks)]
    lines = [[] for _ in range(ranks)]

    def work(rank, step, function):
        usual = {"blocked" if function == LOAD else "cpu": USUAL_MS[function]}
        parts = added(usual, delay(rank, step, function))
        return {part: ms * chance.gauss(1, noise) for part, ms in parts.items()}

    def log(rank, step, function, start_ms, parts):
        start_ms += clocks[rank // RANKS_PER_HOST]
        place = {"step": step if numbered else None, "rank": rank, "pid": pid_of(rank)}
        lines[rank].append(record(function, start_ms, parts, split=split, **place))

    def call(rank, step, function, parts):
        log(rank, step, function, now[rank], parts)
        now[rank] += sum(parts.values()) + 0.01
        spent[rank] = added(spent[rank], parts, {"cpu": 0.01})

    for step in range(steps):
        began, spent = list(now), [{} for _ in range(ranks)]
        before = [LOAD, FORWARD] if meet_in_backward else [LOAD, FORWARD, BACKWARD]
        for rank in range(ranks):
            for function in before:
                call(rank, step, function, work(rank, step, function))
        last = [work(rank, step, BACKWARD) if meet_in_backward else {} for rank in range(ranks)]
        arrivals = [now[rank] + sum(last[rank].values()) for rank in range(ranks)]
        latest = max(arrivals)
        for rank in range(ranks):
            waited = {wait: latest - arrivals[rank] + USUAL_MS[MEET] * chance.gauss(1, noise)}
            call(rank, step, BACKWARD if meet_in_backward else MEET, added(last[rank], waited))
            call(rank, step, UPDATE, work(rank, step, UPDATE))
            if saving := delay(rank, step, "save"):
                call(rank, step, "save", saving)
            log(rank, step, STEP, began[rank], spent[rank])
            now[rank] += 0.01

    for rank in range(ranks):
        path = log_path(folder, rank)
        header = generated.meta("header", format=1, log_id=str(rank), host=path.parent.name, pid=pid_of(rank))
        generated.write_log(path, header if hosts else "", lines[rank])
    return folder
