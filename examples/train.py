"""Trains a small character-level transformer on Python's own source, with the stalls that real jobs have.

    funcmon run -o logs -- python examples/train.py
    funcmon report logs

Then add `--freeze`, as the report advises, and the collector's stall is gone.
"""

from __future__ import annotations

import argparse
import gc
import io
import os
import tempfile
import threading
import time
from pathlib import Path

import funcmon
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

CONTEXT, WIDTH, BATCH = 32, 64, 16


class Characters(Dataset):
    def __init__(self, steps: int) -> None:
        self.text = torch.tensor(list(Path(argparse.__file__).read_bytes()))
        self.length = steps * BATCH

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        if index % (70 * BATCH) == 50 * BATCH:
            time.sleep(0.3)  # A shard that comes from slow storage.
        start = index * 7919 % (len(self.text) - CONTEXT - 1)
        return self.text[start : start + CONTEXT], self.text[start + 1 : start + CONTEXT + 1]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, 256)
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        return self.head(self.layer(self.characters(text) + self.positions, self.mask, is_causal=True))


@funcmon.monitor
def housekeeping(step: int, checkpoint: Path, model: nn.Module) -> None:
    if step % 40 == 39:
        gc.collect()  # Walks every object of the sample index.
    if step % 100 == 90:
        shard = io.BytesIO()
        torch.save(model.state_dict(), shard)
        with checkpoint.open("wb", buffering=0) as file:
            for _ in range(100):  # As a larger model would be saved, shard by shard.
                file.write(shard.getbuffer())
                os.fsync(file.fileno())


def summarise_metrics() -> None:
    """Pure Python on another thread, which takes the GIL from training."""
    deadline = time.monotonic() + 0.2
    while time.monotonic() < deadline:
        sum(value * value for value in range(1000))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--freeze", action="store_true", help="call gc.freeze() after set-up")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = iter(DataLoader(Characters(arguments.steps), BATCH, num_workers=2))
    model = Model().to(device)
    model.mask = model.mask.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    sample_index = [[number] for number in range(1_000_000)]
    if arguments.freeze:
        gc.freeze()

    with tempfile.TemporaryDirectory(dir=".") as folder:
        for step in range(arguments.steps):
            housekeeping(step, Path(folder, "model.pt"), model)
            text, following = (tensor.to(device) for tensor in next(batches))
            loss = nn.functional.cross_entropy(model(text).flatten(0, 1), following.flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step == 140:
                threading.Thread(target=summarise_metrics).start()
            if step % 50 == 0 or step == arguments.steps - 1:
                print(f"step {step}: loss {loss.item():.3f}")
    del sample_index
    gc.unfreeze()  # Or some extensions report the frozen objects as leaks at exit.


if __name__ == "__main__":
    main()
