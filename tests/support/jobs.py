"""Runs monitored programs and funcmon's commands as a user would."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from support.logs import read_logs

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).resolve().parents[2]
SETTINGS_PREFIXES = ("FUNCMON_", "FUNCTION_MONITOR", "ENABLE_", "RANK", "SLURM_", "OMPI_", "PMI_")


class Job:
    def __init__(self, folder):
        self.folder = folder
        self.log_dir = folder / "logs"
        self.children = []

    def environment(self, **variables):
        """Monitoring is on. A variable given as None is unset."""
        merged = {key: value for key, value in os.environ.items() if not key.startswith(SETTINGS_PREFIXES)}
        merged.update(
            PATH=f"{BIN}{os.pathsep}{merged['PATH']}",
            ENABLE_FUNCTION_MONITOR="1",
            FUNCTION_MONITOR_LOG_PATH=self.log_dir,
        )
        merged.update(variables)
        return {key: str(value) for key, value in merged.items() if value is not None}

    def write(self, source, name="job.py"):
        path = self.folder / name
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return path

    def execute(self, *command, status=0, **variables):
        """Runs a command to its end, and checks its exit status unless that is None."""
        result = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=280,
        )
        assert status in (None, result.returncode), f"{result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def run(self, source, **options):
        return self.execute(sys.executable, self.write(source), **options)

    def funcmon(self, *arguments, **options):
        return self.execute(BIN / "funcmon", *arguments, **options)

    def start(self, source, **variables):
        """Starts a script with pipes for its streams. It is killed when the test ends."""
        child = subprocess.Popen(
            [sys.executable, "-u", self.write(source, f"job{len(self.children)}.py")],
            cwd=self.folder,
            env=self.environment(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self.children.append(child)
        return child

    def end_children(self):
        for child in self.children:
            child.kill()
            child.wait()

    def logs(self):
        return read_logs(self.log_dir)

    def records(self, name=None):
        return [record for log in self.logs() for record in log.records if name in (None, record.name)]


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
