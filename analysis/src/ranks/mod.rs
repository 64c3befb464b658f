//! Stragglers: the ranks that the others wait for.
//!
//! Ranks are compared by step and function, on lengths of time alone, so no two clocks need to agree.
//! [`members`] lines the steps up, [`table`] holds each rank's time, [`groups`] finds the ranks that do like work,
//! [`lateness`] holds each against its like, and [`blame`] turns the result into rows and groups.

mod blame;
mod comparison;
mod groups;
mod heat;
mod lateness;
mod members;
mod statistics;
mod table;

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use self::comparison::LateStep;
use self::members::ComparedRanks;
use self::table::StepTable;
use super::run::{FunctionId, ProcessId, Run};
use super::stalls::{Stall, Wait};
pub use blame::{Straggler, StragglerGroup, StragglerPattern};
pub use groups::RankGroup;
pub use heat::HeatMap;
pub use members::{RankWarning, gaps};

#[derive(Debug, Default)]
pub struct Ranks {
    /// How many ranks were compared, and over how many steps. 0 where there was no comparison.
    pub compared: usize,
    pub steps: usize,
    /// The run had many more steps, in which no rank has a record.
    pub skips_steps: bool,
    /// The logs have no steps, so the calls of this function stand for them.
    pub matched_by: Option<FunctionId>,
    /// Worst first.
    pub stragglers: Vec<Straggler>,
    pub groups: Vec<StragglerGroup>,
    /// Ranks that are late with what they do for all, such as saving. They are no stragglers.
    pub rank_zero_work: Vec<Straggler>,
    /// The widest gap first.
    pub slower_groups: Vec<RankGroup>,
    /// The functions in which ranks wait for each other.
    pub sync_points: HashSet<FunctionId>,
    /// The main process of a rank that is no straggler.
    pub healthy: Option<ProcessId>,
    pub heat_map: Option<HeatMap>,
    pub warnings: Vec<RankWarning>,
    /// For each step, the latest rank's main process and by how much it was late.
    latest: HashMap<i64, (ProcessId, u64)>,
    late: HashSet<(ProcessId, FunctionId, i64)>,
    /// The steps of `stragglers`.
    held_up: HashSet<(ProcessId, i64)>,
    /// By step: how long even the quickest rank waited for the others.
    common_waits: HashMap<i64, u64>,
    /// No rank can have been late unseen.
    sees_all_time: bool,
    step_ends: HashMap<ProcessId, Vec<u64>>,
}

pub fn compare(run: &Run) -> Result<Ranks> {
    let mut ranks = Ranks::default();
    let Some(members) = ComparedRanks::of(run, &mut ranks.warnings)? else { return Ok(ranks) };
    let mut heat_map = HeatMap::new(run, &members);
    let mut lates: Vec<LateStep> = Vec::new();
    let mut compared = vec![false; members.processes.len()];
    for window in table::windows(&members) {
        let table = StepTable::read(run, &members, window)?;
        for group in groups::of(run, &members, &table, &mut ranks.slower_groups) {
            let found = lateness::find(run, &members, &table, &group);
            heat_map.add(&table, &group.ranks, &found.behind_ms);
            lates.extend(found.lates);
            for (step, ms) in found.common_waits {
                let wait_ns = ranks.common_waits.entry(members.steps[step]).or_default();
                *wait_ns = (*wait_ns).max((ms * 1e6) as u64);
            }
            ranks.sync_points.extend(group.sync_points(&members));
            group.ranks.iter().for_each(|rank| compared[*rank] = true);
        }
    }
    ranks.compared = compared.iter().filter(|compared| **compared).count();
    if ranks.compared == 0 {
        ranks.warnings.push(RankWarning::NoPeers);
        return Ok(ranks);
    }
    (ranks.steps, ranks.matched_by) = (members.steps.len(), members.matched_by);
    ranks.slower_groups.sort_by_key(|group| Reverse(group.own_ns.saturating_sub(group.others_ns)));
    ranks.skips_steps = members.skip_steps(run);
    ranks.note_late_steps(&members, &lates);
    ranks.step_ends = members.step_ends(run)?;
    let rank_zero_work: Vec<_> = lates.extract_if(.., |late| late.is_rank_zero_work).collect();
    ranks.rank_zero_work = blame::rows(run, &members, &rank_zero_work)?;
    blame::drop_slight(&mut lates);
    ranks.stragglers = blame::rows(run, &members, &lates)?;
    blame::drop_small(run, &blame::group(run, &members, &ranks.stragglers), &mut ranks.stragglers);
    ranks.groups = blame::group(run, &members, &ranks.stragglers);
    let rows = ranks.stragglers.iter();
    ranks.held_up = rows.flat_map(|row| row.steps.iter().map(|(step, _)| (row.process, *step))).collect();
    let guilty: HashSet<_> = ranks.stragglers.iter().map(|row| row.process).collect();
    let examples = ranks.stragglers.iter().map(|row| row.healthy).chain(members.processes.iter().copied());
    ranks.healthy = examples.into_iter().find(|process| !guilty.contains(process));
    ranks.sees_all_time = ranks.warnings.is_empty()
        && !run.ranks_filtered
        && members.processes.iter().all(|id| run.processes[*id].timeline.is_measured);
    ranks.heat_map = Some(heat_map);
    Ok(ranks)
}

impl Ranks {
    fn note_late_steps(&mut self, members: &ComparedRanks, lates: &[LateStep]) {
        let mut totals: HashMap<(i64, ProcessId), u64> = HashMap::default();
        for late in lates {
            let (process, step) = (members.processes[late.rank], members.steps[late.step]);
            let sum = totals.entry((step, process)).or_default();
            *sum = sum.saturating_add(late.excess_ns());
            self.late.insert((process, members.functions[late.function], step));
        }
        for ((step, process), ns) in totals {
            let latest = self.latest.entry(step).or_insert((process, ns));
            if (ns, process) > (latest.1, latest.0) {
                *latest = (process, ns);
            }
        }
    }

    /// Whether a slow call waited for other ranks, and for which.
    pub fn waited_for(&self, run: &Run, stall: &Stall) -> Option<Wait> {
        let waits_here = self.sync_points.contains(&stall.function) && stall.cause.may_be_a_wait();
        let common_ns = stall.step.and_then(|step| self.common_waits.get(&step)).copied().unwrap_or(0);
        let some_did_not = self.sees_all_time && common_ns < stall.excess_ns / 2;
        self.late_rank(run, stall).map(Wait::Rank).or(waits_here.then_some(Wait::OtherRanks { some_did_not }))
    }

    /// Whether the stall is one by which its rank is a straggler.
    pub fn is_a_stragglers(&self, stall: &Stall) -> bool {
        self.step_of(stall).is_some_and(|step| self.held_up.contains(&(stall.process, step)))
    }

    fn step_of(&self, stall: &Stall) -> Option<i64> {
        let by_order = |ends: &Vec<u64>| ends.partition_point(|end_ns| *end_ns < stall.end_ns()) as i64;
        self.step_ends.get(&stall.process).map(by_order).or(stall.step)
    }

    /// The main process of the rank that a slow call waited for: in the step in which that rank was late, or
    /// in the next.
    fn late_rank(&self, run: &Run, stall: &Stall) -> Option<ProcessId> {
        let step = self.step_of(stall).filter(|_| !run.processes[stall.process].worker)?;
        let looks_like_a_wait = self.sync_points.contains(&stall.function) || stall.cause.may_be_a_wait();
        if !looks_like_a_wait || self.late.contains(&(stall.process, stall.function, step)) {
            return None;
        }
        [step, step.saturating_sub(1)].into_iter().find_map(|step| {
            let (process, late_ns) = *self.latest.get(&step)?;
            (process != stall.process && (late_ns / 4..late_ns.saturating_mul(2)).contains(&stall.excess_ns))
                .then_some(process)
        })
    }
}
