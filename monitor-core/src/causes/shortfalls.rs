//! What some thread could not have, although the process can.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Plain flags that publish nothing.
#[derive(Default)]
pub struct Shortfalls([AtomicBool; 3]);

#[derive(Clone, Copy)]
pub enum Shortfall {
    Counters,
    Ring,
    RunDelay,
}

impl Shortfalls {
    pub fn note(&self, shortfall: Shortfall) {
        self.0[shortfall as usize].store(true, Relaxed);
    }

    pub fn has(&self, shortfall: Shortfall) -> bool {
        self.0[shortfall as usize].load(Relaxed)
    }
}
