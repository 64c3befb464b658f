//! Which processes the logs hold, and when each was alive.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::dates::Dates;
use crate::read::{Filter, Log, Logs, ProcessKey};

pub struct ProcessLifetimes {
    /// On the raw clock.
    pub lives: BTreeMap<ProcessKey, Range<u64>>,
    /// By [`Log::index`]. Those of logs with anchors are not read.
    pub dates: Vec<Dates>,
}

impl ProcessLifetimes {
    pub fn of(logs: &Logs) -> Result<Self> {
        let each: Vec<_> = logs.logs.par_iter().map(|log| Self::of_log(logs, log)).collect::<Result<_>>()?;
        let (lives, dates): (Vec<_>, _) = each.into_iter().unzip();
        Ok(Self { lives: lives.into_iter().flatten().collect(), dates })
    }

    fn of_log(logs: &Logs, log: &Log) -> Result<(BTreeMap<ProcessKey, Range<u64>>, Dates)> {
        let (mut lives, mut dates) = (BTreeMap::new(), Dates::default());
        let mut alive = |process, start_ns: u64, end_ns: u64| {
            let life = lives.entry(process).or_insert(start_ns..end_ns);
            *life = life.start.min(start_ns)..life.end.max(end_ns);
        };
        let facts = &log.metadata;
        let starts = facts
            .anchors
            .iter()
            .map(|anchor| anchor.raw_ns)
            .chain(facts.open_regions.iter().map(|open| open.start_ns));
        starts.for_each(|start_ns| alive(log.process(), start_ns, facts.last_seen_ns.max(start_ns)));
        logs.for_each_record(log, &Filter::default(), |record| {
            alive(log.process_of(record), record.start_ns, record.end_ns());
            if facts.anchors.is_empty() {
                dates.add(record);
            }
        })?;
        Ok((lives, dates))
    }
}
