//! Counts over all of the process's threads, less funcmon's own.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use log_format::Counts;

use super::groups::Groups;
use super::selection::Selection;
use super::software::SoftwareCounts;
use super::values::CounterValues;
use crate::sys::perf::Target;
use crate::sys::thread::Role;
use crate::sys::usage::thread_id;

pub struct ProcessCounters(RwLock<Threads>);

#[derive(Clone, Default)]
pub struct ProcessReading {
    software: SoftwareCounts,
    perf: CounterValues,
    openings: u32,
    additions: u32,
}

#[derive(Default)]
struct Threads {
    counted: BTreeMap<i32, Groups>,
    of_ended_threads: CounterValues,
    /// The kernel adds new threads to their makers' counts. Otherwise the poll looks for them.
    inherited: bool,
    /// Some threads have no counters.
    partial: bool,
    /// Counts from before an opening cannot be compared with those after it.
    openings: u32,
    /// A thread that was added late has run uncounted for a moment.
    additions: u32,
    own_threads: [OwnWork; Role::ALL.len()],
    /// If one of funcmon's is among these, its work before its first poll is none of this plan's.
    older_tids: Vec<i32>,
}

/// The work of one of funcmon's threads, which is started anew after each fork.
#[derive(Default)]
struct OwnWork {
    tid: u32,
    work: SoftwareCounts,
    at_last_poll: SoftwareCounts,
    groups: Option<Groups>,
    of_earlier_threads: CounterValues,
}

impl ProcessCounters {
    pub fn open(selection: &Selection) -> Self {
        let mut threads = Threads { older_tids: threads_of("self"), ..Threads::default() };
        threads.open(selection);
        Self(RwLock::new(threads))
    }

    pub fn is_partial(&self) -> bool {
        self.0.read().is_ok_and(|threads| threads.partial)
    }

    pub fn read(&self, selection: &Selection, reading: &mut ProcessReading) {
        let threads = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if !selection.software.is_empty() {
            reading.software =
                threads.own_threads.iter().fold(SoftwareCounts::of_process(), |all, own| all - own.work);
        }
        (reading.openings, reading.additions) = (threads.openings, threads.additions);
        reading.perf.clone_from(&threads.of_ended_threads);
        let mut whole =
            threads.counted.values().fold(true, |whole, groups| groups.sample(&mut reading.perf) & whole);
        for own in &threads.own_threads {
            let mut values = own.of_earlier_threads.clone();
            whole &= own.groups.as_ref().is_none_or(|groups| groups.sample(&mut values));
            reading.perf.deduct(&values);
        }
        drop(threads);
        if !whole && let Ok(mut threads) = self.0.write() {
            threads.open(selection);
        }
    }

    pub fn count_since(&self, selection: &Selection, start: &ProcessReading, counts: &mut Counts) {
        let mut end = ProcessReading::default();
        self.read(selection, &mut end);
        selection.count_software(&(end.software - start.software), counts);
        if end.openings != start.openings {
            return;
        }
        let mut by_perf = Counts::default();
        end.perf.count_since(&start.perf, 0, &mut by_perf);
        let partial = end.additions != start.additions || self.is_partial();
        for index in selection.perf.iter().map(|event| event.index) {
            match by_perf.get(index) {
                Some(count) if !partial && !by_perf.is_estimate(index) => counts.set(index, count),
                Some(count @ 1..) => counts.set_estimate(index, count),
                _ => {}
            }
        }
    }

    /// On one of funcmon's threads: notes its work, and finds new threads where the kernel does not.
    pub fn poll(&self, selection: &Selection, role: Role) {
        let (tid, work) = (thread_id(), SoftwareCounts::of_thread());
        let Ok(mut threads) = self.0.try_write() else { return };
        if !threads.inherited && !selection.perf.is_empty() {
            threads.follow_threads(selection);
        }
        let is_older = threads.older_tids.contains(&(tid as i32));
        let own = &mut threads.own_threads[role as usize];
        if own.tid != tid {
            own.at_last_poll = if is_older { work } else { SoftwareCounts::default() };
            if let Some(groups) = own.groups.take() {
                groups.sample(&mut own.of_earlier_threads);
            }
        }
        own.work = own.work + (work - own.at_last_poll);
        (own.tid, own.at_last_poll) = (tid, work);
        own.groups.get_or_insert_with(|| selection.open(Target::CALLER));
    }
}

impl Threads {
    fn open(&mut self, selection: &Selection) {
        self.counted.clear();
        self.of_ended_threads = CounterValues::default();
        self.own_threads.iter_mut().for_each(|own| (own.groups, own.of_earlier_threads) = Default::default());
        (self.partial, self.openings) = (false, self.openings + 1);
        if !selection.perf.is_empty() {
            self.inherited =
                selection.open(Target { with_new_threads: true, ..Target::CALLER }).failures.is_empty();
            self.follow_threads(selection);
        }
    }

    fn follow_threads(&mut self, selection: &Selection) {
        let alive = threads_of("self");
        self.partial |= alive.is_empty();
        for (_, groups) in self.counted.extract_if(.., |tid, _| !alive.is_empty() && !alive.contains(tid)) {
            groups.sample(&mut self.of_ended_threads);
        }
        for tid in alive {
            self.counted.entry(tid).or_insert_with(|| {
                let groups =
                    selection.open(Target { with_new_threads: self.inherited, ..Target::thread(tid) });
                self.partial |=
                    groups.failures.iter().any(|(_, error)| error.raw_os_error() != Some(libc::ESRCH));
                self.additions += 1;
                groups
            });
        }
    }
}

/// The ids of a process's threads.
pub fn threads_of(process: impl std::fmt::Display) -> Vec<i32> {
    let entries = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
