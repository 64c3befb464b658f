//! The kernel's clocks and the CPU's own counter.

use nix::time::{ClockId, clock_gettime};
use nix::unistd::{SysconfVar, sysconf};

pub fn read_ns(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64)
}

/// The name that the kernel gives to the clock source behind [`cpu_ticks`].
pub const CPU_CLOCK_SOURCE: &str = if cfg!(target_arch = "x86_64") { "tsc" } else { "arch_sys_counter" };

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn cpu_ticks() -> u64 {
    // SAFETY: every x86-64 CPU has `rdtsc`, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn cpu_ticks() -> u64 {
    let ticks: u64;
    // SAFETY: Linux lets user space read the virtual counter, or emulates the read. It touches no memory.
    unsafe {
        std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags))
    };
    ticks
}

/// The unit of the times in `/proc`.
pub fn tick_ns() -> Option<u64> {
    Some(1_000_000_000 / sysconf(SysconfVar::CLK_TCK).ok()??.max(1) as u64)
}
