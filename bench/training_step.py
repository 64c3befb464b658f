"""What funcmon and its peers add to a host-bound training step: distilgpt2's modules on tiny tensors.

In each round, this process forks a plain trainer and one for each tool, and they take turns
on one core. A trainer loads its tool after the fork, so the plain one has nothing of funcmon in it. Memory
layout makes any two processes differ by more than funcmon costs, so there are many short rounds, and the 95%
interval is over the rounds. The last column is the CPU time of the tool's own threads and processes while
its trainer runs alone.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import importlib
import json
import math
import os
import random
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import torch
import transformers

BIN = Path(sys.executable).parent
TARGET_PERCENT = 1
# funcmon measures each function's first 16 calls in full.
WARM_UP_STEPS = 18
# A turn is one step, since a shared machine's speed changes within milliseconds. funcmon also records the
# wait between two turns, which a real loop does not have, so its rows err on the high side.
TURNS = 40
# Student's t for a 95% interval, by degrees of freedom.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 15: 2.13, 30: 2.04, 60: 2.00}


class Training:
    """What each trainer inherits. A tool may change it, and leaves in `undo` whatever must end with it."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        sizes = {"n_layer": 6, "n_embd": 12, "vocab_size": 16, "bos_token_id": 0, "eos_token_id": 0}
        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).train()
        self.loader = torch.utils.data.DataLoader(torch.randint(16, (20_000, 4)), batch_size=2)
        self.around_step: Callable[[], Any] = contextlib.nullcontext
        self.undo = contextlib.ExitStack()
        self.helpers: list[int] = []
        self.steps = 0
        self.restart()

    def restart(self) -> None:
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)
        self.batches = iter(self.loader)

    def run(self, steps: int) -> int:
        """Gives the nanoseconds that they took."""
        self.steps += steps
        start = time.perf_counter_ns()
        for _ in range(steps):
            batch = next(self.batches)
            with self.around_step():
                self.model(batch, labels=batch).loss.backward()
                self.optimizer.step()
                self.optimizer.zero_grad()
        return time.perf_counter_ns() - start

    def start_helper(self, *command: object) -> subprocess.Popen[bytes]:
        program = shutil.which(str(command[0]), path=f"{BIN}{os.pathsep}{os.environ['PATH']}")
        if program is None:
            raise RuntimeError(f"{command[0]} is not installed")
        helper = subprocess.Popen([program, *map(str, command[1:])], stdout=subprocess.PIPE)
        self.undo.callback(helper.wait)
        self.undo.callback(helper.kill)
        self.helpers.append(helper.pid)
        return helper

    def use_ddp(self) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        self.model = torch.nn.parallel.DistributedDataParallel(self.model)


# Each tool sets itself up in a new trainer, whose working folder is empty.


def plain(training: Training) -> None:
    training.restart()


def funcmon_instrument(training: Training) -> None:
    os.environ.update(ENABLE_FUNCTION_MONITOR="1", FUNCTION_MONITOR_LOG_PATH=os.getcwd())
    import funcmon

    training.restart()
    funcmon.torch.instrument(training.model, training.optimizer, training.loader)
    training.undo.callback(check_log, training)


def funcmon_run(training: Training) -> None:
    """Takes the launcher's variables and runs its `sitecustomize`, as a new interpreter does."""
    os.environ.update(LAUNCHED, FUNCTION_MONITOR_LOG_PATH=os.getcwd())
    folder = LAUNCHED["PYTHONPATH"].split(os.pathsep)[0]
    sys.path.insert(0, folder)
    sys.modules.pop("sitecustomize", None)
    importlib.import_module("sitecustomize")
    training.restart()
    training.undo.callback(check_log, training)


def check_log(training: Training) -> None:
    sys.modules["funcmon"].flush()
    text = "".join(log.read_text() for log in Path().glob("*.log"))
    for phase in "data", "forward", "backward", "optimizer":
        if (recorded := text.count(f" name:{phase} ")) != training.steps:
            raise RuntimeError(f"{phase} was recorded in {recorded} of {training.steps} steps")


def viztracer(training: Training) -> None:
    from viztracer import VizTracer

    training.restart()
    VizTracer(verbose=0).start()


def py_spy(training: Training) -> None:
    training.restart()
    sampler = training.start_helper("py-spy", "record", "--pid", os.getpid(), "--output", "profile.svg")
    if b"Sampling" not in sampler.stdout.readline():
        raise RuntimeError("py-spy could not attach; it needs the right to ptrace")
    # It stops the trainer for each sample, and must not be killed in the middle of one.
    training.undo.callback(sampler.communicate)
    training.undo.callback(sampler.send_signal, signal.SIGINT)


def torch_profiler(training: Training) -> None:
    training.restart()
    torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]).start()


def traceml(training: Training) -> None:
    """Not through `traceml run`, whose torchrun listens on every interface."""
    import traceml_ai

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    training.start_helper("traceml", "serve", "--aggregator-bind-host=127.0.0.1", f"--aggregator-port={port}")
    address = {"aggregator_host": "127.0.0.1", "aggregator_port": port}
    traceml_ai.init(mode="auto", connect_timeout_sec=60, on_missing_aggregator="raise", **address)
    training.restart()
    training.around_step = lambda: traceml_ai.trace_step(training.model)


@dataclass
class Row:
    label: str
    set_up: Callable[[Training], None]
    # The start of the names of the tool's threads. With none, all but the trainer's own count.
    threads: str = ""
    # With few rounds, each must be long enough to hold work that is done every second or two.
    steps_alone: int = 250
    ratios: list[float] = field(default_factory=list)
    plain_ns: list[float] = field(default_factory=list)
    background_ns: int = 0
    alone_ns: int = 0
    failure: str = ""

    def __str__(self) -> str:
        if self.failure:
            return f"{self.label:24}not measured: {self.failure}"
        count, ratio, step_ms = (
            len(self.ratios),
            statistics.geometric_mean(self.ratios),
            statistics.median(self.plain_ns) / 1e6,
        )
        t = T_95[max(freedom for freedom in T_95 if freedom < count)]
        margin = t * statistics.stdev(self.ratios) / math.sqrt(count)
        return (
            f"{self.label:24}{count:6}{step_ms:10.2f}{ratio:9.4f}{ratio - 1:+10.2%} ± {margin:6.2%}"
            f"{(ratio - 1) * step_ms * 1000:10.0f}{self.background_ns / self.alone_ns:12.2%}"
        )


def background_ns(training: Training, prefix: str) -> int:
    own = [task for task in Path("/proc/self/task").iterdir() if int(task.name) != os.getpid()]
    total = 0
    for task in own + [task for pid in training.helpers for task in Path(f"/proc/{pid}/task").iterdir()]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (task / "comm").read_text().startswith(prefix):
                total += int((task / "schedstat").read_text().split()[0])
    return total


class Trainer:
    """A forked process. It answers each order with a line of JSON, which is a text if it has failed."""

    def __init__(self, training: Training, row: Row, ddp: bool) -> None:
        self.row, self.folder = row, tempfile.mkdtemp(prefix="funcmon-bench-")
        ours, theirs = socket.socketpair()
        self.pid = os.fork()
        with ours, theirs:
            self.line = (ours if self.pid else theirs).makefile("rw")
        if not self.pid:
            self._serve(training, ddp)

    def _serve(self, training: Training, ddp: bool) -> NoReturn:
        try:
            os.chdir(self.folder)
            for stream in 1, 2:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            with training.undo:
                if ddp:
                    training.use_ddp()
                self.row.set_up(training)
                training.run(WARM_UP_STEPS)
                # Only this thread: the tool's own have started by now, and may use any core.
                os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
                self._answer(None)
                while self.line.readline() == "turn\n":
                    self._answer(training.run(1))
                training.run(min(1, self.row.steps_alone))
                before = background_ns(training, self.row.threads)
                alone_ns = training.run(self.row.steps_alone)
                used_ns = background_ns(training, self.row.threads) - before
            self._answer([used_ns, alone_ns])
        except BaseException as error:
            self._answer(f"{type(error).__name__}: {error}".splitlines()[0])
        finally:
            os._exit(0)

    def _answer(self, value: object) -> None:
        print(json.dumps(value), file=self.line, flush=True)

    def ask(self, order: str | None = None) -> Any:
        if order:
            print(order, file=self.line, flush=True)
        answer = json.loads(self.line.readline() or '"the trainer died"')
        if isinstance(answer, str):
            self.row.failure = answer
            raise ChildProcessError(f"{self.row.label}: {answer}")
        return answer

    def end(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        shutil.rmtree(self.folder, ignore_errors=True)


def middle(ratios: list[float]) -> float:
    """The geometric mean without the highest and the lowest tenth."""
    tenth = len(ratios) // 10
    return statistics.geometric_mean(sorted(ratios)[tenth:-tenth])


def measure_round(training: Training, rows: list[Row], ddp: bool) -> None:
    baseline = Row("plain", plain, steps_alone=0)
    with contextlib.ExitStack() as stack:
        trainers = []
        for row in random.sample([baseline, *rows], len(rows) + 1):
            trainers.append(Trainer(training, row, ddp))
            stack.callback(trainers[-1].end)
        for trainer in trainers:
            trainer.ask()
        turns = [
            {trainer.row.label: trainer.ask("turn") for trainer in random.sample(trainers, len(trainers))}
            for _ in range(TURNS)
        ]
        for trainer in trainers:
            row, (used_ns, alone_ns) = trainer.row, trainer.ask("end")
            row.ratios.append(middle([turn[row.label] / turn[baseline.label] for turn in turns]))
            row.plain_ns.append(statistics.median(turn[baseline.label] for turn in turns))
            row.background_ns += used_ns
            row.alone_ns += alone_ns


# The variables that `funcmon run --torch` gives its job.
LAUNCHED: dict[str, str] = {}


@contextlib.contextmanager
def launcher() -> Iterator[None]:
    """Keeps a job waiting under the launcher, since its `sitecustomize` lasts only as long as the job."""
    job = [
        sys.executable,
        "-Ic",
        "import json, os; print(json.dumps({**os.environ}), flush=True); open(0).read()",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        command = [BIN / "funcmon", "run", "--torch", "-o", folder, "--", *job]
        with subprocess.Popen(command, **pipes) as process:
            LAUNCHED.update(json.loads(process.stdout.readline()))
            yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="how long to measure funcmon")
    parser.add_argument("--peer-rounds", type=int, default=3, help="for each peer; 0 leaves the peers out")
    parser.add_argument(
        "--control", action="store_true", help="add a second plain trainer, which should get 0%%"
    )
    parser.add_argument(
        "--ddp", action="store_true", help="wrap the model in DistributedDataParallel, on one rank"
    )
    arguments = parser.parse_args()
    if arguments.peer_rounds == 1 or arguments.peer_rounds < 0:
        parser.error("--peer-rounds: an interval needs 2 rounds or more; 0 leaves the peers out")

    transformers.logging.set_verbosity_error()
    training = Training()
    training.run(30)
    training.steps = 0
    # A full collection in a trainer would copy the whole heap.
    gc.collect()
    gc.freeze()

    ours = [
        Row("funcmon, instrument", funcmon_instrument, "funcmon", steps_alone=15),
        Row("funcmon run --torch", funcmon_run, "funcmon", steps_alone=15),
    ]
    ours += [Row("nothing (control)", plain, steps_alone=1)] if arguments.control else []
    peers = [
        Row("viztracer", viztracer),
        Row("py-spy record", py_spy),
        Row("torch.profiler", torch_profiler),
        Row("TraceML", traceml),
    ]
    with launcher():
        deadline = time.monotonic() + arguments.seconds
        while time.monotonic() < deadline or len(ours[0].ratios) < 2:
            measure_round(training, ours, arguments.ddp)
    for peer in peers:
        with contextlib.suppress(ChildProcessError):
            for _ in range(arguments.peer_rounds):
                measure_round(training, [peer], arguments.ddp)

    gc.unfreeze()
    modules = sum(1 for _ in training.model.modules())
    print(
        f"A step of a tiny GPT-2 ({modules} modules, AdamW). funcmon's target is at most +{TARGET_PERCENT}%."
    )
    print(f"{'':24}rounds  plain ms    ratio{'added, 95%':>19}  added µs  background")
    print(*ours, *(peers if arguments.peer_rounds else []), sep="\n")


if __name__ == "__main__":
    main()
