//! What sets a device's pace, over which time that is judged, and when a profile shows too little to say.

use std::ops::Range;

use crate::profiles::work::Device;

/// A device that is idle for this share of its time is held back by the host.
const LIMITING_SHARE: f64 = 0.1;
/// With fewer kernels, a device's shares count only if they fill most of the profile.
const MANY_PIECES: usize = 10;
const LEAST_TIME_NS: u64 = 1_000_000;
/// Steps that reach beyond the work by less than one part in this many would only give two figures for one.
const SLIGHT_EDGE: u64 = 50;

/// They do not overlap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shares {
    pub computing_ns: u64,
    pub communication_ns: u64,
    pub idle_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Host,
    Communication,
    Computing,
}

impl Shares {
    pub fn span_ns(&self) -> u64 {
        self.computing_ns.saturating_add(self.communication_ns).saturating_add(self.idle_ns)
    }

    pub fn limit(&self) -> Limit {
        let idles = self.idle_ns as f64 >= self.span_ns() as f64 * LIMITING_SHARE;
        match () {
            () if idles && self.idle_ns >= self.communication_ns => Limit::Host,
            () if self.computing_ns < self.span_ns() / 2 => Limit::Communication,
            () => Limit::Computing,
        }
    }

    pub fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, shares| Self {
            computing_ns: sum.computing_ns.saturating_add(shares.computing_ns),
            communication_ns: sum.communication_ns.saturating_add(shares.communication_ns),
            idle_ns: sum.idle_ns.saturating_add(shares.idle_ns),
        })
    }
}

/// A device over a time that holds all of its work. Before and after that work it is idle.
pub(super) struct DeviceSpan<'a> {
    device: &'a Device,
    pub span: Range<i64>,
}

impl<'a> DeviceSpan<'a> {
    /// From its first work to its last.
    pub fn of_work(device: &'a Device) -> Self {
        Self { device, span: device.span.clone() }
    }

    /// `None` if the device did too little in the profile for a verdict.
    pub fn of_steps(device: &'a Device, steps: Option<&Range<i64>>, profile: &Range<i64>) -> Option<Self> {
        let (work, length) = (&device.span, |span: &Range<i64>| span.end.abs_diff(span.start));
        let wider = steps.map(|steps| steps.start.min(work.start)..steps.end.max(work.end));
        let wider = wider.filter(|wider| length(wider) - length(work) > length(work) / SLIGHT_EDGE);
        let span = wider.unwrap_or(work.clone());
        let works_long = device.span_ns() - device.idle_ns() >= LEAST_TIME_NS;
        let is_enough = match device.pieces {
            MANY_PIECES.. => length(&span) >= LEAST_TIME_NS,
            2.. => works_long && length(&span) >= length(profile) / 2,
            _ => false,
        };
        is_enough.then_some(Self { device, span })
    }

    pub fn shares(&self) -> Shares {
        let (computing_ns, communication_ns) = (self.device.computing_ns, self.device.communication_ns());
        Shares { computing_ns, communication_ns, idle_ns: self.idle_before(i64::MAX) }
    }

    pub fn idle_before(&self, time_ns: i64) -> u64 {
        let (work, time_ns) = (&self.device.span, time_ns.clamp(self.span.start, self.span.end));
        let (before_ns, after_ns) =
            (time_ns.min(work.start).abs_diff(self.span.start), time_ns.max(work.end).abs_diff(work.end));
        before_ns + self.device.idle_before(time_ns) + after_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_greater_loss_or_else_the_computing() {
        for (computing_ns, communication_ns, idle_ns, limit) in [
            (7, 74, 19, Limit::Communication),
            (38, 32, 30, Limit::Communication),
            (72, 0, 28, Limit::Host),
            (10, 37, 53, Limit::Host),
            (73, 15, 12, Limit::Computing),
            (95, 0, 5, Limit::Computing),
        ] {
            assert_eq!(Shares { computing_ns, communication_ns, idle_ns }.limit(), limit);
        }
    }
}
