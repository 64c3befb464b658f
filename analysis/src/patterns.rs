//! Shapes in time: stalls that come at intervals, and stalls that grow.

use foldhash::HashMap;

use super::cause::Cause;
use super::run::{FunctionId, Process, ProcessId};
use super::stalls::Stall;
use super::total;

/// Four stalls are three intervals: the fewest that can agree.
const LEAST_PERIODIC: usize = 4;
const LEAST_GROWING: usize = 5;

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
    /// The period is in steps, else in calls of the function if that is known, and in time.
    Periodic {
        steps: Option<i64>,
        calls: Option<u64>,
        interval_ns: u64,
    },
    Growing {
        first_ns: u64,
        last_ns: u64,
    },
}

/// Looks at the stalls of one process.
pub(super) fn of_stalls(process: &Process, stalls: &[&Stall]) -> Vec<Pattern> {
    let mut by_cause: HashMap<Cause, Vec<&Stall>> = HashMap::default();
    for stall in stalls.iter().filter(|stall| !stall.is_echo()) {
        by_cause.entry(stall.cause).or_default().push(stall);
    }
    let mut patterns = Vec::new();
    for mut series in by_cause.into_values() {
        // The collector strikes in any function; most other stalls belong to one.
        series.sort_unstable_by_key(|stall| stall.function);
        let each = series
            .chunk_by(|a, b| a.function == b.function)
            .flat_map(|series| of_series(process, series))
            .collect::<Vec<_>>();
        let together = of_series(process, &series);
        let excess = |patterns: &[Pattern]| patterns.iter().map(|pattern| pattern.excess_ns).max();
        patterns.extend(if excess(&together) > excess(&each) { together } else { each });
    }
    patterns
}

fn of_series(process: &Process, series: &[&Stall]) -> Vec<Pattern> {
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
    [periodic(process, &large), growing(&large)].into_iter().flatten().map(pattern).collect()
}

fn periodic(process: &Process, stalls: &[&Stall]) -> Option<Shape> {
    let pairs = || stalls.windows(2).map(|pair| (pair[0], pair[1]));
    let interval_ns = middle(pairs().map(|(a, b)| b.start_ns - a.start_ns).collect());
    let steps_apart = pairs().map(|(a, b)| Some(b.step?.abs_diff(a.step?))).collect::<Option<Vec<_>>>();
    if let Some(steps) = steps_apart.and_then(|steps| agreed(steps, 20)).filter(|steps| *steps > 0) {
        return (steps > 1).then_some(Shape::Periodic {
            steps: Some(steps as i64),
            calls: None,
            interval_ns,
        });
    }
    // Long stalls would make any intervals look alike, so it is the time between them that must agree too.
    let between_ns = agreed(pairs().map(|(a, b)| b.start_ns.saturating_sub(a.end_ns())).collect(), 5)?;
    agreed(pairs().map(|(a, b)| b.start_ns - a.start_ns).collect(), 10)?;
    // Slow calls back to back are a slow period.
    if between_ns <= 2 * stalls[0].typical_ns || stalls.len() == LEAST_PERIODIC {
        return None;
    }
    let function =
        process.find(stalls[0].function).filter(|it| stalls.iter().all(|stall| stall.function == it.id));
    let covers_run = interval_ns.saturating_mul(stalls.len() as u64) > process.timeline.busy_ns() / 4 * 3;
    let calls = function
        .filter(|_| covers_run && !process.takes_steps())
        .map(|it| it.calls() as f64 / stalls.len() as f64);
    let calls = calls
        .filter(|calls| (calls - calls.round()).abs() < 0.15 && *calls < 1000.0)
        .map(|calls| calls.round() as u64);
    Some(Shape::Periodic { steps: None, calls, interval_ns })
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
