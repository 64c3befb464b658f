"""Time and peak memory of `report` on 8 ranks of a million steps, beside Python's split of the same lines.

Needs a release build, and about 5 GB of disk.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from commands import measure

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.generated import DATE, MS, preamble, record

YARDSTICK = "import sys\nfor path in sys.argv[1:]:\n for line in open(path): line.split()"
RANKS = 8
STEPS_PER_WRITE = 10_000
# These stand for each rank's own numbers, so that the lines need to be made only once.
ANY_RANK, ANY_PID = 987_654, 876_543


def lines(steps: int) -> Iterator[str]:
    """Steps of two calls and a short gap, with a rare collection."""
    rng, now = random.Random(0), 1000 * MS
    for step in range(steps):
        start, collected = now, 80 * MS * (rng.random() < 0.001)
        for name, usual_ms, gc_ns in [("forward", 10, collected), ("backward", 20, 0)]:
            cpu_ns = int(usual_ms * MS * (1 + 0.03 * rng.random()))
            pairs = {"cpu_ns": cpu_ns, "gc_ns": gc_ns, "step": step}
            yield record(name, now + MS // 10, cpu_ns + gc_ns, pairs, ANY_RANK, ANY_PID)
            now += MS // 10 + cpu_ns + gc_ns
        line = {"kind": "step", "tid": ANY_PID, "step": step, "start_ns": start, "duration_ns": now - start}
        parts = {"unmonitored_ns": MS // 5, "parts_ns": {"cpu": now - start - collected, "gc": collected}}
        yield f"{DATE}[META][funcmon] {json.dumps({**line, **parts}, separators=(',', ':'))}\n"


def write_logs(folder: Path, steps: int) -> list[Path]:
    logs = [folder / f"function_monitor_{100 + rank}.log" for rank in range(RANKS)]
    for rank, log in enumerate(logs):
        log.write_text(preamble(rank, 100 + rank, raw_ns=1000 * MS))
    made = lines(steps)
    while text := "".join(line for _, line in zip(range(3 * STEPS_PER_WRITE), made)):
        for rank, log in enumerate(logs):
            own = text.replace(f"rankId:{ANY_RANK}", f"rankId:{rank}")
            own = own.replace(f"id:{ANY_PID}", f"id:{100 + rank}")
            with log.open("a") as file:
                file.write(own.replace(f'"tid":{ANY_PID}', f'"tid":{100 + rank}'))
    os.sync()
    return logs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--funcmon", type=os.path.abspath, default=Path(sys.executable).parent / "funcmon")
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        logs = [str(log) for log in write_logs(Path(scratch), options.steps)]
        yardstick, _ = measure([sys.executable, "-c", YARDSTICK, *logs], Path(scratch))
        seconds, megabytes = measure([str(options.funcmon), "report", *logs], Path(scratch))
    print(f"{RANKS} ranks of {options.steps:,} steps: Python splits the lines in {yardstick:.1f} s.")
    print(f"report: {seconds:.1f} s, {seconds / yardstick:.2f} times as long, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
