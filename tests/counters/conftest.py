import sys

import pytest
from support import privileges
from support.jobs import REPOSITORY


@pytest.fixture
def count(job):
    """Runs a script that counts software events and records every call."""

    def run(source, level="as-is", **variables):
        defaults = {
            "FUNCMON_EVENTS": "page-faults,context-switches,task-clock",
            "FUNCMON_THRESHOLD_MS": 0,
            "PYTHONPATH": REPOSITORY / "tests",
        }
        script = job.write(source)
        return job.execute(*privileges.prefix(level), sys.executable, script, **{**defaults, **variables})

    return run


@pytest.fixture(params=privileges.LEVELS)
def level(request):
    return request.param
