//! Reads a thread's switches from its perf ring.

use perf_event_open_sys::bindings as abi;

use crate::sys::perf_page::Ring;

/// With less room than this, the kernel may have dropped a record.
const FULL_MARGIN_BYTES: usize = 96;

/// What the ring held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Switches {
    pub count: u64,
    /// Time off the core. After a wake-up it includes the wait for one.
    pub off_ns: u64,
    /// The part of it that began with a preemption.
    pub preempted_ns: u64,
    pub migrations: u32,
    /// The fault trigger saw a page fault.
    pub triggered: bool,
    /// The ring filled up, so these figures fall short.
    pub overflowed: bool,
}

/// Takes the records up to `until_ns`. A later switch stays in the ring, for the next interval.
pub fn drain(ring: &Ring, until_ns: u64) -> Switches {
    let unread = ring.unread_bytes();
    let mut seen =
        Switches { overflowed: unread + FULL_MARGIN_BYTES > ring.capacity(), ..Switches::default() };
    let mut switched_out = None;
    let mut index = 0;
    while index * 8 < unread {
        let header = ring.word(index);
        let (kind, flags, words) = (header as u32, (header >> 32) as u16, (header >> 48) as usize / 8);
        if kind == abi::PERF_RECORD_SWITCH {
            let (at_ns, core) = (ring.word(index + 1), ring.word(index + 2) as u32);
            if u32::from(flags) & abi::PERF_RECORD_MISC_SWITCH_OUT != 0 {
                if at_ns > until_ns && !seen.overflowed {
                    break;
                }
                seen.count += 1;
                switched_out =
                    Some((at_ns, core, u32::from(flags) & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0));
            } else if let Some((out_ns, old_core, preempted)) = switched_out.take() {
                let off_ns = at_ns.saturating_sub(out_ns);
                seen.off_ns += off_ns;
                seen.preempted_ns += if preempted { off_ns } else { 0 };
                seen.migrations += u32::from(core != old_core);
            }
        }
        seen.triggered |= kind == abi::PERF_RECORD_SAMPLE;
        index += words.max(1);
    }
    if index > 0 {
        ring.consume(index * 8);
    }
    seen
}
