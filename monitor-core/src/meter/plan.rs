//! What a process measures, and what it cannot.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use log_format::meta::Status;
use log_format::{MAX_EVENTS, Part};

use crate::causes::sampler::ProcessSampler;
use crate::causes::scheduler::RunDelay;
use crate::causes::tracker::Tracker;
use crate::causes::waits;
use crate::counters::PerfAccess;
use crate::counters::groups::Groups;
use crate::counters::host::{Host, needs_kernel};
use crate::counters::process::ProcessCounters;
use crate::counters::selection::{CountedFor, Selection};
use crate::problem::Problem;
use crate::settings::{Causes, Scope};
use crate::sys::perf::{Modes, Target};
use crate::sys::usage::thread_id;

const OK: &str = "ok";

/// What to measure, shared by the threads of one process. A forked child makes its own.
pub struct Plan {
    pub(super) selection: Selection,
    /// Only for `scope=process`.
    pub(super) process: Option<ProcessCounters>,
    /// Only where calls are split into parts.
    pub(super) sampler: Option<Arc<ProcessSampler>>,
    events: Vec<String>,
    causes: Causes,
    access: PerfAccess,
    keeps_usage: bool,
    has_run_delay: bool,
    /// Threads that got less than the process can have. They are only counts, so access is relaxed.
    without_ring: AtomicU32,
    without_run_delay: AtomicU32,
    without_counters: AtomicU32,
}

impl Plan {
    pub fn new(events: &[String], scope: Scope, causes: Causes) -> Arc<Self> {
        Self::on_host(&Host::probe(), events, scope, causes)
    }

    pub(super) fn on_host(host: &Host, events: &[String], scope: Scope, causes: Causes) -> Arc<Self> {
        let counts_process = scope == Scope::Process && !events.is_empty();
        let selection = Selection::new(
            host,
            events,
            if counts_process { CountedFor::Own } else { CountedFor::Monitored },
        );
        Arc::new(Self {
            sampler: causes.on.then(ProcessSampler::of_this_process),
            has_run_delay: causes.on && RunDelay::open(thread_id()).is_some(),
            process: counts_process.then(|| ProcessCounters::open(&selection)),
            selection,
            events: events.to_vec(),
            causes,
            access: host.access.clone(),
            keeps_usage: host.keeps_usage,
            without_ring: 0.into(),
            without_run_delay: 0.into(),
            without_counters: 0.into(),
        })
    }

    /// The events' names as the user spelt them, in the order of [`Counts`](log_format::Counts).
    pub fn event_names(&self) -> &[String] {
        &self.events[..self.events.len().min(MAX_EVENTS)]
    }

    /// The events, causes and notes. Each event and cause is `ok`, or has the reason and the remedy.
    pub fn status(&self) -> Status {
        let text = |problem: Option<Problem>| problem.map_or(OK.into(), |problem| problem.to_string());
        let events = self.events.iter().zip(&self.selection.problems);
        Status {
            events: events.map(|(name, problem)| (name.clone(), text(problem.clone()))).collect(),
            causes: Part::ALL.map(|part| (part.name().into(), text(self.problem_of(part)))).into(),
            notes: self.notes(),
            ..Status::default()
        }
    }

    /// Work for the background thread, which calls it every few milliseconds.
    pub fn poll(&self) {
        if let Some(sampler) = &self.sampler {
            sampler.poll();
        }
        if let Some(process) = &self.process {
            process.poll(&self.selection);
        }
    }

    pub(super) fn counts_anything(&self) -> bool {
        !self.selection.software.is_empty() || !self.selection.perf.is_empty()
    }

    pub(super) fn open_groups(&self) -> Groups {
        let groups =
            if self.process.is_none() { self.selection.open(Target::CALLER) } else { Groups::default() };
        self.without_counters.fetch_add((!groups.failures.is_empty()).into(), Relaxed);
        groups
    }

    pub(super) fn open_tracker(&self) -> Rc<Tracker> {
        let modes = self.access.modes().ok();
        let tracker = Tracker::of_this_thread(modes, self.keeps_usage);
        self.without_ring.fetch_add((modes.is_some() && !tracker.has_ring()).into(), Relaxed);
        let lacks_run_delay = self
            .sampler
            .as_ref()
            .is_some_and(|sampler| !tracker.split_into_parts(sampler, waits::activity()));
        self.without_run_delay.fetch_add((lacks_run_delay && self.has_run_delay).into(), Relaxed);
        tracker
    }

    /// Why `part` is not measured.
    pub fn problem_of(&self, part: Part) -> Option<Problem> {
        const OFF: &str = "switched off by the causes setting";
        let Some(sampler) = &self.sampler else { return Some(OFF.into()) };
        match part {
            Part::Gil if !self.causes.gil => Some(Problem::new(OFF, "it reads as blocked")),
            Part::Device if !self.causes.device => Some(Problem::new(OFF, "only device_wait regions count")),
            Part::Gc | Part::Gil | Part::Device => waits::hook_status(part)
                .map_or(Some("its hook is not in place".into()), |it| it.clone().err()),
            Part::Throttled => sampler.throttling.problem(),
            Part::Preempted if !self.has_run_delay && self.access.modes().is_err() => Some(Problem::new(
                "neither perf nor /proc/self/task/*/schedstat can be read, so in a call that sleeps it reads as blocked",
                "allow perf_event_open, or mount /proc",
            )),
            Part::PageFaults if !self.keeps_usage => {
                Some("this sandbox does not count page faults, so their time reads as cpu".into())
            }
            Part::Cpu | Part::PageFaults | Part::Preempted | Part::Io | Part::Blocked => None,
        }
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let PerfAccess::NoPerf(reason) = &self.access
            && (self.sampler.is_some() || self.counts_anything())
        {
            notes.push(format!("each call costs a system call, with the same results: {reason}"));
        }
        let user_only = self.selection.perf.iter().filter(|event| event.modes == Modes::User);
        let user_only: Vec<&str> =
            user_only.map(|event| &*self.events[event.index]).filter(|name| !name.ends_with(":u")).collect();
        if self.access == PerfAccess::UserOnly && !user_only.is_empty() {
            notes.push(format!("counted in user mode only: {}; {}", user_only.join(", "), needs_kernel()));
        }
        if self.selection.starved {
            notes.push(
                "another program holds the hardware counters; calls go uncounted until it lets go".into(),
            );
        }
        // Not the tallies themselves, which would change the log's status with every thread.
        let shortfalls = [
            (self.without_counters.load(Relaxed) > 0, "some threads' perf events are not counted"),
            (
                self.without_ring.load(Relaxed) > 0,
                "some threads' calls cost a system call, with the same results",
            ),
            (self.without_run_delay.load(Relaxed) > 0, "on some threads, preempted may read as blocked"),
            (
                self.process.as_ref().is_some_and(ProcessCounters::is_partial),
                "perf events leave out some threads, and are marked as estimates",
            ),
        ];
        notes.extend(shortfalls.iter().filter(|(happened, _)| *happened).map(|(_, effect)| {
            format!("{effect}: descriptors or locked memory ran short; raise `ulimit -n` and `ulimit -l`")
        }));
        notes
    }

    /// The events that are left out, those with the same reason together.
    pub fn warning(&self) -> Option<String> {
        let mut reasons: Vec<(&Problem, Vec<&str>)> = Vec::new();
        for (name, problem) in self.events.iter().zip(&self.selection.problems) {
            let Some(problem) = problem else { continue };
            match reasons.iter_mut().find(|(reason, _)| *reason == problem) {
                Some((_, names)) => names.push(name),
                None => reasons.push((problem, vec![name])),
            }
        }
        let sentences = reasons.iter().map(|(reason, names)| format!("{} ({reason})", names.join(", ")));
        (!reasons.is_empty()).then(|| format!("not counted: {}", sentences.collect::<Vec<_>>().join("; ")))
    }
}
