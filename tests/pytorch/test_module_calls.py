"""Modules are seen through a slot of PyTorch's own function, however they are called."""

from collections import Counter


def test_every_way_to_call_a_module_counts_once(job):
    job.run(
        """
        import torch, funcmon
        from torch import nn

        class Explicit(nn.Identity):
            def __call__(self, x): return super().__call__(x)
        class Keyword(nn.Identity):
            def __call__(self, x): return nn.Module.__call__(self, input=x)
        class Starred(nn.Identity):
            def __call__(self, *args): return super().__call__(*args)
        class OwnImpl(nn.Identity):
            def _call_impl(self, x): return x

        def calls(model, x):
            # Often enough for the interpreter to specialise each call.
            for _ in range(100):
                model(x), model.__call__(x)

        x, call = torch.ones(2), nn.Module.__call__
        model = nn.Sequential(Explicit(), Keyword(), Starred())
        calls(model, x)
        handle = funcmon.torch.instrument(model)
        assert nn.Module.__call__ is call
        calls(model, x)
        # This one has `__call__` hooked as well, which must count no call twice.
        other = nn.Sequential(OwnImpl())
        funcmon.monitor(other[0], name="own")
        other(x)
        calls(model, x)
        handle.remove()
        calls(model, x)
        """
    )
    (log,) = job.logs()
    expected = dict.fromkeys(["forward", "Sequential.0", "Sequential.1", "Sequential.2"], 400)
    assert {name: totals["calls"] for name, totals in log.totals.items()} == {**expected, "own": 1}


def test_modules_that_are_compiled_in_place_are_timed_and_compile_once(job):
    job.run(
        """
        import torch, funcmon
        from torch import nn

        class Net(nn.Linear):
            def forward(self, x): return super().forward(x).sin()

        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph.forward

        def run(kind, instrument):
            torch._dynamo.reset()
            graphs.clear()
            model = kind(2, 2)
            handles = [funcmon.torch.instrument(model)] if instrument == "before" else []
            model.compile(backend=backend)
            handles += [funcmon.torch.instrument(model)] if instrument == "after" else []
            for _ in range(3):
                model(torch.ones(2))
            for handle in handles:
                handle.remove()
            model(torch.ones(2))
            return len(graphs)

        for kind in nn.Linear, Net:
            assert run(kind, None) == run(kind, "before") == run(kind, "after") <= 1
        """
    )
    assert Counter(record.extra["tag-model"] for record in job.records("forward")) == {"Linear": 6, "Net": 6}


def test_a_module_that_is_not_timed_takes_no_frame_and_no_stack(job):
    job.run(
        """
        import sys, torch, funcmon

        def stack_pointer():
            with open("/proc/thread-self/syscall") as file:
                return int(file.read().split()[-2], 16)

        class Nested(torch.nn.Module):
            def __call__(self, levels): return super().__call__(levels)
            def forward(self, levels):
                if levels:
                    return self(levels - 1)
                frame, frames = sys._getframe(), 0
                while frame:
                    frame, frames = frame.f_back, frames + 1
                return frames, -stack_pointer()

        class Model(torch.nn.Module):
            def forward(self, levels): return nested(levels)

        def use_of_50_levels():
            return [deep - shallow for deep, shallow in zip(model(60), model(10))]

        model, nested = Model(), Nested()
        plain = [use_of_50_levels() for _ in range(3)][-1]
        funcmon.torch.instrument(model)
        assert [use_of_50_levels() for _ in range(3)][-1] == plain and min(plain) > 0
        try:
            model(10**6)
        except RecursionError:
            model(0)
        """
    )
    assert [record.extra.get("error") for record in job.records("forward")] == [
        *[None] * 6,
        "RecursionError",
        None,
    ]


def test_a_failed_call_keeps_nothing_alive_and_a_new_module_inherits_no_role(job):
    job.run(
        """
        import weakref, torch, funcmon

        class Fails(torch.nn.Module):
            def forward(self, x): raise MemoryError

        model, x = Fails(), torch.ones(2)
        funcmon.torch.instrument(model)
        batch = weakref.ref(x)
        try:
            model(x)
        except MemoryError as error:
            assert error.__traceback__.tb_next is not None
        del x, model
        assert batch() is None
        for module in [torch.nn.Identity() for _ in range(1000)]:
            module(None)
        """
    )
    assert [record.extra["error"] for record in job.records("forward")] == ["MemoryError"]


def test_a_wrapper_that_ran_before_its_model_was_instrumented_is_then_timed(job):
    result = job.run(
        """
        import threading, torch, funcmon

        first, model, x = torch.nn.Identity(), torch.nn.Linear(2, 2), torch.ones(2)
        compiled = torch.compile(model, backend="eager")
        funcmon.torch.instrument(first)
        compiled(x)
        handle = funcmon.torch.instrument(model)
        compiled(x)
        handle.remove()
        compiled(x)

        # A daemon thread that is inside timed and untimed modules must not spoil the exit.
        class Spins(torch.nn.Module):
            def forward(self):
                inside.set()
                while True:
                    untimed(None)
        spins, untimed, inside = Spins(), torch.nn.Identity(), threading.Event()
        funcmon.monitor(spins, name="spins")
        threading.Thread(target=spins, daemon=True).start()
        inside.wait()
        """
    )
    assert len(job.records("forward")) == 1 and "Exception" not in result.stderr
