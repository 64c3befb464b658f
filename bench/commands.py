"""Time and peak memory of the commands, beside Python's `for line in open(log): line.split()`.

Needs a release build, and about 0.8 GB of disk for each million records.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.generated import preamble, training_records, write_log

YARDSTICK = "import sys\nfor line in open(sys.argv[1]): line.split()"
# The arguments of each command, before the log. It runs in a scratch folder.
COMMANDS = {"convert": ["convert"], "report": ["report"]}


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    began = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - began
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{' '.join(command)} exited with {child.returncode}")
    (folder / "trace.json").unlink(missing_ok=True)
    return seconds, usage.ru_maxrss * 1024 / 1e6


def compare(options: argparse.Namespace, records: int, with_parts: bool, folder: Path) -> None:
    log = folder / "function_monitor_100.log"
    write_log(log, preamble() if with_parts else "", training_records(records, parts=with_parts))
    os.sync()
    commands = {"python": [sys.executable, "-c", YARDSTICK]}
    commands.update({name: [options.funcmon, *COMMANDS[name]] for name in options.commands})
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(options.rounds):
        for name, command in commands.items():
            results[name].append(measure([*command, str(log)], folder))
    yardstick = min(results["python"])[0]
    kind = "header, parts" if with_parts else "bare"
    for name, rounds in results.items():
        seconds, megabytes = min(rounds)[0], max(peak for _, peak in rounds)
        print(f"{records:>11,}  {kind:<14}{name:<9}{seconds:8.2f}{seconds / yardstick:8.2f}{megabytes:8.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--funcmon", type=os.path.abspath, default=Path(sys.executable).parent / "funcmon")
    parser.add_argument("--records", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"Records with five counts; best of {options.rounds} interleaved rounds on {os.cpu_count()} cores.")
    print(f"{'records':>11}  {'log':<14}{'command':<9}{'seconds':>8}{'ratio':>8}{'MB':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for records in options.records:
            for with_parts in (False, True):
                compare(options, records, with_parts, Path(folder))


if __name__ == "__main__":
    main()
