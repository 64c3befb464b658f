"""Scripts written for Function Monitor run unchanged, without its faults."""

import re

import pytest

TOUCH = """
        import mmap
        def touch(pages):
            memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            for page in range(pages):
                memory[page * mmap.PAGESIZE] = 1
"""


def test_names_thresholds_and_wrong_arguments(job):
    result = job.run(
        """
        import functools, time
        from function_monitor import function_monitor, FunctionMonitorContext

        class Trainer:
            @function_monitor()
            def step(self): time.sleep(0.003)
            @function_monitor
            def bare(self): time.sleep(0.003); return 1
            @function_monitor("load \\t a\\nbatch", "my loader", 0)
            @staticmethod
            def load(): pass
            @function_monitor(func_name="short", threshold_ms=60_000)
            def short(self): pass

        trainer = Trainer()
        assert trainer.step() is None and trainer.bare() == 1
        trainer.load(), trainer.short()
        function_monitor(threshold_ms=-1)(functools.partial(max, 1))(2)

        context = FunctionMonitorContext("a block", threshold_ms=0)
        with context as entered:
            assert entered is context and isinstance(context, FunctionMonitorContext)
        assert (context.func_name, context.threshold_ms, context.rank_id) == ("a_block", 0, -1)
        with FunctionMonitorContext(5, None, "ten") as wrong:
            time.sleep(0.003)
        assert (wrong.func_name, wrong.process_name, wrong.threshold_ms) == ("", "", 1)
        """,
        ENABLE_FUNCTION_MONITOR="True",
    )
    records = job.records()
    assert [record.name for record in records] == ["step", "bare", "load_a_batch", "max", "a_block", ""]
    assert records[2].pname == "my loader" and records[0].pname.startswith("python")
    assert re.findall(r"(\w+) must be a", result.stderr) == ["func_name", "process_name", "threshold_ms"]


@pytest.mark.parametrize(("setting", "recorded"), [(0, ["follows"]), (60_000, [])])
def test_the_threshold_setting_holds_where_none_is_given(job, setting, recorded):
    job.run(
        """
        import time
        from function_monitor import FunctionMonitorContext
        with FunctionMonitorContext("follows"): time.sleep(0.002)
        with FunctionMonitorContext("own", threshold_ms=30_000): pass
        """,
        FUNCMON_THRESHOLD_MS=setting,
    )
    assert [record.name for record in job.records()] == recorded


def test_one_context_is_open_many_times(job):
    job.run(
        """
        import asyncio, time
        from function_monitor import FunctionMonitorContext
        nested, shared = FunctionMonitorContext("nested"), FunctionMonitorContext("shared")
        with nested:
            time.sleep(0.2)
            try:
                with nested:
                    time.sleep(0.002)
                    raise KeyError
            except KeyError:
                pass

        async def request(delay, seconds):
            await asyncio.sleep(delay)
            async with shared:
                await asyncio.sleep(seconds)
        async def main():
            await asyncio.gather(request(0, 0.3), request(0.25, 0.3))
        asyncio.run(main())
        """
    )
    inner, outer = job.records("nested")
    assert inner.extra["error"] == "KeyError" and outer.ms - inner.ms >= 200
    assert [record.ms >= 299 for record in job.records("shared")] == [True, True]


@pytest.mark.parametrize(
    "choice",
    [
        "fm.perf_monitor = fm.PerformanceMonitor(evt_list=['page-faults', 'no-such-event', 'task-clock'])",
        "fm.perf_monitor.evt_list = ['page-faults', 'task-clock']",
        "fm.perf_monitor.evt_list[:] = ['page-faults', 'task-clock']",
    ],
)
@pytest.mark.parametrize("counters", ["True", None])
def test_perf_monitor_chooses_the_events_of_regions(job, choice, counters):
    job.run(
        TOUCH
        + f"""
        import function_monitor as fm
        {choice}
        touch(1)
        with fm.FunctionMonitorContext("outer", threshold_ms=0):
            touch(5000)
            fm.function_monitor("inner", threshold_ms=0)(touch)(2000)
        """,
        ENABLE_LIBKPERF=counters,
    )
    inner, outer = job.records()
    events = {key for key in outer.extra if key.startswith("event-")}
    assert events == ({"event-page-faults", "event-task-clock"} if counters else set())
    if counters:
        assert abs(inner.extra["event-page-faults"] - 2000) <= 25
        # The outer one also holds the first use of the decorator.
        assert 7000 <= outer.extra["event-page-faults"] <= 7500


def test_performance_monitor_counts_each_thread_and_child_on_its_own(job):
    result = job.run(
        TOUCH
        + """
        import os, threading
        from function_monitor import PerformanceMonitor
        monitor = PerformanceMonitor(["page-faults", "no-such-event"])
        assert monitor.stop_and_get_perf_info() == ""

        def count(pages, meanwhile=lambda: None):
            monitor.start()
            touch(pages)
            meanwhile()
            print(pages, monitor.stop_and_get_perf_info(), flush=True)

        def on_a_thread():
            thread = threading.Thread(target=count, args=(3000,))
            thread.start()
            thread.join()

        count(1000)
        count(2000, on_a_thread)
        if os.fork() == 0:
            count(4000)
            os._exit(0)
        os.wait()
        assert PerformanceMonitor().evt_list[0] == "cycles"
        assert (monitor.pid_list, monitor.cpu_list) == ([0], [-1])
        """,
        ENABLE_FUNCTION_MONITOR=None,
    )
    counts = re.findall(r"^(\d+) event-page-faults:(\d+)$", result.stdout, re.MULTILINE)
    assert len(counts) == 4 and all(0 <= int(faults) - int(pages) < 300 for pages, faults in counts), counts
    assert "leaves out no-such-event" in result.stderr and not job.log_dir.exists()
