"""Profiles that are cut short, from another run, of an unknown kind, or past a limit."""

import gzip
import json
import zipfile

import pytest
from support.generated import EPOCH_NS, MS, preamble, record, write_log
from support.profiles import FIXTURES, event, kernel, report, write_ascend_database, write_torch
from support.traces import convert, of_category, read_events

EVENTS = [event("op", MS, MS), *(kernel(n * 10_000 + MS, 5_000, f"k{n}") for n in range(2000))]


@pytest.fixture(autouse=True)
def log(job):
    return write_log(job.log_dir / "a.log", preamble(), record("step", MS, 50 * MS))


def refusal(job, profile, logs="logs"):
    """Both commands fail with the same single line, and write nothing."""
    said = [job.funcmon(command, logs, "--with", profile, status=1) for command in ("convert", "report")]
    assert said[0].stderr == said[1].stderr and said[0].stderr.count("\n") == 1 and said[1].stdout == ""
    assert not (job.folder / "trace.json").exists()
    return said[0].stderr


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_profile_is_shown_up_to_the_cut_and_gives_no_idle_time(job, pack):
    profile = write_torch(job.folder / "p", EVENTS)
    data = pack(profile.read_bytes())
    profile.write_bytes(data[: len(data) // 2])
    events, said = convert(job, "logs", "--with", profile)
    assert "is cut short" in said and 500 < len(of_category(events, "kernel")) < 1500
    answer = report(job, "logs", "--with", profile)
    assert (
        answer["device_idle"] == {"total_ms": None, "by_region": []} and "cut short" in answer["warnings"][0]
    )


def test_a_cut_that_takes_the_base_time_or_damages_a_database_is_refused(job):
    text = json.dumps({"traceEvents": EVENTS, "baseTimeNanoseconds": EPOCH_NS})
    assert "cut short before its baseTimeNanoseconds" in refusal(job, write_log(job.folder / "p", text[:-5]))
    assert "cut short before its first event" in refusal(job, write_log(job.folder / "p", text[:30]))
    database = write_ascend_database(job.folder / "p.db", 100, [(EPOCH_NS + n, 1) for n in range(2000)], [])
    database.write_bytes(database.read_bytes()[:30_000])
    assert "cut short or damaged" in refusal(job, database)


def test_a_profile_of_another_run_is_refused_or_in_a_folder_skipped(job):
    other = write_torch(job.folder / "profiles" / "old.json", EVENTS, EPOCH_NS - 3600 * 10**9)
    said = refusal(job, other)
    assert "does not overlap the logs in time" in said and "11:00:00.001" in said and "12:00:00.051" in said
    assert "another run" in refusal(job, "profiles")
    assert "no zone brings them together" in refusal(
        job, FIXTURES / "h100_pair", FIXTURES / "original-logs" / "torch_pair"
    )
    other_rank = write_torch(job.folder / "p", [event("op", MS, MS, pid=5)], distributedInfo={"rank": 5})
    assert "rank 5, which no log is" in refusal(job, other_rank)

    write_torch(job.folder / "profiles" / "new.json", EVENTS)
    events, said = convert(job, "logs", "--with", "profiles")
    assert "skipped profiles/old.json" in said and len(of_category(events, "kernel")) == 2000
    _, said = convert(job, "logs", "--with", write_torch(job.folder / "p", [event("op", MS, MS, pid=5)]))
    assert "PID 5, which no log has" in said


def test_an_unknown_kind_is_told_what_it_seems_to_be(job, log):
    with zipfile.ZipFile(job.folder / "p.zip", "w") as archive:
        archive.writestr("p.json", "{}")
    (job.folder / "empty").mkdir()
    job.funcmon("convert", "logs", "-o", "own.json")
    files = {
        "p.zip": "zip archive",
        "empty": "holds no profile",
        "missing": "does not exist",
        "own.json": "a trace of logs",
        "/dev/null": "save it to a file",
        log: "a log, which goes before --with",
        write_log(job.folder / "a", ""): "empty",
        write_log(job.folder / "b", "hello\n"): "other text",
        write_log(job.folder / "c", '{"loss": [1, 2]}'): "no trace event",
        write_log(job.folder / "d", "\x17\x08Dtracing6"): "trace-cmd report",
        write_log(job.folder / "e", json.dumps(EVENTS)): "not on the epoch clock",
        write_log(job.folder / "f", "# tracer: nop\n"): "no event",
    }
    for path, expected in files.items():
        assert expected in refusal(job, path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_as_an_editor_saves_it_reads_the_same(job, encoding):
    profile = write_torch(job.folder / "p.json", EVENTS)
    clean, _ = convert(job, "logs", "--with", profile)
    profile.write_bytes(
        json.dumps(json.loads(profile.read_text()), indent=1).replace("\n", "\r\n").encode(encoding)
    )
    job.funcmon("convert", "logs", "--with", profile)
    assert read_events(job.folder / "trace.json") == clean


def test_past_a_limit_a_profile_is_refused_in_little_memory(job):
    start = b'{"traceEvents": [{"ph": "X", "args": '
    ftrace = b"# tracer: nop\n"
    files = {
        "nests deeper than the limit of 128": start + b"[" * 10**6,
        "value over the limit of 16 MiB": gzip.compress(start + b'"' + b"a" * (40 << 20), 1),
        "line over the limit of 16 MiB": gzip.compress(ftrace + b"a" * (40 << 20), 1),
        "more threads and streams than the limit": json.dumps(
            [event("", 1, tid=n) for n in range(100_002)]
        ).encode(),
    }
    for expected, data in files.items():
        (job.folder / "p").write_bytes(data)
        command = "ulimit -d 400000; funcmon convert logs --with p"
        assert expected in job.execute("sh", "-c", command, status=1, RAYON_NUM_THREADS=2).stderr


@pytest.mark.slow
def test_gzip_that_expands_too_far_is_refused(job):
    blank = gzip.compress((b" " * 50_000 + b"\n") * 200)
    (job.folder / "p").write_bytes(gzip.compress(b"# tracer: nop\n") + blank * 1000)
    assert "expands more than" in job.funcmon("convert", "logs", "--with", "p", status=1).stderr
