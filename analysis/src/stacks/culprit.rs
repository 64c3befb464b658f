//! Where lost time went: the stack, what it waited on, and who held it up.

use std::sync::Arc;

use log_format::Part;
use log_format::stacks::{Frame, ThreadState};

use super::growth::{Growth, Test, Traces, Weighted, heaviest};
use super::origin::{ShownFrame, where_in};
use super::samples::Sample;
use crate::cause::Cause;
use crate::run::{Process, ProcessId};

/// Innermost first.
pub type Stack = Arc<[ShownFrame]>;

#[derive(Clone, Debug, Default)]
pub struct Culprit {
    /// Empty if only the holder is known.
    pub stack: Stack,
    pub waiting_on: Option<String>,
    pub holder: Option<Holder>,
    /// The line's share of the lost time.
    pub share: f64,
    /// The file and the number of another line with much of that time, as in a loop of two lines.
    pub runner_up: Option<(String, u32)>,
}

/// The thread that held the GIL or ran the collector, or the worker whose batch was late.
#[derive(Clone, Debug)]
pub struct Holder {
    pub process: ProcessId,
    pub tid: u32,
    pub thread: Option<String>,
    /// Empty if no line of it stands out.
    pub stack: Stack,
}

impl Culprit {
    /// The holder's where there is one.
    pub fn guilty_stack(&self) -> &[ShownFrame] {
        self.holder.as_ref().map_or(&self.stack, |holder| &holder.stack)
    }

    /// The line to change.
    pub fn line(&self) -> Option<&ShownFrame> {
        where_in(self.guilty_stack())
    }

    /// That line's file and number.
    pub fn place(&self) -> Option<(&str, u32)> {
        self.line().map(|ShownFrame { frame: Frame { file, line, .. }, .. }| (&**file, *line))
    }

    /// Whether both are one fault. A thread that holds the GIL does so at any of its lines.
    pub fn is_like(&self, other: &Self, cause: Option<Cause>) -> bool {
        let holders = self.holder.as_ref().zip(other.holder.as_ref());
        let is_one_holder = cause == Some(Cause::Part(Part::Gil))
            && holders.is_some_and(|(one, other)| (one.process, one.tid) == (other.process, other.tid));
        let comes_second = |one: &Self, other: &Self| {
            one.runner_up.as_ref().is_some_and(|(file, line)| other.place() == Some((file, *line)))
        };
        is_one_holder
            || self.place().is_some() && self.place() == other.place()
            || comes_second(self, other)
            || comes_second(other, self)
    }

    pub(super) fn of(traces: &Traces<'_>, growth: &Growth<'_>) -> Self {
        let sleep = heaviest(&growth.items, |item| item.sample.waiting_on).filter(|(_, share)| *share > 0.5);
        Self {
            stack: traces.shown(&growth.frames),
            waiting_on: sleep
                .and_then(|(item, _)| traces.samples.text(item.sample.waiting_on))
                .map(Into::into),
            holder: None,
            share: growth.share,
            runner_up: growth.runner_up.map(|(file, line)| (file.into(), line)),
        }
    }

    /// The same as seen by a thread that waited for it.
    pub(crate) fn held_by(self, process: ProcessId, tid: u32, thread: Option<&str>) -> Self {
        let holder = Holder { process, tid, thread: thread.map(Into::into), stack: self.stack };
        Self { stack: Stack::default(), holder: Some(holder), ..self }
    }

    /// For samples of `gil` and `gc`: the hottest line of the threads that had the interpreter meanwhile.
    pub(super) fn holding(
        traces: &Traces<'_>,
        (id, process): (ProcessId, &Process),
        samples: impl Iterator<Item = Sample>,
        least_ns: f64,
    ) -> Option<Self> {
        let of_holder = |sample: Sample| match sample.holder {
            Some(holder) => traces.weigh(&sample, holder.stack),
            None => traces.weigh(&sample, sample.stack).filter(|_| collects(process, &sample)),
        };
        let items = Vec::from_iter(samples.filter_map(of_holder));
        let tid = |item: &Weighted<'_>| item.sample.holder.map_or(item.sample.tid, |holder| holder.tid);
        let growth = Growth::of(items.clone(), Test::hottest(&items).at_least(least_ns));
        let (item, _) = match &growth {
            Some(growth) => heaviest(&growth.items, tid)?,
            None => heaviest(&items, tid).filter(|(_, share)| *share > 0.5)?,
        };
        let samples = traces.samples;
        let name = item.sample.holder.map_or(samples.thread_name(tid(item)), |it| samples.text(it.thread));
        let culprit = growth.as_ref().map(|growth| Self::of(traces, growth)).unwrap_or_default();
        Some(culprit.held_by(id, tid(item), name))
    }
}

/// A thread has the state `gc` also while it waits for another's collection.
fn collects(process: &Process, sample: &Sample) -> bool {
    let during = &process.collections[process.collections_during(sample.at_ns..sample.at_ns + 1)];
    sample.state == ThreadState::Gc && during.iter().all(|collection| collection.tid == sample.tid)
}

/// The state in which the samples show a part's time.
pub(super) fn state_of(part: Part) -> ThreadState {
    match part {
        Part::Cpu | Part::PageFaults | Part::Preempted | Part::Throttled => ThreadState::Cpu,
        Part::Gc => ThreadState::Gc,
        Part::Gil => ThreadState::Gil,
        Part::Io => ThreadState::Io,
        Part::Device => ThreadState::Device,
        Part::Blocked => ThreadState::Blocked,
    }
}

/// The state in which to look for a cause among `samples`, or `None` for any.
pub(super) fn state_among(cause: Cause, samples: &[Sample]) -> Option<ThreadState> {
    match cause {
        // The wait may also be known only from a profile, or from the time that a collective took.
        Cause::Part(Part::Device) if samples.iter().all(|sample| sample.state != ThreadState::Device) => None,
        Cause::Part(part) => Some(state_of(part)),
        Cause::Cache => Some(ThreadState::Cpu),
        Cause::Compile | Cause::Unknown => None,
    }
}

/// The samples that show a cause, each at the stack that is to blame for it.
pub(super) fn weigh<'a>(
    traces: &Traces<'a>,
    samples: impl IntoIterator<Item = Sample>,
    cause: Cause,
    state: Option<ThreadState>,
) -> Vec<Weighted<'a>> {
    let weigh = |sample: Sample| {
        let item = traces.weigh(&Sample { holder: None, ..sample }, sample.stack)?;
        if cause == Cause::Compile { traces.outside_compiler(item) } else { Some(item) }
    };
    samples.into_iter().filter(|it| state.is_none_or(|state| it.state == state)).filter_map(weigh).collect()
}
