//! Slow calls, each stall counted once: at the innermost call, and not again in those that waited for it.

use log_format::{Evidence, Part, Parts};

use super::baseline::Baseline;
use super::call::Call;
use super::cause::{Cause, Usage, add_parts, saturating_difference};
use super::nesting::Summable;
use super::run::{FunctionId, Process, ProcessId};

#[derive(Clone, Debug)]
pub struct Stall {
    pub process: ProcessId,
    pub function: FunctionId,
    pub tid: u32,
    pub step: Option<i64>,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub typical_ns: u64,
    /// The time over the typical call's, less the stalls of its inner calls.
    pub excess_ns: u64,
    pub cause: Cause,
    pub parts: Option<Parts>,
    /// The parts of `excess_ns`, as far as they are known.
    pub growth: Parts,
    pub evidence: Evidence,
    pub asynchronous: bool,
    /// An inner function that is seldom called, and so is not slow by its own measure, but took the time.
    pub inside: Option<FunctionId>,
    pub waited_for: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Another thread of the process, or other code on a coroutine's own.
    Thread {
        tid: u32,
        function: Option<FunctionId>,
        /// That thread's call is a stall itself, and the time is counted there.
        counted_there: bool,
    },
    /// The main process of a rank that was late in this step.
    Rank(ProcessId),
}

impl Stall {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    /// Whether its time is another stall's, seen from the side of one who waited.
    pub fn is_echo(&self) -> bool {
        matches!(self.waited_for, Some(Wait::Rank(_) | Wait::Thread { counted_there: true, .. }))
    }
}

/// What finished calls leave for the call around them.
#[derive(Clone, Debug, Default)]
pub(super) struct Inner {
    pub parts: Parts,
    stalled: Option<Box<Stalled>>,
    /// The direct inner call that is longest without its stalls: that time, and its function in the process.
    longest: (u64, u32),
}

#[derive(Clone, Debug, Default)]
struct Stalled {
    excess_ns: u64,
    growth: Parts,
}

impl Summable for Inner {
    fn add(&mut self, other: &Self) {
        add_parts(&mut self.parts, &other.parts);
        self.longest = self.longest.max(other.longest);
        if let Some(stalled) = &other.stalled {
            self.add_stall(stalled.excess_ns, &stalled.growth);
        }
    }
}

impl Inner {
    fn add_stall(&mut self, excess_ns: u64, growth: &Parts) {
        let stalled = self.stalled.get_or_insert_default();
        stalled.excess_ns = stalled.excess_ns.saturating_add(excess_ns);
        add_parts(&mut stalled.growth, growth);
    }

    fn stalled_ns(&self) -> u64 {
        self.stalled.as_ref().map_or(0, |stalled| stalled.excess_ns)
    }

    /// Whether `call` is slow beyond the stalls inside it. A little noise beside a large one is not.
    pub fn leaves_slow(&self, call: &Call, baseline: &Baseline) -> bool {
        let inner_ns = self.stalled_ns();
        let rest_ns = call.duration_ns.saturating_sub(inner_ns);
        !call.warm_up && baseline.is_slow(rest_ns) && rest_ns - baseline.median_ns > inner_ns / 4
    }

    /// Judges a call that [`Self::leaves_slow`], and counts its stall among those inside the next call out.
    pub fn stall(&mut self, id: ProcessId, process: &Process, call: &Call, mut usage: Usage) -> Stall {
        let function = process.function(call);
        let baseline = &function.baseline;
        if let Some(stalled) = &self.stalled {
            usage.duration_ns -= stalled.excess_ns;
            usage.parts = usage.parts.map(|parts| saturating_difference(&parts, &stalled.growth));
            // The counts hold the inner stalls' too.
            usage.signals = Default::default();
        }
        let excess_ns = usage.duration_ns - baseline.median_ns;
        let growth = usage.growth(&baseline.typical).unwrap_or_default();
        self.add_stall(excess_ns, &growth);
        let inner = &process.functions[self.longest.1 as usize];
        let seldom = inner.calls() <= function.calls() / 2;
        let Call { tid, step, start_ns, duration_ns, parts, evidence, asynchronous, .. } = *call;
        Stall {
            process: id,
            function: function.id,
            tid,
            step,
            start_ns,
            duration_ns,
            typical_ns: baseline.median_ns,
            excess_ns,
            cause: baseline.cause(&usage),
            parts,
            growth,
            evidence,
            asynchronous,
            inside: (seldom && self.longest.0 > excess_ns / 2).then_some(inner.id),
            waited_for: None,
        }
    }

    /// What `call`, whose inner calls this stands for, leaves in its turn.
    pub fn of(self, call: &Call) -> Self {
        let parts = call.parts.unwrap_or_default();
        let longest = (call.duration_ns.saturating_sub(self.stalled_ns()), call.function);
        Self { parts, stalled: self.stalled, longest }
    }
}

/// A call that another thread may have waited for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Suspect {
    pub function: FunctionId,
    pub tid: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// `None` for a long call of a function that is called too seldom to have a baseline.
    pub stall: Option<(Cause, u64)>,
    /// Whether it spent most of its time running.
    pub ran: bool,
}

impl Suspect {
    pub fn of_seldom_call(function: FunctionId, call: &Call) -> Self {
        let running_ns = |parts: Parts| parts[Part::Cpu].saturating_add(parts[Part::Gc]);
        let ran = call.parts.is_some_and(|parts| running_ns(parts) > call.duration_ns / 3);
        Self { function, tid: call.tid, start_ns: call.start_ns, end_ns: call.end_ns(), stall: None, ran }
    }

    fn of_stall(stall: &Stall) -> Self {
        Self {
            function: stall.function,
            tid: stall.tid,
            start_ns: stall.start_ns,
            end_ns: stall.end_ns(),
            stall: Some((stall.cause, stall.excess_ns)),
            ran: matches!(stall.cause, Cause::Part(Part::Cpu | Part::Gc | Part::PageFaults) | Cause::Cache),
        }
    }

    /// Whether `waiter` can have spent half of its stall waiting for this call.
    fn explains(&self, waiter: &Stall) -> bool {
        let overlap_ns = self.end_ns.min(waiter.end_ns()).saturating_sub(self.start_ns.max(waiter.start_ns));
        let explained_ns = self.stall.map_or(overlap_ns, |(_, excess_ns)| excess_ns.min(overlap_ns));
        let slack_ns = waiter.typical_ns + waiter.excess_ns / 5;
        let fits = match waiter.cause {
            Cause::Part(Part::Gc) => self.tid == waiter.evidence.gc_tid,
            Cause::Part(Part::Gil) => self.ran && self.tid != waiter.tid,
            // Only the one that ends first can have released the other, unless it was busy all along.
            _ => {
                let waits_too = self.stall.map_or(!self.ran, |(cause, _)| cause.may_be_a_wait());
                let latest_ns = waiter.end_ns().saturating_add(if waits_too { 0 } else { slack_ns });
                (self.tid != waiter.tid || waiter.asynchronous)
                    && (waiter.end_ns().saturating_sub(slack_ns)..latest_ns).contains(&self.end_ns)
            }
        };
        fits && explained_ns >= waiter.excess_ns / 2
    }
}

/// Points each of a process's stalls that was a wait at the call of another thread that stalled meanwhile.
pub(super) fn link_threads(stalls: &mut [Stall], mut suspects: Vec<Suspect>) {
    /// A stall is held against no more than this many of the calls that ended after it began.
    const MOST_TRIED: usize = 256;

    let held_the_thread = |stall: &&Stall| !(stall.asynchronous && stall.cause.may_be_a_wait());
    suspects.extend(stalls.iter().filter(held_the_thread).map(Suspect::of_stall));
    suspects.sort_unstable_by_key(|suspect| suspect.end_ns);
    for stall in stalls.iter_mut().filter(|stall| stall.waited_for.is_none()) {
        let collector = Some(stall.evidence.gc_tid).filter(|tid| *tid != 0 && *tid != stall.tid);
        let collector = collector.filter(|_| stall.cause == Cause::Part(Part::Gc));
        if collector.is_none()
            && !matches!(stall.cause, Cause::Part(Part::Gil | Part::Blocked) | Cause::Unknown)
        {
            continue;
        }
        let later = &suspects[suspects.partition_point(|suspect| suspect.end_ns <= stall.start_ns)..];
        let culprit = (later.iter().take(MOST_TRIED))
            .filter(|suspect| suspect.explains(stall))
            .max_by_key(|suspect| (suspect.stall.is_some(), std::cmp::Reverse(suspect.end_ns)));
        stall.waited_for = match culprit {
            Some(Suspect { tid, function, stall, .. }) => {
                Some(Wait::Thread { tid: *tid, function: Some(*function), counted_there: stall.is_some() })
            }
            None => collector.map(|tid| Wait::Thread { tid, function: None, counted_there: false }),
        };
    }
}
