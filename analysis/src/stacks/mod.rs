//! Python's stacks, as the logs and `funcmon dump` give them.

pub mod culprit;
pub(crate) mod every_process;
pub(crate) mod excerpt;
pub mod finder;
pub mod flame;
pub mod groups;
mod growth;
pub mod hangs;
pub mod origin;
pub mod samples;
pub mod stalls;
