//! Samples of the job's stacks.

mod dump;
mod flight_recorder;
mod keeper;
mod look;
mod source;
mod table;

pub use dump::dump;
pub(crate) use flight_recorder::FlightRecorder;
pub(crate) use keeper::Keeper;
pub(crate) use look::{GilHolder, Look, Sighting, Stack};
pub use source::{Code, OpenSource, SourceFrame, StackSource};
pub(crate) use table::StackTable;

use crate::sys::leaked::Leaked;

static OPEN_SOURCE: Leaked<OpenSource> = Leaked::empty();

/// Says how stacks are read. Until then none are.
pub fn set_source(open: OpenSource) {
    OPEN_SOURCE.set(open);
}

pub fn open_source() -> Option<Box<dyn StackSource>> {
    OPEN_SOURCE.get()?()
}
