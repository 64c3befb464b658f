//! The clock of a log with no anchor, from its lines' dates.
//!
//! A date is local time, taken just after its call ended and cut to the millisecond. So date minus end is at most
//! a millisecond below the true offset, and the least of many is very nearly a whole one below.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use crate::profiles::event::LATEST_NS;
use crate::read::Record;

const SECOND_NS: i64 = 1_000_000_000;
const MILLISECOND_NS: i64 = 1_000_000;
const ZONE_STEP_NS: i64 = 900 * SECOND_NS;
/// The clocks drift, so the dates that are nearest in time count: so many, from no further than this.
const ENOUGH_DATES: u64 = 100;
const FURTHEST_NS: u64 = 10 * SECOND_NS as u64;
/// Between offsets that differ by more, the wall clock was set.
const LEAST_JUMP_NS: u64 = SECOND_NS as u64 / 2;

/// Quarters of an hour east of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone(i64);

impl Zone {
    pub fn all() -> impl Iterator<Item = Self> {
        (-12 * 4..=14 * 4).map(Self)
    }

    /// The zone that lies within `tolerance_ns` of local minus epoch time.
    pub fn near(ahead_ns: i64, tolerance_ns: u64) -> Option<Self> {
        Self::all().find(|zone| zone.ahead_ns().abs_diff(ahead_ns) <= tolerance_ns)
    }

    pub fn ahead_ns(self) -> i64 {
        self.0 * ZONE_STEP_NS
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "UTC{}{:02}:{:02}",
            if self.0 < 0 { '-' } else { '+' },
            self.0.abs() / 4,
            self.0.abs() % 4 * 15
        )
    }
}

#[derive(Default)]
pub struct Dates {
    /// By the second of the raw clock: the least date minus end, and the number of dates.
    seconds: BTreeMap<i64, (i64, u64)>,
    /// The last line's, in local nanoseconds.
    pub last_ns: Option<i64>,
}

impl Dates {
    pub fn add(&mut self, record: &Record<'_>) {
        let date_ns = record.date().and_then(|date| date.and_utc().timestamp_nanos_opt());
        if let Some(date_ns) = date_ns.filter(|ns| (0..LATEST_NS).contains(ns)) {
            self.add_date(record.end_ns() as i64, date_ns);
        }
    }

    fn add_date(&mut self, end_ns: i64, date_ns: i64) {
        let (least_ns, count) = self.seconds.entry(end_ns / SECOND_NS).or_insert((i64::MAX, 0));
        (*least_ns, *count) = ((date_ns - end_ns).min(*least_ns), *count + 1);
        self.last_ns = Some(date_ns);
    }

    /// Epoch minus raw time around the epoch times `during`, if the dates are in `zone`.
    pub fn offset_ns(&self, zone: Zone, during: &Range<i64>) -> Option<i64> {
        let distance_ns = |(second, (least_ns, _)): (&i64, &(i64, u64))| {
            let epoch_ns = second * SECOND_NS + least_ns - zone.ahead_ns();
            epoch_ns.abs_diff(epoch_ns.clamp(during.start.saturating_sub(SECOND_NS), during.end))
        };
        let (nearest_ns, nearest_offset_ns) =
            self.seconds.iter().map(|entry| (distance_ns(entry), entry.1.0)).min()?;
        let near = self.seconds.iter().map(|entry| (distance_ns(entry), *entry.1));
        let mut near: Vec<_> = near
            .filter(|(ns, (least_ns, _))| {
                ns - nearest_ns <= FURTHEST_NS && least_ns.abs_diff(nearest_offset_ns) < LEAST_JUMP_NS
            })
            .collect();
        near.sort_unstable();
        let (mut least_ns, mut dates) = (i64::MAX, 0);
        for (distance_ns, (offset_ns, count)) in near {
            if dates < ENOUGH_DATES || distance_ns == 0 {
                (least_ns, dates) = (least_ns.min(offset_ns), dates + count);
            }
        }
        // The greatest of n cuts is n / (n + 1) of a millisecond, on average.
        Some(least_ns + MILLISECOND_NS - MILLISECOND_NS / (dates as i64 + 1) - zone.ahead_ns())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_follows_drift_and_summer_time() {
        let (zone, offset_ns) = (Zone(22), 1_700_000_000_123_456_789);
        // 50 parts in a million, and an hour's jump after 1,000 s.
        let true_ns = |raw_ns: i64| raw_ns + offset_ns + raw_ns / 20_000;
        let mut dates = Dates::default();
        for raw_ns in (0..20_000).map(|call| call * 100_037_000) {
            let summer_ns = if raw_ns > 1000 * SECOND_NS { 3600 * SECOND_NS } else { 0 };
            let date_ns = true_ns(raw_ns + 40_000) + zone.ahead_ns() + summer_ns;
            dates.add_date(raw_ns, date_ns - date_ns % MILLISECOND_NS);
        }
        for (raw_ns, zone) in [(990 * SECOND_NS, zone), (1900 * SECOND_NS, Zone(26))] {
            let found_ns = dates.offset_ns(zone, &(true_ns(raw_ns)..true_ns(raw_ns + SECOND_NS))).unwrap();
            assert!(found_ns.abs_diff(true_ns(raw_ns) - raw_ns) < 400_000, "{found_ns}");
        }
        assert_eq!([zone.to_string(), Zone(-14).to_string()], ["UTC+05:30", "UTC-03:30"]);
    }
}
