//! The line that each finding names.

use std::sync::Arc;

use anyhow::Result;
use log_format::Part;

use super::losses::dominant;
use super::{Finding, Hang, InputWait, Trouble};
use crate::call::Call;
use crate::cause::Cause;
use crate::fetches;
use crate::phases::loads_data;
use crate::ranks::{Ranks, Straggler, StragglerGroup};
use crate::run::{FunctionId, ProcessId, Run};
use crate::slow_periods::SlowPeriod;
use crate::stacks::culprit::Culprit;
use crate::stacks::excerpt::Excerpt;
use crate::stacks::samples::ProcessSamples;
use crate::stall_analysis::StallAnalysis;
use crate::total;

/// Further stragglers get no line from the baseline, for which two logs are read again.
const MOST_STRAGGLERS_READ: usize = 6;

pub fn culprit(
    run: &Run,
    ranks: &Ranks,
    stalls: &StallAnalysis,
    finding: &Finding,
) -> Result<Option<Culprit>> {
    let Some((function, cause)) = finding.function.zip(finding.cause) else { return Ok(None) };
    let of_loss = || finding.loss().and_then(|loss| loss.culprit.clone());
    Ok(match &finding.trouble {
        // Other tasks had the core, wherever the job was.
        _ if cause == Cause::Part(Part::Preempted) && !matches!(finding.trouble, Trouble::InputBound(_)) => {
            None
        }
        Trouble::Hang(_) | Trouble::Crash(_) | Trouble::UnrecordedStalls(_) | Trouble::TooManyThreads(_) => {
            None
        }
        Trouble::Stalls(loss) if loss.culprit.is_none() && cause == Cause::Part(Part::Gc) => {
            of_overhead(run, stalls, function, cause)?
        }
        Trouble::Stalls(_) => of_loss(),
        Trouble::Straggler(group) => of_stragglers(run, ranks, stalls, *group)?,
        Trouble::SlowPeriod(period) => of_period(run, period)?,
        Trouble::InputBound(wait) => of_input(run, wait)?,
        Trouble::Checkpoints(_) => hottest_in(run, having(run, function), function, Cause::Unknown)?,
        Trouble::DeviceBound => hottest_in(run, having(run, function), function, cause)?,
        Trouble::Overhead(_) => of_overhead(run, stalls, function, cause)?.or_else(of_loss),
    })
}

/// One fault may show as stalls, as a slow period and as overhead. The costliest form tells of it.
pub fn merge_alike(findings: &mut Vec<Finding>) {
    let is_alike = |one: &Finding, other: &Finding| {
        let may_merge = |it: &Finding| {
            matches!(it.trouble, Trouble::Stalls(_) | Trouble::SlowPeriod(_) | Trouble::Overhead(_))
        };
        let culprits = one.culprit.as_ref().zip(other.culprit.as_ref());
        may_merge(one)
            && may_merge(other)
            && one.cause == other.cause
            && culprits.is_some_and(|(own, others)| own.is_like(others, one.cause))
    };
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.cost_ns));
    for finding in std::mem::take(findings) {
        match findings.iter_mut().find(|told| is_alike(told, &finding)) {
            Some(told) => told.cost_ns = Some(total(told.cost_ns.into_iter().chain(finding.cost_ns))),
            None => findings.push(finding),
        }
    }
}

/// The guilty rank's, or that of its worker if it waits for a batch. A rank that only waits has none.
pub fn of_hang(run: &Run, hang: &Hang) -> Option<Culprit> {
    let first = hang.groups.first()?;
    let process = &run.processes[first.processes[0]];
    let is_guilty = match hang.guilty.is_empty() {
        true => first.processes.iter().any(|id| hang.places[0].processes.contains(id)),
        false => hang.guilty.contains(&process.rank),
    };
    let is_its_worker = |id: &ProcessId| run.processes[*id].worker && run.processes[*id].rank == process.rank;
    let worker = hang
        .groups
        .iter()
        .find_map(|group| Some((*group.processes.iter().find(|id| is_its_worker(id))?, group)));
    match worker.filter(|_| !process.worker && loads_data(&hang.places[0].name)) {
        Some((id, group)) if group.culprit.holder.is_none() => {
            Some(group.culprit.clone().held_by(id, run.processes[id].main_tid, None))
        }
        _ => Some(first.culprit.clone()),
    }
    .filter(|_| is_guilty)
}

/// The first of the job's processes that has calls of the function.
fn having(run: &Run, function: FunctionId) -> Option<ProcessId> {
    run.job_processes().find(|(_, process)| process.find(function).is_some()).map(|(id, _)| id)
}

fn hottest_in(
    run: &Run,
    id: Option<ProcessId>,
    function: FunctionId,
    cause: Cause,
) -> Result<Option<Culprit>> {
    let Some(id) = id else { return Ok(None) };
    let samples = ProcessSamples::around(&run.processes[id], &[]);
    Ok(Excerpt::of_process(run, id, &samples).in_function(function, |_| true)?.hottest(cause))
}

fn of_overhead(
    run: &Run,
    stalls: &StallAnalysis,
    function: FunctionId,
    cause: Cause,
) -> Result<Option<Culprit>> {
    let Some(id) = having(run, function) else { return Ok(None) };
    let samples = ProcessSamples::around(&run.processes[id], &[]);
    let all = Excerpt::of_process(run, id, &samples);
    Ok(match cause {
        Cause::Part(Part::Blocked) => all.in_function(function, |_| true)?.hottest(cause),
        Cause::Part(Part::PageFaults) => {
            let summary = stalls.functions.iter().chain([&stalls.unmonitored]).find(|it| it.id == function);
            let parts = summary.and_then(|summary| summary.busy.parts).unwrap_or_default();
            let running_ns = parts[Part::PageFaults].saturating_add(parts[Part::Cpu]).max(1);
            all.in_function(function, |_| true)?
                .surely_with(parts[Part::PageFaults] as f64 / running_ns as f64)
        }
        _ => all.hottest(cause),
    })
}

fn of_input(run: &Run, wait: &InputWait) -> Result<Option<Culprit>> {
    match fetches::workers(run, wait.process).max_by_key(|(.., fetch)| fetch.records) {
        Some((id, worker, fetch)) => {
            let culprit = hottest_in(run, Some(id), fetch.id, Cause::Unknown)?;
            Ok(culprit.map(|culprit| culprit.held_by(id, worker.main_tid, None)))
        }
        // The loop's own line would only say that it waits.
        None if wait.workers > 0 => Ok(None),
        None => hottest_in(run, Some(wait.process), wait.function, Cause::Unknown),
    }
}

fn of_period(run: &Run, period: &SlowPeriod) -> Result<Option<Culprit>> {
    let samples = ProcessSamples::around(&run.processes[period.process], &[]);
    let [inside, outside] = [true, false].map(|wanted| {
        let all = Excerpt::of_process(run, period.process, &samples);
        all.filter(|sample| (period.start_ns..period.end_ns).contains(&sample.at_ns) == wanted)
            .in_function(period.function, |_| true)
    });
    Ok(inside?.grown(period.mean_ns, &outside?, period.otherwise_ns, period.cause))
}

/// That of the ranks' stalls if it has most of their lateness, or else what the worst does that a healthy one does not.
fn of_stragglers(
    run: &Run,
    ranks: &Ranks,
    stalls: &StallAnalysis,
    position: usize,
) -> Result<Option<Culprit>> {
    let StragglerGroup { rows, .. } = &ranks.groups[position];
    let rows = || rows.iter().map(|row| &ranks.stragglers[*row]);
    let keys = foldhash::HashSet::from_iter(rows().map(|row| (row.process, row.function, row.cause)));
    let own = stalls
        .stalls
        .iter()
        .filter(|it| keys.contains(&(it.process, it.function, it.cause)) && !it.is_echo());
    let named = own.filter_map(|stall| Some((Arc::clone(stalls.pools.culprit(stall)?), stall.excess_ns)));
    let row = &ranks.stragglers[ranks.groups[position].rows[0]];
    match dominant(named, row.cause, total(rows().map(|row| row.excess_ns))) {
        None if position < MOST_STRAGGLERS_READ => against_healthy(run, ranks, row),
        culprit => Ok(culprit),
    }
}

fn against_healthy(run: &Run, ranks: &Ranks, row: &Straggler) -> Result<Option<Culprit>> {
    let [own, theirs] = [row.process, row.healthy].map(|id| ProcessSamples::around(&run.processes[id], &[]));
    let is_late = |call: &Call| {
        let is_among = |step| row.steps.binary_search_by_key(&step, |(step, _)| *step).is_ok();
        row.always || ranks.matched_by.is_some() || call.step.is_some_and(is_among)
    };
    // The healthy rank's waits for this one are in its calls too, at a line of their own.
    let healthy = run.processes[row.healthy].find(row.function);
    let usual_ns = healthy.map_or(0, |function| function.baseline.median_ns);
    let own_ns = match run.processes[row.process].find(row.function) {
        Some(function) if row.always => function.baseline.median_ns,
        _ => usual_ns.saturating_add(row.excess_ns / row.steps.len() as u64),
    };
    let excess_ns = (row.excess_ns / row.steps.len() as u64).min(own_ns);
    let own = Excerpt::of_process(run, row.process, &own).in_function(row.function, is_late)?;
    let theirs = Excerpt::of_process(run, row.healthy, &theirs).in_function(row.function, |_| true)?;
    Ok(own.grown(own_ns, &theirs, own_ns - excess_ns, row.cause))
}
