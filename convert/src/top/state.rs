//! A job at one moment, as plain data.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::functions::{self, Function, History};
use crate::analysis::ranks::Straggler;
use crate::analysis::run::{Process, ProcessId, Run, Unrecorded};
use crate::analysis::stalls::Stall;
use crate::analysis::{self, Analysis};
use crate::read::{Filter, Log, Logs};

/// A live process writes at least every ten seconds.
const SILENT_NS: u64 = 15_000_000_000;

/// What a process's log says of its life.
pub struct Pulse {
    pub ended: bool,
    /// Since its file was last written.
    pub quiet_ns: u64,
    /// Its earlier records were not read, or are gone.
    pub clipped: bool,
    pub records_from_ns: u64,
    /// From when its totals count, even if the first parts of its log are gone.
    pub began_ns: u64,
}

impl Pulse {
    pub fn is_live(&self) -> bool {
        !self.ended && self.quiet_ns < SILENT_NS
    }
}

/// One region that is the innermost open one in some processes.
pub struct Open {
    /// The regions around it, outermost first, and then itself.
    pub path: Vec<String>,
    pub processes: Vec<ProcessId>,
    /// Of the one that has been open longest.
    pub open_ns: u64,
    pub step: i64,
    pub thread: String,
}

pub struct State {
    pub run: Run,
    /// One for each of the run's processes.
    pub pulses: Vec<Pulse>,
    pub functions: Vec<Function>,
    /// The latest first, without those that only waited for another. The flag: ranks meet in its function.
    pub slow_calls: Vec<(bool, Stall)>,
    /// Those of the fewest processes first: the many wait for the few.
    pub open: Vec<Open>,
    pub ranks_compared: usize,
    /// The steps that every rank's records cover in full.
    pub whole_steps: Option<(i64, i64)>,
    pub stragglers: Vec<Straggler>,
    pub warnings: Vec<String>,
}

/// The life of the process that lived longest.
pub fn span_ns(run: &Run, pulses: &[Pulse]) -> u64 {
    let lives = run
        .processes
        .iter()
        .zip(pulses)
        .map(|(process, pulse)| process.end_ns.saturating_sub(pulse.began_ns));
    lives.max().unwrap_or(0)
}

impl State {
    /// `clipped` says of each log whether passes see only its end.
    pub fn of(
        logs: &Logs,
        clipped: &[bool],
        history: &mut History,
        progress: impl Fn(u64) + Sync,
    ) -> Result<Self> {
        let mut run = analysis::load(logs, &Filter::default(), progress)?;
        let pulse = |process: &Process| pulse(&run, process, &logs.logs[process.log], clipped[process.log]);
        let pulses = run.processes.iter().map(pulse).collect::<Result<Vec<_>>>()?;
        let functions = functions::of(&run, &logs.logs, &pulses, history)?;
        fit_totals_to_records(&mut run, &logs.logs, &pulses);
        let whole_steps = whole_steps(&run, &pulses);
        // Live ranks are never at quite the same step, which does not make the run cut short.
        run.calls_filtered = whole_steps.is_some() && pulses.iter().any(Pulse::is_live);

        let analysis = Analysis::of(&run)?;
        let open = open_regions(&analysis);
        let Analysis { survey, ranks, .. } = analysis;
        let own_doing = survey.stalls.into_iter().filter(|stall| !stall.is_echo());
        let mut slow_calls: Vec<_> =
            own_doing.map(|stall| (ranks.meeting_points.contains(&stall.function), stall)).collect();
        slow_calls.sort_by_cached_key(|(_, stall)| Reverse(ended_at(&run, stall)));
        let mut stragglers = ranks.stragglers;
        if let Some((first, last)) = whole_steps {
            stragglers.retain_mut(|straggler| {
                straggler.steps.retain(|(step, _)| (first..=last).contains(step));
                straggler.excess_ns = straggler.steps.iter().map(|(_, ns)| ns).sum();
                !straggler.steps.is_empty()
            });
            stragglers.sort_by_key(|straggler| Reverse(straggler.excess_ns));
        }
        let (ranks_compared, warnings) = (ranks.compared, ranks.warnings);
        Ok(Self {
            run,
            pulses,
            functions,
            slow_calls,
            open,
            ranks_compared,
            whole_steps,
            stragglers,
            warnings,
        })
    }
}

fn pulse(run: &Run, process: &Process, log: &Log, clipped: bool) -> Result<Pulse> {
    let clipped = clipped || process.dropped > 0;
    let mut first_end_ns = process.end_ns;
    if clipped {
        run.for_each_call(process, |call| first_end_ns = first_end_ns.min(call.end_ns()))?;
    }
    let quiet = log.path.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
    let rotated = process.header.as_ref().filter(|header| header.part > 0).zip(process.clock.as_ref());
    let born_ns = rotated.map(|(header, clock)| clock.raw_ns(header.started_epoch_ns.cast_signed()));
    Ok(Pulse {
        began_ns: born_ns.filter(|_| process.dropped > 0).unwrap_or(process.start_ns),
        ended: process.ended_in_order,
        quiet_ns: quiet.map_or(0, |quiet| quiet.as_nanos().try_into().unwrap_or(u64::MAX)),
        clipped,
        records_from_ns: if clipped { first_end_ns } else { process.start_ns },
    })
}

/// The analysis takes a call that the totals have and the records lack for a quick one. Here it may instead be
/// an early one, so the quick ones are counted anew, for the stretch that the records cover.
fn fit_totals_to_records(run: &mut Run, logs: &[Log], pulses: &[Pulse]) {
    for (process, pulse) in run.processes.iter_mut().zip(pulses).filter(|(_, it)| it.clipped || it.is_live())
    {
        for function in &mut process.functions {
            let totals = logs[process.log].facts.totals.get(&run.functions[function.id].name);
            let (Some(totals), Some(unrecorded)) = (totals, &mut function.unrecorded) else { continue };
            let quick_calls = totals.calls.saturating_sub(totals.recorded);
            let (_, quick_ns) = totals.buckets.iter().fold((quick_calls, 0.0), |(left, sum), (ns, calls)| {
                (left - calls.min(left), sum + ns as f64 * calls.min(left) as f64)
            });
            let covered_ns = process.end_ns.saturating_sub(pulse.records_from_ns);
            let share = covered_ns as f64 / totals.at_ns.saturating_sub(pulse.began_ns).max(1) as f64;
            let (calls, mean_ns) =
                ((quick_calls as f64 * share) as u64, (quick_ns / quick_calls as f64) as u64);
            *unrecorded = Unrecorded { calls, mean_ns, ..Unrecorded::default() };
        }
    }
}

/// In a step that some rank's records cover only in part, the others would seem to take longer.
fn whole_steps(run: &Run, pulses: &[Pulse]) -> Option<(i64, i64)> {
    let mains = run.processes.iter().zip(pulses).filter(|(process, _)| !process.worker && process.rank >= 0);
    let stepping =
        mains.filter_map(|(process, pulse)| Some((process.steps().filter(|(a, b)| a < b)?, pulse)));
    let (first, last) =
        stepping.clone().map(|(steps, _)| steps).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
    let begun = stepping.clone().filter(|(_, pulse)| pulse.clipped).map(|((first, _), _)| first + 1).max();
    let finished = stepping.filter(|(_, pulse)| pulse.is_live()).map(|((_, last), _)| last - 1).min();
    Some((begun.unwrap_or(first), finished.unwrap_or(last)))
}

/// On the epoch clock; without anchors, as the time before its log's end.
fn ended_at(run: &Run, stall: &Stall) -> i64 {
    let process = &run.processes[stall.process];
    let before_the_end = || -process.end_ns.saturating_sub(stall.end_ns()).cast_signed();
    process.clock.as_ref().map_or_else(before_the_end, |clock| clock.epoch_ns(stall.end_ns()))
}

fn open_regions(analysis: &Analysis<'_>) -> Vec<Open> {
    let mut by_path: BTreeMap<Vec<String>, Open> = BTreeMap::new();
    for call in analysis.open.iter().filter(|call| call.innermost) {
        let mut around: Vec<_> =
            call.process.open.iter().filter(|open| open.tid == call.region.tid).collect();
        around.sort_by_key(|open| open.start_ns);
        let path: Vec<_> = around.into_iter().map(|open| open.function.clone()).collect();
        let open = by_path.entry(path.clone()).or_insert_with(|| Open {
            path,
            processes: Vec::new(),
            open_ns: call.open_ns,
            step: call.region.step,
            thread: call.region.thread.clone(),
        });
        open.processes.extend(analysis.run.processes.element_offset(call.process));
    }
    let mut open: Vec<_> = by_path.into_values().collect();
    for Open { processes, .. } in &mut open {
        processes.sort_unstable();
        processes.dedup();
    }
    open.sort_by_key(|open| (open.processes.len(), Reverse(open.open_ns)));
    open
}
