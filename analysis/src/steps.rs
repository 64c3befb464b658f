//! Whole steps and their gaps with their verdicts, for the page, the trace and the export.
//!
//! A step is not judged a second time: it is slow by the stalls in it, and has their cause.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;

use super::call::Call;
use super::cause::Cause;
use super::run::{ALL_STEPS, Process, Run, STEP_LINE};
use super::store::BlockReader;
use super::total;
use super::verdicts::{SlowCall, Verdicts};

pub struct JudgedStep {
    pub call: Call,
    /// Its time in no call and in no evaluation.
    pub unmonitored_ns: u64,
    pub typical_ns: u64,
    /// `None` unless it is slow.
    pub cause: Option<Cause>,
}

/// A step or a gap as the job logged it.
pub struct LoggedInterval {
    /// Its `piece_ns` is its unmonitored time.
    pub call: Call,
    pub is_step: bool,
    /// A step's unmonitored time is judged as one sum. Its longest gap has the verdict.
    pub slow: Option<SlowCall>,
}

/// The steps of one process between start-up and wind-down, in order.
pub fn judged<'a>(
    run: &'a Run,
    verdicts: &Verdicts,
) -> Result<impl Iterator<Item = Result<JudgedStep>> + use<'a>> {
    let process = &run.processes[verdicts.process];
    let stalls = main_threads_stalls(run, verdicts)?;
    let is_step = move |call: &Call| process.function(call).id == run.step;
    let mut calls = run.steps(process).peekable();
    Ok(std::iter::from_fn(move || {
        let call = match calls.find(|call| call.as_ref().map_or(true, is_step))? {
            Ok(call) => call,
            Err(error) => return Some(Err(error)),
        };
        let is_its_gap = |gap: &Call| !is_step(gap) && gap.start_ns < call.end_ns();
        let gaps = std::iter::from_fn(|| calls.next_if(|gap| gap.as_ref().is_ok_and(is_its_gap))?.ok());
        let unmonitored_ns = total(gaps.map(|gap| gap.duration_ns));
        Some(Ok(judge(process, call, unmonitored_ns, &stalls)))
    }))
}

/// By rising start.
fn main_threads_stalls(run: &Run, verdicts: &Verdicts) -> Result<Vec<(Range<u64>, SlowCall)>> {
    let (process, mut stalls) = (&run.processes[verdicts.process], Vec::new());
    if process.step_blocks.is_empty() {
        return Ok(stalls);
    }
    run.for_each_call_and_step(process, &ALL_STEPS, |call| {
        let slow = verdicts.slow_stored_call(run, call).filter(|_| call.tid == process.main_tid);
        stalls.extend(slow.map(|slow| (call.start_ns..call.end_ns(), slow)));
    })?;
    stalls.sort_by_key(|(time, _)| time.start);
    Ok(stalls)
}

fn judge(
    process: &Process,
    call: Call,
    unmonitored_ns: u64,
    stalls: &[(Range<u64>, SlowCall)],
) -> JudgedStep {
    let later = &stalls[stalls.partition_point(|(time, _)| time.start < call.start_ns)..];
    let begun = later.iter().take_while(|(time, _)| time.start < call.end_ns());
    let mut lost = BTreeMap::<Cause, u64>::new();
    // A call around many steps, such as an epoch, says nothing of the one in which it begins.
    for (_, slow) in begun.filter(|(time, _)| time.end - time.start <= call.duration_ns) {
        let sum = lost.entry(slow.cause).or_default();
        *sum = sum.saturating_add(slow.excess_ns);
    }
    let (expected, lost_ns) = (process.function(&call).expect(&call), total(lost.values().copied()));
    // A stall in a save or an evaluation is not in the time by which the step is held against its like.
    let is_slow =
        expected.judged_ns.max(expected.typical_ns.saturating_add(lost_ns)) > expected.slow_limit_ns;
    let without_stalls_ns = call.duration_ns.saturating_sub(lost_ns).max(expected.typical_ns);
    JudgedStep {
        call,
        unmonitored_ns,
        typical_ns: process.typical_ns(&call).min(without_stalls_ns),
        cause: lost.into_iter().max_by_key(|(_, ns)| *ns).filter(|_| is_slow).map(|(cause, _)| cause),
    }
}

/// Goes through the steps and gaps that have lines in one process's log, each step before the gaps in it.
pub fn for_each_logged(
    run: &Run,
    verdicts: &Verdicts,
    mut each: impl FnMut(&LoggedInterval) -> Result<()>,
) -> Result<()> {
    let process = &run.processes[verdicts.process];
    if process.interval_blocks.is_empty() {
        return Ok(());
    }
    let slow_gaps = slow_gaps(run, verdicts)?;
    let mut give = |call: Call, is_step: bool| {
        let slow = slow_gaps.get(&call.start_ns).copied().filter(|_| !is_step);
        each(&LoggedInterval { call, is_step, slow })
    };
    // A step's line follows those of its gaps, so the two kinds are read side by side.
    let mut gaps = lines(run, process, false).peekable();
    for step in lines(run, process, true) {
        let step = step?;
        while let Some(gap) =
            gaps.next_if(|gap| gap.as_ref().map_or(true, |gap| gap.start_ns < step.start_ns))
        {
            give(gap?, false)?;
        }
        give(step, true)?;
    }
    gaps.try_for_each(|gap| give(gap?, false))
}

fn lines<'a>(run: &'a Run, process: &'a Process, of_steps: bool) -> impl Iterator<Item = Result<Call>> {
    let is_wanted = move |line: &Call| (line.class == STEP_LINE) == of_steps;
    BlockReader::new(&run.store, process.interval_blocks.iter())
        .filter(move |line| line.as_ref().map_or(true, is_wanted))
}

/// By start: for each slow sum of unmonitored time, the logged gap that has most of its longest piece.
fn slow_gaps(run: &Run, verdicts: &Verdicts) -> Result<HashMap<u64, SlowCall>> {
    let process = &run.processes[verdicts.process];
    let (mut gaps, mut slow_gaps) = (lines(run, process, false).peekable(), HashMap::default());
    for sum in run.steps(process) {
        let sum = sum?;
        let Some(slow) = verdicts.slow_stored_call(run, &sum) else { continue };
        let (end_ns, mut best) = (sum.start_ns.saturating_add(sum.piece_ns), (0, 0));
        while let Some(gap) = gaps.next_if(|gap| gap.as_ref().map_or(true, |gap| gap.start_ns < end_ns)) {
            let gap = gap?;
            let overlap_ns = gap.end_ns().min(end_ns).saturating_sub(gap.start_ns.max(sum.start_ns));
            best = best.max((overlap_ns, gap.start_ns));
        }
        if let (1.., start_ns) = best {
            slow_gaps.insert(start_ns, slow);
        }
    }
    Ok(slow_gaps)
}
