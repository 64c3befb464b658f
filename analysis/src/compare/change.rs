//! Judges one function that both runs have.

use log_format::Part;
use log_format::events::EventClass;
use serde::Serialize;

use super::mean::CoreWaits;
use super::noise::{
    BESIDE_A_NEIGHBOUR, LEAST_CHANGE, MedianEstimate, absorbs_waits, by_host_speed, running_share,
};
use super::profile::FunctionProfile;
use crate::cause::{Cause, Usage};
use crate::stacks::culprit::Culprit;

/// Warm-up aside.
const LEAST_CALLS: u64 = 5;
/// The most that the buckets' width adds to a ratio, with a little room.
pub const BUCKETS_ERROR: f64 = 0.02;
/// A tail has grown if this many calls, and one in a hundred, are past twice the other run's p99 by 1 ms.
const LEAST_TAIL_CALLS: u64 = 10;
const LEAST_TAIL_NS: u64 = 1_000_000;
/// From this crowding on, a wait in 1% of the time, the host had other work.
const BUSY_CROWDING: f64 = 0.04;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regression,
    Improvement,
    /// It changed by what the functions inside it did.
    Inherited,
    LongerTail,
    ShorterTail,
    /// Its whole median changed mainly by waiting for a core.
    HostLoad,
    Same,
    TooFewCalls,
    /// One run has all of its calls, and the other only those over a threshold.
    Incomparable,
}

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub calls: u64,
    pub mean_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
}

#[derive(Debug)]
pub struct Change {
    pub name: String,
    pub base: Figures,
    pub new: Figures,
    pub verdict: Verdict,
    /// A median within this share of the base's may be noise.
    pub noise: Option<f64>,
    /// The ratio of the medians without waits for a core, where it is beyond noise.
    pub own_ratio: Option<f64>,
    pub cause: Option<Cause>,
    /// The part that changed most in a typical call, and by how much.
    pub part: Option<(Part, i64)>,
    /// The count that changed most, and its typical values.
    pub count: Option<(String, u64, u64)>,
    /// The line that grew, if it got slower.
    pub culprit: Option<Culprit>,
    /// The inner function that an inherited change comes from.
    pub through: Option<String>,
    /// A host that ran evenly slower or faster would look the same.
    pub may_be_the_host: bool,
    /// The verdict, `own_ratio` and [`Self::ratio`] are those of the mean, as only a step's can be.
    pub by_mean: bool,
    /// Most of a typical call runs on the CPU.
    pub(super) computes: bool,
    /// By how much the median moved, without waits for a core.
    pub(super) moved_ns: f64,
    /// The base's median without them.
    pub(super) from_ns: f64,
}

/// What holds for all functions.
#[derive(Clone, Copy)]
pub struct Conditions {
    /// From 0 to 1: how far other work took cores from the base run, and from the new one.
    pub crowding: [f64; 2],
    /// The runs were set up to share cores differently, so waits for a core count.
    pub waits_count: bool,
    /// A step's parts do not show all waits for a core: other processes have their own, and old logs none between calls.
    pub waits_hide: bool,
    /// The time of all the base run's steps.
    pub steps_ns: u64,
    /// On an unsteady host, the logarithm of how much slower other code ran in the new run.
    pub host_speed: Option<f64>,
}

impl Conditions {
    pub fn is_busy(&self) -> bool {
        self.crowding.iter().any(|crowding| *crowding >= BUSY_CROWDING)
    }
}

impl Figures {
    pub fn of(profile: &FunctionProfile) -> Self {
        let p50_ns = profile.median_ns();
        let mean_ns = profile.all.total_ns / profile.all.calls.max(1);
        Self { calls: profile.all.calls, mean_ns, p50_ns, p99_ns: profile.all.quantile_ns(0.99).max(p50_ns) }
    }
}

impl Change {
    pub fn ratio(&self) -> f64 {
        if self.by_mean { self.mean_ratio() } else { self.median_ratio() }
    }

    pub fn median_ratio(&self) -> f64 {
        self.new.p50_ns.max(1) as f64 / self.base.p50_ns.max(1) as f64
    }

    pub fn mean_ratio(&self) -> f64 {
        self.new.mean_ns.max(1) as f64 / self.base.mean_ns.max(1) as f64
    }

    pub fn tail_ratio(&self) -> f64 {
        self.new.p99_ns.max(1) as f64 / self.base.p99_ns.max(1) as f64
    }

    pub fn of(name: &str, base: &FunctionProfile, new: &FunctionProfile, conditions: Conditions) -> Self {
        let mut change = Self {
            name: name.into(),
            base: Figures::of(base),
            new: Figures::of(new),
            verdict: Verdict::Same,
            noise: None,
            own_ratio: None,
            cause: None,
            part: None,
            count: None,
            through: None,
            culprit: None,
            may_be_the_host: false,
            by_mean: false,
            computes: running_share(base).min(running_share(new)) > 0.5,
            moved_ns: 0.0,
            from_ns: 0.0,
        };
        let judged =
            |it: &FunctionProfile| if it.needs_totals { it.all.calls - 1 } else { it.recorded.calls() };
        if judged(base).min(judged(new)) < LEAST_CALLS {
            change.verdict = Verdict::TooFewCalls;
        } else if base.has_totals != new.has_totals && (base.needs_totals || new.needs_totals) {
            change.verdict = Verdict::Incomparable;
        } else {
            change.judge(base, new, conditions);
            change.judge_mean(base, new, conditions);
        }
        change
    }

    fn judge(&mut self, base: &FunctionProfile, new: &FunctionProfile, conditions: Conditions) {
        // Where other code shows the host's speed, only how differently it hits this code is left to guess.
        let unknown = if conditions.host_speed.is_some() { 0.5 } else { 1.0 };
        let estimates = |of: fn(&FunctionProfile, f64) -> MedianEstimate| {
            (of(base, unknown * conditions.crowding[0]), of(new, unknown * conditions.crowding[1]))
        };
        let (whole, undisturbed) = (estimates(MedianEstimate::whole), estimates(MedianEstimate::undisturbed));
        let by_whole = conditions.waits_count || absorbs_waits(base) || absorbs_waits(new);
        let (before, after) = if by_whole { whole } else { undisturbed };
        let limit = before.limit(after);
        let limit = match conditions.host_speed.filter(|_| !ran_other_code(base, new, before.change(after))) {
            Some(speed) => {
                let share = running_share(if after.median_ns > before.median_ns { base } else { new });
                let along =
                    if speed * before.change(after) > 0.0 { by_host_speed(speed, share) } else { 0.0 };
                // A small piece of the step mostly refills the caches, at whatever cost a neighbour sets.
                let matters =
                    LEAST_CHANGE * conditions.steps_ns as f64 / (before.median_ns * base.all.calls as f64);
                (limit + along).max(matters.min((BESIDE_A_NEIGHBOUR - 1.0) * share).ln_1p())
            }
            None => limit,
        };
        (self.noise, self.from_ns, self.moved_ns) =
            (Some(limit.exp_m1()), before.median_ns, after.median_ns - before.median_ns);
        // The whole median is what the user sees, so it must have gone the same way.
        let agrees = self.ratio().ln() * before.change(after).signum() > BUCKETS_ERROR;
        let mut usual = [base, new].map(|profile| profile.middle.usage());
        let waited_ns = usual.map(|usage| usage.parts.map_or(0.0, |parts| parts[Part::Preempted] as f64));
        let waits_explain =
            (waited_ns[1] - waited_ns[0]) / (self.new.p50_ns as f64 - self.base.p50_ns as f64) > 0.25;
        // No call absorbs a wait that is longer than itself.
        let overran = by_whole && !conditions.waits_count && waits_explain;
        let moved = before.change(after).abs() > limit && !overran;
        self.own_ratio = moved.then(|| match before.change(after) {
            own if (own - self.ratio().ln()).abs() < BUCKETS_ERROR => self.ratio(),
            own => own.exp(),
        });
        let beyond_noise = self.ratio().ln().abs() > limit;
        self.verdict = match () {
            () if moved && agrees && self.moved_ns > 0.0 => Verdict::Regression,
            () if moved && agrees => Verdict::Improvement,
            () if moved => Verdict::HostLoad,
            () if has_longer_tail(new, base) => Verdict::LongerTail,
            () if has_longer_tail(base, new) => Verdict::ShorterTail,
            () if waits_explain && beyond_noise => Verdict::HostLoad,
            () => Verdict::Same,
        };
        if !conditions.waits_count && self.verdict != Verdict::HostLoad {
            usual = usual.map(without_waits_for_a_core);
        }
        let [was, is] = usual;
        self.cause = match self.verdict {
            Verdict::Regression => Some(is.cause(&was)),
            Verdict::Improvement => Some(was.cause(&is)),
            Verdict::LongerTail => Some(without_waits_for_a_core(new.slow.usage()).cause(&is)),
            Verdict::ShorterTail => Some(without_waits_for_a_core(base.slow.usage()).cause(&was)),
            Verdict::HostLoad => Some(Cause::Part(Part::Preempted)),
            _ => None,
        };
        self.part = most_changed_part(&was, &is);
        self.count = most_changed_count(base, new);
        self.may_be_the_host = self.has_moved() && self.looks_like_speed(&was, &is);
    }

    /// The mean has the last word where it shows a regression or more of one, or the only improvement.
    fn judge_mean(&mut self, base: &FunctionProfile, new: &FunctionProfile, conditions: Conditions) {
        let (Some(before), Some(after)) = (&base.steps, &new.steps) else { return };
        let waits = match () {
            () if conditions.waits_count => CoreWaits::Counted,
            () if conditions.waits_hide => CoreWaits::PassedOn,
            () => CoreWaits::LeftOut,
        };
        let by_median = self.own_ratio.filter(|_| self.has_moved()).unwrap_or(1.0);
        let slower = after
            .ratio_over(before, waits, conditions.is_busy())
            .filter(|ratio| *ratio > by_median * (1.0 + LEAST_CHANGE));
        let faster = before.ratio_over(after, waits, conditions.is_busy()).map(f64::recip);
        let faster = faster.filter(|ratio| by_median <= 1.0 && *ratio < by_median / (1.0 + LEAST_CHANGE));
        let Some(ratio) = slower.or(faster) else { return };
        let mut means = [before.usage(), after.usage()];
        if !conditions.waits_count {
            means = means.map(without_waits_for_a_core);
        }
        let [was, is] = means;
        (self.verdict, self.cause) = match slower {
            Some(_) => (Verdict::Regression, Some(is.cause(&was))),
            None => (Verdict::Improvement, Some(was.cause(&is))),
        };
        (self.by_mean, self.own_ratio, self.may_be_the_host) = (true, Some(ratio), false);
        (self.part, self.moved_ns) =
            (most_changed_part(&was, &is), is.duration_ns as f64 - was.duration_ns as f64);
    }

    /// Takes back a verdict that the function alone would earn.
    pub(super) fn dismiss(&mut self, verdict: Verdict) {
        (self.verdict, self.own_ratio, self.cause) = (verdict, None, None);
        (self.by_mean, self.may_be_the_host) = (false, false);
    }

    pub fn has_moved(&self) -> bool {
        matches!(self.verdict, Verdict::Regression | Verdict::Improvement)
    }

    /// Whether it only ran for longer or shorter, within what a host does, and no count shows other work.
    fn looks_like_speed(&self, was: &Usage, is: &Usage) -> bool {
        let change = self.ratio().ln();
        let other_work = instructions_explain(was, is, change);
        let ran = matches!(self.cause, Some(Cause::Part(Part::Cpu) | Cause::Cache | Cause::Unknown));
        self.computes && ran && !other_work && change.abs() <= BESIDE_A_NEIGHBOUR.ln()
    }
}

fn instructions_explain(was: &Usage, is: &Usage, change: f64) -> bool {
    is.rise(was, EventClass::Instructions).is_some_and(|rise| rise.ln_1p() / change > 0.5)
}

fn ran_other_code(base: &FunctionProfile, new: &FunctionProfile, change: f64) -> bool {
    instructions_explain(&base.middle.usage(), &new.middle.usage(), change)
}

fn without_waits_for_a_core(mut usage: Usage) -> Usage {
    if let Some(parts) = &mut usage.parts {
        usage.duration_ns = usage.duration_ns.saturating_sub(std::mem::take(&mut parts[Part::Preempted]));
    }
    usage
}

fn most_changed_part(was: &Usage, is: &Usage) -> Option<(Part, i64)> {
    let (was, is) = was.parts.zip(is.parts)?;
    let moves = Part::ALL.map(|part| (part, is[part].cast_signed().saturating_sub(was[part].cast_signed())));
    moves.into_iter().filter(|(_, ns)| *ns != 0).max_by_key(|(_, ns)| ns.unsigned_abs())
}

fn has_longer_tail(profile: &FunctionProfile, other: &FunctionProfile) -> bool {
    let theirs = if other.needs_totals { &other.all.histogram } else { &other.undisturbed };
    let limit_ns =
        theirs.quantile_ns(0.99).unwrap_or(u64::MAX).saturating_mul(2).saturating_add(LEAST_TAIL_NS);
    let long: u64 = profile.undisturbed.iter().filter(|(ns, _)| *ns > limit_ns).map(|(_, calls)| calls).sum();
    // A short run may just have missed what the long one met.
    let missed = long as f64 / profile.all.calls as f64 * theirs.calls() as f64;
    long >= LEAST_TAIL_CALLS.max(profile.all.calls / 100) && missed >= LEAST_TAIL_CALLS as f64 / 2.0
}

/// By ratio, where that is a tenth at least. The cushion keeps a few page faults from winning over cycles.
fn most_changed_count(base: &FunctionProfile, new: &FunctionProfile) -> Option<(String, u64, u64)> {
    const CUSHION: f64 = 20.0;
    let size =
        |(_, was, is): &(&str, u64, u64)| ((*is as f64 + CUSHION) / (*was as f64 + CUSHION)).ln().abs();
    let both = |(event, was)| Some((event, was, new.middle.counts().find(|(other, _)| *other == event)?.1));
    let most = base.middle.counts().filter_map(both).max_by(|a, b| size(a).total_cmp(&size(b)));
    most.filter(|count| size(count) > 0.1).map(|(event, was, is)| (event.into(), was, is))
}
