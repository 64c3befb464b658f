"""Builds and calls small C libraries that stand in for a device's runtime, its driver and torch.

python -m support.stand_ins FOLDER COMPILER
"""

import ctypes
import os
import re
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

from support.jobs import wait_until

SOURCES = Path(__file__).parents[1] / "fixtures" / "stand_ins"
WAITING_CALLS, OTHER_CALLS = (
    re.findall(r"X\((\w+)\)", text) for text in (SOURCES / "calls.h").read_text().split("OTHER_CALLS")
)
LAZY = ["-Wl,-z,lazy,-z,relro"]
AT_LOAD = ["-Wl,-z,now,-z,relro"]
BINDINGS = {
    "lazy": LAZY,
    "at-load": AT_LOAD,
    "at-load-no-relro": ["-Wl,-z,now,-z,norelro"],
    "no-plt": ["-fno-plt", *LAZY],
    "no-plt-no-relro": ["-fno-plt", "-Wl,-z,norelro"],
}
ARGUMENTS = (1 << 40, -2, 3, 4 << 33, 5, 6, 7 << 50)

Mapping = namedtuple("Mapping", "start end rights path")


def build(folder, compiler="cc"):
    def library(name, source, *flags):
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        common = ["-shared", "-fPIC", "-fexceptions", "-pthread", f"-Wl,-soname,{path.name}"]
        subprocess.run([compiler, "-o", path, SOURCES / source, *common, *flags], check=True)
        return [path, "-Wl,-rpath,$ORIGIN"]

    versioned = "-Wl,--default-symver"
    first = library("libcudart.so.1", "runtime.c", "-DIDENTITY=1", versioned, "-ldl")
    second = library("libcudart.so.2", "runtime.c", "-DIDENTITY=2", versioned, "-ldl")
    for binding, flags in BINDINGS.items():
        library(f"lib{binding}.so", "client.c", *flags, *first)
    library("libsecond.so", "client.c", *LAZY, *second)
    for binding in ("lazy", "at-load"):
        library(
            f"libslow-{binding}.so", "client.c", "-DRELOCATION_TURNS=600000000", *BINDINGS[binding], *first
        )
        library(f"{binding}/libcuda.so.1", "driver.c", *BINDINGS[binding])
    library("libspinlock.so", "driver.c")


def load(name, mode=os.RTLD_LOCAL):
    """ctypes would bind every slot at once, and hold the GIL."""
    dlopen = ctypes.CDLL("libdl.so.2").dlopen
    dlopen.restype = ctypes.c_void_p
    path = os.path.join(os.environ["STAND_INS"], name)
    handle = dlopen(path.encode(), os.RTLD_LAZY | mode)
    assert handle, path
    library = ctypes.CDLL(path, handle=handle, use_errno=True)
    library._handle = handle
    return library


def unload(library):
    assert ctypes.CDLL("libdl.so.2").dlclose(ctypes.c_void_p(library._handle)) == 0


def call(client, name, ms=0, runtime=1):
    """Checks that the arguments and `errno` reach the right runtime, and that its answers come back."""
    function = getattr(client, f"call_{name}")
    function.argtypes, function.restype = [*[ctypes.c_long] * 8, ctypes.c_double], ctypes.c_long
    digest = sum(weight * value for weight, value in zip((1, 3, 5, 7, 11, 13, 17), ARGUMENTS))
    ctypes.set_errno(77)
    assert (function(ms, *ARGUMENTS, 20.5), ctypes.get_errno()) == (runtime + digest + 41, 78), name


def is_redirected(client, name="cudaFree", runtime=1):
    call(client, name, runtime=runtime)
    client.last_caller.restype = ctypes.c_char_p
    return b"_native" in client.last_caller()


def wait_until_redirected(client, runtime=1):
    wait_until(lambda: all(is_redirected(client, name, runtime) for name in WAITING_CALLS))


def mappings():
    rows = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    return [Mapping(*(int(at, 16) for at in row[0].split("-")), row[1], row[-1]) for row in rows]


if __name__ == "__main__":
    build(Path(sys.argv[1]), sys.argv[2])
