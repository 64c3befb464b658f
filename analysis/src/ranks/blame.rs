//! From single late steps to a row for each rank and function, and from rows to what a person would say.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::HashMap;
use log_format::Evidence;
use rayon::prelude::*;

use super::comparison::LateStep;
use super::members::ComparedRanks;
use crate::cause::{Cause, Usage};
use crate::floor::Delays;
use crate::run::{FunctionId, ProcessId, Run};
use crate::total;

/// A stall that this many ranks have in turn, none of them mainly, moves.
const RANKS_TO_MOVE: usize = 3;

#[derive(Clone, Debug)]
pub struct Straggler {
    pub process: ProcessId,
    pub function: FunctionId,
    pub cause: Cause,
    /// Rising steps, and how much longer than the other ranks it took in each.
    pub steps: Vec<(i64, u64)>,
    pub excess_ns: u64,
    pub always: bool,
    /// Of its worst call.
    pub evidence: Evidence,
    /// The main process of a rank to hold it against.
    pub healthy: ProcessId,
}

/// Stragglers that are one trouble.
#[derive(Clone, Debug)]
pub struct StragglerGroup {
    pub pattern: StragglerPattern,
    /// Positions in the list of stragglers, worst first.
    pub rows: Vec<usize>,
    pub ranks: Vec<i64>,
    /// The ranks are all of this host's.
    pub host: Option<String>,
    pub steps: usize,
    /// The sum over its steps of the latest rank's excess, which is what the job lost.
    pub cost_ns: u64,
    delays: Delays,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StragglerPattern {
    Always,
    NowAndThen,
    Moving,
}

/// Beside a real straggler, a rank that is late by far less, in each step and in all, is the machine's noise.
pub fn drop_slight(lates: &mut Vec<LateStep>) {
    drop_slight_steps(lates);
    let mut rows: HashMap<(usize, usize), (f32, f32)> = HashMap::default();
    for late in lates.iter() {
        let (total, steps) = rows.entry((late.rank, late.function)).or_default();
        (*total, *steps) = (*total + late.excess_ms, *steps + 1.0);
    }
    let Some((most, its_steps)) = rows.values().copied().max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
    lates.retain(|late| {
        let (total, steps) = rows[&(late.rank, late.function)];
        late.always || total >= most / 5.0 || total / steps >= most / its_steps / 2.0
    });
}

/// So are a straggler's own steps that are far shorter than its others, if they hardly add to its cost.
fn drop_slight_steps(lates: &mut Vec<LateStep>) {
    let mut rows: HashMap<(usize, usize), Vec<f32>> = HashMap::default();
    for late in lates.iter() {
        rows.entry((late.rank, late.function)).or_default().push(late.excess_ms);
    }
    let least = |all: &[f32]| {
        let least_ms = all.iter().copied().fold(0.0, f32::max) / 10.0;
        let slight_ms: f32 = all.iter().filter(|ms| **ms < least_ms).sum();
        if slight_ms < all.iter().sum::<f32>() / 10.0 { least_ms } else { 0.0 }
    };
    let least_ms: HashMap<_, _> = rows.iter().map(|(row, all)| (*row, least(all))).collect();
    lates.retain(|late| late.always || late.excess_ms >= least_ms[&(late.rank, late.function)]);
}

pub fn rows(run: &Run, members: &ComparedRanks, lates: &[LateStep]) -> Result<Vec<Straggler>> {
    let mut lates = lates.to_vec();
    lates.sort_unstable_by_key(|late| (late.rank, late.function, late.step));
    let by_rank = lates.par_chunk_by(|a, b| a.rank == b.rank).map(|lates| rows_of_rank(run, members, lates));
    let mut rows = by_rank.collect::<Result<Vec<_>>>()?.concat();
    rows.sort_by_key(|row| Reverse(row.excess_ns));
    Ok(rows)
}

/// The cause is the part that grew most against a healthy rank's typical call.
fn rows_of_rank(run: &Run, members: &ComparedRanks, lates: &[LateStep]) -> Result<Vec<Straggler>> {
    struct CauseVote {
        row: Straggler,
        typical: Usage,
        votes: BTreeMap<Cause, u64>,
        longest_ns: u64,
    }
    let vote = |lates: &[LateStep]| {
        let (function, healthy) = (members.functions[lates[0].function], members.processes[lates[0].healthy]);
        let steps: Vec<_> = lates.iter().map(|late| (members.steps[late.step], late.excess_ns())).collect();
        let process = members.processes[lates[0].rank];
        let baseline = |process: ProcessId| {
            let found = run.processes[process].functions.iter().find(|it| it.id == function);
            found.map(|it| it.baseline).unwrap_or_default()
        };
        let (own, theirs) = (baseline(process), baseline(healthy));
        // Where only stalls are recorded, a rank is late in most of the steps that can be seen.
        let only_seems_always =
            own.median_ns < theirs.median_ns.saturating_add(theirs.median_ns / 20) && members.skip_steps(run);
        let row = Straggler {
            process,
            function,
            cause: Cause::Unknown,
            excess_ns: total(steps.iter().map(|(_, ns)| *ns)),
            steps,
            always: lates.iter().filter(|late| late.always).count() * 2 > lates.len() && !only_seems_always,
            evidence: Evidence::default(),
            healthy,
        };
        // Its waits for the other ranks are no part of a rank's own time.
        let classes =
            run.processes[healthy].find(function).into_iter().flat_map(|function| &function.classes);
        let synchronised = classes.filter_map(|class| {
            Some((class.calls, class.baseline.as_ref().filter(|it| it.sync_ns.is_some())?))
        });
        let typical = synchronised
            .max_by_key(|(calls, _)| *calls)
            .map_or(theirs.typical, |(_, baseline)| baseline.plain().typical);
        CauseVote { row, typical, votes: BTreeMap::new(), longest_ns: 0 }
    };
    let mut cause_votes: Vec<_> = lates.chunk_by(|a, b| a.function == b.function).map(vote).collect();
    let process = &run.processes[members.processes[lates[0].rank]];
    members.for_each_call(run, lates[0].rank, (i64::MIN, i64::MAX), |call, step| {
        let function = process.function(call).id;
        let Some(vote) = cause_votes.iter_mut().find(|vote| vote.row.function == function) else {
            return;
        };
        if vote.row.steps.binary_search_by_key(&step, |(step, _)| *step).is_ok() {
            let mut usage = run.usage(process, call);
            if call.sync_ns.is_some() {
                usage = usage.without_apart(call);
            }
            let grown_ns = usage.growth(&vote.typical).map(|growth| growth.total());
            let weight = grown_ns.unwrap_or(call.duration_ns.saturating_sub(vote.typical.duration_ns));
            let compiles = process
                .compilation_during(call.start_ns..call.end_ns())
                .is_some_and(|(_, ns)| ns > weight / 2);
            let cause = if compiles { Cause::Compile } else { usage.cause(&vote.typical) };
            let votes = vote.votes.entry(cause).or_default();
            *votes = votes.saturating_add(weight);
            if weight > vote.longest_ns {
                (vote.longest_ns, vote.row.evidence) = (weight, call.evidence);
            }
        }
    })?;
    let conclude = |CauseVote { row, votes, .. }| Straggler {
        cause: votes.into_iter().max_by_key(|(_, ns)| *ns).map_or(Cause::Unknown, |(cause, _)| cause),
        ..row
    };
    Ok(cause_votes.into_iter().map(conclude).collect())
}

/// What the rows of one finding share: their ranks, their cause, and whether they are always late.
type GroupKey = (Vec<i64>, Cause, bool);

/// By falling cost.
pub fn group(run: &Run, members: &ComparedRanks, stragglers: &[Straggler]) -> Vec<StragglerGroup> {
    let ranks_of = |rows: &[usize]| -> Vec<i64> {
        let ranks = rows.iter().map(|row| run.processes[stragglers[*row].process].rank);
        ranks.collect::<BTreeSet<_>>().into_iter().collect()
    };
    // A habit belongs to a function; a stall such as a collection may strike in any.
    let mut alike: BTreeMap<(Option<FunctionId>, Cause), Vec<usize>> = BTreeMap::new();
    for (row, straggler) in stragglers.iter().enumerate() {
        alike.entry((straggler.always.then_some(straggler.function), straggler.cause)).or_default().push(row);
    }
    let mut groups_by_key: BTreeMap<GroupKey, (StragglerPattern, Vec<usize>)> = BTreeMap::new();
    for ((function, cause), rows) in alike {
        let mut by_rank: BTreeMap<ProcessId, Vec<usize>> = BTreeMap::new();
        rows.iter().for_each(|row| by_rank.entry(stragglers[*row].process).or_default().push(*row));
        let excess = |rows: &[usize]| rows.iter().map(|row| stragglers[*row].excess_ns as f64).sum::<f64>();
        let spread_out = by_rank.values().all(|own| excess(own) <= excess(&rows) / 2.0);
        let in_turn = total(cost_by_step(stragglers, &rows).into_values()) as f64 > excess(&rows) / 2.0;
        let groups = match function {
            Some(_) => vec![(StragglerPattern::Always, rows)],
            None if !spread_out || by_rank.len() < RANKS_TO_MOVE => {
                by_rank.into_values().map(|rows| (StragglerPattern::NowAndThen, rows)).collect()
            }
            None => {
                vec![(if in_turn { StragglerPattern::Moving } else { StragglerPattern::NowAndThen }, rows)]
            }
        };
        for (pattern, rows) in groups {
            let key = (ranks_of(&rows), cause, pattern == StragglerPattern::Always);
            groups_by_key.entry(key).or_insert((pattern, Vec::new())).1.extend(rows);
        }
    }

    let mut ranks_on: HashMap<&str, Vec<i64>> = HashMap::default();
    for process in members.processes.iter().map(|id| &run.processes[*id]) {
        process.host.iter().for_each(|host| ranks_on.entry(host).or_default().push(process.rank));
    }
    let finding = |((ranks, ..), (pattern, mut rows)): (GroupKey, (StragglerPattern, Vec<usize>))| {
        rows.sort_unstable();
        let host = run.processes[stragglers[rows[0]].process].host.clone();
        let is_whole =
            |host: &String| ranks.len() > 1 && ranks_on.len() > 1 && ranks_on[host.as_str()] == ranks;
        let costs = cost_by_step(stragglers, &rows);
        let (mut delays, worst) = (Delays::default(), &stragglers[rows[0]]);
        let typical_ns =
            run.processes[worst.healthy].find(worst.function).map_or(0, |it| it.baseline.median_ns);
        costs.values().for_each(|ns| delays.add(*ns, *ns, typical_ns, worst.cause, false));
        StragglerGroup {
            pattern,
            host: host.filter(is_whole),
            steps: costs.len(),
            cost_ns: total(costs.into_values()),
            rows,
            ranks,
            delays,
        }
    };
    let mut groups: Vec<_> = groups_by_key.into_iter().map(finding).collect();
    groups.sort_by_key(|finding| Reverse(finding.cost_ns));
    groups
}

/// Keeps the rows of the groups that are large enough to be findings.
pub fn drop_small(run: &Run, groups: &[StragglerGroup], stragglers: &mut Vec<Straggler>) {
    let busy_ns = run.busy_ns();
    let passes = |group: &&StragglerGroup| match group.pattern {
        StragglerPattern::Always => group.delays.pass_if_constant(busy_ns),
        _ => group.delays.pass(busy_ns),
    };
    let (kept, mut row) =
        (groups.iter().filter(passes).flat_map(|group| &group.rows).collect::<BTreeSet<_>>(), 0..);
    stragglers.retain(|_| row.next().is_some_and(|row| kept.contains(&row)));
}

fn cost_by_step(stragglers: &[Straggler], rows: &[usize]) -> HashMap<i64, u64> {
    let mut by_rank: HashMap<(i64, ProcessId), u64> = HashMap::default();
    for straggler in rows.iter().map(|row| &stragglers[*row]) {
        for (step, ns) in &straggler.steps {
            let sum = by_rank.entry((*step, straggler.process)).or_default();
            *sum = sum.saturating_add(*ns);
        }
    }
    let mut costs: HashMap<i64, u64> = HashMap::default();
    for ((step, _), ns) in by_rank {
        costs.entry(step).and_modify(|cost| *cost = ns.max(*cost)).or_insert(ns);
    }
    costs
}
