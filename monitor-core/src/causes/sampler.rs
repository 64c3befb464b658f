//! What the background thread samples for the whole process, and one thread's view of it.

use std::sync::{Arc, Mutex, Weak};

use super::accounts::{PartLimits, TimeAccounts};
use super::fault_cost::FaultCost;
use super::quota::Throttling;
use super::scheduler::SchedInterval;
use super::shared_waits::{self, GENERATIONS};
use super::sleeps::{SleepSampler, SleepTracker};
use crate::clock::raw_ns;
use crate::locks::unpoisoned;
use crate::sys::leaked::Leaked;

/// Shorter waits for a core are not worth reading the cgroup for.
const NOTABLE_WAIT_NS: u64 = 200_000;

static CURRENT: Leaked<Mutex<Weak<ProcessSampler>>> = Leaked::empty();

/// A process has one, for as long as any plan splits calls into parts.
pub struct ProcessSampler {
    pub throttling: Throttling,
    pub fault_cost: FaultCost,
    sleeps: SleepSampler,
}

impl ProcessSampler {
    pub fn of_this_process() -> Arc<Self> {
        let mut current = unpoisoned(CURRENT.get_or_init(Mutex::default));
        current.upgrade().unwrap_or_else(|| {
            let sampler = Arc::new(Self {
                throttling: Throttling::find("/proc/self".into()),
                fault_cost: FaultCost::new(),
                sleeps: SleepSampler::default(),
            });
            *current = Arc::downgrade(&sampler);
            sampler
        })
    }

    pub fn poll(&self) {
        let now_ns = raw_ns();
        self.throttling.poll(now_ns);
        self.fault_cost.poll();
        self.sleeps.poll(now_ns);
    }
}

/// Async-signal-safe.
pub fn after_fork_in_child() {
    CURRENT.clear();
}

/// Tells what went on around one thread during each of its intervals.
pub struct ThreadSampler {
    sampler: Arc<ProcessSampler>,
    sleeps: SleepTracker,
    tid: u32,
    is_main: bool,
    uses_device: bool,
    /// The process's totals when the interval began.
    throttled_ns: u64,
    collected_ns: [u64; GENERATIONS],
    autograd_waited_ns: u64,
}

impl ThreadSampler {
    pub fn new(sampler: &Arc<ProcessSampler>, tid: u32, now_ns: u64) -> Self {
        Self {
            sampler: sampler.clone(),
            sleeps: sampler.sleeps.add_thread(tid, now_ns),
            tid,
            is_main: tid == std::process::id(),
            uses_device: false,
            throttled_ns: sampler.throttling.total_ns(),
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

    /// Looks at the interval that is about to be charged to `accounts`, and notes the evidence there.
    pub fn observe(&mut self, interval: &SchedInterval, accounts: &mut TimeAccounts) -> PartLimits {
        let now_ns = accounts.at_ns + interval.length_ns;
        if interval.waiting_ns >= NOTABLE_WAIT_NS {
            self.sampler.throttling.look(now_ns, interval.waiting_ns);
        }
        let growth = |seen: &mut u64, total: u64| total.saturating_sub(std::mem::replace(seen, total));
        let mut limits = PartLimits {
            throttled_ns: growth(&mut self.throttled_ns, self.sampler.throttling.total_ns()),
            autograd_wait_ns: growth(&mut self.autograd_waited_ns, shared_waits::autograd_waited_ns()),
            storage_wait_ns: self.sleeps.storage_wait_ns(interval, now_ns),
            ..PartLimits::default()
        };
        // This very bookkeeping may have been throttled, after the interval's end. That is the next one's.
        if limits.throttled_ns > interval.waiting_ns {
            let overtime_ns = raw_ns().saturating_sub(now_ns);
            self.throttled_ns -= overtime_ns.min(limits.throttled_ns - interval.waiting_ns);
        }
        let awake_at_ns = now_ns - interval.waiting_ns;
        if limits.autograd_wait_ns > 0
            && !shared_waits::is_in_backward(self.uses_device, self.is_main, awake_at_ns)
        {
            limits.autograd_wait_ns = 0;
        }
        for (generation, seen_ns) in (0..).zip(&mut self.collected_ns) {
            let collected_ns = growth(seen_ns, shared_waits::collected_ns(generation, now_ns));
            limits.collection_ns += collected_ns;
            if accounts.activity.waiting_for_gil && collected_ns.min(interval.asleep_ns) > 0 {
                let elsewhere = Some(shared_waits::collector(generation)).filter(|tid| *tid != self.tid);
                accounts.note_collection(generation, elsewhere);
            }
        }
        accounts.grown_pages = self.sampler.fault_cost.grown_pages();
        limits
    }
}
