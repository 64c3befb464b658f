//! Where the run's time was lost: to stalls by cause, to what burdens every call, and to the device.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use log_format::{Part, PartKind, Parts};

use super::cause::Cause;
use super::patterns::Shape;
use super::run::{FunctionId, Run};
use super::stall_analysis::{Cost, Role, StallAnalysis};
use super::stalls::Stall;
use super::total;

/// Stalls matter once they cost this share of the run, or one of them lasts this long.
const STALL_PERCENT: u64 = 2;
const LONG_STALL_NS: u64 = 50_000_000;
/// A part that no job wants is a burden once it has this share of the run.
const OVERHEAD_PERCENT: u64 = 20;

#[derive(Debug)]
pub struct Losses {
    /// How many main processes there are, and the sum of the times that their records cover.
    pub processes: usize,
    pub span_ns: u64,
    /// Their own stalls, by falling cost.
    pub by_cause: Vec<Loss>,
    pub in_workers: Vec<Loss>,
    /// The stalls do not matter.
    pub slight: bool,
    pub overheads: Vec<Overhead>,
    /// The functions that wait for the device, most first, and the time that the run did.
    pub device_waits: Vec<(FunctionId, u64)>,
    pub device_ns: u64,
}

/// The stalls with one cause.
#[derive(Clone, Debug)]
pub struct Loss {
    pub cause: Cause,
    pub calls: u64,
    pub excess_ns: u64,
    pub growth: Parts,
    /// By falling cost.
    pub functions: Vec<Cost>,
    pub worst: Stall,
}

/// A part that takes much of the run without making calls slow, because it is in most of them.
#[derive(Clone, Copy, Debug)]
pub struct Overhead {
    pub part: Part,
    /// Without what is in stalls.
    pub total_ns: u64,
    /// Where most of it is.
    pub function: FunctionId,
}

impl Loss {
    /// Another part that holds a fifth of these stalls' time, and that time.
    pub fn second_part(&self) -> Option<(Part, u64)> {
        let first = if self.cause == Cause::Cache { Cause::Part(Part::Cpu) } else { self.cause };
        let others = self.growth.iter().filter(|(part, _)| Cause::Part(*part) != first);
        others.max_by_key(|(_, ns)| *ns).filter(|(_, ns)| (self.excess_ns / 5..self.excess_ns).contains(ns))
    }
}

impl Losses {
    pub fn of(run: &Run, stall_analysis: &StallAnalysis) -> Self {
        let spans = run.job_processes().map(|(_, process)| process.recorded_span_ns());
        let (processes, span_ns) = spans.fold((0, 0), |(count, sum), ns| (count + 1, ns.saturating_add(sum)));
        let (device_waits, device_ns) = device_waits(run, stall_analysis);
        let mut losses = Self {
            processes,
            span_ns,
            by_cause: by_cause(stall_analysis, Role::Own),
            in_workers: by_cause(stall_analysis, Role::Worker),
            slight: false,
            overheads: Vec::new(),
            device_waits,
            device_ns,
        };
        let stretches = stall_analysis
            .patterns
            .iter()
            .filter(|pattern| matches!(pattern.shape, Shape::SlowPeriod { .. }));
        let unlisted = stretches.map(|pattern| pattern.excess_ns);
        let unlisted = unlisted.chain(stall_analysis.unrecorded_slow.iter().map(|slow| slow.excess_ns));
        losses.slight = !losses.is_much(losses.lost_ns())
            && !losses.is_much(unlisted.max().unwrap_or(0))
            && !losses.by_cause.iter().chain(&losses.in_workers).any(|loss| losses.matters(loss));
        losses.overheads = losses.overheads(run, stall_analysis);
        losses
    }

    pub fn lost_ns(&self) -> u64 {
        total(self.by_cause.iter().map(|loss| loss.excess_ns))
    }

    pub fn slow_calls(&self) -> u64 {
        self.by_cause.iter().map(|loss| loss.calls).sum()
    }

    pub fn is_much(&self, lost_ns: u64) -> bool {
        lost_ns > self.span_ns / 100 * STALL_PERCENT
    }

    /// For time that every process loses.
    pub fn is_much_for_all(&self, lost_ns: u64) -> bool {
        self.is_much(lost_ns.saturating_mul(self.processes as u64))
    }

    /// Whether it is worth a sentence and advice.
    pub fn matters(&self, loss: &Loss) -> bool {
        let stands_out = loss.worst.excess_ns >= LONG_STALL_NS.max(loss.worst.typical_ns / 2);
        stands_out || self.is_much(self.lost_ns().max(loss.excess_ns)) && loss.excess_ns >= self.lost_ns() / 6
    }

    pub fn device_is_the_limit(&self) -> bool {
        self.device_ns > self.span_ns / 2
    }

    fn overheads(&self, run: &Run, stall_analysis: &StallAnalysis) -> Vec<Overhead> {
        let repeated =
            stall_analysis.functions.iter().filter(|function| function.calls > self.processes as u64);
        let mut steady: BTreeMap<_, _> = repeated.map(|function| (function.id, function.own_parts)).collect();
        for cost in &stall_analysis.costs {
            steady.entry(cost.worst.function).and_modify(|parts| *parts = parts.minus(&cost.growth));
        }
        let mut all = Parts::default();
        steady.values().for_each(|parts| all.add(parts));
        let overhead = |part: Part| {
            let (&function, most) = steady.iter().max_by_key(|(_, parts)| parts[part])?;
            let total_ns = match part.kind() {
                PartKind::Upkeep | PartKind::Contention | PartKind::Storage => all[part],
                // Most sleeping is by design, but not that for the next batch.
                PartKind::Wait if part == Part::Blocked && loads_data(run.name(function)) => most[part],
                PartKind::Wait | PartKind::Work => return None,
            };
            let overheads = total_ns > self.span_ns.max(all.total()) / 100 * OVERHEAD_PERCENT;
            overheads.then_some(Overhead { part, total_ns, function })
        };
        let mut overheads: Vec<_> = Part::ALL.into_iter().filter_map(overhead).collect();
        overheads.sort_by_key(|overhead| Reverse(overhead.total_ns));
        overheads
    }
}

/// Goes by the name, which is enough to choose between two pieces of advice.
pub fn loads_data(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    words.any(|word| ["data", "loader", "dataloader", "next", "fetch"].contains(&word))
        || ["get_batch", "load_batch"].iter().any(|words| name.contains(words))
}

fn by_cause(stall_analysis: &StallAnalysis, role: Role) -> Vec<Loss> {
    let mut losses: Vec<Loss> = Vec::new();
    for cost in stall_analysis.costs.iter().filter(|cost| cost.role == role) {
        let (cause, worst) = (cost.worst.cause, &cost.worst);
        let position = losses.iter().position(|loss| loss.cause == cause).unwrap_or_else(|| {
            losses.push(Loss {
                cause,
                calls: 0,
                excess_ns: 0,
                growth: Parts::default(),
                functions: Vec::new(),
                worst: worst.clone(),
            });
            losses.len() - 1
        });
        let loss = &mut losses[position];
        (loss.calls, loss.excess_ns) =
            (loss.calls + cost.calls, loss.excess_ns.saturating_add(cost.excess_ns));
        loss.growth.add(&cost.growth);
        loss.functions.push(cost.clone());
        if worst.excess_ns > loss.worst.excess_ns {
            loss.worst = worst.clone();
        }
    }
    losses.sort_by_key(|loss| Reverse(loss.excess_ns));
    losses
}

/// An unrecorded call is taken to wait as long as the typical one. How those nest is not known, so the run's
/// time takes them from one function only.
fn device_waits(run: &Run, stall_analysis: &StallAnalysis) -> (Vec<(FunctionId, u64)>, u64) {
    let mut unrecorded: HashMap<FunctionId, u64> = HashMap::default();
    for function in
        run.processes.iter().flat_map(|process| &process.functions).filter(|_| !run.calls_filtered)
    {
        if let (Some(calls), Some(parts)) = (function.unrecorded, function.baseline.typical.parts) {
            let sum = unrecorded.entry(function.id).or_default();
            *sum = sum.saturating_add(calls.calls.saturating_mul(parts[Part::Device].min(calls.mean_ns)));
        }
    }
    let (mut waits, mut recorded_ns, mut most_ns) = (Vec::new(), 0u64, 0);
    for function in &stall_analysis.functions {
        let unrecorded_ns = unrecorded.get(&function.id).copied().unwrap_or(0);
        recorded_ns = recorded_ns.saturating_add(function.own_parts[Part::Device]);
        most_ns = most_ns.max(function.parts[Part::Device].saturating_add(unrecorded_ns));
        waits.push((function.id, function.own_parts[Part::Device].saturating_add(unrecorded_ns)));
    }
    waits.retain(|(_, ns)| *ns > 0);
    waits.sort_by_key(|(_, ns)| Reverse(*ns));
    (waits, recorded_ns.max(most_ns))
}
