//! What the host's language must provide for its stacks to be sampled.

use std::sync::Arc;

/// A function's names. Two that are equal need not be the same allocation, but sharing one makes them quick to find.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub file: String,
    pub function: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    pub code: Arc<Code>,
    /// 0 if the instruction has none.
    pub line: u32,
}

/// Reads the interpreter's threads while they run. It is used on funcmon's own threads, takes none of the
/// interpreter's locks and does not block. Threads are known by the kernel's ids.
pub trait StackSource: Send {
    /// All of the interpreter's threads.
    fn threads(&mut self) -> Vec<u32>;

    fn thread_name(&mut self, tid: u32) -> Option<String>;

    fn gil_holder(&mut self) -> Option<u32>;

    /// Innermost first. `None` if there is no such thread, or what was read does not hold together.
    fn read(&mut self, tid: u32) -> Option<&[SourceFrame]>;
}

/// Makes a reader for the calling process, on any thread. A forked child makes its own. It gives `None` where
/// stacks cannot be read, or the host has not checked that yet.
pub type OpenSource = fn() -> Option<Box<dyn StackSource>>;
