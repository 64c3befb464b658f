//! Which ranks of a group were late in which steps, over all functions.

use foldhash::HashMap;
use rayon::prelude::*;

use super::comparison::{LateStep, PeerComparison};
use super::groups::PeerGroup;
use super::members::ComparedRanks;
use super::table::StepTable;
use crate::run::Run;

pub struct Lateness {
    pub lates: Vec<LateStep>,
    /// For each rank of the group and each step, how far its own work left it behind; NaN where it has no calls.
    pub behind_ms: Vec<f32>,
    pub common_waits: Vec<(usize, f32)>,
}

pub fn find(run: &Run, members: &ComparedRanks, table: &StepTable, group: &PeerGroup) -> Lateness {
    let (ranks, steps) = (&group.ranks[..], table.steps());
    let comparisons: Vec<_> = (0..members.functions.len())
        .into_par_iter()
        .map(|function| PeerComparison::new(table, ranks, function, group.synchronises[function]))
        .collect();
    let is_regular =
        |comparison: &&PeerComparison| table.rows[ranks[0]].regular >> comparison.function & 1 == 1;
    let step_ms: f32 =
        comparisons.iter().filter(is_regular).map(|comparison| comparison.usual.max(0.0)).sum();

    // Ranks start and end at their own pace.
    let first = &run.processes[members.processes[ranks[0]]];
    let busy_steps = first.busy_steps().filter(|_| first.timeline.is_measured && !run.calls_filtered);
    let is_busy =
        |step: i64| busy_steps.is_none_or(|(from, to)| step >= from && (step <= to || !first.ended_in_order));
    let mut found = Lateness {
        lates: Vec::new(),
        common_waits: Vec::new(),
        behind_ms: vec![f32::NAN; ranks.len() * steps],
    };
    let judge = |comparison: &PeerComparison| {
        let excess = comparison.excess();
        (comparison.lates(&excess, step_ms), excess)
    };
    let judged: Vec<_> = comparisons.par_iter().map(judge).collect();
    for (comparison, (mut lates, excess)) in comparisons.iter().zip(judged) {
        for (behind, ms) in found.behind_ms.iter_mut().zip(&excess).filter(|(_, ms)| !ms.is_nan()) {
            *behind = behind.max(0.0) + ms.max(0.0);
        }
        if run.processes[members.processes[0]].rank == 0 && comparison.is_rank_zero_work(&lates, members) {
            lates.iter_mut().for_each(|late| late.is_rank_zero_work = true);
        }
        lates.retain(|late| late.always || is_busy(members.steps[late.step]));
        found.common_waits.extend(comparison.common_waits());
        found.lates.extend(lates);
    }
    drop_waits(&mut found.lates, &table.rows[ranks[0]].order);
    drop_harmless(&mut found.lates, ranks.len());
    found
}

/// Between two halves, order decides: those who are long just after another rank was late waited for it.
fn drop_waits(lates: &mut Vec<LateStep>, order: &[u32]) {
    lates.sort_by_key(|late| (late.step, order[late.function], late.function));
    let mut kept: Vec<LateStep> = Vec::with_capacity(lates.len());
    for turn in lates.chunk_by(|a, b| (a.step, a.function) == (b.step, b.function)) {
        let LateStep { step, function, .. } = turn[0];
        let within_a_step =
            |late: &&LateStep| (late.step + 1, order[late.function]) > (step, order[function]);
        let earlier = kept.iter().rev().take_while(within_a_step);
        let others = earlier.filter(|late| turn.binary_search_by_key(&late.rank, |own| own.rank).is_err());
        let awaited_ms = others.map(|late| late.excess_ms).fold(0.0, f32::max);
        kept.extend(turn.iter().filter(|late| !(late.doubtful && awaited_ms > late.excess_ms / 3.0)));
    }
    *lates = kept;
}

/// A step in which every rank is late has no straggler, and a rank costs nothing while another is far later.
fn drop_harmless(lates: &mut Vec<LateStep>, ranks: usize) {
    let mut kept = Vec::with_capacity(lates.len());
    for step in lates.chunk_by(|a, b| a.step == b.step) {
        let mut totals: HashMap<usize, f32> = HashMap::default();
        step.iter().for_each(|late| *totals.entry(late.rank).or_default() += late.excess_ms);
        let latest = totals.values().copied().fold(0.0, f32::max);
        let matters = |total: f32| total >= latest / 2.0;
        let all_late = totals.values().filter(|total| matters(**total)).count() == ranks;
        kept.extend(step.iter().filter(|late| late.always || !all_late && matters(totals[&late.rank])));
    }
    *lates = kept;
}
