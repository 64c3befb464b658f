//! Time on one thread that other threads wait for: a collection, and the autograd thread's device waits.
//!
//! Each value stands alone and is only a measurement, so relaxed access is enough.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// A sleeper that runs again this soon after the autograd thread's wait was woken by that thread.
const WOKEN_WITHIN_NS: u64 = 2_000_000;
const RUNNING: u64 = 1;
pub const GENERATIONS: usize = 3;

/// For each generation, a clock that runs during its collections, of which the GIL allows one at a time. Above
/// its lowest bit it holds its total while it stands, and the time at which it would have read 0 while it runs.
static COLLECTING: [AtomicU64; GENERATIONS] = [const { AtomicU64::new(0) }; GENERATIONS];
/// The thread that last collected each generation.
static COLLECTORS: [AtomicU32; GENERATIONS] = [const { AtomicU32::new(0) }; GENERATIONS];
static COLLECTION_START_NS: AtomicU64 = AtomicU64::new(0);
static AUTOGRAD_WAITED_NS: AtomicU64 = AtomicU64::new(0);
static AUTOGRAD_WAIT_ENDED_NS: AtomicU64 = AtomicU64::new(0);
/// Whether a monitored thread has waited for the device itself.
static DEVICE_HAS_USER: AtomicBool = AtomicBool::new(false);

/// Async-signal-safe.
pub fn reset() {
    COLLECTING.iter().for_each(|clock| clock.store(0, Relaxed));
    DEVICE_HAS_USER.store(false, Relaxed);
}

/// The time that each generation's collections have taken up to `now_ns`.
pub fn collected_ns(now_ns: u64) -> [u64; GENERATIONS] {
    COLLECTING.each_ref().map(|clock| match clock.load(Relaxed) {
        clock if clock & RUNNING == 0 => clock >> 1,
        clock => now_ns.saturating_sub(clock >> 1),
    })
}

pub fn begin_collection(generation: usize, now_ns: u64, tid: u32) {
    COLLECTORS[generation].store(tid, Relaxed);
    COLLECTION_START_NS.store(now_ns, Relaxed);
    let origin_ns = now_ns.saturating_sub(collected_ns(now_ns)[generation]);
    COLLECTING[generation].store(origin_ns << 1 | RUNNING, Relaxed);
}

pub fn end_collection(generation: usize, now_ns: u64) {
    COLLECTING[generation].store(collected_ns(now_ns)[generation] << 1, Relaxed);
}

pub fn collector(generation: usize) -> u32 {
    COLLECTORS[generation].load(Relaxed)
}

/// The thread that is collecting now, and since when.
pub fn running_collection() -> Option<(u32, u64)> {
    let generation = COLLECTING.iter().position(|clock| clock.load(Relaxed) & RUNNING != 0)?;
    Some((collector(generation), COLLECTION_START_NS.load(Relaxed)))
}

pub fn add_autograd_wait(length_ns: u64, now_ns: u64) {
    AUTOGRAD_WAITED_NS.fetch_add(length_ns, Relaxed);
    AUTOGRAD_WAIT_ENDED_NS.store(now_ns, Relaxed);
}

pub fn autograd_waited_ns() -> u64 {
    AUTOGRAD_WAITED_NS.load(Relaxed)
}

pub fn note_device_user() {
    DEVICE_HAS_USER.store(true, Relaxed);
}

/// Whether a thread that slept through the autograd thread's wait is taken for the caller of `backward()`.
/// A logger or a heartbeat sleeps then too, but it neither uses the device nor wakes with that thread.
pub fn is_in_backward(uses_device: bool, is_main: bool, awake_at_ns: u64) -> bool {
    uses_device
        || is_main && !DEVICE_HAS_USER.load(Relaxed)
        || awake_at_ns.abs_diff(AUTOGRAD_WAIT_ENDED_NS.load(Relaxed)) < WOKEN_WITHIN_NS
}
