import pytest
from support.jobs import Job


@pytest.fixture
def job(tmp_path):
    """Runs scripts and commands in child processes that log to a folder of their own."""
    runner = Job(tmp_path)
    yield runner
    runner.end_children()
