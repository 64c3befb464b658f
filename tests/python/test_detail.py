"""The details that need no torch."""


def test_recorded_calls_get_their_callers_and_their_change_in_memory(job):
    job.run(
        """
        import time, funcmon
        kept = []

        @funcmon.monitor
        def allocate(megabytes, depth=0):
            kept.append(b"x" * (megabytes << 20))
            time.sleep(0.002)
            if depth:
                allocate(8, depth - 1)

        @funcmon.monitor(threshold_ms=0)
        def tiny(): pass

        def train():
            allocate(64)
            allocate(0)
            allocate(32, depth=1)
            with funcmon.region("free"):
                kept.clear()
                time.sleep(0.002)
            for _ in range(200):
                tiny()
        train()
        """,
        FUNCMON_DETAIL="all",
    )
    records = job.records("allocate") + job.records("free")
    megabytes = [record.extra.get("detail-host-memory-bytes") for record in records]
    assert [bytes and round(bytes / 2**23) * 8 for bytes in megabytes] == [64, 0, None, 40, -104]
    assert (
        records[0].extra["detail-stack"]
        == f"train ({job.folder}/job.py:16) < <module> ({job.folder}/job.py:24)"
    )
    assert sum("detail-host-memory-bytes" in record.extra for record in job.records("tiny")) < 100
    assert not any("detail-device-memory-bytes" in record.extra for record in records)


def test_only_the_details_that_are_asked_for(job):
    job.run(
        """
        import funcmon
        f = funcmon.monitor(lambda: None, threshold_ms=0)
        for detail in [], ["stack"], "memory", False:
            funcmon.configure(detail=detail)
            f()
        """
    )
    keys = [[key for key in record.extra if key.startswith("detail-")] for record in job.records()]
    assert keys == [[], ["detail-stack"], ["detail-host-memory-bytes"], []]
