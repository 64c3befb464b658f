//! One thread's waits for the GIL.
//!
//! They begin and end while the thread holds the GIL's mutex, for which every other thread then waits. So only
//! clocks are read here, and the time is booked with the thread's next interval. A thread that has just been woken
//! finds nothing in the cache, so all that an ordinary wait touches lies together.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::shared_waits::{self, GENERATIONS};
use crate::clock::raw_ns;
use crate::sys::thread_slot::ThreadSlot;

static CURRENT: ThreadSlot<GilTimer> = ThreadSlot::empty();

/// Waits that have not been booked yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct GilWaits {
    pub length_ns: u64,
    /// By generation: for how much of that another thread collected, and which thread that was last.
    pub collected_ns: [u64; GENERATIONS],
    pub collectors: [u32; GENERATIONS],
}

/// Only its own thread writes it, so relaxed loads and stores are enough.
#[derive(Default)]
#[repr(C)]
pub struct GilTimer {
    /// 0 between waits.
    start_ns: AtomicU64,
    length_ns: AtomicU64,
    collected_at_start_ns: [AtomicU64; GENERATIONS],
    collected_ns: [AtomicU64; GENERATIONS],
    collectors: [AtomicU32; GENERATIONS],
}

/// This thread begins to wait for the GIL. Returns whether the end is wanted, which it is not on a thread that is
/// not monitored. Like [`gil_wait_ended`], it makes no system call, takes no lock and allocates nothing.
#[inline]
pub fn gil_wait_began() -> bool {
    CURRENT.get().map(|timer| timer.begin(raw_ns())).is_some()
}

#[inline]
pub fn gil_wait_ended() {
    CURRENT.get().inspect(|timer| timer.end(raw_ns()));
}

impl GilTimer {
    /// Has it time the calling thread's waits, until [`Self::stop`].
    pub fn start(self: &Arc<Self>) {
        CURRENT.set(Some(self));
    }

    pub fn stop(self: &Arc<Self>) {
        if CURRENT.get().is_some_and(|current| Arc::ptr_eq(&current, self)) {
            CURRENT.set(None);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.start_ns.load(Relaxed) > 0
    }

    #[inline]
    pub fn take(&self) -> GilWaits {
        if self.length_ns.load(Relaxed) == 0 {
            return GilWaits::default();
        }
        GilWaits {
            length_ns: self.length_ns.swap(0, Relaxed),
            collected_ns: self.collected_ns.each_ref().map(|ns| ns.swap(0, Relaxed)),
            collectors: self.collectors.each_ref().map(|tid| tid.load(Relaxed)),
        }
    }

    fn begin(&self, now_ns: u64) {
        self.start_ns.store(now_ns, Relaxed);
        for (kept, ns) in self.collected_at_start_ns.iter().zip(shared_waits::collected_ns(now_ns)) {
            kept.store(ns, Relaxed);
        }
    }

    fn end(&self, now_ns: u64) {
        let start_ns = self.start_ns.load(Relaxed);
        if start_ns == 0 {
            return;
        }
        self.start_ns.store(0, Relaxed);
        self.length_ns.store(self.length_ns.load(Relaxed) + now_ns.saturating_sub(start_ns), Relaxed);
        for (generation, ns) in shared_waits::collected_ns(now_ns).into_iter().enumerate() {
            if let grown_ns @ 1.. = ns.saturating_sub(self.collected_at_start_ns[generation].load(Relaxed)) {
                self.collected_ns[generation].fetch_add(grown_ns, Relaxed);
                self.collectors[generation].store(shared_waits::collector(generation), Relaxed);
            }
        }
    }
}
