//! The whole step in both runs, and how its breakdown moved.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Change, RunProfile};
use crate::run_time::RunTime;

pub struct StepChange {
    pub change: Change,
    /// The largest move in the direction of the mean's first.
    pub breakdown: Vec<Share>,
}

/// One name's mean time in a step.
pub struct Share {
    pub name: String,
    pub base_ns: u64,
    pub new_ns: u64,
}

impl Share {
    pub fn moved_ns(&self) -> i64 {
        self.new_ns.cast_signed().saturating_sub(self.base_ns.cast_signed())
    }
}

impl StepChange {
    pub(super) fn of(change: Change, sides: [&RunProfile; 2]) -> Self {
        let mut by_name = BTreeMap::<_, [u64; 2]>::new();
        for (side, RunProfile { run, .. }) in sides.into_iter().enumerate() {
            let time = RunTime::of(run);
            // The first step is start-up.
            let steps = time.steps.saturating_sub(u64::from(!run.calls_filtered)).max(1);
            for (activity, ns) in time.breakdown.iter().filter(|(activity, _)| activity.is_busy()) {
                by_name.entry(run.activity_name(*activity)).or_default()[side] = ns / steps;
            }
        }
        let share = |(name, [base_ns, new_ns]): (&str, [u64; 2])| Share { name: name.into(), base_ns, new_ns };
        let mut breakdown: Vec<_> = by_name.into_iter().map(share).collect();
        breakdown.sort_by_key(|share| Reverse(share.moved_ns()));
        if change.own_ratio.unwrap_or(change.mean_ratio()) < 1.0 {
            breakdown.reverse();
        }
        Self { change, breakdown }
    }

    /// The name that moved most, if the step has changed.
    pub fn mover(&self) -> Option<&Share> {
        let ratio = self.change.own_ratio?;
        self.breakdown.first().filter(|share| share.moved_ns() as f64 * (ratio - 1.0) > 0.0)
    }
}
