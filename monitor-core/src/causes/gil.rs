//! One thread's waits for the GIL.
//!
//! They begin and end while the thread holds the GIL's mutex, for which every other thread then waits. So only
//! clocks are read here, and the time is booked with the thread's next interval.

use std::cell::Cell;

use super::shared_waits::{self, GENERATIONS};

/// Waits that have not been booked yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct GilWaits {
    pub length_ns: u64,
    /// By generation: for how much of that another thread collected, and which thread that was last.
    pub collected_ns: [u64; GENERATIONS],
    pub collectors: [u32; GENERATIONS],
}

#[derive(Default)]
pub struct GilTimer {
    /// The time, and the collectors' clocks, when the present wait began.
    start: Cell<Option<(u64, [u64; GENERATIONS])>>,
    waits: Cell<GilWaits>,
}

impl GilTimer {
    pub fn begin(&self, now_ns: u64) {
        self.start.set(Some((now_ns, shared_waits::collected_ns(now_ns))));
    }

    pub fn end(&self, now_ns: u64) {
        let Some((start_ns, before)) = self.start.take() else { return };
        let (mut waits, after) = (self.waits.get(), shared_waits::collected_ns(now_ns));
        waits.length_ns += now_ns.saturating_sub(start_ns);
        for generation in (0..GENERATIONS).filter(|generation| after[*generation] > before[*generation]) {
            waits.collected_ns[generation] += after[generation] - before[generation];
            waits.collectors[generation] = shared_waits::collector(generation);
        }
        self.waits.set(waits);
    }

    pub fn take(&self) -> GilWaits {
        self.waits.take()
    }
}
