//! The pages that the kernel shares with the owner of a perf event.
//!
//! A forked child does not inherit them. Whoever holds one checks [`forks`] before using it in a child.

use std::cell::Cell;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::memory::page_bytes;
use super::process::forks;

/// Room for 170 switches out and in. Rings are locked memory, of which an ordinary user has little.
const RING_BYTES: usize = 8 << 10;
const CAP_USER_RDPMC: u64 = 1 << 2;

struct PerfMapping {
    header: NonNull<perf_event_mmap_page>,
    bytes: usize,
    forks: u32,
}

impl PerfMapping {
    fn new(event: impl AsFd, bytes: usize) -> io::Result<Self> {
        let length = NonZeroUsize::new(bytes).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let start = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, event, 0) }?;
        Ok(Self { header: start.cast(), bytes, forks: forks() })
    }
}

impl Drop for PerfMapping {
    fn drop(&mut self) {
        if self.forks == forks() {
            // SAFETY: this process made the mapping, and nothing points into it any more.
            let _ = unsafe { munmap(self.header.cast(), self.bytes) };
        }
    }
}

/// The records that the kernel writes about one thread, which that thread reads.
pub struct Ring {
    mapping: PerfMapping,
    data_bytes: usize,
    tail: Cell<u64>,
}

impl Ring {
    pub(super) fn map(event: impl AsFd) -> io::Result<Self> {
        let data_bytes = RING_BYTES.max(page_bytes());
        let ring =
            Self { mapping: PerfMapping::new(event, page_bytes() + data_bytes)?, data_bytes, tail: 0.into() };
        // Takes the mapping's own page faults now, rather than inside a region.
        (0..data_bytes / 8).step_by(512).for_each(|index| _ = ring.word(index));
        ring.consume(0);
        Ok(ring)
    }

    #[inline(always)]
    pub fn unread_bytes(&self) -> usize {
        // SAFETY: the field is aligned and lives as long as `self`. The kernel stores it after the records.
        let head = unsafe { AtomicU64::from_ptr(&raw mut (*self.mapping.header.as_ptr()).data_head) };
        head.load(Acquire).wrapping_sub(self.tail.get()) as usize
    }

    pub fn capacity(&self) -> usize {
        self.data_bytes
    }

    /// The unread word at `index`.
    pub fn word(&self, index: usize) -> u64 {
        let offset = (self.tail.get() as usize + index * 8) & (self.data_bytes - 8);
        let data = self.mapping.bytes - self.data_bytes;
        // SAFETY: the data's size is a power of two, so the mask keeps the word aligned and inside it.
        unsafe { self.mapping.header.byte_add(data + offset).cast::<u64>().read_volatile() }
    }

    /// Gives the oldest `bytes` back to the kernel.
    pub fn consume(&self, bytes: usize) {
        self.tail.set(self.tail.get() + bytes as u64);
        // SAFETY: the field is aligned, writable and lives as long as `self`. The kernel only reads it.
        let tail = unsafe { AtomicU64::from_ptr(&raw mut (*self.mapping.header.as_ptr()).data_tail) };
        tail.store(self.tail.get(), Release);
    }
}

/// Lets the counted thread read a hardware counter with no system call.
pub struct CounterPage(PerfMapping);

// SAFETY: the mapping belongs to the process and is only read. Pages are made for a `Meter` alone, which
// stays on the counted thread.
unsafe impl Send for CounterPage {}
// SAFETY: as for `Send`.
unsafe impl Sync for CounterPage {}

impl CounterPage {
    pub(super) fn map(event: impl AsFd) -> Option<Self> {
        let mapping = PerfMapping::new(event, page_bytes()).ok()?;
        // SAFETY: the page is mapped, and the union's members are all plain bits.
        let capabilities =
            unsafe { (&raw const (*mapping.header.as_ptr()).__bindgen_anon_1.capabilities).read_volatile() };
        (capabilities & CAP_USER_RDPMC != 0).then_some(Self(mapping))
    }

    /// The count, and how long the event has gone without a counter. None while it has no counter.
    #[inline]
    pub fn read(&self) -> Option<(u64, u64)> {
        macro_rules! field {
            ($($name:ident).+) => {
                // SAFETY: the page is mapped. The kernel changes it only while this thread is interrupted.
                unsafe { (&raw const (*self.0.header.as_ptr()).$($name).+).read_volatile() }
            };
        }
        loop {
            let sequence = field!(lock);
            compiler_fence(SeqCst);
            if field!(__bindgen_anon_1.capabilities) & CAP_USER_RDPMC == 0 {
                return None;
            }
            let register = read_register(field!(index).checked_sub(1)?)?;
            let count = field!(offset).wrapping_add(sign_extend(register, field!(pmc_width)));
            let missed_ns = field!(time_enabled).wrapping_sub(field!(time_running));
            compiler_fence(SeqCst);
            if field!(lock) == sequence {
                return Some((count as u64, missed_ns));
            }
        }
    }
}

fn sign_extend(register: u64, width: u16) -> i64 {
    let unused = 64 - u32::from(width.clamp(1, 64));
    ((register << unused) as i64) >> unused
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn read_register(index: u32) -> Option<u64> {
    let (low, high): (u32, u32);
    // SAFETY: the kernel allows `rdpmc` while it maps a page with `cap_user_rdpmc`, and gave this index. It is
    // valid on any core that the thread moves to meanwhile, as a hybrid CPU's pages are never read.
    unsafe {
        std::arch::asm!("rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack, preserves_flags));
    }
    Some(u64::from(high) << 32 | u64::from(low))
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn read_register(index: u32) -> Option<u64> {
    macro_rules! read {
        ($($name:tt)+) => {{
            let value: u64;
            // SAFETY: the kernel lets this thread read the counter whose index it gave with `cap_user_rdpmc`,
            // on any core that it moves to meanwhile, as a hybrid CPU's pages are never read.
            unsafe { std::arch::asm!(concat!("mrs {}, ", $($name),+), out(reg) value, options(nostack, preserves_flags)) };
            Some(value)
        }};
    }
    // The register's name is part of the instruction.
    macro_rules! choose {
        ($($number:tt)+) => {
            match index {
                $($number => read!("pmevcntr" $number "_el0"),)+
                31 => read!("pmccntr_el0"),
                _ => None,
            }
        };
    }
    choose!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_register_is_signed_at_the_counter_width() {
        assert_eq!(sign_extend(0xffff_ffff_fffe, 48), -2);
        assert_eq!(sign_extend(0x1_7fff_ffff, 32), 0x7fff_ffff);
        assert_eq!(sign_extend(u64::MAX, 64), -1);
    }
}
