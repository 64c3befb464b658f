//! The pass over every call that finds the stalls and sums up each function.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use anyhow::Result;
use foldhash::HashMap;
use log_format::Parts;
use rayon::prelude::*;

use super::cause::Cause;
use super::classify::Classifier;
use super::functions::{FunctionSummary, FunctionSums};
use super::nesting::Nesting;
use super::patterns::{self, Pattern, SlowPeriodFinder};
use super::run::{FunctionId, ProcessFunction, ProcessId, Run};
use super::stalls::{Stall, Wait};
use super::thread_waits::{BlockingCall, link_threads};
use super::top_k::TopK;
use super::total;

pub const MOST_LISTED: usize = 1000;
/// Waits and patterns are looked for among this many of a process's worst stalls. Costs count all.
const MOST_EXAMINED: usize = 10_000;
/// A function with no more calls has no baseline to speak of.
const SELDOM: u64 = 8;

#[derive(Debug)]
pub struct StallAnalysis {
    /// By falling total time.
    pub functions: Vec<FunctionSummary>,
    /// The worst, worst first. Where there are too many, those that only waited for another are left out first.
    pub stalls: Vec<Stall>,
    /// All stalls, by falling cost.
    pub costs: Vec<Cost>,
    /// By falling cost.
    pub patterns: Vec<Pattern>,
    /// In processes that have all their records, so these stayed under their threshold.
    pub unrecorded_slow: Vec<UnrecordedSlow>,
    /// In processes that lack records, so these may have had one.
    pub lost_slow: Vec<UnrecordedSlow>,
}

impl StallAnalysis {
    /// Without the ranks that waited for a straggler, which would fill any list.
    pub fn worst_calls(&self) -> impl Iterator<Item = &Stall> {
        self.stalls.iter().filter(|stall| !matches!(stall.waited_for, Some(Wait::Rank(_))))
    }
}

/// Slow calls of one function in one process that only the totals show.
#[derive(Clone, Copy, Debug)]
pub struct UnrecordedSlow {
    pub function: FunctionId,
    pub calls: u64,
    pub excess_ns: u64,
}

impl UnrecordedSlow {
    /// How many calls they are in all, and the function that lost most.
    pub fn summed(run: &Run, all: &[Self]) -> Option<(u64, FunctionId)> {
        let most = all.iter().max_by_key(|slow| (slow.excess_ns, run.name(slow.function)))?;
        Some((total(all.iter().map(|slow| slow.calls)), most.function))
    }
}

/// The stalls that agree in function, cause and role.
#[derive(Clone, Debug)]
pub struct Cost {
    pub role: Role,
    pub calls: u64,
    pub excess_ns: u64,
    pub growth: Parts,
    pub worst: Stall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Own,
    /// In a worker beside a main process, which they hold up only if it waits for them.
    Worker,
    /// They waited for a stall that is counted elsewhere.
    WaitedForThread,
    WaitedForRank,
}

/// `late_rank` says whether a stall waited for other ranks.
pub fn stall_analysis(run: &Run, late_rank: impl Fn(&Stall) -> Option<Wait> + Sync) -> Result<StallAnalysis> {
    let has_main = run.job_processes().any(|(_, process)| !process.worker);
    let sums = (0..run.processes.len())
        .into_par_iter()
        .try_fold(StallSums::new, |mut sums, id| {
            let own_role = if has_main && run.processes[id].worker { Role::Worker } else { Role::Own };
            sums.add_process(run, id, own_role, &late_rank).map(|()| sums)
        })
        .try_reduce(StallSums::new, |a, b| Ok(a.merged(b)))?;

    let unrecorded = FunctionSums::default();
    let mut functions: Vec<_> = (0..run.functions.len())
        .filter(|id| run.functions[*id].all.calls > 0)
        .map(|id| sums.functions.get(&id).unwrap_or(&unrecorded).summary(run, id))
        .collect();
    functions.sort_by_key(|function| (Reverse(function.total_ns), run.name(function.id)));
    let mut stalls = sums.stalls.into_sorted();
    stalls.sort_by_key(|stall| Reverse(stall.excess_ns));
    let mut costs: Vec<_> = sums.costs.into_values().collect();
    costs.sort_by_key(|cost| (Reverse(cost.excess_ns), run.name(cost.worst.function), cost.worst.cause));
    Ok(StallAnalysis {
        functions,
        stalls,
        costs,
        patterns: sums.patterns.into_sorted(),
        unrecorded_slow: sums.unrecorded_slow,
        lost_slow: sums.lost_slow,
    })
}

/// One function in one process.
#[derive(Clone, Default)]
struct FunctionTally {
    sums: FunctionSums,
    slow_period: SlowPeriodFinder,
    slow_records: u64,
    slow_excess_ns: u64,
}

impl FunctionTally {
    fn unrecorded_slow(&self, function: &ProcessFunction) -> Option<UnrecordedSlow> {
        let all = function.unrecorded.filter(|all| all.slow_calls > self.slow_records)?;
        Some(UnrecordedSlow {
            function: function.id,
            calls: all.slow_calls - self.slow_records,
            excess_ns: all.slow_excess_ns.saturating_sub(self.slow_excess_ns),
        })
    }
}

/// Whether a stall is its call's own, its excess, and its place, which breaks ties alike in every run.
type StallOrder = (bool, u64, Reverse<(ProcessId, u64)>);

struct StallSums {
    functions: HashMap<FunctionId, FunctionSums>,
    stalls: TopK<StallOrder, Stall>,
    costs: HashMap<(FunctionId, Cause, Role), Cost>,
    patterns: TopK<(u64, Reverse<ProcessId>), Pattern>,
    unrecorded_slow: Vec<UnrecordedSlow>,
    lost_slow: Vec<UnrecordedSlow>,
}

impl StallSums {
    fn new() -> Self {
        Self {
            functions: HashMap::default(),
            stalls: TopK::new(MOST_LISTED),
            costs: HashMap::default(),
            patterns: TopK::new(MOST_LISTED),
            unrecorded_slow: Vec::new(),
            lost_slow: Vec::new(),
        }
    }

    fn add_process(
        &mut self,
        run: &Run,
        id: ProcessId,
        own_role: Role,
        late_rank: &impl Fn(&Stall) -> Option<Wait>,
    ) -> Result<()> {
        let process = &run.processes[id];
        let mut functions = vec![FunctionTally::default(); process.functions.len()];
        let (mut classifier, mut nesting) = (Classifier::new(run, id), Nesting::<Parts>::default());
        let (mut stalls, mut blocking_calls) = (TopK::new(MOST_EXAMINED), TopK::new(MOST_LISTED));
        run.for_each_call(process, |call| {
            let function = process.function(call);
            let FunctionTally { sums, slow_period, slow_records, slow_excess_ns } =
                &mut functions[call.function as usize];
            let inner_parts = nesting.take_inner(call).unwrap_or_default();
            nesting.leave(call, call.parts.unwrap_or_default());
            if let Some(parts) = &call.parts {
                sums.add_parts(parts, &parts.minus(&inner_parts));
            }
            if !call.warm_up {
                slow_period.add(function, call);
                if function.baseline.is_slow(call.duration_ns) {
                    *slow_records += 1;
                    *slow_excess_ns =
                        slow_excess_ns.saturating_add(call.duration_ns - function.baseline.median_ns);
                }
                sums.add_counts(process, call);
            }
            if let Some(mut stall) = classifier.classify(call) {
                stall.waited_for = late_rank(&stall);
                stalls.push_or(stall.excess_ns, stall, |stall| self.add_stall(stall, own_role));
            } else if function.calls() <= SELDOM && !call.asynchronous {
                blocking_calls.push(call.duration_ns, BlockingCall::of_seldom_call(function.id, call));
            }
        })?;

        let mut stalls = stalls.into_kept();
        link_threads(&mut stalls, blocking_calls.into_kept());
        let mut slow_periods = Vec::new();
        for (function, tally) in process.functions.iter().zip(&functions) {
            self.functions.entry(function.id).or_default().merge(&tally.sums);
            slow_periods.extend(tally.slow_period.finish(id, function));
            let unlisted =
                if process.lacks_records() { &mut self.lost_slow } else { &mut self.unrecorded_slow };
            unlisted.extend(tally.unrecorded_slow(function).filter(|_| !run.calls_filtered));
        }
        for pattern in
            patterns::of_stalls(&stalls).into_iter().chain(patterns::main_slow_period(slow_periods))
        {
            self.patterns.push((pattern.excess_ns, Reverse(id)), pattern);
        }
        stalls.into_iter().for_each(|stall| self.add_stall(stall, own_role));
        Ok(())
    }

    fn add_stall(&mut self, stall: Stall, own_role: Role) {
        let role = match stall.waited_for {
            Some(Wait::Rank(_)) => Role::WaitedForRank,
            _ if stall.is_echo() => Role::WaitedForThread,
            _ => own_role,
        };
        let key = (!stall.is_echo(), stall.excess_ns, Reverse((stall.process, stall.start_ns)));
        if self.stalls.wants(key) {
            self.stalls.push(key, stall.clone());
        }
        self.add_cost(Cost {
            role,
            calls: 1,
            excess_ns: stall.excess_ns,
            growth: stall.growth,
            worst: stall,
        });
    }

    fn add_cost(&mut self, cost: Cost) {
        match self.costs.entry((cost.worst.function, cost.worst.cause, cost.role)) {
            Entry::Vacant(place) => _ = place.insert(cost),
            Entry::Occupied(place) => {
                let sum = place.into_mut();
                sum.calls += cost.calls;
                sum.growth.add(&cost.growth);
                sum.excess_ns = sum.excess_ns.saturating_add(cost.excess_ns);
                if cost.worst.excess_ns > sum.worst.excess_ns {
                    sum.worst = cost.worst;
                }
            }
        }
    }

    fn merged(mut self, other: Self) -> Self {
        other.functions.iter().for_each(|(id, sums)| self.functions.entry(*id).or_default().merge(sums));
        other.costs.into_values().for_each(|cost| self.add_cost(cost));
        self.stalls.merge(other.stalls);
        self.patterns.merge(other.patterns);
        self.unrecorded_slow.extend(other.unrecorded_slow);
        self.lost_slow.extend(other.lost_slow);
        self
    }
}
