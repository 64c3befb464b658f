"""Time and peak memory of `--with` on a torch.profiler trace of 2 GB, beside Python reading its lines.

Needs a release build, and three times the profile's size on the disk of the temporary folder.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from commands import YARDSTICK, measure

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.generated import EPOCH_NS, MS, preamble, record, write_log

MOST_MEGABYTES = 300
LAUNCHES_IN_A_STEP = 1000
# An operator, its launch, the arrow to its kernel, and the kernel, which runs for 6 of every 10 µs.
LAUNCH = """\
{{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 100, "tid": 100, "ts": {0}.125, "dur": 8.5, \
"args": {{"External id": {1}, "Input Dims": [[64, 1024], [1024, 1024]], "Ev Idx": {1}}}}},
{{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 100, "tid": 100, "ts": {0}.750, \
"dur": 4.25, "args": {{"External id": {1}, "cbid": 211, "correlation": {1}}}}},
{{"ph": "s", "id": {1}, "pid": 100, "tid": 100, "ts": {0}.750, "cat": "ac2g", "name": "ac2g"}},
{{"ph": "X", "cat": "kernel", "name": "sm90_xmma_gemm_bf16", "pid": 0, "tid": 7, "ts": {0}.900, "dur": 6, \
"args": {{"device": 0, "stream": 7, "correlation": {1}, "grid": [8, 8, 1], "block": [128, 1, 1]}}}},
{{"ph": "f", "id": {1}, "pid": 0, "tid": 7, "ts": {0}.900, "cat": "ac2g", "name": "ac2g", "bp": "e"}},
"""


def write_run(log: Path, profile: Path, size: float) -> int:
    """Returns the number of kernels."""
    steps = 0
    with profile.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [\n')
        while file.tell() < size:
            numbers = range(steps * LAUNCHES_IN_A_STEP, (steps + 1) * LAUNCHES_IN_A_STEP)
            file.write("".join(LAUNCH.format(1000 + 10 * number, number) for number in numbers))
            steps += 1
        file.write(f'{{}}], "baseTimeNanoseconds": {EPOCH_NS}}}')
    write_log(log, preamble(), (record("step", MS + n * 10 * MS, 10 * MS, {"step": n}) for n in range(steps)))
    return steps * LAUNCHES_IN_A_STEP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--funcmon", type=os.path.abspath, default=Path(sys.executable).parent / "funcmon")
    parser.add_argument("--gigabytes", type=float, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, profile, page = folder / "a.log", folder / "profile.json", folder / "report.json"
        kernels = write_run(log, profile, options.gigabytes * 1e9)
        print(f"A profile of {profile.stat().st_size / 1e9:.2f} GB with {5 * kernels:,} events; one round.")
        print(f"{'command':<16}{'seconds':>8}{'ratio':>8}{'MB':>8}  (at most {MOST_MEGABYTES})")
        inputs = [str(log), "--with", str(profile)]
        to_page = ["sh", "-c", f'exec "$@" > {page.name}', "sh"]
        commands = {
            "python": [sys.executable, "-c", YARDSTICK, str(profile)],
            "convert --with": [options.funcmon, "convert", *inputs],
            "report --with": [*to_page, options.funcmon, "report", "--json", *inputs],
        }
        yardstick = 0.0
        for title, command in commands.items():
            seconds, megabytes = measure(command, folder)
            yardstick = yardstick or seconds
            print(f"{title:<16}{seconds:8.2f}{seconds / yardstick:8.2f}{megabytes:8.0f}", flush=True)
        idle_ms = json.loads(page.read_text())["device_idle"]["total_ms"]
        if round(idle_ms * 1000) != 4 * (kernels - 1):
            sys.exit(f"the report's idle time, {idle_ms} ms, is wrong")


if __name__ == "__main__":
    main()
