//! What a thread keeps of one open region.

use crate::meter::Reading;
use crate::totals::Function;

#[derive(Default)]
pub(super) struct Slot {
    /// `None` while it is free, and for a region that began in the parent process.
    pub function: Option<&'static Function>,
    pub start_ns: u64,
    pub step: i64,
    /// Whether `reading` holds this region's starting values.
    pub measured: bool,
    /// Other calls may overtake it.
    pub suspendable: bool,
    pub waits_for_device: bool,
    pub reading: Reading,
}

impl Slot {
    /// The function of an open call that holds its thread until it ends.
    #[inline]
    pub fn synchronous_call(&self) -> Option<&'static Function> {
        self.function.filter(|_| !self.suspendable)
    }
}

/// The indices of the slots that have a bit in `mask`.
#[inline]
pub(super) fn indices(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(index)
    })
}
