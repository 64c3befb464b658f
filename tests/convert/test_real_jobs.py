"""From a monitored program to its trace."""

import pytest
from support.jobs import wait_until
from support.traces import calls, check_perfetto, convert, of_category, process_names


def test_a_training_job_with_workers_becomes_one_trace(job):
    pytest.importorskip("torch")
    job.run(
        """
        import gc, time, torch, funcmon

        class Samples(torch.utils.data.Dataset):
            def __len__(self): return 24
            @funcmon.monitor("load")
            def __getitem__(self, index): return torch.ones(8)

        torch.manual_seed(0)
        model = torch.nn.Linear(8, 8)
        heap = [[] for _ in range(1_000_000)]
        loader = torch.utils.data.DataLoader(Samples(), 2, num_workers=2, multiprocessing_context="fork")
        for step, batch in enumerate(loader):
            with funcmon.region("train", tags={"text": "4096", "number": 4096, "ph": 'a"b'}):
                with funcmon.region("forward"):
                    model(batch).sum().backward()
                    if step == 7:
                        gc.collect()
            funcmon.step()
        """,
        FUNCMON_THRESHOLD_MS=0,
        FUNCMON_EVENTS="page-faults,task-clock",
        RANK=3,
    )
    events, warnings = convert(job)
    found = sorted((call["name"], call["tid"], call["args"]["duration_ns"]) for call in calls(events))
    assert found == sorted((record.name, record.tid, record.duration_ns) for record in job.records())
    assert len(found) == 48 and warnings == ""
    assert [name.startswith("rank 3 worker") for name in process_names(events).values()] == [
        False,
        True,
        True,
    ]
    (stall,) = [
        call["args"] for call in calls(events) if call["name"] == "train" and call["args"]["step"] == 7
    ]
    assert (stall["tag-text"], stall["tag-number"], stall["tag-ph"]) == ("4096", 4096, 'a"b')
    assert stall["gc_ms"] > 5 and stall["event-task-clock"] > 0
    # A busy machine may hold the thread up for longer than the collection takes.
    (inner,) = [
        call["args"] for call in calls(events) if (call["name"], call["args"]["step"]) == ("forward", 7)
    ]
    assert inner["cause"] == "gc" or inner[f"{inner['cause']}_ms"] > inner["gc_ms"]
    assert any(event["args"]["generation"] == 2 for event in of_category(events, "gc"))
    depths = {(row["name"], row["depth"]) for row in check_perfetto(job.folder / "trace.json")}
    assert depths == {("load", 0), ("train", 0), ("forward", 1)}


def test_twenty_concurrent_requests_are_twenty_slices(job):
    job.run("""
        import asyncio, funcmon

        @funcmon.monitor
        async def serve():
            await asyncio.sleep(0.05)

        async def main():
            await asyncio.gather(*(serve() for _ in range(20)))

        asyncio.run(main())
    """)
    convert(job)
    slices = check_perfetto(job.folder / "trace.json")
    assert [(row["depth"], row["dur"] >= 49_000_000) for row in slices] == [(0, True)] * 20


def test_a_hung_job_that_was_killed_shows_where(job):
    source = """
        import time, funcmon
        with funcmon.region("outer"):
            with funcmon.region("long"):
                time.sleep(0.5)
            with funcmon.region("hung"):
                time.sleep(300)
    """
    child = job.start(source, FUNCMON_HANG_S=0.1)
    wait_until(lambda: any("hung" in str(log.meta("open")) for log in job.logs()))
    child.kill()
    child.wait()
    events, _ = convert(job)
    assert [event["name"] for event in of_category(events, "open")] == ["outer", "hung"]
    assert [(row["name"], row["depth"]) for row in check_perfetto(job.folder / "trace.json")] == [("long", 1)]


def test_a_rotated_log_reads_as_one_and_a_second_run_apart(job):
    source = """
        import funcmon
        for step in range({}):
            funcmon.step(step)
            with funcmon.region("f", threshold_ms=0):
                pass
    """
    job.run(source.format(3000), FUNCMON_MAX_LOG_MB=0.2, FUNCMON_WRITE="direct")
    events, warnings = convert(job)
    (log,) = job.logs()
    assert [call["args"]["step"] for call in calls(events)] == list(range(log.dropped, 3000))
    assert len(list(job.log_dir.iterdir())) > 2 and f"lacks {log.dropped:,} records" in warnings
    job.run(source.format(5))
    events, note = convert(job)
    assert len(calls(events)) == 5 and "holds 2 runs" in note and "lacks" not in note
