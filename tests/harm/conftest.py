import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    """A library to preload; see `faults.c`."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("faults.c"), "-ldl"], check=True
    )
    return library


@pytest.fixture(scope="session")
def unshare():
    """The start of a command that runs in mount and PID namespaces of its own."""
    for user in [], ["--map-root-user"]:
        command = ["unshare", *user, "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    pytest.skip("this user cannot make namespaces")
