//! Gives the listed stalls their culprits. Only the processes that have one of them are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use super::culprit::Culprit;
use super::finder::CulpritFinder;
use super::samples::ProcessSamples;
use crate::cause::Cause;
use crate::run::{FunctionId, ProcessId, Run};
use crate::stalls::Stall;

/// Processes are read in the order of their worst stalls: the first few in any case, and more within this size.
const ALWAYS_READ: usize = 10;
const MOST_BYTES: u64 = 16 << 20;
/// A longer stall has samples enough, so if they name no line, that of other stalls is not its own.
const LONGEST_POOLED_NS: u64 = 50_000_000;

/// The culprits that short stalls have together, and none of them alone.
#[derive(Debug, Default)]
pub struct Pools(HashMap<(ProcessId, FunctionId, Cause), Arc<Culprit>>);

impl Pools {
    /// The stall's own, or else that of its pool.
    pub fn culprit<'a>(&'a self, stall: &'a Stall) -> Option<&'a Arc<Culprit>> {
        let pooled =
            || self.0.get(&(stall.process, stall.function, stall.cause)).filter(|_| may_be_pooled(stall));
        stall.culprit.as_ref().or_else(pooled)
    }
}

fn may_be_pooled(stall: &Stall) -> bool {
    stall.excess_ns < LONGEST_POOLED_NS && stall.fetch.is_none()
}

/// `stalls` come worst first.
pub fn add_culprits(run: &Run, stalls: &mut [Stall]) -> Pools {
    let (mut chosen, mut bytes) = (BTreeMap::<ProcessId, Vec<usize>>::new(), 0);
    let mut order = Vec::from_iter(0..stalls.len());
    order.sort_by_key(|at| stalls[*at].is_echo());
    for at in order {
        for id in stalls[at].fetch.map(|fetch| fetch.process).into_iter().chain([stalls[at].process]) {
            let size = run.processes[id].stack_lines.as_ref().map_or(0, |lines| lines.sampled_bytes);
            if let Some(own) = chosen.get_mut(&id) {
                own.push(at);
            } else if size > 0 && (chosen.len() < ALWAYS_READ || bytes + size <= MOST_BYTES) {
                chosen.insert(id, vec![at]);
                bytes += size;
            }
        }
    }
    let found: Vec<_> =
        chosen.into_par_iter().map(|(id, positions)| of_process(run, id, stalls, &positions)).collect();
    let (mut pools, mut waits, mut fetches) = (Pools::default(), HashMap::default(), Vec::new());
    for Found { own, fetched, pooled } in found {
        waits.extend(own);
        fetches.extend(fetched);
        pools.0.extend(pooled.0);
    }
    // Where the loop waited for a batch is told only beside the worker's line, or it would pass for the one to change.
    for (at, worker) in fetches {
        let stack = waits.remove(&at).filter(|_| worker.line().is_some()).map(|it: Culprit| it.stack);
        stalls[at].culprit = Some(Arc::new(Culprit { stack: stack.unwrap_or_default(), ..worker }));
    }
    for (at, culprit) in waits {
        if stalls[at].fetch.is_none() {
            stalls[at].culprit = Some(Arc::new(culprit));
        }
    }
    pools
}

/// By the stalls' positions.
#[derive(Default)]
struct Found {
    own: Vec<(usize, Culprit)>,
    fetched: Vec<(usize, Culprit)>,
    pooled: Pools,
}

fn of_process(run: &Run, id: ProcessId, stalls: &[Stall], positions: &[usize]) -> Found {
    let listed = || positions.iter().map(|at| (*at, &stalls[*at]));
    let time = |(_, stall): (usize, &Stall)| match stall.fetch.filter(|fetch| fetch.process == id) {
        Some(fetch) => fetch.start_ns..fetch.start_ns.saturating_add(fetch.duration_ns),
        None => stall.sampled_time(),
    };
    let samples = ProcessSamples::around(&run.processes[id], &Vec::from_iter(listed().map(time)));
    let own = listed().map(|(_, stall)| stall).filter(|stall| stall.process == id);
    let finder = CulpritFinder::new(run, id, &samples, own);
    let (mut found, mut pools) = (Found::default(), HashMap::<_, Vec<_>>::default());
    for (at, stall) in listed() {
        if stall.process != id {
            found.fetched.extend(finder.of_fetch(stall).map(|culprit| (at, culprit)));
        } else if let Some(culprit) = finder.culprit(stall) {
            found.own.push((at, culprit));
        } else if may_be_pooled(stall) {
            pools.entry((id, stall.function, stall.cause)).or_default().push(stall);
        }
    }
    found
        .pooled
        .0
        .extend(pools.into_iter().filter_map(|(key, pool)| Some((key, finder.pooled(&pool)?.into()))));
    found
}
