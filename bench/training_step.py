"""What `funcmon run --torch` adds to a training step of distilgpt2.

A plain process and a monitored one take turns, step by step. Each pair of processes gives one median, and the
95% interval is over several pairs, because two processes differ by more than one does from step to step.
A second row runs the same modules on tiny tensors: funcmon does the same work, with far less noise around it.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "distilbert/distilgpt2"
TARGET_PERCENT = 0.5
WARM_UP_STEPS = 3
# Student's t for a 95% interval, from 2 pairs on.
T_95 = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26]


def train(size: str) -> None:
    """Takes a step for each line that it reads, and prints the step's nanoseconds."""
    import torch
    import transformers

    torch.manual_seed(0)
    if size == "real":
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        tokens = torch.randint(model.config.vocab_size, (20_000, 64))
    else:
        small = {"n_embd": 12, "vocab_size": 16, "bos_token_id": 0, "eos_token_id": 0}
        model = transformers.GPT2LMHeadModel(transformers.AutoConfig.from_pretrained(MODEL, **small))
        tokens = torch.randint(16, (20_000, 4))
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    batches = iter(torch.utils.data.DataLoader(tokens, batch_size=2))
    for _ in sys.stdin:
        start = time.perf_counter_ns()
        batch = next(batches)
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(time.perf_counter_ns() - start, flush=True)


def step_ms(trainer: subprocess.Popen[str]) -> float:
    trainer.stdin.write("\n")
    trainer.stdin.flush()
    return int(trainer.stdout.readline()) / 1e6


def measure_pair(size: str, steps: int) -> tuple[float, ...]:
    """The plain step's median, and the median of what the monitored one adds, in milliseconds."""
    # An idle OpenMP pool would spin through the other process's turn.
    environment = {**os.environ, "OMP_WAIT_POLICY": "PASSIVE", "ENABLE_LIBKPERF": "1"}
    command = [sys.executable, __file__, "--train", size]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        launcher = [Path(sys.executable).with_name("funcmon"), "run", "--torch", "-o", folder, "--"]
        plain = subprocess.Popen(command, env=environment, **pipes)
        monitored = subprocess.Popen(launcher + command, env=environment, **pipes)
        with plain, monitored:
            rounds = []
            for turn in range(WARM_UP_STEPS + steps):
                order = (plain, monitored) if turn % 2 else (monitored, plain)
                times = {trainer: step_ms(trainer) for trainer in order}
                rounds.append((times[plain], times[monitored] - times[plain]))
        recorded = sum(log.read_text().count(" name:backward ") for log in Path(folder).glob("*.log"))
        assert recorded == len(rounds), f"{recorded} of {len(rounds)} steps were recorded"
    return tuple(statistics.median(column) for column in zip(*rounds[WARM_UP_STEPS:]))


def measure(size: str, pairs: int, steps: int) -> tuple[float, float, float]:
    """The plain step, the added time, and half the width of its interval."""
    plain, added = zip(*(measure_pair(size, steps) for _ in range(pairs)))
    margin = T_95[min(pairs - 2, len(T_95) - 1)] * statistics.stdev(added) / math.sqrt(pairs)
    return statistics.median(plain), statistics.mean(added), margin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, help="pairs of processes, 2 or more")
    parser.add_argument("--steps", type=int, default=20, help="for each process; 20 times as many when tiny")
    parser.add_argument("--train", choices=["real", "tiny"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.train:
        return train(arguments.train)
    if arguments.pairs < 2:
        parser.error("an interval needs 2 pairs or more")

    real = measure("real", arguments.pairs, arguments.steps)
    tiny = measure("tiny", arguments.pairs, 20 * arguments.steps)
    print("A distilgpt2 step on the CPU (2 x 64 tokens, AdamW) under funcmon run --torch")
    print(f"The target is at most {TARGET_PERCENT}%.")
    print(f"{'':14}{'step ms':>9}{'added ms':>18}   of the real step, with its 95% interval")
    for label, (step, added, margin) in ("real tensors", real), ("tiny tensors", tiny):
        low, share, high = (100 * ms / real[0] for ms in (added - margin, added, added + margin))
        interval = f"{share:+.3f}% ({low:+.3f}% to {high:+.3f}%)"
        print(f"{label:14}{step:9.1f}{added:10.3f} ± {margin:5.3f}   {interval}")


if __name__ == "__main__":
    main()
