"""Work of a known size, for monitored scripts."""

import mmap
import time


def fresh_memory(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def touch(pages):
    """Takes one page fault for each page."""
    with fresh_memory(pages) as memory:
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


def work(seconds):
    """Runs Python code for this much CPU time."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):
            pass
