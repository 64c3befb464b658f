//! Judges the mean step, which a median is blind to: a logger that blocks in every 25th step leaves that as it was.
//!
//! The host's speed can double the time that a step runs, so running time up to twice a usual step's is left to
//! the median. What remains is the step's *excess*: its waits, its collections, and running beyond that.

use log_format::{Part, Parts};

use super::noise::{BESIDE_A_NEIGHBOUR, DRIFT_DEVIATIONS, LEAST_CHANGE};
use crate::cause::Usage;

/// The steps of a run, summed by stretch. Steps come in runs of like ones, so a stretch is the independent sample.
#[derive(Default)]
pub struct StepSums {
    stretches: Vec<Sums>,
    parts: Parts,
    has_parts: bool,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    steps: f64,
    duration_ns: f64,
    /// Waits for a core, which are not in `excess_ns`.
    waited_ns: f64,
    excess_ns: f64,
    /// The running time in `excess_ns`.
    overran_ns: f64,
}

/// How waits for a core bear on the comparison.
#[derive(Clone, Copy)]
pub enum CoreWaits {
    /// They are the host's other work.
    LeftOut,
    /// The same, but a step may also have slept while another process of the job waited as long, or have waited unseen.
    PassedOn,
    /// The job's set-up changed them.
    Counted,
}

fn running_ns(usage: &Usage) -> u64 {
    // Time in no part may have been running too.
    let other_ns =
        |parts: Parts| parts.total().saturating_sub(parts[Part::Cpu]).saturating_sub(parts[Part::PageFaults]);
    usage.duration_ns.saturating_sub(usage.parts.map_or(0, other_ns))
}

impl StepSums {
    /// Adds so many `steps` like `step`. Most steps take no longer than `usual`.
    pub fn add(&mut self, stretch: usize, step: &Usage, usual: &Usage, steps: f64) {
        self.stretches.resize(self.stretches.len().max(stretch + 1), Sums::default());
        let waited_ns = step.parts.map_or(0, |parts| parts[Part::Preempted]).min(step.duration_ns) as f64;
        let usual_ns = (running_ns(step) as f64).min(BESIDE_A_NEIGHBOUR * running_ns(usual) as f64);
        let sums = &mut self.stretches[stretch];
        sums.steps += steps;
        sums.duration_ns += step.duration_ns as f64 * steps;
        sums.waited_ns += waited_ns * steps;
        sums.excess_ns += (step.duration_ns as f64 - waited_ns - usual_ns).max(0.0) * steps;
        sums.overran_ns += (running_ns(step) as f64 - usual_ns) * steps;
        if let Some(parts) = step.parts {
            self.parts.add(&Parts(parts.0.map(|ns| (ns as f64 * steps) as u64)));
            self.has_parts = true;
        }
    }

    fn steps(&self) -> f64 {
        self.stretches.iter().map(|sums| sums.steps).sum::<f64>().max(1.0)
    }

    fn mean(&self, of: impl Fn(&Sums) -> f64) -> f64 {
        self.stretches.iter().map(of).sum::<f64>() / self.steps()
    }

    /// The mean step.
    pub fn usage(&self) -> Usage {
        let parts = self.has_parts.then(|| Parts(self.parts.0.map(|ns| (ns as f64 / self.steps()) as u64)));
        Usage { duration_ns: self.mean(|sums| sums.duration_ns) as u64, parts, ..Usage::default() }
    }

    /// How many times as long as `quicker`'s its mean step takes, if that is beyond noise.
    pub fn ratio_over(&self, quicker: &Self, waits: CoreWaits, is_busy: bool) -> Option<f64> {
        let counted_ns = |sums: &Sums| if matches!(waits, CoreWaits::Counted) { sums.waited_ns } else { 0.0 };
        let excess_ns = |sums: &Sums| sums.excess_ns + counted_ns(sums);
        let by_stretch = |run: &Self| -> Vec<f64> {
            let with_steps = run.stretches.iter().filter(|sums| sums.steps > 0.0);
            with_steps.map(|sums| excess_ns(sums) / sums.steps).collect()
        };
        let step_ns = quicker.mean(|sums| sums.duration_ns - sums.waited_ns + counted_ns(sums)).max(1.0);
        let (before_ns, after_ns) = (quicker.mean(excess_ns), self.mean(excess_ns));

        // One hiccup is no change, so the worst stretch is left out, unless the run took several times as long for it.
        let mut after = by_stretch(self);
        after.sort_by(f64::total_cmp);
        after.pop();
        let lasting_ns = average(&after).min(after_ns).max(after_ns - BESIDE_A_NEIGHBOUR * step_ns);

        // The spread is the quicker run's, because the other's may be the very change.
        let before = by_stretch(quicker);
        let squares: Vec<_> = before.iter().map(|ns| (ns - before_ns).powi(2)).collect();
        let passed_on_ns =
            if matches!(waits, CoreWaits::PassedOn) { self.mean(|sums| sums.waited_ns) } else { 0.0 };
        // On a busy host, a virtual machine that is itself descheduled seems to run.
        let overran_ns = self.mean(|sums| sums.overran_ns) - quicker.mean(|sums| sums.overran_ns);
        let stolen_ns = if is_busy { overran_ns.clamp(0.0, step_ns) } else { 0.0 };
        let noise_ns = stolen_ns
            + (DRIFT_DEVIATIONS * average(&squares).sqrt()).max(LEAST_CHANGE * step_ns)
            + passed_on_ns;
        (lasting_ns - before_ns > noise_ns).then(|| 1.0 + (after_ns - before_ns) / step_ns)
    }
}

fn average(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 200 steps of 10 ms, each with `extra_ms` of `part`.
    fn steps(part: Part, extra_ms: impl Fn(usize) -> u64) -> StepSums {
        let usage = |extra_ms: u64| {
            let mut parts = Parts::default();
            parts[Part::Cpu] = 10_000_000;
            parts[part] += extra_ms * 1_000_000;
            Usage { duration_ns: parts.total(), parts: Some(parts), ..Usage::default() }
        };
        let mut sums = StepSums::default();
        (0..200).for_each(|step| sums.add(step / 25, &usage(extra_ms(step)), &usage(0), 1.0));
        sums
    }

    fn ratio(new: &StepSums) -> Option<f64> {
        new.ratio_over(&steps(Part::Cpu, |_| 0), CoreWaits::LeftOut, false)
    }

    #[test]
    fn a_stall_that_recurs_is_a_change_and_one_hiccup_is_not() {
        assert_eq!(ratio(&steps(Part::Blocked, |step| if step % 25 == 0 { 250 } else { 0 })), Some(2.0));
        assert_eq!(ratio(&steps(Part::Blocked, |step| if step == 70 { 2_000 } else { 0 })), None);
        assert_eq!(ratio(&steps(Part::Blocked, |step| if step == 70 { 24_000 } else { 0 })), Some(13.0));
    }

    #[test]
    fn a_neighbour_is_no_change() {
        assert_eq!(ratio(&steps(Part::Preempted, |step| step as u64 % 3 * 50)), None);
        assert_eq!(ratio(&steps(Part::Cpu, |step| if step % 3 == 0 { 9 } else { 0 })), None);
    }
}
