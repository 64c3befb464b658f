//! The whole step in both runs, and how its breakdown moved.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::noise::LEAST_CHANGE;
use super::{Change, RunProfile, Verdict};
use crate::run_time::RunTime;

pub struct StepChange {
    pub change: Change,
    /// The name that moved the step comes first.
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
        let share =
            |(name, [base_ns, new_ns]): (&str, [u64; 2])| Share { name: name.into(), base_ns, new_ns };
        let mut breakdown: Vec<_> = by_name.into_iter().map(share).collect();
        breakdown.sort_by_key(|share| Reverse(share.moved_ns()));
        if change.own_ratio.unwrap_or(change.mean_ratio()) < 1.0 {
            breakdown.reverse();
        }
        Self { change, breakdown }
    }

    /// One change gets one verdict: the step inherits that of the function that moved it, and the time between the
    /// calls has none unless it moved the step.
    pub(super) fn attribute(&mut self, functions: &[Change], unmonitored: Option<&mut Change>) {
        self.add_up(functions.iter().chain(unmonitored.as_deref()));
        let (mover, verdict) = (self.mover().map(|share| share.name.clone()), self.change.verdict);
        if let Some(unmonitored) = unmonitored
            && unmonitored.noise.is_some()
            && (unmonitored.verdict != verdict || mover.as_ref() != Some(&unmonitored.name))
        {
            unmonitored.dismiss(Verdict::Same);
        }
        let source = functions.iter().find(|change| Some(&change.name) == mover.as_ref());
        if self.change.has_moved()
            && let Some(source) =
                source.filter(|it| it.verdict == verdict || it.verdict == Verdict::Inherited)
        {
            self.change.through = source.through.clone().or(mover);
            self.change.verdict = Verdict::Inherited;
        }
    }

    /// A piece of the step that took five times as long is beyond noise, even where the whole step's quarter more is not.
    fn add_up<'a>(&mut self, changes: impl Iterator<Item = &'a Change>) {
        let step = &mut self.change;
        let moved = changes.filter(|it| !it.by_mean && (it.has_moved() || it.verdict == Verdict::Inherited));
        let piece = |change: &'a Change| {
            let position = self.breakdown.iter().position(|share| share.name == change.name)?;
            // Only whole calls count: one in every tenth step is the mean's matter.
            let calls = (change.base.calls.min(change.new.calls) as f64
                / step.base.calls.min(step.new.calls) as f64)
                .round();
            let most_ns = self.breakdown[position].base_ns.max(self.breakdown[position].new_ns) as f64;
            Some((position, (change.moved_ns * calls).clamp(-most_ns, most_ns), change))
        };
        let pieces: Vec<_> = moved.filter_map(piece).collect();
        let moved_ns = pieces.iter().map(|(_, ns, _)| ns).sum::<f64>();
        let largest = pieces.iter().max_by(|a, b| (a.1 * moved_ns).total_cmp(&(b.1 * moved_ns)));
        let Some(&(position, _, largest)) = largest else { return };
        if step.noise.is_none() || step.by_mean || moved_ns.abs() < LEAST_CHANGE * step.from_ns {
            return;
        }
        // The step itself must have gone that way, or its other pieces have made up for these.
        if !step.has_moved() && moved_ns * step.moved_ns > 0.0 {
            step.verdict = if moved_ns > 0.0 { Verdict::Regression } else { Verdict::Improvement };
            let least_ns = moved_ns.abs().min(step.moved_ns.abs()).copysign(moved_ns);
            (step.own_ratio, step.cause) = (Some(1.0 + least_ns / step.from_ns), largest.cause);
        }
        if moved_ns * step.moved_ns > 0.0 {
            self.breakdown[..=position].rotate_right(1);
        }
    }

    /// The name that moved most, if the step has changed.
    pub fn mover(&self) -> Option<&Share> {
        let ratio = self.change.own_ratio?;
        self.breakdown.first().filter(|share| share.moved_ns() as f64 * (ratio - 1.0) > 0.0)
    }
}
