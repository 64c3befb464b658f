//! How far a median may move with no change in the job. Everything is a natural logarithm of a ratio.
//!
//! Sampling error shrinks with more calls. Drift and the host's speed do not, so a million calls cannot make
//! a difference of 3% real.

use monitor_core::causes::Part;
use monitor_core::totals::distribution::Distribution;

use super::profile::Profile;

/// No change is less than these: a share, which is well over a bucket's width, and a time.
const LEAST_CHANGE: f64 = 0.05;
const LEAST_CHANGE_NS: f64 = 1_000.0;
/// Standard deviations allowed for sampling error, and for drift between the stretches of a run.
const SAMPLING_DEVIATIONS: f64 = 3.5;
const DRIFT_DEVIATIONS: f64 = 2.0;
/// The host's speed spreads calls within a run, and moves their median between runs by a like amount. These are
/// the multiple of the calls' spread that is allowed, and the most of that spread that is put down to the host.
/// Code runs up to a third slower beside a busy neighbour, which shares its core's caches.
const QUIET_HOST: (f64, f64) = (0.7, 0.1);
const CROWDED_HOST: (f64, f64) = (2.2, 0.2);
const LEAST_CROWDED_SPREAD: f64 = 0.1;

/// One side's median, and the room that noise gives it.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub median_ns: f64,
    room: f64,
}

impl Estimate {
    /// Of whole durations.
    pub fn whole(profile: &Profile, crowded: bool) -> Self {
        let calls = if profile.mostly_unrecorded { &profile.all.distribution } else { &profile.recorded };
        Self::of(profile, calls, crowded)
    }

    /// Of durations less the waits for a core, which come from the host's other work.
    pub fn undisturbed(profile: &Profile, crowded: bool) -> Self {
        if !profile.mostly_unrecorded {
            return Self::of(profile, &profile.undisturbed, crowded);
        }
        // The totals' sample is too thin to trust, unless most of its calls waited.
        let (whole, typical) = (Self::whole(profile, crowded), profile.middle.usage());
        let waited = typical.parts.map_or(0.0, |parts| parts[Part::Preempted] as f64);
        let rest = typical.duration_ns as f64 - waited;
        if waited > 0.0 && whole.median_ns > rest + waited / 2.0 { Self { median_ns: rest.max(1.0), ..whole } } else { whole }
    }

    fn of(profile: &Profile, calls: &Distribution, crowded: bool) -> Self {
        let spread = width(calls, 0.25) / 1.349;
        let (multiple, most) = if crowded { CROWDED_HOST } else { QUIET_HOST };
        // A busy wait takes just as long on a slower core, and shows it by having no spread.
        let least = if crowded { LEAST_CROWDED_SPREAD.min(3.0 * (spread - 0.01)) } else { 0.0 };
        let host = multiple * spread.max(least).min(most) * running_share(profile);
        let drift = if profile.mostly_unrecorded { spread.min(most) / 2.0 } else { drift(&profile.stretches) };
        let room = (SAMPLING_DEVIATIONS * sampling_error(calls)).hypot((DRIFT_DEVIATIONS * drift).max(host));
        Self { median_ns: quantile(calls, 0.5), room }
    }

    /// The least change from `self` to `new` that is not noise.
    pub fn limit(self, new: Self) -> f64 {
        let least = LEAST_CHANGE.max(LEAST_CHANGE_NS / self.median_ns.min(new.median_ns));
        self.room.hypot(new.room).max(least.ln_1p())
    }

    pub fn change(self, new: Self) -> f64 {
        (new.median_ns / self.median_ns).ln()
    }

    pub fn differs_from(self, new: Self) -> bool {
        self.change(new).abs() > self.limit(new)
    }
}

fn quantile(calls: &Distribution, fraction: f64) -> f64 {
    calls.quantile_ns(fraction).unwrap_or(0).max(1) as f64
}

/// From the quantile `half` below the median to the one as far above.
fn width(calls: &Distribution, half: f64) -> f64 {
    (quantile(calls, 0.5 + half) / quantile(calls, 0.5 - half)).ln()
}

/// The median's standard error by order statistics. It assumes no shape, so it is large where the median
/// lies between two humps.
fn sampling_error(calls: &Distribution) -> f64 {
    const REACH: f64 = 2.0;
    width(calls, REACH * 0.5 / (calls.calls().max(1) as f64).sqrt()) / (2.0 * REACH)
}

/// The spread of the stretches' medians, beyond what their own sampling errors explain. The slowest stretch is
/// left out: a job that is slow to start is not noisy.
fn drift(stretches: &[Distribution]) -> f64 {
    let known = stretches.iter().filter(|calls| calls.calls() > 0);
    let mut medians: Vec<_> = known.map(|calls| (quantile(calls, 0.5).ln(), sampling_error(calls))).collect();
    medians.sort_by(|a, b| a.0.total_cmp(&b.0));
    medians.pop();
    let count = medians.len() as f64;
    let mean = medians.iter().map(|(median, _)| median).sum::<f64>() / count;
    let variance = medians.iter().map(|(median, _)| (median - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let explained = medians.iter().map(|(_, error)| error * error).sum::<f64>() / count;
    (variance - explained).max(0.0).sqrt()
}

/// The share of a typical call that depends on the core's speed; all of it, where calls are not split.
fn running_share(profile: &Profile) -> f64 {
    let Some(parts) = profile.middle.usage().parts else { return 1.0 };
    let waiting = [Part::Io, Part::Device, Part::Blocked].map(|part| parts[part] as f64).iter().sum::<f64>();
    1.0 - waiting / (parts.total() - parts[Part::Preempted]).max(1) as f64
}
