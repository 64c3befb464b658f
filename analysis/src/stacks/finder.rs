//! The culprit of a stall: the line at which its samples have more time than a usual call's.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use log_format::stacks::ThreadState;
use log_format::{Part, Parts};

use super::culprit::{Culprit, state_among, state_of, weigh};
use super::growth::{Growth, LOOK_NS, Test, Traces, Weighted, scale, sum};
use super::samples::{ProcessSamples, Sample, during};
use crate::cause::Cause;
use crate::run::{FunctionId, Process, ProcessId, Run};
use crate::stalls::Stall;

/// Where the usual time is less than the excess by this factor, even one sample is very likely of the excess.
const SURE_FACTOR: f64 = 50.0;
/// Otherwise a line needs so many looks. One may stand for one and a half.
const MORE_THAN_ONE: f64 = 1.6;
/// The baseline's time at a call's lines is stretched no further than this to fill the call's usual time.
const MOST_STRETCH: f64 = 3.0;
/// Stalls that have too few samples each need this many together.
const LEAST_POOLED: usize = 5;

type Line<'a> = (&'a str, u32);
/// A file and a function.
type Code<'a> = (&'a str, &'a str);

/// Finds the culprits of one process's stalls.
pub struct CulpritFinder<'a> {
    run: &'a Run,
    id: ProcessId,
    process: &'a Process,
    traces: Traces<'a>,
    /// The threads and times of the stalls, in that order.
    stalled: Vec<(u32, Range<u64>)>,
    /// The baseline outside the stalls, with one item for each stack and state.
    usual: OnceCell<HashMap<Line<'a>, Vec<Weighted<'a>>>>,
    usual_under: RefCell<HashMap<(Line<'a>, Code<'a>), Vec<Weighted<'a>>>>,
}

/// What is known of the time in which a culprit is looked for.
#[derive(Clone, Copy)]
struct Suspect {
    function: FunctionId,
    cause: Cause,
    calls: u64,
    excess_ns: u64,
    typical_ns: u64,
    /// The parts of the whole time, and of the excess.
    parts: Option<(Parts, Parts)>,
}

impl Suspect {
    fn of(stall: &Stall) -> Self {
        let Stall { function, cause, excess_ns, typical_ns, .. } = *stall;
        // Of unmonitored time only the longest gap is looked at.
        let excess_ns = excess_ns.min(stall.piece_ns);
        let typical_ns = typical_ns.min(stall.piece_ns - excess_ns);
        Self {
            function,
            cause,
            calls: 1,
            excess_ns,
            typical_ns,
            parts: stall.parts.map(|it| (it, stall.growth)),
        }
    }

    fn plus(self, other: Self) -> Self {
        let mut parts = self.parts.zip(other.parts);
        if let Some((own, others)) = &mut parts {
            own.0.add(&others.0);
            own.1.add(&others.1);
        }
        Self {
            calls: self.calls + other.calls,
            excess_ns: self.excess_ns.saturating_add(other.excess_ns),
            typical_ns: self.typical_ns.saturating_add(other.typical_ns),
            parts: parts.map(|(own, _)| own),
            ..self
        }
    }

    /// The excess and the usual time that samples in that state stand for.
    fn times_in(&self, state: Option<ThreadState>) -> (f64, f64) {
        let in_state = |parts: Parts| {
            crate::total(parts.iter().filter(|(part, _)| Some(state_of(*part)) == state).map(|(_, ns)| ns))
        };
        let (excess_ns, usual_ns) = match self.parts.map(|(all, grown)| (in_state(all), in_state(grown))) {
            Some((all_ns, grown_ns)) if grown_ns > 0 => (grown_ns, all_ns.saturating_sub(grown_ns)),
            _ => (u64::MAX, u64::MAX),
        };
        (excess_ns.min(self.excess_ns) as f64, usual_ns.min(self.typical_ns) as f64)
    }
}

impl<'a> CulpritFinder<'a> {
    /// `stalls` are those of the process, as far as they are known.
    pub fn new<'s>(
        run: &'a Run,
        id: ProcessId,
        samples: &'a ProcessSamples,
        stalls: impl IntoIterator<Item = &'s Stall>,
    ) -> Self {
        let holds_its_thread = stalls.into_iter().filter(|stall| !stall.asynchronous);
        let mut stalled = Vec::from_iter(holds_its_thread.map(|stall| (stall.tid, stall.sampled_time())));
        stalled.sort_by_key(|(tid, time)| (*tid, time.start));
        let (process, traces) = (&run.processes[id], Traces::new(samples));
        Self { run, id, process, traces, stalled, usual: OnceCell::new(), usual_under: RefCell::default() }
    }

    /// For a late batch this is only where the loop waited: see [`Self::of_fetch`].
    pub fn culprit(&self, stall: &Stall) -> Option<Culprit> {
        let (mut suspect, samples) = (Suspect::of(stall), self.samples_of(stall));
        if stall.fetch.is_some() {
            (suspect.cause, suspect.parts) = (Cause::Unknown, None);
        }
        self.find(&suspect, samples, stall.sampled_time())
    }

    /// For the finder of the worker that made `stall`'s batch. The stack is that of its holder.
    pub fn of_fetch(&self, stall: &Stall) -> Option<Culprit> {
        let fetch = stall.fetch?;
        let suspect = Suspect {
            function: fetch.function,
            cause: stall.cause,
            calls: 1,
            excess_ns: fetch.duration_ns.saturating_sub(fetch.typical_ns),
            typical_ns: fetch.typical_ns,
            parts: fetch.parts,
        };
        let time = fetch.start_ns..fetch.start_ns.saturating_add(fetch.duration_ns);
        let samples = self.traces.samples.kept_during(fetch.tid, time.clone()).collect();
        let culprit = self.find(&suspect, samples, time)?;
        let thread = self.traces.samples.thread_name(fetch.tid);
        Some(if culprit.holder.is_some() {
            Culprit { stack: Default::default(), ..culprit }
        } else {
            culprit.held_by(self.id, fetch.tid, thread)
        })
    }

    /// One culprit for stalls of one function and cause that are each too short to show theirs.
    pub fn pooled(&self, stalls: &[&Stall]) -> Option<Culprit> {
        let suspect = stalls.iter().map(|stall| Suspect::of(stall)).reduce(Suspect::plus)?;
        let mut samples = Vec::new();
        for stall in stalls {
            let kept = self.samples_of(stall);
            let thin = during(&self.traces.samples.baseline, stall.tid, stall.sampled_time());
            samples.extend_from_slice(if kept.is_empty() && !stall.asynchronous { thin } else { &kept });
        }
        // A kept sample is as much evidence as one of the baseline, which stands for more time.
        samples.iter_mut().for_each(|sample| sample.length_ns = LOOK_NS as u64);
        let state = state_among(suspect.cause, &samples);
        samples.retain(|sample| state.is_none_or(|state| sample.state == state));
        if samples.len() < LEAST_POOLED {
            return None;
        }
        if matches!(suspect.cause, Cause::Part(Part::Gc | Part::Gil)) {
            return Culprit::holding(&self.traces, (self.id, self.process), samples.into_iter(), 0.0);
        }
        self.grown(&suspect, samples, true)
    }

    /// Without those of the stalls inside it, whose time is not part of its excess.
    fn samples_of(&self, stall: &Stall) -> Vec<Sample> {
        let time = stall.sampled_time();
        let mut samples = Vec::from_iter(self.traces.samples.kept_during(stall.tid, time.clone()));
        let first = self.stalled.partition_point(|(tid, it)| (*tid, it.start) < (stall.tid, time.start));
        let begun =
            self.stalled[first..].iter().take_while(|(tid, it)| *tid == stall.tid && it.start < time.end);
        for (_, inner) in begun.filter(|(_, inner)| inner.end <= time.end && *inner != time) {
            samples.retain(|sample| !inner.contains(&sample.at_ns));
        }
        if stall.asynchronous && stall.cause.may_be_a_wait() {
            // While it is suspended its thread runs the loop and other tasks, which may be calls of the same function.
            let last_name = |name: &'a str| name.rsplit('.').next();
            let name = last_name(self.run.name(stall.function));
            let runs_it = |sample: &Sample| {
                self.traces.samples.frames(sample.stack).any(|it| last_name(&it.function) == name)
            };
            return Vec::from_iter(samples.into_iter().filter(runs_it).max_by_key(|sample| sample.length_ns));
        }
        samples
    }

    fn find(&self, suspect: &Suspect, samples: Vec<Sample>, time: Range<u64>) -> Option<Culprit> {
        let Cause::Part(part @ (Part::Gc | Part::Gil)) = suspect.cause else {
            // A quota stops the sampler too, so its samples cover only a share of the time.
            let culprit = self.grown(suspect, samples.clone(), suspect.cause == Cause::Part(Part::Throttled));
            return culprit.or_else(|| self.grown_in_any_state(suspect, samples));
        };
        let waits = Vec::from_iter(samples.iter().copied().filter(|sample| sample.state == state_of(part)));
        let mut held = waits.clone();
        if part == Part::Gc {
            // The collector is sampled wherever it runs, also when the waiter's samples miss it.
            let collections = &self.process.collections[self.process.collections_during(time.clone())];
            let others = collections.iter().filter(|it| samples.first().is_none_or(|own| own.tid != it.tid));
            for other in others {
                let own = other.start_ns.max(time.start)
                    ..other.start_ns.saturating_add(other.duration_ns).min(time.end);
                held.extend(self.traces.samples.kept_during(other.tid, own));
            }
        }
        let least_ns = suspect.times_in(Some(state_of(part))).0 / 10.0;
        let culprit = Culprit::holding(&self.traces, (self.id, self.process), held.into_iter(), least_ns)?;
        // The waiter's line alone would pass for the one to change.
        let waits = weigh(&self.traces, waits, suspect.cause, None);
        let own = culprit.line().and_then(|_| Growth::of(waits.clone(), Test::hottest(&waits)));
        Some(Culprit { stack: own.map(|own| self.traces.shown(&own.frames)).unwrap_or_default(), ..culprit })
    }

    /// A line that both works and waits, as a write does, may have too few samples in either state alone.
    fn grown_in_any_state(&self, suspect: &Suspect, samples: Vec<Sample>) -> Option<Culprit> {
        let state = state_among(suspect.cause, &samples)?;
        let in_state = weigh(&self.traces, samples.iter().copied(), suspect.cause, Some(state));
        let culprit = self.grown(&Suspect { cause: Cause::Unknown, ..*suspect }, samples, false)?;
        in_state.iter().any(|item| culprit.place() == Some(item.trace.line())).then_some(culprit)
    }

    /// With `are_a_share`, the samples are stretched to the time that they are of.
    fn grown(&self, suspect: &Suspect, samples: Vec<Sample>, are_a_share: bool) -> Option<Culprit> {
        let state = state_among(suspect.cause, &samples);
        let (excess_ns, usual_ns) = suspect.times_in(state);
        let mut items = weigh(&self.traces, samples, suspect.cause, state);
        let stretch = if are_a_share { (excess_ns + usual_ns) / sum(&items).max(1.0) } else { 1.0 };
        scale(&mut items, stretch);
        let mut test = Test::of_excess(excess_ns, LOOK_NS * stretch);
        if usual_ns * SURE_FACTOR > excess_ns {
            test = test.at_least(MORE_THAN_ONE * LOOK_NS * stretch);
            let mut usual = self.usual_at(&items);
            usual.retain(|item| state.is_none_or(|state| item.sample.state == state));
            let calls = self.process.find(suspect.function).map_or(1, |function| function.calls().max(1));
            let most = MOST_STRETCH * suspect.calls as f64 / calls as f64;
            let factor = most.min(usual_ns / sum(&usual).max(1.0));
            scale(&mut usual, -factor);
            items.extend(usual);
        }
        Some(Culprit::of(&self.traces, &Growth::of(items, test)?))
    }

    /// The baseline at the lines that `items` have, under the innermost of the user's functions that all of them are
    /// in. Like calls may have no records, and may come from other callers, so this stands for them.
    fn usual_at(&self, items: &[Weighted<'a>]) -> Vec<Weighted<'a>> {
        let codes = |item: &Weighted<'a>| {
            let callers = item.trace.frames.iter().rev().take(item.trace.callers() + 1);
            Vec::from_iter(callers.map(|frame| (&*frame.file, &*frame.function)))
        };
        let common = items.iter().map(codes).reduce(|one, other| {
            one.into_iter().zip(other).take_while(|(one, other)| one == other).map(|(code, _)| code).collect()
        });
        let Some(&code) = common.as_ref().and_then(|common| common.last()) else { return Vec::new() };
        let (mut seen, mut usual, mut known) =
            (HashSet::default(), Vec::new(), self.usual_under.borrow_mut());
        for line in items.iter().map(|item| item.trace.line()).filter(|line| seen.insert(*line)) {
            usual.extend_from_slice(known.entry((line, code)).or_insert_with(|| {
                let at_line =
                    self.usual.get_or_init(|| self.index_baseline()).get(&line).into_iter().flatten();
                let is_under = |item: &&Weighted<'a>| {
                    item.trace.frames.iter().any(|it| (&*it.file, &*it.function) == code)
                };
                at_line.filter(is_under).cloned().collect()
            }));
        }
        usual
    }

    fn index_baseline(&self) -> HashMap<Line<'a>, Vec<Weighted<'a>>> {
        let (mut stalled, mut reach) = (self.stalled.iter().peekable(), (0, 0));
        let mut sums = std::collections::BTreeMap::new();
        for sample in &self.traces.samples.baseline {
            let now = (sample.tid, sample.at_ns);
            while let Some((tid, time)) = stalled.next_if(|(tid, time)| (*tid, time.start) <= now) {
                reach = reach.max((*tid, time.end));
            }
            if reach <= now {
                let sum = sums.entry((sample.stack, sample.state)).or_insert(Sample {
                    length_ns: 0,
                    holder: None,
                    ..*sample
                });
                sum.length_ns = sum.length_ns.saturating_add(sample.length_ns);
            }
        }
        let mut by_line = HashMap::<_, Vec<_>>::default();
        for item in sums.values().filter_map(|sample| self.traces.weigh(sample, sample.stack)) {
            by_line.entry(item.trace.line()).or_default().push(item);
        }
        by_line
    }
}
