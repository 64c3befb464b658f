"""Starts funcmon in each Python process of a job. `funcmon run` puts this file on PYTHONPATH.

Any Python that the job runs will read it, so it uses no syntax that an old one lacks.
"""

import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))


def leave_mark(name):  # type: (str) -> bool
    """Tells the launcher. Returns whether this process is the first to do so."""
    try:
        os.close(os.open(os.path.join(FOLDER, name), os.O_CREAT | os.O_EXCL, 0o600))
    except OSError:
        return False
    return True


def run_the_users_sitecustomize():  # type: () -> None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in (getattr(error, "name", None), str(error).split(" ")[-1]):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


def start_funcmon():  # type: () -> None
    try:
        from funcmon._run import start

        start(FOLDER)
    except Exception as error:
        python = sys.executable or "python"
        if leave_mark("failed-" + python.replace("/", "-")[-200:]):
            words = [python, " runs unmonitored (", str(error), "); install funcmon's wheel: ", python]
            sys.stderr.write("funcmon: warning: " + "".join(words) + " -m pip install WHEEL\n")
    else:
        leave_mark("started")


try:
    run_the_users_sitecustomize()
finally:
    start_funcmon()
