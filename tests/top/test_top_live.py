"""`top` in a real terminal, which tmux provides."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support import simulated
from support.generated import MS, record, write_log
from support.jobs import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")

# It trains only on an order, so that no record scrolls away or is rotated out while the test looks for it.
TRAINING = """
    import select, sys, time, torch
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 64)
    sys.stdin.readline()
    import funcmon

    def train(wait=lambda: time.sleep(0.005)):
        with funcmon.region("step"):
            with funcmon.region("data"): wait()
            with funcmon.region("forward"): loss = model(torch.ones(8, 64)).sum()
            with funcmon.region("backward"): loss.backward()
        funcmon.step()

    for _ in range(20): train()
    while True:
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            with funcmon.region("idle"): pass
        order = sys.stdin.readline().strip()
        if order == "stall": train(lambda: time.sleep(1.1))
        if order == "hang": train(sys.stdin.readline)
        if order == "flood":
            for _ in range(300):
                with funcmon.region("flood", tags={"filler": "x" * 1000}): pass
        if order == "end": break
"""


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, job, socket):
        self.job, self.socket = job, socket
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", 110, "-y", 40, "PS1='ready> ' exec sh -i")
        self.sees("ready>")
        self.type("stty -g > before; echo history$((6 * 7))")
        self.sees("history42")

    def tmux(self, *words, status=0):
        return self.job.execute(
            "tmux", "-u", "-S", self.socket, *words, status=status, TMUX=None, SHELL="/bin/sh"
        ).stdout

    def type(self, line):
        self.tmux("send-keys", line, "Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def start_top(self, logs="logs"):
        """Gives its PID."""
        self.type(f"sh -c 'echo $$ > pid; exec funcmon top {logs}'")
        self.sees("q quit")
        return int((self.job.folder / "pid").read_text())

    def sees(self, pattern):
        screens = []

        def look():
            screens.append(self.tmux("capture-pane", "-p"))
            return re.search(pattern, screens[-1], re.MULTILINE)

        try:
            return wait_until(look, 90)
        except AssertionError:
            pytest.fail(f"no {pattern!r} in:\n{screens[-1]}")

    def assert_given_back(self, status):
        self.sees(r"history42[\s\S]*ready> ?\s*\Z")
        self.type("status=$?; stty -g > after; echo status=$status.")
        assert self.sees(r"status=(\d+)\.\s*ready> ?\s*\Z")[1] == str(status)
        assert self.tmux("display-message", "-p", "#{alternate_on} #{cursor_flag}").split() == ["0", "1"]
        assert (self.job.folder / "after").read_text() == (self.job.folder / "before").read_text()


@pytest.fixture
def terminal(job):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(job, Path(folder, "tmux"))
        yield terminal
        terminal.tmux("kill-server", status=None)


def order(child, word):
    child.stdin.write(f"{word}\n")
    child.stdin.flush()


def test_beside_a_live_pytorch_job(job, terminal):
    pytest.importorskip("torch")
    settings = {"FUNCMON_THRESHOLD_MS": 0, "FUNCMON_HANG_S": 0.5, "FUNCMON_MAX_LOG_MB": 1}
    first, second = (job.start(TRAINING, RANK=rank, **settings) for rank in range(2))
    terminal.start_top()
    terminal.sees("Waiting for a log in logs")
    order(first, "begin")
    terminal.sees(r"Running: 1 rank, step 20[\s\S]*^backward +20 +[\d.]+ ")
    order(first, "stall")
    stall = r"data +[\d.]+ s +[\d.]+ ms +blocked +rank 0 +20\b"
    terminal.sees(stall)

    terminal.tmux("resize-window", "-x", 50, "-y", 14)
    terminal.sees(r"\ARunning.*\n(.*\n){12} q quit")
    terminal.tmux("resize-window", "-x", 3, "-y", 2)
    terminal.sees(r"\ARun\n q\n")
    terminal.tmux("resize-window", "-x", 130, "-y", 45)
    terminal.sees(rf"─{{115}}[\s\S]*{stall}")

    for calls in ("300", "600", "900", "1,200", "1,500"):
        order(first, "flood")
        terminal.sees(rf"^flood +{calls} ")
    assert list(job.log_dir.glob("*.log.2")) and job.logs()[0].dropped > 0
    terminal.sees("dropped or rotated out")

    order(second, "begin")
    terminal.sees("Running: 2 ranks")
    order(second, "hang")
    terminal.sees(r"Open regions.*\n.*\ndata +rank 1 +[\d.]+ m?s +20 +step")
    order(second, "go on")
    terminal.sees(r"\A(?![\s\S]*Open regions)Running")
    for child in (first, second):
        order(child, "end")
    terminal.sees("Finished: 2 ranks")
    terminal.press("q")
    terminal.assert_given_back(0)


def test_keys_and_every_way_out(job, terminal):
    names = [f"f{n:02}\x1b[2J" for n in range(60)]
    write_log(
        job.log_dir / "a.log", [record(name, 100 * n * MS, (n + 1) * MS) for n, name in enumerate(names)]
    )
    terminal.start_top()
    terminal.sees(r"1-\d+ of 60\n.*\nf59\\u\{1b\}\[2J")
    terminal.press("PageDown")
    terminal.sees(r"11-\d+ of 60\n.*\nf49")
    terminal.press("ssss")
    terminal.sees(r" 1-\d+ of 60\n.*\nf00")
    terminal.press("Space")
    terminal.sees("PAUSED")
    terminal.press("C-z")
    terminal.assert_given_back(128 + signal.SIGTSTP)
    terminal.type("fg")
    terminal.sees("f00")
    terminal.press("C-c")
    terminal.assert_given_back(0)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        os.kill(terminal.start_top(), number)
        terminal.assert_given_back(128 + number)
    terminal.type("funcmon top before")
    terminal.sees("is no log")
    terminal.assert_given_back(1)

    stat = Path(f"/proc/{terminal.start_top()}/stat")
    terminal.tmux("kill-server")
    wait_until(lambda: not stat.exists() or " Z " in job.execute("cat", stat, status=None).stdout)


def test_the_ends_of_long_logs_show_the_straggler_of_the_moment(job, terminal):
    def delay(rank, step, function):
        late = 1 if step < 100 else 2 if step > 1700 else None
        return {"cpu": 40} if (rank, function) == (late, simulated.FORWARD) else {}

    simulated.write_job(job.log_dir, ranks=4, steps=2400, delay=delay)
    terminal.start_top()
    ranks = terminal.sees(r"Slowest ranks.*\n.*\n((.+\n)+)\n")[1]
    assert [line.split()[:3] for line in ranks.splitlines()] == [["2", simulated.FORWARD, "cpu"]]
    terminal.sees("The latest recorded calls only")
