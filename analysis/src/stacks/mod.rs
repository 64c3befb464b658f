//! Python's stacks, as the logs and `funcmon dump` give them.

pub mod flame;
pub mod groups;
pub mod culprit;
pub(crate) mod excerpt;
pub mod finder;
mod growth;
pub mod hangs;
pub mod origin;
pub mod samples;
pub mod stalls;
pub(crate) mod every_process;
