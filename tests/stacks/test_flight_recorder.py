"""What the log keeps of the samples."""

import collections
import json

from support.jobs import wait_until


def samples(log, baseline):
    lines = [line for line in log.meta("samples") if line.get("baseline", False) == baseline]
    return [sample for line in lines for sample in line["samples"]]


def test_the_samples_of_a_slow_call_are_kept_and_those_of_quick_ones_are_not(job):
    job.run("""
        import time, funcmon
        for call in range(300):
            with funcmon.region("call"):
                time.sleep(0.3 if call == 200 else 0.002)
    """)
    (log,) = job.logs()
    kept_ms = sum(sample["us"] for sample in samples(log, False)) / 1e3
    slow_ms = sum(record.ms for record in log.records if record.ms > 10)
    assert 150 < kept_ms < slow_ms + 30
    assert sum(sample["us"] for sample in samples(log, True)) / 1e3 > kept_ms + 200


def test_the_setting_switches_sampling_off(job):
    source = """
        import time, funcmon
        with funcmon.region("call"):
            time.sleep(0.3)
    """
    job.run(source, FUNCMON_STACKS="off", FUNCMON_HANG_S="0.05")
    assert not {"samples", "definitions", "dump"} & {meta["kind"] for meta in job.logs()[0].metas}


def test_each_rotated_part_defines_what_it_uses_once(job):
    source = """
        import time, funcmon
        for call in range(3000):
            with funcmon.region("call", 0):
                if call % 150 == 149:
                    time.sleep(0.06)
    """
    job.run(source, FUNCMON_MAX_LOG_MB="0.4")
    parts = [path.read_text().splitlines() for path in job.log_dir.glob("*.log*")]
    sampled = 0
    for lines in parts:
        metas = [json.loads(line.split("[funcmon] ", 1)[1]) for line in lines if "[META]" in line]
        defined = []
        for meta in metas:
            defined += [stack[0] for stack in meta.get("stacks", [])]
            assert all(sample["stack"] in defined for sample in meta.get("samples", []))
        assert len(defined) == len(set(defined))
        sampled += bool(defined)
    assert sampled >= 2


def test_a_hang_with_the_gil_held_gets_every_threads_stack(job):
    source = """
        import ctypes, threading, time, funcmon
        threading.Thread(target=time.sleep, args=(100,), name="bystander").start()
        with funcmon.region("call"):
            ctypes.PyDLL(None).sleep(100)
    """
    job.start(source, FUNCMON_HANG_S="0.2")
    (dump, *_) = wait_until(lambda: job.log_dir.exists() and job.logs() and job.logs()[0].meta("dump"))
    threads = {thread["thread"]: thread for thread in dump["threads"]}
    assert set(threads) == {"MainThread", "bystander"} and threads["MainThread"]["holds_gil"]
    assert dump["frames"][threads["MainThread"]["stack"][0]]["line"] == 5


def test_threads_that_sleep_are_not_logged_as_running_when_descriptors_run_out(job):
    job.run("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        import threading, time, funcmon
        for number in range(20):
            threading.Thread(target=funcmon.monitor(f"sleep{number}")(lambda: time.sleep(0.7))).start()
    """)
    by_state = collections.Counter()
    for sample in samples(job.logs()[0], False):
        by_state[sample.get("state", "cpu")] += sample["us"]
    assert by_state["blocked"] > 5 * by_state["cpu"] + 2e6
