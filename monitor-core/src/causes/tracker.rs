//! Keeps one thread's ledger up to date, with no system call while nothing happens to the thread.
//!
//! The ledger holds for as long as the ring stays empty: a switch writes to the ring, and so does the first
//! page fault once the tripwire is armed. The wire misses what the kernel does inside a system call on the
//! thread's behalf (all faults there, without privilege), so it is trusted only between regions that follow
//! one another too closely for much of that to fit in between.

use std::cell::{Cell, Ref, RefCell};
use std::mem::ManuallyDrop;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::ledger::{Activity, Circumstances, Ledger};
use super::scheduler::{Scheduler, Stretch};
use super::waits;
use super::watch::{Lookout, Watch};
use crate::clock::raw_ns;
use crate::sys::descriptor::Descriptor;
use crate::sys::perf::{Modes, Tripwire, open_switch_ring};
use crate::sys::perf_page::Ring;
use crate::sys::process::forks;
use crate::sys::usage::thread_id;

/// About a dozen page faults fit in this time, and a `getrusage` takes a few percent of it.
const LONGEST_GAP_NS: u64 = 20_000;
/// What the wire misses in many short gaps must not pile up.
const LONGEST_TRUST_NS: u64 = 1_000_000;
/// A trip costs some 15 µs, so the wire is armed only after this many quiet entries in close succession.
const QUIET_ENTRIES: u32 = 256;
/// Trusting the wire again costs a system call, which a lone inner region would not repay.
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
    /// Changes whenever the ledger does. It is never 0.
    version: Cell<u64>,
    /// The ledger holds until then, if the ring stays empty.
    holds_until_ns: Cell<u64>,
    trusted_until_ns: Cell<u64>,
    forks: u32,
    books: RefCell<Books>,
}

struct Books {
    tid: u32,
    ledger: Ledger,
    scheduler: Scheduler,
    wire: Option<Tripwire>,
    armed: bool,
    quiet_entries: u32,
    /// Only where calls are split into parts.
    lookout: Option<Lookout>,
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
        let (ring, wire) = modes.and_then(|modes| open_switch_ring(modes).ok()).unzip();
        let scheduler = Scheduler::new(ring.as_ref(), keeps_usage);
        let mut ledger = Ledger::default();
        (ledger.at_ns, ledger.usage) = (raw_ns(), scheduler.usage);
        let (tid, wire) = (thread_id(), wire.flatten());
        let books =
            Books { tid, ledger, scheduler, wire, armed: false, quiet_entries: 0, lookout: None, spun_ns: 0 };
        Self {
            ring,
            version: 1.into(),
            holds_until_ns: 0.into(),
            trusted_until_ns: 0.into(),
            forks: forks(),
            books: books.into(),
        }
    }

    /// Begins to tell the parts apart. False if the wait for a core after a wake-up will read as sleep.
    pub fn split_into_parts(&self, watch: &Arc<Watch>) -> bool {
        let books = &mut *self.books.borrow_mut();
        books.ledger.activity = waits::activity();
        books.lookout.get_or_insert_with(|| Lookout::new(watch, books.tid, raw_ns()));
        books.scheduler.watch_run_delay(books.tid)
    }

    pub fn has_ring(&self) -> bool {
        self.ring.is_some()
    }

    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.get()
    }

    #[inline(always)]
    pub fn ledger(&self) -> Ref<'_, Ledger> {
        Ref::map(self.books.borrow(), |books| &books.ledger)
    }

    /// Whether the thread has only run on since the ledger was last booked.
    #[inline(always)]
    pub fn holds_at(&self, now_ns: u64) -> bool {
        let holds = now_ns < self.holds_until_ns.get() && self.ring_is_empty();
        if holds {
            self.hold_from(now_ns);
        }
        holds
    }

    /// Books everything up to a region's end.
    pub fn settle(&self, end_ns: u64) {
        self.advance(&mut self.books.borrow_mut(), end_ns);
    }

    /// Books everything up to a region's entry.
    pub fn settle_for_entry(&self, now_ns: u64) {
        let books = &mut *self.books.borrow_mut();
        let last_seen_ns = books.ledger.at_ns.max(self.holds_until_ns.get().saturating_sub(LONGEST_GAP_NS));
        self.advance(books, now_ns);
        let trusted = books.count_entry(now_ns.saturating_sub(last_seen_ns));
        self.trusted_until_ns.set(if trusted { now_ns + LONGEST_TRUST_NS } else { 0 });
    }

    /// Keeps a switch during the entry's own work, which began at `entry_ns`, out of the region.
    #[inline]
    pub fn catch_up(&self, entry_ns: u64, start_ns: u64) {
        match &self.ring {
            Some(ring) if ring.unread_bytes() > 0 => {
                let books = &mut *self.books.borrow_mut();
                let length_ns = start_ns.saturating_sub(books.ledger.at_ns);
                let stretch = books.scheduler.catch_up(ring, length_ns, start_ns);
                self.book(books, &stretch);
            }
            None if start_ns > entry_ns + LONGEST_GAP_NS => self.settle(start_ns),
            _ => {}
        }
        self.hold_from(start_ns);
    }

    pub(super) fn change_activity(&self, activity: Activity, now_ns: u64) {
        let Ok(mut books) = self.books.try_borrow_mut() else { return };
        if books.lookout.is_none() {
            return;
        }
        if self.ring_is_empty() {
            let length_ns = now_ns.saturating_sub(books.ledger.at_ns);
            self.book(&mut books, &Stretch { length_ns, migrations: Some(0), ..Stretch::default() });
        } else {
            self.advance(&mut books, now_ns);
        }
        if let (Some(generation), None) = (activity.collecting, books.ledger.activity.collecting) {
            books.ledger.note_collection(generation, None);
        }
        if let Some(lookout) = books.lookout.as_mut().filter(|_| activity.waiting_for_device) {
            lookout.note_device_use();
        }
        books.ledger.activity = activity;
    }

    pub(super) fn add_spin(&self, length_ns: u64) {
        if let Ok(mut books) = self.books.try_borrow_mut() {
            books.spun_ns += length_ns;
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

    fn advance(&self, books: &mut Books, now_ns: u64) {
        let length_ns = now_ns.saturating_sub(books.ledger.at_ns);
        let stretch = books.scheduler.advance(self.ring.as_ref(), length_ns, now_ns);
        if stretch.used_storage || books.scheduler.usage.faults() != books.ledger.usage.faults() {
            books.quiet_entries = 0;
        }
        books.ledger.usage = books.scheduler.usage;
        self.book(books, &stretch);
    }

    fn book(&self, books: &mut Books, stretch: &Stretch) {
        let around = books.lookout.as_mut().map(|lookout| lookout.observe(stretch, &mut books.ledger));
        let spun_ns = std::mem::take(&mut books.spun_ns);
        books.ledger.book(stretch, &Circumstances { spun_ns, ..around.unwrap_or_default() });
        self.version.set(self.version.get() + 1);
        if stretch.tripped {
            (books.armed, books.quiet_entries) = (false, 0);
        }
        if books.quiet_entries < QUIET_ENTRIES {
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

impl Books {
    /// Counts an entry that needed a system call. True if the next ones can do without.
    fn count_entry(&mut self, gap_ns: u64) -> bool {
        self.quiet_entries = match gap_ns {
            ..LONGEST_GAP_NS => QUIET_ENTRIES.min(self.quiet_entries + 1),
            _ => self.quiet_entries.min(QUIET_ENTRIES - QUIET_ENTRIES_AFTER_GAP),
        };
        if self.quiet_entries < QUIET_ENTRIES {
            return false;
        }
        // The job may have closed the wire in a gap.
        self.wire.take_if(|wire| !if self.armed { wire.is_open() } else { wire.arm() });
        self.armed = self.wire.is_some();
        self.armed
    }
}
