"""A log that cannot be written costs records, which are counted, and nothing else."""

import json
import sys
import time

import pytest
from support.logs import read_logs

PRELUDE = """
        import json, os, shutil, time, funcmon
        made = 0

        def record(name, calls):
            global made
            made += calls
            for _ in range(calls):
                with funcmon.region(name, 0):
                    pass

        def wait_for_logging():
            while True:
                before = funcmon.status()["dropped"]
                record("probe", 1)
                time.sleep(0.05)
                if funcmon.status()["dropped"] == before:
                    return

        def tell():
            funcmon.flush()
            print(json.dumps({"made": made, **funcmon.status()}))
"""


def check_accounts(job, result, warning):
    status = json.loads(result.stdout)
    (log,) = job.logs()
    assert status["dropped"] > 0
    assert len(log.records) + status["dropped"] == status["made"]
    assert log.dropped == status["dropped"]
    assert json.loads(job.funcmon("report", job.log_dir, "--json").stdout)["dropped"] == status["dropped"]
    assert len(result.stderr.splitlines()) == 1 and warning in result.stderr
    return log


def run_on_small_disk(job, unshare, source):
    script = job.write(PRELUDE + source)
    (job.folder / "disk").mkdir()
    shell = 'mount -t tmpfs -o size=256k none disk && "$0" "$1" && cp -r disk/logs logs'
    return job.execute(
        *unshare, "sh", "-c", shell, sys.executable, script, FUNCTION_MONITOR_LOG_PATH="disk/logs"
    )


def test_a_disk_that_stays_full(job, unshare):
    result = run_on_small_disk(job, unshare, "\n        record('r', 5000)\n        tell()")
    check_accounts(job, result, "free some space")


def test_logging_resumes_when_there_is_space_again(job, unshare):
    source = """
        with open("disk/ballast", "wb") as ballast:
            ballast.write(bytes(200_000))
        record("full", 2000)
        funcmon.flush()
        os.remove("disk/ballast")
        wait_for_logging()
        record("after", 100)
        tell()
    """
    log = check_accounts(job, run_on_small_disk(job, unshare, source), "free some space")
    assert len(job.records("after")) == 100 and log.totals["full"]["calls"] == 2000


def test_a_limit_on_file_size(job):
    source = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        record("r", 2000)
        tell()
    """
    check_accounts(job, job.run(PRELUDE + source), "ulimit -f")
    job.log_dir = job.folder / "direct"
    check_accounts(job, job.run(PRELUDE + source, FUNCMON_WRITE="direct"), "ulimit -f")


def test_a_limit_on_file_size_that_falls_below_the_header(job):
    source = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        record("before", 1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
        record("meanwhile", 10)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        tell()
    """
    check_accounts(job, job.run(PRELUDE + source, FUNCMON_WRITE="direct"), "ulimit -f")


def test_a_folder_that_is_deleted_and_then_cannot_be_made(job):
    source = """
        record("before", 100)
        funcmon.flush()
        os.rename("logs", "doomed")
        open("logs", "w").close()
        shutil.rmtree("doomed")
        record("meanwhile", 100)
        funcmon.flush()
        os.remove("logs")
        wait_for_logging()
        record("after", 100)
        tell()
    """
    log = check_accounts(job, job.run(PRELUDE + source), "deleted")
    assert len(job.records("after")) == 100 and log.totals["before"]["calls"] == 100


@pytest.mark.parametrize("write", ["background", "direct"])
def test_a_job_can_remove_the_logs_folder_and_logging_resumes_by_itself(job, write):
    source = """
        record("before", 100)
        funcmon.flush()
        (path,) = os.scandir("logs")
        removed_at = time.monotonic()
        os.remove(path)
        record("meanwhile", 10)
        time.sleep(0.1)
        left = os.listdir("logs")
        assert not left or time.monotonic() - removed_at > 0.5
        shutil.rmtree("logs", ignore_errors=True)
        while not os.path.exists(path):
            time.sleep(0.01)
        tell()
    """
    log = check_accounts(job, job.run(PRELUDE + source, FUNCMON_WRITE=write), "deleted")
    assert [record.name for record in log.records] == ["meanwhile"] * 10
    assert log.totals["meanwhile"]["calls"] == 10


@pytest.mark.parametrize("then", ["pass", "funcmon.status()", "funcmon.configure(log_dir='other')"])
def test_a_log_that_is_removed_after_switching_off_stays_removed(job, then):
    source = f"""
        record("before", 10)
        funcmon.configure(enabled=False)
        shutil.rmtree("logs")
        {then}
    """
    assert job.run(PRELUDE + source).stderr == "" and not job.log_dir.exists()


def test_a_write_that_blocks_drops_records_and_then_resumes(job, faults):
    source = """
        record("before", 10)
        funcmon.flush()
        open("blocked", "w").close()
        record("meanwhile", 100_000)
        assert funcmon.status()["dropped"] > 0
        os.remove("blocked")
        wait_for_logging()
        record("after", 10)
        tell()
    """
    result = job.run(PRELUDE + source, LD_PRELOAD=faults, BLOCK_WRITES_WHILE=job.folder / "blocked")
    check_accounts(job, result, "faster than the log")
    assert len(job.records("after")) == 10


def test_a_write_that_never_returns_holds_up_neither_forks_nor_the_exit(job, faults):
    (job.folder / "blocked").touch()
    source = """
        import warnings
        # From Python 3.12. A thread that is inside a write cannot be stopped.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        record("r", 100)
        for _ in range(100):
            os.fork() or os._exit(0)
            os.wait()
    """
    started = time.monotonic()
    result = job.run(PRELUDE + source, LD_PRELOAD=faults, BLOCK_WRITES_WHILE=job.folder / "blocked")
    assert time.monotonic() - started < 30
    assert len(result.stderr.splitlines()) == 1 and "does not return" in result.stderr


def test_only_the_first_flush_waits_long_for_a_write_that_never_returns(job, faults):
    (job.folder / "blocked").touch()
    source = """
        import signal
        signal.alarm(40)
        for _ in range(12):
            record("r", 1)
            funcmon.flush()
    """
    job.run(PRELUDE + source, LD_PRELOAD=faults, BLOCK_WRITES_WHILE=job.folder / "blocked")


def test_the_exit_waits_for_a_disk_that_is_slow_but_moves(job, faults):
    source = """
        open("slow", "w").close()
        record("r" * 1000, 1000)
    """
    result = job.run(PRELUDE + source, LD_PRELOAD=faults, SLOW_WRITES_WHILE=job.folder / "slow")
    assert len(job.records()) == 1000 and not result.stderr


def test_a_long_run_keeps_to_max_log_mb_with_whole_totals(job):
    source = """
        largest = 0
        for burst in range(40):
            for name in range(100):
                record(f"function{name}", 10)
            funcmon.flush()
            largest = max(largest, sum(entry.stat().st_size for entry in os.scandir("logs")))
        assert 2**19 < largest <= 2**20, largest
        tell()
    """
    status = json.loads(job.run(PRELUDE + source, FUNCMON_MAX_LOG_MB="1").stdout)
    (log,) = job.logs()
    starts = [record.start_ns for record in log.records]
    assert len(log.meta("header")) > 1 and starts == sorted(starts)
    assert len(starts) + status["dropped"] == 40_000
    report = json.loads(job.funcmon("report", job.log_dir, "--json").stdout)
    assert report["dropped"] == status["dropped"]
    assert [function["calls"] for function in report["functions"]] == [400] * 100


def test_two_containers_with_one_pid_have_separate_logs_and_spare_a_planted_link(job, unshare):
    victim = job.write("untouched", "victim")
    job.log_dir.mkdir()
    link = job.log_dir / "function_monitor_1.log"
    link.symlink_to(victim)
    for name in "first", "second":
        job.execute(
            *unshare, sys.executable, job.write(f"import funcmon\nwith funcmon.region({name!r}, 0): pass")
        )
    link.unlink()
    assert victim.read_text() == "untouched"
    found = [[(record.name, record.pid) for record in log.records] for log in read_logs(job.log_dir)]
    assert found == [[("first", 1)], [("second", 1)]]
