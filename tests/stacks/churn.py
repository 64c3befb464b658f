"""Reads the stacks of threads that never stand still, and counts those that no thread could have had.

python tests/stacks/churn.py SECONDS

It prints, for each kind of work, the reads, those that gave no stack, and the impossible stacks. In this file a
line that calls a function has that function's name in it, which is how an impossible stack is told.
"""

import asyncio
import collections
import json
import linecache
import os
import re
import sys
import threading
import time
import warnings

import funcmon

READS_PER_TURN = 200
MADE = re.compile(r"<made (\d+)>")
going = True
made = 0


def left():
    return 1


def right(a=1, b=2, c=3):
    return [a, b, c, left()]


def tiny_calls():
    while going:
        left()
        right()


def down(depth):
    if depth:
        return over(depth - 1)
    return left()


def over(depth):
    return next(map(down, [depth]))


def recursion():
    while going:
        for depth in 1, 30, 3, 150:
            down(depth)


def numbers():
    for _ in range(5):
        yield left()
        yield right()


def relay():
    yield from numbers()


def generators():
    while going:
        sum(relay())
        [right() for _ in range(3)]  # listcomp
        sum(left() for _ in range(3))  # genexpr


async def pause():
    right()
    await asyncio.sleep(0)


async def task():
    while going:
        await pause()


def coroutines():
    asyncio.run(task())


class Thing:
    def __init__(self):
        self.number = left()

    @property
    def value(self):
        return fail()


def fail():
    raise KeyError


def objects():
    while going:
        thing = Thing()  # __init__
        try:
            thing.value  # noqa: B018
        except KeyError:
            right()


def spin():
    for _ in range(2000):
        pass


def new_code():
    """Each function is freed before the next is made, so it and its names get the same addresses."""
    global made
    while going:
        made += 1
        source = "\n" * (made % 7) + f"def made_{made:09}(): spin()\nmade_{made:09}()"
        names = {"spin": spin}
        exec(compile(source, f"<made {made:09}>", "exec"), names)  # module
        names.clear()


def short_threads():
    while going:
        threads = [threading.Thread(target=spin) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def forks():
    while going:
        child = os.fork()
        if child == 0:
            os._exit(read_own_stack())
        if os.waitpid(child, 0)[1] != 0:
            os._exit(1)


def read_own_stack():
    reader, tid = funcmon._native.StackReader(), os.getpid()
    functions = [function for *_, function in reader.read(tid) or []]
    return int(functions[:2] != ["read_own_stack", "forks"] or reader.threads() != [tid])


WORK = tiny_calls, recursion, generators, coroutines, objects, new_code, short_threads, forks


def is_possible(stack, oldest_made):
    if stack and stack[-1][2] != "_bootstrap":
        return False
    for (file, line, function), callee in zip(stack, [None, *stack]):
        if match := MADE.fullmatch(file):
            number = int(match[1])
            first, name = number % 7 + 1, f"made_{number:09}"
            # The module's first line makes the function, and its second calls it.
            calls = {(name, first): "spin", ("<module>", first + 1): name, ("<module>", first): None}
            if number < oldest_made or (callee and calls.get((function, line)) != callee[2]):
                return False
            if line and (function, line) not in calls and (function, line) != ("<module>", 1):
                return False
        # A library's Python code is called under other names, and by the collector.
        elif file == __file__ and callee and (callee[0] == __file__ or MADE.fullmatch(callee[0])):
            if callee[2].strip("<>") not in linecache.getline(file, line):
                return False
    return True


def turn(reader, work, counts):
    global going
    going = True
    thread = threading.Thread(target=work)
    thread.start()
    oldest_made = made
    stacks = [stack for stack, _ in reader.sample(thread.native_id, READS_PER_TURN, 0.00002)]
    others = [reader.read(tid) for tid in reader.threads() if tid != os.getpid()]
    counts["wrong names"] += reader.thread_name(thread.native_id) not in (thread.name, kernel_name())
    going = False
    thread.join()
    counts["reads"] += len(stacks)
    counts["no stack"] += stacks.count(None)
    for stack in filter(None, stacks + others):
        if not is_possible(stack, oldest_made):
            counts["impossible"] += 1
            print(work.__name__, stack[:4], file=sys.stderr)


def kernel_name():
    with open("/proc/self/comm") as file:
        return file.read().strip()


def main(seconds):
    warnings.simplefilter("ignore", DeprecationWarning)  # Of forks with threads.
    funcmon.configure(enabled="standby")
    reader, end = funcmon._native.StackReader(), time.monotonic() + seconds
    counts = {work.__name__: collections.Counter(impossible=0) for work in WORK}
    while time.monotonic() < end:
        for work in WORK:
            turn(reader, work, counts[work.__name__])
    print(json.dumps(counts, indent=1))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(float(sys.argv[1]))
