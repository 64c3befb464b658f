"""`sync_us`: the wait for the other ranks at the end of `backward`."""

import pytest
from support.jobs import BIN

RANKS = """
    import contextlib, time, torch, funcmon
    import torch.distributed as dist
    from torch.utils.checkpoint import checkpoint

    class Checkpointed(torch.nn.Linear):
        def forward(self, x): return checkpoint(super().forward, x, use_reentrant=True)

    dist.init_process_group("gloo")
    for step, (kind, options, wrap) in enumerate([
        (torch.nn.Linear, {}, lambda model: model),
        (torch.nn.Linear, {"static_graph": True}, lambda model: model),
        (torch.nn.Linear, {}, lambda model: torch.compile(model, backend="aot_eager")),
        (Checkpointed, {}, lambda model: model),
    ]):
        parallel = torch.nn.parallel.DistributedDataParallel(kind(2, 1, bias=False), **options)
        model, x = wrap(parallel), torch.full([2], dist.get_rank() + 1.0, requires_grad=True)
        for is_late in False, False, True:
            funcmon.step(step if is_late else 100)
            parallel.zero_grad()
            y = model(x)
            if is_late and dist.get_rank() == 1:
                y.register_hook(lambda gradient: time.sleep(1))
            loss = y.sum()
            dist.barrier()
            loss.backward()
            assert parallel.module.weight.grad.tolist() == [[1.5, 1.5]] and loss._backward_hooks is None
    funcmon.step(4)
    with parallel.no_sync():
        model(x).sum().backward()
    dist.destroy_process_group()
"""


def test_the_rank_that_waits_is_told_from_the_one_that_sleeps(job):
    launch = [BIN / "torchrun", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    job.funcmon("run", "--", *launch, job.write(RANKS))
    calls = {(record.rank, record.extra["step"]): record for record in job.records("backward")}
    for step in range(4):
        waiting, late = (calls[rank, step].extra["tag-sync_us"] for rank in (0, 1))
        assert late < 500_000 < waiting <= calls[0, step].duration_ns / 1000
    assert "tag-sync_us" not in calls[0, 4].extra


def test_compiled_ddp_and_compiled_autograd_keep_their_graphs(job):
    job.run("""
        import torch, funcmon
        import torch.distributed as dist
        from torch._dynamo import compiled_autograd

        def graphs_of(model):
            graphs = []
            def backend(graph, inputs):
                graphs.append([node.op for node in graph.graph.nodes])
                return graph.forward
            torch._dynamo.reset()
            step = torch.compile(lambda x: model(x).sum().backward(), backend=backend)
            for _ in range(2):
                step(torch.ones(2))
            enable = getattr(compiled_autograd, "_enable", None) or compiled_autograd.enable
            # Compiled autograd refuses DDP's own graph, but may run another while DDP waits for its turn.
            model(torch.ones(2))
            loss = torch.ones(2, requires_grad=True).sin().sum()
            with enable(torch.compile(backend=backend)):
                loss.backward()
            return graphs

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        plain, watched = (torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1)) for _ in range(2))
        expected = graphs_of(plain)
        funcmon.torch.instrument(watched.module)
        assert graphs_of(watched) == expected
    """)
    assert ["tag-sync_us" in record.extra for record in job.records("backward")] == [True, True, False]


@pytest.mark.parametrize(
    "get_rank",
    [
        'os.environ["RANK"] = "3"',
        'dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=4)',
    ],
)
def test_a_late_rank_is_seen_at_once_though_it_is_seldom_asked_for(job, get_rank):
    job.run(f"""
        import os, time, funcmon
        import torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore

        def call(name):
            with funcmon.region(name, threshold_ms=0):
                time.sleep(0.006)

        asked, rank = [], funcmon._ranks.rank
        call("first")
        funcmon._ranks.rank = lambda: asked.append(1) or rank()
        start = time.monotonic()
        for _ in range(30):
            call("before")
        assert len(asked) <= 2 + time.monotonic() - start
        funcmon.flush()
        {get_rank}
        call("after")
        call("after")
    """)
    assert job.records("before")[-1].rank != 3 == job.records("after")[-1].rank
