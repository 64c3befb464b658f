//! Shapes in time: stalls that come at intervals, stalls that grow, and stretches in which a function is slow.

use foldhash::HashMap;
use log_format::Parts;
use log_format::histogram::LEAST_EXCESS_NS;

use super::call::Call;
use super::cause::{Cause, Usage};
use super::run::{FunctionId, ProcessFunction, ProcessId};
use super::stalls::Stall;
use super::total;

/// Four stalls are three intervals: the fewest that can agree.
const LEAST_PERIODIC: usize = 4;
const LEAST_GROWING: usize = 5;
const LEAST_SLOW_PERIOD: u64 = 10;

#[derive(Clone, Debug)]
pub struct Pattern {
    pub process: ProcessId,
    /// `None` where the stalls fall in several functions.
    pub function: Option<FunctionId>,
    pub cause: Cause,
    pub calls: u64,
    pub excess_ns: u64,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Periodic { steps: Option<i64>, interval_ns: u64 },
    Growing { first_ns: u64, last_ns: u64 },
    SlowPeriod { steps: Option<(i64, i64)>, start_ns: u64, end_ns: u64, mean_ns: u64, otherwise_ns: u64 },
}

/// Looks at the stalls of one process.
pub(super) fn of_stalls(stalls: &[Stall]) -> Vec<Pattern> {
    let mut by_cause: HashMap<Cause, Vec<&Stall>> = HashMap::default();
    for stall in stalls.iter().filter(|stall| !stall.is_echo()) {
        by_cause.entry(stall.cause).or_default().push(stall);
    }
    let mut patterns = Vec::new();
    for mut series in by_cause.into_values() {
        // The collector strikes in any function; most other stalls belong to one.
        series.sort_unstable_by_key(|stall| stall.function);
        let each = series.chunk_by(|a, b| a.function == b.function).flat_map(of_series).collect::<Vec<_>>();
        let together = of_series(&series);
        let excess = |patterns: &[Pattern]| patterns.iter().map(|pattern| pattern.excess_ns).max();
        patterns.extend(if excess(&together) > excess(&each) { together } else { each });
    }
    patterns
}

fn of_series(series: &[&Stall]) -> Vec<Pattern> {
    if series.len() < LEAST_PERIODIC {
        return Vec::new();
    }
    // Small stalls of the same cause are noise between the large ones.
    let mut large = series.to_vec();
    large.sort_unstable_by_key(|stall| std::cmp::Reverse(stall.excess_ns));
    let least_ns = large[LEAST_PERIODIC - 1].excess_ns / 5;
    large.retain(|stall| stall.excess_ns >= least_ns);
    large.sort_unstable_by_key(|stall| stall.start_ns);
    let first = large[0];
    let pattern = |shape| Pattern {
        process: first.process,
        function: large.iter().all(|stall| stall.function == first.function).then_some(first.function),
        cause: first.cause,
        calls: large.len() as u64,
        excess_ns: total(large.iter().map(|stall| stall.excess_ns)),
        shape,
    };
    [periodic(&large), growing(&large)].into_iter().flatten().map(pattern).collect()
}

fn periodic(stalls: &[&Stall]) -> Option<Shape> {
    let gaps = || stalls.windows(2).map(|pair| (pair[0], pair[1]));
    let step_gap = |(a, b): (&Stall, &Stall)| Some(b.step?.abs_diff(a.step?));
    let step_gaps = gaps().map(step_gap).collect::<Option<Vec<_>>>();
    let steps = step_gaps.and_then(|gaps| agreed(gaps, 20)).filter(|steps| *steps > 0);
    let intervals = || gaps().map(|(a, b)| b.start_ns - a.start_ns).collect::<Vec<_>>();
    let interval_ns = match steps {
        Some(1) => return None,
        Some(_) => middle(intervals()),
        None => agreed(intervals(), 10)?,
    };
    // Slow calls back to back are a stretch.
    let idle_ns = middle(gaps().map(|(a, b)| b.start_ns.saturating_sub(a.end_ns())).collect());
    (steps.is_some() || idle_ns > 2 * stalls[0].typical_ns)
        .then_some(Shape::Periodic { steps: steps.map(|steps| steps as i64), interval_ns })
}

fn middle(mut values: Vec<u64>) -> u64 {
    let half = values.len() / 2;
    *values.select_nth_unstable(half).1
}

/// The median, if three quarters of the values are within one `nth` of it.
fn agreed(values: Vec<u64>, nth: u64) -> Option<u64> {
    let median = middle(values.clone());
    let near = values.iter().filter(|value| value.abs_diff(median) <= median / nth).count();
    (near * 4 >= values.len() * 3).then_some(median)
}

fn growing(stalls: &[&Stall]) -> Option<Shape> {
    let evenly = stalls.iter().step_by(stalls.len().div_ceil(50));
    let sizes: Vec<u64> = evenly.map(|stall| stall.excess_ns).collect();
    let later_are_larger = |(index, size)| sizes[index..].iter().filter(|later| *later > size).count();
    let rises: usize = sizes.iter().enumerate().map(later_are_larger).sum();
    let pairs = sizes.len() * (sizes.len() - 1) / 2;
    let (first_ns, last_ns) = (stalls[0].excess_ns, stalls[stalls.len() - 1].excess_ns);
    (sizes.len() >= LEAST_GROWING && rises * 8 >= pairs * 7 && last_ns / 3 > first_ns / 2)
        .then_some(Shape::Growing { first_ns, last_ns })
}

/// Finds one function's longest run of calls that are mostly well above its quicker ones.
///
/// The measure is the quicker calls and not the median, which a long stretch takes with it.
#[derive(Clone, Debug, Default)]
pub(super) struct SlowPeriodFinder {
    current: SlowPeriod,
    best: SlowPeriod,
    high_calls: u64,
    low: CallSums,
    previous: Option<(u64, Option<i64>)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct SlowPeriod {
    score: u64,
    high: CallSums,
    first: (u64, Option<i64>),
    last: (u64, Option<i64>),
}

#[derive(Clone, Copy, Debug, Default)]
struct CallSums {
    calls: u64,
    duration_ns: u64,
    parts: Parts,
}

impl CallSums {
    fn add(&mut self, call: &Call) {
        self.calls += 1;
        self.duration_ns = self.duration_ns.saturating_add(call.duration_ns);
        call.parts.iter().for_each(|parts| self.parts.add(parts));
    }

    fn mean(&self) -> Option<Usage> {
        let duration_ns = self.duration_ns.checked_div(self.calls)?;
        let parts = (self.parts.total() > 0).then(|| Parts(self.parts.0.map(|ns| ns / self.calls)));
        Some(Usage { duration_ns, parts, ..Usage::default() })
    }
}

impl SlowPeriodFinder {
    pub fn add(&mut self, function: &ProcessFunction, call: &Call) {
        let previous = self.previous.replace((call.end_ns(), call.step));
        if call.duration_ns <= function.quick_ns + LEAST_EXCESS_NS.max(function.quick_ns / 4) {
            self.low.add(call);
            self.current.score = self.current.score.saturating_sub(2);
            return;
        }
        // Where few calls are recorded, two records in a row may be far apart.
        let follows = previous.is_some_and(|(end_ns, step)| {
            function.calls() == function.records
                || call.start_ns.saturating_sub(end_ns) < call.duration_ns
                || step.zip(call.step).is_some_and(|(before, now)| now.abs_diff(before) == 1)
        });
        if self.current.score == 0 || !follows {
            self.current = SlowPeriod { first: (call.start_ns, call.step), ..SlowPeriod::default() };
        }
        // A single stall within a stretch would pass for the stretch's level.
        let CallSums { calls, duration_ns, .. } = self.current.high;
        if calls >= 3 && call.duration_ns / 3 > duration_ns / calls {
            return;
        }
        self.high_calls += 1;
        self.current.score += 1;
        self.current.high.add(call);
        self.current.last = (call.end_ns(), call.step);
        if self.current.score > self.best.score {
            self.best = self.current;
        }
    }

    pub fn finish(&self, process: ProcessId, function: &ProcessFunction) -> Option<Pattern> {
        let SlowPeriod { score, high, first, last } = self.best;
        let elsewhere = function.calls().saturating_sub(high.calls);
        let stands_out = (self.high_calls - high.calls) * 5 < elsewhere
            && elsewhere >= LEAST_SLOW_PERIOD.max(high.calls / 5);
        if score < LEAST_SLOW_PERIOD || !stands_out {
            return None;
        }
        let (slow, usual) = (high.mean()?, self.low.mean().unwrap_or(function.baseline.typical));
        Some(Pattern {
            process,
            function: Some(function.id),
            cause: slow.cause(&usual),
            calls: high.calls,
            excess_ns: slow.duration_ns.saturating_sub(usual.duration_ns) * high.calls,
            shape: Shape::SlowPeriod {
                steps: first.1.zip(last.1).filter(|(first, last)| first < last),
                start_ns: first.0,
                end_ns: last.0,
                mean_ns: slow.duration_ns,
                otherwise_ns: usual.duration_ns,
            },
        })
    }
}

/// Of a process's stretches, the costliest, as seen in the innermost function that holds most of it.
pub(super) fn main_slow_period(periods: Vec<Pattern>) -> Option<Pattern> {
    let most_ns = periods.iter().map(|period| period.excess_ns).max()?;
    periods.into_iter().filter(|period| period.excess_ns >= most_ns / 4 * 3).min_by_key(|period| match period
        .shape
    {
        Shape::SlowPeriod { otherwise_ns, .. } => otherwise_ns,
        _ => u64::MAX,
    })
}
