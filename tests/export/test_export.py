import gzip
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import generated, simulated
from support.generated import MS, record, write_log
from support.jobs import BIN, REPOSITORY, wait_until
from support.sampled_run import ODD as ODD_FRAME
from support.sampled_run import SOCKET, write_odd_log, write_sampled_log

duckdb = pytest.importorskip("duckdb")

PAGE = (REPOSITORY / "docs/export.md").read_text(encoding="utf-8")
QUERIES = dict(re.findall(r"```sql\n-- (\w+)\n(.*?)```", PAGE, re.DOTALL))
ODD = "a b:c;%41 '\"\x1b[2J\n前向"

JOB = f"""
    import time, funcmon
    @funcmon.monitor
    def quick(): pass
    for step in range(30):
        with funcmon.region("work", tags={{"tokens": 512 << step % 2, {ODD!r}: {ODD!r}}}):
            time.sleep(0.002)
            for _ in range(50): quick()
            if step == 20: time.sleep(0.5)
        funcmon.step()
    try:
        with funcmon.region({ODD!r}, threshold_ms=0): raise KeyError
    except KeyError: pass
"""


def ask(folder, query):
    """Runs one of the page's queries, or any other, and gives dicts."""
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(f"SET file_search_path = '{folder}'; {QUERIES['views']}")
        result = database.execute(QUERIES.get(query, query))
        return [dict(zip([column[0] for column in result.description], row)) for row in result.fetchall()]


def export(job, logs, *options):
    job.funcmon("export", logs, "-o", "out", *options)
    return job.folder / "out"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def deliver(number, child):
    child.send_signal(number)
    wait_until(lambda: re.search(r"ShdPnd:\s0+\n", Path(f"/proc/{child.pid}/status").read_text()))


def assert_counts_are_the_reports(job, logs, out):
    report = {
        row["name"]: row for row in json.loads(job.funcmon("report", logs, "--json").stdout)["functions"]
    }
    rows = {row["name"]: row["n"] for row in ask(out, "SELECT name, count(*) AS n FROM calls GROUP BY name")}
    assert rows == {name: row["recorded"] for name, row in report.items() if row["recorded"]}
    totals = ask(out, "functions")
    assert len(totals) == len(report)
    for row in totals + ask(out, "percentiles"):
        theirs = report[row.pop("name")]
        # The report caps a percentile at the longest call.
        assert row == pytest.approx({key: theirs[key] for key in row}, rel=0.008 if "p50_ms" in row else 1e-9)


def test_duckdb_gets_the_reports_counts_and_every_field_of_a_real_job(job):
    job.run(JOB, RANK=2, FUNCMON_RUN_ID="r1")
    out = export(job, job.log_dir)
    assert_counts_are_the_reports(job, job.log_dir, out)
    rows = ask(out, "FROM calls")
    assert len(rows) == len(job.records())
    for row, logged in zip(rows, job.records()):
        fields = [row[key] for key in ("name", "rank", "pid", "tid", "step", "start_ns", "duration_ns")]
        ids = [logged.name, 2, logged.pid, logged.tid, logged.extra["step"]]
        assert fields == [*ids, logged.start_ns, logged.duration_ns]
        assert row["cpu_ns"] == logged.extra["cpu_ns"] and row["run_id"] == "r1"
    assert (rows[-1]["name"], rows[-1]["error"], rows[-1]["warm_up"]) == (ODD, "KeyError", True)
    assert rows[-2]["tags"] == {"tokens": "1024", ODD: ODD}
    assert abs(rows[-1]["epoch_ns"] / 1e9 - job.logs()[0].path.stat().st_mtime) < 10
    assert {(row["name"], row["cause"]): row["excess_ms"] for row in ask(out, "causes")}[
        "work", "blocked"
    ] > 400
    assert [row["tokens"] for row in ask(out, "tags")] == [512, 1024]
    assert ask(out, "SELECT calls, complete FROM totals WHERE name = 'quick'") == [
        {"calls": 1500, "complete": True}
    ]
    for table in ("calls", "steps", "totals"):
        assert all(f"`{column['column_name']}`" in PAGE for column in ask(out, f"DESCRIBE {table}"))


def test_each_step_is_a_row_of_steps_and_of_no_other_table(job):
    lines = generated.stepping_records(50, lambda step: {"gc": 80} if step == 30 else {}, rank=3)
    out = export(job, write_log(job.log_dir / "a.log", generated.preamble(3), lines))
    rows = ask(out, "FROM steps")
    assert [row["step"] for row in rows] == list(range(1, 51))
    assert all(a["start_ns"] + a["duration_ns"] == b["start_ns"] for a, b in zip(rows, rows[1:]))
    assert all(row["cpu_ns"] + row["gc_ns"] == row["duration_ns"] for row in rows)
    assert ask(out, "steps") == [
        {"rank": 3, "step": 30, "cause": "gc", "excess_ms": pytest.approx(80, abs=0.2), "unmonitored_ms": 82}
    ]
    assert ask(out, "SELECT name FROM calls UNION SELECT name FROM totals") == [{"name": "work"}]


def test_steps_that_only_the_records_number_have_no_parts(job):
    out = export(job, write_log(job.log_dir / "a.log", generated.training_records(100)))
    assert ask(out, "SELECT step, cpu_ns FROM steps") == [{"step": n, "cpu_ns": None} for n in range(1, 20)]


def test_samples_are_rows_of_stacks_and_the_pages_queries_name_the_lines(job):
    out = export(job, write_sampled_log(job.log_dir))
    assert [tuple(row.values()) for row in ask(out, "lines")] == [
        ("/job/model.py", 12, "forward", "cpu", None, 1000),
        ("/job/tracker.py", 41, "post", "blocked", SOCKET, 300),
        ("/job/model.py", 12, "forward", "gil", None, 100),
    ]
    sleep, gil, *rest = ask(out, "samples")
    stack = ["socket.py:700 (readinto)", "/job/tracker.py:41 (post)", "/job/train.py:80 (<module>)"]
    assert (sleep["step"], sleep["stack"], sleep["ms"]) == (30, stack, 300)
    assert (gil["step"], gil["holder_thread"], [row["ms"] for row in rest]) == (60, "tokeniser", [10, 10])
    assert [
        tuple(row.values())
        for row in ask(out, "SELECT step, file, line, waiting_on FROM calls WHERE line > 0")
    ] == [
        (30, "/job/tracker.py", 41, SOCKET),
        (60, "/job/prep.py", 7, None),
    ]
    holders = ask(out, "SELECT holder_tid AS tid, holder_stack AS stack FROM stacks WHERE NOT baseline")
    assert [row["tid"] for row in holders] == [None, None, 7, None]
    assert [row["stack"] for row in holders][1:3] == [
        [],
        ["/job/prep.py:7 (tokenise)", "threading.py:9 (run)"],
    ]


def test_odd_frames_are_exported_as_they_are(job):
    write_odd_log(job.log_dir)
    query = "SELECT DISTINCT function, waiting_on FROM stacks WHERE state = 'blocked'"
    assert ask(export(job, job.log_dir), query) == [{"function": ODD_FRAME, "waiting_on": ODD_FRAME}]


def test_the_originals_logs(job):
    logs = REPOSITORY / "tests/fixtures/original-logs"
    out = export(job, logs)
    assert_counts_are_the_reports(job, logs, out)
    assert ask(out, "SELECT DISTINCT step, epoch_ns, cpu_ns FROM calls") == [
        dict.fromkeys(["step", "epoch_ns", "cpu_ns"])
    ]
    assert ask(out, "FROM steps") == []


@pytest.mark.parametrize("guilty", [None, 11])
def test_nodes_share_a_folder_and_the_pages_query_finds_the_straggler(job, guilty):
    def delay(rank, step, function):
        return {"cpu": 12} if (rank, function) == (guilty, simulated.FORWARD) else {}

    simulated.write_job(job.log_dir, ranks=24, steps=30, delay=delay)
    nodes = [
        subprocess.Popen([BIN / "funcmon", "export", node, "-o", job.folder / "out"])
        for node in job.log_dir.iterdir()
    ]
    assert [node.wait() for node in nodes] == [0, 0, 0]
    out = job.folder / "out"
    assert_counts_are_the_reports(job, job.log_dir, out)
    found = [(row["rank"], row["name"]) for row in ask(out, "stragglers")]
    assert found == ([] if guilty is None else [(guilty, simulated.FORWARD)])


@pytest.mark.parametrize("header", ["", generated.preamble()], ids=["bare", "header"])
def test_a_log_that_grew_or_was_packed_replaces_its_export(job, header):
    log = write_log(job.log_dir / "a.log", header, generated.training_records(100))
    export(job, log)
    packed = job.folder / "elsewhere.log.gz"
    packed.write_bytes(gzip.compress((header + "".join(generated.training_records(150))).encode()))
    assert ask(export(job, packed), "SELECT count(*) AS n FROM calls") == [{"n": 150}]


def test_rows_stay_whole_across_row_groups_and_repeated_keys(job):
    tag = "x" * 10_000
    lines = (record("f", n * MS, MS, {"tag-k": f"{n}{tag}", "event-a": n, "step": n}) for n in range(2000))
    twice = record("f", 5000 * MS, MS, {"tag-k": 1, "step": 0}).replace("tag-k:1", "tag-k:1;tag-k:2")
    out = export(job, write_log(job.log_dir / "a.log", lines, twice))
    whole = "events['a'] = step AND rtrim(tags['k'], 'x') = step::TEXT"
    assert ask(out, f"SELECT count(*) AS n FROM calls WHERE {whole}") == [{"n": 2000}]
    assert ask(out, "SELECT tags FROM calls WHERE events['a'] IS NULL") == [{"tags": {"k": "2"}}]
    assert ask(out, f"SELECT max(row_group_id) AS n FROM parquet_metadata('{out}/calls/*')")[0]["n"] > 0


def test_parts_that_exceed_their_call_are_null(job):
    lines = [record("f", n * MS, MS, {"cpu_ns": n * MS}) for n in (1, 5)]
    out = export(job, write_log(job.log_dir / "a.log", lines))
    assert ask(out, "SELECT cpu_ns FROM calls") == [{"cpu_ns": MS}, {"cpu_ns": None}]


def test_a_failure_or_an_interrupt_leaves_the_folder_as_it_was(job):
    small = write_log(job.log_dir / "a.log", generated.training_records(10))
    before = files(out := export(job, small))
    write_log(small, generated.training_records(20))
    large = write_log(job.log_dir / "b.log", generated.training_records(4000, pid=5))
    full = job.execute("sh", "-c", "ulimit -f 40; funcmon export logs -o out", status=1)
    assert "cannot write out" in full.stderr and "make room" in full.stderr
    assert files(out) == before

    # The export looks into a file before it replaces it. A pipe in its place holds it there for the signal.
    job.funcmon("export", large, "-o", "alone")
    [name] = os.listdir(job.folder / "alone/calls")
    os.mkfifo(pipe := out / "calls" / name)
    for number in (signal.SIGINT, signal.SIGTERM):
        child = subprocess.Popen([BIN / "funcmon", "export", job.log_dir, "-o", out], stderr=subprocess.PIPE)
        with pipe.open("wb") as held:
            assert list(out.glob(".funcmon-*"))
            deliver(number, child)
            held.write(b"PAR1")
        assert (child.communicate()[1], child.returncode) == (b"", -number)
        assert files(out) == before and sorted(os.listdir(out)) == ["calls", "stacks", "steps", "totals"]


def test_an_input_is_never_replaced(job):
    log = write_log(job.log_dir / "a.log", generated.training_records(10))
    text = log.read_text()
    assert "give a folder" in job.funcmon("export", log, "-o", log, status=1).stderr
    job.funcmon("export", log, "-o", "-", status=2)
    [place] = (export(job, log) / "calls").iterdir()
    place.write_text(text)
    assert "in the way" in job.funcmon("export", place, "-o", "out", status=1).stderr
    assert log.read_text() == place.read_text() == text


@pytest.mark.slow
def test_spark_reads_the_same_files(job):
    pytest.importorskip("pyspark")
    job.run(JOB)
    out = export(job, job.log_dir)
    script = f"""
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
folder = {str(out)!r}
{re.search(r"```python(.*?)```", PAGE, re.DOTALL)[1]}
assert ("work", "blocked") in [row[:2] for row in causes.collect()]
assert spark.sql("SELECT sum(calls) FROM totals").first()[0] == 1531
assert spark.sql("SELECT tags FROM calls WHERE name = 'work'").first()[0][{ODD!r}] == {ODD!r}
assert sum(spark.sql("SELECT histogram FROM totals WHERE name = 'quick'").first()[0].values()) == 1500
"""
    job.execute(sys.executable, "-c", script, SPARK_LOCAL_IP="127.0.0.1")
