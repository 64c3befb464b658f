//! From files to logs.

mod watch;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use log_format::parse::{Line, parse_lines};
use rayon::prelude::*;

pub use self::watch::Watch;
use super::chunk::{Store, text_of};
use super::find::{self, Found};
use super::parts::{self, Part};
use super::problems::{Problem, Problems};
use super::skim::{Refusal, skim};
use super::{EpochClock, Facts, Log, Logs, RunChoice, runs};

/// A log before its run is chosen.
pub struct Candidate {
    pub log: Log,
    /// The folders, among the paths given, that hold a part of it.
    pub folders: Vec<usize>,
    pub named: bool,
    problems: Problems,
}

#[derive(Default)]
struct Gathered {
    parts: Vec<Part>,
    inputs: Vec<PathBuf>,
    problems: Problems,
}

pub fn open(paths: &[PathBuf], choice: &RunChoice) -> Result<Logs> {
    let store = Store::default();
    let mut gathered = Gathered::default();
    let files = find::files(paths, &mut gathered.problems)?;
    gathered.skim(files, &store)?;
    gathered.skim(gathered.unnamed_parts(), &store)?;
    assemble(gathered, Arc::new(store), choice, paths)
}

fn assemble(gathered: Gathered, store: Arc<Store>, choice: &RunChoice, paths: &[PathBuf]) -> Result<Logs> {
    let Gathered { parts, inputs, mut problems } = gathered;
    if inputs.is_empty() {
        let places = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let remedy =
            "run the job with ENABLE_FUNCTION_MONITOR=1 and FUNCTION_MONITOR_LOG_PATH set to this folder";
        bail!("no log in {places}; {}", problems.summary().first().map_or(remedy, String::as_str));
    }

    let mut candidates: Vec<_> =
        parts::group(parts).into_par_iter().map(|parts| join(parts, &store)).collect();
    share_steps(&mut candidates);
    let (mut chosen, notes) = runs::choose(candidates, choice, paths)?;
    chosen.sort_by_key(|Candidate { log, .. }| (log.rank, log.is_worker()));
    let mut logs = Vec::with_capacity(chosen.len());
    for (index, candidate) in chosen.into_iter().enumerate() {
        problems.merge(candidate.problems);
        logs.push(Log { index, ..candidate.log });
    }

    Ok(Logs { logs, notes, inputs, store, problems: Mutex::new(problems) })
}

impl Gathered {
    fn skim(&mut self, files: Vec<Found>, store: &Store) -> Result<()> {
        let likely = |file: &Found| file.folder.is_none() || find::has_a_logs_ending(&file.path);
        let skim_one = |buffer: &mut Vec<u8>, file: &Found| skim(&file.path, !likely(file), store, buffer);
        let results: Vec<_> = files.par_iter().map_init(Vec::new, skim_one).collect();
        for (Found { path, folder }, result) in files.into_iter().zip(results) {
            let expected = folder.is_none() || find::has_a_logs_name(&path);
            match result {
                Ok(sections) if sections.is_empty() && !expected => {}
                Ok(sections) => {
                    if sections.is_empty() {
                        self.problems.add(Problem::Empty, &path, 0, "");
                    }
                    self.parts.extend(sections.into_iter().map(|section| Part {
                        section,
                        path: path.clone(),
                        folder,
                    }));
                    self.inputs.push(path);
                }
                Err(refusal) if folder.is_none() || refusal.stops_the_command() => {
                    bail!("{} {refusal}", path.display())
                }
                Err(refusal) if expected => {
                    self.problems.add(Problem::Unreadable, &path, 0, &format!("it {refusal}"))
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// The older parts beside each log that was named by its newest one.
    fn unnamed_parts(&self) -> Vec<Found> {
        let known: HashSet<_> = self.inputs.iter().collect();
        let rotated = self.parts.iter().filter(|part| {
            let has_older = part.header().is_none_or(|header| header.part > 0);
            has_older && part.folder.is_none() && part.path.extension().is_some_and(|ending| ending == "log")
        });
        let older = rotated.flat_map(|part| find::rotated_parts(&part.path));
        older.filter(|path| !known.contains(path)).map(|path| Found { path, folder: None }).collect()
    }
}

impl Refusal {
    /// Whether going on without the file would hide a log's calls.
    fn stops_the_command(&self) -> bool {
        match self {
            Self::NoLog(_) => false,
            Self::Newer(..) | Self::LongLine(_) => true,
            Self::Unreadable(error) => error.kind() == std::io::ErrorKind::StorageFull,
        }
    }
}

fn join(parts: Vec<Part>, store: &Store) -> Candidate {
    let named = parts.iter().any(|part| part.folder.is_none());
    let folders = parts.iter().filter_map(|part| part.folder).collect();
    let mut problems = Problems::default();
    let parts = parts::in_order(parts, &mut problems);
    let clipped = parts.first().and_then(Part::header).is_some_and(|header| header.part > 0);
    let (mut facts, mut chunks) = (Facts::default(), Vec::new());
    let (mut path, mut last_caller, mut open_regions_in) = (PathBuf::new(), None, 0);
    for Part { section, path: own_path, .. } in parts {
        facts.append(section.facts, section.open_regions_in.is_some());
        open_regions_in = section.open_regions_in.map_or(open_regions_in, |index| chunks.len() + index);
        chunks.extend(section.chunks);
        problems.merge(section.problems);
        (path, last_caller) = (own_path, section.last_caller.or(last_caller));
    }
    // A region may have ended just before it was listed, or at any time after.
    let starts: HashSet<_> = facts.open_regions.iter().map(|region| region.start_ns).collect();
    let mut buffer = Vec::new();
    for chunk in chunks.iter().skip(open_regions_in.saturating_sub(1)) {
        if facts.open_regions.is_empty() {
            break;
        }
        parse_lines(&text_of(store.read(chunk, &mut buffer).unwrap_or_default()), |_, line| {
            if let Line::Record(record) = line {
                if starts.contains(&record.start_ns) {
                    facts.add_record(record)
                } else {
                    facts.seen_at(record.end_ns())
                }
            }
        });
    }
    let (last_pid, last_rank) = last_caller.unwrap_or((0, -1));
    let pid = facts.header.as_ref().map_or(last_pid, |header| header.pid);
    let rank = facts.status.as_ref().map(|status| status.rank).filter(|rank| *rank >= 0).unwrap_or(last_rank);
    let clock = EpochClock::from_anchors(&facts.anchors);
    Candidate {
        log: Log { index: 0, path, pid, rank, facts, clock, clipped, chunks },
        folders,
        named,
        problems,
    }
}

/// A process that ended before its host's clock was stepped must still line up with those that saw the step.
fn share_steps(candidates: &mut [Candidate]) {
    let boot =
        |log: &Log| log.facts.header.as_ref().map(|header| (header.host.clone(), header.boot_id.clone()));
    let mut witnesses = BTreeMap::new();
    for Candidate { log, .. } in candidates.iter() {
        if let (Some(clock), Some(first)) = (&log.clock, log.facts.anchors.first())
            && clock.stepped_ns != 0
        {
            witnesses.entry(boot(log)).or_insert((clock.clone(), first.raw_ns..=log.facts.last_seen_ns));
        }
    }
    for Candidate { log, .. } in candidates {
        if let Some((witness, life)) = witnesses.get(&boot(log))
            && let Some(anchor) = log.facts.anchors.iter().find(|anchor| life.contains(&anchor.raw_ns))
            && let Some(clock) = &mut log.clock
        {
            clock.shift(witness.epoch_ns(anchor.raw_ns).saturating_sub(clock.epoch_ns(anchor.raw_ns)));
        }
    }
}
