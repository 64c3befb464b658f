//! What this host lets this user count. The system calls' answers decide, not a setting's value.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use perf_event_open_sys::bindings as abi;

use super::names::Event;
use super::pmus::{self, Pmu};
use crate::sys::memory::time_page_faults;
use crate::sys::perf::{Code, Kernel, Linux, Modes, Request, Target};
use crate::sys::usage::Usage;

const PMU_FOLDER: &str = "/sys/bus/event_source/devices";
const GRANT: &str = "CAP_PERFMON (Docker: --cap-add PERFMON; Kubernetes: securityContext.capabilities.add)";

/// A step of the ladder of sources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rung {
    /// perf counts in user mode and in the kernel.
    Privileged,
    /// perf counts in user mode alone.
    UserOnly,
    /// perf does not open, for this reason. `getrusage`, the thread's CPU clock and `schedstat` remain.
    NoPerf(String),
}

impl Rung {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Privileged => "privileged perf",
            Self::UserOnly => "user-only perf",
            Self::NoPerf(_) => "getrusage",
        }
    }

    /// The widest modes that open.
    pub fn modes(&self) -> Result<Modes, String> {
        match self {
            Self::Privileged => Ok(Modes::Both),
            Self::UserOnly => Ok(Modes::User),
            Self::NoPerf(reason) => Err(reason.clone()),
        }
    }
}

pub struct Host {
    pub kernel: Arc<dyn Kernel>,
    pub rung: Rung,
    /// False in a sandbox, such as gVisor, whose `getrusage` has no counts.
    pub keeps_usage: bool,
    pmus: OnceCell<Vec<Pmu>>,
}

impl Host {
    pub fn probe() -> Self {
        Self::with_kernel(Arc::new(Linux), None)
    }

    /// `pmus` stands in for those of sysfs.
    pub fn with_kernel(kernel: Arc<dyn Kernel>, pmus: Option<Vec<Pmu>>) -> Self {
        let code = Code::software(abi::PERF_COUNT_SW_CPU_CLOCK);
        let open = |modes| kernel.open(&Request { code, modes, target: Target::CALLER }, None);
        let rung = match open(Modes::Both) {
            Ok(_) => Rung::Privileged,
            Err(_) => {
                open(Modes::User).map_or_else(|error| Rung::NoPerf(no_perf(&error)), |_| Rung::UserOnly)
            }
        };
        let faults = Usage::of_thread().faults();
        let keeps_usage = faults > 0 || time_page_faults(1).is_empty() || Usage::of_thread().faults() > 0;
        Self { kernel, rung, keeps_usage, pmus: pmus.map_or_else(OnceCell::new, OnceCell::from) }
    }

    pub fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| pmus::list(PMU_FOLDER))
    }

    /// Why `event` did not open for the calling thread, and the remedy.
    pub fn explain(&self, event: &Event, error: &io::Error) -> String {
        let unit =
            self.pmus().iter().find(|pmu| event.codes.iter().any(|code| code.pmu_type == pmu.pmu_type));
        match error.raw_os_error().unwrap_or(0) {
            libc::EACCES | libc::EPERM => needs_kernel(),
            libc::EMFILE | libc::ENFILE => no_descriptors(),
            libc::EBUSY => "another program has the counters to itself; stop it".into(),
            _ if event.on_core && !self.pmus().iter().any(Pmu::is_core) => {
                "this host has no hardware counters, like most virtual machines; use one with a PMU, or \
                 count software events (FUNCMON_EVENTS=page-faults,context-switches,task-clock)"
                    .into()
            }
            _ if unit.is_some_and(Pmu::is_uncore) => {
                "it counts for a whole socket or device, not for a thread; use `perf stat -a`".into()
            }
            libc::EINVAL if !event.on_core && self.rung == Rung::UserOnly => needs_kernel(),
            libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL | libc::ENODEV => {
                "this CPU does not count it; `funcmon events` lists those that it does".into()
            }
            _ => format!("perf_event_open failed: {error}"),
        }
    }
}

pub fn needs_kernel() -> String {
    format!("counting in the kernel needs {GRANT} or `sysctl kernel.perf_event_paranoid=1`")
}

pub fn needs_whole_cpu() -> String {
    format!("counting all that runs on a CPU needs {GRANT} or `sysctl kernel.perf_event_paranoid=0`")
}

pub fn needs_other_process() -> String {
    format!("counting a process that this user may not trace needs {GRANT}")
}

pub fn no_descriptors() -> String {
    "funcmon's quarter of the descriptor limit is used up; raise it with `ulimit -n`".into()
}

fn no_perf(error: &io::Error) -> String {
    match error.raw_os_error().unwrap_or(0) {
        libc::EACCES => format!("perf is denied; grant {GRANT} or run `sysctl kernel.perf_event_paranoid=2`"),
        libc::EPERM => format!("perf is denied, probably by a seccomp profile; grant {GRANT}"),
        libc::EMFILE | libc::ENFILE => no_descriptors(),
        _ => format!(
            "this kernel or sandbox has no perf events ({error}); run on one that allows perf_event_open"
        ),
    }
}
