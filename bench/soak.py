"""Memory and the log's size over 100 million calls, with rotation."""

import os
import sys
import tempfile
from pathlib import Path

import funcmon

MAX_LOG_MB = 16


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def main(calls: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        funcmon.configure(enabled=True, events=["page-faults"], log_dir=folder, max_log_mb=MAX_LOG_MB)
        quick = funcmon.monitor(lambda: None, name="quick")
        marks, largest = [], 0
        for _ in range(10):
            for number in range(calls // 10 // 100):
                with funcmon.region("recorded", 0, tags={"n": number}):
                    for _ in range(99):
                        quick()
                funcmon.step()
            funcmon.flush()
            marks.append(resident_mb())
            largest = max(largest, sum(path.stat().st_size for path in Path(folder).iterdir()) / 2**20)
        funcmon.configure(enabled=False)
    print(
        f"Soak of {calls:,} calls: {marks[0]:.1f} MB resident after a tenth, {marks[-1]:.1f} MB at the end;"
    )
    print(f"the log took at most {largest:.1f} of its {MAX_LOG_MB} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000_000)
