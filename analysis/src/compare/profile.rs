//! All that is compared of one function in one run, gathered in one pass over the calls.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use log_format::histogram::{Histogram, bucket_of};
use log_format::meta::Typical;
use log_format::{Part, Parts};

use super::mean::StepSums;
use super::whole_steps::{for_each_step, scaled};
use crate::baseline::CallStats;
use crate::call::Call;
use crate::cause::{EventCounts, Usage};
use crate::nesting::{Nesting, Summable};
use crate::read::Log;
use crate::run::{Function, FunctionId, Process, Run};

/// A function's calls are cut into this many stretches of the run, for each of as many repeats of the run.
const SEGMENTS: u64 = 8;
const MOST_REPEATS: usize = 8;
/// Past this many different inner functions, a call's further ones are not noted.
const MOST_INNER: usize = 256;

#[derive(Default)]
pub struct FunctionProfile {
    pub all: CallStats,
    pub has_totals: bool,
    /// The records alone would leave out a twentieth of its calls, or more.
    pub needs_totals: bool,
    /// The recorded calls without warm-up, and the same less their waits for a core.
    pub recorded: Histogram,
    pub undisturbed: Histogram,
    /// `undisturbed`, by stretch. Totals have no order in time, so where it needs them a stretch is a whole repeat.
    pub segments: Vec<Histogram>,
    /// How often each function was called directly inside it, in all of its recorded calls.
    pub inner: HashMap<FunctionId, u64>,
    /// The parts of its slow calls.
    pub slow: Means,
    /// The middle half of its calls, by duration.
    pub middle: Means,
    /// Only for `(step)` and `(unmonitored)`.
    pub steps: Option<StepSums>,
    /// The amount of work in its recorded calls.
    size: Mean,
    quartiles_ns: [u64; 3],
    /// The sum and the number of the records in the median's bucket.
    at_median: (u128, u64),
}

/// Sums from which a mean call is made.
#[derive(Default)]
pub struct Means {
    duration_ns: Mean,
    parts: Parts,
    split_calls: u64,
    counts: BTreeMap<String, Mean>,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: u64, weight: u64) {
        self.sum += value as f64 * weight as f64;
        self.weight += weight as f64;
    }

    fn get(self) -> u64 {
        (self.sum / self.weight).round() as u64
    }
}

impl Means {
    fn add<'a>(
        &mut self,
        duration_ns: u64,
        parts: Option<Parts>,
        counts: impl Iterator<Item = (&'a str, u64)>,
        calls: u64,
    ) {
        self.duration_ns.add(duration_ns, calls);
        if let Some(parts) = parts {
            self.parts.add(&Parts(parts.0.map(|ns| ns.saturating_mul(calls))));
            self.split_calls = self.split_calls.saturating_add(calls);
        }
        for (event, count) in counts {
            match self.counts.get_mut(event) {
                Some(mean) => mean.add(count, calls),
                None => self.counts.entry(event.into()).or_default().add(count, calls),
            }
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.counts.iter().map(|(event, mean)| (&**event, mean.get()))
    }

    pub fn usage(&self) -> Usage {
        Usage {
            duration_ns: self.duration_ns.get(),
            parts: (self.split_calls > 0).then(|| Parts(self.parts.0.map(|ns| ns / self.split_calls))),
            counts: EventCounts::of_events(self.counts()),
        }
    }
}

impl FunctionProfile {
    /// Finer than the bucket's middle, where the calls in that bucket have records.
    pub fn median_ns(&self) -> u64 {
        let (sum, calls) = self.at_median;
        sum.checked_div(calls.into())
            .filter(|_| !self.needs_totals)
            .map_or(self.quartiles_ns[1], |ns| ns as u64)
    }

    /// 0 where the calls do not tell their size.
    pub fn mean_size(&self) -> u64 {
        self.size.get()
    }

    fn segment(&mut self, number: usize) -> &mut Histogram {
        self.segments.resize_with(self.segments.len().max(number + 1), Histogram::default);
        &mut self.segments[number]
    }

    fn add_record(&mut self, run: &Run, process: &Process, call: &Call, segment: usize) {
        let undisturbed_ns =
            call.duration_ns.saturating_sub(call.parts.map_or(0, |parts| parts[Part::Preempted]));
        self.recorded.add(call.duration_ns);
        self.size.add(call.size, 1);
        self.undisturbed.add(undisturbed_ns);
        if !self.needs_totals {
            self.segment(segment).add(undisturbed_ns);
        }
        if process.function(call).baseline.is_slow(undisturbed_ns) {
            self.slow.add(call.duration_ns, call.parts, std::iter::empty(), 1);
        }
        let ([low, median, high], bucket) = (self.quartiles_ns.map(bucket_of), bucket_of(call.duration_ns));
        if bucket == median {
            self.at_median = (self.at_median.0 + u128::from(call.duration_ns), self.at_median.1 + 1);
        }
        if (low..=high).contains(&bucket) && !self.needs_totals {
            let events = process.events.iter().enumerate();
            let counts =
                events.filter_map(|(index, event)| Some((&*run.events[*event], call.counts.get(index)?)));
            self.middle.add(call.duration_ns, call.parts, counts, 1);
        }
    }
}

/// The functions called directly inside a call, and how often.
#[derive(Default)]
struct InnerCounts(Vec<(FunctionId, u64)>);

impl Summable for InnerCounts {
    fn add(&mut self, other: &Self) {
        for (function, calls) in &other.0 {
            match self.0.iter().position(|(known, _)| known == function) {
                Some(position) => self.0[position].1 += calls,
                None if self.0.len() < MOST_INNER => self.0.push((*function, *calls)),
                None => {}
            }
        }
    }
}

/// One for each of the run's functions.
pub fn profiles(run: &Run, logs: &[Log]) -> Result<Vec<FunctionProfile>> {
    let start = |function: &Function| FunctionProfile {
        all: function.all.clone(),
        needs_totals: function.recorded < function.all.calls - function.all.calls / 20,
        quartiles_ns: [0.25, 0.5, 0.75].map(|fraction| function.all.quantile_ns(fraction)),
        ..FunctionProfile::default()
    };
    let mut profiles: Vec<_> = run.functions.iter().map(start).collect();
    // Main processes with one rank come from repeats of the run.
    let mut seen = HashMap::<i64, usize>::default();
    for process in run.processes.iter().filter(|process| !process.functions.is_empty()) {
        let mut repeat = 0;
        if !process.worker {
            repeat =
                *seen.entry(process.rank).and_modify(|earlier| *earlier += 1).or_default() % MOST_REPEATS;
        }
        add_process(&mut profiles, run, process, &logs[process.log], repeat)?;
        add_steps(&mut profiles, run, process, repeat)?;
    }
    Ok(profiles)
}

fn add_process(
    profiles: &mut [FunctionProfile],
    run: &Run,
    process: &Process,
    log: &Log,
    repeat: usize,
) -> Result<()> {
    for function in process.functions.iter().filter(|it| it.unrecorded.is_some() && run.is_monitored(it.id)) {
        let profile = &mut profiles[function.id];
        profile.has_totals = true;
        let Some(totals) = log.metadata.totals.get(run.name(function.id)).filter(|_| profile.needs_totals)
        else {
            continue;
        };
        profile.segment(repeat).merge(&totals.buckets);
        if let Some(Typical { counts, .. }) = &totals.typical {
            let (typical, counts) =
                (function.baseline.typical, counts.iter().map(|(event, count)| (&**event, *count)));
            profile.middle.add(typical.duration_ns, typical.parts, counts, function.calls());
        }
    }
    let mut numbers = vec![0; process.functions.len()];
    let mut nesting = Nesting::<InnerCounts>::default();
    run.for_each_call(process, |call| {
        let (function, number) = (process.function(call), &mut numbers[call.function as usize]);
        let (profile, inner) = (&mut profiles[function.id], nesting.take_inner(call));
        let segment = repeat * SEGMENTS as usize + (*number * SEGMENTS / function.records) as usize;
        *number += 1;
        if !call.warm_up && function.counted.includes(call.end_ns()) {
            profile.add_record(run, process, call, segment);
            for (function, calls) in inner.unwrap_or_default().0 {
                *profile.inner.entry(function).or_default() += calls;
            }
        }
        nesting.leave(call, InnerCounts(vec![(function.id, 1)]));
    })
}

/// Fills in `(step)` and `(unmonitored)`, which have one call for each step.
fn add_steps(profiles: &mut [FunctionProfile], run: &Run, process: &Process, repeat: usize) -> Result<()> {
    let Some(steps) = process.find(run.step).filter(|steps| steps.counted.calls > 0) else { return Ok(()) };
    let (first, mut recorded_ns) = (repeat * SEGMENTS as usize, [0u64; 2]);
    let mut add = |call: Call, number: u64| {
        let function = process.function(&call);
        let segment = first + (number * SEGMENTS / steps.records.max(1)).min(SEGMENTS - 1) as usize;
        let profile = &mut profiles[function.id];
        profile.add_record(run, process, &call, segment);
        let usage = Usage { duration_ns: call.duration_ns, parts: call.parts, ..Usage::default() };
        let usual = scaled(&function.baseline.typical, profile.quartiles_ns[2]);
        profile.steps.get_or_insert_default().add(segment, &usage, &usual, 1.0);
        let sum = &mut recorded_ns[usize::from(function.id != run.step)];
        *sum = sum.saturating_add(call.duration_ns);
    };
    let mut number = 0;
    for_each_step(run, process, |step, unmonitored| {
        if !steps.counted.includes(step.end_ns()) {
            return;
        }
        add(step, number);
        unmonitored.into_iter().for_each(|gaps| add(gaps, number));
        number += 1;
    })?;

    let Some(state) = &process.loop_state else { return Ok(()) };
    for (index, (id, totals)) in
        [(run.step, &state.steps), (run.unmonitored, &state.unmonitored)].into_iter().enumerate()
    {
        let (profile, Some(function)) = (&mut profiles[id], process.find(id)) else { continue };
        let (typical, unrecorded) = (function.baseline.typical, function.calls() - function.records);
        profile.has_totals = true;
        if profile.needs_totals {
            profile.segment(repeat).merge(&totals.buckets);
            profile.middle.add(typical.duration_ns, typical.parts, std::iter::empty(), function.calls());
        }
        // Steps that were too short for a line have no place in time, so each stretch gets its share of them.
        if let Some(mean_ns) = totals.total_ns.saturating_sub(recorded_ns[index]).checked_div(unrecorded) {
            let usage = scaled(&typical, mean_ns.min(typical.duration_ns.saturating_mul(2)));
            let (sums, share) = (profile.steps.get_or_insert_default(), unrecorded as f64 / SEGMENTS as f64);
            (first..first + SEGMENTS as usize).for_each(|segment| sums.add(segment, &usage, &typical, share));
        }
    }
    Ok(())
}
