"""Programs without torch that mark their own functions. The argument chooses one."""

import argparse
import time

import cost
import funcmon


@funcmon.monitor
def walk(depth):
    if depth:
        walk(depth - 1)
        walk(depth - 1)
    else:
        time.sleep(0.002)


@funcmon.monitor
def append(number):
    if number % 10 == 9:
        with cost.measure():
            time.sleep(0.005)  # The buffer is full, and is sent.
    sum(range(5000))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("program", choices=["recursion", "every-tenth-call"])
if parser.parse_args().program == "recursion":
    # Healthy: every step walks the same tree.
    for _ in range(60):
        walk(4)
        funcmon.step()
else:
    for number in range(3300):
        append(number)
cost.report()
