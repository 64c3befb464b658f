import sys
import textwrap

import pytest

PRELUDE = """
import ctypes, gc, os, sys, threading, time
import funcmon

def while_another_thread_holds_the_gil(name):
    go = threading.Event()
    holder = threading.Thread(target=lambda: go.wait() and ctypes.PyDLL(None).usleep(200_000))
    holder.start()
    with funcmon.region(name):
        go.set()
        while holder.is_alive():
            pass
"""


def run(job, source, **variables):
    result = job.run(PRELUDE + textwrap.dedent(source), **variables)
    assert result.stderr == ""


def waited_for_gil(record):
    """On a busy machine much of the wait is for a core, after each wake-up."""
    return record.parts_ms.get("gil", 0) > 20 + 4 * record.parts_ms.get("blocked", 0)


def test_waits_for_the_gil_are_told_from_other_waits(job):
    run(
        job,
        """
        sys.setswitchinterval(0.012345)
        while_another_thread_holds_the_gil("gil")
        assert funcmon.status()["causes"]["gil"] == "ok"
        lock = threading.Lock()
        with lock, funcmon.region("others"):
            lock.acquire(timeout=0.05)
            threading.Event().wait(0.05)
            time.sleep(0.05)
        if not (child := os.fork()):
            while_another_thread_holds_the_gil("gil")
            os._exit(0)
        os.waitpid(child, 0)
        """,
    )
    assert [waited_for_gil(record) for record in job.records("gil")] == [True, True]
    assert "gil" not in job.records("others")[0].parts_ms


def test_the_gil_hook_can_be_switched_on_and_off(job):
    run(
        job,
        """
        for causes in ("-gil", "on", "-gil"):
            funcmon.configure(causes=causes)
            while_another_thread_holds_the_gil("gil")
        """,
    )
    assert ["gil" in record.parts_ms for record in job.records("gil")] == [False, True, False]


def test_a_gil_that_is_not_found_for_certain_is_left_alone(job):
    run(
        job,
        """
        sys.getswitchinterval = lambda: 0.123
        while_another_thread_holds_the_gil("gil")
        assert "not found for certain" in funcmon.status()["causes"]["gil"]
        """,
    )
    parts = job.records("gil")[0].parts_ms
    assert "gil" not in parts and parts["blocked"] > 20


def test_daemon_threads_that_wait_for_the_gil_at_exit_end_quietly(job):
    run(
        job,
        """
        def spin():
            while True:
                gc.collect(0)

        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        with funcmon.region("begin"):
            for _ in range(4):
                threading.Thread(target=spin, daemon=True).start()
        lingers = Lingers()
        time.sleep(0.05)
        """,
    )


@pytest.mark.skipif(sys.version_info < (3, 13), reason="needs interpreters with a GIL of their own")
def test_a_sub_interpreter_with_its_own_gil_runs_beside_the_hook(job):
    run(
        job,
        """
        import _interpreters
        contend = '''if True:
            import threading
            threads = [threading.Thread(target=lambda: sum(n for n in range(2_000_000))) for _ in range(2)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
        '''
        other = _interpreters.create()
        with funcmon.region("other"):
            assert _interpreters.run_string(other, contend) is None
        _interpreters.destroy(other)
        while_another_thread_holds_the_gil("gil")
        """,
    )
    assert "gil" not in job.records("other")[0].parts_ms
    assert waited_for_gil(job.records("gil")[0])


def test_the_collector_gets_one_callback_and_only_once_it_is_wanted(job):
    run(
        job,
        """
        heap = [[] for _ in range(500_000)]
        for causes, callbacks in [("off", 0), ("on", 1), ("-gil", 1), ("off", 1)]:
            funcmon.configure(causes=causes)
            with funcmon.region("collect"):
                gc.collect()
            assert len(gc.callbacks) == callbacks
        """,
    )
    records = job.records("collect")
    assert ["gc" in record.parts_ms for record in records] == [False, True, True, False]
    assert records[1].parts_ms["gc"] > 5 * records[1].parts_ms.get("cpu", 0)


def test_a_hook_that_is_installed_in_the_middle_of_a_collection_reports_none_of_it(job):
    run(
        job,
        """
        class Begins:
            def __del__(self):
                with funcmon.region("begin"):
                    pass

        cycle = Begins()
        cycle.itself = cycle
        del cycle
        gc.collect()
        with funcmon.region("sleep"):
            time.sleep(0.05)
        """,
    )
    assert job.records("sleep")[0].parts_ms.get("gc", 0) < 5
