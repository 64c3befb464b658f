//! The ids by which the logs of one run are found.

use std::hash::{BuildHasher, RandomState};

/// The process that switches monitoring on sets it for its children. It is not the `run_id`, which would part
/// processes that start side by side: each of those makes its own.
pub const LAUNCH_VARIABLE: &str = "FUNCMON_LAUNCH_ID";
/// The variables in which Slurm, PBS and LSF give a job's id.
const JOB_IDS: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn of_scheduler() -> Option<String> {
    JOB_IDS.into_iter().find_map(variable)
}

/// The end is random, since containers that start together have the same time and the same pid.
pub fn generate() -> String {
    let random = RandomState::new().hash_one(std::process::id()) as u32;
    format!("run-{}-{random:08x}", chrono::Local::now().format("%Y%m%d-%H%M%S"))
}
