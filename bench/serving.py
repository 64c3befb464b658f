"""What a request to a small FastAPI model server pays, with its handler and two inner functions monitored.

A plain server and one under `funcmon run` take turns at requests. The interval is over several such pairs.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from own_threads import background_ns

SERVER = """
import sys, torch, uvicorn
from fastapi import FastAPI

torch.set_num_threads(1)
layers = [layer for _ in range(4) for layer in (torch.nn.Linear(128, 128), torch.nn.ReLU())]
model, app = torch.nn.Sequential(*layers).eval(), FastAPI()

def encode(text):
    return torch.tensor([[ord(letter) / 128 for letter in text.ljust(128)]])

def infer(inputs):
    with torch.inference_mode():
        return model(inputs)

@app.post("/predict")
{keyword} predict(request: dict):
    return dict(label=int(infer(encode(request["text"])).argmax()))

uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error", timeout_keep_alive=600)
"""
FUNCTIONS = [word for name in ("predict", "encode", "infer") for word in ("-f", f"__main__:{name}")]
BODY = json.dumps({"text": "Is this server any slower?"}).encode()


@contextlib.contextmanager
def server(keyword: str, monitored: bool) -> Iterator[tuple[http.client.HTTPConnection, int]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "server.py")
        script.write_text(SERVER.format(keyword=keyword))
        launcher = [Path(sys.executable).with_name("funcmon"), "run", "-o", folder, *FUNCTIONS, "--"]
        command = [*launcher * monitored, sys.executable, script, str(port)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            while not connection.sock and process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError):
                    time.sleep(0.1)
                    connection.connect()
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            try:
                yield connection, int(children[0]) if children else process.pid
            finally:
                connection.close()
                process.terminate()


def median_request_ns(connection: http.client.HTTPConnection, requests: int) -> float:
    times = []
    for _ in range(requests):
        start = time.perf_counter_ns()
        connection.request("POST", "/predict", BODY, {"Content-Type": "application/json"})
        assert b"label" in connection.getresponse().read()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times)


def measure_pair(keyword: str, turns: int) -> tuple[float, float, float]:
    """A plain request's ns, the ratio, and the background threads' share of a core."""
    # The hash seed alone moves a server by several percent, so a pair shares one.
    os.environ["PYTHONHASHSEED"] = str(random.randrange(1 << 32))
    with server(keyword, False) as (plain, _), server(keyword, True) as (monitored, pid):
        median_request_ns(plain, 300), median_request_ns(monitored, 300)
        before_ns, start_ns = background_ns(pid), time.perf_counter_ns()
        times = [(median_request_ns(plain, 15), median_request_ns(monitored, 15)) for _ in range(turns)]
        background = (background_ns(pid) - before_ns) / (time.perf_counter_ns() - start_ns)
    ratio = statistics.median(on / off for off, on in times)
    return statistics.median(off for off, _ in times), ratio, background


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=8)
    parser.add_argument("--turns", type=int, default=60)
    arguments = parser.parse_args()
    # Where the scheduler puts a server would matter more than funcmon does.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(f"{'A FastAPI request, at the median':36}{'plain':>9}{'added':>18}{'target':>8}{'background':>12}")
    for label, keyword in [("on the event loop", "async def"), ("in the thread pool", "def")]:
        plain, ratios, background = zip(
            *(measure_pair(keyword, arguments.turns) for _ in range(arguments.pairs))
        )
        error = 2.4 * statistics.stdev(ratios) / len(ratios) ** 0.5  # Student's 95% for eight pairs.
        added = f"{statistics.mean(ratios) - 1:+.1%} ± {error:.1%}"
        plain_us, share = statistics.mean(plain) / 1e3, statistics.mean(background)
        print(f"{label:36}{plain_us:6.0f} µs{added:>18}{'2%':>8}{share:12.2%}")


if __name__ == "__main__":
    main()
