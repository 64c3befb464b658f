//! Lines for time that is lost in many calls, from the baseline: the hottest, or the one that grew.

use anyhow::Result;
use log_format::Part;
use log_format::stacks::ThreadState;

use super::culprit::{Culprit, state_among, state_of, weigh};
use super::growth::{Growth, Test, Trace, Traces, Weighted, scale, sum};
use super::samples::{ProcessSamples, Sample, during};
use crate::call::Call;
use crate::cause::Cause;
use crate::run::{ALL_STEPS, FunctionId, ProcessId, Run};

/// Fewer samples say nothing, unless they are of a long sleep, which gets few looks.
const LEAST_SAMPLES: usize = 4;
const LONG_SLEEP_NS: u64 = 300_000_000;

/// The baseline's samples in some of a process's time.
pub struct Excerpt<'a> {
    run: &'a Run,
    id: ProcessId,
    traces: Traces<'a>,
    chosen: Vec<Sample>,
}

impl<'a> Excerpt<'a> {
    /// Between start-up and wind-down, on all threads.
    pub fn of_process(run: &'a Run, id: ProcessId, samples: &'a ProcessSamples) -> Self {
        let process = &run.processes[id];
        let is_busy = |sample: &Sample| process.worker || process.timeline.busy.contains(&sample.at_ns);
        let chosen = samples.baseline.iter().copied().filter(is_busy).collect();
        Self { run, id, traces: Traces::new(samples), chosen }
    }

    /// In the calls of `function` that `is_chosen` accepts. Unmonitored time is what no recorded call covers.
    pub fn in_function(self, function: FunctionId, is_chosen: impl Fn(&Call) -> bool) -> Result<Self> {
        let (run, process) = (self.run, &self.run.processes[self.id]);
        let (mut inside, mut outside) = (vec![false; self.chosen.len()], vec![true; self.chosen.len()]);
        let positions = |call: &Call| {
            let first = self.chosen.partition_point(|it| (it.tid, it.at_ns) < (call.tid, call.start_ns));
            first..first + during(&self.chosen[first..], call.tid, call.start_ns..call.end_ns()).len()
        };
        // Short steps may have no lines, so the loop's thread is taken whole but for the steps that are not chosen.
        let is_of_steps = !run.is_monitored(function);
        if !self.chosen.is_empty() {
            run.for_each_call_and_step(process, &ALL_STEPS, |call| match process.function(call).id {
                _ if call.asynchronous => {}
                id if id == run.step && is_of_steps && !is_chosen(call) => {
                    outside[positions(call)].fill(false)
                }
                id if !run.is_monitored(id) => {}
                _ if function == run.unmonitored => outside[positions(call)].fill(false),
                id if id == function && !call.warm_up && is_chosen(call) => {
                    inside[positions(call)].fill(true)
                }
                _ => {}
            })?;
        }
        let mut is_in = if is_of_steps { outside } else { inside }.into_iter();
        Ok(self.filter(|it| is_in.next() == Some(true) && (!is_of_steps || it.tid == process.main_tid)))
    }

    pub fn filter(mut self, is_kept: impl FnMut(&Sample) -> bool) -> Self {
        self.chosen.retain(is_kept);
        self
    }

    /// The line with the most of the cause's time, all of which is lost.
    pub fn hottest(&self, cause: Cause) -> Option<Culprit> {
        if let Cause::Part(part @ (Part::Gc | Part::Gil)) = cause {
            let waits = self.in_state(Some(state_of(part)))?;
            return Culprit::holding(
                &self.traces,
                (self.id, &self.run.processes[self.id]),
                waits.into_iter(),
                0.0,
            );
        }
        let items = weigh(&self.traces, self.in_state(state_among(cause, &self.chosen))?, cause, None);
        let test = Test::hottest(&items);
        Some(Culprit::of(&self.traces, &Growth::of(items, test)?))
    }

    /// For a part that has this share of the running time, and that the samples do not tell from the rest of it.
    pub fn surely_with(&self, share: f64) -> Option<Culprit> {
        let items = weigh(&self.traces, self.in_state(Some(ThreadState::Cpu))?, Cause::Unknown, None);
        let test = Test::of_excess(share * sum(&items), 0.0);
        Some(Culprit::of(&self.traces, &Growth::of(items, test)?))
    }

    /// The line by which a mean call of `own_ns` here is longer than one of `usual_ns` in `usual`.
    ///
    /// That may be of another version of the program in another folder. So functions are held against each other
    /// first, and lines only within one.
    pub fn grown(&self, own_ns: u64, usual: &Self, usual_ns: u64, cause: Cause) -> Option<Culprit> {
        if matches!(cause, Cause::Part(Part::Gc | Part::Gil)) {
            return self.hottest(cause);
        }
        let state = state_among(cause, &self.chosen);
        let mut items = self.per_call(self.in_state(state)?, cause, own_ns as f64);
        let in_state = usual.chosen.iter().copied().filter(|it| state.is_none_or(|state| it.state == state));
        items.extend(usual.per_call(in_state.collect(), cause, -(usual_ns as f64)));
        let look_ns =
            (own_ns as f64 / self.chosen.len() as f64) + usual_ns as f64 / usual.chosen.len().max(1) as f64;
        let test = Test::of_excess(own_ns.checked_sub(usual_ns).filter(|ns| *ns > 0)? as f64, look_ns);
        let function =
            |trace: &Trace<'a>| (trace.line().0.rsplit('/').next(), &*trace.users_frame().function);
        test.narrow(&mut items, function)?;
        test.narrow(&mut items, |trace| trace.line().1)?;
        // What is left is one line, so its usual time is taken from each of its samples alike.
        let grown_ns = sum(&items);
        items.retain(|item| item.ns > 0.0);
        let factor = grown_ns / sum(&items);
        scale(&mut items, factor);
        let share = (grown_ns / (own_ns - usual_ns) as f64).min(1.0);
        Some(Culprit { share, ..Culprit::of(&self.traces, &Growth::of(items, test)?) })
    }

    fn per_call(&self, samples: Vec<Sample>, cause: Cause, call_ns: f64) -> Vec<Weighted<'a>> {
        let all_ns = self.chosen.iter().map(|sample| sample.length_ns as f64).sum::<f64>();
        let mut items = weigh(&self.traces, samples, cause, None);
        scale(&mut items, call_ns / all_ns.max(1.0));
        items
    }

    /// `None` if they are too few.
    fn in_state(&self, state: Option<ThreadState>) -> Option<Vec<Sample>> {
        let samples = Vec::from_iter(
            self.chosen.iter().copied().filter(|it| state.is_none_or(|state| it.state == state)),
        );
        (samples.len() >= LEAST_SAMPLES || samples.iter().any(|it| it.length_ns >= LONG_SLEEP_NS))
            .then_some(samples)
    }
}
