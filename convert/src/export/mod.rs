//! Logs as Parquet: a file of calls and a file of totals for each log.
//!
//! A file is named after its log alone, so exports from many nodes can share a folder, and one that is made
//! again replaces itself.

mod folder;
mod learned;
mod rows;
mod table;

use std::io;
use std::path::Path;

use analysis::read::{Filter, Log, Logs};
use anyhow::Result;
use foldhash::HashMap;
use log_format::meta::OTHER_NAMES;
use parquet::errors::ParquetError;
use rayon::prelude::*;

use self::folder::{CALLS, Folder, TOTALS};
use self::learned::Functions;
use self::rows::Source;
use self::table::Table;

/// Each holds a group of rows in memory.
const MOST_THREADS: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub calls: u64,
    pub totals: u64,
    /// Some names share the row [`OTHER_NAMES`] of the totals.
    pub names_overflowed: bool,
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

/// `progress` is told the bytes read, twice [`Logs::bytes`] in all. An error from it ends the export.
pub fn write(logs: &Logs, path: &Path, progress: impl Fn(u64) -> Result<()> + Sync) -> Result<Summary> {
    let ids = ids(logs)?;
    let folder = Folder::create(path).map_err(WriteError)?;
    let write_one = |(log, id): (&Log, &String)| write_log(logs, &Source { log, id }, &folder, &progress);
    let threads = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(MOST_THREADS));
    let summary = threads.build()?.install(|| {
        logs.logs.par_iter().zip(&ids).map(write_one).try_reduce(Summary::default, |a, b| {
            let names_overflowed = a.names_overflowed || b.names_overflowed;
            Ok(Summary { calls: a.calls + b.calls, totals: a.totals + b.totals, names_overflowed })
        })
    })?;
    folder.finish(&ids).map_err(WriteError)?;
    Ok(summary)
}

fn write_log(
    logs: &Logs,
    source: &Source<'_>,
    folder: &Folder,
    progress: &impl Fn(u64) -> Result<()>,
) -> Result<Summary> {
    let (log, all) = (source.log, Filter::default());
    let table =
        |name, schema: String| Ok::<_, WriteError>(Table::new(folder.file(name, source.id)?, &schema)?);
    let mut functions = Functions::of_totals(log);
    logs.try_for_each_batch(log, |batch| {
        batch.for_each(&all, |record| functions.add(log, record));
        progress(batch.bytes())
    })?;
    functions.settle();

    let mut calls = table(CALLS, rows::calls_schema())?;
    logs.try_for_each_batch(log, |batch| {
        let mut outcome = Ok(());
        batch.for_each(&all, |record| {
            if let (Ok(()), Some(function)) = (&outcome, functions.of(log, record)) {
                outcome = calls.add(|row| rows::call(row, source, record, function));
            }
        });
        outcome.map_err(WriteError::from)?;
        progress(batch.bytes())
    })?;
    let calls = calls.finish().map_err(WriteError::from)?;

    let mut totals = table(TOTALS, rows::totals_schema())?;
    let written = functions.iter().try_for_each(|(process, name, function)| {
        totals.add(|row| rows::totals(row, source, name, process, function))
    });
    let totals = written.and_then(|()| totals.finish()).map_err(WriteError::from)?;
    Ok(Summary { calls, totals, names_overflowed: functions.iter().any(|(_, name, _)| name == OTHER_NAMES) })
}

/// A name for each log that stays the same as it grows, and wherever it is copied: from its header's id, or
/// else from its first record.
fn ids(logs: &Logs) -> Result<Vec<String>> {
    let hash_of = |log: &Log| {
        let header = log.facts.header.as_ref().filter(|header| !header.log_id.is_empty());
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
