//! Which calls are slow, and why.

use anyhow::Result;
use foldhash::HashMap;
use monitor_core::totals::distribution::LEAST_EXCESS_NS;
use rayon::prelude::*;

use crate::analysis::baseline::{Baseline, Learner};
use crate::analysis::cause::{Cause, Signals, Usage};
use crate::read::{Log, Logs, ProcessId, Record};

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
pub struct Baselines(HashMap<String, Function>);

struct Function {
    baseline: Baseline,
    /// The start of its first record, in a log that does not mark the first call itself.
    warm_up_start_ns: Option<u64>,
}

impl Baselines {
    pub fn of_all(logs: &Logs) -> Result<HashMap<ProcessId, Self>> {
        let by_log: Vec<_> =
            logs.logs.par_iter().map(|log| Self::of_log(logs, log)).collect::<Result<_>>()?;
        Ok(by_log.into_iter().flatten().collect())
    }

    fn of_log(logs: &Logs, log: &Log) -> Result<HashMap<ProcessId, Self>> {
        let mut processes = HashMap::<ProcessId, HashMap<String, (Learner, Option<u64>)>>::default();
        let totals = &log.facts.totals;
        for (name, totals) in totals {
            processes.entry(log.process()).or_default().entry(name.clone()).or_default().0.add_totals(totals);
        }
        let totals_suffice = log.facts.ended
            && totals
                .values()
                .all(|it| it.typical.as_ref().is_some_and(|typical| !typical.parts_ns.is_empty()));
        let is_whole = totals_suffice
            || logs.sample_records(log, SAMPLE_BATCHES, |record| {
                let (functions, name) = (processes.entry(log.process_of(record)).or_default(), record.name());
                let is_new = !functions.contains_key(&*name);
                let unmarked_first = is_new && log.facts.header.is_none();
                if is_new {
                    functions.insert(
                        name.to_string(),
                        (Learner::default(), unmarked_first.then_some(record.start_ns)),
                    );
                }
                if let Some((learner, _)) = functions.get_mut(&*name) {
                    let warm_up = record.first || unmarked_first;
                    learner.add_record(record.end_ns(), record.duration_ns, warm_up, || usage(record));
                }
            })?;
        let learnt = |(name, (learner, warm_up_start_ns)): (String, (Learner, Option<u64>))| {
            let is_known = is_whole || learner.has_totals() || learner.records() >= LEAST_SAMPLED_CALLS;
            is_known.then(|| (name, Function { baseline: learner.baseline(), warm_up_start_ns }))
        };
        Ok(processes
            .into_iter()
            .map(|(id, all)| (id, Self(all.into_iter().filter_map(learnt).collect())))
            .collect())
    }

    #[inline]
    pub fn judge(&self, record: &Record<'_>) -> Option<Slow> {
        if record.duration_ns <= LEAST_EXCESS_NS || record.first {
            return None;
        }
        let Function { baseline, warm_up_start_ns } = self.0.get(&*record.name())?;
        (baseline.is_slow(record.duration_ns) && *warm_up_start_ns != Some(record.start_ns))
            .then(|| Slow { cause: baseline.cause(&usage(record)), typical_ns: baseline.median_ns })
    }
}

fn usage(record: &Record<'_>) -> Usage {
    Usage {
        duration_ns: record.duration_ns,
        parts: record.parts(),
        signals: Signals::of_events(record.counts()),
    }
}
