"""`funcmon.torch.instrument`."""

import json
from collections import Counter

MODEL = """
        import copy, io, os, pickle, sys, time, torch, funcmon
        from torch import nn
        from torch.utils.checkpoint import checkpoint

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(2))
                self.head = nn.Linear(4, 1)
                self.reentrant = None

            def forward(self, x):
                for block in self.blocks:
                    plain = self.reentrant is None
                    x = block(x) if plain else checkpoint(block, x, use_reentrant=self.reentrant)
                return self.head(x).sum()

        torch.manual_seed(0)
        model = Net()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        loader = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=2)
        x = torch.randn(2, 4, requires_grad=True)
"""
FORWARD = {"forward": 1, "Net.blocks.0": 1, "Net.blocks.1": 1, "Net.head": 1}


def in_step(job, step):
    return Counter(record.name for record in job.records() if record.extra["step"] == step)


def test_phases_steps_and_what_an_instrumented_model_survives(job):
    job.run(
        MODEL
        + """
        import torch.distributed as dist
        from torch.distributed import all_reduce

        def footprint():
            owners = [torch, torch.serialization, torch.autograd, nn.Module, type(optimizer), optimizer,
                      model, type(loader), torch.utils.data.dataloader._BaseDataLoaderIter, dist.Work]
            functions = [[item for item in vars(owner).items() if callable(item[1])] for owner in owners]
            return functions, [cell.cell_contents for cell in all_reduce.__closure__], list(sys.meta_path)

        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        parallel = nn.parallel.DistributedDataParallel(model)
        before, pickled = footprint(), len(pickle.dumps(Net()))
        handle = funcmon.torch.instrument(model, optimizer, loader)

        for index, batch in enumerate(loader):  # Steps 0 and 1, which accumulate two batches each.
            parallel(batch).backward()
            if index % 2:
                optimizer.step()
                scheduler.step()

        model(x).backward()  # Step 2: the program takes over.
        optimizer.step()
        funcmon.step()
        model(x)
        optimizer.step()

        for step, model.reentrant in [(10, True), (11, False)]:
            funcmon.step(step)
            model(x).backward()
        model.reentrant = None

        funcmon.step(12)
        file = io.BytesIO()
        torch.save(model, file)
        assert b"funcmon" not in file.getvalue() + pickle.dumps(optimizer)
        assert len(pickle.dumps(Net())) == pickled
        assert pickle.loads(pickle.dumps(torch.save)) is torch.save
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        twin, other = copy.deepcopy(model), Net()
        other.load_state_dict(model.state_dict())
        assert loaded(x) == twin(x) == other(x) == model(x) == torch.fx.symbolic_trace(twin)(x)
        nn.init.constant_(twin.head.bias, 100)
        assert twin(x) != other(x)
        list(torch.utils.data.DataLoader(loader.dataset))
        torch.optim.SGD(twin.parameters(), lr=0.1).step()

        funcmon.step(13)
        all_reduce(torch.ones(1))
        dist.all_gather_object([None], 1)
        dist.barrier(async_op=True).wait()
        try:
            model(None)
        except TypeError:
            pass

        funcmon.step(14)
        handle.remove()
        handle.remove()
        assert footprint() == before
        model(next(iter(loader))).backward()
        optimizer.step()

        funcmon.step(15)
        class Batches:
            def __iter__(self): return iter([x, x])
        batches = Batches()
        deep = funcmon.torch.instrument(parallel, loader=batches, depth=2)
        funcmon.torch.instrument(model, loader=[x], depth=0).remove()
        assert "a list cannot be timed" in str(funcmon.status()["notes"])
        assert len(list(batches)) == 2
        parallel(x)
        deep.remove()

        funcmon.step(16)
        assert funcmon.monitor(other.head, name="head") is other.head
        other(x)
        assert not torch.cuda.is_initialized()
        """,
        FUNCMON_THRESHOLD_MS=0,
    )
    accumulated = Counter(FORWARD) + Counter(FORWARD) + Counter(data=2, backward=2, optimizer=1)
    assert in_step(job, 0) == accumulated + Counter(["data.start"]) and in_step(job, 1) == accumulated
    assert in_step(job, 2) == {**FORWARD, "backward": 1, "optimizer": 1}
    assert in_step(job, 3) == {**FORWARD, "optimizer": 1}
    assert in_step(job, 10) == in_step(job, 11) == {**FORWARD, "backward": 1}
    assert in_step(job, 12) == {**FORWARD, "checkpoint": 1}
    collectives = ["all_reduce", "all_gather_object", "barrier", "collective.wait"]
    assert in_step(job, 13) == Counter([*collectives, "forward", "Net.blocks.0"])
    assert {record.extra.get("error") for record in job.records()} == {None, "TypeError"}
    assert not in_step(job, 14)
    leaves = [f"Net.blocks.{block}.{layer}" for block in (0, 1) for layer in (0, 1)]
    assert in_step(job, 15) == Counter([*FORWARD, *leaves, "data", "data"])
    assert in_step(job, 16) == {"head": 1}


def test_shapes_module_paths_and_a_profiled_window(job):
    job.run(
        MODEL
        + """
        @funcmon.monitor
        def collate(batch, *more, mask=None, **options): pass

        class Tripwire(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *args, **kwargs): os._exit(1)

        nn.ReLU.forward = funcmon.monitor(nn.ReLU.forward)
        funcmon.torch.instrument(model, optimizer)
        for _ in range(5):
            model(x).backward()
            optimizer.step()
        collate({"ids": x.long(), "n": 1}, [x[0]], mask=x.bool().as_subclass(Tripwire), on=x.to("meta"))
        assert not torch.cuda.is_initialized()
        """,
        FUNCMON_THRESHOLD_MS=0,
        FUNCMON_DETAIL="all",
        FUNCMON_PROFILE_STEPS="1-2,4-",
    )
    shapes = "batch[ids]=int64[2,4], mask=bool[2,4], more[0][0]=float32[4], options[on]=float32[2,4]@meta"
    assert job.records("collate")[0].extra["detail-shapes"] == shapes
    paths = [record.extra["detail-module"] for record in job.records("ReLU.forward")[:2]]
    assert paths == ["Net.blocks.0.1", "Net.blocks.1.1"]
    head = job.records("Net.head")[0].extra
    assert (head["detail-module"], head["detail-shapes"]) == ("Net.head", "args[0]=float32[2,4]")
    assert [frame.split()[0] for frame in head["detail-stack"].split(" < ")] == ["forward", "<module>"]

    profiles = [json.loads(path.read_text()) for path in sorted(job.log_dir.glob("profile_*.pt.trace.json"))]
    steps = [sum(event["name"] == "Optimizer.step#SGD.step" for event in p["traceEvents"]) for p in profiles]
    assert steps == [2, 1]


def test_the_originals_script_with_two_workers_gives_three_logs(job):
    job.run(
        """
        import time, torch
        from function_monitor import function_monitor, FunctionMonitorContext

        class Data(torch.utils.data.Dataset):
            def __len__(self): return 12
            @function_monitor(threshold_ms=100)
            def __getitem__(self, index):
                time.sleep(0.11 if index % 3 == 0 else 0)
                return index

        for batch in torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork"):
            with FunctionMonitorContext("train step"):
                time.sleep(0.002)
        """,
        ENABLE_FUNCTION_MONITOR="True",
        RANK=3,
    )
    main, *workers = sorted(job.logs(), key=lambda log: log.meta("header")[-1]["worker"])
    assert [record.name for record in main.records] == ["train_step"] * 12 and len(workers) == 2
    for log in workers:
        assert [(r.name, r.rank, r.pname) for r in log.records] == [("__getitem__", 3, "pt_data_worker")] * 2
        assert log.totals["__getitem__"]["calls"] == 6 and log.meta("header")[-1]["worker"]
