//! The cores on which a thread may run.

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// In rising order. The id 0 stands for the calling thread.
pub fn allowed_cores(thread: Pid) -> Option<Vec<usize>> {
    let cores = sched_getaffinity(thread).ok()?;
    Some((0..CpuSet::count()).filter(|core| cores.is_set(*core) == Ok(true)).collect())
}
