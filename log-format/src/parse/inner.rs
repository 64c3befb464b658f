//! Which calls had calls inside them.

use std::collections::HashMap;

use super::Record;

/// The start of each thread's last record. Records come as calls end, so an inner call comes just before its outer.
#[derive(Default)]
pub struct LastStarts {
    thread: (u32, u32),
    start_ns: Option<u64>,
    other_threads: HashMap<(u32, u32), Option<u64>>,
}

impl LastStarts {
    /// Takes in the next record, and tells whether the last one of its thread lies inside it.
    #[inline]
    pub fn has_inner_call(&mut self, record: &Record<'_>) -> bool {
        let thread = (record.pid, record.tid);
        if thread != self.thread {
            self.other_threads.insert(std::mem::replace(&mut self.thread, thread), self.start_ns);
            self.start_ns = self.other_threads.get(&thread).copied().flatten();
        }
        let last_ns = self.start_ns.replace(record.start_ns);
        last_ns.is_some_and(|last_ns| (record.start_ns..record.end_ns()).contains(&last_ns))
    }
}
