//! Trials with fresh memory, which leave the job's allocator alone.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use nix::time::ClockId;
use nix::unistd::{SysconfVar, sysconf};

use super::time::read_ns;

pub fn page_bytes() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |bytes| bytes as usize)
}

/// A trial with `malloc` would not do: once glibc has freed a large block, it keeps all of that size in its heap.
pub fn has_room_for(bytes: usize) -> bool {
    AnonymousMapping::new(bytes).is_some()
}

/// Takes one page fault for each of `pages` fresh pages, and gives the nanoseconds of each.
pub fn time_page_faults(pages: usize) -> Vec<u64> {
    let page = page_bytes();
    let Some(memory) = AnonymousMapping::new(pages * page) else { return Vec::new() };
    let touch = |index: usize| {
        let before = read_ns(ClockId::CLOCK_MONOTONIC_RAW);
        // SAFETY: the byte lies inside the mapping, which is writable.
        unsafe { memory.start.cast::<u8>().add(index * page).write_volatile(1) };
        read_ns(ClockId::CLOCK_MONOTONIC_RAW) - before
    };
    (0..pages).map(touch).collect()
}

struct AnonymousMapping {
    start: NonNull<c_void>,
    length: NonZeroUsize,
}

impl AnonymousMapping {
    fn new(bytes: usize) -> Option<Self> {
        let (length, access) = (NonZeroUsize::new(bytes)?, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let start = unsafe { mmap_anonymous(None, length, access, MapFlags::MAP_PRIVATE) }.ok()?;
        Some(Self { start, length })
    }
}

impl Drop for AnonymousMapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no pointer into it outlives `self`.
        let _ = unsafe { munmap(self.start, self.length.get()) };
    }
}
