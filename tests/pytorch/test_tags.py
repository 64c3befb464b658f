"""The tags that say what work a phase does."""

import sys

import pytest


def tags(job, name, *keys):
    return [tuple(record.extra.get(f"tag-{key}") for key in keys) for record in job.records(name)]


def run_unedited(job, source):
    result = job.funcmon("run", "--torch", "--", sys.executable, job.write(source))
    assert "cannot monitor" not in result.stderr and "not timed" not in result.stderr


def test_models_and_optimizers_are_told_apart_and_not_kept_alive(job):
    run_unedited(
        job,
        """
        import gc, weakref, torch
        x, references = torch.ones(3, 2), []
        first, other = torch.nn.Linear(2, 1), torch.nn.Bilinear(2, 2, 1)
        other(x, input2=x)
        first(x)
        with torch.no_grad():
            first(x)
        first.eval()(x)
        torch.compile(first, backend="eager")(x)
        torch.optim.Adam(first.parameters()).step()
        for _ in range(20):
            model, batch = torch.nn.Linear(2, 1), x.clone()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            loader = torch.utils.data.DataLoader(batch)
            next(iter(loader))
            model(batch).sum().backward()
            optimizer.step()
            references += map(weakref.ref, (model, batch, optimizer, loader))
        del model, batch, optimizer, loader
        gc.collect()
        assert not any(reference() is not None for reference in references)
        """,
    )
    numbers = [*range(2, 17), *[17] * 5]
    assert tags(job, "forward", "model", "instance", "mode", "size") == [
        ("Bilinear", None, None, 12),
        ("Linear", None, None, 6),
        *[("Linear", None, "eval", 6)] * 3,
        *[("Linear", number, None, 6) for number in numbers],
    ]
    optimizers = [("Adam", None), *[("SGD", number) for number in [None, *numbers[:-1]]]]
    assert tags(job, "optimizer", "optimizer", "instance") == optimizers


def test_sizes_are_found_without_running_the_jobs_code(job):
    job.run("""
        import collections, os, torch, funcmon

        def trip(*args, **kwargs): os._exit(1)
        class Encoding(collections.UserDict): __getattribute__ = __iter__ = __len__ = values = trip
        class Rows(list): __iter__ = __len__ = trip
        class Unknown: __getattribute__ = __len__ = __eq__ = __bool__ = trip
        class Subclass(torch.Tensor): __torch_function__ = classmethod(trip)
        class Mode(torch.overrides.TorchFunctionMode): __torch_function__ = trip
        class Wrapper(torch.Tensor):
            __torch_function__ = torch._C._disabled_torch_function_impl
            __torch_dispatch__ = classmethod(trip)
        class Net(torch.nn.Module):
            def forward(self, x, **options): return x

        model, x = Net(), torch.ones(2, 3)
        funcmon.torch.instrument(model)
        encoding, cycle = object.__new__(Encoding), [x]
        encoding.data = {"ids": x, "mask": x}
        cycle.append({"again": cycle})
        model(encoding, labels=Rows([x, (x, None, "text")]))
        model(torch.nn.utils.rnn.pack_sequence([x, x[:1]]))
        model([x.to("meta"), x.to_sparse(), x.as_subclass(Subclass)])
        for layout in torch.strided, torch.jagged:
            model(torch.nested.nested_tensor([x, x[:1]], layout=layout))
        with Mode():
            model(x)
        model(Unknown(), n=3)
        model(torch.Tensor._make_wrapper_subclass(Wrapper, (2,), dispatch_sizes_strides_policy="sizes"))
        model([x] * 100_000)
        model(cycle)
        graph, _ = torch.jit._get_trace_graph(model, (x,))
        assert "aten::size" not in str(graph)
    """)
    *sizes, long, cyclic, traced = (size for (size,) in tags(job, "forward", "size"))
    assert sizes == [24, 11, 18, 9, 9, 6, None, None] and long < 1000 and cyclic < 1000 and traced is None


def test_loaders_keep_their_numbers_and_count_their_batches(job):
    run_unedited(
        job,
        """
        import time, torch
        from torch.utils.data import DataLoader, TensorDataset

        class Slow:
            def __len__(self): return 4
            def __getitem__(self, index): return time.sleep(0.02) or index

        samples, rows, kept = torch.ones(3, 5), [1, 2], []
        for epoch in range(2):
            kept.append(DataLoader(samples, 2, shuffle=True))
            list(kept[-1])
            list(DataLoader(samples, 3))
            list(DataLoader(rows, 2))
            list(DataLoader(TensorDataset(samples, samples), 3))
        list(DataLoader(Slow(), 2))
        for size in range(1, 21):
            list(DataLoader(torch.ones(1), size))
        """,
    )
    epoch = [(1, 0, 10), (1, 1, 5), (2, 0, 15), (3, 0, 2), (4, 0, 30)]
    others = [(5, 0, 2), (5, 1, 2), *[(min(number, 17), 0, 1) for number in range(6, 26)]]
    assert tags(job, "data", "loader", "batch", "size") == epoch * 2 + others
    assert tags(job, "data", "workers", "indices")[10:12] == [(None, "0-1"), (None, "2-3")]
    assert not job.records("data.fetch")


WORKERS = """
    import numpy, torch, funcmon
    from torch.utils.data import DataLoader, IterableDataset

    class Embedded:
        def __init__(self): self.model = torch.nn.Linear(1, 3).requires_grad_(False)
        def __len__(self): return 1000
        def __getitem__(self, index):
            (x,) = DataLoader([1.0])
            return self.model(x.float())

    class Stream(IterableDataset):
        def __iter__(self): return (row for (row,) in DataLoader(torch.ones(5, 2)))

    if __name__ == "__main__":
        batches = [[0, 1, 2, 9, 4, 5], numpy.arange(100, 200), [numpy.int64(7)]]
        options = {"num_workers": 1, "multiprocessing_context": "METHOD"}
        mapped = DataLoader(Embedded(), batch_sampler=batches, persistent_workers=True, **options)
        stream = DataLoader(Stream(), 3, **options)
        SET_UP
        for loader in mapped, stream, mapped:
            list(loader)
"""
MAPPED = [(1, 18, "0-2,9,4-5"), (1, 300, "100-163,…"), (1, 3, "7")]


def fetches(job):
    found = tags(job, "data.fetch", "loader", "size", "indices")
    return sorted(((loader, size, indices and str(indices)) for loader, size, indices in found), key=repr)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_record_each_batch(job, method):
    source = WORKERS.replace("METHOD", method).replace("SET_UP", "funcmon.configure(threshold_ms=0)")
    run_unedited(job, source)
    assert fetches(job) == sorted([*MAPPED * 2, (2, 6, None), (2, 4, None)], key=repr)
    assert all(record.parts_ms and "error" not in record.extra for record in job.records("data.fetch"))
    epoch = [(1, 1, batch) for batch in range(3)]
    assert tags(job, "data", "loader", "workers", "batch") == [*epoch, (2, 1, 0), (2, 1, 1), *epoch]
    assert tags(job, "data.start", "loader", "workers") == [(1, 1), (2, 1), (1, 1)]


def test_instrument_watches_the_workers_of_its_loader_alone(job):
    set_up = "funcmon.torch.instrument(torch.nn.ReLU(), loader=mapped)"
    job.run(WORKERS.replace("METHOD", "fork").replace("SET_UP", set_up))
    assert fetches(job) == sorted(MAPPED * 2, key=repr)


def test_any_iterable_has_its_batches_counted(job):
    job.run("""
        import torch, funcmon
        class Batches:
            def __iter__(self): return iter([torch.ones(2), torch.ones(3)])
        batches = Batches()
        funcmon.torch.instrument(torch.nn.ReLU(), loader=batches)
        list(batches), list(batches)
    """)
    assert tags(job, "data", "loader", "batch", "size") == [(1, 0, 2), (1, 1, 3)] * 2


def test_checkpoints_name_their_file_and_collectives_their_size(job):
    run_unedited(
        job,
        """
        import io, pathlib, torch
        import torch.distributed as dist, torch.distributed.checkpoint as dcp
        x = torch.ones(4)
        torch.save(x, "./last.pt")
        torch.save(obj=x, f=pathlib.Path.cwd() / "best.pt")
        with open("./open.pt", "wb") as file:
            torch.save(x, file)
        torch.save(x, io.BytesIO())
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(x)
        dist.all_gather([x.clone()], tensor=x)
        dcp.save({"x": x}, checkpoint_id="shards/")
        dcp.save({"x": x}, storage_writer=dcp.FileSystemWriter("written"))
        """,
    )
    files = [file for (file,) in tags(job, "checkpoint", "file")]
    assert files[:4] == ["last.pt", "best.pt", "open.pt", "BytesIO"] and {"shards", "written"} <= {*files}
    assert (tags(job, "all_reduce", "size")[0], tags(job, "all_gather", "size")[0]) == ((4,), (8,))


@pytest.mark.slow
def test_accelerates_loader_with_accumulation(job):
    pytest.importorskip("accelerate")
    run_unedited(
        job,
        """
        import accelerate, torch
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        model, samples = torch.nn.Linear(2, 1), torch.ones(8, 2)
        model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
        for epoch in range(2):
            for batch in accelerator.prepare(torch.utils.data.DataLoader(samples, 2, num_workers=1)):
                with accelerator.accumulate(model):
                    accelerator.backward(model(batch).sum())
                    optimizer.step()
        """,
    )
    assert tags(job, "data", "loader", "workers", "batch") == [(1, 1, batch) for batch in range(4)] * 2
    assert tags(job, "data.fetch", "loader") == [(1,)] * 8
    assert tags(job, "optimizer", "optimizer", "instance") == [("SGD", None)] * 4
    assert [record.extra["step"] for record in job.records("backward")] == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.slow
def test_lightnings_combined_loaders_and_closure(job):
    pytest.importorskip("lightning")
    run_unedited(
        job,
        """
        import lightning, torch
        from torch.utils.data import DataLoader

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = torch.nn.Linear(2, 1)
            def training_step(self, batch): return self.net(batch["a"] + batch["b"]).sum()
            def validation_step(self, batch): self.net(batch)
            def configure_optimizers(self): return torch.optim.Adam(self.parameters())

        a, b, held_out = (DataLoader(torch.ones(4, 2), 2) for _ in range(3))
        options = dict(logger=False, enable_progress_bar=False, num_sanity_val_steps=0)
        lightning.Trainer(max_epochs=2, **options).fit(Model(), {"a": a, "b": b}, held_out)
        """,
    )
    assert tags(job, "data", "loader", "batch") == [(1, 0), (2, 0), (1, 1), (2, 1), (3, 0), (3, 1)] * 2
    assert tags(job, "forward", "mode") == [(None,), (None,), ("eval",), ("eval",)] * 2
    for outer, inner in zip(job.records("optimizer"), job.records("backward")):
        assert 0 < inner.start_ns - outer.start_ns < outer.duration_ns


def test_a_step_that_the_scaler_skips_ends_no_step(job):
    run_unedited(
        job,
        """
        import torch
        model, scaler = torch.nn.Linear(2, 1), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for factor in 1, float("inf"), 1, 1:
            optimizer.zero_grad()
            scaler.scale(model(torch.ones(2)).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        """,
    )
    assert [record.extra["step"] for record in job.records("backward")] == [0, 1, 1, 2]
