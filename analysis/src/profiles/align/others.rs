//! Puts every log on the profiles' clock, those of processes that were not profiled too.

use std::ops::Range;

use super::dates::Zone;
use super::{Match, Method, ProcessLifetimes, clocks};
use crate::read::{EpochClock, Log, Logs};

/// Logs whose dates give offsets this close are from one boot of one host.
const SAME_BOOT_NS: u64 = 5_000_000;
/// The dates are enough to tell the zone, whatever the drift.
const SAME_ZONE_NS: u64 = 60_000_000_000;

/// `matches` are the profiles', each with its span. A log keeps no clock if it has neither anchors nor a zone.
pub fn set_clocks(logs: &mut Logs, lifetimes: &ProcessLifetimes, matches: &[(&Match, &Range<i64>)]) {
    let zones: Vec<_> = matches
        .iter()
        .map(|(found, span)| zone_of(&logs.logs[found.process.log], lifetimes, found, span))
        .collect();
    let clock_of = |log: &Log| {
        if let Some((found, _)) = matches.iter().find(|(found, _)| found.process.log == log.index) {
            return Some(found.clock.clone());
        }
        if log.metadata.anchors.is_empty() && log.clock.is_some() {
            return log.clock.clone();
        }
        let boot = |log: &Log| {
            log.metadata.header.as_ref().map(|header| header.boot_id.clone()).filter(|id| !id.is_empty())
        };
        if let Some(clock) = &log.clock {
            // Raw time is the same for all processes of a host, so they must all move alike.
            let beside = matches.iter().find(|(found, _)| {
                found.method == Method::ProfileAnchor
                    && boot(log).is_some()
                    && boot(&logs.logs[found.process.log]) == boot(log)
            });
            let own =
                || clocks::as_it_stood(clock, log, matches.first().map_or(i64::MAX, |(_, span)| span.start));
            return Some(beside.map_or_else(own, |(found, _)| found.clock.clone()));
        }
        let offsets = matches.iter().zip(&zones).filter_map(|((found, span), zone)| {
            let offset_ns = lifetimes.dates[log.index].offset_ns((*zone)?, span)?;
            Some((offset_ns.abs_diff(offset_of(found, span)) <= SAME_BOOT_NS, *found, offset_ns))
        });
        let (same_boot, found, offset_ns) = offsets.min_by_key(|(same_boot, ..)| !same_boot)?;
        Some(if same_boot { found.clock.clone() } else { EpochClock::with_offset(offset_ns) })
    };
    let clocks: Vec<_> = logs.logs.iter().map(clock_of).collect();
    logs.logs.iter_mut().zip(clocks).for_each(|(log, clock)| log.clock = clock);
}

/// The zone of a matched log's dates.
fn zone_of(log: &Log, lifetimes: &ProcessLifetimes, found: &Match, span: &Range<i64>) -> Option<Zone> {
    if let Some(header) = log.metadata.header.as_ref().filter(|_| !log.metadata.anchors.is_empty()) {
        return Zone::near(i64::from(header.utc_offset_s) * 1_000_000_000, 0);
    }
    let fits = |offset_ns: i64| offset_ns.abs_diff(offset_of(found, span)) <= SAME_ZONE_NS;
    Zone::all().find(|zone| lifetimes.dates[log.index].offset_ns(*zone, span).is_some_and(fits))
}

fn offset_of(found: &Match, span: &Range<i64>) -> i64 {
    span.start.saturating_sub_unsigned(found.clock.raw_ns(span.start))
}
