//! Each function's summary over all processes: durations, parts, and how duration goes with each count.

use log_format::Parts;

use super::call::Call;
use super::cause::Usage;
use super::run::{FunctionId, Process, Run};

/// Fewer calls than this show no relation between duration and a count.
const LEAST_CALLS: f64 = 8.0;

#[derive(Clone, Debug, Default)]
pub struct FunctionSummary {
    pub id: FunctionId,
    pub calls: u64,
    pub recorded: u64,
    pub total_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    /// Summed over the recorded calls, with their inner calls.
    pub parts: Parts,
    /// The same without what recorded inner calls had, so that it adds up over functions.
    pub own_parts: Parts,
    /// The calls of the job's processes between start-up and wind-down.
    pub busy: Usage,
    pub counts: Vec<CountSummary>,
}

/// One event over a function's recorded calls, warm-up aside.
#[derive(Clone, Copy, Debug)]
pub struct CountSummary {
    /// A position in [`Run::events`].
    pub event: usize,
    pub mean: f64,
    /// Pearson's, with the duration. `None` where either does not vary, or the calls are few.
    pub correlation: Option<f64>,
    /// The slope of the least-squares line.
    pub ns_per_count: f64,
}

/// The sums behind a [`FunctionSummary`].
#[derive(Clone, Debug, Default)]
pub(super) struct FunctionSums {
    parts: Parts,
    own_parts: Parts,
    busy: Usage,
    /// By position in [`Run::events`].
    counts: Vec<Moments>,
}

impl FunctionSums {
    pub fn add_parts(&mut self, parts: &Parts, own_parts: &Parts) {
        self.parts.add(parts);
        self.own_parts.add(own_parts);
    }

    pub fn add_busy(&mut self, duration_ns: u64, parts: Option<Parts>) {
        self.busy.duration_ns = self.busy.duration_ns.saturating_add(duration_ns);
        parts.iter().for_each(|parts| self.busy.parts.get_or_insert_default().add(parts));
    }

    pub fn add_counts(&mut self, process: &Process, call: &Call) {
        for (position, event) in process.events.iter().enumerate() {
            if let Some(count) = call.counts.get(position) {
                self.moments(*event).add(count as f64, call.duration_ns as f64);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.add_parts(&other.parts, &other.own_parts);
        self.add_busy(other.busy.duration_ns, other.busy.parts);
        other.counts.iter().enumerate().for_each(|(event, moments)| self.moments(event).merge(moments));
    }

    pub fn summary(&self, run: &Run, id: FunctionId) -> FunctionSummary {
        let function = &run.functions[id];
        let counted = self.counts.iter().enumerate().filter(|(_, moments)| moments.0[0] > 0.0);
        FunctionSummary {
            id,
            calls: function.all.calls,
            recorded: function.recorded,
            total_ns: function.all.total_ns,
            p50_ns: function.all.quantile_ns(0.5),
            p99_ns: function.all.quantile_ns(0.99),
            max_ns: function.all.max_ns.max(function.later_max_ns),
            parts: self.parts,
            own_parts: self.own_parts,
            busy: self.busy,
            counts: counted.map(|(event, moments)| moments.summary(event)).collect(),
        }
    }

    fn moments(&mut self, event: usize) -> &mut Moments {
        if self.counts.len() <= event {
            self.counts.resize(event + 1, Moments::default());
        }
        &mut self.counts[event]
    }
}

/// The sums of 1, x, y, x², y² and xy.
#[derive(Clone, Copy, Debug, Default)]
struct Moments([f64; 6]);

impl Moments {
    fn add(&mut self, x: f64, y: f64) {
        self.merge(&Self([1.0, x, y, x * x, y * y, x * y]));
    }

    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, term)| *sum += term);
    }

    fn summary(&self, event: usize) -> CountSummary {
        let [calls, x, y, xx, yy, xy] = self.0;
        let (spread_x, spread_y, together) = (xx - x * x / calls, yy - y * y / calls, xy - x * y / calls);
        // Below this share of the squares, a spread is rounding error.
        let varies = spread_x > xx * 1e-8 && spread_y > yy * 1e-8 && calls >= LEAST_CALLS;
        CountSummary {
            event,
            mean: x / calls,
            correlation: varies.then(|| (together / (spread_x * spread_y).sqrt()).clamp(-1.0, 1.0)),
            ns_per_count: if varies { together / spread_x } else { 0.0 },
        }
    }
}
