//! The classifier's verdicts, for the outputs that go through the records again: the trace and the export.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::call::Call;
use super::cause::Cause;
use super::classify::Classifier;
use super::read::{ProcessKey, Record};
use super::run::{ALL_STEPS, ProcessId, Run};
use super::stalls::Stall;

#[derive(Clone, Copy, Debug)]
pub struct SlowCall {
    pub cause: Cause,
    pub typical_ns: u64,
    pub excess_ns: u64,
}

/// One process's.
pub struct Verdicts {
    pub process: ProcessId,
    pub worker: bool,
    /// By start, duration and thread, with the name: a call and its caller may agree in the other three.
    slow: HashMap<(u64, u64, u32), (Arc<str>, SlowCall)>,
    /// The duration of the shortest of those, which spares most calls the look-up.
    shortest_ns: u64,
}

impl Verdicts {
    pub fn of_all(run: &Run) -> Result<HashMap<ProcessKey, Self>> {
        let names: Vec<Arc<str>> =
            run.functions.iter().map(|function| function.name.as_str().into()).collect();
        let of_process = |id: ProcessId| {
            let (process, mut classifier) = (&run.processes[id], Classifier::new(run, id)?);
            let mut slow = HashMap::default();
            let mut add =
                |Stall { function, start_ns, duration_ns, tid, cause, typical_ns, excess_ns, .. }| {
                    slow.insert(
                        (start_ns, duration_ns, tid),
                        (names[function].clone(), SlowCall { cause, typical_ns, excess_ns }),
                    );
                };
            run.for_each_call_and_step(process, &ALL_STEPS, |call| {
                if call.duration_ns >= run.min_ns {
                    classifier.classify(call, &mut add)
                }
            })?;
            classifier.finish(&mut add);
            let shortest_ns = slow.keys().map(|(_, duration_ns, _)| *duration_ns).min().unwrap_or(u64::MAX);
            Ok((process.key(), Self { process: id, worker: process.worker, slow, shortest_ns }))
        };
        (0..run.processes.len()).into_par_iter().map(of_process).collect()
    }

    pub fn slow_stored_call(&self, run: &Run, call: &Call) -> Option<SlowCall> {
        let (name, slow) = self.slow.get(&(call.start_ns, call.duration_ns, call.tid))?;
        (**name == *run.name(run.processes[self.process].function(call).id)).then_some(*slow)
    }

    #[inline]
    pub fn slow_call(&self, record: &Record<'_>) -> Option<SlowCall> {
        if record.duration_ns < self.shortest_ns {
            return None;
        }
        let (name, slow) = self.slow.get(&(record.start_ns, record.duration_ns, record.tid))?;
        (**name == *record.name()).then_some(*slow)
    }
}
