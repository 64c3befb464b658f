//! Judges records one at a time, for the outputs that are streamed: the trace and the export.

use super::baseline::{Baseline, Learner};
use super::cause::{Cause, Usage};
use crate::read::{Log, Record};

/// What one function's calls in one process are held against.
#[derive(Clone, Copy, Default)]
pub struct Yardstick {
    pub baseline: Baseline,
    /// The start of its first record, in a log that does not mark warm-up.
    first_start_ns: Option<u64>,
}

impl Yardstick {
    pub fn is_warm_up(&self, record: &Record<'_>) -> bool {
        record.first || self.first_start_ns == Some(record.start_ns)
    }

    #[inline]
    pub fn cause_if_slow(&self, record: &Record<'_>) -> Option<Cause> {
        let is_slow = self.baseline.is_slow(record.duration_ns) && !self.is_warm_up(record);
        is_slow.then(|| self.baseline.cause(&Usage::of_record(record)))
    }
}

/// Makes a [`Yardstick`] from a function's totals and records.
#[derive(Default)]
pub struct Calibration {
    pub learner: Learner,
    first_start_ns: Option<u64>,
}

impl Calibration {
    pub fn add_record(&mut self, log: &Log, record: &Record<'_>) {
        let is_unmarked_first = self.learner.records() == 0 && log.facts.header.is_none();
        if is_unmarked_first {
            self.first_start_ns = Some(record.start_ns);
        }
        let warm_up = record.first || is_unmarked_first;
        self.learner.add_record(record.end_ns(), record.duration_ns, warm_up, || Usage::of_record(record));
    }

    pub fn yardstick(&self) -> Yardstick {
        Yardstick { baseline: self.learner.baseline(), first_start_ns: self.first_start_ns }
    }
}
