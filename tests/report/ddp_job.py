"""Four ranks of DDP over gloo. Its arguments are the trouble that one rank has, and `spin` or `sleep`."""

import gc
import os
import subprocess
import sys
import time

import funcmon
import torch
import torch.distributed as dist

STEPS = 24
TROUBLED_STEPS = (5, 11, 12, 19)
GUILTY = {"collection": 1, "hog": 2, "loader": 3}


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def start_hogs():
    """Processes on this one's cores. Each is busy for 0.4 s whenever it reads a line."""
    source = "import sys, time\nfor _ in sys.stdin:\n end = time.time() + 0.4\n while time.time() < end: pass"
    return [
        subprocess.Popen([sys.executable, "-c", source], stdin=subprocess.PIPE, bufsize=0) for _ in range(12)
    ]


def average_spinning(model):
    """As on an accelerator: the collective returns at once, and the host then spins until it is done."""
    gradients = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    work = dist.all_reduce(gradients, async_op=True)
    with funcmon.region("item", device_wait=True):
        while not work.is_completed():
            os.sched_yield()


def train(trouble, spin):
    guilty = dist.get_rank() == GUILTY.get(trouble)
    heap = [[number] for number in range(3_000_000 if guilty and trouble == "collection" else 0)]
    cores = sorted(os.sched_getaffinity(0))
    if trouble == "hog":
        os.sched_setaffinity(0, cores[:1] if guilty else cores[1:] or cores)
    hogs = start_hogs() if guilty and trouble == "hog" else []
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    wrapped = model if spin else torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    dist.barrier()
    for step in range(STEPS):
        now = trouble if guilty and step in TROUBLED_STEPS else None
        funcmon.step(step)
        with funcmon.region("step"):
            with funcmon.region("data"):
                time.sleep(0.4 if now == "loader" else 0.002)
                batch = torch.randn(32, 64)
            with funcmon.region("forward"):
                if now == "collection":
                    gc.collect()
                if now == "hog":
                    for hog in hogs:
                        hog.stdin.write(b"\n")
                burn(0.015)
                loss = wrapped(batch).square().mean()
            with funcmon.region("backward"):
                loss.backward()
            if spin:
                average_spinning(model)
            with funcmon.region("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
    del heap


torch.manual_seed(0)
dist.init_process_group("gloo")
train(sys.argv[1], sys.argv[2] == "spin")
dist.destroy_process_group()
