//! How far a median may move with no change in the job. Everything is a natural logarithm of a ratio.
//!
//! Sampling error shrinks with more calls. Drift and the host's speed do not, so a million calls cannot make
//! a difference of 3% real.

use log_format::histogram::Histogram;
use log_format::{Part, PartKind};

use super::profile::FunctionProfile;

/// No change is less than these: a share, which is well over a bucket's width, and a time.
pub const LEAST_CHANGE: f64 = 0.05;
const LEAST_CHANGE_NS: f64 = 1_000.0;
/// Standard deviations allowed for sampling error, and for drift between the stretches of a run.
const SAMPLING_DEVIATIONS: f64 = 3.5;
pub const DRIFT_DEVIATIONS: f64 = 2.0;
/// The host's speed spreads calls within a run, and moves their median between runs by a like amount: this
/// multiple of the spread, of which no more than the other is put down to the host.
const HOST_SPREADS: f64 = 1.6;
const MOST_HOST_SPREAD: f64 = 0.07;
/// Code takes up to this many times as long beside a busy neighbour, which shares its core or its caches.
pub const BESIDE_A_NEIGHBOUR: f64 = 2.0;
/// A slower host slows some code up to this many times as much as most, such as code that mostly misses the cache.
const SENSITIVITY: f64 = 1.5;
/// A busy wait takes just as long on a slower core, and shows it by calls that are spread less than this.
const STEADY_SPREAD: f64 = 0.015;

/// One side's median, and the room that noise gives it.
#[derive(Clone, Copy)]
pub struct MedianEstimate {
    pub median_ns: f64,
    /// What a twentieth of the calls stay under.
    quick_ns: f64,
    sampling_and_drift: f64,
    host: f64,
    /// What a neighbour could do to it.
    neighbour: f64,
}

impl MedianEstimate {
    /// Of whole durations. `crowding` runs from 0 on a quiet host to 1 on a crowded one.
    pub fn whole(profile: &FunctionProfile, crowding: f64) -> Self {
        let calls = if profile.needs_totals { &profile.all.histogram } else { &profile.recorded };
        Self::of(profile, calls, crowding)
    }

    /// Of durations less the waits for a core, which come from the host's other work.
    pub fn undisturbed(profile: &FunctionProfile, crowding: f64) -> Self {
        if !profile.needs_totals {
            return Self::of(profile, &profile.undisturbed, crowding);
        }
        // The totals' sample is too thin to trust, unless most of its calls waited.
        let (whole, typical) = (Self::whole(profile, crowding), profile.middle.usage());
        let waited = typical.parts.map_or(0.0, |parts| parts[Part::Preempted] as f64);
        let rest = typical.duration_ns as f64 - waited;
        if waited > 0.0 && whole.median_ns > rest + waited / 2.0 {
            Self { median_ns: rest.max(1.0), quick_ns: whole.quick_ns.min(rest.max(1.0)), ..whole }
        } else {
            whole
        }
    }

    fn of(profile: &FunctionProfile, calls: &Histogram, crowding: f64) -> Self {
        let spread = width(calls, 0.25) / 1.349;
        let (share, host_spread) = (running_share(profile), spread.min(MOST_HOST_SPREAD));
        let is_steady = width(calls, 0.4) / 2.563 < STEADY_SPREAD * share;
        let neighbour = if is_steady { 0.0 } else { ((BESIDE_A_NEIGHBOUR - 1.0) * share).ln_1p() };
        let host = (HOST_SPREADS * host_spread * share).max(crowding * neighbour);
        let drift = drift(&profile.segments).max(if profile.needs_totals { host_spread / 2.0 } else { 0.0 });
        let sampling_and_drift =
            (SAMPLING_DEVIATIONS * sampling_error(calls)).hypot(DRIFT_DEVIATIONS * drift);
        Self {
            median_ns: quantile(calls, 0.5),
            quick_ns: quantile(calls, 0.05),
            sampling_and_drift,
            host,
            neighbour,
        }
    }

    /// The least change from `self` to `new` that is not noise.
    pub fn limit(self, new: Self) -> f64 {
        let least = LEAST_CHANGE.max(LEAST_CHANGE_NS / self.median_ns.min(new.median_ns));
        // A neighbour that comes and goes leaves the quickest calls as they were, and may show in no other way.
        let only_some_calls = (new.quick_ns / self.quick_ns).ln() / self.change(new) < 1.0 / 3.0;
        let host = self.host.max(new.host);
        let limit = self.sampling_and_drift.hypot(new.sampling_and_drift).hypot(host).max(least.ln_1p());
        if only_some_calls && self.change(new).abs() > limit {
            limit.max(self.neighbour.max(new.neighbour))
        } else {
            limit
        }
    }

    pub fn change(self, new: Self) -> f64 {
        (new.median_ns / self.median_ns).ln()
    }
}

/// What a host on which other code changed by `speed` could do to a call that runs for `share` of its time.
pub fn by_host_speed(speed: f64, share: f64) -> f64 {
    ((SENSITIVITY * speed.abs().min(BESIDE_A_NEIGHBOUR.ln())).exp_m1() * share).ln_1p()
}

/// Whether a call lasts as long however long it waits for a core, as one that runs to a deadline or waits for a
/// device does. Taking those waits out then spreads its calls further.
pub fn absorbs_waits(profile: &FunctionProfile) -> bool {
    !profile.needs_totals && width(&profile.undisturbed, 0.3) > width(&profile.recorded, 0.3) + STEADY_SPREAD
}

/// The standard deviation of its calls, by their quartiles.
pub fn spread(profile: &FunctionProfile) -> f64 {
    width(if profile.needs_totals { &profile.all.histogram } else { &profile.undisturbed }, 0.25) / 1.349
}

fn quantile(calls: &Histogram, fraction: f64) -> f64 {
    calls.quantile_ns(fraction).unwrap_or(0).max(1) as f64
}

/// From the quantile `half` below the median to the one as far above.
fn width(calls: &Histogram, half: f64) -> f64 {
    (quantile(calls, 0.5 + half) / quantile(calls, 0.5 - half)).ln()
}

/// The median's standard error by order statistics. It assumes no shape, so it is large where the median
/// lies between two humps.
fn sampling_error(calls: &Histogram) -> f64 {
    const REACH: f64 = 2.0;
    width(calls, REACH * 0.5 / (calls.calls().max(1) as f64).sqrt()) / (2.0 * REACH)
}

/// The spread of the stretches' medians, beyond what their own sampling errors explain. The slowest stretch is
/// left out: a job that is slow to start is not noisy.
fn drift(segments: &[Histogram]) -> f64 {
    let known = segments.iter().filter(|calls| calls.calls() > 0);
    let mut medians: Vec<_> = known.map(|calls| (quantile(calls, 0.5).ln(), sampling_error(calls))).collect();
    medians.sort_by(|a, b| a.0.total_cmp(&b.0));
    medians.pop();
    if medians.len() < 2 {
        return 0.0;
    }
    let count = medians.len() as f64;
    let mean = medians.iter().map(|(median, _)| median).sum::<f64>() / count;
    let variance = medians.iter().map(|(median, _)| (median - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let explained = medians.iter().map(|(_, error)| error * error).sum::<f64>() / count;
    (variance - explained).max(0.0).sqrt()
}

/// The share of a typical call that depends on the core's speed; all of it, where calls are not split.
pub fn running_share(profile: &FunctionProfile) -> f64 {
    let Some(parts) = profile.middle.usage().parts else { return 1.0 };
    let waiting = parts.of_kinds(&[PartKind::Storage, PartKind::Wait]) as f64;
    1.0 - waiting / (parts.total() - parts[Part::Preempted]).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(count: u64, duration_us: impl Fn(u64) -> u64) -> Histogram {
        let mut histogram = Histogram::default();
        (0..count).for_each(|call| histogram.add(duration_us(call) * 1000));
        histogram
    }

    fn estimate(calls: &Histogram) -> MedianEstimate {
        MedianEstimate::of(&FunctionProfile::default(), calls, 0.0)
    }

    #[test]
    fn sampling_error_falls_with_the_root_of_the_calls_and_is_large_between_two_humps() {
        let [few, many] =
            [100, 1600].map(|count| sampling_error(&calls(count, |call| 1000 + call * 37 % 100 * 10)));
        assert!((3.0..5.5).contains(&(few / many)), "{few} {many}");
        assert!(sampling_error(&calls(1600, |call| 1000 + call % 2 * 1000)) > 10.0 * many);
    }

    #[test]
    fn drift_leaves_out_a_slow_start() {
        let segments = |levels: [u64; 4]| levels.map(|us| calls(50, |_| us));
        assert!(drift(&segments([9000, 1000, 1000, 1000])) < 1e-9);
        assert!(drift(&segments([9000, 1000, 1200, 1400])) > 0.1);
    }

    #[test]
    fn a_million_calls_cannot_make_three_percent_a_change() {
        let [base, slight, slower] = [1000, 1030, 1200].map(|us| {
            estimate(&vec![(log_format::histogram::bucket_of(us * 1000) as u16, 1_000_000)].into())
        });
        assert!(base.change(slight) < base.limit(slight) && base.change(slower) > base.limit(slower));
    }
}
