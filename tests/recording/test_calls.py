"""What is recorded of functions and blocks."""

import json
import os
import stat

import pytest

AWKWARD_TEXT = [
    "a b",
    "\"quoted\" 'twice'",
    "back\\slash\\",
    "two\nlines\r\n",
    "a;b:c",
    "%20",
    "前向 传播",
    "🔥",
    "\x00\x01\x1b[31m\x7f\x85\u2028\ufeff",
    "x name:forged start:1",
    "4096",
    "-1.5e3",
    "",
]


def test_calls_over_the_threshold_are_recorded_and_all_are_in_the_totals(job):
    job.run("""
        import time, funcmon

        @funcmon.monitor(threshold_ms=200)
        def work(seconds):
            if seconds:
                time.sleep(seconds)

        for step in range(3):
            for _ in range(1000):
                work(0)
            work(0.25)
            funcmon.step()
    """)
    (log,) = job.logs()
    assert [record.extra["step"] for record in log.records] == [0, 1, 2]
    assert all(record.ms >= 250 for record in log.records)
    totals = log.totals["work"]
    assert (totals["calls"], totals["recorded"]) == (3003, 3)
    assert totals["max_ns"] == max(record.duration_ns for record in log.records)
    assert totals["typical"]["duration_ns"] < 1_000_000
    assert log.meta("header")[0]["format"] == 1 and log.meta("anchor") and log.meta("end")
    assert stat.S_IMODE(log.path.stat().st_mode) == 0o640
    assert stat.S_IMODE(job.log_dir.stat().st_mode) == 0o750


def test_times_are_on_the_raw_clock(job):
    result = job.run("""
        import time, funcmon

        def now():
            return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)

        for _ in range(300):
            before = now()
            with funcmon.region("r", 0):
                inside = now()
                time.sleep(0.001)
            print(before, inside, now())
    """)
    moments = [map(int, line.split()) for line in result.stdout.splitlines()]
    assert len(job.records()) == 300
    for record, (before, inside, after) in zip(job.records(), moments):
        assert before - 1000 <= record.start_ns <= inside + 1000
        assert inside + 1_000_000 <= record.start_ns + record.duration_ns <= after + 1000


def test_off_makes_no_folder_thread_or_descriptor(job):
    result = job.run(
        """
        import os
        before = os.listdir("/proc/self/fd")
        import funcmon

        with funcmon.region("r", 0):
            funcmon.monitor(lambda: None, threshold_ms=0)()
        funcmon.step()
        funcmon.flush()
        status = funcmon.status()
        assert (status["enabled"], status["log_path"]) == (False, None)
        assert os.listdir("/proc/self/fd") == before and len(os.listdir("/proc/self/task")) == 1
        """,
        ENABLE_FUNCTION_MONITOR=None,
        ENABLE_LIBKPERF="1",
    )
    assert not job.log_dir.exists() and not result.stderr


def test_any_name_or_tag_comes_back_exactly(job):
    job.run(f"""
        import threading, funcmon

        def record(text):
            with funcmon.region(text, 0, tags={{text: text, "n": 7, "x": 0.5, "nan": float("nan")}}):
                pass

        for text in [*{AWKWARD_TEXT!r}, "lone \\ud800"]:
            thread = threading.Thread(target=record, args=[text], name=text or "unnamed")
            thread.start()
            thread.join()
    """)
    texts = [*AWKWARD_TEXT, "lone \\ud800"]
    (log,) = job.logs()
    assert [record.name for record in log.records] == texts
    assert set(log.totals) == set(texts)
    for record, text in zip(log.records, texts):
        tags = {key[4:]: value for key, value in record.extra.items() if key.startswith("tag-")}
        assert tags == {text: text, "n": 7, "x": 0.5, "nan": "nan"}
        assert record.tname == (text or "unnamed")


def test_a_tag_that_cannot_be_shown_does_not_raise(job):
    result = job.run("""
        import funcmon

        class Broken:
            def __str__(self):
                raise RuntimeError

        with funcmon.region("r", 0, tags={"broken": Broken(), 1: None}):
            pass
        with funcmon.region("r", 0, tags=["no", "mapping"]):
            pass
    """)
    first, _ = job.records()
    assert (first.extra["tag-broken"], first.extra["tag-1"]) == ("Broken", "None")
    assert "give a dict" in result.stderr


@pytest.mark.parametrize("write", ["background", "direct"])
def test_a_burst_drops_nothing(job, write):
    job.run(
        """
        import funcmon
        work = funcmon.monitor(lambda: None, name="work", threshold_ms=0)
        for _ in range(5000):
            work()
        funcmon.flush()
        assert funcmon.status()["dropped"] == 0
        assert open(funcmon.status()["log_path"]).read().count("name:work") == 5000
        """,
        FUNCMON_WRITE=write,
    )
    assert len(job.records()) == 5000


def test_one_region_object_can_be_open_several_times(job):
    job.run("""
        import asyncio, threading, time, funcmon

        region = funcmon.region("nested", 0)
        with region:
            time.sleep(0.05)
            with region:
                time.sleep(0.02)

        shared = funcmon.region("tasks", 0)

        async def request(delay, seconds):
            await asyncio.sleep(delay)
            async with shared:
                await asyncio.sleep(seconds)

        async def serve():
            await asyncio.gather(request(0, 0.4), request(0.2, 0.4))

        asyncio.run(serve())

        moved = funcmon.region("moved", 0)
        moved.__enter__()
        thread = threading.Thread(target=moved.__exit__, args=[None] * 3)
        thread.start()
        thread.join()
    """)
    inner, outer = job.records("nested")
    assert inner.ms >= 20 and outer.ms >= inner.ms + 50 and outer.start_ns < inner.start_ns
    assert [record.ms >= 400 for record in job.records("tasks")] == [True, True]
    (moved,) = job.records("moved")
    assert moved.tname == "MainThread" and not moved.parts_ms


def test_tasks_that_share_a_block_each_end_their_own_entry(job):
    job.run("""
        import asyncio, funcmon
        from function_monitor import FunctionMonitorContext

        async def request(block, number, release):
            funcmon.step(number)
            try:
                async with block:
                    await release.wait()
                    raise type(f"Error{number}", (Exception,), {})
            except Exception:
                pass

        async def serve(block):
            releases = [asyncio.Event() for _ in range(4)]
            tasks = [asyncio.ensure_future(request(block, *each)) for each in enumerate(releases)]
            await asyncio.sleep(0)
            for number in 1, 0, 3, 2:
                releases[number].set()
                await tasks[number]

        for block in funcmon.region("ours", 0), FunctionMonitorContext("theirs", threshold_ms=0):
            asyncio.run(serve(block))
    """)
    ended = [(record.extra["step"], record.extra["error"]) for record in job.records()]
    assert ended == [(number, f"Error{number}") for number in (1, 0, 3, 2)] * 2


def test_a_block_that_an_object_keeps_is_copied_and_pickled_with_it(job):
    job.run("""
        import copy, pickle, time, funcmon
        from function_monitor import FunctionMonitorContext

        blocks = [
            funcmon.region("a b%20", 0.5, {"n": 1}, device_wait=True),
            funcmon.region("never", 60_000),
            funcmon.region("auto", "auto"),
            FunctionMonitorContext("theirs", "my loader", 0),
        ]
        with blocks[1]:
            twins = copy.deepcopy(blocks) + pickle.loads(pickle.dumps(blocks))
        for twin in twins:
            with twin:
                time.sleep(0.002)
    """)
    assert [record.name for record in job.records()] == ["a b%20", "auto", "theirs"] * 2
    assert all(each.extra["tag-n"] == 1 and "device" in each.parts_ms for each in job.records("a b%20"))
    assert {record.pname for record in job.records("theirs")} == {"my loader"}


def test_a_region_takes_its_arguments_as_any_function_does(job):
    job.run("""
        import funcmon
        made_now = {"".join(["threshold", "_ms"]): 0}
        for block in (
            funcmon.region("r", 0, {"n": 0}, True),
            funcmon.region(device_wait=True, tags={"n": 1}, threshold_ms=0, name="r"),
            funcmon.region("r", tags={"n": 2}, **made_now),
        ):
            with block:
                pass
        for wrong in "", "tags={}", "'r', name='r'", "'r', colour=1", "'r', 0, None, False, 1":
            try:
                eval(f"funcmon.region({wrong})")
            except TypeError as error:
                assert "region()" in str(error)
            else:
                raise AssertionError(wrong)
    """)
    found = [(record.extra["tag-n"], "device" in record.parts_ms) for record in job.records("r")]
    assert found == [(0, True), (1, True), (2, False)]


def test_an_exception_passes_through_and_is_recorded(job):
    job.run("""
        import funcmon
        error = KeyError("k")

        @funcmon.monitor(threshold_ms=0)
        def fails():
            raise error

        try:
            with funcmon.region("outer", 0):
                fails()
        except KeyError as caught:
            assert caught is error and caught.__context__ is None
        with funcmon.region("later", 0):
            pass
    """)
    errors = [(record.name, record.extra.get("error")) for record in job.records()]
    assert errors == [("fails", "KeyError"), ("outer", "KeyError"), ("later", None)]


def test_a_bad_variable_gives_one_warning_and_the_default(job):
    result = job.run(
        """
        import json, time, funcmon
        with funcmon.region("r"):
            time.sleep(0.002)
        print(json.dumps(funcmon.status()))
        """,
        FUNCMON_THRESHOLD_MS="soon",
    )
    (warning,) = result.stderr.splitlines()
    assert "FUNCMON_THRESHOLD_MS" in warning and "give a number of milliseconds" in warning
    assert warning.removeprefix("funcmon: ") in json.loads(result.stdout)["notes"]
    assert len(job.records()) == 1


def test_a_new_folder_starts_a_new_log(job):
    job.run("""
        import os, funcmon
        work = funcmon.monitor(lambda: None, name="work", threshold_ms=0)
        work()
        work()
        funcmon.configure(log_dir="second")
        work()
        funcmon.configure(enabled=False)
        work()
        assert len(os.listdir("/proc/self/task")) == 1
    """)
    assert job.logs()[0].totals["work"]["calls"] == len(job.records()) == 2
    job.log_dir = job.folder / "second"
    assert job.logs()[0].totals["work"]["calls"] == len(job.records()) == 1


def test_a_call_during_which_the_log_moves_is_in_the_new_one(job):
    job.run("""
        import funcmon
        with funcmon.region("setup", 0):
            funcmon.configure(log_dir="second")
    """)
    assert not job.records()
    job.log_dir = job.folder / "second"
    assert job.logs()[0].totals["setup"]["calls"] == len(job.records()) == 1


def test_a_failing_call_outside_the_window_does_not_end_the_call_around_it(job):
    job.run(
        """
        import contextlib, time, funcmon

        @funcmon.monitor
        def work(inner):
            if inner:
                raise ValueError
            funcmon.step()
            with contextlib.suppress(ValueError):
                work(True)
            time.sleep(0.05)

        work(False)
        """,
        FUNCMON_STEPS="0",
    )
    (record,) = job.records()
    assert record.ms >= 50 and "error" not in record.extra


def test_a_folder_that_cannot_be_written_falls_back_to_the_default(job):
    result = job.run(
        "import funcmon\nwith funcmon.region('r', 0): pass",
        FUNCTION_MONITOR_LOG_PATH=f"{os.devnull}/logs",
        HOME=job.folder,
    )
    job.log_dir = job.folder / "function_monitor_log"
    (warning,) = result.stderr.splitlines()
    assert str(job.log_dir) in warning and len(job.records()) == 1


def test_auto_records_the_stall_and_few_of_the_rest(job):
    job.run(
        """
        import time, funcmon

        @funcmon.monitor
        def work(seconds):
            time.sleep(seconds)

        for call in range(1500):
            work(0.2 if call == 1000 else 0.002)
        """,
        FUNCMON_THRESHOLD_MS="auto",
    )
    (log,) = job.logs()
    assert log.totals["work"]["calls"] == 1500
    # A busy machine makes other calls truly slow too, but those are then the only ones.
    assert sum(record.ms < 2.8 for record in log.records) <= 50
    assert any(record.ms >= 200 for record in log.records)


@pytest.mark.parametrize(("rank", "steps"), [("0", [5, 6]), ("1", [])])
def test_windows_record_just_their_steps_and_ranks(job, rank, steps):
    job.run(
        """
        import funcmon
        for _ in range(10):
            with funcmon.region("r", 0):
                funcmon.step()
        """,
        FUNCMON_STEPS="5-6",
        FUNCMON_RANKS="0",
        RANK=rank,
    )
    assert [record.extra["step"] for record in job.records()] == steps
    assert job.log_dir.exists() == bool(steps)
