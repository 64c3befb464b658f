//! A few thousand steps, and calls of each main function, which stand for any number of them in a chart.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use rayon::prelude::*;

use super::Analysis;
use super::call::Call;
use super::cause::Cause;
use super::read::ProcessKey;
use super::run::{ALL_STEPS, FunctionId, Process, ProcessId, Run};
use super::steps;
use super::top_k::TopK;
use super::verdicts::Verdicts;

const MOST_FUNCTIONS: usize = 24;
/// For each function: this many of its ordinary calls, by chance, and the longest of its slow ones.
const ORDINARY_POINTS: usize = 1200;
const SLOW_POINTS: usize = 800;

pub struct Plots {
    /// By rising step. It has no points if the job takes no steps.
    pub steps: Plot,
    /// Those whose stalls cost most come first, then those with the most time.
    pub functions: Vec<Plot>,
}

pub struct Plot {
    pub function: FunctionId,
    pub points: Vec<PlotPoint>,
}

pub struct PlotPoint {
    pub process: ProcessId,
    /// Since the run's first recorded call. Where clocks cannot be compared, since its process's.
    pub time_ns: u64,
    pub call: Call,
    /// `None` unless it is slow.
    pub cause: Option<Cause>,
}

type Samples = HashMap<FunctionId, [TopK<u64, PlotPoint>; 2]>;

pub fn plots(analysis: &Analysis<'_>) -> Result<Plots> {
    let (delays, verdicts) = (start_delays(analysis.run), Verdicts::of_all(analysis.run)?);
    let steps = step_plot(analysis.run, &delays, &verdicts)?;
    Ok(Plots { steps, functions: function_plots(analysis, &delays, &verdicts)? })
}

impl PlotPoint {
    fn new(run: &Run, id: ProcessId, delay_ns: u64, call: &Call, cause: Option<Cause>) -> Self {
        let time_ns = delay_ns.saturating_add(call.start_ns.saturating_sub(run.processes[id].first_call_ns));
        Self { process: id, time_ns, call: *call, cause }
    }
}

fn step_plot(run: &Run, delays: &[u64], verdicts: &HashMap<ProcessKey, Verdicts>) -> Result<Plot> {
    let empty = || (TopK::new(ORDINARY_POINTS), Vec::new());
    let of_process = |id: ProcessId| -> Result<_> {
        let (mut ordinary, mut slow) = (TopK::new(ORDINARY_POINTS), TopK::new(SLOW_POINTS));
        for step in steps::judged(run, &verdicts[&run.processes[id].key()])? {
            let steps::JudgedStep { call, cause, .. } = step?;
            let (kept, key) = match cause {
                Some(_) => (&mut slow, call.duration_ns),
                None => (&mut ordinary, by_chance(id, &call)),
            };
            if kept.wants(key) {
                kept.push(key, PlotPoint::new(run, id, delays[id], &call, cause));
            }
        }
        Ok((ordinary, slow.into_sorted()))
    };
    let all = (0..run.processes.len()).into_par_iter().map(of_process);
    let (ordinary, mut points) = all.try_reduce(empty, |(mut ordinary, mut slow), more| {
        ordinary.merge(more.0);
        slow.extend(more.1);
        keep_one_rank_a_step(&mut slow);
        Ok((ordinary, slow))
    })?;
    points.extend(ordinary.into_sorted());
    points.sort_by_key(|point| (point.call.step, point.process));
    Ok(Plot { function: run.step, points })
}

/// One late rank makes the step slow on all ranks. Those that only waited would hide it, and crowd out other steps.
fn keep_one_rank_a_step(slow: &mut Vec<PlotPoint>) {
    let waited = |point: &PlotPoint| point.cause.is_some_and(|cause| cause.may_be_a_wait());
    slow.sort_by_key(|point| {
        (point.call.step, waited(point), Reverse(point.call.duration_ns), point.process)
    });
    slow.dedup_by_key(|point| point.call.step);
    slow.sort_by_key(|point| Reverse(point.call.duration_ns));
    slow.truncate(SLOW_POINTS);
}

/// A key that is the same in every report of one run.
fn by_chance(id: ProcessId, call: &Call) -> u64 {
    FixedState::default().hash_one((id, call.start_ns))
}

/// Each one's points are by rising time.
fn function_plots(
    analysis: &Analysis<'_>,
    delays: &[u64],
    verdicts: &HashMap<ProcessKey, Verdicts>,
) -> Result<Vec<Plot>> {
    let run = analysis.run;
    let straggling = analysis.ranks.stragglers.iter().map(|straggler| straggler.function);
    let stalling = analysis.stall_analysis.costs.iter().map(|cost| cost.worst.function);
    let recorded = analysis.stall_analysis.functions.iter().filter(|function| function.recorded > 0);
    let mut chosen = Vec::new();
    for function in straggling.chain(stalling).chain(recorded.map(|function| function.id)) {
        if chosen.len() < MOST_FUNCTIONS && function != run.step && !chosen.contains(&function) {
            chosen.push(function);
        }
    }
    let empty =
        || chosen.iter().map(|id| (*id, [TopK::new(ORDINARY_POINTS), TopK::new(SLOW_POINTS)])).collect();
    let mut samples: Samples = (0..run.processes.len())
        .into_par_iter()
        .try_fold(empty, |mut samples, id| {
            sample(run, id, delays[id], &verdicts[&run.processes[id].key()], &mut samples).map(|()| samples)
        })
        .try_reduce(empty, |mut all: Samples, more| {
            for (function, samples) in more {
                let pairs = all.get_mut(&function).into_iter().flatten().zip(samples);
                pairs.for_each(|(all, more)| all.merge(more));
            }
            Ok(all)
        })?;
    let plot = |function: &FunctionId| {
        let kept = samples.remove(function).into_iter().flatten();
        let mut points: Vec<_> = kept.flat_map(TopK::into_sorted).collect();
        points.sort_by_key(|point| point.time_ns);
        Plot { function: *function, points }
    };
    Ok(chosen.iter().map(plot).filter(|plot| !plot.points.is_empty()).collect())
}

fn sample(run: &Run, id: ProcessId, delay_ns: u64, verdicts: &Verdicts, samples: &mut Samples) -> Result<()> {
    let process = &run.processes[id];
    run.for_each_call_and_step(process, &ALL_STEPS, |call| {
        let Some([ordinary, slow]) =
            samples.get_mut(&process.function(call).id).filter(|_| call.duration_ns >= run.min_ns)
        else {
            return;
        };
        let cause = verdicts.slow_stored_call(run, call).map(|slow| slow.cause);
        let (kept, key) = match cause {
            Some(_) => (slow, call.duration_ns),
            None => (ordinary, by_chance(id, call)),
        };
        if kept.wants(key) {
            kept.push(key, PlotPoint::new(run, id, delay_ns, call, cause));
        }
    })
}

/// How long after the run's first call each process's came: by the wall clock, by a raw clock that they seem to
/// share, or not at all.
fn start_delays(run: &Run) -> Vec<u64> {
    let with_calls = || run.processes.iter().filter(|process| !process.blocks.is_empty());
    let longest_ns = with_calls().map(Process::span_ns).max().unwrap_or(0);
    let has_clocks = with_calls().all(|process| process.clock.is_some());
    let start = |process: &Process| match &process.clock {
        Some(clock) if has_clocks => clock.epoch_ns(process.first_call_ns),
        _ => process.first_call_ns as i64,
    };
    let first = with_calls().map(start).min().unwrap_or(0);
    let comparable = has_clocks || with_calls().all(|process| start(process).abs_diff(first) <= longest_ns);
    run.processes.iter().map(|process| if comparable { start(process).abs_diff(first) } else { 0 }).collect()
}
