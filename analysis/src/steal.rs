//! Which findings a hypervisor may have caused. What it steals looks like more work, or like a longer sleep.

use log_format::Part;
use log_format::steal::{HARMFUL_SHARE, Steal};

use crate::cause::Cause;
use crate::findings::{Finding, Trouble};
use crate::run::{Process, Run};

/// A hypervisor takes a core for some of its time slices. Stalls that are longer on average have another cause.
const LONGEST_DELAY_NS: u64 = 100_000_000;
/// From this share on, steal is worth knowing even if it slows all steps alike.
const HEAVY_SHARE: f64 = 0.1;

/// The process whose cores lost the largest share.
#[derive(Clone, Copy, Debug)]
pub struct WorstSteal<'a> {
    pub process: &'a Process,
    pub steal: Steal,
    pub share: f64,
}

impl<'a> WorstSteal<'a> {
    /// `None` if that share is harmless.
    pub fn of(run: &'a Run) -> Option<Self> {
        let all = run.job_processes().filter_map(|(_, process)| {
            Some(Self { process, steal: process.steal?, share: process.steal?.share()? })
        });
        all.filter(|it| it.share >= HARMFUL_SHARE).max_by(|one, other| one.share.total_cmp(&other.share))
    }

    pub fn is_heavy(&self) -> bool {
        self.share >= HEAVY_SHARE
    }

    pub fn may_explain(&self, finding: &Finding, busy_ns: u64) -> bool {
        let has_its_shape = match &finding.trouble {
            Trouble::Stalls(loss) => loss.excess_ns / loss.calls.max(1) < LONGEST_DELAY_NS,
            Trouble::UnrecordedStalls(_) | Trouble::SlowPeriod(_) | Trouble::Straggler(_) => true,
            _ => false,
        };
        let hides_it = |cause: Cause| cause.may_be_noise() || cause == Cause::Part(Part::Blocked);
        // Other tasks on these cores bore some of it, so the job lost its share at most.
        let most_ns = self.steal.stolen_ns.min((self.share * busy_ns as f64) as u64);
        has_its_shape
            && finding.cause.is_some_and(hides_it)
            && finding.cost_ns.is_some_and(|ns| ns <= most_ns)
    }
}
