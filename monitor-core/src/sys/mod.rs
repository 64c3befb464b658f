//! System calls, and all of the crate's unsafe code.

pub mod descriptor;
pub mod process;
pub mod time;
