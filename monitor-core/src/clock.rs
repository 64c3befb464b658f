//! `CLOCK_MONOTONIC_RAW` in nanoseconds, read from the CPU's own counter where the kernel does the same.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use log_format::meta::Anchor;
use nix::time::ClockId;

use crate::sys::time::{CPU_CLOCK_SOURCE, cpu_ticks, read_ns};

/// The counter is followed for at most this long before the kernel is asked again.
const LONGEST_WINDOW_NS: u64 = 4_000_000;
/// A window is at most this fraction of the time over which the rate was measured, which bounds its error.
const BASELINE_PER_WINDOW: u64 = 64;
/// A pair of readings that took longer was interrupted.
const LONGEST_PAIR_NS: u64 = 400;
/// A larger disagreement means that the counter jumped, as it may when a virtual machine is moved.
const JUMP_NS: u64 = 5_000;

/// Asks the kernel.
pub fn raw_ns() -> u64 {
    read_ns(ClockId::CLOCK_MONOTONIC_RAW)
}

/// Reads the three clocks at one moment, as nearly as a few tries allow.
pub fn anchor() -> Anchor {
    let attempt = || {
        let before = raw_ns();
        let epoch_ns = read_ns(ClockId::CLOCK_REALTIME);
        let monotonic_ns = read_ns(ClockId::CLOCK_MONOTONIC);
        let error_ns = (raw_ns() - before) / 2;
        Anchor { raw_ns: before + error_ns, epoch_ns, monotonic_ns, error_ns }
    };
    (0..4)
        .map(|_| attempt())
        .fold(attempt(), |best, next| if next.error_ns < best.error_ns { next } else { best })
}

#[derive(Clone, Copy, Default)]
struct ClockPair {
    ticks: u64,
    ns: u64,
}

/// One thread's clock. It never runs backwards, and needs no calibration before its first reading.
pub struct Clock {
    base: ClockPair,
    /// How many ticks past `base` may be converted without asking the kernel.
    window_ticks: u64,
    /// Nanoseconds per tick, times 2^32.
    rate: u64,
    /// The start of the baseline over which the rate is measured.
    origin: Option<ClockPair>,
    follows_counter: bool,
}

impl Default for Clock {
    fn default() -> Self {
        let follows_counter = kernel_uses_counter();
        Self { base: ClockPair::default(), window_ticks: 0, rate: 0, origin: None, follows_counter }
    }
}

impl Clock {
    #[inline(always)]
    pub fn now(&mut self) -> u64 {
        if !self.follows_counter {
            return raw_ns();
        }
        let elapsed = cpu_ticks().wrapping_sub(self.base.ticks);
        if elapsed < self.window_ticks { self.base.ns + ((elapsed * self.rate) >> 32) } else { self.sync() }
    }

    #[cold]
    fn sync(&mut self) -> u64 {
        let before = cpu_ticks();
        let ns = raw_ns();
        let spread = cpu_ticks().wrapping_sub(before);
        self.sync_to(ClockPair { ticks: before.wrapping_add(spread / 2), ns }, spread)
    }

    fn sync_to(&mut self, pair: ClockPair, spread_ticks: u64) -> u64 {
        let to_ns = |ticks: u64, rate: u64| ((u128::from(ticks) * u128::from(rate)) >> 32) as u64;
        let window_end = self.base.ns + to_ns(self.window_ticks, self.rate);
        let since_base = pair.ticks.wrapping_sub(self.base.ticks);
        let miss = self.base.ns.wrapping_add(to_ns(since_base, self.rate)).abs_diff(pair.ns);
        // The rate's own error grows with the time since the last sync.
        let jumped = self.window_ticks > 0 && miss > JUMP_NS + pair.ns.saturating_sub(self.base.ns) / 1000;
        self.base =
            ClockPair { ticks: pair.ticks, ns: if jumped { pair.ns } else { pair.ns.max(window_end) } };
        self.window_ticks = 0;

        // Until there is a rate, a tick is taken for a nanosecond.
        let spread_ns = if self.rate == 0 { spread_ticks } else { to_ns(spread_ticks, self.rate) };
        if spread_ns > LONGEST_PAIR_NS {
            return self.base.ns;
        }
        match self.origin {
            Some(origin) if !jumped && pair.ticks > origin.ticks && pair.ns > origin.ns + 100_000 => {
                let (ticks, ns) = (pair.ticks - origin.ticks, pair.ns - origin.ns);
                self.rate = (((u128::from(ns) << 32) / u128::from(ticks)) as u64).max(1);
                self.window_ticks = ((ns / BASELINE_PER_WINDOW).min(LONGEST_WINDOW_NS) << 32) / self.rate;
            }
            Some(origin) if !jumped && pair.ticks >= origin.ticks => {}
            _ => self.origin = Some(pair),
        }
        self.base.ns
    }
}

fn kernel_uses_counter() -> bool {
    // No lock, which a fork could leave held: a race only reads the file twice.
    static ANSWER: AtomicU8 = AtomicU8::new(0);
    if ANSWER.load(Relaxed) == 0 {
        let source =
            std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        ANSWER.store(1 + u8::from(source.is_ok_and(|name| name.trim() == CPU_CLOCK_SOURCE)), Relaxed);
    }
    ANSWER.load(Relaxed) == 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_kernel_and_never_runs_backwards() {
        let mut clock = Clock::default();
        let mut previous = 0;
        for _ in 0..200_000 {
            let (before, now, after) = (raw_ns(), clock.now(), raw_ns());
            assert!(before <= now + 1_000 && now <= after + 1_000, "{before} {now} {after}");
            assert!(now >= previous);
            previous = now;
        }
    }

    #[test]
    fn a_counter_that_jumps_is_measured_afresh() {
        let mut clock = Clock::default();
        let at = |ms: u64, jump: u64| ClockPair { ticks: ms * 2_000_000 + jump, ns: ms * 1_000_000 };
        clock.sync_to(at(1, 0), 10);
        clock.sync_to(at(100, 0), 10);
        assert_eq!(clock.rate, 1 << 31);
        assert_eq!(clock.sync_to(at(110, 1 << 40), 10), 110_000_000);
        assert_eq!(clock.window_ticks, 0);
        clock.sync_to(at(120, 1 << 40), 10);
        assert!(clock.rate == 1 << 31 && clock.window_ticks > 0);
    }
}
