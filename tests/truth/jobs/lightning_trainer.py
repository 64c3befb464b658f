"""Lightning's Trainer, with validation, a CSV logger and checkpoints. The argument chooses a fault."""

import argparse
import gc
import tempfile

import cost
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            *(nn.Conv2d(3, 32, 3), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )
        self.head = nn.Linear(64, 10)

    def loss(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.head(self.backbone(images)), labels)

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class FreeMemory(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if index == 17:
            with cost.measure():
                gc.collect()


def loader(batches, size, **options):
    count = batches * size
    data = TensorDataset(torch.randn(count, 3, 24, 24), torch.randint(10, (count,)))
    return DataLoader(data, size, **options)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=["healthy", "collect"])
fault = parser.parse_args().fault

lightning.seed_everything(0)
torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder:
    callbacks = [ModelCheckpoint(folder, monitor="val_loss", save_last=True)]
    if fault == "collect":
        callbacks.append(FreeMemory())
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        logger=CSVLogger(folder),
        log_every_n_steps=10,
        callbacks=callbacks,
        enable_progress_bar=False,
    )
    gc.collect()  # Or the imports leave a full collection due, which is a real stall in an early step.
    trainer.fit(Classifier(), loader(30, 16, shuffle=True), loader(5, 32))
cost.report()
