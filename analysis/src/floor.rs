//! What is large enough to be a finding. Smaller things stay in the tables.

use super::cause::Cause;

/// A finding must cost this share of the busy time, or hold one stall that adds this much and half its usual time.
const LEAST_PERCENT: u64 = 2;
const LONG_STALL_NS: u64 = 50_000_000;
/// Any host adds a time slice to a call now and then. Delays that could be such noise must cost this share.
const NOISE_NS: u64 = 10_000_000;
const NOISE_PERCENT: u64 = 10;
/// What the typical step may lose to one thing that no design wants, and the run to checkpoints.
pub const OVERHEAD_PERCENT: u64 = 20;
pub const CHECKPOINT_PERCENT: u64 = 10;

/// Delays, summed by how surely each is more than noise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    pub all_ns: u64,
    /// Those that add half of the usual time, and those that noise does not explain.
    marked_ns: u64,
    clear_ns: u64,
    pub has_long_one: bool,
}

impl Delays {
    /// `counted_ns` is the excess, less what another delay at the same time has counted already.
    /// A wait for other processes, such as ranks or a loader's workers, has their noise too.
    pub fn add(
        &mut self,
        excess_ns: u64,
        counted_ns: u64,
        typical_ns: u64,
        cause: Cause,
        waits_for_others: bool,
    ) {
        let is_marked = excess_ns >= typical_ns / 2;
        let is_clear = if waits_for_others || cause.may_be_noise() {
            excess_ns >= NOISE_NS.max(typical_ns)
        } else {
            excess_ns >= NOISE_NS || is_marked && excess_ns >= NOISE_NS / 5
        };
        let counted = |counts: bool| if counts { counted_ns } else { 0 };
        self.merge(
            &Self {
                all_ns: counted_ns,
                marked_ns: counted(is_marked || is_clear),
                clear_ns: counted(is_clear),
                has_long_one: is_marked && excess_ns >= LONG_STALL_NS,
            },
            u64::saturating_add,
        );
    }

    /// For delays that healthy jobs have too. A long one still passes.
    pub fn count_as_noise(&mut self) {
        self.clear_ns = 0;
    }

    pub fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        self.all_ns = combine(self.all_ns, other.all_ns);
        self.marked_ns = combine(self.marked_ns, other.marked_ns);
        self.clear_ns = combine(self.clear_ns, other.clear_ns);
        self.has_long_one |= other.has_long_one;
    }

    /// What is left without `part`, which has its long delays.
    pub fn beyond(&self, part: &Self) -> Self {
        let mut rest = *self;
        rest.merge(part, u64::saturating_sub);
        Self { has_long_one: false, ..rest }
    }

    pub fn pass(&self, busy_ns: u64) -> bool {
        self.has_long_one
            || is_much(self.clear_ns, busy_ns)
            || exceeds(self.marked_ns, NOISE_PERCENT, busy_ns)
    }

    /// For a delay in nearly every step, which is surer than one that comes and goes. Cores still differ in speed.
    pub fn pass_if_constant(&self, busy_ns: u64) -> bool {
        self.pass(busy_ns) || exceeds(self.all_ns, NOISE_PERCENT / 2, busy_ns)
    }
}

pub fn is_much(ns: u64, busy_ns: u64) -> bool {
    exceeds(ns, LEAST_PERCENT, busy_ns)
}

pub fn exceeds(ns: u64, percent: u64, whole_ns: u64) -> bool {
    ns > whole_ns / 100 * percent
}

#[cfg(test)]
mod tests {
    use log_format::Part;

    use super::*;

    const MS: u64 = 1_000_000;

    fn passes(count: u64, excess_ms: u64, typical_ms: u64, part: Part) -> bool {
        let mut delays = Delays::default();
        (0..count).for_each(|_| {
            delays.add(excess_ms * MS, excess_ms * MS, typical_ms * MS, Cause::Part(part), false)
        });
        delays.pass(10_000 * MS)
    }

    #[test]
    fn time_slices_must_cost_more_than_sleeps_or_one_long_stall() {
        assert!(passes(60, 4, 2, Part::Blocked) && !passes(40, 4, 2, Part::Blocked));
        assert!(passes(300, 4, 2, Part::Preempted) && !passes(200, 4, 2, Part::Preempted));
        assert!(passes(1, 60, 100, Part::Cpu) && !passes(1, 60, 200, Part::Cpu));
    }
}
