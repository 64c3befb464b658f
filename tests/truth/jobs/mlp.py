"""A hand-written training loop for a classifier. The argument chooses a fault."""

import argparse
import gc
import queue
import tempfile
import threading
import time
import timeit

import cost
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

# The faults that slow every step take fewer steps, so that all runs are about as long.
STEPS = {
    "healthy": 140,
    "blocking-logger": 90,
    "sleep": 85,
    "leak": 80,
    "collect": 40,
    "gil-thread": 90,
    "checkpoints": 100,
    "anomaly-mode": 160,
    "fresh-memory": 50,
    "16-threads": 50,
    "hang": 60,
    "crash": 60,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=STEPS)
fault = parser.parse_args().fault
steps = STEPS[fault]
# Anomaly mode adds a fixed time to each operator, so it shows where the operators are small.
BATCH, FEATURES = (8, 32) if fault == "anomaly-mode" else (128, 256)

torch.manual_seed(0)
torch.set_num_threads(16 if fault == "16-threads" else 1)
inputs, labels = torch.randn(steps * BATCH, FEATURES), torch.randint(10, (steps * BATCH,))
if fault == "crash":
    labels[50 * BATCH] = 10  # There is no such class.
loader = DataLoader(TensorDataset(inputs, labels), BATCH)
hidden = [module for _ in range(12) for module in (nn.Linear(FEATURES, FEATURES), nn.GELU())]
model = nn.Sequential(*hidden, nn.Linear(FEATURES, 10))
optimizer = torch.optim.AdamW(model.parameters())

history, shards, uploads = [], queue.Queue(), queue.Queue()
folder = tempfile.TemporaryDirectory()


def tokenise_shards():
    words = ["the", "quick", "brown", "fox", "jumps", "over", "the", "lazy", "dog"] * 100
    while shards.get():
        # The loop needs the GIL after every operator, so it all but stops meanwhile.
        with cost.measure():
            deadline = time.perf_counter() + 0.4
            while time.perf_counter() < deadline:
                [hash(word[i : i + 3]) for word in words for i in range(len(word))]


def stage_in_fresh_memory():
    """Fills a new buffer that is too large for malloc to reuse. Only its page faults are the cost."""
    with cost.measure():
        torch.zeros_like(staging)
    cost.add(-fill_seconds)


def after_step(step, loss):
    if fault == "blocking-logger" and step % 20 == 19:
        with cost.measure():
            time.sleep(0.3)  # The tracking server is slow to answer.
    elif fault == "sleep":
        with cost.measure():
            time.sleep(0.01)
    elif fault == "leak":
        history.extend({"step": step, "loss": loss, "prediction": [i, [step]]} for i in range(4000))
    elif fault == "collect":
        gc.collect()
    elif fault == "gil-thread" and step % 25 == 20:
        shards.put(step)
    elif fault == "checkpoints" and step % 2 == 1:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        with cost.measure():
            torch.save(state, f"{folder.name}/step-{step}.pt")
    elif fault == "anomaly-mode" and step == 69:
        torch.autograd.set_detect_anomaly(True)  # Switched on to find a NaN, and never off.
    elif fault == "fresh-memory":
        stage_in_fresh_memory()
    elif fault == "hang" and step == 50:
        cost.announce_hang()
        uploads.get()  # The uploader was never started.


gc.collect()  # Or the imports leave a full collection due, which is a real stall in an early step.
if fault == "gil-thread":
    threading.Thread(target=tokenise_shards, name="tokeniser", daemon=True).start()
if fault == "fresh-memory":
    staging = torch.zeros(10_000_000)
    fill_seconds = min(timeit.repeat(staging.zero_, number=1))
if fault == "collect":
    gc.freeze()  # Collecting torch's own objects too would make the job several times as long.
    history.extend({"id": i, "boxes": [i]} for i in range(200_000))
if fault in ("leak", "collect"):
    cost.measure_collections()

durations = []
for step, (x, y) in enumerate(loader):
    began = time.perf_counter()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    durations.append(time.perf_counter() - began)
    after_step(step, loss.item())

if fault == "anomaly-mode":
    cost.add_excess(durations[70:], usual=durations[:70])
cost.report()
folder.cleanup()
