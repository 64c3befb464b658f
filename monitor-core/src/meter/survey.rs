//! Tries each source of measurements for real, on the calling thread.

use std::time::Duration;

use crate::causes::Quota;
use crate::causes::quota::Throttling;
use crate::causes::scheduler::RunDelay;
use crate::counters::Rung;
use crate::counters::host::Host;
use crate::counters::selection::{Selection, Subject};
use crate::sys::perf::open_switch_ring;
use crate::sys::usage::thread_id;

/// What this host lets this user measure. Each error gives the reason and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub rung: Rung,
    /// Whether `instructions` opens and gets a counter.
    pub hardware_counters: Result<(), String>,
    /// Whether hardware counters are read with no system call.
    pub user_reads: Result<(), String>,
    /// Whether the kernel notes a thread's switches in a ring, which spares a system call at each entry.
    pub switch_ring: Result<(), String>,
    /// Whether `getrusage` counts page faults and switches.
    pub usage: Result<(), String>,
    pub schedstat: Result<(), String>,
    /// The tightest CPU quota, if there is one; an error if the process's cgroup cannot be seen.
    pub quota: Result<Option<Quota>, String>,
}

pub fn survey() -> Survey {
    let host = Host::probe();
    let mut selection = Selection::new(&host, &["instructions".into()], Subject::Monitored);
    let hardware_counters = match selection.problems.remove(0) {
        Some(problem) => Err(problem),
        None => check(!selection.starved, "another program holds the hardware counters; stop it"),
    };
    let no_user_reads = if cfg!(target_arch = "aarch64") {
        "read(2) is used, as `mrs` is not allowed or is slower; `sysctl kernel.perf_user_access=1` allows it"
    } else {
        "read(2) is used, as `rdpmc` is not allowed or is slower; 1 in /sys/devices/cpu/rdpmc allows it"
    };
    let throttling = Throttling::find("/proc/self".into());
    Survey {
        user_reads: hardware_counters.clone().and(check(selection.layout.user_reads, no_user_reads)),
        hardware_counters,
        switch_ring: try_switch_ring(&host.rung),
        usage: check(
            host.keeps_usage,
            "this sandbox's getrusage counts nothing; use another container runtime",
        ),
        schedstat: check(
            RunDelay::open(thread_id()).is_some(),
            "/proc/self/task/*/schedstat has no figures; mount /proc, on a kernel with CONFIG_SCHED_INFO",
        ),
        quota: throttling.problem().map_or_else(|| Ok(throttling.quota()), Err),
        rung: host.rung,
    }
}

fn try_switch_ring(rung: &Rung) -> Result<(), String> {
    let (ring, _) = open_switch_ring(rung.modes()?).map_err(|error| match error.raw_os_error() {
        Some(libc::EPERM | libc::ENOMEM) => "this user's locked memory is used up; raise `ulimit -l`".into(),
        _ => format!("it does not open ({error}); it needs Linux 4.3 or later"),
    })?;
    std::thread::sleep(Duration::from_millis(1));
    check(ring.unread_bytes() > 0, "the kernel wrote nothing to it")
}

fn check(works: bool, otherwise: &str) -> Result<(), String> {
    if works { Ok(()) } else { Err(otherwise.into()) }
}
