//! The time that a hypervisor took from a job's cores.

use serde::{Deserialize, Serialize};

/// From this share on, steal delays a job noticeably.
pub const HARMFUL_SHARE: f64 = 0.02;
/// The kernel counts in hundredths of a second, so a fair share needs one of these.
const ENOUGH_BUSY_NS: u64 = 1_000_000_000;
const ENOUGH_STOLEN_NS: u64 = 100_000_000;

/// Sums over some cores, whichever tasks ran on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steal {
    /// The time in which a core had work, the stolen time included.
    pub busy_ns: u64,
    pub stolen_ns: u64,
}

impl Steal {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            busy_ns: self.busy_ns.saturating_sub(earlier.busy_ns),
            stolen_ns: self.stolen_ns.saturating_sub(earlier.stolen_ns),
        }
    }

    pub fn share(self) -> Option<f64> {
        let is_fair = self.busy_ns >= ENOUGH_BUSY_NS || self.stolen_ns >= ENOUGH_STOLEN_NS;
        (is_fair && self.stolen_ns <= self.busy_ns).then(|| self.stolen_ns as f64 / self.busy_ns as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_mostly_sleeps_has_a_share_once_enough_was_stolen() {
        let share = |busy_ms: u64, stolen_ms: u64| {
            Steal { busy_ns: busy_ms * 1_000_000, stolen_ns: stolen_ms * 1_000_000 }.share()
        };
        assert_eq!([share(400, 200), share(400, 20), share(0, 200)], [Some(0.5), None, None]);
    }
}
