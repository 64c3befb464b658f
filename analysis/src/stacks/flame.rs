//! Samples summed by stack, for the page's flame graph and for `funcmon stacks`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;
use log_format::stacks::{Frame, StackId, ThreadState};

use super::origin::ShownFrame;
use super::samples::{ProcessSamples, Sample};
use crate::run::{ALL_STEPS, Process, ProcessId, Run};
use crate::stall_analysis::StallAnalysis;
use crate::stalls::Stall;
use crate::total;

/// The node that stands for all samples. It is its own parent.
pub const ROOT: usize = 0;
/// A user's frame that a stack has more often is taken for recursion. A decorator may well come twice.
const MOST_REPEATS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    Root,
    /// Above the stacks of workers, since those of a forked one begin as its parent's did.
    Workers,
    Code(ShownFrame),
    /// Below the innermost frame of a thread that did not run it, with what it slept on.
    State(ThreadState, Option<String>),
    /// Below that, the name of the thread that held the GIL. Its stack follows.
    Holder(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    SlowCalls,
    WholeRun,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    pub parent: usize,
    /// A position in [`FlameGraph::labels`].
    pub label: usize,
    /// By [`View`], and without the time of the nodes below.
    pub own_ns: [u64; 2],
}

#[derive(Debug)]
pub struct FlameGraph {
    pub labels: Vec<Label>,
    /// Each follows its parent.
    pub nodes: Vec<Node>,
    /// How many of the slow calls that were added had a sample.
    pub sampled_calls: u64,
    label_positions: HashMap<Label, usize>,
    children: HashMap<(usize, usize), usize>,
}

/// What to take of one process.
#[derive(Default)]
pub struct Selection<'a> {
    pub slow_calls: Vec<&'a Stall>,
    pub whole_run: bool,
}

/// The report's slow calls by process, for the `most` processes with the worst ones.
pub fn slow_calls(stalls: &StallAnalysis, most: usize) -> BTreeMap<ProcessId, Selection<'_>> {
    let mut selections = BTreeMap::<_, Selection<'_>>::new();
    for stall in stalls.worst_calls() {
        if selections.len() < most || selections.contains_key(&stall.process) {
            selections.entry(stall.process).or_default().slow_calls.push(stall);
        }
    }
    selections
}

impl FlameGraph {
    /// It has one process's samples in memory at a time.
    pub fn of(run: &Run, selections: &BTreeMap<ProcessId, Selection<'_>>) -> Result<Self> {
        let mut graph = Self::new();
        for (id, selection) in selections {
            let process = &run.processes[*id];
            let wanted = Vec::from_iter(selection.slow_calls.iter().map(|stall| stall.sampled_time()));
            let samples = ProcessSamples::around(process, &wanted);
            let mut times = Vec::from_iter(selection.slow_calls.iter().map(|it| (it.tid, it.sampled_time())));
            let is_sampled =
                |(tid, time): &(u32, Range<u64>)| samples.kept_during(*tid, time.clone()).next().is_some();
            times.retain(is_sampled);
            graph.sampled_calls += times.len() as u64;
            let slow = joined(times).into_iter().flat_map(|(tid, time)| samples.kept_during(tid, time));
            graph.add(process, &samples, slow, View::SlowCalls);
            if selection.whole_run {
                graph.add(process, &samples, filtered_baseline(run, process, &samples)?, View::WholeRun);
            }
        }
        Ok(graph)
    }

    pub fn total_ns(&self, view: View) -> u64 {
        total(self.nodes.iter().map(|node| node.own_ns[view as usize]))
    }

    /// The nodes from `node` up to the root, which is left out.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| Some(self.nodes[*node].parent))
            .take_while(|node| *node != ROOT)
    }

    /// The same with no more than two turns of any recursion in the user's code, if it has any such.
    pub fn without_recursion(&self) -> Option<Self> {
        let graph = self.copy(|graph, _, parent, label| {
            let is_users = matches!(&graph.labels[label], Label::Code(frame) if frame.is_users());
            let is_code = |node: &usize| matches!(graph.labels[graph.nodes[*node].label], Label::Code(_));
            let mut repeats =
                graph.path(parent).take_while(is_code).filter(|node| graph.nodes[*node].label == label);
            let nearest = is_users.then(|| repeats.next()).flatten();
            nearest.filter(|_| repeats.count() + 1 >= MOST_REPEATS)
        });
        (graph.nodes.len() < self.nodes.len()).then_some(graph)
    }

    /// The `most` nodes with the largest share of either view. The time of the others stays with their callers.
    /// Also gives the largest share that was left out.
    pub fn pruned(&self, most: usize) -> Option<(Self, f64)> {
        let mut sums = Vec::from_iter(self.nodes.iter().map(|node| node.own_ns.map(|ns| ns as f64)));
        for (at, node) in self.nodes.iter().enumerate().skip(1).rev() {
            sums[node.parent] = [0, 1].map(|view| sums[node.parent][view] + sums[at][view]);
        }
        let share =
            |at: usize| (sums[at][0] / sums[ROOT][0].max(1.0)).max(sums[at][1] / sums[ROOT][1].max(1.0));
        // Shares are not negative, so their bits have their order.
        let rank = |at: usize| (Reverse(share(at).to_bits()), at);
        let mut order = Vec::from_iter(0..self.nodes.len());
        order.sort_by_cached_key(|at| rank(*at));
        let first_out = *order.get(most)?;
        let graph = self.copy(|_, at, parent, _| (rank(at) >= rank(first_out)).then_some(parent));
        Some((graph, share(first_out)))
    }

    fn new() -> Self {
        let (labels, nodes) = (vec![Label::Root], vec![Node::default()]);
        Self {
            labels,
            nodes,
            sampled_calls: 0,
            label_positions: HashMap::default(),
            children: HashMap::default(),
        }
    }

    /// `merge_into` is given the copy so far, a node's position here, its parent's in the copy, and its label. It
    /// may name a node of the copy that takes its place.
    fn copy(&self, merge_into: impl Fn(&Self, usize, usize, usize) -> Option<usize>) -> Self {
        let mut graph =
            Self { labels: self.labels.clone(), sampled_calls: self.sampled_calls, ..Self::new() };
        graph.nodes[ROOT] = self.nodes[ROOT];
        let mut copies = vec![ROOT];
        for (at, node) in self.nodes.iter().enumerate().skip(1) {
            let parent = copies[node.parent];
            let copy =
                merge_into(&graph, at, parent, node.label).unwrap_or_else(|| graph.child(parent, node.label));
            let own_ns = &mut graph.nodes[copy].own_ns;
            *own_ns = [0, 1].map(|view| own_ns[view].saturating_add(node.own_ns[view]));
            copies.push(copy);
        }
        graph
    }

    fn add(
        &mut self,
        process: &Process,
        samples: &ProcessSamples,
        chosen: impl Iterator<Item = Sample>,
        view: View,
    ) {
        let mut sums = BTreeMap::<_, u64>::new();
        for sample in chosen.filter(|sample| sample.length_ns > 0) {
            let holder = sample.holder.map(|holder| (holder.thread, holder.stack));
            let sum = sums.entry((sample.stack, sample.state, sample.waiting_on, holder)).or_default();
            *sum = sum.saturating_add(sample.length_ns);
        }
        let mut known = HashMap::default();
        for ((stack, state, waiting_on, holder), ns) in sums {
            let mut node = if process.worker { self.below(ROOT, Label::Workers) } else { ROOT };
            node = self.add_stack(node, samples, stack, &mut known);
            if !matches!(state, ThreadState::Cpu | ThreadState::Unknown) {
                node = self.below(node, Label::State(state, samples.text(waiting_on).map(String::from)));
            }
            if let Some((thread, stack)) = holder {
                node = self.below(node, Label::Holder(samples.text(thread).unwrap_or_default().into()));
                node = self.add_stack(node, samples, stack, &mut known);
            }
            let own_ns = &mut self.nodes[node].own_ns[view as usize];
            *own_ns = own_ns.saturating_add(ns);
        }
    }

    /// `known` has the labels of frames by their address, which spares hashing their texts.
    fn add_stack(
        &mut self,
        top: usize,
        samples: &ProcessSamples,
        stack: StackId,
        known: &mut HashMap<*const Frame, usize>,
    ) -> usize {
        let (frames, origins) = (Vec::from_iter(samples.frames(stack)), &samples.origins);
        (0..frames.len()).rev().filter(|at| !origins.is_own(&frames, *at)).fold(top, |caller, at| {
            let frame = frames[at];
            let label = *known.entry(frame).or_insert_with(|| {
                self.label(Label::Code(ShownFrame {
                    frame: frame.clone(),
                    origin: origins.of_file(&frame.file),
                }))
            });
            self.child(caller, label)
        })
    }

    fn below(&mut self, parent: usize, label: Label) -> usize {
        let label = self.label(label);
        self.child(parent, label)
    }

    fn label(&mut self, label: Label) -> usize {
        *self.label_positions.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() - 1
        })
    }

    fn child(&mut self, parent: usize, label: usize) -> usize {
        *self.children.entry((parent, label)).or_insert_with(|| {
            self.nodes.push(Node { parent, label, own_ns: [0; 2] });
            self.nodes.len() - 1
        })
    }
}

/// Under a filter on calls, only the samples in the calls and steps that it keeps.
fn filtered_baseline(
    run: &Run,
    process: &Process,
    samples: &ProcessSamples,
) -> Result<impl Iterator<Item = Sample> + use<>> {
    let mut baseline = samples.baseline.clone();
    if run.calls_filtered || run.names_filtered {
        // Each call adds one at its first sample, and takes one off after its last.
        let mut changes = vec![0i64; baseline.len() + 1];
        let before = |tid, ns| baseline.partition_point(|sample| (sample.tid, sample.at_ns) < (tid, ns));
        run.for_each_call_and_step(process, &ALL_STEPS, |call| {
            if call.duration_ns >= run.min_ns && process.function(call).id != run.unmonitored {
                changes[before(call.tid, call.start_ns)] += 1;
                changes[before(call.tid, call.end_ns())] -= 1;
            }
        })?;
        let mut open = changes.into_iter().scan(0, |open, change| {
            *open += change;
            Some(*open)
        });
        baseline.retain(|_| open.next() > Some(0));
    }
    Ok(baseline.into_iter())
}

/// Times of threads, with those that overlap as one, so that no sample counts twice.
fn joined(mut times: Vec<(u32, Range<u64>)>) -> Vec<(u32, Range<u64>)> {
    times.sort_by_key(|(tid, time)| (*tid, time.start));
    times.dedup_by(|(tid, time), (last_tid, last)| {
        let overlaps = tid == last_tid && time.start < last.end;
        if overlaps {
            last.end = last.end.max(time.end);
        }
        overlaps
    });
    times
}
