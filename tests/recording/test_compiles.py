"""Each run of torch.compile's compiler has a line."""

import importlib.metadata
import sys

# Dynamo of torch 2.6 does not announce a lazy backward, and spells the guard in its own way.
IS_2_6 = importlib.metadata.version("torch").startswith("2.6.")
HAS_REASON = [False, True] if IS_2_6 else [False, False, True, False]
GUARD = "L['mode'] == '" if IS_2_6 else "mode == '"

JOB = """
    import threading, torch
    def scale(x, mode): return x.relu() * len(mode)
    model = torch.compile(scale, backend="aot_eager")
    x = torch.ones(4, requires_grad=True)
    for mode in "a" * 999, "a" * 999, "b":
        model(x, mode).sum().backward()
    torch._dynamo.reset()
    other = threading.Thread(target=model, args=(x, "a")); other.start(); other.join()
    print(dict(torch._dynamo.utils.counters["stats"]), torch._dynamo.callback_handler.start_callbacks)
"""


def test_compiles_have_their_reason_and_nothing_else_changes(job):
    script = job.write(JOB)
    plain = job.execute(sys.executable, script)
    monitored = job.execute(sys.executable, "-c", "import funcmon, job")
    assert (monitored.stdout, monitored.stderr) == (plain.stdout, plain.stderr)
    (log,) = job.logs()
    *on_main, after_reset = log.meta("compile")
    # Each forward has a lazy backward.
    assert [bool(line["reason"]) for line in on_main] == HAS_REASON
    assert on_main[HAS_REASON.index(True)]["reason"] == (GUARD + "a" * 999)[:300]
    assert after_reset["tid"] != on_main[0]["tid"] == log.meta("header")[0]["pid"]
    assert after_reset["duration_ns"] > 1_000_000


def test_they_are_seen_under_the_launcher(job):
    job.funcmon("run", "--torch", "--", sys.executable, job.write(JOB))
    assert sum(len(log.meta("compile")) for log in job.logs()) == len(HAS_REASON) + 1


def test_only_while_monitoring_is_on_and_without_importing_torch(job):
    job.run(
        """
        import sys, funcmon
        funcmon.configure(enabled="standby")
        assert "torch" not in sys.modules
        import torch
        for enabled in False, True, False:
            funcmon.configure(enabled=enabled)
            torch._dynamo.reset()
            torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
        """,
        ENABLE_FUNCTION_MONITOR=None,
    )
    assert len(job.logs()[0].meta("compile")) == 1


def test_a_torch_without_the_hook_is_left_alone(job):
    (job.folder / "torch/_dynamo").mkdir(parents=True)
    job.write("", "torch/__init__.py")
    job.write("callback_handler = object()", "torch/_dynamo/callback.py")
    assert job.run("import funcmon, torch._dynamo.callback; funcmon.step()").stderr == ""
