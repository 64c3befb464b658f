//! Who had a slow call's core, from ftrace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;

use super::run::Run;
use super::stalls::Stall;
use crate::profiles::ftrace::scheduler::{CoreOwner, SchedInterval};
use crate::profiles::ftrace::{MonitoredThread, Recording};

/// Holders with the time for which each had the core, the longest first.
pub type CoreOwners = Vec<(CoreOwner, u64)>;

#[derive(Debug, Default)]
pub struct Cores {
    /// By position among the survey's stalls. Every one that a recording covers is here.
    pub by_stall: BTreeMap<usize, CoreOwners>,
    /// Over the stalls that they explain, each moment counted once for a thread.
    pub all: CoreOwners,
}

impl Cores {
    pub fn of(run: &Run, stalls: &[Stall], recordings: &[Recording]) -> Result<Self> {
        let mut by_stall: BTreeMap<usize, HashMap<CoreOwner, u64>> = BTreeMap::new();
        for recording in recordings.iter().filter(|recording| !recording.doubtful) {
            let covered = covered_stalls(run, stalls, recording);
            covered.values().flatten().for_each(|(position, _)| _ = by_stall.entry(*position).or_default());
            if covered.is_empty() {
                continue;
            }
            recording.replay(covered.keys().copied(), &|_| {}, |time, interval| {
                let SchedInterval::Taken { tid, by } = interval else { return Ok(()) };
                let begun = &covered[&tid]
                    [..covered[&tid].partition_point(|(position, _)| stalls[*position].start_ns < time.end)];
                for (position, _) in begun.iter().rev().take_while(|(_, reach_ns)| *reach_ns > time.start) {
                    let stall = &stalls[*position];
                    let taken_ns =
                        time.end.min(stall.end_ns()).saturating_sub(time.start.max(stall.start_ns));
                    if taken_ns > 0 {
                        *by_stall.entry(*position).or_default().entry(by.clone()).or_default() += taken_ns;
                    }
                }
                Ok(())
            })?;
        }
        let mut cores = Self {
            by_stall: by_stall.into_iter().map(|(position, sums)| (position, ranked(sums))).collect(),
            all: Vec::new(),
        };
        let explained: Vec<_> = cores.explained(stalls).collect();
        let is_inner = |position: &usize| {
            let inner = &stalls[*position];
            let encloses = |outer: &Stall| {
                (outer.process, outer.tid) == (inner.process, inner.tid)
                    && outer.start_ns <= inner.start_ns
                    && inner.end_ns() <= outer.end_ns()
            };
            explained.iter().any(|other| other != position && encloses(&stalls[*other]))
        };
        let mut sums = HashMap::<CoreOwner, u64>::default();
        for (owner, ns) in explained
            .iter()
            .filter(|position| !is_inner(position))
            .flat_map(|position| &cores.by_stall[position])
        {
            let sum = sums.entry(owner.clone()).or_default();
            *sum = sum.saturating_add(*ns);
        }
        cores.all = ranked(sums);
        Ok(cores)
    }

    /// The positions of the stalls in which others had the core for a good part of the time lost.
    pub fn explained<'a>(&'a self, stalls: &'a [Stall]) -> impl Iterator<Item = usize> + 'a {
        self.by_stall
            .keys()
            .copied()
            .filter(|position| self.taken_ns(*position) > stalls[*position].excess_ns / 5)
    }

    /// The time for which tasks and interrupts had a stall's core.
    pub fn taken_ns(&self, position: usize) -> u64 {
        self.by_stall[&position]
            .iter()
            .filter(|(owner, _)| *owner != CoreOwner::Idle)
            .fold(0, |sum, (_, ns)| ns.saturating_add(sum))
    }
}

/// Notes when each monitored thread's core was taken, which is the cause of a stall whose log shows none.
pub fn add_preemptions(run: &mut Run, recordings: &[Recording]) -> Result<()> {
    for recording in recordings.iter().filter(|recording| !recording.doubtful) {
        let monitored =
            |thread: &MonitoredThread| Some((thread.kernel_tid, (run.position(thread.process)?, thread.tid)));
        let threads: HashMap<_, _> = recording.threads.iter().filter_map(monitored).collect();
        recording.replay(threads.keys().copied(), &|_| {}, |time, interval| {
            if let SchedInterval::Taken { tid, by } = interval
                && *by != CoreOwner::Idle
            {
                let (process, tid) = threads[&tid];
                run.processes[process].preemptions.entry(tid).or_default().push(time);
            }
            Ok(())
        })?;
    }
    let all = run.processes.iter_mut().flat_map(|process| process.preemptions.values_mut());
    all.for_each(|intervals| intervals.sort_unstable_by_key(|taken| taken.end));
    Ok(())
}

/// By the kernel's id of their thread, and by rising start: each stall's position, and the latest end up to it.
fn covered_stalls(run: &Run, stalls: &[Stall], recording: &Recording) -> HashMap<u32, Vec<(usize, u64)>> {
    let kernel_tids: HashMap<_, _> = recording
        .threads
        .iter()
        .map(|thread| ((run.position(thread.process), thread.tid), thread.kernel_tid))
        .collect();
    let mut positions: Vec<_> = (0..stalls.len()).collect();
    positions.sort_by_key(|position| stalls[*position].start_ns);
    let mut covered: HashMap<u32, Vec<(usize, u64)>> = HashMap::default();
    for (position, stall) in positions.into_iter().map(|position| (position, &stalls[position])) {
        let during = stall.start_ns < recording.span.end && recording.span.start < stall.end_ns();
        if let Some(tid) = kernel_tids.get(&(Some(stall.process), stall.tid)).filter(|_| during) {
            let thread = covered.entry(*tid).or_default();
            thread.push((position, thread.last().map_or(0, |(_, reach_ns)| *reach_ns).max(stall.end_ns())));
        }
    }
    covered
}

fn ranked(sums: HashMap<CoreOwner, u64>) -> CoreOwners {
    let mut owners: CoreOwners = sums.into_iter().collect();
    owners.sort_by(|(a, a_ns), (b, b_ns)| (Reverse(a_ns), a).cmp(&(Reverse(b_ns), b)));
    owners
}
