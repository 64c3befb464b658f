"""Waits for a real FUSE file system, which are not in state D."""

import sys

import pytest
from support import privileges, slow_fuse
from support.jobs import Job

CLIENT = """
    import ctypes, mmap, os, sys, threading, time, funcmon

    if sys.argv[1] == "not-dumpable":
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
    if sys.argv[1] == "no-wchan":
        # As on a kernel that cannot name its functions. It holds only in this mount namespace.
        wchan = f"/proc/self/task/{os.getpid()}/wchan".encode()
        assert ctypes.CDLL(None).mount(b"/dev/null", wchan, None, ctypes.c_ulong(4096), None) == 0
    os.symlink("the mount", "link")

    def opened(name):
        return os.open("the mount/" + name, os.O_RDWR)

    def timed(name, function, *arguments):
        with funcmon.region(name):
            function(*arguments)

    timed("read", os.read, opened("slow-read"), 1)
    timed("fsync", os.fsync, opened("slow-fsync"))
    timed("path", os.stat, "the mount/slow-lookup")
    timed("symlink", os.stat, "link/slow-lookup-2")
    timed("fault", mmap.mmap(opened("slow-read-2"), 4096, prot=mmap.PROT_READ).read_byte)

    fifo = opened("fifo")
    threading.Timer(0.5, os.write, (fifo, b"x")).start()
    timed("fifo", os.read, fifo, 1)
    timed("sleep", time.sleep, 0.5)
    opened("ends-the-servers-wait")
"""


def run_client(job, mode, level):
    (job.folder / "the mount").mkdir()
    mounted = slow_fuse.prefix(job.folder / "the mount", 0.5) or pytest.skip("this user cannot mount FUSE")
    client = [*privileges.prefix(level), sys.executable, job.write(CLIENT), mode]
    job.execute(*mounted, *client, FUNCMON_THRESHOLD_MS="0")
    return job


@pytest.fixture(scope="module", params=["dumpable", "not-dumpable"])
def run(request, tmp_path_factory):
    return run_client(Job(tmp_path_factory.mktemp("fuse")), request.param, "no-capabilities")


def assert_is_mostly(part, record):
    parts = record.parts_ms
    # Whatever else runs on this machine really does preempt the call.
    parts.pop("preempted", None)
    assert parts.get(part, 0) > max(100, 0.6 * sum(parts.values())), parts


@pytest.mark.parametrize("way", ["read", "fsync", "path", "symlink", "fault"])
def test_a_wait_for_fuse_is_io(run, way):
    assert_is_mostly("io", *run.records(way))


@pytest.mark.parametrize("name", ["fifo", "sleep", "serve"])
def test_other_sleeps_beside_it_are_not(run, name):
    assert_is_mostly("blocked", max(run.records(name), key=lambda record: record.duration_ns))


def test_without_wchan_the_mount_tells(job):
    run_client(job, "no-wchan", "as-is")
    for way in "read", "fsync", "path":
        assert_is_mostly("io", *job.records(way))
    # This shows that `wchan` was indeed of no use.
    assert_is_mostly("blocked", *job.records("fault"))
