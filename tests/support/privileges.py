"""Runs a command on a lower rung of the ladder of sources.

python tests/support/privileges.py as-is|no-capabilities|perf-denied|readv-denied|readv-kills COMMAND...
"""

import ctypes
import errno
import os
import platform
import struct
import sys

LEVELS = ("as-is", "no-capabilities", "perf-denied")
# These matter only to the reader of stacks.
MEMORY_LEVELS = ("readv-denied", "readv-kills")

PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 22, 24, 38
SECCOMP_MODE_FILTER, SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 2, 0x50000, 0x7FFF0000
SECCOMP_RET_KILL_PROCESS = 0x80000000
BPF_LOAD_WORD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
CAPABILITY_VERSION_3 = 0x20080522
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
PROCESS_VM_READV = {"x86_64": 310, "aarch64": 270}
# The first is what Docker's default profile does, and the last what systemd's `SystemCallFilter` does.
FILTERS = {
    "perf-denied": (PERF_EVENT_OPEN, SECCOMP_RET_ERRNO | errno.EPERM),
    "readv-denied": (PROCESS_VM_READV, SECCOMP_RET_ERRNO | errno.EPERM),
    "readv-kills": (PROCESS_VM_READV, SECCOMP_RET_KILL_PROCESS),
}

libc = ctypes.CDLL(None, use_errno=True)


def prefix(level):
    """The words to put before a command."""
    return [sys.executable, os.path.abspath(__file__), level]


def prctl(*arguments):
    return libc.prctl(*(ctypes.c_ulong(argument) for argument in (*arguments, 0, 0, 0, 0)[:5]))


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def drop_capabilities():
    # Without these two steps root would get them back at exec.
    for capability in range(64):
        prctl(PR_CAPBSET_DROP, capability)
    check(prctl(PR_SET_NO_NEW_PRIVS, 1))
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION_3, 0))
    check(libc.capset(header, ctypes.create_string_buffer(24)))


def install_filter(level):
    """Puts a seccomp filter on the calling thread, and on the threads that it starts."""
    numbers, answer = FILTERS[level]
    instructions = [
        (BPF_LOAD_WORD, 0, 0, 0),
        (BPF_JUMP_IF_EQUAL, 0, 1, numbers[platform.machine()]),
        (BPF_RETURN, 0, 0, answer),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program)))


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in LEVELS + MEMORY_LEVELS:
        sys.exit(__doc__)
    if sys.argv[1] != "as-is":
        drop_capabilities()
    if sys.argv[1] in FILTERS:
        install_filter(sys.argv[1])
    os.execvp(sys.argv[2], sys.argv[2:])
