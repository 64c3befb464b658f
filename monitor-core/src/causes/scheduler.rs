//! What the kernel has done to one thread: its switches, its time off the core, and its usage.
//!
//! The switch ring tells most of it. Without one, or when it overflows, `getrusage` and the CPU clock do.

use super::switches::{self, Switches};
use crate::clock::raw_ns;
use crate::sys::kernel_file::KernelFile;
use crate::sys::perf_page::Ring;
use crate::sys::usage::{Usage, thread_cpu_ns};

/// The CPU clock leaves out time that a hypervisor stole, so it is tied to the raw clock this often.
const ANCHOR_EVERY_NS: u64 = 10_000_000;

/// How the thread spent one interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct SchedInterval {
    pub length_ns: u64,
    /// Ready to run, with no core.
    pub waiting_ns: u64,
    pub asleep_ns: u64,
    pub switches: u64,
    /// None where the ring did not see every switch.
    pub migrations: Option<u32>,
    /// Bytes went to or from storage.
    pub used_storage: bool,
    pub triggered: bool,
}

pub struct Scheduler {
    pub usage: Usage,
    /// False where `getrusage` cannot tell whether the thread was switched out.
    keeps_usage: bool,
    switches: u64,
    run_delay: Option<RunDelay>,
    anchor: CpuAnchor,
}

#[derive(Clone, Copy, Default)]
struct CpuAnchor {
    at_ns: u64,
    cpu_ns: u64,
    /// The time off the core that has been charged since.
    off_ns: u64,
}

impl CpuAnchor {
    fn now() -> Self {
        Self { at_ns: raw_ns(), cpu_ns: thread_cpu_ns(), off_ns: 0 }
    }
}

impl Scheduler {
    pub fn new(ring: Option<&Ring>, keeps_usage: bool) -> Self {
        let usage = Usage::of_thread();
        ring.map(|ring| switches::drain(ring, u64::MAX));
        Self { usage, keeps_usage, switches: usage.switches(), run_delay: None, anchor: CpuAnchor::now() }
    }

    /// From now on, tells the wait for a core after a wake-up from the sleep before it. False if it cannot.
    pub fn track_run_delay(&mut self, tid: u32) -> bool {
        self.run_delay = self.run_delay.take().or_else(|| RunDelay::open(tid));
        self.run_delay.is_some()
    }

    /// The interval that ends at `now_ns`. It makes the system calls that it needs.
    pub fn advance(&mut self, ring: Option<&Ring>, length_ns: u64, now_ns: u64) -> SchedInterval {
        let seen = ring.map(|ring| switches::drain(ring, now_ns));
        let before = std::mem::replace(&mut self.usage, Usage::of_thread());
        let unseen = self.usage.switches().saturating_sub(self.switches + seen.map_or(0, |seen| seen.count));
        // A switch since the drain is in the ring. One that is not shows that the job has disabled perf events.
        let is_whole = |seen: &Switches| {
            !seen.overflowed && (unseen == 0 || ring.is_some_and(|ring| ring.unread_bytes() > 0))
        };
        let whole = seen.filter(is_whole);
        let mut seen = seen.unwrap_or_default();
        if whole.is_none() {
            seen.count += unseen;
        }
        let needs_clock = whole.is_none() && (seen.count > 0 || !self.keeps_usage);
        if needs_clock {
            let old = std::mem::replace(&mut self.anchor, CpuAnchor::now());
            let running_ns = self.anchor.cpu_ns.saturating_sub(old.cpu_ns);
            seen.off_ns = (self.anchor.at_ns - old.at_ns).saturating_sub(running_ns + old.off_ns);
            if self.keeps_usage && self.usage.sleeps == before.sleeps {
                seen.preempted_ns = seen.off_ns;
            }
        }
        let delay_ns = if seen.count > 0 { self.read_run_delay() } else { 0 };
        let mut interval = self.split(seen, length_ns, delay_ns);
        if !needs_clock {
            self.anchor.off_ns += seen.off_ns;
            if now_ns > self.anchor.at_ns + ANCHOR_EVERY_NS {
                self.anchor = CpuAnchor::now();
            }
        }
        interval.migrations = whole.map(|seen| seen.migrations).or((seen.count == 0).then_some(0));
        interval.used_storage = (before.read_bytes, before.written_bytes, before.major_faults)
            != (self.usage.read_bytes, self.usage.written_bytes, self.usage.major_faults);
        interval
    }

    /// The short interval since [`Self::advance`], from the ring alone. A further system call could be
    /// switched out in its turn.
    pub fn catch_up(&mut self, ring: &Ring, length_ns: u64, now_ns: u64) -> SchedInterval {
        let seen = switches::drain(ring, now_ns);
        self.anchor.off_ns += seen.off_ns;
        if let Some(run_delay) = &mut self.run_delay {
            run_delay.total_ns += seen.preempted_ns;
        }
        self.split(seen, length_ns, 0)
    }

    fn split(&mut self, seen: Switches, length_ns: u64, delay_ns: u64) -> SchedInterval {
        self.switches += seen.count;
        let off_ns = seen.off_ns.min(length_ns);
        let waiting_ns = delay_ns.max(seen.preempted_ns).min(off_ns);
        SchedInterval {
            length_ns,
            waiting_ns,
            asleep_ns: off_ns - waiting_ns,
            switches: seen.count,
            migrations: Some(seen.migrations),
            used_storage: false,
            triggered: seen.triggered || seen.overflowed,
        }
    }

    fn read_run_delay(&mut self) -> u64 {
        let Some(run_delay) = &mut self.run_delay else { return 0 };
        let total_ns = RunDelay::read(&run_delay.file).or_else(|| {
            // The job has closed the file.
            run_delay.file = RunDelay::open(run_delay.tid)?.file;
            RunDelay::read(&run_delay.file)
        });
        let Some(total_ns) = total_ns else {
            self.run_delay = None;
            return 0;
        };
        total_ns.saturating_sub(std::mem::replace(&mut run_delay.total_ns, total_ns))
    }
}

/// The time that a thread has spent waiting for a core, from `schedstat`.
pub struct RunDelay {
    tid: u32,
    file: KernelFile,
    total_ns: u64,
}

impl RunDelay {
    pub fn open(tid: u32) -> Option<Self> {
        let file = KernelFile::of_thread(tid, "schedstat").ok()?;
        Some(Self { tid, total_ns: Self::read(&file)?, file })
    }

    fn read(file: &KernelFile) -> Option<u64> {
        let mut buffer = [0; 64];
        let mut fields = file.read_text(&mut buffer)?.split_ascii_whitespace().skip(1);
        let delay_ns = fields.next()?.parse().ok()?;
        // A kernel that keeps no such figures says that the thread never ran.
        (fields.next()? != "0").then_some(delay_ns)
    }
}
