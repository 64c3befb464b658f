//! The thread that takes the steps, where the writer can see it stop between two calls.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use log_format::record::decoded_name;
use log_format::steps::LoopState;

use crate::totals::Name;

/// It stands for one unbroken series of steps. The atomics publish nothing else.
pub(crate) struct LoopThread {
    pub tid: u32,
    name: Name,
    interrupted: AtomicBool,
    /// 0 while a call covers the time.
    gap_start_ns: AtomicU64,
}

impl LoopThread {
    pub fn new(tid: u32, name: Name) -> Self {
        Self { tid, name, interrupted: false.into(), gap_start_ns: 0.into() }
    }

    /// The step that is under way will not be measured.
    pub fn interrupt(&self) {
        self.interrupted.store(true, Relaxed);
    }

    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    #[inline]
    pub fn set_gap_start(&self, start_ns: Option<u64>) {
        self.gap_start_ns.store(start_ns.unwrap_or(0), Relaxed);
    }

    pub fn gap_start_ns(&self) -> Option<u64> {
        Some(self.gap_start_ns.load(Relaxed)).filter(|ns| *ns > 0 && !self.is_interrupted())
    }

    /// The loop has stopped if it is in a gap that began by `limit_ns`.
    pub fn position(&self, step: i64, at_ns: u64, limit_ns: u64) -> LoopState {
        let (thread, stopped_since_ns) =
            (decoded_name(&self.name), self.gap_start_ns().filter(|ns| *ns <= limit_ns));
        LoopState { at_ns, tid: self.tid, thread, step, stopped_since_ns, ..LoopState::default() }
    }
}
