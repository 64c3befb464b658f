"""Makes the log of a loop that takes steps, with lines for its steps and the gaps between its calls."""

import json
from collections import Counter

from support.generated import DATE, MS, bucket, meta, preamble
from support.simulated import record

PID = 7


def totals(name, durations_ns, at_ns):
    return {
        "function": name,
        "at_ns": at_ns,
        "calls": len(durations_ns),
        "recorded": len(durations_ns),
        "total_ns": sum(durations_ns),
        "max_ns": max(durations_ns),
        "buckets": sorted(Counter(map(bucket, durations_ns)).items()),
    }


class Loop:
    """Times are in milliseconds. The first step is start-up, as in a real job."""

    def __init__(self, **environment):
        self.now = self.step_start = 1000
        self.step, self.parts, self.unmonitored = 0, Counter(), 0
        self.boundaries, self.steps_ns, self.unmonitored_ns = [], [], []
        environment = {key: str(value) for key, value in environment.items()}
        self.written = [preamble(rank=-1, pid=PID, raw_ns=self.now * MS, environment=environment)]

    def call(self, name, parts, **tags):
        extra = {f"tag-{key}": value for key, value in tags.items()}
        self.written.append(record(name, self.now, parts, step=self.step, pid=PID, extra=extra))
        self.spend(parts)

    def gap(self, parts):
        self.interval("gap", self.now, parts, sum(parts.values()))
        self.unmonitored += sum(parts.values())
        self.spend(parts)

    def end_step(self):
        self.interval("step", self.step_start, self.parts, self.unmonitored)
        if self.step > 0:
            self.steps_ns.append(round((self.now - self.step_start) * MS))
            self.unmonitored_ns.append(round(self.unmonitored * MS))
        self.boundaries.append(round(self.now * MS))
        self.step, self.step_start, self.parts, self.unmonitored = self.step + 1, self.now, Counter(), 0

    def lines(self):
        at_ns = round(self.now * MS)
        state = meta(
            "loop",
            **{"at_ns": at_ns, "tid": PID, "step": self.step, "boundaries": len(self.boundaries)},
            **{"first_boundary_ns": self.boundaries[0], "last_boundary_ns": self.boundaries[-1]},
            steps=totals("(step)", self.steps_ns, at_ns),
            unmonitored=totals("(unmonitored)", self.unmonitored_ns, at_ns),
        )
        return [*self.written, state, meta("end", at_ns=at_ns)]

    def spend(self, parts):
        self.parts.update(parts)
        self.now += sum(parts.values())

    def interval(self, kind, start, parts, unmonitored):
        line = {
            **{"kind": kind, "tid": PID, "step": self.step, "start_ns": round(start * MS)},
            **{"duration_ns": round(sum(parts.values()) * MS), "unmonitored_ns": round(unmonitored * MS)},
            "parts_ns": {part: round(ms * MS) for part, ms in parts.items() if ms > 0},
        }
        if self.step > 0:
            self.written.append(f"{DATE}[META][funcmon] {json.dumps(line, separators=(',', ':'))}\n")
