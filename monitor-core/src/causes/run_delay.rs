//! The time that a thread has spent waiting for a core, from its `schedstat`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys::kernel_file::KernelFile;
use crate::sys::usage::Usage;

/// A thread that has slept no more often, and was never preempted, has only just started.
const YOUNG_SLEEPS: u64 = 8;
/// Less time off the core is not worth opening the file for.
const NOTABLE_OFF_NS: u64 = 200_000;
/// A young thread that has waited this long shows that cores are short.
const CROWDED_DELAY_NS: u64 = 1_000_000;
const CROWDED_FOR_NS: u64 = 10_000_000_000;

/// Until then, even young threads open the file at once. A plain time that publishes nothing.
static CROWDED_UNTIL_NS: AtomicU64 = AtomicU64::new(0);

pub struct RunDelay {
    tid: u32,
    /// `None` until it is needed.
    file: Option<KernelFile>,
    total_ns: u64,
    unread_off_ns: u64,
}

impl RunDelay {
    pub fn open(tid: u32) -> Option<Self> {
        let file = KernelFile::of_thread(tid, "schedstat").ok()?;
        Some(Self { tid, total_ns: read_total_ns(&file)?, file: Some(file), unread_off_ns: 0 })
    }

    /// The file costs more than all else of a thread's set-up, and a server may start a thread for each request.
    /// So a young thread opens it only once it has been off its core, and is taken not to have waited before.
    pub fn open_unless_young(tid: u32, usage: &Usage, now_ns: u64) -> Option<Self> {
        if usage.sleeps > YOUNG_SLEEPS || usage.preemptions > 0 || now_ns < CROWDED_UNTIL_NS.load(Relaxed) {
            return Self::open(tid);
        }
        Some(Self { tid, file: None, total_ns: 0, unread_off_ns: 0 })
    }

    /// Its growth, after `off_ns` more off the core. `None` if it can no longer be read.
    pub fn growth_ns(&mut self, off_ns: u64, now_ns: u64) -> Option<u64> {
        self.unread_off_ns += off_ns;
        let was_open = self.file.is_some();
        if !was_open && self.unread_off_ns < NOTABLE_OFF_NS {
            return Some(0);
        }
        let before_ns = self.total_ns;
        match self.file.as_ref().and_then(read_total_ns) {
            Some(total_ns) => self.total_ns = total_ns,
            // The job may have closed it.
            None => *self = Self::open(self.tid)?,
        }
        if !was_open && self.total_ns >= CROWDED_DELAY_NS {
            CROWDED_UNTIL_NS.store(now_ns + CROWDED_FOR_NS, Relaxed);
        }
        Some(self.total_ns.saturating_sub(before_ns))
    }

    /// Leaves out a wait that is known in another way.
    pub fn skip(&mut self, delay_ns: u64) {
        self.total_ns += delay_ns;
    }
}

fn read_total_ns(file: &KernelFile) -> Option<u64> {
    let mut buffer = [0; 64];
    let mut fields = file.read_text(&mut buffer)?.split_ascii_whitespace().skip(1);
    let delay_ns = fields.next()?.parse().ok()?;
    // A kernel that keeps no such figures says that the thread never ran.
    (fields.next()? != "0").then_some(delay_ns)
}
