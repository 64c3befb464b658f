//! What was counted during one call.

/// The most events that are counted at once.
pub const MAX_EVENTS: usize = 16;

/// Counts by the event's position in the plan. One that could not be counted is absent, never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    values: [u64; MAX_EVENTS],
    counted: u16,
    estimated: u16,
}

impl Counts {
    #[inline]
    pub fn set(&mut self, event: usize, value: u64) {
        self.values[event] = value;
        self.counted |= 1 << event;
    }

    /// Sets a count that was scaled up from the part of the call in which its counter ran.
    pub fn set_estimate(&mut self, event: usize, value: u64) {
        self.set(event, value);
        self.estimated |= 1 << event;
    }

    #[inline]
    pub fn get(&self, event: usize) -> Option<u64> {
        (self.counted & (1 << event) != 0).then(|| self.values[event])
    }

    pub fn is_estimate(&self, event: usize) -> bool {
        self.estimated & (1 << event) != 0
    }

    /// Adds a later stretch of the same call. An event stays only if both stretches counted it.
    pub fn add(&mut self, later: &Self) {
        self.values.iter_mut().zip(later.values).for_each(|(sum, value)| *sum = sum.saturating_add(value));
        self.counted &= later.counted;
        self.estimated |= later.estimated;
    }
}
