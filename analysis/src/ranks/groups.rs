//! Which ranks do like work, and in which functions they wait for each other.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use log_format::Part;
use rayon::prelude::*;

use super::members::ComparedRanks;
use super::statistics::Sample;
use super::table::{StepCell, StepTable};
use crate::cause::Cause;
use crate::classes::Class;
use crate::phases::Phase;
use crate::run::{FunctionId, Process, Run};

/// Ranks whose usual times in a function are further apart than both of these are at different levels.
const LEVEL_GAP_MS: f32 = 1.0;
const LEVEL_GAP_SHARE: f32 = 0.08;
/// More kinds of rank than this are not told apart by their levels.
const MOST_KINDS: usize = 256;

pub struct PeerGroup {
    /// Positions in [`ComparedRanks::processes`]; at least two.
    pub ranks: Vec<usize>,
    /// For each of [`ComparedRanks::functions`], whether these ranks wait for each other in it.
    pub synchronises: Vec<bool>,
}

/// Ranks that always take longer in a function, and are too many to be stragglers.
#[derive(Clone, Debug, PartialEq)]
pub struct RankGroup {
    pub ranks: Vec<i64>,
    pub function: FunctionId,
    pub own_ns: u64,
    pub others_ns: u64,
}

impl PeerGroup {
    pub fn sync_points(&self, members: &ComparedRanks) -> impl Iterator<Item = FunctionId> {
        members
            .functions
            .iter()
            .zip(&self.synchronises)
            .filter(|(_, synchronises)| **synchronises)
            .map(|(id, _)| *id)
    }
}

pub fn of(
    run: &Run,
    members: &ComparedRanks,
    table: &StepTable,
    slower_groups: &mut Vec<RankGroup>,
) -> Vec<PeerGroup> {
    let mut groups = Vec::new();
    for ranks in by_functions(table).into_iter().filter(|ranks| ranks.len() >= 2) {
        let first = &run.processes[members.processes[ranks[0]]];
        let synchronises: Vec<_> = (0..members.functions.len())
            .into_par_iter()
            .map(|function| {
                is_known_sync_point(first, members.functions[function])
                    || is_sync_point(table, &ranks, function)
            })
            .collect();
        let mut labels = vec![Vec::new(); ranks.len()];
        for function in (0..synchronises.len()).filter(|function| !synchronises[*function]) {
            let Some((levels, found)) = levels(run, members, table, &ranks, function) else { continue };
            labels.iter_mut().zip(levels).for_each(|(labels, level)| labels.push(level));
            if table.window.start == 0 {
                slower_groups.push(found);
            }
        }
        let kinds = by_labels(&ranks, &labels).into_iter().filter(|ranks| ranks.len() >= 2);
        groups.extend(kinds.map(|ranks| PeerGroup { ranks, synchronises: synchronises.clone() }));
    }
    groups
}

/// Ranks that run the same functions in every step. A few with some more or fewer join the many.
fn by_functions(table: &StepTable) -> Vec<Vec<usize>> {
    let mut kinds: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    table.rows.iter().enumerate().for_each(|(rank, row)| kinds.entry(row.regular).or_default().push(rank));
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_key(|(functions, ranks)| (Reverse(ranks.len()), functions.count_ones()));
    let mut groups: Vec<(u64, Vec<usize>)> = Vec::new();
    for (functions, ranks) in kinds {
        let takes_in = |(theirs, many): &&mut (u64, Vec<usize>)| {
            let few = ranks.len() == 1 || ranks.len() * 5 < many.len();
            few && [functions, *theirs].contains(&(functions & *theirs))
        };
        let hosts = groups.iter_mut().take(MOST_KINDS).filter(takes_in);
        match hosts.min_by_key(|(theirs, _)| (functions ^ *theirs).count_ones()) {
            Some((_, many)) => many.extend(ranks),
            None => groups.push((functions, ranks)),
        }
    }
    groups.iter_mut().for_each(|(_, ranks)| ranks.sort_unstable());
    groups.into_iter().map(|(_, ranks)| ranks).collect()
}

fn is_known_sync_point(process: &Process, id: FunctionId) -> bool {
    let waits = |class: &Class| class.baseline.as_ref().is_some_and(|baseline| baseline.sync_ns.is_some());
    process.find(id).is_some_and(|function| {
        function.phase == Some(Phase::Collective) || function.classes.iter().any(waits)
    })
}

/// Ranks wait for each other in a function if they leave it more in step than they enter it, and its own time
/// makes up the difference. This holds whether they sleep there or spin, and whatever its name.
fn is_sync_point(table: &StepTable, ranks: &[usize], function: usize) -> bool {
    let mut sample = Sample::default();
    let (mut entering, mut leaving, mut made_up) = (0.0f64, 0.0f64, 0.0f64);
    let mut changes: Vec<[f32; 3]> = Vec::new();
    for step in 1..table.steps() {
        let change = |cells: &[StepCell]| {
            [cells[step].since_start, cells[step].since_end, cells[step].own - cells[step - 1].own]
        };
        changes.clear();
        let all = ranks.iter().map(|rank| change(table.cells(*rank, function)));
        changes.extend(all.filter(|change| !change.iter().any(|value| value.is_nan())));
        let centres = [0, 1, 2].map(|index| {
            let values = sample.of(changes.iter().map(|change| change[index]));
            (values.lower_median() + values.upper_median()) / 2.0
        });
        for change in &changes {
            let [start, end, own] = [0, 1, 2].map(|index| f64::from(change[index] - centres[index]));
            entering += start * start;
            leaving += end * end;
            made_up -= start * own;
        }
    }
    leaving < 0.6 * entering && made_up > 0.4 * entering
}

/// Each rank's level in a function, if the ranks fall into several large sets by their usual time in it, as the
/// stages of a pipeline do. A rank outside those sets has none.
fn levels(
    run: &Run,
    members: &ComparedRanks,
    table: &StepTable,
    ranks: &[usize],
    function: usize,
) -> Option<(Vec<Option<usize>>, RankGroup)> {
    let mut sample = Sample::default();
    let mut usual =
        |rank: usize| sample.of(table.cells(rank, function).iter().map(|cell| cell.own)).lower_median();
    let mut times: Vec<_> = ranks.iter().enumerate().map(|(index, rank)| (usual(*rank), index)).collect();
    times.retain(|(ms, _)| !ms.is_nan());
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    let sets: Vec<_> = times.chunk_by(|a, b| b.0 - a.0 <= LEVEL_GAP_MS.max(a.0 * LEVEL_GAP_SHARE)).collect();
    if sets.len() < 2 {
        return None;
    }

    let process = |index: usize| &run.processes[members.processes[ranks[index]]];
    let processes = |set: &[(f32, usize)]| set.iter().map(|(_, index)| process(*index)).collect::<Vec<_>>();
    let (all, largest) = (processes(&times), sets.iter().map(|set| set.len()).max()?);
    let (all_hosts, all_clocks) = (hosts(&all), clocks(&all));
    let is_large = |set: &&[(f32, usize)]| {
        let own = processes(set);
        let many = match hosts(&own) {
            _ if largest * 2 < all.len() => true,
            1 if all_hosts >= 3 => false,
            0 if all_clocks >= 3 && clocks(&own) == 1 && own.len() * 3 <= all.len() => false,
            0 | 1 => own.len() * 5 >= all.len(),
            _ => own.len() * 16 >= all.len() && own.len() > 8 || own.len() * 5 >= all.len(),
        };
        own.len() >= 2 && many
    };
    let large: Vec<_> = sets.iter().copied().filter(is_large).collect();
    let [quickest, .., slowest] = large[..] else { return None };

    // No design has some ranks preempted or collecting garbage.
    let id = members.functions[function];
    let middle = |set: &[(f32, usize)]| set[set.len() / 2];
    let typical = |set| Some(process(middle(set).1).functions.iter().find(|f| f.id == id)?.baseline.typical);
    let cause = typical(slowest)?.cause(&typical(quickest)?);
    if !(cause.may_be_a_wait() || cause == Cause::Part(Part::Cpu)) {
        return None;
    }
    let mut levels = vec![None; ranks.len()];
    for (level, set) in large.iter().enumerate() {
        set.iter().for_each(|(_, index)| levels[*index] = Some(level));
    }
    let mut slow_ranks: Vec<_> = slowest.iter().map(|(_, index)| process(*index).rank).collect();
    slow_ranks.sort_unstable();
    let ns = |set| (middle(set).0 * 1e6) as u64;
    Some((
        levels,
        RankGroup { ranks: slow_ranks, function: id, own_ns: ns(slowest), others_ns: ns(quickest) },
    ))
}

/// Only a log with a header names its host.
fn hosts(processes: &[&Process]) -> usize {
    processes.iter().filter_map(|process| process.host.as_ref()).collect::<foldhash::HashSet<_>>().len()
}

/// The fewest hosts that they can be on. The raw clock starts at boot, so ranks that ran together and yet have no
/// moment of it in common are on different ones.
fn clocks(processes: &[&Process]) -> usize {
    let mut spans: Vec<_> = processes.iter().map(|process| (process.end_ns, process.start_ns)).collect();
    spans.sort_unstable();
    spans.dedup_by(|(_, start_ns), (end_ns, _)| start_ns <= end_ns);
    spans.len()
}

/// Ranks with the same levels. One that is like few others may be a straggler: it joins the kind that it differs
/// from least, and of several such the one with the nearest rank.
fn by_labels(ranks: &[usize], labels: &[Vec<Option<usize>>]) -> Vec<Vec<usize>> {
    let mut kinds: BTreeMap<&[Option<usize>], Vec<usize>> = BTreeMap::new();
    ranks.iter().zip(labels).for_each(|(rank, labels)| kinds.entry(labels).or_default().push(*rank));
    let largest = kinds.values().map(Vec::len).max().unwrap_or(0);
    let (established, odd): (Vec<_>, Vec<_>) = kinds.into_iter().partition(|(labels, ranks)| {
        labels.iter().all(Option::is_some) && ranks.len() * 16 >= largest && ranks.len() >= largest.min(2)
    });
    if established.is_empty() || established.len() > MOST_KINDS {
        return vec![ranks.to_vec()];
    }
    let mut groups: Vec<_> = established.iter().map(|(_, ranks)| ranks.clone()).collect();
    for (labels, rank) in odd.iter().flat_map(|(labels, ranks)| ranks.iter().map(move |rank| (labels, *rank)))
    {
        let distance = |(theirs, ranks): &(&[Option<usize>], Vec<usize>)| {
            let after = ranks.partition_point(|other| *other < rank);
            let neighbours = &ranks[after.saturating_sub(1)..ranks.len().min(after + 1)];
            let differences = labels.iter().zip(*theirs).filter(|(a, b)| a != b).count();
            (
                differences,
                neighbours.iter().map(|other| other.abs_diff(rank)).sum::<usize>() * 2 / neighbours.len(),
            )
        };
        let nearest = (0..established.len()).min_by_key(|kind| distance(&established[*kind]));
        groups[nearest.unwrap_or(0)].push(rank);
    }
    groups.iter_mut().for_each(|ranks| ranks.sort_unstable());
    groups
}
