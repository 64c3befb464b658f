"""The report on real processes with real stalls."""

import pytest
from support.jobs import wait_until


def test_auto_records_few_calls_but_the_totals_and_the_stall_are_whole(job, report):
    result = job.run(
        """
        import time, funcmon

        @funcmon.monitor
        def work(number):
            end = time.perf_counter() + 0.002
            while time.perf_counter() < end:
                pass
            if number == 900:
                time.sleep(0.4)

        durations = []
        for number in range(1500):
            start = time.perf_counter()
            work(number)
            durations.append(time.perf_counter() - start)
            funcmon.step()
        durations.sort()
        print(durations[600] * 1000, durations[900] * 1000, sum(took > 0.0029 for took in durations))
        """,
        FUNCMON_THRESHOLD_MS="auto",
    )
    least_ms, most_ms, slow_here = map(float, result.stdout.split())
    found = report()
    work = found.function("work")
    assert work["calls"] == 1500 and least_ms * 0.97 < work["p50_ms"] < most_ms * 1.03
    # On a busy machine many calls are truly slow, and those are recorded by right.
    assert work["recorded"] <= 150 + slow_here - 1
    assert found.slow_call("work", 900)["cause"] == "blocked"


def test_following_the_advice_on_collections_removes_the_stall(job, report):
    source = """
        import gc, time, funcmon

        heap = [[number] for number in range(1_500_000)]
        ADVICE
        kept = []
        wall, cpu = time.monotonic(), time.thread_time()
        for step in range(60):
            with funcmon.region("forward", threshold_ms=0):
                kept.append([[] for _ in range(100)])
                if step % 15 == 7:
                    gc.collect()
            funcmon.step()
        print((time.thread_time() - cpu) / (time.monotonic() - wall))
        """
    share_of_a_core = float(job.run(source.replace("ADVICE", "")).stdout)
    if share_of_a_core < 0.3:
        pytest.skip("the machine is so busy that the collections mostly wait for a core")
    before = report()
    (advice,) = (advice["text"] for advice in before["advice"] if advice["cause"] == "gc")

    job.run(source.replace("ADVICE", advice.rpartition(": ")[2]))
    gc_ms = [found.function("forward")["parts_ms"].get("gc", 0) for found in (before, report())]
    assert gc_ms[1] < gc_ms[0] / 10


def test_a_wait_for_a_lock_points_to_the_thread_that_held_it(job, report):
    job.run(
        """
        import threading, time, funcmon

        lock, held = threading.Lock(), threading.Event()

        @funcmon.monitor
        def flush():
            held.set()
            time.sleep(0.5)

        def flush_with_lock():
            with lock:
                flush()

        for step in range(30):
            with funcmon.region("serve", threshold_ms=0):
                if step == 20:
                    threading.Thread(target=flush_with_lock, name="flusher").start()
                    held.wait()
                with lock:
                    pass
            funcmon.step()
        """
    )
    found = report()
    waiter = found.slow_call("serve", 20)
    assert (waiter["cause"], waiter["waited_for"]["name"]) == ("blocked", "flush")
    assert "waiting for `flush` on thread flusher" in found.opening


def test_slow_calls_under_a_high_threshold_are_not_called_steady(job, report):
    job.run(
        """
        import time, funcmon

        for step in range(40):
            with funcmon.region("work", threshold_ms=5000):
                time.sleep(0.3 if step == 20 else 0.001)
        """
    )
    found = report()
    assert "steady" not in found.opening
    assert "with no record" in found["warnings"][0]


def test_a_hang_is_named_with_its_rank(job, report):
    child = job.start(
        """
        import time, funcmon

        with funcmon.region("step"), funcmon.region("all_reduce"):
            time.sleep(100)
        """,
        RANK=3,
        FUNCMON_HANG_S=0.2,
    )
    wait_until(lambda: any(len(line["regions"]) == 2 for log in job.logs() for line in log.meta("open")))
    child.kill()
    child.wait()
    found = report()
    assert [(region["name"], region["rank"]) for region in found["open_regions"]] == [
        ("step", 3),
        ("all_reduce", 3),
    ]
    assert found.opening.startswith("The job hangs. `all_reduce` never ended on rank 3")
