"""`torch.compile` does not notice funcmon."""

import pytest

COUNTING = """
        import copy, functools, warnings, torch, funcmon
        from function_monitor import FunctionMonitorContext, function_monitor
        warnings.filterwarnings("error", ".*(funcmon|_native).*")
        torch.manual_seed(0)

        def graphs_of(function, *arguments, runs=3, **options):
            "The result, and the operations of each graph."
            graphs = []
            def backend(graph, inputs):
                graphs.append([str(node.target) for node in graph.graph.nodes if node.op.startswith("call")])
                return graph.forward
            compiled = torch.compile(function, backend=backend, **options)
            for _ in range(runs):
                result = compiled(*arguments)
                funcmon.step()
            return result, graphs
"""


def test_decorators_and_blocks_change_no_graph(job):
    job.run(
        COUNTING
        + """
        x = torch.randn(4)
        for index in range(20):
            # They are compiled while off, and run both off and on.
            funcmon.configure(enabled=bool(index % 3))
            exec(f"def f(x, scale={index}, *, shift=1): return x.sin() * scale + shift")
            decorate = function_monitor() if index % 2 else funcmon.monitor
            result, graphs = graphs_of(decorate(f), x, fullgraph=True)
            assert torch.equal(result, f(x)) and len(graphs) == 1

        funcmon.configure(enabled=True)
        context = FunctionMonitorContext("made before")

        # Older versions of Dynamo enter no block that was made outside, however plain.
        class Plain:
            def __enter__(self): pass
            def __exit__(self, *error): pass
        def graphs_inside(block):
            def inside(x):
                with block:
                    return x.sin()
            torch._dynamo.reset()
            return graphs_of(inside, x)[1]
        plain_graphs = graphs_inside(Plain())
        assert graphs_inside(FunctionMonitorContext("outside")) == plain_graphs
        made_before = (lambda: context) if plain_graphs else lambda: FunctionMonitorContext("made before")

        class Scale:
            def __call__(self, x): return x * 2
            @funcmon.monitor
            @staticmethod
            def static(x): return x + 1
            @funcmon.monitor
            @property
            def factor(self): return 3

        @funcmon.monitor
        def halves(x):
            yield x / 2
            yield x / 4

        scale = Scale()
        others = scale, functools.partial(torch.add, other=1), torch.cos, scale.__call__
        others = [funcmon.monitor(other) for other in others]

        def everything(x):
            with funcmon.region("ours", tags={"n": x.numel()}), FunctionMonitorContext("theirs"):
                with made_before():
                    x = sum(halves(Scale.static(x))) * scale.factor
            for other in others:
                x = other(x)
            @funcmon.monitor("inner")
            def inner(x): return x - 1
            return inner(x)

        result, graphs = graphs_of(everything, x, fullgraph=True)
        assert torch.equal(result, everything(x)) and len(graphs) == 1

        class Shift:
            def __init__(self, by): self.by = by
            def __call__(self, x): return x + self.by
        apply = torch.compile(lambda f, x: f(x) * f.by, backend="eager", fullgraph=True)
        shifts = [funcmon.monitor(Shift(by)) for by in (1, 2)]
        for shift in shifts * 2:
            assert torch.equal(apply(shift, x), (x + shift.by) * shift.by)
            shift.by += 2

        def broken(x):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()
        def broken_in_blocks(x):
            with funcmon.region("ours"), FunctionMonitorContext("theirs"):
                x = x.sin()
                torch._dynamo.graph_break()
                return x.cos()
        expected = graphs_of(broken, x)[1]
        assert graphs_of(broken_in_blocks, x)[1] == expected == graphs_of(funcmon.monitor(broken), x)[1]

        compiled = torch.compile(lambda x: x.tan(), backend="eager", fullgraph=True)
        with funcmon.region("around"):
            funcmon.monitor(compiled, name="compiled")(x)
        """,
        FUNCMON_THRESHOLD_MS=0,
    )
    assert len(job.records("around")) == len(job.records("compiled")) == 1
    # Only the call outside the graph is timed.
    assert len(job.records("ours")) == len(job.records("theirs")) == len(job.records("made_before")) == 1


def test_an_instrumented_model_compiles_as_before(job):
    job.run(
        COUNTING
        + """
        class Breaks(torch.nn.Module):
            def forward(self, x):
                x = x.sin()
                torch._dynamo.graph_break()
                return x.cos()

        class Net(torch.nn.Module):
            def __init__(self, middle):
                super().__init__()
                self.first, self.middle, self.last = torch.nn.Linear(4, 4), middle, torch.nn.Linear(4, 1)
            def forward(self, x):
                return self.last(self.middle(self.first(x)))

        x = torch.randn(2, 4)
        models = [Net(torch.nn.ReLU()), Net(Breaks()), torch.nn.Sequential(torch.nn.Linear(4, 4))]
        def train(model, optimizer):
            def step(x):
                model(x).sum().backward()
                optimizer.step()
            return step

        def compile_all():
            torch._dynamo.reset()
            return [graphs_of(model, x)[1] for model in models], graphs_of(train(models[0], optimizer), x)[1]

        optimizer = torch.optim.SGD(models[0].parameters(), lr=0.1)
        expected = compile_all()
        for model in models:
            funcmon.torch.instrument(model, optimizer, depth=2)
        funcmon.step(100)
        assert compile_all() == expected
        """,
        FUNCMON_DETAIL="all",
        FUNCMON_THRESHOLD_MS=0,
    )
    assert [record.extra["step"] for record in job.records("forward")][:9] == list(range(100, 109))
    assert [record.extra["step"] for record in job.records("optimizer")] == [109, 110, 111]
    assert len(job.records("backward")) == 3


@pytest.mark.slow
def test_the_default_backend(job):
    job.run(
        """
        import torch, funcmon
        from torch._dynamo.utils import counters

        class Net(torch.nn.Linear):
            @funcmon.monitor
            def forward(self, x):
                with funcmon.region("inside", tags={"rows": len(x)}):
                    return super().forward(x).relu().sum()

        torch.manual_seed(0)
        model, x = Net(8, 8), torch.randn(4, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        compiled = torch.compile(model, fullgraph=True)
        funcmon.torch.instrument(model, optimizer)
        for _ in range(3):
            loss = compiled(x)
            torch.testing.assert_close(loss, (x @ model.weight.T + model.bias).relu().sum())
            loss.backward()
            optimizer.step()
        assert counters["stats"]["unique_graphs"] == 1 and not counters["graph_break"]
        """
    )
    assert [record.extra["step"] for record in job.records("forward")] == [0, 1, 2]


@pytest.mark.slow
def test_distilgpt2_has_as_many_graphs(job):
    pytest.importorskip("transformers")
    job.run(
        COUNTING
        + """
        import transformers
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
        tokens = torch.randint(1000, (1, 16))
        plain, expected = graphs_of(model, tokens)

        torch._dynamo.reset()
        block = model.transformer.h[0]
        type(block).forward = funcmon.monitor(type(block).forward)
        type(block.mlp).forward = function_monitor()(type(block.mlp).forward)
        funcmon.torch.instrument(model, depth=3)
        result, graphs = graphs_of(model, tokens)
        assert graphs == expected and torch.equal(result.logits, plain.logits)
        """
    )
    assert len(job.records("torch.forward")) == 3
