"""What `top` opens with: the report's findings, and the step."""

import json

from support.generated import MS, record, write_log
from support.jobs import wait_until

# It takes steps until it gets a line, and then waits outside all calls.
LOOP = """
    import select, sys, time, funcmon
    with funcmon.region("main"):
        while not select.select([sys.stdin], [], [], 0)[0]:
            with funcmon.region("work"): time.sleep(0.005)
            funcmon.step()
    sys.stdin.readline()
    for _ in range(5):
        with funcmon.region("work"): time.sleep(0.005)
        funcmon.step()
    sys.stdin.readline()
"""


def test_it_opens_with_the_reports_findings_and_the_name_that_moved(job):
    lines, now = [], MS
    for step in range(300):
        for name, ms in (("load", 40 if step >= 240 else 2), ("forward", 10)):
            lines.append(record(name, now, ms * MS, {"blocked_ns": ms * MS, "step": step}))
            now += ms * MS + 1000
    write_log(job.log_dir / "a.log", lines)
    findings = [finding["text"] for finding in json.loads(job.funcmon("report", "--json").stdout)["findings"]]
    opening = job.funcmon("top", "--once").stdout.partition("\n\n")[0].splitlines()
    assert findings and findings[0].startswith(opening[1])
    assert opening[-2].startswith("A step takes: mean 19.6 ms, median 12.")
    assert "`load` moved most: 40.0 ms a step" in opening[-1]


def test_a_running_loop_is_no_hang_until_it_stops_taking_steps(job):
    child = job.start(LOOP, FUNCMON_HANG_S=1)

    def frame():
        return job.funcmon("top", "--once", status=None).stdout

    wait_until(lambda: "Open regions" in frame(), 60)
    running = frame()
    assert "hangs" not in running and "A step takes" in running
    child.stdin.write("stop\n")
    child.stdin.flush()
    wait_until(lambda: "The job hangs. Its loop stopped" in frame(), 60)
    assert "has stood still for at least" in frame()
