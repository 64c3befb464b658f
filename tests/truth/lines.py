"""Scores the lines that the report gives for stalls of every cause, injected at known lines."""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.jobs import Job
from support.stall_lines import score

LENGTHS = [0.03, 0.03, 0.05, 0.1, 0.2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("levels", nargs="*", default=["no-capabilities", "readv-denied"])
    has_passed = True
    for level in parser.parse_args().levels:
        with tempfile.TemporaryDirectory() as folder:
            results = score(Job(Path(folder)), level, LENGTHS)
        counts = collections.Counter(verdict for stalls in results.values() for verdict, _ in stalls)
        total = sum(counts.values())
        right, wrong, unnamed = (counts[verdict] for verdict in ("right", "wrong", "none"))
        print(f"injected lines, {level}: of {total}, {right} right, {wrong} wrong, {unnamed} not named")
        for name, stalls in results.items():
            for seconds, (verdict, call) in zip(LENGTHS, stalls):
                if verdict != "right":
                    given = call and {key: call[key] for key in ("excess_ms", "cause", "where", "holder")}
                    print(f"  {verdict}: {name}, {seconds * 1000:.0f} ms: {given}")
        has_passed &= right >= 0.95 * total and wrong < 0.01 * total
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
