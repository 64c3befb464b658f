//! Inside the loader: what a process's workers did while it waited for a batch.

use std::cmp::Reverse;

use anyhow::Result;
use log_format::Parts;

use super::call::Call;
use super::cause::Usage;
use super::phases::Phase;
use super::run::{FunctionId, Process, ProcessFunction, ProcessId, Run};
use super::stalls::{Fetch, Stall};
use super::top_k::TopK;

/// Late batches are looked for among this many of a loader's longest fetches.
const MOST_KEPT: usize = 4096;
/// A batch reaches the process that waits for it well within this time.
const HANDOVER_NS: u64 = 1_000_000;

/// The workers of a process that fetch batches, each with its `data.fetch`.
pub fn workers(
    run: &Run,
    id: ProcessId,
) -> impl Iterator<Item = (ProcessId, &Process, &ProcessFunction)> + Clone {
    let main = &run.processes[id];
    // Processes stand in the order of their ranks. A fork server's children are not the main process's own.
    let of_rank = (id + 1..run.processes.len())
        .map(|id| (id, &run.processes[id]))
        .take_while(|(_, other)| other.rank == main.rank);
    let is_other_main = move |pid| {
        main.rank < 0
            && pid != main.pid
            && run.processes.iter().take_while(|other| !other.worker).any(|other| other.pid == pid)
    };
    let own = of_rank.filter(move |(_, other)| {
        other.worker
            && other.host == main.host
            && other.header.as_ref().is_some_and(|header| !is_other_main(header.parent_pid))
    });
    own.filter_map(|(id, worker)| {
        Some((id, worker, worker.functions.iter().find(|it| it.phase == Some(Phase::DataFetch))?))
    })
}

/// When each worker that the process forked made its first call, the latest first.
pub fn forks_ns(run: &Run, id: ProcessId) -> Vec<u64> {
    let pid = run.processes[id].pid;
    let is_child = |worker: &&Process| worker.header.as_ref().is_some_and(|header| header.parent_pid == pid);
    let children = workers(run, id).map(|(_, worker, _)| worker).filter(is_child);
    let mut times = Vec::from_iter(children.map(|worker| worker.first_call_ns));
    times.sort_unstable_by_key(|ns| Reverse(*ns));
    times
}

#[derive(Default)]
pub struct Fetches {
    /// The longest, by rising end: each with its worker and what its like use.
    long: Vec<(ProcessId, Call, Usage)>,
    /// The longest of the workers' typical fetches.
    typical_ns: u64,
    function: FunctionId,
}

impl Fetches {
    pub fn for_process(run: &Run, id: ProcessId) -> Result<Self> {
        let process = &run.processes[id];
        if process.worker || !process.functions.iter().any(|function| function.phase == Some(Phase::Data)) {
            return Ok(Self::default());
        }
        // A worker may live for only a few batches, so the one with the most stands for all.
        let Some((.., model)) = workers(run, id).max_by_key(|(.., function)| function.records) else {
            return Ok(Self::default());
        };
        let mut long = TopK::new(MOST_KEPT);
        for (worker_id, worker, function) in workers(run, id) {
            run.for_each_call_of_any_length(worker, |call| {
                if worker.function(call).id == function.id && long.wants(call.duration_ns) {
                    let expected = function.expect(call);
                    let typical =
                        if expected.has_few_calls { model.baseline.typical } else { expected.typical() };
                    long.push(call.duration_ns, (worker_id, *call, typical));
                }
            })?;
        }
        let mut long = long.into_kept();
        long.sort_by_key(|(_, call, _)| call.end_ns());
        Ok(Self { long, typical_ns: model.baseline.median_ns, function: model.id })
    }

    /// Gives a wait for a batch the cause of the fetch that was late. Tells whether it is a stall at all: a loop that
    /// is faster than its workers waits for some ordinary batches in full, and for others not at all.
    pub fn explain(&self, stall: &mut Stall) -> bool {
        let later = &self.long[self
            .long
            .partition_point(|(_, call, _)| call.end_ns() <= stall.start_ns + stall.excess_ns / 2)..];
        let ended_meanwhile = later
            .iter()
            .take_while(|(_, call, _)| call.end_ns() <= stall.end_ns().saturating_add(HANDOVER_NS));
        let excess_ns = |(_, call, typical): &&(ProcessId, Call, Usage)| {
            call.duration_ns.saturating_sub(typical.duration_ns)
        };
        let is_late = |fetch: &&(ProcessId, Call, Usage)| {
            excess_ns(fetch) > (stall.excess_ns / 2).max(fetch.2.duration_ns / 2)
        };
        let Some((process, call, typical)) = ended_meanwhile.max_by_key(excess_ns).filter(is_late) else {
            return stall.excess_ns > self.typical_ns.saturating_mul(2);
        };
        let usage = Usage { duration_ns: call.duration_ns, parts: call.parts, ..Usage::default() };
        let growth = usage.growth(typical).unwrap_or_default();
        let share = stall.excess_ns as f64 / growth.total().max(1) as f64;
        (stall.cause, stall.evidence) = (usage.cause(typical), call.evidence);
        stall.growth = Parts(growth.0.map(|ns| (ns as f64 * share) as u64));
        stall.fetch = Some(Fetch {
            process: *process,
            function: self.function,
            tid: call.tid,
            start_ns: call.start_ns,
            duration_ns: call.duration_ns,
            typical_ns: typical.duration_ns,
            parts: call.parts.map(|parts| (parts, growth)),
            text: call.text,
        });
        true
    }
}
