//! Culprits for the trace and the export, which show every process and not only those with the worst stalls.

use std::sync::{Mutex, PoisonError};

use foldhash::HashSet;
use rayon::prelude::*;

use super::culprit::{Culprit, Holder, Stack};
use super::stalls::add_culprits;
use crate::run::Run;
use crate::stall_analysis::MOST_LISTED;
use crate::stalls::Stall;

/// About so many stalls of a run get a culprit, and at least so many of each process.
const MOST_STALLS: usize = 50_000;
const LEAST_OF_A_PROCESS: usize = 5;
/// Each has a process's samples in memory.
const READERS: usize = 4;

/// How many of each process's worst stalls to ask about. It is 0 for a run without samples.
pub fn stalls_per_process(run: &Run) -> usize {
    let sampled = run.processes.iter().filter(|process| process.has_samples()).count();
    MOST_STALLS.checked_div(sampled).map_or(0, |each| each.clamp(LEAST_OF_A_PROCESS, MOST_LISTED))
}

/// Takes each process's stalls, worst first, and gives those that have a culprit.
pub fn find(run: &Run, mut stalls: Vec<Vec<Stall>>) -> Vec<(Stall, Culprit)> {
    // Thousands of ranks have a few stacks between them.
    let known = Mutex::new(HashSet::<Stack>::default());
    let share = |stack: &Stack| {
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(stack).cloned().unwrap_or_else(|| {
            known.insert(stack.clone());
            stack.clone()
        })
    };
    let with_culprit = |mut stall: Stall| {
        let own = stall.culprit.take()?;
        let holder = own.holder.as_ref().map(|it| Holder { stack: share(&it.stack), ..it.clone() });
        Some((stall, Culprit { stack: share(&own.stack), holder, ..Culprit::clone(&own) }))
    };
    let of_process = |stalls: &mut Vec<Stall>| {
        add_culprits(run, stalls);
        std::mem::take(stalls).into_iter().filter_map(with_culprit)
    };
    let each = stalls.len().div_ceil(READERS).max(1);
    stalls.par_chunks_mut(each).flat_map_iter(|processes| processes.iter_mut().flat_map(of_process)).collect()
}
