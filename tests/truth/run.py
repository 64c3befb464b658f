"""Runs real jobs whose faults are known, and scores the findings that funcmon gives for them.

A healthy job must have no finding. A faulty one must have its fault as the first finding, at a cost within
15% of what the job measured itself, and at its line. To add a case, write a job in jobs/ and list it in
CASES and LINES.
"""

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import json
import linecache
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

BIN = Path(sys.executable).parent
JOBS = Path(__file__).resolve().parent / "jobs"

COST_TOLERANCE = 0.15
REQUIRED_SHARE = 0.95
TIMEOUT_S = 120
HANG_S = 3
# A hung job is ended this long after it stopped, which leaves funcmon time to notice and to write its log.
END_HANG_AFTER_S = HANG_S + 1.5

Finding = dict[str, Any]


@dataclass(frozen=True)
class Expected:
    """A right answer, in the keys of a finding. A key that is None may have any value."""

    kind: str
    name: str | None = None
    cause: str | None = None
    ranks: list[int] | None = None

    def matches(self, finding: Finding) -> bool:
        return all(value is None or finding.get(key) == value for key, value in asdict(self).items())


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    """A script in jobs/, with its arguments."""
    expected: Expected | None = None
    """None for a healthy job."""
    alternative: Expected | None = None
    """Only where an expert would accept either."""
    processes: int = 1

    @property
    def answers(self) -> list[Expected]:
        return [answer for answer in (self.expected, self.alternative) if answer]

    @property
    def kind(self) -> str | None:
        return self.expected.kind if self.expected else None


GAP = "(unmonitored)"

CASES = [
    Case("healthy-mlp", "mlp.py healthy"),
    Case("healthy-validation", "recipes.py validation"),
    Case("healthy-two-heads", "recipes.py two-heads"),
    Case("healthy-padding", "recipes.py padding"),
    Case("healthy-rnn-bucketing", "recipes.py bucketing"),
    Case("healthy-distillation", "recipes.py distillation"),
    Case("healthy-accumulation", "recipes.py accumulation"),
    Case("healthy-recursion", "decorated.py recursion"),
    Case("healthy-gan", "gan.py healthy"),
    Case("healthy-compiled", "compiled.py healthy"),
    Case("healthy-vision", "vision.py healthy"),
    Case("healthy-trainer", "hf_trainer.py healthy"),
    Case("healthy-lightning", "lightning_trainer.py healthy"),
    Case("healthy-ddp", "ranks.py ddp healthy", processes=2),
    Case("healthy-fsdp2", "ranks.py fsdp2 healthy", processes=2),
    Case("healthy-ddp-rank-0-saves", "ranks.py ddp healthy --save", processes=2),
    Case("mlp-blocking-logger", "mlp.py blocking-logger", Expected("stalls", GAP, "blocked")),
    Case("mlp-sleep", "mlp.py sleep", Expected("overhead", GAP, "blocked")),
    # Small collections slow every step, and full ones stall a few.
    Case("mlp-leak", "mlp.py leak", Expected("stalls", cause="gc"), Expected("overhead", cause="gc")),
    Case("mlp-collect", "mlp.py collect", Expected("overhead", cause="gc")),
    Case("mlp-gil-thread", "mlp.py gil-thread", Expected("stalls", cause="gil")),
    Case("mlp-checkpoints", "mlp.py checkpoints", Expected("overhead", "checkpoint")),
    Case("mlp-anomaly-mode", "mlp.py anomaly-mode", Expected("slow-period")),
    Case("mlp-fresh-memory", "mlp.py fresh-memory", Expected("overhead", cause="page-faults")),
    Case("mlp-16-threads", "mlp.py 16-threads", Expected("overhead", cause="preempted")),
    Case("mlp-hang", "mlp.py hang", Expected("hang")),
    Case("mlp-crash", "mlp.py crash", Expected("crash")),
    Case("every-tenth-call", "decorated.py every-tenth-call", Expected("stalls", "append", "blocked")),
    Case("gan-shared-core", "gan.py shared-core", Expected("slow-period", cause="preempted")),
    Case("compiled-recompile", "compiled.py recompile", Expected("stalls", cause="compile")),
    Case("vision-no-workers", "vision.py no-workers", Expected("input-bound")),
    Case("vision-few-workers", "vision.py few-workers", Expected("input-bound")),
    Case("vision-pinned-workers", "vision.py pinned-workers", Expected("input-bound")),
    Case("vision-slow-sample", "vision.py slow-sample", Expected("stalls", "data", "blocked")),
    Case("vision-hang", "vision.py hang", Expected("hang", "data")),
    Case("trainer-blocking-callback", "hf_trainer.py blocking-callback", Expected("stalls", GAP, "blocked")),
    Case("lightning-collect", "lightning_trainer.py collect", Expected("stalls", cause="gc")),
    Case("ddp-late-between", "ranks.py ddp late-between", Expected("straggler", GAP, ranks=[1]), processes=2),
    Case(
        "ddp-late-in-data", "ranks.py ddp late-in-data", Expected("straggler", "data", ranks=[1]), processes=2
    ),
    Case(
        "ddp-late-in-backward",
        "ranks.py ddp late-in-backward",
        Expected("straggler", "backward", ranks=[1]),
        processes=2,
    ),
    Case("ddp-hang", "ranks.py ddp hang", Expected("hang", ranks=[1]), processes=2),
    Case(
        "fsdp2-late-between",
        "ranks.py fsdp2 late-between",
        Expected("straggler", GAP, ranks=[1]),
        processes=2,
    ),
]

# By case: a pattern for the source of the line that its finding must name. A wait for a core has no line.
LINES = {
    "mlp-blocking-logger": r"time\.sleep\(0\.3\)",
    "mlp-sleep": r"time\.sleep\(0\.01\)",
    "mlp-leak": r"history\.extend",
    "mlp-collect": r"gc\.collect",
    "mlp-gil-thread": r"hash\(word",
    "mlp-checkpoints": r"torch\.save",
    # It notes a traceback for each operator of the forward pass, and checks each gradient.
    "mlp-anomaly-mode": r"model\(x\)|loss\.backward",
    "mlp-fresh-memory": r"zeros_like",
    "mlp-hang": r"uploads\.get",
    "mlp-crash": r"cross_entropy",
    "every-tenth-call": r"time\.sleep\(0\.005\)",
    "compiled-recompile": r"model\(data\[step",
    **dict.fromkeys(["vision-no-workers", "vision-few-workers", "vision-pinned-workers"], r"super\(\)"),
    "vision-slow-sample": r"time\.sleep",
    "vision-hang": r"Event\(\)\.wait",
    "trainer-blocking-callback": r"time\.sleep",
    "lightning-collect": r"gc\.collect\(\)$",
    **{case.name: r"time\.sleep" for case in CASES if case.kind == "straggler"},
    "ddp-hang": r"Queue\(\)\.get",
}


@dataclass(frozen=True)
class Result:
    case: Case
    finding: Finding | None = None
    """The one that was judged."""
    true_cost_ms: float | None = None
    mistake: str | None = None
    """What funcmon got wrong."""
    error: str | None = None
    """Why there was nothing to judge."""

    @property
    def right(self) -> bool:
        return not self.mistake and not self.error


def two_cores() -> list[int]:
    """The jobs are sized for two cores, so they get the same two on a larger machine."""
    return sorted(os.sched_getaffinity(0))[:2]


def command_line(case: Case, logs: Path) -> list[str]:
    script, *arguments = shlex.split(case.command)
    launcher = [sys.executable]
    if case.processes > 1:
        # This module is torchrun.
        launcher += ["-m", "torch.distributed.run", "--nproc-per-node", str(case.processes)]
        launcher += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return [str(BIN / "funcmon"), "run", "-o", str(logs), "--", *launcher, str(JOBS / script), *arguments]


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def environment(case: Case) -> dict[str, str]:
    """The caller's environment, without settings that would change what funcmon records."""
    settings = ("FUNCMON_", "FUNCTION_MONITOR_", "ENABLE_FUNCTION_MONITOR", "ENABLE_LIBKPERF")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each job might compile torch again.
    variables.update(GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    variables["CUDA_VISIBLE_DEVICES"] = ""
    if case.kind == "hang":
        variables["FUNCMON_HANG_S"] = str(HANG_S)
    return variables


def process_groups(pid: int) -> set[int]:
    """The groups of a process and of its descendants. torchrun gives each rank a group of its own."""
    groups = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        groups.add(os.getpgid(pid))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                groups |= process_groups(int(child))
    return groups


def end(job: subprocess.Popen[bytes]) -> None:
    """Ends a job as a scheduler would: with SIGTERM, and then SIGKILL for whatever is left of it."""
    groups = {job.pid}
    if job.poll() is None:
        groups |= process_groups(job.pid)
        os.killpg(job.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(10)
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    job.wait()


def wait(job: subprocess.Popen[bytes], output: Path) -> str:
    """Waits for a job to end or hang, and says which it did."""
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return "finished" if job.wait(0.25) == 0 else "failed"
        if b"hanging now" in output.read_bytes():
            time.sleep(END_HANG_AFTER_S)
            return "hung"
    return "timed out"


def run(case: Case, folder: Path) -> None:
    """Runs a case, and leaves logs/, output.txt and ending.txt in the folder."""
    shutil.rmtree(folder / "logs", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ending.txt").write_text("was interrupted")
    with (folder / "output.txt").open("wb") as output, tempfile.TemporaryDirectory() as scratch:
        job = subprocess.Popen(
            [
                "taskset",
                "-c",
                ",".join(map(str, two_cores())),
                *command_line(case, folder.resolve() / "logs"),
            ],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=scratch,
            env={**environment(case), "TMPDIR": scratch},  # A job that is ended cannot clean up.
            start_new_session=True,
        )
        try:
            (folder / "ending.txt").write_text(wait(job, folder / "output.txt"))
        finally:
            end(job)


def judge(case: Case, folder: Path, *, crowded: bool = False) -> Result:
    """Scores what `run` left in the folder. On a crowded host, the fault need only be among the findings."""
    if not (folder / "ending.txt").exists():
        return Result(case, error=f"no run in {folder}")
    output = (folder / "output.txt").read_text(errors="replace")
    ending = (folder / "ending.txt").read_text()
    if ending != {"hang": "hung", "crash": "failed"}.get(case.kind, "finished"):
        return Result(case, error="\n    ".join([f"the job {ending}", *output.splitlines()[-15:]]))
    printed = re.findall(r"^true cost: (-?\d+) ms$", output, re.MULTILINE)
    true_cost_ms = float(printed[-1]) if printed else None

    report = subprocess.run(
        [BIN / "funcmon", "report", folder / "logs", "--json"],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    if report.returncode != 0:
        return Result(case, None, true_cost_ms, error=f"the report failed: {report.stderr.strip()}")
    findings = json.loads(report.stdout).get("findings")
    if findings is None:
        return Result(case, None, true_cost_ms, error="the report has no `findings`")
    return score(case, findings, true_cost_ms, crowded=crowded)


def score(case: Case, findings: list[Finding], true_cost_ms: float | None, *, crowded: bool) -> Result:
    first = findings[0] if findings else None
    if not case.expected:
        return Result(case, first, mistake="false alarm" if first and not crowded else None)
    fault = next((found for found in findings if any(answer.matches(found) for answer in case.answers)), None)
    if fault is None:
        return Result(case, first, true_cost_ms, "other finding" if first else "missed")
    if mistake := wrong_line(case, fault["where"]):
        return Result(case, fault, true_cost_ms, mistake)
    if crowded:
        return Result(case, fault, true_cost_ms)
    if fault is not first:
        return Result(case, first, true_cost_ms, "not first")
    if (
        true_cost_ms is not None
        and abs((fault.get("cost_ms") or 0) - true_cost_ms) > COST_TOLERANCE * true_cost_ms
    ):
        return Result(case, fault, true_cost_ms, "cost")
    return Result(case, fault, true_cost_ms)


def wrong_line(case: Case, where: dict[str, Any] | None) -> str | None:
    if not where:
        return "no line" if case.name in LINES else None
    is_right = case.name in LINES and re.search(
        LINES[case.name], linecache.getline(where["file"], where["line"])
    )
    return None if is_right else f"line {Path(where['file']).name}:{where['line']}"


@contextlib.contextmanager
def busy_neighbour() -> Iterator[None]:
    # It stops by itself if the runner is killed.
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    neighbour = subprocess.Popen([sys.executable, "-c", spin])
    try:
        os.sched_setaffinity(neighbour.pid, two_cores()[:1])
        yield
    finally:
        neighbour.kill()
        neighbour.wait()


def describe(finding: Finding | None) -> str:
    if not finding:
        return "steady"
    words = [finding[key] for key in ("kind", "name", "cause") if finding.get(key)]
    if finding.get("ranks"):
        words.append("rank " + ",".join(map(str, finding["ranks"])))
    return " ".join(words)


def print_row(name: str, expected: str, given: str, true_cost: str, cost: str, verdict: str) -> None:
    print(f"{name:<26} {expected:<31} {given:<39} {true_cost:>7} {cost:>7}  {verdict}", flush=True)


def print_result(result: Result, *, crowded: bool) -> None:
    if result.error:
        verdict = f"ERROR: {result.error}"
    elif result.mistake:
        verdict = f"WRONG: {result.mistake}"
        if (result.finding or {}).get("may_be_steal"):
            verdict += ", marked as perhaps the hypervisor's"
    else:
        verdict = "not scored" if crowded and not result.case.expected else "right"
    costs = result.true_cost_ms, (result.finding or {}).get("cost_ms")
    print_row(
        result.case.name,
        " or ".join(describe(asdict(answer)) for answer in result.case.answers) or "steady",
        "-" if result.error else describe(result.finding),
        *("-" if cost is None else f"{cost:.0f}" for cost in costs),
        verdict,
    )


def summarize(results: list[Result], *, crowded: bool) -> bool:
    """Prints the totals, and says whether they pass."""
    healthy = [result.right for result in results if not result.case.expected]
    faulty = [result.right for result in results if result.case.expected]
    errors = sum(1 for result in results if result.error)
    print()
    if crowded:
        print(f"{sum(faulty)} of {len(faulty)} faulty jobs have their fault among the findings.")
    else:
        print(f"{sum(healthy)} of {len(healthy)} healthy jobs have no finding.")
        print(
            f"{sum(faulty)} of {len(faulty)} faulty jobs have their fault first, "
            f"at its line and with its cost within {COST_TOLERANCE:.0%}."
        )
    if errors:
        print(f"{errors} of the jobs could not be judged.")
    return not errors and all(healthy) and sum(faulty) >= REQUIRED_SHARE * len(faulty)


def select(patterns: list[str]) -> list[Case]:
    """The cases whose names match any of the patterns. Raises ValueError for a pattern that matches none."""
    names = [case.name for case in CASES]
    chosen = set()
    for pattern in patterns or ["*"]:
        matches = fnmatch.filter(names, pattern)
        if not matches:
            raise ValueError(f"no case matches {pattern!r}; the cases are {', '.join(names)}")
        chosen.update(matches)
    return [case for case in CASES if case.name in chosen]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="NAME", help="only these cases, such as 'ddp-*'")
    folders = parser.add_mutually_exclusive_group()
    folders.add_argument("--keep", type=Path, metavar="DIR", help="keep logs and output in DIR/<name>/")
    folders.add_argument("--rejudge", type=Path, metavar="DIR", help="score what --keep left; run no job")
    parser.add_argument(
        "--neighbour",
        action="store_true",
        help="keep one core busy; a fault need only be among the findings, and healthy jobs are not scored",
    )
    options = parser.parse_args()
    try:
        cases = select(options.patterns)
    except ValueError as error:
        parser.error(str(error))
    if not (BIN / "funcmon").exists():
        parser.error(f"there is no funcmon beside {sys.executable}; run `make truth`")

    # The jobs get no signal of ours, being in groups of their own. An exception ends them on its way out.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    results = []
    with contextlib.ExitStack() as stack:
        root = options.rejudge or options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.neighbour and not options.rejudge:
            stack.enter_context(busy_neighbour())
        print_row("job", "expected", "given", "true ms", "cost_ms", "verdict")
        for case in cases:
            if not options.rejudge:
                run(case, root / case.name)
            results.append(judge(case, root / case.name, crowded=options.neighbour))
            print_result(results[-1], crowded=options.neighbour)
    return 0 if summarize(results, crowded=options.neighbour) else 1


if __name__ == "__main__":
    sys.exit(main())
