//! Whether a call is slow, by how much, and why. Every output asks this.
//!
//! A stall belongs to the innermost slow call. The calls around it are slow only by what they lost beyond that.

use log_format::{Part, Parts};

use super::call::Call;
use super::cause::Cause;
use super::nesting::{Nesting, Summable};
use super::run::{Process, ProcessId, Run};
use super::stalls::Stall;
use super::total;

/// Takes one process's calls in the order of their ends.
pub struct Classifier<'a> {
    run: &'a Run,
    id: ProcessId,
    process: &'a Process,
    nesting: Nesting<InnerCalls>,
}

/// What finished calls leave for the call around them.
#[derive(Default)]
struct InnerCalls {
    /// The excess of the stalls among them, and its parts.
    stalled: Option<Box<(u64, Parts)>>,
    /// The direct inner call that is longest without its stalls: that time, and its function in the process.
    longest: (u64, u32),
}

impl Summable for InnerCalls {
    fn add(&mut self, other: &Self) {
        self.longest = self.longest.max(other.longest);
        other.stalled.iter().for_each(|stalled| self.add_stall(stalled.0, &stalled.1));
    }
}

impl InnerCalls {
    fn add_stall(&mut self, excess_ns: u64, growth: &Parts) {
        let stalled = self.stalled.get_or_insert_default();
        stalled.0 = stalled.0.saturating_add(excess_ns);
        stalled.1.add(growth);
    }

    fn stalled_ns(&self) -> u64 {
        self.stalled.as_ref().map_or(0, |stalled| stalled.0)
    }
}

impl<'a> Classifier<'a> {
    pub fn new(run: &'a Run, id: ProcessId) -> Self {
        Self { run, id, process: &run.processes[id], nesting: Nesting::default() }
    }

    #[inline]
    pub fn classify(&mut self, call: &Call) -> Option<Stall> {
        let baseline = &self.process.function(call).baseline;
        let mut inner = self.nesting.take_inner(call).unwrap_or_default();
        let rest_ns = call.duration_ns.saturating_sub(inner.stalled_ns());
        // A little noise beside a large stall is no stall of its own.
        let is_slow = !call.warm_up
            && baseline.is_slow(rest_ns)
            && rest_ns - baseline.median_ns > inner.stalled_ns() / 4;
        let stall = is_slow.then(|| self.stall(call, &inner));
        stall.iter().for_each(|stall| inner.add_stall(stall.excess_ns, &stall.growth));
        inner.longest = (call.duration_ns.saturating_sub(inner.stalled_ns()), call.function);
        self.nesting.leave(call, inner);
        stall
    }

    fn stall(&self, call: &Call, inner: &InnerCalls) -> Stall {
        let function = self.process.function(call);
        let (baseline, mut usage) = (&function.baseline, self.run.usage(self.process, call));
        if let Some(stalled) = &inner.stalled {
            usage.duration_ns -= stalled.0;
            usage.parts = usage.parts.map(|parts| parts.minus(&stalled.1));
            // The counts hold the inner stalls' too.
            usage.counts = Default::default();
        }
        let excess_ns = usage.duration_ns - baseline.median_ns;
        let longest = &self.process.functions[inner.longest.1 as usize];
        let is_seldom = longest.calls() <= function.calls() / 2;
        let Call { tid, step, start_ns, duration_ns, parts, evidence, asynchronous, .. } = *call;
        Stall {
            process: self.id,
            function: function.id,
            tid,
            step,
            start_ns,
            duration_ns,
            typical_ns: baseline.median_ns,
            excess_ns,
            cause: match baseline.cause(&usage) {
                Cause::Unknown if self.preempted_ns(call) > excess_ns / 2 => Cause::Part(Part::Preempted),
                cause => cause,
            },
            parts,
            growth: usage.growth(&baseline.typical).unwrap_or_default(),
            evidence,
            asynchronous,
            inside: (is_seldom && inner.longest.0 > excess_ns / 2).then_some(longest.id),
            waited_for: None,
        }
    }

    /// As far as ftrace saw it.
    fn preempted_ns(&self, call: &Call) -> u64 {
        let Some(all) = self.process.preemptions.get(&call.tid) else { return 0 };
        let later = &all[all.partition_point(|taken| taken.end <= call.start_ns)..];
        let during = later.iter().take_while(|taken| taken.start < call.end_ns());
        total(during.map(|taken| taken.end.min(call.end_ns()).saturating_sub(taken.start.max(call.start_ns))))
    }
}
