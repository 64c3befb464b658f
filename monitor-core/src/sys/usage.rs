//! What the kernel accounts to every thread, with no privilege.

use std::os::unix::fs::MetadataExt;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

use super::time::read_ns;

/// `getrusage` counts storage in blocks of this size.
const BLOCK_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub minor_faults: u64,
    pub major_faults: u64,
    pub sleeps: u64,
    pub preemptions: u64,
    /// Time in the kernel. It moves by the tick on most kernels.
    pub system_ns: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl Usage {
    pub fn of_thread() -> Self {
        Self::of(UsageWho::RUSAGE_THREAD)
    }

    /// Over all threads, those that have ended included.
    pub fn of_process() -> Self {
        Self::of(UsageWho::RUSAGE_SELF)
    }

    fn of(who: UsageWho) -> Self {
        let Ok(usage) = getrusage(who) else { return Self::default() };
        Self {
            minor_faults: usage.minor_page_faults() as u64,
            major_faults: usage.major_page_faults() as u64,
            sleeps: usage.voluntary_context_switches() as u64,
            preemptions: usage.involuntary_context_switches() as u64,
            system_ns: usage.system_time().num_microseconds() as u64 * 1000,
            read_bytes: usage.block_reads() as u64 * BLOCK_BYTES,
            written_bytes: usage.block_writes() as u64 * BLOCK_BYTES,
        }
    }

    pub fn faults(&self) -> u64 {
        self.minor_faults + self.major_faults
    }

    pub fn switches(&self) -> u64 {
        self.sleeps + self.preemptions
    }
}

pub fn thread_cpu_ns() -> u64 {
    read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU time of another thread of this process, or 0 if it has ended.
pub fn cpu_ns_of_thread(tid: u32) -> u64 {
    // As `pthread_getcpuclockid` makes it: the low bits say "one thread" and "the scheduler's count".
    read_ns(ClockId::from_raw(!(tid as i32) << 3 | 6))
}

pub fn process_cpu_ns() -> u64 {
    read_ns(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw() as u32
}

/// The number of this process's threads, or 0 if that is not known.
pub fn thread_count() -> u32 {
    // The folder has two links, and one more for each thread.
    std::fs::metadata("/proc/self/task").map_or(0, |folder| folder.nlink().saturating_sub(2) as u32)
}

pub fn current_core() -> Option<u16> {
    nix::sched::sched_getcpu().ok().and_then(|core| u16::try_from(core).ok())
}

/// The length of the scheduler's tick.
pub fn tick_ns() -> u64 {
    ClockId::CLOCK_MONOTONIC_COARSE.res().map_or(10_000_000, |tick| tick.num_nanoseconds() as u64)
}
