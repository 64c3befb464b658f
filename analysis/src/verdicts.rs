//! The classifier's verdicts, for the outputs that go through the records again: the trace and the export.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::cause::Cause;
use super::classify::Classifier;
use super::read::{ProcessKey, Record};
use super::run::{ProcessId, Run};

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
}

impl Verdicts {
    pub fn of_all(run: &Run) -> Result<HashMap<ProcessKey, Self>> {
        let names: Vec<Arc<str>> =
            run.functions.iter().map(|function| function.name.as_str().into()).collect();
        let of_process = |id: ProcessId| {
            let (process, mut classifier) = (&run.processes[id], Classifier::new(run, id));
            let mut slow = HashMap::default();
            run.for_each_call(process, |call| {
                if let Some(stall) = classifier.classify(call) {
                    let (cause, typical_ns, excess_ns) = (stall.cause, stall.typical_ns, stall.excess_ns);
                    slow.insert(
                        (call.start_ns, call.duration_ns, call.tid),
                        (names[stall.function].clone(), SlowCall { cause, typical_ns, excess_ns }),
                    );
                }
            })?;
            Ok((process.key(), Self { process: id, worker: process.worker, slow }))
        };
        (0..run.processes.len()).into_par_iter().map(of_process).collect()
    }

    #[inline]
    pub fn slow_call(&self, record: &Record<'_>) -> Option<SlowCall> {
        let (name, slow) = self.slow.get(&(record.start_ns, record.duration_ns, record.tid))?;
        (**name == *record.name()).then_some(*slow)
    }
}
