"""Standby, and `funcmon control`."""

import json
import os

import pytest
from support.jobs import wait_until

# Each line of input makes one call, and is answered with the status.
SERVER = """
    import json, sys, funcmon
    print("ready")
    for line in sys.stdin:
        with funcmon.region(line.strip()):
            pass
        funcmon.flush()
        print(json.dumps(funcmon.status()))
"""


def start(job, enabled):
    server = job.start(SERVER, ENABLE_FUNCTION_MONITOR=enabled, FUNCMON_THRESHOLD_MS="0")
    assert server.stdout.readline() == "ready\n"

    def call(name):
        print(name, file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    return call


def test_a_job_on_standby_records_only_while_it_is_switched_on(job):
    call = start(job, "standby")
    assert call("before")["standby"] and not job.log_dir.exists()
    job.funcmon("control", job.log_dir, "on", "events=page-faults")
    wait_until(lambda: call("waiting")["enabled"])
    call("during")
    job.funcmon("control", job.log_dir, "off")
    wait_until(lambda: not call("waiting")["enabled"])
    call("after")
    job.funcmon("control", job.log_dir, "on")
    wait_until(lambda: call("waiting")["enabled"])
    call("again")
    records = [record for record in job.records() if record.name != "waiting"]
    assert [record.name for record in records] == ["during", "again"]
    assert all("event-page-faults" in record.extra for record in records)


def test_a_later_process_ignores_earlier_commands(job):
    job.funcmon("control", job.log_dir, "on")
    call = start(job, "standby")
    job.funcmon("control", job.log_dir, "threshold_ms=0")
    witness = start(job, "on")
    witness("first")
    job.funcmon("control", job.log_dir, "events=page-faults")
    wait_until(lambda: witness("waiting")["events"])
    assert not call("late")["enabled"]


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ("treshold_ms=1", "did you mean threshold_ms?"),
        ("steps=6-5", "write 5-6"),
        ("log_dir=/tmp", "when the job starts"),
        ("start", "give on, off or KEY=VALUE"),
    ],
)
def test_a_bad_command_is_refused_whole(job, change, remedy):
    assert remedy in job.funcmon("control", job.log_dir, "on", change, status=2).stderr
    assert not job.log_dir.exists()


@pytest.mark.parametrize(
    ("text", "mode"), [("{torn", 0o644), ('[{"id":"1","settings":[["enabled","0"]]}]', 0o666)]
)
def test_a_file_that_is_broken_or_open_to_others_is_ignored(job, text, mode):
    call = start(job, "on")
    call("first")
    draft = job.folder / "draft"
    draft.write_text(text)
    draft.chmod(mode)
    os.rename(draft, job.log_dir / ".funcmon-control")
    wait_until(lambda: any("is ignored" in note for note in call("waiting")["notes"]))
    assert call("last")["enabled"]
