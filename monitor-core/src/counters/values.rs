//! The values of perf events at one moment, and the counts between two such moments.

use log_format::{Counts, MAX_EVENTS};

/// The groups of a hybrid CPU's units are read one after another, so their times disagree by this much.
const HYBRID_SLACK_NS: i64 = 5_000;
/// A counter that ran for a smaller fraction of a call has seen little but its own reading.
const LARGEST_SCALE: u128 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterValue {
    pub value: u64,
    /// How long the event has gone without a counter.
    pub missed_ns: i64,
    /// How long it has had one. A read from user space does not tell.
    pub running_ns: Option<u64>,
}

/// By the event's position in the plan. Each mask has a bit for each event.
#[derive(Clone, Debug, Default)]
pub struct CounterValues {
    values: [CounterValue; MAX_EVENTS],
    read: u16,
    failed: u16,
    hybrid: u16,
}

impl CounterValues {
    #[inline]
    pub fn clear(&mut self) {
        (self.read, self.failed, self.hybrid) = (0, 0, 0);
    }

    /// Adds one thread's sample, or its sample on the first type of core.
    #[inline]
    pub fn add(&mut self, event: usize, sample: CounterValue) {
        let sum = &mut self.values[event];
        if self.read & 1 << event == 0 {
            *sum = sample;
        } else {
            sum.value = sum.value.wrapping_add(sample.value);
            sum.missed_ns += sample.missed_ns;
            sum.running_ns = sum.running_ns.zip(sample.running_ns).map(|(a, b)| a + b);
        }
        self.read |= 1 << event;
    }

    /// Adds the sample on a further type of core. It ran while the first type's event could not.
    pub fn add_core_type(&mut self, event: usize, sample: CounterValue) {
        self.add(event, CounterValue { missed_ns: -(sample.running_ns.unwrap_or(0) as i64), ..sample });
        self.hybrid |= 1 << event;
    }

    pub fn fail(&mut self, event: usize) {
        self.failed |= 1 << event;
    }

    /// Takes the counts of `other` out of these.
    pub fn deduct(&mut self, other: &Self) {
        for event in events(other.usable()) {
            self.values[event].value = self.values[event].value.wrapping_sub(other.values[event].value);
        }
        self.failed |= other.failed;
    }

    /// Sets the counts since `start`. `on_core_ns` is how long the thread ran meanwhile.
    pub fn count_since(&self, start: &Self, on_core_ns: u64, counts: &mut Counts) {
        for event in events(self.usable() & start.usable()) {
            let (start, end) = (start.values[event], self.values[event]);
            let value = (end.value.wrapping_sub(start.value) as i64).max(0) as u64;
            let missed_ns = (end.missed_ns - start.missed_ns).max(0);
            let running_ns =
                end.running_ns.zip(start.running_ns).map(|(end, start)| end.saturating_sub(start));
            let slack_ns = if self.hybrid & 1 << event == 0 { 0 } else { HYBRID_SLACK_NS };
            if missed_ns == 0 || missed_ns <= slack_ns && running_ns != Some(0) {
                counts.set(event, value);
                continue;
            }
            let running_ns = u128::from(running_ns.unwrap_or(on_core_ns.saturating_sub(missed_ns as u64)));
            let enabled_ns = running_ns + missed_ns as u128;
            // Nothing seen in part of a call says nothing of the rest of it.
            if value > 0 && running_ns * LARGEST_SCALE >= enabled_ns {
                let scaled = u128::from(value) * enabled_ns / running_ns;
                counts.set_estimate(event, u64::try_from(scaled).unwrap_or(u64::MAX));
            }
        }
    }

    fn usable(&self) -> u16 {
        self.read & !self.failed
    }
}

/// The positions of a mask's bits.
fn events(mut mask: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let event = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(event)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(start: CounterValue, end: CounterValue, on_core_ns: u64) -> Counts {
        let [mut first, mut last] = [CounterValues::default(), CounterValues::default()];
        first.add(3, start);
        last.add(3, end);
        let mut counts = Counts::default();
        last.count_since(&first, on_core_ns, &mut counts);
        counts
    }

    #[test]
    fn a_read_from_user_space_is_scaled_by_the_threads_own_time() {
        let start = CounterValue { value: 50, missed_ns: 7, running_ns: None };
        let counts =
            between(start, CounterValue { value: 150, missed_ns: 757, running_ns: Some(9_999) }, 1_000);
        assert_eq!((counts.get(3), counts.is_estimate(3)), (Some(400), true));
        let counts = between(start, CounterValue { value: 150, ..start }, 1_000);
        assert_eq!((counts.get(3), counts.is_estimate(3)), (Some(100), false));
        assert_eq!(between(start, CounterValue { missed_ns: 900, ..start }, 1_000).get(3), None);
        assert_eq!(between(start, CounterValue { value: 60, missed_ns: 997, ..start }, 1_000).get(3), None);
    }
}
