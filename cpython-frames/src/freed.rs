//! Which code objects have been freed, and when.
//!
//! A new code object often gets the address of the last one, and so do its name and its line table. Only their
//! contents would tell the two apart, and reading those for each frame would cost more than the rest of a sample.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

const SLOT_BITS: u32 = 12;

/// Addresses share slots, so it may report a code object that is still there, but never misses one.
pub struct FreedCode {
    clock: AtomicU64,
    freed_at: [AtomicU64; 1 << SLOT_BITS],
}

impl FreedCode {
    #[expect(clippy::new_without_default, reason = "it is only of use in a static")]
    pub const fn new() -> Self {
        Self { clock: AtomicU64::new(0), freed_at: [const { AtomicU64::new(0) }; _] }
    }

    /// To be called both before and after each code object is freed, since it may be read in between.
    pub fn note(&self, code: usize) {
        self.slot(code).fetch_max(self.clock.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    pub(crate) fn now(&self) -> u64 {
        self.clock.load(SeqCst)
    }

    pub(crate) fn since(&self, moment: u64, code: usize) -> bool {
        self.now() != moment && self.slot(code).load(SeqCst) > moment
    }

    fn slot(&self, code: usize) -> &AtomicU64 {
        &self.freed_at[code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOT_BITS)]
    }
}
