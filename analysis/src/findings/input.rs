//! A loop that waits for its data.

use log_format::{Part, Parts};

use super::losses::strikes_anywhere;
use crate::cause::Cause;
use crate::fetches;
use crate::functions::FunctionSummary;
use crate::phases::{Phase, loads_data};
use crate::run::{FunctionId, ProcessId, Run};
use crate::stall_analysis::StallAnalysis;
use crate::total;

/// Workers that lack a core for this share of their time are held back by that.
const STARVED_SHARE: u64 = 4;

/// The waits for batches, summed over the job's processes.
#[derive(Clone, Debug)]
pub struct InputWait {
    pub function: FunctionId,
    /// A process that waits.
    pub process: ProcessId,
    /// Without evaluation, and without what would have struck any other call too, such as a collection.
    pub wait_ns: u64,
    /// The part of that in which epochs were being started.
    pub starting_ns: u64,
    pub parts: Parts,
    /// Where the time of making a batch goes: in the workers, if their logs are there.
    pub cause: Cause,
    pub workers: u32,
    /// The log says so, as those of release 0.1 and of users' own functions do not.
    pub has_no_workers: bool,
    /// The one core to which all of several workers are bound.
    pub shared_core: Option<u32>,
    /// What a worker takes for a batch.
    pub fetch_ns: Option<u64>,
}

impl InputWait {
    pub fn of(run: &Run, stalls: &StallAnalysis) -> Option<Self> {
        let waited = |summary: &FunctionSummary| {
            let of_function = run.job_processes().filter_map(|(_, process)| {
                let unrecorded = process.find(summary.id)?.unrecorded.filter(|_| !run.calls_filtered);
                Some((
                    unrecorded.map_or(0, |it| it.total_ns()),
                    process.timeline.in_evaluation.get(&summary.id).copied().unwrap_or(0),
                ))
            });
            let (unrecorded_ns, evaluation_ns) = of_function
                .fold((0u64, 0u64), |sums, ns| (sums.0.saturating_add(ns.0), sums.1.saturating_add(ns.1)));
            let parts = summary.busy.parts.unwrap_or_default();
            let struck_ns = total(parts.iter().filter(|(part, _)| strikes_anywhere(*part)).map(|(_, ns)| ns));
            summary
                .busy
                .duration_ns
                .saturating_add(unrecorded_ns)
                .saturating_sub(evaluation_ns)
                .saturating_sub(struck_ns)
        };
        let data = stalls
            .functions
            .iter()
            .filter(|summary| loads_data(run.name(summary.id)))
            .max_by_key(|summary| waited(summary))?;
        let starts = stalls
            .functions
            .iter()
            .filter(|summary| Phase::of(run.name(summary.id)) == Some(Phase::DataStart));
        let starting_ns = total(starts.map(waited));
        let (id, function) =
            run.job_processes().find_map(|(id, process)| Some((id, process.find(data.id)?)))?;

        let workers = || fetches::workers(run, id);
        let mut making = Parts::default();
        for (.., fetch) in workers() {
            making.add(&fetch.baseline.typical.scaled(fetch.records as f64).parts.unwrap_or_default());
        }
        let parts = data.busy.parts.unwrap_or_default();
        let starved = [Part::Throttled, Part::Preempted]
            .into_iter()
            .find(|part| making[*part] > making.total() / STARVED_SHARE);
        let making = if making.total() > 0 { making } else { parts };
        let largest =
            making.iter().filter(|(part, ns)| *ns > 0 && !strikes_anywhere(*part)).max_by_key(|(_, ns)| *ns);
        let cores = || workers().map(|(_, worker, _)| worker.environment("affinity")?.parse::<u32>().ok());
        let worker_count =
            function.classes.iter().max_by_key(|class| class.calls).map_or(0, |class| class.workers);
        Some(Self {
            function: data.id,
            process: id,
            wait_ns: waited(data).saturating_add(starting_ns),
            starting_ns,
            parts,
            cause: starved.or(largest.map(|(part, _)| part)).map_or(Cause::Unknown, Cause::Part),
            workers: worker_count,
            has_no_workers: worker_count == 0
                && function.phase.is_some()
                && run.processes[id].timeline.is_measured,
            shared_core: cores()
                .next()
                .flatten()
                .filter(|core| worker_count > 1 && cores().all(|other| other == Some(*core))),
            fetch_ns: workers()
                .max_by_key(|(.., fetch)| fetch.records)
                .map(|(.., fetch)| fetch.baseline.median_ns),
        })
    }
}
