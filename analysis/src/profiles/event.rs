//! One event of a profile, in the terms of Chrome's trace format, whatever the file's own form.

use std::borrow::Cow;

/// Later times are absurd: the year 2096. Two of them add up without overflow.
pub const LATEST_NS: i64 = 4_000_000_000_000_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event<'a> {
    pub phase: u8,
    pub name: Cow<'a, str>,
    pub category: Cow<'a, str>,
    /// A number's digits, or any text.
    pub pid: Cow<'a, str>,
    pub tid: Cow<'a, str>,
    /// Counted from the profile's base.
    pub start_ns: i64,
    pub duration_ns: i64,
    /// What ties a flow's or an asynchronous slice's events together.
    pub id: Cow<'a, str>,
    /// A flow's end belongs to the slice around it, and not to the next one.
    pub binds_enclosing: bool,
    /// A JSON object, or empty.
    pub args: &'a str,
}

impl Event<'_> {
    pub fn end_ns(&self) -> i64 {
        self.start_ns + self.duration_ns
    }

    /// The text of one of its `args`.
    pub fn argument(&self, wanted: &str) -> Option<Cow<'_, str>> {
        super::chrome::scan::member(self.args, wanted).map(super::chrome::scan::text)
    }
}

/// What a file says beside its events, and how much of it could be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceMetadata {
    /// The epoch time from which the events' times are counted.
    pub base_ns: Option<i64>,
    pub rank: Option<i64>,
    pub host: Option<String>,
    pub cut_short: bool,
    /// Events that were out of form.
    pub skipped: u64,
}

/// Nanoseconds from a decimal number of units of `10^PLACES` nanoseconds. A double would lose them on the epoch.
pub fn nanoseconds<const PLACES: u32>(text: &str) -> Option<i64> {
    let unit = 10i64.pow(PLACES);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let exact = || {
        let plain = !whole.starts_with('-') && fraction.bytes().all(|byte| byte.is_ascii_digit());
        let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(PLACES as usize + 1);
        let tenths = plain.then(|| digits.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))?;
        whole.parse::<i64>().ok()?.checked_mul(unit)?.checked_add((tenths + 5) / 10)
    };
    let rounded =
        || text.parse::<f64>().ok().filter(|x| x.is_finite()).map(|x| (x * unit as f64).round() as i64);
    exact().or_else(rounded).filter(|ns| (-LATEST_NS..LATEST_NS).contains(ns))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact_to_the_nanosecond() {
        assert_eq!(nanoseconds::<3>("1736405443862052.130"), Some(1_736_405_443_862_052_130));
        assert_eq!(nanoseconds::<3>("996.9599375"), Some(996_960));
        assert_eq!(nanoseconds::<3>("-1.5"), Some(-1_500));
        assert_eq!(nanoseconds::<3>("1.5e3"), Some(1_500_000));
        assert_eq!(nanoseconds::<9>("1995.897092"), Some(1_995_897_092_000));
        for absurd in ["", "NaN", "inf", "1e30", "99999999999999999999", "1.2.3"] {
            assert_eq!(nanoseconds::<3>(absurd), None, "{absurd}");
        }
    }
}
