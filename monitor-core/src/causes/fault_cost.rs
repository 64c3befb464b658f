//! Estimates the time that a call spent in page faults.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys::kernel_file::KernelFile;
use crate::sys::memory::{page_bytes, time_page_faults};
use crate::sys::usage::tick_ns;

/// Stands until the sampler has measured the cost.
const USUAL_FAULT_NS: u64 = 1_000;
const MEASURED_FAULTS: usize = 32;
/// One measurement can be half again too high, as when the core is slow at that moment. So there are several, and
/// the pause between them doubles.
const MEASUREMENTS: usize = 7;
const FIRST_PAUSE_NS: u64 = 50_000_000;
/// A fault can cost this many times as much when memory must be reclaimed, or fetched from a hypervisor.
const SLOWEST_FAULT: u64 = 16;

/// The atomics are measurements with one writer, so relaxed access is enough.
pub struct FaultCost {
    fault_ns: AtomicU64,
    grown_pages: AtomicU64,
    tick_ns: u64,
    pages_per_huge_page: u64,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    statm: Option<KernelFile>,
    resident_pages: Option<u64>,
    calibration: Calibration,
}

#[derive(Default)]
struct Calibration {
    /// Sorted.
    fault_ns: Vec<u64>,
    due_ns: u64,
}

impl Calibration {
    /// Measures if that is due, and then gives the median so far.
    fn advance(&mut self, now_ns: u64, measure: impl FnOnce() -> u64) -> Option<u64> {
        if now_ns < self.due_ns || self.fault_ns.len() == MEASUREMENTS {
            return None;
        }
        self.due_ns = now_ns + (FIRST_PAUSE_NS << self.fault_ns.len());
        self.fault_ns.push(measure());
        self.fault_ns.sort_unstable();
        Some(self.fault_ns[(self.fault_ns.len() - 1) / 2])
    }
}

fn measure_fault_ns() -> u64 {
    let mut times = time_page_faults(MEASURED_FAULTS);
    // The first ones find the caches cold.
    times.sort_unstable();
    times.get(times.len() / 4).copied().unwrap_or(USUAL_FAULT_NS)
}

impl FaultCost {
    pub fn new() -> Self {
        Self {
            fault_ns: USUAL_FAULT_NS.into(),
            grown_pages: 0.into(),
            tick_ns: tick_ns(),
            pages_per_huge_page: page_bytes() as u64 / 8,
            memory: Mutex::default(),
        }
    }

    /// The sum of the increases in the process's resident memory.
    pub fn grown_pages(&self) -> u64 {
        self.grown_pages.load(Relaxed)
    }

    /// The count times the cost is fair for small pages, and far too little for huge ones. The time in the
    /// kernel is right for both once it has moved by more than two ticks, but it has other system calls in it.
    pub fn estimate_ns(&self, faults: u64, system_ns: u64, grown_pages: u64) -> u64 {
        let fault_ns = self.fault_ns.load(Relaxed);
        if system_ns <= 2 * self.tick_ns {
            return (faults * fault_ns).min(3 * self.tick_ns);
        }
        let pages = grown_pages.clamp(faults, faults * self.pages_per_huge_page);
        system_ns.min((faults * SLOWEST_FAULT).max(pages * 2) * fault_ns)
    }

    pub fn poll(&self, now_ns: u64) {
        let Ok(mut memory) = self.memory.try_lock() else { return };
        if let Some(fault_ns) = memory.calibration.advance(now_ns, measure_fault_ns) {
            self.fault_ns.store(fault_ns, Relaxed);
            memory.statm = memory.statm.take().or_else(|| KernelFile::open("/proc/self/statm").ok());
        }
        let Some(statm) = &memory.statm else { return };
        let mut buffer = [0; 64];
        let Some(text) = statm.read_text(&mut buffer) else {
            memory.statm = KernelFile::open("/proc/self/statm").ok();
            return;
        };
        let resident = text.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
        if let Some((now, before)) = resident.zip(std::mem::replace(&mut memory.resident_pages, resident)) {
            self.grown_pages.fetch_add(now.saturating_sub(before), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_measurement_that_is_too_high_does_not_last() {
        let mut calibration = Calibration::default();
        let mut measured = [3_500, 2_000, 2_200, 900, 2_100, 9_000, 2_300].into_iter();
        let polls = (0..6_000).map(|poll| poll * 10_000_000);
        let costs: Vec<_> =
            polls.filter_map(|ns| calibration.advance(ns, || measured.next().unwrap())).collect();
        assert_eq!(costs, [3_500, 2_000, 2_200, 2_000, 2_100, 2_100, 2_200]);
    }

    #[test]
    fn time_in_the_kernel_counts_only_as_far_as_faults_can_explain_it() {
        let cost = FaultCost { tick_ns: 4_000_000, pages_per_huge_page: 512, ..FaultCost::new() };
        assert_eq!(cost.estimate_ns(3_000, 4_000_000, 3_000), 3_000_000);
        assert_eq!(cost.estimate_ns(30_000, 90_000_000, 0), 90_000_000);
        assert_eq!(cost.estimate_ns(64, 40_000_000, 64 * 512), 40_000_000, "huge pages");
        assert_eq!(cost.estimate_ns(64, 40_000_000, 0), 1_024_000, "other system calls");
        assert_eq!(cost.estimate_ns(0, 40_000_000, 1 << 20), 0, "another thread's memory");
    }
}
