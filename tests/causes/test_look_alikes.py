"""Stalls that resemble another cause."""

import json

from support.jobs import REPOSITORY


def test_a_sleep_beside_a_log_write_is_not_io(job):
    job.run(
        """
        import funcmon, tempfile, time
        with tempfile.TemporaryFile(dir="/var/tmp", buffering=0) as file, funcmon.region("nap"):
            file.write(b"x" * 100_000)
            time.sleep(0.3)
        """
    )
    assert job.records("nap")[0].parts_ms["blocked"] > 200


def test_time_in_other_system_calls_is_not_page_faults(job):
    job.run(
        """
        import funcmon, time
        from support.workloads import touch
        buffer = bytearray(b"x" * (1 << 20))
        with open("/dev/zero", "rb", buffering=0) as zeros, funcmon.region("copy"):
            touch(100)
            end = time.thread_time() + 0.2
            while time.thread_time() < end:
                zeros.readinto(buffer)
        """,
        PYTHONPATH=REPOSITORY / "tests",
    )
    parts = job.records("copy")[0].parts_ms
    assert parts["cpu"] > 3 * parts["page-faults"] > 0


def test_with_causes_off_nothing_is_split_and_status_says_why(job):
    result = job.run(
        """
        import funcmon, json, time
        with funcmon.region("nap"):
            time.sleep(0.01)
        print(json.dumps(funcmon.status()["causes"]))
        """,
        FUNCMON_CAUSES="off",
        FUNCMON_EVENTS="context-switches",
    )
    (record,) = job.records()
    assert not record.parts_ms and record.extra["event-context-switches"] >= 1
    assert all("switched off" in why for why in json.loads(result.stdout).values())
