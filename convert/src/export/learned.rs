//! The first pass over a log: each function's totals and baseline.

use std::collections::BTreeMap;

use analysis::read::{Log, ProcessId, Record};
use analysis::yardstick::{Calibration, Yardstick};
use analysis::{LOADER_WORKER, MOST_NAMES};
use log_format::meta::OTHER_NAMES;

/// One function in one process.
#[derive(Default)]
pub struct Learned {
    pub calibration: Calibration,
    pub yardstick: Yardstick,
    pub worker: bool,
}

#[derive(Default)]
pub struct Functions(BTreeMap<ProcessId, BTreeMap<String, Learned>>);

impl Functions {
    pub fn of_totals(log: &Log) -> Self {
        let mut functions = Self::default();
        for totals in log.facts.totals.values().filter(|totals| totals.calls > 0) {
            functions.entry(log, log.process(), &totals.function).calibration.learner.add_totals(totals);
        }
        functions
    }

    pub fn add(&mut self, log: &Log, record: &Record<'_>) {
        let function = self.entry(log, log.process_of(record), &record.name());
        if function.calibration.learner.records() == 0 && log.facts.header.is_none() {
            function.worker = record.process_name() == LOADER_WORKER;
        }
        function.calibration.add_record(log, record);
    }

    /// Ends the first pass.
    pub fn settle(&mut self) {
        for (name, function) in self.0.values_mut().flatten() {
            function.yardstick = function.calibration.yardstick();
            if name == OTHER_NAMES {
                function.yardstick.baseline.slow_limit_ns = u64::MAX;
            }
        }
    }

    /// `None` if the first pass did not see the record.
    pub fn of(&self, log: &Log, record: &Record<'_>) -> Option<&Learned> {
        let functions = self.0.get(&log.process_of(record))?;
        functions.get(&*record.name()).or_else(|| functions.get(OTHER_NAMES))
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProcessId, &str, &Learned)> {
        self.0
            .iter()
            .flat_map(|(process, all)| all.iter().map(|(name, function)| (*process, &**name, function)))
    }

    fn entry(&mut self, log: &Log, process: ProcessId, name: &str) -> &mut Learned {
        let functions = self.0.entry(process).or_default();
        let name =
            if functions.len() < MOST_NAMES || functions.contains_key(name) { name } else { OTHER_NAMES };
        functions
            .entry(name.into())
            .or_insert_with(|| Learned { worker: log.is_worker(), ..Learned::default() })
    }
}
