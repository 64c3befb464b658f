//! Logs as Parquet: for each log a file of calls, one of steps, one of totals and one of stacks.
//!
//! A file is named after its log alone, so exports from many nodes can share a folder, and one that is made
//! again replaces itself.

mod folder;
mod rows;
mod stacks;
mod table;

use std::io;
use std::path::Path;

use analysis::call::Call;
use analysis::read::{Filter, Log, Logs, ProcessKey, Record};
use analysis::run::Run;
use analysis::verdicts::Verdicts;
use anyhow::Result;
use foldhash::HashMap;
use parquet::errors::ParquetError;
use rayon::prelude::*;

use self::folder::{CALLS, Folder, STACKS, STEPS, TOTALS};
use self::rows::ExportedLog;
use self::table::ParquetTable;

/// Each holds a group of rows in memory.
const MOST_THREADS: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct ExportSummary {
    pub calls: u64,
    pub steps: u64,
    pub totals: u64,
    pub stacks: u64,
}

/// The export could not be written. Any other error is about reading.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct WriteError(#[from] pub io::Error);

impl From<ParquetError> for WriteError {
    fn from(error: ParquetError) -> Self {
        Self(match error {
            ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |error| *error),
            other => io::Error::other(other),
        })
    }
}

/// `progress` is told the bytes read. An error from it ends the export.
pub fn write(
    logs: &Logs,
    run: &Run,
    path: &Path,
    progress: impl Fn(u64) -> Result<()> + Sync,
) -> Result<ExportSummary> {
    let ids = ids(logs)?;
    let folder = Folder::create(path).map_err(WriteError)?;
    let verdicts = Verdicts::with_culprits(run)?;
    let mut by_log: Vec<Vec<_>> = vec![Vec::new(); logs.logs.len()];
    verdicts.iter().for_each(|(key, verdicts)| by_log[key.log].push((*key, verdicts)));
    by_log.iter_mut().for_each(|processes| processes.sort_unstable_by_key(|(key, _)| *key));
    let write_one = |(log, id): (&Log, &String)| {
        write_log(logs, run, &ExportedLog { log, id }, &by_log[log.index], &folder, &progress)
    };
    let threads = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(MOST_THREADS));
    let summary = threads.build()?.install(|| {
        logs.logs.par_iter().zip(&ids).map(write_one).try_reduce(ExportSummary::default, |a, b| {
            Ok(ExportSummary {
                calls: a.calls + b.calls,
                steps: a.steps + b.steps,
                totals: a.totals + b.totals,
                stacks: a.stacks + b.stacks,
            })
        })
    })?;
    folder.finish(&ids).map_err(WriteError)?;
    Ok(summary)
}

fn write_log(
    logs: &Logs,
    run: &Run,
    source: &ExportedLog<'_>,
    processes: &[(ProcessKey, &Verdicts)],
    folder: &Folder,
    progress: &impl Fn(u64) -> Result<()>,
) -> Result<ExportSummary> {
    let (log, all) = (source.log, Filter::default());
    let table = |name, schema: String| {
        Ok::<_, WriteError>(ParquetTable::new(folder.file(name, source.id)?, &schema)?)
    };
    let mut stored_calls: HashMap<_, _> = (processes.iter())
        .map(|(key, verdicts)| (*key, (*verdicts, run.calls_as_logged(&run.processes[verdicts.process]))))
        .collect();

    let mut calls = table(CALLS, rows::calls_schema())?;
    let mut add_call = |record: &Record<'_>| -> Result<()> {
        let Some((verdicts, stored)) = stored_calls.get_mut(&log.process_of(record)) else { return Ok(()) };
        // A piece of the log may have been removed since it was loaded.
        let is_it = |call: &Result<Call>| call.as_ref().map_or(true, |call| call.start_ns == record.start_ns);
        let Some(call) = stored.find(is_it).transpose()? else { return Ok(()) };
        let (process, slow) = (&run.processes[verdicts.process], verdicts.slow_call(record));
        Ok(calls
            .add(|row| rows::call(row, source, record, process, &call, slow, verdicts.culprit(slow)))
            .map_err(WriteError::from)?)
    };
    logs.try_for_each_batch(log, |batch| {
        let mut outcome = Ok(());
        batch.for_each(&all, |record| {
            if outcome.is_ok() {
                outcome = add_call(record);
            }
        });
        outcome.and_then(|()| progress(batch.bytes()))
    })?;
    let calls = calls.finish().map_err(WriteError::from)?;

    let mut steps = table(STEPS, rows::steps_schema())?;
    for (_, verdicts) in processes {
        for step in analysis::steps::judged(run, verdicts)? {
            let (process, step) = (&run.processes[verdicts.process], step?);
            steps.add(|row| rows::step(row, source, process, &step)).map_err(WriteError::from)?;
        }
    }
    let steps = steps.finish().map_err(WriteError::from)?;

    let mut stacks = table(STACKS, stacks::schema())?;
    for (_, verdicts) in processes {
        stacks::add(&mut stacks, source, &run.processes[verdicts.process]).map_err(WriteError::from)?;
    }
    let stacks = stacks.finish().map_err(WriteError::from)?;

    let mut totals = table(TOTALS, rows::totals_schema())?;
    for process in processes.iter().map(|(_, verdicts)| &run.processes[verdicts.process]) {
        let mut functions: Vec<_> = process
            .functions
            .iter()
            .filter(|function| function.stats.as_ref().is_some_and(|stats| stats.0.calls > 0))
            .collect();
        functions.sort_by_key(|function| run.name(function.id));
        for function in functions {
            totals
                .add(|row| rows::totals(row, source, run.name(function.id), process, function))
                .map_err(WriteError::from)?;
        }
    }
    Ok(ExportSummary { calls, steps, stacks, totals: totals.finish().map_err(WriteError::from)? })
}

/// A name for each log that stays the same as it grows, and wherever it is copied: from its header's id, or
/// else from its first record.
fn ids(logs: &Logs) -> Result<Vec<String>> {
    let hash_of = |log: &Log| {
        let header = log.metadata.header.as_ref().filter(|header| !header.log_id.is_empty());
        let mut mark = header.map(|header| format!("{} {} {}", header.log_id, header.host, header.pid));
        if mark.is_none() {
            logs.sample_records(log, 1, |first| {
                let (rank, pid, start_ns, duration_ns) =
                    (first.rank, first.pid, first.start_ns, first.duration_ns);
                mark.get_or_insert_with(|| {
                    format!("{rank} {pid} {start_ns} {duration_ns} {}", first.raw_name)
                });
            })?;
        }
        Ok(fnv(&mark.unwrap_or_default()))
    };
    let hashes = logs.logs.par_iter().map(hash_of).collect::<Result<Vec<_>>>()?;
    let mut seen = HashMap::default();
    let id = |hash: u64| match seen.entry(hash).and_modify(|copies| *copies += 1).or_insert(0) {
        0 => format!("{hash:016x}"),
        copy => format!("{hash:016x}-{copy}"),
    };
    Ok(hashes.into_iter().map(id).collect())
}

/// FNV-1a. The libraries' hashes may change from release to release, and files' names must not.
fn fnv(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
