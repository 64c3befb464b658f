//! Measures what one thread did between two moments: its counts, and the parts of its time.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::causes::{Evidence, Parts};
use crate::counters::Counts;
use crate::settings::{Causes, Scope};

/// What to measure, shared by the threads of one process. A forked child makes its own.
pub struct Plan {
    events: Vec<String>,
}

/// What can be measured, as `status()` and the log give it. Each value is `ok`, or the reason and remedy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanStatus {
    pub events: BTreeMap<String, String>,
    pub causes: BTreeMap<String, String>,
    pub notes: Vec<String>,
    /// What the user asked for and does not get, with the remedy. It is printed once in a process.
    pub warning: Option<String>,
}

impl Plan {
    pub fn new(events: &[String], _scope: Scope, _causes: Causes) -> Arc<Self> {
        Arc::new(Self { events: events.iter().take(crate::counters::MAX_EVENTS).cloned().collect() })
    }

    /// The events' names as the user spelt them, in the order of [`Counts`].
    pub fn event_names(&self) -> &[String] {
        &self.events
    }

    pub fn status(&self) -> PlanStatus {
        PlanStatus::default()
    }

    /// Work for the background thread, which calls it every few milliseconds.
    pub fn patrol(&self) {}
}

/// The starting values of one open region.
#[derive(Clone, Default)]
pub struct Reading {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Measurement {
    pub counts: Counts,
    pub parts: Option<Parts>,
    pub evidence: Evidence,
}

/// One thread's instruments. It is opened, used and dropped on that thread, and leaked in a forked child.
pub struct Meter {}

impl Meter {
    pub fn open(_plan: &Arc<Plan>) -> Self {
        Self {}
    }

    /// Brings `reading` up to date, just before the region's start time is read. It holds what the last
    /// call with it left there, so it needs no change while nothing has happened to the thread.
    #[inline(always)]
    pub fn start(&mut self, _reading: &mut Reading) {}

    /// Measures a region, just after its end time was read. Only recorded and sampled calls come here.
    pub fn finish(&mut self, _reading: &Reading, _start_ns: u64, _end_ns: u64) -> Measurement {
        Measurement::default()
    }
}

/// Forgets the parent's threads in a forked child. Async-signal-safe.
pub fn after_fork_in_child() {}
