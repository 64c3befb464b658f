//! A run, read once: its processes, their baselines, and their calls to go through again and again.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use foldhash::HashMap;
use log_format::Evidence;
use log_format::meta::{Header, OpenRegion, Status};

use super::baseline::{Baseline, CallStats};
use super::call::Call;
use super::cause::{EventCounts, Usage};
use super::nesting::inner_first;
use super::store::{CallStore, Stored};
use super::total;
use crate::read::{EpochClock, ProcessKey};

/// A position in [`Run::functions`].
pub type FunctionId = usize;
/// A position in [`Run::processes`].
pub type ProcessId = usize;

#[derive(Debug, Default)]
pub struct Run {
    /// By rank, main processes before workers.
    pub processes: Vec<Process>,
    pub functions: Vec<Function>,
    pub events: Vec<String>,
    /// What was skipped while reading, and why.
    pub read_warnings: Vec<String>,
    /// Some names share one row, because there are too many.
    pub names_overflowed: bool,
    /// How many records had parts that cannot be true, and now have none.
    pub with_false_parts: u64,
    pub(super) keeps_process_stats: bool,
    /// Whether there is any filter, one on ranks, and one that leaves out some of a function's calls.
    pub filtered: bool,
    pub ranks_filtered: bool,
    pub calls_filtered: bool,
    /// It is still running, so its ranks are never at quite the same step.
    pub under_way: bool,
    /// Shorter calls are kept only to compare ranks, whose time they are a part of.
    pub(super) min_ns: u64,
    pub(super) store: CallStore,
}

/// One name over all processes.
#[derive(Debug, Default)]
pub struct Function {
    pub name: String,
    pub all: CallStats,
    pub recorded: u64,
    /// The longest of the processes' first calls.
    pub first_ns: u64,
}

#[derive(Debug, Default)]
pub struct Process {
    /// Its log's position in [`crate::read::Logs::logs`].
    pub log: usize,
    pub host: Option<String>,
    /// -1 where it has none. A worker has its parent's.
    pub rank: i64,
    pub pid: u32,
    pub worker: bool,
    pub header: Option<Header>,
    pub status: Option<Status>,
    pub clock: Option<EpochClock>,
    pub ended_in_order: bool,
    pub dropped: u64,
    /// Of its last throttled call.
    pub quota: Evidence,
    pub functions: Vec<ProcessFunction>,
    /// Positions in [`Run::events`].
    pub events: Vec<usize>,
    pub threads: HashMap<u32, String>,
    /// The stretch of the raw clock that its log covers.
    pub start_ns: u64,
    pub end_ns: u64,
    /// When its first recorded call began.
    pub first_call_ns: u64,
    /// Its earlier records are gone, or were not read. The rest begin at `records_from_ns`, within `clipped_step`.
    pub clipped: bool,
    pub records_from_ns: u64,
    pub clipped_step: Option<i64>,
    /// The step that it is in, or was killed in.
    pub unfinished_step: Option<i64>,
    /// In how many steps it has records, and in how many `--steps` kept some.
    pub recorded_steps: u64,
    pub kept_steps: u64,
    /// Begun and never ended. Each was still open at `last_seen_ns`.
    pub open: Vec<OpenRegion>,
    pub last_seen_ns: u64,
    /// From ftrace, by thread and rising time: when other tasks or interrupts had its core.
    pub preemptions: HashMap<u32, Vec<Range<u64>>>,
    pub(super) blocks: Vec<Block>,
    /// Someone sorted or rounded its records, so that they no longer come inner first and in order of their end.
    pub(super) out_of_order: bool,
}

/// One name in one process.
#[derive(Debug)]
pub struct ProcessFunction {
    pub id: FunctionId,
    pub baseline: Baseline,
    /// The duration that a tenth of its calls do not exceed.
    pub quick_ns: u64,
    pub records: u64,
    /// Calls that got no record, in the stretch that the records cover. `None` without totals.
    pub unrecorded: Option<Unrecorded>,
    /// All of its calls, and the first one's duration, if the run was loaded with them.
    pub stats: Option<Box<(CallStats, Option<u64>)>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Unrecorded {
    pub calls: u64,
    pub mean_ns: u64,
    /// Of all its calls, recorded or not: how many are surely slow, warm-up aside, and the least that they cost.
    pub slow_calls: u64,
    pub slow_excess_ns: u64,
}

/// Some thousands of consecutive calls of one process.
#[derive(Debug)]
pub(super) struct Block {
    pub stored: Stored,
    /// The least and the greatest step in it.
    pub steps: Option<(i64, i64)>,
}

impl ProcessFunction {
    /// In the stretch that the records cover.
    pub fn calls(&self) -> u64 {
        self.records.saturating_add(self.unrecorded.map_or(0, |unrecorded| unrecorded.calls))
    }
}

impl Process {
    pub fn function(&self, call: &Call) -> &ProcessFunction {
        &self.functions[call.function as usize]
    }

    pub fn span_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }

    /// What stalls and parts are a share of, since only records show them.
    pub fn recorded_span_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.records_from_ns)
    }

    pub fn lacks_records(&self) -> bool {
        self.clipped || self.dropped > 0
    }

    pub fn has_steps_filtered(&self) -> bool {
        self.kept_steps < self.recorded_steps
    }

    /// Whether the step is neither before its records begin nor cut short by their end.
    pub fn covers(&self, step: i64) -> bool {
        self.clipped_step.is_none_or(|clipped| step > clipped)
            && self.unfinished_step.is_none_or(|unfinished| step < unfinished)
    }

    /// The first and the last step among its records.
    pub fn steps(&self) -> Option<(i64, i64)> {
        self.blocks.iter().filter_map(|block| block.steps).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub fn takes_steps(&self) -> bool {
        self.steps().is_some_and(|(first, last)| first < last)
    }

    pub fn key(&self) -> ProcessKey {
        ProcessKey { log: self.log, pid: self.pid, rank: self.rank }
    }

    pub fn environment(&self, key: &str) -> Option<&str> {
        Some(self.header.as_ref()?.environment.get(key)?)
    }
}

impl Run {
    pub fn name(&self, function: FunctionId) -> &str {
        &self.functions[function].name
    }

    /// `None` if a filter left the process out.
    pub fn position(&self, key: ProcessKey) -> Option<ProcessId> {
        self.processes.iter().position(|process| process.key() == key)
    }

    /// Whether `process` is the only one with calls that is no worker.
    pub fn is_alone(&self, process: &Process) -> bool {
        let mut mains = self.processes.iter().filter(|other| !other.worker && !other.functions.is_empty());
        !process.worker && mains.nth(1).is_none()
    }

    /// The processes whose time is the job's: those with calls that are no workers, or else the workers.
    pub fn job_processes(&self) -> impl Iterator<Item = (ProcessId, &Process)> + Clone {
        let with_calls =
            self.processes.iter().enumerate().filter(|(_, process)| !process.functions.is_empty());
        let only_workers = with_calls.clone().all(|(_, process)| process.worker);
        with_calls.filter(move |(_, process)| only_workers || !process.worker)
    }

    pub fn dropped(&self) -> u64 {
        total(self.processes.iter().map(|process| process.dropped))
    }

    pub fn usage(&self, process: &Process, call: &Call) -> Usage {
        let counts = process.events.iter().enumerate();
        let named = counts.filter_map(|(index, event)| Some((&self.events[*event], call.counts.get(index)?)));
        Usage { duration_ns: call.duration_ns, parts: call.parts, counts: EventCounts::of_events(named) }
    }

    /// Goes through a process's calls in order of their end, so inner before outer.
    pub fn for_each_call(&self, process: &Process, mut each: impl FnMut(&Call)) -> Result<()> {
        self.for_each_call_of_any_length(process, |call| {
            if call.duration_ns >= self.min_ns {
                each(call)
            }
        })
    }

    pub fn for_each_call_of_any_length(&self, process: &Process, each: impl FnMut(&Call)) -> Result<()> {
        self.for_each_call_near(process, &(i64::MIN..=i64::MAX), each)
    }

    /// A process's calls in the order of their records.
    pub fn calls_as_logged<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = Result<Call>> {
        process.blocks.iter().flat_map(|block| {
            let (mut bytes, mut at) = (Some(self.store.get(&block.stored)), 0);
            std::iter::from_fn(move || {
                let Ok(whole) = bytes.as_ref()? else { return bytes.take()?.err().map(Err) };
                let mut rest = Some(&whole[at..]).filter(|rest| !rest.is_empty())?;
                let call = Call::unpack(&mut rest);
                at = whole.len() - rest.len();
                Some(Ok(call))
            })
        })
    }

    /// Calls of any length, but it may leave out those of other steps.
    pub fn for_each_call_near(
        &self,
        process: &Process,
        steps: &RangeInclusive<i64>,
        mut each: impl FnMut(&Call),
    ) -> Result<()> {
        let near = |(first, last): (i64, i64)| first <= *steps.end() && last >= *steps.start();
        for block in process.blocks.iter().filter(|block| block.steps.is_none_or(near)) {
            let bytes = self.store.get(&block.stored)?;
            let mut packed = &bytes[..];
            let mut unsorted = Vec::new();
            while !packed.is_empty() {
                let call = Call::unpack(&mut packed);
                if process.out_of_order { unsorted.push(call) } else { each(&call) }
            }
            inner_first(&mut unsorted);
            unsorted.iter().for_each(&mut each);
        }
        Ok(())
    }
}
