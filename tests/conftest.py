import signal

import pytest
from support.jobs import Job


def pytest_configure():
    # `nohup` and a shell's `&` ignore signals that tests send. Children inherit that, but not a handler.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def job(tmp_path):
    """Runs scripts and commands in child processes that log to a folder of their own."""
    runner = Job(tmp_path)
    yield runner
    runner.end_children()
