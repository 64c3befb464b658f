"""Time and peak memory of `funcmon report` on 10,000 ranks with one straggler, beside `wc -w`.

Needs a release build, and about 0.3 GB of disk for each 25 steps.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from commands import measure

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.generated import write_log
from support.simulated import FORWARD, log_path, write_job

DESCRIPTORS = 1024
SIMULATED_RANKS = 256


def write_logs(folder: Path, ranks: int, steps: int, guilty: int) -> None:
    """Simulating every rank would take minutes, so each healthy one is a copy of one of a few hundred."""

    def delay(rank: int, step: int, function: str) -> dict[str, float]:
        return {"cpu": 12} if (rank, function) == (0, FORWARD) else {}

    with tempfile.TemporaryDirectory() as models:
        write_job(Path(models), ranks=SIMULATED_RANKS, steps=steps, delay=delay)
        for rank in range(ranks):
            model = 0 if rank == guilty else 1 + rank % (SIMULATED_RANKS - 1)
            text = log_path(Path(models), model).read_text()
            write_log(log_path(folder, rank), text.replace(f" rankId:{model} ", f" rankId:{rank} "))


def compare(options: argparse.Namespace, steps: int, folder: Path) -> None:
    guilty = options.ranks * 7 // 10
    # In a process of its own, because a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_logs, folder / "logs", options.ranks, steps, guilty).result()
    os.sync()
    files = [str(path.relative_to(folder)) for path in folder.rglob("*.log")]
    commands = {"wc -w": ["wc", "-w", *files], "report": [options.funcmon, "report", "logs", "--json"]}
    found = json.loads(subprocess.check_output(commands["report"], cwd=folder))["stragglers"]
    if [(row["rank"], row["function"]) for row in found] != [(guilty, FORWARD)]:
        sys.exit(f"rank {guilty} is the one straggler, but the report has {found}")

    rounds = [[measure(command, folder) for command in commands.values()] for _ in range(options.rounds)]
    yardstick = min(results[0][0] for results in rounds)
    for name, results in zip(commands, zip(*rounds)):
        seconds, megabytes = min(results)[0], max(peak for _, peak in results)
        figures = f"{seconds:8.2f}{seconds / yardstick:8.2f}{megabytes:8.0f}"
        print(f"{options.ranks:>7,}{steps:>7}  {name:<8}{figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--funcmon", type=os.path.abspath, default=Path(sys.executable).parent / "funcmon")
    parser.add_argument("--ranks", type=int, default=10_000)
    parser.add_argument("--steps", type=int, nargs="+", default=[25, 250])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    print(f"Six calls a step; best of {options.rounds} interleaved rounds on {os.cpu_count()} cores.")
    print(f"{'ranks':>7}{'steps':>7}  {'command':<8}{'seconds':>8}{'ratio':>8}{'MB':>8}")
    for steps in options.steps:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, steps, Path(folder))


if __name__ == "__main__":
    main()
