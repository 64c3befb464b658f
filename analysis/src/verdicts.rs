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
use super::stacks::culprit::Culprit;
use super::stacks::every_process;
use super::stalls::Stall;
use super::top_k::TopK;

#[derive(Clone, Copy, Debug)]
pub struct SlowCall {
    pub cause: Cause,
    pub typical_ns: u64,
    pub excess_ns: u64,
    /// For [`Verdicts::culprit`].
    culprit: Option<u32>,
}

/// One process's.
pub struct Verdicts {
    pub process: ProcessId,
    pub worker: bool,
    /// By start, duration and thread, with the name: a call and its caller may agree in the other three.
    slow: HashMap<(u64, u64, u32), (Arc<str>, SlowCall)>,
    /// The duration of the shortest of those, which spares most calls the look-up.
    shortest_ns: u64,
    culprits: Vec<Culprit>,
}

impl Verdicts {
    pub fn of_all(run: &Run) -> Result<HashMap<ProcessKey, Self>> {
        Ok(Self::by_key(run, Self::with_worst(run, 0)?.0))
    }

    /// Also reads the samples, for the lines of each process's worst calls.
    pub fn with_culprits(run: &Run) -> Result<HashMap<ProcessKey, Self>> {
        let (mut all, worst) = Self::with_worst(run, every_process::stalls_per_process(run))?;
        for (stall, culprit) in every_process::find(run, worst) {
            let Self { slow, culprits, .. } = &mut all[stall.process];
            if let Some((name, slow)) = slow.get_mut(&(stall.start_ns, stall.duration_ns, stall.tid))
                && **name == *run.name(stall.function)
            {
                slow.culprit = Some(culprits.len() as u32);
                culprits.push(culprit);
            }
        }
        Ok(Self::by_key(run, all))
    }

    /// For one of this process's slow calls.
    pub fn culprit(&self, slow: Option<SlowCall>) -> Option<&Culprit> {
        self.culprits.get(slow?.culprit? as usize)
    }

    fn by_key(run: &Run, all: Vec<Self>) -> HashMap<ProcessKey, Self> {
        all.into_iter().map(|verdicts| (run.processes[verdicts.process].key(), verdicts)).collect()
    }

    /// By process, and with the `most` worst stalls of each that has samples.
    fn with_worst(run: &Run, most: usize) -> Result<(Vec<Self>, Vec<Vec<Stall>>)> {
        let names: Vec<Arc<str>> =
            run.functions.iter().map(|function| function.name.as_str().into()).collect();
        let of_process = |id: ProcessId| {
            let (process, mut classifier) = (&run.processes[id], Classifier::new(run, id)?);
            let mut slow = HashMap::default();
            let mut worst = (most > 0 && process.has_samples()).then(|| TopK::new(most));
            let mut add = |stall: Stall| {
                let Stall { function, start_ns, duration_ns, tid, cause, typical_ns, excess_ns, .. } = stall;
                let verdict = SlowCall { cause, typical_ns, excess_ns, culprit: None };
                slow.insert((start_ns, duration_ns, tid), (names[function].clone(), verdict));
                if let Some(worst) = &mut worst {
                    worst.push((excess_ns, start_ns), stall);
                }
            };
            run.for_each_call_and_step(process, &ALL_STEPS, |call| {
                if call.duration_ns >= run.min_ns {
                    classifier.classify(call, &mut add)
                }
            })?;
            classifier.finish(&mut add);
            let shortest_ns = slow.keys().map(|(_, duration_ns, _)| *duration_ns).min().unwrap_or(u64::MAX);
            let verdicts =
                Self { process: id, worker: process.worker, slow, shortest_ns, culprits: Vec::new() };
            Ok((verdicts, worst.map(TopK::into_sorted).unwrap_or_default()))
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
