"""`funcmon run`, on programs that need no torch."""

import os
import signal
import subprocess
import sys

import pytest
from support.jobs import BIN

HELPER = """
    import functools
    from os.path import join

    HANDLERS = []

    class Base:
        def close(self): pass

    class Saver(Base):
        def save(self): return "saved"
        @classmethod
        def load(cls): return cls
        @property
        def size(self): return 1

    @HANDLERS.append
    def handle(): pass

    def load_a(): pass
    def hide(function): return lambda: function()
    @hide
    def load_b(): pass
    def other(): pass
    load_a()
"""

PROGRAM = """
    import multiprocessing, sys, time
    from helper import HANDLERS, Saver, load_b, other

    def step(): pass

    if __name__ == "__main__":
        for _ in range(3):
            step()
        saver = Saver()
        assert (saver.save(), saver.load(), saver.size) == ("saved", Saver, 1)
        saver.close(), load_b(), other(), HANDLERS[0](), time.sleep(0)
        if sys.argv[0] != "-c":
            child = multiprocessing.get_context("spawn").Process(target=step)
            child.start()
            child.join()
        sys.exit(3)
"""


def run(job, *arguments, **options):
    settings = {"ENABLE_FUNCTION_MONITOR": None, "FUNCMON_THRESHOLD_MS": 0, **options}
    return job.funcmon("run", *arguments, **settings)


def counted(job):
    names = [record.name for record in job.records()]
    return {name: names.count(name) for name in names}


@pytest.mark.parametrize("way", ["script", "module", "command", "shell"])
def test_named_functions_are_recorded_once_per_call(job, way):
    job.write(HELPER, "helper.py")
    script = job.write(PROGRAM, "train.py")
    command = {
        "script": [sys.executable, "train.py"],
        "module": [sys.executable, "-m", "train"],
        "command": [sys.executable, "-c", script.read_text()],
        "shell": ["sh", "-c", f"cd / && {sys.executable} {script}"],
    }[way]
    patterns = "__main__:step __main__:st* helper:Saver.* helper:Saver.close"
    patterns += " help*:load_[ab] helper:handle time:sleep helper:gone absent:*"
    flags = [word for pattern in patterns.split() for word in ("-f", pattern)]
    result = run(job, *flags, "--", *command, status=3)
    once = ["Saver.save", "Saver.load", "Saver.size", "Saver.close", "load_b", "handle", "sleep"]
    spawned = way != "command"
    assert counted(job) == {"step": 3 + spawned, "load_a": 1 + spawned, **dict.fromkeys(once, 1)}
    unmatched = [line.split()[3] for line in result.stderr.splitlines() if "matched nothing" in line]
    assert unmatched == ["helper:gone", "absent:*"]


@pytest.mark.parametrize(
    "runner",
    [
        "-m cProfile -o out train.py",
        "-m cProfile -o out -m train",
        "-m profile -o out train.py",
        "-m pdb -c continue -c quit train.py",
        "-m pdb -c continue -c quit -m train",
        "-m trace --count --missing -C out train.py",
        "-m trace --count -C out --module train",
        "-m coverage run train.py",
        "-m coverage run -m train",
        "-m viztracer --quiet -o out.json train.py",
        "-m viztracer --quiet -o out.json -m train",
        "through_runpy.py",
        "-m torch.distributed.run --rdzv-backend c10d --rdzv-conf store_type=file --rdzv-endpoint o train.py",
    ],
)
def test_the_main_program_is_the_one_that_a_runner_runs(job, runner):
    if "viztracer" in runner and sys.version_info < (3, 10):
        pytest.skip("viztracer needs Python 3.10")
    job.write("import runpy\nrunpy.run_path('train.py', run_name='__main__')", "through_runpy.py")
    job.write("def main(): pass", "helper.py")
    source = "import helper\ndef f(x: int): helper.main()\ndef main(): f(1), f(2)\nmain()\n"
    job.write(source + "print(__name__, f.__annotations__, 'compile' in globals())", "train.py")
    # Most runners have a `main` of their own.
    command = [sys.executable, *runner.split()]
    result = run(job, "-f", "__main__:*", "--", *command, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1)
    assert "__main__ {'x': <class 'int'>} False" in result.stdout
    assert counted(job) == {"main": 1, "f": 2} and "matched nothing" not in result.stderr


def test_a_file_that_runpy_runs_under_another_name_is_not_the_main_program(job):
    job.write("def f(): pass\ndef g(): pass\nf(), g()", "settings.py")
    script = job.write("import runpy\nrunpy.run_path('settings.py')")
    result = run(job, "-f", "__main__:f", "-f", "settings:g", "--", sys.executable, script)
    assert counted(job) == {"g": 1} and "__main__:f matched nothing" in result.stderr


@pytest.mark.parametrize("folder", ["logs", "temporary"])
def test_a_folder_that_cannot_be_written_stops_the_job_unless_it_is_to_run_anyway(job, folder):
    script = job.write("import funcmon, sys\nprint(funcmon.status()['enabled'])\nsys.exit(3)")
    flags, variables = (["-o", script / "logs"], {}) if folder == "logs" else ([], {"TMPDIR": script})
    command = [*flags, "--", sys.executable, script]
    refused = run(job, *command, status=1, **variables)
    assert not refused.stdout and "Not a directory" in refused.stderr and "--best-effort" in refused.stderr
    result = run(job, "--best-effort", *command, status=3, ENABLE_FUNCTION_MONITOR=1, **variables)
    (warning,) = result.stderr.splitlines()
    assert result.stdout == "False\n" and "without monitoring" in warning and str(script) in warning
    assert run(job, "--best-effort", "--", sys.executable, script, status=3).stdout == "True\n"


def test_the_summary_follows_the_logs_to_the_default_folder(job):
    script = job.write("def step(): pass\nstep()")
    command = ["-f", "__main__:step", "--", sys.executable, script]
    said = run(job, *command, FUNCTION_MONITOR_LOG_PATH=script / "logs", HOME=job.folder).stderr
    assert "so the log goes to" in said and f"funcmon report {job.folder}/function_monitor_log --run" in said
    said = run(job, *command, FUNCTION_MONITOR_LOG_PATH=script / "logs", HOME=script).stderr
    assert f"no logs, since {script}/logs cannot be written" in said and "-f MODULE" not in said


def test_a_function_that_is_decorated_already_is_recorded_once(job):
    job.write("import funcmon\n@funcmon.monitor\ndef f(): pass\n", "helper.py")
    script = job.write("import funcmon, helper\n@funcmon.monitor('g')\ndef g(): helper.f()\ng()")
    result = run(job, "-f", "helper:f", "-f", "job:g", "--", sys.executable, script)
    assert counted(job) == {"f": 1, "g": 1} and "matched nothing" not in result.stderr


def test_the_main_program_sees_what_it_would_without_the_launcher(job):
    (job.folder / "code").mkdir()
    (job.folder / "site").mkdir()
    job.write("import builtins\nbuiltins.MINE = True", "site/sitecustomize.py")
    job.write(
        """
        "The docstring."
        from __future__ import annotations
        import inspect, sitecustomize, sys

        def f(x: Undefined):
            raise KeyError(x)

        print(sorted(globals()), __name__, __file__, __doc__, __spec__, __package__, type(__loader__))
        print(sys.argv, sys.path, MINE, sitecustomize.__file__, inspect.getsourcelines(f), type(__builtins__))
        f(1)
        """,
        "code/main.py",
    )
    command = [sys.executable, "code/main.py", "-f", "--torch", "a b"]
    plain = job.execute(*command, status=1, PYTHONPATH="site")
    launched = run(job, "-f", "__main__:f", *command, status=1, PYTHONPATH="site")
    assert launched.stdout == plain.stdout
    lines = iter(launched.stderr.splitlines())
    assert all(line in lines for line in plain.stderr.splitlines())
    # Before 3.11, the frame that runs the script cannot be taken out of a traceback.
    assert "_run" not in launched.stderr or sys.version_info < (3, 11)
    assert job.records("f")[0].extra["error"] == "KeyError"


def test_streams_pass_through_and_each_run_is_summed_up_alone(job):
    script = job.write("import sys\ndef echo(): sys.stdout.write(sys.stdin.read())\necho()")
    command = [BIN / "funcmon", "run", "-o", "my logs", "-f", "__main__:echo", sys.executable, script]
    for text in "one", "two":
        options = {"cwd": job.folder, "env": job.environment(), "capture_output": True, "text": True}
        result = subprocess.run(command, input=text, check=True, **options)
        assert result.stdout == text and "1 call" in result.stderr and "funcmon report '" in result.stderr
    job.log_dir = job.folder / "my logs"
    assert len({log.meta("header")[0]["run_id"] for log in job.logs()}) == 2


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGTERM, os.kill), (signal.SIGUSR1, os.kill), (signal.SIGINT, os.killpg)]
)
def test_a_signal_reaches_the_job_once(job, number, send):
    # The launcher passes on the lowest signal first, so a mark that has come through has none behind it.
    mark = signal.SIGURG
    script = job.write(
        f"""
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [{number}, {mark}])
        for awaited in {mark}, {number}, {mark}:
            print("waiting", flush=True)
            signal.sigwait([awaited])
        sys.exit(8 if signal.sigpending() else 7)
        """
    )
    command = [BIN / "funcmon", "run", "--", sys.executable, script]
    launcher = subprocess.Popen(
        command, env=job.environment(), stdout=subprocess.PIPE, start_new_session=True
    )
    job.children.append(launcher)
    for sender, sent in (os.kill, mark), (send, number), (os.kill, mark):
        launcher.stdout.readline()
        sender(launcher.pid, sent)
    assert launcher.wait(30) == 7


@pytest.mark.parametrize("name", ["TERM", "KILL", "SEGV"])
def test_the_launcher_ends_by_the_jobs_signal(job, name):
    run(job, "--", "sh", "-c", f"ulimit -c 0; kill -{name} $$", status=-signal.Signals[f"SIG{name}"])


def test_the_job_gets_the_signal_actions_and_mask_that_it_would_have_had(job):
    def signals_of(*launcher):
        def inherit():
            for ignored in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
                signal.signal(ignored, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

        command = [*launcher, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
        return subprocess.check_output(command, env=job.environment(), preexec_fn=inherit)

    assert signals_of("funcmon", "run", "--") == signals_of()


def test_an_interrupted_main_program_ends_as_it_would(job):
    script = job.write("import atexit\natexit.register(print, 'end')\ndef f(): raise KeyboardInterrupt\nf()")
    assert run(job, "-f", "__main__:f", sys.executable, script, status=-signal.SIGINT).stdout == "end\n"
    assert counted(job) == {"f": 1}


def test_mistakes_get_a_clear_message(job):
    assert "MODULE:NAME" in run(job, "-f", "helper.save", "--", "true", status=2).stderr
    job.write("#!/bin/sh\r\n", "windows.sh").chmod(0o755)
    job.write("true", "plain.sh")
    for command, words in {
        "no-such-command": "command not found",
        "./windows.sh": "interpreter is missing",
        "windows.sh": "write ./windows.sh",
        "./plain.sh": "chmod +x",
        "RANK=0": "put it before funcmon",
    }.items():
        assert words in run(job, "--", command, status=1).stderr
    assert "-- python" in run(job, "--", job.write("pass"), status=1).stderr
    assert "give -o another" in run(job, "-o", job.folder / "job.py" / "logs", "--", "true", status=1).stderr
    assert "started no Python" in run(job, "--", "true").stderr
    assert "logged no call" in run(job, "--", sys.executable, "-c", "pass").stderr


def test_a_python_without_funcmon_runs_on_and_says_so_once(job):
    job.execute(sys.executable, "-m", "venv", "--without-pip", "bare")
    twice = "bare/bin/python -c 'print(1)'; bare/bin/python -c 'print(2)'"
    result = run(job, "--", "sh", "-c", twice, PYTHONPATH=None)
    assert result.stdout == "1\n2\n"
    assert len(result.stderr.splitlines()) == 1 and "bare/bin/python -m pip install WHEEL" in result.stderr
