//! The local date that starts each line.
//!
//! The time zone is read once, on the job's thread: the background thread must not read the environment
//! while the job may be changing it.

use std::io::Write;

use chrono::{DateTime, Datelike, Local, TimeZone, Timelike};
use log_format::meta::Anchor;

const DAY_S: i64 = 86_400;

pub struct Dates {
    /// Each offset from UTC in the coming year, after the second from which it holds.
    offsets: Vec<(i64, i32)>,
    epoch_minus_raw_ns: i64,
    second: i64,
    /// The date of `second`, up to its comma.
    text: Vec<u8>,
}

impl Dates {
    pub fn new(anchor: Anchor) -> Self {
        let offset_at = |second| {
            Local.timestamp_opt(second, 0).single().map_or(0, |time| time.offset().local_minus_utc())
        };
        Self::with_zone(anchor, offset_at)
    }

    fn with_zone(anchor: Anchor, offset_at: impl Fn(i64) -> i32) -> Self {
        let now = (anchor.epoch_ns / 1_000_000_000) as i64;
        let mut offsets = vec![(i64::MIN, offset_at(now))];
        for week in 0..53 {
            let (mut before, mut after) = (now + week * 7 * DAY_S, now + (week + 1) * 7 * DAY_S);
            let offset = offset_at(after);
            if offsets.last().is_some_and(|(_, last)| *last != offset) {
                while after - before > 1 {
                    let middle = before.midpoint(after);
                    *(if offset_at(middle) == offset { &mut after } else { &mut before }) = middle;
                }
                offsets.push((after, offset));
            }
        }
        let mut dates = Self { offsets, epoch_minus_raw_ns: 0, second: i64::MIN, text: Vec::new() };
        dates.follow(anchor);
        dates
    }

    pub fn follow(&mut self, anchor: Anchor) {
        self.epoch_minus_raw_ns = anchor.epoch_ns.wrapping_sub(anchor.raw_ns) as i64;
    }

    pub fn first_offset_s(&self) -> i32 {
        self.offsets[0].1
    }

    #[inline]
    pub fn write(&mut self, raw_ns: u64, out: &mut Vec<u8>) {
        let epoch_ms = raw_ns.wrapping_add_signed(self.epoch_minus_raw_ns) / 1_000_000;
        if (epoch_ms / 1000) as i64 != self.second {
            self.move_to((epoch_ms / 1000) as i64);
        }
        let digit = |unit: u64| b'0' + (epoch_ms / unit % 10) as u8;
        out.extend_from_slice(&self.text);
        out.extend_from_slice(&[digit(100), digit(10), digit(1), b']']);
    }

    fn move_to(&mut self, second: i64) {
        let offset = self.offsets.iter().rfind(|(from, _)| *from <= second).map_or(0, |(_, offset)| *offset);
        let local = DateTime::from_timestamp(second + i64::from(offset), 0).unwrap_or_default();
        let (year, month, day) = (local.year(), local.month(), local.day());
        let (hour, minute) = (local.hour(), local.minute());
        self.second = second;
        self.text.clear();
        let _ =
            write!(self.text, "[{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{:02},", local.second());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_follow_a_change_to_summer_time() {
        let start_s = 1_772_366_400; // 2026-03-01 12:00:00 UTC
        let change_s = start_s + 28 * DAY_S;
        let anchor = Anchor { epoch_ns: start_s as u64 * 1_000_000_000, ..Anchor::default() };
        let mut dates = Dates::with_zone(anchor, |second| if second < change_s { 3600 } else { 7200 });
        let mut out = Vec::new();
        for raw_ns in [123_999_999, 28 * DAY_S as u64 * 1_000_000_000 - 1, 28 * DAY_S as u64 * 1_000_000_000]
        {
            dates.write(raw_ns, &mut out);
        }
        assert_eq!(out, b"[2026-03-01 13:00:00,123][2026-03-29 12:59:59,999][2026-03-29 14:00:00,000]");
    }
}
