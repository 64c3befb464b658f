"""Serves a slow FUSE file system while a command runs. Start it with `prefix`, in a mount namespace.

Every name in it is a file of zeros. The start of the name says what is slow: `slow-lookup`, `slow-read` or
`slow-fsync`. A name that starts with `fifo` is a named pipe.
"""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import funcmon

LOOKUP, FORGET, GETATTR, OPEN, READ, FSYNC, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 14, 15, 20, 26, 36, 42
SLOW = {LOOKUP: b"slow-lookup", READ: b"slow-read", FSYNC: b"slow-fsync"}
REQUEST = struct.Struct("IIQQ16x")
FILE_BYTES = 4096


def prefix(folder: Path, delay_s: float) -> list[str] | None:
    """The words to put before a command. None if this user cannot mount it."""
    for user in [], ["--map-root-user"]:
        words = ["unshare", *user, "--mount", sys.executable, __file__, str(folder), str(delay_s)]
        probe = subprocess.run([*words, "true"], capture_output=True, env={"PATH": os.environ["PATH"]})
        if probe.returncode == 0:
            return words
    return None


def attributes(node: int, name: bytes) -> bytes:
    kind = stat.S_IFDIR if node == 1 else stat.S_IFIFO if name.startswith(b"fifo") else stat.S_IFREG
    return struct.pack("QQ44xII20x", node, FILE_BYTES, kind | 0o777, 1)


def serve(device: int, delay_s: float) -> None:
    names = [b"", b"/"]
    while True:
        with funcmon.region("serve"):
            request = os.read(device, 1 << 17)
        _, operation, serial, node = REQUEST.unpack_from(request)
        if operation in (FORGET, BATCH_FORGET, INTERRUPT):
            continue
        if operation == LOOKUP:
            name = request[REQUEST.size :].split(b"\0")[0]
            names += [name] * (name not in names)
            node = names.index(name)
        if operation in SLOW and names[node].startswith(SLOW[operation]):
            time.sleep(delay_s)
        reply = {
            INIT: struct.pack("IIIIHHI40x", 7, 26, 0, 0, 0, 0, 4096),
            LOOKUP: struct.pack("Q32x", node) + attributes(node, names[node]),
            GETATTR: bytes(16) + attributes(node, names[node]),
            OPEN: bytes(16),
            READ: bytes(FILE_BYTES),
            FSYNC: b"",
        }.get(operation)
        error, reply = (-errno.ENOSYS, b"") if reply is None else (0, reply)
        os.write(device, struct.pack("IiQ", 16 + len(reply), error, serial) + reply)


def main(folder: str, delay_s: str, *command: str) -> int:
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"slow", os.fsencode(folder), b"fuse.slow", ctypes.c_ulong(0), options.encode()) != 0:
        raise OSError(ctypes.get_errno(), "cannot mount")
    threading.Thread(target=serve, args=(device, float(delay_s)), name="server", daemon=True).start()
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
