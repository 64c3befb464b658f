"""Injects real stalls of 60 to 400 ms, and prints a table of injected against named causes.

python bench/causes.py

Run it on a quiet machine: other work really does preempt the calls. It exits 1 if under 95% are right, a kind
misses more than one, or a call's parts are more than 2% off its duration.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.jobs import Job
from support.stalls import KINDS, run_stalls

LENGTHS = [0.06, 0.1, 0.17, 0.26, 0.4]


def measure(level: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder))
        unavailable = run_stalls(job, level, LENGTHS)
        slow_calls = json.loads(job.funcmon("report", job.log_dir, "--json").stdout)["slow_calls"]
        records = job.records()
    named = {(call["name"], call["step"]): call["cause"] for call in slow_calls}

    print(f"\n{level}\n{'injected':28}{'cause':13}{'ms':>9}  named")
    misses = []
    for kind, (cause, _) in KINDS.items():
        if kind in unavailable:
            print(f"{kind:28}{cause:13}{'':9}  not run: {unavailable[kind]}")
            continue
        causes = Counter(named.get((kind, step), "not slow") for step in range(1, len(LENGTHS) + 1))
        durations = [record.ms for record in records if record.name == kind and record.extra["step"] > 0]
        span = f"{min(durations):.0f}-{max(durations):.0f}"
        print(
            f"{kind:28}{cause:13}{span:>9}  " + ", ".join(f"{n} {name}" for name, n in causes.most_common())
        )
        misses.append(len(LENGTHS) - causes[cause])

    right = 1 - sum(misses) / (len(misses) * len(LENGTHS))
    worst_sum = max(abs(sum(record.parts_ms.values()) / record.ms - 1) for record in records)
    print(f"right: {right:.0%}; parts are at most {worst_sum:.2%} off the duration, in {len(records)} calls")
    return right >= 0.95 and max(misses) <= 1 and worst_sum <= 0.02


if __name__ == "__main__":
    passed = [measure(level) for level in ("no-capabilities", "perf-denied")]
    sys.exit(0 if all(passed) else 1)
