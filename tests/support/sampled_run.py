"""Makes logs with samples of stacks. A stack is a list of `(file, line, function)`, outermost first."""

from support.generated import MS, interval, meta, preamble, record, write_log

ENVIRONMENT = {"stdlib": "/py/lib", "funcmon_package": "/py/lib/site-packages/funcmon"}
ODD = '</script><img src=x>; 7\n\x00\x1b[2J\u202e"ph":前\U0001f525\\'

MAIN = ("/job/train.py", 80, "<module>")
OWN = ("/py/lib/site-packages/funcmon/_regions.py", 5, "call")
TORCH = [
    ("/py/lib/site-packages/torch/nn.py", line, name)
    for line, name in enumerate(["wrapped", "call_impl", "dispatch", "linear"], 1)
]
USUAL = [MAIN, OWN, ("/job/model.py", 12, "forward"), *TORCH]
POST = [MAIN, OWN, ("/job/tracker.py", 41, "post"), ("/py/lib/socket.py", 700, "readinto")]
TOKENISE = [("/py/lib/threading.py", 9, "run"), ("/job/prep.py", 7, "tokenise")]
SOCKET = "recvfrom on a socket to 127.0.0.1:80"

# By step: the milliseconds that `work` loses, where, and what else the samples say.
STALLS = {
    30: (300, POST, {"state": "blocked", "waiting_on": SOCKET}),
    60: (100, USUAL, {"state": "gil", "holder": ("tokeniser", TOKENISE)}),
}


class Sampler:
    """Gives ids as the job does, and each line of samples the definitions that it needs."""

    def __init__(self, tid):
        self.tid, self.ids, self.new = tid, {"texts": {}, "frames": {}, "stacks": {}}, {}

    def define(self, kind, *parts):
        if parts not in self.ids[kind]:
            self.ids[kind][parts] = len(self.ids[kind]) + 1
            self.new.setdefault(kind, []).append([self.ids[kind][parts], *parts])
        return self.ids[kind][parts]

    def stack(self, frames):
        callers = 0
        for file, line, function in frames:
            frame = self.define("frames", self.define("texts", file), line, self.define("texts", function))
            callers = self.define("stacks", frame, callers)
        return callers

    def sample(self, at_ns, ms, stack, more):
        sample = {"at": at_ns // 1000, "us": ms * 1000, "stack": self.stack(stack), **more}
        if "waiting_on" in more:
            sample["waiting_on"] = self.define("texts", more["waiting_on"])
        if "holder" in more:
            thread, frames = more["holder"]
            sample["holder"] = {"tid": 7, "thread": self.define("texts", thread), "stack": self.stack(frames)}
        return sample

    def lines(self, samples, **baseline):
        thread, samples = self.define("texts", "MainThread"), [self.sample(*each) for each in samples]
        new, self.new = self.new, {}
        line = interval("samples", tid=self.tid, thread=thread, **baseline, start_ns=0, samples=samples)
        return interval("definitions", **new) + line if new else line


def write_sampled_log(folder, stalls=STALLS, usual=lambda step: USUAL, steps=100, rank=0, **header):
    """Each step is a call of `work`: its stall, if it has one, and then 10 ms in `usual(step)`."""
    pid, now, lines, baseline = 100 + rank, 1000 * MS, [], []
    sampler = Sampler(pid)
    for step in range(steps):
        lost_ms, stack, more = stalls.get(step, (0, None, {}))
        parts = {"cpu_ns": 10 * MS}
        samples = [(now + (lost_ms + 10) * MS - 1000, 10, usual(step), {})]
        if lost_ms:
            part = f"{more.get('state', 'cpu')}_ns"
            parts[part] = parts.get(part, 0) + lost_ms * MS
            samples.insert(0, (now + lost_ms * MS, lost_ms, stack, more))
        lines.append(record("work", now, (lost_ms + 10) * MS, {**parts, "step": step}, rank, pid))
        if lost_ms:
            lines.append(sampler.lines(samples))
        baseline += samples
        now += (lost_ms + 10) * MS + 10_000
    lines.append(sampler.lines(baseline, baseline=True))
    start = preamble(rank, pid, environment=ENVIRONMENT, run_id="sampled", **header)
    return write_log(folder / f"function_monitor_{pid}.log", start, lines)


def write_hung_log(folder):
    """After its steps, `work` stands in `POST` for a minute."""
    path, at_ns = write_sampled_log(folder, stalls={}), 63_000 * MS
    frames = [{"file": file, "line": line, "function": function} for file, line, function in POST]
    thread = {"tid": 100, "thread": "MainThread"}
    dumped = {**thread, "stack": [3, 2, 1, 0], "state": "blocked", "waiting_on": SOCKET}
    region = {**thread, "function": "work", "start_ns": 3000 * MS, "step": 100}
    hang = meta("open", at_ns=at_ns, regions=[region]) + interval(
        "dump", at_ns=at_ns, frames=frames, threads=[dumped]
    )
    return write_log(path, path.read_text(), hang)


def write_odd_log(folder):
    """Every text in the stall's samples is `ODD`, and one file's name is not UTF-8."""
    stack = [MAIN, ("/job/NOT_UTF8.py", 1, "f"), (f"/job/{ODD}", 3, ODD)]
    stalls = {
        30: (300, stack, {"state": "blocked", "waiting_on": ODD}),
        60: (200, stack, {"state": "gil", "holder": (ODD, stack)}),
    }
    path = write_sampled_log(folder, stalls)
    path.write_bytes(path.read_bytes().replace(b"NOT_UTF8", b"\xff\xed\xa0\x80"))
