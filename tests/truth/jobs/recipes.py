"""Healthy loops whose calls differ in length by design. The argument chooses one."""

import argparse
import random

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def mlp(*widths):
    layers = [module for pair in zip(widths, widths[1:]) for module in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def update(optimizer, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def validation():
    """Validation uses a batch 16 times as large as training's."""
    model = mlp(512, 512, 512, 512, 512)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    train, held_out = torch.randn(40, 64, 512), torch.randn(4, 1024, 512)
    for epoch in range(5):
        model.train()
        for x in train:
            update(optimizer, functional.mse_loss(model(x), x))
        model.eval()
        with torch.no_grad():
            error = sum(functional.mse_loss(model(x), x).item() for x in held_out)
        print(f"epoch {epoch}: error {error:.3f}")


def two_heads():
    """A large backbone and two small heads are separate modules, called one after the other."""
    backbone = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    classifier, regressor = nn.Linear(64, 10), nn.Linear(64, 4)
    optimizer = torch.optim.SGD(nn.ModuleList([backbone, classifier, regressor]).parameters(), 0.01)
    data = TensorDataset(torch.randn(1600, 3, 24, 24), torch.randint(10, (1600,)), torch.rand(1600, 4))
    for images, labels, boxes in DataLoader(data, 8, shuffle=True):
        features = backbone(images)
        loss = functional.cross_entropy(classifier(features), labels)
        update(optimizer, loss + functional.l1_loss(regressor(features), boxes))


def padding():
    """Each batch is padded to its longest sequence, and lengths have a long tail."""
    model = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True, dropout=0)
    optimizer = torch.optim.AdamW(model.parameters())
    data = [torch.randn(min(256, int(random.lognormvariate(3.2, 0.7)) + 3), 64) for _ in range(2000)]
    for x in DataLoader(data, 8, collate_fn=lambda batch: pad_sequence(batch, batch_first=True)):
        update(optimizer, model(x).square().mean())


def bucketing():
    """An LSTM language model takes batches of like length, from buckets in random order."""

    class LanguageModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(200, 64)
            self.lstm = nn.LSTM(64, 128, batch_first=True)
            self.output = nn.Linear(128, 200)

        def forward(self, tokens):
            return self.output(self.lstm(self.embedding(tokens))[0])

    lengths = sorted(random.choices([12, 24, 48, 128], weights=[8, 6, 3, 1], k=16 * 250))
    sentences = [torch.randint(1, 200, (length,)) for length in lengths]
    batches = [range(start, start + 16) for start in range(0, len(sentences), 16)]
    random.shuffle(batches)
    loader = DataLoader(
        sentences, batch_sampler=batches, collate_fn=lambda batch: pad_sequence(batch, batch_first=True)
    )
    model = LanguageModel()
    optimizer = torch.optim.Adam(model.parameters())
    for tokens in loader:
        logits = model(tokens[:, :-1])
        functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=0).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def distillation():
    """A large frozen teacher and a small student are of the same class, and see the same batch."""
    teacher, student = mlp(256, 1024, 1024, 1024, 10).eval(), mlp(256, 256, 10)
    optimizer = torch.optim.Adam(student.parameters())
    for x in DataLoader(torch.randn(200 * 96, 256), 96, shuffle=True):
        with torch.no_grad():
            targets = teacher(x).softmax(-1)
        update(optimizer, functional.kl_div(student(x).log_softmax(-1), targets, reduction="batchmean"))


def accumulation():
    """Four micro-batches make a step, and backward computes the activations again."""

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(mlp(256, 512, 256) for _ in range(4))

        def forward(self, x):
            for block in self.blocks:
                x = x + checkpoint(block, x, use_reentrant=False)
            return x

    model = Network()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
    for number, x in enumerate(DataLoader(torch.randn(200 * 48, 256), 48), start=1):
        (model(x).square().mean() / 4).backward()
        if number % 4 == 0:
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()


RECIPES = {
    recipe.__name__.replace("_", "-"): recipe
    for recipe in (validation, two_heads, padding, bucketing, distillation, accumulation)
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("recipe", choices=RECIPES)
random.seed(0)
torch.manual_seed(0)
torch.set_num_threads(1)
RECIPES[parser.parse_args().recipe]()
