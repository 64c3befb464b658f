"""The log's last line names the exception that ended the process."""

import sys

import pytest

WORK = "import funcmon, json, sys\nwith funcmon.region('work'): pass\n"
# Later versions run a child's finalizers only after they have forgotten its exception.
CHILDREN_TELL = sys.version_info < (3, 12, 4)


def exceptions(job):
    return [log.meta("end")[-1].get("exception") for log in job.logs()]


@pytest.mark.parametrize("launcher", [[], ["funcmon", "run", "-f", "__main__:load", "--"]])
def test_the_frame_is_the_innermost_of_the_jobs_own(job, launcher):
    script = job.write(WORK + "def load():\n    json.loads('{')\nload()")
    job.execute(*launcher, sys.executable, script, status=1)
    (exception,) = exceptions(job)
    assert exception["type_name"] == "JSONDecodeError" and exception["message"].startswith("Expecting")
    assert exception["frame"] == {"file": str(script), "line": 4, "function": "load"}


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("raise KeyboardInterrupt", "KeyboardInterrupt", ""),
        ("raise OSError('é\\n' * 999)", "OSError", "é\n" * 150),
        ("class Odd(Exception):\n    def __str__(self): sys.exit(9)\nraise Odd", "Odd", ""),
        ("import os; sys.excepthook = lambda *_: os._exit(1); {}[1]", "KeyError", "1"),
    ],
    ids=["interrupt", "long", "unprintable", "own hook"],
)
def test_any_exception_is_named_without_another(job, source, name, message):
    result = job.run(WORK + source, status=None)
    assert [(it["type_name"], it["message"]) for it in exceptions(job)] == [(name, message)]
    assert "funcmon" not in result.stderr.replace(str(job.folder), "")


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", WORK + "sys.exit(3)"],
        ["-i", "-c", WORK + "1 / 0"],
        ["-c", WORK + "import code; code.InteractiveInterpreter().runsource('1 / 0')"],
        ["-m", "pytest", "-p", "no:cacheprovider", "test_fails.py"],
    ],
    ids=["exit", "REPL", "console", "pytest"],
)
def test_an_exception_that_did_not_end_the_process_is_left_out(job, arguments):
    job.write(WORK + "def test_it(): 1 / 0", "test_fails.py")
    job.execute(sys.executable, *arguments, status=None)
    assert exceptions(job) == [None]


@pytest.mark.skipif(not CHILDREN_TELL, reason="this Python's multiprocessing does not tell")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_child_has_its_own(job, method):
    job.run(
        f"""
        import multiprocessing, funcmon
        def work(divisor):
            with funcmon.region("work"): pass
            1 / divisor
        if __name__ == "__main__":
            try:
                raise KeyError
            except KeyError:
                for divisor in 0, 1:
                    child = multiprocessing.get_context({method!r}).Process(target=work, args=[divisor])
                    child.start(); child.join()
        """
    )
    assert {it and it["type_name"] for it in exceptions(job)} == {"ZeroDivisionError", None}


@pytest.mark.skipif(not CHILDREN_TELL, reason="this Python's multiprocessing does not tell")
def test_a_child_of_torchs_spawn_has_its_own(job):
    job.run(
        """
        import funcmon, torch.multiprocessing
        def work(rank):
            with funcmon.region("work"): pass
            raise ValueError("no data")
        torch.multiprocessing.start_processes(work, start_method="fork")
        """,
        status=1,
    )
    assert [(it["message"], it["frame"]["function"]) for it in exceptions(job)] == [("no data", "work")]
