//! Which line has the time that one set of samples has over another.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use log_format::stacks::{Frame, StackId};

use super::origin::{Origin, ShownFrame};
use super::samples::{ProcessSamples, Sample};

/// The time between two looks at a running thread.
pub const LOOK_NS: f64 = 10e6;
/// A line is named if it surely has this share of an excess, or if it is the hottest and has the other.
const GOOD_SHARE: f64 = 0.35;
const HOT_SHARE: f64 = 0.15;
/// A second line with this much of the first one's time is part of the same work.
const RUNNER_UP_SHARE: f64 = 0.25;
/// The first of the compiler's frames stands for the compiled code.
const COMPILER: &str = "/torch/_dynamo/";

/// A stack without funcmon's frames, innermost first. It is never empty.
pub struct Trace<'a> {
    pub frames: Vec<&'a Frame>,
    /// The position of the user's innermost frame, or else of the outermost.
    users: usize,
}

impl<'a> Trace<'a> {
    pub fn users_frame(&self) -> &'a Frame {
        self.frames[self.users]
    }

    /// How many frames are outside that one.
    pub fn callers(&self) -> usize {
        self.frames.len() - 1 - self.users
    }

    /// Without the function, since a comprehension may be one of its own on the same line.
    pub fn line(&self) -> (&'a str, u32) {
        (&self.users_frame().file, self.users_frame().line)
    }
}

/// A sample's time at a stack, which is its own or its holder's. Usual time is negative.
#[derive(Clone)]
pub struct Weighted<'a> {
    pub trace: Rc<Trace<'a>>,
    pub ns: f64,
    pub sample: Sample,
}

/// Resolves each of a process's stacks once.
pub struct Traces<'a> {
    pub samples: &'a ProcessSamples,
    resolved: RefCell<HashMap<StackId, Option<Rc<Trace<'a>>>>>,
    shown: RefCell<HashSet<Arc<[ShownFrame]>>>,
}

impl<'a> Traces<'a> {
    pub fn new(samples: &'a ProcessSamples) -> Self {
        Self { samples, resolved: RefCell::default(), shown: RefCell::default() }
    }

    pub fn weigh(&self, sample: &Sample, stack: StackId) -> Option<Weighted<'a>> {
        let resolve = || {
            let all = Vec::from_iter(self.samples.frames(stack));
            let shown = (0..all.len()).filter(|at| !self.samples.origins.is_own(&all, *at));
            self.trace(shown.map(|at| all[at]).collect())
        };
        let trace = self.resolved.borrow_mut().entry(stack).or_insert_with(resolve).clone()?;
        Some(Weighted { trace, ns: sample.length_ns as f64, sample: *sample })
    }

    /// The compiler runs the user's code too, but the line to look at is the one that called it.
    pub fn outside_compiler(&self, item: Weighted<'a>) -> Option<Weighted<'a>> {
        let frames = &item.trace.frames;
        let entry = frames.iter().rposition(|frame| frame.file.contains(COMPILER)).unwrap_or(0);
        Some(Weighted { trace: self.trace(frames[entry..].to_vec())?, ..item })
    }

    /// Like stacks share their memory.
    pub fn shown(&self, frames: &[&Frame]) -> Arc<[ShownFrame]> {
        let origins = &self.samples.origins;
        let show =
            |frame: &&Frame| ShownFrame { frame: (*frame).clone(), origin: origins.of_file(&frame.file) };
        let (stack, mut known) = (Arc::from_iter(frames.iter().map(show)), self.shown.borrow_mut());
        known.get(&stack).cloned().unwrap_or_else(|| {
            known.insert(Arc::clone(&stack));
            stack
        })
    }

    fn trace(&self, frames: Vec<&'a Frame>) -> Option<Rc<Trace<'a>>> {
        let users = frames.iter().position(|frame| self.samples.origins.of_file(&frame.file) == Origin::User);
        Some(Rc::new(Trace { users: users.or(frames.len().checked_sub(1))?, frames }))
    }
}

/// What a line must show to be named.
#[derive(Clone, Copy)]
pub struct Test {
    excess_ns: f64,
    least_ns: f64,
    /// The time that one sample stands for.
    look_ns: f64,
}

impl Test {
    pub fn of_excess(excess_ns: f64, look_ns: f64) -> Self {
        Self { excess_ns, least_ns: GOOD_SHARE * excess_ns, look_ns }
    }

    /// For time of which all is lost, so that any line in it is to blame for its share.
    pub fn hottest(items: &[Weighted<'_>]) -> Self {
        Self { excess_ns: sum(items), least_ns: HOT_SHARE * sum(items), look_ns: 0.0 }
    }

    pub fn at_least(self, ns: f64) -> Self {
        Self { least_ns: self.least_ns.max(ns), ..self }
    }

    /// Keeps the items with the key that grew most, if it passes. Gives its growth, and the key that came close.
    pub fn narrow<'a, K: Ord + Copy>(
        &self,
        items: &mut Vec<Weighted<'a>>,
        key: impl Fn(&Trace<'a>) -> K,
    ) -> Option<(f64, Option<K>)> {
        let mut sums = BTreeMap::<K, (f64, f64)>::new();
        for item in items.iter() {
            let (grown_ns, usual_ns) = sums.entry(key(&item.trace)).or_default();
            (*grown_ns, *usual_ns) = (*grown_ns + item.ns, *usual_ns - item.ns.min(0.0));
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by(|(_, one), (_, other)| other.0.total_cmp(&one.0));
        let (first, (grown_ns, usual_ns)) = *sums.first()?;
        let second_ns = sums.get(1).map_or(0.0, |(_, (ns, _))| ns.max(0.0));
        // Where more grew than the excess, some of it is usual time that the baseline missed, and that may be here.
        let sure_ns = grown_ns.min(self.excess_ns - second_ns.max(sum(items) - grown_ns));
        let noise_ns = 2.0 * (usual_ns * self.look_ns).sqrt();
        (sure_ns >= self.least_ns && grown_ns > noise_ns).then(|| {
            items.retain(|item| key(&item.trace) == first);
            (grown_ns, (second_ns > RUNNER_UP_SHARE * grown_ns).then(|| sums[1].0))
        })
    }
}

/// The line that grew.
pub struct Growth<'a> {
    /// Innermost first, and as far into the libraries as most of the growth went one way.
    pub frames: Vec<&'a Frame>,
    /// Its share of the excess.
    pub share: f64,
    pub runner_up: Option<(&'a str, u32)>,
    /// The samples at those frames.
    pub items: Vec<Weighted<'a>>,
}

impl<'a> Growth<'a> {
    /// Each sample counts for the user's innermost line in it, so a caller never has the time of a deeper line.
    pub fn of(mut items: Vec<Weighted<'a>>, test: Test) -> Option<Self> {
        // Samples miss the ends of a stall, so a line's share is of what they saw.
        let seen_ns = sum(&items).min(test.excess_ns);
        let (line_ns, runner_up) = test.narrow(&mut items, Trace::line)?;
        let (mut depth, mut grown_ns) = (0, line_ns);
        loop {
            let callee = |trace: &Trace<'a>| Some(trace.frames[trace.users.checked_sub(depth + 1)?]);
            let most = Test { excess_ns: grown_ns, least_ns: grown_ns / 2.0, ..test };
            match most.narrow(&mut items, callee) {
                Some((ns, _)) if callee(&items[0].trace).is_some() => (depth, grown_ns) = (depth + 1, ns),
                _ => break,
            }
        }
        items.retain(|item| item.ns > 0.0);
        let (stack, _) =
            heaviest(&items, |item| item.sample.holder.map_or(item.sample.stack, |it| it.stack))?;
        let trace = &stack.trace;
        let (frames, share) = (trace.frames[trace.users - depth..].to_vec(), line_ns / seen_ns.max(line_ns));
        (trace.users_frame().line > 0).then(|| Self { frames, share, runner_up, items: items.clone() })
    }
}

pub fn sum(items: &[Weighted<'_>]) -> f64 {
    items.iter().map(|item| item.ns).sum()
}

pub fn scale(items: &mut [Weighted<'_>], factor: f64) {
    items.iter_mut().for_each(|item| item.ns *= factor);
}

/// An item with the key that has the most time, and that key's share.
pub fn heaviest<'i, 'a, K: Ord>(
    items: &'i [Weighted<'a>],
    key: impl Fn(&Weighted<'a>) -> K,
) -> Option<(&'i Weighted<'a>, f64)> {
    let mut sums = BTreeMap::new();
    items.iter().for_each(|item| sums.entry(key(item)).or_insert((item, 0.0)).1 += item.ns);
    sums.into_values().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(item, ns)| (item, ns / sum(items)))
}
