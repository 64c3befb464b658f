//! Running a program under the monitor, with no edit to it.
//!
//! Each step of the preparation adds to the program's environment, and is asked what it found afterwards.

mod bootstrap;
mod child;
mod ftrace;
mod logs;
mod pattern;

pub use bootstrap::Bootstrap;
pub use child::{end_like, note_ignored_signals, run_to_end};
pub use ftrace::Ftrace;
pub use logs::RunLogs;
pub use pattern::Pattern;
