//! Samples of the job's stacks.

mod dump;
mod source;

pub use dump::dump;
pub use source::{Code, OpenSource, SourceFrame, StackSource};

use crate::sys::leaked::Leaked;

static OPEN_SOURCE: Leaked<OpenSource> = Leaked::empty();

/// Says how stacks are read. Until then none are.
pub fn set_source(open: OpenSource) {
    OPEN_SOURCE.set(open);
}

pub fn open_source() -> Option<Box<dyn StackSource>> {
    OPEN_SOURCE.get()?()
}
