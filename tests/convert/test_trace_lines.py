"""The lines behind slow calls and hangs, in a trace."""

import json
import re

from support import traces
from support.jobs import REPOSITORY
from support.sampled_run import SOCKET, write_hung_log, write_odd_log, write_sampled_log

PAGE = (REPOSITORY / "docs/traces.md").read_text(encoding="utf-8")
QUERY = next(query for query in re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL) if "args.where" in query)
POST = "/job/tracker.py:41 (post)"
STACK = f"socket.py:700 (readinto) ← {POST} ← /job/train.py:80 (<module>)"

JOB = """
    import time, funcmon
    def save(): time.sleep(0.4)
    def report(): time.sleep(0.6)
    for step in range(60):
        with funcmon.region("work"):
            time.sleep(0.003)
            if step == 20: save()
        if step == 40: report()
        funcmon.step()
"""


def named(events, category):
    return [event["args"] for event in traces.of_category(events, category) if "where" in event["args"]]


def test_slow_calls_and_their_marks_carry_the_culprit(job):
    write_sampled_log(job.log_dir)
    events, _ = traces.convert(job, job.log_dir)
    for category in ("function", "slow"):
        sleep, gil = named(events, category)
        assert (sleep["where"], sleep["stack"], sleep["waiting_on"]) == (POST, STACK, SOCKET)
        assert "holder" not in sleep and "waiting_on" not in gil
        assert (gil["holder"], gil["holder_where"]) == ("Thread 7 (tokeniser)", "/job/prep.py:7 (tokenise)")
    stacks = "select extract_arg(arg_set_id, 'args.stack') as stack from slice where dur = 310e6"
    lines, stacks = traces.perfetto(job.folder / "trace.json", QUERY, stacks)
    assert (lines[0], stacks) == ({"line": POST, "calls": 1, "ms": 310}, [{"stack": STACK}])


def test_every_rank_gets_its_lines(job):
    for rank in range(80):
        write_sampled_log(job.log_dir, rank=rank)
    events, _ = traces.convert(job, job.log_dir)
    assert {args["rankId"] for args in named(events, "function") if args["where"] == POST} == set(range(80))


def test_an_open_region_says_where_it_stands(job):
    write_hung_log(job.log_dir)
    [region] = named(traces.convert(job, job.log_dir)[0], "open")
    assert (region["where"], region["stack"], region["waiting_on"]) == (POST, STACK, SOCKET)


def test_odd_names_keep_to_both_viewers_rules(job):
    write_odd_log(job.log_dir)
    sleep, gil = named(traces.convert(job, job.log_dir)[0], "function")
    assert len(traces.check_perfetto(job.folder / "trace.json")) == 100
    texts = [sleep["where"], sleep["waiting_on"], gil["holder"], *sleep["stack"].split(" ← ")]
    assert len(texts) == 6 and all(text.isprintable() for text in texts)


def test_a_real_jobs_call_and_gap_have_the_reports_lines(job):
    job.run(JOB)
    events, _ = traces.convert(job, job.log_dir)
    assert any(args["where"].endswith(" (save)") for args in named(events, "function"))
    assert any(args["where"].endswith(" (report)") for args in named(events, "step"))
    report = json.loads(job.funcmon("report", job.log_dir, "--json").stdout)
    reported = [
        "{file}:{line} ({function})".format(**it["where"]) for it in report["slow_calls"] if it["where"]
    ]
    traced = [args["where"] for category in ("function", "step") for args in named(events, category)]
    assert sorted(traced) == sorted(reported)
    folded = job.funcmon("stacks", job.log_dir).stdout
    assert " (save);[blocked" in folded and " (report);[blocked" in folded and "funcmon/" not in folded
