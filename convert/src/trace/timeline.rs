//! The trace's time axis.

use analysis::read::{EpochClock, Log};

use super::json::push_microseconds;

/// Viewers read a fraction of a microsecond as part of a double, which is exact to the nanosecond only below this:
/// 25 days. Later times, and so all on the epoch clock, are floored to whole microseconds.
const LAST_EXACT_NS: u64 = (1 << 41) * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Each log's own [`Log::clock`]. Set that to line a log up with something else.
    Epoch,
    Raw,
}

/// Puts one log's times on the axis.
#[derive(Clone, Copy)]
pub struct Timeline<'a>(Option<&'a EpochClock>);

impl<'a> Timeline<'a> {
    pub fn new(clock: Clock, log: &'a Log) -> Self {
        Self(log.clock.as_ref().filter(|_| clock == Clock::Epoch))
    }

    /// Viewers drop what lies before 0, where a wrong offset can put a call.
    #[inline]
    pub fn is_before_zero(self, raw_ns: u64) -> bool {
        self.0.is_some_and(|clock| clock.epoch_ns(raw_ns) < 0)
    }

    #[inline]
    pub fn span(self, start_ns: u64, end_ns: u64) -> Span {
        let place = |raw_ns| self.0.map_or(raw_ns, |clock| clock.epoch_ns(raw_ns).max(0).cast_unsigned());
        Span::new(place(start_ns), place(end_ns))
    }
}

/// A slice as the viewers will see it, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    /// Both ends are rounded the same way, so slices that were nested stay so.
    #[inline]
    pub fn new(start_ns: u64, end_ns: u64) -> Self {
        let round = |ns: u64| if ns < LAST_EXACT_NS { ns } else { ns - ns % 1000 };
        Self { start: round(start_ns), end: round(end_ns.max(start_ns)) }
    }

    /// Appends `,"ts":…,"dur":…`.
    #[inline]
    pub fn push(self, out: &mut Vec<u8>) {
        self.push_start(out);
        out.extend_from_slice(br#","dur":"#);
        push_microseconds(out, self.end - self.start);
    }

    #[inline]
    pub fn push_start(self, out: &mut Vec<u8>) {
        out.extend_from_slice(br#","ts":"#);
        push_microseconds(out, self.start);
    }
}
