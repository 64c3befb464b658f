//! Which calls are slow, and why.

use analysis::cause::Cause;
use analysis::read::{Log, Logs, ProcessId, Record};
use analysis::yardstick::{Calibration, Yardstick};
use anyhow::Result;
use foldhash::HashMap;
use log_format::histogram::LEAST_EXCESS_NS;
use rayon::prelude::*;

/// Where totals do not give the baselines, this many batches of the log do, evenly spread.
const SAMPLE_BATCHES: usize = 16;
/// A function that a sample of a longer log met less often gets no baseline from it.
const LEAST_SAMPLED_CALLS: u64 = 8;

#[derive(Clone, Copy)]
pub struct Slow {
    pub cause: Cause,
    pub typical_ns: u64,
}

/// The baselines of one process's functions, by name.
#[derive(Default)]
pub struct Baselines(HashMap<String, Yardstick>);

impl Baselines {
    pub fn of_all(logs: &Logs) -> Result<HashMap<ProcessId, Self>> {
        let by_log: Vec<_> =
            logs.logs.par_iter().map(|log| Self::of_log(logs, log)).collect::<Result<_>>()?;
        Ok(by_log.into_iter().flatten().collect())
    }

    fn of_log(logs: &Logs, log: &Log) -> Result<HashMap<ProcessId, Self>> {
        let mut processes = HashMap::<ProcessId, HashMap<String, Calibration>>::default();
        let totals = &log.facts.totals;
        for (name, totals) in totals {
            let functions = processes.entry(log.process()).or_default();
            functions.entry(name.clone()).or_default().learner.add_totals(totals);
        }
        let totals_suffice = log.facts.ended
            && totals
                .values()
                .all(|it| it.typical.as_ref().is_some_and(|typical| !typical.parts_ns.is_empty()));
        let is_whole = totals_suffice
            || logs.sample_records(log, SAMPLE_BATCHES, |record| {
                let (functions, name) = (processes.entry(log.process_of(record)).or_default(), record.name());
                match functions.get_mut(&*name) {
                    Some(function) => function.add_record(log, record),
                    None => functions.entry(name.into()).or_default().add_record(log, record),
                }
            })?;
        let learnt = |(name, function): (String, Calibration)| {
            let learner = &function.learner;
            let is_known = is_whole || learner.has_totals() || learner.records() >= LEAST_SAMPLED_CALLS;
            is_known.then(|| (name, function.yardstick()))
        };
        Ok(processes
            .into_iter()
            .map(|(id, all)| (id, Self(all.into_iter().filter_map(learnt).collect())))
            .collect())
    }

    #[inline]
    pub fn judge(&self, record: &Record<'_>) -> Option<Slow> {
        if record.duration_ns <= LEAST_EXCESS_NS {
            return None;
        }
        let yardstick = self.0.get(&*record.name())?;
        yardstick.cause_if_slow(record).map(|cause| Slow { cause, typical_ns: yardstick.baseline.median_ns })
    }
}
