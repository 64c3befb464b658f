//! The job's steps, and whether the latest ones are unlike those before.

use anyhow::Result;
use log_format::meta::Totals;

use super::functions::RECENT_NS;
use crate::baseline::CallStats;
use crate::run::{ALL_STEPS, FunctionId, Process, Run};

/// Each side of the comparison needs so many steps, and their means must differ by this factor.
const LEAST_STEPS: u64 = 10;
const LEAST_FACTOR: f64 = 1.2;

pub struct Steps {
    pub all: CallStats,
    pub shift: Option<Shift>,
}

/// Means for one step: in the earlier steps, and in the latest.
pub struct Shift {
    pub recent_ns: u64,
    pub step_ns: [u64; 2],
    /// The name in the breakdown that moved most.
    pub function: FunctionId,
    pub function_ns: [u64; 2],
}

impl Steps {
    pub fn of(run: &Run) -> Result<Option<Self>> {
        // Where only the ends of the logs were read, the totals still cover the whole run.
        let mut totals = CallStats::default();
        let states = run.job_processes().filter_map(|(_, process)| process.loop_state.as_ref());
        states
            .map(|state| &state.steps)
            .for_each(|steps: &Totals| totals.merge(&CallStats::of_totals(steps)));
        let (read, is_clipped) = (&run.functions[run.step].all, run.processes.iter().any(|it| it.clipped));
        let all = if is_clipped && totals.calls > read.calls { totals } else { read.clone() };
        let Some((_, process)) = run.job_processes().next().filter(|_| all.calls > 0) else {
            return Ok(None);
        };
        Ok(Some(Self { all, shift: shift(run, process)? }))
    }
}

/// Ranks step together, so one process speaks for all.
fn shift(run: &Run, process: &Process) -> Result<Option<Shift>> {
    let busy = &process.timeline.busy;
    let span_ns = busy.end.saturating_sub(busy.start);
    let recent_ns = RECENT_NS.min(span_ns / 3);
    let (mut steps, mut time_ns, mut from_ns) = ([0u64; 2], [0u64; 2], u64::MAX);
    for step in run.steps(process) {
        let step = step?;
        if process.function(&step).id == run.step {
            let is_recent = step.end_ns() > busy.end - recent_ns;
            from_ns = if is_recent { from_ns.min(step.start_ns) } else { from_ns };
            let side = usize::from(is_recent);
            steps[side] += 1;
            time_ns[side] = time_ns[side].saturating_add(step.duration_ns.saturating_sub(step.piece_ns));
        }
    }
    // Steps under the threshold have no lines, and the others alone would mislead.
    let has_all = process.find(run.step).is_some_and(|it| it.records * 10 >= it.calls().saturating_mul(9))
        && time_ns[0].saturating_add(time_ns[1]) > span_ns / 2;
    if !has_all || steps[0].min(steps[1]) < LEAST_STEPS {
        return Ok(None);
    }
    let means = |sums: [u64; 2]| [0, 1].map(|side| sums[side] / steps[side]);
    let step_ns = means(time_ns);
    let change = (step_ns[1].max(1) as f64 / step_ns[0].max(1) as f64).ln();
    if change.abs() < LEAST_FACTOR.ln() {
        return Ok(None);
    }
    let moved = |[before, lately]: [u64; 2]| (lately as f64 - before as f64) * change.signum();
    let functions = process.functions.iter().zip(outermost_time(run, process, from_ns)?);
    let most =
        functions.map(|(it, sums)| (it.id, means(sums))).max_by(|a, b| moved(a.1).total_cmp(&moved(b.1)));
    let most = most.filter(|(_, ns)| moved(*ns) > 0.0);
    Ok(most.map(|(function, function_ns)| Shift { recent_ns, step_ns, function, function_ns }))
}

/// For each of the process's functions, its time in the breakdown before `from_ns` and since.
fn outermost_time(run: &Run, process: &Process, from_ns: u64) -> Result<Vec<[u64; 2]>> {
    let mut sums = vec![[0u64; 2]; process.functions.len()];
    // The calls of the latest step that no later one has enclosed: start, function and duration.
    let mut outermost: Vec<(u64, u32, u64)> = Vec::new();
    let mut add = |(start_ns, function, ns): (u64, u32, u64)| {
        let sum = &mut sums[function as usize][usize::from(start_ns >= from_ns)];
        *sum = sum.saturating_add(ns);
    };
    // A call that ends a step begins in it and may end just after it, so the last two steps are kept.
    let mut starts_ns = [process.timeline.busy.start; 2];
    run.for_each_call_and_step(process, &ALL_STEPS, |call| {
        let (id, piece) = (process.function(call).id, (call.start_ns, call.function, call.duration_ns));
        if id == run.step {
            starts_ns = [starts_ns[1], call.start_ns];
            let settled = outermost.partition_point(|(start_ns, ..)| *start_ns < starts_ns[0]);
            outermost.drain(..settled).for_each(&mut add);
        } else if id == run.unmonitored {
            add(piece);
        } else if call.tid == process.main_tid && !call.asynchronous && call.start_ns >= starts_ns[0] {
            outermost.truncate(outermost.partition_point(|(start_ns, ..)| *start_ns < call.start_ns));
            outermost.push(piece);
        }
    })?;
    outermost.into_iter().for_each(add);
    Ok(sums)
}
