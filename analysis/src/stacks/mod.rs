//! Python's stacks, as the logs and `funcmon dump` give them.

pub mod flame;
pub mod groups;
pub mod origin;
pub mod samples;
