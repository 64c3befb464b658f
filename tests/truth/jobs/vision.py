"""An image classifier that reads JPEG files through torchvision. The argument chooses a fault."""

import argparse
import os
import tempfile
import threading
import time
from pathlib import Path

import cost
import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

BATCH = 8
WORKERS = {"healthy": 1, "slow-sample": 1, "hang": 1, "no-workers": 0, "few-workers": 1, "pinned-workers": 2}
INPUT_BOUND = ("no-workers", "few-workers", "pinned-workers")


def image_folder(pixels):
    """Returns a folder of square images in four classes, and makes it on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "funcmon-truth"
    folder = cache / f"images-{pixels}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=cache))
        random = np.random.default_rng(0)
        for number in range(64):
            path = unfinished / f"class-{number % 4}" / f"{number}.jpg"
            path.parent.mkdir(exist_ok=True)
            noise = random.integers(256, size=(pixels // 4, pixels // 4, 3), dtype=np.uint8)
            Image.fromarray(noise).resize((pixels, pixels)).save(path)
        unfinished.rename(folder)
    return folder


class Images(datasets.ImageFolder):
    loaded = 0

    def __getitem__(self, index):
        self.loaded += 1
        if fault == "slow-sample" and self.loaded == 8 * BATCH:
            time.sleep(0.45)  # Once in an epoch, a file comes from cold storage.
        if fault == "hang" and self.loaded == 42 * BATCH:
            cost.announce_hang()
            threading.Event().wait()  # A download with no timeout.
        return super().__getitem__(index)


def pin_to_one_core(_worker):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def block(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=WORKERS)
fault = parser.parse_args().fault
# The input-bound jobs decode large photographs for a small model.
pixels, width = (640, 24) if fault in INPUT_BOUND else (48, 72)
epochs, steps_per_epoch = (3, 15) if fault in ("healthy", "slow-sample") else (1, 50)

torch.manual_seed(0)
torch.set_num_threads(1)
augment = transforms.Compose(
    [transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)
images = Images(image_folder(pixels), augment)
print(f"{len(images)} images of shape {tuple(images[0][0].shape)}")
loader = DataLoader(
    images,
    BATCH,
    sampler=RandomSampler(images, num_samples=steps_per_epoch * BATCH),
    num_workers=WORKERS[fault],
    worker_init_fn=pin_to_one_core if fault == "pinned-workers" else None,
    # Python 3.14's default would import this file, and torch, again in each worker of each epoch.
    multiprocessing_context="fork" if WORKERS[fault] else None,
)
model = nn.Sequential(
    block(3, width, stride=2),
    block(width, 2 * width),
    block(2 * width, 2 * width),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(2 * width, 4),
)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

for epoch in range(epochs):
    batches = loader
    if fault in INPUT_BOUND:
        batches = cost.measure_waits(loader)
    elif fault == "slow-sample":
        batches = cost.measure_waits(loader, longer_than=0.05)  # Prefetching hides part of the delay.
    for x, y in batches:
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
cost.report()
