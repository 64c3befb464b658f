"""A model under torch.compile. The argument chooses a fault."""

import argparse
import gc
import time

import cost
import torch
from torch import nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 512))
        self.stage = "stage 0"

    def forward(self, x):
        return self.layers(x) * (0.5 if self.stage == "stage 0" else 1.0)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=["healthy", "recompile"])
fault = parser.parse_args().fault

torch.manual_seed(0)
torch.set_num_threads(1)
network = Network()
model = torch.compile(network, backend="aot_eager")
optimizer = torch.optim.SGD(network.parameters(), 0.01)
data = torch.randn(10, 256, 512)

model(data[0]).sum().backward()
gc.collect()  # Or the compiler's imports leave a full collection due, which is a real stall in an early step.

usual, slow = [], []
for step in range(200):
    recompiles = fault == "recompile" and step % 40 == 39
    if recompiles:
        network.stage = f"stage {step}"  # The compiled code has a guard on this string.
    began = time.perf_counter()
    model(data[step % 10]).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    (slow if recompiles else usual).append(time.perf_counter() - began)

if slow:
    cost.add_excess(slow, usual)
cost.report()
