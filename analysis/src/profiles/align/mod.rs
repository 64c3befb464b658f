//! Finds a profile's process among the logs, and puts both on one clock.

mod clocks;
mod dates;
mod lifetimes;
mod others;

use std::cmp::Reverse;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, anyhow, bail};
use chrono::{DateTime, Local, Offset};

pub use self::clocks::Method;
use self::dates::Zone;
pub use self::lifetimes::ProcessLifetimes;
pub use self::others::set_clocks;
use super::summary::HostSlice;
use crate::read::{EpochClock, Filter, Logs, ProcessKey};

/// A region and a profile's slice that are the same call differ by less at both ends, even by dates.
const SAME_EDGE_NS: u64 = 1_500_000;
/// A log's file was last changed this soon after its last date, unless it was copied.
const LAST_WRITE_NS: u64 = 3_000_000_000;

/// What a profile says of itself.
pub struct ProfileIdentity {
    /// On the epoch clock.
    pub span: Range<i64>,
    pub pid: Option<u32>,
    pub rank: Option<i64>,
    pub host: Option<String>,
    /// Epoch minus raw time, as the profiler took it.
    pub anchor_ns: Option<i64>,
    pub host_slices: Vec<HostSlice>,
}

#[derive(Clone)]
pub struct Match {
    pub process: ProcessKey,
    /// From the process's raw clock to the profile's.
    pub clock: EpochClock,
    pub method: Method,
    /// Why it may be wrong.
    pub doubts: Vec<String>,
}

/// The error says why the profile is not of this run.
pub fn find(identity: &ProfileIdentity, logs: &Logs, lifetimes: &ProcessLifetimes) -> Result<Match> {
    let processes = candidates(identity, logs, lifetimes)?;
    let (mut matches, mut nearest) = (Vec::new(), None::<(u64, Range<i64>, Method)>);
    for process in &processes {
        let (log, life) = (&logs.logs[process.log], &lifetimes.lives[process]);
        for (method, clock) in
            clocks::ways(log, &lifetimes.dates[log.index], identity.anchor_ns, &identity.span)
        {
            let life = clock.epoch_ns(life.start)..clock.epoch_ns(life.end);
            let apart_ns =
                life.start.max(identity.span.start).saturating_sub(life.end.min(identity.span.end));
            if apart_ns <= 0 {
                matches.push(Match { process: *process, clock, method, doubts: Vec::new() });
                if !matches!(method, Method::Dates(_)) {
                    break;
                }
            } else if !matches!(method, Method::Dates(zone) if zone.ahead_ns() != 0)
                && nearest.as_ref().is_none_or(|(least_ns, ..)| (apart_ns as u64) < *least_ns)
            {
                nearest = Some((apart_ns as u64, life, method));
            }
        }
    }
    if matches.is_empty() {
        return Err(match nearest {
            Some((_, life, method)) => no_overlap(&identity.span, &life, method),
            None => anyhow!(
                "the log has neither clock anchors nor dates; give --offset-ns with epoch minus raw time"
            ),
        });
    }
    let mut found = choose(matches, identity, logs, lifetimes)?;
    if let Some(pid) = identity.pid.filter(|pid| *pid != found.process.pid) {
        let theirs = found.process.pid;
        found.doubts.push(format!(
            "it is of PID {pid}, which no log has, and is shown with PID {theirs}; it may be from another run"
        ));
    }
    Ok(found)
}

/// The processes that fit the profile best by PID, rank and host.
fn candidates(
    identity: &ProfileIdentity,
    logs: &Logs,
    lifetimes: &ProcessLifetimes,
) -> Result<Vec<ProcessKey>> {
    let fit = |id: &ProcessKey| {
        let log = &logs.logs[id.log];
        let (same_pid, same_rank) = (identity.pid == Some(id.pid), identity.rank == Some(id.rank));
        let other_rank = id.rank >= 0 && identity.rank.is_some_and(|rank| rank >= 0) && !same_rank;
        let same_host = identity.host.is_some() && identity.host.as_deref() == log.host();
        (same_pid || !(other_rank || log.claims_to_be_worker())).then_some((
            !other_rank,
            same_pid,
            same_rank,
            same_host,
        ))
    };
    let best = lifetimes.lives.keys().filter_map(fit).max();
    let found: Vec<_> =
        lifetimes.lives.keys().filter(|id| best.is_some() && fit(id) == best).copied().collect();
    match (identity.rank, best) {
        _ if lifetimes.lives.is_empty() => bail!("the logs have no record to line it up with"),
        (Some(rank), None) => bail!("it is of rank {rank}, which no log is; give that rank's log too"),
        (None, None) => {
            bail!("only workers' logs were given, and it is of none of them; give the main process's log too")
        }
        _ => Ok(found),
    }
}

/// Several processes may fit, and dates fit in several zones if the log is longer than a quarter of an hour.
fn choose(
    mut matches: Vec<Match>,
    identity: &ProfileIdentity,
    logs: &Logs,
    lifetimes: &ProcessLifetimes,
) -> Result<Match> {
    if matches.len() == 1 {
        return Ok(matches.remove(0));
    }
    let mut ranked = Vec::new();
    for same_process in matches.chunk_by(|a, b| a.process == b.process) {
        let log = &logs.logs[same_process[0].process.log];
        let last_write_ns =
            std::fs::metadata(&log.path).map_or(0, |file| file.mtime().saturating_mul(1_000_000_000));
        let by_file = lifetimes.dates[log.index]
            .last_ns
            .and_then(|ns| Zone::near(ns.saturating_sub(last_write_ns), LAST_WRITE_NS));
        let here_s = DateTime::from_timestamp_nanos(identity.span.start)
            .with_timezone(&Local)
            .offset()
            .fix()
            .local_minus_utc();
        let here = Zone::near(i64::from(here_s) * 1_000_000_000, 0);
        let is_in = |found: &Match, zone: Option<Zone>| zone.map(Method::Dates) == Some(found.method);
        let scores = agreement(same_process, &identity.host_slices, logs)?;
        ranked.extend(
            same_process
                .iter()
                .zip(scores)
                .map(|(found, score)| (score, is_in(found, by_file), is_in(found, here), found)),
        );
    }
    // A slice or two may fit by chance.
    let top = ranked.iter().map(|(score, ..)| *score).max().unwrap_or(0);
    ranked.retain(|(score, ..)| *score >= top - 1);
    ranked.sort_by_key(|(score, by_file, here, _)| Reverse((*by_file, *score, *here)));
    let (_, by_file, _, best) = ranked[0];
    let rivals: Vec<_> =
        ranked[1..].iter().filter(|(_, also, ..)| *also == by_file).map(|(.., rival)| rival).collect();
    let mut best = best.clone();
    if rivals.iter().any(|rival| rival.process != best.process) {
        best.doubts.push("it fits several processes equally; to choose one, give only its log".into());
    } else if !rivals.is_empty() {
        best.doubts.push(format!(
            "the log's dates fit it in {} time zones, and the one taken is a guess; set TZ to the job's zone, or give --offset-ns",
            rivals.len() + 1
        ));
    }
    Ok(best)
}

/// For each of one process's matches: the landmarks that are regions too, less those that cut across one.
fn agreement(matches: &[Match], host_slices: &[HostSlice], logs: &Logs) -> Result<Vec<i64>> {
    let process = matches[0].process;
    let log = &logs.logs[process.log];
    let long = |mark: &&HostSlice| mark.end_ns.abs_diff(mark.start_ns) > 2 * SAME_EDGE_NS;
    let host_slices: Vec<_> = host_slices.iter().filter(long).collect();
    let first_ns = host_slices.iter().map(|mark| mark.start_ns).min().unwrap_or(0);
    let last_ns = host_slices.iter().map(|mark| mark.end_ns).max().unwrap_or(0);
    let mut votes = vec![vec![0; host_slices.len()]; matches.len()];
    logs.for_each_record(log, &Filter::default(), |record| {
        for (found, votes) in matches.iter().zip(&mut votes).filter(|_| log.process_of(record) == process) {
            let (start_ns, end_ns) =
                (found.clock.epoch_ns(record.start_ns), found.clock.epoch_ns(record.end_ns()));
            if end_ns < first_ns || start_ns > last_ns {
                continue;
            }
            for (mark, vote) in host_slices.iter().zip(votes).filter(|(mark, _)| mark.tid == record.tid) {
                let before = |a: i64, b: i64| a.saturating_add_unsigned(SAME_EDGE_NS) < b;
                let crosses = |a: [i64; 4]| a.is_sorted_by(|a, b| before(*a, *b));
                if start_ns.abs_diff(mark.start_ns).max(end_ns.abs_diff(mark.end_ns)) <= SAME_EDGE_NS {
                    *vote = 1;
                } else if *vote == 0
                    && (crosses([start_ns, mark.start_ns, end_ns, mark.end_ns])
                        || crosses([mark.start_ns, start_ns, mark.end_ns, end_ns]))
                {
                    *vote = -1;
                }
            }
        }
    })?;
    Ok(votes.iter().map(|votes| votes.iter().sum()).collect())
}

fn no_overlap(profile: &Range<i64>, log: &Range<i64>, method: Method) -> anyhow::Error {
    let date = |ns| DateTime::from_timestamp_nanos(ns).format("%Y-%m-%d %H:%M:%S%.3f");
    let (zone, remedy) = match method {
        Method::Dates(_) => {
            ("in its own time zone, and no zone brings them together", "give the logs of its run")
        }
        Method::GivenOffset => ("UTC by --offset-ns", "check --offset-ns, or give the logs of its run"),
        _ => ("UTC", "give the logs of its run, or choose that with --run"),
    };
    anyhow!(
        "it does not overlap the logs in time, so it seems to be from another run: it covers {} to {} UTC, the log {} to {} {zone}; {remedy}",
        date(profile.start),
        date(profile.end),
        date(log.start),
        date(log.end),
    )
}
