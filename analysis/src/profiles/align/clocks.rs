//! The ways from a log's raw clock to a profile's.

use std::fmt;
use std::ops::Range;

use super::dates::{Dates, Zone};
use crate::read::{EpochClock, Log};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    GivenOffset,
    ProfileAnchor,
    LogAnchors { error_ns: u64 },
    Dates(Zone),
}

impl fmt::Display for Method {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GivenOffset => write!(out, "by --offset-ns, and as exact as that is"),
            Self::ProfileAnchor => {
                write!(out, "by the profile's own clock anchor (start_info), within about 1 µs")
            }
            Self::LogAnchors { error_ns } => {
                write!(out, "by the log's clock anchors, within {} µs", error_ns.div_ceil(1000).max(1))
            }
            Self::Dates(zone) => write!(out, "by the log's dates, taken as {zone}, within about 1 ms"),
        }
    }
}

/// Each way that the log offers for the epoch times `during`, the best first. Dates give one for every zone.
pub fn ways(
    log: &Log,
    dates: &Dates,
    anchor_ns: Option<i64>,
    during: &Range<i64>,
) -> Vec<(Method, EpochClock)> {
    let by_profile = anchor_ns.map(|ns| (Method::ProfileAnchor, EpochClock::with_offset(ns)));
    match &log.clock {
        Some(given) if log.metadata.anchors.is_empty() => vec![(Method::GivenOffset, given.clone())],
        Some(clock) => {
            let by_log =
                (Method::LogAnchors { error_ns: clock.error_ns }, as_it_stood(clock, log, during.start));
            by_profile.into_iter().chain([by_log]).collect()
        }
        None => {
            let by_dates =
                |zone| Some((Method::Dates(zone), EpochClock::with_offset(dates.offset_ns(zone, during)?)));
            by_profile.into_iter().chain(Zone::all().filter_map(by_dates)).collect()
        }
    }
}

/// A profile has the wall clock of its own time, which may have been stepped since.
pub fn as_it_stood(clock: &EpochClock, log: &Log, epoch_ns: i64) -> EpochClock {
    let anchors = &log.metadata.anchors;
    let then = anchors.iter().rfind(|anchor| anchor.epoch_ns <= epoch_ns.max(0) as u64).or(anchors.first());
    let mut clock = clock.clone();
    if let Some(anchor) = then.filter(|_| clock.stepped_ns.unsigned_abs() > 1000) {
        clock.shift((anchor.epoch_ns as i64).saturating_sub(clock.epoch_ns(anchor.raw_ns)));
    }
    clock
}
