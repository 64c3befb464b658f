//! From a log's raw clock to the epoch.

use log_format::meta::Anchor;

/// The wall clock was stepped if it moved this much against `CLOCK_MONOTONIC`, which is otherwise slewed with it.
const LEAST_STEP_NS: i128 = 100_000;
/// The kernel slews its clock by at most a tenth.
const STEEPEST_DRIFT: f64 = 0.1;
/// Drift is carried on past the last anchor only if it was measured over this long, and for at most the other.
const LEAST_BASELINE_NS: u64 = 1_000_000_000;
const LONGEST_FORECAST_NS: u64 = 20_000_000_000;

/// Follows drift from anchor to anchor, and never runs backwards. Steps of the wall clock are left out, so
/// calls keep their order and duration: all times are on the wall clock as it stood last.
#[derive(Clone, Debug, PartialEq)]
pub struct EpochClock {
    /// By rising raw time; never empty.
    points: Vec<ClockSample>,
    /// The sum of the wall clock's steps.
    pub stepped_ns: i64,
    /// The uncertainty of the worst anchor.
    pub error_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct ClockSample {
    raw_ns: u64,
    /// Epoch minus raw time.
    offset_ns: i64,
    /// The offset's change for each nanosecond from here on.
    drift: f64,
}

impl EpochClock {
    /// `offset_ns` is epoch minus raw time.
    pub fn with_offset(offset_ns: i64) -> Self {
        Self { points: vec![ClockSample { raw_ns: 0, offset_ns, drift: 0.0 }], stepped_ns: 0, error_ns: 0 }
    }

    pub fn from_anchors(anchors: &[Anchor]) -> Option<Self> {
        let sound = |anchor: &Anchor| anchor.epoch_ns > 0 && (anchor.epoch_ns | anchor.raw_ns) < 1 << 62;
        let mut anchors: Vec<_> = anchors.iter().copied().filter(sound).collect();
        anchors.sort_by_key(|anchor| anchor.raw_ns);
        anchors.dedup_by_key(|anchor| anchor.raw_ns);
        let offset = |anchor: &Anchor| anchor.epoch_ns as i64 - anchor.raw_ns as i64;
        let last = anchors.last()?;
        let mut points = vec![ClockSample { raw_ns: last.raw_ns, offset_ns: offset(last), drift: 0.0 }];
        for pair in anchors.windows(2).rev() {
            let span_ns = pair[1].raw_ns - pair[0].raw_ns;
            let change_ns = drift_ns(&pair[0], &pair[1]);
            let offset_ns = points[points.len() - 1].offset_ns - change_ns;
            let drift = change_ns as f64 / span_ns as f64;
            if points[0].drift == 0.0 && span_ns >= LEAST_BASELINE_NS {
                points[0].drift = drift;
            }
            points.push(ClockSample { raw_ns: pair[0].raw_ns, offset_ns, drift });
        }
        points.reverse();
        let error_ns = anchors.iter().map(|anchor| anchor.error_ns).max().unwrap_or(0);
        Some(Self { stepped_ns: points[0].offset_ns.saturating_sub(offset(&anchors[0])), points, error_ns })
    }

    #[inline]
    pub fn epoch_ns(&self, raw_ns: u64) -> i64 {
        let after = self.points.partition_point(|point| point.raw_ns <= raw_ns);
        let point = &self.points[after.saturating_sub(1)];
        let reach_ns = if after == self.points.len() { LONGEST_FORECAST_NS } else { i64::MAX as u64 };
        let since_ns = raw_ns.saturating_sub(point.raw_ns).min(reach_ns) as i64;
        let offset_ns = point.offset_ns.saturating_add((since_ns as f64 * point.drift) as i64);
        offset_ns.saturating_add_unsigned(raw_ns)
    }

    /// The inverse of [`Self::epoch_ns`], within a few nanoseconds.
    pub fn raw_ns(&self, epoch_ns: i64) -> u64 {
        (0..8).fold(self.points[0].raw_ns, |raw_ns, _| {
            raw_ns.saturating_add_signed(epoch_ns.saturating_sub(self.epoch_ns(raw_ns)))
        })
    }

    /// Moves every epoch time.
    pub fn shift(&mut self, by_ns: i64) {
        self.points.iter_mut().for_each(|point| point.offset_ns = point.offset_ns.saturating_add(by_ns));
    }
}

/// How far the wall clock gained on the raw one between two anchors, without its steps.
fn drift_ns(earlier: &Anchor, later: &Anchor) -> i64 {
    let passed = |clock: fn(&Anchor) -> u64| i128::from(clock(later)) - i128::from(clock(earlier));
    let (raw, epoch, monotonic) = (passed(|a| a.raw_ns), passed(|a| a.epoch_ns), passed(|a| a.monotonic_ns));
    let noise = 2 * (i128::from(earlier.error_ns) + i128::from(later.error_ns));
    let stepped = later.monotonic_ns > 0 && (epoch - monotonic).abs() > LEAST_STEP_NS + noise;
    let gain = if stepped { monotonic } else { epoch } - raw;
    if gain.abs() as f64 <= raw as f64 * STEEPEST_DRIFT { gain as i64 } else { 0 }
}
