//! Times in which all calls of a function, or all steps, were slower.

use log_format::Parts;
use log_format::histogram::LEAST_EXCESS_NS;

use super::call::Call;
use super::cause::{Cause, Usage};
use super::classes::Expectation;
use super::run::{FunctionId, ProcessFunction, ProcessId};
use super::stalls::Stall;

const LEAST_CALLS: u64 = 10;

#[derive(Clone, Debug)]
pub struct SlowPeriod {
    pub process: ProcessId,
    pub function: FunctionId,
    pub cause: Cause,
    pub calls: u64,
    pub excess_ns: u64,
    pub steps: Option<(i64, i64)>,
    pub start_ns: u64,
    pub end_ns: u64,
    /// No quick call came after it.
    pub lasts: bool,
    /// The mean call in it, and outside it.
    pub mean_ns: u64,
    pub otherwise_ns: u64,
}

impl SlowPeriod {
    /// Whether the stall is just one of the period's slow calls.
    pub fn includes(&self, stall: &Stall) -> bool {
        (self.start_ns..self.end_ns).contains(&stall.start_ns)
            && stall.excess_ns <= 3 * self.mean_ns.max(self.excess_ns / self.calls)
    }
}

/// Finds one function's longest run of calls that are mostly well above its quicker ones.
///
/// The measure is the quicker calls and not the median, which a long period takes with it.
#[derive(Clone, Debug, Default)]
pub(super) struct SlowPeriodFinder {
    current: Candidate,
    best: Candidate,
    high_calls: u64,
    low: CallSums,
    previous: Option<(u64, Option<i64>)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Candidate {
    score: u64,
    high: CallSums,
    first: (u64, Option<i64>),
    last: (u64, Option<i64>),
}

/// Of calls scaled to the usual size.
#[derive(Clone, Copy, Debug, Default)]
struct CallSums {
    calls: u64,
    duration_ns: u64,
    parts: Parts,
    /// The sum of their sizes, in usual sizes.
    scale: f64,
}

impl CallSums {
    #[inline]
    fn add(&mut self, call: &Call, expected: &Expectation<'_>) {
        let parts = if expected.by_class { call.own_parts() } else { call.parts };
        self.calls += 1;
        self.duration_ns = self.duration_ns.saturating_add(expected.judged_ns);
        self.scale += expected.scale();
        parts.iter().for_each(|parts| self.parts.add(parts));
    }

    fn mean(&self) -> Option<Usage> {
        let sum = Usage {
            duration_ns: self.duration_ns,
            parts: Some(self.parts).filter(|parts| parts.total() > 0),
            ..Usage::default()
        };
        (self.calls > 0).then(|| sum.scaled(1.0 / self.scale))
    }
}

impl SlowPeriodFinder {
    #[inline]
    pub fn add(&mut self, function: &ProcessFunction, call: &Call, expected: &Expectation<'_>) {
        let previous = self.previous.replace((call.end_ns(), call.step));
        if expected.judged_ns <= expected.quick_ns.saturating_add(LEAST_EXCESS_NS.max(expected.quick_ns / 4))
        {
            self.low.add(call, expected);
            self.current.score = self.current.score.saturating_sub(2);
            return;
        }
        // Where few calls are recorded, quick ones may lie between two records.
        let follows = previous.is_some_and(|(end_ns, step)| {
            function.calls() == function.records
                || call.start_ns.saturating_sub(end_ns) < expected.quick_ns.max(call.duration_ns / 20)
                || step.zip(call.step).is_some_and(|(before, now)| now.abs_diff(before) == 1)
        });
        if self.current.score == 0 || !follows {
            self.current = Candidate { first: (call.start_ns, call.step), ..Candidate::default() };
        }
        // A single stall within a period would pass for the period's level.
        let CallSums { calls, duration_ns, scale, .. } = self.current.high;
        if calls >= 3 && expected.judged_ns as f64 / expected.scale() / 3.0 > duration_ns as f64 / scale {
            return;
        }
        self.high_calls += 1;
        self.current.score += 1;
        self.current.high.add(call, expected);
        self.current.last = (call.end_ns(), call.step);
        if self.current.score > self.best.score {
            self.best = self.current;
        }
    }

    /// `calls` are those of the class that it was given, recorded or not.
    pub fn finish(&self, process: ProcessId, function: &ProcessFunction, calls: u64) -> Option<SlowPeriod> {
        let Candidate { score, high, first, last } = self.best;
        let elsewhere = calls.saturating_sub(high.calls);
        let stands_out =
            (self.high_calls - high.calls) * 5 < elsewhere && elsewhere >= LEAST_CALLS.max(high.calls / 10);
        if score < LEAST_CALLS || !stands_out {
            return None;
        }
        let (slow, usual) = (high.mean()?, self.low.mean().unwrap_or(function.baseline.typical));
        let cause = slow.cause(&usual);
        // A core's speed varies this much with its clock and its neighbours.
        if (cause.may_be_more_work() || cause == Cause::Unknown)
            && slow.duration_ns < usual.duration_ns / 2 * 3
        {
            return None;
        }
        Some(SlowPeriod {
            process,
            function: function.id,
            cause,
            calls: high.calls,
            excess_ns: (slow.duration_ns.saturating_sub(usual.duration_ns) as f64 * high.scale) as u64,
            steps: first.1.zip(last.1).filter(|(first, last)| first < last),
            start_ns: first.0,
            end_ns: last.0,
            lasts: self.previous.is_some_and(|(end_ns, _)| end_ns == last.0) && calls == function.records,
            mean_ns: slow.duration_ns,
            otherwise_ns: usual.duration_ns,
        })
    }
}

/// Of a process's periods, the costliest, as seen in the innermost function that holds most of it.
pub(super) fn main_one(periods: Vec<SlowPeriod>) -> Option<SlowPeriod> {
    let most_ns = periods.iter().map(|period| period.excess_ns).max()?;
    let holding = periods.into_iter().filter(|period| period.excess_ns >= most_ns / 4 * 3);
    holding.min_by_key(|period| period.otherwise_ns).map(|period| SlowPeriod { excess_ns: most_ns, ..period })
}
