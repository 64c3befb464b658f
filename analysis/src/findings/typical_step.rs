//! What makes no call slow, because it is in most of them: the wait for data, overhead, and the wait for the device.

use std::cmp::Reverse;

use foldhash::HashMap;
use log_format::{Part, PartKind, Parts};

use super::input::InputWait;
use super::losses::{Loss, strikes_anywhere};
use super::{Finding, Trouble};
use crate::cause::Cause;
use crate::floor::{self, CHECKPOINT_PERCENT, OVERHEAD_PERCENT};
use crate::functions::FunctionSummary;
use crate::phases::{Phase, loads_data};
use crate::ranks::Ranks;
use crate::resources::Resources;
use crate::run::{Activity, FunctionId, Run};
use crate::run_time::RunTime;
use crate::stall_analysis::{Role, StallAnalysis};
use crate::total;

/// Slow batches that come this often are the loader's pace.
const USUAL_ONE_IN: u64 = 5;
/// Threads that take turns on a core hold a call up for less than this.
const LONGEST_TURN_NS: u64 = 100_000_000;

struct TypicalStep<'a> {
    run: &'a Run,
    ranks: &'a Ranks,
    stalls: &'a StallAnalysis,
    /// The stalls that no finding has yet taken in.
    losses: &'a mut Vec<Loss>,
    processes: u64,
    /// Sums over the processes: the time that is left without stalls and evaluation, and its parts.
    steady_ns: u64,
    parts: Parts,
    busy_ns: u64,
}

/// Takes out of `losses` those that are only the peaks of what it finds.
pub fn find(
    run: &Run,
    time: &RunTime,
    ranks: &Ranks,
    stalls: &StallAnalysis,
    losses: &mut Vec<Loss>,
) -> Vec<Finding> {
    let processes = run.job_processes().count().max(1) as u64;
    let evaluation_ns =
        total(time.breakdown.iter().filter(|(it, _)| *it == Activity::Evaluation).map(|(_, ns)| *ns));
    let training_ns = (time.busy_ns - evaluation_ns).saturating_mul(processes).max(stalls.busy_parts.total());
    let mut step = TypicalStep {
        run,
        ranks,
        stalls,
        losses,
        processes,
        steady_ns: 0,
        parts: stalls.busy_parts,
        busy_ns: time.busy_ns,
    };
    let (counted_ns, counted) = step.counted(|_| true);
    (step.steady_ns, step.parts) =
        (training_ns.saturating_sub(counted_ns).max(training_ns / 10), step.parts.minus(&counted));

    let mut findings = Vec::from_iter(step.input_bound());
    findings.extend(step.checkpoints());
    let crowding = step.too_many_threads();
    let is_told = |part: &Part| *part == Part::Preempted && crowding.is_some();
    findings.extend(
        Part::ALL
            .into_iter()
            .filter(|part| !is_told(part))
            .filter_map(|part| step.overhead(part))
            .collect::<Vec<_>>(),
    );
    findings.extend(crowding);

    // Ranks that wait for a straggler do so in the device's name too.
    let (waits, device_ns) = device_waits(run, stalls);
    if let Some((function, _)) =
        waits.first().filter(|_| ranks.stragglers.is_empty() && device_ns / processes > time.busy_ns / 2)
    {
        let cost_ns = (device_ns.saturating_sub(counted[Part::Device]) / processes).min(time.busy_ns);
        let finding = Finding::new(Trouble::DeviceBound, *function, Cause::Part(Part::Device), cost_ns);
        findings.extend((cost_ns.saturating_mul(processes) > step.steady_ns / 2).then_some(finding));
    }
    findings
}

impl TypicalStep<'_> {
    /// The time that stalls, slow periods and constant stragglers have in the chosen functions, and its parts.
    fn counted(&self, is_chosen: impl Fn(FunctionId) -> bool) -> (u64, Parts) {
        let (mut sum_ns, mut parts) = (0u64, Parts::default());
        let constant = |process, function| {
            self.ranks
                .stragglers
                .iter()
                .any(|row| row.always && (row.process, row.function) == (process, function))
        };
        for cost in
            self.stalls.costs.iter().filter(|cost| !matches!(cost.role, Role::Worker | Role::InSlowPeriod))
        {
            if is_chosen(cost.worst.function)
                && (cost.role != Role::Straggler || !constant(cost.worst.process, cost.worst.function))
            {
                sum_ns = sum_ns.saturating_add(cost.excess_ns);
                parts.add(&cost.growth);
            }
        }
        let periods =
            self.stalls.slow_periods.iter().map(|period| (period.function, period.cause, period.excess_ns));
        let stragglers = self
            .ranks
            .stragglers
            .iter()
            .filter(|row| row.always)
            .map(|row| (row.function, row.cause, row.excess_ns));
        for (_, cause, ns) in periods
            .chain(stragglers)
            .filter(|(function, ..)| is_chosen(*function) || *function == self.run.step)
        {
            sum_ns = sum_ns.saturating_add(ns);
            if let Cause::Part(part) = cause {
                parts[part] = parts[part].saturating_add(ns);
            }
        }
        (sum_ns, parts)
    }

    fn is_much(&self, steady_ns: u64) -> bool {
        floor::exceeds(steady_ns, OVERHEAD_PERCENT, self.steady_ns)
            && floor::is_much(steady_ns / self.processes, self.busy_ns)
    }

    fn take_losses(&mut self, is_it: impl Fn(&Loss) -> bool) -> Vec<Loss> {
        self.losses.extract_if(.., |loss| is_it(loss)).collect()
    }

    /// Its own work and storage are then no overhead besides.
    fn claim(&mut self, parts: &Parts) {
        Part::ALL
            .into_iter()
            .filter(|part| !strikes_anywhere(*part))
            .for_each(|part| self.parts[part] = self.parts[part].saturating_sub(parts[part]));
    }

    fn input_bound(&mut self) -> Option<Finding> {
        let wait = InputWait::of(self.run, self.stalls)?;
        let (counted_ns, counted) = self.counted(|function| function == wait.function);
        let struck_ns = total(counted.iter().filter(|(part, _)| strikes_anywhere(*part)).map(|(_, ns)| ns));
        let steady_ns = wait.wait_ns.saturating_sub(counted_ns.saturating_sub(struck_ns));
        // With several workers, the batches come in bursts, and the first of each looks like a stall.
        let batches = self.run.functions[wait.function].all.calls;
        let is_own = |loss: &Loss| {
            loss.worst.function == wait.function
                && !matches!(loss.cause, Cause::Part(part) if strikes_anywhere(part))
        };
        let is_usual = |loss: &Loss| is_own(loss) && loss.calls * USUAL_ONE_IN >= batches;
        let usual_ns = total(self.losses.iter().filter(|loss| is_usual(loss)).map(|loss| loss.excess_ns));
        if !floor::exceeds(steady_ns + usual_ns, OVERHEAD_PERCENT, self.steady_ns + usual_ns)
            || !floor::is_much((steady_ns + usual_ns) / self.processes, self.busy_ns)
        {
            return None;
        }
        // Beside such a wait, a batch that takes a little longer still is no trouble of its own.
        let taken = self.take_losses(|loss| {
            is_usual(loss)
                || is_own(loss)
                    && loss.worst.excess_ns < 3 * loss.worst.typical_ns.max(wait.fetch_ns.unwrap_or(0))
        });
        let cost_ns =
            steady_ns.saturating_add(total(taken.iter().map(|loss| loss.excess_ns))) / self.processes;
        self.claim(&wait.parts);
        let (function, cause) = (wait.function, wait.cause);
        Some(Finding::new(Trouble::InputBound(wait), function, cause, cost_ns))
    }

    fn checkpoints(&mut self) -> Option<Finding> {
        let is_save =
            |summary: &&FunctionSummary| Phase::of(self.run.name(summary.id)) == Some(Phase::Checkpoint);
        let saves =
            self.stalls.functions.iter().filter(is_save).max_by_key(|summary| summary.busy.duration_ns)?;
        // All ranks wait for those that save.
        let savers = || self.run.job_processes().filter(|(_, process)| process.find(saves.id).is_some());
        let around_ns = total(savers().map(|(_, process)| process.timeline.around_checkpoints_ns));
        let count = savers().count().max(1) as u64;
        let all_ns = saves.busy.duration_ns.saturating_add(around_ns);
        if !floor::exceeds(
            all_ns.saturating_sub(self.counted(|function| function == saves.id).0) / count,
            CHECKPOINT_PERCENT,
            self.busy_ns,
        ) {
            return None;
        }
        let parts = saves.busy.parts.unwrap_or_default();
        self.take_losses(|loss| loss.functions.iter().all(|cost| cost.worst.function == saves.id));
        self.claim(&parts);
        let cause = parts
            .iter()
            .filter(|(_, ns)| *ns > 0)
            .max_by_key(|(_, ns)| *ns)
            .map_or(Cause::Unknown, |(part, _)| Cause::Part(part));
        Some(Finding::new(Trouble::Checkpoints(saves.calls / count), saves.id, cause, all_ns / count))
    }

    fn steady_sleep_outside_calls(&self) -> u64 {
        let all_ns = self.stalls.unmonitored.busy.parts.map_or(0, |parts| parts[Part::Blocked]);
        all_ns.saturating_sub(self.counted(|function| function == self.run.unmonitored).1[Part::Blocked])
    }

    /// A thread that has done its share of an operator sleeps until the others have had a core for theirs.
    fn too_many_threads(&mut self) -> Option<Finding> {
        let resources =
            Resources::of(self.run, self.run.job_processes().next()?.1).filter(|it| it.threads > it.cores)?;
        let data_ns = InputWait::of(self.run, self.stalls).map_or(0, |wait| wait.parts[Part::Blocked]);
        let waiting_ns = self.parts[Part::Blocked]
            .saturating_sub(self.steady_sleep_outside_calls())
            .saturating_sub(data_ns);
        let waiting_ns =
            self.parts[Part::Preempted].saturating_add(if self.processes == 1 { waiting_ns } else { 0 });
        if !self.is_much(waiting_ns) {
            return None;
        }
        let (run, is_alone) = (self.run, self.processes == 1);
        let waits_for_threads = |loss: &Loss| {
            let worst = &loss.worst;
            is_alone
                && loss.cause == Cause::Part(Part::Blocked)
                && worst.excess_ns < LONGEST_TURN_NS
                && run.is_monitored(worst.function)
                && !loads_data(run.name(worst.function))
        };
        let peaks =
            self.take_losses(|loss| loss.cause == Cause::Part(Part::Preempted) || waits_for_threads(loss));
        let cost_ns =
            waiting_ns.saturating_add(total(peaks.iter().map(|loss| loss.excess_ns))) / self.processes;
        Some(Finding::new(
            Trouble::TooManyThreads(resources),
            self.most_in(Part::Preempted),
            Cause::Part(Part::Preempted),
            cost_ns,
        ))
    }

    fn most_in(&self, part: Part) -> FunctionId {
        let all = self
            .stalls
            .functions
            .iter()
            .chain([&self.stalls.unmonitored])
            .filter(|summary| summary.busy.duration_ns > 0);
        all.max_by_key(|summary| summary.own_parts[part]).map_or(self.run.unmonitored, |summary| summary.id)
    }

    /// A cause that can strike anywhere is one finding, with all of its time, whether in stalls or not.
    fn overhead(&mut self, part: Part) -> Option<Finding> {
        let (cause, unmonitored) = (Cause::Part(part), self.run.unmonitored);
        let (steady_ns, function) = match part.kind() {
            PartKind::Upkeep | PartKind::Contention | PartKind::Storage => {
                (self.parts[part], self.most_in(part))
            }
            PartKind::Wait if part == Part::Blocked && !self.ranks.sync_points.contains(&unmonitored) => {
                (self.steady_sleep_outside_calls(), unmonitored)
            }
            PartKind::Wait | PartKind::Work => return None,
        };
        let position = self.losses.iter().position(|loss| {
            loss.cause == cause && (strikes_anywhere(part) || loss.worst.function == function)
        });
        let loss = position.map(|position| &self.losses[position]);
        let cost_ns = (steady_ns / self.processes).saturating_add(loss.map_or(0, |loss| loss.delays.all_ns));
        let stalls_pass = loss.is_some_and(|loss| loss.delays.pass(self.busy_ns));
        let is_overhead = self.is_much(steady_ns)
            || !stalls_pass && floor::exceeds(cost_ns, OVERHEAD_PERCENT, self.busy_ns);
        if is_overhead && (strikes_anywhere(part) || !stalls_pass) {
            let loss = position.map(|position| self.losses.remove(position).into());
            return Some(Finding::new(Trouble::Overhead(loss), function, cause, cost_ns));
        }
        if is_overhead {
            return Some(Finding::new(Trouble::Overhead(None), function, cause, steady_ns / self.processes));
        }
        // Some waiting for a core is in every step on any host, but each collection and each wait for the GIL is lost.
        let loss = self
            .losses
            .remove(position.filter(|_| stalls_pass && strikes_anywhere(part) && part != Part::Preempted)?);
        let function = loss.functions[0].worst.function;
        Some(Finding::new(Trouble::Stalls(loss.into()), function, cause, cost_ns))
    }
}

/// The functions that wait for the device, most first, and the time that the job's processes did.
///
/// An unrecorded call is taken to wait as long as the typical one. How those nest is not known, so the run's
/// time takes them from one function only.
pub fn device_waits(run: &Run, stalls: &StallAnalysis) -> (Vec<(FunctionId, u64)>, u64) {
    let mut unrecorded: HashMap<FunctionId, u64> = HashMap::default();
    for function in
        run.processes.iter().flat_map(|process| &process.functions).filter(|_| !run.calls_filtered)
    {
        if let (Some(calls), Some(parts)) = (function.unrecorded, function.baseline.typical.parts) {
            let sum = unrecorded.entry(function.id).or_default();
            *sum = sum.saturating_add(calls.calls.saturating_mul(parts[Part::Device].min(calls.mean_ns)));
        }
    }
    let (mut waits, mut most_ns) = (Vec::new(), stalls.busy_parts[Part::Device]);
    for function in stalls.functions.iter().chain([&stalls.unmonitored]) {
        let unrecorded_ns = unrecorded.get(&function.id).copied().unwrap_or(0);
        most_ns = most_ns
            .max(function.busy.parts.map_or(0, |parts| parts[Part::Device]).saturating_add(unrecorded_ns));
        waits.push((function.id, function.own_parts[Part::Device].saturating_add(unrecorded_ns)));
    }
    waits.retain(|(_, ns)| *ns > 0);
    waits.sort_by_key(|(_, ns)| Reverse(*ns));
    (waits, most_ns)
}
