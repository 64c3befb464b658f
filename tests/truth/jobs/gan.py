"""A GAN, with two models and two optimizers. The argument chooses a fault."""

import argparse
import os
import subprocess
import sys
import time

import cost
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

BATCH = 16
SHARED_STEPS = range(50, 85)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=["healthy", "shared-core"])
fault = parser.parse_args().fault

torch.manual_seed(0)
torch.set_num_threads(1)
generator = nn.Sequential(
    *(nn.ConvTranspose2d(32, 64, 4), nn.BatchNorm2d(64), nn.ReLU()),
    *(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
    *(nn.ConvTranspose2d(32, 3, 4, 2, 1), nn.Tanh()),
)
discriminator = nn.Sequential(
    *(nn.Conv2d(3, 32, 4, 2, 1), nn.LeakyReLU(0.2)),
    *(nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2)),
    *(nn.Conv2d(64, 1, 4), nn.Flatten(0)),
)
generator_optimizer = torch.optim.Adam(generator.parameters(), 2e-4, betas=(0.5, 0.999))
discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.5, 0.999))
real_labels, fake_labels = torch.ones(BATCH), torch.zeros(BATCH)


def train_step(real):
    fake = generator(torch.randn(BATCH, 32, 1, 1))
    discriminator_optimizer.zero_grad()
    binary_cross_entropy_with_logits(discriminator(real), real_labels).backward()
    binary_cross_entropy_with_logits(discriminator(fake.detach()), fake_labels).backward()
    discriminator_optimizer.step()
    generator_optimizer.zero_grad()
    binary_cross_entropy_with_logits(discriminator(fake), real_labels).backward()
    generator_optimizer.step()


if fault == "shared-core":
    # The job has one core, and for a while another program runs on it too.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    spin = f"import os\ninput()\nwhile os.getppid() == {os.getpid()}: sum(range(10_000))"
    other = subprocess.Popen([sys.executable, "-S", "-c", spin], stdin=subprocess.PIPE)

usual, slow = [], []
for step, real in enumerate(DataLoader(torch.rand(140 * BATCH, 3, 16, 16), BATCH, shuffle=True)):
    if fault == "shared-core" and step == SHARED_STEPS.start:
        os.write(other.stdin.fileno(), b"\n")
    if fault == "shared-core" and step == SHARED_STEPS.stop:
        other.kill()
    began = time.perf_counter()
    train_step(real)
    (slow if step in SHARED_STEPS else usual).append(time.perf_counter() - began)

if fault == "shared-core":
    other.wait()
    cost.add_excess(slow, usual)
cost.report()
