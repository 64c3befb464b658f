//! What the background thread watches for the whole process, and one thread's view of it.

use std::sync::{Arc, Mutex, Weak};

use super::fault_cost::FaultCost;
use super::ledger::{Circumstances, Ledger};
use super::quota::Throttling;
use super::scheduler::Stretch;
use super::shared_waits::{self, GENERATIONS};
use super::sleeps::{SleepSampler, Sleeper};
use crate::clock::raw_ns;
use crate::locks::unpoisoned;
use crate::sys::leaked::Leaked;

/// Shorter waits for a core are not worth reading the cgroup for.
const NOTABLE_WAIT_NS: u64 = 200_000;

static CURRENT: Leaked<Mutex<Weak<Watch>>> = Leaked::empty();

/// A process has one, for as long as any plan splits calls into parts.
pub struct Watch {
    pub throttling: Throttling,
    pub fault_cost: FaultCost,
    sleeps: SleepSampler,
}

impl Watch {
    pub fn of_this_process() -> Arc<Self> {
        let mut current = unpoisoned(CURRENT.get_or_init(Mutex::default));
        current.upgrade().unwrap_or_else(|| {
            let watch = Arc::new(Self {
                throttling: Throttling::find("/proc/self".into()),
                fault_cost: FaultCost::new(),
                sleeps: SleepSampler::default(),
            });
            *current = Arc::downgrade(&watch);
            watch
        })
    }

    pub fn patrol(&self) {
        let now_ns = raw_ns();
        self.throttling.patrol(now_ns);
        self.fault_cost.patrol();
        self.sleeps.patrol(now_ns);
    }
}

/// Async-signal-safe.
pub fn after_fork_in_child() {
    CURRENT.clear();
}

/// Tells what went on around one thread during each of its stretches.
pub struct Lookout {
    watch: Arc<Watch>,
    sleeper: Sleeper,
    tid: u32,
    is_main: bool,
    uses_device: bool,
    /// The process's totals when the stretch began.
    throttled_ns: u64,
    collected_ns: [u64; GENERATIONS],
    autograd_waited_ns: u64,
}

impl Lookout {
    pub fn new(watch: &Arc<Watch>, tid: u32, now_ns: u64) -> Self {
        Self {
            watch: watch.clone(),
            sleeper: watch.sleeps.enrol(tid, now_ns),
            tid,
            is_main: tid == std::process::id(),
            uses_device: false,
            throttled_ns: watch.throttling.total_ns(),
            collected_ns: std::array::from_fn(|generation| {
                shared_waits::collected_ns(generation as u8, now_ns)
            }),
            autograd_waited_ns: shared_waits::autograd_waited_ns(),
        }
    }

    pub fn note_device_use(&mut self) {
        if !std::mem::replace(&mut self.uses_device, true) {
            shared_waits::note_device_user();
        }
    }

    /// Looks at the stretch that `ledger` is about to book, and notes the evidence there.
    pub fn observe(&mut self, stretch: &Stretch, ledger: &mut Ledger) -> Circumstances {
        let now_ns = ledger.at_ns + stretch.length_ns;
        if stretch.waiting_ns >= NOTABLE_WAIT_NS {
            self.watch.throttling.look(now_ns, stretch.waiting_ns);
        }
        let growth = |seen: &mut u64, total: u64| total.saturating_sub(std::mem::replace(seen, total));
        let mut around = Circumstances {
            throttled_ns: growth(&mut self.throttled_ns, self.watch.throttling.total_ns()),
            autograd_wait_ns: growth(&mut self.autograd_waited_ns, shared_waits::autograd_waited_ns()),
            storage_wait_ns: self.sleeper.storage_wait_ns(stretch, now_ns),
            ..Circumstances::default()
        };
        // This very bookkeeping may have been throttled, after the stretch's end. That is the next one's.
        if around.throttled_ns > stretch.waiting_ns {
            let overtime_ns = raw_ns().saturating_sub(now_ns);
            self.throttled_ns -= overtime_ns.min(around.throttled_ns - stretch.waiting_ns);
        }
        let awake_at_ns = now_ns - stretch.waiting_ns;
        if around.autograd_wait_ns > 0
            && !shared_waits::is_in_backward(self.uses_device, self.is_main, awake_at_ns)
        {
            around.autograd_wait_ns = 0;
        }
        for (generation, seen_ns) in (0..).zip(&mut self.collected_ns) {
            let collected_ns = growth(seen_ns, shared_waits::collected_ns(generation, now_ns));
            around.collection_ns += collected_ns;
            if ledger.activity.waiting_for_gil && collected_ns.min(stretch.asleep_ns) > 0 {
                let elsewhere = Some(shared_waits::collector(generation)).filter(|tid| *tid != self.tid);
                ledger.note_collection(generation, elsewhere);
            }
        }
        ledger.grown_pages = self.watch.fault_cost.grown_pages();
        around
    }
}
