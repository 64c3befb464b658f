//! What one monitored thread and the sampler tell each other.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::gil::GilTimer;

/// Each figure has one writer and is only a measurement, so relaxed access is enough.
#[derive(Default)]
pub struct ThreadView {
    pub(super) gil: Arc<GilTimer>,
    waits_for_device: AtomicBool,
    interval_start_ns: AtomicU64,
    /// The time for which the sampler's looks stand, by the kind of sleep that they saw.
    storage_sleep_ns: AtomicU64,
    other_sleep_ns: AtomicU64,
}

/// The thread's side.
impl ThreadView {
    pub(super) fn set_waits_for_device(&self, waits: bool) {
        self.waits_for_device.store(waits, Relaxed);
    }

    pub(super) fn begin_interval(&self, now_ns: u64) {
        self.interval_start_ns.store(now_ns, Relaxed);
    }

    /// For storage, and for anything else.
    pub(super) fn sampled_sleep_ns(&self) -> (u64, u64) {
        (self.storage_sleep_ns.load(Relaxed), self.other_sleep_ns.load(Relaxed))
    }
}

/// The sampler's side.
impl ThreadView {
    pub fn waits_for_gil(&self) -> bool {
        self.gil.is_waiting()
    }

    pub fn waits_for_device(&self) -> bool {
        self.waits_for_device.load(Relaxed)
    }

    /// A look at `now_ns` stands for the `length_ns` before it, as far as those lie in the thread's present interval.
    pub fn add_sampled_sleep(&self, is_for_storage: bool, length_ns: u64, now_ns: u64) {
        let total_ns = if is_for_storage { &self.storage_sleep_ns } else { &self.other_sleep_ns };
        total_ns
            .fetch_add(length_ns.min(now_ns.saturating_sub(self.interval_start_ns.load(Relaxed))), Relaxed);
    }
}
