//! What the sampler's thread reads for the whole process, and one thread's view of it.

use std::sync::{Arc, Mutex, Weak};

use super::accounts::{PartLimits, TimeAccounts};
use super::fault_cost::FaultCost;
use super::gil::GilWaits;
use super::quota::Throttling;
use super::scheduler::SchedInterval;
use super::shared_waits;
use super::sleeps::SleepTracker;
use super::thread_view::ThreadView;
use crate::clock::raw_ns;
use crate::locks::unpoisoned;
use crate::sys::leaked::Leaked;
use crate::sys::process::is_main_thread;

static CURRENT: Leaked<Mutex<Weak<ProcessSampler>>> = Leaked::empty();

/// A process has one, for as long as any plan splits calls into parts.
pub struct ProcessSampler {
    pub throttling: Throttling,
    pub fault_cost: FaultCost,
}

impl ProcessSampler {
    pub fn of_this_process() -> Arc<Self> {
        let mut current = unpoisoned(CURRENT.get_or_init(Mutex::default));
        current.upgrade().unwrap_or_else(|| {
            let sampler = Arc::new(Self {
                throttling: Throttling::find("/proc/self".into()),
                fault_cost: FaultCost::new(),
            });
            *current = Arc::downgrade(&sampler);
            sampler
        })
    }

    /// Reads what changes only while the process works.
    pub fn poll(&self, now_ns: u64) {
        self.throttling.poll(now_ns);
        self.fault_cost.poll(now_ns);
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
    uses_device: bool,
    /// The process's totals when the interval began.
    throttled_ns: u64,
    autograd_waited_ns: u64,
}

impl ThreadSampler {
    pub fn new(sampler: &Arc<ProcessSampler>, tid: u32, view: &Arc<ThreadView>) -> Self {
        Self {
            sampler: sampler.clone(),
            sleeps: SleepTracker::new(view),
            tid,
            uses_device: false,
            throttled_ns: sampler.throttling.total_ns(),
            autograd_waited_ns: shared_waits::autograd_waited_ns(),
        }
    }

    pub fn note_device_use(&mut self) {
        if !std::mem::replace(&mut self.uses_device, true) {
            shared_waits::note_device_user();
        }
    }

    /// Looks at the interval that is about to be charged to `accounts`, and notes the evidence there.
    pub fn observe(
        &mut self,
        interval: &SchedInterval,
        gil: &GilWaits,
        accounts: &mut TimeAccounts,
    ) -> PartLimits {
        let now_ns = accounts.at_ns + interval.length_ns;
        self.sampler.throttling.look(now_ns, interval.waiting_ns);
        let growth = |seen: &mut u64, total: u64| total.saturating_sub(std::mem::replace(seen, total));
        let mut limits = PartLimits {
            throttled_ns: growth(&mut self.throttled_ns, self.sampler.throttling.total_ns()),
            autograd_wait_ns: growth(&mut self.autograd_waited_ns, shared_waits::autograd_waited_ns()),
            storage_wait_ns: self.sleeps.storage_wait_ns(interval, now_ns),
            gil_ns: gil.length_ns,
            collection_ns: gil.collected_ns.iter().sum(),
            spun_ns: 0,
        };
        // This very bookkeeping may have been throttled, after the interval's end. That is the next one's.
        if limits.throttled_ns > interval.waiting_ns {
            let overtime_ns = raw_ns().saturating_sub(now_ns);
            self.throttled_ns -= overtime_ns.min(limits.throttled_ns - interval.waiting_ns);
        }
        let awake_at_ns = now_ns - interval.waiting_ns;
        if limits.autograd_wait_ns > 0
            && !shared_waits::is_in_backward(self.uses_device, is_main_thread(self.tid), awake_at_ns)
        {
            limits.autograd_wait_ns = 0;
        }
        for generation in (0..).zip(gil.collected_ns).filter_map(|(index, ns)| (ns > 0).then_some(index)) {
            accounts
                .note_collection(generation, Some(gil.collectors[generation]).filter(|tid| *tid != self.tid));
        }
        accounts.grown_pages = self.sampler.fault_cost.grown_pages();
        limits
    }
}
