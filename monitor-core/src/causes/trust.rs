//! When an entry may reuse the thread's last `getrusage`, which costs more than all else that it does.

/// The limits for one kind of measurement.
#[derive(Clone, Copy)]
pub struct Trust {
    /// Between two entries or exits.
    pub longest_gap_ns: u64,
    /// Since the last `getrusage`.
    pub longest_ns: u64,
    /// How many entries in a row must first have found no use of storage, nor a fault that would fire the trigger.
    quiet_entries: u32,
    /// Whether the next page fault must write to the ring.
    pub needs_trigger: bool,
}

impl Trust {
    /// Where faults are counted. Without privilege the trigger misses those inside system calls, and only a dozen
    /// fit in such a gap. A fault that fires it costs some 15 µs, so it is armed late.
    pub const EXACT: Self =
        Self { longest_gap_ns: 20_000, longest_ns: 1_000_000, quiet_entries: 256, needs_trigger: true };
    /// Elsewhere faults only feed an estimate, which values of this age cannot mislead about a stall of milliseconds.
    pub const ESTIMATE: Self =
        Self { longest_gap_ns: 250_000, longest_ns: 250_000, quiet_entries: 16, needs_trigger: false };
}

/// Trusting the trigger again costs a system call, which a lone inner region would not repay.
const QUIET_ENTRIES_AFTER_GAP: u32 = 2;
/// A ring costs about as much to open and close as this many `getrusage` calls.
const ENTRIES_FOR_RING: u32 = 64;

/// Counts a thread's entries that made a system call.
#[derive(Default)]
pub struct Entries {
    quiet: u32,
    /// Those that a ring might have spared it.
    avoidable: u32,
}

impl Entries {
    pub fn count(&mut self, trust: &Trust, gap_ns: u64, was_switched: bool) {
        let is_close = gap_ns < trust.longest_gap_ns;
        self.avoidable = self.avoidable.saturating_add((is_close && !was_switched).into());
        self.quiet = match is_close || !trust.needs_trigger {
            true => trust.quiet_entries.min(self.quiet + 1),
            false => self.quiet.min(trust.quiet_entries - QUIET_ENTRIES_AFTER_GAP),
        };
    }

    pub fn disturb(&mut self) {
        self.quiet = 0;
    }

    pub fn are_quiet(&self, trust: &Trust) -> bool {
        self.quiet >= trust.quiet_entries
    }

    pub fn would_repay_a_ring(&self) -> bool {
        self.avoidable >= ENTRIES_FOR_RING
    }
}
