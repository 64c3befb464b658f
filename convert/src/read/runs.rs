//! Runs: logs with one `run_id` whose processes were alive at the same time.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use chrono::{DateTime, TimeDelta};
use monitor_core::log::meta::Header;

use super::Log;
use super::assemble::Candidate;
use crate::words::counted;

/// How many runs a message names.
const SHOWN: usize = 8;

/// Which of a folder's runs to take. Named files and logs with no header are always taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RunChoice {
    #[default]
    Newest,
    All,
    /// A `run_id`, or the name that messages give a run.
    Id(String),
}

impl From<&str> for RunChoice {
    fn from(text: &str) -> Self {
        if text == "all" { Self::All } else { Self::Id(text.into()) }
    }
}

struct Run {
    run_id: Option<String>,
    /// The date and pid of its first process, which no other run has.
    name: String,
    first_epoch_ns: u64,
    last_epoch_ns: u64,
    /// Positions among the candidates.
    members: Vec<usize>,
}

/// Gives the logs to read, and a note for each folder that had others.
pub fn choose(
    candidates: Vec<Candidate>,
    choice: &RunChoice,
    paths: &[PathBuf],
) -> Result<(Vec<Candidate>, Vec<String>)> {
    let runs = gather(&candidates);
    let mut taken: Vec<bool> =
        candidates.iter().map(|it| it.named || it.log.facts.header.is_none()).collect();
    let mut notes = Vec::new();
    match choice {
        RunChoice::All => taken.fill(true),
        RunChoice::Id(id) => {
            let matching: Vec<_> =
                runs.iter().filter(|run| run.name == *id || run.run_id.as_ref() == Some(id)).collect();
            if matching.is_empty() {
                let known = if runs.is_empty() {
                    "these logs name no run".into()
                } else {
                    format!("the runs are {}", list(&runs, &runs))
                };
                bail!("no run is called {id:?}; {known}");
            }
            matching.iter().flat_map(|run| &run.members).for_each(|member| taken[*member] = true);
        }
        RunChoice::Newest => {
            let folders: BTreeSet<_> = candidates.iter().flat_map(|it| &it.folders).collect();
            for folder in folders {
                let lies_here = |member: &&usize| candidates[**member].folders.contains(folder);
                let here: Vec<_> =
                    runs.iter().filter(|run| run.members.iter().any(|it| lies_here(&it))).collect();
                let [newest, others @ ..] = &here[..] else { continue };
                let members: Vec<_> = newest.members.iter().filter(lies_here).collect();
                members.iter().for_each(|member| taken[**member] = true);
                if !others.is_empty() {
                    notes.push(format!(
                        "{} holds {}; took the newest, {} ({}). Choose with --run ID or --run all; the others are {}",
                        paths[*folder].display(),
                        counted(here.len() as u64, "run"),
                        newest.id(&runs),
                        counted(members.len() as u64, "log"),
                        list(others.iter().copied(), &runs),
                    ));
                }
            }
        }
    }
    Ok((
        candidates
            .into_iter()
            .zip(taken)
            .filter_map(|(candidate, taken)| taken.then_some(candidate))
            .collect(),
        notes,
    ))
}

/// Newest first.
fn gather(candidates: &[Candidate]) -> Vec<Run> {
    let lives = candidates.iter().enumerate().filter_map(|(index, Candidate { log, .. })| {
        log.facts.header.as_ref().map(|header| (header, life(log, header), index))
    });
    let mut lives: Vec<_> = lives.collect();
    lives.sort_by_key(|(header, life, _)| (&header.run_id, *life));
    let mut runs: Vec<Run> = Vec::new();
    for (header, (first_epoch_ns, last_epoch_ns), index) in lives {
        match runs.last_mut() {
            Some(run) if run.run_id == header.run_id && first_epoch_ns <= run.last_epoch_ns => {
                run.last_epoch_ns = run.last_epoch_ns.max(last_epoch_ns);
                run.members.push(index);
            }
            _ => {
                let utc = DateTime::from_timestamp_nanos(first_epoch_ns.cast_signed()).naive_utc();
                let local = utc + TimeDelta::seconds(header.utc_offset_s.into());
                let name = format!("{}-{}", local.format("%Y%m%d-%H%M%S"), header.pid);
                runs.push(Run {
                    run_id: header.run_id.clone(),
                    name,
                    first_epoch_ns,
                    last_epoch_ns,
                    members: vec![index],
                });
            }
        }
    }
    runs.sort_by_key(|run| std::cmp::Reverse(run.first_epoch_ns));
    runs
}

/// When a process began and when it was last seen, in epoch nanoseconds.
fn life(log: &Log, header: &Header) -> (u64, u64) {
    let began = header.started_epoch_ns;
    let Some(clock) = &log.clock else { return (began, began) };
    let began = began.saturating_add_signed(clock.stepped_ns);
    (began, clock.epoch_ns(log.facts.last_seen_ns).max(0).cast_unsigned().max(began))
}

impl Run {
    /// What `--run` takes for this run alone.
    fn id<'a>(&'a self, all: &[Run]) -> &'a str {
        let shared = all.iter().filter(|run| run.run_id == self.run_id).count() > 1;
        self.run_id.as_deref().filter(|id| !shared && !matches!(*id, "" | "all")).unwrap_or(&self.name)
    }
}

fn list<'a>(runs: impl IntoIterator<Item = &'a Run, IntoIter: ExactSizeIterator>, all: &[Run]) -> String {
    let runs = runs.into_iter();
    let more = runs.len().saturating_sub(SHOWN);
    let names = runs.take(SHOWN).map(|run| run.id(all)).collect::<Vec<_>>().join(", ");
    if more == 0 { names } else { format!("{names} and {more} older") }
}
