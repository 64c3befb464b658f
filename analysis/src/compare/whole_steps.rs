//! A process's steps as they are compared: without evaluation, with parts, and with their unmonitored time in one piece.

use anyhow::Result;
use log_format::Parts;

use crate::call::Call;
use crate::cause::Usage;
use crate::run::{ALL_STEPS, Process, Run};

/// `each` gets a step and its unmonitored time.
pub fn for_each_step(run: &Run, process: &Process, mut each: impl FnMut(Call, Option<Call>)) -> Result<()> {
    let mut open = None::<OpenStep>;
    let mut take = |call: &Call| match (process.function(call).id, &mut open) {
        (id, open) if id == run.step => {
            let next = OpenStep { step: *call, unmonitored: None, outermost: Vec::new() };
            open.replace(next).into_iter().for_each(|ended| ended.close(&mut each));
        }
        (id, Some(open)) if id == run.unmonitored => open.add_gaps(call),
        (_, Some(open)) => open.add_call(call),
        (_, None) => {}
    };
    if process.timeline.is_measured {
        run.steps(process).try_for_each(|call| call.map(|call| take(&call)))?;
    } else {
        run.for_each_call_and_step(process, &ALL_STEPS, take)?;
    }
    open.into_iter().for_each(|last| last.close(&mut each));
    Ok(())
}

struct OpenStep {
    step: Call,
    unmonitored: Option<Call>,
    /// The starts and parts of its calls, which stand in for those of a step that the job did not measure.
    outermost: Vec<(u64, Parts)>,
}

impl OpenStep {
    fn add_gaps(&mut self, gaps: &Call) {
        let Some(sum) = &mut self.unmonitored else { return self.unmonitored = Some(*gaps) };
        sum.duration_ns = sum.duration_ns.saturating_add(gaps.duration_ns);
        sum.parts.iter_mut().zip(&gaps.parts).for_each(|(sum, parts)| sum.add(parts));
    }

    fn add_call(&mut self, call: &Call) {
        let is_inside = call.start_ns >= self.step.start_ns && call.end_ns() <= self.step.end_ns();
        if let Some(parts) =
            call.parts.filter(|_| is_inside && call.tid == self.step.tid && !call.asynchronous)
        {
            self.outermost
                .truncate(self.outermost.partition_point(|(start_ns, _)| *start_ns < call.start_ns));
            self.outermost.push((call.start_ns, parts));
        }
    }

    fn close(self, each: &mut impl FnMut(Call, Option<Call>)) {
        let Self { step, unmonitored, outermost } = self;
        let mut whole = Usage { duration_ns: step.duration_ns, parts: step.parts, ..Usage::default() };
        outermost.iter().for_each(|(_, parts)| whole.parts.get_or_insert_default().add(parts));
        // An evaluation's own parts are not known, so it takes its share of each.
        let Usage { duration_ns, parts, .. } = scaled(&whole, step.duration_ns.saturating_sub(step.piece_ns));
        each(Call { duration_ns, parts, ..step }, unmonitored);
    }
}

pub fn scaled(usage: &Usage, duration_ns: u64) -> Usage {
    let factor = duration_ns as f64 / usage.duration_ns.max(1) as f64;
    let parts = usage.parts.map(|parts| Parts(parts.0.map(|ns| (ns as f64 * factor) as u64)));
    Usage { duration_ns, parts, ..*usage }
}
