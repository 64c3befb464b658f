"""The reader of CPython's frames, against the interpreter itself and against py-spy."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from support import privileges
from support.jobs import BIN, REPOSITORY

PRELUDE = """
import asyncio, ctypes, gc, json, os, sys, threading, time, _thread
import funcmon

def pythons(frame):
    stack = []
    while frame:
        stack.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return stack

def check_here():
    read, expected = reader.read(threading.get_native_id()), pythons(sys._getframe())
    assert read == expected[:2048], (read, expected)

def parked(work, **options):
    '''Runs `work(park)` on a thread, which then stands still in `park()`.'''
    arrived, never = threading.Event(), threading.Lock()
    never.acquire()
    def park():
        arrived.set(); never.acquire()
    thread = threading.Thread(target=work, args=(park,), daemon=True, **options)
    thread.start()
    arrived.wait()
    while sys._current_frames()[thread.ident].f_code is not park.__code__:
        time.sleep(0.001)
    return thread
"""

PLACES = """
def plain(then):
    then()

def in_generators(then):
    def inner():
        yield then()
    def outer():
        yield from inner()
    list(outer())

def in_coroutines(then):
    async def stream():
        await asyncio.sleep(0)
        yield then()
    async def main():
        async for _ in stream():
            pass
    asyncio.run(main())

def in_comprehensions(then):
    return [
        {key: sum(1 for _ in "a" if
                  then())
         for key in "b"}
        for _ in "c"
    ]

def through_c(then):
    sorted([1], key=lambda _: next(map(lambda _: then(), [1])))

def in_init(then):
    class Thing:
        def __init__(self, action):
            action()
    # From 3.13 a call that has become hot gets a frame that Python does not show.
    for action in [int] * 100 + [then]:
        Thing(action)

def in_handler(then):
    try:
        raise KeyError
    except KeyError:
        with open(os.devnull):
            then()

def in_exec(then):
    source = "x = 1\\n" * 300 + "\\n" * 70000 + "max(1,\\n" + "\\n" * 200 + "2, key=lambda _: then() or 0)"
    exec(compile(source, "<générée>", "exec"), {"then": then})

def deep(then, depth=500):
    return deep(then, depth - 1) if depth else then()

PLACES = plain, in_generators, in_coroutines, in_comprehensions, through_c, in_init, in_handler, in_exec, deep
"""


def script(*parts):
    return PRELUDE + "".join(map(textwrap.dedent, parts))


def run(job, *parts, level="as-is", **variables):
    source = job.write(script("reader = funcmon._native.StackReader()\n", *parts))
    result = job.execute(*privileges.prefix(level), sys.executable, source, **variables)
    assert "Traceback" not in result.stderr, result.stderr
    return result


@pytest.mark.parametrize("level", ["as-is", "no-capabilities", *privileges.MEMORY_LEVELS])
def test_stacks_equal_pythons_own(job, level):
    check = """
        assert funcmon.status()["stacks"] == "ok"
        for place in PLACES:
            place(check_here)
        threads = [parked(place) for place in PLACES]
        assert reader.threads() == sorted(thread.native_id for thread in threading.enumerate())
        for thread in threads * 2:
            assert reader.read(thread.native_id) == pythons(sys._current_frames()[thread.ident])
        """
    run(job, PLACES, check, level=level)


def test_stacks_equal_py_spys(job):
    py_spy = shutil.which("py-spy", path=f"{BIN}{os.pathsep}{os.environ['PATH']}") or pytest.skip(
        "needs py-spy"
    )
    wait = """
        PR_SET_PTRACER = 0x59616D61
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)
        threads, reader = [parked(place) for place in PLACES], funcmon._native.StackReader()
        print(json.dumps({thread.ident: reader.read(thread.native_id) for thread in threads}))
        input()
        """
    child = job.start(script(PLACES, wait))
    ours = json.loads(child.stdout.readline())
    dump = job.execute(py_spy, "dump", "--json", "--full-filenames", "--pid", child.pid, status=None)
    if "Permission" in dump.stderr:
        pytest.skip("py-spy may not trace here")
    # From 3.11 py-spy gives qualified names. funcmon gives those of a traceback, on all versions.
    theirs = {
        str(thread["thread_id"]): [
            [it["filename"], it["line"], it["name"].split(".")[-1]] for it in thread["frames"]
        ]
        for thread in json.loads(dump.stdout)
    }
    assert len(ours) == 9
    for ident, stack in ours.items():
        # py-spy shows the frame that 3.13 puts around `__init__`, and Python does not.
        shown = [frame for frame in theirs[ident] if frame[0] != "__init__"]
        # On 3.10 some of py-spy's lines are not Python's own, which the test above holds ours to.
        fields = slice(None, None, 2 if sys.version_info[:2] == (3, 10) else 1)
        assert [frame[fields] for frame in stack] == [frame[fields] for frame in shown]


def test_every_line_of_a_real_library_is_right(job):
    run(
        job,
        """
        import argparse
        checked = 0
        def on_call(frame, event, _):
            global checked
            if event == "c_call":
                checked += 1
                check_here()
        sys.setprofile(on_call)
        import email.parser, dataclasses, difflib
        argparse.ArgumentParser().format_help()
        dataclasses.make_dataclass("Point", ["x", "y"])(1, 2)
        list(difflib.ndiff(["one\\n", "two\\n"], ["ore\\n", "tree\\n"]))
        sys.setprofile(None)
        assert checked > 1000
        """,
    )


def test_frames_that_are_still_being_made_are_left_out(job):
    run(
        job,
        """
        def with_cells(a, b):
            yield lambda: (a, b)
        seen = []
        def on_collection(*_):
            seen.append((reader.read(os.getpid()), pythons(sys._getframe())))
        gc.callbacks.append(on_collection)
        gc.set_threshold(1)
        kept = [with_cells(1, 2) for _ in range(200)]
        gc.disable()
        assert len(seen) > 20 and [pair for pair in seen if pair[0] != pair[1]] == []
        """,
    )


def test_past_2048_frames_the_innermost_are_kept(job):
    check = """
        sys.setrecursionlimit(20000)
        threading.stack_size(256 << 20)
        for depth in 2040, 2050, 7000:
            parked(lambda park: (deep(check_here, depth), park()))
        """
    run(job, PLACES, check)


def test_any_name_stays_text_of_a_bounded_length(job):
    run(
        job,
        r"""
        class Text(str):
            pass
        def call():
            return reader.read(os.getpid())[0]
        limit = 16 << 10
        kept = "é", "名前", "🐍", "<b>\n\x1b", "", "x" * limit, Text("sub"), Text("子")
        names = {name: name for name in kept}
        names["a\udc80"] = "a\\udc80"
        names["x" * 10**6] = "x" * (limit - 3) + "…"
        names["名" * limit] = "名" * (limit // 3 - 1) + "…"
        for name, expected in names.items():
            call.__code__ = call.__code__.replace(co_name=name, co_filename=name)
            assert call()[::2] == (expected, expected), expected[:10]
        """,
    )


def test_code_at_a_reused_address_gets_its_own_name_and_line(job):
    run(
        job,
        """
        def call():
            check_here()
        first, addresses = call.__code__, set()
        for number in range(1000, 1300):
            call.__code__ = first
            call.__code__ = first.replace(co_name=f"f{number}", co_firstlineno=number // 2)
            addresses.add(id(call.__code__))
            call()
        assert len(addresses) < 150
        """,
    )


def test_threads_have_the_names_that_threading_gives_them(job):
    run(
        job,
        """
        class Worker(threading.Thread):
            def __init__(self, **options):
                vars(self).update({f"field{number}": number for number in range(300)})
                super().__init__(**options)
        threads = [parked(lambda park: park(), name=f"lecteur-é-{number}") for number in range(300)]
        vars(threads[1])
        threads[2].__dict__ = dict(vars(threads[2]))
        threads.append(Worker(target=time.sleep, args=(60,), daemon=True, name="subclass"))
        threads[-1].start()
        for thread in threading.enumerate():
            assert reader.thread_name(thread.native_id) == thread.name
            thread.name += " renamed"
            assert reader.thread_name(thread.native_id) == thread.name

        tids = []
        def unknown_to_threading():
            PR_SET_NAME = 15
            ctypes.CDLL(None).prctl(PR_SET_NAME, b"native", 0, 0, 0)
            tids.append(_thread.get_native_id())
            time.sleep(60)
        _thread.start_new_thread(unknown_to_threading, ())
        while not tids:
            time.sleep(0.001)
        assert reader.thread_name(tids[0]) == "native"
        """,
    )


def test_a_thread_that_has_ended_does_not_get_its_successors_stack(job):
    run(
        job,
        """
        for _ in range(20):
            ended = threading.Thread(target=check_here)
            ended.start()
            ended.join()
            while os.path.exists(f"/proc/self/task/{ended.native_id}"):
                time.sleep(0.001)
            parked(lambda park: park())
            assert reader.read(ended.native_id) is None and reader.thread_name(ended.native_id) is None
        """,
    )


@pytest.mark.parametrize("causes", ["on", "off"])
def test_the_gils_holder_is_known(job, causes):
    run(
        job,
        """
        assert reader.gil_holder(0) is None
        def spin():
            while True:
                pass
        thread = threading.Thread(target=spin, daemon=True)
        thread.start()
        holders = [reader.gil_holder(0.02) for _ in range(10)]
        assert set(holders) - {None} == {thread.native_id}
        """,
        FUNCMON_CAUSES=causes,
    )


def test_a_busy_thread_54_frames_deep_is_read(job):
    check = """
        def work():
            while True:
                json.dumps([1, {"a": 2}], indent=1)
        thread = threading.Thread(target=deep, args=(work, 47), daemon=True)
        thread.start()
        time.sleep(0.05)
        stacks = [stack for stack, _ in reader.sample(thread.native_id, 2000, 0.0001)]
        assert sum(len(stack or []) >= 52 for stack in stacks) >= 0.97 * len(stacks)
        """
    run(job, PLACES, check)


def test_greenlets_and_sub_interpreters_do_not_disturb_it(job):
    pytest.importorskip("greenlet")
    run(
        job,
        """
        import greenlet, _testcapi
        def inner():
            check_here()
            greenlet.getcurrent().parent.switch()
            check_here()
        other = greenlet.greenlet(inner)
        other.switch()
        check_here()
        other.switch()

        (ready, tell), (wait, release) = os.pipe(), os.pipe()
        def in_another_interpreter():
            _testcapi.run_in_subinterp(f"import os; os.write({tell}, b'.'); os.read({wait}, 1)")
        thread = threading.Thread(target=in_another_interpreter)
        thread.start()
        os.read(ready, 1)
        stack, tids = reader.read(thread.native_id), reader.threads()
        os.write(release, b".")
        thread.join()
        assert stack[0][2] == "in_another_interpreter" and len(tids) == 2
        check_here()
        """,
    )


def test_reading_through_the_interpreters_end_does_no_harm(job):
    source = """
        import weakref
        def free_code_for_ever():
            while True:
                code = compile("1", "x", "eval")
                # This thread is ended in the middle of freeing the code.
                watcher = weakref.ref(code, lambda _: time.sleep(0.0001))
                del code
        threading.Thread(target=free_code_for_ever, daemon=True).start()
        for tid in reader.threads():
            sample = funcmon._native.StackReader().sample
            threading.Thread(target=sample, args=(tid, 10**6, 0), daemon=True).start()
        time.sleep(0.05)
        """
    for _ in range(5):
        run(job, source)


def test_a_filter_that_the_job_installs_later_does_not_kill_it(job):
    run(
        job,
        f"""
        sys.path.append({str(REPOSITORY / "tests")!r})
        from support import privileges
        check_here()
        privileges.install_filter("readv-kills")
        check_here()
        os.closerange(3, 4096)
        check_here()
        """,
        level="no-capabilities",
    )


def test_it_is_set_up_only_when_wanted(job):
    source = """
        def dealloc():
            return ctypes.c_void_p.from_address(id(type(parked.__code__)) + 48).value
        untouched = dealloc()
        assert funcmon.status()["stacks"] == "monitoring is off"
        funcmon.configure(enabled="standby", stacks=False)
        assert funcmon.status()["stacks"] == "the setting `stacks` is off" and dealloc() == untouched
        funcmon.configure(stacks=True)
        reader = funcmon._native.StackReader()
        check_here()
        assert funcmon.status()["stacks"] == "ok" and dealloc() != untouched
        """
    job.run(script(source), ENABLE_FUNCTION_MONITOR=None)


@pytest.mark.parametrize("enabled", ["on", "standby"])
def test_control_switches_it_on(job, enabled):
    source = f"""
        funcmon.configure(enabled={enabled!r})
        funcmon.status()
        time.sleep(0.1)
        assert os.system("funcmon control logs on stacks=on") == 0
        for _ in range(3000):
            with funcmon.region("step"):
                time.sleep(0.01)
            try:
                reader = funcmon._native.StackReader()
                break
            except RuntimeError:
                pass
        check_here()
        """
    job.run(script(source), FUNCMON_STACKS="off")


def assert_stepped_aside(job, result, reason):
    status = json.loads(result.stdout)
    note = f"stacks are not read, so no line is named: {status['stacks']}"
    assert reason in status["stacks"] and note in status["notes"] and result.stderr.count(note) == 1
    assert note in job.logs()[0].meta("status")[-1]["notes"] and job.records("work")


WORK = """
    with funcmon.region("work", threshold_ms=0):
        pass
    print(json.dumps(funcmon.status()))
    """


def test_it_steps_aside_if_python_reports_other_frames(job):
    mislead = """
        frame = sys._getframe()
        frame.f_trace = print
        f_lineno = {9: 108, 10: 100}.get(sys.version_info.minor, 40)
        ctypes.c_int.from_address(id(frame) + f_lineno).value = 12345
        funcmon.configure(stacks=True)
        """
    assert_stepped_aside(
        job, job.run(script(mislead, WORK), FUNCMON_STACKS="off"), "not those that it reports"
    )


def test_it_steps_aside_if_memory_cannot_be_read_and_doctor_says_so(job):
    few_descriptors = [*privileges.prefix("readv-kills"), "sh", "-c", 'ulimit -n 16 && exec "$@"', "sh"]
    result = job.execute(*few_descriptors, sys.executable, job.write(script(WORK)))
    assert_stepped_aside(job, result, "descriptor limit")

    for prefix, verdict in ([], "ok"), (few_descriptors, "warning"):
        found = json.loads(job.execute(*prefix, BIN / "funcmon", "doctor", "--json").stdout)["measuring"]
        (stacks,) = (finding for finding in found if finding["check"] == "stacks")
        assert stacks["verdict"] == verdict and ("ulimit -n" in str(stacks["remedy"])) == bool(prefix)


@pytest.mark.parametrize("level", ["as-is", "readv-denied"])
def test_churn_gives_hardly_an_impossible_stack(job, level):
    result = job.execute(*privileges.prefix(level), sys.executable, Path(__file__).with_name("churn.py"), 2)
    for work, counts in json.loads(result.stdout).items():
        assert counts["impossible"] <= 0.01 * counts["reads"], (work, result.stderr)
        # Before 3.11 each frame is a copy of its own, so a deep stack often changes under the reader.
        unread = 0.8 if work == "recursion" and sys.version_info < (3, 11) else 0.1
        assert counts["no stack"] <= unread * counts["reads"] and not counts["wrong names"], (work, counts)
