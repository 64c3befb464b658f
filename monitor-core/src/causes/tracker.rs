//! Keeps one thread's accounts up to date, with no system call while nothing happens to the thread.
//!
//! The accounts hold for as long as the ring stays empty: a switch writes to the ring, and so does the first
//! page fault once the trigger is armed. The trigger misses what the kernel does inside a system call on the
//! thread's behalf (all faults there, without privilege), so it is trusted only between regions that follow
//! one another too closely for much of that to fit in between.

use std::cell::{Cell, Ref, RefCell};
use std::mem::ManuallyDrop;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::accounts::{Activity, PartLimits, TimeAccounts};
use super::sampler::{ProcessSampler, ThreadSampler};
use super::scheduler::{SchedInterval, Scheduler};
use crate::clock::raw_ns;
use crate::sys::descriptor::Descriptor;
use crate::sys::perf::{FaultTrigger, Modes, open_switch_ring};
use crate::sys::perf_page::Ring;
use crate::sys::process::forks;
use crate::sys::usage::thread_id;

/// About a dozen page faults fit in this time, and a `getrusage` takes a few percent of it.
const LONGEST_GAP_NS: u64 = 20_000;
/// What the trigger misses in many short gaps must not pile up.
const LONGEST_TRUST_NS: u64 = 1_000_000;
/// A fault that fires it costs some 15 µs, so the trigger is armed only after this many quiet entries in a row.
const QUIET_ENTRIES: u32 = 256;
/// Trusting the trigger again costs a system call, which a lone inner region would not repay.
const QUIET_ENTRIES_AFTER_GAP: u32 = 2;
/// A ring holds no descriptor, but this ties the number of rings, which are locked memory, to the allowance.
const DESCRIPTORS_FOR_RING: usize = 2;

thread_local! {
    /// It has no destructor: registering one takes the dynamic loader's lock, which a hook must never wait for.
    static CURRENT: RefCell<ManuallyDrop<Weak<Tracker>>> = const { RefCell::new(ManuallyDrop::new(Weak::new())) };
}

/// A thread has one, which its meters and the hooks share.
pub struct Tracker {
    ring: Option<Ring>,
    /// Changes whenever the accounts do. It is never 0.
    version: Cell<u64>,
    /// The accounts hold until then, if the ring stays empty.
    holds_until_ns: Cell<u64>,
    trusted_until_ns: Cell<u64>,
    forks: u32,
    state: RefCell<TrackerState>,
}

struct TrackerState {
    accounts: TimeAccounts,
    scheduler: Scheduler,
    trigger: Option<FaultTrigger>,
    armed: bool,
    quiet_entries: u32,
    /// Only where calls are split into parts.
    sampler: Option<ThreadSampler>,
    spun_ns: u64,
}

impl Tracker {
    /// The calling thread's tracker. A new one opens its ring in `modes`, if there are any.
    pub fn of_this_thread(modes: Option<Modes>, keeps_usage: bool) -> Rc<Self> {
        Self::current().unwrap_or_else(|| {
            let tracker = Rc::new(Self::open(modes, keeps_usage));
            set_current(Rc::downgrade(&tracker));
            tracker
        })
    }

    pub fn current() -> Option<Rc<Self>> {
        let tracker = CURRENT.with(|current| current.try_borrow().ok()?.upgrade())?;
        (tracker.forks == forks()).then_some(tracker)
    }

    fn open(modes: Option<Modes>, keeps_usage: bool) -> Self {
        let modes = modes.filter(|_| Descriptor::available() >= DESCRIPTORS_FOR_RING);
        let (ring, trigger) = modes.and_then(|modes| open_switch_ring(modes).ok()).unzip();
        let scheduler = Scheduler::new(ring.as_ref(), keeps_usage);
        let mut accounts = TimeAccounts::default();
        (accounts.at_ns, accounts.usage) = (raw_ns(), scheduler.usage);
        let trigger = trigger.flatten();
        let state = TrackerState {
            accounts,
            scheduler,
            trigger,
            armed: false,
            quiet_entries: 0,
            sampler: None,
            spun_ns: 0,
        };
        let (holds_until_ns, trusted_until_ns) = Default::default();
        Self {
            ring,
            version: 1.into(),
            holds_until_ns,
            trusted_until_ns,
            forks: forks(),
            state: state.into(),
        }
    }

    /// Begins to tell the parts apart. False if the wait for a core after a wake-up will read as sleep.
    pub fn split_into_parts(&self, process: &Arc<ProcessSampler>, activity: Activity) -> bool {
        let state = &mut *self.state.borrow_mut();
        state.accounts.activity = activity;
        state.sampler.get_or_insert_with(|| ThreadSampler::new(process, thread_id(), raw_ns()));
        state.scheduler.track_run_delay(thread_id())
    }

    pub fn has_ring(&self) -> bool {
        self.ring.is_some()
    }

    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.get()
    }

    #[inline(always)]
    pub fn accounts(&self) -> Ref<'_, TimeAccounts> {
        Ref::map(self.state.borrow(), |state| &state.accounts)
    }

    /// Whether the thread has only run on since the accounts were last charged.
    #[inline(always)]
    pub fn holds_at(&self, now_ns: u64) -> bool {
        let holds = now_ns < self.holds_until_ns.get() && self.ring_is_empty();
        if holds {
            self.hold_from(now_ns);
        }
        holds
    }

    /// Charges everything up to a region's end.
    pub fn update(&self, end_ns: u64) {
        self.advance(&mut self.state.borrow_mut(), end_ns);
    }

    /// Charges everything up to a region's entry.
    pub fn update_for_entry(&self, now_ns: u64) {
        let state = &mut *self.state.borrow_mut();
        let last_seen_ns = state.accounts.at_ns.max(self.holds_until_ns.get().saturating_sub(LONGEST_GAP_NS));
        self.advance(state, now_ns);
        let trusted = state.count_entry(now_ns.saturating_sub(last_seen_ns));
        self.trusted_until_ns.set(if trusted { now_ns + LONGEST_TRUST_NS } else { 0 });
    }

    /// Keeps a switch during the entry's own work, which began at `entry_ns`, out of the region.
    #[inline]
    pub fn catch_up(&self, entry_ns: u64, start_ns: u64) {
        match &self.ring {
            Some(ring) if ring.unread_bytes() > 0 => {
                let state = &mut *self.state.borrow_mut();
                let length_ns = start_ns.saturating_sub(state.accounts.at_ns);
                let interval = state.scheduler.catch_up(ring, length_ns, start_ns);
                self.charge(state, &interval);
            }
            None if start_ns > entry_ns + LONGEST_GAP_NS => self.update(start_ns),
            _ => {}
        }
        self.hold_from(start_ns);
    }

    pub(super) fn change_activity(&self, activity: Activity, now_ns: u64) {
        let Ok(mut state) = self.state.try_borrow_mut() else { return };
        if state.sampler.is_none() {
            return;
        }
        if self.ring_is_empty() {
            let length_ns = now_ns.saturating_sub(state.accounts.at_ns);
            self.charge(&mut state, &SchedInterval { length_ns, migrations: Some(0), ..Default::default() });
        } else {
            self.advance(&mut state, now_ns);
        }
        if let (Some(generation), None) = (activity.collecting, state.accounts.activity.collecting) {
            state.accounts.note_collection(generation, None);
        }
        if let Some(sampler) = state.sampler.as_mut().filter(|_| activity.waiting_for_device) {
            sampler.note_device_use();
        }
        state.accounts.activity = activity;
    }

    pub(super) fn add_spin(&self, length_ns: u64) {
        if let Ok(mut state) = self.state.try_borrow_mut() {
            state.spun_ns += length_ns;
            self.holds_until_ns.set(0);
        }
    }

    #[inline(always)]
    fn ring_is_empty(&self) -> bool {
        self.ring.as_ref().is_some_and(|ring| ring.unread_bytes() == 0)
    }

    #[inline(always)]
    fn hold_from(&self, now_ns: u64) {
        self.holds_until_ns.set((now_ns + LONGEST_GAP_NS).min(self.trusted_until_ns.get()));
    }

    fn advance(&self, state: &mut TrackerState, now_ns: u64) {
        let length_ns = now_ns.saturating_sub(state.accounts.at_ns);
        let interval = state.scheduler.advance(self.ring.as_ref(), length_ns, now_ns);
        if interval.used_storage || state.scheduler.usage.faults() != state.accounts.usage.faults() {
            state.quiet_entries = 0;
        }
        state.accounts.usage = state.scheduler.usage;
        self.charge(state, &interval);
    }

    fn charge(&self, state: &mut TrackerState, interval: &SchedInterval) {
        let limits = state.sampler.as_mut().map(|sampler| sampler.observe(interval, &mut state.accounts));
        let spun_ns = std::mem::take(&mut state.spun_ns);
        state.accounts.charge(interval, &PartLimits { spun_ns, ..limits.unwrap_or_default() });
        self.version.set(self.version.get() + 1);
        if interval.triggered {
            (state.armed, state.quiet_entries) = (false, 0);
        }
        if state.quiet_entries < QUIET_ENTRIES {
            self.trusted_until_ns.set(0);
            self.holds_until_ns.set(0);
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if self.forks == forks() {
            set_current(Weak::new());
        }
    }
}

fn set_current(tracker: Weak<Tracker>) {
    drop(ManuallyDrop::into_inner(CURRENT.replace(ManuallyDrop::new(tracker))));
}

impl TrackerState {
    /// Counts an entry that needed a system call. True if the next ones can do without.
    fn count_entry(&mut self, gap_ns: u64) -> bool {
        self.quiet_entries = match gap_ns {
            ..LONGEST_GAP_NS => QUIET_ENTRIES.min(self.quiet_entries + 1),
            _ => self.quiet_entries.min(QUIET_ENTRIES - QUIET_ENTRIES_AFTER_GAP),
        };
        if self.quiet_entries < QUIET_ENTRIES {
            return false;
        }
        // The job may have closed the trigger in a gap.
        self.trigger.take_if(|trigger| !if self.armed { trigger.is_open() } else { trigger.arm() });
        self.armed = self.trigger.is_some();
        self.armed
    }
}
