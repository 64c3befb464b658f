"""Data-parallel training over gloo, for torchrun. The arguments choose the wrapper, and rank 1's fault."""

import argparse
import queue
import tempfile
import time

import cost
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

BATCH, FEATURES = 512, 256
FAULTS = ["healthy", "late-between", "late-in-data", "late-in-backward", "hang"]


def delay(seconds):
    with cost.measure():
        time.sleep(seconds)


class Shards(Dataset):
    """Each item is a whole batch."""

    def __init__(self, length):
        self.length = length
        self.batches = torch.randn(8, BATCH, FEATURES)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if fault == "late-in-data":
            delay(0.025)  # This rank's disk is slow.
        return self.batches[index % 8]


def parallelize(model):
    if arguments.wrapper == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def log_and_save(step, loss):
    dist.all_reduce(loss)
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item() / dist.get_world_size():.3f}")
        with tempfile.TemporaryFile() as file:
            torch.save(model.state_dict(), file)
    dist.barrier()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("wrapper", choices=["ddp", "fsdp2"])
parser.add_argument("fault", choices=FAULTS)
parser.add_argument("--save", action="store_true", help="rank 0 logs the mean loss and saves now and then")
arguments = parser.parse_args()

torch.manual_seed(0)
torch.set_num_threads(1)
dist.init_process_group("gloo")
fault = arguments.fault if dist.get_rank() == 1 else None
steps = 80 if arguments.fault == "healthy" else 45

blocks = [nn.Sequential(nn.Linear(FEATURES, 512), nn.GELU(), nn.Linear(512, FEATURES)) for _ in range(2)]
model = parallelize(nn.Sequential(*blocks))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
data = Shards(steps * dist.get_world_size())

for step, x in enumerate(DataLoader(data, batch_size=None, sampler=DistributedSampler(data))):
    y = model(x)
    if fault == "late-in-backward":
        y.register_hook(lambda _: delay(0.025))
    loss = nn.functional.mse_loss(y, x)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if arguments.save and step % 25 == 24:
        log_and_save(step, loss.detach())
    if fault == "late-between" and step % 10 == 9:
        delay(0.3)
    if fault == "hang" and step == 40:
        cost.announce_hang()
        queue.Queue().get()

dist.barrier()
dist.destroy_process_group()
cost.report()
